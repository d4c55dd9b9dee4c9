"""Thompson Sampling."""

from jaxtyping import Array, Float, PRNGKeyArray

from .._round import Round
from ..inference.posterior import Posterior
from .bayesian import BayesianPolicy


class ThompsonSampling(BayesianPolicy):
    """Draw once from the posterior, and play the action whose drawn mean is highest (Thompson 1933).

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Example:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
    """

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.draw_score(key, round.x)

    def indices(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.draw(key, round.x)
