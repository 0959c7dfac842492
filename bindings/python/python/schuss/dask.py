"""Fits and predictions where a Dask array's or frame's rows are.

The estimators call this for Dask input. Each partition becomes one object on a worker, which loads
it onto its device once. The Rust solver runs in this process, and each of its requests is a task on
that object. If a worker is lost, Dask makes its partitions again elsewhere, and the fit goes on.
"""

import copy
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, get_client, get_worker
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from . import _native
from ._data import (
    CONVERSION,
    Array,
    Classes,
    Names,
    Rows,
    as_matrix,
    check_labels,
    check_targets,
    check_weights,
    is_dask,
    name_of,
    total_weight,
)


class Partition:
    """Rows on a worker. Pickled, it leaves its device behind, and is loaded anew."""

    def __init__(
        self, rows: Rows | None, classes: list[float], device: str, turns: dict[str, int]
    ) -> None:
        self.rows, self.classes, self.device, self.turns = rows, classes, device, turns
        self.part: _native.Part | None = None
        self.lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.rows, self.classes, self.device, self.turns)

    def __sizeof__(self) -> int:
        """Dask keeps tasks beside large results."""
        if self.rows is None:
            return 0
        arrays = self.rows.x[1:] if isinstance(self.rows.x, tuple) else (self.rows.x,)
        return sum(array.nbytes for array in (*arrays, self.rows.y))


def answer(partition: Partition, request: bytes, number: int) -> bytes:
    if partition.rows is None:
        return b""
    worker = get_worker()
    try:
        with partition.lock:
            if partition.part is None:
                # A worker that has replaced a lost one takes the first turn that no other has.
                turn = partition.turns.get(str(worker.name), len(partition.turns))
                partition.part = _native.Part(
                    partition.rows, partition.classes, partition.device, turn
                )
        return partition.part.answer(request, worker.state.nthreads)
    except ValueError as error:
        raise ValueError(f"in partition {number}, {error}") from None


def weigh(x: Any, y: Any, weights: Any, has_classes: bool) -> tuple[Array, Array] | None:
    """A partition's distinct labels, or a 0 if it has amounts, and the weight of each."""
    if x.shape[0] == 0:
        return None
    weights = check_weights(weights, x.shape[0])
    if not has_classes:
        return np.zeros(1), np.array([x.shape[0] if weights is None else weights.sum(dtype=float)])
    labels, distinct = check_labels(y)
    return distinct, np.bincount(np.searchsorted(distinct, labels), weights, len(distinct))


def prepare(
    x: Any,
    y: Any,
    weights: Any,
    classes: Classes | None,
    scales: tuple[Array, Array] | None,
    device: str,
    turns: dict[str, int],
) -> Partition:
    if x.shape[0] == 0:
        return Partition(None, [], device, turns)
    weights, values = check_weights(weights, x.shape[0]), []
    if classes:
        labels = check_labels(y)[0]
        y, values = classes.encode(labels), classes.values.tolist()
        if scales is not None:
            factors, floors = (own[classes.index(labels)] for own in scales)
            weights = factors * (1 if weights is None else weights) + floors
    rows = Rows(
        as_matrix(check_array(x, **CONVERSION)), check_targets(y), weights, (None, None, [])
    )
    return Partition(rows, values if len(values) > 2 else [], device, turns)


def partitions(X: Any, *columns: Any) -> list[tuple[Any, ...]]:
    """X's partitions of whole rows, each with the same rows of `columns`."""
    is_array = isinstance(X, da.Array)
    X = X.rechunk({1: -1}) if is_array and X.numblocks[1] > 1 else X
    lengths = X.chunks[0] if is_array else (np.nan,) * X.npartitions

    def cut(values: Any) -> list[Any]:
        if values is None or np.isscalar(values):
            return [values] * len(lengths)
        own = (
            values.chunks[0]
            if isinstance(values, da.Array)
            else (np.nan,) * getattr(values, "npartitions", 0)
        )
        differ = len(own) != len(lengths) or (np.abs(np.subtract(own, lengths)) > 0).any()
        divisions = {getattr(side, "divisions", None) for side in (X, values)} - {None}
        if differ or len(divisions) > 1:
            known = (
                (X.copy().compute_chunk_sizes() if is_array else X.to_dask_array(lengths=True))
                if np.isnan(lengths).any()
                else X
            )
            if is_dask(values) and not isinstance(values, da.Array):
                values = values.to_dask_array(lengths=True)
            values = da.asarray(values if is_dask(values) else np.asarray(values))
            values = values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values
            if len(values) != known.shape[0]:
                raise ValueError(
                    f"X has {known.shape[0]} rows, but y or sample_weight has {len(values)}"
                )
            values = values.rechunk({0: known.chunks[0]})
        return list(np.ravel(values.to_delayed()))

    return list(zip(np.ravel(X.to_delayed()), *map(cut, columns), strict=True))


def example(X: Any) -> Any:
    """One row with X's columns."""
    if isinstance(X, da.Array):
        return np.zeros((1, X.shape[1]))
    row = X._meta_nonempty.iloc[:1].copy()
    # Dask makes up a word for the levels that it does not know.
    for name in row.select_dtypes("category"):
        row[name] = 0
    return row


def turns_on_each_machine(client: Client) -> dict[str, int]:
    """By each worker's name, its place on its machine, and so that of its adapter."""
    counts: Counter[str] = Counter()
    turns = {}
    for worker in sorted(
        client.scheduler_info(-1)["workers"].values(), key=lambda own: str(own["name"])
    ):
        turns[str(worker["name"])] = counts[worker["host"]]
        counts[worker["host"]] += 1
    return turns


class Distributed:
    """Rows on workers, checked for an estimator: the twin of `Training`."""

    targets, is_column = 1, False

    def __init__(self, client: Client, estimator: Any, X: Any, y: Any, weights: Any) -> None:
        if y is None or X.ndim != 2 or np.ndim(y) != 1:
            raise ValueError(
                "a fit to Dask data needs an X of rows and columns, and a y of one column"
            )
        validate_data(estimator, example(X), skip_check_array=True)
        # Each partition is worked out once, and stays where that happened. Apart, X and y could
        # be cut differently by Dask's optimiser, or be ordered differently by a shuffle.
        # Tuning would merge the partitions of files, of which `persist` then loses count.
        with dask.config.set({"optimization.tune.active": False}):
            X, y, weights = dask.persist(X, y, weights, scheduler=client, traverse=False)
        pieces = dask.persist(*partitions(X, y, weights), scheduler=client)
        tasks = [dask.delayed(weigh)(*piece, estimator._has_classes) for piece in pieces]
        found = [own for own in client.compute(tasks, sync=True) if own is not None]
        if not found:
            raise ValueError("the data has no rows; a fit needs some")
        labels, totals = (np.concatenate(own) for own in zip(*found, strict=True))
        labels, places = np.unique(labels, return_inverse=True)
        totals, scales = np.bincount(places, totals), None
        self.classes = Classes(labels) if estimator._has_classes else None
        if self.classes and (estimator.class_weight is not None or not totals.all()):
            factors = self.classes.factors(estimator.class_weight or {}, totals)
            totals = totals * factors
            scales = factors, self.classes.floors(totals)
        self.total = total_weight(totals, 1)
        features = getattr(estimator, "feature_names_in_", None)
        target = None if isinstance(y, da.Array) else name_of(y)
        self.names: Names = (
            None if features is None else list(features),
            target,
            self.classes.names if self.classes else [],
        )
        shared = dask.delayed(
            (self.classes, scales, estimator.device, turns_on_each_machine(client)), traverse=False
        )
        self.client, self.width = client, estimator.n_features_in_
        self.parts = client.compute(
            [
                dask.delayed(lambda piece, rest: prepare(*piece, *rest))(piece, shared)
                for piece in pieces
            ]
        )

    def ask(self, requests: list[tuple[int, bytes]]) -> list[bytes]:
        numbers, messages = zip(*requests, strict=True)
        parts = [self.parts[number] for number in numbers]
        answers: list[bytes] = self.client.gather(
            self.client.map(answer, parts, messages, numbers, pure=False)
        )
        return answers

    def fit(self, settings: dict[str, Any], target: int = 0) -> _native.Outcome:
        values = (
            self.classes.values.tolist() if self.classes and len(self.classes.values) > 2 else []
        )
        return _native.fit_on_workers(
            self.ask, (len(self.parts), self.width), self.names, values, settings
        )


@contextmanager
def distribute(estimator: Any, X: Any, y: Any, weights: Any) -> Iterator[Distributed]:
    """On the current client, or else on one of threads in this process."""
    with ExitStack() as stack:
        try:
            client = get_client()
        except ValueError:
            client = stack.enter_context(
                Client(processes=False, dashboard_address=None, set_as_default=False)
            )
        yield Distributed(client, estimator, X, y, weights)


def on_partition(x: Any, estimator: Any, method: str, empty: Array) -> Array:
    return getattr(estimator, method)(x) if x.shape[0] else empty


def apply(estimator: Any, method: str, X: Any) -> Any:
    """A lazy array of what `method` gives for each partition."""
    estimator = copy.deepcopy(estimator)  # It may be fitted again before this is computed.
    # One row checks the columns now, and shows the shape of the result.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        empty = getattr(estimator, method)(example(X))[:0]
    if not isinstance(X, da.Array):
        return X.map_partitions(on_partition, estimator, method, empty, meta=empty)
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    shape = {"chunks": (X.chunks[0], empty.shape[1:])} if empty.ndim == 2 else {"drop_axis": 1}
    return X.map_blocks(
        on_partition, estimator=estimator, method=method, empty=empty, meta=empty, **shape
    )


def as_column(estimator: Any, X: Any) -> Any:
    """Lazy predictions. A frame's stay in its expression, and so in the order of its columns."""
    predictions = estimator.predict(X)
    if isinstance(X, da.Array):
        return predictions
    import pandas  # Dask's arrays do without it.

    empty = predictions._meta

    def of_partition(x: Any) -> Any:
        return pandas.Series(on_partition(x, estimator, "predict", empty), x.index)

    return X.map_partitions(of_partition, meta=of_partition(X._meta))
