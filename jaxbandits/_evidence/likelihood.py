"""A model's likelihood and expected rewards as functions of one vector, with no prior."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float

from .._numerics.series import deviance, exp_remainder
from .._numerics.shapes import unpacked
from .._programs.curves import straightened
from .._programs.density import to_support
from .._programs.execute import Execution, Site
from .._programs.likelihoods import LIKELIHOODS
from .._programs.outcomes import row_log_likelihood, with_masks
from .._programs.predictors import missing_link, other_unknown
from .._programs.program import Program
from .._programs.structure import SiteStructure, Structure
from ..families import Bernoulli, Exponential, Gaussian, Poisson
from ..families.base import Family

_LEAST_VARIANCE = 1e-8
_FAMILIES: dict[type, type[Family]] = {
    **dict.fromkeys((dist.BernoulliLogits, dist.BinomialLogits, dist.BernoulliProbs, dist.BinomialProbs), Bernoulli),
    dist.Poisson: Poisson,
    dist.Exponential: Exponential,
    dist.Normal: Gaussian,
}


class Response(NamedTuple):
    """An observed site that belongs to a built-in family, with a known dispersion."""

    name: str
    kind: type[Family]
    argument: str
    canonical: bool  # whether its natural parameter is affine in the latents, so that its log likelihood is concave
    binomial: bool

    def of(self, run: Execution) -> Execution:
        return run.of_outcome(self.name) if run.outcomes else run

    def predictor(self, run: Execution) -> Array:
        """Its log odds, its log mean, or a Gaussian's mean."""
        value = self.of(run).reward_parameter(self.argument)[0]
        if self.argument == "probs":
            return jnp.log(value) - jnp.log1p(-value)
        return value if self.argument != "rate" else jnp.log(value) * (1 if self.kind is Poisson else -1)

    def weight(self, run: Execution) -> Array:
        """A row's trials or precision."""
        if self.kind is Gaussian:
            return self.of(run).reward_parameter("scale")[0] ** -2
        return self.of(run).reward_parameter("total_count")[0] if self.binomial else jnp.ones(())

    def mean_in(self, reward: Any, weight: Array) -> Array:
        """A row's observation, on the scale of its family's mean."""
        value = reward[self.name] if isinstance(reward, dict) else reward
        return value / jnp.maximum(weight, 1) if self.binomial else value

    def divergence(self, x: Array, y: Array, gap: Array) -> Array:
        return (Gaussian() if self.kind is Gaussian else self.kind())._divergence(x, y, gap)

    def loss(self, mean: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """The divergence of the predictor's law from that mean's, minus its slope, and the Fisher information."""
        if self.kind is Gaussian:
            return (mean - predictor) ** 2 / 2, mean - predictor, jnp.ones(())
        if self.kind is Exponential:
            excess = jnp.log(mean) - predictor
            return exp_remainder(excess), jnp.expm1(excess), jnp.ones(())
        if self.kind is Poisson:
            rate = jnp.exp(predictor)
            return deviance(mean, rate, rate - mean), mean - rate, rate
        wins, losses = jax.nn.sigmoid(predictor), jax.nn.sigmoid(-predictor)
        gap = wins * (1 - mean) - losses * mean
        return deviance(mean, wins, gap) + deviance(1 - mean, losses, -gap), -gap, wins * losses


def observed_sites(structure: Structure) -> list[SiteStructure]:
    return [outcome.site for outcome in structure.outcomes.values()] or [structure.reward]


def responses_of(structure: Structure) -> tuple[Response, ...] | str:
    """One for each observed site, or what stands in the way."""
    found = []
    if structure.oddity:
        return structure.oddity
    if any(column.masked for column in structure.columns.values()) or any(
        o.parents for o in structure.outcomes.values()
    ):
        return "an outcome is masked, or depends on another"
    for site in observed_sites(structure):
        if site.family not in _FAMILIES or site.shape:
            return f"`{site.name}` is not one Bernoulli, Binomial, Normal, Poisson or Exponential number"
        kind = _FAMILIES[site.family]
        argument = "loc" if kind is Gaussian else LIKELIHOODS[site.family].argument
        if unknown := other_unknown(site, argument):
            return f"the {unknown} of `{site.name}` is unknown"
        # An Exponential's natural parameter is its rate, and not the log of that.
        canonical = kind is not Exponential and not missing_link(site, argument)
        found.append(Response(site.name, kind, argument, canonical, "total_count" in site.parameters))
    return tuple(found)


class Likelihood(eqx.Module):
    """Where the log likelihood is concave, the vector holds the latents themselves, free of their priors' supports.

    Attributes:
        responses: Empty unless every observed site is one.
    """

    program: Program
    responses: tuple[Response, ...] = eqx.field(static=True)

    def __init__(self, program: Program) -> None:
        found = responses_of(program.structure)
        self.program, self.responses = program, () if isinstance(found, str) else found

    @property
    def is_concave(self) -> bool:
        return bool(self.responses) and all(response.canonical for response in self.responses)

    @property
    def is_gaussian(self) -> bool:
        """Whether it is a linear model with Gaussian noise of known sd, whose values are linear too."""
        kinds = {response.kind for response in self.responses}
        return self.is_concave and kinds == {Gaussian} and self.program.structure.value.affine

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        sites = self.program.structure.latents.items()
        return {name: site.shape if self.is_concave else site.free_shape for name, site in sites}

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def point_of(self, sites: dict[str, Site]) -> Float[Array, "p"]:
        free = (site["value"] if self.is_concave else to_support(site).inv(site["value"]) for site in sites.values())
        return jnp.concatenate([jnp.ravel(part) for part in free])

    def run(self, point: Float[Array, "p"], arm: Array, x: Array | None, outcomes: Any = None) -> Execution:
        free = unpacked(point, self.shapes)
        if self.is_concave:
            return self.program.run(free, arm, x, outcomes)
        return self.program.run(lambda site: to_support(site)(free[site["name"]]), arm, x, outcomes)

    def over_actions(self, fn: Any, point: Float[Array, "p"], x: Array | None) -> Array:
        """`fn(run)` for each action."""
        return self.program.over_actions(lambda arm, row: fn(self.run(point, arm, row)), x)

    def predictor(self, response: Response, point: Float[Array, "p"], arm: Array, x: Array | None) -> Array:
        """The argument of a proved sigmoid is read itself, since a chance that rounds to 1 has no log odds."""
        if response.argument == "probs" and self.is_concave:
            return straightened(lambda at: response.of(self.run(at, arm, x)).reward_parameter("probs")[0], point)
        return response.predictor(self.run(point, arm, x))

    def terms(self, point: Float[Array, "p"], arm: Array, x: Array | None, reward: Any) -> tuple[Array, Array]:
        """For responses: a row's `loss`, and its rows of the least-squares problem that is a step of Fisher scoring."""

        def predictors(at: Array) -> tuple[Array, tuple[Array, Array]]:
            run = self.run(at, arm, x)
            found = jnp.stack([self.predictor(response, at, arm, x) for response in self.responses])
            return found, (found, jnp.stack([response.weight(run) for response in self.responses]))

        origin = jnp.zeros_like(point) if self.is_concave else point  # so that a rate cannot underflow
        slopes, (found, weights) = jax.jacrev(predictors, has_aux=True)(origin)
        slopes = jnp.where(jnp.isinf(found)[:, None], 0, slopes)  # as at an exposure of 0
        total, rows = jnp.zeros(()), []
        for response, slope, at, weight in zip(self.responses, slopes, found, weights, strict=True):
            at += (slope * point).sum() if self.is_concave else 0
            loss, pull, information = response.loss(response.mean_in(reward, weight), at)
            root = jnp.sqrt(jnp.maximum(information, _LEAST_VARIANCE))
            total += weight * loss
            rows.append(jnp.sqrt(weight) * jnp.append(root * slope, pull / root))
        return total, jnp.stack(rows)

    def loss(self, point: Array, arm: Array, x: Array | None, reward: Any) -> Array:
        """Minus a row's log likelihood; for responses, less the least that it could be."""
        if self.responses:
            return self.terms(point, arm, x, reward)[0]
        return -with_masks(row_log_likelihood, self.program, lambda seen: self.run(point, arm, x, seen), arm, x, reward)

    def scatter(self, arm: Array, x: Array | None, reward: Any, mean: Any, count: Array) -> Array:
        """What a row adds to the least loss of `count` others of the same action, whose rewards have that mean."""
        run, total = self.run(jnp.zeros(self.size), arm, x), jnp.zeros(())
        for response in self.responses:
            weight = response.weight(run)
            new, old = response.mean_in(reward, weight), response.mean_in(mean, weight)
            step = (new - old) / (count + 1)
            own = response.divergence(new, old + step, -count * step)
            total += weight * (own + count * response.divergence(old, old + step, step))
        return jnp.where(count > 0, total, 0)
