"""A user's `record=` function."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from .._core.fields import as_tree
from .._core.mistakes import plain_tracing_errors
from .._core.round import Round
from .round import round_after
from .run import Problem, Run, offer_at

RecordFunction = Callable[[Any, Round], Any]

_EXAMPLE = 'as in lambda state, round: {"pulls": round.tally.pulls}'


class Record(eqx.Module):
    """Shows the function the policy's state, and the round, once the round's reward is in."""

    function: RecordFunction

    def __call__(self, problem: Problem, run: Run, t: Int[Array, ""]) -> Any:
        offer = offer_at(problem, run, t)[0]
        round = round_after(problem.bound, run.state, t, offer.x, offer.available)
        with plain_tracing_errors("record"):
            return _plain(self.function(run.state.policy, round), "")


def as_record(function: RecordFunction | None) -> Record | None:
    if function is None:
        return None
    try:
        inspect.signature(function).bind("state", "round")
    except TypeError:
        raise TypeError(f"record must be a function of (state, round), {_EXAMPLE}, not {function!r}.") from None
    return Record(as_tree(function))


def _plain(value: Any, place: str) -> Any:
    """Only what a result file can hold."""
    if type(value) is dict and all(isinstance(name, str) for name in value):
        return {name: _plain(part, f"{place}[{name!r}]") for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_plain(part, f"{place}[{index}]") for index, part in enumerate(value))
    if isinstance(value, jax.Array | np.ndarray | np.generic | int | float):
        dtype = jnp.result_type(value)
        if jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_:
            return jnp.asarray(value, float if dtype.kind == "V" else dtype)  # NumPy cannot save a bfloat16
    what = "None" if value is None else f"a {type(value).__name__}"
    raise TypeError(
        f"record returns {what}{place and f' at {place}'}; return arrays of numbers, in lists, tuples or dicts with "
        f"text for keys, {_EXAMPLE}."
    )
