"""The square-root filter: for diffuse starts, and wherever precision is at stake."""

import functools
import math

from kacflow.compiler.memory import Floats, Record, offset
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.stirling import HALF_LOG_TWO_PI
from kacflow.filtering.kalman.sources import (
    DIFFUSE_ROUNDING,
    FINITE_ROUNDING,
    MOMENTS,
    Belief,
    Notes,
    Table,
    add_multiple,
    clear,
    compress,
    concentrate,
    copy,
    dot,
    drop_rounding,
    magnitudes,
    project,
    transform,
)
from kacflow.filtering.kalman.system import Batch, moves_before

_ON_SUPPORT = 1e-9  # relative distance from a value with no variance that is rounding error
PREDICTED, FILTERED = 1, 2


class Log(Record):
    """Room for a belief at each row of a batch, as a table of `width` columns.

    Its rows are the mean, the finite sources, and `n_diffuse` diffuse ones.
    """

    stage: int  # 0 for none
    n_diffuse: int
    values: Floats


def _finite(belief: Belief, n_rows: int) -> Table:
    return Table(belief.finite, n_rows, belief.width + 1)


def _diffuse(belief: Belief) -> Table:
    return Table(belief.diffuse, belief.n_diffuse, belief.width + 1)


def _move(belief: Belief, batch: Batch, entry: int) -> None:
    n, width, scratch = belief.n, belief.width, belief.scratch
    transposed = offset(batch.transitions, entry * n * n)
    copy(scratch, offset(batch.move_offsets, entry * n), n)
    for k in range(n):
        add_multiple(scratch, belief.mean[k], offset(transposed, k * n), n)
    copy(belief.mean, scratch, n)
    for is_finite in range(belief.n_diffuse == 0, 2):
        table = _finite(belief, n) if is_finite else _diffuse(belief)
        transform(table, n, transposed, FINITE_ROUNDING if is_finite else DIFFUSE_ROUNDING, scratch)
    table = _finite(belief, width + n)
    for j in range(n):
        copy(table.row(width + j), offset(batch.move_roots, (entry * n + j) * n), n)
    compress(table, scratch)


def _condition(belief: Belief, sensor: Floats, variance: float, value: float) -> float:
    """Condition on sensor . state + noise = value, and return the log-density of the value.

    That is 0 for a value that a diffuse source explains, or that was known already.
    """
    n, width, scratch = belief.n, belief.width, belief.scratch
    gain, sizes = offset(scratch, width + 1), offset(scratch, 2 * (width + 1))
    finite, expected = _finite(belief, width + 1), dot(sensor, belief.mean, n)
    is_diffuse = project(_diffuse(belief), n, sensor, DIFFUSE_ROUNDING)
    is_uncertain = project(finite, n, sensor, FINITE_ROUNDING)
    residual = value - expected
    belief.scale = max(belief.scale, abs(value))
    if not (is_diffuse or is_uncertain or variance > 0):
        terms = belief.scale
        for i in range(n):
            terms += abs(sensor[i] * belief.mean[i])
        return 0.0 if abs(residual) <= _ON_SUPPORT * terms else -math.inf

    # The observation reveals one source, which leaves the table.
    finite.row(width)[width] = math.sqrt(variance)
    table = _diffuse(belief) if is_diffuse else finite
    may_cancel = is_diffuse or variance == 0
    if may_cancel:
        magnitudes(table, width, sizes)
    concentrate(table, width, width + 1, scratch)
    sd, last = float(table.values[width]), table.row(table.n_rows - 1)
    for i in range(width):
        gain[i] = table.values[i] / sd
    copy(table.values, last, width + 1)
    clear(last, width + 1)
    add_multiple(belief.mean, residual, gain, width)
    for i in range(width * may_cancel):
        drop_rounding(table, i, sizes[i] * (DIFFUSE_ROUNDING if is_diffuse else FINITE_ROUNDING))
    if not is_diffuse:
        term = -0.5 * (residual / sd) ** 2 - math.log(abs(sd)) - HALF_LOG_TWO_PI
        return term if math.isfinite(sd + residual) else math.nan

    belief.n_diffuse -= 1
    magnitudes(finite, width, sizes)
    for j in range(width + 1):
        add_multiple(finite.row(j), -finite.row(j)[width], gain, width)
    for i in range(width * (variance == 0)):
        drop_rounding(finite, i, sizes[i] * FINITE_ROUNDING)
    compress(finite, scratch)
    return 0.0


def _remember_sources(belief: Belief) -> None:
    """Make the quantities after the state be the sources that it now loads on."""
    n, width = belief.n, belief.width
    clear(offset(belief.mean, n), width - n)
    for j in range(width + belief.n_diffuse):
        row = _finite(belief, width).row(j) if j < width else _diffuse(belief).row(j - width)
        clear(offset(row, n), width - n)
        if j < n or j >= width:
            row[n + (j if j < n else n + j - width)] = 1.0


def _note(belief: Belief, log: Log, row: int) -> None:
    width, height = belief.width, 1 + belief.width + log.n_diffuse
    page = Table(offset(log.values, row * height * width), height, width)
    for j in range(1 + width + belief.n_diffuse):
        source = (
            _finite(belief, width).row(j - 1) if j <= width else _diffuse(belief).row(j - 1 - width)
        )
        copy(page.row(j), source if j else belief.mean, width)


def _note_moments(belief: Belief, notes: Notes, row: int, stage: int) -> None:
    n, finite, diffuse = belief.n, _finite(belief, belief.n), _diffuse(belief)
    means = offset(notes.values, 2 * stage * notes.spacing + (notes.first_row + row) * n)
    for i in range(n * (notes.kept == MOMENTS)):
        variance = 0.0
        for j in range(n):
            variance += finite.row(j)[i] ** 2
        for j in range(diffuse.n_rows):
            variance = math.inf if diffuse.row(j)[i] != 0.0 else variance
        means[i], means[notes.spacing + i] = belief.mean[i], variance


def filter_rows(
    belief: Belief, batch: Batch, first: int, stop: int, terms: Floats, notes: Notes, log: Log
) -> int:
    """Filter some rows of a batch. A belief wider than its state links each row to the last."""
    n, n_observed, move = belief.n, batch.n_observed, moves_before(batch, first)
    for row in range(first, stop):
        if belief.width > n:
            _remember_sources(belief)
        for _ in range(batch.n_moves[row]):
            _move(belief, batch, batch.move_entries[move])
            move += 1
        _note_moments(belief, notes, row, 0)
        if log.stage == PREDICTED:
            _note(belief, log, row - first)
        term = 0.0
        for i in range(n_observed):
            value, sensor = (
                batch.values[row * n_observed + i],
                batch.sensor_entries[row] * n_observed + i,
            )
            if not math.isnan(value):
                variance = batch.sensor_variances[sensor]
                term += _condition(belief, offset(batch.sensors, sensor * n), variance, value)
        terms[row] = term
        _note_moments(belief, notes, row, 1)
        if log.stage == FILTERED:
            _note(belief, log, row - first)
    return stop


@functools.cache
def compiled_filter() -> Library:
    return compile_functions(filter_rows)
