"""The smoother that goes with the covariance recursion, after Durbin and Koopman.

Going back, it gathers what the later rows say of the state: a pull r and a weight N. A filtered law
(m, P) then becomes (m + P r, P - P N P). That subtracts too, so it also watches for lost digits.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from kacflow.compiler.memory import Floats, address_of, local_floats, offset
from kacflow.compiler.native import Library, compile_functions
from kacflow.filtering.kalman.covariance_form import MOST_CANCELLATION, link_size
from kacflow.filtering.kalman.dense import (
    arithmetic,
    find_reach,
    inner,
    layout_of,
    load_matrix,
    square_of,
)
from kacflow.filtering.kalman.sources import Notes, copy
from kacflow.filtering.kalman.system import Batch, moves_before

_N_MATRICES, _N_VECTORS = 5, 7


def _note_peaks(peaks: Floats, weight: Floats, n: int, stride: int) -> None:
    for i in range(n):
        peaks[i] = max(peaks[i], weight[i * stride + i])


def _build(size: int) -> Callable[..., int]:
    multiply, advance, combine, add, copy_row = arithmetic(size)
    n_locals = _N_MATRICES * size * size + _N_VECTORS * size + 1

    def smooth_rows(
        batch: Batch, first: int, links: Floats, notes: Notes, room: Floats, n: int, stride: int
    ) -> int:
        """Go from the last row to before `first`. Returns the row where it gave up, or else -1.

        `room` starts with the weight, the pull, and the peaks of the weight's diagonal.
        """
        n, stride, n_observed = size or n, size or stride, batch.n_observed
        square = square_of(size, n, stride)
        weight = local_floats(n_locals) if size else room
        pull, peaks = offset(weight, square), offset(weight, square + stride)
        moved, reach = offset(peaks, stride), offset(peaks, 2 * stride)
        sensor, sizes = offset(peaks, 3 * stride), offset(peaks, 4 * stride)
        no_reach, half = offset(peaks, 5 * stride), offset(peaks, 6 * stride)
        f, p, no_noise = offset(half, square), offset(half, 2 * square), offset(half, 3 * square)
        copy(weight, room, _N_MATRICES * square + _N_VECTORS * stride)
        entry, move = -1, moves_before(batch, batch.n_rows)
        for row in range(batch.n_rows - 1, first - 1, -1):
            link = offset(links, row * link_size(n, n_observed))
            for k in range(n):
                copy_row(offset(p, k * stride), offset(link, (1 + k) * n), n)
            means = offset(notes.values, (notes.first_row + row) * n)
            combine(moved, pull, p, n, stride)
            for i in range(n):
                means[i], moved[i] = link[i] + moved[i], p[i * stride + i]
            copy_row(sizes, moved, n)
            multiply(half, weight, p, no_reach, n, stride)
            for k in range(n):
                for i in range(n):
                    moved[i] -= p[k * stride + i] * half[k * stride + i]
                    sizes[i] += p[k * stride + i] ** 2 * peaks[k]
            for i in range(n):
                means[notes.spacing + i] = moved[i]
                if not moved[i] * MOST_CANCELLATION >= sizes[i]:
                    return row

            for j in range(n_observed - 1, -1, -1):
                if math.isnan(batch.values[row * n_observed + j]):
                    continue
                gain = offset(link, n * (n + 1) + j * (n + 2))
                residual, precision = gain[n], gain[n + 1]
                place = batch.sensor_entries[row] * n_observed + j
                copy(sensor, offset(batch.sensors, place * n), n)
                add(pull, residual * precision - inner(gain, pull, n, 1), sensor, n)
                combine(moved, gain, weight, n, stride)
                add(moved, -0.5 * (precision + inner(gain, moved, n, 1)), sensor, n)
                for i in range(n):
                    add(offset(weight, i * stride), -sensor[i], moved, n)
                    add(offset(weight, i * stride), -moved[i], sensor, n)
                _note_peaks(peaks, weight, n, stride)
            for _ in range(batch.n_moves[row]):
                move -= 1
                if batch.move_entries[move] != entry:
                    entry = batch.move_entries[move]
                    load_matrix(f, offset(batch.transitions, entry * n * n), 1, n, n, stride)
                    find_reach(reach, f, n, stride)
                combine(moved, pull, f, n, stride)
                copy_row(pull, moved, n)
                advance(weight, half, f, no_noise, reach, n, stride)
                _note_peaks(peaks, weight, n, stride)
        copy(room, weight, square + 2 * stride)
        return -1

    return smooth_rows


@functools.cache
def _compiled(size: int) -> Library:
    return compile_functions(_build(size))


class Hindsight:
    """What the rows that it has gone back through say of the state before them."""

    def __init__(self, n: int) -> None:
        self._layout = layout = layout_of(n)
        self._room = layout.room(_N_MATRICES * layout.square + _N_VECTORS * layout.stride)

    def go_back(self, batch: Batch, first: int, links: Notes, smoothed: Notes) -> int:
        n, size, stride, _ = self._layout
        arrays = address_of(links.values), smoothed.address, address_of(self._room)
        return _compiled(size)["smooth_rows"](batch.address, first, *arrays, n, stride)

    def on_sources(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and root of the filtered state's sources; None if that would lose digits."""
        n, _, _, square = self._layout
        weight, pull = self._layout.matrix(self._room), self._room[square : square + n]
        variances, axes = np.linalg.eigh(np.eye(n) - root @ weight @ root.T)
        size = 1 + ((root * root) @ weight.diagonal()).max()
        if not variances[0] * MOST_CANCELLATION >= size:
            return None
        return root @ pull, (axes * np.sqrt(variances)).T
