"""From a file's bytes to rows of text cells: delimited text, workbooks and Parquet."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kacflow.errors import InputError
from kacflow.io.atomic import PathLike
from kacflow.io.cells import spread
from kacflow.io.chunks import read_chunks

Row = tuple[str, ...]

# In order of preference: a comma beside any of the others is likely a decimal one.
_SEPARATORS = "\t;|,"
_QUOTED = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')


@dataclass(frozen=True)
class Grid:
    """All the rows of a file, titles and notes included, and the line where each starts."""

    source: str
    rows: list[Row]
    lines: Sequence[int]
    separator: str = ","


def name_of(path: PathLike) -> str:
    """For messages."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def read_bytes(path: PathLike) -> tuple[str, bytes]:
    """The name to use in messages, and the contents. "-" is standard input."""
    return name_of(path), b"".join(read_chunks(path))


def decode(source: str, data: bytes) -> list[str]:
    """The lines of a text file, whatever its encoding and line ends."""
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
    return io.StringIO(str(best), newline=None).readlines()


def sniff_separator(lines: list[str]) -> str:
    """The separator of most lines; a space stands for runs of spaces, and for one column."""
    # Separators and line breaks inside quotes say nothing about the file's own.
    head = _QUOTED.sub(lambda cell: re.sub(r"\W", "", cell[0]) or "0", "".join(lines[:1000]))
    sample = spread([line for line in head.split("\n") if line.strip() and line[0] != "#"], 25)
    # A semicolon that the header lacks is part of some text, if the header has a comma.
    shared = "".join(mark for mark in _SEPARATORS if all(mark in line for line in sample))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)

    # Line by line, since one title or ragged row defeats the sniffer on a short file.
    def sniff(line: str) -> str:
        try:
            return sniffer.sniff(line[:500], shared or _SEPARATORS).delimiter
        except csv.Error:
            return " "

    # Titles and notes can outnumber the rows of a short table.
    figures = [line for line in sample if sum(map(str.isdigit, line)) > sum(map(str.isalpha, line))]
    votes = Counter(map(sniff, figures if len(figures) > 1 else sample))
    return max(_SEPARATORS + " ", key=votes.__getitem__)


def split_lines(source: str, lines: Iterable[str], separator: str) -> Grid:
    """Cut lines into cells. A quoted cell may span lines."""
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

    def spell(cell: object) -> str:
        if isinstance(cell, float):
            # With an exponent, 1.125 cannot be taken for grouped thousands.
            text = repr(cell).removesuffix(".0")
            return (text + "e0" * (text[-4:-3] == "." and "e" not in text)).replace(".", decimal)
        return str(cell)

    rows = [tuple(map(spell, row)) for name in names for row in sheets[name]]
    # In a single column, an empty cell is no different from a blank line.
    return Grid(source, [() if row == ("",) else row for row in rows], range(1, len(rows) + 1))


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
