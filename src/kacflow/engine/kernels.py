"""Turn code for one particle into code for a block, and that into something the loop can call."""

import ctypes
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_choice
from kacflow.compiler.memory import Floats, Record, Words, local_floats, local_words, offset
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import LANES, apart, attempt, each_lane, where
from kacflow.engine.population import BLOCK, FAULT, FAULT_STEP, STRIDE
from kacflow.laws.generator import Generator
from kacflow.laws.streams import BLOCK_WORDS, STREAM_WORDS, close_lane, open_lane

Action = Callable[[Floats, Floats, Generator, Any], None]
Sweep = Callable[[Floats, Floats, Words, int, int, Any], None]

BACKENDS = ("compiled", "python")


def sweep(
    action: Action, n_read: int, written: range, weighs: bool = False, alone: bool = False
) -> Sweep:
    """Run `action(columns, results, rng, given)` for every particle of a block.

    `columns` is a copy of the particle's first `n_read` columns. The action fills `results` with
    the new values of the columns `written`, and then with a log-potential if it `weighs`.

    A particle whose action raises or gives NaN keeps its columns as they were, from then on, and
    its log-potential becomes the fault with the sweep's `code`. With `alone`, the first particle is
    the only one, and is spared the work of the lanes beside it.
    """
    first, n_written = written.start, len(written)
    n_columns, n_results = max(n_read, 1), n_written + 1

    def visit(
        lane: int, tile: Floats, potentials: Floats, streams: Words, fault: float, given: Any
    ) -> None:
        columns, results = local_floats(n_columns), local_floats(n_results)
        words = local_words(STREAM_WORDS)
        for column in range(n_read):
            columns[column] = tile[column * STRIDE + lane]
        results[n_written] = -0.0
        open_lane(streams, lane, words)
        # As a NaN, a failure that all lanes share needs no mask of its own.
        got_through = attempt(action, columns, results, Generator(words), given)
        results[0] = where(got_through, results[0], math.nan)
        close_lane(streams, lane, words)
        sound = results[0] == results[0]
        for i in range(1, n_written):
            sound &= results[i] == results[i]
        before = potentials[lane]
        if weighs:
            sound &= results[n_written] < FAULT
        for i in range(n_written):
            place = (first + i) * STRIDE + lane
            tile[place] = where(sound & (before < FAULT), results[i], tile[place])
        after = where(sound, before + results[n_written] if weighs else before, fault)
        potentials[lane] = where(before < FAULT, after, before)

    def visit_all(
        tile: Floats, potentials: Floats, streams: Words, size: int, fault: float, given: Any
    ) -> None:
        for start in range(0, size, LANES):
            each_lane(visit, offset(tile, start), offset(potentials, start), streams, fault, given)

    def run(
        tile: Floats, potentials: Floats, streams: Words, size: int, code: int, given: Any
    ) -> None:
        apart(visit_all, tile, potentials, streams, size, FAULT + code * FAULT_STEP, given)

    def run_alone(
        tile: Floats, potentials: Floats, streams: Words, size: int, code: int, given: Any
    ) -> None:
        visit(0, tile, potentials, streams, FAULT + code * FAULT_STEP, given)

    return run_alone if alone else run


def copy_columns(tile: Floats, n_columns: int, first_copy: int, size: int) -> None:
    for column in range(n_columns):
        source, copy = offset(tile, column * STRIDE), offset(tile, (first_copy + column) * STRIDE)
        for i in range(size):
            copy[i] = source[i]


def fault_codes(log_weights: np.ndarray) -> np.ndarray:
    """The code of each particle's fault, or -1."""
    return np.where(log_weights >= FAULT, (log_weights - FAULT) / FAULT_STEP, -1).astype(np.int64)


class Kernel(NamedTuple):
    """What the loop calls: (inputs, row, block, tile, log_potentials, streams, size) -> 0."""

    address: int
    obstacles: list[str]  # to vector code
    owner: Any  # keeps the code alive
    reusable: bool = False  # for as long as the model's fingerprint stays the same
    escaped: list[BaseException] | None = None  # from uncompiled code, which runs on one thread


def check_backend(backend: str) -> None:
    check_choice("backend", backend, BACKENDS)


def compiled_kernel(function: Callable[..., int], **options: Any) -> Kernel:
    library = compile_functions(function, **options)
    return Kernel(
        library.addresses[function.__name__], library.obstacles, library, library.reusable
    )


def python_kernel(function: Callable[..., int], inputs: Record, n_columns: int) -> Kernel:
    """Have the compiled loop call back into the interpreter for each block."""
    escaped: list[BaseException] = []

    def view(address: int, kind: Any, size: int) -> np.ndarray:
        return np.ctypeslib.as_array((kind * size).from_address(address))

    def call(
        _: int, row: int, block: int, tile: int, potentials: int, streams: int, size: int
    ) -> int:
        if escaped:
            return -1
        try:
            with np.errstate(all="ignore"):
                return function(
                    inputs,
                    row,
                    block,
                    view(tile, ctypes.c_double, n_columns * STRIDE),
                    view(potentials, ctypes.c_double, BLOCK),
                    view(streams, ctypes.c_int64, BLOCK_WORDS),
                    size,
                )
        except BaseException as error:  # Ctrl-C too, which ctypes would swallow
            escaped.append(error)
            return -1

    callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(call)
    address = ctypes.cast(callback, ctypes.c_void_p).value or 0
    return Kernel(address, ["the Python backend"], callback, escaped=escaped)
