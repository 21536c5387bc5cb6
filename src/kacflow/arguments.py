"""Checks that refuse a bad argument, or a request that cannot fit, in the same words everywhere."""

import contextlib
import functools
import math
import os
from collections.abc import Collection
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from kacflow.errors import InputError

LARGEST_COUNT = 2**31 - 2**10  # which, padded to a whole block, is still a 32-bit index
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def is_number(value: Any) -> bool:
    """Python's or NumPy's, but not a truth value or a duration, which both count as integers."""
    return isinstance(value, float | int | Real) and not isinstance(value, bool | np.timedelta64)


def check_count(name: str, value: Any, least: int = 1, most: int = LARGEST_COUNT) -> int:
    """A whole number, which may be written as 1e4."""
    if not (is_number(value) and least <= value <= most and value == int(value)):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def check_finite(name: str, value: Any) -> float:
    if not (is_number(value) and -math.inf < value < math.inf):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def check_positive(name: str, value: Any, *, finite: bool = True) -> float:
    if not (is_number(value) and value > 0 and (value < math.inf or not finite)):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def check_share(name: str, value: Any, *, ends: bool = True) -> float:
    """`ends` says whether 0 and 1 themselves will do."""
    if not (is_number(value) and (0 <= value <= 1 if ends else 0 < value < 1)):
        span = "from 0 to 1" if ends else "between 0 and 1"
        raise InputError(f"{name} must be {span}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_instance(noun: str, value: Any, *bases: type) -> None:
    if isinstance(value, bases):
        return
    if isinstance(value, type) and issubclass(value, bases):
        raise InputError(f"Pass a {noun} and not its class: {value.__name__}(...).")
    wanted = " or ".join(f"a kac.{base.__name__}" for base in bases)
    raise InputError(f"The {noun} must be {wanted}, not {type(value).__name__}.")


@functools.cache
def memory_size() -> float:
    """The machine's, or its container's if that is less: the system kills what goes beyond."""
    if not hasattr(os, "sysconf"):
        return math.inf
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            size = min(size, int(Path(path).read_text()))
    return size


def check_memory(n_bytes: float, what: str) -> None:
    if n_bytes > memory_size():
        raise InputError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, "
            f"and this machine has {memory_size() / 1e9:,.1f} GB."
        )
