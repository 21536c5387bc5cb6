"""Reductions of a vector of floats as plain loops. Numba's own keep the lanes scalar."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.forms import Form
from kacflow.compiler.structure import generic


def _largest(a: Any) -> Any:
    found = a[0]
    for value in a:
        found = value if (value > found) | (value != value) else found
    return found


def _smallest(a: Any) -> Any:
    found = a[0]
    for value in a:
        found = value if (value < found) | (value != value) else found
    return found


def _running_sums(a: Any) -> Any:
    sums, total = np.empty(len(a)), -0.0
    for i in range(len(a)):
        sums[i] = total = total + a[i]
    return sums


def _for_floats(loop: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    @generic
    def reduce(a: Form) -> Callable[..., Any]:
        return loop if a.cls is float and len(a.shape) == 1 else otherwise

    return reduce


FUNCTIONS = {
    "numpy.max": _for_floats(_largest, lambda a: np.max(a)),
    "numpy.min": _for_floats(_smallest, lambda a: np.min(a)),
    "numpy.cumsum": _for_floats(_running_sums, lambda a: np.cumsum(a)),
}
METHODS = {
    "max": _for_floats(_largest, lambda a: a.max()),
    "min": _for_floats(_smallest, lambda a: a.min()),
    "cumsum": _for_floats(_running_sums, lambda a: a.cumsum()),
}
