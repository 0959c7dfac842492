"""A frame's columns for a model from the command, which may have categories, dates and offsets."""

import warnings
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ._data import CONVERSION, Array, Matrix, as_matrix


def is_gap(cell: Any) -> bool:
    return cell is None or str(cell) in ("", "nan", "<NA>", "NaT")


def level_indices(name: str, cells: Array, levels: list[str], fill: float | None) -> Array:
    places = {level: float(index) for index, level in enumerate(levels)}

    def place(cell: Any) -> float:
        if is_gap(cell):
            return np.nan if fill is None else fill
        whole = isinstance(cell, float) and cell.is_integer()
        return places.get(
            str(cell).strip(), places.get(f"{cell:.0f}" if whole else "", len(levels))
        )

    all_cells = cells.tolist()
    known = {cell: place(cell) for cell in set(all_cells)}
    unseen = sorted(str(cell) for cell, index in known.items() if index == len(levels))
    if unseen:
        warnings.warn(
            f"column {name} has levels that the model has not seen, "
            f"and they add nothing: {unseen[:12]}",
            stacklevel=6,
        )
    return np.array([known[cell] for cell in all_cells])


def days(cell: Any) -> float:
    if is_gap(cell):
        return np.nan
    moment = datetime.fromisoformat(str(cell))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def as_numbers(cells: Array) -> Array:
    """Durations are days, and dates are days since 1970."""
    if cells.dtype.kind in "mM":
        since: Array = cells - np.datetime64(0, "D") if cells.dtype.kind == "M" else cells
        return since / np.timedelta64(1, "D")
    try:
        return cells.astype(float)
    except (TypeError, ValueError):
        return np.array([days(cell) for cell in cells])


def column(X: Any, name: str, levels: list[str] | None, fill: float | None) -> Array:
    if name not in X.columns:
        raise ValueError(f"X has no column {name!r}, which the model needs")
    cells = np.asarray(X[name])
    if levels is not None:
        return level_indices(name, cells, levels, fill)
    try:
        values = as_numbers(cells)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"column {name} must hold numbers, or dates such as 2024-01-31: {error}"
        ) from None
    return values if fill is None else np.where(np.isnan(values), fill, values)


def has_inputs(X: Any, described: dict[str, Any]) -> bool:
    return hasattr(X, "columns") and set(X.columns) >= {name for name, _, _ in described["inputs"]}


def read(X: Any, described: dict[str, Any]) -> tuple[Matrix, Array | None]:
    """The inputs, found by name, and the offsets. An array has the inputs in order, as numbers."""
    offset = described["offset"]
    if not hasattr(X, "columns"):
        if offset is not None:
            raise ValueError(f"the model has the offset {offset!r}; give a frame with that column")
        return as_matrix(check_array(X, **CONVERSION)), None
    x = np.array([column(X, *own) for own in described["inputs"]]).T
    return x, None if offset is None else column(X, offset, None, None)
