"""The proof that the arms are independent given a few shared latents, with one number of their own each."""

import math
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from .conjugacy import BETA, GAMMA, NotConjugate, class_name, parameter_site, require_fixed
from .execute import Site, parameters
from .labels import Label
from .laws import family_of
from .likelihoods import LIKELIHOODS, ConjugateLaw
from .predictors import missing_link
from .structure import Reread, SiteStructure, Structure

MAX_SHARED = 3

_GAUSSIAN = (dist.Normal, dist.LogNormal)


@dataclass(frozen=True)
class Hierarchy:
    """Given the shared latents, an arm's rows depend on its own latent through one predictor, whose law is log-concave.

    The predictor is the logit of a chance, the log of a rate, or the mean of a Normal.
    """

    local: str
    shared: tuple[str, ...]
    prior: Literal["beta", "gamma", "normal"]  # under the last, the predictor is affine in a standard normal score
    likelihood: ConjugateLaw | None  # None for a Normal reward, or a transform of one
    affine: bool  # whether an action's value is affine in its own latent, or in that score
    monotone: bool  # whether it is a monotone function of the predictor, and of no other latent


def from_score(site: Site, score: Array) -> Array:
    """The value of an arm's own site: from its standard normal score if it is Gaussian, and otherwise as given."""
    if (family := family_of(site["fn"])) not in _GAUSSIAN:
        return score
    given = parameters(site)
    value = given["loc"] + given["scale"] * score
    return value if family is dist.Normal else jnp.exp(value)


def prove_hierarchy(structure: Structure, reread: Reread, num_arms: int | None) -> Hierarchy:
    """Raises `NotConjugate`, with what stood in the way."""
    if structure.oddity or structure.coupling is None:
        raise NotConjugate(structure.oddity or "the arms share no latent")
    if structure.outcomes or structure.reward.shape:
        raise NotConjugate("a row has more than one number")
    local, shared = _split(structure, num_arms)
    given = reread(lambda site, own: from_score(site, own) if site["name"] == local.name else own, frozenset(shared))
    if given.coupling:
        raise NotConjugate(f"even given the shared latents, {given.coupling}")
    likelihood, reward = LIKELIHOODS.get(structure.reward.family), structure.reward
    prior: Literal["beta", "gamma", "normal"] = "normal"
    if likelihood is None:
        _check_normal(structure, given, local)
        predictor, rest = (structure.normal or {})["loc"], (structure.normal or {})["scale"]
    else:
        require_fixed(reward, *(other for other in reward.parameters if other != likelihood.argument))
        predictor, rest = reward.parameters[likelihood.argument], Label()
        if "x" in (predictor.inner_inputs if likelihood.of_rate else predictor.inputs):
            raise NotConjugate(f"the reward's {likelihood.argument} depends on `x`")
        if local.family in _GAUSSIAN:
            if wanted := missing_link(given.reward, likelihood.argument):
                raise NotConjugate(f"the reward's {likelihood.argument} is not {wanted} in `{local.name}`")
        elif likelihood.argument == "logits":
            raise NotConjugate(f"`{local.name}` has a {class_name(local.family)} prior, not a Normal one")
        else:
            parameter_site(given, likelihood.argument, GAMMA if likelihood.of_rate else BETA)
            prior = "gamma" if likelihood.of_rate else "beta"
    value = structure.value
    is_mean = not structure.declares_value and not (rest.latents and reward.family is not dist.Normal)
    monotone = is_mean or (value.latents == predictor.latents == {local.name} and value.curve.monotone)
    return Hierarchy(local.name, shared, prior, likelihood, given.value.affine, monotone)


def _split(structure: Structure, num_arms: int | None) -> tuple[SiteStructure, tuple[str, ...]]:
    """The site with one number for each arm, and the names of the others."""
    sites = structure.latents.values()
    used = [
        site for site in sites if site.name in structure.arm_axes and site.name in structure.reward.log_prob.latents
    ]
    if not (own := [site for site in used if math.prod(site.shape) == num_arms]):
        raise NotConjugate("no latent is one number for each arm, of which a row uses only its own")
    local = own[-1]
    shared = [site for site in sites if site is not local]
    if not 0 < (size := sum(math.prod(site.free_shape) for site in shared)) <= MAX_SHARED:
        raise NotConjugate(f"there are {size:,} numbers beside `{local.name}`, and it takes from 1 to {MAX_SHARED}")
    for site in shared:
        if site.discrete or site.family is dist.ImproperUniform:
            raise NotConjugate(f"`{site.name}` is discrete, or its prior is improper")
        if local.name in site.log_prob.latents:
            raise NotConjugate(f"the prior of `{site.name}` depends on `{local.name}`")
    return local, tuple(site.name for site in shared)


def _check_normal(structure: Structure, given: Structure, local: SiteStructure) -> None:
    if structure.normal is None or given.normal is None:
        raise NotConjugate(f"no sufficient statistics are known for a {class_name(structure.reward.family)} reward")
    if local.family not in _GAUSSIAN:
        raise NotConjugate(f"`{local.name}` has a {class_name(local.family)} prior, not a Normal one")
    if not given.normal["loc"].affine or given.normal["scale"].latents or structure.normal["reward"].latents:
        raise NotConjugate(f"`{local.name}` does not act only through a mean that is linear in it")
    if "x" in given.normal["loc"].inputs | given.normal["scale"].inputs:
        raise NotConjugate("the reward's mean or its noise depends on `x`")
