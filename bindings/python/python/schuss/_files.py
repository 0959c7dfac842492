"""Saved models as estimators."""

import warnings
from os import PathLike
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from . import _native
from ._base import Classifier, Regressor
from ._data import Classes
from ._glm import GammaRegressor, LogisticRegression, PoissonRegressor, TweedieRegressor
from ._least_squares import ElasticNet, LinearRegression
from ._sgd import LOSSES, SGDClassifier, SGDRegressor


def estimator_for(model: _native.Model, described: dict[str, Any]) -> Regressor | Classifier:
    loss, parameter, (l2, l1) = model.loss, described["parameter"], described["penalties"]
    net = {"alpha": l1 + l2, "l1_ratio": l1 / (l1 + l2 or 1)}
    match loss:
        case "squared":
            return ElasticNet(**net) if l1 + l2 > 1e-100 else LinearRegression()
        case "poisson":
            return PoissonRegressor(alpha=l2)
        case "gamma":
            return GammaRegressor(alpha=l2)
        case "tweedie":
            return TweedieRegressor(power=parameter, alpha=l2)
        case "huber":
            return SGDRegressor("huber", epsilon=parameter, penalty="elasticnet", **net)
    if loss == "softmax" or (loss == "logistic" and len(model.intercepts) == 1):
        return LogisticRegression()
    name = next(name for name, own in LOSSES.items() if own == loss)
    return SGDClassifier(name, penalty="elasticnet", **net)


def classes_of(model: _native.Model) -> Classes | None:
    if not model.classes:
        return None
    names, values = (np.array(own) for own in zip(*model.classes, strict=True))
    try:
        are_numbers = np.array_equal(names.astype(float), values)
    except ValueError:
        are_numbers = False
    whole = values.astype(int) if are_numbers and (values % 1 == 0).all() else values
    return Classes(
        whole if are_numbers else names == "True" if names.tolist() == ["False", "True"] else names
    )


def load(path: str | PathLike[str]) -> Regressor | Classifier:
    """A fitted estimator from a file that `save` or `schuss fit -o` wrote.

    It finds a frame's columns by name. A file does not hold every parameter, so check those before
    fitting it again.
    """
    model = _native.Model.load(path)
    described = model.describe()
    estimator = estimator_for(model, described)
    estimator._adopt([model], isinstance(estimator, SGDRegressor), classes_of(model))
    estimator.n_features_in_ = described["width"]
    names = [name for name, _, _ in described["inputs"] or []]
    if described["offset"] or names != [f"c{index + 1}" for index in range(len(names))]:
        estimator.feature_names_in_ = np.array(names, object)
    if names:
        estimator.__dict__["_frame"] = described
    if model.status in ("not-converged", "cancelled"):
        warnings.warn(f"this model's fit ended as {model.status}", ConvergenceWarning, stacklevel=2)
    return estimator
