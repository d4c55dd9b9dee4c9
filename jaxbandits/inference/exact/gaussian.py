"""Gaussian arms and linear regression, with known or unknown noise.

Each arm has a triangle for its own weights given the shared ones, and the shared weights have one more.
Together they factor the joint precision exactly, at a cost that is linear in the number of arms. Gaussian
arms are the case of one own weight and none shared.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..._numerics import quantiles, samplers
from ..._numerics.batching import contract, materialise
from ..._numerics.special import inverse_root
from ..._numerics.sums import Sum
from ..._numerics.triangle import Triangle, absorb, back_substitute, project
from ..._programs.execute import Execution, Latents, blank
from ..._programs.program import Program
from ..conjugate_arms import NormalArms
from ..posterior import Features, independent_spread
from .base import ExactPosterior
from .scalar import conjugate_parameters
from .weights import Line, form_of, line_of, prior_moments, to_weights

_MAX_LOG_VARIANCE = 120.0  # a draw under a very vague prior must not overflow


class Noise(NamedTuple):
    """The InverseGamma(shape, scale) posterior of a noise variance."""

    shape: Sum
    scale: Sum

    def add(self, seen: Array, residual: Array, weight: Array) -> "Noise":
        return Noise(self.shape.add(0.5 * seen), self.scale.add(0.5 * weight * residual * residual))


class Block(NamedTuple):
    """The statistics of every arm, or those that all share. Either part may be absent."""

    triangle: Triangle | None
    noise: Noise | None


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
            return cls(program, Block(own, noise), Block(shared, None))
        return cls(program, Block(own, None), Block(shared, noise))

    @property
    def _noise(self) -> Noise | None:
        return self.arms.noise or self.shared.noise

    def _absorb(self, arms: Any, pulled: Array, arm: Array, x: Array | None, reward: Array) -> tuple[Block, Block]:
        line = line_of(self.program, lambda run: run.reward_parameter("loc"), arm, x)
        sd = self.program.run(blank, arm, x).reward_parameter("scale")[0]
        row = jnp.concatenate([line.own, line.shared, (reward - line.offset)[None]])
        row, weight = materialise((row, jnp.where(sd > 0, sd**-2, jnp.nan)))
        (own, own_noise), (shared, shared_noise) = arms, self.shared
        if own is not None:
            rows = jnp.broadcast_to(row[:, None], (len(row), len(pulled)))
            own, rows, weights = absorb(own, rows, jnp.where(pulled, weight, 0))
            own_noise = own_noise and own_noise.add(pulled, rows[-1], weights)
            row, weight = jnp.where(pulled, rows, 0).sum(-1), weights.sum()
        if shared is not None:
            shared, row, weight = absorb(shared, row, weight)
        shared_noise = shared_noise and shared_noise.add(jnp.ones(()), row[-1], weight)
        return Block(own, own_noise), Block(shared, shared_noise)

    def _values(self, x: Features) -> Line:
        return self.program.over_actions(lambda arm, row: line_of(self.program, Execution.value, arm, row), x)

    def _moments(self, x: Features) -> tuple[Array, Array]:
        """Each action's mean, and its variance at unit noise."""
        line = self._values(x)
        rest = jnp.concatenate([line.own, line.shared, -line.offset[None]])
        variance = jnp.zeros_like(line.offset)
        for triangle in (self.arms.triangle, jax.tree.map(lambda a: a[..., None], self.shared.triangle)):
            if triangle is not None:
                leads, rest = jnp.split(project(triangle.rows.value, rest), [len(triangle.pivots.value)])
                variance += contract(leads, leads / triangle.pivots.value)
        return -rest[0], variance

    def spread(self, arm: Array, x: Features) -> tuple[Array, Array]:
        line, noise = self._values(x), self._noise
        rest, unit = jnp.concatenate([line.own, line.shared, -line.offset[None]]), jnp.ones(())
        if noise is not None:
            unit = jnp.where(noise.shape.value > 1, noise.scale.value / (noise.shape.value - 1), jnp.inf)

        def scaled(variance: Array) -> Array:
            return jnp.where(variance > 0, unit * variance, 0)

        variance = gap_variance = jnp.zeros_like(line.offset)
        if (triangle := self.arms.triangle) is not None:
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
        sd = program.over_actions(lambda arm, row: program.run(blank, arm, row).reward_parameter("scale")[0], None)
        return NormalArms(*self._moments(None), sd * sd)

    def expected(self, x: Features) -> Array:
        return self._moments(x)[0]

    def quantile(self, z: Array, x: Features) -> Array:
        mean, variance = self._moments(x)
        if self._noise is not None:
            shape, scale = self._noise.shape.value, self._noise.scale.value
            z, variance = quantiles.student_quantile(z, 2 * shape), variance * scale / shape
        return mean + jnp.where(variance == 0, 0, z * jnp.sqrt(variance))

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        noise_key, shared_key, own_key = jax.random.split(key, 3)
        line, sd = self._values(x), jnp.ones(())
        if self._noise is not None:
            precision = samplers.gamma(noise_key, self._noise.shape.value, self._noise.scale.value)
            sd = materialise(jnp.exp(0.5 * jnp.minimum(-precision.log(), _MAX_LOG_VARIANCE)))

        def perturbed(triangle: Triangle, key: PRNGKeyArray) -> Array:
            pivots = triangle.pivots.value
            return triangle.rows.value[:, -1] + sd * materialise(samplers.normal(key, pivots.shape)) * inverse_root(
                pivots
            )

        value, shared = line.offset, None
        if (triangle := self.shared.triangle) is not None:
            shared = back_substitute(triangle.rows.value, perturbed(triangle, shared_key))
            value += jnp.matmul(shared, line.shared, precision=lax.Precision.HIGHEST)
        if (triangle := self.arms.triangle) is not None:
            right = perturbed(triangle, own_key)
            if shared is not None:
                right -= contract(triangle.rows.value[:, len(right) : -1].swapaxes(0, 1), shared[:, None, None])
            value += contract(back_substitute(triangle.rows.value, right), line.own)
        return value

    def log_density(self, latents: Latents) -> Array:
        form, (weights, total) = form_of(self.program), to_weights(self.program, latents)
        variance = jnp.ones(())
        if form.noise is not None and self._noise is not None:
            inverse = self.program.structure.latents[form.noise].family is dist.InverseGamma
            latent = jnp.reshape(latents[form.noise], self._noise.shape.value.shape)
            family, variance = (dist.InverseGamma, latent) if inverse else (dist.Gamma, 1 / latent)
            total += family(self._noise.shape.value, self._noise.scale.value).log_prob(latent).sum()
        for triangle, own in ((self.arms.triangle, weights.own), (self.shared.triangle, weights.shared)):
            if triangle is not None:
                rows, columns = triangle.rows.value, own
                if own.ndim == 2:
                    columns = jnp.concatenate([own, jnp.tile(weights.shared[:, None], own.shape[1])])
                normal = dist.Normal(rows[:, -1], jnp.sqrt(variance / triangle.pivots.value))
                total += normal.log_prob(own + (rows[:, :-1] * columns).sum(1)).sum()
        return total
