"""The tail of a score, down to a rare event."""

import numpy as np
from matplotlib.figure import Figure

from kacflow.plots.figures import BLUE, new_figure


def plot_tail(
    level: np.ndarray, probability: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Figure:
    """An interval that starts at 0 runs to the edge."""
    figure = new_figure(7, 4.5)
    axes = figure.subplots()
    axes.plot(level, np.where(probability > 0, probability, np.nan), "o-", color=BLUE, lw=1, ms=3)
    ends = np.concatenate([probability, low, high])
    bottom = ends[ends > 0].min() / 10
    axes.vlines(level, np.maximum(low, bottom), high, color=BLUE, alpha=0.35, lw=5)
    axes.set(yscale="log", ylim=(bottom, 2), xlabel="score", ylabel="probability of reaching it")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(["estimate", "95% interval"], frameon=False, loc="lower left")
    return figure
