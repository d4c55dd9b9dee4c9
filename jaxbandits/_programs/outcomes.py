"""A row with several outcomes, some of which may be masked.

A masked outcome is held as NaN. The masks are read from the row as it is. Everything else is read with a stand-in for
each masked outcome, which the check of a row shows to make no difference.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from .execute import Execution, blank
from .laws import is_discrete
from .program import Program
from .stable import stabilised

Outcomes = Mapping[str, Array]


def masks_of(program: Program, arm: Array, x: Array | None, outcomes: Outcomes) -> dict[str, Array]:
    """Whether the row has each outcome."""
    masks = program.run(blank, arm, x, outcomes).masks
    return {name: jnp.reshape(mask, ()) for name, mask in masks.items()}


def filled(outcomes: Outcomes, masks: Mapping[str, Array]) -> dict[str, Array]:
    return {name: jnp.where(mask, outcomes[name], 1.0) for name, mask in masks.items()}


def reward_of(program: Program, arm: Array, x: Array | None, outcomes: Outcomes) -> Array:
    """The value of the model's site `reward`."""
    run = program.run(blank, arm, x, filled(outcomes, masks_of(program, arm, x, outcomes)))
    return run.per_row(run.sites["reward"]["value"])[0]


def row_log_likelihood(run: Execution, reward: Array) -> Array:
    found = run.per_row(run.log_likelihood(reward[None], stabilised(run.likelihood)))[0]
    if is_discrete(run.likelihood):  # a probability over 1 is rounding gone wild; and ints have an end
        huge = jnp.abs(reward) >= float(jnp.iinfo(jnp.result_type(int)).max)
        found = jnp.where((found > 0.01) | (huge.any() if reward.ndim else huge), jnp.nan, found)
    return jnp.where(run.is_possible(reward[None])[0], found, -jnp.inf)


def with_masks(
    term: Callable[[Execution, Array], Array],
    program: Program,
    execute: Callable[[Outcomes | None], Execution],
    arm: Array,
    x: Array | None,
    reward: Any,
) -> Array:
    """`term(run, reward)`; or its sum over the outcomes that the row has."""
    if not program.layout:
        return term(execute(None), reward)
    masks, total = masks_of(program, arm, x, reward), jnp.zeros(())
    run = execute(values := filled(reward, masks))
    for name in run.outcomes:
        own, value = run.of_outcome(name), values[name]
        with contextlib.suppress(NotImplementedError):  # so that the gradient has no NaN
            value = jnp.where(masks[name], value, own.likelihood.support.feasible_like(value[None])[0])
        total += jnp.where(masks[name], term(own, value), 0)
    return total
