"""Checking rows against a model, whether they have one reward or several outcomes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.checks import is_traced, real_array
from .._core.task import Support
from .._numerics.compiled import Compiled
from .._programs.outcomes import given_to, masks_of, reads_nan, reward_of
from .._programs.program import Program
from .._programs.structure import outcomes_among
from .._programs.validate import check_indices, typical_latents, validate
from .rows import Rows, check_actions, check_rows, padded_blocks

Naming = Callable[[str, int], str]  # of one row's outcome, in a message


class _Finding(NamedTuple):
    """About one outcome of one row."""

    present: Array  # it is not masked
    possible: Array
    low: Array
    high: Array
    used: Array  # the row's reward or another outcome's distribution may be NaN for want of it


def as_reward(program: Program, reward: Any) -> Any:
    """A row's reward as floats: one number, or the model's outcomes out of those that are given."""
    if not (layout := program.layout):
        return jnp.asarray(reward, float)
    reward = by_name(layout, reward)
    if missing := [name for name in layout if name not in reward]:
        raise ValueError(f"The row lacks the outcome `{missing[0]}`; give it, as NaN where it is masked.")
    return {name: jnp.asarray(reward[name], float) for name in layout}


def by_name(layout: Mapping[str, Any], reward: Any) -> Any:
    if hasattr(reward, "keys") and (hasattr(reward, "columns") or all(isinstance(key, str) for key in reward.keys())):  # noqa: SIM118
        counts = list(layout) == ["reward"] and not isinstance(reward, Mapping) and "reward" not in reward
        return {"reward": reward} if counts else reward
    if list(layout) == ["reward"]:
        return {"reward": reward}
    example = ", ".join(f'"{name}": ...' for name in layout)
    raise TypeError(f"The model has outcomes, not one reward; pass reward={{{example}}}, or for a log their columns.")


def refuse_unknown(layout: Mapping[str, Any], given: Any) -> None:
    if unknown := [name for name in given.keys() if name not in layout]:  # noqa: SIM118
        fix = "it is computed from them, so leave it out" if unknown[0] == "reward" else "correct the name"
        raise ValueError(f"The model has no outcome `{unknown[0]}`, only {', '.join(layout)}; {fix}.")


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def _has_rows(value: Any) -> bool:
    """Whether it is a sequence that holds vectors, as a column of `Agent.history` does."""
    ragged = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    return ragged and any(np.ndim(row) for row in value)


def _column(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """`[n, *shape]`, with NaN for what is missing."""
    missing: Any = False
    if not is_traced(value):
        if shape:  # a whole vector may be missing
            value = [np.full(shape, np.nan) if _is_blank(row) else row for row in value] if _has_rows(value) else value
            value = np.full(shape, np.nan) if _is_blank(value) else value
        if hasattr(value, "isna"):  # of pandas, whose own NA is no number
            value = np.where(value.isna(), np.nan, np.asarray(value, object))
        value = np.ma.array(value, object) if np.ma.isMaskedArray(value) else value
        try:
            if np.asarray(value).dtype.kind in "USMm":
                raise TypeError
            value = np.array(np.ma.filled(value, np.nan), float)
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a number or a rectangular array of numbers.") from None
        value = np.where(missing := np.isnan(value), 0, value)
    wanted = f"[n, {', '.join(map(str, shape))}], a row an observation" if shape else "one number a row"
    column = real_array(name, value, (len(shape), len(shape) + 1), wanted)
    if column.shape[column.ndim - len(shape) :] != shape:
        raise ValueError(f"{name} has shape {column.shape}, but it must be {wanted}.")
    return (column if is_traced(column) else np.where(missing, np.nan, column)).reshape(-1, *shape)


def check_model_rows(program: Program, arm: Any, x: Any, reward: Any) -> Rows:
    """One row or many, in whichever form the model takes."""
    if program.layout:
        return check_outcome_rows(program, arm, x, reward)[0]
    rows = check_rows(arm, x, reward, program.num_arms, program.num_features, validate(program))
    check_indices(program, rows.arm, rows.x)
    return rows


def check_outcome_rows(
    program: Program, arm: Any, x: Any, reward: Any, naming: Naming = "{}[{}]".format
) -> tuple[Rows, Any]:
    """Checked rows, in which each masked outcome is NaN; and on the host their rewards, if the model has those."""
    layout = program.layout
    refuse_unknown(layout, given := by_name(layout, reward))
    columns = {name: _column(name, given[name], shape) for name, shape in layout.items() if name in given}
    if not columns:
        raise ValueError(f"The outcome `{next(iter(layout))}` is missing; give the outcomes {', '.join(layout)}.")
    first, *others = columns
    count = len(columns[first])
    if odd := [name for name in others if len(columns[name]) != count]:
        raise ValueError(f"{first} has {count} rows and {odd[0]} has {len(columns[odd[0]])}; give one of each a row.")
    rows = Rows(
        *check_actions(arm, x, count, program.num_arms, program.num_features),
        {name: columns.get(name, np.full((count, *shape), np.nan)) for name, shape in layout.items()},
    )
    check_indices(program, rows.arm, rows.x)
    if is_traced(rows, program):
        if needed := [name for name in layout if name not in given and not program.structure.columns[name].masked]:
            raise ValueError(f"The outcome `{needed[0]}` is missing, and the model does not mask it; give its values.")
        return rows, None
    if not count:
        return rows, np.zeros(0) if program.structure.has_reward else None
    with jax.core.eval_context():
        blocks = [jax.device_get(_assessed(program, block)) for block, _ in padded_blocks(rows)]
    found, rewards = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)
    for name in layout:
        _refuse_missing(name, rows.reward[name], found[name], naming)
    for name in layout:
        _refuse_impossible(program, name, rows.reward[name], found[name], naming)
    kept = {name: np.where(found[name].present, rows.reward[name].T, np.nan).T for name in layout}
    return rows._replace(reward=kept), rewards


def _refuse_missing(name: str, values: np.ndarray, found: Any, naming: Naming) -> None:
    if (missing := found.present & np.isnan(values.reshape(len(values), -1)).any(1)).any():
        raise ValueError(
            f"The outcome {naming(name, int(missing.argmax()))} is missing, and the model does not mask it in that "
            "row; give its value."
        )


def _refuse_impossible(program: Program, name: str, values: np.ndarray, found: Any, naming: Naming) -> None:
    outcome, flat = program.structure.outcomes[name], values.reshape(len(values), -1)
    if (used := ~found.present & found.used).any():
        raise ValueError(
            f"The outcome {naming(name, int(used.argmax()))} is masked, but the model uses its value in that row; "
            "guard each use with jnp.where, or mask the outcomes that depend on it too."
        )
    whole = (flat % 1 == 0).all(1) | (not outcome.site.discrete)
    known = not any(end.latents for end in outcome.bounds)
    if (bad := found.present & ~(whole & (found.possible | (not known)))).any():
        row = int(bad.argmax())
        ends = (float(found.low[row]), float(found.high[row])) if known else (-np.inf, np.inf)
        wanted = str(Support(*ends, outcome.site.discrete, outcome.open_low))
        if outcome.site.shape:
            wanted = f"possible for its {outcome.site.family.__name__.removesuffix('Probs')} distribution"
        shown = values[row].tolist() if outcome.site.shape else f"{values[row]:.10g}"
        raise ValueError(f"{naming(name, row)} is {shown}, but it must be {wanted} under this model.")


@Compiled
def _assessed(program: Program, rows: Rows) -> tuple[dict[str, _Finding], Array | None]:
    structure = program.structure
    latents = {name: site["value"] for name, site in typical_latents(program).latents.items()}

    def of_row(arm: Array, x: Array | None, outcomes: dict[str, Array]) -> Any:
        masks = masks_of(program, arm, x, outcomes)
        runs = {n: program.run(latents, arm, x, given_to(n, program, outcomes, masks)).of_outcome(n) for n in masks}
        spoilt = [(masks[n] & reads_nan(n, program, runs[n], masks), structure.outcomes[n].parents) for n in masks]
        reward, found = None, {}
        if structure.tallied is not None:
            reward = reward_of(program, arm, x, outcomes)
            spoilt.append((jnp.isnan(reward), outcomes_among(structure.tallied.inputs, masks)))
        for name, own in runs.items():
            used = jnp.array([False, *(is_nan for is_nan, reads in spoilt if name in reads)]).any()
            low, high = (end[0] for end in own.reward_bounds())
            found[name] = _Finding(masks[name], own.is_possible(outcomes[name][None])[0], low, high, used)
        return found, reward

    return jax.vmap(of_row)(*rows)
