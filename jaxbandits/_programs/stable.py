"""Log densities that NumPyro computes in ways that fail in float32, rewritten so that they do not.

Its negative binomial, Beta-binomial and Student densities subtract huge numbers when a concentration is large, and
can come out at +100. A chain seldom goes there, but a grid does, and would take that for the posterior's peak.
"""

import copy
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import betaln, gammaln
from jaxtyping import Array

from .._numerics.special import log_sigmoid


def _log_rising(start: Array, count: Array) -> Array:
    """log(start (start + 1) ... (start + count - 1))."""
    some = jnp.maximum(count, 1).astype(float)
    return jnp.where(count > 0, gammaln(some) - betaln(start, some), 0)


def _negative_binomial(law: Any, value: Array) -> Array:
    ways = _log_rising(law.concentration, value) - gammaln(value + 1.0)
    return ways - law.concentration * jnp.log1p(1 / law.rate) - value * jnp.log1p(law.rate)


def _beta_binomial(law: Any, value: Array) -> Array:
    a, b, trials = law.concentration1, law.concentration0, law.total_count
    ways = gammaln(trials + 1.0) - gammaln(value + 1.0) - gammaln(trials - value + 1.0)
    return ways + _log_rising(a, value) + _log_rising(b, trials - value) - _log_rising(a + b, trials)


def _student(law: Any, value: Array) -> Array:
    shape = -(law.df + 1) / 2 * jnp.log1p(jnp.square((value - law.loc) / law.scale) / law.df)
    return shape - betaln(0.5, law.df / 2) - jnp.log(law.df) / 2 - jnp.log(law.scale)


def _bernoulli(law: Any, value: Array) -> Array:
    return log_sigmoid((2 * value - 1) * law.logits)


_FORMS: dict[type, Callable[[Any, Array], Array]] = {
    dist.GammaPoisson: _negative_binomial,
    dist.NegativeBinomial2: _negative_binomial,
    dist.NegativeBinomialProbs: _negative_binomial,
    dist.NegativeBinomialLogits: _negative_binomial,
    dist.BetaBinomial: _beta_binomial,
    dist.StudentT: _student,
    dist.BernoulliLogits: _bernoulli,
}


def stabilised(law: Any) -> Any:
    """A copy of a distribution in which it, and any that it wraps or mixes, has the sound `log_prob`."""
    if type(law) in (list, tuple):
        return type(law)(map(stabilised, law))
    if not isinstance(law, dist.Distribution):
        return law
    twin = copy.copy(law)
    if type(law) in _FORMS:
        twin.log_prob = lambda value, *_, **__: _FORMS[type(law)](law, value)
    else:
        vars(twin).update({name: stabilised(part) for name, part in vars(law).items()})
    return twin


def free_log_prior(law: Any, free: Array, value: Array) -> Array:
    """The log density of a latent's unconstrained number.

    Much of a vague Beta or Gamma prior lies where the value itself rounds to the end of its support.
    """
    if type(law) is dist.Beta:
        a, b = law.concentration1, law.concentration0
        return a * log_sigmoid(free) + b * log_sigmoid(-free) - betaln(a, b)
    if type(law) is dist.Gamma:
        return law.concentration * (free + jnp.log(law.rate)) - law.rate * value - gammaln(law.concentration)
    return stabilised(law).log_prob(value) + dist.biject_to(law.support).log_abs_det_jacobian(free, value)
