"""What compiled user code calls where Numba has nothing, or differs from Python in silence."""

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kacflow.compiler import reductions
from kacflow.compiler.forms import Form
from kacflow.compiler.primitives import require
from kacflow.compiler.structure import generic
from kacflow.errors import ModelError

_WORD_LIMIT = 2.0**63


def _are_integers(*forms: Form) -> bool:
    return all(form.is_number and form.cls is not float for form in forms)


@generic
def check_division(a: Form, b: Form) -> Callable[..., None]:
    """Numba would make 0 of an integer `a // 0` or `a % 0`."""
    if _are_integers(a, b):
        return lambda a, b: require(b != 0, "integer division by zero")
    return lambda a, b: None


@generic
def check_power(a: Form, b: Form) -> Callable[..., None]:
    """Numba would make 0 of a negative power of an integer, and wrap a large one round."""
    if _are_integers(a, b):
        return lambda a, b: require((b >= 0) & (abs(a * 1.0) ** b < _WORD_LIMIT), "not an integer")
    return lambda a, b: None


@generic
def check_rounding(x: Form) -> Callable[..., None]:
    """To LLVM, the integer part of NaN is anything it likes."""
    if x.is_number and x.cls is float:
        return lambda x: require(abs(x) < _WORD_LIMIT, "not an integer")
    return lambda x: None


@generic
def check_flat(owner: Form) -> Callable[..., None]:
    if owner.shape:
        raise ModelError("`flat` has no bounds checks; use `ravel()`")
    return lambda owner: None


@generic
def assign_slice(target: Form, index: Form, value: Form) -> Callable[..., None]:
    """Numba's own looks at the arrays' addresses, which keeps them in memory and lanes scalar."""

    def copy(target: Any, index: slice, value: Any) -> None:
        part, items = target[index], value.copy()
        require(len(items) == len(part) or len(items) == 1, "the lengths differ")
        for i in range(len(part)):
            part[i] = items[min(i, len(items) - 1)]

    def assign(target: Any, index: slice, value: Any) -> None:
        target[index] = value

    return copy if len(target.shape) == len(value.shape) == 1 else assign


@generic
def unshared(value: Form) -> Callable[..., Any]:
    """NumPy reads all of the right side of `x[1:] += x[:-1]` before it writes."""
    return (lambda value: value.copy()) if value.shape else (lambda value: value)


@generic
def inexact(value: Form) -> Callable[..., Any]:
    return (lambda value: value * 1.0) if _are_integers(value) else (lambda value: value)


@generic
def _clip(a: Form, a_min: Form, a_max: Form) -> Callable[..., Any]:
    if a_min.cls is object:
        return lambda a, a_min, a_max: np.minimum(a, a_max)
    if a_max.cls is object:
        return lambda a, a_min, a_max: np.maximum(a, a_min)
    return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)


@generic
def _where(condition: Form, x: Form, y: Form) -> Callable[..., Any]:
    if condition.is_number and x.is_number and y.is_number:
        return lambda condition, x, y: x if condition else y
    return lambda condition, x, y: np.where(condition, x, y)


def _log_to_base(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


def _factorial(n: int) -> float:
    require(n >= 0, "a negative number has no factorial")
    return math.gamma(n + 1.0)


def _comb(n: int, k: int) -> float:
    require((n >= 0) & (k >= 0), "n and k must be at least 0")
    ways = 1.0 if k <= n else 0.0
    for i in range(min(k, n - k)):
        ways = ways * (n - i) / (i + 1)
    return ways


def _logaddexp(a: Any, b: Any) -> Any:
    """Numba's has two branches, and vector code would pay for both."""
    # Equal infinities differ by NaN, which `fmin` passes over.
    return np.maximum(a, b) + np.log1p(np.exp(np.fmin(-np.abs(a * 1.0 - b), 0.0)))


def _expit(x: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-x))


def _logit(p: Any) -> Any:
    return np.log(p / (1.0 - p))


def _ndtr(x: float) -> float:
    return 0.5 * math.erfc(-x * math.sqrt(0.5))


def _norm(x: Any) -> Any:
    return np.sqrt(np.sum(np.abs(x * 1.0) ** 2))


def _norms(x: Any, *, axis: int) -> Any:
    return np.sqrt(np.sum(np.abs(x * 1.0) ** 2, axis))


def _interpolate(x: float, xp: Any, fp: Any) -> float:
    """The search takes the same steps for every x, so the lanes keep together."""
    require(len(xp) == len(fp), "xp and fp differ in length")
    left, size = 0, len(xp) - 1
    while size > 1:
        half = size >> 1
        left += half if xp[left + half] <= x else 0
        size -= half
    right = min(left + 1, len(xp) - 1)
    low, high = fp[left] * 1.0, fp[right] * 1.0
    slope = (high - low) / (xp[right] * 1.0 - xp[left])
    value = low if x == xp[left] else slope * (x * 1.0 - xp[left]) + low
    if math.isnan(value) and not math.isnan(x):  # an end is infinite
        value = low if low == high else slope * (x * 1.0 - xp[right]) + high
    is_last = x >= xp[-1] or len(xp) == 1
    return fp[-1] * 1.0 if is_last else fp[0] * 1.0 if x < xp[0] else value  # type: ignore[no-any-return]


@generic
def _interp(x: Form, xp: Form, fp: Form) -> Callable[..., Any]:
    if x.is_number and xp.shape and fp.shape:
        return _interpolate
    return lambda x, xp, fp: np.interp(x, xp, fp)


# By module and name; each serves the calls that fit its signature.
# SciPy is looked at only if the user has imported it.
_SUBSTITUTES: list[tuple[str, Callable[..., Any]]] = [
    ("math.log", _log_to_base),
    ("math.factorial", _factorial),
    ("math.comb", _comb),
    ("numpy.clip", _clip),
    ("numpy.interp", _interp),
    ("numpy.linalg.norm", _norm),
    ("numpy.linalg.norm", _norms),
    ("numpy.logaddexp", _logaddexp),
    ("numpy.where", _where),
    *reductions.FUNCTIONS.items(),
    ("scipy.special.expit", _expit),
    ("scipy.special.logit", _logit),
    ("scipy.special.ndtr", _ndtr),
    ("scipy.special.gammaln", math.lgamma),
    ("scipy.special.gamma", math.gamma),
    ("scipy.special.erf", math.erf),
    ("scipy.special.erfc", math.erfc),
]


def substitute_for(
    function: Any, n_positional: int, keywords: Iterable[str]
) -> Callable[..., Any] | None:
    for path, substitute in _SUBSTITUTES:
        module, _, name = path.rpartition(".")
        if getattr(sys.modules.get(module), name, ...) is function:
            with contextlib.suppress(TypeError):
                inspect.signature(substitute).bind(*range(n_positional), **dict.fromkeys(keywords))
                return substitute
    return None
