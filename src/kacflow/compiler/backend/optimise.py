"""From Numba's raw LLVM code to vector machine code.

1. Inline everything, unroll loops of known length, and drop arrays that nobody keeps.
2. Widen the loops over the lanes. For other loops, tell LLVM that `exp`, `log` and the `lanewise`
   functions have vector versions, and let it vectorise.
3. Link those versions in, inline the small ones, and assemble.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from kacflow.compiler.backend.lanes import PIECE
from kacflow.compiler.backend.loops import APART
from kacflow.compiler.backend.pointers import READABLE
from kacflow.compiler.backend.stack import move_to_stack
from kacflow.compiler.native import target_machine
from kacflow.compiler.primitives import LANES
from kacflow.compiler.vector_derived import REPLACEMENTS
from kacflow.compiler.widening.control import widen
from kacflow.compiler.widening.listing import FUNCTION
from kacflow.compiler.widening.region import LANE_HINT

_PURE = "nounwind willreturn nosync nofree memory(none)"
_REMAINDER = r"= frem double (\S+), (\S+)"
_READABLE = rf"^declare .* @({re.escape(READABLE)}(\d+))\(.*$"
# Functions without side effects, which may run one lane at a time inside a vector loop.
PURE_LIBM = (
    "acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc exp2 expm1 fmod hypot log10 log1p "
    "log2 pow sinh sqrt tan tanh lgamma tgamma"
)
_DESTRUCTOR = "NRT_MemInfo_call_dtor"
_FROM_NUMBA = {"erf": "erf", "erfc": "erfc", "lgamma": "lgamma", "gamma": "tgamma"}
_LIBC = {*PURE_LIBM.split(), *REPLACEMENTS, "malloc", "calloc", "free", "ldexp"}
# Options of LLVM's, with its own values and ours. Its limit on unrolling keeps small matrices out
# of registers. And it turns choices back into branches, which random numbers defeat.
_UNROLLING = "unroll-threshold-aggressive", 300, 3000
# Work that has sunk below a law's check makes a branch of what could be a choice.
_SINKING = "instcombine-code-sinking", "true", "false"
_BRANCHING = "x86-cmov-converter", "true", "false"
# On lanes, a longer loop runs faster as a loop: unrolled, its values overflow the registers.
_ROUNDS = "unroll-full-max-count", 2**32 - 1, 8
_INLINED_LINES = 140  # enough for exp, log and the usual path of a normal draw


def link(modules: Iterable[Any], exported: Callable[[str], bool]) -> Any:
    """One module in which all but the exported functions are private and will be inlined."""
    whole = llvm.parse_assembly((Path(__file__).parent / "runtime.ll").read_text())
    machine = target_machine()
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    for module in modules:
        whole.link_in(module, preserve=True)
    _hide(whole, exported, inline=lambda function: True)
    return whole


def _hide(module: Any, exported: Callable[[str], bool], inline: Callable[[Any], bool]) -> None:
    for function in module.functions:
        if not function.is_declaration and not exported(function.name):
            function.linkage = "internal"
            if not function.name.startswith(APART):
                function.add_function_attribute("alwaysinline" if inline(function) else "noinline")
    for variable in module.global_variables:
        if not variable.is_declaration and not variable.name.startswith("llvm."):
            variable.linkage = "internal"


def _builder(vectorise: bool = False, unroll: bool = True) -> Any:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = vectorise
    options.loop_unrolling = unroll
    options.slp_vectorization = False
    return llvm.create_pass_builder(target_machine(), options)


def _run(module: Any, *names: str) -> None:
    passes = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, _builder())


def _simplify_functions(module: Any) -> None:
    for function in module.functions:
        if not function.is_declaration:
            builder = _builder()
            builder.getFunctionPassManager().run(function, builder)


@contextlib.contextmanager
def option(name: str, usual: object, ours: object) -> Iterator[None]:
    """LLVM's options hold for the whole process, Numba's other users included."""
    llvm.set_option("kacflow", f"-{name}={ours}")
    try:
        yield
    finally:
        llvm.set_option("kacflow", f"-{name}={usual}")


def simplify(module: Any, keeps_loops: bool = False) -> Any:
    """Step 1."""
    _run(
        module, "sroa", "simplify_cfg", "always_inliner", "global_opt", "global_dead_code_eliminate"
    )
    # Inlining hands a function's promise about its pointers only to the loads and stores that it
    # can trace to them, so those functions wait until their insides are inlined and tidy.
    _run(module, "sroa", "instruction_combine", "sroa")
    for function in module.functions:
        if function.name.startswith(APART):
            function.add_function_attribute("alwaysinline")
    _run(module, "always_inliner", "global_dead_code_eliminate")
    module = llvm.parse_assembly(_declare_pure(str(module)))
    with option(*_UNROLLING), option(*_ROUNDS) if keeps_loops else contextlib.nullcontext():
        _simplify_functions(module)
        # Each round learns the sizes of some arrays, which lets the next one remove them.
        while (moved := FUNCTION.sub(_to_stack, text := str(module))) != text:
            module = llvm.parse_assembly(moved)
            _simplify_functions(module)
    return module


def _to_stack(function: re.Match[str]) -> str:
    return move_to_stack(function[0])


def _declare_pure(text: str) -> str:
    # Code that calls libm's own loads without Numba.
    for theirs, name in _FROM_NUMBA.items():
        if f"@{name}(" not in text:
            text = text.replace(f"@numba_{theirs}(", f"@{name}(")
    names = "|".join([*PURE_LIBM.split(), re.escape(PIECE) + r"[\w.]+"])
    text = re.sub(rf"^(declare .* @(?:{names})\(.*\)).*$", rf"\1 {_PURE}", text, flags=re.M)
    promise = rf"declare noalias align 8 dereferenceable(\2) ptr @\1(ptr) {_PURE}"
    return re.sub(_READABLE, promise, text, flags=re.M)


def vectorise(module: Any, reorders_sums: bool, unrolls: bool) -> tuple[Any, list[str]]:
    """Steps 1 and 2. Also returns what kept `each_lane` loops scalar."""
    if LANE_HINT not in str(module):
        return _optimised(_with_pieces(simplify(module)), False, reorders_sums), []
    # An array that stops the lanes may yet vanish when all of its loops are unrolled.
    for keeps_loops in (False,) if unrolls else (True, False):
        with option(*_SINKING):
            module = simplify(module, keeps_loops)
        _run(module, "lower_switch", "loop_simplify", "lcssa", "instruction_namer")
        text, obstacles = widen(_with_pieces(module), _is_pure)
        if not obstacles:
            break
    return _optimised(text, True, reorders_sums), obstacles


def _with_pieces(module: Any) -> str:
    """The text, calling our names for the functions of libm that have vector versions."""
    text, n_remainders = re.subn(
        _REMAINDER, r"= call double @fmod(double \1, double \2)", str(module)
    )
    text += "\ndeclare double @fmod(double, double)\n" * bool(n_remainders)
    for name in REPLACEMENTS:
        text = re.sub(rf"@(llvm\.{name}\.f64|{name})\(", f"@{PIECE}{name}(", text)
    return text


def _optimised(text: str, has_lanes: bool, reorders_sums: bool) -> Any:
    # Speculatable, work that all particles share can leave their loop even from under a condition.
    libm = "|".join(PURE_LIBM.split())
    text = re.sub(
        rf"^(declare .* @(?:{libm})\(.*\)).*$", rf"\1 {_PURE} speculatable", text, flags=re.M
    )
    declared = re.compile(rf"^declare .*double @({re.escape(PIECE)}[\w.]+)\((.*?)\).*$", re.M)
    scalars = {
        name: re.findall(r"\b(double|i64)\b", arguments)
        for name, arguments in declared.findall(text)
        if not name.endswith(".lanes")
    }
    text = declared.sub("", text)
    for name, kinds in scalars.items():
        variant = f"_ZGV_LLVM_N{LANES}{'v' * len(kinds)}_{name}({name}.lanes)"
        text += f"\ndeclare double @{name}({', '.join(kinds)}) {_PURE} speculatable "
        text += f'"vector-function-abi-variant"="{variant}"'
        if not re.search(rf"^declare .*@{re.escape(name)}\.lanes\(", text, re.M):
            vectors = ", ".join(f"<{LANES} x {kind}>" for kind in kinds)
            text += f"\ndeclare <{LANES} x double> @{name}.lanes({vectors}) {_PURE}"
    # Unused as yet, the vector versions would be deleted before the vectoriser looks for them.
    kept = ", ".join(f"ptr @{name}.lanes" for name in scalars)
    module = llvm.parse_assembly(f"{text}\n@kept = constant [{len(scalars)} x ptr] [{kept}]")
    if has_lanes:
        module.verify()
        _run(module, "sroa", "always_inliner")
    with _reordering_sums() if reorders_sums else contextlib.nullcontext():
        builder = _builder(vectorise=True, unroll=not has_lanes)
        builder.getModulePassManager().run(module, builder)
    module.get_global_variable("kept").linkage = "internal"
    _run(module, "global_dead_code_eliminate", "strip_dead_prototype")
    return module


@contextlib.contextmanager
def _reordering_sums() -> Iterator[None]:
    """LLVM takes a forced width as leave to reorder a loop's sum, and nothing else.

    It then remarks on every loop that it leaves, straight to file descriptor 2.
    """
    with tempfile.TemporaryFile() as capture, option("force-vector-width", 0, LANES):
        original = os.dup(2)
        os.dup2(capture.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            capture.seek(0)
            os.write(2, b"".join(line for line in capture if not line.startswith(b"remark: ")))


def _is_pure(name: str) -> bool:
    if name.startswith("llvm."):
        return not re.match(r"llvm\.(mem|lifetime|assume|experimental|stack|trap|prefetch)", name)
    return name.startswith((PIECE, READABLE)) or name in PURE_LIBM.split()


def undefined(module: Any) -> list[str]:
    return [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]


def _is_small(function: Any) -> bool:
    return str(function).count("\n") <= _INLINED_LINES


def define_readable(text: str) -> str:
    return re.sub(_READABLE, r"define ptr @\1(ptr %same) { ret ptr %same }", text, flags=re.M)


def assemble(module: Any, exported: Callable[[str], bool]) -> tuple[bytes, list[str]]:
    """Step 3, once the pieces are linked. Also returns the symbols needed from Numba."""
    text = define_readable(str(module))
    # LLVM would turn `x[i] = where(c, y, x[i])` into a masked store, which crawls on AMD.
    chosen = set(re.findall(rf"^  (\S+) = select <{LANES} x i1>", text, re.M))
    text = re.sub(
        rf"store (<{LANES} x \w+> (%\S+), ptr)",
        lambda store: f"store volatile {store[1]}" if store[2] in chosen else store[0],
        text,
    )
    module = llvm.parse_assembly(text)
    _hide(module, exported, inline=_is_small)
    _run(module, "always_inliner", "global_dead_code_eliminate", "strip_dead_prototype")
    _run(module, "sccp", "instruction_combine", "simplify_cfg", "dead_code_elimination")
    # The loader reserves no room for its table of outside functions, but rounds this up to pages.
    module.link_in(llvm.parse_assembly("@room = global i8 1, align 4096"))
    module.verify()
    variables = [v.name for v in module.global_variables if v.is_declaration]
    needed = [n for n in undefined(module) + variables if n not in _LIBC]
    if needed == [_DESTRUCTOR]:  # nothing makes a block of Numba's own, so Numba need not load
        module.link_in(llvm.parse_assembly(f"define void @{needed.pop()}(ptr) {{ ret void }}"))
    with option(*_BRANCHING) if module.triple.startswith("x86") else contextlib.nullcontext():
        return target_machine().emit_object(module), needed
