"""How a linear predictor enters the law of an observed site, as in a generalised linear model."""

from .structure import SiteStructure

# For each parameter that can carry one, the link that it must pass through, and the words for that.
_LINKS = {
    "loc": (None, "linear"),
    "logits": (None, "linear"),
    "probs": ("logistic", "the sigmoid of something linear"),
    "rate": ("exp", "the exponential of something linear"),
}


def missing_link(site: SiteStructure, argument: str) -> str | None:
    """What this parameter would have to be in the latents, or None if it is that."""
    label, (link, words) = site.parameters[argument], _LINKS[argument]
    return None if (label.affine if link is None else label.link == link) else words


def other_unknown(site: SiteStructure, argument: str) -> str | None:
    """The first of the site's other parameters that depends on a latent."""
    return next((name for name, label in site.parameters.items() if name != argument and label.latents), None)
