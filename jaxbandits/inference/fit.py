"""From a model and data to a posterior."""

from collections.abc import Callable, Mapping
from operator import length_hint
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.checks import ArrayLike, as_key, is_traced
from .._core.columns import in_order, kept_names, names_of
from .._core.mistakes import is_ours
from .._numerics.compiled import Compiled
from .._programs.drifting import Drifting, steady
from .._programs.model import Model
from .._programs.program import Program, read_program
from .._programs.validate import validate
from .auto import Auto
from .composite import engine_for, is_exact, leaves_of
from .diagnostics import warn_of_trouble
from .drifting import Forgetting
from .engine import Engine
from .model_rows import check_model_rows
from .posterior import Posterior, Rewards

_ROOM_WHEN_TRACED = 4096  # further rows; under vmap, each posterior holds its own room


def fit(
    model: Model | Drifting | Callable[..., Any],
    *,
    arm: ArrayLike | None = None,
    x: ArrayLike | None = None,
    reward: Rewards | None = None,
    num_arms: int | None = None,
    num_features: int | None = None,
    inference: Engine | None = None,
    seed: int | PRNGKeyArray = 0,
) -> Posterior:
    """The posterior over expected rewards, given data; with no data, the prior.

    Args:
        model: A NumPyro function, a `Model` or a `Drifting` one.
        arm: `[n]`, the index of each row's arm, for a model that takes it.
        x: `[n, d]`, each row's features, for a model that takes them. A DataFrame's column names are kept, and
            later named features are matched to them.
        reward: `[n]`. A masked array's masked rows are left out. For a model with outcomes, a dict or a DataFrame
            with a column for each, which may be NaN, or left out, where the model masks it.
        num_arms: K, for a model with arms. It is not guessed, as some arms may have no data.
        num_features: d, needed only where there is no `x` to show it.
        inference: An engine from `jb.inference`. None means `Auto()`.
        seed: For engines that draw random numbers.

    Examples:
        >>> import jaxbandits as jb
        >>> posterior = jb.fit(jb.models.beta_bernoulli, arm=[0, 0, 1], reward=[1, 1, 0], num_arms=2)
        >>> [round(float(mean), 3) for mean in posterior.mean()]
        [0.75, 0.333]
    """
    num_features = num_features_in(x, reward) if num_features is None else num_features
    engine, program = resolved_engine(model, as_engine(inference), num_arms, num_features)
    engine.check(program)
    validate(program)
    if reward is None and (arm is not None or x is not None):
        raise ValueError("There are rows but no rewards; pass reward, or leave out arm and x to get the prior.")
    names = kept_names(None, names_of(x))
    rows = None if reward is None else check_model_rows(program, arm, in_order(x, names), reward)
    count = 0 if rows is None else len(rows.arm)
    if is_traced(program) and is_ours(type(engine)) and not is_exact(as_engine(inference), program):
        program = _without_derivatives(program)
    posterior = _prior(engine._for_tails(program), program, as_key(seed))
    if is_traced(posterior, rows):
        posterior = posterior.reserve(_ROOM_WHEN_TRACED + count)._ready()
    else:
        posterior = posterior._with_room(count)._ready()
    posterior, found = (posterior, {}) if rows is None else posterior._updated(rows, names)
    if not is_traced(posterior):
        warn_of_trouble({"The posterior": posterior.diagnostics() | found})
    return posterior


def resolved_engine(
    model: Any, asked: Engine, num_arms: int | None, num_features: int | None
) -> tuple[Engine, Program]:
    """The engine that does all that the model needs, and its program."""
    engine = engine_for(asked, program := read_program(steady(model), num_arms, num_features))
    if not isinstance(model, Drifting):
        return engine, program
    return Forgetting(engine, asked, eqx.tree_at(lambda own: own.model, model, program.model)), program


@jax.custom_jvp
def _without_derivatives(program: Program) -> Program:
    return program


@_without_derivatives.defjvp
def _refuse_derivative(primals: tuple[Program], changes: Any) -> Any:
    raise ValueError(
        f"The posterior of {primals[0].model.name} is approximate, so it cannot be differentiated; use a conjugate "
        "model, under the default engine."
    )


def num_features_in(x: Any, reward: Any) -> int | None:
    if x is None:
        return None
    if not (shape := np.shape(in_order(x, None))):
        raise ValueError("x is one number, but it must be [n, d], a row an observation.")
    # One feature of many rows, which `update` refuses with the shape that it wants.
    return 1 if len(shape) == 1 and _num_rows(reward) > 1 else shape[-1]


def _num_rows(reward: Any) -> int:
    """At most; the rows are checked later."""
    if isinstance(reward, Mapping):
        return max(map(_num_rows, reward.values()), default=0)
    return 0 if reward is None else length_hint(reward, 1)


@Compiled
def _prior(engine: Engine, program: Program, key: PRNGKeyArray) -> Posterior:
    return engine._unready_prior(program, key)


def as_engine(inference: Engine | None) -> Engine:
    if inference is not None and not isinstance(inference, Engine):
        raise TypeError(f"inference must be an engine, such as jb.inference.Exact(), not {inference!r}.")
    return Auto() if inference is None else inference


def engine_name(
    model: Model | Drifting, inference: Engine | None, num_arms: int | None, num_features: int | None
) -> str:
    """The class of the engine that does the work."""
    if not isinstance(engine := as_engine(inference), Auto):
        return type(engine).__name__
    leaves = leaves_of(engine, read_program(steady(model), num_arms, num_features))
    names = (type(own.chosen(part) if isinstance(own, Auto) else own).__name__ for own, part in leaves)
    return " and ".join(dict.fromkeys(names))
