"""From what users pass to the arrays that the crate borrows. The crate checks their values."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from . import _native

Array = NDArray[Any]
Matrix = Array | tuple[int, Array, Array, Array]
"""An array, or a CSR matrix's columns, `indptr`, `indices` and `data`."""
Names = tuple[list[str] | None, str | None, list[str]]
"""Those of the features, the target and the classes."""

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
MOST_CLASSES = 1000
CONVERSION: dict[str, Any] = {"accept_sparse": "csr", "dtype": FLOATS, "ensure_all_finite": False}


class Rows(NamedTuple):
    x: Matrix
    y: Array
    weights: Array | None
    names: Names


def is_dask(values: object) -> bool:
    return type(values).__module__.startswith("dask.")


def in_memory(*all: Any) -> list[Any]:
    """They are computed together, since a shuffle may order its rows anew each time."""
    if not any(map(is_dask, all)):
        return list(all)
    import dask

    return list(dask.compute(*all, traverse=False))


def is_ready(values: Any, dimensions: int) -> bool:
    """Whether scikit-learn's checks, which outlast a small fit, would not change `values`."""
    if type(values) is not np.ndarray or values.ndim != dimensions or values.size == 0:
        return False
    return values.dtype in FLOATS and values.flags.aligned


def check_features(estimator: Any, X: Any, reset: bool) -> Any:
    """An array or a CSR matrix. The columns are recorded in `estimator`, or compared with that."""
    if is_ready(X, 2) and "feature_names_in_" not in vars(estimator):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    return validate_data(estimator, X, reset=reset, **CONVERSION)


def as_matrix(x: Any) -> Matrix:
    if isinstance(x, np.ndarray):
        return x if x.flags.aligned else x.copy()
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    arrays = (x.indptr, x.indices[: x.nnz], x.data[: x.nnz])
    starts, indices, values = (np.require(array, requirements=("C", "A")) for array in arrays)
    return x.shape[1], starts, indices, values


def as_floats(values: Any, name: str) -> Array:
    if is_ready(values, 1):
        return values  # type: ignore[no-any-return]
    checked: Array = check_array(values, ensure_2d=False, dtype=FLOATS, input_name=name)
    return np.require(checked, requirements="A")


def check_targets(y: Any, several: bool = False) -> Array:
    """Amounts: one column, or if there may be `several`, as many as were given."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    targets = as_floats(y, "y")
    return targets if several or targets.ndim == 1 else column_or_1d(targets, warn=True)


def check_labels(y: Any) -> tuple[Array, Array]:
    """The labels, and the distinct ones in ascending order."""
    if y is None or sparse.issparse(y):
        raise ValueError(
            "this estimator requires y to be passed, but the target y is None or sparse"
        )
    labels = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    if labels.dtype.kind in "fiub":
        found = _native.distinct(
            labels if is_ready(labels, 1) else labels.astype(float), MOST_CLASSES
        )
        if found and all(value.is_integer() and abs(value) < 2**53 for value in found):
            return labels, np.array(found).astype(labels.dtype)
    check_classification_targets(check_array(labels, ensure_2d=False, dtype=None, input_name="y"))
    return labels, np.unique(labels)


def check_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    own = (
        np.full(rows, weights, float)
        if np.isscalar(weights)
        else as_floats(weights, "sample_weight")
    )
    if own.shape != (rows,):
        raise ValueError(
            f"sample_weight has the shape {own.shape}; give one for each of {rows} rows"
        )
    return own


def name_of(y: Any) -> str | None:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else None


class Classes:
    """Labels as a model holds them: numbers as they are, and any others as indices with names."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels
        self.are_numbers = labels.dtype.kind in "fiu" and bool(np.abs(labels).max() < 2**53)
        self.values: Array = (
            labels.astype(float) if self.are_numbers else np.arange(float(len(labels)))
        )
        self.names = [] if self.are_numbers else [str(label) for label in labels]

    def index(self, labels: Array) -> Array:
        return np.searchsorted(self.labels, labels)

    def encode(self, labels: Array) -> Array:
        if not self.are_numbers:
            return self.index(labels).astype(np.float32)
        return labels if is_ready(labels, 1) else labels.astype(float)

    @staticmethod
    def floors(totals: Array) -> Array:
        """What to add to each class's weights, since the crate drops a class that has none."""
        return np.where(totals == 0, 1e-12 * totals.max(), 0)

    def factors(self, class_weight: Any, totals: Array) -> Array:
        """What `class_weight` multiplies each class's weights by, given their `totals`."""
        if isinstance(class_weight, dict):
            unknown = set(class_weight) - set(self.labels.tolist())
            if unknown and len(class_weight) - len(unknown) < len(self.labels):
                raise ValueError(f"class_weight has {unknown}, but the classes are {self.labels}")
            return np.array([class_weight.get(label, 1) for label in self.labels.tolist()], float)
        share = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.array([share / total if total > 0 else 1 for total in totals], float)


def read_file_versions(*arrays: Any) -> dict[str, tuple[int, int, int]]:
    """The inode, size and modification time of the file behind each memory-mapped array."""
    versions = {}
    for array in arrays:
        if isinstance(array, np.memmap) and array.filename:
            # A mapping outlives the removal of its file.
            with suppress(OSError):
                status = os.stat(array.filename)
                versions[str(array.filename)] = status.st_ino, status.st_size, status.st_mtime_ns
    return versions


class Training:
    """Rows in this process, checked for an estimator. `schuss.dask` has its twin."""

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        weights: Any,
        classes: Classes | None = None,
        reset: bool = True,
    ) -> None:
        """`classes` are all that there are, if these rows may lack some."""
        self.inputs = X, y, weights
        self.file_versions = read_file_versions(*self.inputs)
        self.given, self.x = X, check_features(estimator, X, reset)
        self.weights, self.classes = check_weights(weights, self.x.shape[0]), classes
        if estimator._has_classes:
            self.labels, distinct = check_labels(y)
            self.classes = classes or Classes(distinct)
            if classes and not np.isin(distinct, classes.labels).all():
                raise ValueError(f"y has {distinct}, but the classes are {classes.labels}")
            self.y = self.classes.encode(self.labels)
        else:
            self.labels = self.y = check_targets(y, estimator._takes_several_targets)
        if len(self.y) != self.x.shape[0]:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {self.x.shape[0]} and {len(self.y)}"
            )
        self.class_weights = None
        if self.classes and estimator.class_weight is not None:
            indices = self.classes.index(self.labels)
            counted = self.weights if estimator._balances_weights else None
            totals = np.bincount(indices, counted, len(self.classes.labels))
            self.class_weights = self.classes.factors(estimator.class_weight, totals)
        features = getattr(estimator, "feature_names_in_", None)
        self.names: Names = (
            None if features is None else list(features),
            name_of(y),
            self.classes.names if self.classes else [],
        )
        self.matrix, self.is_column = as_matrix(self.x), self.y.ndim == 2
        self.targets = self.y.shape[1] if self.is_column else 1
        self.fit_weights = self.weights
        if self.classes and self.class_weights is not None:
            self.fit_weights = self.class_weights[indices] * (
                1 if self.weights is None else self.weights
            )
        self.total = total_weight(self.fit_weights, len(self.y))
        if self.classes and self.fit_weights is not None and not self.fit_weights.all():
            indices = self.classes.index(self.labels)
            floors = self.classes.floors(np.bincount(indices, self.fit_weights))[indices]
            self.fit_weights = self.fit_weights + floors

    def check_unchanged(self) -> None:
        """Raises if the file of a memory-mapped array has been written since it was passed."""
        for path, version in read_file_versions(*self.inputs).items():
            initial_version = self.file_versions.get(path, version)
            # A file that has been replaced leaves the mapping as it was.
            if version[0] == initial_version[0] and version != initial_version:
                raise ValueError(
                    f"{path} was modified during the fit; wait until it is completely written, "
                    "or fit a copy"
                )

    def rows(self, target: int = 0) -> Rows:
        return Rows(
            self.matrix,
            self.y[:, target] if self.is_column else self.y,
            self.fit_weights,
            self.names,
        )

    def fit(self, settings: dict[str, Any], target: int = 0) -> _native.Outcome:
        return _native.fit(self.rows(target), settings)


def total_weight(weights: Array | None, rows: int) -> float:
    total = rows if weights is None else float(weights.sum(dtype=float))
    if total == 0:
        raise ValueError("every weight is zero; give some rows a weight above 0")
    # The crate refuses a weight that is below 0 or not finite, and names its row.
    return total if 0 < total < np.inf else rows
