"""Importance sampling from a fitted Gaussian, for logistic and Poisson regression."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._core.checks import whole_number
from ..._numerics.bits import uniform_from, words
from ..._numerics.matrices import log_determinant, times
from ..._numerics.serving import only_if
from ..._numerics.special import HALF_LOG_TWO_PI
from ..._numerics.sums import Sum
from ..._programs.curves import straightened
from ..._programs.density import Density, over_points
from ..._programs.model import ModelError
from ..._programs.program import Program
from ..._programs.regression import obstacle_to_regression
from ..posterior import Features, Posterior
from . import smc
from .audit import Audit, Outline
from .base import ApproximateEngine, ApproximatePosterior, block_of, with_block
from .evidence import Evidence
from .laplace import find_peak
from .points import Cloud
from .proposal import Proposal, gaussian_prior, pattern
from .saddlepoint import log_concave_quantile
from .statistics import Memory, empty_memory
from .target import Target
from .weights import normalised, usable

MAX_PARAMETERS = 16  # in a block, for `Auto`

_FOR_TAILS = 4  # times as many points
_COLUMNS = 64  # a draw picks one of these, and then a point in it
_MAX_PASSES = 5
_SETTLED = 0.05  # the divergence of a proposal from the Gaussian that its weighted points give
_POOR = 0.45  # effective points, over those that a Gaussian posterior would leave
_STALE_BELOW = 0.4  # effective points, over those that the last refresh left
_POINTS_FOR_MOMENTS = 10  # effective ones, for each parameter
_LEAST_MASS = 1e-12  # under which the weights' squares would underflow
# The normal scores up to which the points show a quantile. They are dense if there are 16 along each axis.
_REACH_OF_DENSE, _REACH, _REACH_OF_PARTICLES = 3.6, 3.0, 2.0
_FAR = 40.0  # sds


class Origin(NamedTuple):
    """How one block's points were made."""

    proposal: Proposal
    fresh_size: Array  # the effective number of points that there were then
    moved: Array  # whether by SMC, so that they are not the proposal's
    tuning: smc.Tuning


class Weights(NamedTuple):
    """One block's weights, which need not add up to 1. A row's likelihood is at most 1, so none can overflow."""

    each: Float[Array, "N"]
    columns: Float[Array, "C"]  # their sums
    effective_size: Array

    @classmethod
    def of(cls, each: Array) -> "Weights":
        columns = each.reshape(-1, _COLUMNS).sum(0)
        total = columns.sum()
        return cls(each, columns, jnp.where(total > _LEAST_MASS, total**2 / jnp.square(each).sum(), 0))

    @property
    def shares(self) -> Array:
        return self.each / self.columns.sum(-1, keepdims=True)

    def pick(self, key: PRNGKeyArray) -> Array:
        """A random point's index, for each block on the leading axis."""
        blocks = jnp.arange(len(self.each))

        def one_of(masses: Array, word: Array) -> Array:
            upper = jnp.cumsum(masses, -1)
            return (upper < uniform_from(word)[:, None] * upper[:, -1:]).sum(-1)

        first, second, *_ = words(key, blocks.shape)
        column = one_of(self.columns, first)
        return one_of(self.each.reshape(len(blocks), -1, _COLUMNS)[blocks, :, column], second) * _COLUMNS + column


class Fit(NamedTuple):
    points: Float[Array, "p N"]
    weights: Weights
    origin: Origin
    evidence: Sum  # the log marginal likelihood of the block's rows


class Importance(ApproximateEngine):
    """A Gaussian fit corrected by importance weights, for logistic and Poisson regression with Gaussian priors.

    Points are spread evenly over a widened Gaussian, and weighted by the true density. A reward reweights them. When
    under 40% of the effective points are left, they are laid afresh on a Gaussian with the posterior's moments, or on
    Laplace's after a large batch. Where no Gaussian leaves enough effective points, `SMC` moves them instead. Geweke
    (1989) gives the theory of such weights.

    Args:
        num_points: The number of points, for each arm where arms are independent and otherwise in all, rounded up to a
            power of two. None means from 512 for one parameter to 8,192 for nine or more, and four times that in `fit`
            and Bayes-UCB.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ThompsonSampling(jb.models.per_arm_logistic, jb.inference.Importance(4096))
    """

    num_points: int | None = eqx.field(static=True)
    finds_modes: ClassVar[bool] = True  # there is only one

    def __init__(self, num_points: int | None = None) -> None:
        self.num_points = None if num_points is None else whole_number("num_points", num_points, 256, 2**20)

    def _count(self, size: int) -> int:
        usual = 512 if size == 1 else 1024 if size <= 3 else 2048 if size <= 5 else 4096 if size <= 8 else 8192
        return 1 << ((self.num_points or usual) - 1).bit_length()

    def numbers_held(self, size: int) -> int:
        return (size + 2) * (self.num_points or _FOR_TAILS * self._count(size))

    def _for_tails(self, program: Program) -> "Importance":
        return Importance(self.num_points or _FOR_TAILS * self._count(Density(program).size))

    def check(self, program: Program) -> None:
        super().check(program)
        if obstacle := obstacle_to_regression(program.structure):
            raise ModelError(
                "Importance is for logistic and Poisson regression with Gaussian priors, and the model "
                f"{program.model.name} is not proved to be one: {obstacle}; use SMC or Laplace."
            )
        if (size := Density(program).size) > (count := self._count(size)) // 32:
            raise ModelError(
                f"The model {program.model.name} has {size:,} coupled parameters, too many for {count:,} points; "
                "use Laplace."
            )

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        self.check(program)
        density = Density(program)
        even = pattern(density.size, self._count(density.size))

        def laid(prior: Proposal) -> Fit:
            weights = Weights.of(jnp.asarray(even.weights, float))
            origin = Origin(prior, weights.effective_size, jnp.bool_(False), smc.first_tuning(density.size))
            return Fit(prior.points(even), weights, origin, Sum.of(0.0))

        fits, audits = jax.vmap(laid)(gaussian_prior(density)), self.first_audits(density.num_blocks)
        health = dict.fromkeys([*audits.troubles, "low_ess", "non_finite", "not_converged"], jnp.int32(0))
        health["min_ess"] = fits.weights.effective_size.min()
        history = empty_memory(density)
        return ImportancePosterior(self, density, history, key, health, audits, fits)


def _renewed(fit: Fit, earlier: tuple[Weights, Sum], target: Target, num_rows: Array, key: PRNGKeyArray) -> Fit:
    """Fresh points for a fit that has seen the target's new rows, given its weights and evidence from before them."""
    (size, count), origin = fit.points.shape, fit.origin
    even = pattern(size, count)
    first = lax.cond(
        (fit.weights.effective_size > _POINTS_FOR_MOMENTS * size) & ~origin.moved,
        lambda: origin.proposal.matched(even, fit.weights.shares)[0],
        lambda: Proposal(*find_peak(target, *origin.proposal)[:2]),
    )
    State = tuple[Array, Proposal, Array, Proposal, Weights]

    def lay(state: State) -> State:
        proposal = state[1]
        shares = normalised(target.log_density(proposal.points(even)) - jnp.asarray(even.log_density, float))
        return state[0] + 1, *proposal.matched(even, shares), proposal, Weights.of(shares)

    def unsettled(state: State) -> Array:
        noise = size**2 / even.effective_size
        return (state[0] < _MAX_PASSES) & (state[2] > _SETTLED + noise)

    *_, proposal, weights = lax.while_loop(
        unsettled, lay, (jnp.int32(0), first, jnp.full((), jnp.inf, float), first, fit.weights)
    )
    # With no effective point at all, the rows are impossible, and the weights stay NaN.
    poor = (weights.effective_size > 0) & (weights.effective_size < _POOR * even.effective_size)

    def moved() -> Cloud:
        unseen = Cloud(fit.points, jnp.log(earlier[0].shares), origin.tuning, earlier[1])
        return smc.SMC(count).renew(unseen, target, num_rows, key)

    def kept() -> Cloud:
        """The evidence is the joint density at the heaviest point, over the posterior density there."""
        points, place = proposal.points(even), weights.each.argmax()
        log_proposal = jnp.asarray(even.log_density, float)[place] - log_determinant(proposal.root)
        log_posterior = log_proposal - size * HALF_LOG_TWO_PI + jnp.log(count * weights.each[place])
        evidence = Sum.of(target.whole_log_density(points[:, place]) - log_posterior)
        return Cloud(points, jnp.zeros(count), smc.first_tuning(size), evidence)

    points, _, tuning, evidence = lax.cond(poor, moved, kept)
    weights = Weights.of(jnp.where(poor, 1 / count, weights.each))
    return Fit(points, weights, Origin(proposal, weights.effective_size, poor, tuning), evidence)


def _refreshed(
    current: tuple[Fit, Audit],
    earlier: tuple[Weights, Sum],
    density: Density,
    history: Memory,
    block: Array,
    num_new: Array,
    key: PRNGKeyArray,
) -> tuple[Fit, Audit]:
    key, size = jax.random.fold_in(jax.random.fold_in(key, history.num_rows), block), history.sizes[block]
    target = Target(density, Evidence.gather(density, history, block, num_new), block)
    fit = _renewed(current[0], earlier, target, size, key)
    return fit, current[1].redone(target, Outline(*fit.origin.proposal, fit.points, fit.weights.shares), size, key)


class ImportancePosterior(ApproximatePosterior):
    """A row costs one pass over its block's points, which is why this is not a `PointPosterior`."""

    fits: Fit  # with the blocks on a leading axis

    def _is_broken(self) -> Array:
        return jnp.isnan(self.fits.weights.columns).any()

    def _after_row(self, block: Array, arm: Array, x: Array | None, reward: Array) -> Self:
        terms = over_points(self.density.log_likelihood, self._fit(block).points, arm, x, reward)
        return self._reweighted(block, terms, 0.0, jnp.int32(1))

    def _after_rows(self, block: Array, num_new: Array) -> Self:
        target = Target(self.density, Evidence.gather(self.density, self.history, block, num_new, only_new=True), block)
        return self._reweighted(block, *target.new_terms(self._fit(block).points), num_new)

    def _fit(self, block: Array) -> Fit:
        return jax.tree.map(lambda whole: whole[block if len(whole) > 1 else 0], self.fits)

    def _relaid(self, block: Array) -> Self:
        return self._reweighted(block, jnp.zeros_like(self.fits.weights.each[0]), 0.0, jnp.int32(0), anyway=True)

    def _reweighted(self, block: Array, terms: Array, constant: Any, num_new: Array, anyway: bool = False) -> Self:
        """The new rows' log likelihood is the terms plus the constant."""
        old, full = self._fit(block), self.history.overflow > 0
        scale = jnp.where(full, jnp.nan, 1 / old.weights.columns.sum())
        fit = old._replace(weights=Weights.of(old.weights.each * scale * jnp.exp(usable(terms))))
        fit = fit._replace(evidence=old.evidence.add(jnp.log(fit.weights.columns.sum()) + constant))
        stale = (anyway or fit.weights.effective_size < _STALE_BELOW * old.origin.fresh_size) & ~jnp.isnan(scale)
        fit, audit = only_if(
            stale,
            _refreshed,
            (fit, block_of(self.audits, block)),
            *((old.weights, old.evidence), self.density, self.history, block, num_new, self.key),
        )
        tuning, lost = fit.origin.tuning, jnp.isnan(fit.weights.columns[0]) & ~full
        troubles = {"low_ess": tuning.thin, "non_finite": lost, "not_converged": tuning.stuck}
        health = self._tallied(audit.troubles | troubles)
        health["min_ess"] = jnp.minimum(health["min_ess"], fit.weights.effective_size)
        if self.density.num_blocks > 1:
            audits, fits = with_block((self.audits, self.fits), block, (audit, fit))
        else:  # a scatter would copy the points
            audits, fits = jax.tree.map(lambda part: part[None], (audit, fit))
        return dataclasses.replace(self, audits=audits, fits=fits, health=health)

    def _log_evidence(self) -> Array:
        return self.fits.evidence.value

    def _draw_points(self, key: PRNGKeyArray) -> Array:
        points, weights = self.fits.points, self.fits.weights
        chosen = points[jnp.arange(len(points)), :, weights.pick(key)]
        return jnp.where(jnp.isnan(weights.columns[:, :1]), jnp.nan, chosen)

    def _values(self, x: Features) -> tuple[Array, Array]:
        def of_action(arm: Array, row: Array | None) -> Array:
            return over_points(self.density.value, self._fit(arm).points, arm, row)

        values = self.program.over_actions(of_action, x).T
        return values, jnp.broadcast_to(self.fits.weights.shares, values.shape)

    def quantile_score(self, z: Array, x: Features) -> Array:
        """A value that is monotone in one linear form has that form's quantile, and the form's law is log-concave."""
        if not self.program.structure.value.curve.monotone:
            return super().quantile_score(z, x)
        dense = self.fits.points.shape[-1] >= 16**self.density.size

        def of_action(arm: Array, row: Array | None) -> Array:
            def value(point: Array) -> Array:
                return self.density.value(point, arm, row)

            fit = self._fit(arm)
            centre, root = fit.origin.proposal
            slope = jax.grad(lambda point: straightened(value, point))(centre)
            length = jnp.linalg.norm(times(slope, root))
            slope /= jnp.where(length > 0, length, 1)
            axis = times(root, times(slope, root))  # along which the form grows by 1
            side = jnp.where(value(centre + _FAR * axis) < value(centre - _FAR * axis), -1, 1)
            forms = times(slope, fit.points - centre[:, None])
            reach = jnp.where(fit.origin.moved, _REACH_OF_PARTICLES, _REACH_OF_DENSE if dense else _REACH)
            return value(centre + axis * log_concave_quantile(forms, fit.weights.shares, side * z, reach))

        return self.program.over_actions(of_action, x)
