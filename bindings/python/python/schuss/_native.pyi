"""The Rust half. `bindings/python/src` says what each call does."""

from collections.abc import Callable
from os import PathLike
from typing import Any, final

from ._data import Array, Matrix, Names, Rows

_Settings = dict[str, Any]

@final
class Model:
    loss: str
    status: str
    classes: list[tuple[str, float]]
    intercepts: Array
    coefficients: Array
    def __init__(self, json: str) -> None: ...
    @staticmethod
    def load(path: str | PathLike[str]) -> Model: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    @staticmethod
    def one_vs_rest(parts: list[tuple[Model, str, float]]) -> Model: ...
    def describe(self) -> dict[str, Any]: ...
    def with_coefficients(self, intercepts: Array, coefficients: Array) -> Model: ...
    def apply(
        self, x: Matrix, offsets: Array | None, probabilities: bool, threads: int
    ) -> Array: ...

@final
class Outcome:
    model: Model
    failure: str | None
    warnings: list[str]
    history: list[float]
    epochs: int
    held_out_loss: float | None
    passes: int
    device: str

@final
class Part:
    def __init__(self, rows: Rows, classes: list[float], on: str, turn: int) -> None: ...
    def answer(self, request: bytes, threads: int) -> bytes: ...

def distinct(values: Array, most: int) -> list[float] | None: ...
def fit(rows: Rows, settings: _Settings) -> Outcome: ...
def fit_many(
    rows: Rows, folds: Array, variants: list[tuple[float, float, int, bool]], settings: _Settings
) -> list[Outcome]: ...
def partial_fit(
    rows: Rows, classes: list[float], steps: int, settings: _Settings
) -> Model | None: ...
def leave_one_out(rows: Rows, penalties: list[float], settings: _Settings) -> Array: ...
def steepest_slope(rows: Rows, intercept: float, settings: _Settings) -> float: ...
def fit_on_workers(
    ask: Callable[[list[tuple[int, bytes]]], list[bytes]],
    shape: tuple[int, int],
    names: Names,
    classes: list[float],
    settings: _Settings,
) -> Outcome: ...
