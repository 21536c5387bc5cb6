"""What splitting returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.arguments import check_count
from kacflow.errors import InputError
from kacflow.filtering.estimates import to_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_Z = 1.959963984540054


@dataclass(frozen=True, repr=False, eq=False)
class Splitting:
    """The probability of a rare event, and draws given it.

    Attributes
    ----------
    levels, log_probabilities, log_probabilities_se : ndarray
        The rising scores, ending at the threshold, with the estimate for reaching each.
    draws : ndarray
        Equally weighted draws given the event, one row each; for paths, the state on entering B.
        They share ancestors, so they count for fewer independent ones. Empty if none got there.
    names : list of str
        One for each number of a draw.
    mean, mean_se : float or ndarray
        The mean given the event, and its standard error.
    """

    n_particles: int
    levels: np.ndarray
    log_probabilities: np.ndarray
    log_probabilities_se: np.ndarray
    names: list[str]
    draws: np.ndarray
    mean: np.ndarray
    mean_se: np.ndarray

    @property
    def log_probability(self) -> float:
        """The logarithm of `probability`."""
        return float(self.log_probabilities[-1])

    @property
    def log_probability_se(self) -> float:
        """Also the relative error of the probability, when it is small."""
        return float(self.log_probabilities_se[-1])

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)

    @property
    def low(self) -> float:
        """The lower end of a 95% confidence interval: 0 when the error bar is infinite."""
        return float(self._tail()["low"][-1])

    @property
    def high(self) -> float:
        """Its upper end."""
        return float(self._tail()["high"][-1])

    def _tail(self) -> dict[str, np.ndarray]:
        """No level is more likely than the last one with an error bar."""
        logs, errors = self.log_probabilities, self.log_probabilities_se
        known = np.isfinite(errors)
        high = np.exp(np.minimum(logs + _Z * np.where(known, errors, 0.0), 0.0))
        high = np.where(known, high, high[known].min(initial=1))
        return {"probability": np.exp(logs), "low": np.exp(logs - _Z * errors), "high": high}

    def to_pandas(self) -> "pd.DataFrame":
        """The tail of the score: the probability of reaching each level, with its interval."""
        return to_frame(self._tail(), self.levels, "level")

    def plot(self) -> "Figure":
        """That tail, on a logarithmic scale."""
        from kacflow.plots.tails import plot_tail

        return plot_tail(self.levels, **self._tail())

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(probability={self.probability:.3g}, 95% from {self.low:.3g} "
            f"to {self.high:.3g}; {self.n_particles:,} particles, {len(self.levels):,} levels)"
        )


@dataclass(frozen=True, repr=False, eq=False)
class PathSplitting(Splitting):
    """`Splitting`, with the paths that reach B first.

    Attributes
    ----------
    durations : ndarray
        The number of steps that each draw took to reach B.
    mean_duration, mean_duration_se : float
    """

    durations: np.ndarray
    mean_duration: float
    mean_duration_se: float
    _replay: Callable[[np.ndarray], list[np.ndarray]] | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_replay": None}  # which holds machine code

    def paths(self, n_paths: int = 100) -> list[np.ndarray]:
        """Whole paths from the start to B, one row a step, for evenly spaced rows of `draws`."""
        if not len(self.draws):
            raise InputError("No path reached B, so there is none to show.")
        if self._replay is None:
            raise InputError("A copy of a result cannot replay its paths. Ask the original.")
        n_paths = check_count("n_paths", n_paths, most=self.n_particles)
        return self._replay((2 * np.arange(n_paths) + 1) * self.n_particles // (2 * n_paths))
