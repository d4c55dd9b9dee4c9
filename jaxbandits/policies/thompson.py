"""Thompson Sampling."""

from jaxtyping import Array, Float, PRNGKeyArray

from .._core.round import Round
from .._numerics.best_beta import given_largest
from ..inference.conjugate_arms import BetaArms
from ..inference.posterior import Posterior
from .bayesian import BayesianPolicy


class ThompsonSampling(BayesianPolicy):
    """Draw once from the posterior, and play the action whose drawn mean is highest (Thompson 1933).

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
    """

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.draw_score(key, round.x)

    def probabilities(self, state: Posterior, round: Round) -> tuple[Float[Array, "K"], bool] | None:
        if not isinstance(arms := state.conjugate_arms(), BetaArms):
            return None
        available = round._open
        return given_largest(*arms, available)[0], False

    def indices(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.draw(key, round.x)
