"""Drawing a row from a model's likelihood."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from .._numerics import samplers
from .._numerics.batching import materialise
from .._numerics.bits import key_from, words
from .convention import MULTINOMIALS
from .execute import Execution, Latents
from .laws import BINOMIALS, family_of, unwrap
from .outcomes import given_to, masks_of, reads_nan
from .program import Program
from .stable import stabilised


def draw_row(program: Program, latents: Latents, key: PRNGKeyArray, arm: Array, x: Array | None) -> Any:
    """A reward; or each outcome in turn, which is NaN where it is masked. The key must be a Threefry one."""
    if not program.layout:
        return _draw_reward(program.run(latents, arm, x), key)
    drawn = {name: jnp.ones(shape) for name, shape in program.layout.items()}
    masks: dict[str, Array] = {}
    first, second, *_ = words(key, (len(drawn),))
    for place, name in enumerate(program.layout):
        run = program.run(latents, arm, x, given_to(name, program, drawn, masks)).of_outcome(name)
        value = _draw_reward(run, key_from(*materialise((first[place], second[place])), "threefry2x32"))
        masks[name] = masks_of(program, arm, x, drawn | {name: jnp.asarray(value, float)})[name]
        drawn[name] = jnp.where(masks[name] & ~reads_nan(name, program, run, masks), value, jnp.nan)
    return drawn


def _draw_reward(run: Execution, key: PRNGKeyArray) -> Array:
    family, law = family_of(run.likelihood), unwrap(run.likelihood)
    if shape := run.likelihood.event_shape:
        if family in MULTINOMIALS:
            return _draw_counts(law, key).reshape(shape)
        return stabilised(run.likelihood).sample(key).reshape(shape)
    # NumPyro's samplers for these are off in float32: for rare events, and at large means.
    if family in (dist.BernoulliProbs, dist.BernoulliLogits):
        return samplers.bernoulli(key, run.reward_parameter("probs")[0])
    if family is dist.Poisson:
        return samplers.poisson(key, run.reward_parameter("rate")[0])
    if family is dist.ZeroInflatedPoisson:
        first, second, third, fourth = words(key)
        count = samplers.poisson(key_from(first, second), run.reward_parameter("rate")[0])
        return count * (1 - samplers.bernoulli(key_from(third, fourth), run.reward_parameter("gate")[0]))
    if family in BINOMIALS:  # NumPyro's fails on a count held as a float
        return jax.random.binomial(key, run.reward_parameter("total_count")[0], run.reward_parameter("probs")[0])
    if family is dist.Normal:
        return run.reward_parameter("loc")[0] + run.reward_parameter("scale")[0] * samplers.normal(key)
    return run.per_row(stabilised(run.likelihood).sample(key))[0]


def _draw_counts(law: Any, key: PRNGKeyArray) -> Array:
    """NumPyro's samplers need the number of trials to be static."""
    first, second = jax.random.split(key)
    shares = jax.random.dirichlet(first, law.concentration) if type(law) is dist.DirichletMultinomial else law.probs
    return jax.random.multinomial(second, jnp.asarray(law.total_count, float).reshape(()), shares.ravel())
