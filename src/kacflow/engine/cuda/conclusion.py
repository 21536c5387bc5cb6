"""From the tiles' sums to a row of the trace, and to the decision on selection.

The sums go up through the groups of descendants that give the error bars (see `engine.lineages`),
so those cost nothing more: `gather` summarises each group, and `conclude` pools the groups.
"""

import math

from kacflow.compiler.cuda.primitives import THREADS, barrier, block_index, thread_index
from kacflow.compiler.memory import Floats
from kacflow.engine import lineages
from kacflow.engine.cuda.collectives import (
    Summary,
    merged,
    nothing,
    pooled,
    totals,
    weight_in,
    weighted,
)
from kacflow.engine.cuda.population import (
    AFTER,
    BEFORE,
    BINS,
    EARLIER_TOTAL,
    Member,
    group_sums,
    moment_row,
    own_member,
    tile_sums,
)
from kacflow.engine.population import (
    BLOCK,
    EXTINCT,
    FAULT,
    FAULTY,
    FINISHED,
    GENERATIONS,
    PEAK,
    RUNNING,
    SQUARE,
    STRIDE,
    TOO_FEW,
    TOTAL,
    WEIGHS,
    tile_start,
    wants_selection,
)


def begin(first: Member) -> int:
    """Open a batch of rows."""
    member = own_member(first)
    if thread_index() == 0:
        if member.n_generations == 0:
            lineages.begin(member)
        member.row, member.status = 0, RUNNING
        _open_row(member)
    return 0


def _open_row(member: Member) -> None:
    if member.row == member.n_rows:
        member.status = FINISHED
        return
    member.was_selected = int(wants_selection(member))
    if member.was_selected:
        member.current = member.n_blocks * member.tile_size - member.current
    if member.was_selected or member.n_steps == 0:
        member.log_total = math.log(member.n)


def gather(first: Member) -> int:
    """A block summarises one column over one group of the oldest generation."""
    member, thread = own_member(first), thread_index()
    if member.status != RUNNING:
        return 0
    k, n_blocks = member.n_groups, member.n_blocks
    column, group = divmod(block_index(), k)
    oldest = 0
    if member.was_selected and member.n_generations == GENERATIONS and _has_drifted(member):
        oldest = 1  # `conclude` will retire the one before it
    low, high = _edge(member, oldest, group), _edge(member, oldest, group + 1)

    # The group is some whole tiles, and single particles on either side of them.
    first_tile = (low + BLOCK - 1) // BLOCK
    stop_tile = max(high // BLOCK, first_tile)
    after, before = nothing(), nothing()
    for particle in range(low + thread, min(first_tile * BLOCK, high), THREADS):
        after = merged(after, _particle(member, column, particle))
    for particle in range(stop_tile * BLOCK + thread, high, THREADS):
        after = merged(after, _particle(member, column, particle))
    for block in range(first_tile + thread, stop_tile, THREADS):
        peak, total = tile_sums(member, PEAK)[block], tile_sums(member, TOTAL)[block]
        mean, variance = _tile_moments(member, column, AFTER, block)
        after = merged(
            after, Summary(peak, total, tile_sums(member, SQUARE)[block], mean, variance)
        )
    # Predictions have no error bars, so any division of the tiles will do.
    for block in range(group * n_blocks // k + thread, (group + 1) * n_blocks // k, THREADS):
        mean, variance = _tile_moments(member, column, BEFORE, block)
        total = tile_sums(member, EARLIER_TOTAL)[block]
        before = merged(before, Summary(0.0, total, 0.0, mean, variance))
    _store(pooled(before), group_sums(member, column, BEFORE, group), k)
    _store(pooled(after), group_sums(member, column, AFTER, group), k)
    return 0


def _particle(member: Member, column: int, particle: int) -> Summary:
    place = tile_start(member, particle // BLOCK) + column * STRIDE + particle % BLOCK
    return Summary(member.log_weights[particle], 1.0, 1.0, member.tiles[place], 0.0)


def _tile_moments(member: Member, column: int, stage: int, block: int) -> tuple[float, float]:
    if member.n_columns == 0:
        return 0.0, 0.0
    row = moment_row(column, stage)
    return tile_sums(member, row)[block], tile_sums(member, row + 1)[block]


def _store(summary: Summary, place: Floats, k: int) -> None:
    if thread_index() == 0:
        place[0], place[k], place[2 * k], place[3 * k], place[4 * k] = summary


def _own_group(member: Member, column: int, stage: int) -> Summary:
    k = member.n_groups
    if thread_index() >= k:
        return nothing()
    place = group_sums(member, column, stage, thread_index())
    return Summary(place[0], place[k], place[2 * k], place[3 * k], place[4 * k])


def conclude(first: Member) -> int:
    """One block, in which thread g has group g."""
    member, thread = own_member(first), thread_index()
    if thread == 0:
        member.needs_quantiles = 0
    if member.status != RUNNING:
        return 0
    for i in range(thread, member.n_columns * (BINS + 1) if member.n_levels else 0, THREADS):
        member.bin_masses[i] = 0
    trace, row = member.trace, member.row
    own = _own_group(member, 0, AFTER)
    whole = pooled(own)
    if whole.peak == -math.inf or whole.peak >= FAULT:
        if thread == 0:
            member.status = EXTINCT if whole.peak == -math.inf else FAULTY
        return 0
    share = weight_in(own, whole.peak) / whole.total
    drift = share - member.fresh_shares[thread] if thread < member.n_groups else 0.0
    spreads, cubes, squares, _ = totals(drift**2, drift**3, share**2, 0.0)
    for column in range(member.n_columns):
        before = pooled(_own_group(member, column, BEFORE))
        own = _own_group(member, column, AFTER)
        after = pooled(own) if column else whole
        deviation = weighted(share, own.mean - after.mean)
        variance = totals(deviation**2 * lineages.leverage(share), 0.0, 0.0, 0.0)[0]
        if thread == 0:
            cell = row * member.n_columns + column
            trace.predicted_mean[cell] = before.mean
            trace.predicted_sd[cell] = math.sqrt(before.variance)
            trace.mean[cell] = member.last_mean[column] = after.mean
            trace.sd[cell] = math.sqrt(after.variance)
            trace.mean_se[cell] = math.sqrt(variance) * lineages.student_factor(1.0 / squares)
    if member.was_selected:
        _follow_selection(member)
    barrier()
    if thread == 0:
        lineages.report_spread(member, spreads, squares, cubes)
        _close_row(member, whole)
    return 0


def _close_row(member: Member, whole: Summary) -> None:
    trace, row = member.trace, member.row
    member.peak, member.total = whole.peak, whole.total
    member.log_total = whole.peak + math.log(whole.total)
    trace.ess[row] = member.ess = whole.total**2 / whole.square
    trace.log_increment[row] = member.log_total if member.requests[row] & WEIGHS else 0.0
    trace.selected[row] = member.was_selected
    member.needs_quantiles, member.concluded_tiles = int(member.n_levels > 0), member.current
    member.row, member.n_steps = row + 1, member.n_steps + 1
    if member.ess < member.least_ess:
        member.status = TOO_FEW
    else:
        _open_row(member)


def _edge(member: Member, generation: int, edge: int) -> int:
    """Where an edge is after this row's selection, until `_follow_selection` moves it there."""
    place = member.edges[generation * (member.n_groups + 1) + edge]
    return int(member.first_child[place]) if member.was_selected else int(place)


def _spread_of_sizes(member: Member, generation: int) -> tuple[float, float]:
    group, drift = thread_index(), 0.0
    if group < member.n_groups:
        size = _edge(member, generation, group + 1) - _edge(member, generation, group)
        drift = size / member.n - member.fresh_shares[group]
    squares, cubes, _, _ = totals(drift**2, drift**3, 0.0, 0.0)
    return lineages.unbiased(member, squares), cubes


def _has_drifted(member: Member) -> bool:
    spread = _spread_of_sizes(member, member.n_generations - 1)[0]
    return member.n_groups * spread >= lineages.DRIFTED


def _follow_selection(member: Member) -> None:
    """`lineages.follow_selection`, with a thread for each edge."""
    k, kept, edge, retired = member.n_groups, member.n_generations, thread_index(), 0
    drifted = _has_drifted(member)
    if drifted and kept == GENERATIONS:
        oldest, next_oldest = _spread_of_sizes(member, 0), _spread_of_sizes(member, 1)
        kept, retired = kept - 1, 1
        if edge == 0:
            member.retired_variance += oldest[0] - next_oldest[0]
            member.retired_skew += oldest[1] - next_oldest[1]
    if edge <= k:
        for generation in range(kept):
            member.edges[generation * (k + 1) + edge] = _edge(member, generation + retired, edge)
        if drifted:
            member.edges[kept * (k + 1) + edge] = edge * member.n // k
    if edge == 0 and drifted:
        member.n_generations = kept + 1
