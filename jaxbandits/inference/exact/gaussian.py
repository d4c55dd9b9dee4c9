"""Gaussian arms and linear regression, with known or unknown noise.

Each arm has a triangle for its own weights given the shared ones, and the shared weights have one more.
Together they factor the joint precision exactly, at a cost that is linear in the number of arms. Gaussian
arms are the case of one own weight and none shared.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from ..._numerics import quantiles, samplers
from ..._numerics.batching import contract, materialise
from ..._numerics.marginals import log_gamma_height
from ..._numerics.matrices import times
from ..._numerics.special import HALF_LOG_TWO_PI, Ratio, inverse_root
from ..._numerics.sums import Sum
from ..._numerics.triangle import Triangle, absorb, back_substitute, project
from ..._programs.conjugacy import conjugate_parameters
from ..._programs.execute import Execution, Latents, blank, normal_terms
from ..._programs.pools import log_stretch
from ..._programs.program import Program
from ..conjugate_arms import NormalArms
from ..posterior import Features, independent_spread
from .base import ExactPosterior, no_gains
from .weights import Line, Weights, at_weights, block_sizes, form_of, line_of, prior_moments, to_latents, to_weights

_MAX_LOG_VARIANCE = 120.0  # a draw under a very vague prior must not overflow


class Noise(NamedTuple):
    """The InverseGamma(shape, scale) posterior of a noise variance."""

    shape: Sum
    scale: Sum

    def add(self, seen: Array, residual: Array, weight: Array) -> "Noise":
        return Noise(self.shape.add(0.5 * seen), self.scale.add(0.5 * weight * residual * residual))

    def log_evidence(self, prior: "Noise") -> Array:
        """The terms that the variance's integral gives."""
        shape, scale = prior.shape.value, prior.scale.value
        rows, squares = self.shape.less(shape), self.scale.less(scale)
        moved = shape * (jnp.log1p(rows / shape) - jnp.log1p(squares / scale))
        fit = rows * (jnp.log(self.shape.value / self.scale.value) - 1)
        return log_gamma_height(shape) - log_gamma_height(self.shape.value) + moved + fit


class Block(NamedTuple):
    """The statistics of every arm, or those that all share. Either part may be absent."""

    triangle: Triangle | None
    noise: Noise | None


def _sd_of(precision: Ratio) -> Array:
    return jnp.exp(0.5 * jnp.minimum(-precision.log(), _MAX_LOG_VARIANCE))


def _with_prior(triangle: Triangle, prior: Triangle, loss: Array) -> tuple[Triangle, Array, Array]:
    """Its precision, less the loss, with that share of the prior's. Returns too what is left of the prior's rows."""
    size, width, *rest = prior.rows.value.shape
    rows = prior.rows.value + jnp.eye(size, width).reshape(size, width, *[1] * len(rest))
    return _absorbed(triangle._replace(pivots=triangle.pivots.toward(0, loss)), rows, loss * prior.pivots.value)


def _absorbed(triangle: Triangle, rows: Array, weights: Array) -> tuple[Triangle, Array, Array]:
    def step(triangle: Triangle, row: tuple[Array, Array]) -> tuple[Triangle, tuple[Array, Array]]:
        triangle, rest, weight = absorb(triangle, *row)
        return triangle, (rest, weight)

    triangle, left = jax.lax.scan(step, triangle, (rows, weights), unroll=len(rows) == 1)
    return triangle, *left


class GaussianPosterior(ExactPosterior):
    """A Normal, or Normal-inverse-gamma, posterior over weights."""

    arms: Block
    shared: Block

    @classmethod
    def prior(cls, program: Program) -> Self:
        form, (mean, precision) = form_of(program), prior_moments(program)
        own = Triangle.diagonal(mean.own, precision.own, len(mean.shared)) if form.own else None
        shared = Triangle.diagonal(mean.shared, precision.shared, 0) if form.shared else None
        noise = None
        if form.noise:
            start = conjugate_parameters(program.run_without_data(blank).sites[form.noise])
            noise = Noise(*(Sum.of(part.reshape(-1 if form.noise_per_arm else ())) for part in start))
        if form.noise_per_arm:
            return cls(program, Block(own, noise), Block(shared, None), no_gains(program))
        return cls(program, Block(own, None), Block(shared, noise), no_gains(program))

    @property
    def _noise(self) -> Noise | None:
        return self.arms.noise or self.shared.noise

    @property
    def _own(self) -> Triangle | None:
        return self.arms.triangle

    def _row(self, arm: Array, x: Array | None, reward: Array) -> tuple[Array, Array]:
        """The features and then the target, and their weight."""
        line = line_of(self.program, lambda run: normal_terms(run, reward)["loc"], arm, x)
        normal = normal_terms(self.program.run(blank, arm, x), reward)
        sd, reward = normal["scale"][0], normal["reward"][0]
        row = jnp.concatenate([line.own, line.shared, (reward - line.offset)[None]])
        return materialise((row, jnp.where(sd > 0, sd**-2, jnp.nan)))

    def _absorb(
        self, arms: Any, pulled: Array, arm: Array, x: Array | None, reward: Array, times: int = 1
    ) -> tuple[Any, ...]:
        row, weight = _, precision = self._row(arm, x, reward)
        (own, own_noise), (shared, shared_noise), weight = arms, self.shared, weight if times > 0 else -weight
        if own is not None:
            rows = jnp.broadcast_to(row[:, None], (len(row), len(pulled)))
            own, rows, weights = absorb(own, rows, jnp.where(pulled, weight, 0))
            own_noise = own_noise and own_noise.add(pulled if times > 0 else -1.0 * pulled, rows[-1], weights)
            row, weight = jnp.where(pulled, rows, 0).sum(-1), weights.sum()
        if shared is not None:
            shared, row, weight = absorb(shared, row, weight)
        shared_noise = shared_noise and shared_noise.add(jnp.full((), times, float), row[-1], weight)
        gain = self._gain(arm, x, reward, precision, row[-1], weight) if times > 0 else None
        return Block(own, own_noise), Block(shared, shared_noise), gain

    def _aged(self, loss: Array) -> Self:
        """Everything fades, the prior too. Then that share of the prior goes in again, as a row for each weight."""
        prior, count = GaussianPosterior.prior(self.program), self.program.num_blocks
        own, shared, squares = self._own, self.shared.triangle, jnp.zeros(self.num_arms or 1)
        if own is not None and prior._own is not None:
            own, rests, weights = _with_prior(own, prior._own, loss)
            if shared is None:
                squares = (weights * rests[:, -1] ** 2).sum(0)
        if shared is not None and prior.shared.triangle is not None:
            shared, *left = _with_prior(shared, prior.shared.triangle, loss)
            squares = (left[1] * left[0][:, -1] ** 2).sum()[None]
            if own is not None:
                shared, *left = _absorbed(shared, rests.swapaxes(1, 2).reshape(weights.size, -1), weights.ravel())
                squares += (left[1] * left[0][:, -1] ** 2).sum()

        def aged(noise: Noise | None, start: Any) -> Noise | None:
            if noise is None:
                return None
            shape, scale = (total.toward(first.value, loss) for total, first in zip(noise, start, strict=True))
            return Noise(shape, scale.add((squares if shape.value.ndim else squares.sum()) / 2))

        def shortfall() -> Array:
            return squares.reshape(-1, count).sum(0) / 2 * (self._noise is None)

        arms = Block(own and self._as_stored(own), aged(self.arms.noise, prior.arms.noise))
        return self._with_aged(arms, Block(shared, aged(self.shared.noise, prior.shared.noise)), loss, shortfall)

    @staticmethod
    def _as_stored(own: Triangle) -> Triangle:
        return own

    def _gain(self, arm: Array, x: Any, reward: Array, precision: Array, residual: Array, weight: Array) -> Array:
        """A row's log density, but for what the pivots and an unknown noise hold."""
        found = jnp.log(precision) / 2 - HALF_LOG_TWO_PI + log_stretch(self.program.run(blank, arm, x), reward)
        return found - weight * residual * residual / 2 if self._noise is None else found

    def _log_evidence(self) -> Array:
        prior, total = GaussianPosterior.prior(self.program), jnp.zeros(self.program.num_blocks)
        for now, before in ((self._own, prior._own), (self.shared.triangle, prior.shared.triangle)):
            if now is not None and before is not None:
                terms = jnp.log(now.pivots.value) - jnp.log(before.pivots.value)
                total -= terms.reshape(-1, len(total)).sum(0) / 2
        if self._noise is not None and prior._noise is not None:
            total += self._noise.log_evidence(prior._noise).reshape(-1, len(total)).sum(0)
        return self._with_gains(total)

    def _values(self, x: Features) -> Line:
        """Each action's value, or where that is a curve, the curve's argument."""
        bent = self._kind == "curve"
        line = self.program.over_actions(
            lambda arm, row: line_of(self.program, Execution.value, arm, row, bent=bent), x
        )
        return line._replace(offset=jnp.zeros_like(line.offset)) if bent else line

    def _bend(self, argument: Array, x: Features) -> Array:
        """Each action's value, at the shortest weights that give its curve this argument."""
        if self._kind == "affine":
            return argument
        line, program = self._values(x), self.program
        length = jnp.square(line.own).sum(0) + jnp.square(line.shared).sum(0)
        own, shared = (jnp.where(length > 0, argument / length, 0) * part for part in (line.own, line.shared))
        arms, rows = jnp.arange(len(argument), dtype=jnp.int32), x if self.num_features else None
        return jax.vmap(functools.partial(at_weights, program, Execution.value), (0, 0, 1, 1))(arms, rows, own, shared)

    def _moments(self, x: Features) -> tuple[Array, Array]:
        """Each action's mean, and its variance at unit noise."""
        line = self._values(x)
        rest = jnp.concatenate([line.own, line.shared, -line.offset[None]])
        variance = jnp.zeros_like(line.offset)
        for triangle in (self._own, jax.tree.map(lambda a: a[..., None], self.shared.triangle)):
            if triangle is not None:
                leads, rest = jnp.split(project(triangle.rows.value, rest), [len(triangle.pivots.value)])
                variance += contract(leads, leads / triangle.pivots.value)
        return -rest[0], variance

    def spread(self, arm: Array, x: Features) -> tuple[Array, Array]:
        if self._kind != "affine":
            return super().spread(arm, x)
        line, noise = self._values(x), self._noise
        rest, unit = jnp.concatenate([line.own, line.shared, -line.offset[None]]), jnp.ones(())
        if noise is not None:
            unit = jnp.where(noise.shape.value > 1, noise.scale.value / (noise.shape.value - 1), jnp.inf)

        def scaled(variance: Array) -> Array:
            return jnp.where(variance > 0, unit * variance, 0)

        variance = gap_variance = jnp.zeros_like(line.offset)
        if (triangle := self._own) is not None:
            leads, rest = jnp.split(project(triangle.rows.value, rest), [len(triangle.pivots.value)])
            variance, gap_variance = independent_spread(scaled(contract(leads, leads / triangle.pivots.value)), arm)
        if (triangle := self.shared.triangle) is not None:
            leads = project(triangle.rows.value[..., None], rest)[:-1] * inverse_root(triangle.pivots.value)[:, None]
            gaps = leads - leads[:, arm, None]
            variance, gap_variance = (
                variance + scaled(contract(leads, leads)),
                gap_variance + scaled(contract(gaps, gaps)),
            )
        return variance, gap_variance

    def conjugate_arms(self) -> NormalArms | None:
        program = self.program
        if self._noise is not None or self.num_features or not self.independent or program.structure.declares_value:
            return None
        if program.structure.reward.family is not dist.Normal:
            return None
        sd = program.over_actions(lambda arm, row: program.run(blank, arm, row).reward_parameter("scale")[0], None)
        return NormalArms(*self._moments(None), sd * sd)

    def expected(self, x: Features) -> Array:
        if self._kind == "affine":
            return self._moments(x)[0]
        if self._is_log_normal:
            median, above = map(self._curve(x), (jnp.zeros(()), jnp.ones(())))
            return jnp.where(median == 0, 0, median * jnp.exp(jnp.log(above / median) ** 2 / 2))
        return super().expected(x)

    @property
    def _is_log_normal(self) -> bool:
        return self._kind == "curve" and self._noise is None and self.program.structure.value.link == "exp"

    def _lacks_mean(self, mean: Array, x: Features) -> Array:
        return ~jnp.isfinite(mean) if self._is_log_normal else super()._lacks_mean(mean, x)

    def _curve(self, x: Features, tabulated: bool = False) -> Callable[[Array], Array]:
        mean, unit_variance = self._moments(x)

        def at(z: Array) -> Array:
            variance = unit_variance
            if self._noise is not None:
                shape, scale = self._noise.shape.value, self._noise.scale.value
                z, variance = quantiles.student_quantile(z, 2 * shape, tabulated=tabulated), variance * scale / shape
            return self._bend(mean + jnp.where(variance == 0, 0, z * jnp.sqrt(variance)), x)

        return at

    def quantile(self, z: Array, x: Features) -> Array:
        return self._curve(x)(z) if self._kind == "affine" else super().quantile(z, x)

    def _tabulated_score(self, z: Array, x: Features) -> Array:
        return self._curve(x, True)(z) if self._kind == "affine" else self.quantile_score(z, x)

    def _weights(self, sd: Array, shared_scores: Array, own_scores: Array) -> Weights:
        """Given the noise sd, and a normal score for each."""

        def perturbed(triangle: Triangle, scores: Array) -> Array:
            return triangle.rows.value[:, -1] + sd * scores * inverse_root(triangle.pivots.value)

        own, shared = jnp.zeros((0, self.num_arms or 0)), jnp.zeros(0)
        if (triangle := self.shared.triangle) is not None:
            shared = back_substitute(triangle.rows.value, perturbed(triangle, shared_scores))
        if (triangle := self._own) is not None:
            right = perturbed(triangle, own_scores)
            if len(shared):
                right -= contract(triangle.rows.value[:, len(right) : -1].swapaxes(0, 1), shared[:, None, None])
            own = back_substitute(triangle.rows.value, right)
        return Weights(own, shared)

    def _draw_sd(self, key: PRNGKeyArray) -> Array:
        if self._noise is None:
            return jnp.ones(())
        return materialise(_sd_of(samplers.gamma(key, self._noise.shape.value, self._noise.scale.value)))

    def _draw_weights(self, key: PRNGKeyArray) -> tuple[Weights, Array]:
        """With the noise sd."""
        (noise_key, shared_key, own_key), (own, shared) = jax.random.split(key, 3), block_sizes(self.program)
        sd = self._draw_sd(noise_key)
        scores = samplers.normal(shared_key, (shared,)), samplers.normal(own_key, (own, self.num_arms or 0))
        return self._weights(sd, *(materialise(part) if part.size else part for part in scores)), sd

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        if self._kind == "any":
            return super().draw(key, x)
        line, (own, shared) = self._values(x), self._draw_weights(key)[0]
        value = line.offset
        if len(shared):
            value += times(shared, line.shared)
        return self._bend(value + contract(own, line.own) if len(own) else value, x)

    def _as_latents(self, weights: Weights, sd: Array) -> Latents:
        latents = to_latents(self.program, weights)
        if (name := form_of(self.program).noise) is not None:
            site = self.program.structure.latents[name]
            latents[name] = (sd ** (2 if site.family is dist.InverseGamma else -2)).reshape(site.shape)
        return latents

    def _draw_latents(self, key: PRNGKeyArray) -> Latents:
        return self._as_latents(*self._draw_weights(key))

    def _mean_latents(self) -> Latents:
        name, zero, variance = form_of(self.program).noise, jnp.zeros(()), jnp.ones(())
        if name is not None and self._noise is not None:
            lost = self.program.structure.latents[name].family is dist.InverseGamma  # a variance, not a precision
            variance = self._noise.scale.value / jnp.maximum(self._noise.shape.value - lost, 0)
        return self._as_latents(self._weights(zero, zero, zero), jnp.sqrt(variance))

    @property
    def _num_scores(self) -> int | None:
        return sum(block_sizes(self.program)) + (self._noise is not None)

    def _latents_at(self, scores: Array) -> Latents:
        (own, shared), sd = block_sizes(self.program), jnp.ones(())
        if self._noise is not None:
            shape, scale = self._noise.shape.value, self._noise.scale.value
            sd = _sd_of(Ratio(shape, scale, quantiles.gamma_log_shift(scores[-1], shape)))
        return self._as_latents(self._weights(sd, scores[own : own + shared], scores[:own, None]), sd)

    def log_density(self, latents: Latents) -> Array:
        form, (weights, total) = form_of(self.program), to_weights(self.program, latents)
        variance = jnp.ones(())
        if form.noise is not None and self._noise is not None:
            inverse = self.program.structure.latents[form.noise].family is dist.InverseGamma
            latent = jnp.reshape(latents[form.noise], self._noise.shape.value.shape)
            family, variance = (dist.InverseGamma, latent) if inverse else (dist.Gamma, 1 / latent)
            total += family(self._noise.shape.value, self._noise.scale.value).log_prob(latent).sum()
        for triangle, own in ((self._own, weights.own), (self.shared.triangle, weights.shared)):
            if triangle is not None:
                rows, columns = triangle.rows.value, own
                if own.ndim == 2:
                    columns = jnp.concatenate([own, jnp.tile(weights.shared[:, None], own.shape[1])])
                normal = dist.Normal(rows[:, -1], jnp.sqrt(variance / triangle.pivots.value))
                total += normal.log_prob(own + (rows[:, :-1] * columns).sum(1)).sum()
        return total
