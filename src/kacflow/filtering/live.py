"""The running part of an online filter: one row at a time, each taken whole or not at all."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from kacflow.engine.accuracy import has_collapsed
from kacflow.engine.driver import Settings, Snapshot
from kacflow.engine.population import FAULTY, FINISHED
from kacflow.errors import InputError
from kacflow.filtering import identity
from kacflow.filtering.clock import as_stamps
from kacflow.filtering.continuing import End, continue_from, end_of
from kacflow.filtering.model import Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Timing
from kacflow.filtering.runs import extinction, warn_of_collapse
from kacflow.filtering.series import Series
from kacflow.filtering.shapes import match_observations
from kacflow.laws.streams import Seed

_RECENT = 32  # times kept, from which a forecast finds its step
_TRACED: tuple[str, ...] = (
    "log_increment",
    "ess",
    "log_variance",
    "log_skew",
    "lineages",
    "quantiles",
)
_TRACED += ("mean", "sd", "mean_se", "predicted_mean", "predicted_sd")


class Options(NamedTuple):
    settings: Settings
    guided: bool
    jitter: float
    sums: bool
    t0: Any
    dt: float | None
    unit: str | None
    interpolation: str
    backend: str


class Row(NamedTuple):
    series: Series
    stamps: np.ndarray | None
    covariates: Series | None


class Tally(NamedTuple):
    """All that changes outside the engine. An update replaces it in one assignment."""

    n_rows: int = 0
    time: float = 0.0
    log_likelihood: float = 0.0
    collapsed: bool = False
    stamps: tuple[Any, ...] = ()
    observation: Any = None


class Live:
    """An engine that has been set up from the first row, which tells the shapes of the rest."""

    def __init__(
        self, model: Model, first: Row, n_particles: int, seed: Seed, options: Options
    ) -> None:
        timing = Timing(
            times=first.stamps,
            t0=options.t0,
            dt=options.dt,
            unit=options.unit,
            covariates=first.covariates,
            interpolation=options.interpolation,
        )
        self._opening, self.program = prepare(
            model,
            first.series,
            timing,
            guided=options.guided,
            jitter=options.jitter,
            sums=options.sums,
            backend=options.backend,
        )
        self._first, self._end = first, end_of(self._opening)
        self.names, self.width = self._opening.series.names, first.series.values.shape[1]
        self.engine = self.program.new_engine(n_particles, options.settings, seed)
        self.tally = Tally()
        self.trace = self._spare_trace = self.engine.new_trace(self.program.task.steps_per_row)
        self._loaded_gap: float | None = None  # if the loaded row can serve again, for this gap

    def end(self) -> End:
        tally = self.tally
        stamps = np.array(tally.stamps) if tally.stamps else None
        return self._end._replace(n_rows=tally.n_rows, time=tally.time, stamps=stamps)

    def take(self, row: Row) -> None:
        problem, program = self._opening, self.program
        if self.tally.n_rows:
            series = self._in_order(row.series)
            series = match_observations(problem.model, program.shapes, series)
            problem = continue_from(self.end(), series, row.stamps, row.covariates)
        values, self._loaded_gap = problem.series.values, None
        end = end_of(problem, self._end.step)
        trace = program.load(self.engine, problem.schedule, values.copy())
        stamp = None if row.stamps is None else row.stamps[0]
        self._advance(trace, end.time, stamp, values[0], problem.series, end)
        if self.tally.n_rows > 1 and row.covariates is None and not np.isnan(values).any():
            self._loaded_gap = problem.schedule.spans[0]

    def _in_order(self, series: Series) -> Series:
        if series.names and self.names and series.names != self.names and self.width > 1:
            if sorted(series.names) != sorted(self.names):
                raise InputError(f"The observation must have {self.names}, not {series.names}.")
            order = [series.names.index(name) for name in self.names]
            return series._replace(values=series.values[:, order], names=self.names)
        if series.values.shape[1] != self.width:
            raise InputError(f"The observation must have {self.width} numbers, like the first.")
        return series

    def repeat(self, y: Any, time: Any) -> bool:
        """Take a row that differs from the one before only in its numbers, if this is one.

        Checking and laying out a row costs several times as much as moving 2,000 particles.
        """
        tally, inputs, stamp = self.tally, self.program.inputs, None
        if self._loaded_gap is None or (time is None) == bool(tally.stamps):
            return False
        now = tally.time + 1.0
        if time is not None:
            stamps = as_stamps([time], "time")
            stamp, now = stamps[0], float(self._end.clock.read(stamps)[0])
        numbers = (y,) if isinstance(y, float | int) else y
        if type(numbers) not in (tuple, list, np.ndarray) or now - tally.time != self._loaded_gap:
            return False
        if not self._are_plain(numbers):
            return False
        inputs.observations[:] = numbers
        inputs.starts[0], inputs.times[0] = tally.time, now
        self.engine.population.trace = self._spare_trace
        self._advance(self._spare_trace, now, stamp, inputs.observations.copy(), None, self._end)
        return True

    def _are_plain(self, numbers: Any) -> bool:
        try:
            finite = len(numbers) == self.width and all(map(math.isfinite, numbers))
        except TypeError:
            return False
        counts = self.program.shapes.counts
        return finite and not (counts and any(numbers[i] < 0 or numbers[i] % 1 for i in counts))

    def _advance(
        self, trace: Any, time: float, stamp: Any, y: np.ndarray, series: Series | None, end: End
    ) -> None:
        engine, before = self.engine, (self.tally, self.trace, self._spare_trace, self._end)
        tally = self.tally
        engine.mark()
        try:
            status = engine.run()
            if status != FINISHED:
                place = self._place(series, stamp)
                raise (
                    self.program.fault(engine, place)
                    if status == FAULTY
                    else extinction(place, engine.n_particles)
                )
            weighed = series is None or not np.isnan(y).all()
            ess = min(trace.ess.tolist()) if weighed else math.inf
            collapses = has_collapsed(ess, min(trace.lineages.tolist()))
            if collapses and not tally.collapsed:
                warn_of_collapse(self._place(series, stamp), engine.n_particles)
            total = tally.log_likelihood + sum(trace.log_increment.tolist())
            stamps = () if stamp is None else (*tally.stamps[1 - _RECENT :], stamp)
            self.trace, self._spare_trace, self._end = trace, self.trace, end
            self.tally = Tally(
                tally.n_rows + 1, time, total, tally.collapsed or collapses, stamps, y
            )
        except BaseException:
            engine.roll_back()
            self.tally, self.trace, self._spare_trace, self._end = before
            self._loaded_gap = None
            raise

    def _place(self, series: Series | None, stamp: Any) -> str:
        index = None if stamp is None else [stamp]
        return (
            series or Series(np.empty(0), index=index, first_row=self.tally.n_rows)
        ).describe_row(0)

    def export(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Facts for JSON, and arrays."""
        first, tally, covariates = self._first, self.tally, self._end.covariates
        facts = {
            "state": identity.describe_state(self.program.shapes.state),
            "names": first.series.names,
            "covariate_names": first.covariates and first.covariates.names,
            "n_rows": tally.n_rows,
            "collapsed": bool(tally.collapsed),
            "step": self._end.step,
        }
        arrays = {
            "first_observation": first.series.values,
            "first_time": first.stamps,
            "first_covariates": first.covariates and first.covariates.values,
            "last_observation": tally.observation,
            "last_covariates": covariates and covariates.values[-1:],
            "recent_times": np.array(tally.stamps),
            "t": tally.time,
            "log_likelihood": tally.log_likelihood,
            **self.engine.snapshot()._asdict(),
            **{f"last_row_{name}": getattr(self.trace, name) for name in _TRACED},
        }
        return facts, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def resumed(
        cls,
        model: Model,
        n_particles: int,
        options: Options,
        facts: dict[str, Any],
        arrays: dict[str, Any],
    ) -> Self:
        covariates = None
        if "first_covariates" in arrays:
            covariates = Series(arrays["first_covariates"], tuple(facts["covariate_names"]))
        series = Series(arrays["first_observation"], tuple(facts["names"]))
        live = cls(
            model, Row(series, arrays.get("first_time"), covariates), n_particles, 0, options
        )
        labels = [label for label, _ in facts["state"]]
        if labels != live.program.shapes.state.labels("x"):
            raise InputError(
                f"The checkpoint's state has {', '.join(labels)}, unlike this model's."
            )
        live.engine.restore(Snapshot(*(arrays[name][()] for name in Snapshot._fields)))
        for name in _TRACED:
            getattr(live.trace, name)[:] = arrays[f"last_row_{name}"]
        time, total = float(arrays["t"]), float(arrays["log_likelihood"])
        recent, y = tuple(arrays["recent_times"]), arrays["last_observation"]
        live.tally = Tally(facts["n_rows"], time, total, facts["collapsed"], recent, y)
        grid = live._end.covariates
        grid = grid and grid._replace(times=np.array([time]), values=arrays["last_covariates"])
        live._end = live._end._replace(covariates=grid, step=facts["step"])
        return live
