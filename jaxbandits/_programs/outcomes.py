"""A row with several outcomes, some of which may be masked.

Wherever the model uses a masked outcome, it reads NaN. A discrete one reads as 0 instead, since NaN would count as
true, unless that use tests it for NaN.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from .execute import Execution, blank
from .labels import Label
from .laws import is_discrete
from .program import Program
from .stable import stabilised

Outcomes = Mapping[str, Array]


def _read_by(use: Label, program: Program, outcomes: Outcomes, masks: Outcomes, nan: Any = jnp.nan) -> dict[str, Array]:
    """The outcomes as one use of them sees them. Those with no mask yet are left as they are."""
    found = dict(outcomes)
    for name, column in program.structure.columns.items():
        if name in masks and column.masked:
            as_zero = column.discrete and not use.tests_for_nan(f"outcome {name}")
            found[name] = jnp.where(masks[name], outcomes[name], 0.0 if as_zero else nan)
    return found


def masks_of(program: Program, arm: Array, x: Array | None, outcomes: Outcomes) -> dict[str, Array]:
    """Whether the row has each outcome."""
    masks: dict[str, Array] = {}
    for name, column in program.structure.columns.items():
        seen = _read_by(column.mask, program, outcomes, masks)
        masks[name] = jnp.reshape(program.run(blank, arm, x, seen).masks[name] if column.masked else True, ())
    return masks


def given_to(name: str, program: Program, outcomes: Outcomes, masks: Outcomes) -> dict[str, Array]:
    """What an outcome's distribution is made from. Where that is masked itself, it gets no NaN, nor its gradient."""
    use = program.structure.outcomes[name].site.log_prob
    return _read_by(use, program, outcomes, masks, jnp.where(masks.get(name, True), jnp.nan, 1.0))


def reward_of(program: Program, arm: Array, x: Array | None, outcomes: Outcomes) -> Array:
    """The value of the model's site `reward`. A NaN that cannot matter, as in `bought * spend`, is passed over."""
    masks, use = masks_of(program, arm, x, outcomes), program.structure.tallied
    assert use is not None

    def value(nan: float) -> Array:
        run = program.run(blank, arm, x, _read_by(use, program, outcomes, masks, nan))
        return run.per_row(run.sites["reward"]["value"])[0]

    found, small, large = map(value, (jnp.nan, 0.5, 1e6))
    return jnp.where(jnp.isnan(found) & (small == large), small, found)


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
    for name in program.structure.outcomes:
        values = given_to(name, program, reward, masks)
        own, value = execute(values).of_outcome(name), values[name]
        with contextlib.suppress(NotImplementedError):  # so that the gradient has no NaN
            value = jnp.where(masks[name], value, own.likelihood.support.feasible_like(value[None])[0])
        total += jnp.where(masks[name], term(own, value), 0)
    return total


def reads_nan(name: str, program: Program, run: Execution, masks: Outcomes) -> Array:
    """Whether an outcome's distribution, which is the reward's in this run, is NaN for want of an earlier outcome."""
    parents = [n for n in program.structure.outcomes[name].parents if program.structure.columns[n].masked]
    if not parents:
        return jnp.bool_(False)
    value = jnp.ones((1, *program.layout[name]))
    with contextlib.suppress(NotImplementedError):
        value = jnp.nan_to_num(run.likelihood.support.feasible_like(value), nan=1.0)
    return ~jnp.stack([masks[parent] for parent in parents]).all() & jnp.isnan(run.log_likelihood(value)).any()
