"""The places of a tour, and the distances between them."""

import dataclasses
import difflib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from kacflow.arguments import check_choice, check_count
from kacflow.errors import InputError
from kacflow.io.tsplib import MOST_CITIES, MOST_MATRIX_CITIES
from kacflow.laws.streams import Seed, seed_sequence
from kacflow.optimize.tours.costs import ARC, EUCLIDEAN, MANHATTAN, MAXIMUM

LARGEST = 1e100  # coordinate or distance, whose square must not overflow
_ROUND_UP = 1 - 1e-9


class Metric(NamedTuple):
    """A distance is `factor` times a norm or an arc; with a `bias`, it is then rounded down."""

    kind: int
    factor: float = 1.0
    bias: float | None = None


METRICS = {
    "euclidean": Metric(EUCLIDEAN),
    "manhattan": Metric(MANHATTAN),
    "maximum": Metric(MAXIMUM),
    "great-circle": Metric(ARC, 6371.0088),  # the Earth's mean radius in kilometres
    "CEIL_2D": Metric(EUCLIDEAN, 1.0, _ROUND_UP),
    "ATT": Metric(EUCLIDEAN, 1 / math.sqrt(10), _ROUND_UP),
    "GEO": Metric(ARC, 6378.388, 1.0),
    **{
        f"{name}_{n_dims}D": Metric(kind, 1.0, 0.5)
        for name, kind in {"EUC": EUCLIDEAN, "MAN": MANHATTAN, "MAX": MAXIMUM}.items()
        for n_dims in (2, 3)
    },
}
NORMS = {EUCLIDEAN: 2, ARC: 2, MANHATTAN: 1, MAXIMUM: math.inf}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Cities:
    """Places to visit. Make them with a `from_` method, `random` or `kac.read_cities`.

    Attributes
    ----------
    numbers : ndarray of int
        A file's own city numbers, or else its rows from 1. For arrays, the rows from 0.
    names : tuple of str, or None
    points : ndarray or None
        One row a city. Beside a matrix they serve only for pictures.
    matrix : ndarray or None
        From the city of the row to that of the column.
    metric : str
    """

    numbers: np.ndarray
    names: tuple[str, ...] | None = None
    points: np.ndarray | None = None
    matrix: np.ndarray | None = None
    metric: str = "matrix"
    title: str = ""

    @classmethod
    def from_points(cls, points: Any, metric: str = "euclidean", names: Any = None) -> Self:
        """Rows of two or three coordinates.

        `metric` is "euclidean", "manhattan", "maximum", a TSPLIB rule such as "EUC_2D", or
        "great-circle": kilometres between rows of latitude and longitude in degrees.
        """
        check_choice("metric", metric, METRICS)
        points = _as_floats("points", points)
        widths = (2,) if METRICS[metric].kind == ARC else (2, 3)
        if points.ndim != 2 or points.shape[1] not in widths:
            is_square = points.ndim == 2 and points.shape[0] == points.shape[1]
            raise InputError(
                f"points must have a row of {' or '.join(map(str, widths))} numbers for each city, "
                f"not the shape {points.shape}."
                + " For distances, use kac.Cities.from_matrix."
                * is_square
            )
        n = check_count("The number of cities", len(points), most=MOST_CITIES)
        if (fault := point_fault(points, metric)) is not None:
            raise InputError(f"Row {fault[0]} of points {fault[1]}")
        return cls(np.arange(n), _as_names(names, n), points, metric=metric)

    @classmethod
    def from_matrix(cls, distances: Any, names: Any = None) -> Self:
        """`distances[a, b]` from a to b, which may differ from the way back. `inf` bars a leg."""
        matrix = _as_floats("distances", distances)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"distances must be a square matrix, not of shape {matrix.shape}.")
        n = check_count("The number of cities in a matrix", len(matrix), most=MOST_MATRIX_CITIES)
        np.fill_diagonal(matrix, 0)
        if (fault := matrix_fault(matrix)) is not None:
            raise InputError(f"Row {fault[0]} of distances {fault[1]}")
        return cls(np.arange(n), _as_names(names, n), matrix=matrix)

    @classmethod
    def random(cls, n_cities: int = 20, seed: Seed = None) -> Self:
        """Uniform in the unit square."""
        n = check_count("The number of cities", n_cities, most=MOST_CITIES)
        points = np.random.default_rng(seed_sequence(seed)).random((n, 2))
        return cls(np.arange(n), None, points, metric="euclidean", title="Random cities")

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"<{len(self):,} cities, {self.metric}>"

    @functools.cached_property
    def is_symmetric(self) -> bool:
        return self.matrix is None or np.array_equal(self.matrix, self.matrix.T)

    @functools.cached_property
    def degrees(self) -> np.ndarray | None:
        """Latitude and longitude, for cities on the globe."""
        if self.points is None or self.metric not in ("GEO", "great-circle"):
            return None
        whole = np.trunc(self.points)  # TSPLIB writes minutes after the point
        return whole + 5 * (self.points - whole) / 3 if self.metric == "GEO" else self.points

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """The points in three dimensions; those of the globe on the unit sphere."""
        assert self.points is not None
        if self.degrees is None:
            return np.pad(self.points, ((0, 0), (0, 3 - self.points.shape[1])))
        north, east = self.degrees.T * ((3.141592 if self.metric == "GEO" else math.pi) / 180)
        ring = np.cos(north)
        return np.column_stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)])

    def distances(self, origins: Any, destinations: Any) -> np.ndarray:
        """Between the cities of these rows, which broadcast."""
        if self.matrix is not None:
            return self.matrix[origins, destinations]  # type: ignore[no-any-return]
        kind, factor, bias = METRICS[self.metric]
        gaps = self.positions[origins] - self.positions[destinations]
        norms = np.linalg.norm(gaps, NORMS[kind], axis=-1)
        exact = factor * (2 * np.arcsin(np.minimum(norms / 2, 1)) if kind == ARC else norms)
        rounded = exact if bias is None else np.floor(exact + bias)
        return np.where(np.equal(origins, destinations), 0.0, rounded)

    def length(self, order: Any, closed: bool = True) -> float:
        """Of the tour through these rows."""
        order = np.asarray(order)
        if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(len(self))):
            raise InputError(f"order must hold each row from 0 to {len(self) - 1:,} once.")
        legs = self.distances(order, np.roll(order, -1))
        return math.fsum(legs if closed else legs[:-1])

    def row_of(self, city: int | str) -> int:
        """The row of the city with this number or name."""
        names, wanted = self.names or (), str(city).strip()
        rows: Sequence[int] = []
        if isinstance(city, str):
            rows = [i for i, name in enumerate(names) if name == wanted]
            rows = rows or [i for i, n in enumerate(names) if n.casefold() == wanted.casefold()]
        if not rows and wanted.removeprefix("-").isdecimal():
            rows = np.flatnonzero(self.numbers == int(wanted)).tolist()
        if len(rows) == 1:
            return rows[0]
        if rows:
            numbers = ", ".join(str(self.numbers[row]) for row in rows[:8])
            raise InputError(f"Several cities are named {city!r}. Give a number: {numbers}.")
        close = difflib.get_close_matches(wanted, names[:10_000], n=1)
        numbering = f"The numbers run from {self.numbers.min()} to {self.numbers.max()}."
        hint = f"Did you mean {close[0]!r}?" if close else numbering
        raise InputError(f"There is no city {city!r}. {hint}")


def point_fault(points: np.ndarray, metric: str) -> tuple[int, str] | None:
    """The first row that cannot be used, and why."""
    if (rows := np.flatnonzero(~(np.abs(points) <= LARGEST).all(axis=1))).size:
        return int(rows[0]), f"has a coordinate that is missing, or beyond {LARGEST:g}."
    if metric == "great-circle":
        for column, (name, limit) in enumerate([("latitude", 90), ("longitude", 360)]):
            if (rows := np.flatnonzero(np.abs(points[:, column]) > limit)).size:
                return int(rows[0]), f"has the {name} {points[rows[0], column]:g}, beyond {limit}."
    return None


def matrix_fault(matrix: np.ndarray) -> tuple[int, str] | None:
    sound = ((matrix >= -LARGEST) & (matrix <= LARGEST)) | (matrix == math.inf)
    np.fill_diagonal(sound, True)
    if (rows := np.flatnonzero(~sound.all(axis=1))).size:
        why = f"has a distance that is missing, or beyond {LARGEST:g}. Write inf for no way."
        return int(rows[0]), why
    return None


def _as_floats(name: str, values: Any) -> np.ndarray:
    try:
        return np.array(values, float, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be rows of numbers, all of one length.") from None


def _as_names(names: Any, n: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != n:
        raise InputError(f"names must hold one name for each of {n:,} cities.")
    return tuple(map(str, names))
