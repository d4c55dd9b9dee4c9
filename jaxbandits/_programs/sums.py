"""Running a model with its sums written out, so that XLA sees no reduction.

On a CPU, jax 0.10.2 fuses a sum with the arithmetic after it, and that kernel is wrong beyond its first 128 KiB of
results. `(w[arm] * x).sum(-1)` on 16 rows and 4,096 points is enough. The library's own calls turn that fusion
off, which a user's `jit` does not. A short sum is also faster when written out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .graph import CALLS, Values, equations, run, value_of

F = TypeVar("F", bound=Callable[..., Any])

_MAX_UNROLLED = 32


def plain_sum(terms: Array, axes: Sequence[int] | None = None) -> Array:
    """The sum over these axes, or over all."""
    axes = range(terms.ndim) if axes is None else axes
    count, terms = math.prod(terms.shape[axis] for axis in axes), jnp.moveaxis(terms, axes, range(len(axes)))
    terms = terms.reshape(count, *terms.shape[len(axes) :])
    if 0 < count <= _MAX_UNROLLED:
        return functools.reduce(jnp.add, (lax.index_in_dim(terms, place, keepdims=False) for place in range(count)))
    return jnp.tensordot(jnp.ones(count, terms.dtype), terms, 1, precision=lax.Precision.HIGHEST)


def with_plain_sums(method: F) -> F:
    """For a method that gives one array, of an object with a `program`."""

    @functools.wraps(method)
    def wrapped(self: Any, *args: Any) -> Any:
        if not _has_sum(self.program.proof.row.graph.jaxpr):
            return method(self, *args)
        return _rewritten(jax.make_jaxpr(lambda: method(self, *args))(), [])[0]

    return cast(F, wrapped)


def _has_sum(jaxpr: Any) -> bool:
    return any(eqn.primitive.name == "reduce_sum" for eqn in equations(jaxpr))


def _rewritten(closed: Any, operands: list[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values: Values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True))
    for eqn in jaxpr.eqns:
        name, given = eqn.primitive.name, [value_of(atom, values) for atom in eqn.invars]
        if name == "reduce_sum":
            values[eqn.outvars[0]] = plain_sum(jnp.asarray(given[0]), eqn.params["axes"])
        elif name in CALLS and _has_sum(eqn.params[CALLS[name]].jaxpr):
            values.update(zip(eqn.outvars, _rewritten(eqn.params[CALLS[name]], given), strict=True))
        else:
            run(eqn, values)
    return [value_of(atom, values) for atom in jaxpr.outvars]
