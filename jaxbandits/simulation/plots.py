"""Regret plots, sized for one column of a paper."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._text import printable
from .intervals import mean_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Band = Literal["interval", "quantiles"]

# Okabe and Ito's colours, which colour-blind readers can tell apart; the dashes survive greyscale.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_SIZE = (4.8, 3.3)
_LABEL_WIDTH = 52


def plot_regret(
    curves: Mapping[str, tuple[np.ndarray, np.ndarray]],
    path: str | os.PathLike[str] | None,
    ax: Axes | None,
    log_time: bool,
    band: Band | None,
    title: str | None,
) -> Axes:
    """Draw each name's `(steps, regret[runs, C])`."""
    import matplotlib
    from matplotlib.ticker import StrMethodFormatter

    if band not in ("interval", "quantiles", None):
        raise ValueError(f'band is {band!r}, but it must be "interval", "quantiles" or None.')
    own_figure = ax is None
    ax = _new_axes(on_screen=path is None) if ax is None else ax
    lines, num_runs, horizon = [], 0, 1
    for steps, regret in curves.values():
        num_runs, horizon = len(regret), max(horizon, steps[-1])
        mean, _, low, high = mean_interval(regret, 0.95)
        if band == "quantiles":
            low, high = np.quantile(regret, [0.05, 0.95], axis=0)
        if not log_time:
            steps, mean, low, high = (np.r_[0, values] for values in (steps, mean, low, high))
        style = len(ax.lines)  # a second plot on the same axes goes on with new styles
        colour, dash = _COLOURS[style % len(_COLOURS)], _DASHES[style % len(_DASHES)]
        lines += ax.plot(steps, mean, color=colour, linestyle=dash, linewidth=1.5)
        if band is not None and num_runs > 1:
            wide = band == "quantiles"  # such bands overlap, so their edges tell them apart
            edge: Any = {"edgecolor": (colour, 0.7), "linestyle": dash, "linewidth": 0.5} if wide else {"linewidth": 0}
            ax.fill_between(steps, low, high, facecolor=(colour, 0.1 if wide else 0.22), **edge)
    for line, name in zip(lines, curves, strict=True):
        line.set_label(printable(name))

    if log_time:
        ax.set_xscale("log")
    elif 1000 <= horizon < 1e6:
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.margins(x=0)
    ax.autoscale()
    ax.set_ylim(bottom=0)
    ax.set(xlabel="Round", ylabel="Cumulative regret")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    shading = {"interval": ", 95% interval", "quantiles": ", middle 90% shaded", None: ""}[band]
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    labels = [textwrap.fill(str(line.get_label()), _LABEL_WIDTH) for line in named]
    # A large legend would hide the curves, so it goes above them, and the figure grows to hold it.
    above = own_figure and (len(labels) > 3 or max(map(len, labels)) > 24)
    place: dict[str, Any] = {"loc": "upper left" if log_time else "best"}
    figure: Any = ax.get_figure(root=True)
    if above:
        columns = 2 if max(map(len, labels)) <= 22 else 1
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0, "ncols": columns}
        height = 0.19 * (1.5 + math.ceil(sum(label.count("\n") + 1 for label in labels) / columns))
        figure.set_figheight(_SIZE[1] + height)
    legend = ax.legend(
        named,
        labels,
        title=f"Mean of {num_runs:,} runs{shading}" if num_runs > 1 else "One run",
        alignment="left",
        edgecolor="none",
        framealpha=0.9,
        fontsize=9,
        title_fontsize=8,
        **place,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    if title is not None:
        (figure.suptitle if above else ax.set_title)(printable(title), fontsize=10, parse_math=False, usetex=False)
    if path is not None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # journals refuse Type 3 fonts
            figure.savefig(path, dpi=300)
    return ax


def _new_axes(on_screen: bool) -> Axes:
    if on_screen:
        from matplotlib import pyplot

        return pyplot.figure(figsize=_SIZE, layout="constrained").add_subplot()
    from matplotlib.figure import Figure

    return Figure(figsize=_SIZE, layout="constrained").add_subplot()
