"""`kacflow simulate`."""

import dataclasses

from kacflow.cli.flags import given
from kacflow.cli.jobs import Job
from kacflow.cli.options import Running
from kacflow.cli.reports import Report, labelled
from kacflow.cli.timing import read_timing
from kacflow.errors import InputError
from kacflow.filtering.series import format_label
from kacflow.filtering.simulation import simulate
from kacflow.io.text import aligned

_STEPS = 100
_SHOWN_ROWS, _SHOWN_COLUMNS = 5, 7


def simulation_report(
    job: Job, running: Running, n_steps: int | None, n_paths: int | None
) -> Report:
    rows = job.rows
    if job.setup.columns:
        raise InputError("--column does not apply: a simulation draws its own observations.")
    if rows is not None and n_steps is not None:
        raise InputError("Give --steps or DATA, which sets the number of rows, but not both.")
    n_rows = rows.table.n_rows if rows else _STEPS if n_steps is None else n_steps
    timing = read_timing(rows, job.setup, job.notes)[0]
    paths = simulate(job.model, n_rows, n_paths=n_paths, **given(running), **timing)
    if rows is not None:
        paths = dataclasses.replace(paths, index=rows.stamps, index_name=rows.clock)
    table = labelled(paths.columns(), paths.row_labels(), paths.index_name)
    lines = [repr(paths)]
    if job.outputs.table is None:
        head = [
            [name, *(f"{x:.5g}" if i else format_label(x) for x in column[:_SHOWN_ROWS])]
            for i, (name, column) in enumerate(list(table.items())[:_SHOWN_COLUMNS])
        ]
        lines += aligned(list(zip(*head, strict=True)))
        lines.append("-o FILE writes the whole table, and -o - prints it.")
    return Report("\n".join(lines), vars(paths), lambda: table, paths.plot)
