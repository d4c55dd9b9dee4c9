"""A model together with what is proved about it. The proof is made once for each set of shapes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._checks import whole_number
from .conjugacy import GaussianForm, NotConjugate, ScalarForm, prove
from .execute import Execution, Latents, Site, execute_row
from .model import Model, ModelError, as_model
from .structure import Structure, trace_structure

MAX_ARMS = 10_000_000


@dataclass(frozen=True, eq=False)
class Proof:
    """What holds for every value of the hyperparameters. Exactly one of `form` and `obstacle` is set."""

    structure: Structure
    form: ScalarForm | GaussianForm | None
    obstacle: str | None


class Program(eqx.Module):
    """A model, for a given number of arms and of features."""

    model: Model
    num_arms: int | None = eqx.field(static=True)  # None where the model takes neither `arm` nor `num_arms`
    num_features: int | None = eqx.field(static=True)  # None where it takes no `x`
    proof: Proof = eqx.field(static=True, repr=False)

    @property
    def structure(self) -> Structure:
        return self.proof.structure

    def run(self, latents: Latents | Callable[[Site], Array], arm: Array, x: Array | None) -> Execution:
        """Run the model on one row."""
        return execute_row(self.model, self.num_arms, latents, arm, x if self.num_features else None)

    def run_without_data(self, latents: Latents | Callable[[Site], Array]) -> Execution:
        """Run the model for its priors, which no row affects."""
        return self.run(latents, jnp.int32(0), jnp.ones(self.num_features or 0))

    def over_actions(self, fn: Callable[[Array, Array | None], Any], x: Array | None) -> Any:
        """Map fn(arm, features) over the actions of a round, putting them on the last axis."""
        x = x if self.num_features else None
        count = self.num_arms if x is None else len(x)
        return jax.vmap(fn, out_axes=-1)(jnp.arange(count, dtype=jnp.int32), x)


def read_program(model: Model | Callable[..., Any], num_arms: int | None, num_features: int | None) -> Program:
    """Prove what can be proved about a model, or recall it. This needs no values, so it works under jit."""
    model = as_model(model)
    if num_arms is not None:
        num_arms = whole_number("num_arms", num_arms, high=MAX_ARMS)
    if not model.takes("arm") and not model.takes("num_arms"):
        num_arms = None
    elif num_arms is None:
        raise ModelError(f"The model {model.name} has arms; say how many with num_arms.")
    if not model.takes("x"):
        num_features = None
    elif num_features is None:
        raise ModelError(
            f"The model {model.name} takes features `x`, but none are given; pass num_features, or x itself."
        )
    else:
        num_features = whole_number("num_features", num_features)
    leaves, tree = jax.tree.flatten(model)
    shapes = tuple(jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    return Program(model, num_arms, num_features, _proof(tree, shapes, num_arms, num_features, jnp.result_type(float)))


@functools.lru_cache(maxsize=1024)
def _proof(tree: Any, shapes: Any, num_arms: int | None, num_features: int | None, real: Any) -> Proof:
    with jax.core.eval_context():
        structure = trace_structure(jax.tree.unflatten(tree, shapes), num_arms, num_features)
    try:
        return Proof(structure, prove(structure, num_arms), None)
    except NotConjugate as obstacle:
        return Proof(structure, None, str(obstacle))
