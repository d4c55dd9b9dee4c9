"""The proof that a model is a logistic or Poisson regression with Gaussian priors.

Its posterior is then log-concave, so it has one peak, and tails that are no heavier than the prior's.
"""

import numpyro.distributions as dist

from .likelihoods import LIKELIHOODS
from .predictors import missing_link, other_unknown
from .structure import Structure

_REWARDS = (dist.BernoulliLogits, dist.BinomialLogits, dist.BernoulliProbs, dist.BinomialProbs, dist.Poisson)


def obstacle_to_regression(structure: Structure) -> str | None:
    """What stands in the way of the proof, or None."""
    reward = structure.reward
    if structure.oddity:
        return structure.oddity
    if structure.outcomes:
        return "it has outcomes in place of one reward"
    if reward.family not in _REWARDS:
        return f"its reward is {reward.family.__name__}, not NumPyro's Bernoulli, Binomial or Poisson"
    for site in structure.latents.values():
        if site.family not in (dist.Normal, dist.MultivariateNormal):
            return f"`{site.name}` has a {site.family.__name__} prior, not NumPyro's Normal or MultivariateNormal"
        for name, label in site.parameters.items():
            if label.latents:
                return f"the prior of `{site.name}` is hierarchical: its {name} depends on `{min(label.latents)}`"
    argument = LIKELIHOODS[reward.family].argument
    if other := other_unknown(reward, argument):
        return f"the reward's {other} depends on `{min(reward.parameters[other].latents)}`"
    if wanted := missing_link(reward, argument):
        return f"the reward's `{argument}` is not {wanted} in the latents"
    return None
