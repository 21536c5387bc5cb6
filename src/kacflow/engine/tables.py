"""Floats that kernels work on where they run, and the few ways in which Python looks at them."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np

from kacflow.compiler.cuda.device import Device, Memory
from kacflow.compiler.memory import address_of, aligned


class Reduced(NamedTuple):
    """By row."""

    sums: np.ndarray
    maxima: np.ndarray


class Table:
    """Rows of floats in a device's memory, or with no device in the host's.

    Attributes
    ----------
    address : int
        For `point_at`.
    array : ndarray
        The table itself on the host. For a device it is the copy that `fetch` and `send` use, and
        takes no memory until then.
    """

    def __init__(self, shape: tuple[int, ...], device: Device | None = None) -> None:
        self.device, self.array = device, aligned(math.prod(shape)).reshape(shape)
        self.address = address_of(self.array)
        if device is not None:
            self._memory = Memory(device, {"table": self.array.nbytes})
            self.address = self._memory.addresses["table"]

    def __getitem__(self, rows: slice) -> Self:
        """A run along the first axis, in the same memory."""
        part = copy.copy(self)
        part.array = self.array[rows]
        part.address += rows.indices(len(self.array))[0] * self.array.strides[0]
        return part

    def fetch(self) -> np.ndarray:
        if self.device is not None:
            self.device.download(self.address, self.array)
        return self.array

    def send(self) -> None:
        if self.device is not None:
            self.device.upload(self.address, self.array)

    def thinned(self, columns: range) -> np.ndarray:
        """These places along the last axis."""
        if self.device is None:
            return self.array[..., columns.start : columns.stop : columns.step]
        from kacflow.engine.cuda.tables import thinned

        return thinned(self.device, self.address, self.array.shape, columns)

    def reduced(self, columns: range) -> Reduced:
        """Over these places of each row of a matrix."""
        if self.device is None:
            sums = maxima = self.thinned(columns)
        else:
            from kacflow.engine.cuda.tables import partly_reduced

            sums, maxima = partly_reduced(self.device, self.address, self.array.shape, columns)
        with np.errstate(all="ignore"):  # whoever wants maxima may have infinite values
            return Reduced(sums.sum(axis=1), maxima.max(axis=1))
