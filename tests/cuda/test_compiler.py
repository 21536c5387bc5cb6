import re
import shutil
import subprocess

import numpy as np
import pytest
from device_models import Regression, Trail, built_in

import kacflow as kac
from kacflow.compiler.cuda.device import Memory
from kacflow.compiler.cuda.kernels import compile_kernels
from kacflow.compiler.cuda.mirror import Mirror, point_at
from kacflow.compiler.cuda.primitives import THREADS, barrier, shared_floats, thread_index
from kacflow.compiler.cuda.ptx import to_ptx
from kacflow.compiler.memory import Floats, Record
from kacflow.engine.cuda.driver import drawing_kernels, quantile_kernels, shared_kernels
from kacflow.engine.cuda.tables import table_kernels
from kacflow.engine.devices import device_kernel
from kacflow.engine.selector import exchange
from kacflow.errors import DeviceError, ModelError
from kacflow.filtering.particle import prepare
from kacflow.sampling.flows.program import FlowProgram
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.records import device_passes


@pytest.fixture
def assemble(tmp_path, simulator):
    """Make a module's PTX, and assemble it for an H100 if `ptxas` is there. Returns its report."""
    pytest.importorskip("cuda.pathfinder")

    def run(module):
        text = to_ptx(module).decode()
        assert ".visible .entry kacflow_" in text
        assert ".extern" not in text  # the driver would have nothing to link it with
        if not shutil.which("ptxas"):
            return ""
        (tmp_path / "kernel.ptx").write_text(text)
        line = ["ptxas", "-v", "-arch=sm_90", "kernel.ptx"]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def stack_bytes(report):
    return max(map(int, re.findall(r"(\d+) bytes stack frame", report)), default=0)


@pytest.mark.parametrize(
    "kernels", [shared_kernels, drawing_kernels, quantile_kernels, table_kernels, device_passes]
)
def test_the_kernels_with_no_model_become_ptx(assemble, kernels):
    assert stack_bytes(assemble(kernels())) <= 64


IN_THE_QUICK_SUITE = "volatility", "sir", "bearings", "growth"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow] * (n not in IN_THE_QUICK_SUITE))
        for n in kac.models.BUILT_IN
    ],
)
def test_every_built_in_model_becomes_ptx(assemble, name):
    model = built_in(name)
    data = kac.simulate(model, 1, seed=1, backend="python").observations
    report = assemble(prepare(model, data, {}, device="cuda")[1].kernel.owner)
    assert name == "lorenz96" or stack_bytes(report) <= 256


def test_a_flow_with_a_heap_becomes_ptx(assemble):
    module = FlowProgram(Trail(), 2, device="cuda").kernel.owner
    assert module.has_heap
    assemble(module)


def test_the_samplers_moves_become_ptx(assemble):
    assemble(Program(Regression.drawn(66, 16), device="cuda").kernel.owner)
    assemble(device_kernel(exchange).owner)


class Job(Record):
    values: Floats
    size: int
    skips_barrier: int


def rotate(job: Job) -> int:
    thread = thread_index()
    shared_floats()[thread] = thread
    if thread >= job.skips_barrier:
        barrier()
    if thread < job.size:
        job.values[thread] = shared_floats()[(thread + 1) % THREADS]
    return 0


def run_rotation(device, room, **fields):
    memory, job, values = Memory(device, {"values": 8 * room}), Job(**fields), np.empty(room)
    point_at(job, "values", memory.addresses["values"])
    mirror = Mirror(device, [job])
    device.launcher(compile_kernels(rotate), "rotate", 1, 1, mirror.address)()
    device.download(memory.addresses["values"], values)
    return values


def test_threads_meet_at_a_barrier(gpu):
    assert run_rotation(gpu, THREADS, size=THREADS).tolist() == [*range(1, THREADS), 0]


def test_the_simulator_shows_up_a_kernels_mistakes(simulator):
    assert np.isnan(run_rotation(simulator, THREADS, size=THREADS, skips_barrier=THREADS)).any()
    for n_skipping in 5, 32:
        with pytest.raises(DeviceError, match="parted ways"):
            run_rotation(simulator, THREADS, skips_barrier=n_skipping)
    with pytest.raises(DeviceError, match="wrote outside"):
        run_rotation(simulator, 64, size=65)


@pytest.mark.slow
def test_the_emulator_of_ptx_shows_up_its_mistakes_too(ptx):
    with pytest.raises(DeviceError, match="parted ways"):
        run_rotation(ptx, THREADS, skips_barrier=32)
    with pytest.raises(DeviceError, match="illegal address"):
        run_rotation(ptx, 64, size=65)
    with pytest.raises(DeviceError, match="misaligned address"):
        ptx.launcher(compile_kernels(rotate), "rotate", 1, 1, ptx.allocate(256) + 4)()


class Listing(kac.FeynmanKac):
    def initial(self):
        return 0.0

    def transition(self, x):
        items = [x]
        items.append(1.0)
        return items[1]

    def log_potential(self, x):
        return 0.0


def test_code_that_needs_the_host_is_refused(simulator):
    with pytest.raises(ModelError, match="routines that a GPU lacks"):
        FlowProgram(Listing(), 1, device="cuda")
