"""Whether the posteriors in a run's state are sound."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._core.mistakes import plain_tracing_errors
from ..inference.diagnostics import TROUBLES
from ..inference.posterior import Posterior
from .bind import Bound
from .state import State


class Health(NamedTuple):
    policy_broken: Any
    rule_broken: Any
    troubles: dict[str, dict[str, Any]]  # by subject, for `warn_of_trouble`


def is_posterior(part: Any) -> bool:
    return isinstance(part, Posterior)


def posteriors_in(state: Any) -> list[Posterior]:
    return list(filter(is_posterior, jax.tree.leaves(state, is_posterior)))


@plain_tracing_errors()
def health(bound: Bound, state: State) -> Health:
    broken, troubles = [], {}
    for subject, learner, own in (
        ("The posterior", bound.policy, state.policy),
        ("The stopping rule's posterior", bound.stop, state.rule),
    ):
        found: dict[str, Array] = {}
        lost = jnp.bool_(False)
        for posterior in posteriors_in(own):
            lost |= posterior._is_broken()
            found |= {name: count + found.get(name, 0) for name, count in posterior.diagnostics().items()}
        found |= {} if learner is None else learner.diagnostics(own)
        troubles[subject] = {name: jnp.asarray(found[name]).sum() for name in TROUBLES if name in found}
        broken.append(lost)
    return Health(broken[0], broken[1], troubles)
