"""Exact Bayesian solutions: the optimal policy, and Gittins indices. They are in float64, whatever JAX's mode."""

from .gittins import (
    finite_horizon_gaussian_gittins_index,
    finite_horizon_gittins_index,
    gaussian_gittins_index,
    gittins_index,
)
from .optimal import Evaluation, Plan, bayes_optimal

__all__ = [
    "Evaluation",
    "Plan",
    "bayes_optimal",
    "finite_horizon_gaussian_gittins_index",
    "finite_horizon_gittins_index",
    "gaussian_gittins_index",
    "gittins_index",
]
