"""The classes that choose their penalty."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring, r2_score
from sklearn.utils.metadata_routing import get_routing_for_object

from . import _native
from ._base import Regressor, Settings
from ._data import Array, Training
from ._folds import Fold, best_of, fit_folds, held_out_losses, make_scorer, score_folds
from ._glm import Logistic
from ._least_squares import Sparsifying
from ._parameters import SHARES, SWITCH, Rule, numbers, one_of, split_penalty


class Splitting(BaseEstimator):  # type: ignore[misc]
    cv: Any

    def get_metadata_routing(self) -> Any:
        """It asks for `groups` if its splitter does."""
        request, wanted = super().get_metadata_routing(), get_routing_for_object(self.cv)
        request.fit.add_request(param="groups", alias=bool(wanted.consumes("split", ["groups"])))
        return request


class Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that are already made."""

    def predict(self, X: Array) -> Array:
        return X


@dataclass(eq=False, repr=False)
class RidgeCV(Regressor, Splitting):
    """Ridge regression with the best of `alphas`. By default each row is left out in turn."""

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    _takes_several_targets = True
    _rules: ClassVar[dict[str, Rule]] = {
        "alphas": numbers(lambda alpha: (alpha >= 0) & (alpha < np.inf), "numbers from 0 up"),
        "gcv_mode": one_of(None, "auto", "svd", "eigen"),
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Scores each alpha, and fits all rows with the best."""
        data, alphas = self._training(X, y, sample_weight), np.ravel(self.alphas).astype(float)
        if self.cv is None:
            scores = self._leave_one_out(data, alphas)
        elif self.store_cv_results or self.alpha_per_target:
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        else:

            def problems(total: float) -> list[Settings]:
                return [{"loss": "squared", "l2": alpha / total} for alpha in alphas]

            folds = [
                fit_folds(self, data, groups, problems, target) for target in range(data.targets)
            ]
            scores = score_folds(self, data, folds, r2_score).mean(axis=0, keepdims=True)
        best = [best_of(own) for own in scores]
        self.alpha_: Any = alphas[best]
        self.best_score_: Any = scores[range(len(best)), best]
        if len(best) == 1:
            self.alpha_, self.best_score_ = float(self.alpha_[0]), float(self.best_score_[0])
        return self._fit(data)

    def _leave_one_out(self, data: Training, alphas: Array) -> Array:
        """The score of each alpha: one row of them, or one for each target."""
        if len(data.y) < 2:
            raise ValueError("one sample cannot be left out of 1; give more rows")
        penalties, weights = (alphas / data.total).tolist(), data.weights
        each = [
            _native.leave_one_out(data.rows(k), penalties, self._settings())
            for k in range(data.targets)
        ]
        errors = each[0][:, None] if len(each) == 1 else np.stack(each, axis=1)
        is_apart = self.alpha_per_target or not data.is_column
        groups: list[int | slice] = [*range(data.targets)] if is_apart else [slice(None)]
        if self.scoring is None:
            results = (
                np.square(errors, out=errors)
                if weights is None
                else errors**2 * weights[:, None, None]
            )
            scores = [-results[:, group].reshape(-1, len(alphas)).mean(axis=0) for group in groups]
        else:
            targets, scorer = data.y.reshape(len(data.y), -1), make_scorer(self, data)
            results = errors + targets[:, :, None]
            scores = [
                [
                    scorer(Given(), own, targets[:, group], weights)
                    for own in np.moveaxis(results[:, group], -1, 0)
                ]
                for group in groups
            ]
        if self.store_cv_results:
            self.cv_results_ = results if data.is_column else results[:, 0]
        return np.array(scores)

    def _problem(self, data: Any, target: int) -> Settings:
        alpha = self.alpha_ if isinstance(self.alpha_, float) else self.alpha_[target]
        return {"loss": "squared", "l2": alpha / data.total}


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(Sparsifying, Splitting):
    """The lasso with the best of `alphas`, or of that many from where every coefficient is 0."""

    eps: float = 1e-3
    alphas: Any = 100
    precompute: bool | str = "auto"
    cv: Any = None
    verbose: bool | int = False
    n_jobs: int | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "alphas": numbers(
            lambda alpha: (alpha >= 0) & (alpha < np.inf), "a count, or numbers from 0 up"
        ),
        "l1_ratio": SHARES,
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Scores each penalty by its mean squared error, and fits all rows with the best."""
        data, ratios = (
            self._training(X, y, sample_weight),
            np.ravel(vars(self).get("l1_ratio", 1.0)),
        )
        grids = self._grids(data, ratios)
        pairs = [
            (alpha, ratio)
            for ratio, grid in zip(ratios.tolist(), grids.tolist(), strict=True)
            for alpha in grid
        ]
        problems = [{"loss": "squared"} | split_penalty(*pair) for pair in pairs]
        folds = fit_folds(self, data, groups, lambda _: problems, scored=True)
        errors = 2 * held_out_losses(folds).T
        self.alpha_, ratio = pairs[best_of(-np.nanmean(errors, axis=1))]
        if "l1_ratio" in vars(self):
            self.l1_ratio_ = ratio
        self.mse_path_ = np.squeeze(errors.reshape(*grids.shape, -1))
        self.alphas_ = grids if len(ratios) > 1 and isinstance(self.alphas, Integral) else grids[0]
        return self._fit(data)

    def _grids(self, data: Training, ratios: Array) -> Array:
        if not isinstance(self.alphas, Integral):
            return np.tile(np.sort(np.ravel(self.alphas))[::-1].astype(float), (len(ratios), 1))
        if not ratios.all() or self.alphas < 1:
            raise ValueError(
                "a grid of alphas needs a count from 1 up and an l1_ratio above 0; give the alphas"
            )
        mean = (
            float(np.average(data.y.astype(float), weights=data.weights))
            if self.fit_intercept
            else 0.0
        )
        steepest = _native.steepest_slope(
            data.rows(), mean if np.isfinite(mean) else 0.0, {"loss": "squared"}
        )
        return np.outer(
            max(steepest, 1e-15) / ratios, self.eps ** np.linspace(0, 1, int(self.alphas))
        )

    def _problem(self, data: Any, target: int) -> Settings:
        return {"loss": "squared"} | split_penalty(self.alpha_, vars(self).get("l1_ratio_", 1))


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(LassoCV):
    """The elastic net with the best of `alphas`, and of `l1_ratio` if that is a list."""

    l1_ratio: Any = 0.5


def accuracy(labels: Array, predictions: Array, sample_weight: Array | None = None) -> float:
    return float(np.average(labels == predictions, weights=sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegressionCV(Logistic, Splitting):
    """The best of `l1_ratios` and of `Cs`, which as a count span 1e-4 to 1e4."""

    Cs: Any = 10
    l1_ratios: Any = None
    cv: Any = None
    penalty: str = "deprecated"
    scoring: Any = None
    refit: bool = True
    use_legacy_attributes: bool = True

    _rules: ClassVar[dict[str, Rule]] = Logistic._rules | {
        "Cs": numbers(lambda C: C > 0, "a count, or numbers above 0"),
        "l1_ratios": (
            lambda ratios: ratios is None or SHARES[0](ratios),
            "None, or numbers from 0 to 1",
        ),
        "refit": SWITCH,
        "use_legacy_attributes": SWITCH,
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Scores each penalty, by `scoring` or else accuracy, and fits all rows with the best."""
        data = self._training(X, y, sample_weight)
        self.Cs_ = (
            np.logspace(-4, 4, int(self.Cs)) if isinstance(self.Cs, Integral) else np.ravel(self.Cs)
        )
        self.l1_ratios_ = np.array([None]) if self.l1_ratios is None else np.ravel(self.l1_ratios)
        pairs = [(C, ratio) for ratio in self.l1_ratios_.tolist() for C in self.Cs_.tolist()]
        self._under(data, *pairs[0], data.total)

        def problems(total: float) -> list[Settings]:
            return [self._under(data, C, ratio, total) for C, ratio in pairs]

        # The fits measure their own loss in the passes that they share.
        is_loss = self.scoring == "neg_log_loss" and self.class_weight is None
        folds = fit_folds(self, data, groups, problems, scored=is_loss)
        scores = -held_out_losses(folds) if is_loss else score_folds(self, data, [folds], accuracy)
        if self.refit:
            self._best = pairs[best_of(scores.sum(axis=0))]
            self._fit(data)
        else:
            winners = [best_of(own) for own in scores]
            self._keep([folds[0][1][winners[0]]], data)
            models = [fits[winner].model for (_, fits), winner in zip(folds, winners, strict=True)]
            self.coef_ = np.mean([model.coefficients for model in models], axis=0).reshape(
                self.coef_.shape
            )
            self.intercept_ = np.mean([model.intercepts for model in models], axis=0)
            Cs, ratios = zip(*(pairs[winner] for winner in winners), strict=True)
            self._best = (
                float(np.mean(Cs)),
                None if self.l1_ratios is None else float(np.mean(ratios)),
            )
        self._describe(folds, scores)
        return self

    def _describe(self, folds: list[Fold], scores: Array) -> None:
        outputs, shape = len(self.intercept_), (len(folds), len(self.l1_ratios_), len(self.Cs_))
        fits = [fit for _, each in folds for fit in each]
        paths = np.array([fit.model.coefficients for fit in fits]).reshape(*shape, outputs, -1)
        if self.fit_intercept:
            intercepts = np.array([fit.model.intercepts for fit in fits]).reshape(
                *shape, outputs, 1
            )
            paths = np.concatenate([paths, intercepts], axis=-1)
        self.scores_: Any = scores.reshape(shape)
        self.coefs_paths_: Any = paths
        self.n_iter_ = np.reshape([max(fit.epochs, 1) for fit in fits], shape)
        self.C_: Any = self._best[0]
        self.l1_ratio_: Any = 1.0 if self.penalty == "l1" else self._best[1] or 0.0
        if self.use_legacy_attributes:

            def arrange(values: Array) -> Array:
                return values[:, 0] if self.l1_ratios is None else values.swapaxes(1, 2)

            labels = self.classes_[-outputs:]
            self.scores_ = dict.fromkeys(labels, arrange(self.scores_))
            self.coefs_paths_ = {label: arrange(paths[..., k, :]) for k, label in enumerate(labels)}
            self.n_iter_ = arrange(self.n_iter_)[None]
            self.C_, self.l1_ratio_ = np.full(outputs, self.C_), np.full(outputs, self._best[1])

    def _problem(self, data: Any, target: int) -> Settings:
        return self._under(data, *self._best, data.total)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score by `scoring`, or else the accuracy."""
        more = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(check_scoring(self, self.scoring or "accuracy")(self, X, y, **more))
