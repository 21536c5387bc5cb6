"""Climb a function that has no noise: Newton's method within a trust region.

Each step asks for all of its finite differences in one batch.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], np.ndarray]

_DIFFERENCE = 3e-3  # standard errors
_OVER_ROUNDING, _WIDEST_DIFFERENCE = 20.0, 0.5  # so that rounding moves a curvature by under 1%
_LAST_GAIN = 1e-4  # a step that gains less leaves about its square
_NO_GAIN = 1e-9
_LEVEL = 0.05  # the steepest slope, over a standard error, that counts as a peak
LONGEST_STEP = 3.0  # of a logarithm or a logit
FARTHEST = 60.0  # that one may go from its start, a factor of 1e26
_MOST_STEPS = 1000


class Peak(NamedTuple):
    point: np.ndarray
    value: float
    curvature: np.ndarray  # minus the Hessian
    is_reached: bool
    noise: np.ndarray | None = None  # the covariance that Monte Carlo error gives the point


def trust_step(slope: np.ndarray, curvature: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """The best step on a quadratic, up to `radius` along each of its axes; and what it gains."""
    bends, axes = np.linalg.eigh(curvature)
    slopes = slope @ axes
    lengths = np.where(bends * radius > abs(slopes), slopes / bends, np.copysign(radius, slopes))
    gains = lengths * (slopes - 0.5 * bends * lengths)
    return axes @ (lengths * (gains > _NO_GAIN)), float(gains.sum())


@functools.cache
def _stencil(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets, and what turns the values there into the gradient and minus the Hessian."""
    first, second = np.triu_indices(n, 1)
    axes = np.eye(n)
    ahead = np.vstack([axes, axes[first] + axes[second]])
    offsets, pick = np.vstack([np.zeros(n), ahead, -ahead]), np.eye(1 + 2 * len(ahead))
    forward, backward = pick[1 : 1 + len(ahead)], pick[1 + len(ahead) :]
    bends = 2 * pick[0] - forward - backward
    curvature = np.zeros((n, n, len(pick)))
    curvature[range(n), range(n)] = bends[:n]
    curvature[first, second] = (bends[n:] - bends[first] - bends[second]) / 2
    curvature[second, first] = curvature[first, second]
    return offsets, np.vstack([(forward - backward)[:n] / 2, curvature.reshape(n * n, -1)])


class Local(NamedTuple):
    value: float
    slope: np.ndarray
    curvature: np.ndarray


def differentiate(objective: Objective, point: np.ndarray, steps: np.ndarray) -> Local | None:
    """None if the point is impossible, or lies right at the edge of those that are."""
    n, (offsets, weights) = len(point), _stencil(len(point))
    for _ in range(3):
        values = objective(point + offsets * steps)
        if values.sum() > -math.inf:
            found = weights @ (values - values[0])
            curvature = found[n:].reshape(n, n) / (steps[:, None] * steps)
            return Local(float(values[0]), found[:n] / steps, curvature)
        if values[0] == -math.inf:
            break
        steps = steps / 10
    return None


def first_scales(point: np.ndarray, is_bounded: np.ndarray) -> np.ndarray:
    """A guess at each coordinate's standard error."""
    return np.where(is_bounded, 0.3, 0.1 * np.where(point == 0, 1.0, abs(point)))


def climb(
    objective: Objective,
    start: np.ndarray,
    is_bounded: np.ndarray,
    scales: np.ndarray | None = None,
    path: list[np.ndarray] | None = None,
    rounding: float = 0.0,
) -> Peak:
    """Bounded coordinates step in their own units, and the others in standard errors.

    The points that it goes through are added to `path`. `rounding` is the error of a value.
    """
    point, radius = start, 2.0
    scales = first_scales(start, is_bounded) if scales is None else scales
    least = min(max(_DIFFERENCE, _OVER_ROUNDING * math.sqrt(rounding)), _WIDEST_DIFFERENCE)
    local = differentiate(objective, point, least * scales)
    if local is None:
        return Peak(start, -math.inf, np.diag(scales**-2), False)
    widest = np.where(is_bounded, 1.0, math.inf)
    for _ in range(_MOST_STEPS):
        errors = abs(local.curvature.diagonal()) ** -0.5
        # What has no effect at all must not widen for ever.
        scales = np.minimum(np.where(errors < math.inf, errors, scales), widest)
        units = np.where(is_bounded, min(1.0, LONGEST_STEP / radius), scales)
        scaled = local.curvature * (units[:, None] * units)
        step, gain = trust_step(local.slope * units, scaled, radius)
        trial = point + step * units
        if not gain > max(_LAST_GAIN, 3 * rounding):
            is_level = bool(abs(local.slope * scales).max() < _LEVEL)
            # A difference that is lost in the rounding of the point only seems level.
            is_level &= bool((least * scales > 2 * np.spacing(abs(point))).all())
            if abs(step * units / scales).max() < _LEVEL:  # too short to need checking
                return Peak(trial, local.value + gain, local.curvature, is_level)
            return Peak(point, local.value, local.curvature, is_level)
        # Far from the peak the values are huge, and so are their rounding errors.
        difference = max(least, 3e-5 * math.sqrt(abs(local.value)))
        found = differentiate(objective, trial, difference * scales)
        share = -math.inf if found is None else (found.value - local.value) / gain
        length = math.sqrt(step @ step)
        radius = (
            min(radius, length) / 4 if share < 0.25 else max(radius, 2 * length * (share > 0.7))
        )
        if found is not None and share > 0:
            point, local = trial, found
            if path is not None:
                path.append(point)
            if (abs(point - start) * is_bounded).max() > FARTHEST:
                break
    return Peak(point, local.value, local.curvature, False)
