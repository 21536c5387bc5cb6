"""The jobs of `everything.py`."""

from collections.abc import Callable
from typing import NamedTuple


class Job(NamedTuple):
    """`prepare(size)` is not timed. It returns the function that is, or a command's arguments."""

    small: int
    usual: int
    unit: str
    prepare: Callable
