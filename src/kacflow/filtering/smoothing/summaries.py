"""Means, spreads, quantiles and error bars of weighted picks from each row's particles.

Picks are grouped by the position of their particle in its row. Neighbours are relatives, so the
groups are nearly independent, and their spread gives the error of the mean.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kacflow.compiler.memory import Floats, Indices, Record, local_floats, offset, prefetch
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import where
from kacflow.engine.accuracy import LEAST_LINEAGES
from kacflow.engine.lineages import student_factor
from kacflow.engine.population import Trace
from kacflow.laws.continuous import wrap_angle

_MOST_GROUPS = 32
_BANKS = 4  # of sums, taken in turn so that one addition need not wait for the one before
_PLACES = _MOST_GROUPS * _BANKS


def group_width(n_particles: int) -> int:
    """A group must be wide beside the sqrt(N) places by which selection shifts a particle."""
    return -(-n_particles // min(max(math.isqrt(n_particles) // 4, 8), _MOST_GROUPS))


class Picks(Record):
    n_rows: int
    n_columns: int
    n_values: int  # for each row and column
    n_picks: int
    group_width: int
    values: Floats
    chosen: Indices  # by row and pick: which value
    positions: Indices  # by row and pick: where its particle stood among the N
    weights: Floats  # by pick, and by row too unless `weights_stride` is 0
    weights_stride: int
    mean: Floats
    sd: Floats
    mean_se: Floats
    lineages: Floats


def summarise_picks(picks: Picks) -> int:
    shares, sums = local_floats(_PLACES), local_floats(_PLACES)
    k, per_place = _MOST_GROUPS, (1 << 40) // picks.group_width + 1
    for cell in range(picks.n_rows * picks.n_columns):
        row = cell // picks.n_columns
        values, weights = (
            offset(picks.values, cell * picks.n_values),
            offset(picks.weights, row * picks.weights_stride),
        )
        chosen, positions = (
            offset(picks.chosen, row * picks.n_picks),
            offset(picks.positions, row * picks.n_picks),
        )
        prefetch(values, min(picks.n_values, 8 * picks.n_picks))
        heaviest = 0
        if picks.weights_stride:
            for i in range(picks.n_picks):
                heaviest = i if weights[i] > weights[heaviest] else heaviest
        centre, square = values[chosen[heaviest]], 0.0
        for place in range(_PLACES):
            shares[place] = sums[place] = 0.0
        for i in range(picks.n_picks):
            place = min((positions[i] * per_place) >> 40, k - 1) + k * (i % _BANKS)
            weight = weights[i]
            deviation = where(weight > 0, values[chosen[i]] - centre, 0.0)
            shares[place] += weight
            sums[place] += weight * deviation
            square += weight * deviation * deviation
        for place in range(k, _PLACES):
            shares[place % k] += shares[place]
            sums[place % k] += sums[place]
        total, excess = 0.0, 0.0
        for group in range(k):
            total, excess = total + shares[group], excess + sums[group]
        excess /= total
        variance, concentration = 0.0, 0.0
        for group in range(k):
            share = shares[group] / total
            variance += (sums[group] / total - share * excess) ** 2 / max(1.0 - share, 1e-3)
            concentration += share * share
        picks.mean[cell], picks.sd[cell] = (
            centre + excess,
            math.sqrt(max(square / total - excess**2, 0.0)),
        )
        picks.lineages[row] = 1.0 / concentration
        picks.mean_se[cell] = math.sqrt(variance) * student_factor(picks.lineages[row])
    return 0


@functools.cache
def _compiled() -> Callable[..., int]:
    return compile_functions(summarise_picks)["summarise_picks"]


def _quantiles(values: np.ndarray, weights: np.ndarray | None, levels: Sequence[float]) -> Any:
    """By row, column and level: the least value whose share reaches the level."""
    if weights is None:
        values.sort()
        return values[
            ..., np.maximum(np.ceil(np.multiply(levels, values.shape[2])) - 1, 0).astype(int)
        ]
    order = values.argsort()
    shares = np.take_along_axis(weights[:, None], order, axis=2).cumsum(axis=2)
    shares /= shares[..., -1:]
    places = [np.argmax(shares >= level if level else shares > 0, axis=2) for level in levels]
    return np.take_along_axis(values, np.take_along_axis(order, np.stack(places, 2), 2), 2)


class Summary:
    """Collects the rows' summaries in the shape of an engine's trace."""

    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        n_particles: int,
        levels: tuple[float, ...],
        angles: dict[int, int],
    ) -> None:
        self._summarise = _compiled()
        self._levels, self._angles, self._n_particles = levels, angles, n_particles
        self.trace = Trace(
            lineages=np.empty(n_rows), quantiles=np.empty((n_rows, len(levels), n_columns))
        )
        for name in "mean", "sd", "mean_se":
            setattr(self.trace, name, np.empty((n_rows, n_columns)))

    def add(
        self,
        first_row: int,
        values: np.ndarray,
        chosen: np.ndarray,
        weights: np.ndarray | None = None,
        positions: np.ndarray | None = None,
    ) -> None:
        """`values` is by row, column and particle, and the others by row and pick."""
        trace, (n_rows, n_columns, n_values) = self.trace, values.shape
        picks = Picks(
            n_rows=n_rows,
            n_columns=n_columns,
            n_values=n_values,
            n_picks=chosen.shape[1],
            group_width=group_width(self._n_particles),
            values=values,
            chosen=chosen,
            positions=chosen if positions is None else positions,
            weights=np.ones(chosen.shape[1]) if weights is None else weights,
            weights_stride=0 if weights is None else chosen.shape[1],
            **{
                name: getattr(trace, name)[first_row:]
                for name in ("mean", "sd", "mean_se", "lineages")
            },
        )
        self._summarise(picks.address)
        if self._levels:
            rows = slice(first_row, first_row + n_rows)
            picked = np.take_along_axis(values, chosen[:, None], axis=2)
            for column, sine in self._angles.items():
                centre = np.arctan2(*trace.mean[rows, sine : sine + 2].T)[:, None]
                picked[:, column] = centre + wrap_angle(picked[:, column] - centre)
            trace.quantiles[rows] = _quantiles(picked, weights, self._levels).transpose(0, 2, 1)

    def collapsed_rows(self) -> np.ndarray:
        return np.flatnonzero(self.trace.lineages < LEAST_LINEAGES)
