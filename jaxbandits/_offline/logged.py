"""Reading a log of decisions with their propensities."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.text import refusal, sorted_codes
from .._tables.history import FairDecisions, read_history, stored_arms, stored_chances
from .._tables.log import read_observations
from .._tables.propensities import check_every_arm, check_shown, columns_by_arm, plain_label, propensity_columns
from .._tables.tables import Table


class Logged(NamedTuple):
    """The rows, in order. `every` has all the arms' propensities, where they are known."""

    names: list[str]
    arm: np.ndarray
    reward: np.ndarray
    x: np.ndarray | None
    propensity: np.ndarray
    every: np.ndarray | None
    rows: np.ndarray
    history: FairDecisions | None


def usable_rows(table: Table, history: FairDecisions | None) -> np.ndarray | None:
    """None for all."""
    if history is not None and not len(history.rows):
        raise refusal(f"In {table.source}, the first decision has no reward yet, so none can be used; report it first.")
    return None if history is None else history.rows


def read_logged(
    table: Table,
    arm: str,
    reward: str,
    propensity: Any,
    features: Sequence[str],
    time: str | None,
    decimal: str | None,
    date_order: str | None,
    other_arms: list[str],
) -> Logged:
    """The arms are those that were shown, those that had a propensity, and the `other_arms`, in sorted order."""
    history = read_history(table, reward, decimal)
    log = read_observations(table, arm, reward, time, decimal, date_order, usable_rows(table, history))
    rows = log.rows
    if propensity is None:
        propensity = "propensity" if history is None else "probability"
        if propensity not in table.positions:
            raise refusal(
                f"{table.source} has no column 'propensity'; name the column with --propensity or propensity=."
            )
    stored = history is not None and propensity == "probability"
    known = list(propensity) if isinstance(propensity, Mapping) else stored_arms(table, rows[-1]) if stored else []
    unshown = {plain_label(name) for name in (*known, *other_arms)} - set(map(plain_label, log.names))
    names, places = sorted_codes([*log.names, *unshown])
    shown, columns = places[log.arm], propensity_columns(propensity)
    numbers = dict(zip(columns, table.numbers(columns, decimal, gaps=True)[rows].T, strict=True))
    if isinstance(propensity, Mapping):
        every: Any = np.stack([numbers[column] for column in columns_by_arm(propensity, names)], 1)
        chances = check_every_arm(table, every, shown, rows)[np.arange(len(rows)), shown]
    else:
        chances = check_shown(table, propensity, numbers[propensity], rows)
        every = stored_chances(table, rows, names) if stored else None
    x = read_features(table, features, decimal, rows, history) if features else None
    return Logged(names, shown, log.reward, x, chances, every, rows, history)


def read_features(
    table: Table, features: Sequence[str], decimal: str | None, rows: np.ndarray, history: FairDecisions | None
) -> np.ndarray:
    return _contexts(table, rows) if history and list(features) == ["x"] else table.numbers(features, decimal)[rows]


def _contexts(table: Table, rows: np.ndarray) -> np.ndarray:
    """Those of an agent's history."""
    cells = table.objects("x")
    try:
        found = np.array([json.loads(cells[row]) if isinstance(cells[row], str) else cells[row] for row in rows], float)
    except (ValueError, TypeError):
        found = np.zeros(0)
    if found.ndim != 2:
        raise refusal(
            "The history's x must be one context for each decision; give the features as columns of their own."
        )
    return found
