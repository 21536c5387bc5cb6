"""A table of text cells, whose columns are read as numbers, times or text on request."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kacflow.errors import InputError
from kacflow.io.cells import Kind, column_kind, is_clock_name, spread
from kacflow.io.dates import dates_in_numbers, parse_dates
from kacflow.io.numerals import CellError, evident_mark, parse_integers, parse_numbers
from kacflow.io.spans import pick


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of a file, as `open_table` found them.

    A column is converted only when it is asked for, so a bad cell in a column that nobody
    uses does no harm. Methods that take a name forgive its case and stray spaces.

    Attributes
    ----------
    source : str
        The file's name, for messages.
    lines : ndarray of int
        The file's line number, from 1, of each row.
    skipped : tuple of int
        The line numbers of the titles and notes that were left out.
    """

    source: str
    _cells: Mapping[str, Sequence[str]] = field(repr=False)
    lines: NDArray[np.int64] = field(repr=False)
    skipped: tuple[int, ...] = ()
    day_first: bool | None = None
    decimal: str | None = None

    @property
    def names(self) -> list[str]:
        """The column names. A column that has none goes by its position: "1", "2", ..."""
        return list(self._cells)

    @property
    def n_rows(self) -> int:
        """The number of data rows."""
        return len(self.lines)

    @property
    def numeric_names(self) -> list[str]:
        """The columns that mostly hold numbers, and not dates."""
        return [name for name, kind in self.kinds.items() if kind == "number"]

    @property
    def time_names(self) -> list[str]:
        """The columns that look like a clock: dates, or numbers under a name such as "year"."""
        return [
            name
            for name, kind in self.kinds.items()
            if kind == "date" or (kind == "number" and (is_clock_name(name) or self._years(name)))
        ]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """What each column mostly holds: "number", "date", "text" or "missing"."""
        return {name: column_kind(cells) for name, cells in self._cells.items()}

    def resolve(self, name: str) -> str:
        """The column's name as the file spells it."""
        if name in self._cells:
            return name
        matches = [known for known in self._cells if _fold(known) == _fold(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"In {self.source}, {name!r} could be {' or '.join(map(repr, matches))}. "
                "Spell the name exactly."
            )
        raise InputError(
            f"{self.source} has no column {name!r}. "
            f"Its columns are {', '.join(map(repr, self._cells))}."
        )

    def text(self, name: str) -> list[str]:
        """The cells of a column as written, less the spaces around them."""
        return list(self._cells[self.resolve(name)])

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as floats, with NaN for missing values. Any other text is an error."""
        with self._reading(name) as cells:
            return parse_numbers(cells, self.decimal, self._has_decimal_commas)

    def exact_numbers(self, name: str) -> NDArray[Any]:
        """As `numbers`, but ``int64`` if every cell is written as a whole number."""
        numbers = self.numbers(name)
        integers = parse_integers(self._cells[self.resolve(name)], numbers)
        return numbers if integers is None else integers

    def dates(self, name: str) -> NDArray[np.datetime64]:
        """A column as ``datetime64[us]``, in UTC where it has offsets, with NaT for gaps."""
        with self._reading(name) as cells:
            return parse_dates(cells, self.day_first)

    def times(self, name: str) -> NDArray[Any]:
        """A clock: ``float64`` if it holds numbers, else ``datetime64[us]``. It has no gaps."""
        is_numeric = self.kinds[self.resolve(name)] == "number"
        values: NDArray[Any] = self.numbers(name) if is_numeric else self.dates(name)
        with self._reading(name):
            if (gaps := np.flatnonzero(~np.isfinite(values))).size:
                raise CellError(
                    int(gaps[0]), "leaves the row's time missing. Fill it in, or delete the row."
                )
        dates = dates_in_numbers(values) if is_numeric else None
        return values if dates is None else dates

    def take(self, rows: ArrayLike | slice) -> "Table":
        """The table of some rows, given as indices, a mask or a slice."""
        chosen = np.arange(self.n_rows)[rows if isinstance(rows, slice) else _as_index(rows)]
        cells = {name: pick(column, chosen) for name, column in self._cells.items()}
        return replace(self, _cells=cells, lines=self.lines[chosen])

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(evident_mark(spread(self._cells[name])) == "," for name in self.numeric_names)

    def _years(self, name: str) -> bool:
        """Whether this is an unnamed first column that counts years, up or down."""
        cells = self._cells[name]
        if name != "1" or len(self._cells) == 1 or len(cells) < 3:
            return False
        if not all(len(cell) == 4 and cell.isdecimal() and cell < "2200" for cell in cells):
            return False
        return set(np.diff([int(cell) for cell in cells]).tolist()) in ({1}, {-1})

    @contextmanager
    def _reading(self, name: str) -> Iterator[Sequence[str]]:
        """Yield a column's cells, and say where a bad one lies."""
        name = self.resolve(name)
        try:
            yield self._cells[name]
        except CellError as error:
            cell = self._cells[name][error.row]
            shown = (
                repr(cell if len(cell) <= 60 else cell[:57] + "...") if cell else "an empty cell"
            )
            raise InputError(
                f"{self.source}, line {self.lines[error.row]}, column {name!r}: {shown} {error}"
            ) from None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def _as_index(rows: ArrayLike) -> NDArray[Any]:
    index = np.asarray(rows)
    return index if index.size else index.astype(np.intp)
