"""Finding where a model looks at a row's position, at other rows, or at the number of rows.

It reads a recording of very many rows. Their number is prime, so an array has the rows just when its size is a multiple
of it, and it is large, so that a rule such as "after the first 5,000" shows. `validate` compares numbers on a few rows,
which finds what this does not know of.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

from .graph import Graph, body_of, equations
from .laws import fixed_parts
from .recording import Recording

MANY_ROWS = 1_000_003

_ALONG_AN_AXIS = {"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "sort", "rev"}


def uses_positions(many: Recording, *few: Recording) -> bool:
    """Whether any of the sites' arrays does. `few` are the same model's recordings of other numbers of rows."""
    reader = _Reader({number for recording in few for number in _numbers(recording)})
    fixed = fixed_parts(many.sites)
    graphs = [many.graph, *(part for part in fixed if isinstance(part, Graph))]
    held = [part for part in fixed if isinstance(part, float | np.ndarray | np.floating | jax.Array)]
    return any(map(reader.is_suspect, held)) or any(
        any(reader.run(graph.jaxpr, graph.constants, [False] * len(graph.jaxpr.invars))) for graph in graphs
    )


def _as_array(value: Any) -> np.ndarray:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


def _numbers(recording: Recording) -> set[float]:
    """Every constant number in it."""
    fixed = fixed_parts(recording.sites)
    found = [part for part in fixed if isinstance(part, float | np.ndarray | np.floating | jax.Array)]
    for graph in (recording.graph, *(part for part in fixed if isinstance(part, Graph))):
        found += [*graph.constants.values(), *(atom.val for atom in graph.outputs if isinstance(atom, Literal))]
        for eqn in equations(graph.jaxpr):
            found += [atom.val for atom in eqn.invars if isinstance(atom, Literal)]
            found += [value for inner in eqn.params.values() for value in getattr(inner, "consts", ())]
    return {number for value in found for number in _distinct(_as_array(value))}


def _distinct(array: np.ndarray) -> list[float]:
    return [number for number in np.unique(array).tolist() if number == number]


def _has_rows(shape: Sequence[int]) -> bool:
    return math.prod(shape) > 0 and math.prod(shape) % MANY_ROWS == 0


class _Reader:
    def __init__(self, usual: set[float]) -> None:
        self.usual = usual

    def is_suspect(self, value: Any) -> bool:
        """Whether a constant differs between rows, or was not there with fewer of them."""
        array = _as_array(value)
        for axis in (axis for axis, size in enumerate(array.shape) if _has_rows([size])):
            first = np.take(array, [0], axis)
            if ((array != first) & ((array == array) | (first == first))).any():
                return True
            array = first
        return not self.usual.issuperset(_distinct(array))

    def run(self, jaxpr: Any, constants: dict[Any, Any], marks: Sequence[bool]) -> list[bool]:
        marked = {var: var in constants and self.is_suspect(constants[var]) for var in jaxpr.constvars}
        marked.update(zip(jaxpr.invars, marks, strict=True))

        def look_up(atom: Any) -> bool:
            return self.is_suspect(atom.val) if isinstance(atom, Literal) else marked[atom]

        for eqn in jaxpr.eqns:
            marked.update(zip(eqn.outvars, self.apply(eqn, list(map(look_up, eqn.invars))), strict=True))
        return list(map(look_up, jaxpr.outvars))

    def apply(self, eqn: Any, marks: list[bool]) -> list[bool]:
        if isinstance(body := body_of(eqn), ClosedJaxpr):
            return self.run(body.jaxpr, dict(zip(body.jaxpr.constvars, body.consts, strict=True)), marks)
        name = eqn.primitive.name
        if name == "gather" or name.startswith("scatter"):
            numbers, shape = eqn.params["dimension_numbers"], eqn.invars[0].aval.shape
            indexed = numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims
            if any(_has_rows([shape[axis]]) for axis in indexed) and _has_rows(eqn.invars[1].aval.shape):
                marks[1] = False  # each row finds its own entry, as in x[arange(n), arm]
        inner = [any(self.run(part, {}, [False] * len(part.invars))) for part in jaxprs_in_params(eqn.params)]
        return [any(marks) or any(inner) or _crosses_rows(eqn)] * len(eqn.outvars)


def _crosses_rows(eqn: Any) -> bool:
    name, params = eqn.primitive.name, eqn.params
    before, after = ([_has_rows(var.aval.shape) for var in side] for side in (eqn.invars, eqn.outvars))
    if name == "iota":
        return _has_rows([params["shape"][params["dimension"]]])
    if name in _ALONG_AN_AXIS:
        axes = np.ravel(params.get("axis", params.get("dimension", params.get("dimensions"))))
        return any(_has_rows([eqn.invars[0].aval.shape[axis]]) for axis in axes)
    if name.startswith("scatter") or name == "dynamic_update_slice":
        return before[0] != before[2 if name.startswith("scatter") else 1]
    return name != "broadcast_in_dim" and bool(after) and (not all(after) if any(before) else any(after))
