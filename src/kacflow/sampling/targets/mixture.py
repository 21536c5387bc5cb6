"""Fit a mixture of Student laws to a cloud of points, as the shape of the default moves."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kacflow.sampling.targets.moves import MOST_COMPONENTS, Shape

PATIENCE = 2  # of the last search for modes, on which their weights depend
_RIDGE = 1e-10  # of each variance, so that a singular cloud still has a factor
_LEAST_GAIN = 0.05  # in mean log-density, for which more components are worth their cost
_GOOD_SPREAD = 0.5  # of the log-ratio of target to fit
_MISSED = 4.0  # that ratio, at a point which calls for a component of its own
_MOST_CHECKED, _MOST_PATCHES, _LEAST_WEIGHT = 20_000, 8, 0.04
_DEGREES = 2.0 ** np.arange(0, 9)


class Fit(NamedTuple):
    weights: np.ndarray
    centres: np.ndarray
    factors: np.ndarray
    inverse_factors: np.ndarray
    df: float
    score: float  # the mean log-density

    @classmethod
    def of(cls, weights: np.ndarray, centres: np.ndarray, factors: np.ndarray, df: float) -> "Fit":
        inverses = np.tril(np.linalg.inv(factors))
        return cls(weights / weights.sum(), centres, factors, inverses, df, -math.inf)

    def joined(self, centres: np.ndarray, factors: np.ndarray, weights: ArrayLike) -> "Fit":
        """With more components, which take these weights from the present ones."""
        return Fit.of(
            np.append((1 - np.sum(weights)) * self.weights, weights),
            np.concatenate([self.centres, centres]),
            np.concatenate([self.factors, factors]),
            self.df,
        )

    def squares(self, points: np.ndarray) -> np.ndarray:
        """Squared standard distances, by component and point."""
        columns = np.ascontiguousarray(points.T)
        pairs = zip(self.centres[:, :, None], self.inverse_factors, strict=True)
        return np.array([_squares(inverse @ (columns - centre)) for centre, inverse in pairs])

    def log_terms(self, squares: np.ndarray) -> np.ndarray:
        """Of each component's weight times its density."""
        terms = _log_standard(squares, self.df, self.centres.shape[1])
        terms += _log_peaks(self.weights, self.factors)[:, None]
        return terms

    def log_density(self, points: np.ndarray) -> np.ndarray:
        terms = self.log_terms(self.squares(points))
        return terms[0] if len(terms) == 1 else shares_of(terms)[1]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """n points, in the order of their components."""
        standard = rng.standard_normal((n, self.centres.shape[1]))
        standard *= np.sqrt(self.df / rng.chisquare(self.df, (n, 1)))
        parts = np.split(standard, rng.multinomial(n, self.weights).cumsum()[:-1])
        return np.vstack(
            [self.centres[k] + part @ self.factors[k].T for k, part in enumerate(parts)]
        )

    def shape(self) -> Shape:
        return Shape(
            n_components=len(self.weights),
            n_dims=self.centres.shape[1],
            df=self.df,
            cumulative_weights=np.cumsum(self.weights),
            log_peaks=self.log_terms(np.zeros((len(self.weights), 1))).ravel(),
            centres=self.centres.ravel(),
            factors=self.factors.ravel(),
            inverse_factors=self.inverse_factors.ravel(),
        )


def standard_fit(n_dims: int) -> Fit:
    identity = np.eye(n_dims)[None]
    return Fit(np.ones(1), np.zeros((1, n_dims)), identity, identity, 4.0, -math.inf)


class Cloud(NamedTuple):
    """Weighted points, in the order of their chains, and the target's log-density at each."""

    points: np.ndarray
    log_densities: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_chains(cls, points: np.ndarray, log_densities: np.ndarray) -> "Cloud":
        """From equally weighted arrays by record and chain."""
        flat = points.transpose(1, 0, 2).reshape(log_densities.size, -1)
        return cls(flat, log_densities.T.ravel(), np.ones(len(flat)))

    def part(self, points: slice) -> "Cloud":
        return Cloud(*(array[points] for array in self))

    def evenly(self, most: int) -> np.ndarray:
        """Equally weighted points, as columns."""
        n, cumulative = min(max(len(self.weights), 100), most), self.weights.cumsum()
        chosen = cumulative.searchsorted((np.arange(n) + 0.5) * (cumulative[-1] / n))
        return np.ascontiguousarray(self.points[chosen].T)


def _enough_for_one(n_dims: int) -> int:
    return 1000 + 5 * n_dims**2


def points_wanted(n_dims: int) -> int:
    """A larger cloud makes no better fit, to the whole of it or to either half."""
    return max(_MOST_CHECKED, 2 * _enough_for_one(n_dims))


def fit_one(cloud: Cloud) -> Fit:
    """One component, from enough points for a precise covariance."""
    return _single(cloud.evenly(_enough_for_one(cloud.points.shape[1])))


def _single(columns: np.ndarray) -> Fit:
    centre, scales = _robust_scales(columns)
    shares = np.ones((1, columns.shape[1]))
    return _improved(columns, shares, _clipping(columns, centre, scales), scales, 2)


def fit_mixture(
    cloud: Cloud, rng: np.random.Generator, patience: int = 1, refines: bool = True
) -> Fit:
    """One component if that will do, or as many as the bulk needs; then one for each small mode.

    A small mode hardly changes a fit's likelihood, yet it may hold most of the mass at a higher
    temperature. It shows as points where the target far exceeds the fit.
    The search uses a subsample, so a lone component is fitted again if it `refines`.
    """
    columns = cloud.evenly(1000 + 40 * cloud.points.shape[1])
    fit = _single(columns)
    checked = cloud.part(slice(None, None, -(-len(cloud.weights) // _MOST_CHECKED)))
    spread, excess = _misfit(fit, checked)
    noise = 1.2 * (len(columns) + 1) / math.sqrt(columns.shape[1])  # in the spread of a right fit
    if spread > math.hypot(_GOOD_SPREAD, noise):
        # Successive points are far from independent.
        fit = _doubled(
            fit, columns, min(len(cloud.weights) / 10, columns.shape[1] / 2), rng, patience
        )
        if len(fit.weights) > 1:
            spread, excess = _misfit(fit, checked)
    for _ in range(_MOST_PATCHES):
        # A component for a point that is far only by chance would bias the evidence.
        if not excess.max() > _MISSED + 2 * spread + 10 * noise**2:
            break
        fit = _patched(fit, checked, excess, excess > _MISSED / 2 + 2 * spread)
        spread, excess = _misfit(fit, checked)
    return fit_one(cloud) if refines and len(fit.weights) == 1 and len(columns) > 12 else fit


def _doubled(
    best: Fit, columns: np.ndarray, worth: float, rng: np.random.Generator, patience: int
) -> Fit:
    """Double the components until `patience` tries have failed to pay Akaike's price."""
    (n_dims, n), (centre, scales) = columns.shape, _robust_scales(columns)
    price = (n_dims + 1) * (n_dims + 2) / 2 / worth
    n_components, most = 2, min(MOST_COMPONENTS - _MOST_PATCHES, n // (3 * n_dims + 20))
    while patience and n_components <= most:
        shares = _clusters((columns - centre[:, None]) / scales[:, None], n_components, rng)
        fit = _improved(columns, shares, np.ones_like(shares), scales, 4)
        if fit.score - best.score > price * (len(fit.weights) - len(best.weights)) + _LEAST_GAIN:
            best = fit
        else:
            patience -= 1
        n_components *= 2
    return best


def _misfit(fit: Fit, cloud: Cloud) -> tuple[float, np.ndarray]:
    """The spread of the log-ratio of target to fit, and that ratio less its median."""
    ratios = cloud.log_densities - fit.log_density(cloud.points)
    # The lower half, since what the fit misses may be much of the upper one.
    ordered = np.sort(ratios[:: len(ratios) // 500 + 1])
    low, middle = ordered[len(ordered) // 15], ordered[len(ordered) // 2]
    return float(middle - low) / 1.5, ratios - middle


def _patched(fit: Fit, cloud: Cloud, excess: np.ndarray, missed: np.ndarray) -> Fit:
    """With one more component, for the missed points that lie nearest to the worst one."""
    worst, points = cloud.points[excess.argmax()], cloud.points[missed]
    narrowest = _log_peaks(np.ones_like(fit.weights), fit.factors).argmax()
    inverse = fit.inverse_factors[narrowest]
    distances = np.array([_squares(inverse @ (points - c).T) for c in [worst, *fit.centres]])
    near = distances.argmin(axis=0) == 0
    weight = np.clip(cloud.weights[missed][near].sum() / cloud.weights.sum(), _LEAST_WEIGHT, 0.5)
    if len(np.unique(points[near, 0])) > 2 * len(worst) + 2:
        return fit.joined(*_single(np.ascontiguousarray(points[near].T))[1:3], [weight])
    # Too few points tell no shape, but their density tells how narrow the component must be.
    wide = fit.joined(worst[None], fit.factors[[narrowest]], [weight])
    gain = wide.log_density(worst[None])[0] - fit.log_density(worst[None])[0]
    shrinking = math.exp(np.clip((gain - excess.max()) / len(worst), -20, 0))
    return fit.joined(worst[None], shrinking * fit.factors[[narrowest]], [weight])


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)  # type: ignore[no-any-return]


def shares_of(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the components' log-terms, each one's share of each point, and the log-density."""
    peak = terms.max(axis=0)
    shares = np.exp(np.maximum(terms - peak, -300))
    total = shares.sum(axis=0)
    return shares / total, peak + np.log(total)


def _robust_scales(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(columns[:, :: columns.shape[1] // 256 + 1], axis=1)
    low, centre, high = ordered[:, ordered.shape[1] * np.array([1, 8, 15]) // 16].T
    scales = np.where(high > low, high - low, np.ptp(columns, axis=1)) / 3
    # Points that all agree say nothing of the scale, and tuning the steps must find it.
    return centre, np.where(scales > 0, scales, 1e-3 * np.maximum(abs(centre), 1.0))


def _clipping(columns: np.ndarray, centre: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Precisions that keep far outliers from deciding the first covariance."""
    square = (((columns - centre[:, None]) / scales[:, None]) ** 2).max(axis=0)
    return 25 / np.maximum(square, 25)[None]  # type: ignore[no-any-return]


def _clusters(columns: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Memberships by k-means, from seeds that favour far points (Arthur and Vassilvitskii)."""
    columns = np.clip(columns, -1e6, 1e6)
    n = columns.shape[1]
    seeds, nearest = [rng.integers(n)], np.full(n, math.inf)
    for _ in range(n_clusters - 1):
        nearest = np.minimum(nearest, ((columns - columns[:, seeds[-1], None]) ** 2).sum(axis=0))
        cumulative = np.cumsum(nearest)
        seeds.append(cumulative.searchsorted(rng.random() * cumulative[-1]))
    centres = columns[:, seeds].T
    for _ in range(3):
        closest = (centres @ columns - 0.5 * (centres**2).sum(axis=1)[:, None]).argmax(axis=0)
        members = (closest == np.unique(closest)[:, None]).astype(float)
        centres = members @ columns.T / members.sum(axis=1)[:, None]
    return members  # type: ignore[no-any-return]


def _log_peaks(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    log_volumes = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    return np.log(weights) - log_volumes  # type: ignore[no-any-return]


def _log_standard(squares: np.ndarray, df: float, n_dims: int) -> np.ndarray:
    half = (df + n_dims) / 2
    constant = math.lgamma(half) - math.lgamma(df / 2) - n_dims / 2 * math.log(df * math.pi)
    return constant - half * np.log1p(squares / df)  # type: ignore[no-any-return]


def _component(
    columns: np.ndarray, shares: np.ndarray, precisions: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A centre, a factor, its inverse, and each point's squared distance."""
    weights = shares * precisions
    weights /= weights.sum()
    centre = columns @ weights
    deviations = columns - centre[:, None]
    covariance = (deviations * weights) @ deviations.T
    variances = np.where(
        covariance.diagonal() > 1e-24 * scales**2, covariance.diagonal(), scales**2
    )
    # Few distinct points span a flat subspace, which the moves must be able to leave.
    n_distinct = len(np.unique(columns[0, shares > 0.5][: 50 * len(columns) + 100]))
    ridge = _RIDGE if n_distinct > 2 * len(columns) + 2 else 0.2
    factor = np.linalg.cholesky(covariance + np.diag(ridge * variances))
    inverse = np.tril(np.linalg.inv(factor))
    return centre, factor, inverse, _squares(inverse @ deviations)


def _improved(
    columns: np.ndarray, shares: np.ndarray, precisions: np.ndarray, scales: np.ndarray, rounds: int
) -> Fit:
    """Rounds of expectation-maximisation, from each point's share in each component."""
    n_dims = len(columns)
    for _ in range(rounds):
        sizes = shares.sum(axis=1)
        kept = sizes >= min(n_dims + 3, sizes.max())
        weights = sizes[kept] / sizes[kept].sum()
        pairs = zip(shares[kept], precisions[kept], strict=True)
        parts = [_component(columns, share, precision, scales) for share, precision in pairs]
        centres, factors, inverses, squares = map(np.array, zip(*parts, strict=True))
        df = _best_degrees(squares.min(axis=0), n_dims)
        terms = _log_peaks(weights, factors)[:, None] + _log_standard(squares, df, n_dims)
        shares, log_densities = shares_of(terms)
        precisions = (df + n_dims) / (df + squares)
    score = float(log_densities.mean())
    return Fit(weights, centres, factors, inverses, df, score)


def _best_degrees(squares: np.ndarray, n_dims: int) -> float:
    """Never so many that the tails are as light as a normal law's."""
    options, some = _DEGREES[8 + 4 * n_dims >= _DEGREES], squares[:: len(squares) // 500 + 1]
    return float(max(options, key=lambda df: _log_standard(some, df, n_dims).sum()))
