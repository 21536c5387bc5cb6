"""What a cell, or a column of cells, looks like: a number, a date, text or nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Literal, TypeVar

from kacflow.io.dates import is_date
from kacflow.io.numerals import is_missing, is_number

Kind = Literal["number", "date", "text", "missing"]
T = TypeVar("T")

# The whole name, perhaps with a unit: "time (s)" is a clock and "response time" is not.
_CLOCK_NAME = re.compile(
    r"(t|time|times|date|datetime|date[ _]time|timestamp|year|years|yr|quarter|month|week"
    r"|day|days|hour|minute|second|seconds|step|period|epoch)"
    r"([ _](s|ms|sec|min|h|days|years|utc)| ?[(\[].*[)\]])?",
    re.IGNORECASE,
)
_PLAINLY = re.compile(
    r"-?\d+[.,]\d+|-?\d{1,7}|(?P<date>\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?)"
)


def is_clock_name(name: str) -> bool:
    """Whether numbers under this column name would be times."""
    return _CLOCK_NAME.fullmatch(name.strip()) is not None


def spread(items: Sequence[T], count: int = 100) -> Sequence[T]:
    """About `count` items, from the whole length of `items`."""
    # An odd stride cannot keep landing on the blank lines of a double-spaced file.
    return items[:: len(items) // count | 1]


def cell_kind(cell: str) -> Kind:
    """The kind of one cell. YYYYMMDD is a date."""
    cell = cell.strip()
    if plain := _PLAINLY.fullmatch(cell):  # ten times as quick as the whole grammar
        return "date" if plain["date"] else "number"
    if is_missing(cell):
        return "missing"
    if is_date(cell):
        return "date"
    return "number" if is_number(cell) else "text"


def column_kind(cells: Sequence[str]) -> Kind:
    """The kind of most cells that are not missing, so that a stray bad cell changes nothing."""
    if len(cells) == 1:  # as in a stream
        return cell_kind(cells[0])
    counts = Counter(map(cell_kind, spread(cells)))
    if counts.total() - counts["missing"] < 10:
        counts = Counter(islice((kind for kind in map(cell_kind, cells) if kind != "missing"), 100))
    if not counts:
        return "missing"
    if counts["text"] > counts["number"] + counts["date"]:
        return "text"
    return "date" if counts["date"] > counts["number"] else "number"
