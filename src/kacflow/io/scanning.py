"""Cells and plain numbers from delimited bytes, at the speed of compiled code.

It decides nothing: a row that is at all unusual is handed back, for the table reader to judge.
"""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from kacflow.compiler.memory import Bytes, Floats, Indices, Record, Words
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.primitives import fused_multiply_add
from kacflow.io.spans import Lines, Pieces, Spans

_TAB, _NEWLINE, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO = b'\t\n "+-0'
_A, _E, _N = b"aen"
_LOWER = 32  # the bit that makes a letter lower case
_MOST_DIGITS, _MOST_EXPONENT = 15, 250  # digits in each of two exact floats


class _Scan(Record):
    text: Bytes  # ending in a newline
    size: int
    separator: int
    width: int
    column: int  # -1 for where every cell lies
    mark: int  # -1 while the decimal mark is unknown
    powers: Floats  # of ten, each as a sum of two floats
    # The results. An unusual row is given as its first byte, its last, its line and its place.
    values: Floats
    n_values: int
    unusual: Words
    n_unusual: int
    n_lines: int
    n_bytes: int
    value: float
    n_rows: int
    bounds: Indices  # by column: the cells' starts, then their stops
    has_content: int
    has_mark: int


def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


def _is_missing(text: Bytes, start: int, stop: int) -> bool:
    """Empty, NA or NaN."""
    if stop - start == 2 or (stop - start == 3 and text[stop - 1] | _LOWER == _N):
        return bool(text[start] | _LOWER == _N and text[start + 1] | _LOWER == _A)
    return stop == start


def _read_number(scan: _Scan, start: int, stop: int) -> bool:
    text, i = scan.text, start
    is_negative = text[i] == _MINUS
    i += is_negative or text[i] == _PLUS
    head = tail = n_head = n_tail = n_digits = 0
    mark_at = -1
    while i < stop:
        if _is_digit(text[i]):
            n_digits += 1
            if n_head < _MOST_DIGITS:
                head = 10 * head + text[i] - _ZERO
                n_head += head > 0
            else:
                tail = 10 * tail + text[i] - _ZERO
                n_tail += 1
        elif text[i] == scan.mark and mark_at < 0:
            mark_at = n_digits
            scan.has_mark = 1
        else:
            break
        i += 1
    exponent = 0
    if i + 1 < stop <= i + 5 and text[i] | _LOWER == _E:
        sign = -1 if text[i + 1] == _MINUS else 1
        i += 2 if (sign < 0 or text[i + 1] == _PLUS) and i + 2 < stop else 1
        while i < stop and _is_digit(text[i]):
            exponent = 10 * exponent + sign * (text[i] - _ZERO)
            i += 1
    exponent -= n_digits - mark_at if mark_at >= 0 else 0
    if i < stop or n_digits == 0 or n_tail > _MOST_DIGITS or abs(exponent) > _MOST_EXPONENT:
        return False
    is_sure = _round(scan, head * 1.0, tail * 1.0, n_tail, exponent)
    scan.value = -scan.value if is_negative else scan.value
    return is_sure


def _round(scan: _Scan, head: float, tail: float, n_tail: int, exponent: int) -> bool:
    """The digits times a power of ten, to 100 bits. It is unsure of a near tie between floats."""
    shift = scan.powers[2 * (_MOST_EXPONENT + n_tail)]
    shifted = head * shift
    digits = shifted + tail
    rest = fused_multiply_add(head, shift, -shifted) + (tail - (digits - shifted))
    place = 2 * (_MOST_EXPONENT + exponent)
    power, power_rest = scan.powers[place], scan.powers[place + 1]
    product = digits * power
    error = fused_multiply_add(digits, power, -product) + digits * power_rest + rest * power
    scan.value = product + (error + product * 1e-28)
    return bool(scan.value == product + (error - product * 1e-28))


def _read_cell(scan: _Scan, start: int, stop: int) -> bool:
    if _is_missing(scan.text, start, stop):
        scan.value = math.nan
        return True
    return _read_number(scan, start, stop)


def _take_cell(scan: _Scan, column: int, start: int, stop: int) -> bool:
    text = scan.text
    while stop > start and text[stop - 1] == _SPACE:
        stop -= 1
    if stop - start > 1 + (scan.column >= 0) and text[start] == _QUOTE == text[stop - 1]:
        start, stop = start + 1, stop - 1
    if scan.column >= 0:
        return _read_cell(scan, start, stop)
    place = 2 * column * scan.n_rows + scan.n_values
    scan.bounds[place], scan.bounds[place + scan.n_rows] = start, stop
    scan.has_content |= stop > start and _SPACE < text[start] < 128
    return True


def _scan_row(scan: _Scan) -> bool:
    """Go past one row; or stay, and say so, if a quoted cell runs past the end.

    Where every cell is wanted, it also stays at an unusual row.
    """
    text, separator, i = scan.text, scan.separator, scan.n_bytes
    blank = _TAB if separator == _SPACE else _SPACE
    ender = _TAB if separator == _SPACE else separator
    n_cells, n_lines, is_plain, is_empty = 0, 1, True, True
    while True:
        while text[i] == _SPACE or text[i] == blank:
            i += 1
        if separator == _SPACE and text[i] == _NEWLINE:
            break
        start = i
        while text[i] == _QUOTE:  # again after "", which stands for one
            i += 1
            while i < scan.size and text[i] != _QUOTE:
                n_lines += text[i] == _NEWLINE
                i += 1
            i += 1
            if i >= scan.size:
                return False
            is_plain &= scan.column >= 0 or text[i] != _QUOTE
        closed = i
        while text[i] != separator and text[i] != ender and text[i] != _NEWLINE:
            i += 1
        is_plain &= (closed == start) | (closed == i)
        is_empty &= i == start
        if n_cells == scan.column or (scan.column < 0 and n_cells < scan.width):
            is_plain &= _take_cell(scan, n_cells, start, i)
        n_cells += 1
        if text[i] == _NEWLINE:
            break
        i += 1
    is_plain &= n_cells == scan.width
    if scan.column < 0:
        if not (is_plain and n_lines == 1 and scan.has_content):
            return False
        scan.n_values, scan.has_content = scan.n_values + 1, 0
    elif not is_empty:
        if not is_plain:
            place = 4 * scan.n_unusual
            scan.unusual[place], scan.unusual[place + 1] = scan.n_bytes, i
            scan.unusual[place + 2], scan.unusual[place + 3] = scan.n_lines, scan.n_values
            scan.n_unusual += 1
        scan.values[scan.n_values] = scan.value
        scan.n_values += 1
    scan.n_bytes, scan.n_lines = i + 1, scan.n_lines + n_lines
    return True


def scan_rows(scan: _Scan) -> int:
    while scan.n_bytes < scan.size and _scan_row(scan):
        pass
    return 0


def read_numbers(scan: _Scan, pieces: Pieces) -> int:
    for i in range(pieces.count):
        if not _read_cell(scan, pieces.starts[i], pieces.stops[i]):
            scan.unusual[scan.n_unusual] = i
            scan.n_unusual += 1
        scan.values[i] = scan.value
    return 0


@functools.cache
def _compiled() -> tuple[Library, np.ndarray]:
    exact = [Fraction(10) ** k for k in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
    powers = np.array([(float(p), float(p - Fraction(float(p)))) for p in exact])
    return compile_functions(scan_rows, read_numbers), powers.ravel()


class Scanned(NamedTuple):
    values: np.ndarray  # one for each row that is not empty; of no use for the unusual ones
    unusual: np.ndarray  # for each: its first byte, its last, its line from 0, its place in values
    n_lines: int
    n_bytes: int  # short of the whole if a quoted cell is left open


def scan(data: bytes, separator: str, width: int, column: int, mark: str | None) -> Scanned:
    """Read lines that end in a newline. A space as `separator` stands for runs of blanks."""
    library, powers = _compiled()
    most = len(data) // 2 + 1
    job = _Scan(
        text=np.frombuffer(data, np.uint8),
        size=data.rfind(b"\n") + 1,
        separator=ord(separator),
        width=width,
        column=column,
        mark=ord(mark) if mark else -1,
        powers=powers,
        values=np.empty(most),
        unusual=np.empty(4 * most, np.int64),
    )
    library["scan_rows"](job.address)
    unusual = job.unusual[: 4 * job.n_unusual].reshape(-1, 4)
    return Scanned(job.values[: job.n_values], unusual, job.n_lines, job.n_bytes)


def split_columns(lines: Lines, separator: str, width: int) -> list[Spans] | None:
    """The cells of successive lines; None unless each is a plain, whole row that is not blank."""
    bounds = np.empty((width, 2, len(lines)), np.int32)
    job = _Scan(
        text=np.frombuffer(lines.data, np.uint8),
        n_bytes=lines.starts[0],
        size=lines.stops[-1] + 1,
        separator=ord(separator),
        width=width,
        column=-1,
        n_rows=len(lines),
        bounds=bounds,
    )
    _compiled()[0]["scan_rows"](job.address)
    return [Spans(lines.data, *own) for own in bounds] if job.n_values == len(lines) else None


class Numbers(NamedTuple):
    values: np.ndarray
    unusual: np.ndarray  # the rows that were not read
    has_mark: bool


def scan_numbers(cells: Spans, mark: str) -> Numbers:
    library, powers = _compiled()
    results = {"values": np.empty(len(cells)), "unusual": np.empty(len(cells), np.int64)}
    job = _Scan(text=cells.pieces.text, mark=ord(mark), powers=powers, **results)
    library["read_numbers"](job.address, cells.pieces.address)
    return Numbers(job.values, job.unusual[: job.n_unusual], bool(job.has_mark))
