"""What a smoother returns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from kacflow.errors import InputError
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.model import is_internal
from kacflow.filtering.problem import Problem
from kacflow.filtering.results import describe_log_likelihood

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {
    "kalman": "the Kalman smoother, which is exact",
    "backward": "backward sampling",
    "genealogy": "ancestral lines",
    "fixed-lag": "a fixed lag",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SmoothResult(Estimates):
    """The state at each row given all the observations.

    Attributes
    ----------
    method : str
        "kalman", "backward", "genealogy" or "fixed-lag".
    reason : str
        Why that method was chosen, when the choice was automatic.
    log_likelihood, log_likelihood_se : float
    n_particles, lag : int or None
    collapsed_rows : ndarray of int
        Where too few lines are left for an error bar.
    paths : ndarray
        Equally weighted draws of the whole path, each like `mean`. A fixed lag has none.
    """

    method: str
    reason: str = ""
    problem: Problem
    log_likelihood: float
    log_likelihood_se: float
    n_particles: int | None = None
    lag: int | None = None
    collapsed_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    make_paths: Callable[[], np.ndarray] | None = None  # by row, column and path

    @functools.cached_property
    def paths(self) -> np.ndarray:
        if self.make_paths is None:
            raise InputError(
                f"Smoothing by {_TITLES[self.method]} draws no paths. "
                'Use method="backward" or "genealogy".'
            )
        paths = self.make_paths()[:, : len(self.names)].transpose(2, 0, 1)
        return paths if self.mean.ndim > 1 else paths[:, :, 0]

    def _is_internal(self, name: str) -> bool:
        return is_internal(self.problem.model, name)

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """The data, and each quantity's mean and band; the first eight, unless `names` chooses."""
        return self._plot(names, self.problem.series)

    def __repr__(self) -> str:
        how = _TITLES[self.method] + f" of {self.lag} rows" * (self.lag is not None)
        size = f"; {self.n_particles:,} particles" if self.n_particles else ""
        return "\n  ".join(
            [
                f"Smoothing of {self.problem.model}",
                f"by {how}" + f", because {self.reason}" * bool(self.reason),
                f"{len(self.mean):,} rows{size}",
                describe_log_likelihood(self.log_likelihood, self.log_likelihood_se),
            ]
        )
