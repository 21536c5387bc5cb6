"""A test aid that runs a GPU's kernels on the CPU. It is slow, and nothing falls back on it.

It takes the very module that becomes PTX. Each thread is a coroutine that stops at every barrier
and shuffle, and one warp runs all the way to a barrier before the next one starts. With the order
reversed, a missing barrier therefore changes the result. Threads that stop at different places,
and writes past the end of an allocation, are errors. New memory is full of NaN.
"""

import ctypes
import itertools
import math
import re
import threading
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from kacflow.compiler import cache
from kacflow.compiler.cuda import linking
from kacflow.compiler.cuda.kernels import KERNEL, Module
from kacflow.compiler.cuda.primitives import MOST_MEMBERS, SHARED_FLOATS, THREADS, WARP
from kacflow.compiler.fingerprint import Fingerprint
from kacflow.compiler.memory import (
    Floats,
    Record,
    address_of,
    aligned,
    call_address,
    local_words,
)
from kacflow.compiler.native import Library, compile_functions, load_once, target_machine
from kacflow.errors import DeviceError

_ENDED = 0  # a thread's place; barriers have odd ones and shuffles even ones
_GUARD, _POISON = 256, 0xFF
_lock = threading.Lock()  # a kernel's `Machine` serves one launch at a time


class Machine(Record):
    """What `simulated.ll` reads, and where the running thread stopped."""

    thread: int
    block: int
    n_blocks: int
    member: int
    turn: int
    place: int


class Launch(Record):
    start: int  # start(record) makes a thread, resume(thread) runs it, and release(thread) ends it
    resume: int
    release: int
    record: int
    n_members: int
    backwards: int


def _in_order(launch: Launch, i: int, count: int) -> int:
    return count - 1 - i if launch.backwards else i


def _run_block(launch: Launch, machine: Machine) -> bool:
    threads = local_words(THREADS)
    for thread in range(THREADS):
        threads[thread] = call_address(launch.start, launch.record)
    stop = 1
    while stop != _ENDED:
        for i in range(THREADS // WARP):
            first, place = WARP * _in_order(launch, i, THREADS // WARP), 2
            while place != _ENDED and place % 2 == 0:
                machine.turn = 1 - machine.turn
                for lane in range(WARP):
                    machine.thread = first + _in_order(launch, lane, WARP)
                    call_address(launch.resume, threads[machine.thread])
                    if lane and machine.place != place:
                        return False
                    place = machine.place
            if i and place != stop:
                return False
            stop = place
    for thread in range(THREADS):
        call_address(launch.release, threads[thread])
    return True


def run_grid(launch: Launch, machine: Machine, shared: Floats) -> int:
    n_blocks = machine.n_blocks
    for i in range(launch.n_members * n_blocks):
        machine.member, machine.block = divmod(
            _in_order(launch, i, launch.n_members * n_blocks), n_blocks
        )
        for j in range(SHARED_FLOATS):
            shared[j] = math.nan
        if not _run_block(launch, machine):
            return 1
    return 0


_PLACE = "ptr getelementptr (i64, ptr @machine, i64 5)"
_BEGINNING = """define ptr @entry.{name}(ptr %record) presplitcoroutine {{
beginning:
  %coro.id = call token @llvm.coro.id(i32 16, ptr null, ptr null, ptr null)
  %coro.size = call i64 @llvm.coro.size.i64()
  %coro.room = call ptr @malloc(i64 %coro.size)
  %coro.frame = call ptr @llvm.coro.begin(token %coro.id, ptr %coro.room)
{locals}
  %coro.first = call i8 @llvm.coro.suspend(token none, i1 false)
  %coro.starts = icmp eq i8 %coro.first, 0
  br i1 %coro.starts, label %{body}, label %suspended
ended:
  store i64 0, {place}
  %coro.last = call i8 @llvm.coro.suspend(token none, i1 false)
  %coro.again = icmp eq i8 %coro.last, 0
  br i1 %coro.again, label %ended, label %suspended
suspended:
  call void @llvm.coro.end(ptr %coro.frame, i1 false, token none)
  ret ptr %coro.frame
"""
_RUNTIME = """
define i64 @entry.resume(ptr %frame) {
  call void @llvm.coro.resume(ptr %frame)
  ret i64 0
}
define i64 @entry.release(ptr %frame) {
  call void @free(ptr %frame)
  ret i64 0
}
define ptr @entry.machine() { ret ptr @machine }
define ptr @entry.shared() { ret ptr @shared }
declare ptr @malloc(i64)
declare void @free(ptr)
"""


def _as_coroutine(kernel: re.Match[str]) -> str:
    name, body, places = kernel[1], kernel[2], itertools.count(1)

    def suspend(call: re.Match[str]) -> str:
        place = 2 * next(places) + (call[2] == "barrier")
        return (
            f"store i64 {place}, {_PLACE}\n"
            f"  %coro.{place} = call i8 @llvm.coro.suspend(token none, i1 false)\n"
            f"  {call[1]} = icmp eq i8 %coro.{place}, 0"
        )

    body = re.sub(r"(%\S+) = call i1 @suspend\.(\w+)\(\).*", suspend, body)
    body = re.sub(r"call void @leave\(\).*\n  unreachable", "br label %suspended", body)
    body = body.replace("ret void", "br label %ended")
    rooms = "".join(re.findall(r".* = alloca .*\n", body))
    first = body.partition(":")[0]
    opening = _BEGINNING.format(name=name, locals=rooms, body=first, place=_PLACE)
    return opening + re.sub(r".* = alloca .*\n", "", body) + "}"


def _host_name(symbol: str) -> str | None:
    return None if symbol.startswith("llvm.") else linking.c_name(symbol)


def _assemble(text: str) -> tuple[cache.Entry, bool]:
    machine = target_machine()
    module = linking.with_primitives(
        linking.rename_maths(text, _host_name), "simulated.ll", machine
    )
    linking.hide_all_but_kernels(module)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_instruction_namer_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    kernels = re.compile(rf"^define void @{KERNEL}(\w+)\(.*?\n(.*?)^}}", re.M | re.S)
    names = [name for name, _ in kernels.findall(str(module))]
    text = re.sub(r"^declare .*@(malloc|free)\(.*$", "", str(module), flags=re.M)
    # The loader reserves no room for its table of outside functions, but rounds this up to pages.
    text = kernels.sub(_as_coroutine, text) + _RUNTIME + "@room = global i8 1, align 4096"
    module = llvm.parse_assembly(text)
    linking.optimise(module, machine, 1)
    arities = dict.fromkeys([*names, "resume", "release", "machine", "shared"], 0)
    facts = {"arities": arities, "obstacles": [], "needs_runtime": []}
    return cache.Entry(facts, machine.emit_object(module)), True


class Simulator:
    """A `Device`. With `backwards`, blocks, warps and threads all run in the opposite order."""

    name = "a simulated GPU"

    def __init__(self, backwards: bool = False, memory_size: int = 2**31) -> None:
        self.backwards, self.memory_size = backwards, memory_size
        self.n_launches = self.n_transfers = self.n_bytes_copied = 0
        self.allocations: dict[int, np.ndarray] = {}  # with their guards
        self._libraries: dict[str, Library] = {}
        self._run: Any = compile_functions(run_grid)["run_grid"]

    def allocate(self, n_bytes: int) -> int:
        memory = aligned(n_bytes + 2 * _GUARD, np.uint8)
        memory[:] = _POISON
        self.allocations[address_of(memory) + _GUARD] = memory
        return address_of(memory) + _GUARD

    def free(self, address: int) -> None:
        del self.allocations[address]

    def _stretch(self, address: int, array: np.ndarray) -> np.ndarray:
        self.n_transfers += 1
        self.n_bytes_copied += array.nbytes
        found = None
        for start, memory in list(self.allocations.items()):
            if min(memory[:_GUARD].min(), memory[-_GUARD:].min()) != _POISON:
                raise DeviceError("A kernel wrote outside its memory.")
            if start <= address <= start + len(memory) - 2 * _GUARD - array.nbytes:
                found = memory[_GUARD + address - start :][: array.nbytes]
        if found is None or not array.flags.c_contiguous:
            raise DeviceError("A copy reaches outside the device's memory, or the array's.")
        return found.view(array.dtype).reshape(array.shape)

    def upload(self, address: int, array: np.ndarray) -> None:
        self._stretch(address, array)[...] = array

    def download(self, address: int, array: np.ndarray) -> None:
        array[...] = self._stretch(address, array)

    def launcher(
        self, module: Module, name: str, n_blocks: int, n_members: int, record: int
    ) -> Callable[[], None]:
        if not (0 < n_blocks < 2**31 and 0 < n_members <= MOST_MEMBERS):
            raise DeviceError(f"A grid cannot have {n_blocks} by {n_members} blocks.")
        if module.text not in self._libraries:
            key = Fingerprint("simulated", module.text).key
            self._libraries[module.text] = load_once(key, lambda: _assemble(module.text), Library)
        library = self._libraries[module.text]
        addresses, machine, shared = library.addresses, library["machine"](), library["shared"]()
        fields = (ctypes.c_int64 * len(Machine.field_types)).from_address(machine)
        launch = Launch(start=addresses[name], record=record, n_members=n_members)
        launch.resume, launch.release = addresses["resume"], addresses["release"]

        def run() -> None:
            with _lock:
                self.n_launches += 1
                fields[list(Machine.field_types).index("n_blocks")] = n_blocks
                launch.backwards = self.backwards
                if self._run(launch.address, machine, shared):
                    raise DeviceError(f"The threads of a block parted ways in {name}.")

        return run
