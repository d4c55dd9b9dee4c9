"""Looking for modes that a fit does not cover, by reading the density along rays from its centre."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .frames import Frame, reach

LogDensity = Callable[[Float[Array, "p N"]], Float[Array, "N"]]  # up to a constant, which may differ between calls

_DIP = 0.5  # of a log density, which makes a valley
_RADII = {1: np.geomspace(2, 2e7, 64), 2: np.geomspace(2, 1e6, 32)}
_NUM_RAYS, _NUM_LEADS = 16, 12
_PATH = np.array([0.1, 0.3, 0.6, 0.85, 1.0])
_REMOTE = -12.0  # the log of a mass that is worth following, beyond a frame's reach


def relative(log_density: LogDensity, origin: Float[Array, "p"], points: Float[Array, "p ..."]) -> Array:
    """The log density less that at the origin."""
    found = log_density(jnp.concatenate([origin[:, None], points.reshape(len(origin), -1)], axis=1))
    return (found[1:] - found[0]).reshape(points.shape[1:])


def _above(high: Array, low: Array) -> Array:
    """Whether one log density is over another by a valley's depth, and by more than rounding could make it."""
    return high - low > _DIP + 1e-3 * jnp.abs(high)


def later_peaks(profile: Float[Array, "rays L"]) -> Bool[Array, "rays L"]:
    """The local maxima of each ray that come after a valley."""
    padded = jnp.pad(profile, ((0, 0), (1, 1)), constant_values=jnp.inf)
    top = (profile > padded[:, :-2]) & (profile >= padded[:, 2:])
    descents = jnp.where(_above(lax.cummax(profile, 1), profile), profile, jnp.inf)
    return top & _above(profile, lax.cummin(descents, 1))


class Leads(NamedTuple):
    """Places from which to climb, the most promising first."""

    points: Float[Array, "p n"]
    steps: Float[Array, "n"]  # the scale with which to begin, in the frame's units
    open: Bool[Array, "n"]


def find_leads(log_density: LogDensity, frame: Frame, peak: Float[Array, "p"], draws: Float[Array, "p S"]) -> Leads:
    """Rays find a mode whose basin they cross, and the prior's draws find a spike. `peak` is the heaviest node."""
    size, flat = len(peak), frame._replace(flare=jnp.zeros(()))
    angles = 2 * np.pi * np.arange(_NUM_RAYS) / _NUM_RAYS
    directions = np.array([[-1.0, 1.0]]) if size == 1 else np.stack([np.cos(angles), np.sin(angles)]).round(9)
    rays = jnp.asarray((directions[:, :, None] * _RADII[size]).reshape(size, -1), float)
    own = flat.standardise(draws)
    distance = jnp.maximum(jnp.abs(own).max(0), 1e-30)
    aside = jnp.where(own == 0, 0.3, own / distance * jnp.maximum(0.05 * distance, 0.3))
    points = jnp.concatenate([flat.place(rays), draws], axis=1)
    heights = relative(log_density, peak, jnp.concatenate([points, *map(flat.place, (own - aside, own + aside))], 1))
    on_rays, at_draws = heights[: rays.shape[1]], heights[rays.shape[1] :].reshape(3, -1)

    masses = on_rays.reshape(-1, len(_RADII[size])) + size * jnp.log(jnp.asarray(_RADII[size], float))
    beyond = jnp.abs(frame.standardise(points[:, : rays.shape[1]])).max(0) > reach(size)
    remote = jnp.concatenate([beyond & (masses.ravel() > _REMOTE), jnp.zeros(len(distance), bool)])
    # The frame's own peak stands at the start of each ray.
    peaks = later_peaks(jnp.pad(masses, ((0, 0), (1, 0))))[:, 1:].ravel()
    spikes = _above(at_draws[0], at_draws[1:].max(0))
    heights, chosen = lax.top_k(jnp.where(jnp.r_[peaks, spikes], jnp.r_[on_rays, at_draws[0]], -jnp.inf), _NUM_LEADS)
    points, is_spike, found = points[:, chosen], chosen >= rays.shape[1], heights > -jnp.inf
    standard = flat.standardise(points)
    if size == 2:
        apart = lax.cond(found.any(), lambda: _is_cut_off(log_density, flat, peak, standard), lambda: found)
        found &= apart | remote[chosen] | is_spike
    return Leads(points, jnp.where(is_spike, 0.02, 0.03 * jnp.abs(standard).max(0)), found)


def _is_cut_off(log_density: LogDensity, flat: Frame, peak: Array, starts: Float[Array, "2 n"]) -> Bool[Array, "n"]:
    """Whether both ways to the centre along the axes go downhill somewhere. A ray may only cross a curved ridge."""
    first, second = np.r_[1, 1 - _PATH, 0 * _PATH], np.r_[1, 1 + 0 * _PATH, 1 - _PATH]
    paths = starts[:, :, None, None] * jnp.asarray([[first, second], [second, first]], float)[:, None]
    heights = relative(log_density, peak, flat.place(paths.reshape(2, -1)).reshape(paths.shape))
    return _above(lax.cummax(heights, 2), heights).any(2).all(1)
