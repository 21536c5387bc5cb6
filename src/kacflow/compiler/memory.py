"""Raw memory for kernels: pointers, records of them, vector loads and atomic counters.

In plain Python a pointer is a flat NumPy array. Compiled pointers have no bounds checks, so
they never reach a user's code.
"""

import ctypes
import typing
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from kacflow.compiler.primitives import Real

if TYPE_CHECKING:
    Floats = np.ndarray
    Words = np.ndarray
    Indices = np.ndarray
    Bytes = np.ndarray
else:
    Floats = typing.NewType("Floats", np.ndarray)
    Words = typing.NewType("Words", np.ndarray)
    Indices = typing.NewType("Indices", np.ndarray)
    Bytes = typing.NewType("Bytes", np.ndarray)

POINTERS: dict[Any, str] = {Floats: "float64", Words: "int64", Indices: "int32", Bytes: "uint8"}
_DTYPES = {kind: np.dtype(name) for kind, name in POINTERS.items()}
CACHE_LINE = 64


def aligned(size: int, dtype: Any = np.float64) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    item = np.dtype(dtype).itemsize
    spare = np.zeros(size + CACHE_LINE // item, dtype)
    start = -address_of(spare) % CACHE_LINE // item
    return spare[start : start + size]


def address_of(array: np.ndarray) -> int:
    # Three times as quick as `array.ctypes.data`, which the others need.
    if array.size and array.flags.carray:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


class Record:
    """Named integers, floats, pointers and records that Python and compiled code share.

    Subclasses list their fields as annotations. Compiled code gets the record's address, and
    reads and assigns its fields; fields start as zero.
    """

    field_types: ClassVar[dict[str, Any]] = {}
    _positions: ClassVar[dict[str, int]] = {}
    slots: np.ndarray
    address: int

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls)
        cls.field_types = {k: v for k, v in hints.items() if k not in Record.__annotations__}
        cls._positions = {name: i for i, name in enumerate(cls.field_types)}

    def __init__(self, **fields: Any) -> None:
        slots = aligned(len(self.field_types), np.int64)
        self.__dict__.update(slots=slots, address=address_of(slots))
        for name, value in fields.items():
            self._set(name, value)

    def allocate(self, sizes: dict[str, int]) -> np.ndarray:
        """Point fields of `Floats` and `Words` at zeros, and return the memory of them all."""
        per_line = CACHE_LINE // 8
        memory = aligned(sum(sizes.values()) + per_line * len(sizes))
        views = {Floats: memory, Words: memory.view(np.int64)}
        address, start = address_of(memory), 0
        for name, size in sizes.items():
            self.__dict__[name] = views[self.field_types[name]][start : start + size]
            self.slots[self._positions[name]] = address + 8 * start
            start += size + -size % per_line
        return memory

    def _set(self, name: str, value: Any) -> None:
        kind, position = self.field_types[name], self._positions[name]
        if kind is int:
            self.slots[position] = value
            return
        if kind is float:
            self.slots.view(float)[position] = value
            return
        dtype = _DTYPES.get(kind)
        if dtype is not None and (value.dtype != dtype or not value.flags.c_contiguous):
            raise TypeError(f"{name} must be a contiguous array of {dtype}")
        self.slots[position] = value.address if dtype is None else address_of(value)
        self.__dict__[name] = value  # keeps the memory alive

    def _get(self, name: str) -> Any:
        kind = self.field_types.get(name)
        if kind is not int and kind is not float:
            raise AttributeError(name)
        return self.slots.view(kind).item(self._positions[name])

    if not TYPE_CHECKING:  # so that misspelt fields stay type errors
        __setattr__ = _set
        __getattr__ = _get


def offset(pointer: np.ndarray, places: int) -> np.ndarray:
    return pointer[places:]


def readable(pointer: np.ndarray, size: int) -> np.ndarray:
    """Promise that `size` items, a constant, are there, so that every lane may read them."""
    return pointer


def prefetch(pointer: np.ndarray, size: int) -> None:
    """Start fetching `size` items into cache, for reads that will come in no order."""


def local_floats(size: int) -> Floats:
    """Uninitialised room on the stack, until the function returns. `size` is a constant."""
    return np.empty(size)


def local_words(size: int) -> Words:
    return np.empty(size, np.int64)


def as_array(pointer: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """View memory as an array with bounds checks."""
    return pointer[: np.prod(shape, dtype=int)].reshape(shape)


def pointer_to(array: np.ndarray) -> Floats:
    """The memory of a C-ordered array of floats, which must stay in use for as long."""
    return array.reshape(-1)


def _compiled_only() -> Any:
    raise NotImplementedError("this operation exists only in compiled code")


def load_lanes(pointer: Floats, index: int) -> Real:
    """The `LANES` values from `index` on, as one vector."""
    return _compiled_only()


def store_lanes(pointer: Floats, index: int, values: Real) -> None:
    _compiled_only()


def spread(value: float) -> Real:
    """A vector with this value in every lane."""
    return _compiled_only()


def lane_sum(values: Real) -> float:
    """The lanes added in a fixed order."""
    return float(_compiled_only())


def lane_max(values: Real) -> float:
    return float(_compiled_only())


def atomic_load(pointer: Words, index: int) -> int:
    return int(_compiled_only())


def atomic_store(pointer: Words, index: int, value: int) -> None:
    _compiled_only()


def atomic_add(pointer: Words, index: int, amount: int) -> int:
    """Returns the value before the addition."""
    return int(_compiled_only())


def call_address(address: int, *arguments: Any) -> int:
    """Call a C function that takes integers and pointers."""
    return int(_compiled_only())
