"""Refusing problems that have no one answer, on which a sound rule may never stop."""

import jax.numpy as jnp
import numpy as np

from ..bounds.problem import offers_of
from ..envs.base import Env
from ..questions import Best, Question
from ..questions.base import claims_of

_TIE = 32  # units in the last place; rounding in the sums hides a smaller gap


def fixed_means(env: Env) -> np.ndarray | None:
    """The means, unless each run has its own. An environment whose actions change from round to round is refused."""
    if len(stretches := env._unwrapped._stretches) > 1:
        list(map(fixed_means, stretches))
        return None
    if not (offers := offers_of(env := stretches[0])).steady:
        raise ValueError(
            f"The actions of this {type(env).__name__} can change from round to round, so none is the best; "
            "give fixed ones, all available."
        )
    return offers.means


def refuse_ties(means: np.ndarray, stop: Best) -> None:
    inside, outside = np.argsort(-means, kind="stable")[stop.top - 1 : stop.top + 1]
    gap = means[inside] - means[outside] + (0 if stop.epsilon is None else float(stop.epsilon))
    if gap <= _TIE * float(jnp.finfo(jnp.result_type(float)).eps) * abs(means[inside]):
        rounded = "" if gap == 0 else f" to the precision of {jnp.result_type(float)}"
        raise ValueError(
            f"Arms {inside} and {outside} tie at {means[inside]:g}{rounded}, so the rule may never stop; give it an "
            "epsilon, use a budget, or allow ties to play to the limit on steps."
        )


def refuse_boundary(means: np.ndarray, question: Question) -> None:
    at = jnp.asarray(means, float)
    claims = claims_of(question, at, question.answer(at))
    sizes = claims._replace(weights=jnp.abs(claims.weights))._weighed(jnp.abs(at))
    if (tied := np.asarray(claims._margins(at) <= _TIE * jnp.finfo(at.dtype).eps * sizes)).any():
        arms = np.asarray(claims.arms[tied.argmax()])[np.asarray(claims.weights[tied.argmax()]) != 0].tolist()
        raise ValueError(
            f"The means of the arms {arms} lie where the answer changes, so the rule may never find {question}; move "
            "the question, use a budget, or allow ties to play to the limit on steps."
        )
