"""The compiled sweeps. They are the same for every model, and call its flow kernel by address.

Each lane is an independent run of the whole ladder of chains. A level's history has an entry
for each sweep: a state, its log-potential, and the log of the sum of the potentials so far.
"""

import math

from kacflow.compiler.memory import Floats, Record, Words, call_address, local_words, offset
from kacflow.compiler.primitives import LANES
from kacflow.engine.population import FAULT, STRIDE, WEIGHS, Population
from kacflow.engine.weighing import fill
from kacflow.laws.special import log_add
from kacflow.laws.streams import keyed_uniform
from kacflow.sampling.flows.kernel import MOVES

IMCMC, SEQUENTIAL, JUMP_BY_SELECTION, JUMP_BY_METROPOLIS = range(4)
NEVER = 2**62
_PICK, _ACCEPT, _JUMP, _N_USES = range(4)  # of a uniform number
_MOVED = -1


class Ladder(Record):
    method: int
    n_levels: int
    n_columns: int
    n_sweeps: int  # done
    capacity: int  # in sweeps
    jump_probabilities: Floats  # by level
    key: int

    kernel: int
    inputs: int
    population: Population  # only tells the kernel its step and its task
    tile: Floats
    potentials: Floats
    streams: Words
    level: int  # where a fault stopped the sweep

    # By level, lane and sweep.
    states: Floats
    log_potentials: Floats
    log_totals: Floats
    held: Words  # in sequential sweeps the entries are proposals, and this is the one accepted
    # By level and lane: the first sweep with an entry. It follows the first positive potential
    # of the level below, so there is a row more than there are levels.
    began: Words


def _history(ladder: Ladder, level: int, lane: int) -> int:
    """Where a chain's entries start."""
    return (level * LANES + lane) * ladder.capacity


def _uniform(ladder: Ladder, lane: int, use: int) -> float:
    visit = (ladder.n_sweeps * ladder.n_levels + ladder.level) * LANES + lane
    return keyed_uniform(ladder.key, visit * _N_USES + use)  # type: ignore[no-any-return]


def _pick_evenly(ladder: Ladder, lane: int, first: int) -> int:
    """An entry of the level below, from sweep `first` to this one."""
    sweep = first + int(_uniform(ladder, lane, _PICK) * (ladder.n_sweeps + 1 - first))
    return _history(ladder, ladder.level - 1, lane) + min(sweep, ladder.n_sweeps)


def _pick_by_potential(ladder: Ladder, lane: int) -> int:
    """The first entry of the level below at which the total reaches a uniform share of it all."""
    entry, size = _history(ladder, ladder.level - 1, lane), ladder.n_sweeps + 1
    goal = ladder.log_totals[entry + size - 1] + math.log(_uniform(ladder, lane, _PICK))
    while size > 1:
        half = size >> 1
        entry += half * (ladder.log_totals[entry + half - 1] < goal)
        size -= half
    return entry


def _began(ladder: Ladder, level: int, lane: int) -> int:
    return ladder.began[level * LANES + lane]  # type: ignore[no-any-return]


def _parent(ladder: Ladder, lane: int) -> int:
    """The entry that the transition moves."""
    level, sweep = ladder.level, ladder.n_sweeps
    began = _began(ladder, level, lane)
    if sweep < began:  # nothing below has weight yet, but the lane needs some state
        return _history(ladder, level - 1, lane) + sweep
    if ladder.method == SEQUENTIAL:
        return _history(ladder, level - 1, lane) + ladder.held[_pick_evenly(ladder, lane, began)]  # type: ignore[no-any-return]
    if ladder.method == IMCMC or sweep == began:
        return _pick_by_potential(ladder, lane)
    return _history(ladder, level, lane) + sweep - 1


def _load(ladder: Ladder, lane: int, entry: int) -> None:
    state = offset(ladder.states, entry * ladder.n_columns)
    for column in range(ladder.n_columns):
        ladder.tile[column * STRIDE + lane] = state[column]


def _call(ladder: Ladder, request: int, step: int) -> bool:
    """Run the model on the tile. Returns whether all the chains that have begun are sound."""
    ladder.population.requests[0], ladder.population.n_steps = request, step
    potentials = ladder.potentials
    fill(potentials, LANES, 0.0)
    if call_address(
        ladder.kernel, ladder.inputs, 0, 0, ladder.tile, potentials, ladder.streams, LANES
    ):
        fill(potentials, LANES, FAULT)
    sound = True
    for lane in range(LANES):
        if ladder.n_sweeps < _began(ladder, ladder.level, lane):
            potentials[lane] = -math.inf
        sound &= potentials[lane] < FAULT
    return sound


def _jump(ladder: Ladder, lane: int, parent: int) -> int:
    """The entry that a nonlinear chain takes in place of its move, if it takes one.

    For a Metropolis jump, `potentials` holds the level below's potential of the present state.
    """
    level = ladder.level
    moves = _uniform(ladder, lane, _JUMP) >= ladder.jump_probabilities[level]
    if moves or ladder.n_sweeps <= _began(ladder, level, lane):
        return _MOVED
    if ladder.method == JUMP_BY_SELECTION:
        return _pick_by_potential(ladder, lane)
    proposed = _pick_evenly(ladder, lane, _began(ladder, level - 1, lane))
    log_ratio = ladder.log_potentials[proposed] - ladder.potentials[lane]
    return proposed if math.log(_uniform(ladder, lane, _ACCEPT)) < log_ratio else parent


def _visit(ladder: Ladder) -> bool:
    """Leave the level's new states in the tile, with their potentials."""
    level, entries = ladder.level, local_words(LANES)
    for lane in range(LANES if level else 0):
        entries[lane] = _parent(ladder, lane)
        _load(ladder, lane, entries[lane])
    if level == 0 or ladder.method <= SEQUENTIAL:
        return _call(ladder, MOVES | WEIGHS, level)
    if ladder.method == JUMP_BY_METROPOLIS and not _call(ladder, WEIGHS, level - 1):
        return False
    for lane in range(LANES):
        entries[lane] = _jump(ladder, lane, entries[lane])
    if not _call(ladder, MOVES, level):
        return False
    for lane in range(LANES):
        if entries[lane] != _MOVED:
            _load(ladder, lane, entries[lane])
    return _call(ladder, WEIGHS, level)


def _record(ladder: Ladder, lane: int) -> None:
    level, sweep, log_potential = ladder.level, ladder.n_sweeps, ladder.potentials[lane]
    first = _history(ladder, level, lane)
    entry = first + sweep
    for column in range(ladder.n_columns):
        ladder.states[entry * ladder.n_columns + column] = ladder.tile[column * STRIDE + lane]
    ladder.log_potentials[entry] = ladder.log_totals[entry] = log_potential
    ladder.held[entry] = sweep
    if sweep > _began(ladder, level + 1, lane):
        ladder.log_totals[entry] = log_add(ladder.log_totals[entry - 1], log_potential)
        if ladder.method == SEQUENTIAL:
            before = ladder.held[entry - 1]
            log_ratio = log_potential - ladder.log_potentials[first + before]
            if not math.log(_uniform(ladder, lane, _ACCEPT)) < log_ratio:
                ladder.held[entry] = before
    elif log_potential > -math.inf:
        ladder.began[(level + 1) * LANES + lane] = sweep


def advance(ladder: Ladder, last: int) -> int:
    """Sweep until `last` sweeps are done. Returns 1 if the model failed."""
    while ladder.n_sweeps < last:
        for level in range(ladder.n_levels):
            ladder.level = level
            if not _visit(ladder):
                return 1
            for lane in range(LANES):
                _record(ladder, lane)
        ladder.n_sweeps += 1
    return 0
