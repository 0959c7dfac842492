"""Poisson, lasso, softmax and cross-validation, against the fastest peers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy
from fits import cost, intelex, make_data, standardise, time_model, time_schuss
from sklearn import linear_model

Race = tuple[str, list[dict[str, Any]]]
PENALTIES = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2]


def race(
    binary: str, x: Any, y: Any, loss: str, l2: float, l1: float, peers: dict[str, Any]
) -> list[dict[str, Any]]:
    measure = partial(cost, x, y, loss, l2, l1)
    ours = time_schuss(binary, x, y, measure, f"--loss {loss} --l2 {l2} --l1 {l1}")
    return [ours, *(time_model(name, model, x, y, measure) for name, model in peers.items())]


def race_models(binary: str, rows: int, columns: int) -> Iterator[Race]:
    """All get the same standardised columns. Softmax has a quarter of the rows, and 50 columns."""
    random, size = numpy.random.default_rng(2), f"{rows}x{columns}"
    x, y = make_data(rows, columns, "squared")
    x = standardise(x)
    lasso = linear_model.Lasso(1e-3, precompute=True)
    peers = {"scikit-learn Lasso, with a Gram matrix": lasso}
    yield f"lasso, {size}", race(binary, x, y, "squared", 0, 1e-3, peers)

    z = x @ random.standard_normal(columns, dtype=numpy.float32)
    z /= z.std()
    counts = random.poisson(numpy.exp(0.5 + 0.5 * z)).astype(numpy.float32)
    poisson = linear_model.PoissonRegressor(alpha=1e-6, solver="newton-cholesky")
    peers = {"scikit-learn newton-cholesky": poisson}
    yield f"Poisson, {size}", race(binary, x, counts, "poisson", 1e-6, 0, peers)

    y = (2 * z > random.logistic(size=rows)).astype(numpy.float32)
    measure = partial(cost, x, y, "logistic", 0, 0)
    results = [time_schuss(binary, x, y, measure, f"--cv 3 --l2 {','.join(map(str, PENALTIES))}")]
    strengths = [1.5 / (l2 * rows) for l2 in PENALTIES]
    for solver in ("newton-cholesky", "lbfgs"):
        search = linear_model.LogisticRegressionCV(
            Cs=strengths, cv=3, solver=solver, scoring="neg_log_loss"
        )
        results.append(time_model(f"scikit-learn, {solver}", search, x, y, measure))
    yield f"logistic, 5 penalties x 3 folds, {size}, J without its penalty", results

    rows //= 4
    x = standardise(make_data(rows, 50, "squared")[0])
    utilities = x @ random.standard_normal((50, 10))
    utilities = 2 * utilities / utilities.std() + random.gumbel(size=(rows, 10))
    y = utilities.argmax(axis=1).astype(numpy.float32)
    newton = linear_model.LogisticRegression(solver="newton-cholesky")
    peers = {**intelex("LogisticRegression", max_iter=1000), "scikit-learn newton-cholesky": newton}
    yield f"softmax, {rows}x50, 10 classes", race(binary, x, y, "softmax", 1 / rows, 0, peers)
