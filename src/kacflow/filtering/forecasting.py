"""Forecasts of states and observations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kacflow.engine.driver import Settings, Snapshot
from kacflow.filtering.clock import as_stamps
from kacflow.filtering.estimates import Estimates, observed_columns
from kacflow.filtering.layout import Task
from kacflow.filtering.problem import Problem
from kacflow.filtering.program import Program
from kacflow.filtering.reading import read_derived, read_simulated, read_state
from kacflow.filtering.series import Series
from kacflow.filtering.shapes import Shapes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_LEVELS = (0.025, 0.5, 0.975)
_KEPT = "names", "mean", "sd", "mean_se", "quantiles"


class Ahead(NamedTuple):
    """For each group of quantities: `names`, `mean`, `sd`, `quantiles` and perhaps `mean_se`."""

    state: dict[str, Any]
    observation: dict[str, Any] | None
    derived: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Forecast(Estimates):
    """The state at future rows, given all the data.

    Attributes
    ----------
    observation : Estimates or None
        Of the future observations, under the data's column names. None for a model that has only
        `log_observation`.
    """

    observation: Estimates | None
    past: Estimates
    past_data: Series

    def _groups(self) -> list[Estimates]:
        return ([self.observation] if self.observation else []) + super()._groups()

    def _is_internal(self, name: str) -> bool:
        return self.past._is_internal(name)

    def _last_value(self, one: Estimates) -> str:
        """Heavy tails can leave the mean and the deviation undefined."""
        if 0.5 not in one.quantiles:
            return super()._last_value(one)
        low, high, label = one.band()
        return f"{one.quantiles[0.5][-1]:.5g} (median; {label}: {low[-1]:.5g} to {high[-1]:.5g})"

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """The last rows of the data, then the forecast and its bands."""
        from kacflow.plots.series import Track, plot_tracks

        h, data = len(self.mean), self.past_data
        n = min(len(data.values), max(4 * h, 50))
        columns = observed_columns(data)
        predicted = (
            dict(zip(self.observation.names, columns, strict=True)) if self.observation else {}
        )
        tracks = []
        for one in self._chosen(names):
            name, (low, high, label) = one.names[0], one.band()
            before = np.full((3, n), np.nan)
            if name not in predicted:
                before[:] = [array[-n:] for array in _like_band(self.past[name], one)]
            # Heavy tails can leave the mean undefined, and never the median.
            line, low, high = np.hstack([before, [one.quantiles.get(0.5, one.mean), low, high]])
            tracks.append(Track(name, line, low, high, label, predicted.get(name)))
        observed = {
            name: np.append(column[-n:], np.full(h, np.nan)) for name, column in columns.items()
        }
        line_label = "mean, then median ahead" if 0.5 in self.quantiles else "mean"
        return plot_tracks(
            *self._axis(n),
            tracks,
            observed,
            line_label=line_label,
            last_known=n - 1,
        )

    def _axis(self, n: int) -> tuple[Any, str | None]:
        data = self.past_data
        end = data.first_row + len(data.values)
        if data.index is not None and getattr(data.index.dtype, "kind", "O") in "fiuM":
            earlier, later = as_stamps(data.index[-n:]), as_stamps(self.index)
            if earlier.dtype == later.dtype:
                return np.concatenate([earlier, later]), self.index_name
        return np.arange(end - n, end + len(self.mean)), "row"


def _like_band(past: Estimates, future: Estimates) -> list[np.ndarray]:
    """The past's mean, with the future's band; a normal one unless it has those quantiles."""
    levels = sorted(future.quantiles)
    if len(levels) < 2 or not 0 < levels[0] < levels[-1] < 1:
        return [past.mean, past.mean - 2 * past.sd, past.mean + 2 * past.sd]
    normal = {q: past.mean + NormalDist().inv_cdf(q) * past.sd for q in (levels[0], levels[-1])}
    return [past.mean, *(past.quantiles.get(level, edge) for level, edge in normal.items())]


def as_forecast(ahead: Ahead, future: Problem, past: Series, filtered: Estimates) -> Forecast:
    def fields(group: dict[str, Any]) -> dict[str, Any]:
        labels = {"index": future.series.index, "index_name": future.series.index_name}
        return {name: group[name] for name in _KEPT if name in group} | labels

    observation = None
    if ahead.observation:
        taken = {*ahead.state["names"], *(ahead.derived["names"] if ahead.derived else ())}
        own = past.names or ahead.observation["names"]
        names = tuple(f"observed_{name}" if name in taken else name for name in own)
        observation = Estimates(**fields(ahead.observation | {"names": names}))
    derived = Estimates(**fields(ahead.derived)) if ahead.derived else None
    return Forecast(
        **fields(ahead.state),
        observation=observation,
        derived=derived,
        past=filtered,
        past_data=past,
    )


def forecast_particles(
    future: Problem,
    shapes: Shapes,
    snapshot: Snapshot,
    settings: Settings,
    backend: str,
    trusted: bool = True,
) -> Ahead:
    """Move weighted particles on by the transition, with the random streams that they have."""
    task = Task(weighs=False, simulates=shapes.observation is not None)
    width = future.series.values.shape[1]
    program = Program(future.model, shapes, future.covariate_form, width, task, backend)
    engine = program.new_engine(len(snapshot.log_weights), settings, 0)
    engine.restore(snapshot._replace(states=snapshot.states[:, : shapes.state.size]))
    _, trace = program.run(engine, future.schedule, future.series, None, "Forecasting")
    if not trusted:
        trace.mean_se[:] = math.inf
    levels = settings.levels
    observation = read_simulated(program, trace, levels) if task.simulates else None
    return Ahead(
        read_state(program, trace, levels), observation, read_derived(program, trace, levels)
    )
