"""Where iterated filtering went from each start."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from kacflow.plots.densities import LAYER_COLORS
from kacflow.plots.figures import MOST_PANELS, as_text, new_figure, say_if_cut


def plot_iterations(names: Sequence[str], values: np.ndarray, log_likelihood: np.ndarray) -> Figure:
    """Arrays are by start and pass. The log-likelihood has no pass 0."""
    n = min(len(names), MOST_PANELS)
    figure = new_figure(8, 2.4 + 1.5 * n)
    panels, passes = figure.subplots(1 + n, sharex=True), np.arange(values.shape[1])
    for start, (own, logs) in enumerate(zip(values, log_likelihood, strict=True)):
        color = LAYER_COLORS[start % len(LAYER_COLORS)]
        for axes, line in zip(panels, [np.append(np.nan, logs), *own.T], strict=False):
            axes.plot(passes, line, ".-", color=color, lw=1, ms=3, label=f"start {start}")
    for axes, name in zip(panels, ["log-likelihood", *names], strict=False):
        axes.set_ylabel(as_text(name))
        axes.spines[["top", "right"]].set_visible(False)
        axes.ticklabel_format(useOffset=False)
    panels[-1].set_xlabel("pass")
    panels[-1].locator_params(axis="x", integer=True)
    if 1 < len(values) <= len(LAYER_COLORS):
        legend = panels[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    say_if_cut(figure, n, len(names), "parameters")
    figure.align_ylabels()
    return figure
