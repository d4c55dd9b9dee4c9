"""Sequential Monte Carlo with Hamiltonian moves (Chopin 2002), tempering in whatever is too much for one step."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..._core.checks import whole_number
from ..._numerics import samplers
from ..._numerics.bits import uniform_from, words
from ..._numerics.choice import either
from ..._numerics.matrices import times
from ..._programs.density import Density
from ..._programs.model import ModelError
from ..._programs.program import Program
from .points import Cloud, PointEngine, prior_draws
from .target import Position, Target
from .weights import Spread, effective_size, log_mean, resample, usable

_STALE_BELOW = 0.5  # the effective share of particles
_GROWTH = 2  # a part has this many rows for each that is already in
_MAX_STAGES, _MAX_MOVES, _MAX_LEAPS = 1000, 25, 16
_FEW_SURVIVORS = 20
_PATH_LENGTH = 1.5  # in posterior sds: a quarter turn, after which a Gaussian has forgotten its start
_MIXED_BELOW, _STUCK_ABOVE = 0.3, 0.8  # the correlation of particles with where they started


class Tuning(NamedTuple):
    step_size: Array
    stuck: Array  # whether the last refresh failed to move its particles, or to finish
    thin: Array  # whether it went on from a handful of them


def first_tuning(size: int) -> Tuning:
    return Tuning(jnp.full((), 0.8 * size**-0.25, float), jnp.bool_(False), jnp.bool_(False))


class SMC(PointEngine):
    """Sequential Monte Carlo (Chopin 2002), for any model with continuous latents.

    The posterior is a set of weighted particles, and independent arms each get their own. A reward multiplies each
    weight by its likelihood. When fewer than half are effective, the particles are resampled and moved by Hamiltonian
    Monte Carlo on all the rows so far, until they have forgotten where they were.

    Args:
        num_particles: The number of particles, for each arm where arms are independent, and otherwise in all.

    Examples:
        >>> import jaxbandits as jb
        >>> engine = jb.inference.SMC(num_particles=1024)
    """

    num_particles: int = eqx.field(static=True)
    restarts: ClassVar[bool] = True

    def __init__(self, num_particles: int = 4096) -> None:
        self.num_particles = whole_number("num_particles", num_particles, 64, 2**20)

    def numbers_held(self, size: int) -> int:
        return (size + 5) * self.num_particles

    def check(self, program: Program) -> None:
        super().check(program)
        if (size := Density(program).size) > self.num_particles // 2:
            raise ModelError(
                f"The model {program.model.name} has {size:,} coupled parameters, too many for "
                f"{self.num_particles:,} particles; use SMC(num_particles={2 * size}) or more, or SVI."
            )

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        return prior_draws(density, key, self.num_particles, first_tuning(density.size))

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        return effective_size(cloud.log_weights) < _STALE_BELOW * self.num_particles

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        evidence = target.evidence
        State = tuple[Array, Array, Array, Cloud]

        def stage(state: State) -> State:
            """A large batch goes in by parts, each tempered, so that most stages sum over few rows."""
            count, new_end, heat, cloud = state
            start = jnp.minimum(
                jnp.maximum(new_end - _GROWTH * (evidence.end - new_end) - 64, 0), evidence.num_new_singles
            )
            start = jnp.where(start < (evidence.end - start) // 2, 0, start)
            part = target._replace(evidence=evidence._replace(start=start, new_end=new_end))
            resample_key, move_key = jax.random.split(jax.random.fold_in(key, count))
            terms, constant = part.new_terms(cloud.points)
            terms = usable(terms)
            rise = _largest_rise(cloud.log_weights, terms, 1 - heat)
            heat = jnp.where(rise == 1 - heat, 1, heat + rise)
            log_weights = cloud.log_weights + rise * terms
            points = cloud.points[:, resample(resample_key, log_weights)]
            # Tempering cannot soften a row that most particles cannot produce, and a few survivors show no scale.
            thin = effective_size(log_weights) < min(_FEW_SURVIVORS, len(terms) / 8)
            spread = Spread.of(jnp.where(thin, cloud.points, points))
            points, step_size, memory = _move(part, heat, points, spread, cloud.tuning.step_size, thin, move_key)
            tuning = Tuning(step_size, ~(memory < _STUCK_ABOVE), cloud.tuning.thin | thin)
            gain = log_mean(cloud.log_weights, rise * terms) + rise * constant
            cloud = Cloud(points, jnp.zeros_like(terms), tuning, cloud.evidence.add(gain))
            return count + 1, jnp.where(heat < 1, new_end, start), heat % 1, cloud

        least = int(evidence.weights is not None)  # stages, since a discount moves the target with no new row
        first = (
            jnp.int32(0),
            evidence.new_end,
            jnp.zeros(()),
            cloud._replace(tuning=cloud.tuning._replace(thin=jnp.bool_(False))),
        )
        _, left, _, cloud = lax.while_loop(lambda s: (s[0] < _MAX_STAGES) & ((s[1] > 0) | (s[0] < least)), stage, first)
        return cloud._replace(tuning=cloud.tuning._replace(stuck=cloud.tuning.stuck | (left > 0)))

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        return {
            "not_converged": cloud.tuning.stuck,
            "low_ess": cloud.tuning.thin | (effective_size(cloud.log_weights) < 100),
        }


def _largest_rise(log_weights: Array, terms: Array, most: Array) -> Array:
    """The largest power of the new likelihood that keeps most of the effective particles."""
    floor = 0.6 * _STALE_BELOW * effective_size(log_weights + jnp.where(terms > -jnp.inf, 0, -jnp.inf))
    floor = jnp.maximum(floor, 0.6 * _STALE_BELOW * len(terms) * (terms > -jnp.inf).all())

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        fine = effective_size(log_weights + most * jnp.exp(middle) * terms) >= floor
        return jnp.where(fine, middle, ends[0]), jnp.where(fine, ends[1], middle)

    def search() -> Array:
        return most * jnp.exp(lax.fori_loop(0, 12, halve, (jnp.full((), -60.0, float), jnp.zeros(())))[0])

    return lax.cond(effective_size(log_weights + most * terms) >= floor, lambda: most, search)


def _move(
    target: Target, heat: Array, start: Array, spread: Spread, step_size: Array, thorough: Array, key: PRNGKeyArray
) -> tuple[Array, Array, Array]:
    """Move until mixed, or if `thorough` as often as allowed.

    Returns the points, the tuned step size, and their correlation with the start."""
    centre, scale, root = spread

    def squashed(points: Array) -> Array:
        bounded = jnp.clip((points - centre[:, None]) / scale[:, None], -3, 3)
        bounded -= bounded.mean(1, keepdims=True)
        return bounded / jnp.sqrt(jnp.square(bounded).mean(1, keepdims=True) + 1e-30)

    origin = squashed(start)
    State = tuple[Array, Array, Array, Position]

    def transition(state: State) -> State:
        count, _, step_size, here = state
        momentum_key, uniform_key = jax.random.split(jax.random.fold_in(key, count))
        momentum = samplers.normal(momentum_key, start.shape)
        jitter, chance = map(uniform_from, words(uniform_key, here.log_density.shape)[:2])
        # Most particles take about the tuned step, and a few far smaller ones, which gets them out of funnels.
        step = 1.3 * step_size * jnp.sqrt(jitter)

        def leap(index: Array, state: tuple[Position, Array, Array]) -> tuple[Position, Array, Array]:
            there, momentum, force = state
            momentum += step / 2 * force
            there = target.at(there.points + step * times(root, momentum), centre, heat)
            force = times(root.T, there.gradient)
            return there, momentum + step / 2 * force, force

        num_leaps = jnp.clip(jnp.round(_PATH_LENGTH / step_size), 1, _MAX_LEAPS).astype(jnp.int32)
        there, final, _ = lax.fori_loop(jnp.int32(0), num_leaps, leap, (here, momentum, times(root.T, here.gradient)))
        accepted = jnp.log(chance) < there.log_density - here.log_density + (momentum**2 - final**2).sum(0) / 2
        here = either(accepted, there, here)
        step_size = jnp.clip(step_size * jnp.exp(1.5 * (accepted.astype(float).mean() - 0.8)), 1e-5, 0.9)
        return count + 1, (origin * squashed(here.points)).mean(1).max(), step_size, here

    first = jnp.int32(0), jnp.ones(()), step_size, target.at(start, centre, heat)
    _, memory, step_size, here = lax.while_loop(
        lambda s: (s[0] < _MAX_MOVES) & (thorough | (s[1] > _MIXED_BELOW)), transition, first
    )
    return here.points, step_size, memory
