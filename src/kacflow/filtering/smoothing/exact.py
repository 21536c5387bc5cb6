"""The Kalman smoother as a `SmoothResult`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from kacflow.arguments import check_count, check_memory
from kacflow.filtering.estimates import as_levels
from kacflow.filtering.kalman.filter import checked_total, pose_system, state_estimates
from kacflow.filtering.kalman.passes import log_likelihood_terms
from kacflow.filtering.kalman.paths import sample_paths
from kacflow.filtering.kalman.smoother import smooth_moments
from kacflow.filtering.kalman.system import System
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Timing
from kacflow.filtering.smoothing.result import SmoothResult
from kacflow.laws.streams import Seed, seed_sequence

_DEFAULT_PATHS = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class KalmanSmoothResult(SmoothResult):
    """An exact `SmoothResult`, whose `paths` are independent draws.

    Attributes
    ----------
    covariance : ndarray
        With the shape (rows, states, states). It is computed when first read.
    """

    system: System

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        return smooth_moments(self.system, whole=True).spread


def kalman_smooth(
    model: Model,
    data: Any,
    *,
    quantiles: Sequence[float] = (),
    n_paths: int | None = None,
    seed: Seed = None,
    **timing: Unpack[Timing],
) -> KalmanSmoothResult:
    """The exact law of a linear Gaussian model's state at each row, given all the data.

    `n_paths` (1,000 by default) and `seed` are for the result's `paths`, which are drawn when first
    read. The other arguments are those of `kalman_filter`.

    Examples
    --------
    >>> kac.kalman_smooth(kac.models.AR1(), [1, -0.5, 2]).mean.round(6).tolist()
    [0.468966, 0.110345, 1.027586]
    """
    count = _DEFAULT_PATHS if n_paths is None else check_count("n_paths", n_paths)
    levels, system = as_levels(quantiles), pose_system(model, data, timing)
    if n_paths is not None:
        _check_paths(system, count)
    return KalmanSmoothResult(
        method="kalman",
        problem=system.problem,
        log_likelihood=checked_total(system, log_likelihood_terms(system)),
        log_likelihood_se=0.0,
        index=system.problem.series.index,
        index_name=system.problem.series.index_name,
        system=system,
        make_paths=functools.partial(_draw, system, count, seed_sequence(seed)),
        **state_estimates(system, smooth_moments(system), levels),
    )


def _check_paths(system: System, n_paths: int) -> None:
    check_memory(8.0 * n_paths * system.n_rows * system.n_states, f"Drawing {n_paths:,} paths")


def _draw(system: System, n_paths: int, seed: np.random.SeedSequence) -> np.ndarray:
    _check_paths(system, n_paths)
    return sample_paths(system, n_paths, np.random.default_rng(seed))
