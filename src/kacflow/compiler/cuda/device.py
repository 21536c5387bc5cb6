"""The little that the engine asks of a device, and the choice of one."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from kacflow.arguments import check_choice
from kacflow.compiler.cuda.kernels import Module

DEVICES = ("cpu", "cuda")
_ALIGNMENT = 256


class Device(Protocol):
    """Calls take effect in order, `free` among them. A launch returns before it has run."""

    name: str
    memory_size: int

    def allocate(self, n_bytes: int) -> int: ...

    def free(self, address: int) -> None: ...

    def upload(self, address: int, array: np.ndarray) -> None: ...

    def download(self, address: int, array: np.ndarray) -> None: ...

    def launcher(
        self, module: Module, name: str, n_blocks: int, n_members: int, record: int
    ) -> Callable[[], None]:
        """What launches a kernel on the record at this address, as often as it is called."""


_stand_ins: list[Device] = []


def check_device(device: str) -> bool:
    """Whether this asks for the GPU."""
    check_choice("device", device, DEVICES)
    return device == "cuda"


def open_device() -> Device:
    """The GPU, or a `DeviceError`."""
    if _stand_ins:
        return _stand_ins[-1]
    from kacflow.compiler.cuda.driver import first_gpu

    return first_gpu()


@contextlib.contextmanager
def standing_in(device: Device) -> Iterator[Device]:
    """For tests: make `device="cuda"` mean this device, on all threads."""
    _stand_ins.append(device)
    try:
        yield device
    finally:
        _stand_ins.pop()


class Memory:
    """Named stretches of a device's memory, which start with any value and last as long as this."""

    def __init__(self, device: Device, n_bytes: dict[str, int]) -> None:
        self.device = device
        sizes = [size + -size % _ALIGNMENT for size in n_bytes.values()]
        start = device.allocate(max(sum(sizes), _ALIGNMENT))
        # At exit the driver may be gone already, and takes its memory with it.
        weakref.finalize(self, device.free, start).atexit = False
        self.addresses = {name: start + sum(sizes[:i]) for i, name in enumerate(n_bytes)}
