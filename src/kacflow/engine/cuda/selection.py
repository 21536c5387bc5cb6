"""Systematic and stratified selection, on the CPU's line of whole numbers: see `engine.selection`.

Sums of whole numbers are exact in any order, so blocks that never meet agree on every position.
"""

import math

from kacflow.compiler.cuda.primitives import THREADS, block_index, thread_index
from kacflow.compiler.memory import Floats, local_words, offset
from kacflow.engine.cuda.collectives import running_total, whole_totals
from kacflow.engine.cuda.population import ITEMS, Member, own_member, own_tiles, tile_sums
from kacflow.engine.population import (
    BLOCK,
    FINISHED,
    PEAK,
    RUNNING,
    STRATIFIED,
    STRIDE,
    TOTAL,
    block_size,
)
from kacflow.engine.selection import FRACTION, children_before, comb_key, keep_key
from kacflow.engine.weighing import relative_weight
from kacflow.laws.streams import keyed_uniform


def length_of(weight: float, scale: float) -> int:
    """Positive for any positive weight, so that a stretch of the line always has an owner."""
    return int(weight * scale) + 1 if weight > 0 else 0


def _position(before: int, whole: int, start: int, end: int) -> int:
    """What rounding left over, or took too much, goes to the last positive weight."""
    return end if before == whole else min(start + before, end)


def share_of(member: Member, block: int) -> float:
    """From a tile's relative weights to shares of the whole."""
    return math.exp(tile_sums(member, PEAK)[block] - member.peak) / member.total


def _scale(member: Member, block: int) -> float:
    """And to lengths."""
    return share_of(member, block) * (member.n << FRACTION)


def _tile_length(member: Member, block: int) -> int:
    return length_of(tile_sums(member, TOTAL)[block] * _scale(member, block), 1.0)


def select(first: Member) -> int:
    """Each block combs a run of tiles. It finds for itself where they start, to save a launch."""
    member = own_member(first)
    if member.status == FINISHED:
        combs = member.n_picked > 0
    else:
        combs = member.status == RUNNING and member.was_selected > 0 and member.scheme <= STRATIFIED
    if not combs:
        return 0
    begin, stop = own_tiles(member)
    before, whole, line = 0, 0, member.n << FRACTION
    for block in range(thread_index(), member.n_blocks, THREADS):
        length = _tile_length(member, block)
        before, whole = before + (length if block < begin else 0), whole + length
    before, whole = whole_totals(before, whole)
    for block in range(begin, stop):
        start = _position(before, whole, 0, line)
        before += _tile_length(member, block)
        _comb(member, block, start, _position(before, whole, 0, line))
    close_line(member)
    return 0


def note_children(member: Member, particle: int, child: int, following: int) -> None:
    member.first_child[particle] = child
    for tile in range((child + BLOCK - 1) // BLOCK, (following + BLOCK - 1) // BLOCK):
        member.first_parent[tile] = particle


def close_line(member: Member) -> None:
    if block_index() == 0 and thread_index() == 0:
        member.first_child[member.n] = member.n
        member.first_parent[member.n_blocks] = member.n - 1


def _comb(member: Member, block: int, start: int, end: int) -> None:
    """Here a thread has neighbouring particles."""
    count, own = block_size(member, block), ITEMS * thread_index()
    log_weights = offset(member.log_weights, block * BLOCK + own)
    peak, scale, key = tile_sums(member, PEAK)[block], _scale(member, block), comb_key(member)
    lengths, total = local_words(ITEMS), 0
    for item in range(ITEMS):
        weight = relative_weight(log_weights[item] - peak) if own + item < count else 0.0
        lengths[item] = length_of(weight, scale)
        total += lengths[item]
    before, whole = running_total(total)
    child = children_before(member, key, _position(before, whole, start, end))
    for item in range(ITEMS):
        before += lengths[item]
        following = children_before(member, key, _position(before, whole, start, end))
        if own + item < count:
            note_children(member, block * BLOCK + own + item, child, following)
        child = following


def parent_of(member: Member, block: int, child: int) -> int:
    """Of the particles whose first child is no later than this one, the last."""
    low, first_child = member.first_parent[block], member.first_child
    size = member.first_parent[block + 1] - low + 1
    while size > 1:
        half = size >> 1
        low += half if first_child[low + half] <= child else 0
        size -= half
    return low  # type: ignore[no-any-return]


def fields_of(member: Member, tiles: int, particle: int) -> Floats:
    """In the set of tiles that starts there. They lie `STRIDE` apart."""
    return offset(member.tiles, tiles + particle // BLOCK * member.tile_size + particle % BLOCK)


def pick(first: Member) -> int:
    """After the last row and one more `select`: the fields of evenly spaced children."""
    member = own_member(first)
    shift = int(keyed_uniform(keep_key(member), 0) * member.n)
    for i in range(thread_index(), member.n_picked if member.status == FINISHED else 0, THREADS):
        child = (i * member.n + shift) // member.n_picked
        fields = fields_of(member, member.current, parent_of(member, child // BLOCK, child))
        for field in range(member.n_fields):
            member.picked[i * member.n_fields + field] = fields[field * STRIDE]
    return 0
