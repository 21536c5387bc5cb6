"""Open a table, whatever its format, and hand it over as a `Table` or a data frame."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.errors import InputError
from kacflow.io import sources
from kacflow.io.atomic import PathLike
from kacflow.io.cells import spread
from kacflow.io.dates import is_date
from kacflow.io.layout import Layout, find_layout, is_blank
from kacflow.io.scanning import split_columns
from kacflow.io.sources import Grid, Rows
from kacflow.io.table import Table

if TYPE_CHECKING:
    import pandas as pd

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LONG_TEXT = range(1 << 17, 1 << 29)  # bytes for which compiled code pays, and that 32 bits count
_DECIMAL_COMMA = re.compile(r"([-+]?\d+),\d+(e[-+]?\d+)?", re.IGNORECASE)


def open_table(
    source: PathLike, *, day_first: bool | None = None, decimal: str | None = None
) -> Table:
    """Open a table without importing pandas, keeping the file's order of rows.

    The parameters and errors are those of `read_table`.
    """
    check_decimal(decimal)
    return parse_table(*sources.read_bytes(source), day_first, decimal)


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal (in Python, decimal=) must be '.' or ',', not {decimal!r}.")


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1") and b"\0" in data


def is_binary(data: bytes) -> bool:
    """Whether these first bytes are those of a workbook or a Parquet file."""
    return is_parquet(data) or data.startswith(_WORKBOOK_SIGNATURES)


def parse_table(name: str, data: bytes, day_first: bool | None, decimal: str | None) -> Table:
    if is_parquet(data):
        header, columns = sources.read_parquet(name, data)
        if not columns[0]:
            raise InputError(f"{name} has no data rows.")
        cells = dict(zip(distinct_names(header), columns, strict=True))
        return Table(name, cells, np.arange(1, len(columns[0]) + 1), (), day_first, ".")
    if data.startswith(_WORKBOOK_SIGNATURES):
        grid = sources.read_workbook(name, data, decimal or ".")
        layout = find_layout(grid)
    elif len(data) in _LONG_TEXT and (table := _plain_table(name, data, day_first, decimal)):
        return table
    else:
        grid, layout = split_text(name, sources.decode(name, data), decimal)
    return assemble(grid, layout, day_first, decimal)


def _plain_table(
    name: str, data: bytes, day_first: bool | None, decimal: str | None
) -> Table | None:
    """Without a string for each cell. None if any row is unusual, or anything needs explaining."""
    with suppress(InputError):
        grid, layout = split_text(name, sources.find_lines(name, data), decimal)
        assert isinstance(grid.rows, Rows)
        body = grid.rows.lines[layout.start : layout.stop]
        if body and (columns := split_columns(body, grid.separator, layout.width)):
            cells = _named(fit_header(grid, layout), columns)
            lines = np.arange(layout.start, layout.stop) + 1
            return Table(name, cells, lines, layout.skipped, day_first, decimal)
    return None


def read_table(
    source: PathLike, *, day_first: bool | None = None, decimal: str | None = None
) -> "pd.DataFrame":
    """Read delimited text, a workbook or a Parquet file into a data frame.

    The separator, encoding, header, titles and notes are found from the contents.

    Parameters
    ----------
    source : str or path
        The file, or "-" for standard input.
    day_first : bool, optional
        Whether 01/02/2024 is in February. Needed only when no row settles it.
    decimal : {".", ","}, optional
        The decimal mark. Needed only when the numbers could be read both ways.

    Returns
    -------
    pandas.DataFrame
        Whole numbers are ``int64``, other numbers ``float64`` with NaN for missing values, and
        dates ``datetime64[us]``. If there is one clock column and it runs backwards, the rows
        are reversed. ``attrs["skipped_lines"]`` lists the titles and notes left out.

    Raises
    ------
    InputError
        If the file is unreadable or ambiguous, or has a ragged row or a bad cell.
    """
    import pandas as pd

    table = open_table(source, day_first=day_first, decimal=decimal)
    frame = pd.DataFrame({name: _typed_column(table, name) for name in table.names}, copy=False)
    if len(clocks := table.time_names) == 1:
        clock = frame[clocks[0]]
        if clock.hasnans:
            table.times(clocks[0])  # raises, naming the line
        if clock.is_monotonic_decreasing and not clock.is_monotonic_increasing:
            frame = frame.iloc[::-1].reset_index(drop=True)
    frame.attrs["skipped_lines"] = table.skipped
    return frame


def _typed_column(table: Table, name: str) -> Any:
    if table.kinds[name] == "date":
        return table.dates(name)
    if table.kinds[name] == "text":
        return [cell or None for cell in table.text(name)]
    return table.exact_numbers(name)


def split_text(source: str, lines: Sequence[str], decimal: str | None) -> tuple[Grid, Layout]:
    """Cut text into cells, minding that the only commas in it may be decimal ones."""
    separator = sources.sniff_separator(lines)
    grid = sources.split_lines(source, lines, separator)
    layout = find_layout(grid)
    named = layout.header is not None and len(layout.header) == layout.width
    if separator != "," or named or decimal == "." or layout.start == layout.stop:
        return grid, layout

    body = lines[grid.lines[layout.start] - 1 : grid.lines[layout.stop - 1]]
    words = [word for line in spread(body) for word in line.split() if "," in word]
    if not words or not all(map(_DECIMAL_COMMA.fullmatch, words)):
        return grid, layout
    spaced = sources.split_lines(source, lines, " ")
    spaced_layout = find_layout(spaced)
    # Under a name, 1,5 is one number. With no name, 1871,1120 and 1872,1160 are a series.
    whole_parts = [word.partition(",")[0] for word in words]
    steps = {int(b) - int(a) for a, b in pairwise(whole_parts)}
    counts = (len(words) > 2 and len(steps) == 1 and steps != {0}) or all(map(is_date, whole_parts))
    is_decimal = spaced_layout.header is not None or spaced_layout.width > 1
    if decimal == "," or (is_decimal and not counts and _all_values(spaced, spaced_layout)):
        return spaced, spaced_layout
    if counts and not is_decimal:
        return grid, layout
    raise InputError(
        f"{source}, line {grid.lines[layout.start]}: the comma in {words[0]!r} may be a decimal "
        "mark or may separate columns. Say which, with --decimal , or --decimal . "
        '(in Python, decimal="," or decimal="."), or add a header.'
    )


def _all_values(grid: Grid, layout: Layout) -> bool:
    """Whether spaces cut the rows sensibly, as they do not in "2 Oct 1981,5"."""
    return layout.header is not None or not re.search("[a-df-z]", " ".join(grid.rows[layout.start]))


def assemble(grid: Grid, layout: Layout, day_first: bool | None, decimal: str | None) -> Table:
    body = range(layout.start, layout.stop)
    # An empty cell that is alone on its line was quoted, so it is a value.
    blank = [
        i for i in body if is_blank(row := grid.rows[i]) and not (layout.width == len(row) == 1)
    ]
    kept = sorted(set(body).difference(blank)) if blank else body
    if not kept:
        raise InputError(f"{grid.source} has no data rows.")
    rows = [grid.rows[i] for i in kept]
    lines = np.array([grid.lines[i] for i in kept], dtype=np.int64)
    header = fit_header(grid, layout)
    if set(map(len, rows)) != {layout.width}:
        for row, line in zip(rows, lines, strict=True):
            if len(row) < layout.width or not is_blank(row[layout.width :]):
                raise InputError(
                    f"{grid.source}, line {line}: the row {_excerpt(row)} has {len(row)} cells, "
                    f"but the others have {layout.width}. Write NA for a missing value, and put "
                    "quotes around a cell that contains the separator."
                )

    columns = [[row[j].strip() for row in rows] for j in range(layout.width)]
    cells = _named(header, columns)
    table = Table(grid.source, cells, lines, layout.skipped, day_first, decimal)

    # With no clock, rows are steps: dropping a missing observation would shift all later ones.
    doubtful = [i for i in blank if i < kept[-1] and (len(cells) == 1 or len(grid.rows[i]) > 1)]
    if doubtful and not table.time_names:
        raise InputError(
            f"{grid.source}, line {grid.lines[doubtful[0]]}: this empty row may be a missing "
            "observation or just a gap, and there is no time column to tell. Write NA in it, "
            "or delete it."
        )
    return table


def _named(header: Sequence[str], columns: Sequence[Sequence[str]]) -> dict[str, Sequence[str]]:
    used = [j for j, column in enumerate(columns) if header[j].strip() or any(column)]
    names = distinct_names([header[j] for j in used])
    return {name: columns[j] for name, j in zip(names, used, strict=True)}


def fit_header(grid: Grid, layout: Layout) -> Sequence[str]:
    """One name, perhaps empty, for each column."""
    header = layout.header
    if header is None:
        return [""] * layout.width
    if len(header) == layout.width:
        return header
    if layout.width == 1:
        return [" ".join(header)]
    if len(header) == layout.width + 1 and not header[0]:
        return header[1:]
    # Some programs end the header, or only the data rows, with a separator.
    rows = grid.rows[layout.start : layout.stop]
    if is_blank(header[layout.width :]) and all(is_blank(row[len(header) :]) for row in rows):
        return (*header, *[""] * layout.width)[: layout.width]
    raise InputError(
        f"{grid.source}, line {grid.lines[layout.start - 1]}: the header {_excerpt(header)} has "
        f"{len(header)} names, but the rows have {layout.width} cells. Give each column one name, "
        "and put quotes around any name or cell that contains the separator."
    )


def distinct_names(header: Sequence[str]) -> list[str]:
    """Name the unnamed by position. Twins both get theirs, so that neither is picked silently."""
    names = [" ".join(name.split()) or str(j) for j, name in enumerate(header, 1)]
    while len(counts := Counter(names)) < len(names):
        names = [name if counts[name] == 1 else f"{name} ({j})" for j, name in enumerate(names, 1)]
    return names


def _excerpt(row: Sequence[str]) -> str:
    text = repr(list(row))
    return text if len(text) <= 80 else text[:77] + "..."
