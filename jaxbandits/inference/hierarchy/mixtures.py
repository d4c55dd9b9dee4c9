"""One arm's marginal law: its laws at the nodes of the shared latents, mixed by their weights."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from ..._numerics.special import normal_tail
from .arms import ArmLaw

_NUM_STEPS, _NUM_SCORES, _REACH = 6, 32, 5.4


def points_of(law: ArmLaw) -> tuple[Float[Array, "J N"], Float[Array, "J N"]]:
    """Values of the arm's own latent at each node, and their weights there. Each node's are staggered."""
    shifts = (0.5 + (2**0.5 - 1) * np.arange(len(law.peak.mode))) % 1
    scores = jnp.asarray(_REACH * (2 * (np.arange(_NUM_SCORES)[:, None] + shifts) / _NUM_SCORES - 1), float)
    d, weights = law.peak.spread_out(scores)
    return law.own(d), weights


def predictor_quantile(law: ArmLaw, weights: Float[Array, "N"], z: Array) -> tuple[Array, Array]:
    """The heaviest node, and the predictor's quantile at a normal score, less its mode at that node.

    Newton's method works on the scale of normal scores, and falls back on the bracket that its steps have made.
    """
    side, z, peak, best = jnp.where(z < 0, -1.0, 1), jnp.abs(z), law.peak, weights.argmax()
    offsets, used, excess = peak.mode - peak.mode[best], weights > 1e-12, law.excess

    def total(terms: Array) -> Array:
        return jnp.where(used, weights * terms, 0).sum()

    centre = total(offsets)
    sd = jnp.sqrt(total((offsets - centre) ** 2 + peak.width**2))

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        place, low, high = state
        scores, slopes = peak.score(centre + side * sd * place - offsets, excess)
        tail, density = normal_tail(side * scores)
        found = -ndtri(jnp.clip(total(tail), 1e-30, 1 - 1e-7))
        slope = sd * total(density * slopes) * jnp.exp(found**2 / 2) * (2 * np.pi) ** 0.5
        low, high = jnp.where(found < z, place, low), jnp.where(found < z, high, place)
        newton = place + jnp.clip(jnp.nan_to_num((z - found) / slope), -1 - jnp.abs(place) / 2, 1 + jnp.abs(place))
        return jnp.where((newton >= low) & (newton <= high), newton, (low + high) / 2), low, high

    place = lax.fori_loop(0, _NUM_STEPS, step, (z, jnp.full_like(z, -jnp.inf), jnp.full_like(z, jnp.inf)))[0]
    return best, centre + side * sd * place
