"""A normal law in square-root form, as compiled code moves and conditions it.

Some quantities are their means plus a sum of independent sources: standard normal ones, and
diffuse ones of infinite variance. A table has a row for each source, with its loadings on the
quantities. Covariances are never subtracted, so they stay semidefinite whatever the rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from kacflow.compiler.memory import Floats, Record, offset
from kacflow.compiler.primitives import multiply_add

# Loadings that cancel to this share of their terms are rounding error on a true zero.
FINITE_ROUNDING, DIFFUSE_ROUNDING = 1e-13, 1e-10
_NEGLIGIBLE = 1e-150  # its square would underflow
MOMENTS, LINKS = 1, 2


class Belief(Record):
    """The law of `width` quantities, of which the first `n` are the state.

    There are always `width` finite sources, and only the first `n` load on the state. Each table
    has a spare column for the quantity being observed, and the finite one has `n` spare rows.
    """

    n: int
    width: int
    n_diffuse: int
    scale: float  # the largest value so far, whose rounding errors the mean may still carry
    mean: Floats
    finite: Floats
    diffuse: Floats
    scratch: Floats

    @property
    def is_diffuse(self) -> bool:
        return self.n_diffuse > 0 and bool(self.diffuse[: self.n_diffuse, : self.n].any())

    def resized(self, n: int, width: int) -> "Belief":
        """A copy that keeps the first `n` quantities, or pads them with zeros."""
        kept = min(n, self.n)
        tables = self.finite[: self.n, :kept], self.diffuse[: self.n_diffuse, :kept]
        return new_belief(self.mean[:kept], *tables, n, width)


def new_belief(
    mean: np.ndarray, finite: np.ndarray, diffuse: np.ndarray, n: int, width: int
) -> Belief:
    belief = Belief(
        n=n,
        width=width,
        n_diffuse=len(diffuse),
        mean=np.zeros(width),
        finite=np.zeros((width + n, width + 1)),
        diffuse=np.zeros((len(diffuse), width + 1)),
        scratch=np.empty(3 * (width + 1)),
    )
    belief.mean[: len(mean)] = mean
    belief.finite[: len(finite), : len(mean)] = finite
    belief.diffuse[:, : len(mean)] = diffuse
    return belief


class Notes(Record):
    """What a pass keeps of each row: nothing, its `MOMENTS`, or its `LINKS` for the smoother.

    Moments are tables by row and state, `spacing` apart: the predicted means and variances, then
    the filtered ones. A batch's rows start at `first_row` there.
    """

    kept: int
    first_row: int
    spacing: int
    values: Floats


class Table(NamedTuple):
    """Some rows of loadings."""

    values: Floats
    n_rows: int
    stride: int

    def row(self, i: int) -> Floats:
        return offset(self.values, i * self.stride)


def add_multiple(total: Floats, weight: float, values: Floats, count: int) -> None:
    for i in range(count):
        total[i] = multiply_add(weight, values[i], total[i])


def copy(target: Floats, values: Floats, count: int) -> None:
    for i in range(count):
        target[i] = values[i]


def clear(target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


def dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total = multiply_add(a[i], b[i], total)
    return total


def magnitudes(table: Table, count: int, sizes: Floats) -> None:
    """The size of the loadings on each of the first quantities."""
    clear(sizes, count)
    for j in range(table.n_rows):
        row = table.row(j)
        for i in range(count):
            sizes[i] += abs(row[i])


def drop_rounding(table: Table, column: int, bound: float) -> bool:
    """Clear a column if it is no larger than `bound`, and say whether it is left."""
    size = 0.0
    for j in range(table.n_rows):
        size += abs(table.row(j)[column])
    is_rounding = size <= bound and size < math.inf
    if is_rounding:
        for j in range(table.n_rows):
            table.row(j)[column] = 0.0
    return not is_rounding


def transform(table: Table, n: int, transposed: Floats, rounding: float, scratch: Floats) -> None:
    """Multiply the state by a matrix."""
    product, sizes = scratch, offset(scratch, n)
    magnitudes(table, n, sizes)
    for j in range(table.n_rows):
        row = table.row(j)
        clear(product, n)
        for k in range(n):
            if row[k] != 0.0:
                add_multiple(product, row[k], offset(transposed, k * n), n)
        copy(row, product, n)
    for i in range(n * (table.n_rows > 0)):
        terms = 0.0
        for k in range(n):
            terms += abs(transposed[k * n + i]) * sizes[k]
        drop_rounding(table, i, rounding * terms)


def project(table: Table, n: int, sensor: Floats, rounding: float) -> bool:
    """Put the loadings on sensor . state in the spare column, and say whether there are any."""
    spare, terms = table.stride - 1, 0.0
    for j in range(table.n_rows):
        table.row(j)[spare] = 0.0
    for i in range(n):
        if sensor[i] != 0.0:
            for j in range(table.n_rows):
                row = table.row(j)
                row[spare] += sensor[i] * row[i]
                terms += abs(sensor[i] * row[i])
    return drop_rounding(table, spare, rounding * terms)


def concentrate(table: Table, column: int, count: int, scratch: Floats) -> None:
    """Reflect the sources so that only the first loads on `column`, which leaves the law as it is.

    Acts on the first `count` columns. The largest loading leads, so that small sources keep their
    own relative accuracy.
    """
    largest, pivot, squares = 0.0, 0, 0.0
    for j in range(table.n_rows):
        loading = table.row(j)[column]
        squares += loading * loading
        if abs(loading) > largest:
            largest, pivot = abs(loading), j
    if largest < _NEGLIGIBLE:
        drop_rounding(table, column, math.inf)
        return
    first, leader = table.row(0), table.row(pivot)
    norm = math.copysign(math.sqrt(squares), leader[column])
    head = leader[column] + norm
    for i in range(count):
        first[i], leader[i] = leader[i], first[i]
        scratch[i] = head * first[i]
    for j in range(1, table.n_rows):
        row = table.row(j)
        if row[column] != 0.0:
            add_multiple(scratch, row[column], row, count)
    first[column], scale = head, -1.0 / (norm * head)
    for j in range(table.n_rows):
        row = table.row(j)
        if row[column] != 0.0:
            add_multiple(row, scale * row[column], scratch, count)
            row[column] = 0.0
    first[column] = -norm


def compress(table: Table, scratch: Floats) -> None:
    """Make the table triangular, which empties its spare rows."""
    width = table.stride - 1
    for i in range(width):
        corner = Table(offset(table.row(i), i), table.n_rows - i, table.stride)
        concentrate(corner, 0, width - i, scratch)
