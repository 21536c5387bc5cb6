"""The lines or cells of a long file, left in its bytes until they are read."""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, Self, overload

import numpy as np

from kacflow.compiler.memory import Bytes, Indices, Record
from kacflow.compiler.native import Library, compile_functions

_NEWLINE = ord("\n")
_FIRST, _AT_ONCE = 128, 1 << 14  # pieces made into strings; many a search ends within the first


class Pieces(Record):
    """`Spans`, for compiled code."""

    text: Bytes
    count: int
    starts: Indices
    stops: Indices


def join_pieces(pieces: Pieces, joined: Bytes) -> int:
    text, size = pieces.text, 0
    for i in range(pieces.count):
        for place in range(pieces.starts[i], pieces.stops[i]):
            joined[size] = text[place]
            size += 1
        joined[size] = _NEWLINE
        size += 1
    return size


@functools.cache
def _compiled() -> Library:
    return compile_functions(join_pieces)


class Spans(Sequence[str]):
    """Pieces of UTF-8 with no line break in them. They are read without surrounding spaces."""

    def __init__(self, data: bytes, starts: np.ndarray, stops: np.ndarray) -> None:
        self.data, self.starts, self.stops = data, starts, stops

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return type(self)(self.data, self.starts[index], self.stops[index])
        return self._finish(self.data[self.starts[index] : self.stops[index]].decode())

    _finish: Any = staticmethod(str.strip)

    def __iter__(self) -> Iterator[str]:
        ends = [0, *range(_FIRST, len(self), _AT_ONCE), len(self)]
        parts = (self[a:b].joined.decode().split("\n") for a, b in pairwise(ends) if b > a)
        return map(self._finish, chain.from_iterable(parts))

    @functools.cached_property
    def pieces(self) -> Pieces:
        starts, stops = np.ascontiguousarray(self.starts), np.ascontiguousarray(self.stops)
        text = np.frombuffer(self.data, np.uint8)
        return Pieces(text=text, count=len(self), starts=starts, stops=stops)

    @property
    def joined(self) -> bytes:
        """With line breaks between them."""
        room = np.empty(int((self.stops - self.starts).sum()) + len(self), np.uint8)
        _compiled()["join_pieces"](self.pieces.address, room.ctypes.data)
        return room[:-1].tobytes()


class Lines(Spans):
    """Read as `readlines` gives them."""

    _finish = "{}\n".format

    @classmethod
    def of(cls, data: bytes) -> "Lines":
        """`data` ends in a line break."""
        text, length = np.frombuffer(data, np.uint8), 1 << 18  # which stays in the cache
        firsts = range(0, len(text), length)
        found = [np.flatnonzero(text[i : i + length] == _NEWLINE) + i for i in firsts]
        ends = np.concatenate([[-1], *found], dtype=np.int32, casting="same_kind")
        return cls(data, ends[:-1] + 1, ends[1:])


def pick(cells: Sequence[str], rows: np.ndarray) -> Sequence[str]:
    return cells[rows] if isinstance(cells, Spans) else [cells[i] for i in rows.tolist()]
