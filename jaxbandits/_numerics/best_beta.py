"""Which of several independent Beta variables is the largest, and what that says of each, by quadrature.

Let f be an arm's density on the logit scale, F its distribution function, n its sum of shapes and G the product of all
the F. Then arm a is the largest with chance p_a, the integral of G f_a / F_a. In that event, the mean of another arm b
falls by the integral of G (f_a / F_a) (f_b / F_b) / (n_b p_a). No term cancels.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .series import deviance
from .special import HALF_LOG_TWO_PI, stirling_error

_POINTS = 64
_DROP = 18.0  # the grid ends where a log density has fallen by this much


def given_largest(
    a: Float[Array, "K"], b: Float[Array, "K"], available: Bool[Array, "K"]
) -> tuple[Float[Array, "K"], Float[Array, "K K"]]:
    """Each available arm's chance of being the largest; and at [i, j], that of i times the change in j's mean then."""
    n, mode = a + b, jnp.log(a / b)
    down, up = _reach(jnp.stack([b, a]), jnp.stack([a, b]))
    low, high = (jnp.where(available, end, -jnp.inf) for end in (mode - down, mode + up))

    # The largest is above every arm's lower end. So an arm that matters is the wider, the further its peak is from
    # the arm whose lower end is highest, and the grid widens likewise.
    lead = low.argmax()
    scale = jnp.minimum(2 * jnp.sqrt(1 / a[lead] + 1 / b[lead]), 2)
    first, last = jnp.arcsinh((jnp.stack([low.max(), high.max()]) - mode[lead]) / scale)
    u, step = jnp.linspace(first, last, _POINTS), (last - first) / (_POINTS - 1)
    logit, weight = mode[lead] + scale * jnp.sinh(u), scale * jnp.cosh(u) * step

    x, rest = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit)
    a, b, n = a[:, None], b[:, None], n[:, None]
    gap = jnp.where(a < b, n * x - a, b - n * rest)
    fall = _deviance(a, n, x, jax.nn.log_sigmoid(logit), gap) + _deviance(b, n, rest, jax.nn.log_sigmoid(-logit), -gap)
    errors = stirling_error(jnp.stack([a, b, n]))
    peak = 0.5 * jnp.log(a * (b / n)) - HALF_LOG_TWO_PI - errors[0] - errors[1] + errors[2]
    density = jnp.where(available[:, None], jnp.exp(peak - fall), 0)

    # The trapezium rule from the top, with Euler and Maclaurin's first correction. As a matrix product, it would
    # be handed to another thread, which costs a live agent more than all the rest.
    mass = density * weight
    above = lax.cumsum(mass, 1, reverse=True) - mass / 2
    below = jnp.clip(1 - above - mass * (jnp.tanh(u) * step - gap * weight) / 12, 1e-6, 1)
    hazard = density / below
    share = hazard * below.prod(0) * weight
    pairs = jnp.matmul(share, hazard.T, precision=lax.Precision.HIGHEST) * (1 - jnp.eye(len(a))) / n.T
    return share.sum(1) / share.sum(), (jnp.diag(pairs.sum(0)) - pairs) / share.sum()


def _deviance(shape: Array, n: Array, x: Array, log_x: Array, gap: Array) -> Array:
    """Of the shape from n x, where x may have underflowed."""
    return jnp.where(x > 1e-20, deviance(shape, n * x, gap), shape * (jnp.log(shape / n) - log_x) + gap)


def _reach(a: Array, b: Array) -> Array:
    """How far above its mode the logit's log density has fallen by a little more than `_DROP`."""
    n = a + b
    distance = jnp.sqrt(2 * _DROP * (1 / a + 1 / b))
    for _ in range(4):  # Newton's method, on the logs of the distance and of the fall
        fall = jnp.where(
            distance < 10,
            n * jnp.log1p(jnp.minimum(a, b) / n * jnp.expm1(jnp.where(a < b, distance, -distance)))
            + jnp.where(a < b, -a, b) * distance,
            n * jnp.logaddexp(jnp.log(a / n), jnp.log(b / n) - distance) + b * distance,
        )
        slope = a * -jnp.expm1(-distance) * b / (a + b * jnp.exp(-distance))
        distance *= (_DROP / fall) ** (fall / (slope * distance))
    return distance
