"""Quantities through time, one panel each, with the data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from kacflow.plots.figures import (
    BLUE,
    GREY,
    MOST_PANELS,
    VERMILION,
    TimeAxis,
    legend_above,
    named,
    new_figure,
    say_if_cut,
)

# For the columns of data in one panel.
_MARKS = {"marker": ".", "color": GREY}, {"marker": "x", "color": VERMILION}


class Track(NamedTuple):
    name: str
    line: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    band_label: str = ""
    predicts: str | None = None  # the observed column that this is a forecast of


def _misfit(line: np.ndarray, data: np.ndarray) -> float:
    """The mean square gap; infinite unless the line explains some of the data."""
    seen = np.isfinite(data) & np.isfinite(line)
    if seen.sum() < 3:
        return math.inf
    misfit = float(np.mean((data - line)[seen] ** 2))
    return misfit if misfit < 0.8 * np.var(data[seen]) else math.inf


def share_out(tracks: Sequence[Track], observed: Mapping[str, np.ndarray]) -> list[list[str]]:
    """For each quantity, the columns of data that belong in its panel.

    A column goes to the quantity that follows it best. Among many columns some resemble a quantity
    by chance, so it keeps only those that it follows about as well as its closest.
    """
    predicted = {track.predicts for track in tracks}
    suitors: list[dict[str, float]] = [{} for _ in tracks]
    for name, data in observed.items():
        misfit, i = min((_misfit(track.line, data), i) for i, track in enumerate(tracks))
        if misfit < math.inf:
            suitors[i][name] = misfit
    guests = []
    for track, misfits in zip(tracks, suitors, strict=True):
        closest = sorted(misfits, key=misfits.__getitem__)[: len(_MARKS)]
        close = [name for name in closest if misfits[name] <= 2 * misfits[closest[0]]]
        free = [name for name in close if name not in predicted]
        guests.append([track.predicts] if track.predicts else free)
    return guests


def draw_data(panel: Any, x: Any, observed: Mapping[str, np.ndarray], names: Sequence[str]) -> None:
    for name, mark in zip(names, _MARKS, strict=False):
        size = 5 if len(x) < 300 else 2
        panel.plot(x, observed[name], ls="", ms=size, label=f"observed {named(name)}", **mark)


def draw_track(panel: Any, x: Any, track: Track, label: str) -> None:
    # A line or a band through one point shows nothing, as in a forecast of one row.
    known = np.flatnonzero(np.isfinite(track.line))
    is_lone = len(known) == 1
    if track.low is not None and track.high is not None:
        band = {"color": BLUE, "alpha": 0.2, "label": track.band_label}
        if is_lone:
            panel.vlines(x[known], track.low[known], track.high[known], lw=8, **band)
        else:
            panel.fill_between(x, track.low, track.high, lw=0, **band)
    panel.plot(x, track.line, "o" if is_lone else "-", color=BLUE, lw=1.5, ms=4, label=label)


def plot_tracks(
    index: Any,
    index_name: str | None,
    tracks: Sequence[Track],
    observed: Mapping[str, np.ndarray],
    ess: np.ndarray | None = None,
    line_label: str = "mean",
    last_known: int | None = None,
) -> Figure:
    """Data shares the panel of the quantity that follows it, or else has its own if it has room."""
    shown = tracks[:MOST_PANELS]
    time = TimeAxis.of(index, index_name, len(shown[0].line))
    guests = share_out(shown, observed)
    housed = {name for names in guests for name in names}
    room = min(len(shown), MOST_PANELS - len(shown)) + 1
    if housed and len(observed) > MOST_PANELS:
        room = 0  # the other columns belong to quantities that are not shown
    apart = [name for name in observed if name not in housed][:room]
    n_panels = len(apart) + len(shown)
    heights = [max(3.6 / n_panels, 1.5)] * n_panels + [0.9] * (ess is not None)
    figure = new_figure(9, sum(heights) + 0.7)
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, name in zip(axes, apart, strict=False):
        draw_data(panel, time.x, observed, [name])
        panel.set_ylabel(named(name))
    for panel, track, names in zip(axes[len(apart) :], shown, guests, strict=False):
        draw_data(panel, time.x, observed, names)
        draw_track(panel, time.x, track, line_label)
        panel.set_ylabel(named(track.name))
        if track is shown[0] or names:
            legend_above(panel)
    if ess is not None:
        axes[-1].plot(time.x, ess, color=VERMILION, lw=1)
        axes[-1].set(ylabel="ESS", ylim=(0, None))
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        if last_known is not None:
            panel.axvline(time.x[last_known], color=GREY, lw=0.8, ls=":")
    time.label(axes[-1])
    say_if_cut(figure, len(shown), len(tracks), "quantities")
    figure.align_ylabels()
    return figure
