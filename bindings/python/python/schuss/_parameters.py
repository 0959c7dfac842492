"""What each parameter may be. One that cannot be honoured is refused."""

import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

Rule = tuple[Callable[[Any], Any], str]


def one_of(*choices: Any) -> Rule:
    def is_among(value: Any) -> bool:
        return (value is None or np.isscalar(value)) and value in choices

    return is_among, " or ".join(map(repr, choices))


def number(accepts: Callable[[Any], Any], meaning: str, or_none: bool = False) -> Rule:
    def is_valid(value: Any) -> Any:
        return (
            or_none if value is None else isinstance(value, (float, int, Real)) and accepts(value)
        )

    return is_valid, meaning


def numbers(accepts: Callable[[Any], Any], meaning: str) -> Rule:
    def are_valid(values: Any) -> Any:
        if isinstance(values, (float, int)):
            return accepts(values)
        values = np.asarray(values)
        return values.dtype.kind in "fiu" and values.size and np.all(accepts(values))

    return are_valid, meaning


def is_count(value: Any) -> bool:
    return isinstance(value, (int, Integral)) and int(value) >= 1


SWITCH = one_of(True, False)
ABOVE_ZERO = number(lambda value: value > 0, "a number above 0")
SHARES = numbers(lambda value: (value >= 0) & (value <= 1), "from 0 to 1")
RULES: dict[str, Rule] = {
    "fit_intercept": SWITCH,
    "warm_start": SWITCH,
    "shuffle": SWITCH,
    "early_stopping": SWITCH,
    "alpha": number(lambda value: 0 <= value < np.inf, "a number from 0 up"),
    "C": ABOVE_ZERO,
    "eps": ABOVE_ZERO,
    "l1_ratio": number(lambda value: 0 <= value <= 1, "from 0 to 1", or_none=True),
    "tol": number(lambda value: value >= 0, "a number from 0 up", or_none=True),
    "max_iter": number(is_count, "a whole number from 1 up", or_none=True),
    "n_iter_no_change": number(is_count, "a whole number from 1 up"),
    "n_jobs": number(lambda value: is_count(abs(value)), "a whole number but 0", or_none=True),
    "class_weight": (
        lambda value: isinstance(value, dict) or value in (None, "balanced"),
        "a dict, 'balanced' or None",
    ),
    "selection": one_of("cyclic", "random"),
    "precompute": one_of(True, False, "auto"),
    "positive": (lambda value: not value, "False, since schuss has no bounds on coefficients"),
    "dual": (lambda value: not value, "False, since schuss has no dual solver"),
    "intercept_scaling": (
        lambda value: value == 1,
        "1, since schuss never penalises the intercept",
    ),
}


def check(estimator: Any) -> None:
    own = estimator._rules
    for name, value in vars(estimator).items():
        rule = own.get(name) or RULES.get(name)
        if rule and not rule[0](value):
            kind = type(estimator).__name__
            raise ValueError(
                f"the {name!r} parameter of {kind} is {value!r}, but must be {rule[1]}"
            )


def threads(n_jobs: int | None) -> int:
    """0 is one for each core. Below 0 counts back from there, as in joblib."""
    if n_jobs is None or n_jobs == -1:
        return 0
    return int(n_jobs) if n_jobs > 0 else max((os.cpu_count() or 1) + 1 + int(n_jobs), 1)


def split_penalty(strength: float, l1_ratio: float | None) -> dict[str, float]:
    if l1_ratio is None:
        raise ValueError("l1_ratio is None, but an elastic net needs one from 0 to 1")
    return {"l2": strength * (1 - l1_ratio), "l1": strength * l1_ratio}
