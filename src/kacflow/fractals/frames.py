"""From a system's coordinates to the cells of a picture."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kacflow.arguments import check_count
from kacflow.errors import InputError
from kacflow.fractals.system import AffineSystem, finite_numbers

_MARGIN = 0.03  # of the longer side
_VIEW = 30, 20
_LONGEST_SIDE = 1_000_000


@dataclass(frozen=True)
class Frame:
    """A point's cell is `matrix @ (point - origin)`: its column, its row, then its depth."""

    matrix: np.ndarray
    origin: np.ndarray
    width: int
    height: int
    extent: tuple[float, float, float, float]

    def to_cells(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self.origin) @ self.matrix.T)

    def conjugated(self, system: AffineSystem) -> np.ndarray:
        """The maps as they act on cells, flat, so that no point needs converting."""
        matrices = self.matrix @ system.matrices @ np.linalg.inv(self.matrix)
        offsets = self.to_cells(system.images(self.origin))
        return np.hstack([matrices.reshape(system.n_maps, -1), offsets]).ravel()


def sizes_of(size: Any) -> list[int]:
    """The longer side, or the width and the height."""
    sizes = list(size) if isinstance(size, tuple | list) and len(size) == 2 else [size]
    return [check_count("size", each, 1, _LONGEST_SIDE) for each in sizes]


def rotation_of(view: Any, n_dims: int) -> np.ndarray:
    """Its rows point right, up and at the viewer."""
    if n_dims == 2:
        if view is not None:
            raise InputError("view is for a system in three dimensions.")
        return np.eye(2)
    angles = finite_numbers("view", _VIEW if view is None else view)
    if angles.shape != (2,):
        raise InputError(f"view must be an azimuth and an elevation, not {view!r}.")
    (cos, tilt_cos), (sin, tilt_sin) = np.cos(np.radians(angles)), np.sin(np.radians(angles))
    turn = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    return np.asarray([[1, 0, 0], [0, tilt_cos, -tilt_sin], [0, tilt_sin, tilt_cos]] @ turn)


def frame_around(
    seen: np.ndarray, sizes: list[int], extent: Any, rotation: np.ndarray, antialias: int
) -> Frame:
    """Square cells that take in the rotated points `seen`, or else `extent`."""
    low, high = seen.min(axis=0), seen.max(axis=0)
    spans = high - low
    # A single point has no size of its own, and a line has no width.
    longest = spans.max() if spans.max() > 1e-12 * np.abs(seen).max() + 1e-100 else None
    longest = longest or np.abs(seen).max() + 1e-100
    spans = np.maximum(spans + 2 * _MARGIN * longest, longest / 4)
    if extent is not None:
        sides = finite_numbers("extent", extent)
        if sides.shape != (4,) or np.any(sides[1::2] - sides[::2] < 1e-100):
            raise InputError(
                f"extent must be (left, right, bottom, top), in order, not {extent!r}."
            )
        low, high, spans = sides[::2], sides[1::2], sides[1::2] - sides[::2]
    if len(sizes) == 1:
        sizes = [min(math.ceil(sizes[0] * span / spans.max()), sizes[0]) for span in spans]
    cells = antialias * np.array(sizes)
    density = (cells / spans).min()
    (left, bottom), (right, top) = (low + high) / 2 + np.outer([-0.5, 0.5], cells / density)
    size = len(rotation)
    matrix = rotation * density * np.array([1, -1, 1][:size])[:, None]
    origin = rotation.T @ np.array([left, top, 0][:size])
    box = float(left), float(right), float(bottom), float(top)
    return Frame(matrix, origin, int(cells[0]), int(cells[1]), box)
