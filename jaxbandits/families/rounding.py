"""How far rounding can have moved the value of a user's formula, to first order, read from its jaxpr."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal
from jaxtyping import Array

Rounded = tuple[Any, Any]  # a value and the bound on its error, which is None if it is exact

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_EXACT = ("abs", "broadcast_in_dim", "convert_element_type", "max", "min", "neg", "reshape", "select_n", "squeeze")


def with_error(fn: Callable[..., Any], *args: Array) -> tuple[Array, Array]:
    """The value of an elementwise function, and a bound on its error if its arguments are exact."""
    traced = jax.make_jaxpr(lambda *args: jnp.asarray(fn(*args), float))(*args)
    ((value, error),) = _through_body(traced, [(arg, None) for arg in args])
    return jnp.asarray(value), jnp.zeros_like(value) if error is None else error


def _through_body(body: Any, inputs: Sequence[Rounded]) -> list[Rounded]:
    jaxpr, consts = (body.jaxpr, body.consts) if isinstance(body, ClosedJaxpr) else (body, ())
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*((each, None) for each in consts), *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Rounded]:
        return [(atom.val, None) if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        known.update(zip(eqn.outvars, _through(eqn, read(eqn.invars)), strict=True))
    return read(jaxpr.outvars)


def _through(eqn: Any, inputs: list[Rounded]) -> list[Rounded]:
    """Each result has its own rounding, and what each input's error does to it."""
    name, values = eqn.primitive.name, [value for value, _ in inputs]
    if name in _CALLS:
        return _through_body(eqn.params[_CALLS[name]], inputs)

    def apply(place: int, value: Any) -> list[Any]:
        found = eqn.primitive.bind(*values[:place], value, *values[place + 1 :], **eqn.params)
        return list(found) if eqn.primitive.multiple_results else [found]

    def effects(place: int, value: Any, error: Any) -> list[Any]:
        if name in ("add", "add_any", "sub"):
            return [jnp.broadcast_to(error, results[0].shape)]
        if name == "integer_pow" or (name, place) == ("div", 1):  # their derivatives overflow long before they do
            return [eqn.params.get("y", 1) * results[0] * jnp.where(value == 0, 0, error / value)]
        return list(jax.jvp(functools.partial(apply, place), (value,), (error,))[1])

    found = eqn.primitive.bind(*values, **eqn.params)
    results = list(found) if eqn.primitive.multiple_results else [found]
    if not any(floats := [jnp.issubdtype(result.dtype, jnp.floating) for result in results]):
        return [(result, None) for result in results]
    passed = [effects(place, value, error) for place, (value, error) in enumerate(inputs) if error is not None]

    def bound(result: Any, *parts: Any) -> Any:
        own = [] if name in _EXACT else [result * float(jnp.finfo(result.dtype).eps / 2)]
        return functools.reduce(jnp.add, map(jnp.abs, [*own, *parts])) if own or parts else None

    return [
        (each[0], bound(*each) if is_float else None) for is_float, *each in zip(floats, results, *passed, strict=True)
    ]
