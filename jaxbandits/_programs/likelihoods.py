"""The likelihoods that are p**a (1 - p)**b in a chance p, or rate**a exp(-b rate) in a rate."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from .._numerics.marginals import log_multinomial_gain, log_rate_gain
from .execute import Execution


class ConjugateLaw(NamedTuple):
    name: str
    argument: str  # "probs", "logits" or "rate"
    exponents: Callable[[Array, Array], tuple[ArrayLike, ArrayLike]]  # a and b, from a reward and the size
    size: str | None = None  # its other parameter
    # From a, b and the reward: the log density, less that of a Binomial or Poisson count a.
    excess: Callable[[Array, Array, Array], Array] | None = None

    @property
    def of_rate(self) -> bool:
        return self.argument == "rate"

    def increments(self, run: Execution, reward: Array, discrete: bool) -> tuple[Array, Array]:
        """A row's a and b. An impossible reward, which no check on the host could see, makes them NaN."""
        size = jnp.ones(()) if self.size is None else run.reward_parameter(self.size)[0]
        a, b = (jnp.asarray(part, float) for part in self.exponents(reward, size))
        possible = (a >= 0) & (b >= 0) & (reward == jnp.floor(reward) if discrete else True)
        return jnp.where(possible, a, jnp.nan), jnp.where(possible, b, jnp.nan)

    def gain(self, before: tuple[Array, Array], row: tuple[Array, Array], reward: Array) -> Array:
        """A row's term of the log evidence, given the exponents so far. See `_numerics/marginals.py`."""
        found = log_rate_gain(*before, *row) if self.of_rate else log_multinomial_gain(before, row)
        return found if self.excess is None else found + self.excess(*row, reward)


def _of_a_wait(a: Array, b: Array, reward: Array) -> Array:
    return jnp.log(a / reward)


def _chances(name: str, probs: type, logits: type, *rest: object) -> dict[type, ConjugateLaw]:
    return {probs: ConjugateLaw(name, "probs", *rest), logits: ConjugateLaw(name, "logits", *rest)}  # type: ignore[arg-type]


LIKELIHOODS: dict[type, ConjugateLaw] = {
    **_chances("Bernoulli", dist.BernoulliProbs, dist.BernoulliLogits, lambda y, _: (y, 1 - y)),
    **_chances("Binomial", dist.BinomialProbs, dist.BinomialLogits, lambda y, n: (y, n - y), "total_count"),
    **_chances(
        "geometric",
        dist.GeometricProbs,
        dist.GeometricLogits,
        lambda y, _: (1, y),
        None,
        lambda a, b, _: -jnp.log(a + b),
    ),
    **_chances(
        "negative binomial",
        dist.NegativeBinomialProbs,
        dist.NegativeBinomialLogits,
        lambda y, n: (y, n),
        "total_count",
        lambda a, b, _: jnp.log(b / (a + b)),
    ),
    dist.Poisson: ConjugateLaw("Poisson", "rate", lambda y, _: (y, 1)),
    dist.Exponential: ConjugateLaw("Exponential", "rate", lambda y, _: (1, y), None, _of_a_wait),
    dist.Gamma: ConjugateLaw("Gamma", "rate", lambda y, shape: (shape, y), "concentration", _of_a_wait),
}
