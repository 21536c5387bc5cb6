"""Passes over a whole series: one for the likelihood, and one for the moments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.memory import address_of
from kacflow.errors import ModelError
from kacflow.filtering.kalman.covariance_form import Gaussian, score
from kacflow.filtering.kalman.model import LinearGaussian
from kacflow.filtering.kalman.sources import DIFFUSE_ROUNDING, Belief, new_belief
from kacflow.filtering.kalman.square_root import Log, compiled_filter
from kacflow.filtering.kalman.system import Batch, System, roots_of

NO_LOG = Log()
_FEW_ROWS = 32  # for which compiling and setting up a second recursion cannot pay


def _initial_root(model: LinearGaussian) -> np.ndarray:
    roots, n_valid = roots_of(model._start.covariance[None])
    if not n_valid:
        raise ModelError(
            f"{type(model).__name__}.initial_moments gave a covariance that is not symmetric and "
            "semidefinite (no negative variance)."
        )
    return roots[0]  # type: ignore[no-any-return]


def first_belief(model: LinearGaussian) -> Belief:
    start, n = model._start, len(model._start.mean)
    return new_belief(start.mean, _initial_root(model), np.eye(n)[start.diffuse], n, n)


def advance(
    belief: Belief,
    batch: Batch,
    rows: range,
    terms: np.ndarray,
    before: Log = NO_LOG,
    after: Log = NO_LOG,
) -> None:
    """Take a belief through some rows of a batch, by square roots."""
    outputs = address_of(terms), before.address, after.address
    compiled_filter()["filter_rows"](belief.address, batch.address, rows.start, rows.stop, *outputs)


def log_likelihood_terms(system: System) -> np.ndarray:
    """Each row's share; -inf for a row that the model cannot produce.

    Square roots take the rows of a diffuse start. Whenever the covariance recursion gives up,
    they redo its rows and go as far again, so that little work is wasted.
    """
    model, n, n_rows = system.model, system.n_states, system.n_rows
    terms, row = np.empty(n_rows), 0
    reached = n_rows if n_rows <= _FEW_ROWS else 0
    if model._start.is_proper and not reached:
        reached = _score_quickly(system, model._start.mean, _initial_root(model), 0, terms)
        if reached == n_rows:
            return terms
    belief = first_belief(model)
    while True:
        stop = min(2 * reached + n, n_rows)
        for batch, start, rows in _batches(system, row, stop):
            advance(belief, batch, rows, terms[start:])
        row = reached = stop
        if not belief.is_diffuse:
            reached = _score_quickly(system, belief.mean, belief.finite[:n, :n], row, terms)
        if reached == n_rows:
            return terms


def _batches(system: System, first: int, stop: int) -> Iterator[tuple[Batch, int, range]]:
    """Each batch that holds some of these rows, where it starts, and which of its own they are."""
    for span in system.spans(keeps_moments=False):
        rows = range(max(first - span.start, 0), min(stop, span.stop) - span.start)
        if rows:
            yield system.tabulate(span)[0], span.start, rows


def _score_quickly(
    system: System, mean: np.ndarray, root: np.ndarray, first: int, terms: np.ndarray
) -> int:
    """Returns the row at which the covariance recursion gave up, or the number of rows."""
    law = Gaussian(mean, np.dot(root.T, root))
    for batch, start, rows in _batches(system, first, system.n_rows):
        reached, law = score(law, batch, rows.start, terms[start:])
        if reached < rows.stop:
            return start + reached
    return system.n_rows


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


def new_log(belief: Belief, n_rows: int) -> tuple[Log, Laws]:
    """Room to note a belief at each row, and a view of it."""
    width = belief.width
    values = np.zeros((n_rows, 1 + width + belief.n_diffuse, width))
    laws = Laws(values[:, 0], values[:, 1 : 1 + width], values[:, 1 + width :])
    return Log(is_kept=1, n_diffuse=belief.n_diffuse, values=values), laws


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


STAGES = ("predicted", "filtered", "observation")


def filter_moments(
    system: System, belief: Belief, stages: tuple[str, ...] = STAGES, whole: bool = False
) -> list[Moments]:
    """Take a belief through all rows, and return the moments at some of the `STAGES`."""
    sizes = dict.fromkeys(STAGES, system.n_states) | {"observation": system.n_observed}
    moments = {stage: Moments.empty(system.n_rows, sizes[stage], whole) for stage in stages}
    for rows in system.spans():
        batch, readout = system.tabulate(rows)
        (before, predicted), (after, filtered) = (new_log(belief, len(rows)) for _ in range(2))
        advance(belief, batch, range(len(rows)), np.empty(len(rows)), before, after)
        for stage, laws in ("predicted", predicted), ("filtered", filtered):
            if stage in moments:
                moments[stage].fill(rows, laws)
        if observed := moments.get("observation"):
            entries, noise = readout.entries, readout.covariances
            transposed = readout.matrices.transpose(0, 2, 1)[entries]
            observed.fill(rows, predicted.mapped(transposed, readout.offsets[entries]))
            noise = noise if whole else noise.diagonal(axis1=1, axis2=2)
            observed.spread[rows.start : rows.stop] += noise[entries]
    return list(moments.values())
