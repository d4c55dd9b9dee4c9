"""What every family offers, from the few formulas that each supplies."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import ArrayLike, is_traced, real_array, require
from .._core.task import Support
from .._numerics.batching import batch_last
from .._numerics.roots import HALVINGS, bisect
from .._sequential.divergences import Arm, Divergence, not_a_family


class Family(Divergence, eqx.Module):
    """A family of reward distributions. Its methods broadcast, and work under `jit` and `vmap`.

    A family may differ between arms, as `Gaussian` does with one sd for each; the arms are then the last axis.
    """

    @abc.abstractmethod
    def support(self) -> Support:
        """The rewards for which its divergence makes sense, which is also the range of its means."""

    @abc.abstractmethod
    def _jeffreys_draw(self, key: PRNGKeyArray, total: Array, count: Array) -> tuple[Array, Array]:
        """A draw of each mean from its posterior under Jeffreys' prior, or infinity while that is improper.

        It comes with the same on an increasing scale on which rounding makes fewer ties.
        """

    def divergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        """The Kullback-Leibler divergence d(x, y) of the member with mean x from that with mean y."""
        x, y = self._means("x", x), self._means("y", y)
        return _divergence(self, x, y, y - x)

    def variance(self, mean: ArrayLike) -> Array:
        """The variance of a reward with this mean."""
        return self._variance(jnp.asarray(self._means("mean", mean), float))

    def upper_limit(self, mean: ArrayLike, count: ArrayLike, beta: ArrayLike) -> Array:
        """The largest q with count * d(mean, q) <= beta."""
        return self._either_limit(mean, count, beta, True)

    def lower_limit(self, mean: ArrayLike, count: ArrayLike, beta: ArrayLike) -> Array:
        """The smallest q with count * d(mean, q) <= beta."""
        return self._either_limit(mean, count, beta, False)

    def _either_limit(self, mean: ArrayLike, count: ArrayLike, beta: ArrayLike, upper: Array | bool) -> Array:
        """`upper_limit` where `upper` is true and `lower_limit` elsewhere, at the cost of one of them."""
        count, beta = real_array("count", count), real_array("beta", beta)
        require("count", count, lambda v: v >= 0, "zero or more")
        require("beta", beta, lambda v: v >= 0, "zero or more")
        return _limit(self, self._means("mean", mean), count, beta, upper)

    def chernoff_information(self, x: ArrayLike, y: ArrayLike) -> Array:
        """d^*(x, y), which is d(z, x) at the z where that equals d(z, y)."""
        return chernoff_point(self, self._means("x", x), self, self._means("y", y))[0]

    def reversed_chernoff_information(self, x: ArrayLike, y: ArrayLike) -> Array:
        """d_*(x, y), which is d(x, z) at the z where that equals d(y, z)."""
        return _reversed_chernoff(self, self._means("x", x), self._means("y", y))

    def of_arm(self, arm: Array) -> Self:
        """The family of one arm."""
        return self

    def _includes(self, other: "Family | None") -> bool:
        """Whether arms of the other family belong to this one."""
        return type(other) is type(self)

    def check(self, num_arms: int, rewards: Support | None) -> None:
        """Refuse arms that the family cannot describe."""
        if rewards is not None and not self.support().covers(rewards).all():
            raise ValueError(
                f"The {type(self).__name__} family needs each reward to be {self.support()}, and the environment's "
                f"is {rewards}; use the environment's family."
            )

    def _means(self, name: str, value: ArrayLike) -> Any:
        means = real_array(name, value)
        if not is_traced(means):  # a run can observe a mean at an open end, by underflow
            allowed = dataclasses.replace(self.support(), open_low=False)
            require(name, means, lambda v: allowed.holds(np.asarray(v)), f"{allowed} for {type(self).__name__} arms")
        return means


def as_family(family: Any) -> Family:
    if not isinstance(family, Family):
        raise not_a_family(family)
    return family


@jax.jit
def _divergence(family: Family, x: Array, y: Array, gap: Array) -> Array:
    return family._divergence(x, y, gap)


@jax.jit
@batch_last
def _limit(family: Family, mean: Array, count: Array, beta: Array, upper: Array) -> Array:
    mean, radius, upper = jnp.broadcast_arrays(mean, beta / count, upper)
    ends = family.support()
    return jnp.where(count > 0, family._limit(mean, radius, upper), jnp.where(upper, ends.high, ends.low))  # type: ignore[arg-type]


@jax.jit
def chernoff_point(first: Family, x: Array, second: Family, y: Array) -> tuple[Array, Array]:
    """The Chernoff information of two arms, and the z at which it is reached."""

    def both(share: Array) -> tuple[Array, Array]:
        z = x + share * (y - x)
        return first._divergence(z, x, share * (x - y)), second._divergence(z, y, (1 - share) * (y - x))

    zeros = jnp.zeros_like(both(jnp.zeros(()))[0])
    share = bisect(lambda share: jnp.greater(*both(share)), zeros, 1.0, HALVINGS)
    # From an arm with no variance, such as a mean of exactly 0, any other z is infinitely far.
    stuck = first._variance(x) == 0, second._variance(y) == 0
    limits = second._divergence(x, y, y - x), first._divergence(y, x, x - y)
    return jnp.select(stuck, limits, both(share)[0]), x + jnp.select(stuck, (0, 1), share) * (y - x)


@jax.jit
def _reversed_chernoff(family: Family, x: Array, y: Array) -> Array:
    def both(share: Array) -> tuple[Array, Array]:
        return family._meet(Arm(family, x, 1 - share), Arm(family, y, share))[:2]

    share = bisect(lambda share: jnp.greater(*both(share)), jnp.zeros_like(both(jnp.full((), 0.5))[0]), 1.0, HALVINGS)
    return both(share)[0]
