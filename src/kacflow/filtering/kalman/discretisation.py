"""The exact step of a linear stochastic differential equation."""

import functools
import math
from typing import Any

import numpy as np

from kacflow.compiler.memory import Floats, address_of, as_array, offset, pointer_to
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import multiply_add
from kacflow.errors import InputError
from kacflow.filtering.kalman.sources import add_multiple, clear
from kacflow.laws.law import to_vector
from kacflow.laws.linear import as_floats, as_square

Step = tuple[np.ndarray, np.ndarray, np.ndarray]

# With |A| h at most this, the series' remainders are below rounding error after so many terms.
_SHORT, _TERMS = 0.25, 14
_MOST_HALVINGS = 1100  # which bring any finite number below `_SHORT`


def discretise(drift: Any, covariance: Any, dt: float, offset: Any = 0.0) -> Step:
    """(F, Q, b) over a step `dt` of dX = (drift X + offset) dt + B dW, where B B' = covariance.

    It is exact for any drift, singular and stiff ones included, and may be called from a model's
    `transition_matrices`.

    Examples
    --------
    >>> kac.discretise([[0, 1], [0, 0]], [0, 1], 3.0)[1].tolist()
    [[9.0, 4.5], [4.5, 3.0]]
    """
    drift, covariance = np.asarray(drift, float), np.asarray(covariance, float)
    n = len(drift) if drift.ndim else 1
    if (
        drift.size != n * n
        or covariance.shape not in ((), (n,), (n, n))
        or np.size(offset) not in (1, n)
    ):
        raise InputError(
            f"A drift of the shape {drift.shape}, a covariance of the shape {covariance.shape} and "
            f"an offset of the shape {np.shape(offset)} do not describe one equation."
        )
    if not 0 <= dt < math.inf:
        raise InputError(f"dt must be finite and at least 0, not {dt}.")
    room = np.empty((2 * n + 2, n))
    room[:n], room[2 * n], room[-1] = drift, offset, dt
    room[n : 2 * n] = covariance if covariance.ndim == 2 else np.eye(n) * covariance
    _compiled()(address_of(room), n)
    return room[:n], room[n : 2 * n], room[2 * n]


def _in_compiled_code(drift: Any, covariance: Any, dt: float, offset: Any = 0.0) -> Step:
    matrix = as_floats(drift)
    n = len(to_vector(matrix))
    return _step(
        as_square(matrix, n),
        as_square(as_floats(covariance), n),
        dt,
        np.zeros(n) + as_floats(offset),
    )


discretise.__compiled__ = _in_compiled_code  # type: ignore[attr-defined]


def _multiply(product: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    width = b.shape[1]
    for i in range(len(a)):
        row = offset(pointer_to(product), i * width)
        clear(row, width)
        for k in range(len(a)):
            add_multiple(row, a[i, k], offset(pointer_to(b), k * width), width)


def _step(drift: np.ndarray, covariance: np.ndarray, dt: float, constant: np.ndarray) -> Step:
    """Taylor series over a short step, which is then doubled until it is `dt` long."""
    n, h, n_halvings, norm = len(drift), dt * 1.0, 0, 0.0
    for i in range(n):
        across, down = 0.0, 0.0
        for j in range(n):
            across, down = across + abs(drift[i, j]), down + abs(drift[j, i])
        norm = max(norm, across, down)
    while norm * h > _SHORT and n_halvings < _MOST_HALVINGS:
        h, n_halvings = h / 2, n_halvings + 1

    # `change` is F - I, which keeps the digits of slow modes. Its last column is b.
    change, moved = np.zeros((n, n + 1)), np.empty((n, n + 1))
    noise, spread = np.zeros((n, n)), np.empty((n, n))
    for order in range(_TERMS, 0, -1):  # Horner's rule
        _multiply(moved, drift, change)
        _multiply(spread, drift, noise)
        for i in range(n):
            change[i, n] = (constant[i] + moved[i, n]) * (h / order)
            for j in range(n):
                change[i, j] = (drift[i, j] + moved[i, j]) * (h / order)
                noise[i, j] = (covariance[i, j] + (spread[i, j] + spread[j, i])) * (h / order)
    for _ in range(n_halvings):
        _double(change, noise, moved, spread)

    matrix, shift = np.empty((n, n)), np.empty(n)
    for i in range(n):
        shift[i] = change[i, n]
        for j in range(n):
            matrix[i, j] = change[i, j] + (i == j)
    return matrix, noise, shift


def _double(change: np.ndarray, noise: np.ndarray, moved: np.ndarray, spread: np.ndarray) -> None:
    """Q = F Q F' + Q, b = F b + b and F = F F."""
    n = len(noise)
    _multiply(spread, change, noise)
    for i in range(n):
        for j in range(i + 1):
            total = 2 * noise[i, j] + spread[i, j] + spread[j, i]
            for k in range(n):
                total = multiply_add(spread[i, k], change[j, k], total)
            noise[i, j] = noise[j, i] = total
    _multiply(moved, change, change)
    for i in range(n):
        for j in range(n + 1):
            change[i, j] = 2 * change[i, j] + moved[i, j]


def step_in_place(room: Floats, n: int) -> int:
    """`room` holds the drift, the covariance, the offset and dt, and then F, Q and b."""
    first, second, third = room, offset(room, n * n), offset(room, 2 * n * n)
    matrix, noise, shift = _step(
        as_array(first, (n, n)), as_array(second, (n, n)), third[n], as_array(third, (n,))
    )
    for i in range(n):
        third[i] = shift[i]
        for j in range(n):
            first[i * n + j], second[i * n + j] = matrix[i, j], noise[i, j]
    return 0


@functools.cache
def _compiled() -> Any:
    return compile_functions(step_in_place)["step_in_place"]
