"""Bounds for any number of arms."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._core.checks import ArrayLike, fraction, real_array, require, risks, tolerance
from .._sequential.complexity import boundary, information_needed, time_and_weights
from ..envs.base import Env
from ..families import Bernoulli
from ..families.base import jit_by_family
from ..questions import Best, Question
from ..questions.asking import aim_of
from ..questions.base import as_question
from .problem import arms_of, in_float64
from .questions import complexity, is_linear

_time_and_weights = jit_by_family(time_and_weights)


class CharacteristicTime(NamedTuple):
    """T*, and the share of the pulls that each arm gets from a strategy that reaches it.

    Attributes:
        time: T*, the constant before kl(delta, 1 - delta) in the least mean number of pulls.
        weights: `[K]`, the optimal allocation w*, which adds up to 1.
    """

    time: float
    weights: np.ndarray


def _is_classic(env: Env, question: Question) -> bool:
    return type(question) is Best and question.top == 1 and question.epsilon is None and not is_linear(env)


@in_float64
def characteristic_time(env: Env, beta: float | None = None, *, question: Question | None = None) -> CharacteristicTime:
    """T* and w* of Garivier and Kaufmann (2016): finding the best arm at risk delta takes T* kl(delta, 1 - delta).

    1 / T* is the largest value, over allocations w, of the least w1 d(mu1, m) + wa d(mua, m) over arms a and means m.

    Args:
        env: Fixed arms of a family, or `Linear` with fixed actions.
        beta: Fixes the best arm's share, as a top-two rule does. It is for the best of unrelated arms.
        question: One from `jb.questions`. The least is then over the means at which one of its answer's claims fails.
            With a tolerance, `Best` has the least T* of its right answers.

    Examples:
        >>> import jaxbandits as jb
        >>> time, weights = jb.bounds.characteristic_time(jb.envs.Bernoulli([0.5, 0.45, 0.43, 0.4]))
        >>> round(time, 2), weights.round(3).tolist()
        (989.79, [0.417, 0.39, 0.136, 0.057])
    """
    question = Best() if question is None else as_question(question)
    if not _is_classic(env, question):
        if beta is not None:
            raise ValueError("beta is for the one best of unrelated arms; leave it out.")
        return CharacteristicTime(*complexity(env, question)[:2])
    family, means = arms_of(env)
    share = None if beta is None else fraction("beta", beta)
    time, weights = _time_and_weights(family, means, boundary(means, 1)[0], share)
    return CharacteristicTime(float(time), np.asarray(weights))


@in_float64
def best_arms_complexity(env: Env, top: int = 1) -> float:
    """The constant in the bound for the m best arms of Kaufmann, Cappé and Garivier (2016).

    It is the sum of 1 / d(mu_a, mu_(m+1)) over the m best arms and of 1 / d(mu_a, mu_m) over the others.

    Args:
        env: Fixed arms of a known family, such as `jb.envs.Bernoulli`.
        top: m, the number of best arms to identify.

    Examples:
        >>> import jaxbandits as jb
        >>> round(jb.bounds.best_arms_complexity(jb.envs.Gaussian([0.0, 0.5])), 2)
        16.0
    """
    family, means = arms_of(env)
    inside, outside = means[list(boundary(means, top))]
    nearest: Any = np.where(means >= inside, outside, inside)
    return float((1 / family._between(means, nearest)).sum())


@in_float64
def pulls_needed(env: Env, delta: ArrayLike, top: int = 1, *, question: Question | None = None) -> Any:
    """A lower bound on the mean pulls of any strategy that errs at most delta on every problem of the family.

    It is kl(delta, 1 - delta) times T* for the best arm, or times `best_arms_complexity` for several. For delta of
    1/2 or more it is 0. A list of delta gives an array.

    With a `question`, or on `Linear` arms, it is always that times T*. It is NaN where T* bounds nothing: if several
    answers are right, or the claims ask for more than the answer needs.

    The bounds are from Garivier and Kaufmann (2016) and Kaufmann, Cappé and Garivier (2016).

    Args:
        env: Fixed arms of a known family, or `Linear` with fixed actions.
        delta: The risk, which is the allowed probability of a wrong answer; or a list of them.
        top: m, the number of best arms to identify.
        question: One from `jb.questions`, in place of `top`.

    Examples:
        >>> import jaxbandits as jb
        >>> round(jb.bounds.pulls_needed(jb.envs.Bernoulli([0.5, 0.45, 0.43, 0.4]), delta=0.1))
        1740
    """
    information = information_needed(risks(delta))
    other, top, epsilon = aim_of(question, top, None)
    if _is_classic(env, wanted := other or Best(top, epsilon)):
        time = characteristic_time(env).time
    elif question is None and not is_linear(env):
        time = best_arms_complexity(env, top)
    else:
        found = complexity(env, wanted)
        time = found.time if found.is_bound else np.nan
    needed = time * information
    return needed if needed.ndim else float(needed)


@in_float64
def lucb_complexity(env: Env, top: int = 1, epsilon: float = 0.0) -> float:
    """H* of Kaufmann and Kalyanakrishnan (2013): the least sum of 1 / d^*(mu_a, c) over c from mu_(m+1) to mu_m.

    KL-LUCB needs at most about 4 alpha H* log(1 / delta) pulls, for a rate with alpha > 2. With a tolerance, each
    Chernoff information is at least epsilon**2 / 2 for Bernoulli arms, or epsilon**2 / (8 sd**2) for Gaussian ones.

    Args:
        env: Fixed arms of a known family, such as `jb.envs.Bernoulli`.
        top: m, the number of best arms to identify.
        epsilon: The tolerance, in units of reward. It can be above 0 only for Bernoulli or Gaussian arms.

    Examples:
        >>> import jaxbandits as jb
        >>> round(jb.bounds.lucb_complexity(jb.envs.Gaussian([0.0, 0.5]), epsilon=1.0), 2)
        16.0
    """
    family, means = arms_of(env)
    slack, sd = tolerance(epsilon), family._sub_gaussian_sd()
    if slack is not None and sd is None:
        raise ValueError(f"H* has no form with a tolerance for {type(family).__name__} arms; leave epsilon out.")
    floor = 0.0 if slack is None else (slack / sd) ** 2 / 8
    high, low = means[list(boundary(means, top, allow_tie=slack is not None))]
    for _ in range(5):  # the floor makes kinks, so a grid is searched and narrowed
        grid = np.linspace(low, high, 33)
        sums = np.asarray((1 / jnp.maximum(family.chernoff_information(means, grid[:, None]), floor)).sum(1))
        least = int(sums.argmin())
        low, high = grid[max(least - 1, 0)], grid[min(least + 1, len(grid) - 1)]
    return float(sums[least])


@in_float64
def change_of_distribution(
    env: Env, alternative: Env, pulls: ArrayLike, probability: float, alternative_probability: float
) -> tuple[float, float]:
    """The two sides of sum_a E[N_a] KL(nu_a, nu'_a) >= kl(P(A), P'(A)), which every strategy obeys.

    Args:
        env: The true arms nu, which are fixed and of a known family.
        alternative: Other arms nu' of the same family.
        pulls: `[K]`, each arm's mean pulls under `env`.
        probability: The chance under `env` of an event A that is known when the strategy stops.
        alternative_probability: Its chance under `alternative`.

    Returns:
        The information gathered, and the information that is needed.

    Examples:
        >>> import jaxbandits as jb
        >>> env, swapped = jb.envs.Gaussian([0.0, 0.5]), jb.envs.Gaussian([0.5, 0.0])
        >>> gathered, needed = jb.bounds.change_of_distribution(env, swapped, [20, 20], 0.9, 0.1)
        >>> round(gathered, 2), round(needed, 2)
        (5.0, 1.76)
    """
    (family, means), (other_family, others) = arms_of(env), arms_of(alternative)
    counts = real_array("pulls", pulls, (1,), "one number for each arm")
    require("pulls", counts, lambda v: v >= 0, "zero or more")
    if not means.shape == others.shape == counts.shape or not family._includes(other_family):
        raise ValueError("env, alternative and pulls must have the same arms and family; change only the means.")
    chances = real_array("probability", [probability, alternative_probability], (1,), "one number")
    require("probability", chances, lambda v: (v >= 0) & (v <= 1), "from 0 to 1")
    gathered = jnp.where(counts > 0, counts * family._between(means, others), 0).sum()
    return float(gathered), float(Bernoulli().divergence(*chances))
