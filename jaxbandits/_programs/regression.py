"""The proof that a model is a logistic or Poisson regression with Gaussian priors.

Its posterior is then log-concave, so it has one peak, and tails that are no heavier than the prior's.
"""

import numpyro.distributions as dist

from .structure import Structure

# For each reward, the parameter that carries the linear predictor, and the link that it must pass through.
_PREDICTORS: dict[type, tuple[str, str | None]] = {
    dist.BernoulliLogits: ("logits", None),
    dist.BinomialLogits: ("logits", None),
    dist.BernoulliProbs: ("probs", "logistic"),
    dist.BinomialProbs: ("probs", "logistic"),
    dist.Poisson: ("rate", "exp"),
}
_SHAPES = {None: "linear", "logistic": "the sigmoid of something linear", "exp": "the exponential of something linear"}


def obstacle_to_regression(structure: Structure) -> str | None:
    """What stands in the way of the proof, or None."""
    reward = structure.reward
    if structure.oddity:
        return structure.oddity
    if structure.outcomes:
        return "it has outcomes in place of one reward"
    if reward.family not in _PREDICTORS:
        return f"its reward is {reward.family.__name__}, not NumPyro's Bernoulli, Binomial or Poisson"
    for site in structure.latents.values():
        if site.family not in (dist.Normal, dist.MultivariateNormal):
            return f"`{site.name}` has a {site.family.__name__} prior, not NumPyro's Normal or MultivariateNormal"
        for name, label in site.parameters.items():
            if label.latents:
                return f"the prior of `{site.name}` is hierarchical: its {name} depends on `{min(label.latents)}`"
    argument, link = _PREDICTORS[reward.family]
    for name, label in reward.parameters.items():
        if name != argument and label.latents:
            return f"the reward's {name} depends on `{min(label.latents)}`"
    predictor = reward.parameters[argument]
    if not (predictor.affine if link is None else predictor.link == link):
        return f"the reward's `{argument}` is not {_SHAPES[link]} in the latents"
    return None
