"""Can I stop now? The analysis of a real experiment."""

from __future__ import annotations

import dataclasses
import unicodedata
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.cautions import ApproximationWarning, ExperimentWarning
from .._core.checks import ArrayLike, as_generator, depth_of_caller, real_array, require
from .._core.text import printable
from .._numerics.arrays import double_precision
from .._sequential.ab_tests import ArmMixtures, Betting, LiftMixture, LikelihoodRatio, Test
from .._sequential.divergences import Bernoulli, Divergence, Gaussian, not_a_family
from .._sequential.order import clumps, disorder
from .._tables.log import read_observations
from .._tables.sources import open_table
from .._tables.tables import Table
from . import beliefs
from .experiment import Experiment, from_log
from .report import Report, Reports
from .summaries import from_summaries
from .units import repeated_units
from .verdicts import verdicts_of

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from ..families import Family
    from ..inference.engine import Engine

_SUMMARIES = ({"successes"}, {"mean", "sd"}, {"total", "squares"})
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
) -> Any:
    """Say which arm has the highest mean, or "not decided yet", in a way that is valid however often one looks.

    Args:
        table: A DataFrame, or the path of a text table, which may be compressed, or of an .xlsx or Parquet file.
        arm: The column that names the arms.
        reward: With a row for each observation, the column of rewards. By default it is "reward".
        delta: The risk of naming a wrong winner, or any winner of equal arms.
        time: A column by which to order the rows. By default, observations are in order already.
        trials: With rows of summaries, the column of their numbers of observations. It goes with `successes`, as
            counts or percentages; or with `mean` and the sample `sd`; or with the `total` of the rewards and the sum
            of their `squares`. An arm's rows, such as one for each day, add up.
        successes: See `trials`, as for the next four.
        by: A column that names the experiments, to analyse many at once. Each has its own risk of delta.
        family: What the rewards are known to follow, from `jb.families`. By default it is Bernoulli for rewards of
            0 or 1; for any others, nothing is assumed and the guarantee is asymptotic.
        expected_lift: The difference in means that was hoped for before the experiment, in the reward's own units.
            It selects a mixture test that is most powerful near it.
        split: Each arm's chance of being assigned, by name, or "equal". Counts far from it raise a warning. With
            `expected_lift` and single rewards from 0 to 1, it makes the mixture test a proven one.
        model: A NumPyro function for the Bayesian summary. It has no effect on the verdict.
        inference: Its engine.
        seed: For that summary's draws.
        encoding: A text file's.
        decimal: "." or ",", where a file's numbers could be read two ways.
        date_order: "dmy" or "mdy", where its dates could.
        sheet: A workbook's sheet, where several have the columns.

    Returns:
        A `Report`; or with `by`, `Reports`, with one for each experiment.

    Examples:
        >>> import jaxbandits as jb
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"arm": ["old", "new"], "users": [4000, 4000], "paid": [400, 600]})
        >>> jb.analyze(counts, trials="users", successes="paid").winner
        'new'
    """
    risk, lift, rng = one_risk(delta), one_lift(expected_lift), as_generator(seed)
    if family is not None and not isinstance(family, Divergence):
        raise not_a_family(family)
    if family is not None and family._is_derived:
        raise ValueError(
            f"analyze has no prior and no checks for {type(family).__name__} rewards, whose divergence is your own; "
            "leave the family out, or give it to the stopping rule of a jb.Agent."
        )
    own_model = None
    if model is not None:
        from .own_model import OwnModel  # it loads JAX

        own_model = OwnModel(model, inference, seed)
    elif inference is not None:
        raise ValueError("inference is for a model of your own; give one, or leave it out.")
    named = {"successes": successes, "mean": mean, "sd": sd, "total": total, "squares": squares}
    if (moments := {name: column for name, column in named.items() if column is not None}) or trials is not None:
        if trials is None or set(moments) not in _SUMMARIES or reward is not None:
            raise ValueError(
                "Rows of summaries need trials, with successes, or mean and sd, or total and squares; give one of "
                "those sets, and no reward. Rates such as 10% go in successes."
            )
        source = open_table(table, [arm, trials, *moments.values(), time, by], encoding, sheet, narrow=False)
        experiments = from_summaries(source, arm, trials, moments, by, time, decimal, date_order)
    else:
        source = open_table(table, [arm, reward := "reward" if reward is None else reward, time, by], encoding, sheet)
        experiments = from_log(source, read_observations(source, arm, reward, time, decimal, date_order), by)
        for name, doubts in zip(experiments, repeated_units(source, experiments.values()), strict=True):
            experiments[name] = dataclasses.replace(experiments[name], doubts=tuple(doubts))
    every = list(experiments.values())
    assumed = family or (Bernoulli() if every[0].binary else None)
    splits = [None if split is None else shares_of(split, each.names) for each in every]
    for each in every:
        _check_family(assumed, each, source)
    if every[0].binary and (successes is not None or any(each.means.any() for each in every)):
        check_lift_of_rate(lift)

    size = int(np.clip(_NUMBERS_DRAWN // sum(len(each.names) for each in every), _FEWEST_DRAWS, _MOST_DRAWS))
    summaries: list[dict[str, Any]] = []
    troubles: dict[Any, list[str]] = {name: [] for name in experiments}
    for number, (name, each) in enumerate(experiments.items()):
        if own_model is None:
            prior, draws = beliefs.draw_from_default(each, assumed, rng, size)
        else:
            prior = f"the model {own_model.model.name}"
            draws, troubles[name] = own_model.draw(each, number, size)
        summaries.append({"prior": prior, "beliefs": beliefs.summarise(draws, risk)})

    betting = lift is not None and all(map(_suits_bets, every, splits))
    tests = [choose_test(assumed, lift, shares if betting else None) for shares in splits]
    with double_precision():
        verdicts = verdicts_of(tests, risk, every, assumed, splits, source)
    reports = {name: Report(**one, **other) for name, one, other in zip(experiments, verdicts, summaries, strict=True)}
    if own_model is not None:
        for report in reports.values():
            report.warnings.extend(own_model.other_quantity(len(report.names)))
    _warn({name: report.warnings for name, report in reports.items()}, ExperimentWarning)
    _warn(troubles, ApproximationWarning)
    for name, report in reports.items():
        report.warnings.extend(troubles[name])
    return reports[None] if by is None else Reports(reports)


def one_risk(delta: ArrayLike) -> float:
    require(
        "delta", risk := real_array("delta", delta, (0,), "one number"), lambda v: (v > 0) & (v < 1), "between 0 and 1"
    )
    return float(risk)


def one_lift(lift: ArrayLike | None) -> float | None:
    if lift is None:
        return None
    size = real_array("expected_lift", lift, (0,), "one number")
    require("expected_lift", size, lambda v: np.abs(v) > 1e-30, "a difference in means that is not 0")
    return abs(float(size))


def check_lift_of_rate(lift: float | None) -> None:
    if lift is not None and lift >= 1:
        raise ValueError(
            f"expected_lift is {lift:g}, but no rate can rise by that much; give a difference in rates, such as "
            f"{lift / 100:g} for {lift:g} percentage points."
        )


def shares_of(split: Any, names: list[str]) -> np.ndarray:
    if isinstance(split, str) and split.lower() == "equal":
        return np.full(len(names), 1 / len(names))
    if not isinstance(split, Mapping):
        raise TypeError('split must be "equal", or give each arm its share by name, as {"old": 0.9, "new": 0.1} does.')
    names = [unicodedata.normalize("NFC", name) for name in names]
    if set(given := {unicodedata.normalize("NFC", str(name)): share for name, share in split.items()}) != set(names):
        raise ValueError(f"split names the arms {list(given)[:20]}, and the table has {names[:20]}; make them agree.")
    shares = real_array("split", [given[name] for name in names], (1,), "one number for each arm")
    require("split", shares, lambda v: v > 0, "positive")
    return shares / shares.sum()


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
