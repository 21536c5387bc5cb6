"""What a block's threads work out together. All of them must call, and all get the answer.

The order of every sum is fixed, so a seed repeats a run to the bit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from kacflow.compiler.cuda.primitives import (
    THREADS,
    WARP,
    barrier,
    shared_floats,
    shared_words,
    shuffle,
    thread_index,
)
from kacflow.compiler.memory import Floats, Words, offset
from kacflow.compiler.primitives import from_bits, to_bits, where

_WARPS = THREADS // WARP
_RESULTS = _WARPS * THREADS
_OWN = _RESULTS + 16

Four = tuple[float, float, float, float]


def own_room() -> Floats:
    """Shared memory for four floats a thread, which nothing here touches."""
    return offset(shared_floats(), _OWN)


def own_words() -> Words:
    """The same memory."""
    return offset(shared_words(), _OWN)


def _reduce(combine: Callable[[float, float], float], values: Four) -> Four:
    """Each of the four warps takes one of the four quantities."""
    room, thread = shared_floats(), thread_index()
    for quantity in range(_WARPS):
        room[quantity * THREADS + thread] = values[quantity]
    barrier()
    warp, lane = thread // WARP, thread % WARP
    own = offset(room, warp * THREADS + lane)
    value = combine(combine(own[0], own[WARP]), combine(own[2 * WARP], own[3 * WARP]))
    for level in range(5):
        value = combine(value, shuffle(value, lane ^ (1 << level)))
    if lane == 0:
        room[_RESULTS + warp] = value
    barrier()
    # The next call writes here only after its first barrier, so there is no need for a third.
    return room[_RESULTS], room[_RESULTS + 1], room[_RESULTS + 2], room[_RESULTS + 3]


def _add(a: float, b: float) -> float:
    return a + b


def _add_bits(a: float, b: float) -> float:
    return from_bits(to_bits(a) + to_bits(b))  # type: ignore[no-any-return]


def larger(a: float, b: float) -> float:
    return where(a > b, a, b)  # type: ignore[no-any-return]


def totals(a: float, b: float, c: float, d: float) -> Four:
    return _reduce(_add, (a, b, c, d))


def largest(a: float, b: float) -> tuple[float, float]:
    found = _reduce(larger, (a, b, b, b))
    return found[0], found[1]


def whole_totals(a: int, b: int) -> tuple[int, int]:
    found = _reduce(_add_bits, (from_bits(a), from_bits(b), 0.0, 0.0))
    return to_bits(found[0]), to_bits(found[1])


def running_total(value: int) -> tuple[int, int]:
    """The sum over the threads before this one, and that over all."""
    room, thread, through = shared_floats(), thread_index(), value
    warp, lane = thread // WARP, thread % WARP
    for level in range(5):
        earlier = to_bits(shuffle(from_bits(through), (lane - (1 << level)) % WARP))
        through += where(lane >= 1 << level, earlier, 0)
    if lane == WARP - 1:
        room[warp] = from_bits(through)
    barrier()
    before, whole = through - value, 0
    for other in range(_WARPS):
        before += where(other < warp, to_bits(room[other]), 0)
        whole += to_bits(room[other])
    barrier()
    return before, whole


class Summary(NamedTuple):
    """Of some weighted values. The weights and their squares are summed relative to exp(peak)."""

    peak: float
    total: float
    square: float
    mean: float
    variance: float


def nothing() -> Summary:
    return Summary(-math.inf, 0.0, 0.0, 0.0, 0.0)


def merged(a: Summary, b: Summary) -> Summary:
    """One thread's work: no other takes part."""
    if not (b.peak > -math.inf and b.total > 0):
        return a
    high, low = (a, b) if a.peak > b.peak else (b, a)
    scale = math.exp(low.peak - high.peak)
    if not scale * low.total > 0:  # values of zero weight may be infinite
        return high
    total = high.total + scale * low.total
    share, gap = scale * low.total / total, low.mean - high.mean
    variance = (1.0 - share) * (high.variance + share * gap * gap) + share * low.variance
    square = high.square + scale * scale * low.square
    return Summary(high.peak, total, square, high.mean + share * gap, variance)


def weight_in(part: Summary, peak: float) -> float:
    return part.total * math.exp(part.peak - peak) if part.total > 0 else 0.0


def weighted(weight: float, value: float) -> float:
    return where(weight > 0.0, weight * value, 0.0)  # type: ignore[no-any-return]


def corrected(centre: float, first: float, second: float, total: float) -> tuple[float, float]:
    """A mean and a variance, from weighted sums of deviations from a point near the mean."""
    excess = first / total
    return centre + excess, larger(0.0, second / total - excess * excess)


def pooled(own: Summary) -> Summary:
    """All the threads' summaries as one."""
    peak = largest(own.peak, 0.0)[0]
    weight = weight_in(own, peak)
    square = where(weight > 0.0, own.square * (weight / own.total) ** 2, 0.0)
    total, square, moment, _ = totals(weight, square, weighted(weight, own.mean), 0.0)
    centre = moment / total
    gap = own.mean - centre
    first, second = weighted(weight, gap), weighted(weight, own.variance + gap * gap)
    first, second, _, _ = totals(first, second, 0.0, 0.0)
    mean, variance = corrected(centre, first, second, total)
    return Summary(peak, total, square, mean, variance)
