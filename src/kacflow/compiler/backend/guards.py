"""Make a user's compiled code fail, or copy, wherever it would otherwise part from Python."""

import math
import operator
from typing import Any

from numba.core import analysis, ir

from kacflow.compiler import reductions, substitutes
from kacflow.compiler.backend.editing import Editor, is_expression
from kacflow.compiler.primitives import require

_DIVISIONS = operator.floordiv, operator.mod, operator.ifloordiv, operator.imod
_ROUNDINGS = int, round, math.floor, math.ceil, math.trunc


def guard_arithmetic(editor: Editor) -> None:
    for line in editor.expressions("binop", "inplace_binop"):
        value = line.value
        right = editor.definition(value.rhs)
        if value.op == "inplace_binop" and not is_expression(right, "binop"):
            value.rhs = editor.call(substitutes.unshared, value.rhs)
        if value.fn in _DIVISIONS:
            editor.call(substitutes.check_division, value.lhs, value.rhs)
        elif value.fn in (operator.pow, operator.ipow):
            negative = isinstance(right, ir.Const) and isinstance(right.value, int)
            negative = negative and right.value < 0
            if negative or (is_expression(right, "unary") and right.fn is operator.neg):
                value.lhs = editor.call(substitutes.inexact, value.lhs)
            editor.call(substitutes.check_power, value.lhs, value.rhs)


def guard_arrays(editor: Editor) -> None:
    for line in editor.expressions("getattr"):
        if line.value.attr == "flat":
            editor.call(substitutes.check_flat, line.value.value)
    for line in editor.statements():
        index = editor.definition(line.index) if isinstance(line, ir.SetItem) else None
        if index and is_expression(index, "call") and editor.known_value(index.func) is slice:
            editor.call(substitutes.assign_slice, line.target, line.index, line.value)
            editor.drop_statement()


def guard_calls(editor: Editor) -> None:
    for line in editor.expressions("call"):
        call = line.value
        function, n_arguments = editor.known_value(call.func), len(call.args) + len(call.kws)
        if len(call.args) == n_arguments == 1 and any(function is f for f in _ROUNDINGS):
            editor.call(substitutes.check_rounding, call.args[0])
        elif substitute := substitutes.substitute_for(function, len(call.args), dict(call.kws)):
            call.func = editor.constant(substitute)
        elif (
            n_arguments == 0
            and is_expression(method := editor.definition(call.func), "getattr")
            and method.attr in reductions.METHODS
        ):
            call.func, call.args = editor.constant(reductions.METHODS[method.attr]), [method.value]
    # Numba would ask for the types of the functions that were replaced.
    editor.drop_unused(
        lambda value: isinstance(value, ir.Global) or is_expression(value, "getattr")
    )


def _read_unassigned(blocks: dict[int, Any]) -> set[str]:
    """The named variables that some path through the function reads before it assigns them."""
    needed, assigned = analysis.compute_use_defs(blocks)
    total = -1
    while total < (total := sum(map(len, needed.values()))):
        for label, block in blocks.items():
            for following in block.terminator.get_targets():
                needed[label] |= needed[following] - assigned[label]
    return {name for name in needed[min(blocks)] if not name.startswith("$")}


def guard_variables(editor: Editor) -> None:
    """Numba reads 0 from a variable that only some branches assign."""
    first = min(editor.blocks)
    is_set = {name: editor.new_variable() for name in sorted(_read_unassigned(editor.blocks))}
    for line in editor.statements():
        target = line.target if isinstance(line, ir.Assign) else None
        read = line.list_vars()
        if target is not None:
            read.remove(target)
        for variable in read:
            if variable.name in is_set:
                editor.call(require, is_set[variable.name], editor.constant("not assigned"))
        if target is not None and target.name in is_set:
            editor.insert(ir.Const(True, line.loc), is_set[target.name])
    place = editor.function.loc
    editor.blocks[first].body[:0] = [
        ir.Assign(ir.Const(False, place), flag, place) for flag in is_set.values()
    ]
    editor.refresh()
