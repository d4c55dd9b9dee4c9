"""The Bayesian summary that stands beside a verdict."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.cautions import ApproximationWarning
from .._programs.model import Model
from .._programs.program import read_program
from .._programs.values import ranks_otherwise
from ..families import Bernoulli, Exponential, Family, Gaussian, Poisson
from ..inference.fit import fit
from .experiment import Experiment

_MAX_EXPANDED = 10_000_000


def draw_from_default(
    experiment: Experiment, family: Family | None, rng: np.random.Generator, size: int
) -> tuple[str, np.ndarray]:
    """The prior in words, and `[K, size]` draws of the means, in float64 and from the totals alone."""
    count, mean, squares = (part[:, None] for part in (experiment.counts, experiment.means, experiment.deviations))
    shape, pooled = (len(count), size), experiment.pooled_mean
    if isinstance(family, Bernoulli):
        return "uniform priors", rng.beta(1 + count * mean, 1 + count * (1 - mean), shape)
    worth, centre = count + 1, mean + (pooled - mean) / (count + 1)
    prior = "rewards, with priors worth one average observation"
    if isinstance(family, Poisson):
        return f"Poisson {prior}", rng.gamma((pooled or 1) + count * mean, 1 / worth, shape)
    if isinstance(family, Exponential):
        return f"exponential {prior}", worth * centre / rng.gamma(worth + 1, 1, shape)
    if isinstance(family, Gaussian):
        return f"normal {prior}", rng.normal(centre, np.reshape(family.sd, (-1, 1)) / np.sqrt(worth), shape)
    spread = (squares + count * (mean - pooled) ** 2).sum() / count.sum()
    variance = (spread + squares + count / worth * (mean - pooled) ** 2) / worth
    return f"normal {prior}", centre + np.sqrt(variance / worth) * rng.standard_t(worth, shape)


def draw_from_model(
    experiment: Experiment, model: Any, inference: Any, key: PRNGKeyArray, size: int
) -> tuple[np.ndarray, list[str]]:
    """`[K, size]` draws, and the text of each `ApproximationWarning`, which is left for the caller to raise."""
    troubles: list[str] = []
    show = warnings.showwarning

    def collect(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, ApproximationWarning):
            troubles.append(str(message))
        else:
            show(message, category, *where, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ApproximationWarning)
        warnings.showwarning = collect
        draws = _draw_from_model(experiment, model, inference, key, size)
    steps, spreads = np.spacing(np.abs(draws).max(1)), (wide := draws.astype(float)).std(1)
    if (spreads < 2 * steps).any():
        troubles.append(
            f"The posterior may be inaccurate: its means are too large beside their spread for {draws.dtype} "
            "precision. To fix it, subtract a constant from the rewards, or turn on 64-bit mode."
        )
    return wide, list(dict.fromkeys(troubles))


def _draw_from_model(experiment: Experiment, model: Any, inference: Any, key: PRNGKeyArray, size: int) -> np.ndarray:
    arm, reward, num_arms = experiment.arm, experiment.reward, len(experiment.names)
    if reward is None:
        if not experiment.binary or experiment.counts.sum() > _MAX_EXPANDED:
            raise ValueError(
                f"A model needs single rewards, which a summary gives only for at most {_MAX_EXPANDED:,} trials with "
                "successes; give a row for each observation, or leave the model out."
            )
        wins = np.round(experiment.counts * experiment.means)
        cells = np.repeat(np.arange(2 * num_arms), np.c_[experiment.counts - wins, wins].ravel().astype(int))
        arm, reward = np.divmod(np.random.default_rng(0).permutation(cells), 2)
    first, second = jax.random.split(key)
    posterior = fit(model, arm=arm, reward=reward, num_arms=num_arms, inference=inference, seed=first)
    return np.asarray(posterior.sample(second, size)).T


def other_quantity(model: Model, num_arms: int) -> list[str]:
    """A caution, if the verdict and the Bayesian summary are not about the same thing."""
    if not ranks_otherwise(read_program(model, num_arms, None)):
        return []
    return [
        f"The verdict compares the raw rewards, and the model {model.name} ranks the arms otherwise, by its "
        "mean_reward; read prob_best for that quantity, or give it as the reward."
    ]


def summarise(draws: np.ndarray, delta: float) -> dict[str, np.ndarray]:
    best = draws.max(0)
    wins = draws == best
    low, high = np.quantile(draws, [delta / 2, 1 - delta / 2], axis=1)
    beliefs = {"posterior_mean": draws.mean(1), "posterior_low": low, "posterior_high": high}
    return beliefs | {"prob_best": (wins / wins.sum(0)).mean(1), "expected_loss": (best - draws).mean(1)}
