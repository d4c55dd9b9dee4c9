"""What one abstract pass through a model shows: its sites, what each depends on, and which arm owns what."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from .._core.checks import is_traced
from .curves import WHOLE_LINE
from .execute import Execution, Site, is_factor, parameters
from .labelling import Reading, read
from .labels import PULLED, REWARD, Label, input_label, latent_label
from .laws import can_sample, family_of, is_discrete, unwrap
from .model import Model
from .networks import is_weights
from .recording import Replayable, row_shapes

BERNOULLIS = (dist.BernoulliProbs, dist.BernoulliLogits)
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
    values: range | None = None  # those of a discrete latent, if their ends are written as plain numbers


@dataclass(frozen=True)
class OutcomeStructure:
    """One of several observed sites."""

    site: SiteStructure
    parents: tuple[str, ...]  # the outcomes that its distribution uses
    bounds: tuple[Label, Label]
    open_low: bool


@dataclass(frozen=True)
class Column:
    """An outcome that a row holds, which a part of a model may only read."""

    discrete: bool
    masked: bool  # whether a row may lack it
    mask: Label


class Outcomes:
    """Stands for the family of the reward, in a model that has outcomes."""


@dataclass(frozen=True)
class Structure:
    """A model, for one number of arms and of features."""

    latents: dict[str, SiteStructure]
    reward: SiteStructure  # or all the outcomes together
    outcomes: dict[str, OutcomeStructure]
    columns: dict[str, Column]
    tallied: Label | None  # of a reward that is computed from outcomes
    value: Label  # of an action's expected reward
    normal: dict[str, Label] | None  # see `Execution.as_normal`
    fixed_bounds: tuple[bool, bool]  # whether each end of the reward's support depends on the arm at most
    open_low: bool
    oddity: str | None  # something that changes the joint density, beyond priors and likelihood
    prior_oddity: str | None  # the same, leaving out a masked or scaled reward
    declares_value: bool  # whether it has a mean_reward
    arm_axes: dict[str, int]  # the sites of which a row uses only the pulled arm's part, with their arm axis
    unsampled: str | None  # a latent whose prior has no sampler
    undrawn: str | None  # likewise an observed site
    coupling: str | None  # why the arms are not independent

    @property
    def has_reward(self) -> bool:
        """Whether a row has a number for the tally."""
        return not self.outcomes or self.tallied is not None

    @property
    def is_binary(self) -> bool:
        return self.reward.family in BERNOULLIS and not self.reward.shape

    @property
    def uses_arm(self) -> bool:
        return "arm" in self.value.inputs


Placing = Callable[[Site, Array], Array]
# The same model, read with some latents made from other numbers, or held fixed. See `trace_structure`.
Reread = Callable[[Placing, frozenset[str]], Structure]


def trace_structure(
    model: Model,
    row: Replayable,
    num_arms: int | None,
    num_features: int | None,
    place: Placing | None = None,
    given: frozenset[str] = frozenset(),
    check: Callable[..., None] | None = None,
) -> Structure:
    """Describe the model.

    Args:
        place: Gives a site's value from an array of its shape, which the labels then take for the latent.
        given: Latents that the labels take for inputs.
        check: `check_dependence`, for a model that must follow the convention.
    """
    one = {name: jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for name, var in row.latents.items()}
    reading, run = _label(model, row, num_arms, num_features, one, place, given)
    labels = reading.outputs

    def describe(name: str) -> SiteStructure:
        site = run.sites[name]
        family, discrete = family_of(site["fn"]), is_discrete(site["fn"])
        if name not in one:
            shape = row.layout.get(name, row.reward_shape)
            return SiteStructure(name, family, shape, shape, discrete, *labels["sites"][name])
        shape, (given, log_prob) = one[name].shape, labels["sites"][name]
        free_shape, values = (shape, _values_of(site)) if discrete else (_free_shape(site, shape), None)
        return SiteStructure(name, family, shape, free_shape, discrete, given, log_prob, values)

    def outcome(site: SiteStructure) -> OutcomeStructure:
        parents = outcomes_among(site.log_prob.inputs, row.layout)
        return OutcomeStructure(site, parents, labels["ends"][site.name], _is_open_below(run.sites[site.name]["fn"]))

    latents = {name: describe(name) for name in run.latents if name not in given}
    outcomes, observed = {name: outcome(describe(name)) for name in run.outcomes}, run.outcomes or ("reward",)
    if outcomes:
        discrete = all(each.site.discrete for each in outcomes.values())
        reward = SiteStructure("reward", Outcomes, (), (), discrete, {}, labels["total"])
    else:
        reward = describe("reward")
    if check is not None:
        check(model, num_arms, reading, latents, reward, outcomes)
    arm_axes = _arm_axes(latents, reward.log_prob, labels["value"])
    others = {name: site for name, site in run.sites.items() if name not in (*observed, *row.layout)}
    prior_oddity = "it calls back to Python" if reading.calls_host else _oddity(others)
    tilts = (f"the prior of `{name}` depends on another latent" for name, s in others.items() if s["type"] == "tilt")
    oddity = prior_oddity or _oddity({name: run.sites[name] for name in observed}) or next(tilts, None)
    ends = zip(*(each.bounds for each in outcomes.values()), strict=True) if outcomes else zip(labels["bounds"])
    low, high = (not any(end.latents or "x" in end.inputs for end in side) for side in ends)
    coupling = oddity or _coupling(latents, arm_axes, num_arms)
    return Structure(
        latents=latents,
        reward=reward,
        outcomes=outcomes,
        columns={
            name: Column(is_discrete(run.sites[name]["fn"]), run.masks[name] is not True, labels["masks"][name])
            for name in row.layout
        },
        tallied=labels.get("tallied"),
        value=labels["value"],
        normal=labels["normal"],
        fixed_bounds=(low, high),
        open_low=not outcomes and _is_open_below(run.likelihood),
        oddity=oddity,
        prior_oddity=prior_oddity,
        declares_value="mean_reward" in others,
        arm_axes=arm_axes,
        unsampled=next((name for name, site in run.latents.items() if not can_sample(site["fn"])), None),
        undrawn=next((name for name in observed if not can_sample(run.sites[name]["fn"])), None),
        coupling=coupling,
    )


def _is_open_below(law: dist.Distribution) -> bool:
    support, constraints = getattr(law.support, "base_constraint", law.support), dist.constraints
    return isinstance(support, constraints.greater_than) and not isinstance(support, constraints.greater_than_eq)


def _values_of(site: Site) -> range | None:
    support = unwrap(site["fn"]).support
    if type(support) is type(dist.constraints.boolean):
        return range(2)
    if type(support) is not dist.constraints.integer_interval or is_traced(support.lower_bound, support.upper_bound):
        return None
    low, high = np.min(support.lower_bound), np.max(support.upper_bound)
    return range(int(low), int(high) + 1) if np.isfinite([low, high]).all() else None


def outcomes_among(inputs: frozenset[str], names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if f"outcome {name}" in inputs)


def _free_shape(site: Site, shape: tuple[int, ...]) -> tuple[int, ...]:
    support = unwrap(site["fn"]).support
    # Only a support with an event shape, such as a simplex, can have fewer degrees of freedom than entries.
    return tuple(dist.biject_to(support).inverse_shape(shape)) if support.event_dim else shape


def _label(
    model: Model,
    row: Replayable,
    num_arms: int | None,
    num_features: int | None,
    shapes: dict[str, Any],
    place: Placing | None,
    given: frozenset[str],
) -> tuple[Reading, Execution]:
    """Label everything that the proofs look at. Of the execution, only the static parts may be used."""
    runs = []

    def expose(model: Model, latents: dict[str, Any], arm: Any, x: Any, reward: Any, other: Any) -> dict[str, Any]:
        def choose(site: Site) -> Array:
            own = latents[site["name"]]
            return own if place is None else place(site, own)

        runs.append(run := row.replay(row.start(model.arrays, arm, x, reward), choose))
        sites = {n: (parameters(s), unwrap(s["fn"]).log_prob(s["value"])) for n, s in run.latents.items()}
        found = {"sites": sites, "value": run.value(), "bounds": run.reward_bounds()}
        if not run.outcomes:
            sites["reward"] = parameters(run.sites["reward"]), run.log_likelihood(reward)
            return found | {"observed": run.sites["reward"]["value"], "normal": run.as_normal(reward)}
        # An outcome's density is read at another value than the row's, to show what its distribution uses.
        each = {name: run.of_outcome(name) for name in run.outcomes}
        sites |= {name: (parameters(run.sites[name]), own.log_likelihood(other[name])) for name, own in each.items()}
        return found | {
            "normal": None,
            "total": sum(sites[name][1] for name in each),
            "observed": {name: run.sites[name]["value"] for name in each},
            "masks": {name: run.per_row(mask) for name, mask in run.masks.items()},
            "ends": {name: own.reward_bounds() for name, own in each.items()},
            "tallied": run.per_row(run.sites["reward"]["value"])
            if "reward" in run.sites.keys() - each.keys()
            else None,
        }

    def label_of(name: str) -> Label:
        if name in given:
            return input_label(f"latent {name}")
        span = WHOLE_LINE if place else _SPANS.get(row.family(name), WHOLE_LINE)
        return latent_label(name, shapes[name].shape, num_arms, span)

    labels = (
        [input_label(f"hyperparameter {name}") for name in sorted(model.arrays)],
        {name: label_of(name) for name in shapes},
        [input_label(name) for name in ("arm", "x") if name != "x" or num_features is not None],
        {name: replace(input_label(f"outcome {name}"), copy=REWARD) for name in row.layout} or input_label("reward"),
        dict.fromkeys(row.layout, input_label("reward")) or input_label("reward"),
    )
    data = row_shapes(row, num_features)
    return read(expose, (model, shapes, *data, data[2]), labels), runs[0]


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
