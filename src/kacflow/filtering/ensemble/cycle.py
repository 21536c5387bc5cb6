"""One ensemble's pass over the rows: move, compare with the observation, update, inflate."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kacflow.compiler.forms import Form
from kacflow.compiler.stirling import HALF_LOG_TWO_PI
from kacflow.errors import AccuracyError, ExtinctionError, ModelError
from kacflow.filtering.ensemble import analysis
from kacflow.filtering.ensemble.analysis import Innovation
from kacflow.filtering.ensemble.local import LocalAnalysis
from kacflow.filtering.ensemble.members import EnsembleProgram, Members
from kacflow.filtering.ensemble.workers import Workers
from kacflow.filtering.forecasting import Ahead
from kacflow.laws.continuous import wrap_angle
from kacflow.laws.streams import child_seed

_LEAST_DRAWS = 1000  # of an observation, for its quantiles
_ROUNDING = 1e-9  # a relative difference from an exactly known observation


class Scheme(NamedTuple):
    """How the members are updated."""

    variant: str
    n_members: int
    inflation: float
    is_capped: bool  # inflation leaves no variable wider than it was before the update
    localization: float | None
    rotates: bool


class Cloud(NamedTuple):
    """Members as a mean and deviations from it."""

    mean: np.ndarray
    deviations: np.ndarray
    variance: np.ndarray


def cloud_of(values: np.ndarray, angles: Sequence[int] = ()) -> Cloud:
    """Angles are unrolled about their mean direction."""
    if angles:
        turns = values[angles, :]
        centre = np.angle(np.exp(1j * turns).sum(axis=1, keepdims=True))
        values[angles, :] = centre + wrap_angle(turns - centre)
    # Measured from one of them, members that are all equal have no spread from rounding.
    n, first = values.shape[1], values[:, 0]
    deviations = values - first[:, None]
    excess = deviations.sum(axis=1) / n
    deviations -= excess[:, None]
    return Cloud(first + excess, deviations, np.vecdot(deviations, deviations) / (n - 1))


class Summaries:
    """The members' moments and quantiles of some quantities at each row."""

    def __init__(self, n_rows: int, size: int, levels: Sequence[float]) -> None:
        self.levels = levels
        self.moments = np.empty((2, 2, n_rows, size))  # predicted or filtered; mean or variance
        self.quantiles = np.empty((len(levels), n_rows, size))

    def note(self, row: int, predicted: Cloud, filtered: Cloud) -> None:
        for moments, cloud in zip(self.moments, (predicted, filtered), strict=True):
            moments[0, row], moments[1, row] = cloud.mean, cloud.variance
        if self.levels:
            # One more member would fall below the k-th of N with probability k / (N + 1).
            found = np.quantile(filtered.deviations, self.levels, axis=1, method="weibull")
            self.quantiles[:, row] = filtered.mean + found

    def fields(self, form: Form, name: str, angles: Sequence[int] = ()) -> dict[str, Any]:
        """Those of an `Estimates`."""
        means, sds, quantiles = self.moments[:, 0], np.sqrt(self.moments[:, 1]), self.quantiles
        for array in means, quantiles:
            array[:, :, angles] = wrap_angle(array[:, :, angles])
        if form.is_number:
            means, sds, quantiles = means[..., 0], sds[..., 0], quantiles[..., 0]
        return {
            "names": tuple(form.labels(name)),
            "mean": means[1].copy(),
            "sd": sds[1],
            "predicted_mean": means[0].copy(),
            "predicted_sd": sds[0],
            "quantiles": dict(zip(self.levels, quantiles, strict=True)),
        }


class Cycle:
    """Takes members through the rows, and keeps what a result needs."""

    def __init__(
        self,
        program: EnsembleProgram,
        scheme: Scheme,
        local: LocalAnalysis | None,
        levels: Sequence[float],
        seed: np.random.SeedSequence,
        workers: Workers,
        observed_levels: Sequence[float] = (),
    ) -> None:
        self.scheme, self._local, self._noise = scheme, local, program.noise
        self.members = Members(program, scheme.n_members, child_seed(seed, 0), workers)
        self._rng = np.random.default_rng(child_seed(seed, 1))
        self._shapes, self._layout = program.shapes, program.layout
        self._series = program.problem.series
        n_rows, n_observed = self._series.values.shape
        self._state = Summaries(n_rows, len(self._layout.state), levels)
        self._derived = Summaries(n_rows, len(self._layout.derived), levels)
        self._observed = Summaries(n_rows, n_observed, observed_levels)
        self.terms, self.distances = np.zeros(n_rows), np.zeros(n_rows)
        self.residuals = np.empty((n_rows, n_observed))
        self.was_informed = False  # some observation's mean differed among the members

    def run(self, advance: Callable[[int], None]) -> None:
        with np.errstate(all="ignore"):
            for row in range(len(self.terms)):
                self._take(row)
                advance(row)

    def fields(self) -> Ahead:
        """Those of the `Estimates` of the state, the observations and the derived quantities."""
        shapes = self._shapes
        assert shapes.observation is not None
        observed = self._observed.fields(shapes.observation, "y", shapes.observed_angles)
        return Ahead(
            self._state.fields(shapes.state, "x", shapes.angles),
            observed | {"predicted_mean": None, "predicted_sd": None},
            shapes.derived and self._derived.fields(shapes.derived, "derived"),
        )

    def _take(self, row: int) -> None:
        members, derived = self.members, self._layout.derived
        members.move(row)
        state = predicted = cloud_of(members.read(self._layout.state), self._shapes.angles)
        self._require_finite(row, predicted.variance, "members")
        predicted_derived = cloud_of(members.read(derived)) if derived else None
        innovation = self._compare(row)
        if innovation is not None:
            state = self._update(predicted, innovation)
            states, angles = state.mean[:, None] + state.deviations, self._shapes.angles
            if angles:
                states[angles, :] = wrap_angle(states[angles, :])
            members.write(states)
        self._state.note(row, predicted, state)
        if predicted_derived is not None:
            members.derive(row)
            self._derived.note(row, predicted_derived, cloud_of(members.read(derived)))

    def _compare(self, row: int) -> Innovation | None:
        """Score the row's observation. None if it has nothing to tell."""
        (means, noise), angles = self.members.observations(), self._shapes.observed_angles
        expected, y = cloud_of(means, angles), self._series.values[row]
        noise_variance = noise[self._noise.diagonal]
        if noise_variance.min() < 0:
            raise self._bad_covariance(row)
        noisy = self._with_noise(expected, noise_variance)
        self._observed.note(row, noisy, noisy)
        sd, residual, used = np.sqrt(noisy.variance), y - expected.mean, ~np.isnan(y)
        if angles:
            residual[angles,] = wrap_angle(residual[angles,])
        self.residuals[row] = residual / sd
        self._require_finite(row, sd[used], "members' observations")
        if not sd.all():
            self._require_equal(row, residual[sd == 0], y[sd == 0])
            used &= sd > 0
            self.residuals[row, sd == 0] = math.nan
        if not (n_used := np.count_nonzero(used)):
            return None
        self.was_informed = self.was_informed or bool(expected.variance[used].any())
        scaled = expected.deviations / math.sqrt(self.scheme.n_members - 1)
        table = np.concatenate([scaled, residual[:, None]], axis=1)
        try:
            log_scale = self._noise.whiten(noise, expected.variance, used, table)
        except np.linalg.LinAlgError:
            raise self._bad_covariance(row) from None
        innovation = analysis.decompose(table)
        self.distances[row] = innovation.distance
        log_scale += innovation.log_scale + n_used * HALF_LOG_TWO_PI
        self.terms[row] = -0.5 * innovation.distance - log_scale
        return innovation

    def _with_noise(self, expected: Cloud, variance: np.ndarray) -> Cloud:
        """The observation's law, with draws from it only if its quantiles are wanted."""
        mean, draws, spread = expected
        if self._observed.levels:
            draws = np.tile(draws, -(-_LEAST_DRAWS // self.scheme.n_members))
            draws += np.sqrt(variance)[:, None] * self._rng.standard_normal(draws.shape)
        return Cloud(mean, draws, spread + variance)

    def _update(self, predicted: Cloud, innovation: Innovation) -> Cloud:
        scheme = self.scheme
        if self._local is not None:
            moved = self._local.transform(predicted.deviations, innovation.table)
        elif scheme.variant == "perturbed":
            moved = analysis.perturb(predicted.deviations, innovation, self._rng)
        else:
            moved = analysis.transform(predicted.deviations, innovation)
        shift, deviations, variance = cloud_of(moved)
        if scheme.rotates:
            deviations = analysis.rotate(deviations, self._rng)
        factor = np.full(len(shift), scheme.inflation)
        if scheme.is_capped:
            factor = np.maximum(np.fmin(factor, np.sqrt(predicted.variance / variance)), 1.0)
        return Cloud(predicted.mean + shift, deviations * factor[:, None], variance * factor**2)

    def _require_finite(self, row: int, spread: np.ndarray, what: str) -> None:
        if not math.isfinite(spread.sum()):
            raise AccuracyError(
                f"The {what} became infinite at {self._series.describe_row(row)}. Check the "
                "observations before it; or try a shorter dt, less inflation or more members."
            )

    def _require_equal(self, row: int, residual: np.ndarray, y: np.ndarray) -> None:
        if (np.abs(residual) > _ROUNDING * np.abs(y)).any():
            raise ExtinctionError(
                f"No member can explain the observation at {self._series.describe_row(row)}: "
                "they all predict one other value, and the model gives it no noise."
            )

    def _bad_covariance(self, row: int) -> ModelError:
        return ModelError(
            f"{type(self.members.program.model).__name__}.observation gave a covariance that is "
            f"not symmetric and positive semidefinite at {self._series.describe_row(row)}."
        )
