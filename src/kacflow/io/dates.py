"""Dates in their common spellings, with no silent choice between day and month.

General date parsers decide cell by cell, and fill in what a cell leaves out. Here a whole
column has one order, which its cells must prove.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import cache

import numpy as np
from numpy.typing import NDArray

from kacflow.io.date_scanning import scan_dates
from kacflow.io.numerals import CellError, among, is_missing
from kacflow.io.spans import Spans

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:n]: i for i, name in enumerate(_MONTHS, 1) for n in (3, 4, len(name))}
_NAME = rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_EITHER_ORDER = re.compile(rf"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}")
_SPELLINGS = [
    re.compile(spelling, re.IGNORECASE)
    for spelling in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>(?:1[6-9]|2[01])\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])",
        _EITHER_ORDER.pattern,
        rf"{_WEEKDAY}{_DAY}[-/ ]?{_NAME}[-/, ]*{_YEAR}",
        rf"{_WEEKDAY}{_NAME}[-/ ]{_DAY}[-/, ]+{_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_NAME}(?:[-/ ]{_DAY})?",
        rf"{_NAME}[-/ ](?P<year>\d{{4}})",
        r"(?P<year>\d{4})[-/m](?P<month>\d\d?)",
        r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
        r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[- ](?P<year>\d{4})",
    )
]
_TIME_OF_DAY = re.compile(
    r"(?:T|,? +)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?([ap]m)? ?(?:z|utc|gmt)?"
    r"([-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NOT_A_TIME = np.iinfo(np.int64).min


def is_date(cell: str) -> bool:
    """Whether the cell is spelt like a date. It may still be 30 February."""
    return _match_day(_split(cell)[0]) is not None


def parse_dates(cells: Sequence[str], day_first: bool | None) -> NDArray[np.datetime64]:
    """Read stripped cells as UTC microseconds, with NaT for the missing ones."""
    if isinstance(cells, Spans):
        return _parse_many(cells, day_first)
    with suppress(ValueError):
        ticks = [_ticks(moment) for moment in map(datetime.fromisoformat, cells)]
        return np.array(ticks, dtype=np.int64).view("datetime64[us]")

    if day_first is None:
        day_first = _evident_order(cells)
    # Long tables repeat their days and their times of day.
    read_day, read_time = cache(_read_day), cache(_read_time)
    ticks = []
    for row, cell in enumerate(cells):
        day, time_of_day = _split(cell)
        try:
            ticks.append(
                _NOT_A_TIME
                if is_missing(cell)
                else read_day(day, day_first) + read_time(time_of_day)
            )
        except ValueError as error:
            raise CellError(
                row, f"is not a date: {error}. Write it like 2024-01-31 or 2024-01-31 14:30."
            ) from None
    return np.array(ticks, dtype=np.int64).view("datetime64[us]")


def _parse_many(cells: Spans, day_first: bool | None) -> NDArray[np.datetime64]:
    ticks, unusual = scan_dates(cells, day_first)
    with among(unusual):
        if day_first is None and len(unusual):
            day_first = _evident_order(cells[unusual])
            ticks[unusual], rest = scan_dates(cells[unusual], day_first)
            unusual = unusual[rest]
    with among(unusual):
        ticks[unusual] = parse_dates(list(cells[unusual]), day_first).view(np.int64)
    return ticks.view("datetime64[us]")


def dates_in_numbers(numbers: NDArray[np.float64]) -> NDArray[np.datetime64] | None:
    """YYYYMMDD that a program has written as a number, such as 20240131.0; or else None."""
    if not (numbers.size and 1600e4 < numbers[0] < 2200e4) or (numbers % 1).any():
        return None
    with suppress(CellError):
        return parse_dates([f"{number:.0f}" for number in numbers], day_first=True)
    return None


def _ticks(moment: datetime) -> int:
    return (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)) // _MICROSECOND


def _split(cell: str) -> tuple[str, str]:
    found = _TIME_OF_DAY.search(cell) if ":" in cell else None
    return (cell[: found.start()], found[0]) if found else (cell, "")


def _match_day(text: str) -> re.Match[str] | None:
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


def evident_day_first(cells: Sequence[str]) -> bool | None:
    """Whether the day comes first, as shown by the first cell that has a number over 12."""
    for found in filter(None, map(_EITHER_ORDER.match, cells)):
        if max(int(found["first"]), int(found["second"])) > 12:
            return int(found["first"]) > 12
    return None


def _evident_order(cells: Sequence[str]) -> bool:
    if (day_first := evident_day_first(cells)) is not None:
        return day_first
    for row, found in enumerate(map(_EITHER_ORDER.match, cells)):
        if found and int(found["first"]) != int(found["second"]):
            raise CellError(
                row,
                "may have the day or the month first, and no other row settles it. Say which, with "
                "--day-first or --month-first (in Python, day_first=True or day_first=False).",
            )
    return True


def _read_day(text: str, day_first: bool) -> int:
    found = _match_day(text)
    if not found:
        raise ValueError("the spelling is unknown")
    parts = found.groupdict()
    year, day = int(parts["year"]), int(parts.get("day") or 1)
    if len(parts["year"]) == 2:
        # The usual pivot, 69, would move the first years of a series from 1958 to 2058.
        if 40 <= year < 69:
            raise ValueError(f"the year may be 19{year} or 20{year}")
        year += 2000 if year < 40 else 1900
    order = ""
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        day, month = (first, second) if day_first else (second, first)
        order = f" with the {'day' if day_first else 'month'} first"
    elif "name" in parts:
        month = _MONTH_NUMBERS[parts["name"].lower()]
    elif "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    else:
        month = int(parts["month"])
    try:
        return _ticks(datetime(year, month, day))
    except ValueError:
        raise ValueError(f"there is no such day{order}") from None


def _read_time(text: str) -> int:
    found = _TIME_OF_DAY.match(text)
    if not found:
        return 0
    hour, rest, half, offset = found.groups("")
    if half and int(hour) <= 12:
        hour = str(int(hour) % 12 + 12 * (half.lower() == "pm"))
    return _ticks(
        datetime.combine(date(1970, 1, 1), time.fromisoformat(f"{hour:0>2}{rest}{offset}"))
    )
