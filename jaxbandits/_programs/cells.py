"""The proof that features only sort the rows into a few cells, and the finding of a row's cell.

A feature is a real number, but an index or a comparison that is made from it has few values. Each of those is a digit
of the cell's number. Two rows of one arm with the same digits give the same result, whatever the latents are.
"""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, jaxprs_in_params
from jaxtyping import Array, Int

from .graph import Values, body_of, run, summary, trace

_MAX_DIGITS = 8  # from one array
_RESHAPES = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}


class Digit(NamedTuple):
    value: Int[Array, ""]
    base: int


class Factor(NamedTuple):
    """A known number, kept by its log since only its product with the rest need fit in a float."""

    negative: Any
    log_size: Any


class Use(NamedTuple):
    """How one array uses the features."""

    name: Hashable  # arrays with one name are equal
    array: Any = None  # None where it depends on something unknown
    digits: Mapping[Hashable, Digit] = {}
    loose: bool = False  # whether it depends on the features other than through the digits
    # Where a loose number is a known one times, or plus, another that is not loose.
    factor: Factor | None = None
    offset: Any = None
    columns: tuple["Use", ...] = ()  # those that were joined to make its last axis


def uses_of(fn: Callable[..., Any], known: Any, x: Array, unknown: Any) -> Any:
    """The `Use` of each array that `fn(known, x, unknown)` returns."""
    shapes = []

    def flat(*arguments: Any) -> list[Array]:
        leaves, shape = jax.tree.flatten(fn(*arguments))
        shapes.append(shape)
        return leaves

    graph, enclosed = trace(flat, known, x, unknown)
    leaves = [*jax.tree.leaves((known, x, unknown)), *enclosed]
    values, place = graph.start(leaves), len(jax.tree.leaves(known))
    uses = {var: Use(var, value) for var, value in values.items()}
    uses[graph.inputs[place]] = Use("x", x, loose=True)
    uses |= {var: Use(var) for var in graph.inputs[place + 1 : len(leaves) - len(enclosed)]}
    return jax.tree.unflatten(shapes[0], _follow(graph.jaxpr, uses, {}))


def cell_of(digits: Mapping[Hashable, Digit]) -> Digit:
    """All the digits as one."""
    count = math.prod(digit.base for digit in digits.values())
    number = functools.reduce(lambda high, low: high * low.base + low.value, digits.values(), jnp.int32(0))
    return Digit(number, count)


def all_digits(uses: Sequence[Use]) -> dict[Hashable, Digit]:
    return {name: digit for use in uses for name, digit in use.digits.items()}


def _follow(jaxpr: Any, uses: dict[Any, Use], names: dict[Hashable, int]) -> list[Use]:
    def use_of(atom: Any) -> Use:
        return Use((str(atom.aval), summary(atom.val)), atom.val) if isinstance(atom, Literal) else uses[atom]

    for eqn in jaxpr.eqns:
        given = list(map(use_of, eqn.invars))
        if (body := body_of(eqn)) is None:
            found = _applied(eqn, given, names)
        else:
            held = {var: Use(var, value) for var, value in zip(body.jaxpr.constvars, body.consts, strict=True)}
            found = _follow(body.jaxpr, held | dict(zip(body.jaxpr.invars, given, strict=True)), names)
        uses.update(zip(eqn.outvars, found, strict=True))
    return list(map(use_of, jaxpr.outvars))


def _applied(eqn: Any, given: list[Use], names: dict[Hashable, int]) -> list[Use]:
    primitive, values = eqn.primitive.name, Values()
    if not eqn.effects and all(use.array is not None for use in given):
        values = {atom: use.array for atom, use in zip(eqn.invars, given, strict=True) if not isinstance(atom, Literal)}
        run(eqn, values)
    plain = values and not list(jaxprs_in_params(eqn.params)) and "callback" not in primitive
    key = (primitive, summary(eqn.params), *(use.name for use in given)) if plain else object()
    name = names.setdefault(key, len(names))
    if primitive == "gather":
        given = [given[0], *_indices(eqn, given[1])]
    found = []
    for place, var in enumerate(eqn.outvars):
        array = values.get(var)
        use = Use((name, place), array, all_digits(given), any(use.loose for use in given))
        if use.loose and array is None and all(map(_is_one_real, (*eqn.invars, var))):
            use = use._replace(**_parted(primitive, given))
        elif array is not None and var.aval.dtype == bool:
            use = _cut(use, array, 2)
        elif primitive == "concatenate" and eqn.params["dimension"] == var.aval.ndim - 1:
            use = use._replace(columns=tuple(given) if len(given) == var.aval.shape[-1] else ())
        found.append(use)
    return found


def _is_one_real(atom: Any) -> bool:
    return atom.aval.size == 1 and atom.aval.dtype == jnp.result_type(float)


def _cut(use: Use, array: Array, base: int, column: int = 0) -> Use:
    """The same, with a digit for each element of the array in place of its loose use of the features."""
    if not use.loose or jnp.size(array) > _MAX_DIGITS:
        return use
    elements = enumerate(jnp.ravel(array).astype(jnp.int32))
    return Use(use.name, use.array, {(use.name, column, i, base): Digit(value, base) for i, value in elements})


def _indices(eqn: Any, index: Use) -> list[Use]:
    """A gather's, one for each axis. All those past one end of an axis read the same."""
    found, sizes = [], eqn.params["slice_sizes"]
    for column, axis in enumerate(eqn.params["dimension_numbers"].start_index_map):
        use, place = (index.columns[column], 0) if index.columns else (index, column)
        if use.array is not None and use.loose:
            count = eqn.invars[0].aval.shape[axis] - sizes[axis] + 1
            use = _cut(use, jnp.clip(use.array[..., place].astype(int), -1, count) + 1, count + 2, place)
        found.append(use)
    return found


def _parted(primitive: str, given: list[Use]) -> dict[str, Any]:
    """The factor or the offset of a loose number that depends on something unknown."""
    if primitive in _RESHAPES:
        return {"factor": given[0].factor, "offset": given[0].offset}
    if primitive in ("mul", "div", "neg"):
        first, second, *_ = *map(_factor, given), Factor(False, 0.0)
        if first and second:
            log_size = first.log_size + (-second.log_size if primitive == "div" else second.log_size)
            return {"factor": Factor(first.negative ^ second.negative, log_size)}
    if primitive in ("add", "sub", "exp"):
        left, right, *_ = *map(_offset, given), 0.0
        if left is not None and right is not None:
            total = left - right if primitive == "sub" else left + right
            return {"factor": Factor(False, total)} if primitive == "exp" else {"offset": total}
    return {}


def _factor(use: Use) -> Factor | None:
    if use.loose and use.array is not None:
        return Factor(use.array.reshape(()) < 0, jnp.log(jnp.abs(use.array.reshape(()))))
    return use.factor if use.loose else Factor(False, 0.0)


def _offset(use: Use) -> Any:
    if use.loose and use.array is not None:
        return use.array.reshape(())
    return use.offset if use.loose else 0.0
