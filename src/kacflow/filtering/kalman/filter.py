"""The Kalman filter, and what it returns."""

# ruff: noqa: RUF009 (`_on_demand` returns a `field`)

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from kacflow.errors import ExtinctionError, InputError, ModelError
from kacflow.filtering.checks import Predictions
from kacflow.filtering.estimates import Estimates, as_levels, observed_names
from kacflow.filtering.forecasting import Ahead
from kacflow.filtering.kalman.model import LinearGaussian, overridden
from kacflow.filtering.kalman.passes import (
    Filtered,
    Moments,
    as_belief,
    first_belief,
    log_likelihood_terms,
    new_notes,
    root_moments,
    state_moments,
)
from kacflow.filtering.kalman.sources import Belief
from kacflow.filtering.kalman.system import System
from kacflow.filtering.model import Model, check_model
from kacflow.filtering.problem import Problem, Timing, pose
from kacflow.filtering.results import FilterResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_MOMENTS = 1000  # which cost less to keep than a second pass does to start
_VAGUE = 10  # times a state's median deviation


def kalman_filter(
    model: Model, data: Any, *, quantiles: Sequence[float] = (), **timing: Unpack[Timing]
) -> "KalmanResult":
    """The exact law of a linear Gaussian model's state at each row, and the exact likelihood.

    The call computes the likelihood; a long series' moments take a second pass, when first read.
    After a diffuse start the likelihood is conditional on the values that pin the state down.

    Parameters
    ----------
    model : LinearGaussian
    data : array, list, Series or DataFrame
        One row for each observation. NaN is missing, in a whole row or in part of one.
    quantiles : sequence of float
        Levels at which to report the state's quantiles.
    **timing
        `times`, `t0`, `dt`, `unit`, `covariates`, `covariate_times`, `interpolation`: see `Timing`.

    Raises
    ------
    ExtinctionError
        If the model gives an observation no variance, and the data differs from it.

    Examples
    --------
    >>> round(kac.kalman_filter(kac.models.AR1(), [1, -0.5, 2]).log_likelihood, 6)
    -5.249405
    """
    levels = as_levels(quantiles)
    system = pose_system(model, data, timing)
    is_short = system.n_rows * system.n_states <= _FEW_MOMENTS
    found = state_moments(system) if is_short else None
    terms = found.terms if found else log_likelihood_terms(system)
    series = system.problem.series
    return KalmanResult(
        method="kalman",
        problem=system.problem,
        log_likelihood=checked_total(system, terms),
        log_likelihood_se=0.0,
        log_likelihood_terms=terms,
        names=system.names,
        index=series.index,
        index_name=series.index_name,
        system=system,
        levels=levels,
        _found=found,
    )


def pose_system(model: Model, data: Any, timing: Timing) -> System:
    check_model(model)
    require_exact_filter(model)
    return System(pose(model, data, timing))


def require_exact_filter(model: Model) -> None:
    owner = type(model).__name__
    if not isinstance(model, LinearGaussian):
        raise InputError(
            f"The Kalman filter needs a kac.LinearGaussian model, and {owner} is not one. "
            "Use the particle filter."
        )
    if methods := overridden(model):
        raise InputError(
            f"{owner} has its own `{methods[0]}`, so its matrices no longer describe it. "
            "Use the particle filter."
        )


def checked_total(system: System, terms: np.ndarray) -> float:
    total = float(np.add.reduce(terms))
    if math.isfinite(total):
        return total
    row = int(np.isfinite(terms).argmin())
    owner, place = type(system.model).__name__, system.problem.series.describe_row(row)
    if math.isnan(terms[row]):
        raise ModelError(f"The state of {owner} overflows at {place}: its dynamics explode.")
    raise ExtinctionError(
        f"{owner} cannot explain the observation at {place}: it lies infinitely many standard "
        "deviations from its prediction. Check that value, and the model's noise scales."
    )


def _quantiles(
    mean: np.ndarray, sd: np.ndarray, levels: Sequence[float]
) -> dict[float, np.ndarray]:
    def quantile(level: float) -> np.ndarray:
        z = NormalDist().inv_cdf(level) if 0 < level < 1 else math.copysign(math.inf, level - 0.5)
        return mean + np.multiply(z, sd, out=np.zeros(sd.shape), where=(sd > 0) & (z != 0))  # type: ignore[no-any-return]

    return {level: quantile(level) for level in levels}


def _per_series(array: np.ndarray) -> np.ndarray:
    return array[:, 0] if array.shape[1] == 1 else array


def _estimates(
    moments: Moments, names: tuple[str, ...], is_number: bool, levels: Sequence[float]
) -> dict[str, Any]:
    mean, sd = moments.mean, np.sqrt(moments.spread)
    mean, sd = (mean[:, 0], sd[:, 0]) if is_number else (mean, sd)
    return {"names": names, "mean": mean, "sd": sd, "quantiles": _quantiles(mean, sd, levels)}


def state_estimates(system: System, moments: Moments, levels: Sequence[float]) -> dict[str, Any]:
    """A state that is one unnamed number has no axis of its own, as under the particle filter."""
    return _estimates(
        moments, system.names, system.n_states == 1 and not system.model._names, levels
    )


def _on_demand(name: str, group: str = "_arrays") -> Any:
    return field(init=False, default=cached_property(lambda result: getattr(result, group)[name]))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class KalmanResult(FilterResult):
    """An exact `FilterResult`. A state that is still diffuse has an infinite deviation.

    Attributes
    ----------
    covariance, predicted_covariance : ndarray
        Of the state after and before each row, with the shape (rows, states, states).
    predicted_observation, predicted_observation_variance : ndarray
        Each observed number's mean and variance given the earlier rows.
    predicted_observation_covariance : ndarray
        With the shape (rows, series, series).
    """

    system: System
    levels: tuple[float, ...]
    _found: Filtered | None = None
    mean: np.ndarray = _on_demand("mean")
    sd: np.ndarray = _on_demand("sd")
    predicted_mean: np.ndarray = _on_demand("predicted_mean")
    predicted_sd: np.ndarray = _on_demand("predicted_sd")
    quantiles: dict[float, np.ndarray] = _on_demand("quantiles")
    predicted_observation: np.ndarray = _on_demand("mean", "_observation")
    predicted_observation_variance: np.ndarray = _on_demand("variance", "_observation")

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        _, tables, law = self._found or state_moments(self.system)
        before = state_estimates(self.system, Moments(tables[0], tables[1]), ())
        after = state_estimates(self.system, Moments(tables[2], tables[3]), self.levels)
        return after | {"predicted_mean": before["mean"], "predicted_sd": before["sd"], "law": law}

    @cached_property
    def _last_belief(self) -> Belief:
        return as_belief(self._arrays["law"], self.system)

    def _by_roots(self, stage: str, whole: bool = True) -> Moments:
        return root_moments(self.system, first_belief(self.system.model), stage, whole)

    @cached_property
    def _observation(self) -> dict[str, np.ndarray]:
        mean, variance = map(_per_series, self._by_roots("observation", whole=False))
        return {"mean": mean, "variance": variance}

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._by_roots("filtered").spread

    @cached_property
    def predicted_covariance(self) -> np.ndarray:
        return self._by_roots("predicted").spread

    @cached_property
    def predicted_observation_covariance(self) -> np.ndarray:
        return self._by_roots("observation").spread

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """As for any filter, less the first rows of a vague start, which would swamp the scale."""
        usual = np.median(np.where(np.isinf(self.sd), 0.0, self.sd), axis=0)
        is_vague = np.logical_and.accumulate(self.sd > _VAGUE * usual)
        blank = np.where(is_vague & (usual > 0), np.nan, 0.0)
        shown = Estimates(
            names=self.names,
            index=self.index,
            index_name=self.index_name,
            mean=self.mean + blank,
            sd=self.sd,
            quantiles={level: array + blank for level, array in self.quantiles.items()},
        )
        names = [one.names[0] for one in self._chosen(names)]
        return shown._plot(names, self.problem.series)

    def _forecast(self, future: Problem, levels: tuple[float, ...]) -> Ahead:
        system = System(future)
        belief = self._last_belief.resized(system.n_states, system.n_states)
        notes = new_notes(system, 4)
        observation = root_moments(system, belief, "observation", False, notes)
        return Ahead(
            state_estimates(system, Moments(*notes.values[2:]), levels),
            _estimates(observation, observed_names(future.series), system.n_observed == 1, levels),
        )

    def _predictions(self) -> Predictions:
        from scipy.special import ndtr

        y = self.problem.series.values
        variance = self.predicted_observation_variance.reshape(y.shape)
        # A value that a diffuse start leaves open had no prediction to be checked against.
        mean = np.where(np.isinf(variance), np.nan, self.predicted_observation.reshape(y.shape))
        sd, is_known = np.sqrt(variance), variance == 0
        with np.errstate(divide="ignore", invalid="ignore"):
            below = np.where(is_known, 0.0, ndtr((y - mean) / sd))
        return Predictions(np.where(is_known & ~np.isnan(y), y, mean), sd, below, is_known)
