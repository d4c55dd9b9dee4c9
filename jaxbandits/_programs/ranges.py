"""The values that a hyperparameter may take, found by trying some in the model."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from .._numerics.compiled import Compiled
from .model import Model
from .program import Program
from .validate import checked_parameters, typical_latents


def with_values(program: Program, values: Mapping[str, Any]) -> Program:
    """The same trace, with other values for some hyperparameters."""
    model = Model._of(program.model.fn, program.model.arrays | dict(values), program.model.constants)
    return Program(model, program.num_arms, program.num_features)


def is_valid(program: Program) -> Bool[Array, ""]:
    """Whether the distributions' parameters are, leaving out those that use the row's features or outcomes."""
    structure, prior = program.structure, typical_latents(program)
    latents = {name: site["value"] for name, site in prior.latents.items()}
    observed = {name: outcome.site for name, outcome in structure.outcomes.items()} or {"reward": structure.reward}

    def at(arm: Array) -> Array:
        sites, found = program.run(latents, arm, jnp.ones(program.num_features or 0)).sites, [jnp.bool_(True)]
        for name, site in (structure.latents | observed).items():
            for parameter, (_, valid) in checked_parameters(sites[name]).items():
                if not site.parameters[parameter].uses_row:
                    found.append(valid.all())
        return jnp.stack(found).all()

    return jax.vmap(at)(jnp.arange(program.num_arms or 1, dtype=jnp.int32)).all()


_is_valid = Compiled(is_valid)


def range_of(program: Program, name: str) -> str:
    """The name of one of NumPyro's constraints."""
    value = np.asarray(program.model.arrays[name], float)

    def allows(other: np.ndarray) -> bool:
        return bool(_is_valid(with_values(program, {name: np.asarray(other)})))

    if value.ndim and np.allclose(value.sum(-1), 1) and not allows(value / 2):
        return "simplex"
    if (value < 0).any() or allows(-1e-3 - value):
        return "real"
    return "positive" if (value > 1).any() or allows(1.001 + value) else "unit_interval"
