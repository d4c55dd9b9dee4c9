"""The Bernoulli, Gaussian, Poisson and Exponential families."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import ArrayLike, real_array, require
from .._core.task import Support
from .._numerics import samplers
from .._numerics.choice import entry
from .._numerics.roots import descend, invert_exp_remainder, invert_log_remainder, one_less_exp
from .._numerics.special import deviance, exp_remainder, log_ratio
from .base import Arm, Family, Meeting


class Bernoulli(Family):
    """Rewards of 0 or 1.

    Examples:
        >>> import jaxbandits as jb
        >>> print(f"{jb.families.Bernoulli().upper_limit(0.3, count=20, beta=3.0):.4f}")
        0.5713
    """

    def support(self) -> Support:
        return Support(0, 1)

    def _sub_gaussian_sd(self) -> float:
        return 0.5

    def _divergence(self, x: Array, y: Array, gap: Array) -> Array:
        return deviance(x, y, gap) + deviance(1 - x, 1 - y, -gap)

    def _variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def _jeffreys_draw(self, key: PRNGKeyArray, total: Array, count: Array) -> tuple[Array, Array]:
        odds = samplers.beta_odds(key, total + 0.5, count - total + 0.5)
        return odds.as_probability(), odds.log()

    def _slope(self, x: Array, y: Array) -> Array:
        return log_ratio(x, y) - log_ratio(1 - x, 1 - y)

    def _mix(self, x: Array, y: Array, p: Array, q: Array) -> Meeting:
        """Successes and failures are mixed apart, so that a mixture close to 1 does not round to it."""
        wins, losses, gap = p * x + q * y, p * (1 - x) + q * (1 - y), y - x
        return Meeting(
            deviance(x, wins, q * gap) + deviance(1 - x, losses, -q * gap),
            deviance(y, wins, -p * gap) + deviance(1 - y, losses, p * gap),
            (gap * p) ** 2 * q / (wins * losses),
        )

    def _limit(self, mean: Array, radius: Array, upper: Array | bool) -> Array:
        """A lower limit is the upper limit of the failures. The unknown is s = -log((1 - q) / (1 - p))."""
        p, rest = jnp.where(upper, mean, 1 - mean), jnp.where(upper, 1 - mean, mean)

        def correction(s: Array) -> Array:
            gap = rest * one_less_exp(s)
            return (deviance(p, p + gap, gap) + rest * exp_remainder(-s) - radius) * (p + gap) / gap

        # d(p, q) is at least (q - p)**2 / (2 v), for any v that bounds the variance between them.
        bernstein = radius + jnp.sqrt(radius * (radius + 2 * p))
        gap = jnp.minimum(bernstein, jnp.sqrt(2 * radius * jnp.where(p > 0.5, p * rest, 0.25)))
        near = jnp.where(gap < rest, gap / (rest - gap), jnp.inf)  # at least -log(1 - gap / rest)
        far = (radius + jnp.where(p > 0, -p * log_ratio(p, jnp.ones_like(p)), 0)) / rest
        s = descend(correction, jnp.where(rest > 0, jnp.minimum(near, jnp.minimum(far, radius / rest + 1)), 0))
        return jnp.where(upper, jnp.minimum(mean + rest * one_less_exp(s), 1), mean * jnp.exp(-s))


class Gaussian(Family):
    """Normal rewards with a known `sd`: one number, or one for each arm."""

    sd: Array

    def __init__(self, sd: ArrayLike = 1.0) -> None:
        self.sd = real_array("sd", sd, (0, 1), "one number, or one for each arm")
        require("sd", self.sd, lambda v: v > 0, "positive")

    def support(self) -> Support:
        return Support()

    def _sub_gaussian_sd(self) -> Any:
        return self.sd

    def of_arm(self, arm: Array) -> "Gaussian":
        return Gaussian(entry(self.sd, arm)) if self.sd.ndim else self

    def _includes(self, other: Family | None) -> bool:
        return isinstance(other, Gaussian) and bool(np.allclose(self.sd, other.sd, rtol=1e-6, atol=0))

    def check(self, num_arms: int, rewards: Support | None) -> None:
        if self.sd.shape not in ((), (num_arms,)):
            raise ValueError(
                f"The Gaussian family has {len(self.sd)} sds for {num_arms} arms; give one number, or one for each."
            )

    def _divergence(self, x: Array, y: Array, gap: Array) -> Array:
        return 0.5 * (gap / self.sd) ** 2

    def _variance(self, mean: Array) -> Array:
        return self.sd**2 * jnp.ones_like(mean)

    def _jeffreys_draw(self, key: PRNGKeyArray, total: Array, count: Array) -> tuple[Array, Array]:
        return _once_proper(count, (total + self.sd * jnp.sqrt(count) * samplers.normal(key, count.shape)) / count)

    def _slope(self, x: Array, y: Array) -> Array:
        return (x - y) / self.sd**2

    def _limit(self, mean: Array, radius: Array, upper: Array | bool) -> Array:
        return mean + jnp.where(upper, self.sd, -self.sd) * jnp.sqrt(2 * radius)

    def _meet(self, first: Arm, second: Arm) -> Meeting:
        """Each mean is weighted by its precision, not by its count alone."""
        first_sd, second_sd = first.family._sub_gaussian_sd(), second.family._sub_gaussian_sd()
        p, q, gap = first.count * (second_sd / first_sd) ** 2, second.count, second.mean - first.mean
        p, q = p / (p + q), q / (p + q)
        moved = (p * gap / second_sd) ** 2
        return Meeting(0.5 * (q * gap / first_sd) ** 2, 0.5 * moved, q * moved)

    def _meet_apart(self, first: Arm, second: Arm, epsilon: Array) -> tuple[Array, Array]:
        return self._meet(first._replace(mean=first.mean - second.mean + epsilon), second._replace(mean=0 * epsilon))[
            :2
        ]


class Poisson(Family):
    """Counts."""

    def support(self) -> Support:
        return Support(0)

    def _divergence(self, x: Array, y: Array, gap: Array) -> Array:
        return deviance(x, y, gap)

    def _variance(self, mean: Array) -> Array:
        return mean

    def _jeffreys_draw(self, key: PRNGKeyArray, total: Array, count: Array) -> tuple[Array, Array]:
        return _once_proper(count, samplers.gamma(key, total + 0.5, count).value())

    def _slope(self, x: Array, y: Array) -> Array:
        return log_ratio(x, y)

    def _limit(self, mean: Array, radius: Array, upper: Array | bool) -> Array:
        level = radius / mean
        factor = jnp.where(upper, 1 + invert_log_remainder(level), jnp.exp(-invert_exp_remainder(level)))
        return jnp.where(level < jnp.inf, mean * factor, jnp.where(upper, radius, 0))


class Exponential(Family):
    """Exponential rewards, by their means, not their rates."""

    def support(self) -> Support:
        return Support(0, open_low=True)

    def _divergence(self, x: Array, y: Array, gap: Array) -> Array:
        return jnp.where(y > 0, deviance(y, x, -gap) / y, jnp.where(x > 0, jnp.inf, 0))

    def _variance(self, mean: Array) -> Array:
        return mean**2

    def _jeffreys_draw(self, key: PRNGKeyArray, total: Array, count: Array) -> tuple[Array, Array]:
        return _once_proper(count, samplers.gamma(key, jnp.maximum(count, 1), total).reciprocal().value())

    def _slope(self, x: Array, y: Array) -> Array:
        return (x - y) / x / y

    def _limit(self, mean: Array, radius: Array, upper: Array | bool) -> Array:
        return mean * jnp.where(upper, jnp.exp(invert_exp_remainder(radius)), 1 / (1 + invert_log_remainder(radius)))


def _once_proper(count: Array, draw: Array) -> tuple[Array, Array]:
    draw = jnp.where(count > 0, draw, jnp.inf)
    return draw, draw
