"""Code that differs between a CPU and an accelerator, chosen when a program is lowered for its device.

A traced program therefore serves every back end, and the process's default one plays no part. This is what
`lax.platform_dependent` does, but that traces and batches every branch, which for a refresh takes seconds. Here the
accelerator's branch is traced only if it is lowered.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.backend import backends
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from .dependence import varying_outputs

T = TypeVar("T")

_UNKNOWN_BYTES = 2**33


def is_cpu(platform: str) -> bool:
    """Every choice of code or of sizes asks this, so that tests can give a CPU an accelerator's."""
    return platform == "cpu"


def memory_of(device: Any) -> int:
    """An accelerator's bytes."""
    return int((device.memory_stats() or {}).get("bytes_limit", _UNKNOWN_BYTES))


def accelerator_memory() -> int:
    """The bytes of one of this process's, since a program is lowered for a kind of device."""
    return memory_of(min((own.local_devices()[0] for own in backends().values()), key=lambda it: it.platform == "cpu"))


def _register(primitive: Primitive, choose: Callable[..., Callable[..., Any]]) -> None:
    """Lower it as the function `choose(on_cpu, **parameters)`."""

    def lower(platform: str, context: Any, *operands: Any, **parameters: Any) -> Any:
        chosen = choose(is_cpu(platform), **parameters)
        return mlir.lower_fun(chosen, multiple_results=primitive.multiple_results)(context, *operands)

    mlir.register_lowering(primitive, functools.partial(lower, "cpu"), "cpu")
    mlir.register_lowering(primitive, functools.partial(lower, "accelerator"))


def by_backend(on_cpu: Callable[..., T], elsewhere: Callable[..., T], *args: Any) -> T:
    """One of two ways to compute the same thing. Derivatives are those of the first.

    Neither may close over a traced value; pass a function that does as an argument, through `frozen`.
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return on_cpu(*args)
    leaves, structure = jax.tree.flatten(args)

    def other(*leaves: Any) -> list[Any]:
        return jax.tree.leaves(elsewhere(*jax.tree.unflatten(structure, leaves)))

    body, shapes = jax.make_jaxpr(lambda *args: on_cpu(*args), return_shape=True)(*args)
    return jax.tree.unflatten(jax.tree.structure(shapes), _choice.bind(*leaves, body=body, other=other))


def frozen(fn: Callable[..., T], *example: Any) -> Callable[..., T]:
    """The function, traced once for arguments like these, as a tree whose leaves are the values that it enclosed."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return fn
    closed, shapes = jax.make_jaxpr(jax.jit(lambda *args: fn(*args), inline=False), return_shape=True)(*example)
    jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)

    def call(enclosed: Sequence[Any], *args: Any) -> Any:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, enclosed, *jax.tree.leaves(args)))

    return jax.tree_util.Partial(call, closed.consts)


def _batched_choice(operands: Sequence[Any], axes: Sequence[int | None], *, body: Any, other: Any) -> tuple[Any, Any]:
    places = [0 if varies else None for varies in varying_outputs(body, [axis is not None for axis in axes])]

    def other_batched(*operands: Any) -> list[Any]:
        found = jax.vmap(other, tuple(axes))(*operands)
        return [part[0] if place is None else part for part, place in zip(found, places, strict=True)]

    return by_backend(jax.vmap(jaxpr_as_fun(body), tuple(axes), places), other_batched, *operands), places


def _choice_slope(primals: Sequence[Any], changes: Sequence[Any], *, body: Any, other: Any) -> Any:
    moving = [place for place, change in enumerate(changes) if type(change) is not ad.Zero]

    def of_moving(*values: Any) -> Any:
        return jaxpr_as_fun(body)(*(dict(enumerate(primals)) | dict(zip(moving, values, strict=True))).values())

    return jax.jvp(of_moving, [primals[place] for place in moving], [changes[place] for place in moving])


_choice = Primitive("by_backend")
_choice.multiple_results = True
# jax 0.12 would ask it to expand its body's high-level primitives early. Lowering either branch does that.
_choice.is_high = lambda *_, **parameters: False  # type: ignore[method-assign]
_choice.def_impl(lambda *operands, body, other: jaxpr_as_fun(body)(*operands))
_choice.def_effectful_abstract_eval(lambda *_, body, other: (body.out_avals, body.effects))
batching.primitive_batchers[_choice] = _batched_choice
ad.primitive_jvps[_choice] = _choice_slope
_register(_choice, lambda on_cpu, body, other: jaxpr_as_fun(body) if on_cpu else other)


def placed(tree: T, *, on_cpu: bool, elsewhere: bool) -> T:
    """The same values. A CPU keeps each array's last axis innermost in memory, and under `vmap` that is the batch.

    Args:
        on_cpu: Whether a CPU also puts a barrier after each.
        elsewhere: Whether an accelerator does.
    """
    return jax.tree.map(lambda x: _placement.bind(x, barriers=(on_cpu, elsewhere)), tree)


def _place(on_cpu: bool, barriers: tuple[bool, bool]) -> Callable[[jax.Array], jax.Array]:
    def place(x: jax.Array) -> jax.Array:
        if on_cpu and x.ndim > 1 and not jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            x = with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))
        return lax.optimization_barrier(x) if barriers[not on_cpu] else x

    return place


def _batched_placement(operands: Sequence[Any], axes: Sequence[int], **parameters: Any) -> tuple[jax.Array, int]:
    return jnp.moveaxis(_placement.bind(jnp.moveaxis(operands[0], axes[0], -1), **parameters), -1, 0), 0


_placement = Primitive("placed")
_placement.def_impl(lambda x, barriers: jnp.asarray(x))
_placement.def_abstract_eval(lambda x, barriers: x)
batching.primitive_batchers[_placement] = _batched_placement
ad.primitive_jvps[_placement] = lambda primals, changes, **given: (_placement.bind(*primals, **given), changes[0])
_register(_placement, _place)
