"""Noticing an index past the end of an array, which JAX would read as the last entry.

A read counts only if it reaches an output: one in the unused branch of a `where` does not. `mode="clip"` or a
`fill_value` says that the user means it.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal
from jaxtyping import Array, Bool

from .._numerics.dependence import scan_layout
from .graph import Graph, Values, body_of, run, value_of
from .labels import ELEMENTWISE

_MOVES = {"broadcast_in_dim", "reshape", "rev", "slice", "squeeze", "transpose"}


class _Mark(NamedTuple):
    varies: bool = False  # with the features or the latents
    stray: Array | None = None  # which elements were read from past an end; None where none can have been


def strays(graph: Graph, values: Values, moving: Iterable[Any], varying: bool) -> Bool[Array, ""] | None:
    """Whether an evaluation read past an end, at an index that does or does not vary with the `moving` variables.

    None where the graph has no such index.
    """
    marks = _follow(graph.jaxpr, dict(values), {var: _Mark(True) for var in moving}, varying)
    return _any(mark.stray for mark in marks)


def _either(flags: Iterable[Array | None]) -> Array | None:
    known = [flag for flag in flags if flag is not None]
    return functools.reduce(jnp.logical_or, known) if known else None


def _any(flags: Iterable[Array | None]) -> Array | None:
    return _either(None if flag is None else flag.any() for flag in flags)


def _follow(jaxpr: Any, values: Values, marks: dict[Any, _Mark], varying: bool) -> list[_Mark]:
    def mark_of(atom: Any) -> _Mark:
        return _Mark() if isinstance(atom, Literal) else marks.get(atom, _Mark())

    for eqn in jaxpr.eqns:
        if not eqn.outvars or eqn.outvars[0] in marks:  # an effect, or a latent
            continue
        given, operands = list(map(mark_of, eqn.invars)), [value_of(atom, values) for atom in eqn.invars]
        if (body := body_of(eqn)) is not None:
            outputs, found = _call(body, operands, given, varying)
            values.update(zip(eqn.outvars, outputs, strict=True))
        else:
            if eqn.outvars[0] not in values:
                run(eqn, values)
            mark = _Mark(any(each.varies for each in given), _stray(eqn, operands, given, varying))
            found = [mark] * len(eqn.outvars)
        marks.update(zip(eqn.outvars, found, strict=True))
    return list(map(mark_of, jaxpr.outvars))


def _call(body: Any, operands: Sequence[Any], given: Sequence[_Mark], varying: bool) -> tuple[list[Any], list[_Mark]]:
    inner = body.jaxpr
    values = dict(zip((*inner.constvars, *inner.invars), (*body.consts, *operands), strict=True))
    found = _follow(inner, values, dict(zip(inner.invars, given, strict=True)), varying)
    return [value_of(atom, values) for atom in inner.outvars], found


def _stray(eqn: Any, operands: Sequence[Any], given: Sequence[_Mark], varying: bool) -> Array | None:
    name, flags = eqn.primitive.name, [mark.stray for mark in given]
    if name in ("scan", "cond"):
        return _any([*flags, _in_control_flow(eqn, operands, _Mark(any(mark.varies for mark in given)), varying)])
    if name == "select_n":
        chosen = jnp.asarray(operands[0], int)
        return _either([flags[0], *(flag & (chosen == i) for i, flag in enumerate(flags[1:]) if flag is not None)])
    if name in ELEMENTWISE:
        return _either(flags)
    indexes = name in ("gather", "dynamic_slice")
    checked = indexes and any(mark.varies for mark in given[1:]) == varying and not _is_meant(eqn.params)
    if not (indexes or name in _MOVES) or not (checked or flags[0] is not None):
        return _any(flags)
    # The same move, made on the flags.
    source = jnp.broadcast_to(False if flags[0] is None else flags[0], eqn.invars[0].aval.shape).astype(np.int32)
    params, beyond = dict(eqn.params), None
    if name == "gather":
        params |= {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": int(checked)}
    elif checked:
        index = jnp.asarray(operands[1:])
        beyond = ((index < 0) | (index > np.subtract(source.shape, params["slice_sizes"]))).any()
    return _either([eqn.primitive.bind(source, *operands[1:], **params) > 0, beyond, _any(flags[1:])])


def _in_control_flow(eqn: Any, operands: Sequence[Any], mark: _Mark, varying: bool) -> Array | None:
    """Whether any step of a scan, or the branch that is taken, reads past an end."""
    params, seen = eqn.params, []

    def call(body: Any, *arguments: Any) -> tuple[list[Any], Array]:
        outputs, found = _call(body, arguments, [mark] * len(arguments), varying)
        seen.append(flag := _any(each.stray for each in found))
        return outputs, jnp.bool_(False) if flag is None else flag

    if eqn.primitive.name == "cond":
        branches = [lambda body=body: call(body, *operands[1:])[1] for body in params["branches"]]
        stray = lax.switch(operands[0], branches)
    elif eqn.primitive.name == "scan":
        fixed, carried = scan_layout(eqn)

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], Array]:
            outputs, flag = call(params["jaxpr"], *operands[:fixed], *carry, *row)
            return outputs[:carried], flag

        start, rows = list(operands[fixed : fixed + carried]), list(operands[fixed + carried :])
        stray = lax.scan(step, start, rows, params["length"], params["reverse"])[1].any()
    return stray if any(flag is not None for flag in seen) else None


def _is_meant(params: dict[str, Any]) -> bool:
    if params.get("mode") == lax.GatherScatterMode.CLIP:
        return bool(params["dimension_numbers"].collapsed_slice_dims)  # with none, it is `vmap` of a plain index
    fill = params.get("fill_value")
    return fill is not None and bool(abs(fill) < 2**31 - 1)  # the default is NaN, or the least integer
