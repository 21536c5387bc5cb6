"""What a filter returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.errors import ModelError
from kacflow.filtering.checks import Checks, Predictions, make_checks
from kacflow.filtering.continuing import end_of, future_problem
from kacflow.filtering.estimates import Estimates, as_levels
from kacflow.filtering.forecasting import DEFAULT_LEVELS, Ahead, Forecast, as_forecast
from kacflow.filtering.model import defines, is_internal
from kacflow.filtering.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FilterResult(Estimates):
    """The state at each row given the observations up to it, and the likelihood.

    Attributes
    ----------
    method : str
        "particle", "kalman" or "ensemble".
    log_likelihood, log_likelihood_se : float
        The error bar is 0 for an exact filter, and infinite when the weights collapsed.
    log_likelihood_terms : ndarray
        Each row's share, log p(y_t | earlier rows); 0 for a missing row.
    """

    method: str
    problem: Problem
    log_likelihood: float
    log_likelihood_se: float
    log_likelihood_terms: np.ndarray

    def _is_internal(self, name: str) -> bool:
        return is_internal(self.problem.model, name)

    def _row_columns(self) -> dict[str, np.ndarray]:
        return {"log_likelihood_term": self.log_likelihood_terms}

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """The data, and each quantity's mean and band; the first eight, unless `names` chooses."""
        return self._plot(names, self.problem.series, ess=getattr(self, "ess", None))

    def forecast(
        self,
        h: int | None = None,
        *,
        times: Any = None,
        covariates: Any = None,
        quantiles: Sequence[float] = DEFAULT_LEVELS,
    ) -> Forecast:
        """The states and observations of `h` more rows, or of rows at these `times`.

        Times and labels go on at the series' usual step: by the calendar for monthly dates, and
        skipping weekends if it does. `covariates` has a row for each new row; it can be left out
        if their own grid reaches far enough. The same run always gives the same forecast.
        """
        past, levels = self.problem.series, as_levels(quantiles)
        row_bytes = 8 * (self.mean[0].size + past.values.shape[1]) * self._n_kept(levels)
        future = future_problem(end_of(self.problem), past, h, times, covariates, row_bytes)
        return as_forecast(self._forecast(future, levels), future, past, self)

    def _n_kept(self, levels: tuple[float, ...]) -> int:
        """The numbers that a forecast holds for one quantity at one row."""
        return 4 + len(levels)

    def _forecast(self, future: Problem, levels: tuple[float, ...]) -> Ahead:
        """Go on through the rows of `future`, which are all missing."""
        raise NotImplementedError

    def checks(self) -> Checks:
        """How well each observation was predicted: residuals, PIT values and the costliest rows."""
        if not defines(self.problem.model, "observation"):
            owner = type(self.problem.model).__name__
            raise ModelError(f"Checks need a method `observation`, which {owner} lacks.")
        return make_checks(self.problem.series, self._predictions())

    def _predictions(self) -> Predictions:
        raise NotImplementedError

    def _effort(self) -> str:
        return "exact"

    def __repr__(self) -> str:
        missing = np.count_nonzero(~self.problem.observed)
        rows = f"{len(self.mean):,} rows" + f" ({missing:,} missing)" * bool(missing)
        return "\n".join(
            [
                f"{self.method.capitalize()} filter of {self.problem.model}",
                f"  {rows}; {self._effort()}",
                f"  {describe_log_likelihood(self.log_likelihood, self.log_likelihood_se)}",
                f"  last state: {', '.join(self._summary())}",
            ]
        )


def describe_log_likelihood(value: float, error: float) -> str:
    return f"log-likelihood: {describe_estimate(value, error)}"


def describe_estimate(value: float, error: float) -> str:
    decimals = max(1 - math.floor(math.log10(error)), 1) if 1e-6 < error < math.inf else 4
    return f"{value:.{decimals}f}" + (f" ± {error:.2g}" if error else "")
