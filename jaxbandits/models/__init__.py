"""Built-in reward models.

Each is a plain NumPyro function with no special standing: it gets its engine by the same proof as
one of yours. Bind hyperparameters with `jb.Model(fn, name=value)`; a prior's may be one number or one an arm.
"""

from ._arms import (
    beta_bernoulli,
    beta_binomial,
    gamma_exponential,
    gamma_poisson,
    gaussian,
    normal_inverse_gamma,
)
from ._regression import hybrid_regression, linear_regression, per_arm_logistic, per_arm_regression

__all__ = [
    "beta_bernoulli",
    "beta_binomial",
    "gamma_exponential",
    "gamma_poisson",
    "gaussian",
    "hybrid_regression",
    "linear_regression",
    "normal_inverse_gamma",
    "per_arm_logistic",
    "per_arm_regression",
]
