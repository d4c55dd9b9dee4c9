"""Bernoulli arms from a table of counts."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from .sources import open_table
from .tables import TOTAL, Table


def read_success_rates(
    path: str | os.PathLike[str],
    successes: Sequence[str],
    trials: str,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
) -> np.ndarray:
    """Each row's sum of the `successes` columns, over its `trials` column."""
    columns = [*successes, trials]
    table = open_table(path, columns, encoding, narrow=False)
    counts = table.counts(columns, decimal)
    won, total = counts[:, :-1].sum(1), counts[:, -1]
    for row in np.flatnonzero((won > total) | (total == 0))[:1].tolist():
        if won[row] > total[row]:
            raise table.error(
                row, f"{won[row]:.0f} successes in {total[row]:.0f} trials is impossible; correct the row"
            )
        raise table.error(row, "an arm with no trials has no success rate; remove the row")
    others = table.other_cells()
    labels = [None if "" in cells and not TOTAL.search(" ".join(cells)) else " ".join(cells) for cells in others]
    refuse_totals(table, counts, range(len(counts)), labels)
    return won / total


def read_names(path: str | os.PathLike[str], column: str, beside: Sequence[str], encoding: str) -> list[str]:
    """A column of text, from the same rows as the counts in the columns `beside` it."""
    return open_table(path, [*beside, column], encoding).text(column)


def refuse_totals(table: Table, counts: np.ndarray, rows: Iterable[int], labels: Sequence[str | None]) -> None:
    """A row of totals would pass for one more arm. A label of None is an empty cell."""
    for row, label, is_total in zip(rows, labels, (2 * counts == counts.sum(0)).all(1), strict=True):
        if is_total and (len(counts) > 2 if label is None else TOTAL.search(label)):
            raise table.error(row, "the row is the total of the others, so it is not an arm; remove it")
