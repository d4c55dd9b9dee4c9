"""The picture of one run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.text import printable
from .figures import HEIGHT, NUM_COLOURS, PLAIN, WIDTH, Destination, new_figure, style_of, styled, write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_traces(traces: Sequence[Any], path: Destination, names: Sequence[Any] | None, log_time: bool) -> Figure:
    """A column for each `Trace`."""
    from matplotlib.lines import Line2D

    num_arms = traces[0].pulls.shape[1]
    if names is not None and len(names) != num_arms:
        raise ValueError(f"There are {len(names)} names for {num_arms} arms; give one for each.")
    arms = np.sort(np.argsort(-sum(trace.pulls[-1] for trace in traces), kind="stable")[:NUM_COLOURS])
    figure = new_figure(path, (max(3.4 * len(traces), WIDTH), 2 * HEIGHT))
    panels = figure.subplots(3, len(traces), sharex=True, squeeze=False, height_ratios=[3, 3, 2])
    for trace, column in zip(traces, panels.T, strict=True):
        _draw(trace, arms, [styled(ax) for ax in column], log_time)
    labels = [f"Arm {arm}" if names is None else printable(str(names[arm]))[:30] for arm in arms]
    handles = [Line2D([], [], color=style_of(i)[0], linewidth=2.5) for i in range(len(arms))]
    handles.append(Line2D([], [], color="0.3", linestyle=":", linewidth=1))
    heading = None if len(arms) == num_arms else f"The {len(arms)} most pulled of {num_arms:,} arms"
    look: dict[str, Any] = {"edgecolor": "none", "fontsize": 9, "title_fontsize": 8}
    columns = 4 if max(map(len, labels)) <= 10 else 2 * len(traces)
    legend = figure.legend(
        handles, [*labels, "True mean"], title=heading, loc="outside upper center", ncols=columns, **look
    )
    for text in legend.get_texts():
        text.set(**PLAIN)
    write(figure, path)
    return figure


def _draw(trace: Any, arms: np.ndarray, panels: list[Any], log_time: bool) -> None:
    (beliefs, indices, pulls), steps = panels, trace.steps
    for i, arm in enumerate(arms):
        colour, played = style_of(i)[0], trace.arm == arm
        beliefs.fill_between(steps, trace.low[:, arm], trace.high[:, arm], facecolor=(colour, 0.18), linewidth=0)
        beliefs.plot(steps, trace.estimate[:, arm], color=colour, linewidth=1.2)
        beliefs.plot(steps, trace.means[:, arm], color=colour, linestyle=":", linewidth=1)
        indices.plot(steps, trace.index[:, arm], color=colour, linewidth=0.6, alpha=0.6)
        indices.plot(steps[played], trace.index[played, arm], ".", color=colour, markersize=2.5, zorder=3)
        pulls.plot(steps, trace.pulls[:, arm], color=colour, linewidth=1.5)
    beliefs.set_title(printable(trace.name), fontsize=10, **PLAIN)
    beliefs.set_ylabel(f"Mean, with\n{trace.interval}", fontsize=9)
    indices.set_ylabel("Index\n(a dot where played)", fontsize=9)
    pulls.set_ylabel("Pulls", fontsize=9)
    pulls.set(xlabel="Round", xscale="log" if log_time else "linear", ylim=(0, None))
    for ax in panels:
        ax.margins(x=0)
    # The first rounds' values can be huge, and would flatten the rest.
    late = steps >= (min(2 * trace.pulls.shape[1], steps[-1]) if log_time else steps[-1] / 20)
    _fit(beliefs, np.array([part[late][:, arms] for part in (trace.low, trace.high, trace.estimate, trace.means)]))
    _fit(indices, trace.index[late][:, arms])


def _fit(ax: Any, values: np.ndarray) -> None:
    if len(finite := values[np.isfinite(values)]) and (margin := 0.08 * np.ptp(finite)) > 0:
        ax.set_ylim(finite.min() - margin, finite.max() + margin)
