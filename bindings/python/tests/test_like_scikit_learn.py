"""Each class against its namesake."""

import inspect
import pickle
import warnings

import numpy as np
import pandas
import pytest
import schuss
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

NAMES = [name for name in schuss.__all__ if name != "load"]


def known_exceptions(estimator):
    """scikit-learn's own SGD classes have these too."""
    checks = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    is_stochastic = type(estimator).__name__.startswith("SGD")
    return dict.fromkeys(checks if is_stochastic else [], "repeated rows take other steps")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [getattr(schuss, name)() for name in NAMES], expected_failed_checks=known_exceptions
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_defaults_are_the_same(name):
    ours, theirs = (
        dict(inspect.signature(getattr(module, name)).parameters)
        for module in (schuss, linear_model)
    )
    assert set(ours) == set(theirs) | {"device"}
    for key, own in theirs.items():
        assert ours[key].kind == own.kind and own.default in (ours[key].default, "warn"), key


def fit_both(name, parameters, *data, **more):
    """Theirs is told to go on to the optimum."""
    theirs = getattr(linear_model, name)(**parameters)
    tight = {"tol": 1e-12, "max_iter": 10**5}
    theirs.set_params(**{key: value for key, value in tight.items() if key in theirs.get_params()})
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(*data, **more)
    with warnings.catch_warnings(action="error"):
        return getattr(schuss, name)(**parameters).fit(*data, **more), theirs


def assert_same(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    assert np.shape(ours) == np.shape(theirs)
    assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


NEWTON = {"solver": "newton-cholesky"}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "name, parameters, target",
    [
        ("LinearRegression", {}, "amount"),
        ("LinearRegression", {"fit_intercept": False}, "amount"),
        ("LinearRegression", {}, "pair"),
        ("Ridge", {}, "amount"),
        ("Ridge", {"alpha": np.array([30, 0.5])}, "pair"),
        ("Lasso", {"alpha": 0.1}, "amount"),
        ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0.3}, "pair"),
        ("LogisticRegression", NEWTON, "two"),
        ("LogisticRegression", NEWTON | {"C": 0.05, "class_weight": "balanced"}, "three"),
        ("LogisticRegression", NEWTON | {"C": np.inf, "class_weight": {"yes": 3}}, "two"),
        ("LogisticRegression", {"C": 0.05, "l1_ratio": 0.6, "solver": "saga"}, "two"),
        ("PoissonRegressor", NEWTON, "count"),
        ("GammaRegressor", NEWTON | {"alpha": 0.1}, "size"),
        ("TweedieRegressor", NEWTON, "amount"),
        ("TweedieRegressor", NEWTON | {"power": 1.3}, "count"),
        ("RidgeCV", {"store_cv_results": True}, "amount"),
        ("RidgeCV", {"alphas": [1, 30, 900], "alpha_per_target": True}, "pair"),
        (
            "RidgeCV",
            {"alphas": [1, 30], "scoring": "neg_mean_absolute_error", "fit_intercept": False},
            "amount",
        ),
        ("RidgeCV", {"alphas": [1, 30, 900], "cv": 4}, "pair"),
        ("LassoCV", {}, "amount"),
        ("LassoCV", {"alphas": [0.01, 1, 0.1], "cv": TimeSeriesSplit(3)}, "amount"),
        (
            "ElasticNetCV",
            {"l1_ratio": [0.2, 1], "alphas": 7, "cv": ShuffleSplit(3, random_state=1)},
            "amount",
        ),
        ("LogisticRegressionCV", NEWTON | {"Cs": [0.001, 0.03, 1]}, "two"),
        (
            "LogisticRegressionCV",
            NEWTON
            | {
                "Cs": 3,
                "scoring": "neg_log_loss",
                "use_legacy_attributes": False,
                "l1_ratios": [0],
            },
            "three",
        ),
        (
            "LogisticRegressionCV",
            NEWTON | {"Cs": [0.01, 1], "refit": False, "scoring": "neg_log_loss"},
            "three",
        ),
    ],
)
def test_fitted_attributes_and_predictions_are_the_same(table, name, parameters, target, weighted):
    x, y = table["x"], table[target]
    # Their RidgeCV cannot give a scorer rows of weight 0.
    weights = table["weights"] + ("scoring" in parameters and name == "RidgeCV")
    ours, theirs = fit_both(name, parameters, x, y, sample_weight=weights if weighted else None)
    attributes = "coef_ intercept_ alpha_ alphas_ mse_path_ best_score_ cv_results_ C_ Cs_ scores_"
    attributes += " coefs_paths_"
    for attribute in filter(vars(theirs).__contains__, attributes.split()):
        assert_same(getattr(ours, attribute), getattr(theirs, attribute), 2e-6)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    for method in filter(
        lambda method: hasattr(theirs, method), ["decision_function", "predict_proba"]
    ):
        assert_same(getattr(ours, method)(x), getattr(theirs, method)(x), 1e-5)
    assert_same(ours.score(x, y), theirs.score(x, y), 1e-6)


@pytest.mark.parametrize("rows, columns", [(20, 60), (40, 400), (100, 1100), (30_000, 6)])
@pytest.mark.parametrize("name", ["LinearRegression", "RidgeCV", "LassoCV"])
def test_wide_and_tall_least_squares(name, rows, columns):
    random = np.random.default_rng(1)
    x = random.standard_normal((rows, columns)) * random.uniform(0.5, 4, columns) + 2
    y, weights = x[:, 0] - x[:, 1] + random.standard_normal(rows), random.uniform(1, 2, rows)
    parameters = {"RidgeCV": {"store_cv_results": True}, "LassoCV": {"alphas": 12, "eps": 0.02}}
    ours, theirs = fit_both(name, parameters.get(name, {}), x, y, sample_weight=weights)
    for attribute in filter(
        vars(theirs).__contains__, ["coef_", "intercept_", "cv_results_", "mse_path_"]
    ):
        assert_same(getattr(ours, attribute), getattr(theirs, attribute), 1e-5)


@pytest.mark.parametrize(
    "name, parameters, target",
    [
        ("SGDRegressor", {}, "amount"),
        ("SGDRegressor", {"loss": "huber", "learning_rate": "constant", "average": True}, "amount"),
        ("SGDClassifier", {"alpha": 0.05}, "two"),
        ("SGDClassifier", {"alpha": 0.05, "loss": "log_loss", "class_weight": {5: 2}}, "three"),
        (
            "SGDClassifier",
            {"loss": "squared_hinge", "learning_rate": "invscaling", "penalty": None},
            "three",
        ),
    ],
)
def test_unshuffled_descent_takes_the_same_steps(table, name, parameters, target):
    x, y, weights = table["unit"], table[target], 1 + table["weights"] / 3
    parameters = parameters | {"shuffle": False, "tol": None, "max_iter": 4}
    ours, theirs = (
        getattr(module, name)(**parameters).fit(x, y, sample_weight=weights)
        for module in (schuss, linear_model)
    )
    for attribute in ("coef_", "intercept_", "n_iter_", "t_"):
        assert_same(getattr(ours, attribute), getattr(theirs, attribute), 1e-6)
    if hasattr(theirs, "predict_proba"):
        assert_same(ours.predict_proba(x), theirs.predict_proba(x), 1e-6)
    if not ours.average:
        for start in range(0, 300, 100):
            # A column of zeros keeps its coefficient, and so does a pickle.
            piece = x[start : start + 100] * [1, 1, start != 100, 1, 1], y[start : start + 100]
            ours = pickle.loads(pickle.dumps(ours.partial_fit(*piece)))
            theirs.partial_fit(*piece)
        assert_same(ours.coef_, theirs.coef_, 1e-6)


@pytest.mark.parametrize(
    "parameters", [{}, {"learning_rate": "adaptive", "eta0": 0.1}, {"early_stopping": True}]
)
def test_descent_stops_near_where_theirs_does(table, parameters):
    x, y = table["unit"], table["amount"]

    # The two shuffle and hold out differently, so only the medians over seeds can agree.
    def medians(module):
        fits = [module.SGDRegressor(random_state=s, **parameters).fit(x, y) for s in range(25)]
        return np.median([(fit.n_iter_, fit.score(x, y)) for fit in fits], axis=0)

    ours, theirs = medians(schuss), medians(linear_model)
    assert 0.6 < ours[0] / theirs[0] < 1.6 and ours[1] > theirs[1] - 0.01


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leaving_out_sparse_rows(fit_intercept):
    random = np.random.default_rng(0)
    x = sparse.random(300, 120, 0.03, "csr", rng=random).tolil()
    x[:, 0] = 100 + random.random((300, 1))
    y = x @ random.normal(size=120) + random.normal(size=300)
    parameters = {"fit_intercept": fit_intercept, "store_cv_results": True}
    ours = schuss.RidgeCV(**parameters).fit(x.tocsr(), y)
    theirs = linear_model.RidgeCV(**parameters).fit(x.toarray(), y)
    assert_same(ours.cv_results_, theirs.cv_results_, 1e-6)


def test_a_rate_that_diverges_warns_and_still_fits(table):
    x, y = table["x"] * 1000, table["amount"]
    with pytest.warns(ConvergenceWarning, match="safe"):
        model = schuss.SGDRegressor(random_state=0).fit(x, y)
    assert model.score(x, y) > schuss.Ridge().fit(x, y).score(x, y) - 0.05


def test_in_a_pipeline_and_a_search(table):
    def search(module):
        pipeline = make_pipeline(StandardScaler(), module.LogisticRegression(tol=1e-10))
        return GridSearchCV(
            pipeline, {"logisticregression__C": [1e-3, 1]}, scoring="neg_log_loss", n_jobs=2
        ).fit(table["x"], table["three"])

    assert_same(
        *(search(module).cv_results_["mean_test_score"] for module in (schuss, linear_model)), 1e-6
    )


@pytest.mark.parametrize(
    "name, parameters",
    [
        ("Lasso", {"positive": True}),
        ("Ridge", {"alpha": -1}),
        ("Ridge", {"device": "tpu"}),
        ("LogisticRegression", {"solver": "liblinear"}),
        ("LogisticRegression", {"dual": True}),
        ("LogisticRegression", {"intercept_scaling": 2}),
        ("TweedieRegressor", {"power": 3}),
        ("TweedieRegressor", {"link": "log"}),
        ("SGDClassifier", {"loss": "perceptron"}),
        ("SGDRegressor", {"learning_rate": "pa1"}),
    ],
)
def test_what_cannot_be_honoured_raises(table, name, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        getattr(schuss, name)(**parameters).fit(table["x"], table["two"] == "yes")


def test_falling_short_is_a_convergence_warning(table):
    with pytest.warns(ConvergenceWarning, match="limit of 1 iterations"):
        assert (
            schuss.LogisticRegression(max_iter=1).fit(table["x"], table["two"]).status_
            == "not-converged"
        )
    with pytest.warns(ConvergenceWarning, match="separable"):
        schuss.LogisticRegression(C=np.inf).fit(table["x"], table["x"][:, 0] > 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(6))
def test_the_default_classifier_outlasts_its_first_overshoot(seed):
    x, y = make_classification(1000, 20, random_state=0)
    ours, theirs = (
        module.SGDClassifier(random_state=seed).fit(x, y) for module in (schuss, linear_model)
    )
    assert ours.n_iter_ > 10 and ours.score(x, y) > theirs.score(x, y) - 0.04


def test_descent_under_l1_keeps_only_the_real_columns():
    x, y, truth = make_regression(1000, 30, n_informative=4, noise=5, coef=True, random_state=0)
    model = schuss.SGDRegressor(penalty="l1", alpha=0.05, random_state=0).fit(x, y / y.std())
    assert_array_equal(model.coef_ != 0, truth != 0)


@pytest.mark.parametrize("target, label", [("two", "no"), ("three", 3)])
def test_a_class_with_no_weight_keeps_its_column(table, target, label):
    x, y = table["x"], table[target]
    ours, theirs = fit_both("LogisticRegression", {}, x, y, sample_weight=y != label)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_same(ours.predict_proba(x), theirs.predict_proba(x), 1e-4)


def test_groups_reach_the_splitter(table):
    x, y, groups = table["x"], table["amount"], np.arange(300) % 7
    splits = list(GroupKFold(3).split(x, y, groups))
    ours = schuss.LassoCV(alphas=5, cv=GroupKFold(3)).fit(x, y, groups=groups)
    assert_same(ours.mse_path_, schuss.LassoCV(alphas=5, cv=splits).fit(x, y).mse_path_, 0)


@pytest.mark.parametrize("shape", [(20, 60), (20, 20), (20, 19), (30, 10)])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_leaving_one_out_under_a_weak_penalty_equals_refits(shape, scale):
    random = np.random.default_rng(0)
    x, y = random.standard_normal(shape) * scale, random.standard_normal(shape[0])
    ridge = linear_model.Ridge(0.1, solver="svd")
    expected = (cross_val_predict(ridge, x, y, cv=LeaveOneOut()) - y) ** 2
    found = schuss.RidgeCV([0.1], store_cv_results=True).fit(x, y).cv_results_[:, 0]
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_scorers_are_applied_as_scikit_learn_applies_them(table):
    x, weights = table["unit"], table["weights"]
    rare = np.where(np.arange(300) == 7, 9, table["three"])
    for y, settings in [
        ((table["two"] == "yes") + 1, {"scoring": "recall"}),
        (table["two"], {"scoring": "f1"}),
        (rare, {"scoring": "neg_log_loss", "class_weight": {3: 2}}),
    ]:
        settings |= {"Cs": [0.01, 1], "cv": 3, "tol": 1e-9, "use_legacy_attributes": False}
        ours, theirs = (
            own.LogisticRegressionCV(**settings).fit(x, y) for own in (schuss, linear_model)
        )
        # The split that trains without the rare class has no optimum to agree on.
        assert_allclose(ours.scores_[1:], theirs.scores_[1:], rtol=1e-4)
    frame = pandas.DataFrame(x, columns=[*"abcde"])
    for settings, given in [
        ({"cv": 3, "scoring": "neg_max_error"}, weights),
        ({"cv": 3, "scoring": lambda model, X, y: (model.predict(X) * X["a"]).mean()}, weights),
        ({"scoring": make_scorer(lambda y, z: -np.mean(abs(y - z) * weights))}, None),
    ]:
        ours, theirs = (
            own.RidgeCV(**settings).fit(frame, table["amount"], given)
            for own in (schuss, linear_model)
        )
        assert ours.best_score_ == pytest.approx(theirs.best_score_)


def test_groups_are_routed_to_a_splitter_that_wants_them(table):
    x, y, groups = table["unit"], table["amount"], np.arange(300) % 7
    model = schuss.LassoCV(cv=GroupKFold(3), alphas=4)
    expected = model.fit(x, y, groups=groups).mse_path_
    with config_context(enable_metadata_routing=True):
        assert_array_equal(make_pipeline(model).fit(x, y, groups=groups)[0].mse_path_, expected)
