"""Stopping rules, each with its recommendation and its kind of guarantee."""

from .._core.guarantee import Guarantee
from .base import StoppingRule
from .bayesian import ExpectedLoss, PosteriorProbability
from .budget import Budget, SequentialHalving, SuccessiveRejects
from .difference import DifferenceOfMeans
from .elimination import Elimination
from .pairwise import LikelihoodRatio, SeparatedIntervals

__all__ = [
    "Budget",
    "DifferenceOfMeans",
    "Elimination",
    "ExpectedLoss",
    "Guarantee",
    "LikelihoodRatio",
    "PosteriorProbability",
    "SeparatedIntervals",
    "SequentialHalving",
    "StoppingRule",
    "SuccessiveRejects",
]
