"""Residuals through time, beside a histogram of PIT values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kacflow.plots.figures import (
    BLUE,
    GREY,
    TimeAxis,
    legend_above,
    named,
    new_figure,
    say_if_cut,
)

_MOST_ROWS = 4
_BINS = 10


def plot_checks(
    index: Any, index_name: str | None, names: Sequence[str], residuals: np.ndarray, pit: np.ndarray
) -> Figure:
    n = min(len(names), _MOST_ROWS)
    figure = new_figure(9, 0.9 + 2.2 * n)
    axes = figure.subplots(n, 2, squeeze=False, sharex="col", width_ratios=[3, 1])
    time = TimeAxis.of(index, index_name, residuals.shape[1])
    for (left, right), name, z, u in zip(axes, names, residuals, pit, strict=False):
        left.axhspan(-2, 2, color=BLUE, alpha=0.12, lw=0, label="where about 95% should fall")
        left.plot(time.x, z, ".", color=GREY, markersize=5 if len(z) < 300 else 2)
        left.set_ylabel(f"{named(name)}: residual (sd)")
        seen = u[~np.isnan(u)]
        # Where 95% of the bars fall when the values are uniform.
        expected = len(seen) / _BINS
        margin = 1.96 * np.sqrt(expected * (1 - 1 / _BINS))
        right.axhspan(max(expected - margin, 0), expected + margin, color=BLUE, alpha=0.12, lw=0)
        right.hist(seen, _BINS, range=(0, 1), histtype="step", color=GREY)
        right.set_ylabel("rows")
        right.locator_params(axis="y", integer=True)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    time.label(axes[-1, 0])
    legend_above(axes[0, 0])
    say_if_cut(figure, n, len(names), "columns")
    axes[-1, 1].set_xlabel("PIT")
    return figure
