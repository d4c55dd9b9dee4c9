"""Choosing an engine from what is proved about a model."""

import math

from jaxtyping import PRNGKeyArray

from .._programs.model import ModelError
from .._programs.program import Program
from .engine import Engine
from .exact import Exact
from .posterior import Posterior

_MAX_GRID_DIMENSIONS = 2


def suited_engine(program: Program) -> tuple[str, str]:
    """The name of the engine that suits a model, and the reason."""
    proof, structure = program.proof, program.structure
    if proof.form is not None:
        return "exact", f"The model is conjugate: {proof.form.name}."
    blocked = f"Conjugacy is not proved: {proof.obstacle}."
    if structure.coupling:
        return "smc", f"{blocked} Nor is the arms' independence: {structure.coupling}."
    if discrete := [site.name for site in structure.latents.values() if site.discrete]:
        return "smc", f"{blocked} The arms are independent, but `{discrete[0]}` is discrete."
    count = sum(math.prod(site.shape) for site in structure.latents.values()) // (program.num_arms or 1)
    engine = "grid" if count <= _MAX_GRID_DIMENSIONS else "smc"
    return engine, f"{blocked} The arms are independent, with {count} parameter{'s' * (count > 1)} each."


class Auto(Engine):
    """The engine that `jb.explain` names. This is what `inference=None` means."""

    def check(self, program: Program) -> None:
        name, _ = suited_engine(program)
        if name != "exact":
            raise ModelError(
                f"The model {program.model.name} is not conjugate ({program.proof.obstacle}), and this version "
                f"has no {name} engine; use a conjugate form, such as one in jb.models."
            )

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        self.check(program)
        return Exact().prior(program, key)
