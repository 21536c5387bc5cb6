"""One function of LLVM's text, as blocks of instructions, and the loops that they form."""

import re
from collections import defaultdict
from typing import NamedTuple

from kacflow.compiler.primitives import LONGEST_ON_LANES

NAME = r'%(?:"[^"]+"|[\w.$-]+)'
FUNCTION = re.compile(r"^define .*?^}", re.M | re.S)
LABEL = re.compile(r'("[^"]+"|[\w.$-]+):')
FORWARDS = "getelementptr", "phi", "select", "freeze"  # which hand a pointer on
_LINE = re.compile(rf"^  (?:({NAME}) = )?(?:\w*tail )?(\w+) ?(.*?)((?:, ![\w.]+ !\d+)*)$")
_TYPE = re.compile(r"\b(?:i\d+|double|float|ptr|void|metadata)\b|\{.*?\}|<.*?>|\[[^%]*\]")
_CONSTANT_EXPRESSION = re.compile(r"\b(?:getelementptr|inttoptr|ptrtoint|splat)\b.*|[<{].*[>}]$")
_CASTS = {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
CASTS = _CASTS | {"ptrtoint", "inttoptr", "bitcast"}
NESTED = "a tuple of tuples at an index that is not a constant; use an array"


class Obstacle(Exception):
    """What keeps the lanes scalar, in a model's terms."""


class Operand(NamedTuple):
    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


def _split(text: str) -> list[str]:
    """At the commas outside brackets."""
    parts: list[str] = []
    for part in text.split(", ") if text else ():
        if parts and sum(map(parts[-1].count, "([{<")) > sum(map(parts[-1].count, ")]}>")):
            parts[-1] += f", {part}"
        else:
            parts.append(part)
    return parts


def _typed(text: str) -> tuple[str, Operand]:
    """The flags in front of `TYPE [attributes] VALUE`, and that operand."""
    kind = _TYPE.search(re.sub(r"range\([^)]*\)", lambda m: " " * len(m[0]), text))
    if kind is None:
        raise Obstacle(f"a value of an unusual type ({text})")
    rest = text[kind.end() :].strip()
    value = re.search(f"{NAME}$", rest) or _CONSTANT_EXPRESSION.search(rest)
    return text[: kind.start()], Operand(kind[0], value[0] if value else rest.rpartition(" ")[2])


class Instruction:
    """`name = opcode flags operands`. The parts beyond the opcode are there after `parse`."""

    def __init__(self, line: str) -> None:
        self.line = line
        parts: tuple[str, str, str, str] = _LINE.findall(line)[0]
        self.name, self.opcode, self.rest, self.notes = parts
        self.reads: list[str] = re.findall(NAME, self.rest)
        self.callee = re.findall(r"@([\w.]+)\(|$", self.rest)[0] if self.opcode == "call" else ""

    def parse(self) -> None:
        opcode, rest = self.opcode, self.rest
        self.sources: list[str] = []  # the blocks from which a phi's operands come
        if opcode == "br":
            self.operands = [_typed(part)[1] for part in _split(rest) if part.startswith("i1 ")]
        elif opcode == "phi":
            front, _, pairs = rest.partition(" [ ")
            self.type = _typed(front)[1].type
            choices = [pair.rpartition(", ") for pair in pairs[:-2].split(" ], [ ")]
            self.operands = [Operand(self.type, value) for value, _, _ in choices]
            self.sources = [source for _, _, source in choices]
        elif opcode == "call":
            if not self.callee:
                raise Obstacle("a call of outside code, such as LAPACK")
            front, _, arguments = rest.partition(f"@{self.callee}(")
            self.flags, (self.type, _) = _typed(front)
            self.operands = [_typed(part)[1] for part in _split(arguments.rpartition(")")[0])]
        else:
            self._parse_plain(*rest.rsplit(" to ", opcode in CASTS))

    def _parse_plain(self, text: str, cast_to: str = "") -> None:
        parts = [part for part in _split(text) if not part.startswith("align ")]
        self.flags, first = _typed(parts[0])
        if self.opcode in ("load", "store", "select", "getelementptr"):
            self.operands = [first, *(_typed(part)[1] for part in parts[1:])]
        elif self.opcode == "insertvalue":
            raise Obstacle(NESTED)
        elif self.opcode == "alloca" or "<" in first.type:
            raise Obstacle(f"a product with a matrix of over {LONGEST_ON_LANES:,} rows or columns")
        else:
            self.operands = [first, *(Operand(first.type, part) for part in parts[1:])]
        self.type = cast_to or first.type
        if self.opcode in ("load", "getelementptr"):
            self.element = self.operands.pop(0).type
            self.type = self.element if self.opcode == "load" else "ptr"
        elif self.opcode in ("icmp", "fcmp"):
            self.type = "i1"
        elif self.opcode == "select":
            self.type = self.operands[1].type
        elif self.opcode == "extractvalue":
            if len(parts) > 2 or re.search(r".[\[{]", first.type):
                raise Obstacle(NESTED)
            index, inside = int(self.operands.pop().value), first.type[1:-1].strip()
            self.type = inside.partition(" x ")[2] or _split(inside)[index]


class Loop(NamedTuple):
    header: str
    latch: str
    blocks: set[str]


class Listing:
    """A function all of whose blocks have names."""

    def __init__(self, text: str) -> None:
        self.heading, *lines, _ = text.split("\n")
        self.blocks: dict[str, list[Instruction]] = {}
        for line in filter(None, lines):
            if label := LABEL.match(line):
                block = self.blocks[f"%{label[1]}"] = []
            else:
                block.append(Instruction(line))
        self.entry = next(iter(self.blocks))
        self.definitions = {i.name: i for block in self.blocks.values() for i in block if i.name}
        self.successors = {
            name: re.findall(rf"label ({NAME})", block[-1].rest)
            for name, block in self.blocks.items()
        }
        self.predecessors: dict[str, list[str]] = defaultdict(list)
        for name, successors in self.successors.items():
            for successor in successors:
                self.predecessors[successor].append(name)
        self._order, self._returns = walk(self.successors, self.entry)
        self.loops = {header: self._loop(latch, header) for latch, header in self._returns}

    def _loop(self, latch: str, header: str) -> Loop:
        blocks, pending = {header}, [latch]
        while pending:
            if (block := pending.pop()) not in blocks:
                blocks.add(block)
                pending += self.predecessors[block]
        return Loop(header, latch, blocks)

    def in_order(self, loop: Loop) -> list[str]:
        """Each block after those that lead to it, and the blocks of each inner loop together."""
        ordered = {loop.header: None}
        returns = sum(header == loop.header for _, header in self._returns)
        if self.entry in loop.blocks or returns > 1:
            raise Obstacle("a loop with two ways in")
        for block in self._order:
            if block in loop.blocks and block not in ordered:
                inner = self.in_order(self.loops[block]) if block in self.loops else [block]
                ordered |= dict.fromkeys(inner)
        return list(ordered)


def walk(successors: dict[str, list[str]], entry: str) -> tuple[list[str], list[tuple[str, str]]]:
    """The blocks in reverse post-order, and the edges that go back in it. Every cycle has one."""
    finished, returns, seen, path = [], [], {entry}, {entry: iter(successors[entry])}
    while path:
        block = next(reversed(path))
        following = next(path[block], None)
        if following is None:
            finished.append(path.popitem()[0])
        elif following in path:
            returns.append((block, following))
        elif following not in seen:
            seen.add(following)
            path[following] = iter(successors[following])
    return finished[::-1], returns
