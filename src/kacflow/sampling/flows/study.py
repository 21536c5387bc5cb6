"""What many independent runs at several sizes say of a particle method's error."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kacflow.arguments import check_count, check_positive
from kacflow.filtering.estimates import to_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Measured(NamedTuple):
    """A figure, and its standard error from the finite number of runs."""

    value: Any
    se: Any


def _mean(values: np.ndarray) -> Measured:
    """Over the second axis, the runs, leaving out those that died."""
    with np.errstate(invalid="ignore", divide="ignore"):
        count = np.sum(~np.isnan(values), axis=1)
        mean = np.nansum(values, axis=1) / count
        squares = np.nansum((values - mean[:, None]) ** 2, axis=1)
        return Measured(mean, np.sqrt(squares / (count * (count - 1))))


def _root(moment: Measured, power: float) -> Measured:
    root = moment.value ** (1 / power)
    return Measured(root, root * moment.se / (power * np.where(root > 0, moment.value, 1)))


def _squared_deviations(values: np.ndarray) -> np.ndarray:
    """Their mean over the runs is the unbiased variance."""
    count = np.sum(~np.isnan(values), axis=1, keepdims=True)
    squares = (values - _mean(values).value[:, None]) ** 2
    return squares * count / np.where(count > 1, count - 1, math.nan)  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False, eq=False)
class Convergence:
    """Errors of one quantity's mean and of the normaliser.

    Each figure is a pair `(value, se)` of arrays by size and step, unless it says otherwise.
    A run that died out counts as a normaliser of 0, and is left out of all else from then on.

    Attributes
    ----------
    sizes : ndarray
    errors, log_normalizer_errors : ndarray
        Estimate less reference, by size, run and step.
    spreads : ndarray
        Likewise, the quantity's standard deviation within each population.
    reported_errors : ndarray
        By size and run, the run's own error bar for its last log-normaliser.
    reference : str
        What the errors are measured from.
    """

    name: str
    sizes: np.ndarray
    errors: np.ndarray
    log_normalizer_errors: np.ndarray
    spreads: np.ndarray
    reported_errors: np.ndarray
    reference: str

    @property
    def _n(self) -> np.ndarray:
        return self.sizes[:, None, None].astype(float)

    @property
    def n_extinct(self) -> np.ndarray:
        """By size, how many runs died out."""
        return np.sum(self.log_normalizer_errors[:, :, -1] == -math.inf, axis=1)  # type: ignore[no-any-return]

    @property
    def bias(self) -> Measured:
        """The mean error of the quantity's mean."""
        return _mean(self.errors)

    @property
    def rmse(self) -> Measured:
        """The root mean square error of the quantity's mean."""
        return _root(_mean(self.errors**2), 2)

    @property
    def log_normalizer_rmse(self) -> Measured:
        """The root mean square error of the log-normaliser."""
        errors = self.log_normalizer_errors
        return _root(_mean(np.where(errors > -math.inf, errors, math.nan) ** 2), 2)

    def scaled_error(self, power: float = 2) -> Measured:
        """sqrt(N) (E|error|^power)^(1/power), which a stable flow bounds at all sizes and steps."""
        scaled = np.abs(self.errors) * np.sqrt(self._n)
        return _root(_mean(scaled ** check_positive("power", power)), power)

    def rate(self, step: int = -1) -> Measured:
        """One pair: the slope of log rmse against log N, which tends to -1/2."""
        rmse, error = (array[:, self._step(step)] for array in self.rmse)
        logs = np.log(self.sizes) - np.log(self.sizes).mean()
        with np.errstate(invalid="ignore", divide="ignore"):
            leverage = logs / (logs @ logs)
            return Measured(float(leverage @ np.log(rmse)), math.hypot(*leverage * error / rmse))

    @property
    def variance(self) -> Measured:
        """N times the variance of the mean, which tends to that of the central limit theorem."""
        return _mean(self._n * _squared_deviations(self.errors))

    @property
    def normalizer_variance(self) -> Measured:
        """N times the variance of the normaliser's estimate over its true value."""
        return _mean(self._n * _squared_deviations(np.exp(self.log_normalizer_errors)))

    def standardised(self, step: int = -1) -> list[np.ndarray]:
        """For each size, the errors over their standard deviation, in order. Empty if that is 0."""
        step = self._step(step)
        sds = np.sqrt(self.variance.value[:, step] / self.sizes)
        return [
            np.sort(errors[~np.isnan(errors)] / sd) if sd > 0 else np.zeros(0)
            for errors, sd in zip(self.errors[:, :, step], sds, strict=True)
        ]

    def normal_distance(self, step: int = -1) -> np.ndarray:
        """By size, the Kolmogorov distance from the standardised errors to N(0, 1).

        R runs of a law that is exactly normal leave up to about 1.4 / sqrt(R).
        """
        from scipy.stats import kstest

        samples = self.standardised(step)
        return np.array([kstest(z, "norm").statistic if len(z) else math.nan for z in samples])

    def tail(self, threshold: float) -> Measured:
        """P(|error| > threshold), which a stable flow brings down exponentially in N."""
        beyond = np.abs(self.errors) > check_positive("threshold", threshold)
        return _mean(np.where(np.isnan(self.errors), math.nan, beyond))

    @property
    def chaos(self) -> Measured:
        """N times the covariance of the quantity between two particles, which stays bounded.

        That reading needs equal weights: `measure="predicted"` and `ess_threshold=1`. Otherwise
        it is how far `variance` exceeds that of independent draws.
        """
        within = self.spreads**2 * self._n / (self._n - 1)
        return _mean(self._n * _squared_deviations(self.errors) - within)

    @property
    def coverage(self) -> Measured:
        """By size, how often the last log-normaliser was within 1.96 of its own error bars.

        Only runs with a finite error bar count. NaN for a mean-field model.
        """
        covered = (
            np.abs(self.log_normalizer_errors[:, :, -1]) <= 1.96 * self.reported_errors + 1e-12
        )
        return _mean(np.where(np.isfinite(self.reported_errors), covered, math.nan))

    def _step(self, step: int) -> int:
        count: int = self.errors.shape[2]
        return check_count("step", step, least=-count, most=count - 1) % count

    def to_pandas(self, step: int = -1) -> "pd.DataFrame":
        """The figures of one step, with a row for each size."""
        step = self._step(step)
        columns: dict[str, np.ndarray] = {}
        for name in (
            "bias",
            "rmse",
            "variance",
            "chaos",
            "log_normalizer_rmse",
            "normalizer_variance",
        ):
            value, error = getattr(self, name)
            columns |= {name: value[:, step], f"{name}_se": error[:, step]}
        columns |= {"normal_distance": self.normal_distance(step), "n_extinct": self.n_extinct}
        return to_frame(columns, self.sizes, "n_particles")

    def plot(self, step: int = -1) -> "Figure":
        """Error against N and against time, the CLT, concentration and propagation of chaos."""
        from kacflow.plots.convergence import plot_convergence

        step = self._step(step)
        return plot_convergence(
            f"The mean of {self.name} at step {step:,}, against {self.reference}",
            self.sizes,
            rmse=np.array(self.rmse)[:, :, step],
            log_normalizer_rmse=np.array(self.log_normalizer_rmse),
            scaled_error=self.scaled_error().value,
            errors=self.errors[:, :, step],
            standardised=self.standardised(step),
            chaos=np.array(self.chaos)[:, :, step],
        )

    def __repr__(self) -> str:
        _, n_runs, n_rows = self.errors.shape
        figures = self.rmse, self.bias, self.variance, self.log_normalizer_rmse
        table = np.column_stack([*(f.value[:, -1] for f in figures), self.coverage.value])
        titles = "N", "rmse", "bias", "N variance", "log Z rmse", "coverage", "extinct"
        lines = [
            f"Convergence of {self.name} at step {n_rows - 1:,}: {n_runs:,} runs of each "
            f"size, against {self.reference}",
            "".join(f"{title:>12}" for title in titles),
        ]
        for n, row, dead in zip(self.sizes, table, self.n_extinct, strict=True):
            lines.append(f"{n:12,}{''.join(f'{value:12.3g}' for value in row)}{dead:12,}")
        if len(self.sizes) > 1:
            lines.append("rmse goes as N^({:.2f} ± {:.2f})".format(*self.rate()))
        return "\n".join(lines)
