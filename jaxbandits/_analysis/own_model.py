"""The Bayesian summary under a user's own model. This is the only part of an analysis that loads JAX and NumPyro."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.cautions import ApproximationWarning
from .._core.checks import as_key
from .._programs.model import as_model
from .._programs.program import read_program
from .._programs.values import ranks_otherwise
from ..inference.engine import Engine
from ..inference.fit import fit
from .experiment import Experiment

_MAX_EXPANDED = 10_000_000


class OwnModel:
    """A user's model, with its engine and the key for its draws."""

    def __init__(self, model: Any, inference: Engine | None, seed: int | PRNGKeyArray) -> None:
        self.model, self.inference, self.key = as_model(model), inference, as_key(seed)

    def draw(self, experiment: Experiment, number: int, size: int) -> tuple[np.ndarray, list[str]]:
        """`[K, size]` draws, and the text of each `ApproximationWarning`, which is left for the caller to raise.

        Each experiment has its own `number`, and so its own key.
        """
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
            draws = self._draw(experiment, jax.random.fold_in(self.key, number), size)
        steps, spreads = np.spacing(np.abs(draws).max(1)), (wide := draws.astype(float)).std(1)
        if (spreads < 2 * steps).any():
            troubles.append(
                f"The posterior may be inaccurate: its means are too large beside their spread for {draws.dtype} "
                "precision. To fix it, subtract a constant from the rewards, or turn on 64-bit mode."
            )
        return wide, list(dict.fromkeys(troubles))

    def _draw(self, experiment: Experiment, key: PRNGKeyArray, size: int) -> np.ndarray:
        arm, reward, num_arms = experiment.arm, experiment.reward, len(experiment.names)
        if reward is None:
            if not experiment.binary or experiment.counts.sum() > _MAX_EXPANDED:
                raise ValueError(
                    f"A model needs single rewards, which a summary gives only for at most {_MAX_EXPANDED:,} trials "
                    "with successes; give a row for each observation, or leave the model out."
                )
            wins = np.round(experiment.counts * experiment.means)
            cells = np.repeat(np.arange(2 * num_arms), np.c_[experiment.counts - wins, wins].ravel().astype(int))
            arm, reward = np.divmod(np.random.default_rng(0).permutation(cells), 2)
        first, second = jax.random.split(key)
        posterior = fit(self.model, arm=arm, reward=reward, num_arms=num_arms, inference=self.inference, seed=first)
        return np.asarray(posterior.sample(second, size)).T

    def other_quantity(self, num_arms: int) -> list[str]:
        """A caution, if the verdict and the Bayesian summary are not about the same thing."""
        if not ranks_otherwise(read_program(self.model, num_arms, None)):
            return []
        return [
            f"The verdict compares the raw rewards, and the model {self.model.name} ranks the arms otherwise, by its "
            "mean_reward; read prob_best for that quantity, or give it as the reward."
        ]
