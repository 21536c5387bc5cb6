"""The LETKF: each variable gets an ETKF of its own, from the observations near it.

With S and d tapered for a variable whose deviations are x, let A = I + S'S and b = S'd. The new
deviations are A^(-1/2) x, and the mean moves by x' A^-1 b / sqrt(N - 1). So A^(-1/2) is needed
on two vectors only, and no eigenvectors are: reflections make A tridiagonal, and

    A^(-1/2) = (2 / pi) * integral over u > 0 of cosh(u) (A + sinh(u)^2 I)^-1

becomes a sum of tridiagonal solves. Nothing here branches on a number, so each lane of a vector
takes one variable. Vectors and matrices below hold `LANES` floats for each entry.
"""

import functools
import math
from typing import Any

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.memory import (
    Floats,
    Record,
    Words,
    aligned,
    lane_max,
    load_lanes,
    offset,
    spread,
    store_lanes,
)
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.primitives import LANES, Real, multiply_add, sqrt, where
from kacflow.filtering.ensemble.geometry import Neighbours
from kacflow.filtering.ensemble.workers import Workers

# The midpoint rule's error is about exp(-pi^2 / step): 1e-13.
_STEP = 1 / 3
# Once sinh(u)^2 is this many times A's largest eigenvalue, the rest is a geometric series.
_FAR = 1e8
_TINY = 1e-200  # a squared length that is nothing beside A's eigenvalues, which are at least 1
_N_VECTORS = 10


class Domains(Record):
    n_members: int
    n_variables: int
    widest: int  # the most observations that a variable sees
    starts: Words
    observations: Words
    roots: Floats  # of the tapers
    table: Floats  # by observation: S, then d
    deviations: Floats  # by variable; replaced by the update


def _get(vector: Floats, i: int) -> Real:
    return load_lanes(vector, i * LANES)


def _put(vector: Floats, i: int, value: Real) -> None:
    store_lanes(vector, i * LANES, value)


def _part(room: Floats, number: int, size: int) -> Floats:
    return offset(room, number * size * LANES)


def _dot(a: Floats, b: Floats, size: int) -> Real:
    total = spread(0.0)
    for i in range(size):
        total = multiply_add(_get(a, i), _get(b, i), total)
    return total


def _add_multiple(goal: Floats, factor: Real, source: Floats, size: int) -> None:
    for i in range(size):
        _put(goal, i, multiply_add(factor, _get(source, i), _get(goal, i)))


def _clear(vector: Floats, size: int) -> None:
    for i in range(size):
        _put(vector, i, spread(0.0))


def _gather(domains: Domains, first: int, count: int, x: Floats, seen: Floats) -> None:
    """Fill x, and `seen` with the tapered table's columns. Spare entries are zero."""
    n, widest = domains.n_members, domains.widest
    _clear(x, n)
    _clear(seen, (n + 1) * widest)
    for lane in range(count):
        start, stop = domains.starts[first + lane], domains.starts[first + lane + 1]
        for i in range(n):
            x[i * LANES + lane] = domains.deviations[(first + lane) * n + i]
        for k in range(start, stop):
            row, root = offset(domains.table, domains.observations[k] * (n + 1)), domains.roots[k]
            goal = offset(seen, (k - start) * LANES + lane)
            for i in range(n + 1):
                goal[i * widest * LANES] = root * row[i]


def _reflect(mirror: Floats, vector: Floats, size: int) -> None:
    _add_multiple(vector, -_dot(mirror, vector, size), mirror, size)


def _tridiagonalise(matrix: Floats, n: int, below: Floats, product: Floats) -> None:
    """Householder's reduction of a lower triangle. The diagonal stays in place, `below[i]` joins
    i to i - 1, and the rest of row i becomes v of the reflection I - v v'."""
    _put(below, 0, spread(0.0))
    for i in range(n - 1, 0, -1):
        v = _part(matrix, i, n)
        square, last = _dot(v, v, i), _get(v, i - 1)
        length = where(last < 0.0, -sqrt(square), sqrt(square))
        _put(below, i, -length)
        _put(v, i - 1, last + length)
        scale = where(square > _TINY, 1.0 / sqrt(multiply_add(last, length, square)), 0.0)
        for j in range(i):
            _put(v, j, scale * _get(v, j))
        for j in range(i):
            row = _part(matrix, j, n)
            _add_multiple(product, _get(v, j), row, j)
            _put(product, j, _dot(row, v, j + 1))
        _add_multiple(product, -0.5 * _dot(v, product, i), v, i)
        for j in range(i):
            row, v_j, product_j = _part(matrix, j, n), -_get(v, j), -_get(product, j)
            for k in range(j + 1):
                entry = multiply_add(v_j, _get(product, k), _get(row, k))
                _put(row, k, multiply_add(product_j, _get(v, k), entry))


def _inverse_root(matrix: Floats, n: int, below: Floats, pair: Floats, room: Floats) -> None:
    """Multiply a pair of vectors by T^(-1/2), for the tridiagonal T."""
    sums, partial, ratios = room, _part(room, 2, n), _part(room, 4, n)
    trace = spread(0.0)
    for i in range(n):
        trace = trace + _get(matrix, i * n + i)
    far, growth = _FAR * lane_max(trace), math.exp(0.5 * _STEP)
    _clear(sums, 2 * n)
    while True:
        shift, weight = (growth - 1 / growth) ** 2 / 4, (growth + 1 / growth) * _STEP / math.pi
        if not shift < far:
            break
        ratio = x = b = spread(0.0)
        for i in range(n):
            link = -_get(below, i)
            inverse = 1.0 / multiply_add(link, ratio, _get(matrix, i * n + i) + shift)
            x = multiply_add(link, x, _get(pair, i)) * inverse
            b = multiply_add(link, b, _get(pair, n + i)) * inverse
            ratio = _get(below, i + 1) * inverse
            _put(partial, i, x)
            _put(partial, n + i, b)
            _put(ratios, i, -ratio)
        for i in range(n - 1, -1, -1):
            x = multiply_add(_get(ratios, i), x, _get(partial, i))
            b = multiply_add(_get(ratios, i), b, _get(partial, n + i))
            _put(sums, i, multiply_add(weight, x, _get(sums, i)))
            _put(sums, n + i, multiply_add(weight, b, _get(sums, n + i)))
        growth *= math.exp(_STEP)
    rest = weight / shift / (1 - math.exp(-_STEP))
    for i in range(2 * n):
        _put(pair, i, multiply_add(rest, _get(pair, i), _get(sums, i)))


def _update_group(domains: Domains, first: int, room: Floats) -> None:
    n, widest, count = domains.n_members, domains.widest, min(LANES, domains.n_variables - first)
    x, b, below, spare = room, _part(room, 1, n), _part(room, 2, n), _part(room, 4, n)
    matrix, seen = _part(room, _N_VECTORS, n), _part(room, _N_VECTORS + n, n)
    _gather(domains, first, count, x, seen)
    for i in range(n):
        column = _part(seen, i, widest)
        _put(b, i, _dot(column, _part(seen, n, widest), widest))
        for j in range(i + 1):
            product = _dot(column, _part(seen, j, widest), widest)
            _put(matrix, i * n + j, product + (1.0 if i == j else 0.0))
    _tridiagonalise(matrix, n, below, spare)
    _put(below, n, spread(0.0))
    for i in range(n - 1, 0, -1):
        _reflect(_part(matrix, i, n), x, i)
        _reflect(_part(matrix, i, n), b, i)
    _inverse_root(matrix, n, below, x, spare)
    _put(b, 0, _dot(x, b, n) / math.sqrt(n - 1))
    for i in range(1, n):
        _reflect(_part(matrix, i, n), x, i)
    for lane in range(count):
        for i in range(n):
            domains.deviations[(first + lane) * n + i] = x[i * LANES + lane] + b[lane]


def update_groups(domains: Domains, room: Floats, first: int, stop: int) -> int:
    for group in range(first, stop):
        _update_group(domains, group * LANES, room)
    return 0


@functools.cache
def _library() -> Library:
    return compile_functions(update_groups)


class LocalAnalysis:
    def __init__(self, neighbours: Neighbours, n_members: int, workers: Workers) -> None:
        widest, n = int(np.diff(neighbours.starts).max()), n_members
        self._room_size = LANES * ((_N_VECTORS + n) * n + (n + 1) * widest)
        check_memory(8 * self._room_size, f"The local analysis of {n:,} members")
        self._domains = Domains(
            n_members=n,
            n_variables=len(neighbours.starts) - 1,
            widest=widest,
            starts=neighbours.starts,
            observations=neighbours.observations,
            roots=np.sqrt(neighbours.tapers),
        )
        self._rooms: dict[int, Any] = {}  # by the first group of a thread's range
        self._function, self._workers = _library()["update_groups"], workers

    def _work(self, first: int, stop: int) -> None:
        if first not in self._rooms:
            self._rooms[first] = aligned(self._room_size)
        self._function(self._domains.address, self._rooms[first].ctypes.data, first, stop)

    def transform(self, deviations: np.ndarray, table: np.ndarray) -> np.ndarray:
        """The updated members, relative to the old mean."""
        updated = np.array(deviations, order="C")
        self._domains.table, self._domains.deviations = table.ravel(), updated.ravel()
        self._workers.run(self._work, -(-len(updated) // LANES))
        return updated
