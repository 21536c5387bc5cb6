"""What a GPU kernel can do beyond `compiler.primitives`. These exist only in compiled code.

A launch is a grid of blocks of `THREADS` threads, by member of a batch and by block of a member.
Blocks never wait for each other during a launch.
"""

from typing import Any, TypeVar

from kacflow.compiler.memory import Floats, Record, Words

WARP = 32
THREADS = 128
SHARED_FLOATS = 1040
HEAP_BYTES = 8192  # for each thread's arrays of varying size, if it has any
MOST_MEMBERS = 65_535  # CUDA's limit on a grid's second dimension

SomeRecord = TypeVar("SomeRecord", bound=Record)


def _device_only() -> Any:
    raise NotImplementedError("this operation exists only in a GPU kernel")


def thread_index() -> int:
    return int(_device_only())


def block_index() -> int:
    return int(_device_only())


def block_count() -> int:
    return int(_device_only())


def member_index() -> int:
    return int(_device_only())


def barrier() -> None:
    """Wait for all threads of the block, and see what they have written."""
    _device_only()


def shuffle(value: float, source: int) -> float:
    """The bits of `value` in thread `source` of this warp, all of whose threads must call."""
    return float(_device_only())


def shared_floats() -> Floats:
    """The block's `SHARED_FLOATS` of fast memory, which start with any value."""
    return _device_only()  # type: ignore[no-any-return]


def shared_words() -> Words:
    """The same memory."""
    return _device_only()  # type: ignore[no-any-return]


def add_atomically(word: Words, amount: int) -> int:
    """Returns the value before. It orders no other reads or writes."""
    return int(_device_only())


def fetch_ahead(pointer: Floats) -> None:
    """Start bringing the 32 bytes at this place into cache."""
    _device_only()


def nth(first: SomeRecord, index: int) -> SomeRecord:
    """One of the records that a `Mirror` has laid side by side."""
    return _device_only()  # type: ignore[no-any-return]
