"""Selection: how many children each particle gets, block by block and in parallel.

Every scheme writes `first_child`, so children come out in their parents' order. Particle i gets
N w[i] children on average, they number exactly N, and a zero weight gets none.
"""

import math

from kacflow.compiler.memory import Floats, Words, offset
from kacflow.engine.population import (
    BLOCK,
    MCKEAN,
    PEAK,
    RESIDUAL,
    STRATIFIED,
    STRIDE,
    Population,
    block_size,
    padded,
    sums_of,
    weight_scale,
)
from kacflow.laws.samplers import binomial
from kacflow.laws.streams import keyed_uniform, keyed_word

# Positions along the cumulative weights are integers, so their sums are exact and in order.
FRACTION = 31
_ONE = 1 << FRACTION
_KEEP, _SPLIT, _DRAW, _COMB = range(4)


def _key(population: Population, purpose: int) -> int:
    return keyed_word(population.selection_key, 4 * population.n_steps + purpose)  # type: ignore[no-any-return]


def _tooth(key: int, index: int) -> int:
    return keyed_word(key, index) & (_ONE - 1)  # type: ignore[no-any-return]


def comb_key(population: Population) -> int:
    return _key(population, _COMB)


def keep_key(population: Population) -> int:
    return _key(population, _KEEP)


def draw_key(population: Population) -> int:
    return _key(population, _DRAW)


def children_before(population: Population, key: int, position: int) -> int:
    """How many teeth of the comb lie before a position on the line."""
    stratum = position >> FRACTION if population.scheme == STRATIFIED else 0
    return (position + _tooth(key, stratum)) >> FRACTION


def plan_comb(population: Population) -> None:
    """Systematic and stratified: where each block starts, on a line of length N."""
    last = population.n_blocks - 1
    while not population.block_share[last] > 0:
        last -= 1
    end, cumulative = population.n << FRACTION, 0.0
    for block in range(population.n_blocks + 1):
        # The rounded total can fall short of 1, so the last positive weight runs to the end.
        start = min(int(cumulative * end), end) if block <= last else end
        population.block_start[block] = start
        cumulative += population.block_share[min(block, last)]


def comb(population: Population, block: int) -> None:
    """Give each particle the teeth of the comb that fall on its stretch of the line."""
    count, key = block_size(population, block), comb_key(population)
    weights = offset(population.weights, block * BLOCK)
    first_child = offset(population.first_child, block * BLOCK)
    position, end = population.block_start[block], population.block_start[block + 1]
    scale = weight_scale(population, block) * (population.n << FRACTION)
    last_child = children_before(population, key, end)
    if population.scheme == STRATIFIED:
        for i in range(count):
            children = (position + _tooth(key, position >> FRACTION)) >> FRACTION
            first_child[i] = min(children, last_child)
            position += int(weights[i] * scale)
    else:
        position += _tooth(key, 0)
        for i in range(count):
            first_child[i] = position >> FRACTION
            position += int(weights[i] * scale)
    # What rounding left over, or took too much, goes to the last positive weight.
    for i in range(_last_positive(weights, count) + 1, count):
        first_child[i] = last_child
    i = count - 1
    while i >= 0 and first_child[i] > last_child:
        first_child[i] = last_child
        i -= 1


def _last_positive(values: Floats, size: int) -> int:
    last = size - 1
    while last > 0 and not values[last] > 0:
        last -= 1
    return last


def chance(population: Population, expected: float, kept: int) -> float:
    """A particle's weight in the multinomial draw of the children that nobody keeps."""
    return max(expected - kept, 0.0) if population.scheme == RESIDUAL else expected


def kept_children(
    population: Population, key: int, particle: int, expected: float, relative: float
) -> int:
    """From the children that it expects, and its weight relative to the heaviest of all."""
    if population.scheme == RESIDUAL:
        return int(expected + 1e-10)  # so that equal weights all keep one
    return int(population.scheme == MCKEAN and keyed_uniform(key, particle) < relative)


def keep(population: Population, block: int) -> None:
    """The other schemes, first pass: the children that each particle keeps before any draw."""
    weights = offset(population.weights, block * BLOCK)
    kept = offset(population.first_child, block * BLOCK)
    scale, key = weight_scale(population, block) * population.n, keep_key(population)
    acceptance = math.exp(sums_of(population, block)[PEAK] - population.peak)
    n_kept, mass = 0, 0.0
    for i in range(block_size(population, block)):
        expected, relative = weights[i] * scale, weights[i] * acceptance
        children = kept_children(population, key, block * BLOCK + i, expected, relative)
        kept[i] = children
        n_kept += children
        mass += chance(population, expected, children)
    population.block_kept[block], population.block_mass[block] = n_kept, mass


def plan_draws(population: Population) -> float:
    """Share the remaining children among the blocks. Returns the variance that this scheme puts
    into the shares of groups of particles even when it leaves the normaliser untouched."""
    left, mass = population.n, 0.0
    for block in range(population.n_blocks - 1, -1, -1):
        left -= population.block_kept[block]
        # Summed from the end, the last positive mass gets a share of exactly 1.
        own = population.block_mass[block]
        mass += own
        population.block_mass[block] = own / mass if own > 0 else 0.0
    # McKean's coins add more, but mostly among light particles, where it does reach the normaliser.
    noise = left / population.n**2
    start, key = 0, _key(population, _SPLIT)
    for block in range(population.n_blocks):
        share = population.block_mass[block]
        draws = int(binomial(float(left), share, keyed_word(key, block)))
        population.block_start[block], population.block_draws[block] = start, draws
        left -= draws
        start += draws + population.block_kept[block]
    return noise


def draw(population: Population, block: int, cumulative: Floats) -> None:
    """Second pass: draw the block's share of the remaining children."""
    count = block_size(population, block)
    weights = offset(population.weights, block * BLOCK)
    children = offset(population.first_child, block * BLOCK)
    scale, total = weight_scale(population, block) * population.n, 0.0
    for i in range(BLOCK):
        total += chance(population, weights[i] * scale, children[i]) if i < count else 0.0
        cumulative[i] = total
    key, start = draw_key(population), population.block_start[block]
    for j in range(start, start + population.block_draws[block]):
        point = keyed_uniform(key, j) * total * (1.0 - 2.0**-52)
        chosen, step = 0, BLOCK // 2
        while step:
            chosen += step * (cumulative[chosen + step - 1] <= point)
            step //= 2
        children[min(chosen, count - 1)] += 1
    for i in range(count):
        children[i], start = start, start + children[i]


def find_parents(population: Population, block: int, parents: Words) -> None:
    """The parent of each particle of a block, without a branch that depends on the weights."""
    count, first_child, start = block_size(population, block), population.first_child, block * BLOCK
    low, high = _last_at_most(population, start), _last_at_most(population, start + count - 1)
    for i in range(padded(count)):
        parents[i] = 0
    # Of the particles with one `first_child`, the last is the one that has children.
    for parent in range(low + 1, high + 1):
        parents[first_child[parent] - start] = parent
    for i in range(padded(count)):
        low = max(low, parents[i])
        parents[i] = low


def _last_at_most(population: Population, child: int) -> int:
    low, size = 0, population.n
    while size > 1:
        half = size >> 1
        low += half * (population.first_child[low + half] <= child)
        size -= half
    return low


def inherit(
    population: Population, parents: Words, size: int, source: Floats, tile: Floats
) -> None:
    """Copy the parents' states from the set of tiles `source`. Uses up `parents`."""
    extra = population.tile_size - BLOCK
    for i in range(size):
        parents[i] += ((parents[i] & 0xFFFFFFFF) // BLOCK) * (
            extra & 0xFFFFFFFF
        )  # so it vectorises
    for field in range(population.n_fields):
        old, new = offset(source, field * STRIDE), offset(tile, field * STRIDE)
        for i in range(size):
            new[i] = old[parents[i]]
