"""A traced function: its jaxpr, a private copy of its constants, and a digest of what it computes."""

import hashlib
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

from .._core.checks import is_key, is_traced

Values = dict[Any, Any]  # by variable

# The parameter that holds the body, for the primitives that only call one.
CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr"}
CUSTOM_CALLS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


class Graph:
    """Later changes to the function, or to anything that it read, do not reach it.

    Attributes:
        inputs: A variable for each leaf of the arguments, and then for each traced value that the function enclosed.
    """

    def __init__(self, closed: Any) -> None:
        jaxpr = self.jaxpr = closed.jaxpr
        constants = list(zip(jaxpr.constvars, closed.consts, strict=True))
        self.constants = {var: kept(value) for var, value in constants if not is_traced(value)}
        self.inputs = [*jaxpr.invars, *(var for var, value in constants if is_traced(value))]
        self.outputs = jaxpr.outvars
        self._makers = {var: place for place, eqn in enumerate(jaxpr.eqns) for var in eqn.outvars}
        held = (summary(self.constants.get(var)) for var in jaxpr.constvars)
        self.digest = hashlib.sha256(b"".join([summary(jaxpr), *held])).digest()

    def start(self, leaves: Sequence[Any]) -> Values:
        """The values from which an evaluation begins."""
        return self.constants | {var: as_type_of(var, leaf) for var, leaf in zip(self.inputs, leaves, strict=True)}

    def evaluate(self, values: Values, atoms: Sequence[Any]) -> list[Any]:
        """Compute only what these atoms need and `values` lacks, and add it to `values`."""
        needed, waiting = set(), list(atoms)
        while waiting:
            atom = waiting.pop()
            if not isinstance(atom, Literal) and atom not in values and self._makers[atom] not in needed:
                needed.add(self._makers[atom])
                waiting += self.jaxpr.eqns[self._makers[atom]].invars
        for place in sorted(needed):
            run(self.jaxpr.eqns[place], values)
        return [value_of(atom, values) for atom in atoms]

    def run_effects(self, values: Values) -> None:
        """Such as a `jax.debug.print`, which no output needs."""
        for eqn in self.jaxpr.eqns:
            if eqn.effects and not any(var in values for var in eqn.outvars):
                self.evaluate(values, eqn.invars)
                run(eqn, values)


def trace(fn: Callable[..., Any], *arguments: Any) -> tuple[Graph, list[Any]]:
    """Run the Python function now, even if JAX has traced it before. Returns too the traced values that it enclosed."""
    closed = jax.make_jaxpr(lambda *arguments: fn(*arguments))(*arguments)
    return Graph(closed), [value for value in closed.consts if is_traced(value)]


def value_of(atom: Any, values: Values) -> Any:
    return atom.val if isinstance(atom, Literal) else values[atom]


def run(eqn: Any, values: Values) -> None:
    with eqn.ctx.manager:
        operands = [value_of(atom, values) for atom in eqn.invars]
        found = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    values.update(zip(eqn.outvars, found if eqn.primitive.multiple_results else [found], strict=True))


def as_type_of(var: Any, value: Any) -> Any:
    dtype = var.aval.dtype
    return value if jax.dtypes.issubdtype(dtype, jax.dtypes.extended) else jax.numpy.asarray(value, dtype)


def body_of(eqn: Any) -> Any:
    """The closed jaxpr that an equation only calls, or None."""
    if eqn.primitive.name in ("checkpoint", "remat2"):
        return ClosedJaxpr(eqn.params["jaxpr"], ())
    name = (CALLS | CUSTOM_CALLS).get(eqn.primitive.name)
    return None if name is None else eqn.params[name]


def equations(jaxpr: Any) -> Iterator[Any]:
    """Its own, and those of every jaxpr inside it."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from equations(inner)


def kept(value: Any) -> Any:
    """A copy of a NumPy array, which its owner could change in place."""
    return value if isinstance(value, jax.Array) or not np.ndim(value) else np.array(value)


def summary(value: Any) -> bytes:
    """Bytes that are equal for equal arrays, jaxprs and parameters, in any process."""
    if isinstance(value, Jaxpr):
        if value not in _digests:
            _digests[value] = _digest(value)
        held = getattr(value, "consts", ()) if isinstance(value, ClosedJaxpr) else ()
        return _digests[value] + b"".join(map(summary, held))
    if isinstance(value, ClosedJaxpr):
        return summary([value.jaxpr, *value.consts])
    if isinstance(value, jax.core.Tracer):
        return str(jax.typeof(value)).encode()
    if is_key(value):
        return summary(jax.random.key_data(value))
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return f"{array.dtype}{array.shape}".encode() + hashlib.sha256(array.tobytes()).digest()
    if isinstance(value, list | tuple):
        return b"(" + b",".join(map(summary, value)) + b")"
    if isinstance(value, dict):
        return summary(list(value.items()))
    if type(value).__name__ == "WrappedFun":  # a custom derivative, which JAX traces only when it is used
        return b"rule"
    return _ADDRESS.sub("", repr(value)).encode()


def _digest(jaxpr: Any) -> bytes:
    numbers = {var: number for number, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def named(atoms: Sequence[Any]) -> bytes:
        return summary([(str(a.aval), a.val) if isinstance(a, Literal) else numbers[a] for a in atoms])

    digest = hashlib.sha256(str([var.aval for var in numbers]).encode())
    for eqn in jaxpr.eqns:
        digest.update(eqn.primitive.name.encode() + named(eqn.invars) + summary(eqn.params))
        numbers.update({var: len(numbers) + place for place, var in enumerate(eqn.outvars)})
    digest.update(named(jaxpr.outvars))
    return digest.digest()
