"""Rows as they arrive: delimited text or JSON lines, from a pipe or a file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from kacflow.errors import InputError
from kacflow.io import reading, sources
from kacflow.io.atomic import PathLike
from kacflow.io.cells import cell_kind
from kacflow.io.chunks import is_json, json_cells, line_batches, read_chunks
from kacflow.io.dates import evident_day_first
from kacflow.io.layout import is_blank
from kacflow.io.numerals import evident_mark, is_missing
from kacflow.io.table import Table

_MOST_TITLES = 100  # lines to wait for a first row of data


class Arrival(NamedTuple):
    """A table of one row, or what keeps its line from being one."""

    line: int
    row: Table | InputError


class LiveTable:
    """A table whose layout is found from the lines that have come by its first row of data.

    Attributes
    ----------
    head : Table or None
        The rows among those lines; None if the input ended before any.
    day_first, decimal
        As they were given, or as the rows so far have settled them.
    """

    def __init__(
        self,
        source: PathLike,
        *,
        day_first: bool | None = None,
        decimal: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """`names` are for input that goes on without its header."""
        reading.check_decimal(decimal)
        self.source = sources.name_of(source)
        self.head: Table | None = None
        self.day_first, self.decimal = day_first, decimal
        self._arrivals: Iterator[Arrival] = iter(())
        chunks = read_chunks(source)
        first = next(chunks, b"")
        if reading.is_binary(first):  # of no use until it is whole
            data = first + b"".join(chunks)
            table = self.head = reading.parse_table(self.source, data, day_first, decimal)
            self._arrivals = (Arrival(int(n), table.take([i])) for i, n in enumerate(table.lines))
            return
        batches, lines = line_batches(chain([first], chunks)), []
        for batch in batches:
            lines += batch
            if self._start(lines, chain.from_iterable(batches), names):
                return
            if len(lines) > _MOST_TITLES:
                raise InputError(f"{self.source} has no numbers in its first {len(lines)} lines.")

    def __iter__(self) -> Iterator[Arrival]:
        return self._arrivals

    def _start(self, lines: list[str], later: Iterator[str], names: Sequence[str]) -> bool:
        """Find the layout, if these lines have a row of data."""
        if not (filled := [line.strip() for line in lines if line.strip()]):
            return False
        if filled[0] in ("[", "{") or filled[0].startswith("[{"):
            raise InputError(f"{self.source} is one JSON document. Give one object on each line.")
        if any(map(is_json, filled)):
            numbered = enumerate(chain(lines, later), 1)
            self._arrivals = (self._from_json(n, line) for n, line in numbered if line.strip())
            rows = (self._from_json(n, line).row for n, line in enumerate(lines, 1))
            self.head = next((row for row in rows if isinstance(row, Table)), None)
            return self.head is not None
        grid, layout = reading.split_text(self.source, _closed(lines), self.decimal)
        start, header = layout.start, reading.fit_header(grid, layout)
        if layout.header and all(map(is_missing, layout.header)):  # a first observation of NA
            start, header = start - 1, [""] * layout.width
        body = [i for i in range(start, len(grid.rows)) if len(grid.rows[i]) == layout.width]
        if not any(cell_kind(cell) != "text" for i in body for cell in grid.rows[i]):
            return False
        if not any(header) and len(names) == layout.width:
            header = names
        self._names, self._separator = reading.distinct_names(header), grid.separator
        cells = {n: [grid.rows[i][j].strip() for i in body] for j, n in enumerate(self._names)}
        first_line = grid.lines[start]
        titles = tuple(line for line in layout.skipped if line < first_line)
        head = Table(self.source, cells, np.array([grid.lines[i] for i in body]), titles)
        self._learn(head)
        self.head = replace(head, day_first=self.day_first, decimal=self.decimal)
        self._arrivals = self._from_text(chain(lines[first_line - 1 :], later), first_line)
        return True

    def _learn(self, table: Table) -> None:
        """A cell that settles the decimal mark or the order of dates does so for later rows."""
        if self.decimal is None:
            self.decimal = evident_mark(c for n in table.numeric_names for c in table.text(n))
        if self.day_first is None:
            dated = (name for name, kind in table.kinds.items() if kind == "date")
            self.day_first = evident_day_first([c for n in dated for c in table.text(n)])

    def _from_text(self, lines: Iterable[str], first_line: int) -> Iterator[Arrival]:
        width, has_clock = len(self._names), bool(self.head and self.head.time_names)
        # Files joined end to end repeat their header. Columns with none are called 1, 2, ...
        header = self._names if "text" in map(cell_kind, self._names) else None
        for n, line in enumerate(lines, first_line):
            try:
                (row,) = sources.split_lines(self.source, [line], self._separator).rows
            except InputError:
                yield self._refusal(n, "it has a stray or unclosed quotation mark.")
                continue
            cells = [cell.strip() for cell in row]
            if is_blank(row) and not len(row) == width == 1:  # "" alone is a missing value
                # With no clock, dropping a missing observation would shift all later ones.
                if not has_clock and (width == 1 or len(row) > 1):
                    yield self._refusal(n, "it is empty. Write NA for a missing observation.")
            elif cells == header:
                continue
            elif len(row) < width or not is_blank(row[width:]):
                yield self._refusal(n, f"it has {len(row)} cells, but the others have {width}.")
            else:
                yield self._row(n, dict(zip(self._names, cells, strict=False)))

    def _from_json(self, n: int, line: str) -> Arrival:
        if not (cells := json_cells(line)):
            return self._refusal(n, "it is not a JSON object or array of values.")
        return self._row(n, {name: str(cell).strip() for name, cell in cells.items()}, ".")

    def _row(self, n: int, cells: dict[str, str], decimal: str | None = None) -> Arrival:
        table = Table(self.source, {name: [cell] for name, cell in cells.items()}, np.array([n]))
        self._learn(table)
        return Arrival(n, replace(table, day_first=self.day_first, decimal=decimal or self.decimal))

    def _refusal(self, n: int, reason: str) -> Arrival:
        return Arrival(n, InputError(f"{self.source}, line {n}: {reason}"))


def _closed(lines: list[str]) -> list[str]:
    """Blank out any line with an open quote, which is a bad row and not the start of a long one."""
    return ["\n" if line.count('"') % 2 else line for line in lines]
