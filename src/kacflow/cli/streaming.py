"""`kacflow stream`."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TextIO

import numpy as np

from kacflow.cli import inputs
from kacflow.cli.console import complain, reworded, say
from kacflow.cli.flags import flag_of, given
from kacflow.cli.jobs import load_model, on_the_fits_clock
from kacflow.cli.options import Checkpointing, Particles, Running, Setup
from kacflow.cli.reports import fields_of, to_json
from kacflow.cli.resuming import History, Refusal, Row, Rows, new_rows
from kacflow.cli.timing import clock_options
from kacflow.errors import ExtinctionError, InputError
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.kalman.model import has_exact_filter
from kacflow.filtering.model import Model
from kacflow.filtering.online import OnlineFilter
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Timing
from kacflow.filtering.series import Series
from kacflow.io import Table, check_writable, refuse_overwrite
from kacflow.io.atomic import remove_drafts
from kacflow.io.live import LiveTable
from kacflow.io.numerals import is_number

_NOTES = "kacflow stream"  # our part of the checkpoint's notes
_MACHINE = "n_threads", "backend"
_SHAPING = "columns", "time", "covariates", "t0", "dt", "unit"


class Columns(NamedTuple):
    """Which of the input's columns are what."""

    header: list[str]
    observed: list[str]
    covariates: list[str]
    clock: str | None
    is_timed: bool  # or else the clock only labels the rows
    has_dates: bool

    def read(self, table: Table) -> Row:
        stamps = None if self.clock is None else table.times(self.clock)
        if stamps is not None and (stamps.dtype.kind == "M") != self.has_dates:
            kind = "a date" if self.has_dates else "a number"
            raise InputError(f"{table.source}, line {table.lines[0]}: the time is not {kind}.")
        rows = inputs.Rows(table, self.clock, stamps, [])
        return Row(
            rows.series(self.observed),
            stamps[0] if stamps is not None and self.is_timed else None,
            rows.series(self.covariates) if self.covariates else None,
        )


def stream(
    setup: Setup,
    data: str,
    particles: Particles,
    running: Running,
    quantiles: Sequence[float] | None,
    checkpointing: Checkpointing,
) -> None:
    checkpoint, output = checkpointing.checkpoint, sys.stdout
    if setup.covariate_file or setup.covariate_time or particles.budget:
        option = "--budget" if particles.budget else "A file of covariates"
        raise InputError(f"{option} does not apply to a stream.")
    if checkpoint is None and checkpointing.resume != "auto":
        raise InputError("--resume needs --checkpoint.")
    model, files, fit = load_model(setup)
    setup = on_the_fits_clock(setup, fit)
    if checkpoint is not None:
        refuse_overwrite(checkpoint, [data, *files])
        check_writable(checkpoint)
        remove_drafts(checkpoint)
    options = given(particles, running)
    if quantiles:
        options["quantiles"] = quantiles
    # A `print` in the model must not end up among the JSON lines.
    with contextlib.redirect_stdout(sys.stderr):
        if checkpoint is not None and os.path.exists(checkpoint):
            online, live = _resume(model, setup, data, options, checkpoint, output)
        else:
            online, live = _begin(model, setup, data, options)
        Follower(online, checkpoint, output).follow(live, checkpointing.resume)


def _shaping(setup: Setup, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given and that change the result."""
    own = {name: value for name, value in options.items() if name not in _MACHINE}
    return own | {name: value for name, value in given(setup).items() if name in _SHAPING}


def _begin(
    model: Model, setup: Setup, data: str, options: dict[str, Any]
) -> tuple[OnlineFilter, LiveTable]:
    OnlineFilter(model, **options)  # checks them before the wait for input
    live = LiveTable(data, day_first=setup.day_first, decimal=setup.decimal)
    if live.head is None:
        raise InputError(f"{live.source} has no data rows.")
    columns = _choose_columns(live.head, setup, model)
    timing: Any = clock_options(setup, columns.is_timed and columns.has_dates)
    _rehearse(model, columns, timing, options)
    online = OnlineFilter(model, **options, **timing)
    online.notes[_NOTES] = {
        "options": _shaping(setup, options),
        "columns": columns,
        "history": {},
        "unconfirmed": None,
    }
    return online, live


def _rehearse(model: Model, columns: Columns, timing: Timing, options: dict[str, Any]) -> None:
    """Stop now at a mistake in the model or the options, for which every row would be refused."""

    def ones(names: list[str]) -> Series | None:
        return Series(np.ones((1, len(names))), tuple(names)) if names else None

    t0 = None if timing["t0"] is None else -1.0
    stand_ins = Timing(t0=t0, covariates=ones(columns.covariates))
    task = {name: options[name] for name in ("guided", "jitter", "backend") if name in options}
    prepare(model, ones(columns.observed), stand_ins | Timing(dt=1.0), **task)


def _resume(
    model: Model, setup: Setup, data: str, options: dict[str, Any], path: str, output: TextIO
) -> tuple[OnlineFilter, LiveTable]:
    online = OnlineFilter.load(
        path, model, **{name: v for name, v in options.items() if name in _MACHINE}
    )
    if (notes := online.notes.get(_NOTES)) is None:
        raise InputError(f"{path} was saved from Python, and has no record of a stream's input.")
    for name, value in _shaping(setup, options).items():
        if (saved := notes["options"].get(name)) != value:
            before = (
                f"without {flag_of(name)}" if saved is None else f"with {flag_of(name)} {saved}"
            )
            raise InputError(
                f"{path} was made {before}. Leave the option out to go on as before, or start "
                "again with a new checkpoint."
            )
    say(f"Resuming from {path} after {online.n_rows:,} rows.", sys.stderr)
    if notes["unconfirmed"]:  # the last run may have died before it printed this
        print(notes["unconfirmed"], file=output, flush=True)
    columns = Columns(*notes["columns"])
    day_first = notes["day_first"] if setup.day_first is None else setup.day_first
    decimal = setup.decimal or notes["decimal"]
    return online, LiveTable(data, day_first=day_first, decimal=decimal, names=columns.header)


def _choose_columns(head: Table, setup: Setup, model: Model) -> Columns:
    clock = inputs.choose_clock(head, setup)
    rows = inputs.Rows(head, clock, None, inputs.skipped_notes(head))
    covariates = inputs.distinct(head, setup.covariates or [], "--covariate")
    observed = inputs.observed_columns(rows, setup, model)
    for name in observed:
        # Row by row, 1.120 beside 963 would pass for a decimal.
        head.take([is_number(cell) for cell in head.text(name)]).numbers(name)
    rows.notes.insert(0, inputs.observed_note(observed, head))
    if clock is not None:
        _refuse_newest_first(head, clock)
        rows.notes.extend([] if setup.time else [inputs.label_note(clock)])
    if has_exact_filter(model):
        rows.notes.append("A stream uses particles, where `kacflow filter` would be exact.")
    say("\n".join(rows.notes), sys.stderr)
    has_dates = clock is not None and head.kinds[clock] != "number"
    return Columns(head.names, observed, covariates, clock, bool(setup.time), has_dates)


def _refuse_newest_first(head: Table, clock: str) -> None:
    stamps = []
    for row in range(min(head.n_rows, 100)):
        with contextlib.suppress(InputError):  # a bad row is refused in its turn
            stamps.append(head.take([row]).times(clock)[0])
    if len({stamp.dtype for stamp in stamps}) == 1 and inputs.is_newest_first(np.array(stamps)):
        raise InputError(
            f"{head.source} has its newest row first, and a stream cannot reverse it. "
            "Use `kacflow filter`."
        )


class Follower:
    """A row's line is printed after the checkpoint that holds it, and so is a receipt for it."""

    def __init__(self, online: OnlineFilter, checkpoint: str | None, output: TextIO) -> None:
        self.online, self.checkpoint, self.output = online, checkpoint, output
        self.notes = online.notes[_NOTES]
        self.columns = Columns(*self.notes["columns"])
        self.history = History(**self.notes["history"])

    def follow(self, live: LiveTable, rule: str) -> None:
        refused = []
        for row in new_rows(self._read(live), self.history, self.online.time, rule):
            outcome = row if isinstance(row, Refusal) else self._take(row)
            if isinstance(outcome, Refusal):
                refused.append(outcome.line)
                complain("Refused", outcome.error)
                outcome = to_json({"line": outcome.line, "error": reworded(outcome.error)})
            print(outcome, file=self.output, flush=True)
        if self.notes["unconfirmed"]:
            self._save(None)
        if refused:
            lines = f"line{'s' * (len(refused) > 1)} {inputs.listed(refused)}"
            raise InputError(f"Refused {lines} of {live.source}. The other rows were filtered.")

    def _read(self, live: LiveTable) -> Rows:
        for line, table in live:
            self.notes.update(day_first=live.day_first, decimal=live.decimal)
            try:
                yield (
                    Refusal(line, table)
                    if isinstance(table, InputError)
                    else self.columns.read(table)
                )
            except InputError as error:
                yield Refusal(line, error)

    def _take(self, row: Row) -> str | Refusal:
        online, before = self.online, self.online.time
        self.history.add(row)
        try:
            online.update(row.series, row.time, row.covariates)
        except (InputError, ExtinctionError) as error:
            if not online.n_rows and re.search(r"\bt0\b", str(error)):
                raise  # the option is at fault, and not the row
            return Refusal(row.line, error)
        if row.time is not None:
            self.history.latest = [*(self.history.latest if row.time == before else []), row.digest]
        line = to_json(self._fields(row))
        self._save(line)
        return line

    def _save(self, unconfirmed: str | None) -> None:
        if self.checkpoint is not None:
            self.notes.update(history=vars(self.history), unconfirmed=unconfirmed)
            self.online.save(self.checkpoint)

    def _fields(self, row: Row) -> dict[str, Any]:
        online, labels = self.online, row.series.index
        fields = {"row": online.n_rows - 1} | ({} if labels is None else {"time": labels[0]})
        fields |= _last_row(online.state)
        totals = "ess", "log_likelihood", "log_likelihood_se"
        return fields | {name: getattr(online, name) for name in totals}


def _last_row(estimates: Estimates) -> dict[str, Any]:
    arrays = {k: v for k, v in fields_of(estimates).items() if isinstance(v, np.ndarray)}
    fields: dict[str, Any] = {"names": estimates.names}
    fields |= {name: array[-1] for name, array in arrays.items() if name != "index"}
    if estimates.quantiles:
        fields["quantiles"] = {level: array[-1] for level, array in estimates.quantiles.items()}
    if estimates.derived is not None:
        fields["derived"] = _last_row(estimates.derived)
    return fields
