"""How many pulls any sequential test needs, and their best split, for JAX or NumPy arrays."""

import numpy as np

from .._core.checks import check_top, whole_number
from .._numerics.arrays import AnyArray, namespace, quietly
from .._numerics.roots import HALVINGS, bisect
from .divergences import Arm, Divergence
from .statistics import meet

_LOG_RANGE = 200.0  # of the weights and costs that are searched


def boundary(means: np.ndarray, top: int, allow_tie: bool = False) -> tuple[int, int]:
    """The last of the best `top` arms, and the first of the others."""
    check_top(top := whole_number("top", top), len(means))
    inside, outside = np.argsort(-means, kind="stable")[top - 1 : top + 1].tolist()
    if means[inside] == means[outside] and not allow_tie:
        raise ValueError(
            f"Arms {inside} and {outside} tie at {means[inside]:g}, so no number of pulls finds the best "
            f"{'arm' if top == 1 else top}; give them different means."
        )
    return inside, outside


@quietly
def time_and_weights(
    family: Divergence, means: AnyArray, best: AnyArray, beta: AnyArray | None
) -> tuple[AnyArray, AnyArray]:
    """T* and w* of Garivier and Kaufmann (2016), in float64. `beta` fixes the share of the `best` arm.

    It takes two nested bisections: slower than the Newton iteration of Track-and-Stop, but sure to converge.
    """
    xp = namespace(means, best, beta)
    leader, others = Arm(family.of_arm(best), means[best], xp.ones(())), xp.arange(len(means)) != best

    def cost(ratios: AnyArray) -> AnyArray:
        first, second, _ = meet(leader, Arm(family, means, ratios))
        return first + ratios * second

    def ratios_at(log_cost: AnyArray) -> AnyArray:
        low = xp.full_like(means, -_LOG_RANGE)
        return xp.exp(bisect(lambda log_x: xp.log(cost(xp.exp(log_x))) > log_cost, low, _LOG_RANGE, HALVINGS))

    def too_dear(log_cost: AnyArray) -> AnyArray:
        ratios = ratios_at(log_cost)
        first, second, _ = meet(leader, Arm(family, means, ratios))
        return (first / second if beta is None else ratios * beta / (1 - beta)).sum(where=others) > 1

    log_cost = bisect(too_dear, xp.asarray(-_LOG_RANGE, float), _LOG_RANGE, HALVINGS)
    ratios = xp.where(others, ratios_at(log_cost), 1)
    return ratios.sum() / cost(ratios).min(where=others, initial=xp.inf), ratios / ratios.sum()


def information_needed(delta: AnyArray) -> AnyArray:
    """kl(delta, 1 - delta), which any test that errs at most delta must gather. For delta of 1/2 or more it is 0."""
    xp = namespace(delta)
    risk = xp.minimum(delta, 0.5)
    return (1 - 2 * risk) * (xp.log1p(-risk) - xp.log(risk))
