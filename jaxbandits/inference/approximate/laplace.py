"""The Laplace approximation: a Gaussian at the posterior's mode, on the unconstrained scale."""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from ..._numerics import samplers
from ..._numerics.choice import either
from ..._numerics.matrices import eigenpairs, times
from ..._numerics.serving import only_if
from ..._programs.density import Density, over_points
from ..._programs.program import Program
from ..posterior import Features, Posterior
from .audit import Audit, Outline, even_normals
from .base import ApproximateEngine, ApproximatePosterior, block_of, with_block
from .evidence import Evidence
from .statistics import Memory, Statistics, empty_memory
from .target import Target

_GROWTH = 8  # a block is refitted once its rows have grown by 1 / _GROWTH
_MAX_ITERATIONS = 100
_STEP_LENGTHS = np.array([0, 1, 2, 4, 0.5, 0.25, 0.1, 0.03, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10])
_NUM_POINTS = 1024  # from which means and quantiles are read
# Derivatives are taken this many sds off the mode. NumPyro's logistic gradient is wrong at a logit of exactly 0,
# and a network's weights would never leave the saddle at 0.
_NUDGE = 1e-3


class Gaussian(NamedTuple):
    """One block's fit."""

    mode: Float[Array, "p"]
    root: Float[Array, "p p"]  # of the covariance
    refit_at: Array  # a number of rows
    moved: Float[Array, "p"]  # since the last refit, in sds
    narrowed: Array  # likewise, in log precision, beyond what so many rows usually give
    stuck: Array  # whether the last search found no peak


class Laplace(ApproximateEngine):
    """A Gaussian fitted to the mode and curvature, for large contextual models with smooth densities.

    A reward takes a rank-one Newton step, which is exact for a linear model with Gaussian noise. Newton's method on all
    the rows follows, from a warm start, whenever they have grown by an eighth or that step is in doubt. Chapelle and Li
    (2011) use this approximation for Thompson Sampling.

    The fit is normal on the unconstrained scale, with the mode for its mean and inv(H) for its covariance, where H is
    the curvature of the negative log density.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ThompsonSampling(jb.models.per_arm_logistic, inference=jb.inference.Laplace())
    """

    _gives_evidence: ClassVar[bool] = False

    @property
    def is_gaussian(self) -> bool:
        return True

    def numbers_held(self, size: int) -> int:
        return size**2

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        self.check(program)
        density, history = Density(program), empty_memory(Density(program))
        start = Gaussian(
            jnp.zeros(density.size),
            jnp.eye(density.size),
            jnp.int32(0),
            jnp.zeros(density.size),
            jnp.zeros(()),
            jnp.bool_(False),
        )
        fits = lax.map(
            lambda block: _refit(start, density, history, block), jnp.arange(density.num_blocks, dtype=jnp.int32)
        )
        audits = self.first_audits(density.num_blocks)
        health = dict.fromkeys([*audits.troubles, "non_finite"], jnp.int32(0))
        health["no_peak"] = fits.stuck.any().astype(jnp.int32)
        return LaplacePosterior(self, density, history, key, health, audits, fits)


def _nudge(size: int) -> np.ndarray:
    return _NUDGE * np.random.default_rng(0).uniform(0.5, 1.5, size) * (-1) ** np.arange(size) / size**0.5


def find_peak(target: Target, start: Array, start_root: Array) -> tuple[Array, Array, Array]:
    """Newton's method, in the coordinates that the last curvature makes round, so that float32 is enough.

    Returns the mode, a root of the covariance there, and whether it found a peak.
    """
    State = tuple[Array, Array, Array, Array]

    def iterate(state: State) -> State:
        count, _, mode, root = state
        mode += times(root, jnp.asarray(_nudge(len(mode)), float))

        def slope(offset: Array) -> tuple[Array, Array]:
            gradient = times(root.T, target.at((mode + times(root, offset))[:, None], mode).gradient[:, 0])
            return gradient, gradient

        hessian, gradient = jax.jacfwd(slope, has_aux=True)(jnp.zeros_like(mode))
        curvatures, axes = eigenpairs(-jnp.where(jnp.isfinite(hessian), hessian, 0))
        floor = jnp.maximum(1e-4 * curvatures.max(), 1e-2)
        # Taking a negative curvature by its size leads away from saddles (Dauphin and others 2014).
        # The symmetric root does not depend on the order or the signs of the axes, which differ between back ends.
        turn = times(axes / jnp.sqrt(jnp.maximum(jnp.abs(curvatures), floor)), axes.T)
        root, gradient = times(root, turn), times(turn.T, gradient)
        distance, is_peak = jnp.linalg.norm(gradient), curvatures.min() >= floor
        trials = mode[:, None] + times(root, gradient)[:, None] * jnp.asarray(_STEP_LENGTHS, float)
        heights = target.log_density(trials)
        best = jnp.where(is_peak & (distance < 0.1), 1, heights.argmax())  # so close, heights are mostly rounding
        found = is_peak & (distance < 0.02) & jnp.isfinite(heights[1])
        return count + 1, found, jnp.where(best > 0, trials[:, best], mode), root

    def searching(state: State) -> Array:
        return (state[0] < _MAX_ITERATIONS) & ~state[1] & (jnp.abs(state[3]).max() < 1e12)

    _, found, mode, root = lax.while_loop(searching, iterate, (jnp.int32(0), jnp.bool_(False), start, start_root))
    sound = found | (jnp.abs(root).max() < 1e3 * jnp.abs(start_root).max())
    return jnp.where(sound, mode, start), jnp.where(found, root, start_root), found


def _refit(fit: Gaussian, density: Density, history: Memory, block: Array) -> Gaussian:
    target, size = Target(density, Evidence.gather(density, history, block, jnp.int32(0)), block), history.sizes[block]
    mode, root, found = find_peak(target, fit.mode, fit.root)
    return Gaussian(mode, root, size + size // _GROWTH + 1, jnp.zeros_like(mode), jnp.zeros(()), ~found)


def _audited(audit: Audit, fit: Gaussian, density: Density, history: Memory, block: Array, key: PRNGKeyArray) -> Audit:
    target, size = Target(density, Evidence.gather(density, history, block, jnp.int32(0)), block), history.sizes[block]
    points = fit.mode[:, None] + times(fit.root, even_normals(density.size))
    outline = Outline(fit.mode, fit.root, points, jnp.full(points.shape[1], 1 / points.shape[1]))
    return audit.redone(target, outline, size, jax.random.fold_in(key, size))


def _step(density: Density, fit: Gaussian, arm: Array, x: Array | None, reward: Array) -> tuple[Gaussian, Array]:
    """Update along the one direction in which the row pulls. Also says whether the step can be trusted."""

    def log_likelihood(point: Array) -> Array:
        return density.log_likelihood(point, arm, x, reward)

    start = fit.mode + times(fit.root, jnp.asarray(_nudge(density.size), float))
    pull = jax.grad(log_likelihood)(start)
    pull = times(fit.root.T, jnp.where((pull == 0).all(), jax.grad(density.value)(start, arm, x), pull))
    pull /= jnp.maximum(jnp.abs(pull).max(), 1e-30)
    direction = pull / jnp.maximum(jnp.linalg.norm(pull), 1)
    axis = times(fit.root, direction)

    def newton(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def slope(length: Array) -> Array:
            return jax.jvp(log_likelihood, (fit.mode + length * axis,), (axis,))[1]

        first, second = jax.jvp(slope, (state[0],), (jnp.ones(()),))
        precision = 1 + jnp.maximum(-second, 0)
        change = (first - state[0]) / precision
        return state[0] + change, precision, jnp.abs(change) * jnp.sqrt(precision)

    length, precision, last_change = lax.fori_loop(
        0, 3, newton, (jnp.full((), _NUDGE, float), jnp.ones(()), jnp.ones(()))
    )
    mode, root = fit.mode + length * axis, fit.root + (1 / jnp.sqrt(precision) - 1) * axis[:, None] * direction
    usual = 8 * density.size / jnp.maximum(fit.refit_at, 1)
    moved, narrowed = fit.moved + length * direction, fit.narrowed + jnp.maximum(jnp.log(precision) - usual, 0)
    trusted = (last_change < 0.1) & jnp.isfinite(log_likelihood(mode))
    stepped = fit._replace(mode=mode, root=root, moved=moved, narrowed=narrowed)
    fit = either(trusted, stepped, fit)
    # Rows that tell much of a parameter that earlier ones did not outdate the curvature long before the next refit.
    return fit, trusted & (narrowed < 0.5) & (jnp.square(moved).sum() < 1 + density.size / 2)


class LaplacePosterior(ApproximatePosterior):
    fits: Gaussian  # with the blocks on a leading axis

    def _is_broken(self) -> Array:
        return jnp.isnan(self.fits.mode).any()

    def _after_row(self, block: Array, arm: Array, x: Array | None, reward: Array) -> Self:
        return self._checked(block, *_step(self.density, block_of(self.fits, block), arm, x, reward))

    def _after_rows(self, block: Array, num_new: Array) -> Self:
        fit, history = block_of(self.fits, block), self.history
        if isinstance(history, Statistics):  # there are no single rows to step through, and a refit is cheap
            return self._relaid(block)

        def step(_: Array, state: tuple[Array, Gaussian, Array]) -> tuple[Array, Gaussian, Array]:
            fit, trusted = _step(self.density, state[1], *history.rows.at(state[0]))
            return history.earlier[state[0]], fit, trusted & state[2]

        count = jnp.where(history.sizes[block] < fit.refit_at, num_new, 0)
        return self._checked(block, *lax.fori_loop(0, count, step, (history.latest[block], fit, jnp.bool_(True)))[1:])

    def _relaid(self, block: Array) -> Self:
        fit = block_of(self.fits, block)
        return self._checked(block, fit._replace(refit_at=jnp.zeros_like(fit.refit_at)), jnp.bool_(False))

    def _checked(self, block: Array, fit: Gaussian, trusted: Array) -> Self:
        history, full = self.history, self.history.overflow > 0
        due = (history.sizes[block] >= fit.refit_at) | (~trusted & ~fit.stuck)
        fit = only_if(due & ~full, _refit, fit, self.density, history, block)
        audit = block_of(self.audits, block)
        due = (history.sizes[block] >= audit.due_at) & ~full
        audit = only_if(due, _audited, audit, fit, self.density, history, block, self.key)
        newest = self.density.log_likelihood(fit.mode, *history.newest(block))
        health = self._tallied(audit.troubles | {"no_peak": fit.stuck, "non_finite": ~jnp.isfinite(newest)})
        fit = fit._replace(mode=jnp.where(full, jnp.nan, fit.mode))
        audits, fits = with_block((self.audits, self.fits), block, (audit, fit))
        return dataclasses.replace(self, audits=audits, fits=fits, health=health)

    def _draw_points(self, key: PRNGKeyArray) -> Array:
        noise = samplers.normal(key, self.fits.mode.shape)
        return self.fits.mode + (self.fits.root * noise[:, None]).sum(-1)

    def _joint_values(self, x: Features) -> tuple[Array, Array]:
        values = jax.vmap(lambda key: self.draw(key, x), out_axes=-1)(jax.random.split(self.key, _NUM_POINTS))
        return values, jnp.full_like(values, 1 / _NUM_POINTS)

    def _values(self, x: Features) -> tuple[Array, Array]:
        """Draws that are evenly stratified along the value's gradient, which removes all noise from a linear form."""
        noise = samplers.normal(self.key, (self.density.size, _NUM_POINTS))
        offsets = jax.vmap(times, (0, None))(self.fits.root, noise)
        scores = ndtri((jnp.arange(_NUM_POINTS) + 0.5) / _NUM_POINTS)

        def of_action(arm: Array, row: Array | None) -> Array:
            mode, root, offset = block_of((self.fits.mode, self.fits.root, offsets), self.history.block_of(arm))
            slope = times(root.T, jnp.nan_to_num(jax.grad(self.density.value)(mode, arm, row)))
            direction = slope / jnp.maximum(jnp.linalg.norm(slope), 1e-30)
            points = mode[:, None] + offset + times(root, direction)[:, None] * (scores - times(direction, noise))
            return over_points(self.density.value, points, arm, row)

        values = self.density.program.over_actions(of_action, x).T
        return values, jnp.full_like(values, 1 / _NUM_POINTS)
