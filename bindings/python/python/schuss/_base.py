"""What every estimator shares: from parameters to a fit, and from a model to predictions."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from . import _frames, _native, _parameters
from ._data import Array, Classes, Training, as_matrix, check_features, in_memory, is_dask, is_ready

if TYPE_CHECKING:
    from .dask import Distributed

Device = Literal["auto", "cpu", "gpu", "reference"]
Settings = dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])


def blockwise(method: Method) -> Method:
    """On Dask data, the method gives a lazy array that is worked out where the rows are."""

    @wraps(method)
    def on_any(self: Any, X: Any) -> Any:
        if "_models" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        if not is_dask(X):
            return method(self, X)
        from .dask import apply

        return apply(self, method.__name__, X)

    return on_any  # type: ignore[return-value]


class Fitted:
    """The attributes that a fit sets."""

    coef_: Array
    intercept_: Any
    n_iter_: Any
    n_features_in_: int
    feature_names_in_: Array
    status_: str
    """Why the fit stopped: `converged`, `finished`, `separated` or `not-converged`."""
    device_: str
    """Where it ran."""
    notes_: list[str]
    """What it found in the data, such as constant or collinear columns."""
    _models: list[_native.Model]
    """One for each target."""


@dataclass(eq=False, repr=False)
class LinearModel(Fitted, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool = field(default=True, kw_only=True)
    device: Device = field(default="auto", kw_only=True)

    _has_classes: ClassVar[bool] = False
    _takes_several_targets: ClassVar[bool] = False
    _balances_weights: ClassVar[bool] = True
    """Whether balanced class weights count the rows' own weights."""
    _rules: ClassVar[dict[str, _parameters.Rule]] = {}

    def _problem(self, data: "Training | Distributed", target: int) -> Settings:
        """The loss and the penalties, in the crate's terms."""
        raise NotImplementedError

    def _settings(self) -> Settings:
        """Those that do not depend on the data."""
        own = vars(self)
        # A gradient of tol leaves a cost about tol² above the optimum. The default is 1e-8.
        tolerance = own.get("tol")
        return {
            "intercept": self.fit_intercept,
            "device": self.device,
            "threads": _parameters.threads(own.get("n_jobs")),
            "max_iterations": own.get("max_iter"),
            "tolerance": tolerance**2 if tolerance is not None and tolerance < 1e-4 else None,
        }

    def _training(
        self, X: Any, y: Any, sample_weight: Any, classes: Classes | None = None, reset: bool = True
    ) -> Training:
        _parameters.check(self)
        if is_dask(X):
            raise TypeError(
                f"{type(self).__name__} does not fit Dask data; compute it first, or use a class "
                "without SGD or CV in its name, in a search if need be"
            )
        return Training(self, X, y, sample_weight, classes, reset)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits an array, a sparse matrix, or a pandas, Polars or Dask frame or array."""
        if not is_dask(X):
            return self._fit(self._training(X, y, sample_weight))
        from .dask import distribute

        _parameters.check(self)
        with distribute(self, X, y, sample_weight) as data:
            return self._fit(data)

    def _fit(self, data: "Training | Distributed") -> Self:
        starts = self._current() if vars(self).get("warm_start") and "_models" in vars(self) else []
        outcomes = []
        for target in range(data.targets):
            settings = self._settings() | self._problem(data, target)
            settings["warm_start"] = starts[target] if target < len(starts) else None
            outcomes.append(self._solve(data, settings, target))
        return self._keep(outcomes, data)

    def _solve(
        self, data: "Training | Distributed", settings: Settings, target: int
    ) -> _native.Outcome:
        return data.fit(settings, target)

    def _keep(self, outcomes: list[_native.Outcome], data: "Training | Distributed") -> Self:
        if isinstance(data, Training):
            data.check_unchanged()
        for outcome in outcomes:
            self._report(outcome)
        self._adopt([outcome.model for outcome in outcomes], data.is_column, data.classes)
        self.device_ = outcomes[0].device
        self.notes_ = list(dict.fromkeys(note for outcome in outcomes for note in outcome.warnings))
        self._count_iterations([max(outcome.epochs, 1) for outcome in outcomes])
        return self

    def _count_iterations(self, counts: list[int]) -> None:
        self.n_iter_ = counts[0] if len(counts) == 1 else counts

    def _report(self, outcome: _native.Outcome) -> None:
        if vars(self).get("verbose"):
            print(
                *(f"{step}: cost {cost:.9g}" for step, cost in enumerate(outcome.history)), sep="\n"
            )
        is_separated = outcome.model.status == "separated"
        for problem in (
            [outcome.failure] if outcome.failure else outcome.warnings if is_separated else []
        ):
            warnings.warn(problem, ConvergenceWarning, stacklevel=5)

    def _adopt(self, models: list[_native.Model], is_column: bool, classes: Classes | None) -> None:
        """Sets the fitted attributes, in scikit-learn's shapes."""
        self._models, self.status_ = (
            models,
            max((model.status for model in models), key=lambda status: status != "converged"),
        )
        self.__dict__.pop("_frame", None)
        self.coef_ = (
            models[0].coefficients
            if len(models) == 1
            else np.array([model.coefficients for model in models])
        )
        self.intercept_ = (
            np.concatenate([model.intercepts for model in models])
            if is_column
            else models[0].intercepts[0]
        )

    def _current(self) -> list[_native.Model]:
        """The models, with any change that has been made to `coef_` or `intercept_`."""
        intercepts, coefficients = (
            np.asarray(own, float, order="C").reshape(len(self._models), -1)
            for own in (self.intercept_, self.coef_)
        )
        return list(map(_native.Model.with_coefficients, self._models, intercepts, coefficients))

    def _apply(self, X: Any, probabilities: bool = False) -> Array:
        """Rows × outputs."""
        frame, offsets = vars(self).get("_frame"), None
        # A file's c1, c2, … may be a frame's names, or only stand for places.
        if frame is None or not ("feature_names_in_" in vars(self) or _frames.has_inputs(X, frame)):
            x = as_matrix(check_features(self, X, reset=False))
        else:
            x, offsets = _frames.read(X, frame)
        threads = _parameters.threads(vars(self).get("n_jobs"))
        columns = [model.apply(x, offsets, probabilities, threads) for model in self._current()]
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def _beside_predictions(self, X: Any, y: Any, weights: Any) -> list[Any]:
        """`y`, the predictions and the `weights`, in memory."""
        if not is_dask(X):
            return in_memory(y, self.predict(X), weights)
        from .dask import as_column

        y, predictions, weights = in_memory(y, as_column(self, X), weights)
        return [y, np.asarray(predictions), weights]

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model as JSON, for `schuss.load` and for the command."""
        if "_models" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        if len(self._models) > 1:
            raise ValueError(
                f"this model has {len(self._models)} targets and a file holds one; "
                "fit each apart, or pickle it"
            )
        self._current()[0].save(path)

    def __sklearn_is_fitted__(self) -> bool:
        return "_models" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.target_tags.multi_output = True, self._takes_several_targets
        return tags


class Regressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    @blockwise
    def predict(self, X: Any) -> Array:
        """The expected target for each row."""
        z = self._apply(X)
        return z[:, 0] if self.coef_.ndim == 1 else z

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        y, z, sample_weight = self._beside_predictions(X, y, sample_weight)
        is_plain = sample_weight is None and is_ready(y, 1) and is_ready(z, 1) and len(y) == len(z)
        if not (is_plain and -np.inf < y.min() < y.max() < np.inf):
            return float(r2_score(y, z, sample_weight=sample_weight))
        # scikit-learn's checks and copies, or waking BLAS, would outlast the predictions.
        z -= y
        errors = np.einsum("i,i", z, z)
        np.subtract(y, y.mean(dtype=float), out=z)
        return float(1 - errors / np.einsum("i,i", z, z))


class Classifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    classes_: Array
    _has_classes = True

    def _adopt(self, models: list[_native.Model], is_column: bool, classes: Classes | None) -> None:
        super()._adopt(models, True, classes)
        assert classes is not None
        self.classes_, self.coef_ = (
            classes.labels,
            self.coef_.reshape(len(self.intercept_), -1),
        )

    def _has_probabilities(self) -> bool:
        return True

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """z for each row: that of the later class if there are two, and else that of each."""
        z = self._apply(X)
        return z[:, 0] if z.shape[1] == 1 else z

    @blockwise
    def predict(self, X: Any) -> Array:
        """The likeliest class for each row."""
        z = self._apply(X)
        return self.classes_.take(
            (z[:, 0] > 0).view(np.int8) if z.shape[1] == 1 else z.argmax(axis=1)
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        y, predictions, weights = self._beside_predictions(X, y, sample_weight)
        return float(accuracy_score(y, predictions, sample_weight=weights))

    @available_if(lambda self: self._has_probabilities())  # type: ignore[untyped-decorator]
    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class for each row."""
        return self._apply(X, probabilities=True)

    @available_if(lambda self: self._has_probabilities())  # type: ignore[untyped-decorator]
    @blockwise
    def predict_log_proba(self, X: Any) -> Array:
        """Its logarithm."""
        return np.log(self._apply(X, probabilities=True))
