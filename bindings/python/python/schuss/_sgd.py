"""Stochastic gradient descent on the columns as they are, with scikit-learn's schedules."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from . import _native
from ._base import Classifier, LinearModel, Regressor, Settings
from ._data import Array, Classes, Rows, Training
from ._parameters import ABOVE_ZERO, Rule, number, one_of, split_penalty, threads

LOSSES = {
    "squared_error": "squared",
    "huber": "huber",
    "hinge": "hinge",
    "log_loss": "logistic",
    "squared_hinge": "squared-hinge",
}
# With these, the crate scales the columns and works out a safe rate.
SAFE = {"scale": "std", "learning_rate": None, "schedule": None, "decay": None}
TOO_FAST = (
    "the learning rate made the cost grow, so this fit took a safe one on scaled columns; "
    "scale the columns, or start lower: with less eta0, or under 'optimal' more alpha"
)
RULES: dict[str, Rule] = {
    "penalty": one_of("l2", "l1", "elasticnet", None),
    "learning_rate": one_of("optimal", "invscaling", "constant", "adaptive"),
    "eta0": ABOVE_ZERO,
    "epsilon": number(lambda value: value >= 0, "a number from 0 up"),
    "power_t": number(lambda value: value >= 0, "a number from 0 up"),
    "average": number(lambda value: value >= 0, "True, False or a number of rows"),
    "max_iter": number(
        lambda value: value >= 1 and value == int(value), "a whole number from 1 up"
    ),
}


@dataclass(eq=False, repr=False, kw_only=True)
class Descent(LinearModel):
    """What the two classes share. With more than two classes, each is told from the rest."""

    penalty: str | None = "l2"
    alpha: float = 1e-4
    l1_ratio: float = 0.15
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    epsilon: float = 0.1
    random_state: Any = None
    eta0: float = 0.01
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False

    def _steps(self, rows: Rows) -> Settings:
        """scikit-learn scales a step by its row's weight, and the crate by that over the mean."""
        own, mean = vars(self), 1.0 if rows.weights is None else float(rows.weights.mean()) or 1.0
        ratio = {"l2": 0, "l1": 1}.get(self.penalty or "l2", self.l1_ratio)
        rate, decay = self.eta0, None
        if own["learning_rate"] == "optimal":
            if self.alpha == 0:
                raise ValueError(
                    "learning_rate='optimal' divides by alpha, which is 0; choose another"
                )
            # 1/(alpha·(t₀ + t)), which starts at the size of a typical coefficient.
            rate = self.alpha**-0.25
            decay = rate * self.alpha
        schedules = {"optimal": "inverse-step", "invscaling": "inverse-power"}
        return split_penalty(self.alpha / mean if self.penalty else 0, ratio) | {
            "loss": LOSSES[own["loss"]],
            "delta": self.epsilon if own["loss"] == "huber" else None,
            "intercept": self.fit_intercept,
            "device": self.device,
            "threads": threads(own.get("n_jobs")),
            "solver": "sgd",
            "scale": "none",
            "learning_rate": rate * mean,
            "schedule": schedules.get(own["learning_rate"], "constant"),
            "decay": own["power_t"] if own["learning_rate"] == "invscaling" else decay,
            "shuffle": self.shuffle,
            "seed": self._seed(),
        }

    def _seed(self) -> int:
        state = self.random_state
        return (
            state
            if type(state) is int and state >= 0
            else int(check_random_state(state).randint(2**31))
        )

    def _stopping(self, y: Array) -> Settings:
        stops = self.tol is not None
        first = 0 if self.average is True else int(self.average) // len(y)
        # On held-out rows, a regressor's tol is a gain in R².
        unit = (
            float(y.var()) / 2
            if self.early_stopping and vars(self)["loss"] == "squared_error"
            else 1
        )
        return {
            "epochs": int(self.max_iter),
            "stop_decrease": max(1e-300, unit * (self.tol or 0)) if stops else None,
            "patience": self.n_iter_no_change if stops else None,
            "validation": self.validation_fraction if self.early_stopping else None,
            "average_after": first if self.average and first < self.max_iter else None,
        } | (
            {"schedule": "adaptive"} if stops and vars(self)["learning_rate"] == "adaptive" else {}
        )

    def _problems(self, data: Training) -> list[Rows]:
        if data.classes and len(data.classes.labels) < 2:
            raise ValueError(
                f"a fit needs two classes, but y has only one class: {data.classes.labels[0]}"
            )
        if not data.classes or len(data.classes.labels) == 2:
            return [data.rows()]
        problems = []
        for index, value in enumerate(data.classes.values):
            is_own, weights = data.y == value, data.weights
            if data.class_weights is not None:
                weights = np.where(is_own, data.class_weights[index], 1.0) * (
                    1 if weights is None else weights
                )
            problems.append(
                Rows(data.matrix, is_own.astype(np.float32), weights, (*data.names[:2], []))
            )
        return problems

    def _assemble(self, parts: list[_native.Model], data: Training) -> None:
        self._parts, model = parts, parts[0]
        if data.classes and len(parts) > 1:
            names = data.classes.names or [f"{value:.0f}" for value in data.classes.values]
            model = _native.Model.one_vs_rest(
                list(zip(parts, names, data.classes.values, strict=True))
            )
        self._adopt([model], True, data.classes)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Runs until the cost stops falling, from `coef_init` and `intercept_init` if given."""
        data = self._training(X, y, sample_weight)
        if self.warm_start and "_models" in vars(self):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        problems, outcomes = self._problems(data), []
        for index, rows in enumerate(problems):
            settings = self._steps(rows)
            if coef_init is not None or intercept_init is not None:
                zero = _native.fit(rows, settings | {"epochs": 0}).model
                starts = ((intercept_init, zero.intercepts), (coef_init, zero.coefficients))
                own = (
                    default
                    if given is None
                    else np.array(given, float).reshape(len(problems), -1)[index].copy()
                    for given, default in starts
                )
                settings["warm_start"] = zero.with_coefficients(*own)
            settings |= self._stopping(rows.y)
            outcome = _native.fit(rows, settings)
            if outcome.model.status == "diverged":
                warnings.warn(TOO_FAST, ConvergenceWarning, stacklevel=2)
                outcome = _native.fit(rows, settings | SAFE)
            self._report(outcome)
            outcomes.append(outcome)
        self._assemble([outcome.model for outcome in outcomes], data)
        self.n_iter_ = max(outcome.epochs for outcome in outcomes)
        self.t_, self.device_, self.notes_ = (
            1.0 + self.n_iter_ * len(data.y),
            outcomes[0].device,
            outcomes[0].warnings,
        )
        if self.tol is not None and self.n_iter_ == self.max_iter:
            warnings.warn(
                f"the cost was still falling after max_iter={self.max_iter} epochs; raise it",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Classes | None) -> Self:
        own, is_first = vars(self), "_models" not in vars(self)
        for name in ("average", "early_stopping"):
            if own[name]:
                raise ValueError(
                    f"{name} needs all the rows, so partial_fit cannot honour it; use fit"
                )
        if own.get("class_weight") == "balanced":
            raise ValueError("class_weight='balanced' needs all the rows; give partial_fit a dict")
        data, parts = self._training(X, y, sample_weight, classes, reset=is_first), []
        problems, steps = self._problems(data), int(own.get("t_", 1)) - 1
        values = (
            [] if not classes else classes.values.tolist() if len(problems) == 1 else [0.0, 1.0]
        )
        for index, rows in enumerate(problems):
            settings = self._steps(rows)
            settings["seed"] += steps
            if not is_first:
                numbers = (
                    np.reshape(given, (len(problems), -1))[index].astype(float)
                    for given in (self.intercept_, self.coef_)
                )
                settings["warm_start"] = own.get("_parts", self._models * len(problems))[
                    index
                ].with_coefficients(*numbers)
            part = _native.partial_fit(rows, values, steps, settings)
            if part is None:
                warnings.warn(TOO_FAST, ConvergenceWarning, stacklevel=3)
                part = _native.partial_fit(rows, values, steps, settings | SAFE)
            if part is None:
                raise ValueError("the cost overflowed on these rows; scale the columns")
            parts.append(part)
        self._assemble(parts, data)
        self.n_iter_, self.t_ = 1, 1.0 + steps + len(data.y)
        return self


@dataclass(eq=False, repr=False)
class SGDRegressor(Regressor, Descent):
    """Squared or Huber loss, a row at a time."""

    loss: str = "squared_error"
    _: KW_ONLY
    learning_rate: str = "invscaling"
    power_t: float = 0.25

    _rules: ClassVar[dict[str, Rule]] = RULES | {"loss": one_of("squared_error", "huber")}

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs one epoch on these rows."""
        return self._partial_fit(X, y, sample_weight, None)


@dataclass(eq=False, repr=False)
class SGDClassifier(Classifier, Descent):
    """Hinge, squared hinge or logistic loss, a row at a time."""

    loss: str = "hinge"
    _: KW_ONLY
    n_jobs: int | None = None
    learning_rate: str = "optimal"
    power_t: float = 0.5
    class_weight: Any = None

    _balances_weights = False
    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "loss": one_of("hinge", "log_loss", "squared_hinge")
    }

    def _has_probabilities(self) -> bool:
        return self.loss == "log_loss"

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Runs one epoch on these rows. The first call needs all the `classes`."""
        known = self.classes_ if "_models" in vars(self) else None
        labels = known if classes is None else np.unique(classes)
        if labels is None or (known is not None and not np.array_equal(known, labels)):
            raise ValueError(
                f"classes is {classes}; the first call needs them all, and later ones must agree"
            )
        return self._partial_fit(X, y, sample_weight, Classes(labels))
