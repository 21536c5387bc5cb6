"""A population in a GPU's memory. Its tiles are the CPU's, and a block of threads takes one."""

from kacflow.compiler.cuda.primitives import THREADS, block_count, block_index, member_index, nth
from kacflow.compiler.memory import Floats, Words, offset
from kacflow.engine.cuda.collectives import Summary
from kacflow.engine.population import BLOCK, Population

ITEMS = BLOCK // THREADS  # particles a thread, which share its overheads
BINS = 4 * THREADS  # of a histogram

# A tile's sums: those of `engine.population`, but with its weight before weighing after them.
EARLIER_TOTAL, FIRST_MOMENT = 3, 4
BEFORE, AFTER = range(2)  # weighing
SUMMARY_SIZE = len(Summary._fields)


class Member(Population):
    """One population of a batch. It keeps no weights and no random streams between rows."""

    stream_key: int
    total: float  # of the weights, relative to exp(peak)
    tile_sums: Floats  # by quantity and tile
    group_sums: Floats  # by column, stage, quantity and group
    first_parent: Words  # by tile: the parent of its first particle

    # For the schemes that draw children. `block_start` and `block_kept` have the same by tile.
    line_ends: Words
    n_children: Words
    n_drawn: int

    needs_quantiles: int  # of the row before `row`, whose tiles start at `concluded_tiles`
    concluded_tiles: int
    bin_masses: Words
    listed_values: Floats  # by column
    listed_masses: Words

    n_picked: int  # particles, to be drawn by weight after the last row
    picked: Floats


def own_member(first: Member) -> Member:
    return nth(first, member_index())


def own_tiles(member: Member) -> tuple[int, int]:
    """This block's share of them."""
    n_blocks, block = member.n_blocks, block_index()
    return block * n_blocks // block_count(), (block + 1) * n_blocks // block_count()


def tile_sums(member: Member, quantity: int) -> Floats:
    return offset(member.tile_sums, quantity * member.n_blocks)


def moment_row(column: int, stage: int) -> int:
    """The quantity that is a column's mean. Its variance comes next."""
    return FIRST_MOMENT + 4 * column + 2 * stage


def group_sums(member: Member, column: int, stage: int, group: int) -> Floats:
    """A `Summary`, whose numbers are `n_groups` apart."""
    row = (2 * column + stage) * SUMMARY_SIZE
    return offset(member.group_sums, row * member.n_groups + group)
