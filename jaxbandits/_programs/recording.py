"""The only place where a model's function runs. Everything afterwards replays what was recorded here."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpyro
from jax import lax
from jaxtyping import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from .._numerics.shapes import shapes_of
from .execute import Execution, Latents, Site, blank
from .graph import Graph, Values, as_type_of, trace
from .indices import strays
from .laws import digest_of, family_of, frozen, put_together, take_apart, unmasked
from .model import Model, ModelError
from .networks import STATELESS, is_state, is_weights

_handlers_lock = threading.RLock()


@contextlib.contextmanager
def own_handlers() -> Iterator[None]:
    """NumPyro has one stack of handlers for all threads. GPUs multiply in TF32 unless told otherwise."""
    with _handlers_lock, handlers.block(), jax.default_matmul_precision("highest"):
        yield


class Outcome(NamedTuple):
    """An argument that a model observes."""

    shape: tuple[int, ...]  # in one row
    whole: bool  # whether the function is given it as ints


class Replayable(Protocol):
    """A `Recording`, which explains the members, or a part of one."""

    num_rows: int
    num_enclosed: int
    graph: Graph
    digest: bytes
    latents: dict[str, Any]
    layout: dict[str, tuple[int, ...]]
    reward_shape: tuple[int, ...]

    def start(self, arrays: Mapping[str, Any], arm: Array, x: Array | None, reward: Any = None) -> Values: ...
    def replay(self, values: Values, latents: Latents | Callable[[Site], Array]) -> Execution: ...
    def family(self, name: str) -> type: ...
    def strays(self, values: Values, varying: bool) -> Array | None: ...


class Fill(Messenger):
    """Give each latent site a variable of its own, which a replay sets."""

    asked_for_key = False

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
        if is_state(site):
            raise ModelError(f"`{site['name']}` is mutable; {STATELESS}")
        self.asked_for_key |= site["type"] == "prng_key"
        if site["type"] == "sample" and site["value"] is None:
            site["value"], site["latent"] = lax.optimization_barrier(blank(site)), True

    def postprocess_message(self, site: Site) -> None:
        self.asked_for_key &= not is_weights(site)  # a network's wrapper asks for one, and does without


def _essentials(site: Site, num_rows: int, layout: Mapping[str, tuple[int, ...]]) -> Site:
    kept = {"name": site["name"], "type": site["type"]}
    if site["type"] != "sample":
        return kept | ({"value": site["value"]} if site["name"] in ("mean_reward", "reward") else {})
    shape = (num_rows,) if site["name"] == "reward" else jnp.shape(site["value"])
    if site["name"] in layout:
        law, kept["mask"] = unmasked(site["fn"])
        site, shape = site | {"fn": law}, (num_rows, *layout[site["name"]])
    return kept | {
        "fn": frozen(site, shape, sampled=num_rows == 1),
        "kwargs": {"sample_shape": tuple(site["kwargs"].get("sample_shape", ()))},
        **{name: site.get(name) for name in ("value", "scale", "is_observed", "latent")},
    }


class Recording:
    """A model's function, as it was when it was traced on some number of rows.

    Attributes:
        graph: From the hyperparameters and the rows to every traced array of the sites.
        latents: The variable that stands for each latent site's value.
        digest: Equal for two recordings that compute the same.
        layout: The shape of each outcome in a row, in the model's order. It is empty where a row has one number.
        reward_shape: That of a row's reward, where it has no outcomes.
    """

    reward_shape: tuple[int, ...] = ()

    def __init__(
        self,
        model: Model,
        num_arms: int | None,
        num_features: int | None,
        num_rows: int,
        check: Callable[[Execution], None],
        enclosed: dict[str, Array],
        outcomes: Mapping[str, Outcome],
    ) -> None:
        """Any traced values that the function encloses go into `enclosed`. A replay takes them as hyperparameters."""
        self.num_rows, self.outcomes = num_rows, outcomes
        self.layout = {name: outcome.shape for name, outcome in outcomes.items()}
        self.sites: dict[str, Site] = {}

        def run(model: Model, arm: Array, x: Array | None, reward: Any) -> list[Array]:
            observed = {name: reward[name].astype(int) if own.whole else reward[name] for name, own in outcomes.items()}
            with own_handlers():
                with numpyro.validation_enabled(False), Fill(), handlers.trace() as sites:
                    model(arm=arm, x=x, num_arms=num_arms, **(observed or {"reward": reward}))
                check(Execution(sites, num_rows, outcomes=tuple(outcomes)))
                arrays: list[Array] = []
                for name, site in sites.items():
                    self.sites[name] = take_apart(_essentials(site, num_rows, self.layout), arrays)
            return arrays

        shapes = shapes_of(model)
        self.graph, outer = trace(run, shapes, *row_shapes(self, num_features))
        self._hyperparameters = sorted(model.arrays)
        self._enclosed = [f"enclosed {number}" for number in range(len(outer))]
        outputs, self.num_enclosed = self.graph.outputs, len(outer)
        self.latents = {name: outputs[site["value"].place] for name, site in self.sites.items() if site.get("latent")}
        self.digest = hashlib.sha256(self.graph.digest + digest_of((self.sites, self._hyperparameters))).digest()
        first = len(self._hyperparameters)
        self.x = None if num_features is None else self.graph.inputs[first + 1]
        self._outcomes = self.graph.inputs[first + 1 + (self.x is not None) :][: len(outcomes)]
        enclosed.update(zip(self._enclosed, outer, strict=True))

    def start(self, arrays: Mapping[str, Any], arm: Array, x: Array | None, reward: Any = None) -> Values:
        if reward is None:
            reward = jax.tree.map(lambda like: jnp.ones(like.shape), row_shapes(self, None)[2])
        rows = [arm, *([] if self.x is None else [x]), *jax.tree.leaves(reward)]
        own, enclosed = ([arrays[name] for name in names] for names in (self._hyperparameters, self._enclosed))
        return self.graph.start([*own, *rows, *enclosed])

    def replay(self, values: Values, latents: Latents | Callable[[Site], Array]) -> Execution:
        """Go on from `start`, with latents given by name or by a rule."""
        choose = latents if callable(latents) else lambda site: latents[site["name"]]

        def array_at(place: int) -> Array:
            return jnp.asarray(self.graph.evaluate(values, [self.graph.outputs[place]])[0])

        sites = {}
        for name, pattern in self.sites.items():
            if (var := self.latents.get(name)) is None:
                sites[name] = put_together(pattern, array_at)
            else:
                site = sites[name] = put_together(pattern | {"value": None}, array_at)
                site["value"] = values[var] = as_type_of(var, choose(site))
        self.graph.run_effects(values)
        masks = {name: sites[name]["mask"] for name in self.layout}
        return Execution(sites, self.num_rows, outcomes=tuple(self.layout), masks=masks)

    def family(self, name: str) -> type:
        """The class of a site's distribution."""
        return family_of(put_together(self.sites[name]["fn"], lambda place: None))

    def strays(self, values: Values, varying: bool) -> Array | None:
        """Whether a replay read past an end, at an index that does or does not vary with anything but the arm."""
        moving = [*self.latents.values(), *([] if self.x is None else [self.x]), *self._outcomes]
        return strays(self.graph, values, moving, varying)


def row_shapes(recording: Replayable, num_features: int | None) -> tuple[Any, Any, Any]:
    """Of the arms, the features and the rewards that it takes."""

    def reals(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((recording.num_rows, *shape), jnp.result_type(float))

    reward = {name: reals(*shape) for name, shape in recording.layout.items()} or reals(*recording.reward_shape)
    x = None if num_features is None else reals(num_features)
    return jax.ShapeDtypeStruct((recording.num_rows,), jnp.int32), x, reward
