"""The default proposals, on a vector of chains: steps shaped by a mixture of Student laws.

A chain picks a component by its share of the mixture's density, and steps in the coordinates in
which that component is standard. A *walk* is a random-walk step. A *glide* also shrinks towards
the centre (Crank-Nicolson), so that it leaves the mixture invariant and can be long in many
dimensions; at full length it is an independent draw. A *leap* is a glide that lands in a
component drawn afresh, and so crosses between modes. The fit affects only the speed.

A vector of points holds `LANES` values for each coordinate in turn.
"""

import functools
import math
from typing import Any

from kacflow.compiler.memory import Floats, Record, Words, load_lanes, offset, spread, store_lanes
from kacflow.compiler.primitives import LANES, Real, exp, log, log1p, multiply_add, sqrt, where
from kacflow.engine.kernels import sweep
from kacflow.laws.generator import Generator
from kacflow.laws.samplers import standard_gamma
from kacflow.laws.ziggurat import standard_normal

WALK, GLIDE, LEAP = range(3)
MOST_COMPONENTS = 64
_SOURCE, _GOAL, _LENGTH, _SPREAD, _N_CHOICES = range(0, 5 * LANES, LANES)


class Shape(Record):
    """A mixture of Student laws, by component."""

    n_components: int
    n_dims: int
    df: float
    cumulative_weights: Floats
    log_peaks: Floats  # of weight times density
    centres: Floats
    factors: Floats  # lower triangular
    inverse_factors: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: getattr(self, name) for name in self.field_types}
        return functools.partial(Shape, **fields), ()


def _normal(columns: Floats, results: Floats, rng: Generator, given: Any) -> None:
    results[0] = standard_normal(rng.word())


def _uniform(columns: Floats, results: Floats, rng: Generator, given: Any) -> None:
    results[0] = rng.next_uniform()


def _gamma(columns: Floats, results: Floats, rng: Generator, shape: Any) -> None:
    results[0] = standard_gamma(shape, rng.word(), rng.word())


fill_uniform = sweep(_uniform, 0, range(1))
_fill_normal, _fill_gamma = sweep(_normal, 0, range(1)), sweep(_gamma, 0, range(1))


def room_needed(n_dims: int) -> int:
    """Floats for `propose`, zero at first."""
    return LANES * (n_dims * (MOST_COMPONENTS + 3) + 2 * MOST_COMPONENTS + 3) + _N_CHOICES


def _row_times(matrix: Floats, row: int, n_dims: int, points: Floats) -> Real:
    total = spread(0.0)
    for j in range(row + 1):
        total = multiply_add(matrix[row * n_dims + j], load_lanes(points, j * LANES), total)
    return total


def _locate(shape: Shape, points: Floats, standard: Floats, terms: Floats, room: Floats) -> Real:
    """The mixture's log-density. Notes each component's standard coordinates and its term."""
    n, peak = shape.n_dims, spread(-math.inf)
    for k in range(shape.n_components):
        for j in range(n):
            store_lanes(room, j * LANES, load_lanes(points, j * LANES) - shape.centres[k * n + j])
        square = spread(0.0)
        for j in range(n):
            coordinate = _row_times(offset(shape.inverse_factors, k * n * n), j, n, room)
            store_lanes(standard, (k * n + j) * LANES, coordinate)
            square = multiply_add(coordinate, coordinate, square)
        term = shape.log_peaks[k] - 0.5 * (shape.df + n) * log1p(square * (1.0 / shape.df))
        store_lanes(terms, k * LANES, term)
        peak = where(term > peak, term, peak)
    if shape.n_components == 1:
        return peak
    total = spread(0.0)
    for k in range(shape.n_components):
        total += _share(terms, k, peak)
    return peak + log(total)


def _share(terms: Floats, k: int, log_total: Real) -> Real:
    relative = load_lanes(terms, k * LANES) - log_total
    return exp(where(relative > -700.0, relative, -700.0))


def _of_component(table: Floats, stride: int, chosen: Real, n_components: int) -> Real:
    value = load_lanes(table, 0)
    for k in range(1, n_components):
        value = where(chosen == float(k), load_lanes(table, k * stride), value)
    return value


def _parts(room: Floats, n_dims: int) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """After the choices: the terms, potentials that stay zero, two points, and standard ones."""
    terms = offset(room, _N_CHOICES)
    no_faults = offset(terms, MOST_COMPONENTS * LANES)
    moved = offset(no_faults, (n_dims + 3) * LANES)
    return terms, no_faults, moved, offset(moved, n_dims * LANES), offset(moved, 2 * n_dims * LANES)


def _by_weight(shape: Shape, uniform: Real) -> Real:
    chosen = spread(0.0)
    for k in range(shape.n_components - 1):
        chosen += where(uniform > shape.cumulative_weights[k], 1.0, 0.0)
    return chosen


def _land(shape: Shape, goal: Real, standard: Floats, points: Floats) -> None:
    """From the standard coordinates of the component `goal`."""
    n = shape.n_dims
    for k in range(shape.n_components):
        for j in range(n):
            value = _row_times(offset(shape.factors, k * n * n), j, n, standard)
            other = load_lanes(points, j * LANES)
            value = where(goal == float(k), value + shape.centres[k * n + j], other)
            store_lanes(points, j * LANES, value)


def log_density(shape: Shape, points: Floats, room: Floats) -> Real:
    terms, _, moved, _, standard = _parts(room, shape.n_dims)
    return _locate(shape, points, standard, terms, moved)


def draw_from(shape: Shape, points: Floats, streams: Words, room: Floats) -> None:
    n, half, choices = shape.n_dims, 0.5 * shape.df, room
    _, no_faults, _, noise, _ = _parts(room, n)
    fill_uniform(choices, no_faults, streams, _SPREAD, 0, 0.0)
    # The gamma sampler needs a shape of at least 1, from which a power of a uniform takes 1 away.
    _fill_gamma(offset(choices, _SPREAD), no_faults, streams, LANES, 0, half + 1.0)
    gamma = load_lanes(choices, _SPREAD) * exp(log(load_lanes(choices, _LENGTH)) / half)
    length = sqrt(half / gamma)
    _fill_normal(noise, no_faults, streams, n * LANES, 0, 0.0)
    for j in range(0, n * LANES, LANES):
        store_lanes(noise, j, length * load_lanes(noise, j))
    _land(shape, _by_weight(shape, load_lanes(choices, _GOAL)), noise, points)


def propose(
    shape: Shape,
    kind: int,
    step: float,
    points: Floats,
    proposed: Floats,
    streams: Words,
    room: Floats,
) -> Real:
    """Fill `proposed`, and return the log of the Hastings ratio."""
    n, n_components, choices = shape.n_dims, shape.n_components, room
    terms, no_faults, moved, noise, standard = _parts(room, n)
    fill_uniform(choices, no_faults, streams, _SPREAD, 0, 0.0)

    log_before = _locate(shape, points, standard, terms, moved)
    source, below = spread(0.0), spread(0.0)
    for k in range(n_components - 1):
        below += _share(terms, k, log_before)
        source += where(load_lanes(choices, _SOURCE) > below, 1.0, 0.0)
    goal = _by_weight(shape, load_lanes(choices, _GOAL)) if kind == LEAP else source
    log_share = _of_component(terms, LANES, source, n_components) - log_before
    square = spread(0.0)
    for j in range(0, n * LANES, LANES):
        coordinate = _of_component(offset(standard, j), n * LANES, source, n_components)
        store_lanes(moved, j, coordinate)
        square = multiply_add(coordinate, coordinate, square)

    # Steps of many lengths suit targets whose scale varies from place to place.
    length, kept = step * exp(2.0 * load_lanes(choices, _LENGTH) - 1.0), spread(1.0)
    if kind != WALK:
        length = where(length < 1.0, length, 1.0)
        kept = sqrt(1.0 - length * length)
        # A Student law is a normal one with a random variance, drawn here given the point.
        _fill_gamma(offset(choices, _SPREAD), no_faults, streams, LANES, 0, 0.5 * (shape.df + n))
        length *= sqrt(0.5 * (shape.df + square) / load_lanes(choices, _SPREAD))
    _fill_normal(noise, no_faults, streams, n * LANES, 0, 0.0)
    for j in range(0, n * LANES, LANES):
        store_lanes(moved, j, kept * load_lanes(moved, j) + length * load_lanes(noise, j))
    _land(shape, goal, moved, proposed)

    if kind == WALK and n_components == 1:
        return spread(0.0)
    log_after = _locate(shape, proposed, standard, terms, moved)
    if kind == WALK:
        return _of_component(terms, LANES, source, n_components) - log_after - log_share
    return log_before - log_after
