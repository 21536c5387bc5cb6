"""Profile likelihoods: the best that the other parameters can do at each value of one."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from kacflow.filtering.estimates import to_frame
from kacflow.fitting.likelihood import Likelihood, log_mean
from kacflow.fitting.newton import Peak, climb
from kacflow.fitting.surface import guarded_covariance

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_STRIDE = 0.7  # between points, in the root of twice the drop: standard errors, on a parabola
_BEYOND = 12.0  # how far past both start and peak a logarithm or a logit stands for its end
_MOST_POINTS, _MOST_RETREATS = 30, 5  # on a side
_NEAR_NORMAL = 0.25  # standard errors, by which the end of a normal interval may be off
_DROWNED = 1.5  # by which a typical run falls short of the runs' mean likelihood
_REACH = 0.7  # of the points from which a noisy slope is read, in standard errors


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Profile:
    """The profile log-likelihood of one parameter, less its maximum, and the interval from it.

    `log_likelihood` is the profile at `values`, and `low` to `high` the interval at `confidence`.
    An end of the interval is the end of the parameter's range if the data does not rule that out,
    or if noise hides whether it does. With particles, `cutoff` lies a little lower than
    chi-squared puts it, to cover their noise.
    """

    name: str
    values: np.ndarray
    log_likelihood: np.ndarray
    cutoff: float
    confidence: float
    low: float
    high: float

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each of `values`."""
        return to_frame({"log_likelihood": self.log_likelihood}, self.values, self.name)

    def plot(self) -> "Figure":
        """The profile, its cutoff and the interval's ends."""
        from kacflow.plots.fits import plot_profile

        ends = self.low, self.high
        return plot_profile(self.name, self.values, self.log_likelihood, self.cutoff, ends)

    def __repr__(self) -> str:
        ends = f"{self.low:.5g} to {self.high:.5g}"
        return f"{self.confidence:.0%} profile interval of {self.name}: {ends}"


class Profiler:
    def __init__(
        self,
        likelihood: Likelihood,
        peak: Peak,
        widths: np.ndarray,
        noise: float,
        rng: np.random.Generator,
    ) -> None:
        self._likelihood, self._peak, self._rng = likelihood, peak, rng
        self._unknowns = likelihood.setup.unknowns
        self._covariance = guarded_covariance(peak.curvature, widths)
        self._count = 4 * max(len(widths), 2) if noise else 1  # of runs for a value
        self._noise = noise / math.sqrt(self._count)
        self._top = peak.value if likelihood.is_exact else self._height(peak.point, 3 * self._count)

    def _height(self, point: np.ndarray, count: int) -> float:
        # A mean of the logarithms would fall wherever the noise grows, and end an interval there.
        return float(log_mean(self._likelihood(np.tile(point, (count, 1)), self._rng)))

    def _is_drowned(self, point: np.ndarray) -> bool:
        """Whether the runs are so much louder than at the peak that noise may be all the drop."""
        values = self._likelihood(np.tile(point, (2 * self._count, 1)), self._rng)
        return bool(log_mean(values) - np.median(values) > _DROWNED + self._count * self._noise**2)

    def _best(self, j: int, guess: np.ndarray) -> tuple[np.ndarray, float]:
        """With coordinate j held: the point, and the root of twice its drop."""
        others = np.arange(len(guess)) != j

        def objective(points: np.ndarray) -> np.ndarray:
            whole = np.tile(guess, (len(points), 1))
            whole[:, others] = points
            return self._likelihood(whole, self._rng)

        point, value = np.array(guess), None
        precision = np.linalg.inv(self._covariance)[others][:, others]
        if others.any() and self._likelihood.is_exact:
            is_bounded, scales = self._unknowns.is_bounded[others], precision.diagonal() ** -0.5
            rounding = self._likelihood.rounding
            point[others], value = climb(
                objective, guess[others], is_bounded, scales, None, rounding
            )[:2]
        elif others.any():
            factor = np.linalg.cholesky(np.linalg.inv(precision))
            n_pairs = 2 * len(guess)  # of points for a slope
            for _ in range(5):  # Newton steps, with the peak's curvature
                offsets = _REACH * self._rng.standard_normal((n_pairs, len(factor)))
                values = objective(point[others] + np.vstack([offsets, -offsets]) @ factor.T)
                rises = np.nan_to_num(np.subtract(*np.split(values, 2)) / 2, posinf=3, neginf=-3)
                step = np.linalg.lstsq(offsets, rises)[0]
                point[others] += factor @ step / max(math.sqrt(step @ step) / 1.5, 1)
                if step @ step < 0.5 + 8 * len(step) * (self._noise / _REACH) ** 2:
                    break
        value = self._height(point, self._count) if value is None else value
        return point, math.sqrt(2 * max(self._top - value, 0.0))

    def is_parabola(self, j: int, covariance: np.ndarray, cut: float) -> bool:
        """Whether the likelihood drops as a normal interval would have it, at both of its ends."""
        offset = cut * covariance[j] / math.sqrt(covariance[j, j])
        heights = [self._height(self._peak.point + side * offset, self._count) for side in (-1, 1)]
        roots = np.sqrt(2 * np.maximum(self._top - np.array(heights), 0))
        return bool(abs(roots - cut).max() < _NEAR_NORMAL + self._noise / cut)

    def _side(self, j: int, side: int, cut: float) -> tuple[list[tuple[float, float]], float]:
        """The coordinates and roots that were met, and the coordinate where the root is `cut`."""
        is_bounded, last, root = self._unknowns.is_bounded[j], self._peak.point, 0.0
        limit = max(side * last[j], side * self._unknowns.start()[j]) + _BEYOND
        slant = self._covariance[j] / self._covariance[j, j]
        met: list[tuple[float, float]] = []
        step = _STRIDE * math.sqrt(self._covariance[j, j])
        n_retreats = 0
        while len(met) < _MOST_POINTS:
            point, found = self._best(j, last + side * step * slant)
            if found - root > 3 * _STRIDE and n_retreats < _MOST_RETREATS:
                # The other parameters may have lost the ridge.
                step, n_retreats = step / 4, n_retreats + 1
                continue
            met.append((float(point[j]), found))
            if found > cut:
                return met, self._crossing(j, (last, root), (point, found), cut, met)
            if is_bounded and side * point[j] > limit:
                break
            slant = (slant + (point - last) / (point[j] - last[j])) / 2
            step *= min(max(_STRIDE / max(found - root, 1e-9), 0.5), 2.0)
            last, root, step = point, found, min(step, 4.0) if is_bounded else step
        return met, side * math.inf

    def _crossing(
        self,
        j: int,
        inside: tuple[np.ndarray, float],
        outside: tuple[np.ndarray, float],
        cut: float,
        met: list[tuple[float, float]],
    ) -> float:
        ends = sorted([inside[0][j], outside[0][j]])
        for number in range(12):
            share = (cut - inside[1]) / (outside[1] - inside[1])
            share = share if outside[1] - inside[1] < 2 else max(share, 0.3)
            point, root = self._best(j, inside[0] + share * (outside[0] - inside[0]))
            met.append((float(point[j]), root))
            inside, outside = (inside, (point, root)) if root > cut else ((point, root), outside)
            if abs(root - cut) < 1e-3 + 2 * self._noise / cut and (number or not self._noise):
                break
        coordinates, roots = np.array([pair for pair in met if pair[1] < math.inf]).T
        if not self._noise or len(roots) < 3:
            return float(point[j])
        if self._is_drowned(point):
            return math.copysign(math.inf, outside[0][j] - self._peak.point[j])
        # A line through the points near the cut, so that no single value decides.
        weights = 1 / np.hypot(self._noise / cut, 0.2 * (roots - cut) ** 2)
        slope, level = np.polyfit(coordinates - point[j], roots, 1, w=weights)
        margin = (ends[1] - ends[0]) / 2
        return float(np.clip(point[j] + (cut - level) / slope, ends[0] - margin, ends[1] + margin))

    def profile(self, j: int, confidence: float) -> Profile:
        peak, unknowns = self._peak, self._unknowns
        cut = NormalDist().inv_cdf((1 + confidence) / 2)
        # Noise moves the root by about this much, which adds to its spread of 1 under sampling.
        share = 0.0 if peak.noise is None else peak.noise[j, j] / self._covariance[j, j]
        cut *= math.sqrt(1 + share + (self._noise / cut) ** 2)
        (below, low), (above, high) = self._side(j, -1, cut), self._side(j, 1, cut)
        coordinates, roots = np.array(sorted([*below, (peak.point[j], 0.0), *above])).T
        points = np.tile(peak.point, (len(coordinates) + 2, 1))
        points[:, j] = *coordinates, low, high
        values = unknowns.values(points)[:, j]
        low, high = sorted(values[-2:].tolist())
        return Profile(
            name=unknowns.labels[j],
            values=values[:-2],
            log_likelihood=-0.5 * roots**2,
            cutoff=-0.5 * cut**2,
            confidence=confidence,
            low=low,
            high=high,
        )
