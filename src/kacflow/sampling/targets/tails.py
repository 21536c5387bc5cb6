"""Draw in heavy tails, and straighten funnels.

No elliptical law fits independent heavy tails, which reach out along the axes. A coordinate x that
has them moves as asinh((x - centre) / scale), after which they decay exponentially.

In a funnel the spread of some coordinates grows exponentially with another, the *leader*, as that
of group effects does with their log-deviation. They move with that growth divided out.
"""

import math
from typing import NamedTuple

import numpy as np

from kacflow.compiler.primitives import Real, exp, log1p, sqrt, where

# The central 98% over the central 50%: 3.4 for a normal law, 5.9 for Student's with 3 degrees.
_HEAVY = 7.0
MOST_POINTS, _FEWEST_POINTS = 2000, 200
_FLARES = 0.4  # the correlation of a coordinate's log-distance from its centre with the leader
_LEANS = 0.4  # that of the coordinate itself, beyond which a ridge or two modes are more likely


def stretch(drawn_in: Real, centre: float, scale: float) -> tuple[Real, Real]:
    """A coordinate and the log-Jacobian, for an array or on lanes. A scale of 0 leaves it alone."""
    if scale == 0:
        return drawn_in, drawn_in * 0.0
    rise = exp(abs(drawn_in))
    size = 0.5 * scale * (rise - 1.0 / rise)
    log_jacobian = math.log(0.5 * scale) + abs(drawn_in) + log1p(1.0 / (rise * rise))
    return centre + where(drawn_in < 0.0, -size, size), log_jacobian


def draw_in(free: Real, centre: float, scale: float) -> Real:
    """The inverse of `stretch`."""
    if scale == 0:
        return free
    size = abs(free - centre) / scale
    tame = where(size < 1e100, size, 1e100)  # whose square is finite
    drawn_in = log1p(size + size * (tame / (1.0 + sqrt(1.0 + tame * tame))))
    return where(free < centre, -drawn_in, drawn_in)


def flare(straight: Real, centre: float, log_growth: Real) -> Real:
    return centre + (straight - centre) * exp(log_growth)


class Tails(NamedTuple):
    centres: np.ndarray
    scales: np.ndarray
    slopes: np.ndarray  # of each coordinate's log-spread against the leader, which has no map
    leader: int

    @classmethod
    def light(cls, size: int) -> "Tails":
        return cls(np.zeros(size), np.zeros(size), np.zeros(size), 0)

    @property
    def maps_any(self) -> bool:
        return bool(self.scales.any() or self.slopes.any())

    def _copy(self, points: np.ndarray) -> np.ndarray:
        return np.array(points) if self.maps_any else points

    def _log_growth(self, points: np.ndarray, j: np.integer) -> np.ndarray:
        return self.slopes[j] * (points[..., self.leader] - self.centres[self.leader])  # type: ignore[no-any-return]

    def stretched(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The free coordinates, which run along the last axis, and each point's log-Jacobian."""
        free, total = self._copy(points), np.zeros(points.shape[:-1])
        for j in np.flatnonzero(self.scales):
            free[..., j], log_jacobian = stretch(points[..., j], self.centres[j], self.scales[j])
            total += log_jacobian
        for j in np.flatnonzero(self.slopes):
            free[..., j] = flare(free[..., j], self.centres[j], self._log_growth(points, j))
            total += self._log_growth(points, j)
        return free, total

    def drawn_in(self, free: np.ndarray) -> np.ndarray:
        """The inverse of `stretched`."""
        points = self._copy(free)
        for j in np.flatnonzero(self.slopes):
            points[..., j] = flare(free[..., j], self.centres[j], -self._log_growth(free, j))
        for j in np.flatnonzero(self.scales):
            points[..., j] = draw_in(points[..., j], self.centres[j], self.scales[j])
        return points

    def fitted(self, points: np.ndarray) -> "Tails":
        """New tails, from a few thousand points in the present coordinates."""
        some = self.stretched(points)[0].reshape(-1, points.shape[-1])
        centres, scales = _quartiles(some)
        tails = _funnel(some, centres, scales == 0)
        if tails.slopes.any():
            scales = _quartiles(tails.drawn_in(some))[1]
        return tails._replace(scales=scales)

    def refitted(self, points: np.ndarray) -> tuple["Tails", np.ndarray, np.ndarray]:
        """From points by record and chain: tails, the points anew, and the log-density's gain."""
        some = points[:: len(points) // 100 + 1]
        tails = self.fitted(some[:, :: some[..., 0].size // MOST_POINTS + 1])
        free, log_jacobians = self.stretched(points)
        drawn_in = tails.drawn_in(free)
        return tails, drawn_in, tails.stretched(drawn_in)[1] - log_jacobians


def _quartiles(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's median, and half of its interquartile range if its tails are heavy."""
    ordered = np.sort(points.T)[:, len(points) * np.array([1, 25, 50, 75, 99]) // 100]
    lowest, low, centres, high, highest = ordered.T
    return centres.copy(), np.where(highest - lowest > _HEAVY * (high - low), (high - low) / 2, 0.0)


def _funnel(points: np.ndarray, centres: np.ndarray, may_lead: np.ndarray) -> Tails:
    """With the leader that explains the most spread, and each follower centred on the neck."""
    n, size = points.shape
    tails = Tails.light(size)._replace(centres=centres)
    if n < _FEWEST_POINTS or size == 1:
        return tails
    with np.errstate(all="ignore"):
        # Signs and logarithms are safe from heavy tails.
        leaders, sides = _standard(points), _standard(np.sign(points - centres))
        flaring = leaders.T @ _standard(_log_distances(points, centres)) / n
        follows = (abs(flaring) > _FLARES) & (abs(leaders.T @ sides / n) < _LEANS)
        follows &= may_lead[:, None] & ~np.eye(size, dtype=bool)
        leader = int(np.where(follows, flaring**2, 0).sum(axis=1).argmax())
        levels = points[:, leader] - points[:, leader].mean()
        for j in np.flatnonzero(follows[leader]):
            for _ in range(3):
                slope = levels @ _log_distances(points[:, j], centres[j]) / (levels @ levels)
                precisions = np.exp(2 * (np.min(slope * levels) - slope * levels))
                if np.isfinite(slope):
                    tails.slopes[j], centres[j] = (
                        slope,
                        np.average(points[:, j], weights=precisions),
                    )
    return tails._replace(leader=leader)


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)  # type: ignore[no-any-return]


def _log_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = abs(points - centres)
    return np.log(distances + 1e-6 * np.median(distances[:64], axis=0))  # type: ignore[no-any-return]
