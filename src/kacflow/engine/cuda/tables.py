"""What `engine.tables` sends home in place of a whole table: a few columns, or sums of its rows."""

import functools
import math

import numpy as np

from kacflow.compiler.cuda.device import Device, Memory
from kacflow.compiler.cuda.kernels import Module, compile_kernels
from kacflow.compiler.cuda.mirror import launch_once, point_at
from kacflow.compiler.cuda.primitives import THREADS, block_index, thread_index
from kacflow.compiler.memory import Floats, Record
from kacflow.engine.cuda.collectives import larger, largest, totals

_PARTS = 32  # blocks that share a row


class Look(Record):
    table: Floats
    width: int
    start: int  # of the columns
    step: int
    count: int
    found: Floats


def _cell(look: Look, row: int, i: int) -> float:
    return look.table[row * look.width + look.start + i * look.step]  # type: ignore[no-any-return]


def thin(look: Look) -> int:
    row = block_index()
    for i in range(thread_index(), look.count, THREADS):
        look.found[row * look.count + i] = _cell(look, row, i)
    return 0


def reduce(look: Look) -> int:
    (row, part), total, peak = divmod(block_index(), _PARTS), 0.0, -math.inf
    for i in range(part * THREADS + thread_index(), look.count, _PARTS * THREADS):
        total, peak = total + _cell(look, row, i), larger(_cell(look, row, i), peak)
    total, peak = totals(total, 0.0, 0.0, 0.0)[0], largest(peak, 0.0)[0]
    if thread_index() == 0:
        look.found[2 * block_index()], look.found[2 * block_index() + 1] = total, peak
    return 0


@functools.cache
def table_kernels() -> Module:
    return compile_kernels(thin, reduce)


def _look(
    device: Device, name: str, n_blocks: int, table: tuple[int, int, range], found: np.ndarray
) -> np.ndarray:
    address, width, columns = table
    memory = Memory(device, {"found": found.nbytes})
    look = Look(width=width, start=columns.start, step=columns.step, count=len(columns))
    point_at(look, "table", address)
    point_at(look, "found", memory.addresses["found"])
    launch_once(device, table_kernels(), name, n_blocks, look)
    device.download(memory.addresses["found"], found)
    return found


def thinned(device: Device, address: int, shape: tuple[int, ...], columns: range) -> np.ndarray:
    found = np.empty((*shape[:-1], len(columns)))
    return _look(device, "thin", math.prod(shape[:-1]), (address, shape[-1], columns), found)


def partly_reduced(
    device: Device, address: int, shape: tuple[int, ...], columns: range
) -> np.ndarray:
    """Sums and maxima, each by row and part of the row."""
    found = np.empty((shape[0], _PARTS, 2))
    _look(device, "reduce", shape[0] * _PARTS, (address, shape[1], columns), found)
    return found.transpose(2, 0, 1)
