"""The allocation that makes the weakest of many claims strongest, by Kelley's cutting planes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MOST_STEPS, _MOST_CUTS = 600, 20  # the second is for each arm


class Evidence(NamedTuple):
    """Of each claim, under some weights. It is concave in them, and is `slopes @ weights` at those ones."""

    total: np.ndarray
    slopes: np.ndarray  # [claims, K]: each arm's divergence from the cheapest means at which the claim fails
    moves: np.ndarray  # [claims, K]: to those means


def best_allocation(
    evidence_at: Callable[[np.ndarray], Evidence], size: int, tolerance: float
) -> tuple[float, np.ndarray]:
    """The least pulls that give every claim evidence of 1, to that relative tolerance, and their shares.

    Each set of means at which a claim fails asks for `slopes @ pulls >= 1`. A linear program over those found so far
    bounds the pulls from below, and the best allocation so far bounds them from above.
    """
    from scipy.optimize import linprog

    best = trial = np.full(size, 1 / size)
    unit, most, cuts = evidence_at(best).total.min(), np.inf, np.zeros((0, size))
    if not 0 < unit < np.inf:
        return np.inf if unit == 0 else 0.0, best
    for _ in range(_MOST_STEPS):
        found = evidence_at(trial)
        if (pulls := unit / found.total.min()) < most:
            most, best = pulls, trial
        weakest = np.argsort(found.total)[: 2 * size]
        new = found.slopes[weakest[np.isfinite(found.total[weakest])]] / unit
        cuts = np.concatenate([cuts, np.minimum(new, 1e12)])
        solved = linprog(np.ones(size), -cuts, -np.ones(len(cuts)), options={"primal_feasibility_tolerance": 1e-10})
        if not solved.success or most <= solved.fun * (1 + tolerance):
            break
        trial = (best + np.maximum(solved.x, 0) / solved.fun) / 2  # halfway, so that no weight is 0
        cuts = cuts[np.argsort(cuts @ solved.x)[: _MOST_CUTS * size]]
    if not (solved.success and most <= solved.fun * (1 + 100 * tolerance)):
        raise ArithmeticError("The optimal allocation was not found; use fewer arms, or gaps that differ less in size.")
    return float(most / unit), best / best.sum()


def column_basis(rows: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span, whatever their units."""
    basis, values, _ = np.linalg.svd(rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300), full_matrices=False)
    return basis[:, values > 1e-12 * values[0]]


def linear_evidence(
    actions: np.ndarray, sds: np.ndarray, weights_on_means: np.ndarray, margins: np.ndarray
) -> Callable[[np.ndarray], Evidence]:
    """For claims with these margins, where the means are linear in the actions and the noise is Gaussian."""
    basis = column_basis(actions / sds[:, None])
    directions = (weights_on_means * sds) @ basis

    def at(weights: np.ndarray) -> Evidence:
        pulled = np.linalg.solve(basis.T @ (np.maximum(weights, 1e-12)[:, None] * basis), directions.T).T
        with np.errstate(divide="ignore", invalid="ignore"):
            price = margins / (directions * pulled).sum(1)
            moves = -price[:, None] * pulled @ basis.T
        return Evidence(np.where(margins > 0, price * margins / 2, 0), moves**2 / 2, moves * sds)

    return at
