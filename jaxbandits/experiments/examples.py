"""The files behind the environments that are made from data: a log, labelled rows, and pay-offs."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from .tables import read_bare_table, read_table

Path = str | os.PathLike[str]


def read_log(path: Path, arm: str, reward: str, encoding: str, decimal: str | None) -> tuple[list[str], np.ndarray]:
    """Each row's arm and reward."""
    table = read_table(path, [arm, reward], encoding)
    return table.names(arm), table.numbers([reward], decimal)[:, 0]


def read_examples(path: Path, label: str, header: bool, encoding: str, decimal: str | None) -> tuple[Any, list[str]]:
    """A DataFrame of every other column, and the labels."""
    import pandas as pd

    table = read_table(path, [label], encoding) if header else read_bare_table(path, [label], encoding)
    table, others = table.with_other_columns()
    numeric = [column for column in others if table.is_numeric(column)]
    columns: dict[str, Any] = {column: table.text(column) for column in others}
    if numeric:
        columns |= dict(zip(numeric, table.numbers(numeric, decimal).T, strict=True))
    if not columns:
        raise ValueError(f"{table.source} has no column but {label!r}; give it columns of features too.")
    return pd.DataFrame(columns), table.names(label)


def read_payoffs(path: Path, labels: Sequence[str], encoding: str, decimal: str | None) -> dict[str, Any]:
    """From the columns label, action and reward. Rows with the same label and action are equally likely."""
    table, spelling = read_table(path, ["label", "action", "reward"], encoding), {x.casefold(): x for x in set(labels)}
    rewards = table.numbers(["reward"], decimal)[:, 0]
    payoffs: dict[str, dict[str, list[float]]] = {}
    for label, action, reward in zip(table.names("label"), table.names("action"), rewards, strict=True):
        payoffs.setdefault(spelling.get(label.casefold(), label), {}).setdefault(action, []).append(reward)
    return payoffs
