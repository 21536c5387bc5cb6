"""Exact weighted quantiles of the row that was just concluded: see `engine.quantiles`.

A histogram finds the bins that hold them, and the particles of those bins go on a list. Finer
histograms of the list then close in on each. Weights are whole numbers, so order does not matter.
"""

import math

from kacflow.compiler.cuda.primitives import (
    THREADS,
    add_atomically,
    barrier,
    block_count,
    block_index,
    thread_index,
)
from kacflow.compiler.memory import Words, offset
from kacflow.compiler.primitives import to_bits
from kacflow.engine.cuda.collectives import larger, largest, own_words, running_total, whole_totals
from kacflow.engine.cuda.population import BINS, Member, own_member
from kacflow.engine.cuda.selection import length_of
from kacflow.engine.population import BLOCK, STRIDE, block_size
from kacflow.engine.quantiles import Grid, bin_of, grid_of, unwrapped
from kacflow.engine.weighing import relative_weight

_ALL_MASS = 2.0**61
_LAST_RANK = 2**63 - 1
_BINS_A_THREAD = BINS // THREADS


def _masses(member: Member, column: int) -> Words:
    """By bin. The length of the column's list follows."""
    return offset(member.bin_masses, column * (BINS + 1))


def _own_part(member: Member) -> tuple[int, int, int]:
    """This block's column, its first tile, and the step to its next."""
    n_parts = block_count() // member.n_columns
    column, part = divmod(block_index(), n_parts)
    return column, part, n_parts


def _value(member: Member, column: int, block: int, i: int, grid: Grid) -> float:
    place = member.concluded_tiles + block * member.tile_size + column * STRIDE + i
    return unwrapped(member.tiles[place], grid)


def _mass(member: Member, particle: int) -> int:
    weight = relative_weight(member.log_weights[particle] - member.peak)
    return length_of(weight, _ALL_MASS / member.total)


def _emptied_bins() -> Words:
    bins = own_words()
    for i in range(thread_index(), BINS, THREADS):
        bins[i] = 0
    barrier()
    return bins


def _find_bin(masses: Words, target: int) -> tuple[int, int]:
    """Where the running mass reaches the target, and how far into that bin."""
    start, own = _BINS_A_THREAD * thread_index(), 0
    for i in range(start, start + _BINS_A_THREAD):
        own += masses[i]
    left, found, within = target - running_total(own)[0], 0, 0
    for i in range(start, start + _BINS_A_THREAD):
        if 0 < left <= masses[i]:
            found, within = i, left
        left -= masses[i]
    return whole_totals(found, within)


def _find_level(member: Member, column: int, level: int) -> tuple[int, int]:
    masses, share, whole = _masses(member, column), member.levels[level], 0
    for i in range(thread_index(), BINS, THREADS):
        whole += masses[i]
    whole = whole_totals(whole, 0)[0]
    # Just short of the share, so that equal weights which add up to it exactly do reach it.
    target = max(int(share * whole * (1.0 - 2.0**-45)), 1) if share < 1 else whole
    return _find_bin(masses, target)


def tally(first: Member) -> int:
    member = own_member(first)
    if not member.needs_quantiles:
        return 0
    column, part, n_parts = _own_part(member)
    grid, bins = grid_of(member, member.row - 1, column, BINS), _emptied_bins()
    for block in range(part, member.n_blocks, n_parts):
        for i in range(thread_index(), block_size(member, block), THREADS):
            place = bin_of(_value(member, column, block, i, grid), grid)
            add_atomically(offset(bins, place), _mass(member, block * BLOCK + i))
    barrier()
    for i in range(thread_index(), BINS, THREADS):
        if bins[i]:
            add_atomically(offset(_masses(member, column), i), bins[i])
    return 0


def shortlist(first: Member) -> int:
    member = own_member(first)
    if not member.needs_quantiles:
        return 0
    column, part, n_parts = _own_part(member)
    grid, wanted = grid_of(member, member.row - 1, column, BINS), _emptied_bins()
    for level in range(member.n_levels):
        found = _find_level(member, column, level)[0]
        if thread_index() == 0:
            wanted[found] = 1
    barrier()
    for block in range(part, member.n_blocks, n_parts):
        for i in range(thread_index(), block_size(member, block), THREADS):
            value = _value(member, column, block, i, grid)
            mass = _mass(member, block * BLOCK + i) if wanted[bin_of(value, grid)] else 0
            if mass:
                place = column * member.n + add_atomically(offset(_masses(member, column), BINS), 1)
                member.listed_values[place], member.listed_masses[place] = value, mass
    return 0


def _rank(value: float) -> int:
    """A whole number in the same order as the value. Both zeros get the same one."""
    bits = to_bits(value + 0.0)
    return bits ^ _LAST_RANK if bits < 0 else bits  # type: ignore[no-any-return]


def close_in(first: Member) -> int:
    """A block for each level and column. Every round settles at least 8 bits of the answer."""
    member = own_member(first)
    level, column = divmod(block_index(), member.n_columns)
    if not (member.needs_quantiles and level < member.n_levels):
        return 0
    grid, count = grid_of(member, member.row - 1, column, BINS), _masses(member, column)[BINS]
    values = offset(member.listed_values, column * member.n)
    masses = offset(member.listed_masses, column * member.n)
    (found, target), low, high = _find_level(member, column, level), -_LAST_RANK, _LAST_RANK
    while True:
        top, negated = -math.inf, -math.inf
        for i in range(thread_index(), count, THREADS):
            if bin_of(values[i], grid) == found and low <= _rank(values[i]) <= high:
                top, negated = larger(values[i], top), larger(-values[i], negated)
        top, negated = largest(top, negated)
        if not -negated < top:
            break
        low, high, shift, bins = _rank(-negated), _rank(top), 56, _emptied_bins()
        while shift and (high >> shift - 1) - (low >> shift - 1) < BINS:
            shift -= 1
        for i in range(thread_index(), count, THREADS):
            if low <= _rank(values[i]) <= high:
                add_atomically(
                    offset(bins, (_rank(values[i]) >> shift) - (low >> shift)), masses[i]
                )
        barrier()
        finer, target = _find_bin(bins, target)
        low = (low >> shift) + finer << shift
        high = low + (1 << shift) - 1
    if thread_index() == 0:
        cell = ((member.row - 1) * member.n_levels + level) * member.n_columns + column
        member.trace.quantiles[cell] = top + 0.0
    return 0
