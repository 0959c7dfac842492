"""Whole fits on raw, correlated f32 columns: the schuss command against scikit-learn."""

import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
from scipy.special import huber, logsumexp, xlogy
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier

REPEATS = 3
# J from an intercept and coefficients.
Measure = Callable[[Any, Any], float]


def make_data(rows: int, columns: int, loss: str) -> tuple[Any, Any]:
    """Neighbouring columns correlate at 0.9, units span 1e-3 to 1e3, and means reach 5 units."""
    random = numpy.random.default_rng(1)
    x = random.standard_normal((columns, rows), dtype=numpy.float32)
    for j in range(1, columns):
        x[j] = 0.9 * x[j - 1] + 0.19**0.5 * x[j]
    z = random.standard_normal(columns, dtype=numpy.float32) @ x
    z *= 2 / z.std()
    y = z + random.standard_normal(rows) if loss == "squared" else z > random.logistic(size=rows)
    x += random.uniform(-5, 5, (columns, 1)).astype(numpy.float32)
    x *= 10 ** random.uniform(-3, 3, (columns, 1)).astype(numpy.float32)
    return numpy.ascontiguousarray(x.T), y.astype(numpy.float32)


def cost(x: Any, y: Any, loss: str, l2: float, l1: float, intercept: Any, theta: Any) -> float:
    """J in f64. Tweedie loss has the power 1.5, and Huber loss the δ 1."""
    theta = numpy.atleast_2d(theta).astype(float)
    step = len(y) // 64 + 1
    parts = [x[start : start + step] @ theta.T for start in range(0, len(y), step)]
    z = numpy.concatenate(parts) + intercept
    first, y = z[:, 0], y.astype(float)
    losses: dict[str, Callable[[], Any]] = {
        "squared": lambda: 0.5 * (first - y) ** 2,
        "logistic": lambda: numpy.logaddexp(0, first) - y * first,
        "poisson": lambda: numpy.exp(first) - y - y * first + xlogy(y, y),
        "gamma": lambda: first - numpy.log(y) + y * numpy.exp(-first) - 1,
        "tweedie": lambda: 2 * (y * numpy.exp(-first / 2) + numpy.exp(first / 2)) - 4 * y**0.5,
        "huber": lambda: huber(1, first - y),
        "squared-hinge": lambda: numpy.maximum(0, 1 - (2 * y - 1) * first) ** 2,
        "softmax": lambda: logsumexp(z, axis=1) - z[numpy.arange(len(y)), y.astype(int)],
    }
    return float(losses[loss]().mean() + 0.5 * l2 * (theta**2).sum() + l1 * abs(theta).sum())


def intelex(name: str, **settings: Any) -> dict[str, Any]:
    """The class of scikit-learn-intelex, if that is installed."""
    try:
        from sklearnex import linear_model
    except ImportError:
        return {}
    return {f"intelex {name}": getattr(linear_model, name)(**settings)}


def time_schuss(binary: str, x: Any, y: Any, measure: Measure, flags: str = "") -> dict[str, Any]:
    """The whole process, from a cached NPY file to its JSON."""
    with tempfile.TemporaryDirectory() as folder:
        files = [os.path.join(folder, name) for name in ("x.npy", "y.npy")]
        for file, values in zip(files, (x, y), strict=True):
            numpy.save(file, values)
        os.sync()
        command = [binary, "fit", files[0], "--target", files[1], "--device", "cpu", "--json"]
        times = []
        for _ in range(REPEATS if "epochs" in flags else 2 * REPEATS + 1):
            started = time.perf_counter()
            fit = json.loads(subprocess.check_output(command + flags.split()))
            times.append(time.perf_counter() - started)
    return {
        "name": f"schuss, {fit['passes']} passes",
        "seconds": statistics.median(times),
        "cost": measure(fit["intercept"], fit["coefficients"]),
    }


def time_model(name: str, model: Any, x: Any, y: Any, measure: Measure) -> dict[str, Any]:
    """`fit` alone, on arrays in memory. A slow peer runs once."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < 10:
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.fit(x, y)
        times.append(time.perf_counter() - started)
    reached = measure(model.intercept_, model.coef_)
    return {"name": name, "seconds": statistics.median(times), "cost": reached}


def race_fit(binary: str, rows: int, columns: int, loss: str) -> list[dict[str, Any]]:
    """schuss first, then each peer. Standardising the columns for a peer is not timed."""
    x, y = make_data(rows, columns, loss)
    measure = partial(cost, x, y, loss, 0, 0)
    results = [time_schuss(binary, x, y, measure)]
    if loss == "squared":
        name, model = "Ridge(alpha=0)", Ridge(alpha=0)
    else:
        name, model = "newton-cholesky", LogisticRegression(C=numpy.inf, solver="newton-cholesky")
    for peer, fast in intelex("LinearRegression").items() if loss == "squared" else []:
        results.append(time_model(f"{peer}, raw", fast, x, y, measure))
    results.append(time_model(f"scikit-learn {name}, raw", model, x, y, measure))
    results.append(
        time_model(f"scikit-learn {name}, standardised", model, standardise(x), y, measure)
    )
    return results


def race_epochs(binary: str, rows: int, columns: int) -> list[dict[str, Any]]:
    """Five epochs of each of our solvers, alone and racing eight rates, then of SGDClassifier."""
    x, y = make_data(rows, columns, "logistic")
    results, measure = [], partial(cost, x, y, "logistic", 0, 0)
    for solver, rate in (("mini-batch", 0.1), ("sgd", 0.001), ("batch", 0.1)):
        eight = ",".join(str(rate / 2**k) for k in range(8))
        for name, rates in (("automatic rate", "auto"), ("one rate", rate), ("eight rates", eight)):
            flags = f"--solver {solver} --epochs 5 --learning-rate {rates}"
            results.append(time_schuss(binary, x, y, measure, flags))
            results[-1]["name"] = f"schuss {solver}, {name}"
    model = SGDClassifier(loss="log_loss", max_iter=5, tol=None, random_state=0)
    name = "scikit-learn SGDClassifier, standardised"
    return [*results, time_model(name, model, standardise(x), y, measure)]


def standardise(x: Any) -> Any:
    """In place."""
    x -= x.mean(axis=0, dtype=float).astype(numpy.float32)
    x /= x.std(axis=0, dtype=float).astype(numpy.float32)
    return x
