"""Small dense matrices for the covariance recursions: unrolled, or a vector of lanes at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kacflow.compiler.memory import Floats, aligned, load_lanes, offset, spread, store_lanes
from kacflow.compiler.primitives import LANES, multiply_add
from kacflow.filtering.kalman.sources import add_multiple, copy

LARGEST_UNROLLED = 4  # states; each such size has its own code, and all larger ones share theirs
_TILE = 2  # rows of a product whose lanes fit in registers together


class Layout(NamedTuple):
    """How a matrix of n states lies in memory."""

    n: int
    size: int  # n if the code is unrolled, and otherwise 0
    stride: int
    square: int

    def room(self, count: int) -> np.ndarray:
        return np.zeros(count) if self.size else aligned(count)

    def matrix(self, room: np.ndarray) -> np.ndarray:
        return room[: self.n * self.stride].reshape(self.n, self.stride)[:, : self.n]


def layout_of(n: int) -> Layout:
    size = n if n <= LARGEST_UNROLLED else 0
    # The extra cache line keeps the rows of a column from competing for one set of the cache.
    stride = size or -(-n // LANES) * LANES + 8
    return Layout(n, size, stride, square_of(size, n, stride))


def square_of(size: int, n: int, stride: int) -> int:
    return (n if size else n + _TILE) * stride


def _multiply_tile(
    product: Floats, start: Floats, weights: Floats, rows: Floats, span: range, stride: int
) -> None:
    """Two rows of lanes: those of `start`, plus sums of `rows` with two columns of weights."""
    a, b = load_lanes(start, 0), load_lanes(start, stride)
    for k in span:
        lanes = load_lanes(rows, k * stride)
        a = multiply_add(spread(weights[k * stride]), lanes, a)
        b = multiply_add(spread(weights[k * stride + 1]), lanes, b)
    store_lanes(product, 0, a)
    store_lanes(product, stride, b)


def _multiply_lanes(half: Floats, p: Floats, f: Floats, reach: Floats, n: int, stride: int) -> None:
    zeros = offset(f, n * stride)
    for block in range(0, n, LANES):
        span = range(int(reach[block]), n)
        for i in range(span.start, n, _TILE):
            tile = offset(half, i * stride + block)
            _multiply_tile(tile, zeros, offset(p, i), offset(f, block), span, stride)


def _advance_lanes(
    p: Floats, half: Floats, f: Floats, q: Floats, reach: Floats, n: int, stride: int
) -> None:
    _multiply_lanes(half, p, f, reach, n, stride)
    for block in range(0, n, LANES):  # the lower triangle
        for i in range(block, n, _TILE):
            place, span = i * stride + block, range(int(reach[i]), n)
            tile, noise = offset(p, place), offset(q, place)
            _multiply_tile(tile, noise, offset(f, i), offset(half, block), span, stride)
    for i in range(n):
        for j in range(i):
            p[j * stride + i] = p[i * stride + j]


def _multiply_unrolled(
    half: Floats, p: Floats, f: Floats, reach: Floats, n: int, stride: int
) -> None:
    for i in range(n):
        _combine_unrolled(offset(half, i * n), offset(p, i * n), f, n, n)


def _advance_unrolled(
    p: Floats, half: Floats, f: Floats, q: Floats, reach: Floats, n: int, stride: int
) -> None:
    _multiply_unrolled(half, p, f, reach, n, stride)
    for i in range(n):
        for j in range(n):
            total = q[i * n + j]
            for k in range(n):
                total = multiply_add(f[k * n + i], half[k * n + j], total)
            p[i * n + j] = total if j >= i else p[j * n + i]


def _combine_lanes(total: Floats, weights: Floats, rows: Floats, n: int, stride: int) -> None:
    for block in range(0, n, LANES):
        lanes = spread(0.0)
        for k in range(n):
            lanes = multiply_add(spread(weights[k]), load_lanes(rows, k * stride + block), lanes)
        store_lanes(total, block, lanes)


def _combine_unrolled(total: Floats, weights: Floats, rows: Floats, n: int, stride: int) -> None:
    for j in range(n):
        total[j] = inner(weights, offset(rows, j), n, n)


def inner(a: Floats, b: Floats, n: int, stride: int) -> float:
    total = a[0] * b[0]
    for k in range(1, n):
        total = multiply_add(a[k], b[k * stride], total)
    return float(total)


def _add_lanes(total: Floats, weight: float, values: Floats, n: int) -> None:
    for block in range(0, n, LANES):
        lanes = multiply_add(spread(weight), load_lanes(values, block), load_lanes(total, block))
        store_lanes(total, block, lanes)


def _copy_lanes(target: Floats, values: Floats, n: int) -> None:
    for block in range(0, n, LANES):
        store_lanes(target, block, load_lanes(values, block))


def load_matrix(f: Floats, source: Floats, down: int, across: int, n: int, stride: int) -> None:
    for k in range(n):
        for i in range(n):
            f[k * stride + i] = source[k * down + i * across]


def find_reach(reach: Floats, f: Floats, n: int, stride: int) -> None:
    """Rows i and below of F are zero before the column `reach[i]`."""
    first = n
    for i in range(n - 1, -1, -1):
        for k in range(n):  # all of them: a bound that varied would keep F out of registers
            first = min(first, k) if f[k * stride + i] != 0.0 else first
        reach[i] = first


class Arithmetic(NamedTuple):
    """`p` is symmetric, and `f` holds F transposed."""

    multiply: Callable[..., None]  # half = P F'
    advance: Callable[..., None]  # P = F P F' + Q
    combine: Callable[..., None]  # total = weights @ rows
    add: Callable[..., None]  # total += weight * values
    copy: Callable[..., None]  # which may run past the end, by less than `LANES`


def arithmetic(size: int) -> Arithmetic:
    if size:
        return Arithmetic(
            _multiply_unrolled, _advance_unrolled, _combine_unrolled, add_multiple, copy
        )
    return Arithmetic(_multiply_lanes, _advance_lanes, _combine_lanes, _add_lanes, _copy_lanes)
