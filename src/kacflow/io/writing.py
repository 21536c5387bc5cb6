"""Write columns as CSV, tab-separated text or Parquet."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kacflow.errors import InputError
from kacflow.io.atomic import PathLike, atomic_path

_CHUNK_ROWS = 1 << 15
PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".gz", *PICTURES)
# A spreadsheet evaluates these, quoted or not. A signed number is harmless.
_FORMULA = re.compile(r"\s*(?![-+]\d+(\.\d+)?\Z)[-+=@]|[\t\r]")
# Every separator, since the reader, ours or a spreadsheet's, may guess another.
_NEEDS_QUOTES = re.compile(r'[\s",;|]')

_Unit = Literal["D", "s", "ms", "us", "ns"]


def write_table(path: PathLike, columns: Mapping[str, ArrayLike]) -> None:
    """Write equally long columns to a file, whole or not at all.

    In text, floats read back exactly, NaN is an empty cell and dates are ISO 8601. Text that
    a spreadsheet would take for a formula gets a leading apostrophe.

    Parameters
    ----------
    path : str or path
        ``.parquet`` gives Parquet, ``.tsv`` tab-separated text, and other names CSV in UTF-8.
        "-" is CSV on standard output.
    columns : mapping of str to array-like
        One-dimensional columns of numbers, ``datetime64`` or text.

    Raises
    ------
    InputError
        If the columns do not form a table, or the file cannot be written.
    """
    arrays = {str(name): np.asarray(values) for name, values in columns.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    if len(set(shapes.values())) != 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise InputError(f"A table needs one-dimensional columns of one length, not {shapes}.")
    check_table_name(path)
    suffix = Path(path).suffix.lower()
    if os.fspath(path) == "-":
        sys.stdout.writelines(_text(arrays, ","))
        sys.stdout.flush()
        return
    with atomic_path(path) as temporary:
        if suffix == ".parquet":
            _write_parquet(temporary, arrays)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_text(arrays, "\t" if suffix == ".tsv" else ","))


def check_picture_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in PICTURES:
        raise InputError(f"Cannot write {path}: end the name in one of {', '.join(PICTURES)}.")


def check_table_name(path: PathLike) -> None:
    """Refuse a name that promises a format which is not written."""
    if Path(path).suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"Cannot write {path}: use a name ending in .csv, .tsv or .parquet.")


def spell_dates(dates: NDArray[Any]) -> NDArray[np.str_]:
    """ISO 8601, as short as loses nothing."""
    return np.asarray(np.datetime_as_string(dates, _date_unit(dates)))


def _text(arrays: dict[str, NDArray[Any]], separator: str) -> Iterator[str]:
    yield separator.join(map(_escape, arrays)) + "\n"
    columns = [(array, _date_unit(array)) for array in arrays.values()]
    empty_row = separator * (len(columns) - 1)
    for start in range(0, len(columns[0][0]), _CHUNK_ROWS):
        cells = [_spell(array[start : start + _CHUNK_ROWS], unit) for array, unit in columns]
        rows = map(separator.join, zip(*cells, strict=True))
        # Readers drop a row with nothing in it, which would shift the series.
        yield "\n".join([row if row != empty_row else "NA" + row for row in rows]) + "\n"


def _date_unit(array: NDArray[Any]) -> _Unit:
    """The coarsest unit that loses nothing."""
    if array.dtype.kind == "M":
        known = array[~np.isnat(array)]
        for unit in ("D", "s", "ms", "us"):
            if (known.astype(f"datetime64[{unit}]") == known).all():
                return unit
    return "ns"


def _spell(array: NDArray[Any], unit: _Unit) -> list[str]:
    cells: list[str]
    if array.dtype.kind == "M":
        cells = np.datetime_as_string(array, unit).tolist()
    elif array.dtype.kind in "biuf":
        cells = list(map(repr, array.tolist()))
    else:
        return ["" if item is None or item != item else _escape(str(item)) for item in array]
    for row in np.flatnonzero(np.isnan(array)).tolist():
        cells[row] = ""
    return cells


def _escape(text: str) -> str:
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _write_parquet(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    import duckdb
    import pandas as pd

    with duckdb.connect() as connection:
        try:
            connection.from_df(pd.DataFrame(arrays)).write_parquet(str(path), use_tmp_file=False)
        except duckdb.IOException as error:
            reason = re.search(r'": ([^":]+)"', str(error))  # the system's, inside DuckDB's JSON
            raise OSError(reason[1] if reason else str(error)) from error
