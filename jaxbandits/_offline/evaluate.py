"""Off-policy evaluation: what another policy would have earned, from a log with propensities."""

from __future__ import annotations

import dataclasses
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.cautions import ExperimentWarning
from .._core.checks import depth_of_caller, one_risk
from .._core.guarantee import Guarantee
from .._core.text import printable
from .._sequential.off_policy import asymptotic_interval, proven_interval
from .._sequential.order import disorder, is_grouped
from .._tables.history import HISTORY_COLUMNS
from .._tables.log import feature_columns
from .._tables.propensities import propensity_columns
from .._tables.sources import open_table
from .logged import Logged, read_logged
from .targets import named_arms, target_chances

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from ..inference.engine import Engine

_LEAST_EFFECTIVE, _HEAVIEST, _SMALL, _Z = 100, 100, 0.1, 4.5
_NAMES = {"ips": "Inverse propensity scoring", "snips": "Self-normalised", "dr": "Doubly robust"}


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """A target policy's mean reward, estimated from a log.

    Attributes:
        value: The last of the `estimates`.
        low: The lower end of an anytime-valid interval: the proven one for rewards from 0 to 1, or else the asymptotic.
        high: Its upper end.
        guarantee: Which of those it is, or "heuristic" where the log contradicts it.
        guarantee_note: A sentence that says what is promised, or why nothing is.
        estimates: By name: `"ips"`, `"snips"` and, with a model, `"dr"`.
        intervals: By name: `"proven"`, where it applies, and `"asymptotic"`.
        effective_sample_size: The square of the sum of the importance weights, over the sum of their squares.
        count: The number of rows that were used.
        logged_value: Their mean reward, which is the value of the policy that made the log.
        left_out: For an agent's history, how many rows were left out as `"warm_start"` and as `"unanswered"`.
        delta: The risk of each interval.
        warnings: Sentences on why the estimates may mislead.
    """

    value: float
    low: float
    high: float
    guarantee: str
    guarantee_note: str
    estimates: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    effective_sample_size: float
    count: int
    logged_value: float
    left_out: dict[str, int]
    delta: float
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as the command line's JSON has them."""
        return dataclasses.asdict(self) | {"intervals": {name: list(ends) for name, ends in self.intervals.items()}}

    def __repr__(self) -> str:
        lines = [
            f"Value of the target: {self.value:.4g} ({self.low:.4g} to {self.high:.4g}).",
            f"The log's {self.count:,} rows have a mean of {self.logged_value:.4g}, and an effective sample size of "
            f"{self.effective_sample_size:,.0f}.",
            *(f"\nWarning: {printable(caution)}" for caution in self.warnings),
            "",
            *(f"{_NAMES[name]:28}{value:.4g}" for name, value in self.estimates.items()),
            *(
                f"{f'{name.capitalize()} interval':28}{low:.4g} to {high:.4g}"
                for name, (low, high) in self.intervals.items()
            ),
            "",
        ]
        if any(self.left_out.values()):
            lines.append(
                "Left out: {warm_start:,} rows of a warm start, and {unanswered:,} from the first unanswered.".format(
                    **self.left_out
                )
            )
        return "\n".join(lines + textwrap.wrap(f"Delta {self.delta:g}; {self.guarantee}: {self.guarantee_note}", 110))


def evaluate(
    target: str | int | Mapping[Any, float] | Callable[[np.ndarray], Any],
    table: Any,
    *,
    arm: str = "arm",
    reward: str = "reward",
    propensity: str | Mapping[Any, str] | None = None,
    features: Sequence[str] | None = None,
    model: Any = None,
    inference: Engine | None = None,
    delta: float = 0.05,
    time: str | None = None,
    seed: int | PRNGKeyArray = 0,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
) -> Evaluation:
    """Estimate the mean reward of a fixed policy from the log of another, which may have been adaptive.

    A row's weight w is the target's probability of the arm that was shown, over that arm's propensity. Inverse
    propensity scoring (IPS) is the mean of w y, and the self-normalised estimate is sum(w y) / sum(w). The doubly
    robust one is the mean of q(target) + w (y - q(arm)), where q is the model's posterior mean given the earlier rows
    (Dudík, Langford and Li 2011). The proven interval is from bets on w y (Waudby-Smith and others 2024),
    and holds however small the propensities are.

    Args:
        target: "uniform"; one arm's name; a mapping from arm to probability; or a function of one row's features, which
            returns an arm's name, such a mapping, or a probability for each arm in the sorted order of their names.
        table: A DataFrame or a file, with a row for each decision; or an agent's `history()`, of which a warm start and
            all from the first unanswered decision on are left out.
        arm: The column that names the arms.
        reward: The column of rewards.
        propensity: The column with the probability of the arm that was shown, or a mapping from each arm to its own
            column. By default it is "propensity", or a history's "probability".
        features: The columns of each row's context. For a history, `["x"]` is the context that the agent was given.
        model: A NumPyro function of `arm`, and of any features, for the doubly robust estimate.
        inference: The engine for that model, from `jb.inference`. None means `Auto()`.
        delta: The risk that an interval ever misses the value.
        time: A column by which to order the rows. By default they are in order already.
        seed: For an engine that draws random numbers.
        encoding: The encoding of a text file. The default is UTF-8, with or without a byte order mark.
        decimal: "." or ",", where a file's numbers could be read two ways.
        date_order: "dmy" or "mdy", where its dates could.
        sheet: A workbook's sheet, where several have the columns.

    Examples:
        >>> import jaxbandits as jb
        >>> import pandas as pd
        >>> log = pd.DataFrame({"arm": ["a", "b", "b", "b"], "reward": [1, 0, 1, 0], "p": [0.25, 0.75, 0.75, 0.75]})
        >>> found = jb.evaluate({"a": 0.5, "b": 0.5}, pd.concat([log] * 100), propensity="p")
        >>> round(found.value, 3), found.guarantee
        (0.667, 'proven')
    """
    if isinstance(target, str | int) and str(target).lower() != "uniform":
        target = {target: 1.0}
    risk, wanted = one_risk(delta), named_arms(target)
    if model is None and inference is not None:
        raise ValueError("inference is for a model; give one, or leave it out.")
    columns = feature_columns(features)
    source = open_table(
        table,
        [arm, reward, time, *propensity_columns(propensity), *columns],
        encoding,
        sheet,
        optional=[*HISTORY_COLUMNS, ["propensity"] * (propensity is None)],
    )
    log = read_logged(source, arm, reward, propensity, columns, time, decimal, date_order, wanted)
    y, chances = log.reward, target_chances(target, log.names, log.x, len(log.arm))
    weights = chances[np.arange(len(y)), log.arm] / log.propensity
    if not weights.any():
        shown = [log.names[own] for own in np.unique(log.arm)[:20]]
        raise ValueError(
            printable(f"The target never chooses the arm that was shown; check it against the log's arms, {shown}.")
        )
    estimates = {"ips": float(weights @ y / len(y)), "snips": float(weights @ y / weights.sum())}
    if model is not None:
        from ..inference.rows import Rows
        from .forecasts import forecasts  # they load JAX

        rows: Any = log.arm, log.x, y
        of_target, of_shown = forecasts(model, inference, seed, Rows(*rows), chances, source, log.rows).T
        estimates["dr"] = float(np.mean(of_target + weights * (y - of_shown)))
    intervals = {"proven": proven_interval(weights, y, risk)} if y.min() >= 0 and y.max() <= 1 else {}
    intervals["asymptotic"] = asymptotic_interval(weights, y, risk)
    effective = float(weights.sum() ** 2 / (weights @ weights))
    cautions = dict(_cautions(log, chances, weights, effective, risk))
    if cautions:
        warnings.warn(printable(" ".join(cautions)), ExperimentWarning, depth_of_caller())
    kind, ends = next(iter(intervals.items()))
    return Evaluation(
        list(estimates.values())[-1],
        *ends,
        *_guarantee(kind, any(kind in voided for voided in cautions.values())),
        estimates,
        intervals,
        effective,
        len(y),
        float(y.mean()),
        {} if log.history is None else log.history.left_out,
        risk,
        list(cautions),
    )


def _guarantee(kind: str, voided: bool) -> Guarantee:
    if voided:
        return Guarantee("heuristic", f"The log contradicts what the {kind} interval assumes; read the warnings.")
    if kind == "proven":
        return Guarantee(
            "proven",
            "The interval misses the value with a chance of at most delta, however the log adapted, if the "
            "propensities are right and no reward can be outside 0 to 1. If the rewards drift, the value is an average "
            "over the log.",
        )
    return Guarantee("asymptotic", "The interval holds in large samples, if the propensities stay away from 0.")


def _cautions(
    log: Logged, target: np.ndarray, weights: np.ndarray, effective: float, delta: float
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each with the intervals that it voids."""
    both, rough, count, size = ("proven", "asymptotic"), ("asymptotic",), len(weights), len(log.names)
    shown = np.arange(size) == log.arm[:, None] if log.every is None else None
    # Where only the shown arm's propensity is known, the others have at most what it leaves.
    most = log.every if shown is None else np.where(shown, log.propensity[:, None], 1 - log.propensity[:, None])
    assert most is not None
    rare = (target > _HEAVIEST * most) & (most < _SMALL / size)
    if len(never := np.flatnonzero(target.any(0) & (np.bincount(log.arm, minlength=size) == 0))):
        yield (
            f"The target plays {log.names[never[0]]!r}, which the log never shows, so the estimates are biased and "
            "only the proven interval holds; check the arm's name, or log with a Floored policy.",
            rough,
        )
    elif (closed := (target > 0) & (most == 0)).any():
        yield (
            f"In {closed.any(1).sum():,} rows the logger could not choose {log.names[closed.any(0).argmax()]!r}, which "
            "the target plays, so the estimates are biased and only the proven interval holds; use the rows from when "
            f"it had a chance. The last {closed.any(1)[::-1].argmax():,} rows are such.",
            rough,
        )
    elif rare.any():
        yield (
            f"The logged propensities fall toward 0, to {most[rare].min():.2g}, for arms that the target plays, so the "
            "estimates may be far off and only the proven interval holds; log with a Floored policy.",
            rough,
        )
    elif count >= _LEAST_EFFECTIVE and weights.mean() < 0.99 - _Z * weights.std() / count**0.5:
        yield (
            f"The weights have a mean of {weights.mean():.3g}, too far below 1 for chance, so the estimates are "
            "biased; check that the propensities are those of the arm that was shown, and that every arm that the "
            "target plays was on offer throughout.",
            rough,
        )
    if effective < _LEAST_EFFECTIVE:
        yield f"The effective sample size is only {effective:.3g}, so the estimates are rough; log more rows.", ()
    if weights.mean() > 1 and proven_interval(weights / 2, np.ones(count), delta / 50)[0] > 0.5:
        yield (
            f"The weights have a mean of {weights.mean():.3g}, too far above 1 for chance; check that the propensities "
            "are those of the arm that was shown.",
            both,
        )
    if log.history is not None and log.history.missing:
        yield (
            f"The history lacks {log.history.missing:,} decisions, so it may be a biased sample; give all of it.",
            both,
        )
    if log.history is None and (disorder(log.arm, log.reward) == "sorted" or _is_by_arm(log)):
        yield "The rows seem to be sorted by arm or by reward; order them by time, or name a time.", ("proven",)


def _is_by_arm(log: Logged) -> bool:
    """A log that has settled on one arm has long runs too, but its propensities then say so."""
    surprises = (1 - log.propensity[1:])[np.diff(log.arm) == 0].sum()
    return is_grouped(log.arm, np.bincount(log.arm)) and surprises > 30 + 3 * np.count_nonzero(np.diff(log.arm))
