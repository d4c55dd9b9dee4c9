"""A linear-Gaussian model's weights as two vectors: p that each arm owns, and q that all share.

A multivariate normal site is held in coordinates that make its prior diagonal. The noise latent is set to 1
throughout, as every scale is proportional to it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..._programs.conjugacy import GaussianForm
from ..._programs.execute import Execution, Latents, Site, blank, parameters, shape_of
from ..._programs.program import Program


class Weights(NamedTuple):
    own: Float[Array, "p K"]
    shared: Float[Array, "q"]


class Line(NamedTuple):
    """offset + own @ (the arm's weights) + shared @ (the shared weights), for one action or for K."""

    offset: Float[Array, "..."]
    own: Float[Array, "p ..."]
    shared: Float[Array, "q ..."]


def form_of(program: Program) -> GaussianForm:
    return cast(GaussianForm, program.proof.form)


def numbers_held(program: Program) -> int:
    """In the triangles, whose every entry is a compensated sum."""
    form, latents = form_of(program), program.structure.latents
    own, shared = (sum(math.prod(latents[name].shape) for name in names) for names in (form.own, form.shared))
    return 2 * (own * (own // (program.num_arms or 1) + shared + 2) + shared * (shared + 2))


def _stack(program: Program, arrays: Latents) -> Weights:
    form, axes, num_arms = form_of(program), program.structure.arm_axes, program.num_arms or 0
    own = [jnp.moveaxis(arrays[name], axes[name], -1).reshape(-1, num_arms) for name in form.own]
    shared = [arrays[name].ravel() for name in form.shared]
    return Weights(jnp.concatenate([jnp.zeros((0, num_arms)), *own]), jnp.concatenate([jnp.zeros(0), *shared]))


def _prior_parameters(program: Program) -> dict[str, dict[str, Array]]:
    form, sites = form_of(program), program.run_without_data(blank).sites
    return {name: parameters(sites[name]) for name in (*form.own, *form.shared)}


def to_weights(program: Program, latents: Latents) -> tuple[Weights, Array]:
    """The sites' values as weights, and the log determinant of that map."""
    arrays, log_determinant = {}, jnp.zeros(())
    for name, given in _prior_parameters(program).items():
        arrays[name] = jnp.asarray(latents[name], float)
        if "scale_tril" in given:
            arrays[name] = solve_triangular(given["scale_tril"], arrays[name][..., None], lower=True)[..., 0]
            log_determinant -= jnp.log(jnp.diagonal(given["scale_tril"], axis1=-2, axis2=-1)).sum()
    return _stack(program, arrays), log_determinant


def prior_moments(program: Program) -> tuple[Weights, Weights]:
    """The weights' prior means and precisions."""
    priors = _prior_parameters(program)
    means, _ = to_weights(program, {name: given["loc"] for name, given in priors.items()})
    scales = {name: given.get("scale", jnp.ones_like(given["loc"])) for name, given in priors.items()}
    return means, _stack(program, {name: scale**-2 for name, scale in scales.items()})


def _block_shapes(program: Program, names: tuple[str, ...], own: bool) -> dict[str, tuple[int, ...]]:
    structure = program.structure
    return {
        name: tuple(1 if own and axis == structure.arm_axes[name] else size for axis, size in enumerate(shape))
        for name in names
        for shape in [structure.latents[name].shape]
    }


def _split(vector: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    blocks, start = {}, 0
    for name, shape in shapes.items():
        blocks[name] = vector[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return blocks


def line_of(program: Program, output: Callable[[Execution], Array], arm: Array, x: Array | None) -> Line:
    """Read the coefficients of an output that is proved affine, by differentiating it."""
    form = form_of(program)
    own_shapes, shared_shapes = (
        _block_shapes(program, form.own, True),
        _block_shapes(program, form.shared, False),
    )

    def evaluate(own: Array, shared: Array) -> Array:
        blocks = _split(own, own_shapes) | _split(shared, shared_shapes)

        def choose(site: Site) -> Array:
            if site["name"] not in blocks:
                return blank(site)
            # Every arm is given the same block: the row is proved to use only its own.
            value = jnp.broadcast_to(blocks[site["name"]], shape_of(site))
            factor = parameters(site).get("scale_tril")
            return value if factor is None else (factor * value[..., None, :]).sum(-1)

        return output(program.run(choose, arm, x))[0]

    own, shared = (jnp.zeros(sum(map(math.prod, shapes.values()))) for shapes in (own_shapes, shared_shapes))
    # Forward mode for the arm's block, where reverse mode would scatter into an array of all arms.
    own_features = jax.jacfwd(evaluate, 0)(own, shared) if own.size else own
    # Reverse mode for the shared weights is cheaper, but lets a NaN through from the unused branch of a `where`.
    branches = program.structure.value.branches or program.structure.reward.parameters["loc"].branches
    shared_features = (jax.jacfwd if branches else jax.grad)(evaluate, 1)(own, shared) if shared.size else shared
    return Line(evaluate(own, shared), own_features, shared_features)
