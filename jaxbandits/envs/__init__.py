"""Environments: what is played."""

from .arms import Bernoulli, Exponential, Gaussian, Poisson
from .base import Env, Offer
from .from_model import FromModel
from .linear import Linear

__all__ = ["Bernoulli", "Env", "Exponential", "FromModel", "Gaussian", "Linear", "Offer", "Poisson"]
