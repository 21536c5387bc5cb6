"""Move small arrays of known size from the heap to the stack, where LLVM makes registers of them.

One slot can stand for every array that a `malloc` returns if none is still in use when it runs
again. In SSA form, such a survivor has to pass through memory or through a phi at a loop's head.
"""

import re
from collections import defaultdict

from kacflow.compiler.widening.listing import FORWARDS, LABEL, NAME, walk

_MOST_BYTES = 4096
_MALLOC = re.compile(rf"  ({NAME}) = .*call .*@malloc\(i64 (\d+)\)")
_RELEASE = re.compile(rf".*call void @(?:free|NRT_MemInfo_call_dtor)\(ptr (?:\w+ )*({NAME})\)")
_DEFINITION = re.compile(rf"  ({NAME}) = (\w+)")
_HARMLESS = re.compile(rf"  (?:{NAME} = (?:load|icmp) |store (?!ptr )|.*call void @llvm\.mem)")


def move_to_stack(function: str) -> str:
    """Rewrite the text of one function."""
    lines = function.split("\n")
    sizes = {m[1]: int(m[2]) for m in map(_MALLOC.match, lines) if m and int(m[2]) <= _MOST_BYTES}
    if not sizes:
        return function
    flow = _Flow(lines)
    reach = {site: flow.derived_from(site) for site in sizes}
    movable = {site for site in sizes if not flow.escapes(reach[site])}
    # A pointer that is freed must come from the stack always or never.
    while mixed := {
        site
        for site in movable
        for value in reach[site] & flow.freed
        if not flow.origins(value) <= movable
    }:
        movable -= mixed
    on_stack = set().union(*(reach[site] for site in movable))

    def stays(line: str) -> bool:
        made, released = _MALLOC.match(line), _RELEASE.match(line)
        return not ((made and made[1] in movable) or (released and released[1] in on_stack))

    slots = [f"  {site} = alloca [{sizes[site]} x i8], align 16" for site in sorted(movable)]
    entry = next(i for i, line in enumerate(lines) if line.startswith("  "))
    text = "\n".join([*lines[:entry], *slots, *filter(stays, lines[entry:])])
    # `tail` promises that a call leaves the stack alone.
    return text.replace("tail call void @llvm.mem", "call void @llvm.mem") if movable else function


class _Flow:
    """Where each pointer of a function goes."""

    def __init__(self, lines: list[str]) -> None:
        self._uses: dict[str, list[tuple[str, str]]] = defaultdict(list)  # line, and its block
        self._inputs: dict[str, list[str]] = {}
        self.freed = {m[1] for m in map(_RELEASE.match, lines) if m}
        successors: dict[str, list[str]] = defaultdict(list)
        block = entry = ""
        for line in lines[1:]:
            if label := LABEL.match(line):
                block = f"%{label[1]}"
            elif line.startswith("  "):
                entry = entry if successors else block
                successors[block] += re.findall(rf"label ({NAME})", line)
                defined = _DEFINITION.match(line)
                operands = re.findall(NAME, line)[bool(defined) :]
                for operand in operands:
                    self._uses[operand].append((line, block))
                if defined and defined[2] in FORWARDS:
                    self._inputs[defined[1]] = re.findall(rf"(?:ptr|\[) ({NAME})", line)
        self._loop_heads = {head for _, head in walk(successors, entry)[1]}

    def derived_from(self, site: str) -> set[str]:
        found, pending = {site}, [site]
        while pending:
            for line, _ in self._uses[pending.pop()]:
                defined = _DEFINITION.match(line)
                if defined and defined[1] in self._inputs and defined[1] not in found:
                    found.add(defined[1])
                    pending.append(defined[1])
        return found

    def escapes(self, values: set[str]) -> bool:
        for line, block in (use for value in values for use in self._uses[value]):
            defined = _DEFINITION.match(line)
            if defined and defined[2] in FORWARDS:
                if defined[2] == "phi" and block in self._loop_heads:
                    return True
            elif not (_HARMLESS.match(line) or _RELEASE.match(line)):
                return True
        return False

    def origins(self, value: str) -> set[str]:
        seen, pending = {value}, [value]
        while pending:
            fresh = set(self._inputs.get(pending.pop(), ())) - seen
            seen |= fresh
            pending += fresh
        return seen - self._inputs.keys()
