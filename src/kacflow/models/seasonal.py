"""A trend with seasons."""

import math
from functools import cached_property

import numpy as np

import kacflow as kac
from kacflow.models.scales import changes_of, split_walk


class TrendSeasonal(kac.LinearGaussian):
    """A level with a drifting slope, plus a slowly changing season made of sine waves.

    Dates count in years, so the default season is yearly; with one step a row, set `period` to the
    rows in a cycle. The default scales suit the weekly CO2 at Mauna Loa, in ppm. Every state starts
    with the deviation `initial_sd`, which particles need to be finite. Results show the level, the
    slope and the season, which is the sum of the waves.
    """

    level_sd: float = kac.param(0.8, low=0)
    slope_sd: float = kac.param(0.07, low=0)
    season_sd: float = kac.param(0.025, low=0)
    noise_sd: float = kac.param(0.3, low=0)
    period: float = kac.param(1.0, low=0, fixed=True)
    harmonics: int = kac.param(3, low=1, high=100)
    initial_mean: float = kac.param(0.0, fixed=True)
    initial_sd: float = kac.param(math.inf, low=0, fixed=True)

    time_unit = "year"

    def __post_init__(self) -> None:
        if self.period == 0:
            raise kac.InputError("period must be more than 0.")

    @property
    def state_names(self) -> tuple[str, ...]:  # type: ignore[override]
        """Each wave is a rotating pair. The sum of the cosines stands in for the first."""
        waves = [f"{part}{k}" for k in range(1, self.harmonics + 1) for part in ("cos", "sin")]
        return "level", "slope", "season", *waves[1:]

    @property
    def internal(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.state_names[3:]

    def check_times(self, t: np.ndarray) -> None:
        """A wave that is at the same phase in every row would take a share of the level."""
        cycles = np.diff(t) / self.period
        if np.count_nonzero(cycles) < 2 or self.initial_sd < math.inf:
            return
        for k in range(1, self.harmonics + 1):
            turns = k * cycles
            if np.abs(turns - turns.round()).max() > 1e-9 * turns.max():
                continue
            if k > 1:
                raise kac.InputError(
                    f"A cycle has only {k} different rows, so harmonics must be less than {k}."
                )
            raise kac.InputError(
                f"The rows are whole periods of {self.period:g} apart, so they show no season. If "
                "they have dates, give those as the times. Otherwise set period to the length of "
                "a cycle, such as 12 for monthly rows, or use a model without a season."
            )

    @cached_property
    def sensor(self) -> np.ndarray:
        return np.array([name in ("level", "season") for name in self.state_names], float)

    def initial_moments(self) -> tuple[np.ndarray, float]:
        return np.append(self.initial_mean, np.zeros(len(self.sensor) - 1)), self.initial_sd**2

    def transition_matrices(self, dt: float) -> tuple[np.ndarray, np.ndarray]:
        n, wave_variance = len(self.sensor), self.season_sd**2 * dt
        matrix, covariance = np.zeros((n, n)), np.zeros((n, n))
        matrix[0, 0], matrix[0, 1], matrix[1, 1] = 1.0, dt, 1.0
        covariance[1, 1] = self.slope_sd**2 * dt
        covariance[0, 1] = covariance[1, 0] = covariance[1, 1] * dt / 2
        covariance[0, 0] = self.level_sd**2 * dt + covariance[1, 1] * dt * dt / 3
        for i in range(2, n, 2):
            angle = math.pi * i * dt / self.period
            cos, sin = math.cos(angle), math.sin(angle)
            sin = sin if abs(sin) > 1e-12 else 0.0  # half a turn must not let the sine show
            matrix[i, i] = matrix[i + 1, i + 1] = cos
            matrix[i, i + 1], matrix[i + 1, i] = sin, -sin
            covariance[i, i] = covariance[i + 1, i + 1] = wave_variance
            if i > 2:
                matrix[2, i], matrix[2, i + 1], matrix[3, i] = cos - matrix[2, 2], sin, matrix[2, 3]
                covariance[2, i] = covariance[i, 2] = wave_variance
                covariance[2, 2] += wave_variance
        return matrix, covariance

    def observation_matrices(self) -> tuple[np.ndarray, float]:
        return self.sensor, self.noise_sd**2

    def starting_values(self, y: np.ndarray, t: np.ndarray) -> dict[str, float]:
        changes = changes_of(y, t)
        level_sd, noise_sd = split_walk(changes)
        slope_sd = 0.3 * level_sd / (self.period + changes.gap * len(y) / 10)
        slow = {"slope_sd": slope_sd, "season_sd": level_sd / 30}
        return slow | {"level_sd": level_sd / 3, "noise_sd": noise_sd}
