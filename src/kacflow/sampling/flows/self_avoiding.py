"""Self-avoiding walks on the square and cubic lattices, grown a step at a time (Rosenbluth).

A walk steps to one of the neighbours that it has not visited, and the potential is their number.
The corrected measure is then uniform on the self-avoiding walks, and the normaliser counts them.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from kacflow.arguments import check_count
from kacflow.filtering.estimates import to_frame
from kacflow.filtering.results import describe_estimate
from kacflow.laws.streams import Seed
from kacflow.sampling.flows.model import FeynmanKac
from kacflow.sampling.flows.particles import FlowOptions, feynman_kac
from kacflow.sampling.flows.result import Flow

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A site is one integer, with this many bits for each coordinate, so that a path is cheap to search.
_BITS = 16
_HALF = 1 << _BITS - 1
_ORIGIN = _HALF * (1 + (1 << _BITS) + (1 << 2 * _BITS))
_MOVES = tuple(sign << axis * _BITS for axis in range(3) for sign in (1, -1))


def _coordinate(site: Any, axis: Any) -> Any:
    return (site >> axis * _BITS & 2 * _HALF - 1) - _HALF


def _count_bits(directions: int) -> int:
    count = 0
    for direction in range(len(_MOVES)):
        count += directions >> direction & 1
    return count


class GrowingWalk(FeynmanKac):
    dimension: int = 2

    def free_directions(self, path: np.ndarray, t: int) -> int:
        """One bit for each neighbour of step t's site that the walk had not visited by then."""
        here, taken, earlier = int(path[t]), 0, t - 1
        while earlier >= 0:
            site, distance = int(path[earlier]), 0
            for axis in range(3):
                distance += abs(_coordinate(site, axis) - _coordinate(here, axis))
            if distance == 1:
                for direction in range(len(_MOVES)):
                    taken |= int(site - here == _MOVES[direction]) << direction
            earlier -= max(distance - 1, 2)  # no step in between can be at a neighbour
        return ~taken & (1 << 2 * self.dimension) - 1

    def initial(self) -> int:
        return _ORIGIN

    def transition(self, x: int, t: int, path: np.ndarray, rng: Any) -> int:
        free = self.free_directions(path, t)
        left = int(_count_bits(free) * rng.random())
        for direction in range(len(_MOVES)):
            is_free = free >> direction & 1
            x += _MOVES[direction] * is_free * int(left == 0)
            left -= is_free
        return x

    def log_potential(self, x: int, t: int, path: np.ndarray) -> float:
        choices = _count_bits(self.free_directions(path, t - 1)) if t else 1
        return math.log(choices) if choices else -math.inf

    def derived(self, x: int) -> Any:
        return _coordinate(x, 0) ** 2 + _coordinate(x, 1) ** 2 + _coordinate(x, 2) ** 2


@dataclass(frozen=True, repr=False, eq=False)
class SelfAvoidingWalks:
    """Arrays by length, from 0 steps to n.

    Attributes
    ----------
    log_counts, log_counts_se : ndarray
        The logarithm of the number of walks. Its error is the relative error of `counts`.
    mean_square_distance, mean_square_distance_se : ndarray
        From end to end, over all walks of a length.
    """

    dimension: int
    log_counts: np.ndarray
    log_counts_se: np.ndarray
    mean_square_distance: np.ndarray
    mean_square_distance_se: np.ndarray
    _flow: Flow

    @property
    def counts(self) -> np.ndarray:
        """Infinite beyond the range of floats."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_counts)  # type: ignore[no-any-return]

    def sample(self, n_paths: int, seed: Seed = None) -> np.ndarray:
        """Walks of full length by walk, step and axis, from a run with `genealogy=True`."""
        sites = self._flow.genealogy.sample(n_paths, seed)
        return _coordinate(sites[..., None], np.arange(self.dimension))  # type: ignore[no-any-return]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each length."""
        names = "log_counts", "log_counts_se", "mean_square_distance", "mean_square_distance_se"
        return to_frame({name: getattr(self, name) for name in names}, self._flow.index, "length")

    def plot(self) -> "Figure":
        """The log-count and the mean square distance against the length."""
        from kacflow.plots.series import Track, plot_tracks

        def track(name: str, line: np.ndarray, se: np.ndarray) -> Track:
            return Track(name, line, line - 2 * se, line + 2 * se, "± 2 standard errors")

        tracks = [
            track("log of the count", self.log_counts, self.log_counts_se),
            track("mean square distance", self.mean_square_distance, self.mean_square_distance_se),
        ]
        return plot_tracks(self._flow.index, "length", tracks, {}, line_label="estimate")

    def __repr__(self) -> str:
        count = describe_estimate(self.log_counts[-1], self.log_counts_se[-1])
        square = describe_estimate(self.mean_square_distance[-1], self.mean_square_distance_se[-1])
        return (
            f"Self-avoiding walks of {len(self.log_counts) - 1:,} steps in {self.dimension} "
            f"dimensions\n  log of their number: {count}\n  mean square distance: {square}"
        )


def self_avoiding_walks(
    n_steps: int, dimension: int = 2, **options: Unpack[FlowOptions]
) -> SelfAvoidingWalks:
    """Count the self-avoiding walks of each length up to `n_steps`, and measure their extent.

    The counts are unbiased. Time is O(N n^2). The options are those of `feynman_kac`; the
    automatic size aims at 1% on the counts of up to 50 steps, and more loosely beyond.

    Examples
    --------
    >>> walks = kac.self_avoiding_walks(10, seed=1)
    >>> bool(abs(walks.counts[10] / 44100 - 1) < 4 * walks.log_counts_se[10])
    True
    """
    n_steps = check_count("n_steps", n_steps, least=0, most=_HALF - 1)
    model = GrowingWalk(dimension=check_count("dimension", dimension, most=3))
    options.setdefault("target_error", 0.01 * max(n_steps / 50, 1))
    flow = feynman_kac(model, n_steps, **options)
    counts = flow.log_normalizers, flow.log_normalizers_se
    distance: Any = flow.derived
    return SelfAvoidingWalks(model.dimension, *counts, distance.mean, distance.mean_se, flow)
