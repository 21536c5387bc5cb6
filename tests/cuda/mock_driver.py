"""A stand-in for NVIDIA's driver library, under NVIDIA's own bindings. The simulator is its GPU.

Each function has the C signature that `cuda.h` declares, so what it receives is what a real driver
would. Run as a script, with the folder that holds the compiled `SHIM` on the library path.
"""

import ctypes
import re
import sys
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

import kacflow as kac
from kacflow.compiler.cuda import ptx
from kacflow.compiler.cuda.device import open_device, standing_in
from kacflow.compiler.cuda.kernels import KERNEL
from kacflow.compiler.cuda.simulator import Simulator
from kacflow.errors import DeviceError

SHIM = """
void *(*lookup)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = lookup(name);
    if (status) *status = !*found;
    return 0;
}
"""
OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, UNKNOWN = 2, 100, 201, 999
CONTEXT = 0x7C0FFEE000

simulator, state = Simulator(), threading.local()
functions, compiled, modules, kernels, queued = {}, {}, [], [], []
init_status = [NO_DEVICE, 0]


def exported(*kinds, needs_context=True):
    def register(function):
        def guarded(*arguments):
            if needs_context and not vars(state).get("contexts"):
                return INVALID_CONTEXT
            try:
                return function(*arguments) or 0
            except Exception as error:
                print(f"{function.__name__}: {error!r}", file=sys.stderr)
                return UNKNOWN

        functions[function.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *kinds)(guarded)

    return register


@exported(c_uint, needs_context=False)
def cuInit(flags):
    assert flags == 0
    return init_status.pop(0)


@exported(POINTER(c_int), c_int, needs_context=False)
def cuDeviceGet(device, ordinal):
    device[0] = ordinal


@exported(c_void_p, c_int, c_int, needs_context=False)
def cuDeviceGetName(name, length, device):
    ctypes.memmove(name, b"Mock H100\0", min(10, length))


@exported(POINTER(c_size_t), c_int, needs_context=False)
def cuDeviceTotalMem(size, device):
    size[0] = 80 * 10**9


@exported(POINTER(c_void_p), c_int, needs_context=False)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = CONTEXT


@exported(c_void_p, needs_context=False)
def cuCtxPushCurrent(context):
    assert context == CONTEXT
    vars(state).setdefault("contexts", []).append(context)


@exported(POINTER(c_void_p))
def cuCtxPopCurrent(context):
    context[0] = state.contexts.pop()


@exported(c_void_p)
def cuStreamSynchronize(stream):
    assert stream is None
    queued.clear()


@exported(POINTER(c_uint64), c_size_t)
def cuMemAlloc(address, size):
    if size > 10**9:
        return OUT_OF_MEMORY
    address[0] = simulator.allocate(size)
    return 0


@exported(c_uint64)
def cuMemFree(address):
    assert not queued, "a kernel may still be using it"
    simulator.free(address)


def host_bytes(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


@exported(c_uint64, c_void_p, c_size_t)
def cuMemcpyHtoD(device, host, size):
    simulator.upload(device, host_bytes(host, size))


@exported(c_void_p, c_uint64, c_size_t)
def cuMemcpyDtoH(host, device, size):
    queued.clear()
    simulator.download(device, host_bytes(host, size))


@exported(POINTER(c_void_p), c_char_p)
def cuModuleLoadData(module, image):
    modules.append((compiled[image], image.decode()))
    module[0] = len(modules)


@exported(POINTER(c_void_p), c_void_p, c_char_p)
def cuModuleGetFunction(function, handle, name):
    module, text = modules[handle - 1]
    entry = re.search(rf"\.visible \.entry {name.decode()}\(([^)]*)\)\s*\.reqntid (\d+)", text)
    assert re.findall(r"\.param \.(\w+)", entry[1]) == ["u64"]
    kernels.append((module, name.decode().removeprefix(KERNEL), int(entry[2])))
    function[0] = len(kernels)


@exported(c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_uint64)), c_void_p)
def cuLaunchKernel(function, x, y, z, *rest):
    (module, name, n_threads), (*block, shared, stream, parameters, extra) = (
        kernels[function - 1],
        rest,
    )
    assert (z, block, shared, stream, extra) == (1, [n_threads, 1, 1], 0, None, None)
    record = parameters[0][0]
    simulator.download(record, np.empty(1))  # which fails unless it is the device's memory
    simulator.launcher(module, name, x, y, record)()
    queued.append(name)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def lookup(name):
    return ctypes.cast(functions[name], c_void_p).value if name in functions else None


def noting(to_ptx):
    def generate(module):
        compiled[to_ptx(module)] = module
        return to_ptx(module)

    return generate


def run(n_particles=600):
    options = {"n_particles": n_particles, "seed": 1, "ess_threshold": 1.0, "device": "cuda"}
    data = {"a": [0.3, -1.0, 2.0], "b": [0.5]}
    return kac.by_series(kac.particle_filter, kac.models.Volatility(), data, **options).to_pandas()


def refusal(**options):
    try:
        run(**options)
    except DeviceError as error:
        return str(error)
    raise AssertionError("there was no error")


def main():
    library = ctypes.CDLL("libcuda.so.1")
    c_void_p.in_dll(library, "lookup").value = ctypes.cast(lookup, c_void_p).value
    ptx.to_ptx = noting(ptx.to_ptx)
    with standing_in(Simulator()):
        expected = run()
    assert "cuInit with CUDA_ERROR_NO_DEVICE" in refusal()
    assert run().equals(expected)
    results, held = [], set(simulator.allocations)
    thread = threading.Thread(target=lambda: results.append(run()))
    thread.start()
    thread.join()
    assert results[0].equals(expected)
    assert "Use fewer particles" in refusal(n_particles=10**8)
    gpu = open_device()
    large = gpu.allocate(10**7)
    queued.append("a kernel")
    gpu.free(large)
    # Later runs used the first one's small blocks again, and left the thread as they found it.
    assert (len(modules), set(simulator.allocations), state.contexts) == (2, held, [])


if __name__ == "__main__":
    main()
