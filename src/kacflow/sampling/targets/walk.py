"""Metropolis-Hastings chains as a kernel. It is the same for every target, and on a GPU.

A *state* is the free coordinates, then the settled and the tempered score. The chains' present
states lie by vector of chains, and their *records* by record, column and chain.
"""

import math

from kacflow.compiler.memory import (
    Floats,
    Record,
    Words,
    call_address,
    lane_max,
    load_lanes,
    offset,
    spread,
    store_lanes,
)
from kacflow.compiler.primitives import LANES, Mask, Real, log, where
from kacflow.engine.population import BLOCK, FAULT, STRIDE
from kacflow.sampling.targets.coordinates import Coordinates, find_values
from kacflow.sampling.targets.kernel import DRAW, N_SCORES, PROPOSE, RATIO, SCORE, SETTLED, TEMPERED
from kacflow.sampling.targets.moves import (
    GLIDE,
    LEAP,
    WALK,
    Shape,
    draw_from,
    fill_uniform,
    log_density,
    propose,
    room_needed,
)

# What the chains are asked to do for each record.
DRAWS = 0  # fill it with a point from the prior, in place of free coordinates
SCORES = 1  # go to its point, and fill in the scores
CROSSES = 2  # note the log-ratio of target to shape, there and at a draw from the shape
MOVES = 3  # make `thinning` moves, and fill it in
N_KINDS, CYCLE = 3, 4  # the default moves go walk, glide, leap, glide
LANE_NUMBERS = 0  # where `workspace` starts; the proposal and its room follow
_UNIFORMS, _PROPOSED = LANES, 2 * LANES


class Walk(Record):
    target: int  # the address of its kernel, and of that kernel's inputs
    target_inputs: int
    proposes: int  # the target has a proposal of its own
    n_dims: int
    n_chains: int
    width: int  # the chains, up to whole vectors
    meaning: Coordinates

    request: int
    temperature: float
    first_shape: Shape
    second_shape: Shape  # for the chains from `split` on
    split: int
    walk_step: float
    glide_step: float
    only_walks: int
    forgives: int  # a point at which the target fails has zero density

    n_moves: int  # in this batch of rows
    moves_per_row: int
    moves_before: int
    thinning: int
    records: Floats
    record_width: int
    ratios: Floats  # by record, side of the bridge and chain
    tallies: Floats  # the accepted moves, by kind and chain

    states: Floats
    trials: Floats  # a tile for each block, on which the target's kernel works
    workspace: Floats


def state_size(n_dims: int) -> int:
    return n_dims + 2


def workspace_size(n_dims: int) -> int:
    return _PROPOSED + n_dims * LANES + room_needed(n_dims)


def heated(settled: Real, tempered: Real, temperature: float) -> Real:
    """The log-density. At zero, the tempered score counts for nothing even if it is -inf."""
    return settled + temperature * tempered if temperature else settled


def _ask(walk: Walk, job: int, trial: Floats, faults: Floats, streams: Words, live: Mask) -> bool:
    """Run the target's kernel, and say whether all went well."""
    if call_address(walk.target, walk.target_inputs, job, 0, trial, faults, streams, LANES):
        store_lanes(faults, 0, FAULT)
    store_lanes(faults, 0, where(live, load_lanes(faults, 0), 0.0))
    return lane_max(load_lanes(faults, 0)) < FAULT


def _copy(source: Floats, step: int, goal: Floats, goal_step: int, n_dims: int) -> None:
    for j in range(n_dims):
        store_lanes(goal, j * goal_step, load_lanes(source, j * step))


def _record(walk: Walk, first: int, number: int) -> Floats:
    return offset(walk.records, number * state_size(walk.n_dims) * walk.record_width + first)


def kind_of(walk: Walk, move: int) -> int:
    phase = (walk.moves_before + move) % CYCLE
    if phase == 0 or walk.only_walks or walk.proposes:
        return WALK
    return LEAP if phase == 2 else GLIDE


def _cross(walk: Walk, first: int, number: int, proposed: Floats, streams: Words) -> None:
    """Note both log-ratios but for the target's density at the draw, which is left proposed."""
    n, width, record = walk.n_dims, walk.record_width, _record(walk, first, number)
    ratios, room = offset(walk.ratios, 2 * number * width + first), offset(proposed, n * LANES)
    settled, tempered = load_lanes(record, n * width), load_lanes(record, (n + 1) * width)
    log_target = heated(settled, tempered, walk.temperature)
    _copy(record, width, proposed, LANES, n)
    for side in range(2):
        if side:
            draw_from(walk.first_shape, proposed, streams, room)
            log_target = spread(0.0)
        store_lanes(
            ratios, side * width, log_target - log_density(walk.first_shape, proposed, room)
        )


def _move(
    walk: Walk, first: int, move: int, trial: Floats, faults: Floats, streams: Words, work: Floats
) -> bool:
    """Find a point for each of the vector of chains from `first` on, score it, and use it."""
    n, request, kind, ratio = walk.n_dims, walk.request, kind_of(walk, move), spread(0.0)
    state, proposed = offset(walk.states, first * state_size(n)), offset(work, _PROPOSED)
    live = load_lanes(work, LANE_NUMBERS) < float(walk.n_chains - first)
    is_own = walk.proposes and request == MOVES
    if request == DRAWS:
        sound = _ask(walk, DRAW, trial, faults, streams, live)
        _copy(trial, STRIDE, state, LANES, n)
        return sound
    if request == SCORES:
        _copy(_record(walk, first, move), walk.record_width, proposed, LANES, n)
    elif request == CROSSES:
        _cross(walk, first, move, proposed, streams)
    elif is_own:
        _copy(state, LANES, trial, STRIDE, n)
        if not _ask(walk, PROPOSE, trial, faults, streams, live):
            return False
        _copy(trial, STRIDE, proposed, LANES, n)
        ratio = load_lanes(trial, (n + RATIO) * STRIDE)
    else:
        shape = walk.first_shape if first < walk.split else walk.second_shape
        step = walk.walk_step if kind == WALK else walk.glide_step
        ratio = propose(shape, kind, step, state, proposed, streams, offset(proposed, n * LANES))

    jacobian = spread(0.0) if is_own else find_values(walk.meaning, proposed, LANES, trial, STRIDE)
    possible = live & (ratio + jacobian > -math.inf)
    store_lanes(trial, (n + RATIO) * STRIDE, where(possible, 0.0, -math.inf))
    if not _ask(walk, SCORE, trial, faults, streams, live):
        if not walk.forgives:
            return False
        possible = possible & (load_lanes(faults, 0) < FAULT)
        store_lanes(faults, 0, 0.0)
    settled = where(possible, load_lanes(trial, (n + SETTLED) * STRIDE) + jacobian, -math.inf)
    tempered = where(possible, load_lanes(trial, (n + TEMPERED) * STRIDE), -math.inf)

    if request == CROSSES:
        place = (2 * move + 1) * walk.record_width + first
        _add(walk.ratios, place, heated(settled, tempered, walk.temperature))
        return True
    ratio += settled - load_lanes(state, n * LANES)
    ratio += walk.temperature * (tempered - load_lanes(state, (n + 1) * LANES))
    fill_uniform(offset(work, _UNIFORMS), faults, streams, LANES, 0, 0.0)
    accepted = log(load_lanes(work, _UNIFORMS)) < (ratio if request == MOVES else spread(1.0))
    for j in range(0, n * LANES, LANES):
        _replace(state, j, accepted, load_lanes(proposed, j))
    _replace(state, n * LANES, accepted, settled)
    _replace(state, (n + 1) * LANES, accepted, tempered)
    _add(walk.tallies, kind * walk.width + first, where(accepted, 1.0, 0.0))
    return True


def _add(values: Floats, index: int, more: Real) -> None:
    store_lanes(values, index, load_lanes(values, index) + more)


def _replace(values: Floats, index: int, condition: Mask, new: Real) -> None:
    store_lanes(values, index, where(condition, new, load_lanes(values, index)))


def advance_vector(
    walk: Walk, row: int, first: int, trial: Floats, faults: Floats, streams: Words, work: Floats
) -> bool:
    """A row's moves, for the vector of chains from `first` on. Says whether all went well."""
    size = state_size(walk.n_dims)
    for kind in range(N_KINDS if row == 0 else 0):
        store_lanes(walk.tallies, kind * walk.width + first, 0.0)
    for move in range(row * walk.moves_per_row, min((row + 1) * walk.moves_per_row, walk.n_moves)):
        if not _move(walk, first, move, trial, faults, streams, work):
            return False
        if (move + 1) % walk.thinning == 0 and walk.request != CROSSES:
            record = _record(walk, first, move // walk.thinning)
            _copy(offset(walk.states, first * size), LANES, record, walk.record_width, size)
    return True


def advance(
    walk: Walk, row: int, block: int, tile: Floats, potentials: Floats, streams: Words, size: int
) -> int:
    """For the CPU's engine. It stops at a fault, which leaves the point to blame in the trial."""
    trial = offset(walk.trials, block * (walk.n_dims + N_SCORES) * STRIDE)
    work = offset(walk.workspace, block * workspace_size(walk.n_dims))
    for lane in range(LANES):
        work[LANE_NUMBERS + lane] = lane
    for start in range(0, size, LANES):
        first, faults = block * BLOCK + start, offset(potentials, start)
        if not advance_vector(walk, row, first, trial, faults, streams, work):
            break
    return 0
