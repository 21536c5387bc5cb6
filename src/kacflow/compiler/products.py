"""Matrix products as plain loops, which replace BLAS in compiled code.

A model's matrices are small and their shapes are known, so the loops run on all lanes at once,
where a call into BLAS would cost more than the arithmetic. A matrix of data may be too long for
that, and its rows are then taken a vector at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.forms import Form
from kacflow.compiler.memory import lane_sum, load_lanes, pointer_to, spread
from kacflow.compiler.primitives import LANES, LONGEST_ON_LANES, multiply_add, require


def _long_rows_times(a: Any, b: Any) -> Any:
    """A C-ordered matrix of floats, at least `LANES` wide, times a vector."""
    n_rows, width = a.shape
    require(width == len(b), "the shapes in a matrix product do not match")
    # A row's last vector overlaps the one before it, so the overlap meets zeros.
    whole, last = (width - 1) // LANES * LANES, width - LANES
    factors, product = np.zeros(whole + LANES), np.empty(n_rows)
    for k in range(width):
        factors[k if k < whole else k + whole - last] = b[k]
    for i in range(n_rows):
        row, total = i * width, spread(0.0)
        for k in range(0, whole + 1, LANES):
            entries = load_lanes(pointer_to(a), row + min(k, last))
            total = multiply_add(entries, load_lanes(pointer_to(factors), k), total)
        product[i] = lane_sum(total)
        if product[i] != product[i]:  # perhaps only an infinite entry times one of those zeros
            product[i] = np.dot(a[i], b)
    return product


def choose_product(a: Form, b: Form, is_dense: bool) -> Callable[..., Any] | None:
    """The code for `a @ b`, or None when these are not vectors and matrices.

    `is_dense` says that `a` holds C-ordered floats.
    """
    dtype = np.float64 if float in (a.cls, b.cls) else np.int64
    zero = dtype(0).item()

    def inner(a: Any, b: Any) -> Any:
        require(len(a) == len(b), "the shapes in a matrix product do not match")
        total = zero
        for k in range(len(a)):
            total = multiply_add(a[k], b[k], total)
        return total

    def matrix_vector(a: Any, b: Any) -> Any:
        product = np.empty(a.shape[0], dtype)
        require(a.shape[1] == len(b), "the shapes in a matrix product do not match")
        # Two sums at a time, since each addition waits for the one before.
        for i in range(1, a.shape[0], 2):
            first, second = zero, zero
            for k in range(len(b)):
                first = multiply_add(a[i - 1, k], b[k], first)
                second = multiply_add(a[i, k], b[k], second)
            product[i - 1], product[i] = first, second
        if a.shape[0] % 2:
            product[-1] = inner(a[-1], b)
        return product

    def dense_vector(a: Any, b: Any) -> Any:
        if a.shape[1] >= LANES and max(a.shape) > LONGEST_ON_LANES:
            return _long_rows_times(a, b)
        return matrix_vector(a, b)

    def vector_matrix(a: Any, b: Any) -> Any:
        return matrix_vector(b.T, a)

    def matrix_matrix(a: Any, b: Any) -> Any:
        product = np.empty((a.shape[0], b.shape[1]), dtype)
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                product[i, j] = inner(a[i], b[:, j])
        return product

    by_vector = dense_vector if is_dense else matrix_vector
    products = {(1, 1): inner, (2, 1): by_vector, (1, 2): vector_matrix, (2, 2): matrix_matrix}
    return products.get((len(a.shape), len(b.shape)))
