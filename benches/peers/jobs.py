"""The jobs of `grid.py`: for each, our estimator, the command's flags, and the peers."""

from dataclasses import dataclass
from typing import Any

import numpy
import schuss
from files import zipf_matrix
from fits import cost, intelex
from scipy import optimize, sparse
from sklearn import linear_model, svm


@dataclass
class Job:
    name: str
    target: str
    loss: str
    python: Any
    flags: str
    peers: dict[str, Any]
    # L2 and L1, where all aim at one optimum.
    penalties: tuple[float, float] | None = None
    method: str = "fit"
    # Whether it runs in every layout, or in one that changes with the shape.
    everywhere: bool = False

    @property
    def has_one_optimum(self) -> bool:
        return self.penalties is not None

    def cost(self, x: Any, y: Any, intercept: Any, coefficients: Any) -> float:
        l2, l1 = self.penalties or (0, 0)
        return cost(x, y, self.loss, l2, l1, intercept, coefficients)


class Huber:
    """scikit-learn's Huber loss fits a scale too, so SciPy's L-BFGS minimises ours."""

    def __init__(self, l2: float) -> None:
        self.l2 = l2

    def fit(self, x: Any, y: Any) -> "Huber":
        def at(theta: Any) -> tuple[float, Any]:
            residuals = x @ theta[1:].astype(x.dtype) + (float(theta[0]) - y)
            slopes = residuals.clip(-1, 1)
            value = (slopes * (residuals - slopes / 2)).mean(dtype=float) + self.l2 / 2 * theta[
                1:
            ] @ theta[1:]
            return value, numpy.r_[slopes.mean(), slopes @ x / len(y) + self.l2 * theta[1:]]

        found = optimize.minimize(at, numpy.zeros(x.shape[1] + 1), jac=True, method="L-BFGS-B")
        self.intercept_, self.coef_ = found.x[0], found.x[1:]
        return self


def make_zipf() -> Any:
    return zipf_matrix(numpy.random.default_rng(3), 100_000, 50_000)


def make_targets(x: Any) -> dict[str, Any]:
    """Up to 50 columns carry the signal."""
    random, (rows, columns) = numpy.random.default_rng(2), x.shape
    theta = numpy.zeros((columns, 4), numpy.float32)
    chosen = numpy.arange(500) if sparse.issparse(x) else random.permutation(columns)[:50]
    theta[chosen] = random.standard_normal((len(chosen), 4))
    scores = x @ theta
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    z = scores[:, 0]
    return {
        "amount": 2 * z + random.standard_normal(rows),
        "two": 2 * z > random.logistic(size=rows),
        "four": (2 * scores + random.gumbel(size=(rows, 4))).argmax(axis=1),
        "count": random.poisson(numpy.exp(0.5 + z / 2)),
        "size": random.gamma(2, numpy.exp(z / 2)),
    }


def glum(**settings: Any) -> dict[str, Any]:
    try:
        from glum import GeneralizedLinearRegressor
    except ImportError:
        return {}
    return {"glum": GeneralizedLinearRegressor(**settings)}


def jobs_for(x: Any) -> list[Job]:
    """L2 penalties are scikit-learn's usual 1/n, and the L1 penalty is twice the noise's slope."""
    rows, columns = x.shape
    is_sparse, l2 = sparse.issparse(x), 1 / rows
    l1, is_narrow = 2 / rows**0.5 / (100 if is_sparse else 1), columns <= 2000
    tight = {"tol": 1e-6, "max_iter": 2000}

    def both(name: str, **settings: Any) -> dict[str, Any]:
        """scikit-learn's Newton solver, where its Hessian fits, and its L-BFGS."""
        solvers = {"newton-cholesky": {}, "lbfgs": tight} if is_narrow else {"lbfgs": tight}
        return {
            f"scikit-learn {solver}": getattr(linear_model, name)(solver=solver, **settings, **more)
            for solver, more in solvers.items()
        }

    def namesake(name: str, **settings: Any) -> dict[str, Any]:
        return {f"scikit-learn {name}": getattr(linear_model, name)(**settings)}

    def with_log_link(loss: str, name: str, target: str, **settings: Any) -> Job:
        ours = getattr(schuss, name)(alpha=l2, max_iter=1000, **settings)
        return Job(
            loss,
            target,
            loss,
            ours,
            f"--loss {loss} --l2 {l2}",
            both(name, alpha=l2, **settings),
            (l2, 0),
        )

    logistic = both("LogisticRegression") | intelex("LogisticRegression", **tight)
    ridge = intelex("Ridge") | namesake("Ridge", tol=1e-6)
    gram = {"precompute": is_narrow}
    sgd: dict[str, Any] = {
        "loss": "log_loss",
        "max_iter": 3,
        "tol": None,
        "learning_rate": "constant",
        "eta0": 0.1 / columns if not is_sparse else 0.1,
        "random_state": 0,
    }
    net: dict[str, Any] = {"C": 4 / (l1 * rows), "l1_ratio": 1}
    strengths = [0.01, 0.1, 1.0, 10.0]
    search: dict[str, Any] = {"Cs": strengths, "cv": 3, "scoring": "neg_log_loss"}
    penalties = ",".join(str(l2 / C) for C in strengths)
    jobs = [
        Job(
            "ridge",
            "amount",
            "squared",
            schuss.Ridge(),
            f"--l2 {l2}",
            ridge,
            (l2, 0),
            everywhere=True,
        ),
        Job(
            "logistic",
            "two",
            "logistic",
            schuss.LogisticRegression(),
            f"--l2 {l2}",
            logistic,
            (l2, 0),
            everywhere=True,
        ),
        Job(
            "predict",
            "amount",
            "squared",
            schuss.Ridge(),
            f"--l2 {l2}",
            namesake("Ridge"),
            method="predict",
            everywhere=True,
        ),
        Job(
            "lasso",
            "amount",
            "squared",
            schuss.Lasso(l1),
            f"--l1 {l1}",
            namesake("Lasso", alpha=l1, **gram),
            (0, l1),
        ),
        Job(
            "L1 logistic",
            "two",
            "logistic",
            schuss.LogisticRegression(**net),
            f"--l1 {l1 / 4}",
            glum(family="binomial", alpha=l1 / 4, l1_ratio=1)
            | namesake("LogisticRegression", solver="liblinear", intercept_scaling=100, **net),
            (0, l1 / 4),
        ),
        Job(
            "softmax",
            "four",
            "softmax",
            schuss.LogisticRegression(),
            f"--loss softmax --l2 {l2}",
            logistic,
            (l2, 0),
        ),
        with_log_link("poisson", "PoissonRegressor", "count"),
        with_log_link("gamma", "GammaRegressor", "size"),
        with_log_link("tweedie", "TweedieRegressor", "count", power=1.5),
        Job(
            "huber",
            "amount",
            "huber",
            None,
            f"--loss huber --delta 1 --l2 {l2}",
            {"SciPy L-BFGS": Huber(l2)},
            (l2, 0),
        ),
        Job(
            "squared hinge",
            "two",
            "squared-hinge",
            None,
            f"--loss squared-hinge --l2 {l2}",
            {"scikit-learn LinearSVC": svm.LinearSVC(intercept_scaling=10, tol=1e-5)},
            (l2, 0),
        ),
        Job(
            "sgd",
            "two",
            "logistic",
            schuss.SGDClassifier(**sgd),
            f"--solver sgd --epochs 3 --scale none --l2 1e-4 --learning-rate {sgd['eta0']}",
            namesake("SGDClassifier", **sgd),
        ),
        Job(
            "RidgeCV",
            "amount",
            "squared",
            schuss.RidgeCV(),
            "",
            namesake("RidgeCV"),
        ),
        Job(
            "LassoCV",
            "amount",
            "squared",
            schuss.LassoCV(alphas=20, cv=3, eps=0.02),
            "",
            namesake("LassoCV", alphas=20, cv=3, eps=0.02),
        ),
        Job(
            "LogisticRegressionCV",
            "two",
            "logistic",
            schuss.LogisticRegressionCV(**search),
            f"--cv 3 --l2 {penalties}",
            both("LogisticRegressionCV", **search),
        ),
        Job(
            "probabilities",
            "two",
            "logistic",
            schuss.LogisticRegression(),
            f"--l2 {l2}",
            namesake("LogisticRegression"),
            method="predict_proba",
        ),
        Job(
            "score",
            "amount",
            "squared",
            schuss.Ridge(),
            f"--l2 {l2}",
            namesake("Ridge"),
            method="score",
        ),
    ]
    # Leaving one row out takes a dense matrix of the shorter side, here and in the peer.
    return [job for job in jobs if job.name != "RidgeCV" or min(rows, columns) <= 8000]
