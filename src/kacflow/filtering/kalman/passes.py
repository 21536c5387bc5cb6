"""Passes over a whole series: one for the likelihood, and one for the moments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.memory import address_of
from kacflow.errors import ModelError
from kacflow.filtering.kalman.covariance_form import Gaussian, score
from kacflow.filtering.kalman.model import LinearGaussian
from kacflow.filtering.kalman.sources import DIFFUSE_ROUNDING, MOMENTS, Belief, Notes, new_belief
from kacflow.filtering.kalman.square_root import FILTERED, PREDICTED, Log, compiled_filter
from kacflow.filtering.kalman.system import Batch, System, roots_of

NO_LOG, NO_NOTES = Log(), Notes()
FEW_ROWS = 32  # for which compiling and setting up a second recursion cannot pay


def initial_root(model: LinearGaussian) -> np.ndarray:
    roots, n_valid = roots_of(model._start.covariance[None])
    if not n_valid:
        raise ModelError(
            f"{type(model).__name__}.initial_moments gave a covariance that is not symmetric and "
            "semidefinite (no negative variance)."
        )
    return roots[0]  # type: ignore[no-any-return]


def first_belief(model: LinearGaussian) -> Belief:
    start, n = model._start, len(model._start.mean)
    return new_belief(start.mean, initial_root(model), np.eye(n)[start.diffuse], n, n)


def advance(
    belief: Belief,
    batch: Batch,
    rows: range,
    terms: np.ndarray,
    notes: Notes = NO_NOTES,
    log: Log = NO_LOG,
) -> None:
    """Take a belief through some rows of a batch, by square roots."""
    outputs = address_of(terms), notes.address, log.address
    compiled_filter()["filter_rows"](belief.address, batch.address, rows.start, rows.stop, *outputs)


def log_likelihood_terms(system: System) -> np.ndarray:
    """Each row's share; -inf for a row that the model cannot produce."""
    return _filter(system, NO_NOTES)[0]


def _filter(system: System, notes: Notes) -> tuple[np.ndarray, Belief | Gaussian]:
    """Square roots take the rows of a diffuse start. Whenever the covariance recursion gives up,
    they redo its rows and go as far again, so that little work is wasted."""
    model, n, n_rows = system.model, system.n_states, system.n_rows
    terms, row = np.empty(n_rows), 0
    reached = n_rows if n_rows <= FEW_ROWS else 0
    if model._start.is_proper and not reached:
        law = Gaussian.of_root(model._start.mean, initial_root(model))
        reached, law = _score_quickly(system, law, 0, terms, notes)
        if reached == n_rows:
            return terms, law
    belief = first_belief(model)
    while True:
        stop = min(2 * reached + n, n_rows)
        for batch, start, rows in _batches(system, row, stop, notes):
            advance(belief, batch, rows, terms[start:], notes)
        row = reached = stop
        if row == n_rows:
            return terms, belief
        if not belief.is_diffuse:
            law = Gaussian.of_root(belief.mean, belief.finite[:n, :n])
            reached, law = _score_quickly(system, law, row, terms, notes)
            if reached == n_rows:
                return terms, law


def _batches(
    system: System, first: int, stop: int, notes: Notes
) -> Iterator[tuple[Batch, int, range]]:
    """Each batch that holds some of these rows, where it starts, and which of its own they are."""
    for span in system.spans(keeps_moments=False):
        rows = range(max(first - span.start, 0), min(stop, span.stop) - span.start)
        if rows:
            if notes is not NO_NOTES:
                notes.first_row = span.start
            yield system.tabulate(span)[0], span.start, rows


def _score_quickly(
    system: System, law: Gaussian, first: int, terms: np.ndarray, notes: Notes
) -> tuple[int, Gaussian]:
    """Returns the row at which the covariance recursion gave up, or the number of rows."""
    for batch, start, rows in _batches(system, first, system.n_rows, notes):
        reached, law = score(law, batch, rows.start, terms[start:], notes)
        if reached < rows.stop:
            return start + reached, law
    return system.n_rows, law


def new_notes(system: System, n_tables: int) -> Notes:
    n_rows, n = system.n_rows, system.n_states
    check_memory(8.0 * n_tables * n_rows * n, f"The moments of {n_rows:,} rows")
    return Notes(kept=MOMENTS, spacing=n_rows * n, values=np.empty((n_tables, n_rows, n)))


class Filtered(NamedTuple):
    terms: np.ndarray
    tables: np.ndarray  # the predicted means and variances, then the filtered ones
    last: Belief | Gaussian


def state_moments(system: System) -> Filtered:
    notes = new_notes(system, 4)
    terms, last = _filter(system, notes)
    return Filtered(terms, notes.values, last)


def as_belief(law: Belief | Gaussian, system: System) -> Belief:
    """The last row's law in square-root form."""
    if isinstance(law, Belief):
        return law
    (root,), is_valid = roots_of(law.covariance[None])
    if is_valid:
        return new_belief(law.mean, root, root[:0], len(root), len(root))
    belief = first_belief(system.model)
    for batch, _, rows in _batches(system, 0, system.n_rows, NO_NOTES):
        advance(belief, batch, rows, np.empty(len(rows)))
    return belief


class Laws(NamedTuple):
    """A normal law at each of some rows, in square-root form."""

    mean: np.ndarray
    finite: np.ndarray  # by row, source and quantity
    diffuse: np.ndarray

    def mapped(self, transposed: np.ndarray, offsets: np.ndarray) -> "Laws":
        """The laws of matrix @ quantities + offset, with one of each for every row."""
        diffuse = self.diffuse @ transposed
        terms = np.abs(self.diffuse).sum(axis=1, keepdims=True) @ np.abs(transposed)
        diffuse *= np.abs(diffuse).sum(axis=1, keepdims=True) > DIFFUSE_ROUNDING * terms
        mean = np.einsum("ri,rij->rj", self.mean, transposed) + offsets
        return Laws(mean, self.finite @ transposed, diffuse)

    def variances(self) -> np.ndarray:
        variances = np.einsum("rsi,rsi->ri", self.finite, self.finite)
        return np.where(self.diffuse.any(axis=1), np.inf, variances)

    def covariances(self) -> np.ndarray:
        covariances, diffuse = (t.transpose(0, 2, 1) @ t for t in (self.finite, self.diffuse))
        sizes = np.sqrt(diffuse.diagonal(axis1=1, axis2=2))
        infinite = np.abs(diffuse) > DIFFUSE_ROUNDING * sizes[:, :, None] * sizes[:, None, :]
        covariances[infinite] = np.copysign(np.inf, diffuse[infinite])
        return (covariances + covariances.transpose(0, 2, 1)) / 2  # type: ignore[no-any-return]


def new_log(belief: Belief, n_rows: int, stage: int = FILTERED) -> tuple[Log, Laws]:
    """Room to note a belief at each row, and a view of it."""
    width = belief.width
    values = np.zeros((n_rows, 1 + width + belief.n_diffuse, width))
    laws = Laws(values[:, 0], values[:, 1 : 1 + width], values[:, 1 + width :])
    return Log(stage=stage, n_diffuse=belief.n_diffuse, values=values), laws


class Moments(NamedTuple):
    """Means, with variances or whole covariances, at each row."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, size: int, whole: bool) -> "Moments":
        shape = (n_rows, size, size) if whole else (n_rows, size)
        check_memory(8.0 * n_rows * size * (1 + size**whole), f"The moments of {n_rows:,} rows")
        return cls(np.empty((n_rows, size)), np.empty(shape))

    def fill(self, rows: range, laws: Laws) -> None:
        self.mean[rows.start : rows.stop] = laws.mean
        whole = self.spread.ndim == 3
        self.spread[rows.start : rows.stop] = laws.covariances() if whole else laws.variances()


def root_moments(
    system: System, belief: Belief, stage: str, whole: bool, notes: Notes = NO_NOTES
) -> Moments:
    """By square roots alone: of the "predicted" or "filtered" state, or of the "observation"."""
    size = system.n_observed if stage == "observation" else system.n_states
    moments = Moments.empty(system.n_rows, size, whole)
    for rows in system.spans():
        batch, readout = system.tabulate(rows)
        log, laws = new_log(belief, len(rows), FILTERED if stage == "filtered" else PREDICTED)
        if notes is not NO_NOTES:
            notes.first_row = rows.start
        advance(belief, batch, range(len(rows)), np.empty(len(rows)), notes, log)
        if stage != "observation":
            moments.fill(rows, laws)
            continue
        entries, noise = readout.entries, readout.covariances
        transposed = readout.matrices.transpose(0, 2, 1)[entries]
        moments.fill(rows, laws.mapped(transposed, readout.offsets[entries]))
        noise = noise if whole else noise.diagonal(axis1=1, axis2=2)
        moments.spread[rows.start : rows.stop] += noise[entries]
    return moments
