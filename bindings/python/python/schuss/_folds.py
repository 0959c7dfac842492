"""Fits on scikit-learn's splits, which share their passes over the data, and their scores."""

import copy
import warnings
from collections.abc import Callable, Iterator
from inspect import signature
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from . import _native
from ._base import LinearModel, Settings
from ._data import Array, Training, total_weight

MOST_FOLDS = 255
Fold = tuple[Array, list[_native.Outcome]]
"""A split's test rows, and each candidate's fit to its training rows."""


def as_indices(rows: Any, count: int) -> Array:
    """A split may also be a mask, a list, or count from the end."""
    is_plain = isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and rows.min(initial=0) >= 0
    return cast(Array, rows if is_plain else np.arange(count)[rows])


def deal(
    splits: list[tuple[Array, Array]], rows: int
) -> Iterator[tuple[Array, Array | None, slice]]:
    """Splits that can share passes: each row's fold, how often it counts, and the splits."""
    folds, is_partition = np.zeros(rows, np.uint8), len(splits) <= MOST_FOLDS
    for fold, (train, test) in enumerate(splits if is_partition else [], 1):
        is_partition &= len(train) + len(test) == rows and not folds[test].any()
        folds[test] = fold
        is_partition &= bool((np.diff(train) > 0).all() and (folds[train] != fold).all())
    if is_partition:
        yield folds, None, slice(None)
        return
    for index, (train, test) in enumerate(splits):
        trained, tested = (np.bincount(own, minlength=rows) for own in (train, test))
        if (trained * tested).any():
            raise ValueError(
                f"split {index} of cv both trains and tests on some rows; keep them apart"
            )
        yield (
            (tested > 0).astype(np.uint8),
            (trained + tested).astype(float),
            slice(index, index + 1),
        )


def fit_folds(
    estimator: LinearModel,
    data: Training,
    groups: Any,
    problems: Callable[[float], list[Settings]],
    target: int = 0,
    scored: bool = False,
) -> list[Fold]:
    """`problems` gives the candidates for training rows of some total weight."""
    count, rows, found = len(data.y), data.rows(target), []
    splitter = check_cv(vars(estimator)["cv"], data.labels, classifier=estimator._has_classes)
    splits = [
        (as_indices(train, count), as_indices(test, count))
        for train, test in splitter.split(
            data.x, data.labels, *([] if groups is None else [groups])
        )
    ]
    for folds, counts, which in deal(splits, count):
        totals = [
            total_weight(None if rows.weights is None else rows.weights[train], len(train))
            for train, _ in splits[which]
        ]
        by_fold = [problems(total) for total in totals]
        variants = [
            (own["l2"], own.get("l1", 0), fold, scored)
            for fold, each in enumerate(by_fold, 1)
            for own in each
        ]
        weights = (
            rows.weights
            if counts is None
            else counts * (1 if rows.weights is None else rows.weights)
        )
        fits = _native.fit_many(
            rows._replace(weights=weights),
            folds,
            variants,
            estimator._settings() | {"loss": by_fold[0][0]["loss"]},
        )
        each = len(by_fold[0])
        found += [
            (test, fits[k * each : (k + 1) * each]) for k, (_, test) in enumerate(splits[which])
        ]
    failures = [fit.failure for _, fits in found for fit in fits if fit.failure]
    if failures:
        warnings.warn(
            f"in {len(failures)} of the splits' fits, {failures[0]}",
            ConvergenceWarning,
            stacklevel=3,
        )
    return found


def make_scorer(estimator: LinearModel, data: Training) -> Callable[[Any, Any, Any, Any], float]:
    """`scoring` as scikit-learn applies it: a function of a model, x, y and weights."""
    scorer = copy.copy(check_scoring(estimator, vars(estimator)["scoring"]))
    takes = signature(getattr(scorer, "_score_func", scorer)).parameters
    if data.classes and "labels" in takes:
        # A fold may lack a class, and the later of two is the positive one.
        labels = data.classes.labels
        positive = {"pos_label": labels[-1]} if len(labels) == 2 and "pos_label" in takes else {}
        scorer._kwargs = {"labels": labels} | positive | scorer._kwargs
    is_weighted = data.weights is not None and "sample_weight" in takes
    if data.weights is not None and not is_weighted:
        warnings.warn(f"{scorer} takes no sample_weight, so every row counts once", stacklevel=4)
    return lambda model, x, y, weights: float(
        scorer(model, x, y, **({"sample_weight": weights} if is_weighted else {}))
    )


def score_folds(
    estimator: LinearModel, data: Training, by_target: list[list[Fold]], usual: Callable[..., float]
) -> Array:
    """Splits × candidates, by the estimator's `scoring`, or else by the `usual` metric."""
    scorer = None if vars(estimator)["scoring"] is None else make_scorer(estimator, data)
    stand_in, scores = copy.copy(estimator), []
    # A scorer may want a frame's names, but a frame is converted again for each candidate.
    is_named = scorer is not None and hasattr(data.given, "columns")
    if not is_named:
        stand_in.__dict__.pop("feature_names_in_", None)
    for folds in zip(*by_target, strict=True):
        test = folds[0][0]
        x = _safe_indexing(data.given, test) if is_named else data.x[test]
        y, weights = data.labels[test], None if data.weights is None else data.weights[test]
        for fits in zip(*(fits for _, fits in folds), strict=True):
            stand_in._adopt([fit.model for fit in fits], data.is_column, data.classes)
            scores.append(
                scorer(stand_in, x, y, weights)
                if scorer
                else usual(y, stand_in.predict(x), sample_weight=weights)
            )
    return np.reshape(scores, (len(by_target[0]), -1))


def held_out_losses(folds: list[Fold]) -> Array:
    return np.array([[fit.held_out_loss for fit in fits] for _, fits in folds], float)


def best_of(scores: Array) -> int:
    return int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
