"""What the chains' coordinates mean, for kernels: `Tails`, and after them a `Space`."""

from typing import Self

from kacflow.compiler.memory import Floats, Record, Words, load_lanes, spread, store_lanes
from kacflow.compiler.primitives import Real
from kacflow.sampling.targets.space import Space, constrain
from kacflow.sampling.targets.tails import Tails, draw_in, flare, stretch


class Coordinates(Record):
    n_dims: int
    low: Floats
    high: Floats
    is_whole: Words
    centres: Floats
    scales: Floats
    slopes: Floats
    leader: int

    @classmethod
    def of(cls, space: Space, tails: Tails) -> Self:
        return cls(n_dims=len(space.low), **space._asdict(), **tails._asdict())


def level_of(meaning: Coordinates, points: Floats, step: int) -> Real:
    """Of a vector of points whose coordinates lie `step` apart. The leader has no map."""
    return load_lanes(points, meaning.leader * step) - meaning.centres[meaning.leader]


def stretched(meaning: Coordinates, j: int, drawn_in: Real, level: Real) -> tuple[Real, Real]:
    """Free coordinate j, and the log-Jacobian."""
    free, log_jacobian = stretch(drawn_in, meaning.centres[j], meaning.scales[j])
    if meaning.slopes[j] != 0:
        free = flare(free, meaning.centres[j], meaning.slopes[j] * level)
        log_jacobian += meaning.slopes[j] * level
    return free, log_jacobian


def drawn_in(meaning: Coordinates, j: int, free: Real, level: Real) -> Real:
    if meaning.slopes[j] != 0:
        free = flare(free, meaning.centres[j], -meaning.slopes[j] * level)
    return draw_in(free, meaning.centres[j], meaning.scales[j])


def find_values(
    meaning: Coordinates, points: Floats, step: int, values: Floats, value_step: int
) -> Real:
    """Write the values behind a vector of points, if need be in place. Returns the log-Jacobian."""
    total, level = spread(0.0), level_of(meaning, points, step)
    for j in range(meaning.n_dims):
        free, log_stretch = stretched(meaning, j, load_lanes(points, j * step), level)
        value, log_jacobian = constrain(
            free, meaning.low[j], meaning.high[j], meaning.is_whole[j] > 0
        )
        store_lanes(values, j * value_step, value)
        total += log_jacobian + log_stretch
    return total
