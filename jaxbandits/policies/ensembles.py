"""A Gaussian summary of a posterior, and what it says that each pull would teach about a claim."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.round import Round
from .._numerics.batching import materialise
from .._numerics.bits import keys_for
from .._numerics.choice import pick
from .._numerics.least_squares import triangle_of
from ..questions.base import Claims

NUM_DRAWS, _HUGE = 256, 1e15


class Ensemble(NamedTuple):
    """Posterior draws less their means, scaled so that inner products are covariances."""

    means: Float[Array, "K"]
    values: Float[Array, "K S"]
    signals: Float[Array, "J K S"]  # of what a pull measures, in units of its noise

    def narrowed(self) -> "Ensemble":
        """The same covariances, from no more columns than there are rows."""
        rows = jnp.concatenate([self.values[None], self.signals])
        if (count := rows.shape[0] * rows.shape[1]) > NUM_DRAWS // 4:
            return self
        system = jnp.pad(rows.reshape(count, -1).T, ((0, 0), (0, 1)))
        rows = triangle_of(system)[:, :-1].T.reshape(*rows.shape[:2], count)
        return Ensemble(self.means, rows[0], rows[1:])

    def after_pull(self, arm: Array) -> "Ensemble":
        """A Kalman filter's step, in square-root form. It needs no reward."""
        ensemble = self
        for response in range(len(ensemble.signals)):
            signal = materialise(ensemble.signals[response][arm])
            root = jnp.sqrt(1 + (signal**2).sum())

            def shrunk(rows: Array, signal: Array = signal, root: Array = root) -> Array:
                return rows - materialise((rows * signal).sum(-1) / (root * (1 + root)))[..., None] * signal

            ensemble = Ensemble(ensemble.means, shrunk(ensemble.values), shrunk(ensemble.signals))
        return ensemble


def drawn_ensemble(posterior: Any, likelihood: Any, key: PRNGKeyArray, round: Round) -> Ensemble:
    responses = () if likelihood is None else likelihood.responses

    def draw(key: PRNGKeyArray) -> Any:
        if not responses:
            return posterior.draw(key, round.x)
        program, latents = likelihood.program, posterior._draw_latents(key)

        def of_action(arm: Array, x: Array | None) -> tuple[Array, Array, Array]:
            run = program.run(latents, arm, x)
            found = [each.predictor(run) for each in responses]
            found = [jnp.where(jnp.isinf(at), 20 * jnp.sign(at), at) for at in found]  # as for a chance of 1
            rates = [each.weight(run) * each.loss(0.5, at)[2] for each, at in zip(responses, found, strict=True)]
            return run.value()[0], jnp.stack(found), jnp.stack(rates)

        return program.over_actions(of_action, round.x)

    def centred(draws: Array) -> Array:
        return (draws - draws.mean(-1, keepdims=True)) / NUM_DRAWS**0.5

    found = jax.vmap(draw, out_axes=-1)(keys_for(key, NUM_DRAWS))
    found = materialise(jax.tree.map(lambda part: jnp.clip(part, -_HUGE, _HUGE), found))
    if responses:
        return Ensemble(found[0].mean(1), centred(found[0]), centred(found[1]) * jnp.sqrt(found[2].mean(-1))[..., None])
    # With no formula for the noise, each pull so far is taken to have given an equal part of what is known.
    values, pulls = centred(found), jnp.maximum(round.tally.observed, 1)
    noise = pulls * (values**2).sum(1)
    noise = noise if posterior.independent else jnp.full_like(noise, noise.sum() / len(noise))
    return Ensemble(found.mean(1), values, (values / jnp.sqrt(jnp.maximum(noise, 1e-30))[:, None])[None])


def by_arm(claims: Claims, claim: Array, parts: Float[Array, "C n"], num_arms: int) -> Float[Array, "K"]:
    return jnp.where(claims.arms[claim][:, None] == jnp.arange(num_arms), parts[claim][:, None], 0).sum(0)


def ensemble_shares(
    ensemble: Ensemble, claims: Claims, pulls: Array, word: Array, independent: bool
) -> Float[Array, "K"]:
    """N_k times the squared covariance of the weakest claim's margin with arm k's signals."""
    draws, margins = claims._weighed(ensemble.values), claims._margins(ensemble.means)
    scores = jnp.where(margins > 0, margins / jnp.sqrt((draws**2).sum(1)), 0)
    weakest = pick(-jnp.where(claims.active, scores, jnp.inf), word)[0]
    margin = materialise(draws[weakest])
    margin /= jnp.maximum(jnp.abs(margin).max(), 1e-30)
    shares = pulls * ((ensemble.signals * margin).sum(-1) ** 2).sum(0)
    named = by_arm(claims, weakest, claims.weights**2, len(pulls)) > 0
    return jnp.where(named | (not independent), shares, 0) + 0 * ensemble.means.sum()
