"""Compile for one lane a thread, up to the point at which the GPU and the simulator part."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, types

from kacflow.compiler import cache, memory, primitives
from kacflow.compiler.backend import optimise
from kacflow.compiler.backend.build import argument_types, build_with, exported, piece
from kacflow.compiler.backend.kinds import RULES, Known, Plan, Type, Value
from kacflow.compiler.backend.lanes import PIECE, REAL, WORD, call_named
from kacflow.compiler.cuda import primitives as device
from kacflow.compiler.cuda.kernels import KERNEL
from kacflow.compiler.cuda.linking import c_name, source_of
from kacflow.compiler.fingerprint import Fingerprint
from kacflow.errors import ModelError

_PURE = "nounwind willreturn speculatable memory(none)"
# `convergent` keeps LLVM from copying a call into branches that only some threads take.
_DECLARATIONS = f"""
declare range(i64 0, {device.THREADS}) i64 @device.thread_index() {_PURE}
declare range(i64 0, 2147483648) i64 @device.block_index() {_PURE}
declare range(i64 1, 2147483648) i64 @device.block_count() {_PURE}
declare range(i64 0, 65536) i64 @device.member_index() {_PURE}
declare ptr @device.shared_floats() {_PURE}
declare ptr @device.shared_words() {_PURE}
declare i64 @device.add_atomically(ptr, i64) nounwind memory(argmem: readwrite)
declare void @device.barrier() convergent nounwind
declare double @device.shuffle(double, i64) convergent nounwind memory(inaccessiblemem: readwrite)
declare void @device.empty_heap() nounwind memory(inaccessiblemem: readwrite)
declare void @device.fetch_ahead(ptr) nounwind memory(inaccessiblemem: readwrite)
"""

_LARGEST_HEAP = 65_536  # the driver sets this much aside for every thread that a GPU can hold
# A loop over data, once unrolled, has all its reads moved to the front and out of the registers.
_UNROLLING = "unroll-full-max-count", 2**32 - 1, 128

# Kept apart from the CPU's, and by whether a vector of lanes is a single number.
_plans: dict[bool, dict[Any, Plan]] = {False: {}, True: {}}


def _external(name: str, result: Type, *arguments: Type) -> Callable[..., Plan]:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        returned = ir.VoidType() if result == types.none else context.get_value_type(result)
        value = call_named(builder, f"device.{name}", returned, values)
        return None if result == types.none else value

    return lambda context, *kinds: Plan(result, emit, arguments)


def _lane(builder: Any) -> Value:
    return call_named(builder, "device.lane", cgutils.intp_t, [])


def _own_place(builder: Any, values: Sequence[Value]) -> Value:
    return builder.gep(values[0], [builder.add(values[1], _lane(builder))], inbounds=True)


def _load_lane(context: Any, pointer: Type, index: Type) -> Plan:
    return Plan(REAL, lambda _, builder, v: builder.load(_own_place(builder, v)), (pointer, WORD))


def _store_lane(context: Any, pointer: Type, index: Type, value: Type) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> None:
        builder.store(values[2], _own_place(builder, values))

    return Plan(types.none, emit, (pointer, WORD, REAL))


def _itself(context: Any, value: Type) -> Plan:
    return Plan(REAL, lambda context, builder, values: values[0], (REAL,))


def _own_lane(context: Any, function: Known, *arguments: Type) -> Plan:
    result = context.compile(function.value, (WORD, *arguments))

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> None:
        context.add_linking_libs([result.library])
        call = context.call_internal_no_propagate
        call(builder, result.fndesc, result.signature, [_lane(builder), *values[1:]])

    return Plan(types.none, emit)


def _call(context: Any, address: Type, *arguments: Type) -> Plan:
    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        call_named(builder, "device.empty_heap", ir.VoidType(), [])  # a raise frees nothing
        record = builder.inttoptr(values[1], cgutils.voidptr_t)
        return call_named(builder, "device.called", cgutils.intp_t, [record, *values[2:]])

    return Plan(WORD, emit)


def _nth(context: Any, first: Type, index: Type) -> Plan:
    size = cgutils.intp_t(8 * len(first.instance_class.field_types))

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        return builder.gep(values[0], [builder.mul(values[1], size)], inbounds=True)

    return Plan(first, emit, (first, WORD))


def _no_prefetch(context: Any, *arguments: Type) -> Plan:
    return Plan(types.none, lambda context, builder, values: None)


_FLOATS, _WORDS = types.CPointer(REAL), types.CPointer(WORD)
_RULES: dict[Any, Callable[..., Plan]] = {
    device.thread_index: _external("thread_index", WORD),
    device.block_index: _external("block_index", WORD),
    device.block_count: _external("block_count", WORD),
    device.member_index: _external("member_index", WORD),
    device.barrier: _external("barrier", types.none),
    device.shuffle: _external("shuffle", REAL, REAL, WORD),
    device.shared_floats: _external("shared_floats", _FLOATS),
    device.shared_words: _external("shared_words", _WORDS),
    device.add_atomically: _external("add_atomically", WORD, _WORDS, WORD),
    device.fetch_ahead: _external("fetch_ahead", types.none, _FLOATS),
    device.nth: _nth,
    primitives.each_lane: _own_lane,
    memory.prefetch: _no_prefetch,
    memory.call_address: _call,
}
_SPREAD_RULES: dict[Any, Callable[..., Plan]] = {
    memory.load_lanes: _load_lane,
    memory.store_lanes: _store_lane,
    memory.spread: _itself,
    memory.lane_max: _itself,  # a thread answers for its own lane alone
}


@contextlib.contextmanager
def _device_rules(context: Any, spreads_lanes: bool) -> Iterator[None]:
    """Numba's lock is held, so no other build sees these rules."""
    rules, plans = dict(RULES), context.plans
    RULES.update(_RULES | _SPREAD_RULES if spreads_lanes else _RULES)
    context.plans = _plans[spreads_lanes]
    try:
        yield
    finally:
        RULES.clear()
        RULES.update(rules)
        context.plans = plans


def _launchers(names: Sequence[str], spreads_lanes: bool) -> Any:
    text = f"""{_DECLARATIONS}
define i64 @device.lane() {{
  %thread = call i64 @device.thread_index()
  %lane = and i64 %thread, {primitives.LANES - 1 if spreads_lanes else 0}
  ret i64 %lane
}}"""
    for name in names:
        text += f"""
declare i64 @entry.{name}(ptr)
define void @{KERNEL}{name}(ptr %record) convergent {{
  call i64 @entry.{name}(ptr %record)
  ret void
}}"""
    return llvm.parse_assembly(text)


def build(
    functions: Sequence[Callable[..., int]],
    called: Callable[..., int] | None,
    spreads_lanes: bool,
    fingerprint: Fingerprint,
) -> tuple[cache.Entry, bool]:
    def modules_of(context: Any, symbols: dict[str, Any], spreads: bool) -> list[Any]:
        seen: set[Any] = set()
        with _device_rules(context, spreads):
            return [
                module
                for symbol, f in symbols.items()
                for module in exported(context, f, argument_types(context, f), WORD, symbol, seen)
            ]

    def make(context: Any) -> cache.Entry:
        # The loops around `called` are compiled once for all models.
        key = Fingerprint("around", functions, spreads_lanes).key
        if called and (entry := cache.fetch(key)):
            whole = llvm.parse_bitcode(entry.code)
        else:
            own = modules_of(context, {f"entry.{f.__name__}": f for f in functions}, spreads_lanes)
            whole = _inlined([_launchers([f.__name__ for f in functions], spreads_lanes), *own])
            if called:
                cache.store(key, cache.Entry({}, whole.as_bitcode()))
        if called:
            # In a model's own code a vector is always part of one matrix product.
            model = modules_of(context, {"device.called": called}, False)
            whole = _inlined([whole, _launchers([], spreads_lanes), *model])
        while missing := [name for name in optimise.undefined(whole) if name.startswith(PIECE)]:
            whole.link_in(piece(context, missing[0]))
        text = _with_heap(optimise.define_readable(str(whole)))
        _refuse_what_a_device_lacks(text)
        return cache.Entry({}, text.encode())

    return build_with(make, fingerprint)


def _inlined(modules: Sequence[Any]) -> Any:
    text = str(optimise.link(modules, lambda name: name.startswith(KERNEL)))
    # Linking keeps whichever declaration it met first, and Numba's promise nothing.
    text = re.sub(r"^declare .* @device\.(?!called).*$", "", text, flags=re.M) + _DECLARATIONS
    with optimise.option(*_UNROLLING):
        return optimise.simplify(llvm.parse_assembly(text))


def _with_heap(text: str) -> str:
    if not re.search(r"call .*@malloc\(", text):
        return re.sub(r".*@device\.empty_heap\(.*\n", "", text)
    known = re.findall(r"call [^@\n]*@malloc\(i64 (?:noundef )?(\d+)\)", text)
    size = device.HEAP_BYTES + sum(int(n) + -int(n) % 16 + 16 for n in known)
    if size > _LARGEST_HEAP:
        raise ModelError(
            f"Its arrays take {size:,} bytes a particle, and a GPU allows {_LARGEST_HEAP:,}. "
            'Sum over long data in a loop, or use device="cpu".'
        )
    text = re.sub(r"^declare .*@(malloc|free|NRT_MemInfo_call_dtor)\(.*$", "", text, flags=re.M)
    text = text.replace("tail call", "call")  # `tail` promises to leave the stack alone
    text = re.sub(r"call [^@\n]*@malloc\((.*)\).*", r"call ptr @heap.malloc(ptr %heap, \1)", text)
    text = re.sub(r"call void @free\((.*)\).*", r"call void @heap.free(\1)", text)
    text = re.sub(r"call void @device\.empty_heap.*", "call void @heap.empty(ptr %heap)", text)
    room = f"  %heap = alloca [{size} x i8], align 16\n"
    text = re.sub(rf"^define void @{KERNEL}.*\n(\S.*\n)?", lambda m: m[0] + room, text, flags=re.M)
    return text + source_of("heap.ll", HEAP=size)


def _refuse_what_a_device_lacks(text: str) -> None:
    called = set(re.findall(r"call [^@\n]*@([\w.]+)\(", text))
    outside = called & set(re.findall(r"^declare [^@]*@([\w.]+)\(", text, re.M))
    lacking = sorted(name for name in outside if "." not in name and not c_name(name))
    if lacking:
        raise ModelError(
            f"The model needs routines that a GPU lacks ({', '.join(lacking)}), as lists and "
            "`np.linalg` do. Use tuples, work values out in a `functools.cached_property`, or use "
            'device="cpu".'
        )
