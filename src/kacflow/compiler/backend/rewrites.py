"""Changes to a function's Numba IR before it is typed."""

import inspect
import types as pytypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import compiler, ir, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass

from kacflow.compiler.backend import guards
from kacflow.compiler.backend.bytecode import adapt_bytecode
from kacflow.compiler.backend.editing import Editor, is_expression
from kacflow.compiler.backend.objects import bind_captured
from kacflow.compiler.fingerprint import is_sealed

_DISPLAYS = "build_list", "build_tuple"
_TAKE_TUPLES = np.array, np.asarray, np.zeros, np.ones, np.empty, np.full, np.reshape, np.transpose
_JOIN_ARRAYS = np.concatenate, np.hstack, np.vstack, np.stack, np.column_stack


def _lists_to_tuples(editor: Editor) -> None:
    """Turn a list written straight into a call, as in `np.array([a, b])`, into a tuple.

    A list lives on the heap and keeps the loop around it scalar. A tuple costs nothing. Most of
    Numba's NumPy takes neither, and gets an array.
    """

    def freeze(variable: Any) -> bool:
        if not (value := editor.display(variable, "build_list")):
            return False
        value.op = "build_tuple"
        for item in value.items:
            freeze(item)
        return True

    def as_array(variable: Any) -> Any:
        return editor.call(np.array, variable) if freeze(variable) else variable

    for line in editor.expressions("call"):
        call = line.value
        function = editor.known_value(call.func)
        whole = editor.display(call.args[0], *_DISPLAYS) if call.args else None
        if whole and any(function is f for f in _JOIN_ARRAYS):
            items = [as_array(item) for item in whole.items]
            call.args = [editor.insert(ir.Expr.build_tuple(items, call.loc)), *call.args[1:]]
        elif _wants_arrays(function):
            call.args = [as_array(argument) for argument in call.args]
        for argument in [*call.args, *dict(call.kws).values()]:
            freeze(argument)
    editor.drop_unused(lambda value: is_expression(value, *_DISPLAYS))


def _wants_arrays(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    is_numpy = isinstance(function, np.ufunc) or module.partition(".")[0] == "numpy"
    return is_numpy and not any(function is f for f in _TAKE_TUPLES)


def _drop_messages(editor: Editor) -> None:
    """Python finds the exception by running the code again, so it need not compile."""
    for block in editor.blocks.values():
        if isinstance(end := block.terminator, ir.Raise):
            kept = [s for s in block.body if isinstance(getattr(s, "value", None), ir.Arg)]
            block.body = [*kept, ir.StaticRaise(ValueError, None, end.loc)]
    editor.refresh()


def _reveal_nones(editor: Editor) -> None:
    """Numba prunes a branch on `a is None` for an argument, but not for `self.a`."""
    for line in editor.expressions("getattr"):
        owner = editor.definition(line.value.value)
        if isinstance(owner, ir.Arg):
            kind = editor.state.args[owner.index]
            fields = zip(getattr(kind, "fields", ()), getattr(kind, "types", ()), strict=False)
            if dict(fields).get(line.value.attr) == types.none:
                line.value = ir.Const(None, line.loc)


class _Captured(NamedTuple):
    """Stands in a closure's cell for an item of the function's first argument."""

    position: int


def _convert_closures(editor: Editor) -> None:
    """Make an inner function that is passed on into a method of the values that it captures."""
    for line in editor.expressions("make_function"):
        made = line.value
        captured = editor.definition(made.closure).items if made.closure else []
        if made.defaults or any(editor.definition(variable) is None for variable in captured):
            continue  # reassigned, so not a value: Numba explains
        cells = tuple(pytypes.CellType(_Captured(i)) for i in range(len(captured)))
        scope = editor.function.func_id.func.__globals__
        function: Any = pytypes.FunctionType(made.code, scope, closure=cells)
        first = inspect.Parameter("_captured", inspect.Parameter.POSITIONAL_ONLY)
        rest = inspect.signature(function).parameters.values()
        function.__signature__, function.__inner__ = inspect.Signature([first, *rest]), True
        values = editor.insert(ir.Expr.build_tuple(list(captured), line.loc))
        line.value = editor.call(bind_captured, editor.constant(function), values)


def _read_captured(editor: Editor) -> None:
    for line in editor.statements():
        value = getattr(line, "value", None)
        if isinstance(value, ir.FreeVar) and isinstance(value.value, _Captured):
            values = editor.blocks[min(editor.blocks)].scope.get("_captured")
            line.value = ir.Expr.static_getitem(values, value.value.position, None, line.loc)


def is_model_code(function: Any) -> bool:
    """Our own kernels are written for the compiler, and need none of the help that models get."""
    module = function.__globals__.get("__name__") or ""
    ours = module.startswith("kacflow.") and not module.startswith("kacflow.models.")
    return not ours and not is_sealed(module)


def _before_inlining(state: Any) -> None:
    editor = Editor(state)
    _lists_to_tuples(editor)
    if is_model_code(state.func_id.func):
        _drop_messages(editor)
        _read_captured(editor)
    editor.finish()


def _after_inlining(state: Any) -> None:
    """The inner functions that are called on the spot are now part of the code."""
    editor = Editor(state)
    editor.refresh()
    for change in _lists_to_tuples, _drop_messages, _reveal_nones, _convert_closures:
        change(editor)
    guards.guard_arithmetic(editor)
    guards.guard_arrays(editor)
    guards.guard_calls(editor)
    guards.guard_variables(editor)
    editor.finish()


def _as_pass(change: Callable[[Any], None]) -> Any:
    @register_pass(mutates_CFG=True, analysis_only=False)
    class Pass(FunctionPass):
        _name = f"kacflow_{change.__name__}"

        def __init__(self) -> None:
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            change(state)
            return True

    return Pass


_BEFORE, _AFTER = _as_pass(_before_inlining), _as_pass(_after_inlining)


def _spare_passes(passes: Any, code: pytypes.CodeType) -> None:
    """Our own code needs no `with`, no fused array expressions and no checks between passes."""
    spared = [untyped_passes.WithLifting, typed_passes.NopythonRewrites]
    if not any(map(inspect.iscode, code.co_consts)):
        spared.append(untyped_passes.InlineClosureLikes)
        passes._ENFORCING = False
    passes.passes = [entry for entry in passes.passes if entry[0] not in spared]


class Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        if is_model_code(self.state.func_id.func):
            adapt_bytecode(self.state)
            passes.add_pass_after(_AFTER, untyped_passes.InlineClosureLikes)
        else:
            _spare_passes(passes, self.state.func_id.code)
        passes.add_pass_after(_BEFORE, untyped_passes.IRProcessing)
        passes.finalize()
        return [passes]
