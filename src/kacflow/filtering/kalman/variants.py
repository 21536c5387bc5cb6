"""The exact likelihood at many values of a model's parameters, in one compiled call."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kacflow.compiler.memory import Floats, Record, call_address, offset
from kacflow.compiler.native import compile_functions
from kacflow.errors import ModelError
from kacflow.filtering.kalman.covariance_form import compiled_recursion, room_size
from kacflow.filtering.kalman.dense import layout_of
from kacflow.filtering.kalman.model import read_starts
from kacflow.filtering.kalman.passes import NO_LOG, NO_NOTES
from kacflow.filtering.kalman.sources import Belief, Notes, add_multiple, clear, copy, new_belief
from kacflow.filtering.kalman.square_root import Log, compiled_filter
from kacflow.filtering.kalman.system import BATCH_ENTRIES, Batch, System, moves_before, roots_of
from kacflow.filtering.model import Model

_NANOSECONDS_A_CALL = 3e6  # beyond which its Python hardly counts, and threads can share a batch


class Passes(Record):
    by_roots: int  # the addresses of the two recursions
    by_covariances: int
    belief: Belief
    no_log: Log
    no_notes: Notes
    stride: int
    square: int
    room: Floats
    room_size: int
    # By variant:
    means: Floats
    roots: Floats
    diffuse: Floats
    terms: Floats


def _restart(passes: Passes, variant: int) -> None:
    belief = passes.belief
    n = belief.n
    belief.n_diffuse, belief.scale = 0, 0.0
    copy(belief.mean, offset(passes.means, variant * n), n)
    clear(belief.finite, 2 * n * (n + 1))
    clear(belief.diffuse, n * (n + 1))
    for i in range(n):
        copy(offset(belief.finite, i * (n + 1)), offset(passes.roots, (variant * n + i) * n), n)
        if passes.diffuse[variant * n + i]:
            belief.diffuse[belief.n_diffuse * (n + 1) + i] = 1.0
            belief.n_diffuse += 1


def _by_roots(passes: Passes, batch: Batch, first: int, stop: int, terms: Floats) -> None:
    belief, no_notes = passes.belief, passes.no_notes
    call_address(passes.by_roots, belief, batch, first, stop, terms, no_notes, passes.no_log)


def _by_covariances(passes: Passes, batch: Batch, first: int, terms: Floats) -> int:
    belief, room = passes.belief, passes.room
    n, stride = belief.n, passes.stride
    clear(room, passes.room_size)
    for source in range(n):
        loadings = offset(belief.finite, source * (n + 1))
        for i in range(n):
            add_multiple(offset(room, i * stride), loadings[i], loadings, n)
    copy(offset(room, passes.square), belief.mean, n)
    recursion = passes.by_covariances
    return call_address(recursion, batch, first, terms, passes.no_notes, room, n, stride)


def score_variants(passes: Passes, batch: Batch, count: int) -> int:
    """The two recursions take turns as in `log_likelihood_terms`."""
    n_rows = batch.n_rows
    n_moves = moves_before(batch, n_rows)
    for variant in range(count):
        terms, row, reached = offset(passes.terms, variant * n_rows), 0, 0
        _restart(passes, variant)
        while True:
            if not passes.belief.n_diffuse:
                reached = _by_covariances(passes, batch, row, terms)
            if reached == n_rows:
                break
            reached = min(2 * reached + passes.belief.n, n_rows)
            _by_roots(passes, batch, row, reached, terms)
            row = reached
        batch.values = offset(batch.values, n_rows * batch.n_observed)
        batch.sensor_entries = offset(batch.sensor_entries, n_rows)
        batch.move_entries = offset(batch.move_entries, n_moves)
    return 0


@functools.cache
def _compiled() -> Any:
    return compile_functions(score_variants)["score_variants"]


def most_variants(system: System) -> int:
    """How many one call may take. 0 if the model or the series is too large to gain by it."""
    n_steps = max(system.n_rows, int(system.problem.schedule.n_moves.sum()))
    size = system.n_states + system.n_observed
    nanoseconds = n_steps * (20 + 2.5 * system.n_states**2 * system.n_observed)
    most = int(_NANOSECONDS_A_CALL / nanoseconds)
    return min(most, BATCH_ENTRIES // (n_steps * (size**2 if system.varies else size)))


class Variants:
    """Scores models that differ from a system's only in their parameters. One call at a time."""

    def __init__(self, system: System) -> None:
        self._system, n, n_observed = system, system.n_states, system.n_observed
        _, unrolled, stride, square = layout = layout_of(n)
        size = room_size(square, stride, n, n_observed)
        self._passes = Passes(
            by_roots=compiled_filter().addresses["filter_rows"],
            by_covariances=compiled_recursion(unrolled, n_observed).addresses["score_rows"],
            belief=new_belief(np.zeros(n), np.zeros((n, n)), np.zeros((n, n)), n, n),
            no_log=NO_LOG,
            no_notes=NO_NOTES,
            stride=stride,
            square=square,
            room=layout.room(size),
            room_size=size,
        )

    def terms(self, models: Sequence[Model]) -> np.ndarray:
        """By model and row, as `log_likelihood_terms`. One model that fails spoils them all."""
        system, passes = self._system, self._passes
        batch = system.tabulate_variants(range(system.n_rows), models)[0]
        means, covariances, diffuse = read_starts(system.model, models)
        passes.roots, n_valid = roots_of(covariances)
        if n_valid < len(models):
            raise ModelError("An initial covariance is not symmetric and semidefinite.")
        passes.means, passes.diffuse = means, diffuse.astype(float)
        passes.terms = np.empty((len(models), system.n_rows))
        _compiled()(passes.address, batch.address, len(models))
        return passes.terms
