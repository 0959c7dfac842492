"""scikit-learn's linear models, on any GPU or a tuned CPU path.

Each class takes the parameters of its namesake in `sklearn.linear_model`, and `device`.
"""

from ._cv import ElasticNetCV, LassoCV, LogisticRegressionCV, RidgeCV
from ._files import load
from ._glm import GammaRegressor, LogisticRegression, PoissonRegressor, TweedieRegressor
from ._least_squares import ElasticNet, Lasso, LinearRegression, Ridge
from ._sgd import SGDClassifier, SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "SGDClassifier",
    "SGDRegressor",
    "TweedieRegressor",
    "load",
]
