"""Where a target lives, and the map onto it from the unbounded space in which chains move.

An integer is a real number rounded, so the same moves serve discrete and mixed targets.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kacflow import laws
from kacflow.compiler.forms import Form, numbers_in
from kacflow.compiler.primitives import Real, exp, floor, log, log1p, where
from kacflow.compiler.stirling import HALF_LOG_TWO_PI
from kacflow.errors import ModelError
from kacflow.laws.law import width

_POSITIVE = laws.Exponential, laws.Gamma, laws.InverseGamma, laws.LogNormal


def constrain(free: Real, low: float, high: float, is_whole: bool) -> tuple[Real, Real]:
    """A coordinate's value and log-Jacobian, for an array or on lanes."""
    value, log_jacobian = free, free * 0.0
    if low == high:  # the free coordinate then means nothing, and is given a normal law
        return log_jacobian + low, -0.5 * free * free - HALF_LOG_TWO_PI
    if low > -math.inf and high < math.inf:
        odds = exp(-abs(free))
        margin = (high - low) * odds / (1.0 + odds)
        value = where(free < 0.0, low + margin, high - margin)
        log_jacobian = math.log(high - low) - abs(free) - 2.0 * log1p(odds)
    elif low > -math.inf:
        value, log_jacobian = low + exp(free), free
    elif high < math.inf:
        value, log_jacobian = high - exp(free), free
    # Rounding can reach an end, where the density may be infinite.
    log_jacobian = where((value > low) & (value < high), log_jacobian, -math.inf)
    return floor(value + 0.5) if is_whole else value, log_jacobian


def _log_gap(gap: Real, end: float) -> Real:
    """No less than a few roundings of the end, so that `constrain` comes back inside."""
    least = max(abs(end) * 2.0**-50, 1e-300)
    return log(where(gap < least, least, gap))


def release(value: Real, low: float, high: float) -> Real:
    """The inverse of `constrain`, for different ends and with no rounding."""
    if low > -math.inf and high < math.inf:
        return _log_gap(value - low, low) - _log_gap(high - value, high)
    if low > -math.inf:
        return _log_gap(value - low, low)
    return _log_gap(high - value, high) if high < math.inf else value


class Space(NamedTuple):
    """The ends of each coordinate's interval; half a step wider for those that are rounded."""

    low: np.ndarray
    high: np.ndarray
    is_whole: np.ndarray

    @classmethod
    def unbounded(cls, size: int) -> "Space":
        return cls(np.full(size, -math.inf), np.full(size, math.inf), np.zeros(size, np.int64))

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray, form: Form) -> "Space":
        is_whole = whole_columns(form)
        margin = 0.5 * is_whole
        return cls(low - margin, high + margin, is_whole.astype(np.int64))

    def pinned(self, draws: np.ndarray) -> "Space":
        """Hold still the floats on which all of the prior's draws agree."""
        fixed = (draws == draws[0]).all(axis=0) & (self.is_whole == 0)
        low, high = np.where(fixed, draws[0], self.low), np.where(fixed, draws[0], self.high)
        return Space(low, high, self.is_whole)

    def values(self, free: np.ndarray) -> np.ndarray:
        """The points behind free coordinates, which run along the last axis. Works in place."""
        mapped = np.isfinite(self.low) | np.isfinite(self.high) | (self.is_whole > 0)
        for j in np.flatnonzero(mapped):
            free[..., j] = constrain(free[..., j], self.low[j], self.high[j], self.is_whole[j])[0]
        return free

    def free(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Free coordinates of points, drawn at random where several give the same point."""
        free = np.array(values)
        for j, (low, high, is_whole) in enumerate(zip(*self, strict=True)):
            column = values[:, j] + (rng.uniform(-0.5, 0.5, len(values)) if is_whole else 0.0)
            free[:, j] = (
                rng.standard_normal(len(values)) if low == high else release(column, low, high)
            )
        return free

    def holds(self, values: np.ndarray) -> bool:
        return bool(np.all((values >= self.low) & (values <= self.high)))


def whole_columns(form: Form) -> np.ndarray:
    return np.array([leaf.cls is not float for leaf in form.leaves() for _ in range(leaf.size)])


def flattened(value: Any) -> np.ndarray:
    """The numbers of a point, which may be written as lists."""
    if isinstance(value, list | tuple):
        return np.concatenate([np.zeros(0), *map(flattened, value)])
    return np.concatenate([np.zeros(0), *(array.ravel() for array in numbers_in(value))])


def support(law: Any) -> np.ndarray:
    """The lowest and highest value of each number in a draw, as two rows."""
    if isinstance(law, tuple):
        return np.hstack([support(part) for part in law])
    if isinstance(law, laws.Mixture):
        ends = np.array([support(component) for component in law.components])
        return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
    return np.array([np.broadcast_to(end, width(law)) for end in _ends(law)], float)


def _ends(law: Any) -> tuple[Any, Any]:
    if isinstance(law, laws.Uniform):
        return law.low, law.high
    if isinstance(law, laws.Beta | laws.Bernoulli):
        return 0, 1
    if isinstance(law, laws.Binomial | laws.Multinomial):
        return 0, law.n
    if isinstance(law, laws.Categorical):
        return 0, len(law.probabilities) - 1
    if isinstance(law, (*_POSITIVE, laws.Poisson, laws.NegativeBinomial)):
        return 0, math.inf
    return (-math.pi, math.pi) if getattr(law, "is_angle", False) else (-math.inf, math.inf)


def declared_bounds(target: Any, size: int) -> np.ndarray:
    ends = [flattened(end) for end in target.bounds()]
    if len(ends) != 2 or any(len(end) not in (1, size) for end in ends):
        raise ModelError(
            f"{type(target).__name__}.bounds must give (low, high), each one number or a point."
        )
    if not np.all(ends[0] <= ends[1]):
        raise ModelError(f"{type(target).__name__}.bounds gives a low end above its high end.")
    return np.array([np.broadcast_to(end, size) for end in ends])
