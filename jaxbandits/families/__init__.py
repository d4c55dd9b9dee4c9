"""One-parameter exponential families, by their means."""

from .base import Family
from .standard import Bernoulli, Exponential, Gaussian, Poisson

__all__ = ["Bernoulli", "Exponential", "Family", "Gaussian", "Poisson"]
