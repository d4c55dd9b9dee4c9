"""Which of a function's outputs depend on which of its inputs, read from its jaxpr."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal


def varying_leaves(fn: Callable[..., Any], in_axes: Any, *args: Any) -> tuple[bool, ...]:
    """Say which leaves of `fn`'s output may vary over the batch of `vmap(fn, in_axes)`, with an entry an argument.

    `vmap` itself would batch the body of a loop several times to find out, which costs more than tracing it.
    """
    leaves, structure = jax.tree.flatten(args)
    axes: list[int | None] = []
    jax.tree.map(
        lambda axis, part: axes.extend(axis for _ in jax.tree.leaves(part)), in_axes, args, is_leaf=lambda x: x is None
    )

    def of_one(leaf: Any, axis: int | None) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(leaf)
        shape = [size for place, size in enumerate(kind.shape) if axis is None or place != axis % kind.ndim]
        return jax.ShapeDtypeStruct(shape, kind.dtype, weak_type=kind.weak_type)

    traced = jax.make_jaxpr(fn)(*jax.tree.unflatten(structure, map(of_one, leaves, axes)))
    return tuple(_through_body(traced, [axis is not None for axis in axes]))


def _through_body(closed: Any, inputs: Sequence[bool]) -> list[bool]:
    jaxpr = closed.jaxpr
    varying = {var for var, flag in zip(jaxpr.invars, inputs, strict=True) if flag}

    def flags(atoms: Sequence[Any]) -> list[bool]:
        return [not isinstance(atom, Literal) and atom in varying for atom in atoms]

    for eqn in jaxpr.eqns:
        if any(given := flags(eqn.invars)):
            varying.update(var for var, flag in zip(eqn.outvars, _through(eqn, given), strict=True) if flag)
    return flags(jaxpr.outvars)


def _through(eqn: Any, inputs: list[bool]) -> list[bool]:
    """Every output of a primitive varies, unless it is known to keep its outputs apart."""
    name, params = eqn.primitive.name, eqn.params
    if name == "jit" and len(eqn.outvars) > 1:
        return _through_body(params["jaxpr"], inputs)
    if name == "cond" and not inputs[0]:
        return list(map(any, zip(*(_through_body(branch, inputs[1:]) for branch in params["branches"]), strict=True)))
    if name == "while":
        middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry, before = inputs[end:], None
        while carry != before:
            after = _through_body(params["body_jaxpr"], inputs[middle:end] + carry)
            carry, before = list(map(any, zip(carry, after, strict=True))), carry
        if not _through_body(params["cond_jaxpr"], inputs[:middle] + carry)[0]:
            return carry
    return [True] * len(eqn.outvars)
