"""The log-concave laws of one number that a chance's, a rate's or a Normal's likelihood makes with its prior.

The number t is a logit, a log rate or a mean. Everything is written in the distance d from the mode, so that float32 is
enough at any count, and has a fixed number of steps. The arrays broadcast.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from .saddlepoint import LEAST_SCORE, LOG_SERIES, correction
from .series import horner
from .special import inverse_root, log_positive

_FARTHEST = 60.0


class Peak(NamedTuple):
    """The log density falls by `tension` d**2 / 2, and by a Binomial's or a Poisson's deviance.

    A chance over 1/2 is mirrored. A Poisson is the limit of a chance of 0.
    """

    mode: Array
    side: Array  # -1 where it is mirrored
    chance: Array  # at the mode
    expected: Array  # the count that is expected there
    tension: Array  # the precision of its Gaussian part

    @property
    def width(self) -> Array:
        """Laplace's sd."""
        return inverse_root(self.expected * (1 - self.chance) + self.tension)

    @property
    def skewness(self) -> Array:
        """To first order."""
        return -self.side * self.expected * (1 - self.chance) * (1 - 2 * self.chance) * self.width**3

    def fall(self, d: Array) -> tuple[Array, Array, Array]:
        """Of the log density; its derivative; and the chance, or the rate, over that at the mode."""
        p, e = self.chance, jnp.minimum(self.side * d, _FARTHEST)
        near, ratio = jnp.abs(e) < 0.25, jnp.exp(e)
        rest = jnp.where(near, e * e * horner([1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720], e), ratio - 1 - e)
        rise = jnp.where(near, rest + e, ratio - 1)
        y = p * rise
        small = rest - rise * y * horner(LOG_SERIES, y)
        deviance = jnp.where(jnp.abs(y) < 0.1, small, log_positive(1 + y) / jnp.where(p > 0, p, 1) - e)
        inverse = 1 / (1 + y)
        slope = self.side * self.expected * (1 - p) * rise * inverse + self.tension * d
        return self.expected * deviance + self.tension * d * d / 2, slope, ratio * inverse

    def _away(self, d: Array) -> Array:
        return jnp.where(d < 0, -1, 1) * jnp.maximum(jnp.abs(d), LEAST_SCORE * self.width)

    def root(self, d: Array) -> tuple[Array, Array]:
        """The signed root r of twice the fall, and its derivative."""
        d = self._away(d)
        fall, slope, _ = self.fall(d)
        r = jnp.where(d < 0, -1, 1) * jnp.sqrt(2 * fall)
        return r, slope / r

    def score(self, d: Array, excess: ArrayLike = 0.0) -> tuple[Array, Array]:
        """The normal score whose tail is that of d, and about its derivative. See `correction` for `excess`."""
        r, slope = self.root(d)
        return r + correction(r, r * slope * self.width, excess), slope

    def solve(self, z: Array, *, corrected: bool) -> Array:
        """The d whose `score`, or if not `corrected` whose `root`, is z."""
        width = self.width
        bend = 0.4 * self.expected * (1 - 2 * self.chance) * (1 - self.chance) * width * width
        steep = self.side * z * width * bend
        start = z * width * jnp.where(steep > 0.01, log_positive(1 + jnp.abs(steep)) / jnp.maximum(steep, 0.01), 1)

        def step(_: Array, d: Array) -> Array:
            found, slope = self.score(d) if corrected else self.root(d)
            return self._away(d) + (z - found) / slope

        return lax.fori_loop(0, 3 if corrected else 4, step, start)

    def spread_out(self, scores: Array) -> tuple[Array, Array]:
        """The d at which the root has each of some evenly spaced scores, on a first axis, and the weight of each."""
        d = self.solve(scores, corrected=False)
        weights = jnp.exp(-(scores**2) / 2) / self.root(d)[1]
        return d, weights / weights.sum(0)

    def nodes(self, count: int) -> tuple[Array, Array, Array, float]:
        """An odd number of Gauss-Hermite's, with weights that add up to the `excess` factor.

        Returns d, the weights and `fall`'s ratio, on a new first axis without the mode; and the weight of the mode.
        """
        rule = hermite(count)
        scores, weights = (
            np.delete(part, count // 2).reshape(-1, *[1] * jnp.ndim(self.mode)).astype(self.mode.dtype) for part in rule
        )
        fall, _, ratio = self.fall(d := scores * self.width)
        weights, ratio = map(lax.optimization_barrier, (weights * jnp.exp(scores**2 / 2 - fall), ratio))
        return d, weights, ratio, float(rule[1][count // 2])


@functools.cache
def hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    scores, weights = np.polynomial.hermite_e.hermegauss(count)
    return scores, weights / weights.sum()


def beta_peak(a: Array, b: Array) -> Peak:
    least = jnp.minimum(a, b)
    return Peak(jnp.log(a / b), jnp.where(a > b, -1.0, 1), least / (a + b), least, jnp.zeros_like(least))


def gamma_peak(shape: Array, rate: Array) -> Peak:
    zero = jnp.zeros_like(mode := jnp.log(shape / rate))
    return Peak(mode, zero + 1, zero, zero + shape, zero)


def normal_peak(mode: Array, precision: Array) -> Peak:
    zero = jnp.zeros_like(mode)
    return Peak(mode, zero + 1, zero, zero, zero + precision)


def _rate_shift(a: Array, b: Array, mean: Array, precision: Array) -> Array:
    """About the mode, less the prior's mean, by an approximation to Lambert's W that is within 2% (Winitzki 2003)."""
    log_scale = log_positive(jnp.maximum(b / precision, 1e-37)) + mean
    x = log_scale + a / precision
    soft = jnp.where(x < -8, jnp.exp(jnp.minimum(x, 0)), jnp.maximum(x, 0) + log_positive(1 + jnp.exp(-jnp.abs(x))))
    w = soft * (1 - log_positive(1 + soft) / (2 + soft))
    return jnp.where(
        b == 0, a / precision, jnp.where(w > 1, log_positive(jnp.maximum(w, 1)) - log_scale, a / precision - w)
    )


def rate_peak(a: Array, b: Array, mean: Array, precision: Array) -> tuple[Peak, Array]:
    """For exp(a t - b exp(t)) under a Normal prior. Also gives the mode less the prior's mean, precisely."""
    shift = _rate_shift(a, b, mean, precision)
    for _ in range(2):
        count = b * jnp.exp(jnp.minimum(mean + shift, _FARTHEST))
        shift += (a - count - precision * shift) / (count + precision)
    zero = jnp.zeros_like(shift)
    return Peak(
        mean + shift, zero + 1, zero, b * jnp.exp(jnp.minimum(mean + shift, _FARTHEST)), zero + precision
    ), shift


def chance_peak(a: Array, b: Array, mean: Array, precision: Array) -> tuple[Peak, Array]:
    """Likewise for sigmoid(t)**a sigmoid(-t)**b."""
    side, total = jnp.where((a - b) / 2 + precision * mean > 0, -1.0, 1), a + b
    a, mean = jnp.where(side > 0, a, b), side * mean
    shift = jnp.minimum(_rate_shift(a, jnp.maximum(total - a, total / 2), mean, precision), -mean)
    for _ in range(3):
        p = jax.nn.sigmoid(mean + shift)
        shift += (a - total * p - precision * shift) / (total * p * (1 - p) + precision)
    p = jax.nn.sigmoid(mean + shift)
    return Peak(side * (mean + shift), side, p, total * p, jnp.zeros_like(p) + precision), side * shift
