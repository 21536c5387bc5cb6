"""Where variables and observations lie, and how much each observation counts for each variable."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.errors import InputError, ModelError

_PAIRS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Geometry:
    """What a model's method `geometry(self)` returns, for the local ensemble filter.

    The method runs once, in plain Python.

    Parameters
    ----------
    state, observations : array
        A position for each number of the state, in the order of the result's `names`, and for
        each number of an observation. A position is a number or a row of coordinates.
    period : float or sequence of float, optional
        The length after which each axis wraps round; `math.inf` for one that does not.
    distance : function, optional
        Replaces the Euclidean distance. `distance(a, b)` gets two arrays of equally many
        positions, and returns the distance within each pair.
    localization : float, optional
        The default of `ensemble_filter`'s option.

    Examples
    --------
    >>> ring = kac.Geometry(state=range(40), observations=range(0, 40, 2), period=40)
    """

    state: Any
    observations: Any
    period: Any = None
    distance: Callable[[np.ndarray, np.ndarray], Any] | None = None
    localization: float | None = None

    def __post_init__(self) -> None:
        for name in "state", "observations":
            object.__setattr__(self, name, _positions(name, getattr(self, name)))
        if self.state.shape[1:] != self.observations.shape[1:]:
            raise InputError(
                "Geometry: state and observations must have the same coordinates, but their "
                f"shapes are {self.state.shape} and {self.observations.shape}."
            )
        if self.period is None:
            return
        if self.distance is not None:
            raise InputError("Geometry takes a period or a distance of your own, not both.")
        period, n_axes = np.asarray(self.period), self.state[0].size
        if not (period.dtype.kind in "fi" and period.shape in ((), (n_axes,)) and period.min() > 0):
            raise InputError(
                f"Geometry: period must be a positive number, or one for each of {n_axes} "
                f"axes, not {self.period!r}."
            )


def _positions(name: str, positions: Any) -> np.ndarray:
    problem = f"Geometry: {name} must be finite numbers, or rows of them."
    try:
        array = np.array(positions, float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(problem) from None
    if array.ndim > 2 or not array.size or not np.isfinite(array).all():
        raise InputError(problem)
    return array


def geometry_of(model: Any, n_state: int, n_observed: int) -> Geometry:
    owner = type(model).__name__
    if not callable(getattr(model, "geometry", None)):
        raise ModelError(
            f"To be localised, {owner} needs a method `geometry(self)` that returns "
            "kac.Geometry(state=positions, observations=positions)."
        )
    geometry: object = model.geometry()
    if not isinstance(geometry, Geometry):
        raise ModelError(
            f"{owner}.geometry must return a kac.Geometry, not {type(geometry).__name__}."
        )
    for what, positions, n in (
        ("state", geometry.state, n_state),
        ("observation", geometry.observations, n_observed),
    ):
        if len(positions) != n:
            raise ModelError(
                f"{owner}.geometry gives {len(positions):,} positions for the {what}, "
                f"which has {n:,} numbers."
            )
    return geometry


def gaspari_cohn(r: np.ndarray) -> np.ndarray:
    """The taper of Gaspari and Cohn at r half-widths: 1 at 0, 5/24 at 1, and 0 from 2 on."""
    inner, outer = np.minimum(r, 1.0), np.clip(r, 1.0, 2.0)
    near = 1 + inner**2 * (-5 / 3 + inner * (5 / 8 + inner * (1 / 2 - inner / 4)))
    # Factored, it cannot round to less than zero.
    far = (2 - outer) ** 4 * (2 * outer**2 + 4 * outer - 1) / (24 * outer)
    return np.asarray(np.where(r <= 1, near, far))


class Neighbours(NamedTuple):
    """Variable i sees the observations from `starts[i]` up to `starts[i + 1]`."""

    starts: np.ndarray
    observations: np.ndarray
    tapers: np.ndarray


def find_neighbours(geometry: Geometry, half_width: float) -> Neighbours:
    find = _near_by_tree if geometry.distance is None else _near_by_trial
    variables, observations, distances = find(geometry, 2 * half_width)
    tapers = gaspari_cohn(distances / half_width)
    order = np.lexsort((observations, variables))
    order = order[tapers[order] > 0]
    if not len(order):
        raise InputError(
            f"With localization={half_width:g}, no observation is within reach of any variable."
        )
    starts = np.searchsorted(variables[order], np.arange(len(geometry.state) + 1))
    return Neighbours(starts.astype(np.int64), observations[order].astype(np.int64), tapers[order])


def _near_by_tree(geometry: Geometry, reach: float) -> tuple[np.ndarray, ...]:
    from scipy.spatial import KDTree

    period = np.zeros(geometry.state[0].size)
    period += math.inf if geometry.period is None else np.asarray(geometry.period)
    wraps = np.isfinite(period)

    def tree(positions: np.ndarray) -> Any:
        points = positions.reshape(len(positions), -1).copy()
        # Twice, since the remainder of a tiny negative number rounds to the period itself.
        points[:, wraps] = points[:, wraps] % period[wraps] % period[wraps]
        return KDTree(points, boxsize=np.where(wraps, period, 0.0))

    state, observed = tree(geometry.state), tree(geometry.observations)
    check_memory(100.0 * state.count_neighbors(observed, reach), "So wide a localization")
    pairs = state.sparse_distance_matrix(observed, reach, output_type="ndarray")
    return pairs["i"], pairs["j"], pairs["v"]


def _near_by_trial(geometry: Geometry, reach: float) -> tuple[np.ndarray, ...]:
    assert geometry.distance is not None
    n_observed, found = len(geometry.observations), []
    n_pairs = len(geometry.state) * n_observed
    for first in range(0, n_pairs, _PAIRS_AT_ONCE):
        i, j = np.divmod(np.arange(first, min(first + _PAIRS_AT_ONCE, n_pairs)), n_observed)
        distances = np.asarray(geometry.distance(geometry.state[i], geometry.observations[j]))
        if distances.shape != i.shape or not np.all(distances >= 0):
            raise ModelError(
                "Geometry: distance must return a number of at least 0 for each pair of positions."
            )
        near = distances < reach
        found.append((i[near], j[near], distances[near]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))
