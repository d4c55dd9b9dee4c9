"""Control over how XLA lays out and fuses code that is written for one run and batched by `vmap`.

XLA's CPU back end vectorises the innermost axis of an array, and `vmap` tends to put the runs outermost,
which leaves a handful of arms to fill a vector register. It also fuses a producer into each of its
consumers and recomputes it there. These helpers undo both.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from .backend import placed

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def num_bytes(tree: Any) -> int:
    """The size of some arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def full_precision(fn: F) -> F:
    """A GPU would otherwise multiply matrices with 10 bits, in a user's policy or environment too."""

    @functools.wraps(fn)
    def precise(*args: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **keywords)

    return cast(F, precise)


def with_batch_rule(fn: F, rule: Callable[..., Any]) -> F:
    """`custom_vmap`, made anew for each call. jax 0.12 would reuse the trace after an edit of a user's class."""

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        fresh = custom_vmap(lambda *args: fn(*args))
        fresh.def_vmap(rule)
        return fresh(*args)

    return cast(F, call)


def batch_last(fn: F) -> F:
    """Make `vmap` call `fn` once, on whole arrays with the batch as a new last axis.

    `fn` must accept any trailing axes that all its arguments share, and close over no traced value.
    """

    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        def to_last(x: jax.Array, has_batch: bool) -> jax.Array:
            return jnp.moveaxis(x, 0, -1) if has_batch else jnp.broadcast_to(x[..., None], (*x.shape, size))

        out = wrapped(*jax.tree.map(to_last, args, tuple(batched)))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), out), jax.tree.map(lambda _: True, out)

    wrapped = with_batch_rule(fn, rule)
    return differentiable(wrapped, fn)


def differentiable(batched: F, fn: F) -> F:
    """Reverse mode cannot pass through a custom batching rule, so derivatives are those of the plain function."""
    wrapped = jax.custom_jvp(lambda *args: batched(*args))
    wrapped.defjvp(lambda primals, tangents: jax.jvp(fn, primals, tangents))
    return cast(F, wrapped)


def pin_layout(tree: T) -> T:
    """Keep the last axis of every array innermost in a CPU's memory. Other back ends choose for themselves."""
    return jax.tree.map(lambda x: placed(x, on_cpu=False, elsewhere=False) if jnp.ndim(x) > 1 else x, tree)


def materialise(tree: T) -> T:
    """Have a CPU compute each array once, into memory, with the runs innermost. The values are unchanged."""
    return placed(tree, on_cpu=True, elsewhere=False)


def once(tree: T) -> T:
    """`materialise` on every back end, where a value that was computed twice, and rounded two ways, would do harm."""
    return placed(tree, on_cpu=True, elsewhere=True)


def sum_rows(x: jax.Array) -> jax.Array:
    """The sum over the first axis. A short one is unrolled, which XLA fuses as it does not a reduction."""
    return sum(x[1:], x[0]) if len(x) <= 16 else materialise(x).sum(0)


@batch_last
def contract(a: jax.Array, b: jax.Array) -> jax.Array:
    """The sum of a * b over the first axis. A short one is unrolled, which XLA fuses as it does not a reduction."""
    return sum((a[i] * b[i] for i in range(1, len(a))), a[0] * b[0]) if len(a) <= 16 else (a * b).sum(0)
