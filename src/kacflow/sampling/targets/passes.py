"""The SMC sampler's passes over all of its records, other than those that need the target.

Each is written for a vector of chains. The CPU loops over the vectors, and a GPU gives every chain
a thread. A pass leaves a few `results` for each chain, by row and chain, which are then reduced.
"""

import math

from kacflow.compiler.cuda.primitives import THREADS, block_index, thread_index
from kacflow.compiler.memory import Floats, Record, load_lanes, offset, spread, store_lanes
from kacflow.compiler.primitives import LANES, each_lane, log, where
from kacflow.engine.weighing import relative_weight
from kacflow.laws.streams import keyed_uniform, keyed_word
from kacflow.laws.ziggurat import standard_normal
from kacflow.sampling.targets.bridge import bridge_terms
from kacflow.sampling.targets.coordinates import (
    Coordinates,
    drawn_in,
    find_values,
    level_of,
    stretched,
)
from kacflow.sampling.targets.space import release
from kacflow.sampling.targets.walk import state_size

EXTREMES, RELEASE, REMAP, WEIGH, PICK, BRIDGE, VALUES = range(7)
_TOO_LIGHT = 1e-150  # to be squared


class Pass(Record):
    task: int
    n_items: int  # chains, or points to pick
    key: int  # of its random numbers

    records: Floats
    n_records: int
    n_dims: int
    width: int
    meaning: Coordinates
    new_meaning: Coordinates

    first_column: int
    stop_column: int
    peak: float  # of the tempered scores
    step: float  # in temperature
    n_powers: int
    guess: float  # of the log-evidence
    ratios: Floats  # see `Walk`

    n_sources: int  # the chains, or the children, to pick from
    follows_parents: int
    parents: Floats
    picked: Floats  # states, by vector

    results: Floats
    selector: Floats  # its table


def _column(job: Pass, first: int, record: int, column: int) -> Floats:
    return offset(job.records, (record * state_size(job.n_dims) + column) * job.width + first)


def _extremes(job: Pass, first: int) -> None:
    """For each column, the largest value and the negative of the least."""
    for column in range(job.first_column, job.stop_column):
        high = low = load_lanes(_column(job, first, 0, column), 0)
        for record in range(1, job.n_records):
            value = load_lanes(_column(job, first, record, column), 0)
            high, low = where(value > high, value, high), where(value < low, value, low)
        place = 2 * (column - job.first_column) * job.width + first
        store_lanes(job.results, place, high)
        store_lanes(job.results, place + job.width, 0.0 - low)


def _noise(lane: int, values: Floats, key: int, counter: int, is_normal: bool) -> None:
    if is_normal:
        values[lane] = standard_normal(keyed_word(key, counter + lane))
    else:
        values[lane] = keyed_uniform(key, counter + lane) - 0.5


def _release(job: Pass, first: int) -> None:
    """From values to free coordinates, as `Space.free` does."""
    space = job.meaning
    for record in range(job.n_records):
        for j in range(job.n_dims):
            place, low, high = _column(job, first, record, j), space.low[j], space.high[j]
            value = load_lanes(place, 0)
            if low == high or space.is_whole[j]:
                counter = (record * job.n_dims + j) * job.width + first
                each_lane(_noise, place, job.key, counter, low == high)
                value += load_lanes(place, 0)
            if low != high:
                store_lanes(place, 0, release(value, low, high))


def _remap(job: Pass, first: int) -> None:
    """Give the same points other coordinates, and their settled scores the new Jacobian."""
    old, new, n, width = job.meaning, job.new_meaning, job.n_dims, job.width
    for record in range(job.n_records):
        points = _column(job, first, record, 0)
        settled, level = load_lanes(points, n * width), level_of(old, points, width)
        for j in range(n):
            free, log_jacobian = stretched(old, j, load_lanes(points, j * width), level)
            store_lanes(points, j * width, free)
            settled -= log_jacobian
        level = level_of(new, points, width)
        for j in range(n):
            point = drawn_in(new, j, load_lanes(points, j * width), level)
            store_lanes(points, j * width, point)
            settled += stretched(new, j, point, level)[1]
        store_lanes(points, n * width, settled)


def _weigh(job: Pass, first: int) -> None:
    """Count the possible points, and sum their weights after one step, two, four and so on.

    The selector gets the log of the mean weight after one.
    """
    results, width = offset(job.results, first), job.width
    for row in range(1 + job.n_powers):
        store_lanes(results, row * width, 0.0)
    for record in range(job.n_records):
        tempered = load_lanes(_column(job, first, record, job.n_dims + 1), 0)
        store_lanes(results, 0, load_lanes(results, 0) + where(tempered > -math.inf, 1.0, 0.0))
        weight = relative_weight(job.step * (tempered - job.peak))
        for row in range(1, 1 + job.n_powers):
            store_lanes(results, row * width, load_lanes(results, row * width) + weight)
            weight *= where(weight > _TOO_LIGHT, weight, 0.0)
    store_lanes(job.selector, first, log(load_lanes(results, width) * (1.0 / job.n_records)))


def _weight_at(job: Pass, chain: int, record: int) -> float:
    tempered = _column(job, chain, record, job.n_dims + 1)[0]
    return relative_weight(job.step * (tempered - job.peak)) if job.step else 1.0


def _pick(lane: int, job: Pass, first: int) -> None:
    """A stratified draw of a chain, and of one of its records by weight. Notes which that was."""
    item = min(first + lane, job.n_items - 1)
    position = (item + keyed_uniform(job.key, item)) * (job.n_sources / job.n_items)
    source = min(int(position), job.n_sources - 1)
    chain = int(job.parents[source]) if job.follows_parents else source
    left, chosen = 0.0, 0
    for record in range(job.n_records):
        left += _weight_at(job, chain, record)
    left *= position - source
    for record in range(job.n_records):
        weight = _weight_at(job, chain, record)
        chosen = record if weight > 0 and left >= 0 else chosen
        left -= weight
    size = state_size(job.n_dims)
    for column in range(size):
        job.picked[first * size + column * LANES + lane] = _column(job, chain, chosen, column)[0]
    job.results[first + lane] = chain * job.n_records + chosen


def _bridge(job: Pass, first: int) -> None:
    """The chain's means of both terms and of the second's square, then the square of the first."""
    terms, others, squares, width = spread(0.0), spread(0.0), spread(0.0), job.width
    for record in range(job.n_records):
        ratios = offset(job.ratios, 2 * record * width + first)
        term, other = bridge_terms(load_lanes(ratios, 0), load_lanes(ratios, width), job.guess)
        terms, others, squares = terms + term, others + other, squares + other * other
    each, results = 1.0 / job.n_records, offset(job.results, first)
    terms *= each
    store_lanes(results, 0, terms)
    store_lanes(results, width, others * each)
    store_lanes(results, 2 * width, squares * each)
    store_lanes(results, 3 * width, terms * terms)
    store_lanes(job.selector, first, 0.0)
    store_lanes(job.selector, width + first, terms)


def _values(job: Pass, first: int) -> None:
    """From coordinates to values. The selector gets each chain's means."""
    width = job.width
    for record in range(job.n_records):
        points = _column(job, first, record, 0)
        find_values(job.meaning, points, width, points, width)
    store_lanes(job.selector, first, 0.0)
    for j in range(job.n_dims):
        total = spread(0.0)
        for record in range(job.n_records):
            total += load_lanes(_column(job, first, record, j), 0)
        store_lanes(job.selector, (1 + j) * width + first, total / float(job.n_records))


def _visit(job: Pass, first: int) -> None:
    if job.task == EXTREMES:
        _extremes(job, first)
    elif job.task == RELEASE:
        _release(job, first)
    elif job.task == REMAP:
        _remap(job, first)
    elif job.task == WEIGH:
        _weigh(job, first)
    elif job.task == PICK:
        each_lane(_pick, job, first)
    elif job.task == BRIDGE:
        _bridge(job, first)
    else:
        _values(job, first)


def visit_all(job: Pass) -> int:
    for first in range(0, job.n_items, LANES):
        _visit(job, first)
    return 0


def visit_own(job: Pass) -> int:
    """On a GPU."""
    first = (block_index() * THREADS + thread_index()) & -LANES
    if first < job.n_items:
        _visit(job, first)
    return 0
