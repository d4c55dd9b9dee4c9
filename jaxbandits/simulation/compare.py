"""Several policies, or several strategies, on the same problems."""

from collections.abc import Mapping
from typing import Any, overload

from jaxtyping import ArrayLike, PRNGKeyArray

from ..envs.base import Env
from ..policies.base import Policy
from ..strategies.strategy import Strategy
from .identification import Identifications
from .identify import identify_all
from .results import Comparison
from .simulate import simulate_all


@overload
def compare(env: Env, policies: Mapping[str, Policy], **options: Any) -> Comparison: ...
@overload
def compare(env: Env, policies: Mapping[str, Strategy], **options: Any) -> Identifications: ...
def compare(  # type: ignore[misc]
    env: Env,
    policies: Mapping[str, Any],
    *,
    horizon: int | None = None,
    num_runs: int = 1024,
    seed: int | PRNGKeyArray = 0,
    discount: float | None = None,
    checkpoints: int | ArrayLike | None = None,
    max_steps: int | None = None,
    allow_ties: bool = False,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> Comparison | Identifications:
    """`simulate` several named policies, or `identify` with several named strategies, so that runs are paired.

    All meet the same problems and reward streams. Every one is checked before any is played, and each gets the result
    that it would get alone. `horizon`, `discount` and `checkpoints` are for policies; `max_steps` and `allow_ties` for
    strategies.
    """
    if not isinstance(policies, Mapping) or not all(isinstance(name, str) for name in policies):
        raise TypeError('policies must map names to policies, as in {"uniform": jb.policies.Uniform()}.')
    if not policies:
        raise ValueError("policies is empty; give at least one.")
    if any(isinstance(player, Strategy) for player in policies.values()):
        if horizon is not None or checkpoints is not None or discount is not None:
            raise TypeError(
                "Strategies stop by their own rules; leave out horizon, discount and checkpoints, or use max_steps."
            )
        return identify_all(env, policies, num_runs, max_steps, seed, allow_ties, chunk_size, progress)
    if horizon is None or max_steps is not None or allow_ties:
        raise TypeError("Policies are played to a horizon; give one, and leave out max_steps and allow_ties.")
    return simulate_all(env, policies, horizon, num_runs, seed, discount, checkpoints, chunk_size, progress)
