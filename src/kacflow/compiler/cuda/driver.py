"""A GPU, through NVIDIA's bindings to its driver. Nothing else in kacflow calls CUDA."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.cuda.kernels import KERNEL, Module
from kacflow.compiler.cuda.primitives import THREADS
from kacflow.compiler.memory import address_of
from kacflow.errors import DeviceError

_DEFAULT_STREAM = 0
# The driver's allocator takes longer than a small kernel, so small blocks are used again.
_LARGEST_SPARE, _MOST_SPARES = 2**22, 16
_ADVICE = {
    "CUDA_ERROR_OUT_OF_MEMORY": " Use fewer particles, or free the GPU's memory.",
    "CUDA_ERROR_NO_DEVICE": ' Check CUDA_VISIBLE_DEVICES, or use device="cpu".',
    "CUDA_ERROR_INVALID_PTX": " The GPU must have compute capability 7.5 or later.",
    "CUDA_ERROR_NOT_INITIALIZED": ' CUDA does not survive a fork: start processes with "spawn".',
}


class Gpu:
    """The first visible GPU, in the context that it shares with other libraries."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise DeviceError(
                "device=\"cuda\" needs NVIDIA's bindings: pip install 'kacflow[cuda]'"
            ) from error
        self._driver, self._context = driver, None
        try:
            self._call("cuInit", 0)
        except RuntimeError as error:  # the bindings could not load the driver
            raise DeviceError(
                'There is no GPU to run on: NVIDIA\'s driver is not installed. Use device="cpu".'
            ) from error
        (device,) = self._call("cuDeviceGet", 0)
        self.name: str = self._call("cuDeviceGetName", 256, device)[0].split(b"\0")[0].decode()
        self.memory_size = int(self._call("cuDeviceTotalMem", device)[0])
        (self._context,) = self._call("cuDevicePrimaryCtxRetain", device)
        self._stream = driver.CUstream(_DEFAULT_STREAM)
        self._modules: dict[str, Any] = {}
        self._spares: dict[int, list[int]] = {}  # by size
        self._homes: dict[int, list[int]] = {}  # by address: the spares that a block will join

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self._driver, name)(*arguments)
        if status:
            advice = _ADVICE.get(status.name, "")
            raise DeviceError(f"The GPU's driver answered {name} with {status.name}.{advice}")
        return list(results)

    def _in_context(self, name: str, *arguments: Any) -> list[Any]:
        """Each thread has a current context, which other libraries must find as they left it."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            return self._call(name, *arguments)
        finally:
            self._driver.cuCtxPopCurrent()

    def allocate(self, n_bytes: int) -> int:
        if n_bytes > _LARGEST_SPARE:
            return int(self._in_context("cuMemAlloc", n_bytes)[0])
        size = 1 << (n_bytes - 1).bit_length()
        spares = self._spares.setdefault(size, [])
        try:
            address = spares.pop()  # all work is in one stream, so its last user comes first
        except IndexError:
            address = int(self._in_context("cuMemAlloc", size)[0])
        self._homes[address] = spares
        return address

    def free(self, address: int) -> None:
        """The garbage collector calls this, on any thread at any moment, so it takes no lock."""
        spares = self._homes.pop(address, None)
        if spares is not None and len(spares) < _MOST_SPARES:
            spares.append(address)
            return
        with contextlib.suppress(DeviceError):  # after a failure, whose first report said why
            self._in_context("cuStreamSynchronize", self._stream)
            self._in_context("cuMemFree", address)

    def upload(self, address: int, array: np.ndarray) -> None:
        """From pageable memory, the driver has taken its copy by the time it returns."""
        self._in_context("cuMemcpyHtoD", address, address_of(array), array.nbytes)

    def download(self, address: int, array: np.ndarray) -> None:
        self._in_context("cuMemcpyDtoH", address_of(array), address, array.nbytes)

    def launcher(
        self, module: Module, name: str, n_blocks: int, n_members: int, record: int
    ) -> Callable[[], None]:
        if module.text not in self._modules:
            from kacflow.compiler.cuda.ptx import to_ptx

            image = np.frombuffer(to_ptx(module) + b"\0", np.uint8)
            (self._modules[module.text],) = self._in_context("cuModuleLoadData", address_of(image))
        (function,) = self._in_context(
            "cuModuleGetFunction", self._modules[module.text], (KERNEL + name).encode()
        )
        shape = n_blocks, n_members, 1, THREADS, 1, 1
        # The driver wants the address of a list of the addresses of the arguments.
        words = np.array([0, record], np.uint64)
        words[0] = address_of(words) + words.itemsize

        def launch() -> None:
            self._in_context("cuLaunchKernel", function, *shape, 0, self._stream, words, 0)

        return launch


@functools.cache
def first_gpu() -> Gpu:
    return Gpu()
