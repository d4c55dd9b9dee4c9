"""Values that follow the latents along one curve: the rules that prove it, and a way to read off the curve's argument.

`exp(x @ w)` and `sqrt(rate[segment, arm])` are monotone functions of one affine form of the latents. Their quantiles
are then those of that form, passed through the function.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array
from scipy import special

from .graph import CALLS, Values, run, value_of

WHOLE_LINE = (-math.inf, math.inf)

_MONOTONE: dict[str, Callable[[Any], Any]] = {
    "atan": np.arctan,
    "cbrt": np.cbrt,
    "erf": special.erf,
    "erfc": special.erfc,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": special.expit,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
_MONOTONE_ON_A_SIDE = {"abs", "integer_pow", "rsqrt", "square"}  # of zero
_BENDS = {*_MONOTONE, *_MONOTONE_ON_A_SIDE, "max", "min", "pow"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "div": np.divide,
    "mul": np.multiply,
    "neg": np.negative,
    "sub": np.subtract,
}
_POWERS = {"div", "integer_pow", "mul", "pow", "rsqrt", "sqrt", "square"}


@dataclass(frozen=True)
class Curve:
    """What holds for each element of a value as the latents vary, whatever the data."""

    single: bool = False  # it uses one entry of one site at most
    monotone: bool = False  # it is a continuous, monotone function of one affine form
    link: str | None = None  # "exp" for factor * exp(affine), and "logistic" for sigmoid(affine)
    span: tuple[float, float] = WHOLE_LINE
    one_sign: bool = False

    @classmethod
    def within(cls, span: tuple[float, float], **facts: Any) -> "Curve":
        return cls(span=span, one_sign=span[0] >= 0 or span[1] <= 0, **facts)


def bent(
    name: str, params: Mapping[str, Any], inner: Curve, affine: bool, place: int, literals: Sequence[float | None]
) -> Curve:
    """The result of an elementwise operation, of whose operands only the one at `place` uses the latents."""
    reciprocal, base = name == "div" and place == 1, name == "pow" and place == 0
    odd = name == "integer_pow" and params["y"] > 0 and params["y"] % 2 == 1
    if (name in _MONOTONE_ON_A_SIDE and not odd) or reciprocal or base:
        monotone = inner.one_sign
    else:
        monotone = name in _BENDS or name in _ARITHMETIC
    link = None
    if affine and (name in ("exp", "exp2", "logistic") or (name == "pow" and not base)):
        link = "logistic" if name == "logistic" else "exp"
    elif inner.link == "exp" and name in _POWERS and (name != "pow" or base):
        link = "exp"
    span, fn = WHOLE_LINE, (_MONOTONE | _ARITHMETIC).get(name)
    if monotone and fn and all(value is not None for i, value in enumerate(literals) if i != place):
        low, high = inner.span
        operands: list[Any] = list(literals)
        operands[place] = np.array([low or 0.0, high or -0.0])  # so that a reciprocal goes to the right infinity
        with np.errstate(all="ignore"):
            ends = fn(*operands)
        span = WHOLE_LINE if np.isnan(ends).any() else (float(ends.min()), float(ends.max()))
    found = Curve.within(span, single=inner.single, monotone=monotone and inner.monotone, link=link)
    return replace(found, one_sign=True) if inner.one_sign and name in _POWERS else found


def straightened(fn: Callable[[Any], Array], latents: Any, *, bare: bool = False) -> Array:
    """`fn(latents)`, which is proved monotone, with its bends left out. That is affine in the curve's argument.

    With `bare`, all arithmetic is left out, so that a value that uses a single entry becomes that entry.
    """
    closed, leaves = jax.make_jaxpr(fn)(latents), jax.tree.leaves(latents)
    return _straight(closed, leaves, [True] * len(leaves), _BENDS | set(_ARITHMETIC) if bare else _BENDS)[0][0]


def _straight(closed: Any, operands: list[Any], random: list[bool], skipped: set[str]) -> tuple[list[Any], list[bool]]:
    jaxpr = closed.jaxpr
    values: Values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True))
    latent = {var for var, flag in zip(jaxpr.invars, random, strict=True) if flag}

    def flags(atoms: Sequence[Any]) -> list[bool]:
        return [not isinstance(atom, Literal) and atom in latent for atom in atoms]

    for eqn in jaxpr.eqns:
        name, random = eqn.primitive.name, flags(eqn.invars)
        made = [any(random)] * len(eqn.outvars)
        if name in CALLS and any(random):
            found, made = _straight(eqn.params[CALLS[name]], [value_of(a, values) for a in eqn.invars], random, skipped)
            values.update(zip(eqn.outvars, found, strict=True))
        elif any(random) and (name in skipped or (name == "div" and random[1])):
            like = eqn.outvars[0].aval
            values[eqn.outvars[0]] = jnp.broadcast_to(values[eqn.invars[random.index(True)]], like.shape).astype(
                like.dtype
            )
        else:
            run(eqn, values)
        latent.update(var for var, flag in zip(eqn.outvars, made, strict=True) if flag)
    return [value_of(atom, values) for atom in jaxpr.outvars], flags(jaxpr.outvars)
