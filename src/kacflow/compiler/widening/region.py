"""The body of a loop over the lanes: which values differ by lane, and where lanes part and meet."""

import math
import re
from collections import defaultdict

from kacflow.compiler.primitives import LANES, LONGEST_ON_LANES
from kacflow.compiler.widening.listing import (
    FORWARDS,
    Instruction,
    Listing,
    Loop,
    Obstacle,
)

LANE_HINT = "llvm.loop.each_lane"
_MOST_BYTES = 32_768  # of one lane's arrays on the stack
_HEADER = 48  # bytes in front of an array's numbers
NARROW = "a long array of booleans or of numbers under 64 bits, or one at a varying index"
Edge = tuple[str, str]


def counts_lanes(listing: Listing, loop: Loop, hints: set[str]) -> bool:
    """Whether this loop is `each_lane`'s. LLVM also copies its hint to the loop around it."""
    end = listing.blocks[loop.latch][-1]
    test = listing.definitions.get(end.reads[0])
    is_hinted = end.notes.rpartition(" ")[2] in hints
    return is_hinted and test is not None and test.rest.endswith((f", {LANES}", f", {LANES - 1}"))


class Region:
    """Raises `Obstacle` unless the lanes can run side by side.

    Attributes
    ----------
    varying : set of str
        The values that differ among the lanes that compute them.
    private : set of str
        Pointers into arrays of which each lane has its own. The lanes' copies are interleaved,
        and such a pointer stands for that of the first lane.
    meetings : set of str
        The blocks that lanes may reach by different edges, or in different rounds of a loop.
    whole : set of str
        The blocks that all lanes run together, or none.
    """

    def __init__(self, listing: Listing, loop: Loop, in_any_region: set[str]) -> None:
        self.listing, self.loop, self.order = listing, loop, listing.in_order(loop)
        self.instructions = [i for block in self.order for i in listing.blocks[block]]
        for instruction in self.instructions:
            instruction.parse()
        self.inner_loops = [listing.loops[b] for b in self.order[1:] if b in listing.loops]
        self._check_ends()
        self.private = self._private_pointers(in_any_region)
        self.varying: set[str] = {self.lane}
        self.meetings: set[str] = set()
        self._partings: set[str] = set()
        self._spread_variation()
        self.whole = self._whole_blocks(set())

    def _exits(self, loop: Loop) -> list[Edge]:
        following = self.listing.successors
        return [(a, b) for a in loop.blocks for b in following[a] if b not in loop.blocks]

    def _check_ends(self) -> None:
        counter, following = self.instructions[:2]
        exits, own = self._exits(self.loop), {i.name for i in self.instructions}
        self.lane, self.after = counter.name, exits[0][1]
        if (
            exits != [(self.loop.latch, self.after)]
            or counter.opcode != "phi"
            or following.opcode == "phi"
            or "0" not in (operand.value for operand in counter.operands)
            or any(own.intersection(i.reads) for i in self.listing.blocks[self.after])
        ):
            raise Obstacle("a value that one particle leaves for the next")

    def _private_pointers(self, in_any_region: set[str]) -> set[str]:
        written = [i.operands[1].value for i in self.instructions if i.opcode == "store"]
        written += [i.operands[0].value for i in self.instructions if "llvm.mem" in i.callee]
        self.slots = {
            root.name: root
            for pointer in written
            for root in self._roots(pointer)
            if root is not None and root.opcode == "alloca"
        }
        made = [i for i in self.instructions if i.callee == "malloc"]
        sizes = [int(size) for i in made if (size := i.operands[0].value).isdigit()]
        if max([0, *sizes]) > _HEADER + 8 * LONGEST_ON_LANES:
            raise Obstacle(f"an array of over {LONGEST_ON_LANES:,} numbers")
        if sum(_size(i.rest.partition(", align")[0]) for i in self.slots.values()) > _MOST_BYTES:
            raise Obstacle(f"arrays of over {_MOST_BYTES // 8:,} numbers in all")

        users = defaultdict(list)
        for block, instructions in self.listing.blocks.items():
            for instruction in instructions:
                for name in instruction.reads:
                    users[name].append((block, instruction))
        private = {*self.slots, *(i.name for i in made)}
        pending = list(private)
        while pending:
            for block, user in users[pending.pop()]:
                if user.opcode in FORWARDS and user.name not in private:
                    private.add(user.name)
                    pending.append(user.name)
                elif not (block in in_any_region or user.opcode in FORWARDS or is_note(user)):
                    raise Obstacle("an array that one particle leaves for the next")
        for instruction in self.instructions:
            if instruction.name in private and instruction.opcode in ("phi", "select"):
                choices = {o.value for o in instruction.operands if o.type == "ptr"}
                if not choices <= private | {"null", "undef", "poison"}:
                    raise Obstacle("a variable that is now a shared array, now a new one")
        return private

    def check_whole_words(self) -> None:
        """The lanes' arrays are interleaved word by word, so nothing may take part of a word."""
        for i in self.listing.definitions.values():
            if i.opcode == "getelementptr" and i.name in self.private:
                i.parse()
                step = _size(i.element) if len(i.operands) == 2 else _size(i.element.split()[-1])
                if step % 8 and not all(self._is_words(o.value, set()) for o in i.operands[1:]):
                    raise Obstacle(NARROW)
        for i in self.instructions:
            if "llvm.mem" in i.callee and not self._is_words(i.operands[2].value, set()):
                raise Obstacle(NARROW)

    def _is_words(self, value: str, assumed: set[str]) -> bool:
        """Whether a number of bytes is sure to be a multiple of 8."""
        made = self.listing.definitions.get(value)
        if value in assumed or made is None:
            return value in assumed or (value.lstrip("-").isdigit() and int(value) % 8 == 0)
        if made.opcode not in ("shl", "mul", "and", "add", "sub", "or", "phi", "select", "freeze"):
            return False
        made.parse()
        values = [operand.value for operand in made.operands if operand.type != "i1"]
        if made.opcode == "shl" and values[1].isdigit() and int(values[1]) >= 3:
            return True
        found = (self._is_words(v, assumed | {value}) for v in values)
        if made.opcode == "shl":
            return next(found)
        return any(found) if made.opcode in ("mul", "and") else all(found)

    def _roots(self, pointer: str) -> list[Instruction | None]:
        roots, seen, pending = [], {pointer}, [pointer]
        while pending:
            made = self.listing.definitions.get(pending.pop())
            if made is None or made.opcode not in FORWARDS:
                roots.append(made)
                continue
            sources = made.reads[:1] if made.opcode == "getelementptr" else made.reads
            pending += set(sources) - seen
            seen.update(sources)
        return roots

    def _spread_variation(self) -> None:
        count = -1
        while count < (count := len(self.varying) + len(self._partings)):
            for place, block in enumerate(self.order):
                for i in self.listing.blocks[block]:
                    differs = not self.varying.isdisjoint(i.reads)
                    if i.opcode == "br":
                        if differs and block not in self._partings and block != self.loop.latch:
                            self._partings.add(block)
                            self._find_meetings(place)
                    elif i.name and (
                        differs
                        or (i.opcode == "phi" and block in self.meetings)
                        or (i.opcode == "load" and i.operands[0].value in self.private)
                    ):
                        self.varying.add(i.name)

    def _find_meetings(self, place: int) -> None:
        """Follow the two groups of lanes that a branch makes, to the blocks that both can reach."""
        parting, successors = self.order[place], self.listing.successors
        around = [loop for loop in self.inner_loops if parting in loop.blocks]
        groups: dict[str, set[object]] = defaultdict(set)
        for successor in successors[parting]:
            groups[successor].add((parting, successor))
        for block in self.order[place:]:
            if block != parting and groups[block]:
                if len(groups[block]) > 1:
                    self.meetings.add(block)
                    groups[block] = {block}
                for successor in successors[block]:
                    groups[successor] |= groups[block]
            # The lanes that go round again may leave later, by any exit.
            for loop in around:
                if block == loop.latch:
                    for _, outside in self._exits(loop):
                        groups[outside] |= groups[loop.header]

    def _whole_blocks(self, ragged: set[str]) -> set[str]:
        """`ragged` are the headers of loops that lanes are known to leave at different times."""
        places, loops = {block: place for place, block in enumerate(self.order)}, self.listing.loops
        whole, furthest = set(), 0  # the last place at which some of the lanes may be waiting
        for place, block in enumerate(self.order):
            if block in ragged:
                furthest = max(furthest, places[loops[block].latch] + 1)
            if furthest <= place:
                whole.add(block)
            if block in self._partings or block not in whole:
                furthest = max(furthest, *(places[b] for b in self.listing.successors[block]))
            for loop in self.inner_loops:
                if loop.latch == block and furthest > place and loop.header in whole:
                    return self._whole_blocks(ragged | {loop.header})
        return whole


def is_note(instruction: Instruction) -> bool:
    """A hint for the optimiser, which vector code does without."""
    return instruction.callee.startswith(("llvm.lifetime", "llvm.assume"))


def _size(kind: str) -> int:
    """In bytes, of a number, of arrays of one kind of number, or roughly of a structure."""
    if "{" in kind:
        return 8 * (kind.count(",") + 1)
    bits = re.findall(r"\bi(\d+)\b", kind.partition(",")[0]) or ["32" if "float" in kind else "64"]
    return math.prod(map(int, re.findall(r"\b\d+\b", kind))) * int(bits[0]) // 8
