"""Quantiles of a log-concave law from weighted values, by Barndorff-Nielsen's r* (1986).

Tilting the weights by exp(tilt * value) moves their mass to the quantile. Every value near it then has a say, so a far
quantile is about three times as precise as one that counts the few values beyond it, and it takes no sort or search.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_NUM_TILTS = 2
_NEAREST = 0.15  # a normal score, under which r* is lost to rounding


def tilted_quantile(values: Float[Array, "N"], log_weights: Float[Array, "N"], z: Array, reach: ArrayLike) -> Array:
    """The quantile at a normal score. Beyond the score `reach`, it follows its tangent. The weights add up to 1."""
    weights = jnp.exp(log_weights)
    mean = (weights * values).sum()
    gaps = values - mean
    sd = jnp.sqrt((weights * gaps**2).sum())
    side, unit = jnp.where(z < 0, -1, 1), jnp.where(sd > 0, sd, 1)
    standard, aim = gaps * (side / unit), jnp.clip(jnp.abs(z), _NEAREST, reach)
    # The first tilt is the one that a Gamma law of the same skewness would need.
    base = jnp.maximum(1 + (weights * standard**3).sum() * aim / 6, 0.4)
    next_tilt = aim * (1 + base + base**2) / (3 * base**3)
    place, rate = jnp.zeros(()), jnp.zeros(())  # the tilted mean, and the tilted law's divergence from the law
    for _ in range(_NUM_TILTS):
        tilt, around = next_tilt, standard - place
        tilted = jnp.exp(log_weights + tilt * around + rate)
        total = tilted.sum()
        step = (tilted * around).sum() / total
        variance = jnp.maximum((tilted * around**2).sum() / total - step**2, 0)
        place, rate = place + step, rate + tilt * step - jnp.log(total)
        root = jnp.sqrt(2 * rate)
        ratio = jnp.clip(tilt * jnp.sqrt(variance) / root, 0.2, 5)
        score = root + jnp.log(ratio) / root
        # Newton's step for the log of the root, in the log of the tilt.
        growth = jnp.maximum(1 + (aim - score) / root, 0.1) ** (1 / jnp.maximum(ratio, 0.5) ** 2)
        next_tilt = tilt * jnp.clip(growth, 0.25, 8)
    found = place + (jnp.abs(z) - score) * root / tilt
    return mean + jnp.where(sd > 0, side * sd * found, 0)
