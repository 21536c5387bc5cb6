"""Where the table lies among a file's rows: titles, header, data and notes.

The columns' kinds decide. A header has text where its column has numbers or dates, and a row
that could be damaged data is kept as data, so that reading it gives an error.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kacflow.errors import InputError
from kacflow.io.cells import Kind, cell_kind, column_kind, is_clock_name, spread
from kacflow.io.sources import Grid, Row

_VALUES = frozenset({"number", "date"})
# Not quite a number, and still no name or note: (1.5), 3-, ?, about 1.5, #DIV/0!
_DAMAGED = re.compile(r"(?!```)[\W\d_]+|\w+ \W?\d+[.,]\d+|#[A-Z/0]+[!?]")
_HEDGED = re.compile(r"\w+ \W?[\d.,]+")
_PROSE = re.compile(r"^[#*`(©]|:|\w \S")
_LABEL = re.compile(r"(grand )?totals?|sum|mean|average|notes?|source|.*:", re.IGNORECASE)
_UNIT = re.compile(r"-?|[(\[].*[)\]]")


@dataclass(frozen=True)
class Layout:
    """The parts of a grid. `start:stop` are the rows of the body, blank ones included."""

    width: int
    header: Row | None
    start: int
    stop: int
    skipped: tuple[int, ...]  # line numbers of titles and notes


def is_blank(row: Row) -> bool:
    """Whether a row holds nothing but separators and spaces."""
    return not "".join(row).strip()


def find_layout(grid: Grid) -> Layout:
    """Tell the header and the body from the titles above and the notes below."""
    rows = grid.rows
    top = next((i for i, row in enumerate(rows) if not is_blank(row)), None)
    if top is None:
        raise InputError(f"{grid.source} is empty.")
    kinds = _column_kinds(rows)
    first = next((i for i in range(top, len(rows)) if _is_clean(rows[i], kinds)), None)
    if first is None:
        return Layout(len(rows[top]), rows[top], top + 1, len(rows), ())

    header, start = _find_header(rows, first, kinds)
    stop = _find_end(rows, first, kinds)
    # Some formats open with the number of rows.
    if header is None and len(kinds) > 1 and rows[start] == (str(stop - start - 1),):
        start += 1
    outside = [*range(start if header is None else header), *range(stop, len(rows))]
    skipped = tuple(grid.lines[i] for i in outside if not is_blank(rows[i]))
    return Layout(
        len(kinds), None if header is None else _names(rows[header]), start, stop, skipped
    )


def _column_kinds(rows: Sequence[Row]) -> list[Kind]:
    everywhere = list(spread(rows))
    sample = [row for row in everywhere if not _VALUES.isdisjoint(map(cell_kind, row))]
    if not sample:
        return []
    widths = Counter(map(len, sample))
    # On a tie, trust a width that the header has too.
    all_widths = Counter(map(len, everywhere))
    width = max(widths, key=lambda n: (widths[n], all_widths[n], n))
    columns = zip(*(row for row in sample if len(row) == width), strict=True)
    return [column_kind(column) for column in columns]


def _fits(row: Row, kinds: list[Kind]) -> list[bool]:
    """For each filled cell in a column of numbers or dates, whether it is one."""
    found = (cell_kind(cell) for cell, kind in zip(row, kinds, strict=False) if kind in _VALUES)
    return [kind != "text" for kind in found if kind != "missing"]


def _is_clean(row: Row, kinds: list[Kind]) -> bool:
    fits = _fits(row, kinds)
    # pandas heads unnamed columns ",0,1,2".
    numbered = row[:1] == ("",) and row[1:] == tuple(map(str, range(len(row) - 1)))
    return len(row) == len(kinds) and bool(fits) and all(fits) and not numbered


def _names(row: Row) -> Row:
    """The cells of a header, without the # that NumPy puts before it."""
    if row[0].strip() == "#" or row[0].startswith("# "):
        return (row[0][2:], *row[1:])
    return row


def _find_header(rows: Sequence[Row], first: int, kinds: list[Kind]) -> tuple[int | None, int]:
    """The header's row, if any, and the body's first row, going up from a clean one."""
    start = first
    for i in reversed(range(first)):
        row = rows[i]
        if is_blank(row):
            if len(kinds) == len(row) == 1:
                start = i
            continue
        # "Oslo," is a row with no values under a header, and a padded title without one.
        valueless = len(row) == len(kinds) and not _fits(row, kinds)
        if (
            _is_data(row, kinds)
            or (i > 0 and _has_names_above(row, rows[i - 1], kinds))
            or (valueless and any(not all(_fits(rows[j], kinds)) for j in range(i)))
        ):
            start = i
            continue
        n_filled = sum(bool(cell.strip()) for cell in row)
        lone = len(kinds) > 1 and n_filled == 1 and bool(row[0].strip())
        set_apart = row[0].startswith(("#", "```")) or is_blank(rows[i + 1])
        misfit = len(row) - (row[0] == "#" and len(row) > len(kinds)) != len(kinds)
        if (lone and sum(kind != "missing" for kind in kinds) > 1) or (misfit and set_apart):
            break
        if row[0].startswith("```"):
            break
        return i, i + 1
    return None, start


def _is_data(row: Row, kinds: list[Kind]) -> bool:
    """Whether a row above the first clean one is incomplete or damaged data."""
    cells = [cell_kind(cell) for cell in row]
    if "text" not in cells:
        return not (len(row) == len(kinds) > 1 and row[0] == "" and row[1] == "0")
    if len(kinds) == 1:
        return _DAMAGED.fullmatch(" ".join(row).strip()) is not None
    fits = _fits(row, kinds)
    # Names may be numbers, as in "date,1,2", but not the first one.
    return any(fits) and (fits[0] or row[0][:1].isdigit())


def _has_names_above(row: Row, above: Row, kinds: list[Kind]) -> bool:
    """Whether a row with text in it is units or damaged data, under the real header."""
    if len(above) != len(kinds) or not all(cell_kind(cell) == "text" for cell in above):
        return False
    if len(kinds) == 1 and _HEDGED.fullmatch(" ".join(row)):
        return True
    if len(row) != len(above):
        return False
    if any(_fits(row, kinds)):
        return True
    if len(row) > 1 and any(map(is_clock_name, above)) and not any(map(is_clock_name, row)):
        return True
    return all(_UNIT.fullmatch(cell.strip()) for cell in row)


def _find_end(rows: Sequence[Row], first: int, kinds: list[Kind]) -> int:
    """One past the last row that is neither blank nor a note."""
    stop = len(rows)
    while stop - 1 > first:
        row = rows[stop - 1]
        if is_blank(row):
            if len(kinds) == len(row) == 1:  # a quoted empty cell
                break
        elif not _is_note(row, kinds, set_apart=is_blank(rows[stop - 2])):
            break
        stop -= 1
    return stop


def _is_note(row: Row, kinds: list[Kind], set_apart: bool) -> bool:
    while kinds[0] == "missing" and is_blank(row[:1]):  # a table that starts in column B
        row, kinds = row[1:], kinds[1:]
    text = " ".join(row).strip()
    if cell_kind(row[0]) != "text" or text[0].isdigit():
        return False
    if sum(kind != "missing" for kind in kinds) == 1:
        damaged = _DAMAGED.fullmatch(text) or _HEDGED.fullmatch(text)
        return not damaged and (set_apart or _PROSE.search(text) is not None)
    if kinds[0] != "text":
        if set_apart or len(row) != len(kinds) or _LABEL.fullmatch(row[0].strip()):
            return True
        return not any(_fits(row, kinds)) and _PROSE.search(row[0]) is not None
    # The first column holds text, so "New York" may be a row that lost its values.
    marked = set_apart or re.search(r"^[#*`(©]|:( |$)", row[0]) is not None
    return marked and not _is_clean(row, kinds) and (len(row) != len(kinds) or not any(row[1:]))
