"""What all the pictures share: colours, figures, text and the axis of time."""

import sys
from typing import Any, NamedTuple

import matplotlib.dates
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# From Okabe and Ito's palette, which survives colour blindness.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#444444"
MOST_PANELS = 8


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot shows if it is in use, and that otherwise needs no screen."""
    if "matplotlib.pyplot" in sys.modules or "IPython" in sys.modules or hasattr(sys, "ps1"):
        from matplotlib import pyplot

        return pyplot.figure(figsize=(width, height), layout="constrained")
    return Figure(figsize=(width, height), layout="constrained")


def as_text(name: Any) -> str:
    """A user's name, which Matplotlib must not read as a formula."""
    return str(name).replace("$", r"\$")


def named(column: str) -> str:
    """A file with no header has columns 1, 2, ..., and a bare number is no label."""
    return f"column {column}" if column.isdecimal() and len(column) < 3 else as_text(column)


def say_if_cut(figure: Figure, n_shown: int, n_all: int, what: str) -> None:
    if n_all > n_shown:
        figure.suptitle(f"The first {n_shown} of {n_all:,} {what}", x=0.01, ha="left")


def legend_above(panel: Any) -> None:
    panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderaxespad=0)


class TimeAxis(NamedTuple):
    x: Any
    name: str

    @classmethod
    def of(cls, index: Any, name: str | None, size: int) -> "TimeAxis":
        """Labels that are neither numbers nor dates give way to the rows' numbers."""
        if hasattr(index, "to_timestamp"):
            index = index.to_timestamp()
        elif index is not None and index.dtype.kind in "OU":
            index = _as_dates(index)
        if index is None or index.dtype.kind not in "fiuM":
            return cls(np.arange(size), "row")
        return cls(index, name or ("date" if index.dtype.kind == "M" else "time"))

    def label(self, panel: Any, most_ticks: int | None = None) -> None:
        if self.x.dtype.kind == "M":
            dates: Any = matplotlib.dates
            zone, fewest = getattr(self.x, "tz", None), 2 if most_ticks else 5
            locator = dates.AutoDateLocator(zone, minticks=fewest, maxticks=most_ticks)
            panel.xaxis.set_major_locator(locator)
            panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
        elif np.all(self.x % 1 == 0):
            whole = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
            panel.xaxis.set_major_locator(whole)
            panel.ticklabel_format(axis="x", useOffset=False)
        panel.set_xlabel(as_text(self.name))


def _as_dates(labels: Any) -> Any:
    """Date objects, or ISO dates that were left as text. None for anything else."""
    import pandas as pd

    try:
        return pd.DatetimeIndex(pd.to_datetime(list(map(str, labels)), format="ISO8601"))
    except ValueError:
        return None
