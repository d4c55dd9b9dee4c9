"""Noticing an index past the end of an array, which JAX would read as the last entry.

A read counts only if it reaches a site: one in the unused branch of a `where` does not. `mode="clip"` or a `fill_value`
says that the user means it.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal
from jaxtyping import Array, Bool

from .graph import Values, body_of, run, value_of
from .recording import Recording


class _Mark(NamedTuple):
    varies: bool = False  # with the features or the latents
    stray: Array | None = None  # whether it was read from past an end; None where it cannot have been


def strays(recording: Recording, values: Values, varying: bool) -> Bool[Array, ""] | None:
    """Whether a replay read past an end, at an index that does or does not vary with the features or the latents.

    None where the model has no such index. An index that does not vary is checked once, on the host.
    """
    graph, moving = recording.graph, [*recording.latents.values(), recording.x]
    marks = _follow(graph.jaxpr, dict(values), {var: _Mark(True) for var in moving if var is not None}, varying)
    return _any(mark.stray for mark in marks)


def _any(flags: Iterable[Array | None]) -> Array | None:
    known = [flag for flag in flags if flag is not None]
    return functools.reduce(jnp.logical_or, known) if known else None


def _follow(jaxpr: Any, values: Values, marks: dict[Any, _Mark], varying: bool) -> list[_Mark]:
    def mark_of(atom: Any) -> _Mark:
        return _Mark() if isinstance(atom, Literal) else marks.get(atom, _Mark())

    for eqn in jaxpr.eqns:
        if not eqn.outvars or eqn.outvars[0] in marks:  # an effect, or a latent
            continue
        given, operands = list(map(mark_of, eqn.invars)), [value_of(atom, values) for atom in eqn.invars]
        if (body := body_of(eqn)) is not None:
            inner = body.jaxpr
            known = dict(zip((*inner.constvars, *inner.invars), (*body.consts, *operands), strict=True))
            found = _follow(inner, known, dict(zip(inner.invars, given, strict=True)), varying)
            values.update(zip(eqn.outvars, (value_of(atom, known) for atom in inner.outvars), strict=True))
        else:
            if eqn.outvars[0] not in values:
                run(eqn, values)
            mark = _Mark(any(each.varies for each in given), _stray(eqn, operands, given, varying))
            found = [mark] * len(eqn.outvars)
        marks.update(zip(eqn.outvars, found, strict=True))
    return list(map(mark_of, jaxpr.outvars))


def _stray(eqn: Any, operands: Sequence[Any], given: Sequence[_Mark], varying: bool) -> Array | None:
    name, flags = eqn.primitive.name, [mark.stray for mark in given]
    if name == "select_n":
        chosen = jnp.asarray(operands[0], int)
        return _any([flags[0], *(flag & (chosen == i).any() for i, flag in enumerate(flags[1:]) if flag is not None)])
    if name not in ("gather", "dynamic_slice") or any(mark.varies for mark in given[1:]) != varying:
        return _any(flags)
    last = np.subtract(eqn.invars[0].aval.shape, eqn.params["slice_sizes"])
    if name == "dynamic_slice":
        index = jnp.asarray(operands[1:])
    elif _is_meant(eqn.params):
        return _any(flags)
    else:
        index, last = jnp.asarray(operands[1]), last[list(eqn.params["dimension_numbers"].start_index_map)]
    return _any([*flags, ((index < 0) | (index > last)).any()])


def _is_meant(params: dict[str, Any]) -> bool:
    if params["mode"] == lax.GatherScatterMode.CLIP:
        return bool(params["dimension_numbers"].collapsed_slice_dims)  # with none, it is `vmap` of a plain index
    fill = params["fill_value"]
    return fill is not None and bool(abs(fill) < 2**31 - 1)  # the default is NaN, or the least integer
