"""Least squares, with no penalty, an L2 one, an L1 one, or both."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from . import _native
from ._base import Regressor, Settings
from ._data import Classes, Training
from ._parameters import Rule, numbers, one_of, split_penalty

if TYPE_CHECKING:
    from .dask import Distributed


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(Regressor):
    """Least squares. Of several optima it gives the smallest."""

    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    _takes_several_targets = True

    def _problem(self, data: "Training | Distributed", target: int) -> Settings:
        # scikit-learn's default tol bounds an iterative solver's residual, which the default meets.
        return {"loss": "squared"} | ({} if self.tol < 1e-6 else {"tolerance": None})

    def _solve(
        self, data: "Training | Distributed", settings: Settings, target: int
    ) -> _native.Outcome:
        outcome = data.fit(settings, target)
        # The crate measures "smallest" on standardised columns, unless there is a penalty.
        is_unique = not any("not unique" in note for note in outcome.warnings)
        return outcome if is_unique else data.fit(settings | {"l2": 1e-100}, target)

    def _adopt(self, models: list[_native.Model], is_column: bool, classes: Classes | None) -> None:
        super()._adopt(models, is_column, classes)
        if is_column:
            self.coef_ = np.atleast_2d(self.coef_)


@dataclass(eq=False, repr=False)
class Ridge(Regressor):
    """Minimises ‖y − Xw‖² + alpha·‖w‖². `alpha` may have a value for each target."""

    alpha: Any = 1.0
    _: KW_ONLY
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    _takes_several_targets = True
    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": numbers(lambda alpha: (alpha >= 0) & (alpha < np.inf), "numbers from 0 up"),
        "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
    }

    def _problem(self, data: "Training | Distributed", target: int) -> Settings:
        alphas = [self.alpha] if isinstance(self.alpha, float) else np.ravel(self.alpha).tolist()
        if len(alphas) not in (1, data.targets):
            raise ValueError(
                f"alpha has {len(alphas)} values for {data.targets} targets; "
                "give one, or one for each"
            )
        return {"loss": "squared", "l2": alphas[target % len(alphas)] / data.total}

    def _count_iterations(self, counts: list[int]) -> None:
        self.n_iter_, self.solver_ = np.array(counts), "lbfgs"


@dataclass(eq=False, repr=False, kw_only=True)
class Sparsifying(Regressor):
    """What the lasso, the elastic net and their CV classes share."""

    max_iter: int = 1000
    tol: float = 1e-4
    copy_X: bool = True
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


@dataclass(eq=False, repr=False)
class Lasso(Sparsifying):
    """Minimises ‖y − Xw‖²/2n + alpha·‖w‖₁."""

    alpha: float = 1.0
    _: KW_ONLY
    precompute: bool = False
    warm_start: bool = False

    _takes_several_targets = True

    def _problem(self, data: "Training | Distributed", target: int) -> Settings:
        return {"loss": "squared"} | split_penalty(self.alpha, vars(self).get("l1_ratio", 1))


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNet(Lasso):
    """Minimises ‖y − Xw‖²/2n + alpha·l1_ratio·‖w‖₁ + alpha·(1 − l1_ratio)·‖w‖²/2."""

    l1_ratio: float = 0.5
