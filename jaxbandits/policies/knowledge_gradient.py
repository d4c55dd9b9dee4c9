"""The knowledge gradient."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.round import Round
from .._core.task import Support, Task
from .._evidence.likelihood import Likelihood
from .._numerics.batching import once
from .._numerics.special import log_expected_excess
from .._programs.execute import blank
from ..families import Bernoulli, Gaussian, Poisson
from ..inference.belief import starting_posterior
from ..inference.modelled import ModelledPosterior
from ..inference.posterior import Posterior
from .bayesian import BayesianPolicy

MAX_COUPLED_ARMS = 128


class KnowledgeGradient(BayesianPolicy):
    """Pull for the largest expected rise in the best posterior mean (Frazier, Powell and Dayanik 2008 and 2009).

    It is exact for Gaussian models with known noise, whether or not the arms are independent. Any other posterior is
    taken for a Gaussian with the same moments. Where the reward has no formula for its variance, each pull so far is
    taken to have given an equal part of what is known.

    Args:
        model: A NumPyro function, a `Model` or a `Posterior`.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.KnowledgeGradient(jb.models.gaussian)
        >>> strategy = jb.Strategy(policy, jb.stopping.Budget(200, recommend="posterior"))
    """

    def check(self, task: Task, rewards: Support | None) -> None:
        super().check(task, rewards)
        if task.num_arms > MAX_COUPLED_ARMS:
            prior = jax.eval_shape(
                lambda key: starting_posterior(self.model, self.inference, task, key), jax.random.key(0)
            )
            if not prior.independent:
                raise ValueError(
                    f"KnowledgeGradient takes at most {MAX_COUPLED_ARMS} arms that share latents, since a round costs "
                    "the cube of their number; use DualDirected."
                )

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        """The logarithms of the rises, which soon underflow themselves."""
        means, arms = state.expected(round.x), jnp.arange(round.num_arms)
        variances = state.spread(jnp.int32(0), round.x)[0]
        noise = _noise(state, means, variances, round)
        awaited = (round.tally.pulls - round.tally.observed) * variances / jnp.maximum(noise, 1e-30)
        scale = 1 / jnp.sqrt((1 + awaited) * (variances + noise * (1 + awaited)))  # as if those had been seen
        if state.independent:
            second = means.max(where=arms != means.argmax(), initial=-jnp.inf)
            gaps, steps = jnp.abs(means - jnp.where(arms == means.argmax(), second, means.max())), variances * scale
            found = jnp.where(steps > 0, jnp.log(steps) + _log_excess(gaps / steps), -jnp.inf)
        else:
            apart = jax.vmap(lambda arm: state.spread(arm, round.x)[1])(arms)
            steps = (variances[:, None] + variances - apart) / 2 * scale[:, None]
            found = jax.vmap(log_rise, (None, 0))(means, steps)
        return jnp.where(jnp.isinf(variances) | jnp.isinf(means), -round.tally.pulls.astype(float) + 1e6, found)


def _log_excess(z: Array) -> Array:
    return log_expected_excess(jnp.minimum(z, 1e15))


def log_rise(means: Float[Array, "K"], steps: Float[Array, "K"]) -> Float[Array, ""]:
    """The log of E max(means + steps Z) - max(means), summed over the corners of those lines' upper envelope."""
    means, steps = once((means, steps))  # a product fused into the differences would leave equal lines unequal
    rises, each = steps - steps[:, None], jnp.arange(len(means))
    crossings = (means[:, None] - means) / jnp.where(rises == 0, 1, rises)
    ahead = jnp.where(rises > 0, crossings, jnp.inf)
    start, end = jnp.where(rises < 0, crossings, -jnp.inf).max(1), ahead.min(1)
    hidden = (rises == 0) & ((means > means[:, None]) | ((means == means[:, None]) & (each < each[:, None])))
    on_top = (start < end) & ~hidden.any(1)
    turn = jnp.where(on_top & (rises > 0), rises, jnp.inf).min(1)
    corner = on_top & (turn < jnp.inf)
    return jax.nn.logsumexp(jnp.where(corner, jnp.log(turn) + _log_excess(jnp.abs(end)), -jnp.inf))


def _noise(posterior: Posterior, means: Array, variances: Array, round: Round) -> Float[Array, "K"]:
    """The posterior mean of each reward's variance."""
    if isinstance(posterior, ModelledPosterior) and not posterior._declares_value:
        program = posterior.program
        if len(responses := Likelihood(program).responses) == 1:
            (response,) = responses
            weights = program.over_actions(lambda arm, x: response.weight(program.run(blank, arm, x)), round.x)
            if response.kind is Bernoulli:
                return means - (means**2 + variances) / jnp.maximum(weights, 1)
            return {Gaussian: 1 / weights, Poisson: means}.get(response.kind, means**2 + variances)
    noise = jnp.maximum(round.tally.observed, 1) * variances
    return noise if posterior.independent else jnp.full_like(noise, noise.mean())
