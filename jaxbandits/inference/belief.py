"""A policy's belief, which is a model or a fitted posterior: checking it, and the posterior that a run starts from."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.round import no_tally
from .._core.task import Support, Task
from .._programs.drifting import Drifting, steady
from .._programs.model import Model, as_model
from .._programs.program import read_program
from .._programs.validate import validate
from .drifting import ChangePointPosterior, DiscountedPosterior
from .engine import Engine
from .fit import resolved_engine
from .posterior import Posterior

# A model, which may drift, or a posterior to carry on from.
Belief = Model | Drifting | Posterior


def as_belief(model: Belief | Callable[..., Any]) -> Belief:
    return model if isinstance(model, Posterior | Drifting) else as_model(model)


def starting_posterior(belief: Belief, engine: Engine, task: Task, key: PRNGKeyArray, tails: bool = False) -> Posterior:
    """The posterior with which a run begins. `tails` says whether its far quantiles will be read."""
    if not isinstance(belief, Posterior):
        engine, program = resolved_engine(belief, engine, task.num_arms, task.num_features)
        belief = (engine._for_tails(program) if tails else engine).prior(program, key)
    return belief if task.max_rounds is None else belief.reserve(task.max_rounds)


def keeps_history(belief: Belief, engine: Engine, task: Task) -> bool:
    if isinstance(belief, Posterior):
        return belief.keeps_history
    engine, program = resolved_engine(belief, engine, task.num_arms, task.num_features)
    return engine.keeps_history(program)


def forgets(tree: Any) -> bool:
    """Whether it holds a `Drifting` model, or the posterior of one."""
    kinds = Drifting, DiscountedPosterior, ChangePointPosterior
    return any(isinstance(part, kinds) for part in jax.tree.leaves(tree, lambda part: isinstance(part, kinds)))


def ranks_chances(belief: Belief, task: Task) -> bool:
    """Whether rewards are 0 or 1, and an action's value is its chance of a 1."""
    if isinstance(belief, Posterior):
        rewards, declared = belief.support(), belief._declares_value
    else:
        rewards = validate(program := read_program(steady(belief), task.num_arms, task.num_features))
        declared = program.structure.declares_value
    return bool(Support(0, 1, discrete=True).covers(rewards).all()) and not declared


def _check_outcomes(name: str, layout: dict[str, tuple[int, ...]], task: Task) -> None:
    given = dict(task.outcomes)
    if not layout and not task.has_reward:
        raise no_tally(f"{name} takes one reward")
    for outcome, shape in layout.items():
        if outcome not in given:
            raise ValueError(
                f"{name} observes the outcome `{outcome}`, but a row has {', '.join(given) or 'only one reward'}; use "
                "an environment that gives it, such as FromModel with this model, or for a log name its columns."
            )
        if given[outcome] != shape:
            raise ValueError(f"{name} needs `{outcome}` in the shape {shape}, not {given[outcome]}; make them agree.")


def check_belief(belief: Belief, engine: Engine, task: Task, rewards: Support | None) -> None:
    """Refuse a model or posterior that does not fit the environment."""
    if isinstance(belief, Posterior):
        name, allowed, uses_arm = "The posterior", belief.support(), belief.uses_arm
        layout = belief._layout
        for what in ("num_arms", "num_features"):
            if getattr(belief, what) not in (None, getattr(task, what)):
                raise ValueError(
                    f"The posterior has {what}={getattr(belief, what)} and the environment has "
                    f"{getattr(task, what)}; make them agree."
                )
    else:
        name = f"The model {belief.name}"
        if steady(belief).takes("x") and task.num_features is None:
            raise ValueError(f"{name} takes features `x`, but the environment offers none; use one that does.")
        engine, program = resolved_engine(belief, engine, task.num_arms, task.num_features)
        engine.check(program)
        allowed, uses_arm, layout = validate(program), program.structure.uses_arm, program.layout
    _check_outcomes(name, layout, task)
    if task.shared_context and not uses_arm:
        raise ValueError(
            f"{name} ignores `arm`, and the environment offers one context for all arms, so they would tie; "
            "use a model with weights for each arm, or features for each action."
        )
    if rewards is not None and not (covered := allowed.covers(rewards)).all():
        arm = int(np.argmin(covered))
        raise ValueError(
            f"{name} cannot produce the environment's rewards: it needs {allowed.of_arm(arm)}, and gets "
            f"{rewards.of_arm(arm)}; use a model of the environment's family."
        )
