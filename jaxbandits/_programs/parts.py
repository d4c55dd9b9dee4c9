"""A part of a model, as a model of its own: one block of its latents, or all of it given some discrete latents.

A part replays the whole model's recording, so every proof and every engine applies to it.
"""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._numerics.compiled import remembered
from .._numerics.shapes import shapes_of
from .execute import Execution, Latents, Site, blank
from .graph import Values
from .laws import unwrap
from .model import Model
from .program import Pinned, Program, proof_of
from .recording import Replayable
from .stable import stabilised
from .structure import trace_structure


class Cut(NamedTuple):
    """What a part keeps."""

    latents: tuple[str, ...]
    outcomes: tuple[str, ...]
    alone: bool = False  # whether its one outcome is taken for its reward, in every row
    parents: tuple[str, ...] = ()  # the outcomes that such a reward uses, which follow the features in `x`
    valued: bool = True  # whether it keeps the model's value, or has 0 for that
    given: tuple[str, ...] = ()  # latents that are taken for hyperparameters
    tilts: tuple[str, ...] = ()  # those of them whose prior uses a kept latent, and so changes its density


def log_chance(site: Site) -> Array:
    """Of each entry of a discrete latent."""
    law = unwrap(site["fn"])
    return jnp.where(law.support(site["value"]), stabilised(law).log_prob(site["value"]), -jnp.inf)


class _View:
    def __init__(self, whole: Replayable, cut: Cut, num_features: int | None) -> None:
        self._whole, self._cut, self._width = whole, cut, num_features
        self.num_rows, self.num_enclosed, self.graph = whole.num_rows, whole.num_enclosed, whole.graph
        self.digest = hashlib.sha256(whole.digest + repr(cut).encode()).digest()
        self.latents = {name: whole.latents[name] for name in cut.latents}
        self.layout = {} if cut.alone else whole.layout
        self.reward_shape = whole.layout[cut.outcomes[0]] if cut.alone else whole.reward_shape

    def start(self, arrays: Mapping[str, Any], arm: Array, x: Array | None, reward: Any = None) -> Values:
        cut, layout = self._cut, self._whole.layout
        if cut.alone:
            outcomes, start = {name: jnp.ones((1, *shape)) for name, shape in layout.items()}, self._width or 0
            for name in cut.parents:
                size = math.prod(layout[name])
                outcomes[name], start = cast(Array, x)[:, start : start + size].reshape(1, *layout[name]), start + size
            if x is not None and cut.parents:
                x = x[:, : self._width] if self._width else None
            reward = outcomes if reward is None else outcomes | {cut.outcomes[0]: reward}
        return self._whole.start(arrays, arm, x, reward) | {f"given {n}": arrays[f"given {n}"] for n in cut.given}

    def replay(self, values: Values, latents: Latents | Callable[[Site], Array]) -> Execution:
        cut = self._cut

        def choose(site: Site) -> Array:
            if (name := site["name"]) in cut.latents:
                return latents(site) if callable(latents) else latents[name]
            return values[f"given {name}"] if name in cut.given else blank(site)

        run = self._whole.replay(values, choose)
        dropped = run.latents.keys() - cut.latents
        sites = {name: site for name, site in run.sites.items() if name not in dropped}
        sites |= {name: run.sites[name] | {"type": "tilt", "latent": False} for name in cut.tilts}
        if not cut.valued:
            sites["mean_reward"] = sites["mean_reward"] | {"value": jnp.zeros(1)}
        run = dataclasses.replace(run, sites=sites, outcomes=cut.outcomes)
        return run.of_outcome(cut.outcomes[0]) if cut.alone else run

    def family(self, name: str) -> type:
        return self._whole.family(name)

    def strays(self, values: Values, varying: bool) -> Array | None:
        return self._whole.strays(values, varying)


class _PinnedPart(Pinned):
    is_part = True
    origin: tuple[Pinned, Cut]

    def __reduce__(self) -> tuple[Any, ...]:
        return _pinned_part, (*self.origin, self.shapes)


def _pinned_part(whole: Pinned, cut: Cut, arrays: dict[str, Any]) -> Pinned:
    def made() -> Pinned:
        (num_arms, width), row = whole.sizes, whole.proof.row
        wider = (width or 0) + sum(math.prod(row.layout[name]) for name in cut.parents) or None
        model = Model._of(whole.__wrapped__, arrays, whole.constants)
        proof = proof_of(model, _View(row, cut, width), num_arms, wider, whole=False)
        part = _PinnedPart(model, num_arms, wider, (whole, cut), proof)
        part.origin = whole, cut
        return part

    return remembered((_PinnedPart, whole, cut), made)


def part_of(program: Program, cut: Cut, given: Latents | None = None) -> Program:
    """`given` has the values of the cut's given latents, which default to 1."""
    shapes = {name: program.structure.latents[name].shape for name in cut.given}
    values: Any = given or {name: np.ones(shape, jnp.result_type(int)) for name, shape in shapes.items()}
    arrays = dict(sorted((program.model.arrays | {f"given {name}": values[name] for name in cut.given}).items()))
    fn = _pinned_part(cast(Pinned, program.model.fn), cut, arrays)
    return Program(Model._of(fn, arrays, program.model.constants), *fn.sizes)


def blocks_of(program: Program) -> tuple[Cut, ...]:
    """The groups of outcomes that share no latent, with their latents; or none, where that simplifies nothing."""
    structure = program.structure
    if not structure.outcomes or structure.oddity:
        return ()
    sites = [*(outcome.site for outcome in structure.outcomes.values()), *structure.latents.values()]
    groups: list[set[str]] = []
    for site in sites:
        own = {site.name, *site.log_prob.latents}
        groups = [group for group in groups if not group & own] + [own.union(*(g for g in groups if g & own))]
    unseen = set().union(*(group for group in groups if not group & structure.outcomes.keys()))
    cuts: list[Cut] = []
    for name, outcome in structure.outcomes.items():
        if any(name in cut.outcomes for cut in cuts):
            continue
        group = next(group for group in groups if name in group) | (set() if cuts else unseen)
        latents, outcomes = (tuple(n for n in names if n in group) for names in (structure.latents, structure.outcomes))
        cut = Cut(latents, outcomes, valued=structure.value.latents <= group)
        alone = cut._replace(alone=True, parents=outcome.parents)
        # Only a closed form takes a vector for its reward.
        single = len(outcomes) == 1 and (not outcome.site.shape or part_of(program, alone).proof.form is not None)
        cuts.append(alone if single else cut)
    return tuple(cuts) if len(cuts) > 1 or cuts[0].alone else ()


def is_affine_in(program: Program, latents: tuple[str, ...]) -> bool:
    """Whether an action's value is affine in these latents, given the others."""

    def proved() -> bool:
        shapes = shapes_of(program.model)
        others = frozenset(program.structure.latents.keys() - latents)
        with jax.core.eval_context():
            given = trace_structure(shapes, program.proof.row, program.num_arms, program.num_features, given=others)
        return given.value.affine

    return remembered((is_affine_in, program.model.fn, latents), proved)
