"""Write the instructions of a region, each once for all lanes."""

import re
from collections.abc import Callable, Iterator

from kacflow.compiler.primitives import LANES
from kacflow.compiler.widening.listing import CASTS, NAME, NESTED, Instruction, Obstacle, Operand
from kacflow.compiler.widening.region import NARROW, Region, is_note

MASK = f"<{LANES} x i1>"
WORDS = f"<{LANES} x i64>"
_LANE_NUMBERS = f"<{', '.join(f'i64 {lane}' for lane in range(LANES))}>"
_EIGHT_BYTES = "i64", "double"
_DIVISIONS = "sdiv", "udiv", "srem", "urem"
# LLVM's functions that take vectors, by the number of arguments that do.
_ON_VECTORS = {
    **dict.fromkeys(["fabs", "sqrt", "floor", "ceil", "trunc", "rint", "round"], 1),
    **dict.fromkeys(["abs", "cttz", "ctlz", "is.fpclass"], 1),
    **dict.fromkeys(["copysign", "minnum", "maxnum", "minimum", "maximum"], 2),
    **dict.fromkeys(["smin", "smax", "umin", "umax", "usub.sat", "uadd.sat"], 2),
    **dict.fromkeys(["fma", "fmuladd", "fshl", "fshr"], 3),
}
_SIZED_BY_STATE = "an array whose size depends on the state or on a draw"
_SHARED = "a change to something that the particles share"


def wide(kind: str) -> str:
    if not re.fullmatch(r"\w+", kind):
        raise Obstacle(_SIZED_BY_STATE if kind == "{ i64, i1 }" else NESTED)  # a checked product
    return f"<{LANES} x {kind}>"


def _interleaved(kind: str) -> str:
    numbers = re.compile(r"\b(i\d+|double|float|ptr)\b")
    if "{" in kind and not {"ptr", *_EIGHT_BYTES}.issuperset(numbers.findall(kind)):
        raise Obstacle(NARROW)
    return numbers.sub(rf"[{LANES} x \1]", kind)


class Writer:
    """A value that another block reads passes through a slot, of which LLVM makes a register.

    Whatever a lane outside the mask holds must never be branched on, stored or passed to a call.
    """

    def __init__(self, region: Region, is_pure: Callable[[str], bool], numbers: Iterator[int]):
        self.region, self._is_pure, self._numbers = region, is_pure, numbers
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.mask = ""
        self._slots: dict[object, str] = {}
        self._own = {i.name: i for i in region.instructions}
        # By name and whether it is the vector: the values at hand in the present block.
        self._at_hand: dict[tuple[str, bool], str] = {}
        self._everywhere: dict[str, str] = {}
        self._consecutive = {region.lane}  # integers that rise by 1 a lane, and pointers by a word

    def fresh(self) -> str:
        return f"%lanes.{next(self._numbers)}"

    def do(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def let(self, text: str) -> str:
        self.do(f"{(name := self.fresh())} = {text}")
        return name

    def slot(self, key: object, kind: str) -> str:
        if key not in self._slots:
            self._slots[key] = self.fresh()
            self.allocations.append(f"  {self._slots[key]} = alloca {kind}, align 64")
        return self._slots[key]

    def load(self, key: object, kind: str) -> str:
        return self.let(f"load {kind}, ptr {self.slot(key, kind)}")

    def store(self, key: object, kind: str, value: str) -> None:
        self.do(f"store {kind} {value}, ptr {self.slot(key, kind)}")

    def begin(self) -> None:
        """Point anew at the private arrays, where LLVM has moved that out of the loop."""
        read = dict.fromkeys(name for i in self.region.instructions for name in i.reads)
        for name in read:
            if name in self.region.private and name not in self._own:
                self._outer_pointer(name)

    def _outer_pointer(self, name: str) -> str:
        made = self.region.listing.definitions[name]
        if name in self._everywhere:
            return self._everywhere[name]
        if made.opcode == "alloca":
            pointer = self.slot(name, _interleaved(made.rest.partition(", align")[0]))
        elif made.opcode == "getelementptr":
            made.parse()
            base, *indices = made.operands
            path = ", ".join([self._outer_pointer(base.value), *map(str, indices)])
            pointer = self.let(f"getelementptr {_interleaved(made.element)}, ptr {path}")
        else:
            raise Obstacle("a choice between two arrays")
        self._everywhere[name] = pointer
        return pointer

    def enter(self, mask: str) -> None:
        self.mask, self._at_hand = mask, {}

    def form(self, instruction: Instruction) -> str:
        varies = instruction.name in self.region.varying
        return wide(instruction.type) if varies else instruction.type

    def define(self, instruction: Instruction, value: str, is_vector: bool) -> None:
        self._at_hand[instruction.name, is_vector] = value

    def forms_of(self, instruction: Instruction) -> list[tuple[tuple[str, bool], str]]:
        name = instruction.name
        forms = [((name, name in self.region.varying), self.form(instruction))]
        return forms + [((name, False), instruction.type)] * (name in self._consecutive)

    def hand_on(self, instruction: Instruction) -> None:
        for key, kind in self.forms_of(instruction):
            self.store(key, kind, self._at_hand[key])

    def one(self, value: str) -> str:
        """A value that the lanes share, or the first lane's of consecutive ones."""
        if value == self.region.lane:
            return "0"
        if value not in self._own:
            return self._everywhere.get(value, value)
        if (value, False) not in self._at_hand:
            self._at_hand[value, False] = self.load((value, False), self._own[value].type)
        return self._at_hand[value, False]

    def all(self, operand: Operand) -> str:
        kind, value = operand
        if value == self.region.lane:
            return _LANE_NUMBERS
        if value not in self.region.varying:
            return self._spread(kind, self.one(value))
        if (value, True) not in self._at_hand:
            self._at_hand[value, True] = self.load((value, True), wide(kind))
        return self._at_hand[value, True]

    def _spread(self, kind: str, value: str) -> str:
        if not value.startswith("%"):
            return f"splat ({kind} {value})"
        first = self.let(f"insertelement {wide(kind)} poison, {kind} {value}, i64 0")
        everywhere = f"{wide(kind)} poison, {wide('i32')} zeroinitializer"
        return self.let(f"shufflevector {wide(kind)} {first}, {everywhere}")

    def blend(self, mask: str, kind: str, chosen: str, otherwise: str) -> str:
        return self.let(f"select {MASK} {mask}, {kind} {chosen}, {kind} {otherwise}")

    def _filled(self, kind: str, vector: str) -> str:
        """With a live lane's value in the idle lanes, which makes them safe and no slower."""
        first = self.let(f"call i64 @lanes.first({MASK} {self.mask})")
        value = self.let(f"extractelement {wide(kind)} {vector}, i64 {first}")
        return self.blend(self.mask, wide(kind), vector, self._spread(kind, value))

    def _one_by_one(self, kind: str, template: str, *vectors: Operand) -> str:
        results = wide(kind)
        filled = [self._filled(*vector) for vector in vectors]
        result = "poison"
        for lane in range(LANES):
            values = (
                f"{kind} {self.let(f'extractelement {wide(kind)} {vector}, i64 {lane}')}"
                for (kind, _), vector in zip(vectors, filled, strict=True)
            )
            text = template.format(", ".join(values))
            if kind == "void":
                self.do(text)
            else:
                value = self.let(text)
                result = self.let(f"insertelement {results} {result}, {kind} {value}, i64 {lane}")
        return result

    def write(self, i: Instruction) -> None:
        varies = i.name in self.region.varying or not self.region.varying.isdisjoint(i.reads)
        is_private = not self.region.private.isdisjoint(i.reads)
        shows_address = i.opcode == "inttoptr" or (is_private and i.opcode in CASTS)
        if "volatile" in i.flags or "atomic" in i.flags or shows_address:
            raise Obstacle("an array assigned to part of a matrix; loop over the entries")
        if i.opcode == "store":
            self._store(i, *i.operands)
        elif i.opcode == "call" and not self._is_pure(i.callee):
            self._call_with_effects(i, varies)
        elif i.opcode == "getelementptr":
            self._point(i, varies)
        elif not varies:
            rest = re.sub(NAME, lambda name: self.one(name[0]), i.rest)
            self.define(i, self.let(f"{i.opcode} {rest}{i.notes}"), False)
        elif i.opcode == "load":
            self.define(i, self._load(i, i.operands[0].value), True)
        else:
            self.define(i, self._call(i) if i.opcode == "call" else self._arithmetic(i), True)
            if (i.opcode == "add" or "disjoint" in i.flags) and self._note_if_consecutive(i):
                first, second = (self.one(value) for _, value in i.operands)
                self.define(i, self.let(f"add i64 {first}, {second}"), False)

    def _arithmetic(self, i: Instruction) -> str:
        if choice := self._shared_choice(i):
            condition, *ways = choice
            kept = ", ".join(f"{wide(i.type)} {self.all(way)}" for way in ways)
            return self.let(f"select i1 {self.one(condition.value)}, {kept}")
        kinds = [wide(operand.type) for operand in i.operands]
        values = [self.all(operand) for operand in i.operands]
        if i.opcode in _DIVISIONS and i.operands[1].value.startswith(("%", "-")):
            values = [self._filled(i.type, value) for value in values]
        if i.opcode == "select":
            return self.let(f"select {', '.join(map(' '.join, zip(kinds, values, strict=True)))}")
        cast = f" to {wide(i.type)}" if i.opcode in CASTS else ""
        return self.let(f"{i.opcode} {i.flags}{kinds[0]} {', '.join(values)}{cast}")

    def _shared_choice(self, i: Instruction) -> list[Operand] | None:
        """As a choice on a condition that the lanes share. Spread to a mask, it is slow to use."""
        shared = [o for o in i.operands if o.type == "i1" and o.value not in self.region.varying]
        if i.opcode == "select":
            return i.operands if i.operands[0] in shared else None
        if i.opcode not in ("and", "or") or not shared:
            return None
        other = i.operands[i.operands[0] in shared]
        yes, no = Operand("i1", "true"), Operand("i1", "false")
        return [shared[0], other, no] if i.opcode == "and" else [shared[0], yes, other]

    def _call(self, i: Instruction) -> str:
        stem = re.sub(r"^llvm\.|\.[if]\d+$", "", i.callee)
        if i.callee.startswith("llvm.") and (n := _ON_VECTORS.get(stem)):
            vectors = [f"{wide(operand.type)} {self.all(operand)}" for operand in i.operands[:n]]
            arguments = ", ".join([*vectors, *map(str, i.operands[n:])])
            return self.let(f"call {wide(i.type)} @llvm.{stem}({arguments})")
        operands = [Operand(operand.type, self.all(operand)) for operand in i.operands]
        if not self._is_pure(f"{i.callee}.lanes") or i.callee.startswith("llvm."):
            return self._one_by_one(i.type, f"call {i.type} @{i.callee}({{}})", *operands)
        arguments = ", ".join(f"{wide(kind)} {self._filled(kind, v)}" for kind, v in operands)
        return self.let(f"call {wide(i.type)} @{i.callee}.lanes({arguments})")

    def _note_if_consecutive(self, total: Instruction) -> bool:
        moving = [value for _, value in total.operands if value in self.region.varying]
        if len(moving) == 1 and moving[0] in self._consecutive:
            self._consecutive.add(total.name)
        return total.name in self._consecutive

    def _point(self, i: Instruction, varies: bool) -> None:
        varying, is_private = self.region.varying, i.name in self.region.private
        start = f"getelementptr {_interleaved(i.element) if is_private else i.element}, "
        is_word = i.element in (*_EIGHT_BYTES, "[8 x i8]") and len(i.operands) == 2
        if not is_private and (is_word or i.operands[0].value in varying):
            self._note_if_consecutive(i)
        if not varies or i.name in self._consecutive:
            path = ", ".join(f"{kind} {self.one(value)}" for kind, value in i.operands)
            self.define(i, self.let(start + path), False)
        if varies:
            path = ", ".join(
                f"{wide(o.type)} {self.all(o)}"
                if o.value in varying
                else f"{o.type} {self.one(o.value)}"
                for o in i.operands
            )
            self.define(i, self.let(start + path), True)

    def _is_together(self, kind: str, pointer: str) -> bool:
        """Whether the lanes' values lie side by side."""
        if pointer not in self.region.private:
            return pointer in self._consecutive and kind in _EIGHT_BYTES
        if kind not in _EIGHT_BYTES:
            raise Obstacle(NARROW)
        return pointer not in self.region.varying

    def _places(self, pointer: str) -> Operand:
        places = self.all(Operand("ptr", pointer))
        if pointer in self.region.private:
            places = self.let(f"getelementptr i64, {wide('ptr')} {places}, {WORDS} {_LANE_NUMBERS}")
        return Operand("ptr", places)

    def _access(self, i: Instruction, pointer: str) -> str:
        scopes = re.findall(r", !(?:alias.scope|noalias) !\d+", i.notes)
        return f"ptr {self.one(pointer)}, align 8{''.join(scopes)}"

    def _load(self, i: Instruction, pointer: str) -> str:
        if self._is_together(i.type, pointer):
            return self.let(f"load {wide(i.type)}, {self._access(i, pointer)}")
        return self._one_by_one(i.type, f"load {i.type}, {{}}, align 1", self._places(pointer))

    def _store(self, i: Instruction, stored: Operand, place: Operand) -> None:
        kind, pointer, value = wide(stored.type), place.value, self.all(stored)
        # Numba leaves pointers in room that nothing reads. Reading one back is an obstacle.
        if self._is_together(stored.type.replace("ptr", "i64"), pointer):
            access = self._access(i, pointer)
            value = self.blend(self.mask, kind, value, self.let(f"load {kind}, {access}"))
            self.do(f"store {kind} {value}, {access}")
        elif pointer in self.region.private | self.region.varying and stored.type != "ptr":
            self._one_by_one("void", "store {}", Operand(stored.type, value), self._places(pointer))
        else:
            raise Obstacle(_SHARED)

    def _call_with_effects(self, i: Instruction, varies: bool) -> None:
        callee, mask, private = i.callee, f"{MASK} {self.mask}", self.region.private
        values = [value for _, value in i.operands]
        if callee == "llvm.experimental.noalias.scope.decl":
            self.lines.append(i.line)
        elif is_note(i) or (callee == "NRT_MemInfo_call_dtor" and values[0] in private):
            return  # our own arrays have no destructor
        elif callee == "free" and values[0] in private:
            self.do(f"call void @lanes.free({wide('ptr')} {self.all(i.operands[0])}, {mask})")
        elif not callee.startswith(("malloc", "llvm.memset", "llvm.memcpy", "llvm.memmove")):
            raise Obstacle(f"a list, sorting, or a NumPy function with no vector form ({callee})")
        elif callee == "malloc":
            if varies:
                raise Obstacle(_SIZED_BY_STATE)
            size = self.one(values[0])
            self.define(i, self.let(f"call ptr @lanes.malloc(i64 {size}, {mask})"), False)
        elif values[0] not in private:
            raise Obstacle(_SHARED)
        else:
            helper = "fill" if "memset" in callee else "copy"
            is_own = f"i1 {int(values[1] in private)}, " * (helper == "copy")
            if varies:
                vectors = ", ".join(f"{wide(o.type)} {self.all(o)}" for o in i.operands[:3])
                self.do(f"call void @lanes.{helper}_each({vectors}, {is_own}{mask})")
            else:
                shared = ", ".join(f"{kind} {self.one(value)}" for kind, value in i.operands[:3])
                self.do(f"call void @lanes.{helper}({shared}, {is_own}{mask})")
