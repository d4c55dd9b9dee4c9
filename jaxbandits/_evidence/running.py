"""The running likelihood ratio (Wasserman, Ramdas and Balakrishnan 2020), for any model.

Each row is predicted by the model at a fit to earlier rows. The ratio of those predictions to the likelihood at the
true parameters is a supermartingale, and the statistic is its least value over the parameters where a claim fails.
That least value is bounded from below by a search with a penalty in place of the constraint.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._core.round import Row
from .._core.schedule import on_schedule
from .._core.task import Task
from .._numerics.choice import either
from .._numerics.compiled import Compiled
from .._numerics.least_squares import whitened
from .._numerics.serving import only_if
from .._programs.curves import straightened
from .._programs.execute import drawn_with
from ..families import Bernoulli, Poisson
from ..questions import Best
from ..questions.asking import Asked
from ..questions.base import Claims
from .descent import CONVERGED, Search, descend
from .entries import Entries, can_merge
from .likelihood import Likelihood, responses_of
from .linear import check_size
from .statistic import Review, Statistic, Weighed

_FITS_PER_DOUBLING = 16
_PENALTIES = np.array([4.0, 64.0, 1024.0])  # over a margin's variance; the last gives away a thousandth of its cost
_HOPEFUL = 1.35  # a search is made once the quadratic approximation, raised by this factor, passes the threshold
_AMPLE = 9.0  # times the evidence that is needed
_NUM_DRAWS, _VAGUE, _TRUSTED = 1024, 10.0, 2.0


class _Fit(NamedTuple):
    point: Float[Array, "p"]
    triangle: Float[Array, "p p+1"]
    tested: Array  # minus the log ratio at that point
    ready: Bool[Array, "K"]  # the arms whose next rows are tested


class _State(NamedTuple):
    entries: Entries
    seen: Int[Array, "K"]
    fit: _Fit


class RunningStatistic(Statistic):
    """The running likelihood ratio, or else the generalised one.

    Attributes:
        centre: With `scale`, a Gaussian that is like the prior. It steadies the first fits, and the proof does not
            use it. Beyond two sds it has heavy tails, so that the data soon overrule it.
    """

    likelihood: Likelihood
    centre: Float[Array, "p"]
    scale: Float[Array, "p"]
    merged: bool = eqx.field(static=True)
    costly = True

    def __init__(self, asked: Asked, mixed: bool, likelihood: Likelihood, task: Task) -> None:
        check_size(likelihood)
        self.asked, self.mixed, self.likelihood, self.merged = asked, mixed, likelihood, can_merge(likelihood, task)
        self.centre, self.scale = _like_prior(likelihood)

    @property
    def name(self) -> str:
        return "the running likelihood ratio" if self.mixed else super().name

    @property
    def checks_per_doubling(self) -> int:
        return 64 if self.merged else 32

    @property
    def _link(self) -> str | None:
        """The scale, if there is one, on which every claim is linear in the latents."""
        structure, responses = self.likelihood.program.structure, self.likelihood.responses
        if not self.likelihood.is_concave or structure.value.affine:
            return "identity" if self.likelihood.is_concave else None
        if not self.asked.ordinal:
            return None
        if structure.declares_value:
            positive = structure.value.curve.span[0] >= 0
            return {"logistic": "logit", "exp": "log" if positive else None}.get(structure.value.link or "")
        if responses[0].binomial:  # its value is a multiple of the chance, so only their orders agree
            trials = structure.reward.parameters["total_count"].inputs
            return "logit" if type(self.asked.question) is Best and not trials & {"arm", "x"} else None
        return "log" if responses[0].kind is Poisson else "logit"

    @property
    def doubt(self) -> str | None:
        if self._link is not None:
            return None
        if self.likelihood.is_concave:
            cause = "the parameters at which a claim fails are not proved to be a convex set"
        else:
            found = responses_of(self.likelihood.program.structure)
            cause = found if isinstance(found, str) else "a natural parameter is not linear in the latents"
        return f"{cause}, so the search for the likeliest parameters that make the answer wrong may miss them"

    def keeps_history(self, task: Task) -> bool:
        return not self.merged

    @property
    def _is_bounded(self) -> bool:
        """Whether a poor prediction costs little, so that every row can be tested."""
        return bool(self.likelihood.responses) and all(each.kind is Bernoulli for each in self.likelihood.responses)

    def init(self, task: Task) -> _State:
        at_once, size = self._is_bounded or not self.mixed, len(self.centre)
        triangle = jnp.eye(size, size + 1) / self.scale[:, None]
        fit = _Fit(jnp.asarray(self.centre, float), triangle, jnp.zeros(()), jnp.full(task.num_arms, at_once))
        return _State(Entries.empty(self.likelihood, task, at_once), jnp.zeros(task.num_arms, jnp.int32), fit)

    def update(self, state: _State, arm: Array, x: Array | None, reward: Any) -> _State:
        row, mine = state.entries.row(self.likelihood, arm, x, reward), jnp.arange(len(state.seen)) == arm
        tested, loss = (state.fit.ready & mine).any(), self._predicted(state, row)
        counted = tested if self.mixed else jnp.isfinite(loss)  # elsewhere it only keeps the sums small
        entries = state.entries.after(self.likelihood, row, tested, jnp.where(counted, loss, 0), len(mine))
        seen = state.seen + mine
        fit = only_if(on_schedule(entries.num_rows, _FITS_PER_DOUBLING), _refitted, state.fit, self, entries, seen)
        return _State(entries, seen, fit)

    def _predicted(self, state: _State, row: Row) -> Array:
        """The loss of the prediction. Yes-or-no rows get a small share of a fair coin, in case the prior is vague."""
        loss = self.likelihood.loss(state.fit.point, *row)
        if not self._is_bounded or any(each.binomial for each in self.likelihood.responses):
            return loss
        share = (state.entries.num_rows + 10.0) ** -3
        return -jnp.log((1 - share) * jnp.exp(-loss) + share / 2 ** len(self.likelihood.responses))

    def is_lost(self, state: _State) -> Bool[Array, ""]:
        return ~jnp.isfinite(state.entries.spent).all()

    def _on_link(self, point: Array, arm: Array, x: Array | None) -> Array:
        def value(at: Array) -> Array:
            return self.likelihood.run(at, arm, x).value()[0]

        if self._link not in ("log", "logit"):
            return value(point)
        if not self.likelihood.program.structure.declares_value:
            return self.likelihood.predictor(self.likelihood.responses[0], point, arm, x)
        return jnp.log(value(point)) if self._link == "log" else straightened(value, point)

    def _linked(self, value: Array) -> Array:
        if self._link == "log":
            return jnp.log(jnp.maximum(value, 1e-30))
        return jax.scipy.special.logit(jnp.clip(value, 1e-30, 1 - jnp.finfo(value.dtype).epsneg))

    def _margins(self, claims: Claims, x: Array | None) -> Callable[[Array], Array]:
        """As a function of the parameters, which is affine where there is a link."""

        def values(point: Array) -> Array:
            return self.likelihood.program.over_actions(functools.partial(self._on_link, point), x)

        if self._link is None:
            return lambda point: claims._weighed(values(point)) - claims.bounds
        bounds, weight, origin = claims.bounds, claims.weights.sum(1), jnp.zeros(len(self.centre))
        if self._link != "identity":
            bounds = jnp.where((weight == 0) | jnp.isinf(bounds), bounds, weight * self._linked(bounds / weight))
        slopes, offsets = claims._weighed(jax.jacfwd(values)(origin)), claims._weighed(values(origin)) - bounds
        return lambda point: (slopes * point).sum(1) + offsets

    def weigh(self, state: _State, review: Review) -> Weighed:
        fit, x = state.fit, review.round.x
        means = self.likelihood.over_actions(lambda run: run.value()[0], fit.point, x)
        claims = self.asked.at(means, review.word)[1]
        if self._link in ("log", "logit"):  # a level outside the link's range is never crossed
            weight = claims.weights.sum(1)
            certain = ((weight > 0) & (claims.bounds <= 0)) | (
                (weight < 0) & (claims.bounds <= weight) & (self._link == "logit")
            )
            claims = claims._replace(active=claims.active & ~certain)
        margins = self._margins(claims, x)
        variances = (whitened(fit.triangle, jax.jacfwd(margins)(fit.point)) ** 2).sum(1)
        now = margins(fit.point)
        rough = jnp.where(claims.active, jnp.where(now > 0, now**2 / (2 * variances), 0), jnp.inf)
        hopeful = _HOPEFUL * rough.min() + 1 + (fit.tested if self.mixed else 0) > review.levels.min()

        def searched() -> Array:
            order = jnp.lexsort((rough, ~claims.active))
            return self._least(state, margins, variances, order, claims.active.sum(dtype=jnp.int32), review.levels)

        return Weighed(means, lax.cond(hopeful | review.thorough, searched, lambda: jnp.full((), -jnp.inf, float)))

    def _least(
        self,
        state: _State,
        margins: Callable[[Array], Array],
        variances: Array,
        order: Array,
        count: Array,
        levels: Array,
    ) -> Array:
        """A lower bound on the statistic. The claims are taken in that order, until one falls short of every level."""
        proven, newton, starts = self._link is not None, bool(self.likelihood.responses), state.fit.point[None]
        if not proven:  # the prior's two flanks may lead to other modes
            flank = self.scale * np.resize([1, 1, -1], len(self.scale))
            starts = jnp.concatenate([starts, jnp.stack([self.centre + flank, self.centre - flank])])

        # The first stage lets a claim fail nearer to the fit, which is enough for one that is far from failing.
        needed = jnp.maximum(levels.max() - (state.fit.tested if self.mixed else 0), 0) + 2
        reliefs = jnp.nan_to_num(jnp.maximum(margins(state.fit.point) - jnp.sqrt(_AMPLE * 2 * needed * variances), 0))

        def penalised(claim: Array, penalty: Array, relief: Array, start: Array) -> Search:
            def evaluate(point: Array) -> tuple[Array, Array, Array]:
                margin, slope = jax.value_and_grad(lambda at: margins(at)[claim] - relief)(point)
                root = jnp.where(
                    (margin > 0) & (penalty > 0), jnp.sqrt(penalty / jnp.maximum(variances[claim], 1e-20)), 0
                )
                row = jnp.where(root > 0, root * jnp.append(slope, -margin), 0)
                loss, tested, triangle = state.entries.summed(self.likelihood, point, row[None], True)
                return loss + row[-1] ** 2 / 2 + jnp.where(jnp.isnan(margin), jnp.nan, 0), tested, triangle

            return descend(evaluate, start, newton)

        base = 0.0 if self.mixed else penalised(jnp.int32(0), jnp.zeros(()), jnp.zeros(()), state.fit.point).value

        def of_next(loop: tuple[Array, Array]) -> tuple[Array, Array]:
            start, claim = loop[0] // count, order[loop[0] % count]

            def stage(now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                found = penalised(
                    claim, jnp.asarray(_PENALTIES, float)[now[0]], jnp.where(now[0] == 0, reliefs[claim], 0), now[1]
                )
                bound = jnp.where(found.decrement <= CONVERGED, found.value - found.decrement, -jnp.inf)
                if not proven:
                    bound = jnp.where(
                        start > 0, found.value, jnp.nan_to_num(found.value - found.decrement, nan=-jnp.inf)
                    )
                return now[0] + 1, found.point, jnp.maximum(now[2], bound - base)

            first = jnp.int32(0), starts[start], jnp.full((), -jnp.inf, float)
            bound = lax.while_loop(lambda now: (now[0] < len(_PENALTIES)) & (now[2] <= levels.max()), stage, first)[2]
            return loop[0] + 1, jnp.minimum(loop[1], bound)

        def going(loop: tuple[Array, Array]) -> Array:
            return (loop[0] < len(starts) * count) & (loop[1] > levels.min())

        return lax.while_loop(going, of_next, (jnp.int32(0), jnp.full((), jnp.inf, float)))[1]


def _refitted(fit: _Fit, statistic: RunningStatistic, entries: Entries, seen: Int[Array, "K"]) -> _Fit:
    """A prediction from a vague prior can cost any amount, so an arm is tested only once the fit has seen enough."""
    likelihood, size = statistic.likelihood, len(fit.point)

    def evaluate(point: Array) -> tuple[Array, Array, Array]:
        pulls = (statistic.centre - point) / statistic.scale
        far = jnp.maximum(jnp.abs(pulls) / _TRUSTED, 1)
        prior = jnp.concatenate([jnp.diag(1 / statistic.scale), pulls[:, None]], 1) / far[:, None]
        loss, tested, triangle = entries.summed(likelihood, point, prior, False)
        return loss + ((pulls / far) ** 2 / 2 + _TRUSTED**2 * jnp.log(far)).sum(), tested, triangle

    found = descend(evaluate, fit.point, bool(likelihood.responses))
    if likelihood.program.structure.arm_axes:
        ready = seen >= 2 * max(size // len(seen), 1)
    else:
        ready = (seen > 0) & (entries.num_rows >= 2 * size)
    new = _Fit(found.point, found.triangle, found.tested, fit.ready | ready)
    return either(found.value < jnp.inf, new, fit)


def _like_prior(likelihood: Likelihood) -> tuple[Any, Any]:
    """Each parameter's median under the prior, and the sd of a Gaussian with the same quartiles."""
    structure = likelihood.program.structure
    if structure.unsampled or any(site.family is dist.ImproperUniform for site in structure.latents.values()):
        return np.zeros(likelihood.size), np.full(likelihood.size, _VAGUE)
    draws = np.clip(np.nan_to_num(np.asarray(_prior_draws(likelihood), float)), -1e15, 1e15)
    low, centre, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    return centre, np.where(high > low, (high - low) / 1.349, _VAGUE)


@Compiled
def _prior_draws(likelihood: Likelihood) -> Float[Array, "S p"]:
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), _NUM_DRAWS)
    return jax.vmap(lambda key: likelihood.point_of(likelihood.program.run_without_data(drawn_with(key)).latents))(keys)
