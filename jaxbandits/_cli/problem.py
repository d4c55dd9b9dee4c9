"""From options to an environment, and the model that goes with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jaxbandits as jb

from ..experiments.counts import read_success_rates
from .options import load_model, parse_numbers

# Each family's default model, and its NumPyro distribution.
FAMILIES = {
    "bernoulli": ("beta_bernoulli", "Bernoulli"),
    "gaussian": ("gaussian", "Normal"),
    "poisson": ("gamma_poisson", "Poisson"),
    "exponential": ("gamma_exponential", "Exponential"),
}


@dataclass(frozen=True)
class Problem:
    env: jb.Env
    model: jb.Model
    num_arms: int
    family: str | None  # None where the problems come from the model's prior
    best_mean: float | None

    @property
    def num_features(self) -> int | None:
        return getattr(self.env, "num_features", None)

    def __str__(self) -> str:
        arms = f"{self.num_arms:,} {(self.family or '').title()}".strip() + (" arms" if self.num_arms > 1 else " arm")
        if self.family == "gaussian":
            sds = sorted(set(self.env.sd))  # type: ignore[attr-defined]
            arms += f" with sd {sds[0]:g}" + (f" to {sds[-1]:g}" if sds[1:] else "")
        arms += f" with {self.num_features} feature{'s' * (self.num_features > 1)}" if self.num_features else ""
        return f"{arms} drawn from the prior" if self.best_mean is None else f"{arms}, best mean {self.best_mean:.5g}"


@dataclass(frozen=True)
class ProblemOptions:
    """The options that say what is played."""

    means: str | None
    family: str | None
    sd: str | None
    arms_from: Path | None
    successes: Sequence[str] | None
    trials: str | None
    encoding: str | None
    decimal: str | None
    model: str | None
    settings: Sequence[str] | None
    arms: int | None
    features: int | None

    def build(self) -> Problem:
        if self.means is not None:
            self._refuse("--means", "arms_from", "successes", "trials", "encoding", "decimal", "arms", "features")
            return self._fixed(parse_numbers("--means", self.means), self.family)
        if self.arms_from is not None:
            self._refuse("--arms-from", "sd", "arms", "features")
            return self._fixed(self._table_means(self.arms_from), "bernoulli")
        if self.model is None:
            raise ValueError("There are no arms; give --means, --arms-from, or a --model to draw them from.")
        self._refuse("problems drawn from --model", "family", "sd", "successes", "trials", "encoding", "decimal")
        return self._from_prior(load_model(self.model, self.settings))

    def _refuse(self, source: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"--{name.replace('_', '-')} does not go with {source}; leave one of them out.")

    def _table_means(self, path: Path) -> Any:
        if not self.successes or not self.trials:
            raise ValueError("--arms-from needs the names of its columns; give --successes and --trials.")
        if (self.family or "bernoulli").lower() != "bernoulli":
            raise ValueError("A table of counts gives Bernoulli arms; leave --family out.")
        successes = [name.strip() for name in ",".join(self.successes).split(",")]
        return read_success_rates(path, successes, self.trials.strip(), self.encoding or "utf-8-sig", self.decimal)

    def _fixed(self, means: Any, family: str | None) -> Problem:
        model = None if self.model is None else load_model(self.model, self.settings)
        if model is not None and model.takes("x"):
            raise ValueError(f"The model {model.name} takes features, and these arms have none; use --features alone.")
        if family is None and model is not None:
            reward = jb.explain(model, num_arms=len(means) or 1).reward.split()[0].removesuffix("Logits")
            family = next((name for name, (_, own) in FAMILIES.items() if own == reward), None)
            if family is None:
                raise ValueError(
                    f"The model's reward is {reward}, and --means gives {', '.join(FAMILIES)} arms; choose with "
                    "--family, or leave --means out to draw the arms from the model."
                )
        family = (family or "bernoulli").lower()
        if family not in FAMILIES:
            raise ValueError(f"There is no family {family!r}; choose one of {', '.join(FAMILIES)}.")
        options = {}
        if family != "gaussian":
            self._refuse(f"{family.title()} arms", "sd")
        elif self.sd is not None:
            sd = parse_numbers("--sd", self.sd)
            options["sd"] = sd[0] if len(sd) == 1 else sd
        env = getattr(jb.envs, family.title())(means, **options)
        if self.model in (None, FAMILIES[family][0]):
            known = {"noise_sd": options["sd"]} if options else {}
            model = load_model(FAMILIES[family][0], self.settings, **known)
        assert model is not None
        return Problem(env, model, len(means), family, float(max(means)))

    def _from_prior(self, model: jb.Model) -> Problem:
        from ..envs.base import NormalFeatures

        num_arms, features = 10 if self.arms is None else self.arms, None
        num_features = 5 if self.features is None else self.features
        if not model.takes("x"):
            self._refuse("a model that takes no x", "features")
        elif num_features < 1 or num_arms < 1:
            raise ValueError(f"The model {model.name} takes x; give --features and --arms of at least 1.")
        else:
            features = NormalFeatures(num_arms, num_features)
        return Problem(jb.envs.FromModel(model, num_arms, features), model, num_arms, None, None)
