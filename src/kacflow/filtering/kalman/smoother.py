"""The exact smoother.

The forward pass notes how the sources of each row's state make up those of the row before. Read
backwards, that is a linear Gaussian model of the sources, with no observations, so the filter
runs it too. No covariance is inverted or subtracted, and a diffuse start is no special case.

The quicker smoother of `backward_form` takes as many of the last rows as it can.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from kacflow.compiler.primitives import LANES
from kacflow.filtering.kalman.backward_form import Hindsight
from kacflow.filtering.kalman.covariance_form import Gaussian, link_size, score
from kacflow.filtering.kalman.passes import (
    FEW_ROWS,
    Laws,
    Moments,
    advance,
    first_belief,
    initial_root,
    new_log,
    new_notes,
)
from kacflow.filtering.kalman.sources import LINKS, Belief, Notes, new_belief
from kacflow.filtering.kalman.system import Batch, System


class Links:
    """For each of some rows: its state and the last row's sources, in terms of its own sources.

    A row's sources are the finite ones and then the diffuse ones, padded to `size`.
    """

    def __init__(self, system: System, span: range, rows: range, belief: Belief) -> None:
        n = system.n_states
        self.rows, self.size = rows, n + belief.n_diffuse
        self.last_belief = belief.resized(n, n + self.size)
        log, laws = new_log(self.last_belief, len(rows))
        own = range(rows.start - span.start, rows.stop - span.start)
        advance(self.last_belief, system.tabulate(span)[0], own, np.empty(len(span)), log=log)
        loadings = np.concatenate([laws.finite[:, :n], laws.diffuse], axis=1)
        self.state_offsets, self.state_loadings = laws.mean[:, :n], loadings[:, :, :n]
        self.offsets, self.loadings = laws.mean[:, n:], loadings[:, :, n:]
        self.roots = laws.finite[:, n:, n:]  # of what the row's own sources leave open


def links_backwards(system: System, n_rows: int) -> Iterator[Links]:
    """Of the first rows. All but the last stretch are filtered twice, so that one is in memory."""
    belief, n, stretches = first_belief(system.model), system.n_states, []
    for span in system.spans():
        start, end = span.start, min(span.stop, n_rows)
        while start < end:
            # Diffuse sources widen the links, and they usually go within the first rows.
            stop = min(2 * start + n, end) if belief.is_diffuse else end
            stretches.append((span, range(start, stop), belief))
            links = Links(system, *stretches[-1])
            belief, start = links.last_belief.resized(n, n), stop
    yield links
    for stretch in reversed(stretches[:-1]):
        yield Links(system, *stretch)


def _sources(links: Links, later: tuple[np.ndarray, np.ndarray] | None = None) -> Belief:
    """Those of the last row; `later` has the finite ones' mean and root, given later rows."""
    n, identity = links.last_belief.n, np.eye(links.size)
    diffuse = identity[n : n + links.last_belief.n_diffuse]
    sources = new_belief(np.zeros(links.size), identity[:n], diffuse, links.size, links.size)
    if later is not None:
        sources.mean[:n], sources.finite[:n, :n] = later
    return sources


def smooth_moments(system: System, whole: bool = False) -> Moments:
    """The state's mean at each row given all rows, with its variances or its whole covariance."""
    n, n_rows, model = system.n_states, system.n_rows, system.model
    if whole or n_rows <= FEW_ROWS:
        moments, first = Moments.empty(n_rows, n, whole), n_rows
    else:
        notes = new_notes(system, 2)
        moments, first = Moments(*notes.values), 0
        if model._start.is_proper:
            law = Gaussian.of_root(model._start.mean, initial_root(model))
            first = _smooth_quickly(system, law, 0, notes, Hindsight(n))
            if first < 0:
                return moments
    while True:  # the quick smoother gave up at `first`, so square roots go as far again
        first = min(2 * (first + n), n_rows)
        earlier = links_backwards(system, first)
        links = next(earlier)
        belief, later = links.last_belief, None
        if first < n_rows:
            if belief.is_diffuse:
                continue
            root, hindsight = belief.finite[:n, :n], Hindsight(n)
            law = Gaussian.of_root(belief.mean[:n], root)
            failed = _smooth_quickly(system, law, first, notes, hindsight)
            if failed >= 0 or (later := hindsight.on_sources(root)) is None:
                first = max(first, failed)
                continue
        _smooth_by_roots(chain([links], earlier), _sources(links, later), moments)
        return moments


def _smooth_quickly(
    system: System, law: Gaussian, first: int, smoothed: Notes, hindsight: Hindsight
) -> int:
    """The rows from `first` on. Returns the row at which it gave up, or else -1."""
    spans = [span for span in system.spans() if span.stop > first]
    longest, laws = max(map(len, spans)), [law]
    size = longest * link_size(system.n_states, system.n_observed) + LANES
    links, terms = Notes(kept=LINKS, values=np.zeros(size)), np.empty(longest)
    # All but the last span are filtered twice, as by square roots.
    for span in spans[:-1]:
        start = max(first - span.start, 0)
        reached, law = score(law, system.tabulate(span)[0], start, terms, links)
        if reached < len(span):
            return span.start + reached
        laws.append(law)
    for span, law in zip(reversed(spans), reversed(laws), strict=True):
        batch, start = system.tabulate(span)[0], max(first - span.start, 0)
        failed, smoothed.first_row = score(law, batch, start, terms, links)[0], span.start
        if failed < len(span) or (failed := hindsight.go_back(batch, start, links, smoothed)) >= 0:
            return span.start + failed
    return -1


def _smooth_by_roots(stretches: Iterator[Links], sources: Belief, moments: Moments) -> None:
    for links in stretches:
        count = len(links.rows)
        sources = sources.resized(links.size, links.size)
        batch = Batch(
            n_moves=np.minimum(np.arange(count + 1), 1),
            move_entries=np.arange(count - 1, -1, -1),
            transitions=np.ascontiguousarray(links.loadings),
            move_offsets=np.ascontiguousarray(links.offsets),
            move_roots=np.ascontiguousarray(links.roots),
        )
        # One more row takes the sources on to the stretch before.
        log, laws = new_log(sources, count + 1)
        advance(sources, batch, range(count + 1), np.empty(count + 1), log=log)
        laws = Laws(*(array[count - 1 :: -1] for array in laws))
        moments.fill(links.rows, laws.mapped(links.state_loadings, links.state_offsets))
