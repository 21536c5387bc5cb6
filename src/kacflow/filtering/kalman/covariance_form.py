"""The covariance recursion, which is several times faster than square roots.

It subtracts covariances, so it watches for lost digits, and gives up when too many go.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kacflow.compiler.memory import Floats, address_of, local_floats, offset
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.primitives import LANES
from kacflow.compiler.stirling import HALF_LOG_TWO_PI
from kacflow.filtering.kalman.dense import (
    arithmetic,
    find_reach,
    inner,
    layout_of,
    load_matrix,
    square_of,
)
from kacflow.filtering.kalman.sources import LINKS, MOMENTS, Notes, clear, copy
from kacflow.filtering.kalman.system import Batch, moves_before

MOST_CANCELLATION = 1e5  # how much smaller than its terms a variance may be
_SETTLED = 4e-15  # a relative change in the covariance that is rounding error
_CHECK_EVERY = 8  # rows, for a settled covariance
_WATCH_EVERY = 16  # rows, for a move that cancels variances, when only the likelihood is wanted
_WORTH_ROTATING = 300  # rows


def link_size(n: int, n_observed: int) -> int:
    """A row's mean and covariance; then each value's gain, residual and precision."""
    return n * (n + 1) + n_observed * (n + 2)


def _sizes_of_terms(sizes: Floats, p: Floats, f: Floats, n: int, stride: int) -> None:
    """What each variance would be after a move if the states were uncorrelated."""
    clear(sizes, n)
    for k in range(n):
        for i in range(n):
            sizes[i] += f[k * stride + i] ** 2 * abs(p[k * stride + k])


def _has_cancelled(p: Floats, sizes: Floats, n: int, stride: int) -> bool:
    cancelled = False
    for i in range(n):
        cancelled |= abs(p[i * stride + i]) * MOST_CANCELLATION < sizes[i]
    return cancelled


def _has_shrunk(p: Floats, peaks: Floats, n: int, stride: int) -> bool:
    """Whether a variance is now too small beside its own past to be reported."""
    shrunk = False
    for i in range(n):
        peaks[i] = max(peaks[i], p[i * stride + i])
        shrunk |= not p[i * stride + i] * MOST_CANCELLATION >= peaks[i]
    return shrunk


def _has_settled(p: Floats, earlier: Floats, n: int, stride: int) -> bool:
    settled = True
    for i in range(n):
        for j in range(n):
            change = p[i * stride + j] - earlier[i * stride + j]
            settled &= change * change <= _SETTLED**2 * p[i * stride + i] * p[j * stride + j]
    return settled


def _repeats(
    batch: Batch, row: int, move: int, entry: int, sensor_entry: int, n_observed: int
) -> bool:
    """Whether a row is complete, and takes one move, and has these matrices."""
    if batch.n_moves[row] != 1 or batch.move_entries[move] != entry:
        return False
    complete = batch.sensor_entries[row] == sensor_entry
    for i in range(n_observed):
        complete &= not math.isnan(batch.values[row * n_observed + i])
    return bool(complete)


def _build(size: int, is_single: bool) -> Callable[..., int]:
    """The recursion for `size` states, or for any number if that is 0, and one series or more."""
    _, advance, combine, add, _ = arithmetic(size)
    n_locals = 5 * size * size + 3 * size + 1

    def score_rows(
        batch: Batch, first: int, terms: Floats, notes: Notes, room: Floats, n: int, stride: int
    ) -> int:
        """Returns the row at which it gave up, or the number of rows.

        `room` starts with the covariance and the mean, and is otherwise zero.
        """
        n, stride, n_observed = size or n, size or stride, 1 if is_single else batch.n_observed
        square, kept = square_of(size, n, stride), notes.kept
        p = local_floats(n_locals) if size else room  # locals can live in registers
        mean, moved = offset(p, square), offset(p, square + stride)
        reach, half = offset(moved, stride), offset(moved, 2 * stride)
        f, q, earlier = offset(half, square), offset(half, 2 * square), offset(half, 3 * square)
        gains = offset(room, 5 * square + 3 * stride)
        precisions = offset(gains, n_observed * stride)
        constants, peaks = offset(precisions, n_observed), offset(precisions, 2 * n_observed)
        copy(p, room, square + stride)
        entry, sensor_entry, n_repeats, settled = -1, -1, 0, False
        shifts, values, sensors = batch.move_offsets, batch.values, batch.sensors
        move = moves_before(batch, first)
        for row in range(first, batch.n_rows):
            repeats = _repeats(batch, row, move, entry, sensor_entry, n_observed)
            n_repeats, sensor_entry = (n_repeats + 1) * repeats, batch.sensor_entries[row]
            settled &= repeats
            for _ in range(batch.n_moves[row]):
                if batch.move_entries[move] != entry:
                    entry = batch.move_entries[move]
                    load_matrix(f, offset(batch.transitions, entry * n * n), n, 1, n, stride)
                    load_matrix(q, offset(batch.move_covariances, entry * n * n), n, 1, n, stride)
                    find_reach(reach, f, n, stride)
                move += 1
                combine(moved, mean, f, n, stride)
                for i in range(n):
                    mean[i] = moved[i] + shifts[entry * n + i]
                if not settled:
                    is_watched = kept > 0 or (row - first) % _WATCH_EVERY == 0
                    if is_watched:
                        _sizes_of_terms(moved, p, f, n, stride)
                    advance(p, half, f, q, reach, n, stride)
                    if is_watched and _has_cancelled(p, moved, n, stride):
                        return row
            page = offset(notes.values, (notes.first_row + row) * n)
            if kept == MOMENTS:
                for i in range(n):
                    variance = page[notes.spacing + i - n] if settled else p[i * stride + i]
                    page[i], page[notes.spacing + i] = mean[i], variance
            was_settled = settled
            if not settled and n_repeats % _CHECK_EVERY == _CHECK_EVERY - 2:
                copy(earlier, p, square)
            elif not settled and n_repeats % _CHECK_EVERY == _CHECK_EVERY - 1:
                settled = _has_settled(p, earlier, n, stride)

            term, link = 0.0, offset(notes.values, row * link_size(n, n_observed))
            for j in range(n_observed):
                value, place = values[row * n_observed + j], sensor_entry * n_observed + j
                if math.isnan(value):
                    continue
                sensor, gain = offset(sensors, place * n), offset(gains, j * stride)
                if not was_settled:
                    combine(moved, sensor, p, n, stride)
                    variance = inner(sensor, moved, n, 1) + batch.sensor_variances[place]
                    largest = 0.0
                    for i in range(n):
                        peaks[i] = max(peaks[i], p[i * stride + i])
                        largest += sensor[i] * sensor[i] * peaks[i]
                    if not variance * MOST_CANCELLATION > largest:
                        return row
                    precisions[j] = precision = 1.0 / variance
                    constants[j] = -0.5 * math.log(variance) - HALF_LOG_TWO_PI
                    for i in range(n):
                        gain[i] = moved[i] * precision
                        add(offset(p, i * stride), -moved[i] * precision, moved, n)
                residual = value - inner(sensor, mean, n, 1)
                add(mean, residual, gain, n)
                term += constants[j] - 0.5 * residual * residual * precisions[j]
                if kept == LINKS:
                    update = offset(link, n * (n + 1) + j * (n + 2))
                    copy(update, gain, n)
                    update[n], update[n + 1] = residual, precisions[j]
            terms[row] = term
            if kept and not was_settled and _has_shrunk(p, peaks, n, stride):
                return row
            if kept == MOMENTS:
                page = offset(page, 2 * notes.spacing)
                for i in range(n):
                    page[i], page[notes.spacing + i] = mean[i], p[i * stride + i]
            elif kept == LINKS:
                copy(link, mean, n)
                for k in range(n):
                    copy(offset(link, (1 + k) * n), offset(p, k * stride), n)
        copy(room, p, square + stride)
        return batch.n_rows

    return score_rows


@functools.cache
def _compiled(size: int, is_single: bool) -> Library:
    return compile_functions(_build(size, is_single))


def compiled_recursion(size: int, n_observed: int) -> Library:
    return _compiled(size, size > 0 and n_observed == 1)


def room_size(square: int, stride: int, n: int, n_observed: int) -> int:
    return 5 * square + 3 * stride + n_observed * (stride + 2) + n


class Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of_root(cls, mean: np.ndarray, root: np.ndarray) -> "Gaussian":
        return cls(mean, np.dot(root.T, root))

    def mapped(self, matrix: np.ndarray) -> "Gaussian":
        return Gaussian(matrix @ self.mean, matrix @ self.covariance @ matrix.T)


def score(
    law: Gaussian, batch: Batch, first: int, terms: np.ndarray, notes: Notes
) -> tuple[int, Gaussian]:
    """Fill `terms` from the row `first` on. Returns where it stopped, and the law there."""
    is_large = len(law.mean) > LANES and batch.n_rows - first >= _WORTH_ROTATING
    if is_large and not notes.kept and _is_dense(batch):
        into, back = _hessenberg_basis(batch)
        noise = Gaussian(batch.move_offsets[0], batch.move_covariances[0]).mapped(into)
        rotated = Batch(
            **{name: getattr(batch, name) for name in Batch.field_types}
            | {
                "transitions": np.tril(back.T @ batch.transitions @ into.T, 1),
                "move_offsets": noise.mean,
                "move_covariances": noise.covariance,
                "sensors": batch.sensors @ back,
            }
        )
        reached, law = _run(law.mapped(into), rotated, first, terms, notes)
        return reached, law.mapped(back)
    return _run(law, batch, first, terms, notes)


def _is_dense(batch: Batch) -> bool:
    """Whether there is one move, with no zeros to exploit in F and a scale for each state in Q."""
    if len(batch.transitions) != 1:
        return False
    return bool(batch.transitions.all() and batch.move_covariances[0].diagonal().all())


def _hessenberg_basis(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """To and from coordinates in which F is nearly triangular, which more than halves the work."""
    from scipy.linalg import hessenberg

    scales = np.sqrt(batch.move_covariances[0].diagonal())
    rotation = hessenberg(batch.transitions[0].T * scales / scales[:, None], calc_q=True)[1]
    return rotation.T / scales, scales[:, None] * rotation


def _run(
    law: Gaussian, batch: Batch, first: int, terms: np.ndarray, notes: Notes
) -> tuple[int, Gaussian]:
    n, size, stride, square = layout = layout_of(len(law.mean))
    n_observed = batch.n_observed
    room = layout.room(room_size(square, stride, n, n_observed))
    mean, covariance = room[square : square + n], layout.matrix(room)
    mean[:], covariance[:] = law
    recursion = compiled_recursion(size, n_observed)["score_rows"]
    arrays = address_of(terms), notes.address, address_of(room)
    return recursion(batch.address, first, *arrays, n, stride), Gaussian(mean, covariance)
