"""The formulas of the one-parameter exponential families, for JAX or NumPy arrays.

Each class of `jb.families` inherits from the one of its name here, and adds what needs JAX: being a pytree, drawing
samples, and the public methods. `analyze` uses these classes as they are, and so does not load JAX.
"""

import abc
from typing import Any, NamedTuple

from .._core.checks import real_array, require
from .._core.task import Support
from .._numerics.arrays import AnyArray, namespace
from .._numerics.roots import bisect, descend, invert_exp_remainder, invert_log_remainder
from .._numerics.series import deviance, exp_remainder, log_ratio, one_less_exp


class Arm(NamedTuple):
    """A mean, and a count or a weight, with the family that they belong to. It may stand for many arms."""

    family: Any  # a `Divergence`, which in a policy or a stopping rule is a `Family`
    mean: AnyArray
    count: AnyArray


class Meeting(NamedTuple):
    """The common mean m that is cheapest for two arms x and y to move to."""

    first: AnyArray  # d(x, m)
    second: AnyArray  # d(y, m)
    bend: AnyArray  # how fast d(y, m) falls with the log of y's weight


class Divergence(abc.ABC):
    """A family's Kullback-Leibler divergence d, by its means, and what follows from it. Its methods broadcast."""

    @abc.abstractmethod
    def support(self) -> Support:
        """The range of its means."""

    @abc.abstractmethod
    def _divergence(self, x: AnyArray, y: AnyArray, gap: AnyArray) -> AnyArray:
        """d(x, y), given gap = y - x to its own precision."""

    @abc.abstractmethod
    def _variance(self, mean: AnyArray) -> AnyArray: ...

    @abc.abstractmethod
    def _slope(self, x: AnyArray, y: AnyArray) -> AnyArray:
        """The derivative of d(x, y) in x: the difference of their natural parameters."""

    @abc.abstractmethod
    def _limit(self, mean: AnyArray, radius: AnyArray, upper: AnyArray | bool) -> AnyArray:
        """The farthest q above or below the mean with d(mean, q) <= radius."""

    @property
    def _is_derived(self) -> bool:
        """Whether its formulas come from a user's `divergence`, and so need JAX."""
        return False

    def of_arm(self, arm: AnyArray) -> "Divergence":
        """The family of one arm, or of each arm in an array of them."""
        return self

    def _sub_gaussian_sd(self) -> Any:
        """An sd for which Hoeffding's inequality holds at every mean, or None where there is none."""
        return None

    def _meet(self, first: Arm, second: Arm) -> Meeting:
        total = first.count + second.count
        return self._mix(first.mean, second.mean, first.count / total, second.count / total)

    def _middle(self, x: AnyArray, y: AnyArray, p: AnyArray, q: AnyArray) -> AnyArray:
        return p * x + q * y

    def _mix(self, x: AnyArray, y: AnyArray, p: AnyArray, q: AnyArray) -> Meeting:
        """The meeting at p x + q y, where p + q = 1."""
        middle, gap = self._middle(x, y, p, q), y - x
        return Meeting(
            self._divergence(x, middle, q * gap),
            self._divergence(y, middle, -p * gap),
            (gap * p) ** 2 * q / self._variance(middle),
        )

    def _meet_apart(self, first: Arm, second: Arm, epsilon: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The two divergences at the cheapest means for which the second arm's is the first's plus epsilon."""
        xp = namespace(first.mean, first.count, second.mean, second.count, epsilon)
        x, y, ends = first.mean, second.mean, self.support()
        low, high = xp.maximum(y - epsilon, ends.low), xp.minimum(x, xp.asarray(ends.high) - epsilon)

        def rising(m: AnyArray) -> AnyArray:
            down, up = first.count * (x - m), second.count * (m + epsilon - y)
            below, above = self._variance(m), self._variance(m + epsilon)
            return up * (below / (below + above)) > down * (above / (below + above))  # shares cannot overflow

        m = bisect(rising, low, xp.maximum(low, high), 22 if low.dtype == xp.float32 else 44)
        raised = xp.minimum(m + epsilon, ends.high)
        return self._divergence(x, m, m - x), self._divergence(y, raised, raised - y)


class Bernoulli(Divergence):
    """Rewards of 0 or 1."""

    def support(self) -> Support:
        return Support(0, 1)

    def _sub_gaussian_sd(self) -> float:
        return 0.5

    def _divergence(self, x: AnyArray, y: AnyArray, gap: AnyArray) -> AnyArray:
        return deviance(x, y, gap) + deviance(1 - x, 1 - y, -gap)

    def _variance(self, mean: AnyArray) -> AnyArray:
        return mean * (1 - mean)

    def _slope(self, x: AnyArray, y: AnyArray) -> AnyArray:
        return log_ratio(x, y) - log_ratio(1 - x, 1 - y)

    def _mix(self, x: AnyArray, y: AnyArray, p: AnyArray, q: AnyArray) -> Meeting:
        """Successes and failures are mixed apart, so that a mixture close to 1 does not round to it."""
        wins, losses, gap = p * x + q * y, p * (1 - x) + q * (1 - y), y - x
        return Meeting(
            deviance(x, wins, q * gap) + deviance(1 - x, losses, -q * gap),
            deviance(y, wins, -p * gap) + deviance(1 - y, losses, p * gap),
            (gap * p) ** 2 * q / (wins * losses),
        )

    def _limit(self, mean: AnyArray, radius: AnyArray, upper: AnyArray | bool) -> AnyArray:
        """A lower limit is the upper limit of the failures. The unknown is s = -log((1 - q) / (1 - p))."""
        xp = namespace(mean, radius, upper)
        p, rest = xp.where(upper, mean, 1 - mean), xp.where(upper, 1 - mean, mean)

        def correction(s: AnyArray) -> AnyArray:
            gap = rest * one_less_exp(s)
            return (deviance(p, p + gap, gap) + rest * exp_remainder(-s) - radius) * (p + gap) / gap

        # d(p, q) is at least (q - p)**2 / (2 v), for any v that bounds the variance between them.
        bernstein = radius + xp.sqrt(radius * (radius + 2 * p))
        gap = xp.minimum(bernstein, xp.sqrt(2 * radius * xp.where(p > 0.5, p * rest, 0.25)))
        near = xp.where(gap < rest, gap / (rest - gap), xp.inf)  # at least -log(1 - gap / rest)
        far = (radius + xp.where(p > 0, -p * log_ratio(p, xp.ones_like(p)), 0)) / rest
        s = descend(correction, xp.where(rest > 0, xp.minimum(near, xp.minimum(far, radius / rest + 1)), 0))
        return xp.where(upper, xp.minimum(mean + rest * one_less_exp(s), 1), mean * xp.exp(-s))


class Gaussian(Divergence):
    """Normal rewards with a known `sd`: one number, or one for each arm."""

    def __init__(self, sd: AnyArray) -> None:
        self.sd = sd

    def support(self) -> Support:
        return Support()

    def _sub_gaussian_sd(self) -> Any:
        return self.sd

    def of_arm(self, arm: AnyArray) -> "Gaussian":
        return Gaussian(namespace(self.sd, arm).asarray(self.sd)[arm]) if self.sd.ndim else self

    def _divergence(self, x: AnyArray, y: AnyArray, gap: AnyArray) -> AnyArray:
        return 0.5 * (gap / self.sd) ** 2

    def _variance(self, mean: AnyArray) -> AnyArray:
        return self.sd**2 * namespace(self.sd, mean).ones_like(mean)

    def _slope(self, x: AnyArray, y: AnyArray) -> AnyArray:
        return (x - y) / self.sd**2

    def _limit(self, mean: AnyArray, radius: AnyArray, upper: AnyArray | bool) -> AnyArray:
        xp = namespace(self.sd, mean, radius, upper)
        return mean + xp.where(upper, self.sd, -self.sd) * xp.sqrt(2 * radius)

    def _meet(self, first: Arm, second: Arm) -> Meeting:
        """Each mean is weighted by its precision, not by its count alone."""
        first_sd, second_sd = first.family._sub_gaussian_sd(), second.family._sub_gaussian_sd()
        p, q, gap = first.count * (second_sd / first_sd) ** 2, second.count, second.mean - first.mean
        p, q = p / (p + q), q / (p + q)
        moved = (p * gap / second_sd) ** 2
        return Meeting(0.5 * (q * gap / first_sd) ** 2, 0.5 * moved, q * moved)

    def _meet_apart(self, first: Arm, second: Arm, epsilon: AnyArray) -> tuple[AnyArray, AnyArray]:
        ahead = first._replace(mean=first.mean - second.mean + epsilon)
        return self._meet(ahead, second._replace(mean=0 * epsilon))[:2]


class Poisson(Divergence):
    """Counts."""

    def support(self) -> Support:
        return Support(0)

    def _divergence(self, x: AnyArray, y: AnyArray, gap: AnyArray) -> AnyArray:
        return deviance(x, y, gap)

    def _variance(self, mean: AnyArray) -> AnyArray:
        return mean

    def _slope(self, x: AnyArray, y: AnyArray) -> AnyArray:
        return log_ratio(x, y)

    def _limit(self, mean: AnyArray, radius: AnyArray, upper: AnyArray | bool) -> AnyArray:
        xp, level = namespace(mean, radius, upper), radius / mean
        factor = xp.where(upper, 1 + invert_log_remainder(level), xp.exp(-invert_exp_remainder(level)))
        return xp.where(level < xp.inf, mean * factor, xp.where(upper, radius, 0))


class Exponential(Divergence):
    """Exponential rewards, by their means, not their rates."""

    def support(self) -> Support:
        return Support(0, open_low=True)

    def _divergence(self, x: AnyArray, y: AnyArray, gap: AnyArray) -> AnyArray:
        xp = namespace(x, y, gap)
        return xp.where(y > 0, deviance(y, x, -gap) / y, xp.where(x > 0, xp.inf, 0))

    def _variance(self, mean: AnyArray) -> AnyArray:
        return mean**2

    def _slope(self, x: AnyArray, y: AnyArray) -> AnyArray:
        return (x - y) / x / y

    def _limit(self, mean: AnyArray, radius: AnyArray, upper: AnyArray | bool) -> AnyArray:
        xp = namespace(mean, radius, upper)
        return mean * xp.where(upper, xp.exp(invert_exp_remainder(radius)), 1 / (1 + invert_log_remainder(radius)))


def checked_sd(sd: Any) -> AnyArray:
    """A user's value for a Gaussian family."""
    array = real_array("sd", sd, (0, 1), "one number, or one for each arm")
    require("sd", array, lambda v: v > 0, "positive")
    return array


def not_a_family(value: Any) -> TypeError:
    if callable(getattr(value, "family", None)):
        return TypeError("family must be a family, not an environment; pass env.family().")
    fix = "call it, as in" if isinstance(value, type) else "pass one such as"
    return TypeError(f"family must be a family, not {value!r}; {fix} jb.families.Bernoulli().")
