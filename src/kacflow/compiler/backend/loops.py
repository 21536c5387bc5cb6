"""Compiled twins of `attempt`, `apart` and `each_lane`: the calls that make the vector loop."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from kacflow.compiler import primitives
from kacflow.compiler.backend.kinds import Known, Plan, Type, Value, rule
from kacflow.compiler.backend.lanes import WORD
from kacflow.compiler.primitives import LANES
from kacflow.compiler.widening.region import LANE_HINT

APART = "apart."  # starts the name of a function whose pointers do not overlap


@rule(primitives.attempt)
def _attempt(context: Any, function: Known, *arguments: Type) -> Plan:
    result = context.compile(function.value, arguments)

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> Value:
        context.add_linking_libs([result.library])
        call = context.call_internal_no_propagate
        status, _ = call(builder, result.fndesc, result.signature, values[1:])
        return builder.not_(status.is_error)

    return Plan(types.boolean, emit)


@rule(primitives.apart)
def _apart(context: Any, function: Known, *arguments: Type) -> Plan:
    result = context.compile(function.value, arguments)

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> None:
        context.add_linking_libs([result.library])
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        name = builder.module.get_unique_name(APART + builder.function.name)
        promise = ir.Function(builder.module, signature, name)
        for kind, argument in zip(arguments, promise.args, strict=True):
            if isinstance(kind, types.CPointer):
                argument.add_attribute("noalias")
        inner = ir.IRBuilder(promise.append_basic_block())
        context.call_internal_no_propagate(inner, result.fndesc, result.signature, promise.args)
        inner.ret_void()
        builder.call(promise, values[1:])

    return Plan(types.none, emit)


@rule(primitives.each_lane)
def _each_lane(context: Any, function: Known, *arguments: Type) -> Plan:
    result = context.compile(function.value, (WORD, *arguments))

    def emit(context: Any, builder: Any, values: Sequence[Value]) -> None:
        context.add_linking_libs([result.library])
        entry, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        lane = builder.phi(cgutils.intp_t)
        call = context.call_internal_no_propagate
        call(builder, result.fndesc, result.signature, [lane, *values[1:]])
        following = builder.add(lane, lane.type(1), flags=("nsw", "nuw"))
        lane.add_incoming(lane.type(0), entry)
        lane.add_incoming(following, builder.block)
        done = builder.append_basic_block()
        branch = builder.cbranch(builder.icmp_signed("<", following, lane.type(LANES)), body, done)
        branch.set_metadata("llvm.loop", _vector_loop_hints(builder.module))
        builder.position_at_end(done)

    return Plan(types.none, emit)


def _vector_loop_hints(module: Any) -> Any:
    hints = [
        module.add_metadata([LANE_HINT]),
        module.add_metadata(["llvm.loop.vectorize.enable", cgutils.false_bit]),
        module.add_metadata(["llvm.loop.unroll.disable"]),
    ]
    # LLVM knows a loop's node by its pointing at itself.
    node = module.add_metadata([f"loop {len(module.metadata)}"])
    node.operands = (node, *hints)
    return _ByReference(node)


class _ByReference:
    """Keeps llvmlite from hashing a node that contains itself."""

    def __init__(self, node: Any) -> None:
        self.get_reference = node.get_reference
