"""Compile entry points into a cache entry."""

import contextlib
import gc
import importlib
import inspect
import typing
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.target_extension import target_override

from kacflow.compiler import cache
from kacflow.compiler.backend import operators, optimise, packing  # noqa: F401 (their rules)
from kacflow.compiler.backend.kinds import Lanes, Type, field_type
from kacflow.compiler.backend.lanes import LETTERS, PIECE, WORD, call_named
from kacflow.compiler.backend.messages import compile_error
from kacflow.compiler.backend.target import NAME, TARGET, begin_edition
from kacflow.compiler.fingerprint import Fingerprint
from kacflow.compiler.forms import NeedsWiderForm
from kacflow.compiler.vector_derived import REPLACEMENTS
from kacflow.errors import ModelError


def build(
    functions: Sequence[Callable[..., int]],
    fingerprint: Fingerprint,
    reorders_sums: bool,
    unrolls: bool,
) -> tuple[cache.Entry, bool]:
    """The entry, and whether the fingerprint covers all that went into it."""
    return build_with(
        lambda context: _compile(context, functions, reorders_sums, unrolls), fingerprint
    )


def build_with(
    make: Callable[[Any], cache.Entry], fingerprint: Fingerprint
) -> tuple[cache.Entry, bool]:
    """`build`, for any way to make an entry with a typing context."""
    with global_compiler_lock, target_override(NAME), warnings.catch_warnings(), _no_collection():
        warnings.simplefilter("ignore", errors.NumbaWarning)
        context = begin_edition()
        TARGET.target_context.refresh()
        try:
            entry = make(context)
        except NeedsWiderForm as request:
            entry = cache.Entry({"widen": request.leaves}, b"")
        except Exception as error:
            # For code that it cannot handle, Numba lets out exceptions of every kind.
            if not (context.failures or isinstance(error, errors.NumbaError | ModelError)):
                raise
            raise compile_error(error, context.failures) from error
        return entry, all(v is not NotImplemented and fingerprint.covers(v) for v in context.used)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Numba makes many objects, and the collector would search the whole heap again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _is_entry(name: str) -> bool:
    return name.startswith("entry.")


def argument_types(context: Any, function: Callable[..., int]) -> list[Type]:
    hints = typing.get_type_hints(function)
    return [field_type(context, hints[name]) for name in inspect.signature(function).parameters]


def _compile(
    context: Any, functions: Sequence[Callable[..., int]], reorders_sums: bool, unrolls: bool
) -> cache.Entry:
    modules: list[Any] = []
    seen: set[Any] = set()
    arities = {}
    for function in functions:
        kinds = argument_types(context, function)
        modules += exported(context, function, kinds, WORD, f"entry.{function.__name__}", seen)
        arities[function.__name__] = len(kinds)
    module, obstacles = optimise.vectorise(
        optimise.link(modules, _is_entry), reorders_sums, unrolls
    )
    while missing := [name for name in optimise.undefined(module) if name.startswith(PIECE)]:
        module.link_in(piece(context, missing[0]))
    code, needed = optimise.assemble(module, _is_entry)
    return cache.Entry({"arities": arities, "obstacles": obstacles, "needs_runtime": needed}, code)


def exported(
    context: Any, function: Any, kinds: Sequence[Type], result: Type, name: str, seen: set[Any]
) -> list[Any]:
    """The modules that define `name` as a C function. An exception makes it return -1."""
    target = TARGET.target_context
    compiled = context.compile(function, tuple(kinds))
    module = target.create_module(name)
    signature = ir.FunctionType(target.get_value_type(result), map(target.get_value_type, kinds))
    builder = ir.IRBuilder(ir.Function(module, signature, name).append_basic_block())
    call = target.call_internal_no_propagate
    status, value = call(builder, compiled.fndesc, compiled.signature, builder.function.args)
    value = target.cast(builder, value, compiled.signature.return_type, result)
    if result == WORD:
        value = builder.select(status.is_error, cgutils.intp_t(-1), value)
    builder.ret(value)
    return [llvm.parse_assembly(str(module)), *compiled.library.closure(seen)]


def piece(context: Any, name: str) -> Any:
    """A vector function or a `lanewise` one, compiled once for all models.

    Its name is `kacflow.exp`, or `kacflow.MODULE.FUNCTION.rrw` with a letter for each real or
    word argument; `.lanes` is added for the vector version.
    """
    key = Fingerprint(name).key
    if entry := cache.fetch(key):
        return llvm.parse_bitcode(entry.code)
    on_lanes = name.endswith(".lanes")
    stem = name.removeprefix(PIECE).removesuffix(".lanes")
    if stem in REPLACEMENTS:
        function = REPLACEMENTS[stem]
        letters = "r" * function.__code__.co_argcount
        if not on_lanes:
            return _from_libm(name, stem, len(letters))
    else:
        module_name, function_name, letters = stem.rsplit(".", 2)
        function = getattr(importlib.import_module(module_name), function_name)
    kinds = [LETTERS[letter] for letter in letters + "r"]
    *arguments, result = [Lanes(kind) for kind in kinds] if on_lanes else kinds
    modules = exported(context, function, arguments, result, name, set())
    module = optimise.simplify(optimise.link(modules, name.__eq__))
    cache.store(key, cache.Entry({}, module.as_bitcode()))
    return module


def _from_libm(name: str, stem: str, arity: int) -> Any:
    """For a single value, libm's branches and tables win."""
    module = TARGET.target_context.create_module(name)
    double = TARGET.target_context.get_value_type(types.float64)
    builder = ir.IRBuilder(
        ir.Function(module, ir.FunctionType(double, [double] * arity), name).append_basic_block()
    )
    builder.ret(call_named(builder, stem, double, builder.function.args))
    return llvm.parse_assembly(str(module))
