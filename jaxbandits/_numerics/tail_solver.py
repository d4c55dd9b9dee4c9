"""The slow, general quantile of Y = log(Ga / a) - log(Gb / b), for tiny shapes and remote tails.

Y's density is log-concave with its mode at 0. Its tail is integrated by a double-exponential rule and
inverted by Newton's method inside a bracket, all in logs.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .batching import batch_last, pin_layout
from .series import exp_remainder, log_ratio
from .special import HALF_LOG_TWO_PI, stirling_error

ENDLESS_SHAPE = 1e18  # stands for a Gamma variate that equals its mean

_FIRST_NODE, _NODE_STEP, _NUM_NODES = -2.7, 0.15, 96
_MAX_ITERATIONS = 60
_NUDGE = 0.01  # of a shape, for a derivative


def _log_kernel(y: Array, a: Array, b: Array) -> Array:
    """Y's log density at y, less its value at the mode."""
    p, q = a / (a + b), b / (a + b)
    near = jnp.log1p(q * exp_remainder(-p * y) + p * exp_remainder(q * y))
    far = jnp.logaddexp(jnp.log(q) - p * y, jnp.log(p) + q * y)
    return -(a + b) * jnp.where(jnp.maximum(-p * y, q * y) < 60, near, far)


def _log_tail(y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """log P(Y > y), and the log of the hazard there."""
    logit = y + log_ratio(a, b)
    x, rest = lax.logistic(logit), lax.logistic(-logit)
    slope = -jnp.expm1(-jnp.abs(y)) * jnp.where(y > 0, b * x, a * rest)
    # Integrate away from the mode, where the density falls, on the scale at which it does so.
    scale = 1 / jnp.maximum(slope + jnp.sqrt((a + b) * x * rest), 1)
    stride, here = jnp.where(y > 0, scale, -scale), _log_kernel(y, a, b)

    def add_node(node: Array, total: Array) -> Array:
        u = _FIRST_NODE + _NODE_STEP * node.astype(y.dtype)
        t = jnp.exp(u - jnp.exp(-u))
        fall = jnp.minimum(_log_kernel(y + stride * t, a, b) - here, -slope * scale * t)
        return total + t * (1 + jnp.exp(-u)) * jnp.exp(fall)

    log_width = jnp.log(lax.fori_loop(0, _NUM_NODES, add_node, jnp.zeros_like(y)) * scale * _NODE_STEP)
    log_width = jnp.where(here < -1e3, -jnp.log(slope), log_width)  # so far out, the falls are rounding error
    log_density = here - HALF_LOG_TWO_PI - 0.5 * jnp.log(1 / a + 1 / b)
    log_density -= stirling_error(a) + stirling_error(b) - stirling_error(a + b)
    outer = log_density + log_width
    log_tail = jnp.where(y > 0, outer, jnp.log1p(-jnp.exp(outer)))
    return log_tail, jnp.where(y > 0, -log_width, log_density - log_tail)


def _solve(wanted: Array, y: Array, target: Array, a: Array, b: Array) -> Array:
    unit = jnp.minimum(jnp.sqrt(1 / a + 1 / b), 1)
    State = tuple[Array, Array, Array, Array, Array]

    def iterate(state: State) -> State:
        count, active, y, low, high = state
        log_tail, log_hazard = _log_tail(y, a, b)
        short = log_tail > target
        low, high = jnp.where(short, y, low), jnp.where(short, high, y)
        # log(-log tail) is close to linear in y in both tails, where the log tail itself is not.
        newton = y + jnp.log(log_tail / target) * log_tail * jnp.exp(-log_hazard)
        middle = unit * jnp.sinh((jnp.arcsinh(low / unit) + jnp.arcsinh(high / unit)) / 2)
        proposal = jnp.where((newton >= low) & (newton <= high), newton, middle)
        moving = jnp.abs(proposal - y) > 1e-4 * unit + 1e-5 * jnp.abs(y)
        return count + 1, active & moving, jnp.where(active, proposal, y), low, high

    edge = jnp.full_like(y, 1e12)
    start = jnp.int32(0), wanted, jnp.where(wanted, 0, y), -edge, edge
    return lax.while_loop(lambda s: s[1].any() & (s[0] < _MAX_ITERATIONS), iterate, start)[2]


@batch_last
def _solve_if_any(wanted: Array, y: Array, target: Array, a: Array, b: Array) -> Array:
    y = pin_layout(y)
    return lax.cond(wanted.any(), _solve, lambda _, y, *rest: y, wanted, y, target, a, b)


_solved = jax.custom_jvp(_solve_if_any)


@_solved.defjvp
def _solution_slope(primals: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Array, Array]:
    """By the implicit function theorem, since reverse mode cannot pass through the loop."""
    (wanted, _, _, a, b), y = primals, _solved(*primals)
    sides, same = (1 + _NUDGE, 1 - _NUDGE), jnp.ones(())
    per_log_tail = jnp.exp(-_log_tail(y, a, b)[1])

    def rate(shape: Array, *factors: tuple[Array | float, Array | float]) -> Array:
        above, below = (_log_tail(y, a * of_a, b * of_b)[0] for of_a, of_b in factors)
        return jnp.where(wanted & (shape < ENDLESS_SHAPE), (above - below) / (2 * _NUDGE * shape) * per_log_tail, 0)

    by_a, by_b = rate(a, *((side, same) for side in sides)), rate(b, *((same, side) for side in sides))
    by_target = jnp.where(wanted, -per_log_tail, 0)
    return y, jnp.where(wanted, 0, changes[1]) + by_target * changes[2] + by_a * changes[3] + by_b * changes[4]


def solve_where(wanted: Array, y: Array, log_tail: Array, a: Array, b: Array) -> Array:
    """Replace y, where wanted, by the point with log P(Y > y) = log_tail.

    Under `vmap` the work is skipped when no element of the whole batch wants it, and an element's result
    does not depend on the others.
    """
    return _solved(*jnp.broadcast_arrays(wanted, y, log_tail, a, b))
