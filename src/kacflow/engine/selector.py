"""The engine as the selector of particles that live outside it, and the source of their error bars.

The engine's one field is a particle's number, which after selection tells each child its parent.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike

from kacflow.compiler.cuda.device import Device
from kacflow.compiler.cuda.mirror import point_at
from kacflow.compiler.memory import Floats, Record, Words
from kacflow.engine.devices import device_kernel, engine_for
from kacflow.engine.driver import Settings
from kacflow.engine.kernels import Kernel, compiled_kernel
from kacflow.engine.population import BLOCK, MAY_SELECT, STRIDE, WEIGHS, Trace, padded
from kacflow.engine.tables import Table
from kacflow.laws.streams import Seed


class Exchange(Record):
    table: Floats
    parents: Floats
    width: int
    block_size: int
    n_columns: int
    n_given: int  # rows of the table; none for a selection


def exchange(
    given: Exchange, _: int, block: int, tile: Floats, potentials: Floats, __: Words, size: int
) -> int:
    first = block * given.block_size
    if given.n_given == 0:
        for i in range(size):
            given.parents[first + i] = tile[i]
        return 0
    for i in range(size):
        tile[i], potentials[i] = first + i, given.table[first + i]
    for column in range(1, given.n_columns):
        for i in range(size):
            value = given.table[column * given.width + first + i]
            tile[column * STRIDE + i] = value if column < given.n_given else 0.0
    return 0


@functools.cache
def _kernel(on_gpu: bool) -> Kernel:
    return device_kernel(exchange) if on_gpu else compiled_kernel(exchange)


class Selector:
    """For n particles, on the host or on a device.

    Attributes
    ----------
    table : Table
        By row and particle: the log-weights, then up to `n_averaged` quantities.
    parents : Table
        Each child's parent at the last selection, in order.
    """

    def __init__(self, n: int, n_averaged: int, seed: Seed, device: Device | None = None) -> None:
        self._n, width, n_columns = n, padded(n), 1 + n_averaged
        self.table, self.parents = Table((n_columns, width), device), Table((width,), device)
        settings = Settings(ess_threshold=1.0, n_threads=1)
        self._engine = engine_for(_kernel(device is not None), n, 1, n_columns, settings, seed)
        block_size = BLOCK if device is None else 1
        self._given = Exchange(width=width, block_size=block_size, n_columns=n_columns)
        point_at(self._given, "table", self.table.address)
        point_at(self._given, "parents", self.parents.address)

    def _run(self, request: int, n_given: int) -> Trace:
        trace, self._given.n_given = self._engine.new_trace(1), n_given
        self._engine.load(self._given, np.array([request]), trace, 1)
        self._engine.run()
        return trace

    def weigh(self, n_averaged: int = 0) -> Trace:
        """By what the table holds. The trace's columns from 1 on summarise the quantities."""
        return self._run(WEIGHS, 1 + n_averaged)

    def weigh_by(self, log_weights: ArrayLike, *averaged: np.ndarray) -> Trace:
        """The same, from the host's arrays."""
        for row, values in zip(self.table.array, (log_weights, *averaged), strict=False):
            row[: self._n] = values
        self.table.send()
        return self.weigh(len(averaged))

    def select(self) -> Table:
        self._run(MAY_SELECT, 0)
        return self.parents[: self._n]
