"""Can I stop now? The analysis of a real experiment."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.cautions import ApproximationWarning, ExperimentWarning
from .._core.checks import as_generator, depth_of_caller, one_risk
from .._core.text import printable
from .._numerics.arrays import double_precision
from .._sequential.ab_tests import ArmMixtures, Betting, LiftMixture, LikelihoodRatio, Test
from .._sequential.divergences import Bernoulli, Divergence, Gaussian, not_a_family
from .._sequential.order import clumps, disorder
from .._tables.tables import Table
from . import beliefs
from .arguments import aim_of, check_lift_of_rate, one_lift, shares_of
from .conclusions import compare
from .experiment import Experiment
from .lift_report import LiftReport
from .reading import Source
from .report import Report, Reports
from .verdicts import verdicts_of

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from ..families import Family
    from ..inference.engine import Engine

_NUMBERS_DRAWN, _FEWEST_DRAWS, _MOST_DRAWS = 2**24, 4096, 2**16


def analyze(
    table: Any,
    *,
    arm: str = "arm",
    reward: str | None = None,
    delta: float = 0.05,
    time: str | None = None,
    trials: str | None = None,
    successes: str | None = None,
    mean: str | None = None,
    sd: str | None = None,
    total: str | None = None,
    squares: str | None = None,
    by: str | None = None,
    family: Family | None = None,
    expected_lift: float | None = None,
    split: Mapping[Any, float] | str | None = None,
    model: Any = None,
    inference: Engine | None = None,
    seed: int | PRNGKeyArray = 0,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    control: Any = None,
    lower_is_better: bool = False,
    margin: float = 0.0,
    unit: str | None = None,
    denominator: str | None = None,
    propensity: str | Mapping[Any, str] | None = None,
    period: str | None = None,
    test: str | None = None,
) -> Any:
    """Say whether an A/B test has a winner yet, and how large the lift is. It is valid however often one looks.

    `control`, or any argument after it, selects the mixture tests. Their intervals are confidence sequences, which hold
    at all looks together but for a risk of delta. Without any of those arguments it uses the likelihood ratio tests,
    which decide later. Keep to one test throughout an experiment, since each spends its own delta.

    Args:
        table: A DataFrame, or the path of a text table, which may be compressed, or of an .xlsx or Parquet file. It may
            be an agent's `history()`.
        arm: The column that names the arms.
        reward: With a row for each observation, the column of rewards. By default it is "reward".
        delta: The risk of naming a wrong winner, or any winner of equal arms.
        time: A column by which to order the rows. By default, observations are in order already.
        trials: With rows of summaries, the column of their numbers of observations. It goes with `successes`, as
            counts or percentages; or with `mean` and the sample `sd`; or with the `total` of the rewards and the sum
            of their `squares`. An arm's rows, such as one for each day, add up.
        successes: With `trials`, the column of each row's successes, as counts or percentages.
        mean: With `trials` and `sd`, the column of each row's mean reward.
        sd: The column of each row's sample standard deviation.
        total: With `trials` and `squares`, the column of each row's sum of rewards.
        squares: The column of each row's sum of squared rewards.
        by: A column that names the experiments, to analyse many at once. Each has its own risk of delta.
        family: What the rewards are known to follow, from `jb.families`. By default it is Bernoulli for rewards of
            0 or 1; for any others, nothing is assumed and the guarantee is asymptotic.
        expected_lift: The difference in means that was hoped for before the experiment, in the reward's own units.
            It selects a test that is most powerful near it. The mixture tests take neither this nor `family`.
        split: Each arm's chance of being assigned, by name, or "equal". Counts far from it raise a warning. For
            rewards from 0 to 1, it makes the mixture tests hold under drift, and the test of `expected_lift` proven.
        model: A NumPyro function for the Bayesian summary. It has no effect on the verdict.
        inference: The engine for that model, from `jb.inference`. None means `Auto()`.
        seed: An int or a JAX key, for the draws of the Bayesian summary.
        encoding: The encoding of a text file. The default is UTF-8, with or without a byte order mark.
        decimal: "." or ",", where a file's numbers could be read two ways.
        date_order: "dmy" or "mdy", where a file's dates could be read two ways.
        sheet: A workbook's sheet, where several have the columns.
        control: The name of the arm with which each of the others is compared.
        lower_is_better: Whether a smaller mean wins, as for churn or latency.
        margin: How much worse than the control an arm may be, in the reward's units, and still be non-inferior.
        unit: The column of what was randomised, such as the user. Each unit's rows are summed, and must be of one arm.
        denominator: For a ratio metric, such as revenue per order, the column by whose sum the reward's is divided.
            "rows" counts each unit's rows, unless the table has a column of that name.
        propensity: For a traffic ramp or a bandit's log, the column with the probability of the arm that was shown,
            which is enough for two arms; or a mapping from each arm to the column of its probability.
        period: Where no propensity was logged, a column such as the day, within which the split was constant.
        test: "mixture" chooses the test that suits the data. "tilts", "bets" and "normal" each name one.

    Returns:
        A `LiftReport` from the mixture tests, or else a `Report`. With `by`, it is `Reports`, which has one for each
        experiment.

    Examples:
        >>> import jaxbandits as jb
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"arm": ["old", "new"], "users": [4000, 4000], "paid": [400, 600]})
        >>> report = jb.analyze(counts, trials="users", successes="paid", control="old")
        >>> report.winner, report.lifts.loc["new", ["lift", "low", "high"]].astype(float).round(3).tolist()
        ('new', [0.05, 0.025, 0.075])
    """
    risk, lift, rng = one_risk(delta), one_lift(expected_lift), as_generator(seed)
    if family is not None and not isinstance(family, Divergence):
        raise not_a_family(family)
    if family is not None and family._is_derived:
        raise ValueError(
            f"analyze has no prior and no checks for {type(family).__name__} rewards, whose divergence is your own; "
            "leave the family out, or give it to the stopping rule of a jb.Agent."
        )
    aim = aim_of(control, lower_is_better, margin, test, unit, denominator, propensity, period)
    if aim is not None:
        _check_mixture(family, lift, split, propensity or period, model if denominator else None)
    own_model = None
    if model is not None:
        from .own_model import OwnModel  # it loads JAX

        own_model = OwnModel(model, inference, seed)
    elif inference is not None:
        raise ValueError("inference is for a model of your own; give one, or leave it out.")
    named = {"successes": successes, "mean": mean, "sd": sd, "total": total, "squares": squares}
    moments = {name: column for name, column in named.items() if column is not None}
    columns = arm, reward, time, by, trials, moments, unit, denominator, propensity, period
    source, experiments = Source(*columns, encoding, decimal, date_order, sheet).read(
        table, aim is not None, history_chances=aim is not None and split is None and aim.test != "tilts"
    )
    every = list(experiments.values())
    assumed = family or (Bernoulli() if every[0].binary else None)
    splits = [None if split is None else shares_of(split, each.names) for each in every]
    for each in every:
        _check_family(assumed, each, source)
    if every[0].binary and (successes is not None or any(each.means.any() for each in every)):
        check_lift_of_rate(lift)
        check_lift_of_rate(None if aim is None else aim.margin, "margin")

    size = int(np.clip(_NUMBERS_DRAWN // sum(len(each.names) for each in every), _FEWEST_DRAWS, _MOST_DRAWS))
    summaries: list[dict[str, Any]] = []
    troubles: dict[Any, list[str]] = {name: [] for name in experiments}
    for number, (name, each) in enumerate(experiments.items()):
        if own_model is None:
            prior, draws = beliefs.draw_from_default(each, assumed, rng, size)
        else:
            prior = f"the model {own_model.model.name}"
            draws, troubles[name] = own_model.draw(each, number, size)
        summaries.append({"prior": prior, "beliefs": beliefs.summarise(draws, risk, lower_is_better)})

    if aim is None:
        betting = lift is not None and all(map(_suits_bets, every, splits))
        tests = [choose_test(assumed, lift, shares if betting else None) for shares in splits]
        with double_precision():
            verdicts = verdicts_of(tests, risk, every, assumed, splits, source)
    else:
        verdicts = compare(every, splits, aim, risk, source)
    kind = Report if aim is None else LiftReport
    reports = {name: kind(**one, **other) for name, one, other in zip(experiments, verdicts, summaries, strict=True)}
    if own_model is not None:
        for report in reports.values():
            report.warnings.extend(own_model.other_quantity(len(report.names)))
    _warn({name: report.warnings for name, report in reports.items()}, ExperimentWarning)
    _warn(troubles, ApproximationWarning)
    for name, report in reports.items():
        report.warnings.extend(troubles[name])
    return reports[None] if by is None else Reports(reports)


def _check_mixture(
    family: Divergence | None, lift: float | None, split: Any, changes: Any, model_of_ratio: Any
) -> None:
    if lift is not None or not (family is None or isinstance(family, Bernoulli)):
        name = "family" if lift is None else "expected_lift"
        raise ValueError(
            f"The mixture tests, which control and the like select, adapt to the rewards and take no {name}; leave it "
            "out."
        )
    if split is not None and changes is not None:
        raise ValueError(
            "split is for constant chances, and propensity and period for ones that change; give only one."
        )
    if model_of_ratio is not None:
        raise ValueError("A model describes one reward, not a ratio; leave out the model, or the denominator.")


def choose_test(family: Divergence | None, lift: float | None, split: np.ndarray | None) -> Test:
    if lift is None:
        return ArmMixtures() if family is None else LikelihoodRatio(family)
    return LiftMixture(lift) if split is None else Betting(lift, split)


def _suits_bets(experiment: Experiment, split: np.ndarray | None) -> bool:
    """They need single rewards from 0 to 1, in the order in which they were assigned."""
    arm, reward = experiment.arm, experiment.reward
    if split is None or arm is None or reward is None or reward.min() < 0 or reward.max() > 1:
        return False
    return not clumps(arm, split) and disorder(arm, reward) != "sorted"


def _check_family(family: Divergence | None, experiment: Experiment, table: Table) -> None:
    if family is None:
        return
    name, values = type(family).__name__, experiment.reward
    if isinstance(family, Gaussian) and family.sd.ndim:
        raise ValueError("The Gaussian family must have one sd for all arms here; or leave it out, to estimate them.")
    if values is None:
        if not family.support().holds(experiment.means[experiment.counts > 0]).all() or (
            name == "Bernoulli" and not experiment.binary
        ):
            raise ValueError(f"These summaries cannot be of {name} rewards; leave the family out.")
        return
    sound = family.support().holds(values) & ((values % 1 == 0) | (name not in ("Bernoulli", "Poisson")))
    if experiment.rows is not None and not sound.all():
        problem = f"{values[sound.argmin()]:g} is no {name} reward; correct the row, or leave the family out"
        raise table.error(experiment.rows[sound.argmin()], problem)


def _warn(cautions: dict[Any, list[str]], category: type[Warning]) -> None:
    """One warning, given each experiment's."""
    if troubled := [name for name, own in cautions.items() if own]:
        name = troubled[0]
        many = (
            "" if name is None else f"{len(troubled):,} of {len(cautions):,} experiments have warnings. For {name!r}: "
        )
        warnings.warn(printable(many + " ".join(cautions[name])), category, depth_of_caller())
