"""A problem's matrices, tabulated for a batch of rows at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.factoring import semidefinite_factor
from kacflow.compiler.forms import Form
from kacflow.compiler.memory import Floats, Record, Words, address_of, as_array, offset
from kacflow.compiler.native import compile_functions
from kacflow.errors import ModelError
from kacflow.filtering.clock import Schedule
from kacflow.filtering.kalman.asking import Cases, ask_compiled, distinct_cases, distinct_rows
from kacflow.filtering.kalman.model import (
    LinearGaussian,
    all_finite,
    evaluate,
    spelt_out,
    varies,
    width_of,
)
from kacflow.filtering.model import Model, counter_columns
from kacflow.filtering.problem import Problem
from kacflow.filtering.shapes import check_width

# Matrix entries in a batch. This bounds memory, and the time between returns to Python.
BATCH_ENTRIES = 2**20
# Asking Python for this many entries takes some 20 ms, and loading a compiled loop about as long.
_WORTH_COMPILING, _MANY_CASES = 200_000, 100
_CANCELLED = 1e-12  # a difference this small beside its terms is rounding error


class Batch(Record):
    """Some rows, with tables of the distinct matrices that they use. Matrices are transposed."""

    n_rows: int
    n_observed: int
    n_moves: Words  # by row
    move_entries: Words  # by move, row after row
    transitions: Floats
    move_offsets: Floats
    move_covariances: Floats
    move_roots: Floats

    # The observations, less their offsets and mixed so that their noises are independent.
    values: Floats
    sensor_entries: Words
    sensors: Floats  # a row of H for each value
    sensor_variances: Floats


class Readout(NamedTuple):
    """The law of each row's observation given its state, as the model gave it."""

    entries: np.ndarray
    matrices: np.ndarray
    offsets: np.ndarray
    covariances: np.ndarray


def moves_before(batch: Batch, row: int) -> int:
    count = 0
    for i in range(row):
        count += batch.n_moves[i]
    return count


def factor_each(matrices: Floats, roots: Floats, count: int, n: int) -> int:
    """Returns the first matrix that is no covariance, or `count`."""
    for entry in range(count):
        factor = semidefinite_factor(as_array(offset(matrices, entry * n * n), (n, n)))
        if not factor[0, 0] >= 0:
            return entry
        for i in range(n):
            for j in range(n):
                roots[(entry * n + j) * n + i] = factor[i, j]
    return count


@functools.cache
def _factoring() -> Any:
    return compile_functions(factor_each)["factor_each"]


def roots_of(covariances: np.ndarray) -> tuple[np.ndarray, int]:
    """Upper triangular U with U'U = each covariance, and how many come before the first bad one."""
    covariances = np.ascontiguousarray(covariances)
    roots = np.empty(covariances.shape)
    return roots, _factoring()(address_of(covariances), address_of(roots), *roots.shape[:2])


@functools.cache
def _unnamed(n: int) -> tuple[str, ...]:
    return tuple(Form(float, (n,) if n > 1 else ()).labels("x"))


class System:
    """The matrices of a model at the steps of a problem.

    `n_passes` is about how many times the like of it will be filtered, as in a fit.
    """

    def __init__(self, problem: Problem, n_passes: int = 1) -> None:
        assert isinstance(problem.model, LinearGaussian)
        self.problem, self.model, self._n_passes = problem, problem.model, n_passes
        self.n_states = len(self.model._start.mean)
        self.n_rows: int = len(problem.series.values)
        self.n_observed: int = problem.series.values.shape[1]
        self._n_moves = int(np.add.reduce(problem.schedule.n_moves))
        methods = "transition_matrices", "observation_matrices"
        self._asked = {name: varies(self.model, name) for name in methods}
        self.varies = any(self._asked.values())
        self._latest: tuple[range, tuple[Batch, Readout]] | None = None
        self._moments: dict[str, tuple[range, np.ndarray, Cases]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}  # a batch holds addresses

    @property
    def names(self) -> tuple[str, ...]:
        return self.model._names or _unnamed(self.n_states)

    def spans(self, keeps_moments: bool = True) -> Iterator[range]:
        """The rows of each batch. They can be longer if no matrix is kept for each row."""
        is_light = not (keeps_moments or self.varies)
        entries = BATCH_ENTRIES * (16 if is_light else 1)
        most = max(entries // (self.n_states + self.n_observed) ** 2, 8)
        n_moves, start = self.problem.schedule.n_moves, 0
        while start < self.n_rows:
            ahead = n_moves[start : start + most]
            count = len(ahead)
            if self._n_moves > most and ahead.sum() > most:
                count = max(int(ahead.cumsum().searchsorted(most)), 1)
            yield range(start, start + count)
            start += count

    def tabulate(self, rows: range) -> tuple[Batch, Readout]:
        latest = self._latest
        if latest is None or latest[0] != rows:
            latest = self._latest = rows, self.tabulate_variants(rows, ())
        return latest[1]

    def tabulate_variants(self, rows: range, variants: Sequence[Model]) -> tuple[Batch, Readout]:
        """With variants of the model, the values and the entries come once for each."""
        entries, matrices, covariances, offsets, roots = self._tables(
            "observation_matrices", rows, self.n_observed, variants
        )
        readout = Readout(entries, matrices, offsets, covariances)
        values = self.problem.series.values[rows.start : rows.stop]
        values = np.concatenate([values] * len(variants)) if variants else values
        batch = Batch(
            n_rows=len(rows),
            n_observed=self.n_observed,
            **self._moves(rows, variants),
            **_independent_sensors(values, readout, roots),
        )
        return batch, readout

    def _moves(self, rows: range, variants: Sequence[Model]) -> dict[str, np.ndarray]:
        n_moves = self.problem.schedule.n_moves[rows.start : rows.stop]
        entries, matrices, covariances, offsets, roots = self._tables(
            "transition_matrices", rows, self.n_states, variants
        )
        tables = [matrices.transpose(0, 2, 1), offsets, covariances, roots]
        if self.model.counters:
            # A row's first move has a twin that forgets the counters.
            entries, firsts = entries.copy(), (n_moves.cumsum() - n_moves)[n_moves > 0]
            entries.reshape(len(variants) or 1, -1)[:, firsts] += len(roots)
            tables = [np.concatenate([table, table]) for table in tables]
            tables[0][len(roots) :, counter_columns(self.model, self.names)] = 0.0
        names = "transitions", "move_offsets", "move_covariances", "move_roots"
        fields = dict(zip(names, map(np.ascontiguousarray, tables), strict=True))
        return fields | {"n_moves": n_moves, "move_entries": entries}

    def _moments_of(self, name: str, rows: range) -> tuple[np.ndarray, Cases]:
        """Each move's or each row's entry, and what the method is given for each entry."""
        known = self._moments.get(name)
        if known is not None and known[0] == rows:
            return known[1:]
        schedule, asked, own = (
            self.problem.schedule,
            self._asked[name],
            slice(rows.start, rows.stop),
        )
        if name == "observation_matrices":
            columns = {"t": schedule.times, "dt": schedule.spans, "u": schedule.covariates}
            count, moments = len(rows), {key: columns[key][own] for key in asked}
        else:
            count = self._n_moves if len(rows) == self.n_rows else int(schedule.n_moves[own].sum())
            if len(rows) == 1:  # however long its gap
                each = 48.0 + 32 * self.n_states**2 * ("t" in asked)
                check_memory(count * each, f"A gap of {count:,} steps")
            moments = _moments_of_moves(schedule.take(own), asked) if asked else {}
        found = distinct_cases(moments, count, self.problem.covariate_form)
        self._moments[name] = rows, *found
        return found

    def _tables(
        self, name: str, rows: range, size: int, variants: Sequence[Model]
    ) -> tuple[np.ndarray, ...]:
        """Each moment's entry; then each entry's matrix, covariance, offset and root."""
        n, owner = self.n_states, f"{type(self.model).__name__}.{name}"
        entries, cases = self._moments_of(name, rows)
        if not cases.n_cases:
            return entries, *(np.zeros((0, n, n)),) * 4
        parts = self._ask(name, cases, size, variants)
        if name == "observation_matrices":
            check_width(self.model, width_of(parts[0], n), self.problem.series)
        matrices, covariances, offsets = spelt_out(parts, size, n, owner)
        roots, bad = roots_of(covariances)
        fault = "a covariance that is not finite, symmetric and semidefinite (no negative variance)"
        if not (all_finite(matrices) and (len(parts) < 3 or all_finite(offsets))):
            finite = np.isfinite(matrices).all(axis=(1, 2)) & np.isfinite(offsets).all(axis=1)
            bad, fault = int(finite.argmin()), "a matrix or an offset that is not finite"
        if bad < len(roots):
            case = cases.describe(bad % cases.n_cases)
            raise ModelError(f"{owner} gave {fault}{' at ' * bool(case)}{case}.")
        if variants:
            entries = (np.arange(0, len(roots), cases.n_cases)[:, None] + entries).ravel()
        return entries, matrices, covariances, offsets, roots

    def _ask(self, name: str, cases: Cases, size: int, variants: Sequence[Model]) -> list[Any]:
        if cases.columns and self.model._takes_arrays:
            return list(getattr(self.model, name)(**cases.columns))
        work = cases.n_cases * (10 + size * self.n_states) * self._n_passes
        is_costly = cases.n_cases >= _MANY_CASES and work >= _WORTH_COMPILING
        parts = is_costly and ask_compiled(name, cases, variants or [self.model])
        return parts or evaluate(self.model, name, cases.arguments(), variants)


def _moments_of_moves(schedule: Schedule, asked: tuple[str, ...]) -> dict[str, np.ndarray]:
    n_moves = schedule.n_moves
    dt = ((schedule.times - schedule.starts) / np.maximum(n_moves, 1)).repeat(n_moves)
    moments = {"dt": dt, "u": schedule.move_covariates}
    if "t" in asked:
        k = np.arange(len(dt)) - (n_moves.cumsum() - n_moves).repeat(n_moves)
        moments["t"] = schedule.starts.repeat(n_moves) + k * dt
    return {name: moments[name] for name in asked}


def _independent_sensors(
    values: np.ndarray, readout: Readout, roots: np.ndarray
) -> dict[str, np.ndarray]:
    """Take from each value what the noises of the earlier ones in its row say about its own."""
    entries, sensors = readout.entries, readout.matrices
    variances = readout.covariances.diagonal(axis1=1, axis2=2).copy()
    if np.count_nonzero(readout.offsets):
        values = values - readout.offsets[entries]
    if values.shape[1] > 1 and np.count_nonzero(readout.covariances) > np.count_nonzero(variances):
        missing = np.isnan(values)
        if missing.any():
            firsts, groups = distinct_rows(np.column_stack([entries, missing]))
            present, kept = ~missing[firsts], entries[firsts]
            mask = present[:, :, None] & present[:, None, :]
            roots = roots_of(readout.covariances[kept] * mask)[0]
            entries, sensors = groups, sensors[kept]
        sds = roots.diagonal(axis1=1, axis2=2)
        mixing = roots / np.where(sds > 0, sds, 1.0)[:, :, None]
        values, sensors, variances = np.where(missing, 0.0, values), sensors.copy(), sds**2
        for i in range(1, values.shape[1]):
            weights = mixing[:, :i, i]
            values[:, i] = _less(values[:, i], (weights[entries] * values[:, :i]).sum(axis=1))
            sensors[:, i] = _less(sensors[:, i], np.einsum("ej,ejk->ek", weights, sensors[:, :i]))
        values[missing] = np.nan
    return {
        "values": np.ascontiguousarray(values),
        "sensor_entries": entries,
        "sensors": sensors,
        "sensor_variances": variances,
    }


def _less(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(np.abs(a - b) <= _CANCELLED * np.abs(a), 0.0, a - b)
