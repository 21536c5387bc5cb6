"""From Python functions to machine code: the fingerprint, the cache, then the compiler.

Code that is already cached loads without importing Numba.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from kacflow.compiler import cache
from kacflow.compiler.fingerprint import Fingerprint, host_features
from kacflow.compiler.forms import NeedsWiderForm

Loaded = TypeVar("Loaded")

_lock = threading.RLock()
_loaded: dict[str, Any] = {}

if hasattr(os, "register_at_fork"):
    # A child must not inherit a compiler that another thread was half way through using.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    near = triple.startswith("x86_64") and "linux" in triple
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=host_features(),
        opt=3,
        # Code sits beside its constants (see `use_lmm`), so instructions can read them in place.
        **({"reloc": "pic", "codemodel": "small"} if near else {"codemodel": "jitdefault"}),
        jit=True,
    )


class Library:
    """Machine code for some functions of integers, pointers and records, which return integers.

    Attributes
    ----------
    obstacles : list of str
        Why an `each_lane` loop stayed scalar; empty when all became vector code.
    reusable : bool
        False if the code depends on something that no fingerprint can see.
    """

    def __init__(self, entry: cache.Entry, reusable: bool) -> None:
        import llvmlite.binding as llvm

        if entry.facts["needs_runtime"]:
            from kacflow.compiler.backend.target import start_runtime

            start_runtime(entry.facts["needs_runtime"])
        self.reusable = reusable
        self.obstacles: list[str] = entry.facts["obstacles"]
        self._arities: dict[str, int] = entry.facts["arities"]
        # An engine of its own, so that two users' symbols can never meet.
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), target_machine(), use_lmm=True
        )
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(entry.code))
        self._engine.finalize_object()
        self.addresses = {n: self._engine.get_function_address(f"entry.{n}") for n in self._arities}

    @functools.cache  # noqa: B019 (libraries stay loaded for good)
    def __getitem__(self, name: str) -> Callable[..., int]:
        """The function, taking addresses for pointers and records. It releases the GIL."""
        words = [ctypes.c_int64] * (1 + self._arities[name])
        return ctypes.CFUNCTYPE(*words)(self.addresses[name])


def compile_functions(
    *functions: Callable[..., int],
    notice: str = "",
    reorders_sums: bool = False,
    unrolls: bool = False,
) -> Library:
    """Compile functions whose arguments are annotated as `int`, a pointer or a `Record`.

    `notice` goes to standard error if the compiler has to run. With `reorders_sums`, every
    innermost loop becomes vector code if it can, a sum as `LANES` partial sums: for code that
    loops over data, which keeps the lanes from running at once. With `unrolls`, loops of a few
    dozen rounds are unrolled on lanes too, so that work which the lanes share can leave them.

    Raises
    ------
    ModelError
        If they do not compile.
    NeedsWiderForm
        If they `pack` floats into integer leaves.
    """
    fingerprint = Fingerprint(functions, reorders_sums, unrolls)

    def make() -> tuple[cache.Entry, bool]:
        from kacflow.compiler.backend.build import build

        return build(functions, fingerprint, reorders_sums, unrolls)

    return load_once(fingerprint.key, make, Library, notice)


def load_once(
    key: str,
    make: Callable[[], tuple[cache.Entry, bool]],
    load: Callable[[cache.Entry, bool], Loaded],
    notice: str = "",
) -> Loaded:
    """From memory, else from disk, else from `make`, which says whether it may be cached."""
    with _lock:
        if key in _loaded:
            return _loaded[key]  # type: ignore[no-any-return]
        entry = cache.fetch(key)
        cacheable = True
        if entry is None:
            if notice:
                print(notice, file=sys.stderr, flush=True)
            entry, cacheable = make()
            if cacheable:
                cache.store(key, entry)
        if "widen" in entry.facts:
            raise NeedsWiderForm(entry.facts["widen"])
        loaded = load(entry, cacheable)
        if cacheable:
            _loaded[key] = loaded
        return loaded
