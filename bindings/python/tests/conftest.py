import numpy as np
import pytest


@pytest.fixture
def table():
    """Correlated columns in mixed units, weights, and a target of each kind."""
    random = np.random.default_rng(0)
    u = random.standard_normal((300, 5)) @ np.triu(np.full((5, 5), 0.6))
    z = u @ [1, -0.7, 0.5, 0, 0]
    return {
        "x": u * [1, 5, 0.3, 2, 1] + [0, 3, -1, 0, 2],
        "unit": (u - u.mean(axis=0)) / u.std(axis=0),
        "weights": random.uniform(0, 3, 300).round(1),
        "amount": 4 + z + random.standard_normal(300),
        "pair": np.column_stack([z, u[:, 3]]) + random.standard_normal((300, 2)),
        "count": random.poisson(np.exp(z / 2)),
        "size": random.gamma(2, np.exp(z / 2)),
        "two": np.where(z > random.logistic(size=300), "yes", "no"),
        "three": np.array([3, 5, 8])[
            (np.outer(z, [-2, 0, 2]) + random.gumbel(size=(300, 3))).argmax(1)
        ],
    }
