"""The regret plot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._core.text import printable
from ..bounds.regret import asymptote
from ..envs.base import Env
from .figures import Destination, axes_for, finish, style_of
from .intervals import mean_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Band = Literal["interval", "quantiles"]


def plot_regret(
    curves: Mapping[str, tuple[np.ndarray, np.ndarray]],
    path: Destination,
    ax: Axes | None,
    log_time: bool,
    band: Band | None,
    title: str | None,
    bound: Env | None,
    discount: float,
) -> Axes:
    """Draw each name's `(steps, regret[runs, C])`."""
    from matplotlib.ticker import StrMethodFormatter

    if band not in ("interval", "quantiles", None):
        raise ValueError(f'band is {band!r}, but it must be "interval", "quantiles" or None.')
    if bound is not None and discount < 1:
        raise ValueError("The lower bounds are for regret with no discount; leave the bound out.")
    limit = None if bound is None else asymptote(bound)
    own_figure, ax = ax is None, axes_for(path, ax)
    lines, num_runs, horizon = [], 0, 1
    for steps, regret in curves.values():
        num_runs, horizon = len(regret), max(horizon, steps[-1])
        mean, _, low, high = mean_interval(regret, 0.95)
        if band == "quantiles":
            low, high = np.quantile(regret, [0.05, 0.95], axis=0)
        if not log_time:
            steps, mean, low, high = (np.r_[0, values] for values in (steps, mean, low, high))
        colour, dash = style_of(len(ax.lines))  # a second plot on the same axes goes on with new styles
        lines += ax.plot(steps, mean, color=colour, linestyle=dash, linewidth=1.5)
        if band is not None and num_runs > 1:
            wide = band == "quantiles"  # such bands overlap, so their edges tell them apart
            edge: Any = {"edgecolor": (colour, 0.7), "linestyle": dash, "linewidth": 0.5} if wide else {"linewidth": 0}
            ax.fill_between(steps, low, high, facecolor=(colour, 0.1 if wide else 0.22), **edge)
    for line, name in zip(lines, curves, strict=True):
        line.set_label(printable(name))

    if limit is not None:
        rounds = np.geomspace(1, horizon, 400)
        ax.plot(rounds, limit.constant * np.log(rounds) ** limit.power, color="0.45", linewidth=0.9, label=limit.name)
    if log_time:
        ax.set_xscale("log")
    elif 1000 <= horizon < 1e6:
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.margins(x=0)
    ax.autoscale()
    ax.set_ylim(bottom=0)
    ax.set(xlabel="Round", ylabel="Cumulative regret" if discount == 1 else f"Regret, discounted by {discount:.10g}")
    shading = {"interval": ", 95% interval", "quantiles": ", middle 90% shaded", None: ""}[band]
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    heading = f"Mean of {num_runs:,} runs{shading}" if num_runs > 1 else "One run"
    return finish(ax, named, heading, title, path, own_figure=own_figure, loc="upper left" if log_time else "best")
