"""Exact weighted quantiles of a column in linear time, with no sorting.

A histogram finds the bins that hold the quantiles, and quickselect finishes among those few.
"""

import math

from kacflow.compiler.memory import Floats, offset
from kacflow.engine.population import (
    BLOCK,
    STRIDE,
    Population,
    block_size,
    tile_start,
    weight_scale,
)
from kacflow.laws.continuous import wrap_angle

_MOST_BINS = 2048


def scratch_size(n_particles: int, n_levels: int) -> int:
    return 2 * (n_particles + 1) + 3 * _MOST_BINS + n_levels


def find_quantiles(population: Population, column: int, worker: int) -> None:
    """For each level, the least value with at least that share of the weight at or below it."""
    n, n_levels, trace = population.n, population.n_levels, population.trace
    masses = offset(population.quantile_scratch, worker * scratch_size(n, n_levels))
    marks, totals = offset(masses, _MOST_BINS), offset(masses, 2 * _MOST_BINS)
    bins = offset(totals, _MOST_BINS)
    values, weights = offset(bins, n_levels), offset(bins, n_levels + n + 1)
    n_bins = min(_MOST_BINS, n // 8 + 1)
    grid = grid_of(population, population.row, column, n_bins)

    for i in range(n_bins):
        masses[i] = marks[i] = 0.0
    for block in range(population.n_blocks):
        states, relative, scale = _block(population, block, column)
        # `weights` keeps the particles' places until the candidates, which are fewer, need it.
        places, size = offset(weights, block * BLOCK), block_size(population, block)
        for i in range(size):
            places[i] = _place_of(unwrapped(states[i], grid), grid)
        for i in range(size):
            masses[int(places[i])] += relative[i] * scale

    total = 0.0
    for i in range(n_bins):
        totals[i] = total = total + masses[i]
    for level in range(n_levels):
        bins[level] = _first_to_reach(totals, n_bins, min(population.levels[level], total))
        marks[int(bins[level])] = -1.0  # and later, the place after the bin's last candidate
    count = 0
    for block in range(population.n_blocks):
        states, relative, scale = _block(population, block, column)
        for i in range(block_size(population, block)):
            chosen = int(weights[block * BLOCK + i])
            if marks[chosen] != 0 and relative[i] * scale > 0:
                value, last = unwrapped(states[i], grid), int(marks[chosen]) - 1
                if last >= 0 and values[last] == value:  # as counts often are
                    weights[last] += relative[i] * scale
                else:
                    values[count], weights[count] = value, relative[i] * scale
                    marks[chosen] = count = count + 1
    for level in range(n_levels):
        cell = (population.row * n_levels + level) * population.n_columns + column
        own = int(bins[level])
        size = _bring_forward(values, weights, count, own, grid)
        target = population.levels[level] - (totals[own - 1] if own else 0.0)
        trace.quantiles[cell] = _select(values, weights, size, target)


Grid = tuple[float, float, int, bool]


def grid_of(population: Population, row: int, column: int, n_bins: int) -> Grid:
    """Bins around the column's mean at this row, of which the outer two have no end."""
    trace, cells = population.trace, row * population.n_columns
    centre, reach = trace.mean[cells + column], 4 * trace.sd[cells + column]
    sines = population.sine_columns[column]
    if sines:
        centre = math.atan2(trace.mean[cells + sines], trace.mean[cells + sines + 1])
        reach = math.pi
    return centre, 0.5 * n_bins / reach, n_bins, sines > 0


def _block(population: Population, block: int, column: int) -> tuple[Floats, Floats, float]:
    states = offset(population.tiles, tile_start(population, block) + column * STRIDE)
    return states, offset(population.weights, block * BLOCK), weight_scale(population, block)


def unwrapped(value: float, grid: Grid) -> float:
    """An angle is taken within half a turn of the mean direction."""
    return grid[0] + wrap_angle(value - grid[0]) if grid[3] else value


def _place_of(value: float, grid: Grid) -> float:
    centre, density, n_bins, _ = grid
    position = (value - centre) * density + 0.5 * n_bins
    return min(position, n_bins - 1.0) if position > 0 else 0.0


def bin_of(value: float, grid: Grid) -> int:
    return int(_place_of(value, grid))


def _first_to_reach(totals: Floats, n_bins: int, wanted: float) -> int:
    low, high = 0, n_bins - 1
    while low < high:
        middle = (low + high) // 2
        is_enough = totals[middle] >= wanted and totals[middle] > 0
        low, high = (low, middle) if is_enough else (middle + 1, high)
    return low


def _bring_forward(values: Floats, weights: Floats, count: int, own: int, grid: Grid) -> int:
    """Put one bin's candidates first, so that rounding cannot lead the search into another's."""
    size = 0
    for i in range(count):
        if bin_of(values[i], grid) == own:
            values[i], values[size] = values[size], values[i]
            weights[i], weights[size] = weights[size], weights[i]
            size += 1
    return size


def _select(values: Floats, weights: Floats, count: int, target: float) -> float:
    """Weighted quickselect, with a three-way split because counts tie."""
    low, high = 0, count
    while True:
        pivot = values[(low + high) // 2]
        less, i, greater = low, low, high
        below, equal = 0.0, 0.0
        while i < greater:
            value, weight = values[i], weights[i]
            if value < pivot:
                values[i], weights[i] = values[less], weights[less]
                values[less], weights[less] = value, weight
                less, i, below = less + 1, i + 1, below + weight
            elif value > pivot:
                greater -= 1
                values[i], weights[i] = values[greater], weights[greater]
                values[greater], weights[greater] = value, weight
            else:
                i, equal = i + 1, equal + weight
        if target <= below and less > low:
            high = less
        elif target > below + equal and greater < high:
            low, target = greater, target - below - equal
        else:
            return pivot  # type: ignore[no-any-return]
