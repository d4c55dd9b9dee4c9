"""Quantiles of a log-concave law from weighted values, by Barndorff-Nielsen's r* (1986).

Tilting the weights by exp(tilt * value) moves their mass to the quantile. Every value near it then has a say, so it is
about three times as precise as counting the values beyond it, and takes no sort and a fixed number of steps.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

PILOT = 4  # the tilt is found from the first 1 / PILOT of the values, which must be typical of all

_NUM_STEPS = 4
_NEAREST = 0.15  # a normal score, under which r* is lost to rounding
_LARGEST = 60.0  # the log of a weight whose sums cannot overflow


class _Tilted(NamedTuple):
    """A tilted law."""

    mean: Array
    divergence: Array  # from the law itself
    ratio: Array  # of its tilt, in its own sds, to `root`; 1 for a normal law

    @classmethod
    def of(cls, values: Array, weights: Array, tilt: Array, near: "_Tilted") -> "_Tilted":
        """It is summed around another, so that nothing overflows or cancels."""
        gaps = values - near.mean
        tilted = weights * jnp.exp(jnp.minimum(tilt * gaps + near.divergence, _LARGEST))
        total = tilted.sum()
        step = (tilted * gaps).sum() / total
        variance = jnp.maximum((tilted * gaps**2).sum() / total - step**2, 0)
        divergence = jnp.maximum(near.divergence + tilt * step - jnp.log(total), 1e-6)
        return cls(
            near.mean + step, divergence, jnp.clip(jnp.abs(tilt) * jnp.sqrt(variance / (2 * divergence)), 0.2, 5)
        )

    @property
    def root(self) -> Array:
        return jnp.sqrt(2 * self.divergence)

    @property
    def score(self) -> Array:
        """The normal score at which its mean is a quantile of the law itself."""
        return self.root + jnp.log(self.ratio) / self.root


def log_concave_quantile(values: Float[Array, "N"], weights: Float[Array, "N"], z: Array, reach: ArrayLike) -> Array:
    """The quantile at a normal score, for weights that add up to 1. Past the score `reach`, it follows its tangent."""
    few, shares = values[: len(values) // PILOT], weights[: len(values) // PILOT]
    shares /= shares.sum()
    mean = (shares * few).sum()
    sd = jnp.sqrt((shares * (few - mean) ** 2).sum())
    unit = jnp.where(z < 0, -1, 1) * jnp.where(sd > 0, sd, 1)
    few = (few - mean) / unit
    lean = (shares * few**3).sum() / 6
    aim = jnp.maximum(jnp.minimum(jnp.abs(z), reach) - lean, _NEAREST)  # about the root at which r* is z

    def step(_: Array, state: tuple[Array, _Tilted]) -> tuple[Array, _Tilted]:
        """Newton's, for the log of the root in the log of the tilt."""
        law = _Tilted.of(few, shares, *state)
        growth = (aim / law.root) ** jnp.maximum(law.ratio, 0.5) ** -2
        return state[0] * jnp.clip(growth, 0.4, 2.5), law

    # The first tilt is the one that a Gamma law of the same skewness would need.
    base, zero = jnp.maximum(1 + lean * aim, 0.6), jnp.zeros(())
    tilt, near = lax.fori_loop(0, _NUM_STEPS, step, (aim * (1 + base + base**2) / (3 * base**3), _Tilted(*[zero] * 3)))
    law = _Tilted.of(values, weights, tilt / unit, near._replace(mean=mean + unit * near.mean))
    return jnp.where(sd > 0, law.mean + unit * (jnp.abs(z) - law.score) * law.root / tilt, mean)
