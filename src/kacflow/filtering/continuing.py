"""More rows after the end of a series: the future of a forecast, or the next row of a stream."""

from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_count, check_memory
from kacflow.errors import InputError
from kacflow.filtering.clock import Clock, Covariates, as_stamps, check_order, make_schedule
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Problem, as_covariates, check_steps
from kacflow.filtering.series import Series, format_label, is_pandas

_DAY = np.timedelta64(1, "D")

_ROW_BYTES = 120  # of the clock and the labels


class End(NamedTuple):
    """Where a series stopped."""

    model: Model
    clock: Clock
    n_rows: int
    time: float
    stamps: np.ndarray | None  # the latest ones at least, if the rows have times
    covariates: Covariates | None
    step: float | None  # of a model that is blind to `dt`, once it has moved


def end_of(problem: Problem, step: float | None = None) -> End:
    series = problem.series
    n_rows, time = series.first_row + len(series.values), float(problem.schedule.times[-1])
    step = check_steps(problem, step)
    return End(problem.model, problem.clock, n_rows, time, problem.stamps, problem.covariates, step)


def continue_from(end: End, series: Series, stamps: np.ndarray | None, covariates: Any) -> Problem:
    """The steps that a single batch would have taken for these rows."""
    n_rows, series = len(series.values), series._replace(first_row=end.n_rows)
    if (stamps is None) != (end.stamps is None):
        had = (
            "no times, so these can have none"
            if end.stamps is None
            else "times, so these need them"
        )
        raise InputError(f"The earlier rows had {had}.")
    if stamps is None or end.stamps is None:
        times = end.time + np.arange(1.0, n_rows + 1)
    else:
        check_order(stamps, series)
        times = end.clock.read(stamps)
        if times[0] < end.time:
            raise InputError(
                f"The times go backwards at {series.describe_row(0)}: "
                f"{format_label(stamps[0])} follows {format_label(end.stamps[-1])}."
            )
    grid = _continued_covariates(end, times, covariates)
    schedule = make_schedule(end.clock, end.time, times, grid)
    problem = Problem(end.model, series, stamps, end.clock, grid, schedule)
    check_steps(problem, end.step)
    return problem


def _continued_covariates(end: End, times: np.ndarray, data: Any) -> Covariates | None:
    old, owner = end.covariates, type(end.model).__name__
    if old is None:
        if data is not None:
            raise InputError(f"Covariates were given, but no method of {owner} asks for `u`.")
        return None
    if data is None:
        if old.by_row or old.times[-1] < times[-1]:
            raise InputError(f"{owner} needs `covariates` for the new rows.")
        return old
    new = as_covariates(data)
    values, width = new.values, old.values.shape[1]
    if new.names and old.names and (width > 1 or len(new.names) > 1):
        if absent := [name for name in old.names if name not in new.names]:
            raise InputError(f"The new covariates lack {', '.join(absent)}.")
        values = values[:, [new.names.index(name) for name in old.names]]
    if values.shape != (len(times), width):
        raise InputError(
            f"The new covariates must have the shape {len(times), width}, not {values.shape}."
        )
    now = np.array([end.time])
    last = old.values[-1:] if old.by_row else old.at(now)
    return old._replace(
        times=np.concatenate([now, times]), values=np.vstack([last, values]), by_row=True
    )


def check_horizon(h: Any, row_bytes: int = 100) -> int:
    n_rows = check_count("h", h)
    check_memory((_ROW_BYTES + row_bytes) * n_rows, f"A forecast of {n_rows:,} rows")
    return n_rows


def future_problem(
    end: End, past: Series, h: int | None, times: Any, covariates: Any, row_bytes: int = 100
) -> Problem:
    """Missing rows after the end. Their forecast will take `row_bytes` each."""
    if (h is None) == (times is None):
        raise InputError("Give either the number of rows to forecast or their times.")
    h = check_horizon(h if times is None else np.size(times), row_bytes)
    if times is None:
        stamps = None if end.stamps is None else _next_stamps(end.stamps, h)
        if stamps is None and end.stamps is not None:
            raise InputError("The series has no step to go on by. Give the forecast's times.")
        index = _next_labels(past.index, h, stamps)
    else:
        stamps = np.atleast_1d(as_stamps(times))
        index = times if is_pandas(times, "Index") else stamps
    index = np.arange(end.n_rows, end.n_rows + h) if index is None else index
    missing = np.full((h, past.values.shape[1]), np.nan)
    return continue_from(
        end, Series(missing, past.names, index, past.index_name), stamps, covariates
    )


def _next_labels(index: Any, h: int, stamps: np.ndarray | None) -> Any:
    """Labels of the index's own kind, if it has a pattern to follow."""
    if is_pandas(index, "PeriodIndex"):
        return index[-1:].repeat(h) + np.arange(1, h + 1)
    if index is None or getattr(index.dtype, "kind", "O") not in "fiuMm":
        return stamps
    labels = _next_stamps(as_stamps(index), h)
    if labels is None or not is_pandas(index, "Index"):
        return stamps if labels is None else labels
    import pandas as pd

    frequency = getattr(index, "freq", None) or getattr(index, "inferred_freq", None)
    if index.dtype.kind == "M" and frequency and stamps is None:
        return pd.date_range(index[-1], periods=h + 1, freq=frequency, name=index.name)[1:]
    if getattr(index, "tz", None):
        return pd.DatetimeIndex(labels, tz="UTC", name=index.name).tz_convert(index.tz)
    whole = index.dtype.kind in "iu" and np.all(labels % 1 == 0)
    return pd.Index(labels.astype(index.dtype) if whole else labels, name=index.name)


def _next_stamps(stamps: np.ndarray, h: int) -> Any:
    """`h` more at the median gap, or by the calendar; None if the stamps do not advance."""
    gaps, ahead = np.diff(stamps), np.arange(1, h + 1)
    forward = gaps[stamps[1:] > stamps[:-1]]
    if not len(forward) or np.any(stamps[1:] < stamps[:-1]) or not np.isfinite(stamps).all():
        return None
    step = np.sort(forward)[(len(forward) - 1) // 2]
    if stamps.dtype == "M8[us]" and step >= 28 * _DAY:
        # Dates that keep their distance from the start of a month, or from its end.
        for shift in 0, 1:
            months = stamps.astype("M8[M]") + np.timedelta64(shift, "M")
            offsets = stamps - months.astype(stamps.dtype)
            if np.all(offsets == offsets[-1]):
                return _next_stamps(months, h).astype(stamps.dtype) + offsets[-1]
    if stamps.dtype == "M8[us]" and step == _DAY and stamps[-1] - stamps[0] >= 14 * _DAY:
        days = stamps.astype("M8[D]")
        if np.is_busday(days).all():
            return np.busday_offset(days[-1], ahead) + (stamps[-1] - days[-1])
    return stamps[-1] + step * ahead
