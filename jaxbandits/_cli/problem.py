"""From options to an environment, and the model that goes with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .._core.text import printable
from .._tables.counts import read_names, read_success_rates
from .loading import load_model, model_file
from .options import MODEL_HELP, parse_levels, parse_numbers

# Each family's default model, and its NumPyro distribution.
FAMILIES = {
    "bernoulli": ("beta_bernoulli", "Bernoulli"),
    "gaussian": ("gaussian", "Normal"),
    "poisson": ("gamma_poisson", "Poisson"),
    "exponential": ("gamma_exponential", "Exponential"),
}
_FILE_OPTIONS = ("encoding", "decimal")
# Each source of arms, and the options that go with it.
_SOURCES = {
    "means": ("family", "sd"),
    "arms_from": ("family", "successes", "trials", "names", *_FILE_OPTIONS),
    "resample": ("arm", "reward", *_FILE_OPTIONS),
    "classify": ("label", "no_header", "payoffs", *_FILE_OPTIONS),
    "model": ("arms", "features"),
}

Means = Annotated[str | None, Option(metavar="M1,M2,...", help="The arms' means.")]
FamilyName = Annotated[
    str | None, Option(help=f"Of --means: {', '.join(FAMILIES)}. [default: the model's, or bernoulli]")
]
Sd = Annotated[str | None, Option(help="Of Gaussian arms: one number, or one an arm. [default: 1]")]
ArmsFrom = Annotated[Path | None, Option(help="A table of counts, with a row for each Bernoulli arm.")]
Successes = Annotated[
    list[str] | None, Option(metavar="COLUMN,...", help="Its columns that add up to successes. Repeatable.")
]
Trials = Annotated[str | None, Option(metavar="COLUMN", help="Its column of trials.")]
Names = Annotated[str | None, Option(metavar="COLUMN", help="Its column that names the arms.")]
Resample = Annotated[Path | None, Option(help="A log, with a row for each reward. A pull draws one of its arm's.")]
ArmColumn = Annotated[str | None, Option("--arm", metavar="COLUMN", help="Its column that names the arm.")]
RewardColumn = Annotated[str | None, Option("--reward", metavar="COLUMN", help="Its column of rewards.")]
Classify = Annotated[Path | None, Option(help="A table of features and labels, played as a contextual bandit.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="Its column of labels. All the others are features.")]
NoHeader = Annotated[bool | None, Option("--no-header", help="It has no header, so --label is a number, from 1.")]
Payoffs = Annotated[
    Path | None, Option(help="A table with the columns label, action and reward. [default: 1 for the right label]")
]
Encoding = Annotated[str | None, Option(help="A table's encoding. [default: UTF-8]")]
Decimal = Annotated[str | None, Option(help="A table's decimal mark, where 1,000 could be read two ways.")]
ModelName = Annotated[str | None, Option(help=f"{MODEL_HELP} With no arms given, each run draws them from its prior.")]
Arms = Annotated[int | None, Option("--arms", "--num-arms", help="How many arms to draw. [default: 10]")]


@dataclass(frozen=True)
class Problem:
    env: jb.Env
    model: jb.Model
    num_arms: int
    family: str | None  # None where the arms are not known to have one
    best_mean: float | None  # None where it varies
    names: Sequence[str] | None = None
    origin: str = ""

    def describe_arm(self, arm: int, width: int | None = None) -> str:
        """Its number, from 0, its mean, and any name, cut to a width."""
        name = "" if self.names is None else printable(" ".join(self.names[arm].split()))
        name = name if width is None or len(name) <= width else name[: width - 3] + "..."
        return f"arm {arm}, mean {self.env.means[arm]:.5g}" + (f": {name}" if name else "")  # type: ignore[attr-defined]

    def facts(self) -> dict[str, Any]:
        return {"num_arms": self.num_arms, "family": self.family, "best_mean": self.best_mean}

    @property
    def num_features(self) -> int | None:
        from ..envs.base import task_of

        return task_of(self.env).num_features

    def __str__(self) -> str:
        arms = f"{self.num_arms:,} {(self.family or '').title()}".strip() + (" arms" if self.num_arms > 1 else " arm")
        if self.family == "gaussian":
            sds = sorted(set(self.env.sd))  # type: ignore[attr-defined]
            arms += f" with sd {sds[0]:g}" + (f" to {sds[-1]:g}" if sds[1:] else "")
        arms += f" with {self.num_features} feature{'s' * (self.num_features > 1)}" if self.num_features else ""
        return f"{arms} {self.origin}".strip() + ("" if self.best_mean is None else f", best mean {self.best_mean:.5g}")


@dataclass(frozen=True)
class ProblemOptions:
    """The options that say what is played."""

    means: str | None
    family: str | None
    sd: str | None
    arms_from: Path | None
    successes: Sequence[str] | None
    trials: str | None
    names: str | None
    resample: Path | None
    arm: str | None
    reward: str | None
    classify: Path | None
    label: str | None
    no_header: bool | None
    payoffs: Path | None
    encoding: str | None
    decimal: str | None
    model: str | None
    settings: Sequence[str] | None
    arms: int | None
    features: int | None

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> ProblemOptions:
        """From a command's arguments, by name. Those that it lacks are None."""
        return cls(*(options.get(field.name) for field in fields(cls)))

    def build(self, feature_seed: int | None = None) -> Problem:
        """With a seed, a model's features are drawn once, and not in every round."""
        source = next((name for name in _SOURCES if getattr(self, name) is not None), None)
        if source is None:
            raise ValueError("There are no arms; give --means, --arms-from, or a --model to draw them from.")
        allowed = (source, "model", "settings", *_SOURCES[source])
        named = "problems drawn from --model" if source == "model" else f"--{source.replace('_', '-')}"
        self._refuse(named, *(field.name for field in fields(self) if field.name not in allowed))
        if self.means is not None:
            return self._fixed(parse_numbers("--means", self.means), self.family)
        if self.arms_from is not None:
            return self._from_table(self.arms_from)
        if self.resample is not None:
            return self._from_log(self.resample)
        if self.classify is not None:
            return self._from_examples(self.classify)
        return self._from_prior(load_model(str(self.model), self.settings), feature_seed)

    def files(self) -> list[Path | None]:
        """Those that are read."""
        return [self.arms_from, self.resample, self.classify, self.payoffs, model_file(self.model)]

    @property
    def _encoding(self) -> str:
        return self.encoding or "utf-8-sig"

    def _from_log(self, path: Path) -> Problem:
        from .._tables.examples import read_log

        if not self.arm or not self.reward:
            raise ValueError("--resample needs the names of its columns; give --arm and --reward.")
        env = jb.envs.Resampled(*read_log(path, self.arm.strip(), self.reward.strip(), self._encoding, self.decimal))
        family = None if env.family() is None else "bernoulli"
        default, rewards = "beta_bernoulli" if family else "normal_inverse_gamma", env.pools.rewards
        # A prior of unit size would lock onto the first arm pulled where rewards are large.
        scale = {"prior_mean": float(rewards.mean()), "noise_scale": float(rewards.var()) or 1.0}
        model = load_model(self.model or default, self.settings, **({} if self.model or family else scale))
        return Problem(
            env, model, env.num_arms, family, float(max(env.means)), env.names, f"resampled from {path.name}"
        )

    def _from_examples(self, path: Path) -> Problem:
        from .._tables.examples import read_examples, read_payoffs

        if not self.label:
            raise ValueError("--classify needs to know which column holds the labels; give --label.")
        features, labels = read_examples(path, self.label.strip(), not self.no_header, self._encoding, self.decimal)
        payoffs = None if self.payoffs is None else read_payoffs(self.payoffs, labels, self._encoding, self.decimal)
        env = jb.envs.Classification(features, labels, payoffs)
        unknown_noise = {"noise_sd": None} if self.model is None else {}
        model = load_model(self.model or "per_arm_regression", self.settings, **unknown_noise)
        return Problem(env, model, env.num_arms, None, None, env.names, f"from {len(labels):,} rows of {path.name}")

    def _refuse(self, source: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"--{name.replace('_', '-')} does not go with {source}; leave one of them out.")

    def _from_table(self, path: Path) -> Problem:
        if not self.successes or not self.trials:
            raise ValueError("--arms-from needs the names of its columns; give --successes and --trials.")
        if (self.family or "bernoulli").lower() != "bernoulli":
            raise ValueError("A table of counts gives Bernoulli arms; leave --family out.")
        successes = [name.strip() for name in ",".join(self.successes).split(",")]
        trials, encoding = self.trials.strip(), self._encoding
        names = None if self.names is None else read_names(path, self.names.strip(), [*successes, trials], encoding)
        means = read_success_rates(path, successes, trials, encoding, self.decimal)
        return replace(self._fixed(means, "bernoulli"), names=names)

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
            options["sd"] = parse_levels("--sd", self.sd)
        env = getattr(jb.envs, family.title())(means, **options)
        if self.model in (None, FAMILIES[family][0]):
            known = {"noise_sd": options["sd"]} if options else {}
            model = load_model(FAMILIES[family][0], self.settings, **known)
        assert model is not None
        return Problem(env, model, len(means), family, float(max(means)))

    def _from_prior(self, model: jb.Model, feature_seed: int | None) -> Problem:
        from .._core.checks import as_key
        from ..envs.features import NormalFeatures

        features: Any = None
        num_arms = 10 if self.arms is None else self.arms
        num_features = 5 if self.features is None else self.features
        if not model.takes("x"):
            self._refuse("a model that takes no x", "features")
        elif num_features < 1 or num_arms < 1:
            raise ValueError(f"The model {model.name} takes x; give --features and --arms of at least 1.")
        elif feature_seed is None:
            features = NormalFeatures(num_arms, num_features)
        else:
            features = NormalFeatures(num_arms, num_features)(as_key(feature_seed))
        return Problem(
            jb.envs.FromModel(model, num_arms, features), model, num_arms, None, None, None, "drawn from the prior"
        )
