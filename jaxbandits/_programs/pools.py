"""The likelihood of many rewards of one arm, from their mean and their spread.

A pool's log likelihood is multiplied by its number of rows, and so is its rounding error. Each form therefore leaves
out all that is free of the latents, and is a deviance, which is near 0 where the posterior lies.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from .._numerics.densities import binomial_deviance, poisson_deviance
from .._numerics.marginals import log_multinomial_gain, log_rate_gain
from .._numerics.series import deviance, horner
from .._numerics.special import HALF_LOG_TWO_PI, stirling_error
from .._numerics.sums import Sum
from .execute import Execution
from .laws import unwrap
from .stable import at_logits, chances, odds_chances, reals
from .structure import SiteStructure

_TRANSFORMED = (dist.TransformedDistribution, dist.LogNormal, dist.InverseGamma)
_FAR = 1e6  # a ratio beyond which its log is put together from its factors, since it may overflow


class Pool(NamedTuple):
    """Some rewards of one arm, with any transform undone. The mean is NaN if one of them was impossible."""

    mean: Array
    remainder: Array  # what rounding has left out of the mean
    spread: Array  # the rewards' average divergence from the mean
    # If the trials differ between a Binomial's rows, their average number of failures. If the exposure differs between
    # a Poisson's rows, its average, relative to that of the row at which the model is run.
    amount: Array | None = None
    gain: Array | None = None  # the average of `row_gain`


class Form(NamedTuple):
    """How one class of distribution is pooled."""

    log_likelihood: Callable[[Any, Pool], Array]  # of an average row, but for the part that reads the spread
    shape: str | None = None  # the parameter that makes the spread matter, if it depends on a latent
    # Of a reward from a mean, given their difference too. With None, the shape may not depend on a latent.
    divergence: Callable[[Array, Array, Array], Array] | None = None
    of_spread: Callable[[Any, Array], Array] | None = None
    # What the log likelihood leaves out: a sum over the rows for counts, and a function of the pool for real numbers.
    gain: Callable[[Any, "Growth"], Array] | None = None
    constant: Callable[[Pool], Array] | None = None


class Growth(NamedTuple):
    """A pool's size, mean and total amount, and the row that joins it."""

    size: Array
    mean: Sum
    amounts: Array
    value: Array
    amount: Array | None

    @property
    def total(self) -> Array:
        return self.size * self.mean.value


def _ratio_deviance(ratio: Array, log_ratio: Array, excess: Array | None = None) -> Array:
    """ratio - 1 - log(ratio). The excess is ratio - 1, where that is known more precisely."""
    near = (ratio > 1 / _FAR) & (ratio < _FAR)
    excess = ratio - 1 if excess is None else excess
    found = deviance(jnp.ones_like(ratio), jnp.where(near, ratio, 1), jnp.where(near, excess, 0))
    return jnp.where(near, found, excess - log_ratio)


def _log_or_zero(spread: Array) -> Array:
    """It only shifts a log likelihood by a constant, which may be anything where all the rewards are equal."""
    return jnp.log(jnp.where(spread > 0, spread, 1))


def _normal(law: Any, pool: Pool) -> Array:
    loc, scale = reals(law.loc, law.scale)
    return jnp.where(scale < 0, jnp.nan, -jnp.square((loc - pool.mean - pool.remainder) / scale) / 2)


def _normal_spread(law: Any, variance: Array) -> Array:
    (scale,) = reals(law.scale)
    return -_ratio_deviance(jnp.square(jnp.sqrt(variance) / scale), _log_or_zero(variance) - 2 * jnp.log(scale)) / 2


def _gamma(shape: Any, rate: Any, pool: Pool) -> Array:
    shape, rate = reals(shape, rate)
    found = _ratio_deviance(rate * pool.mean / shape, jnp.log(rate) + jnp.log(pool.mean) - jnp.log(shape))
    return jnp.where(shape < 0, jnp.nan, -shape * found)


def _smooth_stirling_error(shape: Array) -> Array:
    """By four steps down from where it is a series, since the log gamma function of a small number is noisy."""
    steps = shape[..., None] + jnp.arange(4)
    square = jnp.square(1 / (2 * steps + 1))
    series = square * horner([1 / (2 * power + 3) for power in range(7)], square)
    small = jnp.minimum(steps, 1)
    return stirling_error(shape + 4) + jnp.where(steps < 1, (small + 0.5) * jnp.log1p(1 / small) - 1, series).sum(-1)


def _gamma_spread(law: Any, spread: Array) -> Array:
    """The spread is the log of the mean less the mean of the logs."""
    (shape,) = reals(law.concentration)
    found = _ratio_deviance(2 * shape * spread, jnp.log(2 * shape) + _log_or_zero(spread))
    return -found / 2 - _smooth_stirling_error(shape)


def _gamma_divergence(reward: Array, mean: Array, gap: Array) -> Array:
    return _ratio_deviance(reward / mean, jnp.log(reward) - jnp.log(mean), gap / mean)


def _poisson(law: Any, pool: Pool) -> Array:
    (rate,) = reals(law.rate if pool.amount is None else law.rate * pool.amount)
    return -poisson_deviance(pool.mean, rate, rate - pool.mean - pool.remainder)


def _trials(wins: Array, losses: Array, p: Array, q: Array) -> Array:
    return -binomial_deviance(wins, losses, p, q)


def _of_trials(law: Any, wins: Any, losses: Any) -> Array:
    wins, losses = reals(wins, losses)
    if type(law) in (dist.BinomialLogits, dist.GeometricLogits):
        return at_logits(_trials, wins, losses, *reals(law.logits))
    return _trials(wins, losses, *chances(law.probs))


def _binomial(law: Any, pool: Pool) -> Array:
    losses = law.total_count - pool.mean - pool.remainder if pool.amount is None else pool.amount
    return _of_trials(law, pool.mean, jnp.maximum(losses, 0))


def _geometric(law: Any, pool: Pool) -> Array:
    return _of_trials(law, 1, pool.mean)


def _negative_binomial(law: Any, pool: Pool) -> Array:
    (size,) = reals(law.concentration)
    return _trials(size, pool.mean, *odds_chances(law.rate))


def _binomial_gain(law: Any, growth: Growth) -> Array:
    size, mean, losses, value, amount = growth
    if amount is None:
        (trials,) = reals(law.total_count)
        losses, amount = size * jnp.maximum(trials - mean.value - mean.error, 0), trials - value
    return log_multinomial_gain([growth.total, losses], [value, amount])


def _failures_gain(successes: Any, growth: Growth) -> Array:
    (successes,) = reals(successes)
    found = log_multinomial_gain([growth.size * successes, growth.total], [successes, growth.value])
    return found + jnp.log(successes / (successes + growth.value))


def _poisson_gain(law: Any, growth: Growth) -> Array:
    exposures = (growth.size, jnp.ones(())) if growth.amount is None else (growth.amounts, growth.amount)
    return log_rate_gain(growth.total, exposures[0], growth.value, exposures[1])


def _normal_constant(pool: Pool) -> Array:
    return -(1 + _log_or_zero(pool.spread)) / 2 - HALF_LOG_TWO_PI


def _gamma_constant(pool: Pool) -> Array:
    return _normal_constant(pool) - math.log(2) / 2 - jnp.log(pool.mean) + pool.spread


_GAMMA = Form(
    lambda law, pool: _gamma(law.concentration, law.rate, pool),
    "concentration",
    _gamma_divergence,
    _gamma_spread,
    constant=_gamma_constant,
)
_BINOMIAL = Form(_binomial, "total_count", gain=_binomial_gain)
_GEOMETRIC = Form(_geometric, gain=lambda law, growth: _failures_gain(1, growth))
_NEGATIVE = Form(
    _negative_binomial, "concentration", gain=lambda law, growth: _failures_gain(law.concentration, growth)
)
FORMS: dict[type, Form] = {
    dist.BinomialLogits: _BINOMIAL,
    dist.BinomialProbs: _BINOMIAL,
    dist.Chi2: _GAMMA,
    dist.Exponential: Form(lambda law, pool: _gamma(1, law.rate, pool), constant=lambda pool: -1 - jnp.log(pool.mean)),
    dist.Gamma: _GAMMA,
    dist.GammaPoisson: _NEGATIVE,
    dist.GeometricLogits: _GEOMETRIC,
    dist.GeometricProbs: _GEOMETRIC,
    dist.NegativeBinomial2: _NEGATIVE,
    dist.NegativeBinomialLogits: _NEGATIVE._replace(shape="total_count"),
    dist.NegativeBinomialProbs: _NEGATIVE._replace(shape="total_count"),
    dist.Normal: Form(_normal, "scale", lambda reward, mean, gap: gap * gap, _normal_spread, constant=_normal_constant),
    dist.Poisson: Form(_poisson, gain=_poisson_gain),
}


def untransformed(run: Execution) -> tuple[Any, list[Any]]:
    """The distribution from which the reward is made, and the transforms that make it."""
    law = unwrap(run.likelihood)
    return (unwrap(law.base_dist), law.transforms) if type(law) in _TRANSFORMED else (law, [])


def on_own_scale(run: Execution, reward: Array) -> Array:
    """A reward as it goes into a pool, which is NaN if it is impossible."""
    (law, transforms), value = untransformed(run), reward[None]
    for transform in reversed(transforms):
        value = transform.inv(value)
    possible = run.likelihood.support(reward[None]) & law.support(value)
    if law.support.is_discrete:
        possible &= reward < float(jnp.iinfo(jnp.result_type(int)).max)
    return run.per_row(jnp.where(possible, value, jnp.nan))[0]


def log_stretch(run: Execution, reward: Array) -> Array:
    """The log density that a row's reward gains from its transforms."""
    value, total = reward[None], jnp.zeros(())
    for transform in reversed(untransformed(run)[1]):
        value, after = transform.inv(value), value
        total -= run.per_row(transform.log_abs_det_jacobian(value, after))[0]
    return total


def row_gain(run: Execution, reward: Array, growth: Growth) -> Array:
    """A row's share of the log likelihood that its pool's other numbers do not give."""
    law = untransformed(run)[0]
    gain = FORMS[type(law)].gain
    return log_stretch(run, reward) if gain is None else run.per_row(gain(law, growth))[0]


def _reads_spread(form: Form, reward: SiteStructure) -> bool:
    shape = reward.parameters.get(form.shape or "")
    return shape is None or bool(shape.latents)


def pool_constant(run: Execution, reward: SiteStructure, pool: Pool) -> Array:
    """What `pooled_log_likelihood` leaves out."""
    law = untransformed(run)[0]
    form = FORMS[type(law)]
    found = pool.gain + (form.constant(pool) if form.constant else jnp.zeros(()))  # type: ignore[operator]
    if form.of_spread and not _reads_spread(form, reward):
        found += form.of_spread(law, pool.spread)
    return run.per_row(found)[0]


def pooled_log_likelihood(run: Execution, reward: SiteStructure, pool: Pool) -> Array:
    """The average over the pool's rows, up to a term that is free of the latents."""
    law = untransformed(run)[0]
    form = FORMS[type(law)]
    found = form.log_likelihood(law, pool)
    if form.of_spread and _reads_spread(form, reward):
        found += form.of_spread(law, pool.spread)
    if reward.discrete:  # only a parameter outside its range makes a deviance negative
        found = jnp.where(found > 0, jnp.nan, found)
    possible = jnp.isfinite(pool.mean) & jnp.isfinite(pool.spread)
    return jnp.where(possible, run._unless_stray(run.per_row(found))[0], -jnp.inf)
