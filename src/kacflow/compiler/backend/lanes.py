"""Compiled twins of `primitives` for one value or for a vector of lanes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from kacflow.compiler import memory, primitives
from kacflow.compiler.backend.kinds import RULES, Known, Lanes, Plan, Type, Value, plain, rule
from kacflow.compiler.backend.objects import fail_unless, invoke
from kacflow.compiler.primitives import LANES

PIECE = "kacflow."  # starts the name of a function that is compiled apart and linked in last
REAL, WORD = types.float64, types.int64
LETTERS = {"r": REAL, "w": WORD}


def _element(kind: Type) -> Type:
    return kind.element if isinstance(kind, Lanes) else plain(kind)


def _like(element: Type, *kinds: Type) -> Type:
    """`element`, on lanes if any of the kinds is."""
    return Lanes(element) if any(isinstance(kind, Lanes) for kind in kinds) else element


def common_type(*kinds: Type) -> Type:
    elements = {_element(kind) for kind in kinds}
    if any(isinstance(element, types.Float) for element in elements):
        return _like(REAL, *kinds)
    return _like(types.boolean if elements == {types.boolean} else WORD, *kinds)


def call_named(
    builder: Any, name: str, result: Any, values: Sequence[Value], **flags: Any
) -> Value:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, **flags)


def intrinsic(builder: Any, name: str, values: Sequence[Value], **flags: Any) -> Value:
    suffix = f"v{LANES}f64" if isinstance(values[0].type, ir.VectorType) else "f64"
    return call_named(builder, f"llvm.{name}.{suffix}", values[0].type, values, **flags)


def _uniform(element: Type, kinds: Sequence[Type], emit: Callable[..., Value]) -> Plan:
    """A plan whose arguments and result all have one type."""
    kind = _like(element, *kinds)
    return Plan(kind, lambda context, builder, values: emit(builder, *values), (kind,) * len(kinds))


def _register_uniform(function: Any, element: Type, emit: Callable[..., Value]) -> None:
    RULES[function] = lambda context, *kinds: _uniform(element, kinds, emit)


def _register_intrinsic(function: Any, name: str) -> None:
    _register_uniform(function, REAL, lambda builder, *values: intrinsic(builder, name, values))


def _register_elementary(function: Any, name: str, **flags: Any) -> None:
    def emit(builder: Any, x: Value) -> Value:
        if isinstance(x.type, ir.VectorType):
            return call_named(builder, f"{PIECE}{name}.lanes", x.type, [x])
        # The names that Numba gives the same functions in `math`, and that LLVM can simplify.
        scalar = f"llvm.{name}.f64" if name in ("exp", "log") else name
        return call_named(builder, scalar, x.type, [x], **flags)

    _register_uniform(function, REAL, emit)


_register_intrinsic(primitives.fused_multiply_add, "fma")
_register_intrinsic(primitives.sqrt, "sqrt")
_register_intrinsic(primitives.floor, "floor")
for _function in primitives.exp, primitives.expm1, primitives.log, primitives.log1p:
    _register_elementary(_function, _function.__name__)
_register_elementary(primitives.log_of_scale, "log", fastmath=("reassoc",))
_register_uniform(primitives.wrapping_add, WORD, ir.IRBuilder.add)
_register_uniform(primitives.wrapping_multiply, WORD, ir.IRBuilder.mul)
_register_uniform(primitives.shift_left, WORD, ir.IRBuilder.shl)
_register_uniform(primitives.shift_right, WORD, ir.IRBuilder.lshr)


@rule(primitives.multiply_add)
def _multiply_add(context: Any, *kinds: Type) -> Plan:
    if _element(common_type(*kinds)) == REAL:
        return _uniform(REAL, kinds, lambda builder, *abc: intrinsic(builder, "fmuladd", abc))
    return _uniform(WORD, kinds, lambda builder, a, b, c: builder.add(builder.mul(a, b), c))


def _reinterpret(source: Type, goal: Type, kind: Type) -> Plan:
    result = _like(goal, kind)

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        return builder.bitcast(values[0], context.get_value_type(result))

    return Plan(result, emit, (_like(source, kind),))


RULES[primitives.to_bits] = lambda context, kind: _reinterpret(REAL, WORD, kind)
RULES[primitives.from_bits] = lambda context, kind: _reinterpret(WORD, REAL, kind)


@rule(primitives.where)
def _where(context: Any, condition: Type, chosen: Type, otherwise: Type) -> Plan:
    kind = _like(_element(common_type(chosen, otherwise)), condition, chosen, otherwise)
    kinds = _like(types.boolean, condition), kind, kind
    return Plan(kind, lambda context, builder, values: builder.select(*values), kinds)


@rule(primitives.any_lane)
def _any_lane(context: Any, condition: Type) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        if not isinstance(condition, Lanes):
            return values[0]
        # Folded while they are as wide as the numbers, masks need no packing.
        words = builder.sext(values[0], ir.VectorType(cgutils.intp_t, LANES))
        while (half := words.type.count // 2) >= 4:
            words = builder.or_(
                *(_shuffle(builder, words, words, range(s, s + half)) for s in (0, half))
            )
        bits = builder.bitcast(builder.icmp_signed("<", words, words.type(None)), ir.IntType(4))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return Plan(types.boolean, emit)


@rule(primitives.rarely)
def _rarely(context: Any, condition: Type) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        found = _any_lane(context, condition).emit(context, builder, values)
        return call_named(builder, "llvm.expect.i1", found.type, [found, cgutils.false_bit])

    return Plan(types.boolean, emit)


@rule(primitives.redo)
def _redo(context: Any, condition: Type, value: Type, function: Type, *arguments: Type) -> Plan:
    singles = [_element(kind) for kind in arguments]
    on_lanes = isinstance(condition, Lanes)

    def call(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        if isinstance(function, Known):
            return invoke(context, builder, function, singles, values)
        of_math = context.typing_context.resolve_function_type(function, singles, {})
        return context.get_function(function, of_math)(builder, values)

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        result = cgutils.alloca_once_value(builder, values[1])
        with builder.if_then(_any_lane(context, condition).emit(context, builder, values), False):
            if not on_lanes:
                builder.store(call(context, builder, values[3:]), result)
            else:
                # Copied to memory, the lanes can be indexed; the usual path keeps registers.
                rooms = [cgutils.alloca_once_value(builder, v) for v in (values[1], *values[3:])]
                with _set_lanes(builder, values[0]) as lane:
                    places = [
                        builder.gep(
                            builder.bitcast(room, room.type.pointee.element.as_pointer()), [lane]
                        )
                        for room in rooms
                    ]
                    inputs = [builder.load(place) for place in places[1:]]
                    builder.store(call(context, builder, inputs), places[0])
                builder.store(builder.load(rooms[0]), result)
        return builder.load(result)

    kinds = condition, _like(REAL, condition), function, *(_like(k, condition) for k in singles)
    return Plan(kinds[1], emit, kinds)


@contextlib.contextmanager
def _set_lanes(builder: Any, mask: Value) -> Iterator[Value]:
    """Loop over the lanes of a mask in which at least one is set."""
    bits = builder.zext(builder.bitcast(mask, ir.IntType(LANES)), cgutils.intp_t)
    left = cgutils.alloca_once_value(builder, bits)
    body, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    bits = builder.load(left)
    yield builder.cttz(bits, cgutils.true_bit)
    bits = builder.and_(bits, builder.sub(bits, bits.type(1)))
    builder.store(bits, left)
    builder.cbranch(cgutils.is_not_null(builder, bits), body, done)
    builder.position_at_end(done)


@rule(primitives.adjacent)
def _adjacent(context: Any, table: Type, index: Type) -> Plan:
    kind = types.UniTuple(_like(REAL, index), 2)

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        data = context.make_array(table)(context, builder, values[0]).data
        if not isinstance(index, Lanes):
            places = [
                builder.gep(data, [builder.add(values[1], cgutils.intp_t(k))]) for k in (0, 1)
            ]
            return context.make_tuple(builder, kind, [builder.load(place) for place in places])
        # One load for each lane fetches both entries, and beats two gather instructions.
        pair = ir.VectorType(ir.DoubleType(), 2).as_pointer()
        indices = [builder.extract_element(values[1], cgutils.int32_t(i)) for i in range(LANES)]
        loaded = [
            builder.load(builder.bitcast(builder.gep(data, [i]), pair), align=8) for i in indices
        ]
        while len(loaded) > 1:
            both = range(2 * loaded[0].type.count)
            loaded = [
                _shuffle(builder, loaded[i], loaded[i + 1], both) for i in range(0, len(loaded), 2)
            ]
        halves = [_shuffle(builder, loaded[0], loaded[0], range(k, 2 * LANES, 2)) for k in (0, 1)]
        return context.make_tuple(builder, kind, halves)

    return Plan(kind, emit)


def _shuffle(builder: Any, first: Value, second: Value, lanes: range) -> Value:
    return builder.shuffle_vector(
        first, second, ir.VectorType(cgutils.int32_t, len(lanes))([*lanes])
    )


@rule(primitives.require)
def _require(context: Any, condition: Type, message: Type) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> None:
        fail_unless(context, builder, values[0])

    return Plan(types.none, emit, (types.boolean, message))


@rule(primitives.polynomial)
def _polynomial(context: Any, x: Type, coefficients: Type) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        terms = [
            context.cast(builder, c, REAL, x) for c in cgutils.unpack_tuple(builder, values[1])
        ]
        # Even and odd powers apart: two short chains keep the processor busier than a long one.
        square, halves = builder.fmul(values[0], values[0]), []
        for half in terms[1::2], terms[::2]:
            total = half.pop()
            while half:
                total = intrinsic(builder, "fmuladd", [total, square, half.pop()])
            halves.append(total)
        return intrinsic(builder, "fmuladd", [halves[0], values[0], halves[1]])

    return Plan(x, emit)


@rule(memory.spread)
def _spread(context: Any, value: Type) -> Plan:
    return Plan(Lanes(REAL), lambda context, builder, values: values[0], (Lanes(REAL),))


def _reduction(combine: Callable[[Any, Value, Value], Value]) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        vector = values[0]
        while (half := vector.type.count // 2) >= 1:
            halves = (_shuffle(builder, vector, vector, range(s, s + half)) for s in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return Plan(REAL, emit)


def _larger(builder: Any, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


RULES[memory.lane_sum] = lambda context, kind: _reduction(ir.IRBuilder.fadd)
RULES[memory.lane_max] = lambda context, kind: _reduction(_larger)


def call_piece(function: Any, arguments: Sequence[Type]) -> Plan:
    """Call a `lanewise` function by a name that says what to link: see `build.piece`."""
    letters = "".join("r" if isinstance(_element(kind), types.Float) else "w" for kind in arguments)
    result = _like(REAL, *arguments)
    name = f"{PIECE}{function.__module__}.{function.__name__}.{letters}"
    name += ".lanes" if isinstance(result, Lanes) else ""

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        return call_named(builder, name, context.get_value_type(result), values)

    return Plan(result, emit, tuple(_like(LETTERS[letter], result) for letter in letters))
