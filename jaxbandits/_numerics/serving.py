"""Costly work under `vmap`, for one run after another on a CPU, and for as many as fill an accelerator."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import jaxprs_in_params

from .backend import accelerator_memory, by_backend
from .batching import differentiable, full_precision, num_bytes, with_batch_rule

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# An accelerator serves this share of a batch at once, which is about as many runs as need a refresh in one round.
# A few more cost it nothing.
_SHARE_OF_BATCH, _LEAST_SERVED = 1 / 16, 256
_SHARE_OF_MEMORY, _ARRAYS_AT_ONCE = 1 / 4, 8


def in_turn(fn: F) -> F:
    """Make `vmap` call `fn` for one run after another, or for as many as fit. It must close over no traced value."""

    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        def of_run(fn: Callable[..., Any], args: Any, place: Any) -> Any:
            return fn(*_own(place, tuple(batched), args))

        def one_by_one(*args: Any) -> Any:
            return lax.map(functools.partial(of_run, single, args), jnp.arange(size))

        def several(*args: Any) -> Any:
            count = _most_that_fit(each := jax.jit(full_precision(fn)), *_own(0, tuple(batched), args))
            if count >= size:
                return jax.vmap(each, _axes(tuple(batched)))(*args)
            passes = -(-size // count)
            places = jnp.arange(passes * -(-size // passes)).reshape(passes, -1) % size
            found = lax.map(jax.vmap(functools.partial(of_run, each, args)), places)
            return jax.tree.map(lambda x: x.reshape(places.size, *x.shape[2:])[:size], found)

        found = by_backend(one_by_one, several, *args)
        return found, jax.tree.map(lambda _: True, found)

    single = with_batch_rule(fn, rule)
    return differentiable(single, fn)


class Part(NamedTuple):
    """In the state of `only_if`, it stands for each leaf's entry at that place. Only runs that are served touch it."""

    whole: Any
    place: jax.Array


def only_if(wanted: jax.Array, fn: Callable[..., Any], state: T, *context: Any) -> T:
    """`fn(state, *context)` if wanted, and otherwise the state. `fn` must close over no traced value.

    Under `vmap`, `lax.cond` would run `fn` for the whole batch. This runs it for those who want it, one after
    another, so that rare and costly work costs what it would without batching. An accelerator takes many at a time.
    """
    fn = full_precision(fn)  # the rule below traces it again later

    @custom_vmap
    def single(wanted: jax.Array, state: T, context: Any) -> T:
        before = _read(state, ())
        return _written(state, (), lax.cond(wanted, lambda: fn(before, *context), lambda: before))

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
        ways = (functools.partial(way, fn, varies) for way in (_one_by_one, _several_at_once))
        return by_backend(*ways, wanted, state, context)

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


def _is_part(node: Any) -> bool:
    return isinstance(node, Part)


def _read(state: Any, runs: tuple[Any, ...]) -> Any:
    def read(node: Any) -> Any:
        if _is_part(node):
            return jax.tree.map(lambda x: x[(*runs, node.place[runs])], node.whole)
        return node[runs] if runs else node

    return jax.tree.map(read, state, is_leaf=_is_part)


def _written(state: T, runs: tuple[Any, ...], new: Any) -> T:
    """Runs past the end are dropped."""

    def write(node: Any, new: Any) -> Any:
        if _is_part(node):
            places = *runs, node.place[runs]
            return node._replace(whole=jax.tree.map(lambda x, part: x.at[places].set(part), node.whole, new))
        return node.at[runs].set(new) if runs else new

    return jax.tree.map(write, state, new, is_leaf=_is_part)


def _own(places: Any, varies: Any, tree: Any) -> Any:
    return jax.tree.map(lambda x, has_batch: x[places] if has_batch else x, tree, varies)


def _axes(varies: Any) -> Any:
    return jax.tree.map(lambda has_batch: 0 if has_batch else None, varies)


def _of_runs(places: Any, varies: Any, state: Any, context: Any) -> tuple[Any, ...]:
    return _read(state, (places,)), *_own(places, varies, context)


def _one_by_one(fn: Callable[..., T], varies: Any, wanted: jax.Array, state: T, context: Any) -> T:
    def serve(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        waiting, state = loop
        new = fn(*_of_runs(i := waiting.argmax(), varies, state, context))
        return waiting.at[i].set(False), _written(state, (i,), new)

    return lax.while_loop(lambda loop: loop[0].any(), serve, (wanted, state))[1]


def _several_at_once(fn: Callable[..., T], varies: Any, wanted: jax.Array, state: T, context: Any) -> T:
    size, fn = len(wanted), jax.jit(fn)
    enough = min(size, max(int(size * _SHARE_OF_BATCH), _LEAST_SERVED))
    count = min(enough, _most_that_fit(fn, *_of_runs(0, varies, state, context)))

    def serve(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        waiting, state = loop
        (i,) = jnp.nonzero(waiting, size=count, fill_value=size)
        read = jnp.where(i < size, i, i[0])  # spare places repeat the first, and are not written
        new = jax.vmap(fn, (0, *_axes(varies)))(*_of_runs(read, varies, state, context))
        return waiting.at[i].set(False, mode="drop"), _written(state, (i,), new)

    return lax.while_loop(lambda loop: loop[0].any(), serve, (wanted, state))[1]


def _most_that_fit(fn: Callable[..., Any], *of_one_run: Any) -> int:
    """The runs for which an accelerator has room to call it."""
    working = _ARRAYS_AT_ONCE * _largest_array(jax.make_jaxpr(fn)(*of_one_run).jaxpr)
    return max(int(accelerator_memory() * _SHARE_OF_MEMORY) // max(working, 1), 1)


def _largest_array(jaxpr: Any) -> int:
    """The bytes of the largest that it makes."""
    own = (num_bytes(var.aval) for eqn in jaxpr.eqns for var in eqn.outvars)
    inner = (_largest_array(body) for eqn in jaxpr.eqns for body in jaxprs_in_params(eqn.params))
    return max((*own, *inner), default=0)
