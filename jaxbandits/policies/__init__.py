"""Sampling rules."""

from .._round import Round, Tally
from .allocations import FixedProportions, RoundRobin
from .base import Policy
from .bayes_ucb import BayesUCB, LinearTail
from .bayesian import BayesianPolicy
from .lucb import LUCB
from .thompson import ThompsonSampling
from .top_two import TopTwo
from .tracking import Tracking
from .uniform import Uniform

__all__ = [
    "LUCB",
    "BayesUCB",
    "BayesianPolicy",
    "FixedProportions",
    "LinearTail",
    "Policy",
    "Round",
    "RoundRobin",
    "Tally",
    "ThompsonSampling",
    "TopTwo",
    "Tracking",
    "Uniform",
]
