"""Numbers as people write them: either decimal mark, grouped digits, missing values."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from kacflow.io.scanning import scan_numbers
from kacflow.io.spans import Spans

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"})
_GROUPING = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_MINUS = "\N{MINUS SIGN}"
_OTHER_MARK = {".": ",", ",": "."}
_GRAMMAR = {
    mark: re.compile(
        rf"[-+{_MINUS}]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity"
        rf"|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+(?:[{mark}]\d*)?)",
        re.IGNORECASE,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans(mark + _MINUS, ".-", other + _GROUPING)
    for mark, other in _OTHER_MARK.items()
}
_DECIMAL_OPTION = (
    "Say which mark is the decimal one, with --decimal , or --decimal . "
    '(in Python, decimal="," or decimal=".").'
)


class CellError(Exception):
    """A cell that cannot be read. The table adds the file, line, column and value."""

    def __init__(self, row: int, complaint: str) -> None:
        super().__init__(complaint)
        self.row = row


@contextmanager
def among(rows: np.ndarray) -> Iterator[None]:
    """For reading only some of a column's rows."""
    try:
        yield
    except CellError as error:
        error.row = int(rows[error.row])
        raise


def is_missing(cell: str) -> bool:
    """Whether the cell is empty or spells a missing value."""
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(grammar.fullmatch(cell) for grammar in _GRAMMAR.values())


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most cells prove, if any does: 1,25 proves one and 1,250 does not."""
    lead = 0
    for cell in cells:
        lead += bool(_GRAMMAR["."].fullmatch(cell)) - bool(_GRAMMAR[","].fullmatch(cell))
        if abs(lead) >= 20:
            break
    return None if lead == 0 else "." if lead > 0 else ","


def parse_numbers(
    cells: Sequence[str], decimal: str | None, commas_nearby: bool
) -> NDArray[np.float64]:
    """Read stripped cells as floats, with NaN for the missing ones.

    `commas_nearby` says that the rest of the table has decimal commas.
    """
    if isinstance(cells, Spans):
        return _parse_many(cells, decimal, commas_nearby)
    joined = "".join(cells)
    mark = decimal or (_choose_mark(cells, commas_nearby) if _has_marks(joined) else ".")
    # float() alone is several times faster, but it would take 1_000 and the wrong mark.
    if "_" not in joined and _OTHER_MARK[mark] not in joined:
        plain = cells if mark == "." else (cell.replace(",", ".") for cell in cells)
        with suppress(ValueError):
            return np.array([float(cell or "nan") for cell in plain], dtype=np.float64)

    values = np.full(len(cells), math.nan)
    for row, cell in enumerate(cells):
        if _GRAMMAR[mark].fullmatch(cell):
            values[row] = float(cell.translate(_TO_PYTHON[mark]))
        elif is_number(cell):
            raise CellError(
                row,
                f"is not a number when the decimal mark is {mark!r}. Use one mark throughout. "
                + _DECIMAL_OPTION,
            )
        elif not is_missing(cell):
            raise CellError(row, "is not a number. Correct it, or write NA for a missing value.")
    return values


def _has_marks(text: str) -> bool:
    return "," in text or "." in text


def _parse_many(cells: Spans, decimal: str | None, commas_nearby: bool) -> NDArray[np.float64]:
    mark = decimal or evident_mark(cells[:100]) or "."
    found = scan_numbers(cells, mark)
    if not decimal and (found.has_mark or _has_marks("".join(cells[found.unusual]))):
        guess, mark = mark, _choose_mark(cells, commas_nearby)
        found = found if mark == guess else scan_numbers(cells, mark)
    with among(found.unusual):
        found.values[found.unusual] = parse_numbers(list(cells[found.unusual]), mark, False)
    return found.values


def parse_integers(cells: Sequence[str], numbers: NDArray[np.float64]) -> NDArray[np.int64] | None:
    """If every cell is written as one. Long ones come from the text, as a float would round."""
    if not np.isfinite(numbers).all() or (numbers != numbers.round()).any():
        return None
    is_plain = isinstance(cells, Spans) and not cells.joined.translate(None, b"0123456789+-\n")
    if is_plain and abs(numbers).max() < 2**53:
        return numbers.astype(np.int64)
    with suppress(ValueError, OverflowError):
        return np.array([int(cell) for cell in cells], dtype=np.int64)
    return None


def _choose_mark(cells: Sequence[str], commas_nearby: bool) -> str:
    if mark := evident_mark(cells):
        return mark
    marked = [row for row, cell in enumerate(cells) if re.search("[.,]", cell) and is_number(cell)]
    if not marked:
        return "."
    # Every mark is followed by three digits, so it may be grouping thousands.
    if "," in cells[marked[0]]:
        if commas_nearby:
            return ","
    else:
        # Whatever pads a fraction to 1.120 would not leave 963 bare.
        padded = any(cells[row].endswith("0") for row in marked)
        bare = any(len(cell) == 3 and cell.isdigit() for cell in cells)
        if not commas_nearby and not (padded and bare):
            return "."
    raise CellError(marked[0], f"may have decimals or grouped thousands. {_DECIMAL_OPTION}")
