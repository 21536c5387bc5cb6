"""Where an attractor lies, and its box-counting dimension. Neither depends on luck."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from kacflow.errors import InputError
from kacflow.fractals.system import AffineSystem, check_system

_BURN_IN, _SAMPLE = 4000, 8000
_MOST_ROUNDS = 300
_MOST_WORK = 2_000_000  # images that are computed for the finest grid, about
_FINEST = 20  # so that a cell's three numbers fit in one word


def typical_points(system: AffineSystem) -> np.ndarray:
    """Draws from the invariant law, always the same ones."""
    start = np.nan_to_num(system.mean)
    points = system.chaos_game(_BURN_IN + _SAMPLE, start, seed=0).points[-_SAMPLE:]
    if not np.all(np.abs(points) < 1e99):
        raise InputError(f"{system.name} throws its points too far for floating-point numbers.")
    return points


def _used_images(system: AffineSystem, points: np.ndarray) -> np.ndarray:
    return system.images(points)[system.probabilities > 0].reshape(-1, system.n_dims)


def outline(system: AffineSystem, typical: np.ndarray) -> np.ndarray | None:
    """Points of the attractor that are extreme in many directions; None if it is unbounded.

    The extreme points of an attractor are images of its extreme points, so this finds tips
    that the chaos game would hardly ever visit.
    """
    reach = 3 if system.n_dims == 2 else 2
    directions = np.array(list(itertools.product(range(-reach, reach + 1), repeat=system.n_dims)))
    size = np.ptp(typical, axis=0).max() or np.abs(system.offsets).max()
    points, extent = typical[::16], -np.inf
    for _ in range(_MOST_ROUNDS):
        points = np.vstack([points, _used_images(system, points)])
        along = directions @ points.T
        points, extent, before = points[along.argmax(axis=1)], along.max(axis=1), extent
        if np.max(extent - before) <= 1e-4 * size:
            return np.asarray(points)
        if np.ptp(points, axis=0).max() > 1000 * size:
            break
    return None


def _n_distinct(cells: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(cells))))


class BoxDimension(NamedTuple):
    """`dimension` is the slope of log `counts` on log(1 / `sizes`), over the smallest boxes."""

    dimension: float
    sizes: np.ndarray
    counts: np.ndarray


def box_dimension(system: AffineSystem) -> BoxDimension:
    """Estimate the attractor's box-counting dimension.

    The boxes are found by applying every map until no new one turns up, so the probabilities
    play no part. The counts near their limiting slope slowly: expect an error of up to 0.05,
    and more for an attractor that fills its space but has a rough edge.

    Raises
    ------
    InputError
        If the attractor is unbounded.
    """
    check_system(system)
    points = outline(system, typical_points(system))
    if points is None:
        raise InputError(f"{system.name} has an unbounded attractor, which no boxes can cover.")
    side = np.ptp(points, axis=0).max()
    side = 1.37 * (side if side > 1e-9 * np.abs(points).max() else np.abs(points).max() or 1)
    # Several grids, none of which has a figure's straight edges on its own.
    corners = points.min(axis=0) - side * np.random.default_rng(0).uniform(
        0.02, 0.25, (4, system.n_dims)
    )

    def cells_of(points: np.ndarray, level: int, corner: np.ndarray = corners[0]) -> np.ndarray:
        cells = ((points - corner) * (2**level / side)).clip(0, 2**level - 1).astype(np.int64)
        return np.asarray(cells @ (2**level) ** np.arange(system.n_dims))

    def flooded(points: np.ndarray, level: int) -> np.ndarray:
        """One point of the attractor in each cell that can be reached."""
        seen, found = np.zeros(0, np.int64), []
        while len(points):
            cells, first = np.unique(cells_of(points, level), return_index=True)
            places = seen.searchsorted(cells)
            is_new = np.append(seen, -1)[places] != cells
            seen = np.insert(seen, places[is_new], cells[is_new])
            found.append(points[first[is_new]])
            points = _used_images(system, found[-1])
        return np.vstack(found)

    level, growth = 3, 2.0**system.n_dims
    while level < 5 or (level < _FINEST and len(points) * growth * system.n_maps < _MOST_WORK):
        level, before = level + 1, len(points)
        points = flooded(points, level)
        growth = len(points) / before
    # The two finest grids miss cells that the attractor only grazes.
    levels = np.arange(1, max(level - 1, 5))
    counts = np.array(
        [
            np.mean([_n_distinct(cells_of(points, int(k), corner)) for corner in corners])
            for k in levels
        ]
    )
    fitted = slice(-max(len(levels) // 2, 3), None)
    slope = np.polyfit(levels[fitted] * math.log(2), np.log(counts[fitted]), 1)[0]
    return BoxDimension(float(np.clip(slope, 0, system.n_dims)), side / 2.0**levels, counts)
