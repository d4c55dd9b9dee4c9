"""Beta and Gamma posteriors: one latent an arm, and two sums."""

import abc
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from ..._numerics import quantiles, samplers
from ..._numerics.special import Ratio
from ..._numerics.sums import Sum
from ..._programs.conjugacy import ScalarForm
from ..._programs.execute import Latents, Site, blank, parameters
from ..._programs.laws import family_of
from ..._programs.program import Program
from ..conjugate_arms import BetaArms
from ..posterior import Features, independent_spread
from .base import ExactPosterior


def scalar_prior(program: Program) -> "ScalarPosterior":
    form = cast(ScalarForm, program.proof.form)
    kind = GammaPosterior if form.likelihood in (dist.Poisson, dist.Exponential) else BetaPosterior
    start = conjugate_parameters(program.run_without_data(blank).sites[form.site])
    return kind(program, tuple(Sum.of(part.ravel()) for part in start), None)


def conjugate_parameters(site: Site) -> tuple[Array, Array]:
    """A Beta's two shapes, or a Gamma's or inverse Gamma's shape and rate."""
    given, family = parameters(site), family_of(site["fn"])
    ones = jnp.ones_like(site["value"])
    if family is dist.Beta:
        return given["concentration1"], given["concentration0"]
    if family is dist.Uniform:
        return ones, ones
    return given.get("concentration", ones), given["rate"]


class ScalarPosterior(ExactPosterior):
    """An action's value is offset + slope * m, where m is its arm's latent, or the reciprocal of that."""

    @property
    def alpha(self) -> Array:
        """Each arm's first shape."""
        return self.arms[0].value

    @property
    def beta(self) -> Array:
        """Each arm's second shape (Beta) or rate (Gamma)."""
        return self.arms[1].value

    @property
    def _form(self) -> ScalarForm:
        return cast(ScalarForm, self.program.proof.form)

    @abc.abstractmethod
    def _increments(self, arm: Array, x: Array | None, reward: Array) -> tuple[Array, Array, Array]:
        """What a reward adds to alpha and to beta, and whether it is possible."""

    @abc.abstractmethod
    def _draw(self, key: PRNGKeyArray) -> Ratio:
        """A draw of m, as a number that increases with it."""

    @abc.abstractmethod
    def _quantile(self, z: Array) -> Ratio:
        """m's quantile, likewise."""

    @abc.abstractmethod
    def _unpack(self, point: Ratio) -> Array:
        """m itself."""

    @abc.abstractmethod
    def _mean(self) -> Array:
        """m's mean."""

    @abc.abstractmethod
    def _variance(self) -> Array:
        """m's variance."""

    def _absorb(self, arms: Any, pulled: Array, arm: Array, x: Array | None, reward: Array) -> tuple[Any, None]:
        *terms, possible = self._increments(arm, x, reward)
        # An impossible reward that no host check could see must not pass for data.
        terms = [jnp.where(pulled, jnp.where(possible, term, jnp.nan), 0) for term in terms]
        return tuple(total.add(term) for total, term in zip(arms, terms, strict=True)), None

    def _line(self, x: Features) -> tuple[Array, Array]:
        """Each action's offset and slope."""

        def line(arm: Array, features: Array | None) -> tuple[Array, Array]:
            def value(latent: Array) -> Array:
                return self.program.run(lambda site: latent * blank(site), arm, features).value()[0]

            zero, one = jnp.zeros(()), jnp.ones(())
            return (zero, value(one)) if self._form.reciprocal else jax.jvp(value, (zero,), (one,))

        return self.program.over_actions(line, x)

    def _value(self, m: Array, x: Features) -> Array:
        if self._form.plain:
            return m
        offset, slope = self._line(x)
        return offset + jnp.where(slope == 0, 0, slope * m)

    def _score(self, point: Ratio, x: Features) -> Array:
        """The log or logit of m where that ranks the actions, and otherwise their values."""
        if self._form.plain:
            return point.log()
        offset, slope = self._line(x)
        alike = (offset == offset[0]).all() & (slope == slope[0]).all()
        return jnp.where(alike, jnp.sign(slope) * point.log(), self._value(self._unpack(point), x))

    def _value_quantile(self, z: Array, x: Features) -> Ratio:
        """The m at which each action's value has its quantile."""
        if self._form.plain:
            return self._quantile(z)
        rising = self._line(x)[1] >= 0
        return jax.tree.map(lambda up, down: jnp.where(rising, up, down), self._quantile(z), self._quantile(-z))

    def expected(self, x: Features) -> Array:
        return self._value(self._mean(), x)

    def spread(self, arm: Array, x: Features) -> tuple[Array, Array]:
        return independent_spread(self._variance() * (1 if self._form.plain else self._line(x)[1] ** 2), arm)

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        return self._value(self._unpack(self._draw(key)), x)

    def draw_score(self, key: PRNGKeyArray, x: Features) -> Array:
        return self._score(self._draw(key), x)

    def quantile(self, z: Array, x: Features) -> Array:
        return self._value(self._unpack(self._value_quantile(z, x)), x)

    def quantile_score(self, z: Array, x: Features) -> Array:
        return self._score(self._value_quantile(z, x), x)


class BetaPosterior(ScalarPosterior):
    """Beta(alpha, beta) for each arm's chance of success."""

    def _increments(self, arm: Array, x: Array | None, reward: Array) -> tuple[Array, Array, Array]:
        trials = jnp.ones(())
        if self._form.likelihood is dist.BinomialProbs:
            trials = self.program.run(blank, arm, x).reward_parameter("total_count")[0]
        return reward, trials - reward, (reward >= 0) & (reward <= trials) & (reward == jnp.floor(reward))

    def _draw(self, key: PRNGKeyArray) -> Ratio:
        return samplers.beta_odds(key, self.alpha, self.beta)

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        return self._value(samplers.beta_as(Ratio.as_probability, key, self.alpha, self.beta), x)

    def draw_score(self, key: PRNGKeyArray, x: Features) -> Array:
        if not self._form.plain:
            return super().draw_score(key, x)
        return samplers.beta_as(samplers.log_odds, key, self.alpha, self.beta)

    def _quantile(self, z: Array) -> Ratio:
        return Ratio(self.alpha, self.beta, quantiles.beta_log_odds_shift(z, self.alpha, self.beta))

    def _unpack(self, point: Ratio) -> Array:
        return point.as_probability()

    def _mean(self) -> Array:
        return BetaArms(self.alpha, self.beta).mean

    def _variance(self) -> Array:
        return BetaArms(self.alpha, self.beta).variance

    def conjugate_arms(self) -> BetaArms | None:
        plain = self._form.plain and self._form.likelihood is not dist.BinomialProbs
        return BetaArms(self.alpha, self.beta) if plain else None

    def log_density(self, latents: Latents) -> Array:
        return dist.Beta(self.alpha, self.beta).log_prob(jnp.ravel(latents[self._form.site])).sum()


class GammaPosterior(ScalarPosterior):
    """Gamma(alpha, beta) for each arm's rate."""

    def _increments(self, arm: Array, x: Array | None, reward: Array) -> tuple[Array, Array, Array]:
        if self._form.likelihood is dist.Poisson:
            return reward, jnp.ones(()), (reward >= 0) & (reward == jnp.floor(reward))
        return jnp.ones(()), reward, reward >= 0

    def _draw(self, key: PRNGKeyArray) -> Ratio:
        rate = samplers.gamma(key, self.alpha, self.beta)
        return rate.reciprocal() if self._form.reciprocal else rate

    def _quantile(self, z: Array) -> Ratio:
        if self._form.reciprocal:
            return Ratio(self.alpha, self.beta, quantiles.gamma_log_shift(-z, self.alpha)).reciprocal()
        return Ratio(self.alpha, self.beta, quantiles.gamma_log_shift(z, self.alpha))

    def _unpack(self, point: Ratio) -> Array:
        return point.value()

    def _mean(self) -> Array:
        if self._form.reciprocal:
            return jnp.where(self.alpha <= 1, jnp.inf, self.beta / (self.alpha - 1))
        return self.alpha / self.beta

    def _variance(self) -> Array:
        if self._form.reciprocal:
            return jnp.where(self.alpha <= 2, jnp.inf, self._mean() ** 2 / (self.alpha - 2))
        return self._mean() / self.beta

    def log_density(self, latents: Latents) -> Array:
        return dist.Gamma(self.alpha, self.beta).log_prob(jnp.ravel(latents[self._form.site])).sum()
