"""The state at each row given the data up to `lag` rows later, in O(N) a row whatever the lag.

Rows come in stretches of `lag`. An ancestor `lag` rows back is found by composing two maps: from
the present row to the end of the stretch before, and from there to the row wanted.
"""

import numpy as np

from kacflow.filtering.smoothing.history import Forward, Stretch
from kacflow.filtering.smoothing.summaries import Summary

_PICKS_AT_ONCE = 2**15  # which stay in the cache


def _ancestors(stretch: Stretch) -> np.ndarray:
    """By row: the ancestor there of each particle of the stretch's last row."""
    ancestors = np.empty_like(stretch.parents)
    line = np.arange(ancestors.shape[1], dtype=np.int32)
    for row in range(len(ancestors) - 1, -1, -1):
        ancestors[row] = line
        line = stretch.parents[row].take(line) if stretch.selected[row] else line
    return ancestors


def smooth_with_lag(forward: Forward, summary: Summary, lag: int) -> None:
    earlier: tuple[Stretch, np.ndarray] | None = None
    for stretch in forward.stretches(lag):
        n_rows, is_last = len(stretch.values), stretch.first_row + lag >= forward.n_rows
        if earlier is not None:
            before, ancestors = earlier
            line = np.arange(ancestors.shape[1], dtype=np.int32)
            # The series may end inside this stretch, and its last row then serves for the rest.
            for row in range(lag):
                if row < n_rows and stretch.selected[row]:
                    line = line.take(stretch.parents[row])
                ancestors[row] = ancestors[row].take(line)
            length = max(_PICKS_AT_ONCE // len(line), 1)
            for rows in (np.arange(row, min(row + length, lag)) for row in range(0, lag, length)):
                logs, own = (
                    stretch.log_weights[np.minimum(rows, n_rows - 1)],
                    slice(rows[0], rows[-1] + 1),
                )
                logs -= logs.max(axis=1, keepdims=True)
                summary.add(
                    before.first_row + rows[0],
                    before.values[own],
                    ancestors[own],
                    np.exp(logs, out=logs),
                )
        earlier = stretch, _ancestors(stretch)
        if is_last:
            weights = np.tile(stretch.weights(-1), (n_rows, 1))
            summary.add(stretch.first_row, stretch.values, earlier[1], weights)
