"""A command's result as a summary, JSON, a table and a picture."""

import dataclasses
import io
import json
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kacflow.cli.console import say
from kacflow.cli.options import Outputs
from kacflow.errors import InputError
from kacflow.filtering.estimates import Estimates
from kacflow.io import atomic_path, check_writable, refuse_overwrite, write_table
from kacflow.io.writing import check_picture_name, check_table_name, spell_dates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_CONVERGED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_ANSWERS = (type(None), str, int, float, dict, np.ndarray, np.generic, Estimates)


class Report(NamedTuple):
    summary: str
    fields: Any  # for --json
    table: Callable[[], dict[str, Any]] | None = None
    plot: "Callable[[], Figure] | None" = None
    status: int = 0  # to exit with, once all is written


def report_of(result: Any) -> Report:
    """For a result with a value for each row."""
    return Report(repr(result), result, lambda: table_of(result), result.plot)


def table_of(result: Any) -> dict[str, Any]:
    return labelled(result.columns(), result.index, result.index_name)


def labelled(columns: Mapping[str, Any], labels: Any, name: str | None) -> dict[str, Any]:
    """The columns, after one of labels: by default, the rows' numbers."""
    labels = np.arange(len(next(iter(columns.values())))) if labels is None else labels
    name = name or "step"
    while name in columns:
        name += "_"
    if labels.dtype.kind == "f" and np.all((labels % 1 == 0) & (np.abs(labels) < 2**53)):
        labels = labels.astype(np.int64)  # years
    return {name: labels, **columns}


def check_outputs(outputs: Outputs, inputs: Sequence[str | None]) -> None:
    """Find now what would stop the writing after a long run."""
    table, plot = outputs.table, outputs.plot
    if table == "-" and outputs.as_json:
        raise InputError("-o - and --json both want standard output. Give -o a file name.")
    for path in (path for path in (table, plot) if path not in (None, "-")):
        refuse_overwrite(path, inputs)
        check_writable(str(path))
    if table is not None:
        check_table_name(table)
    if plot is not None:
        check_picture_name(plot)
    if table and plot and os.path.realpath(table) == os.path.realpath(plot):
        raise InputError(f"-o and --plot both name {plot}.")


def write_figure(path: str, figure: "Figure") -> str:
    """Returns a note that says so."""
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=130)
    return f"Wrote {path}."


def publish(report: Report, outputs: Outputs, notes: Sequence[str] = ()) -> None:
    """Files come first, so that a reader who closes the pipe does not lose them."""
    notes = list(notes)
    if outputs.plot is not None and report.plot is not None:
        notes.append(write_figure(outputs.plot, report.plot()))
    if outputs.table is not None and report.table is not None:
        if outputs.table != "-":
            notes.append(f"Wrote {outputs.table}.")
        elif isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
        write_table(outputs.table, report.table())
    if outputs.as_json:
        for note in notes:
            say(note, sys.stderr)
        print(to_json(report.fields), flush=True)
    else:
        summary = re.sub(r"\bn_runs=(?=\d+ would)", "--runs ", report.summary)
        say("\n".join([summary, *notes]), sys.stderr if outputs.table == "-" else None)
    if report.status:
        sys.exit(report.status)


def to_json(value: Any) -> str:
    """One line of strict JSON, which has only null for NaN and the infinities."""
    return json.dumps(_plain(value), allow_nan=False)


def fields_of(result: Any) -> dict[str, Any]:
    """A result's answers, without its machinery and without what it was given."""
    names = (field.name for field in dataclasses.fields(result) if field.name[0] != "_")
    values = {name: getattr(result, name) for name in names if name not in ("past", "make_paths")}
    if islands := values.pop("islands", None):
        values["islands"] = islands._asdict()
    if fit := vars(result).get("fit"):
        values |= {"parameters": fit.parameters, "converged": fit.converged}
    return {k: v for k, v in values.items() if isinstance(v, _ANSWERS) or k == "names"}


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "M":
            return spell_dates(np.asarray(value)).tolist()
        if value.dtype.kind == "f":
            return np.where(np.isfinite(value), np.asarray(value, object), np.array(None)).tolist()
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _plain(fields_of(value)) if isinstance(value, Estimates) else repr(value)
