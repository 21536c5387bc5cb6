"""What is to be solved, once the arguments have been checked."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kacflow.arguments import check_choice, check_memory, check_share
from kacflow.errors import InputError
from kacflow.optimize.approximation.schedules import PowerLaw, Schedule

METHODS = ("root", "gradient", "kiefer-wolfowitz", "spsa")
MOST_STEPS = 10**15
MOST_LEARNT = 1000  # dimensions in which the slope, a matrix, is learnt


@dataclass(frozen=True)
class Problem:
    """Its vectors are flat; `shape` is that of the user's points."""

    shape: tuple[int, ...]
    start: np.ndarray
    alpha: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray
    method: str
    maximize: bool
    schedule: Schedule | None
    widths: Schedule
    confidence: float | None

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def takes_differences(self) -> bool:
        return self.method in ("kiefer-wolfowitz", "spsa")

    @property
    def output_shape(self) -> tuple[int, ...]:
        return () if self.takes_differences else self.shape

    @property
    def slope_sign(self) -> int:
        """That of the slope's eigenvalues at the answer, or 0 if any root will do."""
        return 0 if self.method == "root" else -1 if self.maximize else 1

    def shaped(self, values: np.ndarray) -> Any:
        """A copy in the user's shape: a float, if the start was a number."""
        return values.reshape(self.shape).copy() if self.shape else values.item()


def as_numbers(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or an array of them, not {value!r}.") from None


def _vector(name: str, value: Any, shape: tuple[int, ...], finite: bool = True) -> np.ndarray:
    numbers = as_numbers(name, value)
    if numbers.shape not in ((), shape):
        raise InputError(f"{name} has the shape {numbers.shape}, but start has the shape {shape}.")
    if np.isnan(numbers).any() or (finite and np.isinf(numbers).any()):
        raise InputError(f"{name} must be {'finite' if finite else 'numbers'}, not {value!r}.")
    return np.broadcast_to(numbers, shape).flatten()


def _bounds(bounds: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    try:
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise InputError(f"bounds must be a pair (low, high), not {bounds!r}.") from None
    low = _vector("bounds", -math.inf if low is None else low, shape, finite=False)
    high = _vector("bounds", math.inf if high is None else high, shape, finite=False)
    if np.any(low >= high):
        raise InputError(f"bounds must be (low, high) with low below high, not {bounds!r}.")
    return low, high


def pose(
    start: Any,
    alpha: Any,
    method: str,
    maximize: bool,
    bounds: Any,
    scale: Any,
    schedule: Schedule | None,
    widths: Schedule | None,
    confidence: float | None,
) -> Problem:
    check_choice("method", method, METHODS)
    shape = as_numbers("start", start).shape
    if not len(x := _vector("start", start, shape)):
        raise InputError("start is empty.")
    low, high = _bounds(bounds, shape)
    if np.any((x < low) | (x > high)):
        raise InputError(f"start, {start!r}, lies outside the bounds.")
    scales = np.where(x != 0, np.abs(x) / 2, 1) if scale is None else _vector("scale", scale, shape)
    if np.any(scales <= 0):
        raise InputError(f"scale must be positive, not {scale!r}.")
    for name, value in ("schedule", schedule), ("widths", widths):
        if not (value is None or callable(value)):
            raise InputError(f"{name} must be a kac.PowerLaw or a function of n, not {value!r}.")
    problem = Problem(
        shape,
        x,
        _vector("alpha", alpha, shape),
        low,
        high,
        scales,
        method,
        bool(maximize),
        schedule,
        widths or PowerLaw(power=1 / 6),
        None if confidence is None else check_share("confidence", confidence, ends=False),
    )
    _check_combination(problem, widths is not None)
    return problem


def _check_combination(problem: Problem, has_widths: bool) -> None:
    if problem.method == "root" and problem.maximize:
        raise InputError('maximize needs method="gradient", "kiefer-wolfowitz" or "spsa".')
    if problem.method != "root" and problem.alpha.any():
        raise InputError(f'alpha is for method="root": {problem.method} seeks a gradient of 0.')
    if has_widths and not (problem.takes_differences and problem.schedule):
        raise InputError('widths needs a schedule, and method="kiefer-wolfowitz" or "spsa".')
    if problem.size > MOST_LEARNT and (problem.schedule is None or problem.confidence):
        raise InputError(
            f"Steps and intervals are learnt in up to {MOST_LEARNT:,} dimensions, not "
            f"{problem.size:,}. Give a schedule, and confidence=None."
        )
    check_memory(20_000 * problem.size, f"The trace of {problem.size:,} coordinates")
