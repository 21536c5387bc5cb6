"""A set of affine maps with probabilities, and what follows from them exactly."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_count, check_memory
from kacflow.compiler.memory import address_of
from kacflow.errors import InputError
from kacflow.fractals.kernels import orbits
from kacflow.laws.streams import Seed, seed_sequence

MOST_POINTS = 10**15
ORBIT_STEPS = 10_000
_LEAST_SHARE = 0.01  # of the default probabilities' sum, for a map that flattens
_ROUNDING = 0.005  # of each probability, as written to two decimals
_CHUNK = 1 << 12


class Orbit(NamedTuple):
    """`points[n + 1]` is map number `maps[n]` of `points[n]`, and `points[0]` is the start."""

    points: np.ndarray
    maps: np.ndarray


class Enumeration(NamedTuple):
    """`points` and their `weights`, one for each word, in the words' alphabetical order.

    A word's first letter is the map that is applied last, so neighbours in the order are near.
    """

    points: np.ndarray
    weights: np.ndarray


def finite_numbers(name: str, value: Any) -> np.ndarray:
    try:
        numbers = np.array(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, not {value!r}.") from None
    if not np.all(np.abs(numbers) < 1e100):
        raise InputError(f"{name} must be finite, and below 1e100 in size.")
    numbers.flags.writeable = False
    return numbers


def _spectral_radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


class AffineSystem:
    """The maps x -> matrices[i] @ x + offsets[i], in two or three dimensions.

    Parameters
    ----------
    matrices, offsets : array-like
        Of shapes (k, d, d) and (k, d).
    probabilities : array-like, optional
        They must sum to 1, but for rounding. By default they go by the maps' determinants,
        which spreads the points evenly.
    name : str

    Raises
    ------
    InputError
        Unless the maps contract on average. Single maps may well expand.

    Examples
    --------
    >>> half = [[0.5, 0], [0, 0.5]]
    >>> kac.AffineSystem([half, half], [[0, 0], [0.5, 0.5]]).mean
    array([0.5, 0.5])
    """

    def __init__(
        self, matrices: Any, offsets: Any, probabilities: Any = None, *, name: str = "The system"
    ) -> None:
        self.name = name
        self.matrices, self.offsets = (
            finite_numbers("matrices", matrices),
            finite_numbers("offsets", offsets),
        )
        shape = self.matrices.shape
        if shape[1:] not in ((2, 2), (3, 3)) or not shape[0] or self.offsets.shape != shape[:2]:
            raise InputError(
                "For k maps, matrices and offsets must have the shapes (k, 2, 2) and (k, 2), or "
                f"(k, 3, 3) and (k, 3), not {shape} and {self.offsets.shape}."
            )
        self.n_maps, self.n_dims = shape[:2]
        self.probabilities = finite_numbers("probabilities", self._normalised(probabilities))
        self._check_contraction()

    def _normalised(self, given: Any) -> np.ndarray:
        if given is None:
            volumes = np.abs(np.linalg.det(self.matrices))
            volumes = volumes.clip(min=_LEAST_SHARE * volumes.sum() or 1)
            return np.asarray(volumes / volumes.sum())
        weights = finite_numbers("probabilities", given)
        if weights.shape != (self.n_maps,) or weights.min() < 0:
            raise InputError(
                f"probabilities must be {self.n_maps} numbers of at least 0, not {given!r}."
            )
        if abs(weights.sum() - 1) > min(_ROUNDING * (self.n_maps + 1), 0.2):
            raise InputError(f"{self.name} has probabilities that sum to {weights.sum():g}, not 1.")
        return np.asarray(weights / weights.sum())

    @functools.cached_property
    def _squares(self) -> np.ndarray:
        """The operator C -> sum of p A C A', on flattened matrices."""
        terms = np.einsum("k,kia,kjb->ijab", self.probabilities, self.matrices, self.matrices)
        return np.asarray(terms.reshape(self.n_dims**2, -1))

    @property
    def _has_variance(self) -> bool:
        return _spectral_radius(self._squares) < 1 - 1e-12

    @functools.cached_property
    def _growth_rates(self) -> np.ndarray:
        """Of a random vector's log-length along each of some independent products."""
        n_products, n_steps, rng = 256, 600, np.random.default_rng(0)
        vectors, totals = rng.normal(size=(n_products, self.n_dims)), np.zeros(n_products)
        for step, chosen in enumerate(self._draw_maps(rng, (n_steps + 100, n_products))):
            vectors = np.einsum("nij,nj->ni", self.matrices[chosen], vectors)
            lengths = np.linalg.norm(vectors, axis=1)
            if not lengths.all():
                return np.full(n_products, -math.inf)
            vectors /= lengths[:, None]
            totals += np.log(lengths) * (step >= 100)
        return totals / n_steps

    @property
    def lyapunov_exponent(self) -> float:
        """The mean log of the factor by which a step shrinks the gap between two orbits.

        It is estimated from 150,000 random steps, always the same ones.
        """
        return float(self._growth_rates.mean())

    def _check_contraction(self) -> None:
        if self._has_variance or (exponent := self.lyapunov_exponent) == -math.inf:
            return
        rates = self._growth_rates
        if exponent + 4 * rates.std() / math.sqrt(len(rates)) > -1e-9:
            raise InputError(
                f"{self.name} does not contract on average: a typical step multiplies distances "
                f"by {math.exp(exponent):.3g}, so it has no attractor. Shrink its matrices, or "
                "give those that contract more of the probability."
            )

    def __repr__(self) -> str:
        return f"AffineSystem({self.name!r}: {self.n_maps} maps in {self.n_dims} dimensions)"

    def with_probabilities(self, probabilities: Any) -> "AffineSystem":
        """The same maps. The attractor stays as it is, unless a probability is 0."""
        return AffineSystem(self.matrices, self.offsets, probabilities, name=self.name)

    @property
    def fixed_points(self) -> np.ndarray:
        """A row for each map, which is NaN if the map has no single fixed point."""
        gaps = np.eye(self.n_dims) - self.matrices
        is_single = np.linalg.matrix_rank(gaps) == self.n_dims
        points = np.full_like(self.offsets, np.nan)
        points[is_single] = np.linalg.solve(gaps[is_single], self.offsets[is_single, :, None])[
            ..., 0
        ]
        return points

    @property
    def mean(self) -> np.ndarray:
        """That of the invariant law, exactly; NaN if its tails may be too heavy to have one."""
        weights = self.probabilities
        by_norms = weights @ np.linalg.norm(self.matrices, 2, axis=(1, 2))
        by_entries = _spectral_radius(np.tensordot(weights, np.abs(self.matrices), 1))
        if not (self._has_variance or min(by_norms, by_entries) < 1 - 1e-12):
            return np.full(self.n_dims, np.nan)
        gap = np.eye(self.n_dims) - np.tensordot(weights, self.matrices, 1)
        return np.linalg.solve(gap, weights @ self.offsets)

    @property
    def covariance(self) -> np.ndarray:
        """That of the invariant law, exactly; NaN if its tails are too heavy to have one."""
        if not self._has_variance:
            return np.full((self.n_dims, self.n_dims), np.nan)
        shifts = self.images(self.mean) - self.mean
        between = (shifts.T * self.probabilities) @ shifts
        flat = np.linalg.solve(np.eye(between.size) - self._squares, between.ravel())
        return np.asarray(
            np.asarray(flat.reshape(between.shape) + flat.reshape(between.shape).T) / 2
        )

    def images(self, points: np.ndarray) -> np.ndarray:
        """Every map of a point, or of rows of them. The first axis is that of the maps."""
        images = np.asarray(points @ self.matrices.transpose(0, 2, 1))
        images += self.offsets[:, None] if images.ndim == 3 else self.offsets
        return images

    def check_start(self, start: Any) -> np.ndarray:
        point = np.zeros(self.n_dims) if start is None else finite_numbers("start", start)
        if point.shape != (self.n_dims,):
            raise InputError(f"start must be a point of {self.n_dims} numbers, not {start!r}.")
        return point

    def orbit(self, maps: Any, start: Any = None) -> Orbit:
        """Apply a sequence of maps, numbered from 0, to `start`: by default, the origin."""
        sequence = np.asarray(maps)
        is_whole = sequence.dtype.kind in "iu" or not sequence.size
        if not (
            sequence.ndim == 1 and is_whole and np.all((sequence >= 0) & (sequence < self.n_maps))
        ):
            raise InputError(f"maps must be a list of whole numbers from 0 to {self.n_maps - 1}.")
        sequence = sequence.astype(np.int64)
        points = np.empty((len(sequence) + 1, self.n_dims))
        points[0] = self.check_start(start)
        table = np.hstack([self.matrices.reshape(self.n_maps, -1), self.offsets])
        orbits()["follow"](
            address_of(table), self.n_dims, address_of(sequence), len(sequence), address_of(points)
        )
        return Orbit(points, sequence)

    def _draw_maps(self, rng: np.random.Generator, size: Any) -> np.ndarray:
        return np.asarray(rng.choice(self.n_maps, size, p=self.probabilities))

    def chaos_game(
        self, n_steps: int = ORBIT_STEPS, start: Any = None, *, seed: Seed = None
    ) -> Orbit:
        """The orbit of maps that are drawn independently. It forgets its start exponentially."""
        n_steps = check_count("n_steps", n_steps, 0, MOST_POINTS)
        check_memory(n_steps * (8 * self.n_dims + 32), f"An orbit of {n_steps:,} steps")
        return self.orbit(
            self._draw_maps(np.random.default_rng(seed_sequence(seed)), n_steps), start
        )

    def chaos_pieces(self, n_steps: int, start: Any, seed: Seed) -> Iterator[Orbit]:
        """The same orbit as `chaos_game`, a piece at a time. Each starts where the last ended.

        :meta private:
        """
        rng = np.random.default_rng(seed_sequence(seed))
        for first in range(0, n_steps, _CHUNK):
            piece = self.orbit(self._draw_maps(rng, min(_CHUNK, n_steps - first)), start)
            start = np.nan_to_num(piece.points[-1]).clip(-1e99, 1e99)
            yield piece

    def enumerate(self, depth: int, start: Any = None) -> Enumeration:
        """The exact law of the chaos game after `depth` steps: k ** depth weighted points."""
        depth = check_count("depth", depth, 0, 10_000)
        points, weights = self.check_start(start)[None].copy(), np.ones(1)
        digits = depth * math.log10(self.n_maps)
        check_memory(
            10.0 ** min(digits, 18) * 16 * (self.n_dims + 1),
            f"The {self.n_maps}^{depth} points of depth {depth}"
            + ", at the least," * (digits > 18),
        )
        for _ in range(depth):
            points = self.images(points).reshape(-1, self.n_dims)
            weights = np.outer(self.probabilities, weights).ravel()
        return Enumeration(points, weights)


def check_system(system: Any) -> None:
    if not isinstance(system, AffineSystem):
        raise InputError(f'Pass a system, such as kac.fractal("fern"), and not {system!r}.')
