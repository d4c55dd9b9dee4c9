"""Reading the sites of one pass through a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from .._numerics.bits import portable_key
from .laws import family_of, given_parameters, is_discrete, unwrap
from .stable import stabilised

Site = dict[str, Any]
Latents = Mapping[str, Array]


def shape_of(site: Site) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"].get("sample_shape", ())))


def is_factor(site: Site) -> bool:
    return family_of(site["fn"]) is dist.Unit


def blank(site: Site) -> Array:
    """A stand-in value with the site's shape and type."""
    return jnp.ones(shape_of(site), int if is_discrete(site["fn"]) else float)


def drawn_with(key: PRNGKeyArray) -> Callable[[Site], Array]:
    """Choose each latent by a draw from its prior."""
    key = portable_key(key)

    def draw(site: Site) -> Array:
        nonlocal key
        key, own = jax.random.split(key)
        return stabilised(site["fn"])(rng_key=own, sample_shape=site["kwargs"].get("sample_shape", ()))

    return draw


def parameters(site: Site) -> dict[str, Array]:
    """The parameters of a site's distribution, each broadcast over the site's batch."""
    base = unwrap(site["fn"])
    batch = shape_of(site)[: len(shape_of(site)) - len(base.event_shape)]
    found = {}
    for name, given in given_parameters(base).items():
        value, constraint = jnp.asarray(given, float), base.arg_constraints[name]
        event_dim = 0 if dist.constraints.is_dependent(constraint) else constraint.event_dim
        event = base.event_shape if name == "loc" else value.shape[value.ndim - event_dim :]
        fits = value.ndim - len(event) <= len(batch)
        found[name] = jnp.broadcast_to(value, (*batch, *event)) if fits else value
    return found


@dataclass(frozen=True)
class Execution:
    """One pass through a model, on n rows."""

    sites: dict[str, Site]
    num_rows: int
    stray: Array | None = None  # whether it indexed past the end of an array, which makes every result NaN
    outcomes: tuple[str, ...] = ()  # the observed sites, where there is no single reward
    masks: Mapping[str, Any] = field(default_factory=dict)  # which rows have each outcome

    def of_outcome(self, name: str) -> "Execution":
        """The same pass, with one outcome for its reward, in every row."""
        others = {key: site for key, site in self.sites.items() if key not in (*self.outcomes, "reward")}
        return Execution(others | {"reward": self.sites[name]}, self.num_rows, self.stray)

    @property
    def latents(self) -> dict[str, Site]:
        return {name: site for name, site in self.sites.items() if site.get("latent")}

    @property
    def likelihood(self) -> dist.Distribution:
        return self.sites["reward"]["fn"]

    def per_row(self, value: Any) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, float), (self.num_rows,))

    def _unless_stray(self, values: Array) -> Array:
        return values if self.stray is None else values + jnp.where(self.stray, jnp.nan, 0)

    def reward_parameter(self, name: str) -> Array:
        return self._unless_stray(self.per_row(getattr(unwrap(self.likelihood), name)))

    def as_normal(self, reward: Array) -> dict[str, Array] | None:
        """Its `loc` and `scale`, and the reward on their scale, if the reward is a Normal or a transform of one."""
        law = unwrap(self.likelihood)
        if self.likelihood.event_shape:
            return None
        if type(law) in (dist.LogNormal, dist.TransformedDistribution):
            for transform in reversed(law.transforms):
                reward = transform.inv(reward)
            law = unwrap(law.base_dist)
        if type(law) is not dist.Normal or any(jnp.ndim(part) > 1 for part in (law.loc, law.scale, reward)):
            return None
        parts = {"loc": law.loc, "scale": law.scale, "reward": reward}
        return {name: self._unless_stray(self.per_row(part)) for name, part in parts.items()}

    def declared_value(self) -> Array:
        """The actions' expected rewards, in whatever shape the model gives them."""
        if "mean_reward" in self.sites:
            return self.sites["mean_reward"]["value"]
        return stabilised(self.likelihood).mean

    def value(self) -> Array:
        return self._unless_stray(self.per_row(self.declared_value()))

    def log_likelihood(self, reward: Array, law: dist.Distribution | None = None) -> Array:
        """Under the reward's distribution, or under `law` in its place."""
        reward = reward.astype(int) if is_discrete(self.likelihood) else reward
        scale = self.sites["reward"]["scale"]
        found = (self.likelihood if law is None else law).log_prob(reward)
        return self._unless_stray(found * (1.0 if scale is None else scale))

    def reward_bounds(self) -> tuple[Array, Array]:
        """The ends of each row's support."""
        if self.outcomes:
            return self.per_row(-jnp.inf), self.per_row(jnp.inf)
        support = self.likelihood.support
        support = getattr(support, "base_constraint", support)
        if isinstance(support, type(dist.constraints.boolean)):
            return self.per_row(0), self.per_row(1)
        low, high = getattr(support, "lower_bound", -jnp.inf), getattr(support, "upper_bound", jnp.inf)
        if self.likelihood.event_shape:  # each entry may have ends of its own
            low, high = jnp.min(jnp.asarray(low)), jnp.max(jnp.asarray(high))
        return self.per_row(low), self.per_row(high)

    def is_possible(self, reward: Array) -> Array:
        """With its checks off, NumPyro gives a finite density outside the support."""
        return self.likelihood.support(reward).reshape(self.num_rows, -1).all(1)


def normal_terms(run: Execution, reward: Any = 1.0) -> dict[str, Array]:
    """`as_normal` of one reward, for a model that is proved to have such a form."""
    found = run.as_normal(jnp.reshape(reward, 1))
    assert found is not None
    return found
