"""Rows that are not independent, because several of them are of one user."""

import re
from collections.abc import Iterable

import numpy as np

from .._tables.tables import Table
from .doubts import Doubt
from .experiment import Experiment

_PEOPLE = "user|usr|visitor|customer|cust|client|member|player|person|people|patient|subject|participant|respondent"
_PEOPLE += "|shopper|buyer|subscriber|student|household|cookie|email|unit"
_OTHER_UNITS = "account|device|session|browser|anonymous|anon|distinct|profile|contact|install|login"
_KEY = "(pseudo)?(id|uid|uuid|guid|key|hash|no|num|number|name|code|token|address)"
_NAMES_A_UNIT = re.compile(rf".*({_PEOPLE}|{_OTHER_UNITS}){_KEY}|{_PEOPLE}|session|account|u?u?id|guid|[cpv]id")
_NEGLIGIBLE = 1.05  # of the variance, even if a unit's rewards were all alike
_MANY = 20  # values, so that the column is no category such as "new" and "returning"
_Z = 4.0


def repeated_units(table: Table, experiments: Iterable[Experiment]) -> list[list[Doubt]]:
    """For each log, what the table's other columns show. The first that shows anything is named."""
    found: list[list[Doubt]] = [[] for _ in experiments]
    for column, ids in table.identifiers():
        for doubts, each in zip(found, experiments, strict=True):
            assert each.rows is not None and each.arm is not None and each.reward is not None
            if not doubts and len(known := np.flatnonzero(np.r_[ids, 0][np.minimum(each.rows, len(ids))])):
                arm, spreads = each.arm[known], np.sqrt(each.deviations / each.counts)
                scores = (each.reward[known] - each.means[arm]) / np.where(spreads > 0, spreads, 1)[arm]
                doubts += _doubts(column, ids[each.rows[known]], arm, scores, each.counts.sum())
    return found


def _doubts(column: str, ids: np.ndarray, arm: np.ndarray, scores: np.ndarray, num_rows: float) -> list[Doubt]:
    """A column marks units if its name says so; or if its values keep to one arm each, and share their luck."""
    unit = np.unique(ids, return_inverse=True)[1]
    sizes, shares = np.bincount(unit).astype(float), np.bincount(arm) / len(arm)
    pairs = sizes @ (sizes - 1) / 2
    if 1 + 2 * pairs / num_rows < _NEGLIGIBLE or len(sizes) <= len(shares):
        return []
    cells, together = np.unique(unit * len(shares) + arm, return_counts=True)
    parted = 1 - together @ (together - 1.0) / 2 / pairs  # of the pairs of one unit's rows, those in different arms
    nested = parted <= 0.2 * (1 - shares @ shares) and pairs >= 10
    if _NAMES_A_UNIT.fullmatch(re.sub(r"[\W_]", "", column.casefold())):
        if not nested and len(sizes) < _MANY:
            return []
    else:
        sums, squares, fourths = (np.bincount(unit, scores**power) for power in (1, 2, 4))
        # The sum over pairs of one unit's scores, against its own sd, which a few outliers widen.
        correlated = (sums @ sums - squares.sum()) / 2 > _Z * np.sqrt(max((squares @ squares - fourths.sum()) / 2, 0))
        if not (nested and correlated and len(sizes) >= 4 * len(shares) and len(ids) >= num_rows / 2):
            return []
    crossed = int(np.count_nonzero(np.bincount(cells // len(shares)) > 1))
    return [
        Doubt(
            f"{len(ids):,} rows have only {len(sizes):,} values of {column!r}"
            + f", of which {crossed:,} are in several arms" * (crossed > 0)
            + ". Repeated rows of one user are not independent, so the evidence may be overstated; give one row for "
            f"each {column!r}, with its total over a fixed window.",
            "The rows are not independent.",
        )
    ]
