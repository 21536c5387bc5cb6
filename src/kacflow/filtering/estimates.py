"""Means, spreads and quantiles through time: the style that every result shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.errors import InputError
from kacflow.filtering.series import Series

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOMENTS = ("mean", "sd", "mean_se", "predicted_mean", "predicted_sd")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimates:
    """The law of some quantities at each row.

    Each array has the shape (rows,) for a single number, and (rows, len(names)) otherwise.
    Angles are averaged on the circle.

    Attributes
    ----------
    names : tuple of str
        The fields of a named tuple, or `x`, `x[0]`, ...
    index : array, pandas index or None
        The rows' labels.
    mean, sd : ndarray
    mean_se : ndarray or None
        The Monte Carlo error of `mean`; None when it is exact.
    predicted_mean, predicted_sd : ndarray or None
        From a filter: the same before the row's observation.
    quantiles : dict from level to ndarray
    derived : Estimates or None
        Of the model's `derived` quantities.
    """

    names: tuple[str, ...]
    index: Any
    index_name: str | None = None
    mean: np.ndarray
    sd: np.ndarray
    mean_se: np.ndarray | None = None
    predicted_mean: np.ndarray | None = None
    predicted_sd: np.ndarray | None = None
    quantiles: dict[float, np.ndarray] = field(default_factory=dict)
    derived: "Estimates | None" = None

    def __getitem__(self, name: str) -> "Estimates":
        """One quantity, by name."""
        for group in self._groups():
            if name in group.names:
                return group._column(group.names.index(name))
        known = ", ".join(name for group in self._groups() for name in group.names)
        raise InputError(f"There is no quantity {name!r}. There are: {known}.")

    def _groups(self) -> list["Estimates"]:
        """These estimates, and any others that belong in the same table."""
        return [self] if self.derived is None else [self, self.derived]

    def _column(self, i: int) -> "Estimates":
        def pick(array: Any) -> Any:
            return None if array is None else array.reshape(len(array), -1)[:, i]

        return Estimates(
            names=self.names[i : i + 1],
            index=self.index,
            index_name=self.index_name,
            quantiles={level: pick(array) for level, array in self.quantiles.items()},
            **{name: pick(getattr(self, name)) for name in _MOMENTS},
        )

    def _quantities(self) -> list["Estimates"]:
        """Those that a table, a plot or a summary shows."""
        every = [group._column(i) for group in self._groups() for i in range(len(group.names))]
        return [one for one in every if not self._is_internal(one.names[0])] or every

    def _is_internal(self, name: str) -> bool:
        return False

    def _row_columns(self) -> dict[str, np.ndarray]:
        """Columns that describe a row and not a quantity."""
        return {}

    def columns(self) -> dict[str, np.ndarray]:
        """Everything that has one value a row. With several quantities, each names its columns."""
        quantities, table = self._quantities(), {}
        for one in quantities:
            prefix = f"{one.names[0]}_" if len(quantities) > 1 else ""
            arrays = {name: getattr(one, name) for name in _MOMENTS}
            arrays.update({f"q{level:g}": array for level, array in one.quantiles.items()})
            table.update({prefix + name: a for name, a in arrays.items() if a is not None})
        return table | self._row_columns()

    def to_pandas(self) -> "pd.DataFrame":
        """`columns` as a table, with the rows' labels."""
        return to_frame(self.columns(), self.index, self.index_name)

    def band(self) -> tuple[np.ndarray, np.ndarray, str]:
        """The outermost quantiles if there are two, or else two deviations; and what to call it."""
        if len(self.quantiles) < 2:
            return self.mean - 2 * self.sd, self.mean + 2 * self.sd, "mean ± 2 sd"
        low, high = min(self.quantiles), max(self.quantiles)
        return self.quantiles[low], self.quantiles[high], f"{100 * low:g}% to {100 * high:g}%"

    def _chosen(self, names: Sequence[str] | None) -> list["Estimates"]:
        if names is None:
            return self._quantities()
        return [self[name] for name in ([names] if isinstance(names, str) else names)]

    def _plot(self, names: Sequence[str] | None, data: Series | None, **options: Any) -> "Figure":
        from kacflow.plots.series import Track, plot_tracks

        tracks = [Track(one.names[0], one.mean, *one.band()) for one in self._chosen(names)]
        observed = {} if data is None else observed_columns(data)
        return plot_tracks(self.index, self.index_name, tracks, observed, **options)

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """Each quantity's mean and band through time; the first eight, unless `names` chooses."""
        return self._plot(names, None)

    def _last_value(self, one: "Estimates") -> str:
        return f"{one.mean[-1]:.5g} (sd {one.sd[-1]:.3g})"

    def _summary(self) -> list[str]:
        """Lines about the last row."""
        quantities = self._quantities()
        lines = [f"{one.names[0]} = {self._last_value(one)}" for one in quantities[:6]]
        return lines + [f"and {len(quantities) - 6} more"] * (len(quantities) > 6)

    def __repr__(self) -> str:
        head = f"{type(self).__name__} for {len(self.mean):,} rows; at the last:"
        return "\n  ".join([head, *self._summary()])


def observed_names(series: Series) -> tuple[str, ...]:
    width = series.values.shape[1]
    return series.names or (("y",) if width == 1 else tuple(f"y[{i}]" for i in range(width)))


def observed_columns(series: Series) -> dict[str, np.ndarray]:
    return dict(zip(observed_names(series), series.values.T, strict=True))


def to_frame(columns: dict[str, np.ndarray], index: Any, index_name: str | None) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(index, np.ndarray):
        index = pd.Index(index, name=index_name)
    return pd.DataFrame(columns, index=index)


def as_levels(quantiles: Any) -> tuple[float, ...]:
    if isinstance(quantiles, tuple) and not quantiles:
        return ()
    try:
        levels = tuple(dict.fromkeys(np.array(quantiles, float).ravel().tolist()))
    except (TypeError, ValueError):
        levels = (math.nan,)
    if not all(0 <= level <= 1 for level in levels):
        raise InputError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
    return levels
