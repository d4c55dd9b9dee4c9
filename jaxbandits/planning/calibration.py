"""An arm's Gittins index: the sure reward at which one would as soon retire as pull it once more.

Each solver looks `depth` pulls ahead. After those, the arm is kept or dropped for good, and keeping it is worth `tail`
pulls. Each returns the index's lead over the posterior mean, in posterior sds.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from scipy import special

_LANES = 16  # arms that are solved side by side
_REACH = 7  # sds


def beta_sd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(a / (a + b) * (b / (a + b)) / (a + b + 1))


def bernoulli_bonus(
    a: np.ndarray, b: np.ndarray, depth: int, discount: float, tail: float, start: np.ndarray, tolerance: float
) -> np.ndarray:
    """For Beta(a, b) arms, `[n]`, by Newton's method from the bonus `start`.

    The gain from pulling is convex in the sure reward, and its slope is minus the expected number of pulls.
    """
    mean, sd, bonus = a / (a + b), beta_sd(a, b), np.array(start, float)
    going = np.arange(len(a))
    with jax.core.eval_context(), jax.enable_x64():
        while len(going):
            steps = []
            for first in range(0, len(going), _LANES):
                some = np.resize(going[first : first + _LANES], _LANES)
                steps.append(_newton_step(a[some], b[some], (mean + sd * bonus)[some], depth, discount, tail))
            step = np.concatenate(steps)[: len(going)]
            bonus[going] += step / sd[going]
            going = going[np.abs(step) > np.maximum(tolerance * sd[going], 1e-14 * mean[going])]
    return np.maximum(bonus, 0)


def _newton_step(a: np.ndarray, b: np.ndarray, sure: np.ndarray, depth: int, discount: float, tail: float) -> Array:
    width = max(1 << depth.bit_length(), 32)
    gain = (a + np.arange(width)[:, None]) / (a + b + depth) - sure
    state = np.stack([np.maximum(gain, 0) * tail, (gain > 0) * tail])
    while depth:  # after k pulls there are k + 1 states, so the arrays are halved on the way back
        until = width // 2 - 1 if width > 32 else 0
        state = np.asarray(_pull_back(state[:, :width], a, b, sure, discount, depth, until))
        depth, width = until, width // 2
    return state[0, 0] / state[1, 0]


@jax.jit
def _pull_back(state: Array, a: Array, b: Array, sure: Array, discount: Array, depth: Array, until: Array) -> Array:
    """The gain and the number of pulls, by successes so far, from `depth` pulls back to `until`."""
    wins = a + jnp.arange(state.shape[1])[:, None]

    def earlier(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        pulls = depth - 1 - i
        p = jnp.minimum(wins * (1 / (a + b + pulls)), 1)
        gain, count = (discount * (x + p * (lax.pad(x[1:], 0.0, [(0, 1, 0), (0, 0, 0)]) - x)) for x in state)
        gain += p - sure
        goes_on = (gain > 0) | (pulls == 0)
        return jnp.where(goes_on, gain, 0), jnp.where(goes_on, 1 + count, 0)

    return jnp.stack(lax.fori_loop(0, depth - until, earlier, (state[0], state[1])))


def gaussian_bonus(n: float, depth: int, discount: float, tail: float, fineness: int) -> float:
    """For a normal posterior that is worth n rewards, with `fineness` grid points in the sd of a step of its mean.

    Only the mean's lead x over the sure reward matters, so one backward pass finds the x at which the gain is 0.
    Lengths are in noise sds.
    """
    if not tail:  # nothing that the last pull teaches is used
        depth, tail = depth - 1, 1.0
    if not depth:
        return 0.0

    def moves(first: int, last: int) -> float:
        """The sd of the posterior mean's change between these pulls."""
        return math.sqrt((last - first) / (n + first) / (n + last))

    spacing = moves(depth - 1, depth) / fineness
    gain, slope = tail * spacing * np.arange(-4.0, 5), tail
    for pulls in range(depth - 1, 0, -1):
        sd = moves(pulls, pulls + 1)
        if sd >= 2 * fineness * spacing:
            gain, spacing = gain[len(gain) // 2 % 2 :: 2], 2 * spacing
        half, taps = math.ceil(_REACH * moves(pulls, depth) / spacing), math.ceil(_REACH * sd / spacing)
        kernel = np.exp(-0.5 * (np.arange(-taps, taps + 1) * (spacing / sd)) ** 2)
        expected = np.convolve(_value(gain, slope * spacing, half + taps), kernel / kernel.sum(), "valid")
        gain, slope = spacing * np.arange(-half, half + 1) + discount * expected, 1 + discount * slope

    # The first step may be far wider than the grid, so it is summed in closed form over the value's corners.
    half = len(gain) // 2
    corners, places = (
        np.diff(_value(gain, slope * spacing, half + 1), 2) / spacing,
        spacing * np.arange(-half, half + 1),
    )
    sd = math.sqrt(moves(0, 1) ** 2 - spacing**2 / 6)  # straight lines between the points add the rest

    def first_gain(x: float) -> float:
        z = (x - places) / sd
        return x + discount * sd * corners @ (z * special.ndtr(z) + np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi))

    from scipy import optimize  # which is slow to import

    return -optimize.brentq(first_gain, -_REACH * moves(0, depth), sd, xtol=1e-12 * sd) * math.sqrt(n)


def _value(gain: np.ndarray, rise: float, half: int) -> np.ndarray:
    """max(gain, 0) on the points -half, ..., half. Past its own points the gain rises steadily.

    Two points are adjusted so that sums over the grid allow for the corner, by Euler and Maclaurin's formula.
    """
    own = len(gain) // 2
    wide = max(own, half)
    value = np.concatenate([np.zeros(wide - own), np.maximum(gain, 0), rise * np.arange(own + 1, wide + 1)])
    above = int(np.argmax(gain > 0))
    jump = gain[above] - gain[above - 1]
    offset = gain[above] / jump
    correction = jump * (offset * offset - offset + 1 / 6) / 2
    value[wide - own + above - 1 : wide - own + above + 1] += correction * offset, correction * (1 - offset)
    return value[wide - half : wide + half + 1]
