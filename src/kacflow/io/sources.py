"""From a file's bytes to rows of text cells: delimited text, workbooks and Parquet."""

import csv
import functools
import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kacflow.errors import InputError
from kacflow.io.atomic import PathLike
from kacflow.io.cells import spread
from kacflow.io.chunks import read_chunks
from kacflow.io.spans import Lines

Row = tuple[str, ...]

# In order of preference: a comma beside any of the others is likely a decimal one.
_SEPARATORS = "\t;|,"
_FIGURES = re.compile(r"-?[\d.]+")  # in which lines differ without mattering
_PUNCTUATION = re.compile(r"\W+")

# A formula with no value after it. One that gave an empty text has the type "str".
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[ >][^<]*</f>(<v ?/>|<v></v>|</c>)'
)
_QUOTED = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')


@dataclass(frozen=True)
class Grid:
    """All the rows of a file, titles and notes included, and the line where each starts."""

    source: str
    rows: Sequence[Row]
    lines: Sequence[int]
    separator: str = ","


@dataclass(frozen=True)
class Rows(Sequence[Row]):
    """Those of a long file that has one on each line, cut into cells when they are read."""

    lines: Lines
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Rows(self.lines[index], self.separator)
        return split_lines("", [self.lines[index]], self.separator).rows[0]


def name_of(path: PathLike) -> str:
    """For messages."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def read_bytes(path: PathLike) -> tuple[str, bytes]:
    """The name to use in messages, and the contents. "-" is standard input."""
    return name_of(path), b"".join(read_chunks(path, whole=True))


def decode(source: str, data: bytes) -> list[str]:
    """The lines of a text file, whatever its encoding and line ends."""
    return io.StringIO(_text_of(source, data), newline=None).readlines()


def find_lines(source: str, data: bytes) -> Lines:
    """As `decode`, without making a string of each."""
    if not data.isascii() or b"\0" in data:
        data = _text_of(source, data).encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return Lines.of(data if data.endswith(b"\n") else data + b"\n")


def _text_of(source: str, data: bytes) -> str:
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    from charset_normalizer import from_bytes

    # Columns of figures are "noise" to the detector, hence no threshold on that.
    matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    # With so few words to go by, its own ranking can put Windows-1252 above valid UTF-8.
    best = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or "\0" in str(best):
        raise InputError(
            f"{source} is not a table that kacflow can read. Save it as CSV in UTF-8, "
            "as xlsx or as Parquet."
        )
    return str(best)


def sniff_separator(lines: Sequence[str]) -> str:
    """The separator of most lines; a space stands for runs of spaces, and for one column."""
    # Separators and line breaks inside quotes say nothing about the file's own.
    head = "".join(lines[:1000])
    if '"' in head:
        head = _QUOTED.sub(lambda cell: _PUNCTUATION.sub("", cell[0]) or "0", head)
    sample = spread([line for line in head.split("\n") if line.strip() and line[0] != "#"], 25)
    # A semicolon that the header lacks is part of some text, if the header has a comma.
    shared = "".join(mark for mark in _SEPARATORS if all(mark in line for line in sample))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)

    # Line by line, since one title or ragged row defeats the sniffer on a short file.
    @functools.cache
    def sniff(line: str) -> str:
        try:
            return sniffer.sniff(line, shared or _SEPARATORS).delimiter
        except csv.Error:
            return " "

    # Titles and notes can outnumber the rows of a short table.
    figures = [line for line in sample if sum(map(str.isdigit, line)) > sum(map(str.isalpha, line))]
    voters = figures if len(figures) > 1 else sample
    votes = Counter(sniff(_FIGURES.sub("0", line[:500])) for line in voters)
    return max(_SEPARATORS + " ", key=votes.__getitem__)


def split_lines(source: str, lines: Iterable[str], separator: str) -> Grid:
    """Cut lines into cells. A quoted cell may span lines."""
    if isinstance(lines, Lines):
        return Grid(source, Rows(lines, separator), range(1, len(lines) + 1), separator)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # Strict, or an unclosed quote would swallow the rest of the file.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    starts = [1]
    try:
        for row in reader:
            rows.append(tuple(row))
            starts.append(reader.line_num + 1)
    except csv.Error as error:
        raise InputError(
            f"{source}, line {starts[-1]}: cannot split it into cells ({error}). "
            "Look for a stray or unclosed quotation mark."
        ) from None
    return Grid(source, rows, starts[:-1], separator)


def read_workbook(source: str, data: bytes, decimal: str) -> Grid:
    """The one sheet of a workbook that holds numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"Cannot read {source} as a workbook: {error}.") from error
    names = [
        name
        for name, rows in sheets.items()
        if any(isinstance(cell, int | float) for row in rows for cell in row)
    ] or [name for name, rows in sheets.items() if rows]
    if len(names) > 1:
        raise InputError(
            f"{source} has data on several sheets: {', '.join(map(repr, names))}. "
            "Save the one you want as a file of its own."
        )

    for name in names:
        _check_calculated(source, data, book.sheet_names.index(name) + 1)

    def spell(cell: object) -> str:
        if isinstance(cell, float):
            # With an exponent, 1.125 cannot be taken for grouped thousands.
            text = repr(cell).removesuffix(".0")
            return (text + "e0" * (text[-4:-3] == "." and "e" not in text)).replace(".", decimal)
        return str(cell)

    rows = [tuple(map(spell, row)) for name in names for row in sheets[name]]
    # In a single column, an empty cell is no different from a blank line.
    return Grid(source, [() if row == ("",) else row for row in rows], range(1, len(rows) + 1))


def _check_calculated(source: str, data: bytes, sheet: int) -> None:
    """Scripts write formulas without their values, which would be read as missing."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        part = f"xl/worksheets/sheet{sheet}.xml"
        xml = archive.read(part) if part in archive.namelist() else b""
    if b"</f>" in xml and (found := _UNCALCULATED.search(xml)):
        raise InputError(
            f"{source}, cell {found[1].decode()}: its formula has never been calculated. "
            "Open the file in a spreadsheet program and save it."
        )


def read_parquet(source: str, data: bytes) -> tuple[list[str], list[list[str]]]:
    """The names and the columns of a Parquet file."""
    from tempfile import TemporaryDirectory

    import duckdb

    # DuckDB reads a path as a pattern or a URL, and cannot read standard input.
    with TemporaryDirectory() as folder, duckdb.connect() as connection:
        copy = Path(folder, "table.parquet")
        copy.write_bytes(data)
        try:
            table = connection.read_parquet(str(copy))
            columns = table.select("coalesce(columns(*)::varchar, '')").fetchnumpy()
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].replace(str(copy), source)
            raise InputError(f"Cannot read {source} as Parquet: {reason}") from error
        return table.columns, [column.tolist() for column in columns.values()]
