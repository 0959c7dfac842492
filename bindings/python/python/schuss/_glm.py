"""Logistic regression, and the models with a log link."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.metrics import d2_tweedie_score

from ._base import Classifier, Regressor, Settings, blockwise
from ._data import Array, Training, in_memory
from ._parameters import Rule, number, one_of, split_penalty

if TYPE_CHECKING:
    from .dask import Distributed


@dataclass(eq=False, repr=False, kw_only=True)
class Logistic(Classifier):
    """What logistic regression and its CV class share."""

    dual: bool = False
    tol: float = 1e-4
    intercept_scaling: float = 1
    class_weight: Any = None
    random_state: Any = None
    solver: str = "lbfgs"
    max_iter: int = 100
    verbose: int = 0
    n_jobs: int | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "penalty": one_of("deprecated", "l2", "l1", "elasticnet", None),
        "solver": one_of("lbfgs", "newton-cg", "newton-cholesky", "sag", "saga", "liblinear"),
    }

    def _under(
        self, data: "Training | Distributed", C: float, l1_ratio: float | None, total: float
    ) -> Settings:
        """The problem at this C, on rows of this `total` weight."""
        assert data.classes is not None
        count, penalty = len(data.classes.labels), vars(self)["penalty"]
        if self.solver == "liblinear" and (self.fit_intercept or count > 2):
            raise ValueError(
                "solver='liblinear' penalises the intercept and takes two classes, "
                "and schuss does neither; leave the solver out"
            )
        if count < 2:
            raise ValueError(
                f"a fit needs two classes, but y has only one class: {data.classes.labels[0]}"
            )
        if penalty == "deprecated":
            l1_ratio = l1_ratio or 0
        strength = 0 if penalty is None else 1 / (C * total)
        ratio = {"l2": 0, "l1": 1, None: 0}.get(penalty, l1_ratio)
        return {"loss": "logistic" if count == 2 else "softmax"} | split_penalty(strength, ratio)


@dataclass(eq=False, repr=False)
class LogisticRegression(Logistic):
    """Logistic regression, and softmax for more than two classes. `C=numpy.inf` is no penalty."""

    penalty: str | None = "deprecated"
    _: KW_ONLY
    C: float = 1.0
    l1_ratio: float | None = 0.0
    warm_start: bool = False

    def _problem(self, data: "Training | Distributed", target: int) -> Settings:
        return self._under(data, self.C, self.l1_ratio, data.total)

    def _count_iterations(self, counts: list[int]) -> None:
        self.n_iter_ = np.array(counts, np.int32)


@dataclass(eq=False, repr=False, kw_only=True)
class Tweedie(Regressor):
    """Minimises half the mean deviance + alpha·‖w‖²/2."""

    alpha: float = 1.0
    solver: str = "lbfgs"
    max_iter: int = 100
    tol: float = 1e-4
    warm_start: bool = False
    verbose: int = 0

    _rules: ClassVar[dict[str, Rule]] = {
        "solver": one_of("lbfgs", "newton-cholesky", "newton-cg"),
        "power": number(lambda power: power == 0 or 1 <= power <= 2, "0, or from 1 to 2"),
        "link": one_of("auto", "identity", "log"),
    }

    def _power(self) -> float:
        raise NotImplementedError

    def _problem(self, data: "Training | Distributed", target: int) -> Settings:
        loss = {0.0: "squared", 1.0: "poisson", 2.0: "gamma"}.get(self._power(), "tweedie")
        link = "identity" if loss == "squared" else "log"
        if vars(self).get("link", "auto") not in ("auto", link):
            raise ValueError(
                f"schuss has only the {link} link for the power {self._power()}; use link='auto'"
            )
        return {
            "loss": loss,
            "l2": self.alpha,
            "power": self._power() if loss == "tweedie" else None,
        }

    @blockwise
    def predict(self, X: Any) -> Array:
        """The expected target for each row."""
        z = self._apply(X)[:, 0]
        return z if self._models[0].loss == "squared" else np.exp(z, out=z)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D², the share of the deviance that is explained."""
        y, mean, weights = in_memory(y, self.predict(X), sample_weight)
        return float(d2_tweedie_score(y, mean, sample_weight=weights, power=self._power()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._power() != 0
        return tags


class PoissonRegressor(Tweedie):
    """Counts, with a log link. Minimises half the mean deviance + alpha·‖w‖²/2."""

    def _power(self) -> float:
        return 1


class GammaRegressor(Tweedie):
    """Positive amounts, with a log link. Minimises half the mean deviance + alpha·‖w‖²/2."""

    def _power(self) -> float:
        return 2


@dataclass(eq=False, repr=False, kw_only=True)
class TweedieRegressor(Tweedie):
    """Least squares at the power 0, and from 1 (Poisson) to 2 (gamma) a log link."""

    power: float = 0.0
    link: str = "auto"

    def _power(self) -> float:
        return self.power
