"""An agent's history as a log."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .propensities import plain_label
from .tables import PLACEHOLDERS, Table

# The columns by which a history is known, and one that a history from an older release lacks.
_COLUMNS = ("id", "probability", "exact", "decided", "rewarded")
HISTORY_COLUMNS = (_COLUMNS, (*_COLUMNS, "probabilities"))


class FairDecisions(NamedTuple):
    """The decisions of a history that are fair to analyse.

    Attributes:
        rows: Their places in the table, in the order in which they were made.
        left_out: How many rows are of a `"warm_start"`, and how many follow from the first `"unanswered"` decision on.
        estimated: Whether any of their probabilities is an estimate.
        random: Whether most were drawn at random. Those of a policy such as UCB give nothing to weigh by.
        missing: How many decisions before the last of them are not in the table.
    """

    rows: np.ndarray
    left_out: dict[str, int]
    estimated: bool
    random: bool
    missing: int


def is_history(table: Table) -> bool:
    return set(_COLUMNS) <= set(table.positions) and table.is_numeric("id")


def read_history(table: Table, reward: str, decimal: str | None, keep_warm_start: bool = False) -> FairDecisions | None:
    """None for any other table.

    Conversions are often reported at once and zeros much later, so the rewards that have arrived are a biased sample.
    Those before the first unanswered decision are not.
    """
    if not is_history(table):
        return None
    ids, chance = table.counts(["id"], decimal)[:, 0], table.numbers(["probability"], decimal, gaps=True)[:, 0]
    rows = np.argsort(ids, kind="stable")
    answered = (table.filled("rewarded") | table.filled(reward))[rows]
    rows = rows[: len(rows) if answered.all() else answered.argmin()]
    num_warm = 0 if keep_warm_start else int(np.isnan(np.r_[chance[rows], 0]).argmin())
    left_out, rows = {"warm_start": num_warm, "unanswered": len(ids) - len(rows)}, rows[num_warm:]
    estimated = (table.numbers(["exact"], decimal, gaps=True)[rows, 0] == 0).any()
    missing = int(np.maximum(np.diff(ids[rows]) - 1, 0).sum())
    return FairDecisions(
        rows, left_out, bool(estimated), bool(estimated or 2 * (chance[rows] < 1).sum() >= len(rows)), missing
    )


def stored_arms(table: Table, row: int) -> list[str]:
    """The arms that a row has a probability for, whether or not they were ever shown."""
    return (
        list(_chances_in(table, row, table.objects("probabilities")[row]) or ())
        if "probabilities" in table.positions
        else []
    )


def _chances_in(table: Table, row: int, cell: Any) -> dict[str, float] | None:
    if isinstance(cell, str) and cell not in PLACEHOLDERS:
        try:
            cell = dict(ast.literal_eval(cell))
        except (ValueError, TypeError, SyntaxError):
            raise table.error(row, "probabilities is no mapping of arms to numbers; export the history again") from None
    return {plain_label(name): chance for name, chance in cell.items()} if isinstance(cell, dict) else None


def stored_chances(table: Table, rows: np.ndarray, names: Sequence[str]) -> np.ndarray | None:
    """`[rows, arms]`: every arm's probability, where the history has them all. An arm that did not exist yet has 0."""
    if "probabilities" not in table.positions:
        return None
    found, cells = np.zeros((len(rows), len(names))), table.objects("probabilities")
    labels = list(map(plain_label, names))
    for place, row in enumerate(rows.tolist()):
        if (by_text := _chances_in(table, row, cells[row])) is None:
            return None
        found[place] = [by_text.get(name) or 0 for name in labels]
    return found
