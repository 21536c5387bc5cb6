"""A model and a time series, checked against each other: what every filter starts from."""

import functools
import keyword
from collections import namedtuple
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from kacflow.arguments import check_choice
from kacflow.compiler.forms import Form
from kacflow.errors import InputError
from kacflow.filtering.clock import (
    INTERPOLATIONS,
    Clock,
    Covariates,
    Schedule,
    as_stamps,
    check_dt,
    check_order,
    check_unit,
    make_schedule,
)
from kacflow.filtering.model import Model, asks, asks_for_covariates, defines
from kacflow.filtering.series import Series, as_series, format_label, is_pandas

_MOST_SHARED_ROWS = 10**5


class Timing(TypedDict, total=False):
    """The options about time and covariates that every filter, smoother and simulation takes.

    Attributes
    ----------
    times : array, or the name of a column, or "index"
        When each row was observed, as numbers or dates. Without it there is one step a row.
    t0 : number or date
        When the state has its initial law. By default, at the first row.
    dt : float
        The longest step; each gap is cut into equal substeps. By default the model's `max_dt`.
    unit : str
        What dates are counted in, from "millisecond" to "year". By default the model's.
    covariates : array, DataFrame, dict, or names of columns
        What the model sees as `u`, one row for each observation or each of `covariate_times`.
    covariate_times : array or "index"
        The covariates' own grid.
    interpolation : "previous" or "linear"
        A covariate between two of its times. By default it keeps the earlier value.
    """

    times: Any
    t0: Any
    dt: float | None
    unit: str | None
    covariates: Any
    covariate_times: Any
    interpolation: str


class Problem(NamedTuple):
    model: Model
    series: Series
    stamps: np.ndarray | None  # the times as they were given
    clock: Clock
    covariates: Covariates | None
    schedule: Schedule

    @property
    def observed(self) -> np.ndarray:
        """Whether each row has any value."""
        return ~np.isnan(self.series.values).all(axis=1)  # type: ignore[no-any-return]

    @property
    def covariate_form(self) -> Form:
        if self.covariates is None:
            return Form(object)
        return covariate_form(self.covariates.names, self.covariates.values.shape[1])


@functools.cache
def covariate_form(names: tuple[str, ...], width: int) -> Form:
    """One covariate is a number. Several are a named tuple if they have names, or else an array."""
    if width == 1:
        return Form(float)
    usable = all(n.isidentifier() and not keyword.iskeyword(n) and n[0] != "_" for n in names)
    if names and usable and len(set(names)) == width:
        return Form(namedtuple("Covariates", names), parts=(Form(float),) * width, names=names)
    return Form(float, (width,))


def pose(model: Model, data: Any, timing: Timing) -> Problem:
    """Check the data and the options, and lay out the steps."""
    problem = lay_out(model, data, timing)
    if defines(model, "check_times"):
        model.check_times(problem.schedule.times)  # type: ignore[attr-defined]
    return problem


def lay_out(model: Model, data: Any, timing: Timing) -> Problem:
    """Without asking whether the times can tell the model's states apart."""
    if unknown := sorted(timing.keys() - Timing.__annotations__.keys()):
        raise InputError(f"There is no option {unknown[0]!r}.")
    data, times, covariates = _split_columns(data, timing.get("times"), timing.get("covariates"))
    series = as_series(data)
    n_rows, t0 = len(series.values), timing.get("t0")
    stamps = None if times is None else as_stamps(times)
    if stamps is not None:
        if stamps.shape != (n_rows,):
            raise InputError(f"There are {n_rows:,} rows, but times has the shape {stamps.shape}.")
        if series.index is None or _is_default(series.index):
            series = series._replace(
                index=stamps, index_name=getattr(times, "name", series.index_name)
            )
        check_order(stamps, series)
        _refuse_numbered_dates(stamps)
    first = None if t0 is None else as_stamps([t0], "t0")
    clock = clock_for(model, timing, stamps if first is None or stamps is None else first)
    is_plain = stamps is None and t0 is None and covariates is None and not clock.max_dt
    if is_plain and n_rows <= _MOST_SHARED_ROWS and not asks_for_covariates(model):
        return Problem(model, series, None, clock, None, _one_step_a_row(n_rows))
    row_times = np.arange(n_rows, dtype=float) if stamps is None else clock.read(stamps)
    start = row_times[0] if first is None else clock.read(first, "t0")[0]
    if not start <= row_times[0]:
        shown = format_label(row_times[0] if stamps is None else stamps[0])
        raise InputError(f"t0 = {t0} must not come after the first observation, at {shown}.")
    grid = _covariates(model, covariates, timing, clock, row_times, start)
    schedule = make_schedule(clock, start, row_times, grid)
    if stamps is None and t0 is None:
        schedule.spans[0] = 1.0
    problem = Problem(model, series, stamps, clock, grid, schedule)
    _check_first_span(problem)
    check_steps(problem)
    return problem


@functools.lru_cache(maxsize=4)
def _one_step_a_row(n_rows: int) -> Schedule:
    """Shared between calls, since laying it out takes as long as a small Kalman filter."""
    schedule = make_schedule(Clock(), 0.0, np.arange(n_rows, dtype=float), None)
    schedule.spans[0] = 1.0
    for array in schedule:
        array.flags.writeable = False
    return schedule


def clock_for(model: Model, timing: Timing, stamps: np.ndarray | None) -> Clock:
    """Dates count from the first of `stamps`."""
    origin = stamps[0] if stamps is not None and stamps.dtype.kind == "M" else None
    dt = timing.get("dt")
    unit = check_unit(timing.get("unit") or model.time_unit)
    return Clock(unit, origin, check_dt(model.max_dt if dt is None else dt))


def _is_default(index: Any) -> bool:
    """Row numbers, perhaps of a table that has since been filtered."""
    return is_pandas(index, "Index") and index.dtype.kind == "i" and index.name is None


def _split_columns(data: Any, times: Any, covariates: Any) -> tuple[Any, Any, Any]:
    """Take the times and the covariates out of a table, when they are given by name."""
    names = [covariates] if isinstance(covariates, str) else covariates
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        names = []
    columns = list(data) if is_pandas(data, "DataFrame") or isinstance(data, dict) else []
    if isinstance(times, str) and times not in columns and is_pandas(data, "Series", "DataFrame"):
        times = data.index if times in ("index", data.index.name) else times
    if times is None and is_pandas(data, "DataFrame"):
        data = _labelled_by_its_clock(data, names)
        columns = list(data)
    taken = [*names, *([times] if isinstance(times, str) else [])]
    for name in taken:
        if name not in columns:
            raise InputError(f"The data has no column {name!r}. Its columns are {columns}.")
    if not taken:
        return data, times, covariates
    times = data[times] if isinstance(times, str) else times
    covariates = {name: data[name] for name in names} if names else covariates
    rest = [name for name in columns if name not in taken]
    return {n: data[n] for n in rest} if isinstance(data, dict) else data[rest], times, covariates


def _labelled_by_its_clock(frame: Any, covariates: Sequence[str]) -> Any:
    """Dates cannot be observations. As on the command line, they then label the rows."""
    dated = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
    if len(dated) != 1 or frame.shape[1] == 1 or dated[0] in covariates:
        return frame
    labelled = frame.set_index(dated[0])
    if labelled.index.is_monotonic_increasing:
        return labelled
    raise InputError(f"The dates in {dated[0]!r} are not in order, or some are missing.")


def _refuse_numbered_dates(stamps: np.ndarray) -> None:
    if stamps.dtype.kind != "f" or len(stamps) < 3 or stamps[0] < 1e7:
        return
    from kacflow.io.dates import dates_in_numbers  # here, so that arrays need no file readers

    if dates_in_numbers(stamps) is not None:
        raise InputError(
            f"times look like dates written as numbers, such as {stamps[0]:.0f}, which jump at the "
            'end of each month. Convert them with pd.to_datetime(times, format="%Y%m%d"), or read '
            "the file with kac.read_table. If they are plain numbers, subtract the first."
        )


def _covariates(
    model: Model, data: Any, timing: Timing, clock: Clock, row_times: np.ndarray, start: float
) -> Covariates | None:
    owner, own_times = type(model).__name__, timing.get("covariate_times")
    if data is None and asks_for_covariates(model):
        raise InputError(f"{owner} asks for covariates `u`, but none were given.")
    if data is None:
        return None
    if not asks_for_covariates(model):
        raise InputError(f"Covariates were given, but no method of {owner} asks for `u`.")
    interpolation = timing.get("interpolation", "previous")
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    series = as_covariates(data)
    times = row_times
    if own_times is not None:
        own_times = series.index if isinstance(own_times, str) else own_times
        stamps = as_stamps(own_times, "covariate_times")
        times = clock.read(stamps, "covariate_times")
    if times.shape != (len(series.values),):
        raise InputError(
            f"There are {len(series.values):,} rows of covariates for {times.size:,} times. "
            "Give one for each observation, or give their own covariate_times."
        )
    if own_times is not None:
        check_order(stamps, series, "The covariates' times")
        if times[0] > start or (interpolation == "linear" and times[-1] < row_times[-1]):
            raise InputError(
                f"The covariates run from {format_label(stamps[0])} to {format_label(stamps[-1])}, "
                "which does not cover the series from its start."
            )
    return Covariates(times, series.values, series.names, interpolation, own_times is None)


def as_covariates(data: Any) -> Series:
    series = as_series(data, "The table of covariates")
    if (missing := np.isnan(series.values).any(axis=1)).any():
        raise InputError(f"A covariate is missing at {series.describe_row(missing.argmax())}.")
    return series


def _check_first_span(problem: Problem) -> None:
    model, schedule, owner = problem.model, problem.schedule, type(problem.model).__name__
    if schedule.spans[0] == 0 and problem.observed[0]:
        for name in "observation", "log_observation":
            if asks(model, name, "dt") and getattr(model, "observes_spans", True):
                raise InputError(
                    f"{owner}'s observations cover a span `dt`, so the first needs t0."
                )


def check_steps(problem: Problem, step: float | None = None) -> float | None:
    """A model that is blind to `dt` must get steps of one length, which is returned."""
    model, schedule, series = problem.model, problem.schedule, problem.series
    owner, moving = type(model).__name__, np.flatnonzero(schedule.n_moves)
    if asks(model, "transition", "dt") or not len(moving):
        return step
    steps = (schedule.times - schedule.starts)[moving] / schedule.n_moves[moving]
    step = problem.clock.max_dt or step or float(steps[0])
    if (uneven := np.abs(steps - step) > 1e-6 * step).any():
        row = moving[uneven.argmax()]
        raise InputError(
            f"{owner}.transition takes no `dt`, so its steps must all be {step:g} long, but there "
            f"is a gap of {schedule.spans[row]:g} before {series.describe_row(row)}. Give it a "
            "`dt` argument; or set dt to the length of its step; or leave the times out, for one "
            "step a row."
        )
    return step
