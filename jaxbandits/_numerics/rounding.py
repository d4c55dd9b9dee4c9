"""Whether floating-point numbers are fine enough for a quantity."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

_COARSE = 0.3  # of an sd: rounding to the nearest then errs by up to 0.15 sd


def is_blurred(value: ArrayLike, sd: ArrayLike) -> Array:
    """Whether the floats near a value are too far apart for its sd. A value with no spread is known, not blurred."""
    size = jnp.abs(jnp.asarray(value, float))
    return (jnp.asarray(sd) > 0) & (jnp.nextafter(size, jnp.inf) - size > _COARSE * jnp.asarray(sd))
