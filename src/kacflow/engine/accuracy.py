"""When an error bar can be trusted, and how many particles buy a given one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.engine.population import Trace

# With fewer effective particles, or fewer effective groups of ancestors, than these, intervals
# stopped covering: see docs/error-bars.md.
LEAST_ESS = 20.0
LEAST_LINEAGES = 3.0

FIRST_PILOT = 2048
_COMFORTABLE_ESS = 5 * LEAST_ESS
_GROWTH = 8  # of the population, from one pilot to the next at most
TOLERANCE = 1.25  # by which a run may miss its target and stand; rejecting many would bias
_MARGIN = 1.5  # on the variance, which a pilot knows only roughly


def has_collapsed(ess: Any, lineages: Any) -> Any:
    """Whether the weight lies on a handful of particles, or of their ancestors."""
    return (ess < LEAST_ESS) | (lineages < LEAST_LINEAGES)


def collapsed_rows(trace: Trace, weighed: np.ndarray) -> np.ndarray:
    """Only rows that weigh count for their ESS, and few lineages only where they became few."""
    ess, lineages = trace.ess[: len(weighed)], trace.lineages[: len(weighed)].copy()
    lineages[1:][lineages[:-1] < LEAST_LINEAGES] = math.inf
    return np.flatnonzero(has_collapsed(np.where(weighed, ess, math.inf), lineages))


def standard_error(trace: Trace) -> float:
    """The error bar of the log-normaliser at the trace's last row."""
    return float(standard_errors(trace.log_variance[-1], trace.log_skew[-1]))


def standard_errors(variance: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """The error bars of log-normalisers, from their second and third cumulants.

    The normaliser is unbiased, so its logarithm is too low by half its variance, and that counts.
    A variance that a few lineages dominate is a sign of heavier ones that the run never met, so
    the bar widens with the skewness, by a rule fitted to coverage: see docs/error-bars.md.
    """
    skewness = np.maximum(skew, 0.0) / np.where(variance > 1e-100, variance, math.inf) ** 1.5
    widening = np.minimum(1 + 20 * np.minimum(skewness, 1.0) ** 3, 4)
    return np.sqrt(variance + variance**2 / 4) * widening  # type: ignore[no-any-return]


def target_error(n_rows: int) -> float:
    return max(0.1, 0.005 * math.sqrt(n_rows))


class Trial(NamedTuple):
    """How a run went. The variance is infinite if it collapsed or died out."""

    log_variance: float
    least_ess: float
    error: float


def trial_of(trace: Trace) -> Trial:
    """Of a run that finished without collapsing."""
    return Trial(float(trace.log_variance[-1]), float(trace.ess.min()), standard_error(trace))


def choose_size(pilot: Callable[[int], Trial], target: float, most: int) -> tuple[int, bool]:
    """Run pilots of growing size. Returns the size for the real run, and whether it should do."""
    n = min(FIRST_PILOT, most)
    while True:
        trial = pilot(n)
        shortfall = max(
            trial.log_variance / target**2, _COMFORTABLE_ESS / trial.least_ess / _MARGIN
        )
        needed = n * shortfall * _MARGIN
        if needed <= _GROWTH * n and n * shortfall <= most:
            return min(most, _rounded_up(max(needed, FIRST_PILOT))), True
        if n == most:
            return n, False
        n = min(most, _GROWTH * n)


def _rounded_up(n: float) -> int:
    """To two significant digits."""
    step = 10 ** (int(math.log10(n)) - 1)
    return int(math.ceil(n / step) * step)


def reach_target(attempt: Callable[[int], Trial], n: int, target: float, most: int) -> bool:
    """Run at the size that pilots chose, then larger, until a run stands. Says whether one did."""
    while True:
        trial = attempt(n)
        if trial.error <= target * (TOLERANCE if n < most else 2):
            return True
        if n == most:
            return False
        n = grown_size(n, trial, target, most)


def grown_size(n: int, trial: Trial, target: float, most: int) -> int:
    """For another try, after a run that met a heavier weight than the pilots did."""
    return min(most, _rounded_up(n * min(_MARGIN * (trial.error / target) ** 2, _GROWTH / 2)))
