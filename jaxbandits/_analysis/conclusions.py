"""The verdicts of the mixture tests, with their guarantee and the doubts that the data raise."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.guarantee import Guarantee
from .._sequential.lift_tests import Bets, LiftTest
from .._tables.tables import Table
from . import spreads
from .arguments import Aim
from .choice import review_design
from .comparisons import Comparisons, Measures, measure
from .course import Look
from .doubts import Doubt, guarantee_given
from .experiment import Experiment
from .labels import stray_labels
from .lift_report import Crossing, Trail
from .periods import FADING
from .verdicts import rounded

_MOST_LAPSES = 3


def verdicts_from(ends: np.ndarray, aim: Aim) -> np.ndarray:
    low, high = np.moveaxis(np.sort(aim.sign * ends), -1, 0)
    return np.select([low > 0, low > -aim.margin, high < 0], ["better", "non-inferior", "worse"], "undecided")


def compare(
    experiments: list[Experiment], splits: list[Any], aim: Aim, delta: float, table: Table
) -> list[dict[str, Any]]:
    """The fields of each one's report. Comparisons that have the same test are measured together."""
    studies = [Comparisons(each, split, aim, delta) for each, split in zip(experiments, splits, strict=True)]
    alike: dict[tuple[LiftTest, float], list[tuple[Comparisons, int]]] = defaultdict(list)
    for study in studies:
        for rival, test in enumerate(study.tests):
            alike[test, study.threshold].append((study, rival))
    measures: dict[tuple[Comparisons, int], tuple[Any, ...]] = {}
    for (test, threshold), members in alike.items():
        totals = np.array([study.questions(rival) for study, rival in members])
        found = measure(test, threshold, totals, np.array([study.course.origin for study, _ in members]))
        measures |= dict(zip(members, zip(*found, strict=True), strict=True))
    return [
        _conclude(study, Measures(*map(np.array, zip(*own, strict=True))), delta, table)
        for study in studies
        for own in [[measures[study, rival] for rival in range(len(study.rivals))]]
    ]


def _conclude(study: Comparisons, found: Measures, delta: float, table: Table) -> dict[str, Any]:
    each, aim, course, reference, rivals = study.experiment, study.aim, study.course, study.reference, study.rivals
    verdicts, seen = verdicts_from(found.ends, aim), each.counts > 0
    if each.ratio is not None:
        seen &= np.bincount(each.arm, each.ratio[1], len(seen)) > 0  # type: ignore[arg-type]
    lift = np.where(seen[rivals] & seen[reference] & study.met(), found.lift, np.nan)
    gains, ends = np.insert(aim.sign * lift, reference, 0), np.insert(np.sort(aim.sign * found.ends), reference, 0, 0)
    winner, stop = _winner(study, verdicts, gains)
    leader = reference if aim.control is None else int(np.nanargmax(gains)) if winner is None else winner
    leads = np.where(np.arange(len(ends))[:, None] == leader, 0, ends[leader] - ends[:, ::-1])

    design = review_design(study.method, leader)
    crossings = {
        each.names[arm]: Crossing(str(verdict), int(course.observations(first.number)))
        for arm, first, verdict in zip(rivals, study.firsts, verdicts_from(found.first_ends, aim), strict=True)
        if first is not None and design.in_order and verdict != "undecided"
    }
    doubts = [*each.doubts, *design.doubts, *_doubts_of_data(study, found, verdicts, leader, seen)]
    doubts += list(_doubts_of_course(study, found, verdicts, crossings))[:_MOST_LAPSES]
    guarantee = guarantee_given(_guarantee(study), doubts, design.drifts)

    looks, evidence = course.grid, study.evidence_of_winner(study.totals)
    if stop is not None or (len(rivals) == 1 and study.firsts[0] is not None):
        extra = stop or study.firsts[0]
        assert extra is not None
        if extra.number not in looks and len(extra.totals) == len(rivals):
            place = np.searchsorted(looks, extra.number)
            looks = np.insert(looks, place, extra.number)
            evidence = np.insert(evidence, place, study.evidence_of_winner(extra.totals[None]))
    stop, has_course = stop if design.in_order else None, each.batches is None or each.times is not None
    growth = found.growth.max() if leader == reference else found.growth[rivals.index(leader)]
    growth = np.inf if leader == reference and aim.margin else growth  # a non-inferior arm never loses
    path = np.c_[course.observations(looks), evidence, np.full(len(looks), study.threshold)][1:]
    names = [each.names[arm] for arm in rivals]
    return {
        "names": each.names,
        "counts": each.counts.astype(int),
        "means": np.where(seen, each.means, np.nan),
        "winner": None if winner is None else each.names[winner],
        "leader": each.names[leader],
        "lead_low": leads[:, 0],
        "lead_high": leads[:, 1],
        "stopped_at": None if stop is None or not has_course else int(course.observations(stop.number)),
        "stopped_row": None
        if stop is None or not has_course or each.summed
        else table.place(each.last_row_at(course.stops[stop.number] - 1)),
        "more_needed": 0 if winner is not None else rounded((growth - 1) * max(each.counts.sum(), 1)),
        "delta": delta,
        "test": study.method.test.name,
        "guarantee": guarantee.kind,
        "guarantee_note": guarantee.note,
        "evidence": float(evidence[-1]),
        "threshold": float(study.threshold),
        "path": path if has_course else path[:0],
        "warnings": [doubt.warning for doubt in doubts],
        "control": None if aim.control is None else each.names[reference],
        "lower_is_better": aim.lower_is_better,
        "margin": aim.margin,
        "leads": gains[leader] - gains,
        "crossings": crossings if has_course else {},
        "left_out": dict(each.left_out),
        "unit": each.unit,
        "_is_ratio": each.ratio is not None,
        "_lifts": dict(
            zip(names, zip(lift, *found.ends.T, *found.relative.T, verdicts.tolist(), strict=True), strict=True)
        ),
        "_trail": Trail(course.observations(course.grid), study.totals, study.tests, course.origin),
    }


def _winner(study: Comparisons, verdicts: np.ndarray, gains: np.ndarray) -> tuple[int | None, Look | None]:
    """With the first look at which it had won."""
    if (verdicts == "worse").all():
        winner, rivals, verdict = study.reference, list(range(len(verdicts))), "worse"
    elif study.aim.control is not None and (better := verdicts == "better").any():
        best = int(np.where(better, gains[study.rivals], -np.inf).argmax())
        winner, rivals, verdict = study.rivals[best], [best], "better"
    else:
        return None, None
    return winner, study.first_look(rivals, verdict)


def _guarantee(study: Comparisons) -> Guarantee:
    each, method = study.experiment, study.method
    kind, note = method.test.guarantee()
    if method.chances is not None and method.chances.observed:
        kind = "asymptotic"
        note = (
            "Each period's observed shares stand in for the propensities, so it errs at most delta only in large "
            "samples, if the split was constant within each period. The lift is an average over the periods."
        )
    elif method.chances is not None and each.estimated and method.split is None:
        kind = "asymptotic"
        note = (
            "The agent estimated its probabilities, so it errs at most delta only as far as those are accurate. The "
            "lift is an average over the log."
        )
    elif study.course.guessed_order:
        kind = "asymptotic"
        note = (
            "The propensities change among rows that share a time, whose order is unknown, so it errs at most delta "
            "only in large samples. The lift is an average over the log."
        )
    if each.summed:
        kind, note = "asymptotic", f"{note} Each unit's rows were summed, which assumes that all had the same window."
    return Guarantee(kind, note)


def _doubts_of_data(
    study: Comparisons, found: Measures, verdicts: np.ndarray, leader: int, seen: np.ndarray
) -> Iterator[Doubt]:
    each, aim, reference = study.experiment, study.aim, study.reference
    if study.method.split is None and not each.left_out:
        yield from stray_labels(each)
    yield from spreads.doubts_of_constancy(each, reference, None, study.method.test.estimates_variances)
    # Each interval as its distance from the boundary that decides its verdict.
    side = np.where(verdicts == "non-inferior", aim.sign, np.where(found.lift < 0, -1, 1))[:, None]
    ends, wary = (
        np.insert(np.sort(side * own) + aim.margin * (verdicts == "non-inferior")[:, None], reference, 0, 0).T
        for own in (found.ends, found.wary_ends)
    )
    yield from spreads.doubts_of_thinness(each, reference, (verdicts != "undecided").any(), ends, wary, study.telling)
    yield from spreads.doubts_of_rounding(each, reference, ends)
    for arm in np.flatnonzero(~seen & (each.counts > 0))[:1]:
        yield Doubt(f"The denominator adds up to 0 for {each.names[arm]!r}, so it has no ratio yet; wait for more.")
    for arm in [
        arm for arm, met in zip(study.rivals, study.met(), strict=True) if seen[[arm, reference]].all() and not met
    ][:1]:
        yield Doubt(
            f"{each.names[arm]!r} never ran beside {each.names[reference]!r}, so under drift they cannot be compared; "
            "give them some traffic at the same time."
        )
    has_relative = not isinstance(study.method.test, Bets)
    if aim.control is not None and has_relative and seen[reference] and each.means[reference] <= 0:
        yield Doubt(
            f"The control {each.names[reference]!r} has a mean of {each.means[reference]:g}, and a relative lift needs "
            "one above zero, so the relative columns are NaN; read the absolute lift."
        )


def _doubts_of_course(
    study: Comparisons, found: Measures, verdicts: np.ndarray, crossings: dict[str, Crossing]
) -> Iterator[Doubt]:
    each, aim = study.experiment, study.aim
    other = each.names[study.reference]
    for rival, name in enumerate(each.names[arm] for arm in study.rivals):
        if name not in crossings:
            continue
        (then, count), first, now = crossings[name], found.first_ends[rival], found.ends[rival]
        holds = {"better": verdicts[rival] == "better", "worse": (aim.sign * now).max() < 0}
        if max(first[0], now[0]) > min(first[1], now[1]):
            yield Doubt(
                f"The lift drifts: that of {name!r} over {other!r} was from {first[0]:.3g} to {first[1]:.3g} after "
                f"{count:,} observations, and is now from {now[0]:.3g} to {now[1]:.3g}. The report is on the average, "
                "which may not last." + " The earlier units may only have had longer to add up." * each.summed,
                None if study.method.chances is not None or each.summed else FADING,
            )
        if not holds.get(then, verdicts[rival] in ("better", "non-inferior")):
            yield Doubt(
                f"After {count:,} observations {name!r} was {then} {'to' if then == 'non-inferior' else 'than'} "
                f"{other!r}, but the later ones no longer support that verdict, so it has lapsed and is withdrawn."
            )
