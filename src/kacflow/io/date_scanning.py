"""Dates in figures, at the speed of compiled code. Any other cell is handed back.

It takes 2024-01-31, 20240131 and 31.01.2024, with a time such as 14:30:05.25+01:00.
"""

import functools

import numpy as np

from kacflow.compiler.memory import Bytes, Record, Words
from kacflow.compiler.native import Library, compile_functions
from kacflow.io.spans import Pieces, Spans

_SPACE, _T, _Z, _COLON, _DOT, _SLASH, _PLUS, _MINUS, _ZERO = b" TZ:./+-0"
_DAYS_TO_1970 = 719_469  # from the day before 1 March of the year 0


class _Reader(Record):
    text: Bytes
    place: int
    stop: int
    n_digits: int  # of the last number
    is_valid: int


def _next(reader: _Reader) -> int:
    return int(reader.text[reader.place]) if reader.place < reader.stop else -1


def _skip(reader: _Reader, byte: int) -> bool:
    found = _next(reader) == byte
    reader.place += found
    return found


def _number(reader: _Reader, fewest: int, most: int) -> int:
    text, value, place = reader.text, 0, reader.place
    end = min(reader.stop, place + most)
    while place < end and _ZERO <= text[place] <= _ZERO + 9:
        value, place = 10 * value + text[place] - _ZERO, place + 1
    reader.n_digits, reader.place = place - reader.place, place
    reader.is_valid &= reader.n_digits >= fewest
    return value


def _days_to(year: int, month: int) -> int:
    """With years that start in March, so that leap days come last."""
    year, month = (year - 1, month + 9) if month < 3 else (year, month - 3)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5


def _day(reader: _Reader, day_first: int) -> int:
    first = _number(reader, 1, 8)
    length, mark = reader.n_digits, _next(reader)
    if length == 8:
        year, month, day = first // 10_000, first // 100 % 100, first % 100
        reader.is_valid &= 1600 <= year < 2200
    else:
        reader.is_valid &= _MINUS <= mark <= _SLASH and _skip(reader, mark)
        second = _number(reader, 1, 2)
        reader.is_valid &= _skip(reader, mark)
        if length == 4:
            year, month, day = first, second, _number(reader, 1, 2)
        else:
            year = _number(reader, 4, 4)
            month, day = (second, first) if day_first else (first, second)
            reader.is_valid &= length <= 2 and day_first >= 0
    days = _days_to(year, month) + day
    reader.is_valid &= year >= 1 and 1 <= month <= 12 and day >= 1
    if day > 28:
        reader.is_valid &= days <= _days_to(year, month + 1)
    return days - _DAYS_TO_1970


def _minutes(reader: _Reader, fewest: int) -> int:
    hour = _number(reader, fewest, 2)
    reader.is_valid &= _skip(reader, _COLON)
    minute = _number(reader, 2, 2)
    reader.is_valid &= hour < 24 and minute < 60
    return 60 * hour + minute


def _microseconds(reader: _Reader) -> int:
    minutes, second, fraction = _minutes(reader, 1), 0, 0
    if _skip(reader, _COLON):
        second = _number(reader, 2, 2)
        reader.is_valid &= second < 60
        if _skip(reader, _DOT):
            fraction = _number(reader, 1, 6)
            for _ in range(6 - reader.n_digits):
                fraction *= 10
    if _skip(reader, _PLUS):
        minutes -= _minutes(reader, 2)
    elif _skip(reader, _MINUS):
        minutes += _minutes(reader, 2)
    else:
        _skip(reader, _Z)
    return (60 * minutes + second) * 1_000_000 + fraction


def read_dates(pieces: Pieces, reader: _Reader, day_first: int, ticks: Words, odd: Words) -> int:
    n_odd = 0
    for i in range(pieces.count):
        reader.place, reader.stop, reader.is_valid = pieces.starts[i], pieces.stops[i], 1
        ticks[i] = _day(reader, day_first) * 86_400_000_000
        if _skip(reader, _SPACE) or _skip(reader, _T):
            ticks[i] += _microseconds(reader)
        if not reader.is_valid or reader.place < reader.stop:
            odd[n_odd] = i
            n_odd += 1
    return n_odd


@functools.cache
def _compiled() -> Library:
    return compile_functions(read_dates)


def scan_dates(cells: Spans, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since 1970, and the rows that were not read."""
    ticks, odd = np.empty(len(cells), np.int64), np.empty(len(cells), np.int64)
    reader, order = _Reader(text=cells.pieces.text), -1 if day_first is None else int(day_first)
    arguments = cells.pieces.address, reader.address, order, ticks.ctypes.data, odd.ctypes.data
    return ticks, odd[: _compiled()["read_dates"](*arguments)]
