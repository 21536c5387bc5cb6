"""A user's observations or covariates as a checked table of floats, with its labels."""

import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from kacflow.errors import InputError

# Which of many series this thread is working on, for messages.
SERIES_KEY: ContextVar[str | None] = ContextVar("series_key", default=None)


class Series(NamedTuple):
    """Values by row and column, with NaN where one is missing."""

    values: np.ndarray
    names: tuple[str, ...] = ()  # of the columns, when they have any
    index: Any = None  # a pandas index or an array: what results are labelled with
    index_name: str | None = None
    lines: Any = None  # each row's line in a file
    first_row: int = 0  # when these rows are part of a longer series

    def describe_row(self, row: int) -> str:
        number = self.first_row + row
        place = f"row {number}" if self.lines is None else f"line {self.lines[row]}"
        label = str(number) if self.index is None else format_label(self.index[row])
        place = place if label == str(number) else f"{place} ({label})"
        return place if SERIES_KEY.get() is None else f"{place} of series {SERIES_KEY.get()}"

    def describe_rows(self, rows: np.ndarray, most: int = 5) -> str:
        more = f" and {len(rows) - most:,} more" if len(rows) > most else ""
        return ", ".join(self.describe_row(row) for row in rows[:most]) + more

    def take(self, rows: Any) -> "Series":
        first = (
            self.first_row + (rows.start or 0) if isinstance(rows, slice) and not rows.step else 0
        )
        index, lines = (None if x is None else x[rows] for x in (self.index, self.lines))
        return self._replace(
            values=np.ascontiguousarray(self.values[rows]),
            index=index,
            lines=lines,
            first_row=first,
        )


def format_label(label: Any) -> str:
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto"))
    return str(label).removesuffix(".0").removesuffix(" 00:00:00")


def is_pandas(value: Any, *kinds: str) -> bool:
    """Without importing pandas, which takes a second."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def as_series(data: Any, what: str = "The data", first_row: int = 0) -> Series:
    """Accepts arrays, lists, pandas objects and a dict of columns. None and NA are missing."""
    series = (
        data if isinstance(data, Series) else _convert(data, what)._replace(first_row=first_row)
    )
    if not series.values.size:
        raise InputError(f"{what} has no {'columns' if len(series.values) else 'rows'}.")
    if np.count_nonzero(infinite := np.isinf(series.values)):
        row = series.describe_row(int(infinite.any(axis=1).argmax()))
        raise InputError(f"{what} is infinite at {row}. Use NaN for a missing value.")
    return series


def _convert(data: Any, what: str) -> Series:
    if isinstance(data, str | os.PathLike) and os.path.isfile(data):
        raise InputError(f"{what} is the name of a file. Read it with kac.read_table first.")
    if is_pandas(data, "Series"):
        names: tuple[str, ...] = () if data.name is None else (str(data.name),)
        return Series(_floats(data, what)[:, None], names, data.index, data.index.name)
    if is_pandas(data, "DataFrame") or isinstance(data, Mapping):
        names = tuple(str(name) for name in data)
        columns = [_floats(column, f"Column {name!r}") for name, column in data.items()]
        if len({column.shape for column in columns}) > 1:
            raise InputError(f"{what} has columns of different lengths.")
        values = np.column_stack(columns) if columns else np.empty((len(data), 0))
        index = getattr(data, "index", None)
        return Series(np.ascontiguousarray(values), names, index, getattr(index, "name", None))
    values = _floats(data, what)
    if values.ndim not in (1, 2):
        raise InputError(f"{what} must have one row for each time, not the shape {values.shape}.")
    return Series(values[:, None] if values.ndim == 1 else values)


def _floats(data: Any, what: str) -> np.ndarray:
    if is_pandas(data, "Series") and not isinstance(data.dtype, np.dtype):
        data = data.to_numpy(object, na_value=None)
    try:
        array = np.ma.asarray(data) if hasattr(data, "filled") else np.asarray(data)
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"its values are of type {array.dtype}")
        values = np.array(array, float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers, in rows of equal length: {error}.") from None
    if hasattr(array, "filled"):
        values[np.ma.getmaskarray(array)] = np.nan
    return values
