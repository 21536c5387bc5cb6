"""An adaptive filter at work: the signal, what was seen of it, and what was learnt."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kacflow.plots.figures import BLUE, GREY, VERMILION, TimeAxis, legend_above, new_figure
from kacflow.plots.series import Track

_MOST_ROWS = 200  # in which single steps of the signal can be told apart


def plot_adaptive(
    index: Any,
    index_name: str | None,
    estimate: Track,
    scaled_observations: np.ndarray,
    signal: np.ndarray | None,
    learnt: Mapping[str, np.ndarray],
) -> Figure:
    """The last rows of the signal above, and each parameter's estimates through all rows below."""
    time = TimeAxis.of(index, index_name, len(estimate.line))
    x, last = time.x, slice(-_MOST_ROWS, None)
    figure = new_figure(9, 5.5)
    panels = figure.subplot_mosaic([["signal"] * len(learnt), list(learnt)], height_ratios=[2, 1])
    top = panels["signal"]
    if estimate.low is not None and estimate.high is not None:
        band = x[last], estimate.low[last], estimate.high[last]
        top.fill_between(*band, color=BLUE, alpha=0.2, lw=0, label=estimate.band_label)
    top.plot(x[last], scaled_observations[last], ".", color=GREY, markersize=4, label="Y / c")
    if signal is not None:
        top.plot(x[last], signal[last], color=VERMILION, lw=1, label="signal X")
    top.plot(x[last], estimate.line[last], color=BLUE, lw=1.5, label="filter")
    top.set_ylabel("X")
    legend_above(top)
    for name, values in learnt.items():
        panels[name].plot(x, values, color=BLUE, lw=1.5)
        panels[name].set_ylabel(f"estimate of {name}")
    for panel in panels.values():
        panel.spines[["top", "right"]].set_visible(False)
        time.label(panel)
    if len(x) > _MOST_ROWS:
        top.set_xlabel(f"{top.get_xlabel()} (the last {_MOST_ROWS} rows)")
    return figure
