"""What theory says of an identification study: its guarantee, its lower bound and the optimal allocation."""

import contextlib
import math
import warnings
from typing import Any, cast

import numpy as np

from .. import bounds
from .._core.cautions import ApproximationWarning
from .._core.checks import depth_of_caller
from .._core.guarantee import Guarantee
from .._evidence.agreement import allows_all_means
from .._loop.bind import Bound
from .._sequential.complexity import information_needed
from ..bounds.problem import bounded_means
from ..bounds.questions import complexity, is_linear
from ..envs.base import Env, known_family
from ..inference.belief import forgets
from ..questions import Best, Question
from ..stopping.base import StoppingRule, guarantee_of, level_of
from .precision import BLURRED, is_blurred

_MOST_BOUNDED = 32  # arms, for a lower bound that takes linear programs


def theory_of(env: Env, bound: Bound, pulls: np.ndarray) -> dict[str, Any]:
    """The guarantee, the lower bound and w*."""
    stop, doubt, family, env = cast(StoppingRule, bound.stop), bound.doubt, known_family(env), env._unwrapped
    kind, note = guarantee_of(stop, family, bound.policy.adaptive)
    if len(env._stretches) > 1:
        kind, note = "heuristic", "The arms change, and every guarantee is for arms that do not."
    elif kind == "bayesian" and (forgets(stop) or bound.policy._forgets):
        kind, note = "heuristic", "A posterior that forgets is not that of the prior, so its risk is not promised."
    if kind == "proven" and (misfit := stop._misfit(env)) is not None:
        kind, note = "heuristic", misfit
    if doubt is None and kind != "heuristic" and is_blurred(env, pulls):
        doubt = Guarantee("heuristic", BLURRED)
        warnings.warn(BLURRED, ApproximationWarning, depth_of_caller())
    kind, note = doubt or (kind, note)
    name, level = level_of(stop)
    least, weights = math.nan, np.zeros(0)
    question = stop._question
    if name != "budget" and (is_linear(env) or type(question) is not Best):
        least, weights = _least_pulls(env, question, level if name == "delta" else None, pulls.shape[1])
    elif family is not None and stop.epsilon is None and name != "budget" and (means := bounded_means(env)) is not None:
        ranked = -np.sort(-means)
        if ranked[stop.top - 1] > ranked[stop.top]:
            weights = bounds.characteristic_time(env).weights if stop.top == 1 else weights
            least = bounds.pulls_needed(env, level, stop.top) if level and name == "delta" else least
    if (
        (tying := stop._tying_likelihood) is not None
        and (weights.size or least > 0)
        and not allows_all_means(tying, env)
    ):
        least, weights = math.nan, np.zeros(0)
    theory = {"lower_bound": least, "optimal_weights": weights}
    return theory | {"guarantee": kind, "guarantee_note": note, "level_name": name, "level": level}


def _least_pulls(env: Env, question: Question, delta: float | None, num_arms: int) -> tuple[float, np.ndarray]:
    """The lower bound and w*, where they exist and are quickly found."""
    if num_arms <= _MOST_BOUNDED and (is_linear(env) or bounded_means(env) is not None):
        with contextlib.suppress(ValueError, ArithmeticError):
            time, weights, is_bound = complexity(env, question)
            return time * float(information_needed(np.float64(delta))) if delta and is_bound else math.nan, weights
    return math.nan, np.zeros(0)
