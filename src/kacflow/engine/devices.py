"""The choice between the CPU's engine and the GPU's, whose code is imported only when asked for."""

from collections.abc import Callable
from typing import Any

from kacflow.compiler.cuda.device import Device, check_device, open_device
from kacflow.compiler.cuda.kernels import Module, compile_kernels
from kacflow.compiler.cuda.primitives import HEAP_BYTES
from kacflow.compiler.memory import Record
from kacflow.engine.driver import Engine
from kacflow.engine.kernels import Kernel, compiled_kernel, python_kernel
from kacflow.errors import InputError


def uses_gpu(device: str, backend: str = "compiled") -> bool:
    """Whether the GPU is asked for. If so, it is there: this raises `DeviceError` otherwise."""
    if not check_device(device):
        return False
    if backend != "compiled":
        raise lacking(f'backend="{backend}"')
    open_device()
    return True


def lacking(option: str) -> InputError:
    return InputError(f'device="cuda" does not go with {option}. Drop one of the two.')


def check_device_memory(device: Device, n_bytes: float, what: str) -> None:
    if n_bytes > device.memory_size:
        raise InputError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, "
            f"and {device.name} has {device.memory_size / 1e9:,.1f} GB."
        )


def make_kernel(
    function: Callable[..., int],
    inputs: Record,
    n_columns: int,
    backend: str,
    on_gpu: bool = False,
    **options: Any,
) -> Kernel:
    if backend == "python":
        return python_kernel(function, inputs, n_columns)
    return device_kernel(function) if on_gpu else compiled_kernel(function, **options)


def device_kernel(function: Callable[..., int]) -> Kernel:
    """The kernel that the CPU's loop would call by address, fused into the GPU's step."""
    from kacflow.engine.cuda.step import advance

    module = compile_kernels(advance, called=function)
    return Kernel(0, [], module, module.reusable)


def fault_advice(kernel: Kernel, usual: str) -> str:
    """For a fault that plain Python cannot repeat."""
    if not (isinstance(kernel.owner, Module) and kernel.owner.has_heap):
        return usual
    return (
        f"On a GPU, arrays whose size varies must fit in {HEAP_BYTES:,} bytes "
        f'at a time; if they do not, use device="cpu". {usual}'
    )


def engine_for(kernel: Kernel, *arguments: Any) -> Engine:
    """An `Engine` with these arguments, on the device that the kernel is for."""
    if isinstance(kernel.owner, Module):
        from kacflow.engine.cuda.driver import DeviceEngine

        return DeviceEngine(kernel, *arguments)
    return Engine(kernel, *arguments)
