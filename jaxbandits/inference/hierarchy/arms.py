"""One arm's law given the shared latents, from its sufficient statistics. The arrays broadcast over nodes or arms."""

import abc
import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._numerics import peaks, samplers
from ..._numerics.densities import poisson_deviance
from ..._numerics.marginals import log_sequence_gain
from ..._numerics.peaks import Peak
from ..._numerics.series import deviance
from ..._numerics.special import HALF_LOG_TWO_PI, Ratio, inverse_root, log_positive, stirling_error
from ..._numerics.sums import Sum
from ..._programs.conjugacy import conjugate_parameters
from ..._programs.curves import straightened
from ..._programs.execute import normal_terms
from ..._programs.pools import log_stretch
from ..approximate.ageing import LEAST_COUNT, faded
from .shared import Shared

_NODES, _FEW_NODES = 9, 5
_WIDE = 3.5  # a prior sd, of a logit or a log rate


class Statistics(NamedTuple):
    """The exponents a and b of the likelihood; or a Normal reward's count, mean and sum of squared deviations."""

    a: Sum
    b: Sum
    squares: Sum

    @classmethod
    def empty(cls, num_arms: int) -> Self:
        return cls(*[Sum.of(jnp.zeros(num_arms))] * 3)

    @property
    def seen(self) -> Array:
        return (self.a.value != 0) | (self.b.value != 0)

    def after(
        self, shared: Shared, point: Float[Array, "p"], arm: Array, x: Array | None, reward: Array
    ) -> tuple[Self, Array]:
        """One arm's, with one more row; and that row's gain. `point` is any that is likely."""
        likelihood, run = shared.form.likelihood, shared.run(point, 0.5, arm, x)
        if likelihood is None:
            y = normal_terms(run, reward)["reward"][0]
            count, gap = self.a.add(1), (y - self.b.value) - self.b.error
            squares = self.squares.add(gap * gap * self.a.value / count.value)
            return type(self)(count, self.b.add(gap / count.value), squares), log_stretch(run, reward)
        a, b = likelihood.increments(run, reward, shared.program.structure.reward.discrete)
        if likelihood.of_rate and x is not None:
            exposure = run.reward_parameter("rate")[0] / shared.run(point, 0.5, arm).reward_parameter("rate")[0]
            b *= jnp.where((exposure > 0) | ((exposure == 0) & (a == 0)), exposure, jnp.nan)
        after = type(self)(self.a.add(a), self.b.add(b), self.squares)
        if shared.program.structure.is_binary:
            return after, jnp.zeros(())
        return after, likelihood.gain((self.a.value, self.b.value), (a, b), reward)

    def aged(self, shared: Shared, loss: Array) -> Self:
        if shared.form.likelihood is not None:
            return type(self)(*(faded(total, loss, total.value > LEAST_COUNT) for total in self))
        kept = self.a.value > LEAST_COUNT
        return type(self)(faded(self.a, loss, kept), faded(self.b, 0 * loss, kept), faded(self.squares, loss, kept))

    def log_peak(self, shared: Shared) -> Array:
        """What `ArmLaw.log_evidence` leaves out, but for the rows' gains."""
        count, squares = self.a.value, self.squares.value
        if shared.form.likelihood is None:
            return -count * (jnp.where(squares > 0, 1 + jnp.log(squares / count), 0) / 2 + HALF_LOG_TWO_PI)
        none = jnp.zeros_like(count)
        return log_sequence_gain([none, none], [count, self.b.value]) if shared.program.structure.is_binary else none


class ArmLaw(abc.ABC):
    """`own` is the arm's latent, or its normal score under a Gaussian prior. d is the predictor less its mode."""

    peak: Peak

    @abc.abstractmethod
    def log_evidence(self) -> Array:
        """Of the arm's rows, but for a term that is free of the shared latents and keeps it small."""

    @abc.abstractmethod
    def own(self, d: Array) -> Array: ...

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray) -> Array: ...

    @abc.abstractmethod
    def nodes(self) -> tuple[Array, Array]:
        """A few values of `own`, on a first axis, and their weights: for a mean and a variance."""

    @property
    def excess(self) -> Array | float:
        """See `saddlepoint.correction`."""
        return 0.0

    @property
    def is_lopsided(self) -> Array | bool:
        """Whether its draws may be over 0.1 sd off."""
        return False

    def log_predictive(self, reward: Array) -> Array:
        """Of a reward of 0 or 1."""
        raise NotImplementedError


def _two_points(mean: Array, variance: Array) -> tuple[Array, Array]:
    """They serve a value that is affine in the latent, and may lie outside its support."""
    points = jnp.stack([mean - jnp.sqrt(variance), mean + jnp.sqrt(variance)])
    return points, jnp.full_like(points, 0.5)


class _Beta(ArmLaw):
    def __init__(self, prior: tuple[Array, ...], seen: Statistics) -> None:
        self.prior, self.seen = prior, (seen.a.value, seen.b.value)
        self.a, self.b = prior[0] + seen.a.value, prior[1] + seen.b.value
        self.peak = peaks.beta_peak(self.a, self.b)

    def log_evidence(self) -> Array:
        (a, b), (wins, losses), total = self.prior, self.seen, self.a + self.b
        p, q, gap = self.a / total, self.b / total, (wins * b - losses * a) / total
        fit = poisson_deviance(a, (a + b) * p, gap) + poisson_deviance(b, (a + b) * q, -gap)
        fit += poisson_deviance(wins, (wins + losses) * p, -gap) + poisson_deviance(losses, (wins + losses) * q, gap)
        narrowing = jnp.log(a / self.a * (b / self.b) * (total / (a + b))) / 2
        return narrowing - fit + _beta_excess(self.a, self.b) - _beta_excess(a, b)

    @property
    def excess(self) -> Array:
        """By Gosper's approximation to the factorial, which takes one logarithm and is within 0.03."""
        return log_positive((1 + 1 / (6 * self.a)) / (1 + 1 / (6 * (self.a + self.b))) * (1 + 1 / (6 * self.b))) / 2

    def log_predictive(self, reward: Array) -> Array:
        return jnp.log(jnp.where(reward > 0, self.a, self.b) / (self.a + self.b))

    def own(self, d: Array) -> Array:
        return jax.nn.sigmoid(self.peak.mode + d)

    def draw(self, key: PRNGKeyArray) -> Array:
        odds = samplers.beta_odds(key, self.a, self.b)
        return jax.nn.sigmoid(samplers.log_odds(odds))

    def nodes(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return _two_points(self.a / total, self.a / total * (self.b / total) / (total + 1))


def _beta_excess(a: Array, b: Array) -> Array:
    return stirling_error(a) + stirling_error(b) - stirling_error(a + b)


class _Gamma(ArmLaw):
    """The predictor is the log of the reward's rate, which is `factor` times the latent."""

    def __init__(self, prior: tuple[Array, ...], seen: Statistics) -> None:
        self.prior, self.factor, self.seen = (prior[0], prior[1] / prior[2]), prior[2], (seen.a.value, seen.b.value)
        self.a, self.b = self.prior[0] + seen.a.value, self.prior[1] + seen.b.value
        self.peak = peaks.gamma_peak(self.a, self.b)

    def log_evidence(self) -> Array:
        (a, b), (count, exposure), rate = self.prior, self.seen, self.a / self.b
        gap = count * (b / self.b) - exposure * (a / self.b)
        fit = poisson_deviance(a, b * rate, gap) + poisson_deviance(count, exposure * rate, -gap)
        return jnp.log(a / self.a) / 2 - fit + self.excess - stirling_error(a)

    @property
    def excess(self) -> Array:
        return stirling_error(self.a)

    def own(self, d: Array) -> Array:
        return Ratio(self.a, self.b * self.factor, d).value()

    def draw(self, key: PRNGKeyArray) -> Array:
        return samplers.gamma(key, self.a, self.b * self.factor).value()

    def nodes(self) -> tuple[Array, Array]:
        mean = self.a / (self.b * self.factor)
        return _two_points(mean, mean * mean / self.a)


class _Scored(ArmLaw):
    """The predictor is mean + slope * score under the prior."""

    shift: Array  # of the mode from that mean

    def __init__(self, prior: tuple[Array, ...]) -> None:
        self.mean, self.slope = prior[0], jnp.where(prior[1] < 0, -1, 1) * jnp.clip(jnp.abs(prior[1]), 1e-12, 1e12)
        self.precision = self.slope**-2

    def own(self, d: Array) -> Array:
        return (self.shift + d) / self.slope


class _Normal(_Scored):
    def __init__(self, prior: tuple[Array, ...], seen: Statistics) -> None:
        super().__init__(prior)
        self.seen, self.variance = seen, prior[2] ** 2
        self.gap, self.weight = (seen.b.value - self.mean) + seen.b.error, seen.a.value / self.variance
        self.shift = self.gap * (self.weight / (self.weight + self.precision))
        self.peak = peaks.normal_peak(self.mean + self.shift, self.weight + self.precision)

    def log_evidence(self) -> Array:
        count, squares = self.seen.a.value, self.seen.squares.value / self.variance
        noise = jnp.where(squares > 0, deviance(count, squares, squares - count), count * jnp.log(self.variance))
        return -(noise + self.gap * self.shift * self.precision + jnp.log(1 + self.weight / self.precision)) / 2

    def draw(self, key: PRNGKeyArray) -> Array:
        return self.own(samplers.normal(key, self.shift.shape) * self.peak.width)

    def nodes(self) -> tuple[Array, Array]:
        scores, weights = (jnp.asarray(part[:, None], float) for part in peaks.hermite(_FEW_NODES))
        return self.own(scores * self.peak.width), weights * jnp.ones_like(self.shift)


class _Linked(_Scored):
    """A logit or a log rate with a Gaussian prior, which has no closed form."""

    def __init__(self, prior: tuple[Array, ...], seen: Statistics, of_rate: bool) -> None:
        super().__init__(prior)
        self.a, self.b, self.of_rate = seen.a.value, seen.b.value, of_rate
        find = peaks.rate_peak if of_rate else peaks.chance_peak
        self.peak, self.shift = lax.optimization_barrier(find(self.a, self.b, self.mean, self.precision))

    @property
    def is_lopsided(self) -> Array:
        """A wide prior, which rows that are all alike cut off on one side."""
        return (jnp.abs(self.slope) > _WIDE) & (self.peak.width > 1)

    def log_evidence(self) -> Array:
        peak, a, b = self.peak, self.a, self.b
        if self.of_rate:
            fit = poisson_deviance(a, peak.expected, peak.expected - a)
        else:
            rare, usual = jnp.where(peak.side > 0, a, b), jnp.where(peak.side > 0, b, a)
            gap = peak.expected - rare
            fit = poisson_deviance(rare, peak.expected, gap) + poisson_deviance(usual, a + b - peak.expected, -gap)
        _, weights, _, middle = peak.nodes(_NODES)
        mass = (middle + _total(weights)) * peak.width / inverse_root(self.precision)
        return jnp.log(mass) - fit - self.precision * self.shift**2 / 2

    def log_predictive(self, reward: Array) -> Array:
        _, weights, ratios, middle = self.peak.nodes(_FEW_NODES)
        rare = self.peak.chance * (middle + _total(weights * ratios)) / (middle + _total(weights))
        return log_positive(jnp.maximum(jnp.where((reward > 0) == (self.peak.side > 0), rare, 1 - rare), 1e-30))

    def draw(self, key: PRNGKeyArray) -> Array:
        return self.own(self.peak.solve(samplers.normal(key, self.shift.shape), corrected=True))

    def nodes(self) -> tuple[Array, Array]:
        d, weights, _, middle = self.peak.nodes(_NODES)
        weights = jnp.pad(weights, ((1, 0), (0, 0)), constant_values=middle)
        return self.own(jnp.pad(d, ((1, 0), (0, 0)))), weights / _total(weights)


def _total(terms: Array) -> Array:
    return functools.reduce(jnp.add, terms)


def arm_prior(shared: Shared, point: Float[Array, "p"], arm: Array) -> tuple[Array, ...]:
    """What `arm_law` needs of the model, for one arm at one point."""
    form, likelihood = shared.form, shared.form.likelihood
    if form.prior != "normal":
        run = shared.run(point, 1.0, arm)
        first, second = (part.ravel()[arm] for part in conjugate_parameters(run.sites[form.local]))
        return (first, second, run.reward_parameter("rate")[0]) if form.prior == "gamma" else (first, second)

    def predictor(score: Array) -> Array:
        if likelihood is None:
            return normal_terms(shared.run(point, score, arm))["loc"][0]

        def parameter(score: Array) -> Array:
            return shared.run(point, score, arm).reward_parameter(likelihood.argument)[0]

        if likelihood.argument == "probs":
            return straightened(parameter, score)
        return jnp.log(parameter(score)) if likelihood.of_rate else parameter(score)

    line = jax.jvp(predictor, (jnp.zeros(()),), (jnp.ones(()),))
    return line if likelihood else (*line, normal_terms(shared.run(point, 0.0, arm))["scale"][0])


def arm_law(shared: Shared, prior: tuple[Array, ...], seen: Statistics) -> ArmLaw:
    prior = lax.optimization_barrier(prior)
    if shared.form.prior != "normal":
        return (_Beta if shared.form.prior == "beta" else _Gamma)(prior, seen)
    likelihood = shared.form.likelihood
    return _Normal(prior, seen) if likelihood is None else _Linked(prior, seen, likelihood.of_rate)
