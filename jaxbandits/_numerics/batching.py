"""Control over how XLA lays out and fuses code that is written for one run and batched by `vmap`.

XLA's CPU back end vectorises the innermost axis of an array, and `vmap` tends to put the runs outermost,
which leaves a handful of arms to fill a vector register. It also fuses a producer into each of its
consumers and recomputes it there. These helpers undo both.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.experimental.layout import Layout, with_layout_constraint

from .compiled import Compiled

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# For a top-level `jax.jit` around a hot loop. LLVM otherwise stops at 256-bit vectors, and jax 0.10
# otherwise drops the barriers of `materialise` before it fuses. Kernels are not split between cores, which have a
# chunk each. A loop over few bytes is not made one kernel, since that kernel's emitter fails on a barrier.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner,small-while-loop-hoisting",
}

_SERVED_AT_ONCE = 32  # by `only_if`, on an accelerator


@functools.cache
def jit_loop(fn: Callable[..., Any], platform: str) -> Any:
    """`jax.jit`, with that back end's options. A GPU's compiler needs the passes that a CPU's is better without."""
    return Compiled(fn, compiler_options=_CPU_OPTIONS if platform == "cpu" else None)


def on_cpu() -> bool:
    """Whether to trace for a CPU. Code that is traced for the other kind of back end is right too, but slower."""
    return jax.default_backend() == "cpu"


def full_precision(fn: F) -> F:
    """A GPU would otherwise multiply matrices with 10 bits, in a user's policy or environment too."""

    @functools.wraps(fn)
    def precise(*args: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **keywords)

    return cast(F, precise)


def batch_last(fn: F) -> F:
    """Make `vmap` call `fn` once, on whole arrays with the batch as a new last axis.

    `fn` must accept any trailing axes that all its arguments share, and close over no traced value.
    """
    wrapped = custom_vmap(fn)

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        def to_last(x: jax.Array, has_batch: bool) -> jax.Array:
            return jnp.moveaxis(x, 0, -1) if has_batch else jnp.broadcast_to(x[..., None], (*x.shape, size))

        out = wrapped(*jax.tree.map(to_last, args, tuple(batched)))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), out), jax.tree.map(lambda _: True, out)

    return _differentiable(cast(F, wrapped), fn)


def in_turn(fn: F) -> F:
    """Make `vmap` call `fn` for one run after another. It must close over no traced value."""
    return _differentiable(cast(F, sequential_vmap(fn)), fn)


def _differentiable(batched: F, fn: F) -> F:
    """Reverse mode cannot pass through a custom batching rule, so derivatives are those of the plain function."""
    wrapped = jax.custom_jvp(lambda *args: batched(*args))
    wrapped.defjvp(lambda primals, tangents: jax.jvp(fn, primals, tangents))
    return cast(F, wrapped)


def pin_layout(tree: T) -> T:
    """Keep the last axis of every array innermost in memory. Other back ends choose for themselves."""

    def pin(x: jax.Array) -> jax.Array:
        if jnp.ndim(x) < 2 or jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return x
        return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))

    return jax.tree.map(pin, tree) if on_cpu() else tree


def hold(tree: T) -> T:
    """`materialise`, inside a `batch_last` function, where the runs are already last."""
    return jax.tree.map(lambda x: lax.optimization_barrier(pin_layout(x)), tree)


_materialise = batch_last(hold)


def materialise(tree: T) -> T:
    """Compute each array once, into memory, with the runs innermost. The values are unchanged."""
    return jax.tree.map(_materialise, tree)


def sum_rows(x: jax.Array) -> jax.Array:
    """The sum over the first axis. A short one is unrolled, which XLA fuses as it does not a reduction."""
    return sum(x[1:], x[0]) if len(x) <= 16 else hold(x).sum(0)


@batch_last
def contract(a: jax.Array, b: jax.Array) -> jax.Array:
    """The sum of a * b over the first axis. A short one is unrolled, which XLA fuses as it does not a reduction."""
    return sum((a[i] * b[i] for i in range(1, len(a))), a[0] * b[0]) if len(a) <= 16 else (a * b).sum(0)


def only_if(wanted: jax.Array, fn: Callable[..., T], state: T, *context: Any) -> T:
    """`fn(state, *context)` if wanted, and otherwise the state. `fn` must close over no traced value.

    Under `vmap`, `lax.cond` would run `fn` for the whole batch. This runs it for those who want it, one after
    another, so that rare and costly work costs what it would without batching. An accelerator takes several at a time.
    """

    fn = full_precision(fn)  # the rule below traces it again later

    @custom_vmap
    def single(wanted: jax.Array, state: T, context: Any) -> T:
        return lax.cond(wanted, lambda: fn(state, *context), lambda: state)

    @single.def_vmap
    def rule(size: int, batched: list[Any], wanted: jax.Array, state: T, context: Any) -> tuple[T, Any]:
        wanted, state = jax.tree.map(functools.partial(_spread, size), (wanted, state), (batched[0], batched[1]))
        return _serving(fn, batched[2])(wanted, state, context), jax.tree.map(lambda _: True, state)

    return single(wanted, state, context)


def _spread(size: int, x: jax.Array, has_batch: bool) -> jax.Array:
    return x if has_batch else jnp.broadcast_to(x, (size, *x.shape))


def _serving(fn: Callable[..., T], varies: Any) -> Callable[[jax.Array, T, Any], T]:
    """`only_if` for a batch. `varies` says which leaves of the context have its axis. A further `vmap` lengthens it."""

    @custom_vmap
    def batch(wanted: jax.Array, state: T, context: Any) -> T:
        size = len(wanted)

        def serve(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            waiting, state = loop
            i = waiting.argmax()
            own = jax.tree.map(lambda x, has_batch: x[i] if has_batch else x, context, varies)
            new = fn(jax.tree.map(lambda x: x[i], state), *own)
            return waiting.at[i].set(False), jax.tree.map(lambda x, part: x.at[i].set(part), state, new)

        def serve_several(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            waiting, state = loop
            (i,) = jnp.nonzero(waiting, size=min(size, _SERVED_AT_ONCE), fill_value=size)
            read = jnp.where(i < size, i, i[0])  # spare places repeat the first, and are not written
            own = jax.tree.map(lambda x, has_batch: x[read] if has_batch else x, context, varies)
            axes = jax.tree.map(lambda has_batch: 0 if has_batch else None, varies)
            new = jax.vmap(fn, (0, *axes))(jax.tree.map(lambda x: x[read], state), *own)
            state = jax.tree.map(lambda x, part: x.at[i].set(part, mode="drop"), state, new)
            return waiting.at[i].set(False, mode="drop"), state

        return lax.while_loop(lambda loop: loop[0].any(), serve if on_cpu() else serve_several, (wanted, state))[1]

    @batch.def_vmap
    def rule(size: int, batched: list[Any], wanted: jax.Array, state: T, context: Any) -> tuple[T, Any]:
        count = wanted.shape[-1]

        def merged(x: jax.Array, outer: bool, inner: bool = True) -> jax.Array:
            if not (outer or inner):
                return x
            x = _spread(size, x, outer)
            return x.reshape(size * count, *x.shape[2:]) if inner else jnp.repeat(x, count, 0)

        wanted, state = jax.tree.map(merged, (wanted, state), (batched[0], batched[1]))
        context, either = (jax.tree.map(f, context, batched[2], varies) for f in (merged, lambda _, a, b: a or b))
        state = jax.tree.map(
            lambda x: x.reshape(size, count, *x.shape[1:]), _serving(fn, either)(wanted, state, context)
        )
        return state, jax.tree.map(lambda _: True, state)

    return batch
