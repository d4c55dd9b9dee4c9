"""Abstract interpretation of a jaxpr, which gives each value its label.

A property passes through a primitive only if a rule says so, so an unknown primitive can make a proof fail but never
make a wrong one succeed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from .._core.checks import is_traced
from .curves import Curve, bent
from .graph import CALLS, CUSTOM_CALLS, equations
from .labels import ARM, BOOLEAN_REWARD, ELEMENTWISE, REWARD, WHOLE_REWARD, Input, Label
from .owners import axes_indexed_by_arm, owners_of


@dataclass(frozen=True)
class Reading:
    """The labels of a function's outputs, and what was noticed on the way."""

    outputs: Any
    shortest_arm_axis: float  # the shortest axis that is indexed by arm
    calls_host: bool


def read(fn: Callable[..., Any], arguments: Any, labels: Any) -> Reading:
    """Trace `fn(*arguments)` and label its outputs, given a label for each leaf of the arguments."""
    jaxpr, shapes = jax.make_jaxpr(fn, return_shape=True)(*arguments)
    reader = _Reader()
    outputs = reader.run(jaxpr, jax.tree.leaves(labels))
    return Reading(jax.tree.unflatten(jax.tree.structure(shapes), outputs), reader.shortest, _calls_host(jaxpr.jaxpr))


def _calls_host(jaxpr: Any) -> bool:
    return any(eqn.primitive.name in ("pure_callback", "io_callback") for eqn in equations(jaxpr))


# These move elements without changing them.
_MOVES = {"broadcast_in_dim", "copy", "copy_p", "gather", "reshape", "rev", "slice", "squeeze", "transpose"}
_MOVES |= {"dynamic_slice", "split", "unstack"}
_JOINS = {"add", "add_any", "concatenate", "pad", "scatter", "scatter-add", "select_n", "stack", "sub"}
_SUMS = {"cumsum", "neg", "reduce_sum"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0}


def _constant(value: Any) -> Label:
    if is_traced(value) or jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.extended):
        return Label()
    array = np.asarray(value)
    uniform = array.dtype.kind in "biuf" and len(np.unique(array)) == 1
    return Label(literal=float(array.flat[0]) if uniform else None)


class _Reader:
    def __init__(self) -> None:
        self.shortest = math.inf

    def run(self, closed: Any, labels: Sequence[Label]) -> list[Label]:
        jaxpr = closed.jaxpr
        known = dict(zip(jaxpr.constvars, map(_constant, closed.consts), strict=True))
        known.update(zip(jaxpr.invars, labels, strict=True))

        def look_up(atom: Any) -> Label:
            return _constant(atom.val) if isinstance(atom, Literal) else known[atom]

        for eqn in jaxpr.eqns:
            known.update(zip(eqn.outvars, self.apply(eqn, [look_up(v) for v in eqn.invars]), strict=True))
        return [look_up(v) for v in jaxpr.outvars]

    def apply(self, eqn: Any, operands: list[Label]) -> list[Label]:
        name = eqn.primitive.name
        if name in CALLS:
            return self.run(eqn.params[CALLS[name]], operands)
        # Features are read off by differentiation, so a custom derivative must not pass for affine.
        if name in CUSTOM_CALLS:
            outputs = self.run(eqn.params[CUSTOM_CALLS[name]], operands)
            opaque = {"copy": None, "power": None, "blocker": "a function with a custom derivative", "curve": Curve()}
            return [replace(out, **opaque) if out.latents else out for out in outputs]  # type: ignore[arg-type]
        if name == "select_n" and operands[0].literal is not None:
            return [operands[1 + int(operands[0].literal)]]
        if name == "gather":
            for axis in axes_indexed_by_arm(eqn, operands[1]):
                self.shortest = min(self.shortest, eqn.invars[0].aval.shape[axis])
        latents = frozenset().union(*(operand.latents for operand in operands))
        blocker = _blocker(eqn, operands)
        label = Label(
            latents=latents,
            inputs=_inputs(eqn, operands),
            copy=_copy(eqn, operands),
            branches=bool(latents) and (name == "select_n" or any(operand.branches for operand in operands)),
            blocker=blocker,
            power=_power(eqn, operands) if len(latents) == 1 else None,
            owners=owners_of(eqn, operands),
            literal=_literal(eqn, operands),
            arm_columns=_arm_columns(eqn, operands),
            curve=_curve(eqn, operands, blocker is None, len(latents)),
            inner_inputs=_inner_inputs(eqn, operands),
        )
        return [label] * len(eqn.outvars)


def _inputs(eqn: Any, operands: Sequence[Label]) -> frozenset[str]:
    inputs, name = frozenset[str]().union(*(operand.inputs for operand in operands)), eqn.primitive.name
    if name == "is_finite" or (name in ("eq", "ne") and eqn.invars[0] is eqn.invars[1]):
        return inputs | {f"tested {each}" for each in inputs if each.startswith("outcome ")}
    return inputs


def _moves(eqn: Any, operands: Sequence[Label]) -> bool:
    """Whether the result holds elements of the first operand, picked without regard to the latents."""
    if eqn.primitive.name == "convert_element_type":
        old, new = eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
        return old.kind == new.kind and (new.itemsize >= old.itemsize or new == np.int32)
    return eqn.primitive.name in _MOVES and not any(index.latents for index in operands[1:])


def _may_fill(eqn: Any, operands: Sequence[Label]) -> bool:
    """Whether a gather may return its fill value, for an index out of range."""
    return eqn.primitive.name == "gather" and "FILL" in str(eqn.params["mode"]) and operands[1].copy != ARM


def _copy(eqn: Any, operands: Sequence[Label]) -> str | Input | None:
    if _moves(eqn, operands) and not _may_fill(eqn, operands):
        return operands[0].copy
    if eqn.primitive.name != "convert_element_type" or operands[0].copy not in (REWARD, WHOLE_REWARD, BOOLEAN_REWARD):
        return None
    dtype = eqn.outvars[0].aval.dtype
    return WHOLE_REWARD if dtype.itemsize >= 4 and operands[0].copy != BOOLEAN_REWARD else BOOLEAN_REWARD


def _literal(eqn: Any, operands: Sequence[Label]) -> float | None:
    name = eqn.primitive.name
    if name == "lt" and operands[0].copy == ARM and operands[1].literal == 0:
        return 0.0  # indexing wraps negative indices, and an arm is never one
    if not operands or operands[0].literal is None:
        return None
    if name == "convert_element_type":
        return float(np.asarray(operands[0].literal).astype(eqn.outvars[0].aval.dtype))
    return operands[0].literal if _moves(eqn, operands) and not _may_fill(eqn, operands) else None


def _arm_columns(eqn: Any, operands: Sequence[Label]) -> frozenset[int]:
    if eqn.primitive.name != "concatenate" or eqn.params["dimension"] != eqn.outvars[0].aval.ndim - 1:
        return frozenset()
    starts = np.cumsum([0, *(v.aval.shape[-1] for v in eqn.invars)])
    return frozenset(int(start) for start, part in zip(starts, operands, strict=False) if part.copy == ARM)


def _blocker(eqn: Any, operands: Sequence[Label]) -> str | None:
    name, random = eqn.primitive.name, [bool(operand.latents) for operand in operands]
    if not any(random):
        return None
    if earlier := next((operand.blocker for operand in operands if operand.blocker), None):
        return earlier
    if name in ("mul", "dot_general"):
        return "a product of latents" if all(random) else None
    if name == "div":
        return "division by a latent" if random[1] else None
    if name == "integer_pow":
        return None if eqn.params["y"] == 1 else "a power"
    floating = jax.dtypes.issubdtype(eqn.invars[random.index(True)].aval.dtype, np.floating)
    return None if floating and (name in _JOINS or name in _SUMS or _moves(eqn, operands)) else f"`{name}`"


def _curve(eqn: Any, operands: Sequence[Label], affine: bool, num_sites: int) -> Curve:
    name, random = eqn.primitive.name, [operand for operand in operands if operand.latents]
    if not random:
        return Curve()
    if _moves(eqn, operands) and not _may_fill(eqn, operands):
        return operands[0].curve
    if _moves(eqn, operands) or (name == "select_n" and not operands[0].latents):
        single = num_sites == 1 and all(part.curve.single for part in random)
        return Curve(single, all(part.curve.monotone for part in random))
    if name in ELEMENTWISE and len(random) == 1:
        place = [bool(operand.latents) for operand in operands].index(True)
        found = bent(name, eqn.params, random[0].curve, random[0].affine, place, [part.literal for part in operands])
        return replace(found, monotone=found.monotone or affine)
    product = name in ("mul", "div") and all(part.link == "exp" for part in random)
    return Curve(monotone=affine, link="exp" if product else None)


def _inner_inputs(eqn: Any, operands: Sequence[Label]) -> frozenset[str]:
    if not any(operand.latents for operand in operands):
        return frozenset()
    if eqn.primitive.name in ("mul", "div"):
        return operands[0].inner_inputs | operands[1].inner_inputs
    if _moves(eqn, operands) and not _may_fill(eqn, operands):
        return operands[0].inner_inputs.union(*(index.inputs for index in operands[1:]))
    return frozenset().union(*(operand.inputs for operand in operands))


def _power(eqn: Any, operands: Sequence[Label]) -> float | None:
    name = eqn.primitive.name
    powers = [operand.power if operand.latents else 0.0 for operand in operands]
    known = [power for power in powers if power is not None]
    if len(known) < len(powers):
        return None
    if name in ("mul", "dot_general"):
        return known[0] + known[1]
    if name == "div":
        return known[0] - known[1]
    if name == "triangular_solve":
        return known[1] - known[0]
    if name in _SUMS or (_moves(eqn, operands) and not _may_fill(eqn, operands)):
        return known[0]
    if name in _JOINS and not name.startswith("scatter") and not (name == "select_n" and operands[0].latents):
        parts = operands[1:] if name == "select_n" else operands
        degrees = {part.power for part in parts if not _fits_any_degree(part)}
        return degrees.pop() if len(degrees) == 1 else None
    exponent = {"pow": operands[-1].literal, "integer_pow": eqn.params.get("y"), "cholesky": 0.5} | _POWERS
    return None if exponent.get(name) is None else known[0] * exponent[name]


def _fits_any_degree(label: Label) -> bool:
    """Zero is homogeneous of every degree, and so is the NaN that marks a failed factorisation."""
    return label.literal is not None and (label.literal == 0 or math.isnan(label.literal))
