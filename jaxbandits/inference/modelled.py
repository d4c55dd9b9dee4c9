"""What all posteriors of a NumPyro model have in common."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._core.task import Support
from .._numerics.compiled import Compiled
from .._numerics.rounding import is_blurred
from .._programs.program import Program
from .._programs.validate import check_indices, validate
from .posterior import Posterior


class ModelledPosterior(Posterior):
    """It keeps the trace that it was made with, whatever becomes of the function."""

    if TYPE_CHECKING:

        @property
        def program(self) -> Program: ...

    else:
        program: eqx.AbstractVar[Program]

    @property
    def num_arms(self) -> int | None:
        return self.program.num_arms

    @property
    def num_features(self) -> int | None:
        return self.program.num_features

    @property
    def uses_arm(self) -> bool:
        return self.program.structure.uses_arm

    @property
    def independent(self) -> bool:
        return self.program.structure.coupling is None

    def support(self) -> Support:
        return validate(self.program)

    @property
    def _declares_value(self) -> bool:
        return self.program.structure.declares_value

    @property
    def _feature_names(self) -> tuple[Any, ...] | None:
        return self.program.feature_names

    def _with_feature_names(self, names: tuple[Any, ...] | None) -> Self:
        if names == self._feature_names:
            return self
        named = dataclasses.replace(self.program, feature_names=names)
        return eqx.tree_at(lambda posterior: posterior.program, self, named)

    def _check_features(self, arm: Any, x: Any) -> None:
        check_indices(self.program, arm, x)

    def _is_blurred(self, row: Any) -> bool:
        binary = self.program.structure.is_binary and not self.program.structure.declares_value  # rounded by under 1e-7
        return not binary and bool(_is_blurred(self, row))


@Compiled
def _is_blurred(posterior: ModelledPosterior, row: Array | None) -> Array:
    x = None if row is None else jnp.tile(row, (posterior.num_arms or 1, 1))
    structure, sd = posterior.program.structure, jnp.sqrt(posterior.spread(jnp.int32(0), x)[0])
    steps = 4 if structure.declares_value and not structure.value.affine else 1  # a formula's steps each round
    return is_blurred(posterior.expected(x), sd / steps).any()
