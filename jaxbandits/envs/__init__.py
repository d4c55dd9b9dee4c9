"""Environments: what is played."""

from .arms import Bernoulli, Exponential, Gaussian, Poisson
from .base import Env, Offer
from .delayed import Delayed
from .from_data import Classification, Resampled
from .from_model import FromModel
from .linear import Linear

__all__ = [
    "Bernoulli",
    "Classification",
    "Delayed",
    "Env",
    "Exponential",
    "FromModel",
    "Gaussian",
    "Linear",
    "Offer",
    "Poisson",
    "Resampled",
]
