"""The combinations of a model's discrete latents, over which its posterior is a mixture."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .execute import Latents, blank
from .model import ModelError
from .parts import Cut, log_chance, part_of
from .program import Program


class Enumeration(NamedTuple):
    """Where it is `by_arm`, each arm has weights of its own, and a combination gives every arm the same values."""

    cut: Cut
    by_arm: bool
    count: int  # type: ignore[assignment]

    def table(self, program: Program) -> dict[str, np.ndarray]:
        """Each given latent in every combination, on a first axis."""
        shapes = {name: _own_shape(program, name, self.by_arm) for name in self.cut.given}
        sites = program.structure.latents
        entries = [sites[name].values or () for name, shape in shapes.items() for _ in range(math.prod(shape))]
        digits = np.array(list(itertools.product(*entries)), jnp.result_type(int))
        columns = np.split(digits, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=1)
        return {
            name: np.broadcast_to(own.reshape(self.count, *shape), (self.count, *sites[name].shape))
            for (name, shape), own in zip(shapes.items(), columns, strict=True)
        }

    def log_prior(self, program: Program, given: Latents) -> Float[Array, "B"]:
        """Of one combination, for each arm or for all. A tilt is left to the engine that holds what it depends on."""
        sites = program.run_without_data(lambda site: given.get(site["name"], blank(site))).sites
        total = jnp.zeros(program.num_blocks if self.by_arm else 1)
        for name in [name for name in self.cut.given if name not in self.cut.tilts]:
            terms = log_chance(sites[name])
            terms = jnp.moveaxis(terms, program.structure.arm_axes[name], 0) if self.by_arm else terms
            total += terms.reshape(len(total), -1).sum(1)
        return total


def _own_shape(program: Program, name: str, by_arm: bool) -> tuple[int, ...]:
    shape, arm_axis = program.structure.latents[name].shape, program.structure.arm_axes[name] if by_arm else None
    return tuple(1 if axis == arm_axis else size for axis, size in enumerate(shape))


def enumeration_of(program: Program) -> Enumeration:
    """The latents to sum over first: each arm's, if the arms are independent; or those that make them so; or all."""
    structure = program.structure
    discrete = tuple(name for name, site in structure.latents.items() if site.discrete)
    if structure.prior_oddity:
        raise ModelError(
            f"The discrete latents of the model {program.model.name} cannot be summed out, because "
            f"{structure.prior_oddity}; use only priors."
        )
    for name in discrete:
        if structure.latents[name].values is None:
            raise ModelError(
                f"In the model {program.model.name}, the latent `{name}` is discrete, and its values are not a finite "
                "range written with plain numbers; use a Categorical prior over the values that matter."
            )

    def given(names: tuple[str, ...], by_arm: bool) -> Enumeration:
        tilts = tuple(name for name in names if not structure.latents[name].log_prob.latents <= set(names))
        kept = tuple(name for name in structure.latents if name not in names)
        sizes = {name: math.prod(_own_shape(program, name, by_arm and not tilts)) for name in names}
        count = math.prod(len(structure.latents[name].values or ()) ** min(sizes[name], 10_000) for name in names)
        return Enumeration(Cut(kept, tuple(structure.outcomes), given=names, tilts=tilts), by_arm and not tilts, count)

    shared = tuple(name for name in discrete if name not in structure.arm_axes)
    if structure.coupling and shared and shared != discrete:
        first = given(shared, False)
        if part_of(program, first.cut).structure.coupling is None:
            return first
    return given(discrete, structure.coupling is None)
