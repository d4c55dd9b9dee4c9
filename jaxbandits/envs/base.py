"""What every environment does."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.derived import is_outdated
from .._core.mistakes import plain_tracing_errors, wrong_kind
from .._core.round import Feedback
from .._core.task import Support, Task
from .._numerics.compiled import Compiled
from .._programs.pinning import pinned, up_to_date
from ..families import Family


class Offer(NamedTuple):
    """One round's actions.

    Attributes:
        means: Their expected rewards, which define regret. Policies never see them.
        x: Their features: a row an action, one context for all, or None.
        available: Which may be played, or None for all. Regret is against the best available one.
        hidden: Any arrays that `reward` needs and policies may not see, such as a label.
    """

    means: Float[Array, "K"]
    x: Float[Array, "K d"] | Float[Array, "d"] | None = None
    available: Bool[Array, "K"] | None = None
    hidden: Any = None

    def as_arrays(self) -> "Offer":
        x = None if self.x is None else jnp.asarray(self.x, float)
        available = None if self.available is None else jnp.asarray(self.available)
        return Offer(jnp.asarray(self.means, float), x, available, self.hidden)


@dataclass(frozen=True)
class Arrivals:
    """When late rewards arrive, as for `Delayed`. `by(t)` is how many have by the end of round t.

    Where `draw(key)` gives each its own delay, `delay` is a bound on their mean, and `by` is rough.
    """

    delay: int
    batch_size: int
    by: Callable[[Array], Array] = field(compare=False)
    draw: Callable[[PRNGKeyArray], Array] | None = field(compare=False, default=None)


class Env(eqx.Module):
    """An immutable environment, written for one run.

    A subclass implements `offer` and `reward`. Its keys depend only on the seed, the run and the round, so
    every policy meets the same problems and the same luck.
    """

    def init(self, key: PRNGKeyArray) -> Any:
        """Draw what stays fixed through one run. It comes back as `problem`.

        Args:
            key: A JAX random key for this call.
        """
        return None

    @abc.abstractmethod
    def offer(self, problem: Any, key: PRNGKeyArray, t: Int[Array, ""]) -> Offer:
        """The actions of a round: their expected rewards, and any features and availability.

        Args:
            problem: What `init` drew for this run.
            key: A JAX random key for this call.
            t: The round, counted from 1.
        """

    @abc.abstractmethod
    def reward(self, problem: Any, key: PRNGKeyArray, offer: Offer, arm: Int[Array, ""]) -> Any:
        """Draw the reward of the chosen action.

        For several outcomes, return a dict of them, with NaN for one that is masked, and with the row's reward, if it
        has one, as `"reward"`.

        Args:
            problem: What `init` drew for this run.
            key: A JAX random key for this call.
            offer: What the method `offer` returned for this round.
            arm: The index of the chosen action.
        """

    def support(self) -> Support | None:
        """The rewards that can occur, if known, so that a model can be checked against them on the host."""
        return None

    def family(self) -> Family | None:
        """The family that every arm belongs to, if known. A stopping rule's guarantee is proven only for its own."""
        return None

    @property
    def _feature_names(self) -> tuple[Any, ...] | None:
        """The columns of the table that its features came from."""
        return None

    @property
    def _arrivals(self) -> Arrivals | None:
        """None if each reward arrives at once. By default it is that of any environments in its fields."""
        parts = jax.tree.leaves(list(vars(self).values()), lambda part: isinstance(part, Env))
        found = [part._arrivals for part in parts if isinstance(part, Env)]
        if len(set(found)) > 1 or (len(found) > 1 and any(own and own.draw for own in found)):
            raise ValueError(
                f"{type(self).__name__} holds environments with different delays; give it ones with none, and put "
                "Delayed around the whole."
            )
        return next(iter(found), None)

    @property
    def _stretches(self) -> tuple["Env", ...]:
        """The environments that it is, one after another."""
        return (self,)

    @property
    def _unwrapped(self) -> "Env":
        """The environment inside any wrappers that change neither its actions nor its rewards."""
        return self


def known_family(env: Env) -> Family | None:
    """Its `family`, unless that was written for other rewards than a subclass draws.

    This is no method, since a wrapper's own methods are still shown the family inside it.
    """
    return None if is_outdated(type(env), "family", ("reward",)) else env.family()


def as_env(env: Any) -> Env:
    if not isinstance(env, Env):
        raise wrong_kind("env", "an environment", env, "pass one such as jb.envs.Bernoulli([0.1, 0.2])")
    return env


def _is_tallied(name: str, value: Any) -> bool:
    return name == "reward" and not jnp.shape(value)


def draw_reward(env: Env, problem: Any, key: PRNGKeyArray, offer: Offer, arm: Int[Array, ""]) -> Any:
    """As a driver takes it."""
    if not isinstance(found := env.reward(problem, key, offer, arm), Mapping):
        return jnp.asarray(found, float)
    outcomes = {name: jnp.asarray(value, float) for name, value in found.items() if not _is_tallied(name, value)}
    number = offer.means[arm] if len(outcomes) == len(found) else jnp.asarray(found["reward"], float)
    return Feedback(number, outcomes) if outcomes else number


@Compiled
def first_round(env: Env) -> tuple[Offer, Any]:
    key = jax.random.key(0)
    problem = env.init(key)
    offer = env.offer(problem, key, jnp.int32(1))
    if not isinstance(offer, Offer):
        raise TypeError(f"{type(env).__name__}.offer must return a jb.envs.Offer, not a {type(offer).__name__}.")
    offer = offer.as_arrays()
    if offer.means.ndim != 1 or not offer.means.size:
        raise ValueError(f"{type(env).__name__} offers means of shape {offer.means.shape}; give one for each arm.")
    return offer, env.reward(problem, key, offer, jnp.int32(0))


def task_of(env: Env) -> Task:
    """The shape of an environment's rounds. Nothing is compiled."""
    with plain_tracing_errors():
        (means, x, available, _), reward = up_to_date(first_round, env := pinned(as_env(env))).eval_shape(env)
    name, num_arms = type(env).__name__, len(means)
    if x is not None and (x.ndim not in (1, 2) or x.shape[:-1] not in ((), (num_arms,))):
        raise ValueError(f"{name} offers x of shape {x.shape}; give [{num_arms}, d], or one context [d].")
    if available is not None and (available.shape != (num_arms,) or available.dtype != bool):
        raise ValueError(f"{name} must offer `available` as {num_arms} booleans, one for each arm.")
    task = Task(num_arms, None if x is None else x.shape[-1], x is not None and x.ndim == 1)
    if isinstance(reward, Mapping):
        outcomes = tuple((key, value.shape) for key, value in reward.items() if not _is_tallied(key, value))
        return replace(task, outcomes=outcomes, has_reward=len(outcomes) < len(reward))
    if reward.shape:
        raise ValueError(f"{name}.reward returns shape {reward.shape}; return the one reward of the chosen arm.")
    return task
