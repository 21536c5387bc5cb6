"""Climb a function that is seen through noise, by regression on points around the estimate.

No single value is ever picked, so noise averages out, and the regression tells what is left of it.
"""

import functools
import itertools
import math

import numpy as np

from kacflow.fitting.newton import Objective, Peak, trust_step

_MOST_FOR_MIXED_CUBES = 6  # coordinates
_CUBIC_SD = 0.15  # of a cubic coefficient beforehand, over standard errors
_RADIUS, _MOST_REACH = 2.0, 5.0
_MOST_SETBACKS = 25
_FLAT = 0.25  # of the widths' own precision: what a flat direction is taken to bend by


@functools.cache
def _monomials(n: int) -> tuple[np.ndarray, int]:
    """Triples of factors, where n stands for 1; and how many are of degree 2 at most."""
    quadratic = [(n, n, n), *((j, n, n) for j in range(n))]
    quadratic += [(*pair, n) for pair in itertools.combinations_with_replacement(range(n), 2)]
    cubic = itertools.combinations_with_replacement(range(n), 3)
    kept = [triple for triple in cubic if n <= _MOST_FOR_MIXED_CUBES or len(set(triple)) == 1]
    return np.array(quadratic + kept), len(quadratic)


def _floored(matrix: np.ndarray) -> np.ndarray:
    bends, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(bends, 0.0) @ axes.T  # type: ignore[no-any-return]


def guarded_covariance(curvature: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The inverse of a curvature, which spreads no coordinate further than its width."""
    outer = np.outer(widths, widths)
    return np.linalg.inv(_floored(curvature * outer) + np.eye(len(widths))) * outer  # type: ignore[no-any-return]


class Surface:
    """Points are drawn a standard error or so from the estimate; further, if the noise is loud.

    Parameters
    ----------
    covariance
        A guess at the inverse of the curvature.
    widths
        The most that points may spread along each coordinate, where the function is flat.
    precision
        The Monte Carlo error that is wanted of the peak's place, in standard errors.
    """

    def __init__(
        self,
        objective: Objective,
        start: np.ndarray,
        covariance: np.ndarray,
        widths: np.ndarray,
        noise: float,
        precision: float,
    ) -> None:
        self._objective, self._widths, self._precision = objective, widths, precision
        self._noise = min(max(noise, 0.02), 20.0)
        self._reach = min(max(1.5 * self._noise, 1.0), _MOST_REACH)  # in standard errors
        self.peak = Peak(start, -math.inf, np.linalg.inv(covariance), False, 0 * covariance)
        self._factor = np.linalg.cholesky(self._design(self.peak.curvature))
        self._points, self._values = np.empty((0, len(start))), np.empty(0)
        self._radius, self.share_done, self._n_setbacks = _RADIUS, 0.0, 0
        self._fewest_pairs = max(10, _monomials(len(start))[1] + 2)

    @property
    def is_stuck(self) -> bool:
        """As at the edge of the points that are possible."""
        return self._n_setbacks > _MOST_SETBACKS

    @property
    def effort(self) -> float:
        """The values so far, in batches of the first size."""
        return len(self._values) / (2 * self._fewest_pairs)

    def _design(self, curvature: np.ndarray) -> np.ndarray:
        return guarded_covariance(curvature / self._reach**2, self._widths)

    def improve(self, rng: np.random.Generator) -> None:
        """Score one more batch, and move the estimate."""
        before, n = self.peak, len(self._widths)
        n_pairs = max(self._fewest_pairs, int(self.share_done > 0) * len(self._values) // 6)
        offsets = rng.standard_normal((n_pairs, n)) @ self._factor.T
        points = before.point + np.vstack([offsets, -offsets])
        values = self._objective(points)
        self._points = np.vstack([self._points, points])
        self._values = np.concatenate([self._values, values])
        if np.isfinite(values).mean() < 0.6 or self._has_overshot(values):
            best = self._points[self._values.argmax()] if np.isfinite(self._values).any() else None
            self.peak = before._replace(point=before.point if best is None else best)
            self._factor, self._radius = self._factor * 0.7, _RADIUS / 2
            self._n_setbacks += 1
            return
        error = self._step(self._radius)
        moved = np.linalg.solve(self._factor, self.peak.point - before.point)
        is_near = bool(abs(moved).max() < 0.7)
        if is_near:  # the cubic terms make the slope at the new point known as well
            error = self._step(0.5)
        self._radius = 2 * self._radius if moved @ moved > 0.9 * self._radius**2 else _RADIUS
        fits = self._reshape() and is_near
        self.share_done = fits * min(self._precision / error, 1.0) ** 2
        self.peak = self.peak._replace(is_reached=self.share_done == 1)

    def _has_overshot(self, values: np.ndarray) -> bool:
        earlier = self._values[-2 * len(values) : -len(values)]
        margin = 3 + 3 * self._noise + self._reach**2 * len(self._widths)
        return len(earlier) > 0 and values.max() < np.median(earlier) - margin

    def _reshape(self) -> bool:
        """Fit the spread of the next points to the curvature. Says whether it already did."""
        inverse = np.linalg.inv(self._factor)
        ratios, axes = np.linalg.eigh(inverse @ self._design(self.peak.curvature) @ inverse.T)
        self._factor = self._factor @ axes * np.sqrt(np.clip(ratios, 1 / 16, 4))
        return bool(ratios.min() > 1 / 3 and ratios.max() < 3)

    def _step(self, radius: float) -> float:
        """Go to the peak of the regression, and return the error of its place."""
        value, slope, curvature, slope_covariance = self._regress()
        widths = self._factor / self._widths[:, None]
        firm = _floored(curvature) + _FLAT * widths.T @ widths
        step = trust_step(slope, firm, radius)[0]
        inverse, response = np.linalg.inv(self._factor), self._factor @ np.linalg.inv(firm)
        self.peak = Peak(
            self.peak.point + self._factor @ step,
            value + step @ (slope - 0.5 * curvature @ step),
            inverse.T @ _floored(curvature) @ inverse,
            False,
            response @ slope_covariance @ response.T,
        )
        return math.sqrt(slope_covariance.diagonal().max()) / self._reach

    def _regress(self) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """At the estimate, in units of the points' spread."""
        n, reach = len(self._widths), self._reach
        z = np.linalg.solve(self._factor, (self._points - self.peak.point).T).T
        squares = (z * z).sum(axis=1)
        near = squares.argsort()[: max(np.count_nonzero(squares < 6 * n + 30), 20)]
        z, squares, values = z[near], squares[near], self._values[near]
        top = np.quantile(values[np.isfinite(values)], 0.9)
        drops = np.maximum(top - values, 0.0)
        cliff = 10 * reach**2 + 3 * drops[np.isfinite(drops)].max()
        values, drops = np.maximum(values - top, -cliff), np.minimum(drops, cliff)
        # A polynomial fits worse, and the noise grows, the lower and the further out a point is.
        misfit = (
            0.1 * np.maximum(drops - n * reach**2 / 2, 0) + 0.02 * reach**2 * (squares / n) ** 2
        )
        weights = 1 / np.hypot(self._noise, misfit)
        monomials, n_quadratic = _monomials(n)
        design = np.column_stack([z, np.ones(len(z))])[:, monomials].prod(axis=2) * weights[:, None]
        ridge = np.full(len(monomials), 1e-12)
        ridge[n_quadratic:] = (_CUBIC_SD * reach**2) ** -2
        inverse = np.linalg.inv(design.T @ design + np.diag(ridge))
        coefficients = inverse @ (design.T @ (values * weights))
        residuals = values * weights - design @ coefficients
        freedom = max(len(z) - np.einsum("ij,jk,ik", design, inverse, design), 1.0)
        scale = (residuals @ residuals + 4) / (freedom + 4)
        halves = np.zeros((n, n))
        first, second, _ = monomials[n + 1 : n_quadratic].T
        halves[first, second] = coefficients[n + 1 : n_quadratic]
        linear = slice(1, n + 1)
        spread = inverse[linear] @ design.T
        return (
            top + coefficients[0],
            coefficients[linear],
            -halves - halves.T,
            scale * spread @ spread.T,
        )
