"""One column of numbers from a file or a pipe of any length, in constant memory.

The first and last lines go to the table reader, which finds the header, the titles and the
notes. Those between go to the scanner, which hands back any row that is not plain.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from kacflow.errors import InputError
from kacflow.io import reading, sources
from kacflow.io.atomic import PathLike
from kacflow.io.chunks import is_json, read_chunks
from kacflow.io.layout import Layout, find_layout, is_blank
from kacflow.io.numerals import evident_mark
from kacflow.io.records import choose_column, json_column, parquet_column
from kacflow.io.scanning import scan
from kacflow.io.sources import Grid, Row
from kacflow.io.table import Table

_HEAD, _TAIL = 1 << 17, 1 << 15  # bytes
_CHUNK = 1 << 18
_LONGEST_ROW = 1 << 24


def read_column(
    source: PathLike, name: str | None = None, *, decimal: str | None = None
) -> "Column":
    """Open a column of numbers, to be read once, as arrays in the file's order.

    It takes what `read_table` takes, and JSON lines. Empty rows and repeated headers are passed
    over, and a missing value is NaN. Only a workbook is held in memory whole.

    Parameters
    ----------
    source : str or path
        The file, or "-" for standard input.
    name : str, optional
        Not needed if there is one column of numbers, apart from clocks.
    decimal : {".", ","}, optional

    Raises
    ------
    InputError
        Now or during the reading, naming the line.
    """
    return Column(source, name, decimal)


class Column:
    """An iterable of arrays.

    Attributes
    ----------
    name : str
        As the file spells it.
    skipped : tuple of int
        The line numbers of the titles, and of the notes once they are reached.
    """

    def __init__(self, source: PathLike, name: str | None, decimal: str | None) -> None:
        reading.check_decimal(decimal)
        self.source = sources.name_of(source)
        self.name, self._wanted, self._decimal = "", name, decimal
        self.skipped: tuple[int, ...] = ()
        arrays = self._read(read_chunks(source))
        self._arrays = chain(list(islice(arrays, 1)), arrays)

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._arrays

    def _read(self, chunks: Iterator[bytes]) -> Iterator[np.ndarray]:
        first = _gather(chunks, 8)
        chunks = chain([first], chunks)
        if reading.is_parquet(first):
            yield from self._named(parquet_column(self.source, chunks, self._wanted))
        elif reading.is_binary(first):
            grid = sources.read_workbook(self.source, b"".join(chunks), self._decimal or ".")
            yield self._open(grid, find_layout(grid))
        else:
            chunks = _plain_text(first, chunks)
            start = _gather(chunks, _HEAD + _TAIL)
            if is_json(start[:_HEAD].lstrip().partition(b"\n")[0].decode(errors="replace")):
                yield from self._named(
                    json_column(self.source, chain([start], chunks), self._wanted)
                )
            elif len(start) < _HEAD + _TAIL:
                yield self._open(*self._split(start))
            else:
                yield from self._from_long_text(start, chunks)

    def _named(self, parts: Iterator[tuple[str, np.ndarray]]) -> Iterator[np.ndarray]:
        for name, values in parts:
            self.name = name
            yield values

    def _split(self, data: bytes) -> tuple[Grid, Layout]:
        return reading.split_text(self.source, sources.decode(self.source, data), self._decimal)

    def _open(self, grid: Grid, layout: Layout) -> np.ndarray:
        """Find the column, and read it from these rows."""
        self._layout, self._header = layout, reading.fit_header(grid, layout)
        body = slice(layout.start, layout.stop)
        body_grid = self._without_gaps(grid.rows[body], grid.lines[body])[0]
        table = self._assemble(body_grid, self._header)
        self.name = choose_column(table, self._wanted)
        self.skipped = layout.skipped
        # The table leaves out a column that has neither a name nor cells.
        columns = zip(self._header, *body_grid.rows, strict=False)
        used = [j for j, column in enumerate(columns) if not is_blank(column)]
        self._position = used[table.names.index(self.name)]
        return self._numbers(table)

    def _without_gaps(self, rows: Sequence[Row], lines: Sequence[int]) -> tuple[Grid, list[int]]:
        header = self._layout.header
        # Files that are joined end to end repeat their header.
        kept = [i for i, row in enumerate(rows) if not (is_blank(row) or _repeats(row, header))]
        return Grid(self.source, [rows[i] for i in kept], [lines[i] for i in kept]), kept

    def _assemble(self, grid: Grid, header: Sequence[str]) -> Table:
        layout = Layout(self._layout.width, tuple(header), 0, len(grid.rows), ())
        return reading.assemble(grid, layout, None, self._decimal)

    def _numbers(self, table: Table) -> np.ndarray:
        """The first cells with a decimal mark settle it for the rest."""
        values, cells = table.numbers(self.name), table.text(self.name)
        if self._decimal is None:
            joined = "".join(cells)
            self._decimal = evident_mark(cells) or next((m for m in ",." if m in joined), None)
        return values

    def _from_rows(self, rows: Sequence[Row], lines: Sequence[int]) -> tuple[np.ndarray, list[int]]:
        """The values of later rows, and which rows have one."""
        grid, kept = self._without_gaps(rows, lines)
        if not kept:
            return np.zeros(0), kept
        header = [f"{self.name} {j}" for j in range(self._layout.width)]
        header[self._position] = self.name
        return self._numbers(self._assemble(grid, header)), kept

    def _from_long_text(self, data: bytes, chunks: Iterator[bytes]) -> Iterator[np.ndarray]:
        while b"\n" not in data[:-_TAIL].partition(b"\n")[2] and (more := _gather(chunks, _CHUNK)):
            data = self._extended(data, more, 1)
        head, layout = self._split(data[: _end_of_rows(data, len(data) - _TAIL)])
        # What would be notes at the end of a file are here rows like any other.
        titles = tuple(line for line in layout.skipped if line <= head.lines[layout.start - 1])
        self._open(head, replace(layout, skipped=titles))
        line = head.lines[layout.start]
        data = data.split(b"\n", line - 1)[-1]
        for more in chain([b""], iter(lambda: _gather(chunks, _CHUNK), b"")):
            data = self._extended(data, more, line)
            values, n_bytes, n_lines = self._scan(data[:-_TAIL], head.separator, line)
            data, line = data[n_bytes:], line + n_lines
            yield values

        tail = self._cut(data, head.separator, lambda n: line + n - 1)
        sample = slice(layout.start, min(layout.start + 200, layout.stop))
        lines = [*head.lines[sample], *tail.lines]
        ending = find_layout(Grid(self.source, [*head.rows[sample], *tail.rows], lines))
        stop = max(ending.stop - (sample.stop - sample.start), 0)
        self.skipped += tuple(note for note in ending.skipped if note >= line)
        yield self._from_rows(tail.rows[:stop], tail.lines[:stop])[0]

    def _extended(self, data: bytes, more: bytes, line: int) -> bytes:
        if len(data) > _LONGEST_ROW:
            raise InputError(
                f"{self.source}, line {line}: this row is over {_LONGEST_ROW >> 20} MB long. "
                "Look for an unclosed quotation mark, and put one row on each line."
            )
        return data + more

    def _cut(self, data: bytes, separator: str, line_of: Callable[[int], int]) -> Grid:
        """Split some of the file's lines, whose own numbers `line_of` gives."""
        try:
            grid = sources.split_lines("", sources.decode(self.source, data), separator)
        except InputError as error:
            message = re.sub(
                r"^, line (\d+)", lambda m: f"{self.source}, line {line_of(int(m[1]))}", str(error)
            )
            raise InputError(message) from None
        return replace(grid, source=self.source, lines=list(map(line_of, grid.lines)))

    def _scan(self, data: bytes, separator: str, line: int) -> tuple[np.ndarray, int, int]:
        found = scan(data, separator, self._layout.width, self._position, self._decimal)
        values = found.values
        if len(found.unusual):
            odd = [(data[a : b + 1], line + n) for a, b, n, _ in found.unusual.tolist()]
            lines = [first + i for text, first in odd for i in range(text.count(b"\n"))]
            grid = self._cut(b"".join(text for text, _ in odd), separator, lambda n: lines[n - 1])
            numbers, kept = self._from_rows(grid.rows, grid.lines)
            places = found.unusual[:, 3]
            values[places[kept]] = numbers
            values = np.delete(values, np.delete(places, kept))
        return values, found.n_bytes, found.n_lines


def _repeats(row: Row, header: Row | None) -> bool:
    if header is None or row[1:] != header[1:]:
        return False
    return row[0].lstrip("\ufeff# ") == header[0].lstrip("# ")


def _gather(chunks: Iterator[bytes], size: int) -> bytes:
    """At least `size` bytes, unless they end first."""
    data = io.BytesIO()
    for chunk in chunks:
        if data.write(chunk) and data.tell() >= size:
            break
    return data.getvalue()


def _plain_text(first: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """With one kind of line end, no byte-order mark, and ASCII as single bytes."""
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        chunks = (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))
    elif first.startswith(codecs.BOM_UTF8):
        chunks = chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
    after_return = False
    for chunk in chunks:
        text = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _end_of_rows(data: bytes, limit: int) -> int:
    """The end of a line near `limit` that is not inside quotes, if they pair up."""
    end = last = data.rfind(b"\n", 0, limit) + 1
    is_quoted = data.count(b'"', 0, end) % 2
    while is_quoted and end > last // 2:
        before = data.rfind(b"\n", 0, end - 1) + 1
        is_quoted ^= data.count(b'"', before, end) % 2
        end = before
    return last if is_quoted else end
