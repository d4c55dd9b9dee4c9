"""A linear-Gaussian model's weights as two vectors: p that each arm owns, and q that all share.

A multivariate normal, a random walk or a centred hierarchy is held in coordinates that make its prior diagonal. The
noise latent is set to 1 throughout, as every scale is proportional to it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..._numerics.shapes import unpacked
from ..._programs.conjugacy import GaussianForm, from_weights
from ..._programs.curves import straightened
from ..._programs.execute import Execution, Latents, Site, blank, parameters, shape_of
from ..._programs.laws import family_of
from ..._programs.program import Program

_FEW = 16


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


def _unstack(program: Program, weights: Weights) -> dict[str, Array]:
    form, structure = form_of(program), program.structure
    arrays, start = unpacked(weights.shared, _block_shapes(program, form.shared, False)), 0
    for name in form.own:
        shape, axis = structure.latents[name].shape, structure.arm_axes[name]
        rest = (*shape[:axis], *shape[axis + 1 :])
        block, start = weights.own[start : start + math.prod(rest)], start + math.prod(rest)
        arrays[name] = jnp.moveaxis(block.reshape(*rest, -1), -1, axis)
    return arrays


def _choosing(program: Program, arrays: Latents) -> Callable[[Site], Array]:
    """The rule that makes each site from its weights. Where every arm is given one block, a row uses only its own."""

    def choose(site: Site) -> Array:
        if (name := site["name"]) not in arrays:
            return blank(site)
        return from_weights(site, jnp.broadcast_to(arrays[name], shape_of(site)), name in form_of(program).centred)

    return choose


def to_latents(program: Program, weights: Weights) -> dict[str, Array]:
    """The Gaussian sites' values."""
    arrays = _unstack(program, weights)
    sites = program.run_without_data(_choosing(program, arrays)).sites
    return {name: sites[name]["value"] for name in arrays}


def _site_weights(site: Site, value: Array) -> tuple[Array, Array]:
    """The inverse of `from_weights` for a site that is not centred, and the log determinant of that map."""
    if family_of(site["fn"]) is dist.GaussianRandomWalk:
        return jnp.diff(value, prepend=0), jnp.zeros(())
    if (factor := parameters(site).get("scale_tril")) is None:
        return value, jnp.zeros(())
    log_determinant = -jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)).sum()
    return solve_triangular(factor, value[..., None], lower=True)[..., 0], log_determinant


def to_weights(program: Program, latents: Latents) -> tuple[Weights, Array]:
    """The sites' values as weights, and the log determinant of that map."""
    form, arrays, total = form_of(program), {}, jnp.zeros(())
    given = {name: jnp.asarray(latents[name], float) for name in (*form.own, *form.shared)}
    sites = program.run_without_data(lambda site: given.get(site["name"], blank(site))).sites
    for name, value in given.items():
        centre = parameters(sites[name])["loc"] if name in form.centred else 0
        arrays[name], log_determinant = _site_weights(sites[name], value - centre)
        total += log_determinant
    return _stack(program, arrays), total


def prior_moments(program: Program) -> tuple[Weights, Weights]:
    """The weights' prior means and precisions."""
    form, sites, means, precisions = form_of(program), program.run_without_data(blank).sites, {}, {}
    for name in (*form.own, *form.shared):
        given, zeros = parameters(sites[name]), jnp.zeros(shape_of(sites[name]))
        scale = given.get("scale", zeros + 1)
        precisions[name] = zeros + (scale if "loc" in given else scale[..., None]) ** -2
        means[name] = (
            _site_weights(sites[name], given["loc"])[0] if "loc" in given and name not in form.centred else zeros
        )
    return _stack(program, means), _stack(program, precisions)


def _block_shapes(program: Program, names: tuple[str, ...], own: bool) -> dict[str, tuple[int, ...]]:
    structure = program.structure
    return {
        name: tuple(1 if own and axis == structure.arm_axes[name] else size for axis, size in enumerate(shape))
        for name in names
        for shape in [structure.latents[name].shape]
    }


def block_sizes(program: Program) -> tuple[int, int]:
    """p and q."""
    form = form_of(program)
    own, shared = _block_shapes(program, form.own, True), _block_shapes(program, form.shared, False)
    return sum(map(math.prod, own.values())), sum(map(math.prod, shared.values()))


def at_weights(
    program: Program, output: Callable[[Execution], Array], arm: Array, x: Array | None, own: Array, shared: Array
) -> Array:
    """One row's output, given its arm's weights and the shared ones."""
    form = form_of(program)
    blocks = unpacked(own, _block_shapes(program, form.own, True))
    blocks |= unpacked(shared, _block_shapes(program, form.shared, False))
    return output(program.run(_choosing(program, blocks), arm, x))[0]


def line_of(
    program: Program, output: Callable[[Execution], Array], arm: Array, x: Array | None, *, bent: bool = False
) -> Line:
    """Read the coefficients of an output that is proved affine, by differentiating it.

    If it is `bent`, they are those of some multiple of its curve's argument.
    """

    def evaluate(own: Array, shared: Array) -> Array:
        if bent:
            return straightened(lambda weights: at_weights(program, output, arm, x, *weights), (own, shared))
        return at_weights(program, output, arm, x, own, shared)

    own, shared = map(jnp.zeros, block_sizes(program))
    # Reverse mode is cheaper for many weights. But it scatters into an array of all arms, from an arm's block or from
    # the arms' prior mean, and it lets a NaN through from the unused branch of a `where`.
    structure, few = program.structure, max(_FEW, program.num_arms or 0)
    branches = structure.value.branches or (structure.normal or {})["loc"].branches
    above_arms = bool(form_of(program).centred) and own.size > 0 and shared.size <= _FEW
    own_features = (
        (jax.jacfwd if branches or own.size <= few else jax.grad)(evaluate, 0)(own, shared) if own.size else own
    )
    shared_features = (
        (jax.jacfwd if branches or above_arms else jax.grad)(evaluate, 1)(own, shared) if shared.size else shared
    )
    return Line(evaluate(own, shared), own_features, shared_features)
