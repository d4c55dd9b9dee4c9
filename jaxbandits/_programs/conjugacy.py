"""The conjugate forms, and the proof that a model has one. Classes match exactly: a subclass does not."""

import math
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from .execute import Site, parameters
from .labels import Label
from .laws import family_of
from .likelihoods import LIKELIHOODS, ConjugateLaw
from .structure import Reread, SiteStructure, Structure

# How an action's value follows the one number, or the affine form, whose posterior is known. It is that number itself;
# affine in it, or in its reciprocal; monotone in it; or none of those.
ValueKind = Literal["plain", "affine", "reciprocal", "curve", "any"]


@dataclass(frozen=True)
class ScalarForm:
    """Independent Beta or Gamma cells, of which a row uses one as the likelihood's parameter."""

    name: str
    site: str
    likelihood: ConjugateLaw
    by_arm: bool  # the cells are the arms
    value: ValueKind


@dataclass(frozen=True)
class DirichletForm:
    """Independent Dirichlet cells, which give the chances of a categorical or multinomial reward."""

    name: str
    site: str
    by_arm: bool
    value: ValueKind


@dataclass(frozen=True)
class GaussianForm:
    """A Gaussian reward whose mean is affine in Gaussian weights."""

    name: str
    own: tuple[str, ...]  # sites with a block of weights for each arm
    shared: tuple[str, ...]
    noise: str | None  # the site of an unknown variance or precision
    noise_per_arm: bool
    centred: tuple[str, ...]  # sites whose prior mean uses others, and whose weights are the departures from it
    value: ValueKind


Form = ScalarForm | DirichletForm | GaussianForm


class NotConjugate(Exception):
    """What blocked the proof."""


BETA = (dist.Beta, dist.Uniform)
GAMMA = (dist.Gamma, dist.Exponential)
# The power of each possible noise latent that is a standard deviation.
_NOISE_POWERS = {dist.InverseGamma: 0.5, dist.Gamma: -0.5, dist.Exponential: -0.5}
_SCALE_NAMES = {dist.Normal: "scale", dist.MultivariateNormal: "scale_tril", dist.GaussianRandomWalk: "scale"}
_MAX_CELLS = 2**24  # a cell is found by its number, held in a float32


def prove(structure: Structure, reread: Reread, num_arms: int | None) -> Form:
    """The model's conjugate form. Raises `NotConjugate` where none is proved."""
    if structure.oddity:
        raise NotConjugate(structure.oddity)
    family = structure.reward.family
    if structure.outcomes:
        raise NotConjugate(f"its outcomes {', '.join(f'`{name}`' for name in structure.outcomes)} are taken together")
    if family in (dist.CategoricalProbs, dist.MultinomialProbs) and len(structure.reward.shape) == (
        family is dist.MultinomialProbs
    ):
        return _prove_dirichlet(structure, num_arms)
    if structure.reward.shape:
        raise NotConjugate(f"no conjugate prior is known for a vector of {class_name(family)} rewards")
    if structure.normal is not None:
        return _prove_gaussian(structure, structure.normal, reread, num_arms)
    if family in LIKELIHOODS and LIKELIHOODS[family].argument != "logits":
        return _prove_scalar(structure, LIKELIHOODS[family], num_arms)
    raise NotConjugate(f"no conjugate prior is known for a {class_name(family)} reward")


def class_name(family: type) -> str:
    ours = family.__module__.startswith("numpyro.")
    return family.__name__ if ours else f"user-defined {family.__name__}"


def require_fixed(site: SiteStructure, *names: str) -> None:
    for name in names:
        if used := sorted(site.parameters[name].latents):
            what = "the reward's" if site.name == "reward" else f"the prior of `{site.name}` is hierarchical: its"
            raise NotConjugate(f"{what} {name} depends on `{used[0]}`")


def parameter_site(structure: Structure, argument: str, priors: tuple[type, ...]) -> SiteStructure:
    """The only latent site, of which the reward's parameter is an entry. A rate may be a multiple of one."""
    reward = structure.reward
    label = reward.parameters[argument]
    multiple = argument == "rate" and label.affine and label.power == 1 and label.curve.single
    if not isinstance(label.copy, str) and not multiple:
        through = label.blocker or "arithmetic"
        raise NotConjugate(f"the reward's {argument} is not a latent itself: it passes through {through}")
    site = structure.latents[min(label.latents)]
    if site.family not in priors:
        raise NotConjugate(f"`{site.name}` has a {class_name(site.family)} prior, not a {priors[0].__name__} one")
    require_fixed(site, *site.parameters)
    require_fixed(reward, *(other for other in reward.parameters if other != argument))
    if site.family is dist.Uniform and [site.parameters[end].literal for end in ("low", "high")] != [0, 1]:
        raise NotConjugate(f"the Uniform prior of `{site.name}` is not written with the bounds 0 and 1")
    if others := [other for other in structure.latents if other != site.name]:
        raise NotConjugate(f"`{others[0]}` is a further latent")
    if math.prod(site.shape) > _MAX_CELLS:
        raise NotConjugate(f"`{site.name}` has over {_MAX_CELLS:,} entries")
    return site


def _prove_scalar(structure: Structure, likelihood: ConjugateLaw, num_arms: int | None) -> ScalarForm:
    priors, value = GAMMA if likelihood.of_rate else BETA, structure.value
    site = parameter_site(structure, likelihood.argument, priors)
    by_arm = site.name in structure.arm_axes and math.prod(site.shape) == num_arms
    kind: ValueKind = "any"
    if value.curve.single and value.curve.monotone:
        kind = "curve"
    if by_arm or kind == "curve":
        reciprocal = value.power == -1 and likelihood.of_rate
        kind = (
            "plain" if value.copy == site.name else "affine" if value.affine else "reciprocal" if reciprocal else kind
        )
    return ScalarForm(f"{priors[0].__name__}-{likelihood.name}", site.name, likelihood, by_arm, kind)


def _prove_dirichlet(structure: Structure, num_arms: int | None) -> DirichletForm:
    site = parameter_site(structure, "probs", (dist.Dirichlet,))
    by_arm = structure.coupling is None and math.prod(site.shape[:-1]) == num_arms
    kind: ValueKind = "affine" if by_arm and structure.value.affine else "any"
    return DirichletForm(
        "Dirichlet-multinomial" if structure.reward.shape else "Dirichlet-categorical", site.name, by_arm, kind
    )


def from_weights(site: Site, weights: Array, centred: bool) -> Array:
    """A Gaussian site's value, from weights that are independent under the prior."""
    given = parameters(site)
    if family_of(site["fn"]) is dist.GaussianRandomWalk:
        return jnp.cumsum(weights, -1)
    if "scale_tril" in given:
        weights = (given["scale_tril"] * weights[..., None, :]).sum(-1)
    return given["loc"] + weights if centred else weights


def _require_gaussian(what: str, label: Label, structure: Structure) -> None:
    if not label.affine:
        raise NotConjugate(f"{what} is not linear in the latents: it passes through {label.blocker}")
    for name in sorted(label.latents):
        if (family := structure.latents[name].family) not in _SCALE_NAMES:
            raise NotConjugate(f"`{name}` has a {class_name(family)} prior, not a Normal one")


def _prove_gaussian(
    structure: Structure, normal: dict[str, Label], reread: Reread, num_arms: int | None
) -> GaussianForm:
    latents, axes, value = structure.latents, structure.arm_axes, structure.value
    if used := sorted(normal["reward"].latents):
        raise NotConjugate(f"the reward's transform depends on `{used[0]}`")
    _require_gaussian("the reward's mean", normal["loc"], structure)
    noise = _noise_site(structure, normal["scale"], num_arms)
    per_arm = noise is not None and math.prod(noise.shape) > 1
    weights, centred = [site for site in latents.values() if site is not noise], []
    for site in weights:
        if site.family not in _SCALE_NAMES:
            continue
        if "loc" in site.parameters and site.parameters["loc"].latents:
            _require_gaussian(f"the prior mean of `{site.name}`", site.parameters["loc"], structure)
            centred.append(site.name)
        scale = _SCALE_NAMES[site.family]
        if noise is None or site.parameters[scale].latents - {noise.name}:
            require_fixed(site, scale)
        elif not _is_sd(site.parameters[scale], noise):
            raise NotConjugate(f"the prior sd of `{site.name}` is not proportional to the noise sd")
    if odd := [site for site in weights if site.family not in _SCALE_NAMES]:
        raise NotConjugate(f"`{odd[0].name}` is a further latent")
    through = axes
    if centred:  # a row then also uses the weights of the sites above those that it names

        def place(site: Site, array: Array) -> Array:
            return from_weights(site, array, site["name"] in centred)

        through = reread(place, frozenset()).arm_axes
    # The last axis of a multivariate normal is correlated, so it cannot keep arms apart.
    own = [
        site
        for site in weights
        if site.name in axes
        and through.get(site.name) == axes[site.name]
        and (site.family is dist.Normal or axes[site.name] < len(site.shape) - 1)
    ]
    if noise is not None and per_arm:
        for site in weights:
            owner = site.parameters[_SCALE_NAMES[site.family]].owners.get((noise.name, axes[noise.name]))
            if site not in own or owner != axes[site.name]:
                raise NotConjugate(f"`{site.name}` does not belong to the same arm as its variance")
    if not weights:
        raise NotConjugate("the reward's mean has no latent")
    own_names = tuple(site.name for site in own)
    shared = tuple(site.name for site in weights if site.name not in own_names)
    if centred:
        name = f"a Gaussian hierarchy with {'unknown' if noise else 'known'} noise"
    elif shared or "x" in structure.reward.log_prob.inputs:
        kind = "hybrid" if own and shared else "per-arm" if own else "shared"
        name = f"linear regression with {kind} weights and {'unknown' if noise else 'known'} noise"
    else:
        name = "Normal-inverse-gamma" if noise else "Gaussian with known noise"
    name += "" if structure.reward.family is dist.Normal else ", for a transform of the reward"
    follows: ValueKind = "affine" if value.affine else "curve" if value.curve.monotone else "any"
    follows = "any" if noise and noise.name in value.latents else follows
    return GaussianForm(name, own_names, shared, noise.name if noise else None, per_arm, tuple(centred), follows)


def _is_sd(label: Label, noise: SiteStructure) -> bool:
    return label.latents == {noise.name} and label.power == _NOISE_POWERS[noise.family]


def _noise_site(structure: Structure, scale: Label, num_arms: int | None) -> SiteStructure | None:
    if not scale.latents:
        return None
    noise = structure.latents[min(scale.latents)]
    if noise.family not in _NOISE_POWERS or not _is_sd(scale, noise):
        raise NotConjugate(
            f"the noise sd depends on `{noise.name}`, but not as the root of an InverseGamma variance "
            "or the inverse root of a Gamma precision"
        )
    require_fixed(noise, *noise.parameters)
    size = math.prod(noise.shape)
    if size != 1 and (size != num_arms or noise.name not in structure.arm_axes):
        raise NotConjugate(f"`{noise.name}` is neither one number nor one an arm, read as `{noise.name}[arm]`")
    return noise


def conjugate_parameters(site: Site) -> tuple[Array, Array]:
    """A Beta's two shapes, or a Gamma's or inverse Gamma's shape and rate."""
    given, family = parameters(site), family_of(site["fn"])
    ones = jnp.ones_like(site["value"])
    if family is dist.Beta:
        return given["concentration1"], given["concentration0"]
    if family is dist.Uniform:
        return ones, ones
    return given.get("concentration", ones), given["rate"]
