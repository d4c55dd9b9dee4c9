"""The conjugate forms, and the proof that a model has one. Classes match exactly: a subclass does not."""

import math
from dataclasses import dataclass

import numpyro.distributions as dist

from .labels import Label
from .structure import SiteStructure, Structure


@dataclass(frozen=True)
class ScalarForm:
    """One latent an arm, which is the likelihood's parameter."""

    name: str
    site: str
    likelihood: type
    reciprocal: bool  # an action's value is affine in 1 / latent, not in the latent
    plain: bool  # an action's value is the latent itself


@dataclass(frozen=True)
class GaussianForm:
    """A Gaussian reward whose mean is affine in Gaussian weights."""

    name: str
    own: tuple[str, ...]  # sites with a block of weights for each arm
    shared: tuple[str, ...]
    noise: str | None  # the site of an unknown variance or precision
    noise_per_arm: bool


class NotConjugate(Exception):
    """What blocked the proof."""


_BETA = (dist.Beta, dist.Uniform)
_GAMMA = (dist.Gamma, dist.Exponential)
_SCALAR_FORMS = {
    dist.BernoulliProbs: ("Beta-Bernoulli", "probs", _BETA),
    dist.BinomialProbs: ("Beta-Binomial", "probs", _BETA),
    dist.Poisson: ("Gamma-Poisson", "rate", _GAMMA),
    dist.Exponential: ("Gamma-Exponential", "rate", _GAMMA),
}
# The power of each possible noise latent that is a standard deviation.
_NOISE_POWERS = {dist.InverseGamma: 0.5, dist.Gamma: -0.5, dist.Exponential: -0.5}
_SCALE_NAMES = {dist.Normal: "scale", dist.MultivariateNormal: "scale_tril"}


def prove(structure: Structure, num_arms: int | None) -> ScalarForm | GaussianForm:
    """The model's conjugate form. Raises `NotConjugate` where none is proved."""
    if structure.oddity:
        raise NotConjugate(structure.oddity)
    family = structure.reward.family
    if family is dist.Normal:
        return _prove_gaussian(structure, num_arms)
    if family in _SCALAR_FORMS:
        return _prove_scalar(structure, num_arms)
    raise NotConjugate(f"no conjugate prior is known for a {_class_name(family)} reward")


def _class_name(family: type) -> str:
    ours = family.__module__.startswith("numpyro.")
    return family.__name__ if ours else f"user-defined {family.__name__}"


def _require_fixed(site: SiteStructure, *names: str) -> None:
    for name in names:
        if used := sorted(site.parameters[name].latents):
            what = "the reward's" if site.name == "reward" else f"the prior of `{site.name}` is hierarchical: its"
            raise NotConjugate(f"{what} {name} depends on `{used[0]}`")


def _prove_scalar(structure: Structure, num_arms: int | None) -> ScalarForm:
    reward, value = structure.reward, structure.value
    form, argument, priors = _SCALAR_FORMS[reward.family]
    name = reward.parameters[argument].copy
    if not isinstance(name, str):
        through = reward.parameters[argument].blocker or "arithmetic"
        raise NotConjugate(f"the reward's {argument} is not a latent itself: it passes through {through}")
    site = structure.latents[name]
    if site.family not in priors:
        raise NotConjugate(f"`{name}` has a {_class_name(site.family)} prior, not a {priors[0].__name__} one")
    _require_fixed(site, *site.parameters)
    _require_fixed(reward, *(other for other in reward.parameters if other != argument))
    if site.family is dist.Uniform and [site.parameters[end].literal for end in ("low", "high")] != [0, 1]:
        raise NotConjugate(f"the Uniform prior of `{name}` is not written with the bounds 0 and 1")
    if others := [other for other in structure.latents if other != name]:
        raise NotConjugate(f"`{others[0]}` is a further latent")
    if name not in structure.arm_axes or math.prod(site.shape) != num_arms:
        raise NotConjugate(
            f"`{name}`, of shape {list(site.shape)}, is not one number for each of {num_arms} arms, "
            f"read as `{name}[arm]`"
        )
    if not value.affine and value.power != -1:
        raise NotConjugate(f"mean_reward passes through {value.blocker}")
    if not value.affine and priors is _BETA:
        raise NotConjugate(f"mean_reward divides by `{name}`")
    return ScalarForm(form, name, reward.family, reciprocal=not value.affine, plain=value.copy == name)


def _prove_gaussian(structure: Structure, num_arms: int | None) -> GaussianForm:
    latents, axes, reward = structure.latents, structure.arm_axes, structure.reward
    means = {"the reward's mean": reward.parameters["loc"], "mean_reward": structure.value}
    for what, label in means.items():
        if not label.affine:
            raise NotConjugate(f"{what} is not linear in the latents: it passes through {label.blocker}")
        for name in sorted(label.latents):
            if latents[name].family not in _SCALE_NAMES:
                raise NotConjugate(f"`{name}` has a {_class_name(latents[name].family)} prior, not a Normal one")
    noise = _noise_site(structure, num_arms)
    per_arm = noise is not None and math.prod(noise.shape) > 1
    weights = [site for site in latents.values() if site is not noise]
    for site in weights:
        if site.family not in _SCALE_NAMES:
            continue
        _require_fixed(site, "loc")
        scale = _SCALE_NAMES[site.family]
        if noise is None or site.parameters[scale].latents - {noise.name}:
            _require_fixed(site, scale)
        elif not _is_sd(site.parameters[scale], noise):
            raise NotConjugate(f"the prior sd of `{site.name}` is not proportional to the noise sd")
    if odd := [site for site in weights if site.family not in _SCALE_NAMES]:
        raise NotConjugate(f"`{odd[0].name}` is a further latent")
    # The last axis of a multivariate normal is correlated, so it cannot keep arms apart.
    own = [
        site
        for site in weights
        if site.name in axes and (site.family is dist.Normal or axes[site.name] < len(site.shape) - 1)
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
    if shared or "x" in reward.log_prob.inputs:
        kind = "hybrid" if own and shared else "per-arm" if own else "shared"
        name = f"linear regression with {kind} weights and {'unknown' if noise else 'known'} noise"
    else:
        name = "Normal-inverse-gamma" if noise else "Gaussian with known noise"
    return GaussianForm(name, own_names, shared, noise.name if noise else None, per_arm)


def _is_sd(label: Label, noise: SiteStructure) -> bool:
    return label.latents == {noise.name} and label.power == _NOISE_POWERS[noise.family]


def _noise_site(structure: Structure, num_arms: int | None) -> SiteStructure | None:
    scale = structure.reward.parameters["scale"]
    if not scale.latents:
        return None
    noise = structure.latents[min(scale.latents)]
    if noise.family not in _NOISE_POWERS or not _is_sd(scale, noise):
        raise NotConjugate(
            f"the noise sd depends on `{noise.name}`, but not as the root of an InverseGamma variance "
            "or the inverse root of a Gamma precision"
        )
    _require_fixed(noise, *noise.parameters)
    size = math.prod(noise.shape)
    if size != 1 and (size != num_arms or noise.name not in structure.arm_axes):
        raise NotConjugate(f"`{noise.name}` is neither one number nor one an arm, read as `{noise.name}[arm]`")
    return noise
