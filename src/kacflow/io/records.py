"""A column of numbers, part by part, from the formats that name their cells."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from kacflow.errors import InputError
from kacflow.io import reading
from kacflow.io.chunks import json_cells, line_batches
from kacflow.io.table import Table

Parts = Iterator[tuple[str, np.ndarray]]  # the column's name, and some of its values

_ROWS = 1 << 19  # of Parquet, at a time
_NUMERIC_TYPES = ("double", "decimal", "bigint", "integer", "smallint", "tinyint")


def choose_column(table: Table, name: str | None) -> str:
    """The column that is named, or else the only one of numbers apart from clocks."""
    if name is not None:
        return table.resolve(name)
    names = table.numeric_names if len(table.names) > 1 else table.names
    empty = [name for name, kind in table.kinds.items() if kind == "missing"]
    names = [name for name in names if name not in table.time_names] or empty or names
    if len(names) != 1:
        raise InputError(
            f"{table.source} has {len(names) or 'no'} columns of numbers. Choose one with --column "
            f"(in Python, name=): its columns are {', '.join(map(repr, table.names))}."
        )
    return names[0]


def json_column(source: str, chunks: Iterator[bytes], name: str | None) -> Parts:
    """A line that lacks the column has a missing value."""

    def cells_of(line: int, text: str) -> dict[str, Any]:
        if (cells := json_cells(text)) is None:
            raise InputError(f"{source}, line {line}: it is not a JSON object or array.")
        return cells

    chosen, first = None, 1
    for batch in line_batches(chunks):
        rows = {
            line: cells_of(line, text) for line, text in enumerate(batch, first) if text.strip()
        }
        first += len(batch)
        if rows:
            names = [chosen] if chosen else dict.fromkeys(chain.from_iterable(rows.values()))
            cells = {key: [str(row.get(key, "")).strip() for row in rows.values()] for key in names}
            table = Table(source, cells, np.array(list(rows)), decimal=".")
            chosen = chosen or choose_column(table, name)
            yield chosen, table.numbers(chosen)


def parquet_column(source: str, chunks: Iterator[bytes], name: str | None) -> Parts:
    """The file is copied to disk first: its index is at its end, and it may come by a pipe."""
    from tempfile import TemporaryDirectory

    import duckdb

    with TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as connection:
        with (copy := Path(folder, "column.parquet")).open("wb") as file:
            file.writelines(chunks)
        try:
            yield from _parts_of(
                source, connection.read_parquet(str(copy), file_row_number=True), name
            )
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].replace(str(copy), source)
            raise InputError(f"Cannot read {source} as Parquet: {reason}") from error


def _parts_of(source: str, relation: Any, name: str | None) -> Parts:
    """The relation's last column numbers the rows, and lets DuckDB pass over those of others."""
    names = reading.distinct_names(relation.columns[:-1])
    head = relation.limit(1000).select("coalesce(columns(*)::varchar, '')").fetchnumpy()
    cells = {key: column.tolist() for key, column in zip(names, head.values(), strict=False)}
    name = choose_column(Table(source, cells, np.arange(len(cells[names[0]])) + 1), name)
    position = names.index(name)
    is_numeric = relation.types[position].id in _NUMERIC_TYPES
    cell = "coalesce(#{}::double, 'nan')" if is_numeric else "coalesce(trim(#{}::varchar), '')"
    for first in count(0, _ROWS):
        rows = relation.filter(f"file_row_number >= {first} and file_row_number < {first + _ROWS}")
        (part,) = rows.select(cell.format(position + 1)).fetchnumpy().values()
        if not is_numeric:
            lines = np.arange(len(part)) + first + 1
            part = Table(source, {name: part.tolist()}, lines, decimal=".").numbers(name)
        yield name, np.asarray(part)
        if len(part) < _ROWS:
            return
