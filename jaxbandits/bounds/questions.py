"""T* and w* for any question, on the arms of a family or on linear ones."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import ArrayLike, one_of, real_array
from .._evidence.costs import check_claims, claim_costs
from .._sequential.divergences import Arm
from ..envs.base import Env
from ..envs.linear import Linear
from ..families.base import Family, jit_by_family
from ..questions import Above, Best, Question
from ..questions.asking import Asked, asked
from ..questions.base import Claims, claims_of
from .allocation import Evidence, best_allocation, column_basis, linear_evidence
from .problem import arms_of, in_float64

MAX_ARMS, _MOST_ANSWERS = 200, 64


class Complexity(NamedTuple):
    time: float
    weights: np.ndarray
    is_bound: bool  # whether only one answer is right, and the claims that bind fail just where it turns wrong


def is_linear(env: Any) -> bool:
    """Whether it is `Linear`, with fixed actions and noise."""
    return (
        isinstance(env, Env)
        and type(env := env._unwrapped) is Linear
        and not callable(env.actions)
        and bool(np.all(env.noise_sd))
    )


def _check_size(num_arms: int) -> None:
    if num_arms > MAX_ARMS:
        raise ValueError(f"There are {num_arms:,} arms, past the limit of {MAX_ARMS} for this allocation; use fewer.")


@jit_by_family
def _costs(family: Family, means: Any, weights: Any, claims: Claims) -> Any:
    return claim_costs(Arm(family, means, weights), claims)


def _dense(claims: Claims, parts: Any, size: int) -> np.ndarray:
    np.add.at(whole := np.zeros((len(parts), size)), (np.arange(len(parts))[:, None], claims.arms), parts)
    return whole


def _family_evidence(family: Family, means: np.ndarray, claims: Claims) -> Callable[[np.ndarray], Evidence]:
    def at(weights: np.ndarray) -> Evidence:
        total, parts, moves = map(np.asarray, _costs(family, means, weights, claims))
        return Evidence(total, _dense(claims, parts, len(means)) / weights, _dense(claims, moves, len(means)))

    return at


def _right_answers(question: Asked, means: np.ndarray) -> list[Claims]:
    """The claims of each. Only `Best` is known to have others than its own."""
    best = question.question
    if type(best) is not Best or best.epsilon is None:
        return [question.at(jnp.asarray(means), jnp.uint32(0))[1]]
    good = np.flatnonzero(means >= np.sort(means)[-best.top] - best.epsilon)
    if math.comb(len(good), best.top) > _MOST_ANSWERS:
        raise ValueError(
            f"Over {_MOST_ANSWERS} answers are right, and T* is the least of theirs; use a smaller epsilon."
        )
    masks = (np.isin(np.arange(len(means)), arms) for arms in itertools.combinations(good, best.top))
    return [claims_of(best, jnp.asarray(means), jnp.asarray(mask)) for mask in masks]


@in_float64
def complexity(env: Any, question: Question) -> Complexity:
    if linear := is_linear(env):
        actions, theta, sds = (
            np.asarray(getattr(env._unwrapped, name), float) for name in ("actions", "theta", "noise_sd")
        )
        means = actions @ theta
    else:
        family, means = arms_of(env)
    _check_size(size := len(means))
    prepared, found = asked(question, size), []
    for claims in _right_answers(prepared, means):
        claims = Claims(*(np.asarray(part)[np.asarray(claims.active)] for part in claims))
        if not len(claims.weights):
            return Complexity(0.0, np.full(size, 1 / size), True)
        weights = _dense(claims, claims.weights, size)
        margins, rounding = weights @ means - claims.bounds, 1e-14 * (np.abs(weights) @ np.abs(means))
        if (margins > rounding).all():
            if not linear:
                check_claims(family, prepared)
            at = linear_evidence(actions, sds, weights, margins) if linear else _family_evidence(family, means, claims)
            found.append((*best_allocation(at, size, 1e-7), at))
    if not found:
        raise ValueError(f"The means lie on a boundary, so no number of pulls finds {question}; move them off it.")
    time, shares, at = min(found, key=lambda each: each[0])
    evidence, answer = at(shares), question.answer(jnp.asarray(means))
    beyond = means + (1 + 1e-6) * evidence.moves[evidence.total <= 1.001 * evidence.total.min()]
    other = jax.vmap(question.answer)(jnp.asarray(beyond))
    unique = not jax.vmap(functools.partial(question.correct, jnp.asarray(means)))(other).any()
    wrong = not jax.vmap(question.correct, (0, None))(jnp.asarray(beyond), answer).any()
    tolerant = type(question) in (Above, Best) and question.epsilon is not None  # type: ignore[attr-defined]
    return Complexity(time, shares, bool(unique and wrong and not tolerant))


def optimal_design(actions: ArrayLike, kind: str = "g") -> np.ndarray:
    """The shares of the pulls that make the largest variance of a linear model's estimates least.

    Args:
        actions: `[K, d]`, a row an action.
        kind: "g" for the variances of the actions' means, whose least is the rank of the actions (Kiefer and Wolfowitz
            1960); or "xy" for those of their differences (Soare, Lazaric and Munos 2014).

    Returns:
        `[K]` weights, whose largest variance is within 0.01% of the least.

    Examples:
        >>> import jaxbandits as jb
        >>> jb.bounds.optimal_design([[1, 0], [0, 1], [0.5, 0.5]]).round(3).tolist()
        [0.5, 0.5, 0.0]
    """
    kind, rows = one_of("kind", kind, ("g", "xy")), real_array("actions", actions, (2,), "[K, d], a row an action")
    if not rows.any() or (kind == "xy" and not np.ptp(rows, axis=0).any()):
        raise ValueError("The actions leave nothing to estimate; give some that differ, and are not 0.")
    size = len(rows)
    if kind == "g":
        return _g_optimal(rows)
    _check_size(size)
    first, second = np.triu_indices(size, 1)
    differences = (np.eye(size)[first] - np.eye(size)[second])[(rows[first] != rows[second]).any(1)]
    return best_allocation(linear_evidence(rows, np.ones(size), differences, np.ones(len(differences))), size, 1e-4)[1]


def _g_optimal(rows: np.ndarray) -> np.ndarray:
    """By Titterington's multiplicative steps, which stop at the equivalence theorem's certificate."""
    basis, weights = column_basis(rows), np.full(len(rows), 1 / len(rows))
    while True:
        ratios = (basis * np.linalg.solve(basis.T @ (weights[:, None] * basis), basis.T).T).sum(1) / basis.shape[1]
        if ratios.max() <= 1 + 1e-4:
            return weights / weights.sum()
        weights = np.maximum(weights * ratios, 1e-300)
