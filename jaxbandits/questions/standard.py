"""The built-in questions."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._core.checks import ArrayLike, real_array, require, tolerance, whole_number
from .._numerics.choice import pick_top
from .base import Claims, Question

Means = Float[Array, "K"]
Answer = Bool[Array, "K"]


def _pairs(first: Array, second: Array) -> Array:
    return jnp.stack(jnp.broadcast_arrays(first, second), -1).reshape(-1, 2)


def _leads(first: Array, second: Array, bounds: ArrayLike, active: Array) -> Claims:
    """That each first arm is ahead of its second by more than the bound."""
    arms = _pairs(first, second)
    return Claims(jnp.broadcast_to(jnp.array([1.0, -1.0]), arms.shape), bounds, arms, active.ravel())


def _within(epsilon: Array | None) -> str:
    return "" if epsilon is None else f", within {float(epsilon):g}"


class Best(Question):
    """Which arms have the highest expected rewards?

    Args:
        top: How many arms are asked for.
        epsilon: An answer is correct if none of its arms is more than this below the `top`-th best.

    Examples:
        >>> import jaxbandits as jb
        >>> jb.questions.Best(2).answer([0.3, 0.5, 0.2]).tolist()
        [True, True, False]
    """

    top: int = eqx.field(static=True)
    epsilon: Float[Array, ""] | None

    def __init__(self, top: int = 1, epsilon: ArrayLike | None = 0.0) -> None:
        self.top, self.epsilon = whole_number("top", top), tolerance(epsilon)

    def answer(self, means: Means) -> Answer:
        return pick_top(jnp.asarray(means, float), jnp.uint32(0), self.top)[1]

    def claims(self, means: Means, answer: Answer) -> Claims:
        """Each arm inside beats each outside, less epsilon."""
        leaders, bound = pick_top(answer.astype(float), jnp.uint32(0), self.top)[0], self.epsilon
        rivals = jnp.tile(~answer, self.top)
        return _leads(leaders[:, None], jnp.arange(len(answer)), 0.0 if bound is None else -bound, rivals)

    def _ranked(self, means: Means, answer: Answer) -> tuple[Array, Array]:
        means = jnp.asarray(means, float)
        both = jnp.stack([means, jnp.where(jnp.asarray(answer), means, -jnp.inf)])
        best, found = both.max(1, keepdims=True) if self.top == 1 else lax.top_k(both, self.top)[0]
        return best, found

    def correct(self, means: Means, answer: Answer) -> Bool[Array, ""]:
        best, found = self._ranked(means, answer)
        if self.epsilon is None:
            return (found == best).all()
        return best[-1] - found[-1] <= self.epsilon + _rounding(best[-1], found[-1])

    def _regret(self, means: Means, answer: Answer) -> Array:
        return jnp.subtract(*self._ranked(means, answer)).mean()

    @property
    def _size(self) -> int:
        return self.top

    def __str__(self) -> str:
        return ("the best arm" if self.top == 1 else f"the best {self.top:,} arms") + _within(self.epsilon)


def _rounding(first: Array, second: Array) -> Array:
    size = jnp.maximum(jnp.abs(first), jnp.abs(second))
    return jnp.where(size < jnp.inf, 2 * jnp.finfo(first.dtype).eps * size, 0)


class Above(Question):
    """Which arms have an expected reward above a level? This is the thresholding bandit.

    It was posed by Locatelli, Gutzeit and Carpentier (2016).

    Args:
        level: The threshold, in units of reward.
        epsilon: An arm that is within this of the level may be put on either side.

    Examples:
        >>> import jaxbandits as jb
        >>> jb.questions.Above(0.25).answer([0.3, 0.5, 0.2]).tolist()
        [True, True, False]
    """

    level: Float[Array, ""]
    epsilon: Float[Array, ""] | None

    def __init__(self, level: ArrayLike, epsilon: ArrayLike | None = 0.0) -> None:
        self.level, self.epsilon = real_array("level", level, (0,), "one number"), tolerance(epsilon)

    def answer(self, means: Means) -> Answer:
        return jnp.asarray(means, float) > self.level

    def claims(self, means: Means, answer: Answer) -> Claims:
        """Each arm is on its side of the level, less epsilon."""
        sides = jnp.where(answer, 1.0, -1.0)
        bounds = sides * self.level - (0 if self.epsilon is None else self.epsilon)
        return Claims(sides[:, None], bounds, jnp.arange(len(answer))[:, None])

    def correct(self, means: Means, answer: Answer) -> Bool[Array, ""]:
        means = jnp.asarray(means, float)
        slack = 0 if self.epsilon is None else self.epsilon + _rounding(means, self.level)
        return (jnp.where(jnp.asarray(answer), self.level - means, means - self.level) <= slack).all()

    def __str__(self) -> str:
        return f"the arms above {float(self.level):g}{_within(self.epsilon)}"


class Closest(Question):
    """Which arm's expected reward is closest to a target, as in finding a dose?

    Garivier, Ménard and Rossi (2017) give its sample complexity.

    Args:
        target: The expected reward that is aimed at, such as a rate of toxicity.

    Examples:
        >>> import jaxbandits as jb
        >>> jb.questions.Closest(0.33).answer([0.3, 0.5, 0.2]).tolist()
        [True, False, False]
    """

    target: Float[Array, ""]

    def __init__(self, target: ArrayLike) -> None:
        self.target = real_array("target", target, (0,), "one number")

    def _distances(self, means: Means) -> Means:
        return jnp.abs(jnp.asarray(means, float) - self.target)

    def answer(self, means: Means) -> Answer:
        return jnp.arange(len(means)) == self._distances(means).argmin()

    def claims(self, means: Means, answer: Answer) -> Claims:
        """Each other arm lies beyond the chosen one, and beyond its mirror image in the target."""
        sides = jnp.where(means > self.target, 1.0, -1.0)
        weights = jnp.concatenate([_pairs(sides, -sides), _pairs(sides, sides)])
        bounds = jnp.concatenate([jnp.zeros_like(sides), 2 * self.target * sides])
        arms = _pairs(jnp.arange(len(means)), answer.argmax())
        return Claims(weights, bounds, jnp.tile(arms, (2, 1)), jnp.tile(~answer, 2))

    def correct(self, means: Means, answer: Answer) -> Bool[Array, ""]:
        means = jnp.asarray(means, float)
        return self._regret(means, answer) <= _rounding(means[jnp.asarray(answer).argmax()], self.target)

    def _regret(self, means: Means, answer: Answer) -> Array:
        distances = self._distances(means)
        return distances.min(where=jnp.asarray(answer), initial=jnp.inf) - distances.min()

    @property
    def _size(self) -> int:
        return 1

    def __str__(self) -> str:
        return f"the arm closest to {float(self.target):g}"


class AllGood(Question):
    """Which arms are within epsilon of the best? All of them must be named, and no other.

    It was posed by Mason, Jain, Tripathy and Nowak (2020).

    Args:
        epsilon: How far below the best mean a good arm may be, in units of reward. It must be positive.

    Examples:
        >>> import jaxbandits as jb
        >>> jb.questions.AllGood(0.25).answer([0.3, 0.5, 0.2]).tolist()
        [True, True, False]
    """

    epsilon: Float[Array, ""]

    def __init__(self, epsilon: ArrayLike) -> None:
        self.epsilon = real_array("epsilon", epsilon, (0,), "one number")
        require("epsilon", self.epsilon, lambda v: v > 0, "positive; for the best arm alone, use Best()")

    def answer(self, means: Means) -> Answer:
        means = jnp.asarray(means, float)
        return means.max() - means <= self.epsilon

    def claims(self, means: Means, answer: Answer) -> Claims:
        """No arm is epsilon ahead of one inside, and the leader is that far ahead of each outside."""
        own, other = jnp.indices((len(means), len(means)))
        left_out = (own == other) & ~answer
        first = jnp.where(left_out, means.argmax(), own)
        bounds = jnp.where(left_out, self.epsilon, -self.epsilon).ravel()
        return _leads(first, other, bounds, left_out | ((own != other) & answer[:, None]))

    def __str__(self) -> str:
        return f"all arms within {float(self.epsilon):g} of the best"
