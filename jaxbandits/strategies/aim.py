"""Making sure that a stopping rule answers about the quantity that the model names."""

from typing import Any

from .._core.guarantee import Guarantee
from .._programs.pinning import programs_in
from .._programs.values import ranks_otherwise
from ..policies.base import Policy
from ..stopping.base import StoppingRule


def aimed(stop: StoppingRule, policy: Policy, env: Any = None) -> tuple[StoppingRule, Guarantee | None]:
    """The rule to play, given pinned models; and if it ranks by the wrong quantity, what replaces its guarantee."""
    if not stop._ranks_rewards:
        return stop, None
    own = [program for program in programs_in(policy) if ranks_otherwise(program)]
    if own and policy._has_posterior and (better := stop._ranking_posterior()) is not None:
        return better, None
    if not (others := own or [program for program in programs_in(env) if ranks_otherwise(program)]):
        return stop, None
    return stop, Guarantee(
        "heuristic",
        f"{type(stop).__name__} ranks the arms by their raw rewards, and the model {others[0].model.name} ranks them "
        "otherwise, by its mean_reward, so the answer is about the wrong quantity; use a policy with that model, and "
        "stop by PosteriorProbability, ExpectedLoss or Budget.",
    )
