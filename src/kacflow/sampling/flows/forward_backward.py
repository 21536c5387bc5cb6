"""The two passes of a flow on a finite space, in logarithms, as compiled loops."""

import functools
import math
from collections.abc import Callable

import numpy as np

from kacflow.compiler.memory import Floats, Record, load_lanes, offset, store_lanes
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.primitives import LANES, Real, exp, log
from kacflow.filtering.kalman.sources import add_multiple, clear

_FEW = 3
_TINY = 1e-200  # a sum in which terms that underflowed may count
_PRODUCTS_A_CALL = 10**8  # between returns to Python


class Chain(Record):
    """The last matrix and the last potential serve for later steps."""

    n: int
    n_matrices: int
    n_potentials: int
    matrices: Floats
    log_potentials: Floats
    # By step:
    predicted: Floats
    corrected: Floats
    increments: Floats
    future: Floats
    scratch: Floats


def _log_sum(logs: Floats, column: Floats, n: int) -> float:
    """A state too unlikely for a float may yet recover."""
    peak, total = -math.inf, 0.0
    for i in range(n):
        if column[i * n] > 0 and logs[i] > -math.inf:
            term = logs[i] + math.log(column[i * n])
            total = total * math.exp(min(peak - term, 0.0)) + math.exp(min(term - peak, 0.0))
            peak = max(peak, term)
    return peak + math.log(total)


def _apply(function: Callable[[Real], Real], results: Floats, values: Floats, n: int) -> None:
    """To a few values one by one, and otherwise by lanes, which run past the end."""
    for i in range(n * (n <= _FEW)):
        results[i] = function(values[i])
    for i in range(0, n * (n > _FEW), LANES):
        store_lanes(results, i, function(load_lanes(values, i)))


def _log_product(product: Floats, logs: Floats, matrix: Floats, chain: Chain) -> float:
    """product = log(exp(logs) @ matrix). Returns the logarithm of the sum of exp(logs)."""
    n, weights, peak, total = chain.n, chain.scratch, -math.inf, 0.0
    sums = offset(weights, n + LANES)
    for i in range(n):
        peak = max(peak, logs[i])
    if peak == -math.inf:
        return peak
    for i in range(n):
        weights[i] = logs[i] - peak
    _apply(exp, weights, weights, n)
    clear(sums, n)
    for i in range(n):
        total += weights[i]
        add_multiple(sums, weights[i], offset(matrix, i * n), n)
    _apply(log, weights, sums, n)
    for j in range(n):
        product[j] = weights[j] + peak
        if sums[j] < _TINY:
            product[j] = _log_sum(logs, offset(matrix, j), n)
    return peak + math.log(total)


def _matrix(chain: Chain, t: int) -> Floats:
    return offset(chain.matrices, min(t, chain.n_matrices - 1) * chain.n**2)


def _log_potentials(chain: Chain, t: int) -> Floats:
    return offset(chain.log_potentials, min(t, chain.n_potentials - 1) * chain.n)


def forward(chain: Chain, first: int, stop: int) -> int:
    """Returns the step at which the flow dies out, or else -1."""
    n = chain.n
    for t in range(first, stop):
        predicted, corrected = offset(chain.predicted, t * n), offset(chain.corrected, t * n)
        potentials = _log_potentials(chain, t)
        for i in range(n):
            corrected[i] = predicted[i] + potentials[i]
        increment = _log_product(offset(predicted, n), corrected, _matrix(chain, t), chain)
        chain.increments[t] = increment
        if increment == -math.inf:
            return t
        for i in range(n):
            corrected[i] -= increment
            predicted[n + i] -= increment
    return -1


def backward(chain: Chain, first: int, stop: int) -> int:
    """The future of these steps, from the last. The matrices are transposed."""
    n, ahead = chain.n, offset(chain.scratch, 2 * (chain.n + LANES))
    for t in range(stop, first, -1):
        future, potentials = offset(chain.future, t * n), _log_potentials(chain, t)
        for i in range(n):
            gain = future[i] + (potentials[i] - chain.increments[t])
            ahead[i] = gain if chain.predicted[t * n + i] > -math.inf else -math.inf
        _log_product(offset(future, -n), ahead, _matrix(chain, t - 1), chain)
    return -1


@functools.cache
def _compiled() -> Library:
    return compile_functions(forward, backward)


def run_pass(
    name: str, n_steps: int, matrices: np.ndarray, log_potentials: np.ndarray, **steps: np.ndarray
) -> int | None:
    """Returns the step at which the flow dies out, if it does."""
    n = matrices.shape[-1]
    chain = Chain(
        n=n,
        n_matrices=len(matrices),
        n_potentials=len(log_potentials),
        matrices=np.ascontiguousarray(matrices),
        log_potentials=np.ascontiguousarray(log_potentials),
        scratch=np.ones(3 * (n + LANES)),
        **steps,
    )
    length = max(_PRODUCTS_A_CALL // (n + 10) ** 2, 1)
    for first in range(0, n_steps, length)[:: 1 if name == "forward" else -1]:
        if (t := _compiled()[name](chain.address, first, min(first + length, n_steps))) >= 0:
            return t
    return None
