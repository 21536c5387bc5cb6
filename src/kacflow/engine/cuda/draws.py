"""Residual, multinomial and McKean selection: see `engine.selection`.

The particles keep some children, and lie on a line of whole numbers by their chances of the rest.
A thread for each of those draws a point on the line. Counts are the same in any order.
"""

import math

from kacflow.compiler.cuda.primitives import (
    THREADS,
    add_atomically,
    block_count,
    block_index,
    thread_index,
)
from kacflow.compiler.memory import Words, local_words, offset
from kacflow.engine.cuda.collectives import running_total, whole_totals
from kacflow.engine.cuda.population import ITEMS, Member, own_member, own_tiles, tile_sums
from kacflow.engine.cuda.selection import close_line, length_of, note_children, share_of
from kacflow.engine.population import BLOCK, PEAK, RUNNING, STRATIFIED, block_size
from kacflow.engine.selection import FRACTION, chance, draw_key, keep_key, kept_children
from kacflow.engine.weighing import relative_weight
from kacflow.laws.streams import keyed_uniform


def _draws(member: Member) -> bool:
    return member.status == RUNNING and member.was_selected > 0 and member.scheme > STRATIFIED


def keep(first: Member) -> int:
    member = own_member(first)
    begin, stop = own_tiles(member)
    for block in range(begin, stop if _draws(member) else begin):
        _keep_tile(member, block)
    return 0


def _keep_tile(member: Member, block: int) -> None:
    count, start = block_size(member, block), block * BLOCK + ITEMS * thread_index()
    peak, scale = tile_sums(member, PEAK)[block], share_of(member, block) * member.n
    acceptance, key = math.exp(peak - member.peak), keep_key(member)
    ends, length, n_kept = local_words(ITEMS), 0, 0
    for item in range(ITEMS):
        particle, weight = start + item, 0.0
        if particle < block * BLOCK + count:
            weight = relative_weight(member.log_weights[particle] - peak)
        kept = kept_children(member, key, particle, weight * scale, weight * acceptance)
        length += length_of(chance(member, weight * scale, kept), 1 << FRACTION)
        member.n_children[particle], ends[item], n_kept = kept, length, n_kept + kept
    before, whole = running_total(length)
    for item in range(ITEMS):
        member.line_ends[start + item] = before + ends[item]
    n_kept = whole_totals(n_kept, 0)[0]
    if thread_index() == 0:
        member.block_start[block], member.block_kept[block] = whole, n_kept


def plan_draws(first: Member) -> int:
    """One block turns the tiles' lengths into their ends on the line."""
    member = own_member(first)
    if not _draws(member):
        return 0
    begin = thread_index() * member.n_blocks // THREADS
    stop = (thread_index() + 1) * member.n_blocks // THREADS
    length, n_kept = 0, 0
    for block in range(begin, stop):
        length, n_kept = length + member.block_start[block], n_kept + member.block_kept[block]
    end, left = running_total(length)[0], member.n - whole_totals(n_kept, 0)[0]
    for block in range(begin, stop):
        end += member.block_start[block]
        member.block_start[block] = end
    if thread_index() == 0:
        member.n_drawn = left
        member.selection_noise += left / member.n**2
    return 0


def _owner(ends: Words, size: int, point: int) -> int:
    """The first stretch that ends beyond the point."""
    low = 0
    while size > 1:
        half = size >> 1
        low += half if ends[low + half - 1] <= point else 0
        size -= half
    return low


def draw(first: Member) -> int:
    member = own_member(first)
    if not _draws(member):
        return 0
    key, line = draw_key(member), member.block_start[member.n_blocks - 1]
    for j in range(
        block_index() * THREADS + thread_index(), member.n_drawn, block_count() * THREADS
    ):
        point = min(int(keyed_uniform(key, j) * line), line - 1)
        block = _owner(member.block_start, member.n_blocks, point)
        point -= member.block_start[block - 1] if block else 0
        particle = block * BLOCK + _owner(offset(member.line_ends, block * BLOCK), BLOCK, point)
        add_atomically(offset(member.n_children, particle), 1)
        add_atomically(offset(member.block_kept, block), 1)
    return 0


def place_children(first: Member) -> int:
    member = own_member(first)
    if not _draws(member):
        return 0
    (begin, stop), before = own_tiles(member), 0
    for block in range(thread_index(), begin, THREADS):
        before += member.block_kept[block]
    before = whole_totals(before, 0)[0]
    for block in range(begin, stop):
        start, own = block * BLOCK + ITEMS * thread_index(), 0
        for particle in range(start, start + ITEMS):
            own += member.n_children[particle]
        child, whole = running_total(own)
        child, before = child + before, before + whole
        for particle in range(start, min(start + ITEMS, member.n)):
            following = child + member.n_children[particle]
            note_children(member, particle, child, following)
            child = following
    close_line(member)
    return 0
