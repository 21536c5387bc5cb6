"""The fused kernel, and the only one with a model in it: inherit, move, weigh and sum one tile.

Thread t has the particles t, t + THREADS, ..., so that a warp reads neighbouring numbers.
"""

import math

from kacflow.compiler.cuda.primitives import (
    THREADS,
    barrier,
    block_index,
    fetch_ahead,
    thread_index,
)
from kacflow.compiler.memory import Floats, call_address, local_floats, local_words, offset
from kacflow.compiler.primitives import LANES, where
from kacflow.engine.cuda.collectives import corrected, larger, largest, own_room, totals, weighted
from kacflow.engine.cuda.population import (
    AFTER,
    BEFORE,
    EARLIER_TOTAL,
    ITEMS,
    Member,
    moment_row,
    own_member,
    tile_sums,
)
from kacflow.engine.cuda.selection import fields_of, parent_of
from kacflow.engine.population import (
    BLOCK,
    FAULT,
    PEAK,
    RUNNING,
    SQUARE,
    STRIDE,
    TOTAL,
    block_size,
    tile_start,
)
from kacflow.engine.weighing import relative_weight
from kacflow.laws.streams import BLOCK_WORDS, STREAM_WORDS, keyed_word

_MOST_FETCHED = 64  # fields; any beyond are likely a path, of which a step reads little


def advance(first: Member) -> int:
    member, block, thread = own_member(first), block_index(), thread_index()
    if member.status != RUNNING:
        return 0
    count, tile = block_size(member, block), offset(member.tiles, tile_start(member, block))
    log_weights = offset(member.log_weights, block * BLOCK)
    if member.was_selected:
        _inherit(member, block, count, tile)
    elif member.n_steps == 0:
        for place in range(thread, member.tile_size, THREADS):
            tile[place] = 0.0
        barrier()
    else:
        # All reads start now, so that a thread waits for memory only once.
        fetch_ahead(offset(log_weights, ITEMS * thread))
        for field in range(min(member.n_fields, _MOST_FETCHED)):
            fetch_ahead(offset(tile, field * STRIDE + ITEMS * thread))
    potentials = own_room()
    _move(member, block, count, tile, potentials)

    is_even, shift = member.was_selected or member.n_steps == 0, member.log_total
    logs, before, after = local_floats(ITEMS), local_floats(ITEMS), local_floats(ITEMS)
    for item in range(ITEMS):
        logs[item] = 0.0 if is_even else log_weights[item * THREADS + thread]
    peak = -math.inf
    for item in range(ITEMS):
        i = item * THREADS + thread
        before[item] = relative_weight(where(i < count, logs[item] - shift, -math.inf))
        log_weights[i] = logs[item] = where(
            i < count, logs[item] - shift + potentials[i], -math.inf
        )
        peak = larger(logs[item], peak)
    peak = largest(peak, 0.0)[0]
    earlier, total, square = 0.0, 0.0, 0.0
    for item in range(ITEMS):
        after[item] = relative_weight(logs[item] - peak)
        earlier, total = earlier + before[item], total + after[item]
        square += after[item] * after[item]
    earlier, total, square, _ = totals(earlier, total, square, 0.0)
    if thread == 0:
        tile_sums(member, PEAK)[block], tile_sums(member, TOTAL)[block] = peak, total
        tile_sums(member, SQUARE)[block], tile_sums(member, EARLIER_TOTAL)[block] = square, earlier
    for column in range(member.n_columns):
        _moments(
            member, block, column, offset(tile, column * STRIDE), before, after, earlier, total
        )
    if member.keeps_history:
        _record(member, block, count, tile)
    return 0


def _inherit(member: Member, block: int, count: int, tile: Floats) -> None:
    parents = member.n_blocks * member.tile_size - member.current
    for i in range(thread_index(), count, THREADS):
        parent = parent_of(member, block, block * BLOCK + i)
        source = fields_of(member, parents, parent)
        for field in range(member.n_fields):
            tile[field * STRIDE + i] = source[field * STRIDE]
        if member.keeps_history:
            member.trace.history_parents[member.row * member.n + block * BLOCK + i] = parent


def _move(member: Member, block: int, count: int, tile: Floats, potentials: Floats) -> None:
    """Call the model's kernel on one particle at a time, as a block of one with its number.

    With `apart` around this, LLVM would hoist costly calls out of branches that are never taken.
    """
    # Seeding a generator afresh at each step costs less than fetching and storing it.
    streams, i = local_words(BLOCK_WORDS), thread_index()
    counter = STREAM_WORDS * ((member.n_steps * member.n_blocks + block) * THREADS + i)
    for word in range(STREAM_WORDS):
        streams[word * LANES] = keyed_word(member.stream_key, counter + word)
    potential = local_floats(1)
    while i < count:
        potential[0] = 0.0
        own, number = offset(tile, i), block * BLOCK + i
        failed = call_address(0, member.inputs, member.row, number, own, potential, streams, 1)
        potentials[i] = where(failed != 0, FAULT, potential[0])
        i += THREADS


def _moments(
    member: Member,
    block: int,
    column: int,
    values: Floats,
    before: Floats,
    after: Floats,
    earlier: float,
    total: float,
) -> None:
    """In two passes, so that no digits cancel. Places beyond the last particle have no weight."""
    own, thread, old, new = local_floats(ITEMS), thread_index(), 0.0, 0.0
    for item in range(ITEMS):
        own[item] = values[item * THREADS + thread]
        old, new = old + weighted(before[item], own[item]), new + weighted(after[item], own[item])
    old, new, _, _ = totals(old, new, 0.0, 0.0)
    old, new = old / earlier, new / total
    old_first, old_second = _deviations(own, before, old)
    new_first, new_second = _deviations(own, after, new)
    sums = totals(old_first, old_second, new_first, new_second)
    if thread == 0:
        _note(member, block, moment_row(column, BEFORE), corrected(old, sums[0], sums[1], earlier))
        _note(member, block, moment_row(column, AFTER), corrected(new, sums[2], sums[3], total))


def _deviations(values: Floats, weights: Floats, centre: float) -> tuple[float, float]:
    first, second = 0.0, 0.0
    for item in range(ITEMS):
        gap = where(weights[item] > 0.0, values[item] - centre, 0.0)
        first, second = first + weights[item] * gap, second + weights[item] * gap * gap
    return first, second


def _note(member: Member, block: int, row: int, moments: tuple[float, float]) -> None:
    tile_sums(member, row)[block], tile_sums(member, row + 1)[block] = moments


def _record(member: Member, block: int, count: int, tile: Floats) -> None:
    n, trace = member.n, member.trace
    for i in range(thread_index(), count, THREADS):
        particle = block * BLOCK + i
        for column in range(member.n_columns):
            row = member.row * member.n_columns + column
            trace.history[row * n + particle] = tile[column * STRIDE + i]
        trace.history_log_weights[member.row * n + particle] = member.log_weights[particle]
