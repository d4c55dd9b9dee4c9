"""What one abstract pass through a model shows: its sites, what each depends on, and which arm owns what."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpyro.distributions as dist
from jaxtyping import Array

from .curves import WHOLE_LINE
from .execute import Execution, Site, is_factor, parameters
from .labels import BOOLEAN_REWARD, PULLED, REWARD, WHOLE_REWARD, Label, Reading, input_label, latent_label, read
from .laws import can_sample, family_of, is_discrete, unwrap
from .model import Model, ModelError
from .networks import is_weights
from .recording import Recording, row_shapes

DATA = frozenset({"arm", "x", "reward"})
_BERNOULLIS = (dist.BernoulliProbs, dist.BernoulliLogits)
_SPANS = {dist.Beta: (0.0, 1.0), dist.Gamma: (0.0, math.inf), dist.Exponential: (0.0, math.inf)}


@dataclass(frozen=True)
class SiteStructure:
    """One sample site."""

    name: str
    family: type  # the distribution's exact class, inside any plate
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]  # of the unconstrained numbers that a continuous latent is made from
    discrete: bool
    parameters: dict[str, Label]
    log_prob: Label  # a latent's has its batch shape; the reward's is of one row


@dataclass(frozen=True)
class Structure:
    """A model, for one number of arms and of features."""

    latents: dict[str, SiteStructure]
    reward: SiteStructure
    value: Label  # of an action's expected reward
    normal: dict[str, Label] | None  # see `Execution.as_normal`
    fixed_bounds: tuple[bool, bool]  # whether each end of the reward's support depends on the arm at most
    open_low: bool
    oddity: str | None  # something that changes the joint density, beyond priors and likelihood
    prior_oddity: str | None  # the same, leaving out a masked or scaled reward
    declares_value: bool  # whether it has a mean_reward
    arm_axes: dict[str, int]  # the sites of which a row uses only the pulled arm's part, with their arm axis
    unsampled: str | None  # a latent whose prior has no sampler
    coupling: str | None  # why the arms are not independent

    @property
    def is_binary(self) -> bool:
        return self.reward.family in _BERNOULLIS

    @property
    def uses_arm(self) -> bool:
        return "arm" in self.value.inputs


Placing = Callable[[Site, Array], Array]
# The same model, read with some latents made from other numbers, or held fixed. See `trace_structure`.
Reread = Callable[[Placing, frozenset[str]], Structure]


def trace_structure(
    model: Model,
    row: Recording,
    num_arms: int | None,
    num_features: int | None,
    place: Placing | None = None,
    given: frozenset[str] = frozenset(),
) -> Structure:
    """Check the convention as far as dependence shows it, and describe the model.

    Args:
        place: Gives a site's value from an array of its shape, which the labels then take for the latent.
        given: Latents that the labels take for inputs.
    """
    one = {name: jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for name, var in row.latents.items()}
    reading, run = _label(model, row, num_arms, num_features, one, place, given)
    labels = reading.outputs

    def describe(name: str) -> SiteStructure:
        site = run.sites[name]
        family, shape = family_of(site["fn"]), one[name].shape if name in one else ()
        discrete = is_discrete(site["fn"])
        free_shape = shape if discrete or name == "reward" else _free_shape(site, shape)
        return SiteStructure(name, family, shape, free_shape, discrete, *labels["sites"][name])

    latents, reward = {name: describe(name) for name in run.latents if name not in given}, describe("reward")
    if place is None:
        _check_dependence(model, num_arms, reading, latents, reward)
    arm_axes = _arm_axes(latents, reward.log_prob, labels["value"])
    others = {name: site for name, site in run.sites.items() if name != "reward"}
    prior_oddity = "it calls back to Python" if reading.calls_host else _oddity(others)
    oddity = prior_oddity or _oddity({"reward": run.sites["reward"]})
    low, high = (not end.latents and "x" not in end.inputs for end in labels["bounds"])
    support = getattr(run.likelihood.support, "base_constraint", run.likelihood.support)
    constraints = dist.constraints
    open_low = isinstance(support, constraints.greater_than) and not isinstance(support, constraints.greater_than_eq)
    coupling = oddity or _coupling(latents, arm_axes, num_arms)
    return Structure(
        latents=latents,
        reward=reward,
        value=labels["value"],
        normal=labels["normal"],
        fixed_bounds=(low, high),
        open_low=open_low,
        oddity=oddity,
        prior_oddity=prior_oddity,
        declares_value="mean_reward" in others,
        arm_axes=arm_axes,
        unsampled=next((name for name, site in run.latents.items() if not can_sample(site["fn"])), None),
        coupling=coupling,
    )


def _free_shape(site: Site, shape: tuple[int, ...]) -> tuple[int, ...]:
    support = unwrap(site["fn"]).support
    # Only a support with an event shape, such as a simplex, can have fewer degrees of freedom than entries.
    return tuple(dist.biject_to(support).inverse_shape(shape)) if support.event_dim else shape


def _label(
    model: Model,
    row: Recording,
    num_arms: int | None,
    num_features: int | None,
    shapes: dict[str, Any],
    place: Placing | None,
    given: frozenset[str],
) -> tuple[Reading, Execution]:
    """Label everything that the proofs look at. Of the execution, only the static parts may be used."""
    runs = []

    def expose(model: Model, latents: dict[str, Any], arm: Any, x: Any, reward: Any) -> dict[str, Any]:
        def choose(site: Site) -> Array:
            own = latents[site["name"]]
            return own if place is None else place(site, own)

        runs.append(run := row.replay(row.start(model.arrays, arm, x, reward), choose))
        sites = {n: (parameters(s), unwrap(s["fn"]).log_prob(s["value"])) for n, s in run.latents.items()}
        sites["reward"] = parameters(run.sites["reward"]), run.log_likelihood(reward)
        found = {"observed": run.sites["reward"]["value"], "normal": run.as_normal(reward)}
        return found | {"sites": sites, "value": run.value(), "bounds": run.reward_bounds()}

    def label_of(name: str) -> Label:
        if name in given:
            return input_label(f"latent {name}")
        span = WHOLE_LINE if place else _SPANS.get(row.family(name), WHOLE_LINE)
        return latent_label(name, shapes[name].shape, num_arms, span)

    labels = (
        [input_label(f"hyperparameter {name}") for name in sorted(model.arrays)],
        {name: label_of(name) for name in shapes},
        [input_label(name) for name in ("arm", "x", "reward") if name != "x" or num_features is not None],
    )
    return read(expose, (model, shapes, *row_shapes(1, num_features)), labels), runs[0]


def _check_dependence(
    model: Model,
    num_arms: int | None,
    reading: Reading,
    latents: dict[str, SiteStructure],
    reward: SiteStructure,
) -> None:
    def refuse(problem: str) -> ModelError:
        return ModelError(f"The model {model.name} breaks the convention: {problem}.")

    value, observed = reading.outputs["value"], reading.outputs["observed"]
    binary = reward.family in _BERNOULLIS
    if observed.copy not in (REWARD, *[WHOLE_REWARD] * reward.discrete, *[BOOLEAN_REWARD] * binary):
        raise refuse(
            "it observes something other than `reward` itself; write obs=reward, and transform the distribution"
        )
    for site in latents.values():
        if used := sorted(site.log_prob.inputs & DATA):
            raise refuse(f"the prior of `{site.name}` depends on `{used[0]}`; a prior must not look at the data")
    if any("reward" in label.inputs for label in (value, *reward.parameters.values())):
        raise refuse("the reward's distribution depends on the reward itself; use `reward` only as obs=reward")
    if num_arms is not None and reading.shortest_arm_axis < num_arms:
        raise refuse(
            f"it indexes an array of length {reading.shortest_arm_axis} by arm, but there are {num_arms} arms; "
            "size it with `num_arms`"
        )
    if not value.latents:
        raise refuse(
            f"the mean of its {reward.family.__name__} reward is undefined or uses no latent; "
            'give an action\'s value with numpyro.deterministic("mean_reward", ...)'
        )
    if not value.inputs & DATA and num_arms != 1:
        raise refuse("its expected reward depends on neither `arm` nor `x`, so every action would tie; use one of them")


def _oddity(sites: dict[str, Site]) -> str | None:
    for name, site in sites.items():
        if site["type"] in ("param", "mutable") and not is_weights(site):
            return f"`{name}` is a numpyro.{site['type']}, which has no prior"
        if site["type"] != "sample":
            continue
        if is_factor(site):
            return f"the factor `{name}` changes the density"
        if site["scale"] is not None:
            return f"the density of `{name}` is scaled"
        if family_of(site["fn"]) is dist.MaskedDistribution:
            return f"`{name}` is masked"
        if not site["is_observed"] and not site.get("latent"):
            return f"`{name}` is given a fixed value"
    return None


def _arm_axes(latents: dict[str, SiteStructure], *uses: Label) -> dict[str, int]:
    """For each site that has one, an axis of which a row uses only the pulled arm's entry."""
    axes = {}
    for name, site in latents.items():
        candidates = [axis for owner, axis in site.log_prob.owners if owner == name]
        for axis in sorted(candidates):
            if all(use.owners.get((name, axis), PULLED) == PULLED for use in uses):
                axes[name] = axis
                break
    return axes


def _coupling(latents: dict[str, SiteStructure], arm_axes: dict[str, int], num_arms: int | None) -> str | None:
    for name, site in latents.items():
        if site.shape and num_arms is not None and num_arms not in site.shape:
            return f"`{name}` has shape {list(site.shape)}, with no axis for the {num_arms} arms"
        if name not in arm_axes:
            return f"a row may use more of `{name}` than the pulled arm's part"
    for name, site in latents.items():
        owners = {site.log_prob.owners.get((other, arm_axes[other])) for other in site.log_prob.latents}
        if owners != {arm_axes[name]}:
            return f"the prior of `{name}` may tie the arms together"
    return None
