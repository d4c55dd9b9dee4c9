"""Beta and Gamma posteriors: two sums for each cell, which is usually an arm."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from ..._numerics import quantiles, samplers
from ..._numerics.batching import materialise
from ..._numerics.choice import either, entry, take
from ..._numerics.cubature import line_nodes
from ..._numerics.densities import poisson_deviance, shares_deviance
from ..._numerics.marginals import log_dirichlet_height, log_gamma_height, log_sequence_gain
from ..._numerics.peaks import Peak, beta_peak, gamma_peak
from ..._numerics.special import Ratio, log_positive
from ..._numerics.sums import Sum
from ..._programs.conjugacy import ScalarForm, conjugate_parameters
from ..._programs.curves import straightened
from ..._programs.execute import Execution, Latents, blank
from ..._programs.program import Program
from ..conjugate_arms import BetaArms
from ..posterior import Features, independent_spread
from .base import ExactPosterior, no_gains


def scalar_prior(program: Program) -> "ScalarPosterior":
    form = cast(ScalarForm, program.proof.form)
    kind = GammaPosterior if form.likelihood.of_rate else BetaPosterior
    gains = None if program.structure.is_binary else no_gains(program)
    return kind(program, tuple(map(Sum.of, _prior_cells(program)[:2])), None, gains)


def _prior_cells(program: Program) -> "Cells":
    first, second = conjugate_parameters(
        program.run_without_data(blank).sites[cast(ScalarForm, program.proof.form).site]
    )
    return Cells(first.ravel(), second.ravel())


class Cells(NamedTuple):
    """The two parameters of some cells."""

    alpha: Array
    beta: Array
    numbers: Array | None = None  # of the cells, unless they are all, in order


class ScalarPosterior(ExactPosterior):
    """An action's value is a function of m, which is its cell's latent, or the reciprocal of that."""

    @property
    def alpha(self) -> Array:
        """Each arm's first shape; or each cell's, in the order of the flattened site."""
        return self.arms[0].value

    @property
    def beta(self) -> Array:
        """Likewise the second shape (Beta) or the rate (Gamma)."""
        return self.arms[1].value

    @property
    def _form(self) -> ScalarForm:
        return cast(ScalarForm, self.program.proof.form)

    @abc.abstractmethod
    def _draw(self, key: PRNGKeyArray, cells: Cells) -> Ratio:
        """A draw of m, as a number that increases with it."""

    @abc.abstractmethod
    def _quantile(self, z: Array, cells: Cells, tabulated: bool = False) -> Ratio:
        """m's quantile, likewise."""

    @abc.abstractmethod
    def _peak(self, cells: Cells) -> Peak:
        """The law of the latent's log or logit."""

    @abc.abstractmethod
    def _height(self, cells: Cells) -> Array:
        """That law's log density at its mode."""

    @abc.abstractmethod
    def _unpack(self, point: Ratio) -> Array:
        """m itself."""

    @abc.abstractmethod
    def _mean(self, cells: Cells) -> Array:
        """m's mean."""

    @abc.abstractmethod
    def _variance(self, cells: Cells) -> Array:
        """m's variance."""

    def _as_latents(self, flat: Array) -> Latents:
        return {self._form.site: flat.reshape(self.program.structure.latents[self._form.site].shape)}

    def _cell_of(self, output: Callable[[Execution], Array], arm: Array, x: Array | None) -> Array:
        """The cell that an output uses, found by giving each cell its number for a value."""
        count = math.prod(self.program.structure.latents[self._form.site].shape)

        def read(latents: Latents) -> Array:
            return output(dataclasses.replace(self.program.run(latents, arm, x), stray=None))[0]

        number = straightened(read, self._as_latents(jnp.arange(count, dtype=float)), bare=True)
        return jnp.clip(jnp.nan_to_num(number), 0, count - 1).astype(jnp.int32)

    def _cell(self, arm: Array, x: Array | None, reward: Array) -> Array:
        if self._form.by_arm:
            return arm
        return materialise(self._cell_of(lambda run: run.reward_parameter(self._form.likelihood.argument), arm, x))

    def _cells(self, x: Features) -> Cells:
        """Those of the actions."""
        if self._form.by_arm:
            return Cells(self.alpha, self.beta)
        numbers = materialise(self.program.over_actions(lambda arm, row: self._cell_of(Execution.value, arm, row), x))
        return materialise(Cells(take(self.alpha, numbers), take(self.beta, numbers), numbers))

    def _absorb(
        self, arms: Any, pulled: Array, arm: Array, x: Array | None, reward: Array, times: int = 1
    ) -> tuple[Any, ...]:
        run, likelihood = self.program.run(blank, arm, x), self._form.likelihood
        a, b = likelihood.increments(run, reward, self.program.structure.reward.discrete)
        if likelihood.of_rate or not self._form.by_arm:
            exposure = run.reward_parameter(likelihood.argument)[0]  # it is NaN for a cell that does not exist
            b *= jnp.where((exposure > 0) | ((exposure == 0) & (a == 0)), exposure, jnp.nan)
        a, b = (a, b) if times > 0 else (-a, -b)
        after = tuple(total.add(jnp.where(pulled, term, 0)) for total, term in zip(arms, (a, b), strict=True))
        if self.gains is None or times < 0:
            return after, None, None
        first, second = materialise([jnp.where(pulled, total.value, 0).sum() for total in arms])
        return after, None, materialise(likelihood.gain((first, second), (a, b), reward))

    def _aged(self, loss: Array) -> Self:
        prior, now = _prior_cells(self.program)[:2], (self.alpha, self.beta)
        arms = tuple(total.toward(start, loss) for total, start in zip(self.arms, prior, strict=True))

        def below_peak(a: Array, b: Array) -> Array:
            """How far a kernel's logarithm is below its own peak, at the new one's."""
            if not self._form.likelihood.of_rate:
                return shares_deviance(jnp.stack([a, b]), jnp.stack([total.value for total in arms]))
            return poisson_deviance(a, mean := b * arms[0].value / arms[1].value, mean - a)

        def shortfall() -> Array:
            return self._of_blocks(self._form.site, (1 - loss) * below_peak(*now) + loss * below_peak(*prior))

        return self._with_aged(arms, None, loss, shortfall)

    def _owner_of_cells(self) -> np.ndarray:
        return self._blocks_of_site(self._form.site, self.alpha.shape[-1])

    def _log_chance(self, after: Self, arm: Array, reward: Array) -> Array:
        if self.gains is not None or not self._form.by_arm:
            return super()._log_chance(after, arm, reward)
        wins, losses = entry(self.alpha, arm), entry(self.beta, arm)
        return log_positive(jnp.where(reward > 0, wins, losses) / (wins + losses))

    def _log_evidence(self) -> Array:
        prior = _prior_cells(self.program)
        terms = self._height(prior) - self._height(Cells(self.alpha, self.beta))
        if self.gains is None:
            terms += log_sequence_gain(
                [prior.alpha, prior.beta], [self.arms[0].less(prior.alpha), self.arms[1].less(prior.beta)]
            )
        return self._with_gains(self._of_blocks(self._form.site, terms))

    def _at(self, latent: Array, arm: Array, features: Array | None) -> Array:
        """An action's value, if every cell had this latent."""
        return self.program.run(lambda site: latent * blank(site), arm, features).value()[0]

    def _line(self, x: Features) -> tuple[Array, Array]:
        """Each action's offset and slope."""

        def line(arm: Array, features: Array | None) -> tuple[Array, Array]:
            value, zero, one = functools.partial(self._at, arm=arm, features=features), jnp.zeros(()), jnp.ones(())
            return (zero, value(one)) if self._kind == "reciprocal" else jax.jvp(value, (zero,), (one,))

        return self.program.over_actions(line, x)

    @property
    def _is_plain(self) -> bool:
        return self._kind == "plain" and not self.program.proof.looks_up

    def _value(self, m: Array, x: Features) -> Array:
        if self._is_plain:
            return m
        if not self._is_linear and self._form.by_arm:
            return self._pushed(self._as_latents(m), x)
        if self._kind == "curve":
            return self.program.over_actions(lambda arm, row: self._at(m[arm], arm, row), x)
        offset, slope = self._line(x)
        return offset + jnp.where(slope == 0, 0, slope * m)

    def _as_score(self, log: Array, x: Features) -> Array:
        """A plain value's log or logit, which is NaN for an action whose cell does not exist."""
        return log if self._is_plain else log + self._line(x)[0]

    def _score(self, point: Ratio, x: Features) -> Array:
        """The log or logit of m where that ranks the actions, and otherwise their values."""
        if self._kind == "plain":
            return self._as_score(point.log(), x)
        offset, slope = self._line(x)
        alike = (offset == offset[0]).all() & (slope == slope[0]).all()
        return jnp.where(alike, jnp.sign(slope) * point.log(), self._value(self._unpack(point), x))

    def _value_quantile(self, z: Array, x: Features, tabulated: bool = False) -> Ratio:
        """The m at which each action's value has its quantile."""
        cells = self._cells(x)
        if self._kind == "plain":
            return self._quantile(z, cells, tabulated)
        rising, ends = self._line(x)[1] >= 0, [self._quantile(score, cells, tabulated) for score in (z, -z)]
        return either(rising, *ends)

    def _curve(self, x: Features) -> Callable[[Array], Array]:
        cells = self._cells(x)
        return lambda z: self._value(self._unpack(self._quantile(z, cells)), x)

    def _draw_latents(self, key: PRNGKeyArray) -> Latents:
        return self._latents_from(self._draw_m(key, Cells(self.alpha, self.beta)))

    def _latents_from(self, m: Array) -> Latents:
        return self._as_latents(1 / m if self._kind == "reciprocal" else m)

    @property
    def _num_scores(self) -> int | None:
        return 1 if self._form.by_arm else None

    def _latents_at(self, scores: Array) -> Latents:
        return self._latents_from(self._unpack(self._quantile(scores[0], Cells(self.alpha, self.beta))))

    def _mean_latents(self) -> Latents:
        return self._as_latents(self._mean(Cells(self.alpha, self.beta)))

    @property
    def _on_a_line(self) -> bool:
        return self._kind == "curve" or self._form.by_arm

    def _weighted(self, x: Features) -> tuple[Array, Array]:
        if not self._on_a_line:
            return super()._weighted(x)
        cells, scores = self._cells(x), line_nodes(self._num_line_nodes)[0]
        shifts, weights = self._peak(cells).spread_out(jnp.asarray(scores[:, None], float))

        def value(shift: Array) -> Array:
            return self._value(self._unpack(Ratio(cells.alpha, cells.beta, shift)), x)

        return jax.vmap(value, out_axes=-1)(shifts), weights.T

    @property
    def _is_linear(self) -> bool:
        """In m."""
        return self._kind not in ("curve", "any")

    def expected(self, x: Features) -> Array:
        return self._value(self._mean(self._cells(x)), x) if self._is_linear else super().expected(x)

    def spread(self, arm: Array, x: Features) -> tuple[Array, Array]:
        if not self._is_linear:
            return super().spread(arm, x)
        cells, slope = self._cells(x), 1 if self._is_plain else self._line(x)[1]
        variance, gap_variance = independent_spread(self._variance(cells) * slope**2, arm)
        if cells.numbers is None:
            return variance, gap_variance
        slope = jnp.broadcast_to(slope, variance.shape)
        together = self._variance(cells) * (slope - entry(slope, arm)) ** 2
        return variance, jnp.where(cells.numbers == entry(cells.numbers, arm), jnp.nan_to_num(together), gap_variance)

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        return super().draw(key, x) if self._kind == "any" else self._value(self._draw_m(key, self._cells(x)), x)

    def _draw_m(self, key: PRNGKeyArray, cells: Cells) -> Array:
        return self._unpack(self._draw(key, cells))

    def draw_score(self, key: PRNGKeyArray, x: Features) -> Array:
        return self._score(self._draw(key, self._cells(x)), x) if self._is_linear else self.draw(key, x)

    def quantile(self, z: Array, x: Features) -> Array:
        return self._value(self._unpack(self._value_quantile(z, x)), x) if self._is_linear else super().quantile(z, x)

    def quantile_score(self, z: Array, x: Features) -> Array:
        return self._score(self._value_quantile(z, x), x) if self._is_linear else self.quantile(z, x)

    def _tabulated_score(self, z: Array, x: Features) -> Array:
        return self._score(self._value_quantile(z, x, True), x) if self._is_linear else self.quantile(z, x)


class BetaPosterior(ScalarPosterior):
    """Beta(alpha, beta) for each cell's chance of success."""

    def _draw(self, key: PRNGKeyArray, cells: Cells) -> Ratio:
        return samplers.beta_odds(key, *cells)

    def _draw_m(self, key: PRNGKeyArray, cells: Cells) -> Array:
        return samplers.beta_as(Ratio.as_probability, key, *cells)

    def draw_score(self, key: PRNGKeyArray, x: Features) -> Array:
        if self._kind != "plain":
            return super().draw_score(key, x)
        return self._as_score(samplers.beta_as(samplers.log_odds, key, *self._cells(x)), x)

    def _quantile(self, z: Array, cells: Cells, tabulated: bool = False) -> Ratio:
        return Ratio(cells.alpha, cells.beta, quantiles.beta_log_odds_shift(z, *cells[:2], tabulated=tabulated))

    def _peak(self, cells: Cells) -> Peak:
        return beta_peak(cells.alpha, cells.beta)

    def _height(self, cells: Cells) -> Array:
        return log_dirichlet_height([cells.alpha, cells.beta])

    def _unpack(self, point: Ratio) -> Array:
        return point.as_probability()

    def _mean(self, cells: Cells) -> Array:
        return BetaArms(cells.alpha, cells.beta).mean

    def _variance(self, cells: Cells) -> Array:
        return BetaArms(cells.alpha, cells.beta).variance

    def conjugate_arms(self) -> BetaArms | None:
        plain = self._kind == "plain" and self._form.by_arm and self.program.structure.is_binary
        return BetaArms(self.alpha, self.beta) if plain else None

    def log_density(self, latents: Latents) -> Array:
        return dist.Beta(self.alpha, self.beta).log_prob(jnp.ravel(latents[self._form.site])).sum()


class GammaPosterior(ScalarPosterior):
    """Gamma(alpha, beta) for each cell's rate."""

    def _draw(self, key: PRNGKeyArray, cells: Cells) -> Ratio:
        rate = samplers.gamma(key, *cells)
        return rate.reciprocal() if self._kind == "reciprocal" else rate

    def _quantile(self, z: Array, cells: Cells, tabulated: bool = False) -> Ratio:
        inverse = self._kind == "reciprocal"
        rate = Ratio(*cells[:2], quantiles.gamma_log_shift(-z if inverse else z, cells.alpha, tabulated=tabulated))
        return rate.reciprocal() if inverse else rate

    def _peak(self, cells: Cells) -> Peak:
        return gamma_peak(cells.alpha, cells.beta)

    def _height(self, cells: Cells) -> Array:
        return log_gamma_height(cells.alpha)

    def _unpack(self, point: Ratio) -> Array:
        return point.value()

    def _mean(self, cells: Cells) -> Array:
        if self._kind == "reciprocal":
            return jnp.where(cells.alpha <= 1, jnp.inf, cells.beta / (cells.alpha - 1))
        return cells.alpha / cells.beta

    def _variance(self, cells: Cells) -> Array:
        if self._kind == "reciprocal":
            return jnp.where(cells.alpha <= 2, jnp.inf, self._mean(cells) ** 2 / (cells.alpha - 2))
        return self._mean(cells) / cells.beta

    def log_density(self, latents: Latents) -> Array:
        return dist.Gamma(self.alpha, self.beta).log_prob(jnp.ravel(latents[self._form.site])).sum()
