"""Bernoulli arms from a table of counts."""

import os
from collections.abc import Sequence

import numpy as np

from .tables import TOTAL, Table, read_table


def read_success_rates(
    path: str | os.PathLike[str],
    successes: Sequence[str],
    trials: str,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
) -> np.ndarray:
    """Each row's sum of the `successes` columns, over its `trials` column."""
    columns = [*successes, trials]
    table = read_table(path, columns, encoding)
    counts = table.counts(columns, decimal)
    won, total = counts[:, :-1].sum(1), counts[:, -1]
    for row in np.flatnonzero((won > total) | (total == 0))[:1].tolist():
        if won[row] > total[row]:
            raise table.error(
                row, f"{won[row]:.0f} successes in {total[row]:.0f} trials is impossible; correct the row"
            )
        raise table.error(row, "an arm with no trials has no success rate; remove the row")
    _refuse_totals(table, counts)
    return won / total


def read_names(path: str | os.PathLike[str], column: str, beside: Sequence[str], encoding: str) -> list[str]:
    """A column of text, from the same rows as the counts in the columns `beside` it."""
    return read_table(path, [*beside, column], encoding).text(column)


def _refuse_totals(table: Table, counts: np.ndarray) -> None:
    """A row of totals would pass for one more arm."""
    for row in np.flatnonzero((2 * counts == counts.sum(0)).all(1)).tolist():
        labels = [cell for i, cell in enumerate(table.rows[row]) if i not in table.positions.values()]
        unnamed = len(counts) > 2 and "" in labels
        if unnamed or TOTAL.search(" ".join(labels)):
            raise table.error(row, "the row is the total of the others, so it is not an arm; remove it")
