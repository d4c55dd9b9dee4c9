"""Lower bounds and complexities. They are computed in float64, whatever JAX's mode."""

from .many_arms import (
    CharacteristicTime,
    best_arms_complexity,
    change_of_distribution,
    characteristic_time,
    lai_robbins,
    lucb_complexity,
    pulls_needed,
)
from .two_arms import ABComplexity, UniformExponents, ab_complexity, uniform_exponents

__all__ = [
    "ABComplexity",
    "CharacteristicTime",
    "UniformExponents",
    "ab_complexity",
    "best_arms_complexity",
    "change_of_distribution",
    "characteristic_time",
    "lai_robbins",
    "lucb_complexity",
    "pulls_needed",
    "uniform_exponents",
]
