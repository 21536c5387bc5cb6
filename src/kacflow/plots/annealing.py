"""The course of an annealing run, and a tour."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from kacflow.plots.figures import BLUE, GREY, VERMILION, as_text, legend_above, new_figure

_MOST_LABELS, _MOST_DOTS = 60, 3000


def _draw_energy(axes: Any, step: Any, energy: Any, best_energy: Any, name: str) -> None:
    axes.plot(step, energy, color=BLUE, lw=1, label="current")
    axes.plot(step, best_energy, color=VERMILION, lw=1.4, label="best", drawstyle="steps-post")
    axes.set_ylabel(name)
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    axes.legend(frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def plot_annealing(
    step: Any, temperature: Any, energy: Any, best_energy: Any, acceptance: Any
) -> Figure:
    figure = new_figure(9, 6.5)
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    _draw_energy(top, step, energy, best_energy, "energy")
    is_positive = (temperature > 0) & np.isfinite(temperature)
    if is_positive.any():
        middle.semilogy(step, np.where(is_positive, temperature, np.nan), color=GREY, lw=1)
    bottom.plot(step, acceptance, color=GREY, lw=1)
    bottom.set_yscale("symlog", linthresh=1e-3, linscale=0.5)  # a cold chain's rate is 0
    bottom.set_ylim(-2e-4, 1.3)
    bottom.yaxis.set_major_formatter("{x:g}")
    for axes, name in (middle, "temperature"), (bottom, "acceptance rate"):
        axes.set_ylabel(name)
        axes.spines[["top", "right"]].set_visible(False)
    figure.align_ylabels()
    bottom.set_xlabel("step")
    return figure


def plot_tour(
    title: str,
    points: np.ndarray | None,
    labels: Sequence[Any],
    closed: bool,
    on_globe: bool,
    trace: tuple[Any, Any, Any] | None,
) -> Figure:
    """`points` are in the tour's order, as longitude and latitude if `on_globe`.

    The trace is steps, lengths and best lengths. Either it or the points may be None.
    """
    widths = [8] * (points is not None) + [4.5 if points is not None else 8] * (trace is not None)
    figure = new_figure(sum(widths), 6.5 if points is not None else 4.5)
    panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    if points is not None:
        _draw_tour(panels[0], points, labels, closed, on_globe)
    if trace is not None:
        _draw_energy(panels[-1], *trace, "length")
        panels[-1].set_xlabel("step")
        panels[-1].set_box_aspect(1 if points is not None else None)
    figure.suptitle(as_text(title), x=0.01, ha="left")
    return figure


def _draw_tour(
    axes: Any, points: np.ndarray, labels: Sequence[Any], closed: bool, on_globe: bool
) -> None:
    n, aspect = len(points), 1.0
    x, y = np.concatenate([points, points[: int(closed)]]).T
    line = {"color": BLUE, "lw": float(np.clip(45 / np.sqrt(n), 0.15, 1.5))}
    if on_globe:
        # The map's edge goes through the widest stretch of longitude with no city.
        east = np.sort(x % 360)
        west = east[(np.diff(east, append=east[0] + 360).argmax() + 1) % len(east)]
        x = (x - west) % 360 + (west + 180) % 360 - 180
        aspect = 1 / max(np.cos(np.radians((y.min() + y.max()) / 2)), 0.1)
    axes.set(xlabel="longitude" if on_globe else "x", ylabel="latitude" if on_globe else "y")
    path = np.unwrap(x, period=360) if on_globe else x
    for turn in np.unique(np.round((path - x) / 360)):
        axes.plot(path - 360 * turn, y, **line, scalex=not (path != x).any())
    axes.plot(x, y, "o", color=GREY, mew=0, ms=np.clip(70 / np.sqrt(n), 0, 5) * (n <= _MOST_DOTS))
    if (path != x).any():
        axes.set_xlim(x.min() - 5, x.max() + 5)
    axes.plot(x[:1], y[:1], "o", color=VERMILION, ms=7, label="start")
    legend_above(axes)
    for label, *place in zip(labels if n <= _MOST_LABELS else (), x, y, strict=False):
        shift = {"xytext": (4, 4), "textcoords": "offset points"}
        axes.annotate(as_text(label)[:30].rstrip("\\"), place, fontsize="small", **shift)
    axes.set_aspect(aspect, "box" if (path != x).any() else "datalim")
    axes.spines[["top", "right"]].set_visible(False)
