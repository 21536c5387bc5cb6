"""Step sizes and difference widths that the user chooses."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kacflow.arguments import check_positive, is_number
from kacflow.errors import InputError

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class PowerLaw:
    """The sequence ``scale / (n + offset) ** power``, for n = 0, 1, ...

    Examples
    --------
    >>> kac.PowerLaw(6, offset=50)(10)
    0.1
    """

    scale: float = 1.0
    offset: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        check_positive("offset", self.offset)
        if not (is_number(self.scale) and math.isfinite(self.scale) and self.scale):
            raise InputError(f"scale must be a number other than 0, not {self.scale!r}.")
        if not (is_number(self.power) and 0 <= self.power <= 1):
            raise InputError(
                f"power must be from 0 to 1, not {self.power!r}: "
                "steps that shrink faster have a finite sum, and stop short of the root."
            )

    def __call__(self, n: Any) -> Any:
        return self.scale / (n + self.offset) ** self.power


def terms(name: str, schedule: Schedule, first: int, count: int) -> np.ndarray:
    """`count` terms of a schedule, from number `first` on."""
    if isinstance(schedule, PowerLaw):
        return np.asarray(schedule(np.arange(first, first + count, dtype=float)))
    values = np.fromiter(map(schedule, range(first, first + count)), float, count)
    if (wrong := np.flatnonzero(~np.isfinite(values) | (values == 0))).size:
        raise InputError(
            f"{name}({first + wrong[0]}) is {values[wrong[0]]}, "
            "but it must be a finite number other than 0."
        )
    return values
