"""What one run knows between two calls, and keeping its types fixed."""

from typing import Any, NamedTuple

import jax
from jax import lax

from .._core.learner import Learner
from .._core.round import Tally
from .bind import Bound
from .streams import FirstAgentStreams, Streams


class State(NamedTuple):
    """The policy's own state, the stopping rule's, the tally that they share, and the random numbers of each."""

    policy: Any
    rule: Any
    tally: Tally
    streams: Streams | FirstAgentStreams


def carried(bound: Bound, before: State, after: State) -> State:
    """The later state, checked to be one that a loop can carry on with, and with no weak types."""
    check_state(bound.policy, before.policy, after.policy)
    if bound.stop is not None:
        check_state(bound.stop, before.rule, after.rule)
    return typed_like(after, before)


def typed_like(state: Any, model: Any) -> Any:
    """With the model's dtypes. None is left weak, since a change of weakness would have a round traced again."""

    def typed(leaf: Any, like: Any) -> Any:
        own, dtype = jax.typeof(leaf), jax.typeof(like).dtype
        return lax.convert_element_type(leaf, dtype) if own.weak_type or own.dtype != dtype else leaf

    return jax.tree.map(typed, state, model)


def check_returned(learner: Learner, before: Any, after: Any) -> Any:
    if after is None and before is not None:
        name = type(learner).__name__
        raise TypeError(f"A method of {name} returns None; return the new state, which cannot be changed in place.")
    return after


def check_state(learner: Learner, before: Any, after: Any) -> None:
    """Say what JAX would, of a loop's carry, in the user's own terms."""
    name = type(learner).__name__
    if jax.tree.structure(before) != jax.tree.structure(check_returned(learner, before, after)):  # type: ignore[operator]
        raise TypeError(f"The methods of {name} must return a state with the structure that init gave it.")
    for old, new in zip(*(map(jax.typeof, jax.tree.leaves(state)) for state in (before, after)), strict=True):
        if old.shape != new.shape or (old.dtype != new.dtype and not old.weak_type):
            raise TypeError(
                f"{name}.init gives an array of {old.str_short()} that becomes {new.str_short()} in a round; "
                "start it with the type and shape that update gives it."
            )
