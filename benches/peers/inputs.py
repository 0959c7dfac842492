"""The files from which the command takes each kind of data in `grid.py`."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy
from scipy import sparse

LEVELS = {"region": 12, "product": 150, "shop": 2000}


def least_seconds(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


class Arrays:
    """NPY files. `loading` is what a peer spends to get `x` from them."""

    def __init__(self, x: Any, targets: dict[str, Any], folder: str) -> None:
        self.folder, self.path = folder, f"{folder}/x.npy"
        numpy.save(self.path, x)
        for name, y in targets.items():
            numpy.save(f"{folder}/{name}.npy", y.astype(x.dtype))
        os.sync()
        self.loading = least_seconds(lambda: numpy.load(self.path))
        self.choice: list[str] = []

    def target(self, name: str) -> list[str]:
        return ["--target", f"{self.folder}/{name}.npy"]

    def coefficients(self, fit: Any) -> Any:
        return fit["coefficients"]


def make_table(rows: int = 1_000_000) -> Any:
    """Five columns of numbers, and three of text with unevenly common levels."""
    import polars

    random = numpy.random.default_rng(4)
    columns = {f"x{k}": polars.Series(random.standard_normal(rows).round(4)) for k in range(5)}
    for name, count in LEVELS.items():
        levels = polars.Series([f"{name}-{k:04}" for k in range(count)])
        columns[name] = levels.gather((count * random.random(rows) ** 2).astype(int))
    return polars.DataFrame(columns)


def one_hot(table: Any) -> Any:
    """The numbers, and then an indicator for each level in sorted order, as CSR."""
    import polars

    values = numpy.ones((len(table), 5 + len(LEVELS)))
    values[:, :5] = table.select(f"x{k}" for k in range(5)).to_numpy()
    indices, width = numpy.empty(values.shape, numpy.int32), 5
    indices[:, :5] = range(5)
    for place, (name, count) in enumerate(LEVELS.items(), 5):
        codes = table[name].cast(polars.Enum(table[name].unique().sort())).to_physical()
        indices[:, place], width = width + codes.to_numpy().astype(numpy.int32), width + count
    starts = numpy.arange(0, values.size + 1, values.shape[1], dtype=numpy.int32)
    return sparse.csr_matrix((values.ravel(), indices.ravel(), starts), (len(table), width))


class Table:
    """A CSV file, which a peer reads with Polars and encodes."""

    def __init__(self, table: Any, targets: dict[str, Any], folder: str) -> None:
        import polars

        self.path, self.choice = f"{folder}/table.csv", ["--features", ",".join(table.columns)]
        columns = (polars.Series(name, y.astype(float)) for name, y in targets.items())
        table.with_columns(columns).write_csv(self.path)
        os.sync()
        wanted = [*table.columns, "amount"]
        self.loading = least_seconds(lambda: one_hot(polars.read_csv(self.path, columns=wanted)))
        self.names = table.columns[:5] + [
            f"{name}={name}-{k:04}" for name, count in LEVELS.items() for k in range(count)
        ]

    def target(self, name: str) -> list[str]:
        return ["--target", name]

    def coefficients(self, fit: Any) -> Any:
        places = {name: place for place, name in enumerate(fit["features"])}
        return numpy.array(fit["coefficients"])[..., [places[name] for name in self.names]]
