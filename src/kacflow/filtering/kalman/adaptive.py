"""A Kalman filter of an autoregression in noise that learns the autoregression as it goes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.engine.parameters import param
from kacflow.errors import InputError
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.kalman.filter import kalman_filter
from kacflow.filtering.kalman.model import LinearGaussian
from kacflow.filtering.series import Series, as_series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST_COEFFICIENT = 0.999
_LEAST_SIGNAL = 1e-3  # as a share of the observations' mean square


class _Learning(LinearGaussian):
    """`a` and `sigma` are the first guesses, and `steps` has each row's a and sigma squared."""

    a: float
    sigma: float = param(low=0)
    c: float
    tau: float = param(low=0)
    initial_mean: float
    initial_sd: float = param(low=0)
    steps: Any = None

    _takes_arrays = True

    def initial_moments(self) -> tuple[float, float]:
        return self.initial_mean, self.initial_sd**2

    def transition_matrices(self, t: Any) -> tuple[Any, ...]:
        return tuple(self.steps[:, t.astype(int)])

    def observation_matrices(self) -> tuple[float, float]:
        return self.c, self.tau**2


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AdaptiveResult(Estimates):
    """The filtered state, with what had been learnt by each row.

    Attributes
    ----------
    a, sigma : ndarray
        The estimates from the rows up to each one, which the next step uses.
    scaled_observations : ndarray
        Y / c.
    signal : ndarray or None
        The states, if they were given.
    """

    a: np.ndarray
    sigma: np.ndarray
    scaled_observations: np.ndarray
    signal: np.ndarray | None

    def _row_columns(self) -> dict[str, np.ndarray]:
        return {"a": self.a, "sigma": self.sigma}

    def _summary(self) -> list[str]:
        return [*super()._summary(), f"a = {self.a[-1]:.4g}, sigma = {self.sigma[-1]:.4g}"]

    def plot(self, signal: Any = None) -> "Figure":
        """The signal if it is known, the scaled observations and the filter; then the estimates."""
        from kacflow.plots.adaptive import plot_adaptive
        from kacflow.plots.series import Track

        truth = self.signal if signal is None else _as_signal(signal, len(self.mean))
        estimate, learnt = Track(self.names[0], self.mean, *self.band()), self._row_columns()
        return plot_adaptive(
            self.index, self.index_name, estimate, self.scaled_observations, truth, learnt
        )


def adaptive_filter(
    data: Any,
    *,
    c: float = 1.0,
    tau: float = 1.0,
    a: float = 0.0,
    sigma: float = 1.0,
    initial_mean: float = 0.0,
    initial_sd: float | None = None,
    signal: Any = None,
) -> AdaptiveResult:
    """Filter X' = a X + sigma W from Y = c X + tau V, while estimating `a` and `sigma`.

    The estimates come from the running variance and lag-one covariance of Y, and are consistent
    when |a| < 1. The deviations take no account of their error.

    Parameters
    ----------
    data : array, list or Series
        Y, one step a row. NaN is missing.
    c, tau : float
        Known.
    a, sigma : float
        First guesses, used until there are estimates.
    initial_mean, initial_sd : float
        Of the first state; `initial_sd` is `sigma` by default.
    signal : array, optional
        X itself, for a benchmark: the estimates are then those of maximum likelihood from X.
    """
    start = {
        "initial_mean": initial_mean,
        "initial_sd": sigma if initial_sd is None else initial_sd,
    }
    model, series = (
        _Learning(a=a, sigma=sigma, c=c, tau=tau, **start),
        one_column(data, "The data"),
    )
    if model.c == 0:
        raise InputError("c must not be 0: the observations would say nothing about the signal.")
    y = series.values[:, 0]
    states = None if signal is None else _as_signal(signal, len(y))
    with np.errstate(divide="ignore", invalid="ignore"):
        slope, variance = _from_moments(y, c, tau) if states is None else _least_squares(states)
    slope, variance = (
        np.where(np.isnan(slope), a, slope),
        np.where(variance > 0, variance, sigma**2),
    )
    run = kalman_filter(model.replace(steps=np.array([slope, variance])), series)
    return AdaptiveResult(
        **{name: getattr(run, name) for name in _SHARED},
        a=slope,
        sigma=np.sqrt(variance),
        scaled_observations=y / c,
        signal=states,
    )


_SHARED = "names", "index", "index_name", "mean", "sd", "predicted_mean", "predicted_sd"


def one_column(data: Any, what: str) -> Series:
    series = as_series(data, what)
    if series.values.shape[1] != 1:
        raise InputError(f"{what} must be one series, not of the shape {series.values.shape}.")
    return series


def _as_signal(signal: Any, n_rows: int) -> np.ndarray:
    values = one_column(signal, "The signal").values[:, 0]
    if len(values) != n_rows:
        raise InputError(f"The signal has {len(values):,} rows, and the data has {n_rows:,}.")
    return values


def _lagged(values: np.ndarray) -> np.ndarray:
    return np.append(np.nan, values[:-1])


def _running_mean(values: np.ndarray) -> np.ndarray:
    """NaN until there is a value."""
    return np.nancumsum(values) / np.cumsum(~np.isnan(values))  # type: ignore[no-any-return]


def _from_moments(y: np.ndarray, c: float, tau: float) -> tuple[np.ndarray, np.ndarray]:
    square, product = _running_mean(y * y), _running_mean(y * _lagged(y))
    explained = np.maximum(square - tau**2, _LEAST_SIGNAL * square)
    slope = np.clip(product / explained, -_LARGEST_COEFFICIENT, _LARGEST_COEFFICIENT)
    return slope, (1 - slope**2) * explained / c**2


def _least_squares(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    paired = ~np.isnan(x * _lagged(x))
    before, after = (np.where(paired, values, np.nan) for values in (_lagged(x), x))
    product = _running_mean(before * after)
    slope = product / _running_mean(before * before)
    # One pair is fitted exactly, which says nothing about sigma.
    variance = _running_mean(after * after) - slope * product
    return slope, np.where(np.cumsum(paired) > 1, variance, np.nan)
