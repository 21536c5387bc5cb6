"""Tell a true peak from the limit of a parameter's range, of the filter, or of rounding."""

import math
from typing import NamedTuple

import numpy as np

from kacflow.fitting.likelihood import Likelihood, log_mean
from kacflow.fitting.newton import Objective, Peak

_FIRST_DISTANCE, _MOST_TRIALS = 2.5, 4  # in standard errors; on each side
_FEW, _MANY = 4, 16  # runs at a point
_NO_FALL, _FALL, _BIAS = 0.5, 2.0, 1.0  # of the log-likelihood
_PROBES = np.array(
    [0, -12, 1, 12, -1.0]
)  # of a logarithm or a logit: to each end, and away from it
_NO_DROP = 0.25
_NEARLY_EXACT, _EXACT = 1e-8, 1e-15  # errors of prediction, as shares of the data's size


class Barrier(NamedTuple):
    """A way in which the filter fails before the likelihood is seen to fall."""

    coordinate: int
    side: int


def find_barriers(
    objective: Objective, point: np.ndarray, errors: np.ndarray, noise: float
) -> list[Barrier]:
    """The logarithm of a noisy likelihood is low, so noise that grows to one side feigns a fall.

    `errors` are the coordinates' standard errors, each with the others held.
    """
    top = float(objective(np.tile(point, (_FEW, 1))).mean())
    return [
        Barrier(j, side)
        for j, step in enumerate(np.diag(errors))
        for side in (-1, 1)
        if _turns_loud(objective, point, side * step, top, noise)
    ]


def _turns_loud(
    objective: Objective, point: np.ndarray, step: np.ndarray, top: float, noise: float
) -> bool:
    """On the way out, before the runs' mean as likelihoods, which has no bias, has fallen."""
    distance, loud = _FIRST_DISTANCE, 2 * noise + 0.5
    for _ in range(_MOST_TRIALS):
        points = np.tile(point + distance * step, (_MANY, 1))
        values = objective(points[:_FEW])
        if not np.isfinite(values).all():
            break
        if np.ptp(values) > max(loud, 2 * _BIAS):
            values = np.concatenate([values, objective(points[_FEW:])])
        height = log_mean(values)
        if values.std() > loud and height - values.mean() > _BIAS:
            if height > top - _NO_FALL:
                return True
            distance *= 0.6  # so few runs may miss all the high values
        elif height < top - _FALL:
            break
        else:
            distance *= 1.6
    return False


def held_at_ends(objective: Objective, peak: Peak, suspects: np.ndarray, noise: float) -> Peak:
    """Without the curvature in those `suspects` that lie on the level at an end of their range.

    That curvature is only error, which would make the other parameters seem to lie on a ridge.
    """
    count, is_free = 8 if noise else 1, np.ones(len(peak.point), bool)
    for j in np.flatnonzero(suspects):
        points = np.tile(peak.point, (len(_PROBES), 1))
        points[:, j] += _PROBES
        heights = objective(points.repeat(count, axis=0)).reshape(-1, count).mean(axis=1)
        is_level = heights[1:] > heights[0] - _NO_DROP - 3 * noise * math.sqrt(2 / count)
        is_free[j] = not (is_level[:2].all() or is_level[2:].all())
    return peak._replace(curvature=peak.curvature * np.outer(is_free, is_free))


def reproduces_data(likelihood: Likelihood, peak: Peak, rng: np.random.Generator) -> bool:
    """Whether only rounding stopped an exact likelihood from rising as its noise went to zero."""
    values = likelihood.setup.problem.series.values
    present = ~np.isnan(values)
    rows, sizes = present.any(axis=1), abs(np.nan_to_num(values)).max(axis=0)
    terms = likelihood.terms(peak.point[None], likelihood.seeds(1, rng), len(values))[0]
    # A row's density is about one over the errors of its predictions.
    sharpness = (terms + present @ np.log(np.where(sizes > 0, sizes, 1.0)))[rows]
    error = np.exp(-np.median(sharpness / present[rows].sum(axis=1)))
    return bool(error < (_EXACT if peak.is_reached else _NEARLY_EXACT))
