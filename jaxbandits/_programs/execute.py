"""Running a model at given latents, and reading its sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.primitives import Messenger

from .._numerics.bits import portable_key
from .model import Model, ModelError

Site = dict[str, Any]
Latents = Mapping[str, Array]


class _Fill(Messenger):
    """Give each latent site a value, so that running the model needs no random key."""

    def __init__(self, choose: Callable[[Site], Array]) -> None:
        super().__init__()
        self.choose, self.asked_for_key = choose, False

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        # It was given None, which NumPyro's own helpers accept.
        if self.asked_for_key and isinstance(error, TypeError):
            raise ModelError("it asks for a random key; draw all randomness with numpyro.sample") from error

    def process_message(self, site: Site) -> None:
        if site["type"] == "control_flow":
            raise ModelError(
                "it samples inside NumPyro's scan or cond; sample a vector, and use jnp.cumsum or lax.scan"
            )
        self.asked_for_key |= site["type"] == "prng_key"
        if site["type"] == "sample" and site["value"] is None:
            site["value"], site["latent"] = self.choose(site), True


def shape_of(site: Site) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"].get("sample_shape", ())))


def blank(site: Site) -> Array:
    """A stand-in value with the site's shape and type."""
    return jnp.ones(shape_of(site), int if is_discrete(site["fn"]) else float)


def drawn_with(key: PRNGKeyArray) -> Callable[[Site], Array]:
    """Choose each latent by a draw from its prior."""
    key = portable_key(key)

    def draw(site: Site) -> Array:
        nonlocal key
        key, own = jax.random.split(key)
        return site["fn"](rng_key=own, sample_shape=site["kwargs"].get("sample_shape", ()))

    return draw


def is_discrete(distribution: dist.Distribution) -> bool:
    try:
        return bool(distribution.support.is_discrete)
    except (AttributeError, NotImplementedError):
        return False


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution inside any `expand`, plate or `to_event`, which change no density."""
    while type(distribution) in (dist.ExpandedDistribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def parameters(site: Site) -> dict[str, Array]:
    """The parameters of a site's distribution, each broadcast over the site's batch."""
    base = unwrap(site["fn"])
    batch = shape_of(site)[: len(shape_of(site)) - len(base.event_shape)]
    found = {}
    for name, constraint in base.arg_constraints.items():
        # Lazy attributes, such as a covariance derived from its Cholesky factor, are not the user's.
        if isinstance(vars(base).get(name), jax.Array | np.ndarray | np.number | int | float):
            value = jnp.asarray(getattr(base, name), float)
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

    @property
    def latents(self) -> dict[str, Site]:
        return {name: site for name, site in self.sites.items() if site.get("latent")}

    @property
    def likelihood(self) -> dist.Distribution:
        return self.sites["reward"]["fn"]

    def per_row(self, value: Any) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, float), (self.num_rows,))

    def reward_parameter(self, name: str) -> Array:
        return self.per_row(getattr(unwrap(self.likelihood), name))

    def declared_value(self) -> Array:
        """The actions' expected rewards, in whatever shape the model gives them."""
        if "mean_reward" in self.sites:
            return self.sites["mean_reward"]["value"]
        return self.likelihood.mean

    def value(self) -> Array:
        return self.per_row(self.declared_value())

    def log_likelihood(self, reward: Array, law: dist.Distribution | None = None) -> Array:
        """Under the reward's distribution, or under `law` in its place."""
        reward = reward.astype(int) if is_discrete(self.likelihood) else reward
        scale = self.sites["reward"]["scale"]
        return (self.likelihood if law is None else law).log_prob(reward) * (1.0 if scale is None else scale)

    def reward_bounds(self) -> tuple[Array, Array]:
        """The ends of each row's support."""
        support = self.likelihood.support
        support = getattr(support, "base_constraint", support)
        if isinstance(support, type(dist.constraints.boolean)):
            return self.per_row(0), self.per_row(1)
        low, high = getattr(support, "lower_bound", -jnp.inf), getattr(support, "upper_bound", jnp.inf)
        return self.per_row(low), self.per_row(high)


def execute(
    model: Model,
    num_arms: int | None,
    latents: Latents | Callable[[Site], Array],
    arm: Array,
    x: Array | None,
    reward: Array | None = None,
) -> Execution:
    """Run the model on rows `arm[n]`, `x[n, d]` and `reward[n]`, with latents given by name or by a rule."""
    choose = latents if callable(latents) else lambda site: latents[site["name"]]
    reward = jnp.ones(arm.shape) if reward is None else reward
    # NumPyro's own checks do nothing under jit, and GPUs multiply in TF32 unless told otherwise.
    with (
        numpyro.validation_enabled(False),
        jax.default_matmul_precision("highest"),
        handlers.block(),
        _Fill(choose),
        handlers.trace() as sites,
    ):
        model(arm=arm, x=x, num_arms=num_arms, reward=reward)
    return Execution(sites, len(arm))


def execute_row(
    model: Model,
    num_arms: int | None,
    latents: Latents | Callable[[Site], Array],
    arm: Array,
    x: Array | None,
) -> Execution:
    """Run the model on the one row that the proofs are about: a scalar arm, and x[d]."""
    return execute(model, num_arms, latents, jnp.reshape(arm, 1), None if x is None else jnp.reshape(x, (1, -1)))
