"""Time: dates as numbers, gaps cut into substeps, and covariates at each step's start."""

from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory, check_positive
from kacflow.errors import InputError
from kacflow.filtering.series import Series, format_label, is_pandas

_SECONDS = {
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86400,
    "week": 604800,
}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}  # counted on the calendar
UNITS = (*_SECONDS, *_MONTHS)
INTERPOLATIONS = ("previous", "linear")
MOST_SUBSTEPS = 10**9  # between two rows
_ROUNDING = 1e-9  # a gap this close to a whole number of steps is one


def as_stamps(times: Any, what: str = "times") -> np.ndarray:
    """An array of floats, of datetime64[us] in UTC, or of timedelta64[us]."""
    if is_pandas(times, "Series", "Index") and times.dtype.kind not in "fiu":
        index = __import__("pandas").Index(times)
        index = index.to_timestamp() if is_pandas(index, "PeriodIndex") else index
        times = index.tz_convert(None) if getattr(index, "tz", None) else index
    stamps = np.asarray(times)
    try:
        if stamps.dtype.kind in "fiu":
            return stamps.astype(float)
        if stamps.dtype.kind == "O":
            stamps = np.array([_naive(stamp) for stamp in stamps.ravel()]).reshape(stamps.shape)
        if stamps.dtype.kind in "US" and any(text.isdigit() for text in stamps.ravel()):
            raise ValueError("a number written as text could be a year or a date")
        return stamps.astype("m8[us]" if stamps.dtype.kind == "m" else "M8[us]")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} must be numbers or dates (year first, if text): {error}."
        ) from None


def _naive(stamp: Any) -> Any:
    if getattr(stamp, "tzinfo", None) is None:
        return stamp
    return stamp.replace(tzinfo=None) - stamp.utcoffset()


def check_unit(unit: str) -> str:
    singular = str(unit).lower().removesuffix("s")
    if singular not in UNITS:
        raise InputError(f"unit must be one of {', '.join(UNITS)}, not {unit!r}.")
    return singular


class Clock(NamedTuple):
    """How stamps become the model's `t`. Numbers stay as they are; dates count from `origin`."""

    unit: str = "day"
    origin: np.datetime64 | None = None
    max_dt: float | None = None

    def read(self, stamps: np.ndarray, what: str = "times") -> np.ndarray:
        if (stamps.dtype.kind == "M") != (self.origin is not None):
            kind = "numbers" if self.origin is None else "dates"
            raise InputError(f"{what} must be {kind}, like the other times.")
        if stamps.dtype.kind == "f":
            return stamps
        if self.unit in _MONTHS and self.origin is not None:
            return (_months(stamps) - _months(np.asarray(self.origin))) / _MONTHS[self.unit]  # type: ignore[no-any-return]
        if self.unit in _MONTHS:
            raise InputError(f"A duration has no length in {self.unit}s; choose another unit.")
        elapsed = stamps if self.origin is None else stamps - self.origin
        return elapsed / np.timedelta64(1, "us") / (1e6 * _SECONDS[self.unit])  # type: ignore[no-any-return]

    def count_substeps(self, gaps: Any) -> Any:
        """Equal steps, as few as `max_dt` allows; none for a repeated stamp."""
        if self.max_dt is None:
            return np.sign(gaps)
        return np.maximum(np.ceil(gaps / self.max_dt * (1 - _ROUNDING)), np.sign(gaps))


def _months(stamps: np.ndarray) -> Any:
    month = stamps.astype("M8[M]")
    start, end = month.astype("M8[us]"), (month + np.timedelta64(1, "M")).astype("M8[us]")
    return month.astype(float) + (stamps - start) / (end - start)


def check_dt(dt: Any) -> float | None:
    return None if dt is None else check_positive("dt", dt)


def check_order(stamps: np.ndarray, series: Series, what: str = "The times") -> None:
    """Refuse a missing time, and one that is earlier than the one before."""
    if (unusable := ~np.isfinite(stamps)).any():
        raise InputError(
            f"{what} are missing or infinite at {series.describe_row(unusable.argmax())}."
        )
    backwards = stamps[1:] < stamps[:-1]
    if backwards.any():
        row = int(backwards.argmax()) + 1
        hint = (
            " They are newest first: reverse the rows." if np.all(stamps[1:] <= stamps[:-1]) else ""
        )
        raise InputError(
            f"{what} go backwards at {series.describe_row(row)}: "
            f"{format_label(stamps[row])} follows {format_label(stamps[row - 1])}.{hint}"
        )


class Covariates(NamedTuple):
    """Values by time and name. Between two times they keep the earlier value, or are joined."""

    times: np.ndarray
    values: np.ndarray
    names: tuple[str, ...] = ()
    interpolation: str = "previous"
    by_row: bool = True

    def at(self, times: np.ndarray) -> np.ndarray:
        if self.interpolation == "linear":
            return np.column_stack([np.interp(times, self.times, v) for v in self.values.T])
        # A substep that rounding puts just short of a change still sees it.
        nudged = times + 4 * np.spacing(np.abs(times))
        return self.values[np.maximum(np.searchsorted(self.times, nudged, "right") - 1, 0)]  # type: ignore[no-any-return]


class Schedule(NamedTuple):
    """For each row: the stretch of time that leads to it, and the substeps that cross it.

    Substep k of a row starts at `starts + k * (times - starts) / n_moves`.
    """

    times: np.ndarray
    starts: np.ndarray
    n_moves: np.ndarray
    spans: np.ndarray  # the `dt` that an observation sees
    covariates: np.ndarray  # at each row
    move_covariates: np.ndarray  # at the start of each substep, row after row
    start_covariates: np.ndarray  # at `starts[0]`

    @property
    def n_particle_moves(self) -> int:
        """What one particle costs over all the rows. A row with no move counts as one."""
        return int(np.maximum(self.n_moves, 1).sum())

    @property
    def has_substeps(self) -> bool:
        """Between any two rows. Together they have no density."""
        return bool(self.n_moves[1:].max(initial=0) > 1)

    def unrolled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With a row for the start and for each substep.

        Returns the old row whose gap holds each new one, the share of that gap that is then left,
        and where the old rows are among the new.
        """
        counts = np.maximum(self.n_moves, 1)
        counts[0] = self.n_moves[0] + 1
        gap, own_rows = np.repeat(np.arange(len(counts)), counts), counts.cumsum() - 1
        return (
            gap,
            (own_rows[gap] - np.arange(len(gap))) / np.maximum(self.n_moves[gap], 1),
            own_rows,
        )

    def take(self, rows: slice, first: int | None = None) -> "Schedule":
        """`first` is the number of moves before these rows, if it is known."""
        first = int(self.n_moves[: rows.start].sum()) if first is None else first
        end = first + int(self.n_moves[rows].sum())
        by_row = (array[rows] for array in self[:5])
        return Schedule(*by_row, self.move_covariates[first:end], self.start_covariates)  # type: ignore[call-arg]


def make_schedule(
    clock: Clock, start: float, times: np.ndarray, covariates: Covariates | None
) -> Schedule:
    starts = np.concatenate([[start], times[:-1]])
    gaps = times - starts
    n_moves = clock.count_substeps(gaps)
    if n_moves.max() > MOST_SUBSTEPS:
        raise InputError(
            f"A gap of {gaps.max():g} in steps of at most dt = {clock.max_dt:g} takes more than "
            f"{MOST_SUBSTEPS:,} steps. Check dt, and the unit of time."
        )
    n_moves = n_moves.astype(np.int64)
    if covariates is None:
        nothing = np.empty((0, 0))
        return Schedule(times, starts, n_moves, gaps, nothing, nothing, nothing)
    check_memory(
        8.0 * n_moves.sum() * (4 + covariates.values.shape[1]), "The covariates of all steps"
    )
    row = np.repeat(np.arange(len(times)), n_moves)
    k = np.arange(len(row)) - (np.cumsum(n_moves) - n_moves)[row]
    at_moves = covariates.at(starts[row] + k * (gaps[row] / n_moves[row]))
    # Rows that share a stamp keep their own values.
    at_rows = covariates.values[-len(times) :] if covariates.by_row else covariates.at(times)
    at_start = at_rows[:1] if gaps[0] == 0 else covariates.at(starts[:1])
    tables = (np.ascontiguousarray(table) for table in (at_rows, at_moves, at_start))
    return Schedule(times, starts, n_moves, gaps, *tables)
