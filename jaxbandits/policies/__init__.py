"""Sampling rules."""

from .base import Policy, Round, Tally
from .bayes_ucb import BayesUCB, LinearTail
from .bayesian import BayesianPolicy
from .thompson import ThompsonSampling
from .uniform import Uniform

__all__ = [
    "BayesUCB",
    "BayesianPolicy",
    "LinearTail",
    "Policy",
    "Round",
    "Tally",
    "ThompsonSampling",
    "Uniform",
]
