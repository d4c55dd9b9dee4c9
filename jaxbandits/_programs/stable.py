"""NumPyro's distributions, with the methods that fail in float32 replaced.

Its densities subtract huge numbers when a count or a concentration is large, and can come out at +100. A chain seldom
goes there, but a grid does, and would take that for the posterior's peak.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import betaln, gammaln
from jaxtyping import Array

from .._numerics.densities import log_beta_of_logit, log_binomial, log_gamma_of_log, log_poisson
from .._numerics.special import log_sigmoid
from . import truncated

_VAGUE = 10.0  # a prior's concentration, under which the textbook form is as precise


def reals(*values: Any) -> list[Array]:
    return [jnp.asarray(value, float) for value in values]


def chances(probs: Array) -> tuple[Array, Array]:
    """Of a success and of a failure. NumPyro would take an impossible one for the nearest that is possible."""
    limits, probs = jnp.finfo(jnp.result_type(float)), jnp.asarray(probs, float)
    p = jnp.where(jnp.abs(probs - 0.5) < 0.5 + 1e-5, jnp.clip(probs, limits.tiny, 1 - limits.epsneg), jnp.nan)
    return p, 1 - p


def _bernoulli(law: Any, value: Array) -> Array:
    p = chances(law.probs)[0]
    return jnp.where(value > 0, jnp.log(p), jnp.log1p(-p))


def _binomial(law: Any, value: Array) -> Array:
    wins, losses = reals(value, law.total_count - value)
    return log_binomial(wins, losses, *chances(law.probs))


def at_logits(of_chances: Callable[..., Array], wins: Array, losses: Array, logits: Array) -> Array:
    """A log likelihood of wins and losses, given as a function of those and of the two chances."""
    near = jnp.clip(logits, -60, 60)  # beyond that a chance would underflow, and the log density is a line
    found = of_chances(wins, losses, jax.nn.sigmoid(near), jax.nn.sigmoid(-near))
    return found - jnp.where(logits > 0, losses, -wins) * (logits - near)


def _binomial_of_logits(law: Any, value: Array) -> Array:
    return at_logits(log_binomial, *reals(value, law.total_count - value, law.logits))


def odds_chances(odds: Array) -> tuple[Array, Array]:
    odds = jnp.asarray(jnp.minimum(odds, 1e37), float)
    return odds / (1 + odds), 1 / (1 + odds)


def _negative_binomial(law: Any, value: Array) -> Array:
    size, count = reals(law.concentration, value)
    return log_binomial(size, count, *odds_chances(law.rate)) + jnp.log(size / (size + count))


def _beta_binomial(law: Any, value: Array) -> Array:
    """By Bayes' rule, which holds at any chance of success."""
    a, b, wins, losses = reals(law.concentration1, law.concentration0, value, law.total_count - value)
    p, q = (jax.lax.stop_gradient(part / (a + b + wins + losses)) for part in (a + wins, b + losses))
    prior, posterior = log_beta_of_logit(a, b, p, q), log_beta_of_logit(a + wins, b + losses, p, q)
    return log_binomial(wins, losses, p, q) + prior - posterior


def _multinomial(law: Any, value: Array) -> Array:
    counts, total = reals(value, law.total_count)
    return log_poisson(counts, total[..., None] * law.probs).sum(-1) - log_poisson(total, total)


def _beta(law: Any, value: Array) -> Array:
    inside = (value > 0) & (value < 1)
    a, b, p = reals(law.concentration1, law.concentration0, jnp.where(inside, value, 0.5))
    at_an_end = jax.lax.stop_gradient(law.log_prob(value))
    return jnp.where(inside, log_beta_of_logit(a, b, p, 1 - p) - jnp.log(p * (1 - p)), at_an_end)


def _gamma(law: Any, value: Array) -> Array:
    inside = value > 0
    shape, some = reals(law.concentration, jnp.where(inside, value, 1))
    return jnp.where(inside, log_gamma_of_log(shape, law.rate * some) - jnp.log(some), -jnp.inf)


def _weibull(law: Any, value: Array) -> Array:
    power = law.concentration * jnp.log(value / law.scale)
    return jnp.log(law.concentration / value) + power - jnp.exp(power)


def _student(law: Any, value: Array) -> Array:
    shape = -(law.df + 1) / 2 * jnp.log1p(jnp.square((value - law.loc) / law.scale) / law.df)
    return shape - betaln(0.5, law.df / 2) - jnp.log(law.df) / 2 - jnp.log(law.scale)


_TRUNCATED = (dist.LeftTruncatedDistribution, dist.RightTruncatedDistribution, dist.TwoSidedTruncatedDistribution)
_DENSITIES: dict[Any, Callable[[Any, Array], Array]] = {
    dist.BernoulliLogits: lambda law, value: log_sigmoid((2 * value - 1) * law.logits),
    dist.BernoulliProbs: _bernoulli,
    dist.Beta: _beta,
    dist.BetaBinomial: _beta_binomial,
    dist.BinomialLogits: _binomial_of_logits,
    dist.BinomialProbs: _binomial,
    dist.Gamma: _gamma,
    dist.GammaPoisson: _negative_binomial,
    dist.MultinomialLogits: _multinomial,
    dist.MultinomialProbs: _multinomial,
    dist.NegativeBinomialLogits: _negative_binomial,
    dist.Poisson: lambda law, value: log_poisson(*reals(value, law.rate)),
    dist.StudentT: _student,
    dist.Weibull: _weibull,
    **dict.fromkeys(_TRUNCATED, truncated.log_prob),
}
# With at most one degree of freedom, NumPyro's Student mean is +inf, which would make the arm infinitely good.
_MEANS: dict[Any, Callable[[Any], Array]] = {
    dist.StudentT: lambda law: jnp.broadcast_to(law.loc, law.batch_shape),
    **dict.fromkeys(_TRUNCATED, truncated.mean),
}


def _owner(law: Any, method: str) -> type | None:
    """The class whose method the distribution uses, so that a subclass that inherits a fault is repaired too."""
    return next((kind for kind in type(law).__mro__ if method in vars(kind)), None)


@functools.lru_cache(maxsize=64)
def _with_own_mean(kind: Any) -> type:
    return type(kind.__name__, (kind,), {"mean": property(lambda law: law.sound_mean())})


def stabilised(law: Any) -> Any:
    """A copy of a distribution in which it, and any that it wraps or mixes, has the sound methods."""
    if type(law) in (list, tuple):
        return type(law)(map(stabilised, law))
    if not isinstance(law, dist.Distribution):
        return law
    inner = copy.copy(law)
    vars(inner).update({name: stabilised(part) for name, part in vars(law).items()})
    twin = copy.copy(inner)
    if density := _DENSITIES.get(_owner(law, "log_prob")):
        twin.log_prob = lambda value, *_, **__: jnp.where(law.support(value), density(inner, value), -jnp.inf)
    if _owner(law, "sample") in _TRUNCATED:
        twin.sample = functools.partial(truncated.sample, law)
    if mean := _MEANS.get(_owner(law, "mean")):
        twin.sound_mean, twin.__class__ = functools.partial(mean, law), _with_own_mean(law.__class__)
    return twin


def free_log_prior(law: Any, free: Array, value: Array) -> Array:
    """The log density of a latent's unconstrained number.

    Much of a vague Beta or Gamma prior lies where the value itself rounds to the end of its support.
    """
    if type(law) is dist.Beta:
        a, b = reals(law.concentration1, law.concentration0)
        near = jnp.clip(free, -60, 60)
        sharp = log_beta_of_logit(a, b, jax.nn.sigmoid(near), jax.nn.sigmoid(-near))
        vague = a * log_sigmoid(free) + b * log_sigmoid(-free) - betaln(a, b)
        return jnp.where((jnp.minimum(a, b) > _VAGUE) & (near == free), sharp, vague)
    if type(law) is dist.Gamma:
        shape, scaled = reals(law.concentration, law.rate * value)
        sharp = (shape > _VAGUE) & (scaled > 1e-20) & (scaled < 1e30)
        vague = shape * (free + jnp.log(law.rate)) - scaled - gammaln(shape)
        return jnp.where(sharp, log_gamma_of_log(shape, jnp.where(sharp, scaled, 1)), vague)
    return stabilised(law).log_prob(value) + dist.biject_to(law.support).log_abs_det_jacobian(free, value)
