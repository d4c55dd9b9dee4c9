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

from .._core.checks import is_key
from .graph import Graph, body_of, equations
from .laws import fixed_parts
from .recording import Recording

# A number of rows, and the bytes that a model's constants may take for each. NumPy really makes those.
_SIZES = ((1_000_003, 8), (10_007, 2048))

_ALONG_AN_AXIS = {"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "sort", "rev"}


def rows_to_read(few: Recording, some: Recording) -> int | None:
    """How many rows to record, judging by two small recordings; or None, where only numbers can be compared.

    That is so if the function loops over the rows in Python, takes them in batches, or makes a table of their pairs.
    """
    short, long = (list(equations(each.graph.jaxpr)) for each in (few, some))
    more = some.num_rows - few.num_rows

    def odd_loops(eqns: list[Any], rows: int) -> list[int]:
        return [eqn.params["length"] for eqn in eqns if eqn.primitive.name == "scan" and eqn.params["length"] != rows]

    def has_pairs(eqns: list[Any], rows: int) -> bool:
        return any(var.aval.shape.count(rows) > 1 for eqn in eqns for var in eqn.outvars)

    batched = set(odd_loops(short, few.num_rows)) - {some.num_rows} != set(odd_loops(long, some.num_rows)) - {
        few.num_rows
    }
    if len(long) - len(short) >= more or batched or (has_pairs(short, few.num_rows) and has_pairs(long, some.num_rows)):
        return None
    small, large = (sum(_as_array(value).nbytes for value in each.graph.constants.values()) for each in (few, some))
    return next((rows for rows, most in _SIZES if large - small <= most * more), None)


def uses_positions(many: Recording, *few: Recording) -> bool:
    """Whether any of the sites' arrays does. `few` are the same model's recordings of other numbers of rows."""
    reader = _Reader(many.num_rows, {number for recording in few for number in _numbers(recording)})
    fixed = fixed_parts(many.sites)
    graphs = [many.graph, *(part for part in fixed if isinstance(part, Graph))]
    held = [part for part in fixed if isinstance(part, float | np.ndarray | np.floating | jax.Array)]
    return any(map(reader.is_suspect, held)) or any(
        any(reader.run(graph.jaxpr, graph.constants, [False] * len(graph.jaxpr.invars))) for graph in graphs
    )


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(value) if is_key(value) else value)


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


class _Reader:
    def __init__(self, num_rows: int, usual: set[float]) -> None:
        self.num_rows, self.usual = num_rows, usual

    def has_rows(self, shape: Sequence[int]) -> bool:
        return math.prod(shape) > 0 and math.prod(shape) % self.num_rows == 0

    def is_suspect(self, value: Any) -> bool:
        """Whether a constant differs between rows, or was not there with fewer of them."""
        array = _as_array(value)
        for axis in (axis for axis, size in enumerate(array.shape) if self.has_rows([size])):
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
            rows = [axis for axis in indexed if self.has_rows([shape[axis]])]
            whole = name == "gather" and all(eqn.params["slice_sizes"][axis] == shape[axis] for axis in rows)
            if rows and (whole or self.has_rows(eqn.invars[1].aval.shape)):
                marks[1] = False  # each row finds its own entry, as in x[arange(n), arm]
        elif name in ("dynamic_slice", "dynamic_update_slice"):
            first, shape = 1 if name == "dynamic_slice" else 2, eqn.invars[0].aval.shape
            part = (eqn.outvars[0] if first == 1 else eqn.invars[1]).aval.shape
            # Where a slice takes the whole axis, as x[:, j] does, its start makes no difference.
            marks[first:] = [mark and a != b for mark, a, b in zip(marks[first:], shape, part, strict=True)]
        inner = [any(self.run(part, {}, [False] * len(part.invars))) for part in jaxprs_in_params(eqn.params)]
        return [any(marks) or any(inner) or self.crosses_rows(eqn)] * len(eqn.outvars)

    def crosses_rows(self, eqn: Any) -> bool:
        name, params = eqn.primitive.name, eqn.params
        before, after = ([self.has_rows(var.aval.shape) for var in side] for side in (eqn.invars, eqn.outvars))
        if name in ("scan", "while", "cond"):  # their bodies are read too
            return name == "scan" and self.has_rows([params["length"]]) and not all(after)
        if name == "iota":
            return self.has_rows([params["shape"][params["dimension"]]])
        if name in _ALONG_AN_AXIS:
            axes = np.ravel(params.get("axis", params.get("dimension", params.get("dimensions"))))
            return any(self.has_rows([eqn.invars[0].aval.shape[axis]]) for axis in axes)
        if name.startswith("scatter") or name == "dynamic_update_slice":
            return before[0] != before[2 if name.startswith("scatter") else 1]
        if name == "slice" and before[0]:
            sizes = zip(eqn.invars[0].aval.shape, eqn.outvars[0].aval.shape, strict=True)
            return any(old != new and self.has_rows([old]) for old, new in sizes)
        return (
            name not in ("broadcast_in_dim", "tile") and bool(after) and (not all(after) if any(before) else any(after))
        )
