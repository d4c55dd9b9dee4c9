"""Truncated distributions whose interval may be far in a tail, where its probability underflows."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import betainc, erf, erfc, ndtr, ndtri
from jaxtyping import Array, PRNGKeyArray

from .._numerics.special import HALF_LOG_TWO_PI, log_sigmoid, mills_fraction

_FAR = 40.0  # sds, beyond which a normal law has no mass
_NARROW = 0.05  # the change of a log density over an interval, under which it is taken as a line


class _Interval(NamedTuple):
    """In sds from the centre, and mirrored if need be so that the end that is nearer the centre comes first."""

    unit: Array  # the signed scale
    near: Array  # that end, in the value's own units
    start: Array
    width: Array  # may be infinite

    @classmethod
    def of(cls, law: Any) -> "_Interval":
        loc, scale = law.base_dist.loc, jnp.asarray(law.base_dist.scale, float)
        low, high = getattr(law, "low", -jnp.inf), getattr(law, "high", jnp.inf)
        rising = loc - low <= high - loc
        unit, near = jnp.where(rising, scale, -scale), jnp.clip(jnp.where(rising, low, high), -1e30, 1e30)
        bounded = jnp.isfinite(high - low)
        width = jnp.where(bounded, jnp.where(bounded, high - low, 1) / scale, jnp.inf)
        return cls(unit, near, (near - loc) / unit, width)


def _mills(z: Array) -> tuple[Array, Array]:
    """P(Z > z) over the density at z, and E[Z - z | Z > z], for z >= 0."""
    small = jnp.minimum(z, 3.0)
    ratio = math.sqrt(math.pi / 2) * erfc(small * math.sqrt(0.5)) * jnp.exp(small * small / 2)
    excess = jnp.where(z > 3, 1 / mills_fraction(jnp.maximum(z, 3.0)), 1 / ratio - small)
    return 1 / (z + excess), excess


def _normal_tail(span: _Interval) -> tuple[Array, Array]:
    """For an interval on one side of the centre: its mass over the density at its start, and its mean less that."""
    start, width = jnp.maximum(span.start, 0), jnp.minimum(span.width, _FAR)
    (ratio, excess), (end_ratio, end_excess) = _mills(start), _mills(start + width)
    fall, middle = width * (start + width / 2), start + width / 2
    beyond, narrow = end_ratio * jnp.exp(-fall), (fall < _NARROW) & (width < _NARROW)
    line = width * jnp.exp(-width / 2 * (start + width / 4)) * (1 + (middle * middle - 1) * width * width / 24)
    mass = jnp.where(narrow, line, ratio - beyond)
    return mass, jnp.where(narrow, width * (0.5 - fall / 12), (ratio * excess - beyond * (end_excess + width)) / mass)


def _normal_middle(span: _Interval) -> tuple[Array, Array, Array]:
    """For an interval around the centre: its ends and its mass."""
    start = jnp.clip(span.start, -_FAR, 0)
    end = jnp.minimum(jnp.minimum(span.start, 0) + span.width, _FAR)
    return start, end, (erf(end * math.sqrt(0.5)) - erf(start * math.sqrt(0.5))) / 2


def _log_tail(base: Any, z: Array) -> Array:
    """log P(Z > z) for the other symmetric laws that NumPyro truncates."""
    if isinstance(base, dist.Logistic):
        return log_sigmoid(-z)
    if isinstance(base, dist.Cauchy):
        return jnp.log(jnp.arctan2(1.0, z) / math.pi)
    size = jnp.where(z > 0, z, -z)
    if isinstance(base, dist.StudentT):
        far = jnp.log(betainc(base.df / 2, 0.5, base.df / (base.df + size * size)) / 2)
    elif isinstance(base, dist.Laplace):
        far = -size - math.log(2)
    else:
        small = jnp.exp(-jnp.minimum(size, 20))
        far = math.log(2 / math.pi) - size + jnp.log(jnp.arctan(small) / small)
    return jnp.where(z > 0, far, jnp.log1p(-jnp.exp(far)))


def log_prob(law: Any, value: Array) -> Array:
    base, span = law.base_dist, _Interval.of(law)
    if not isinstance(base, dist.Normal):
        bounded = jnp.isfinite(span.width)
        first, second = (_log_tail(base, span.start + step) for step in (0, jnp.where(bounded, span.width, 1)))
        return base.log_prob(value) - first - jnp.where(bounded, jnp.log(-jnp.expm1(second - first)), 0)
    inside, z = (value - span.near) / span.unit, (value - base.loc) / base.scale
    tail = -inside * (span.start + inside / 2) - jnp.log(_normal_tail(span)[0])
    middle = -z * z / 2 - HALF_LOG_TWO_PI - jnp.log(_normal_middle(span)[2])
    return jnp.where(span.start > 0, tail, middle) - jnp.log(base.scale)


def mean(law: Any) -> Array:
    if not isinstance(law.base_dist, dist.Normal):
        return law.mean
    span = _Interval.of(law)
    start, end, mass = _normal_middle(span)
    shift = -jnp.exp(-start * start / 2 - HALF_LOG_TWO_PI) * jnp.expm1((start - end) * (start + end) / 2) / mass
    return jnp.where(
        span.start > 0, span.near + span.unit * _normal_tail(span)[1], law.base_dist.loc + span.unit * shift
    )


def sample(law: Any, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
    """By inversion: in a tail, with Newton's method on the log of the mass beyond the value, which is concave."""
    if not isinstance(law.base_dist, dist.Normal):
        return law.sample(key, sample_shape)
    span, u = _Interval.of(law), jax.random.uniform(key, law.shape(sample_shape), minval=2.0**-25)
    start, (first, last, mass) = jnp.maximum(span.start, 0), _normal_middle(span)
    ratio = _mills(start)[0]
    wanted = -jnp.log1p(-u * jnp.minimum(_normal_tail(span)[0] / ratio, 1))
    inside = 2 * wanted / (jnp.sqrt(start * start + 2 * wanted) + 1 / ratio)
    for _ in range(4):
        here = _mills(start + inside)[0]
        inside -= (inside * (start + inside / 2) + jnp.log(ratio / here) - wanted) * here
    inside = jnp.where(wanted < 1e-3, wanted * ratio, inside)
    below, above = ndtr(first) + u * mass, ndtr(-last) + (1 - u) * mass
    z = jnp.where(below < above, 1, -1) * ndtri(jnp.minimum(below, above))
    found = jnp.where(span.start > 0, span.near + span.unit * inside, law.base_dist.loc + span.unit * z)
    return jnp.clip(found, getattr(law, "low", None), getattr(law, "high", None))
