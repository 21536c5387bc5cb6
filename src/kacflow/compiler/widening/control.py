"""Replace the loop over the lanes by one pass through its blocks, each under a mask.

The blocks stand in a line, and each runs if any lane has reached it. An inner loop goes round
until all lanes have left it. So a lane does just what it would do alone, with the same draws.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from string import Template

from kacflow.compiler.primitives import LANES
from kacflow.compiler.widening.listing import FUNCTION, Instruction, Listing, Obstacle
from kacflow.compiler.widening.region import LANE_HINT, Region, counts_lanes
from kacflow.compiler.widening.values import MASK, Writer

_UNKNOWN = "code of a kind that the compiler cannot widen"
_ALL, _NONE = "splat (i1 true)", "zeroinitializer"


def widen(module: str, is_pure: Callable[[str], bool]) -> tuple[str, list[str]]:
    """Rewrite the text of a module that has named blocks, no switches and LLVM's closed loops.

    Also returns what kept some loops over the lanes as they were.
    """
    hint = re.search(rf'^(!\d+) = !{{!"{LANE_HINT}"', module, re.M)
    hints = set(re.findall(rf"^(!\d+) = distinct .* {hint[1]}\b", module, re.M) if hint else [])
    obstacles: list[str] = []
    module = FUNCTION.sub(lambda function: _widen(function[0], hints, is_pure, obstacles), module)
    helpers = Template((Path(__file__).parent / "helpers.ll").read_text()).substitute(N=LANES)
    for name in re.findall(r"^declare .*(@\w+\()", helpers, re.M):
        module = re.sub(rf"^declare .*{re.escape(name)}.*", "", module, flags=re.M)
    return module + helpers, list(dict.fromkeys(obstacles))


def _widen(
    function: str, hints: set[str], is_pure: Callable[[str], bool], obstacles: list[str]
) -> str:
    listing, numbers = Listing(function), itertools.count()
    loops = [loop for loop in listing.loops.values() if counts_lanes(listing, loop, hints)]
    in_any_region = {block for loop in loops for block in loop.blocks}
    texts = {name: [i.line for i in block] for name, block in listing.blocks.items()}
    for loop in loops:
        try:
            region = Region(listing, loop, in_any_region)
            writer = Writer(region, is_pure, numbers)
            last = _Line(region, writer).write()
            region.check_whole_words()  # last, since lists fail it too and have a better message
        except (Obstacle, LookupError, ValueError) as error:  # the scalar loop is always right
            obstacles.append(str(error) if isinstance(error, Obstacle) else _UNKNOWN)
            continue
        for block in loop.blocks - {loop.header}:
            del texts[block]
        texts[loop.header] = writer.lines
        texts[listing.entry][:0] = writer.allocations
        came_from = re.compile(rf"{re.escape(loop.latch)}(?= \])")
        texts[region.after] = [came_from.sub(last, line) for line in texts[region.after]]
    blocks = ("\n".join([f"{name[1:]}:", *lines]) for name, lines in texts.items())
    return "\n".join([listing.heading, *blocks, "}"])


class _Line:
    """An edge leaves three things in slots for its goal: a flag, a mask and the phis' values."""

    def __init__(self, region: Region, writer: Writer) -> None:
        self._region, self._writer, self._blocks = region, writer, region.listing.blocks
        self._home = {i.name: block for block in region.order for i in self._blocks[block]}
        self._travelling = {
            name
            for block in region.order
            for i in self._blocks[block]
            for name, reader in self._reads(i, block)
            if self._home.get(name, reader) != reader and name != region.lane
        }

    @staticmethod
    def _reads(i: Instruction, block: str) -> Iterator[tuple[str, str]]:
        if i.opcode == "phi":
            return zip((value for _, value in i.operands), i.sources, strict=True)
        return ((name, block) for name in i.reads)

    def _phis(self, block: str) -> list[Instruction]:
        return [i for i in self._blocks[block] if i.opcode == "phi" and i.name != self._region.lane]

    def _label(self, name: str) -> str:
        self._writer.lines.append(f"{name[1:]}:")
        return name

    def _jump(self, goal: str) -> str:
        self._writer.do(f"br label {goal}")
        return self._label(goal)

    def _when(self, condition: str) -> str:
        """Start code that runs under a condition, and return the label to `_jump` to after it."""
        inside, after = self._writer.fresh(), self._writer.fresh()
        self._writer.do(f"br i1 {condition}, label {inside}, label {after}")
        self._label(inside)
        return after

    def write(self) -> str:
        """Returns the label of the last block."""
        region, writer = self._region, self._writer
        writer.begin()
        for block in region.order:
            is_first = block == region.loop.header
            writer.store((block, "reached"), "i1", str(is_first).lower())
            writer.store((block, "mask"), MASK, _ALL if is_first else _NONE)
        heads = {}
        for block in region.order:
            if block in region.listing.loops:
                heads[block] = self._jump(writer.fresh())
            self._block(block)
            for loop in region.inner_loops:
                if loop.latch == block:
                    again, done = writer.load((loop.header, "reached"), "i1"), writer.fresh()
                    writer.do(f"br i1 {again}, label {heads[loop.header]}, label {done}")
                    self._label(done)
        last = self._jump(writer.fresh())
        writer.do(f"br label {region.after}")
        return last

    def _take(self, key: object, kind: str, left: str) -> str:
        value = self._writer.load(key, kind)
        self._writer.store(key, kind, left)
        return value

    def _block(self, block: str) -> None:
        region, writer = self._region, self._writer
        *body, end = self._blocks[block]
        reached, mask = (
            self._take((block, "reached"), "i1", "false"),
            self._take((block, "mask"), MASK, _NONE),
        )
        is_certain = block in (region.loop.header, region.loop.latch)
        writer.enter(_ALL if block in region.whole else mask)
        for phi in self._phis(block):
            value = self._take((phi.name, "arriving"), writer.form(phi), "poison")
            writer.define(phi, value, phi.name in region.varying)
        before = len(writer.lines)
        after = self._when("true" if is_certain else reached)
        for instruction in body:
            if instruction.opcode != "phi":
                writer.write(instruction)
        travelling = [i for i in body if i.name in self._travelling]
        for instruction in travelling:
            writer.hand_on(instruction)
        if block != region.loop.latch:
            self._leave(block, end)
        self._jump(after)
        # Otherwise last round's values would seem to be needed whenever the block is skipped.
        writer.lines[before:before] = [
            f"  store {kind} poison, ptr {writer.slot(key, kind)}"
            for instruction in travelling
            for key, kind in writer.forms_of(instruction)
        ]

    def _leave(self, block: str, end: Instruction) -> None:
        writer, goals = self._writer, self._region.listing.successors[block]
        # Loaded now, the phis' values are at hand on both edges.
        arrivals = [self._arrivals(block, goal) for goal in goals]
        if len(set(goals)) == 1:
            self._cross(goals[0], writer.mask, arrivals[0])
            return
        condition = end.operands[0]
        varies = condition.value in self._region.varying
        value = writer.all(condition) if varies else writer.one(condition.value)
        opposite = writer.let(f"xor {MASK} {value}, {_ALL}" if varies else f"xor i1 {value}, true")
        for goal, arriving, taken in zip(goals, arrivals, (value, opposite), strict=True):
            mask = writer.blend(writer.mask, MASK, taken, _NONE) if varies else writer.mask
            after = self._when(
                writer.let(f"call i1 @lanes.any({MASK} {mask})") if varies else taken
            )
            self._cross(goal, mask, arriving)
            self._jump(after)

    def _arrivals(self, block: str, goal: str) -> list[tuple[Instruction, str]]:
        writer, arrivals = self._writer, []
        for phi in self._phis(goal):
            operand = phi.operands[phi.sources.index(block)]
            varies = phi.name in self._region.varying
            arrivals.append((phi, writer.all(operand) if varies else writer.one(operand.value)))
        return arrivals

    def _cross(self, goal: str, mask: str, arrivals: list[tuple[Instruction, str]]) -> None:
        writer, meets = self._writer, goal in self._region.meetings
        for phi, value in arrivals:
            key, kind = (phi.name, "arriving"), writer.form(phi)
            merged = writer.blend(mask, kind, value, writer.load(key, kind)) if meets else value
            writer.store(key, kind, merged)
        if meets:
            mask = writer.let(f"or {MASK} {mask}, {writer.load((goal, 'mask'), MASK)}")
        writer.store((goal, "mask"), MASK, mask)
        writer.store((goal, "reached"), "i1", "true")
