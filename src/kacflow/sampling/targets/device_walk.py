"""The chains of `walk` on a GPU, a thread for each. The moves and the target run as one kernel."""

from collections.abc import Callable

import numpy as np

from kacflow.compiler.cuda.device import Device, Memory
from kacflow.compiler.cuda.kernels import compile_kernels
from kacflow.compiler.cuda.mirror import Mirror, launch_once, point_at
from kacflow.compiler.cuda.primitives import THREADS, block_index, thread_index
from kacflow.compiler.memory import Floats, Record, Words, load_lanes, offset, store_lanes
from kacflow.compiler.primitives import LANES
from kacflow.engine.cuda.driver import Pace, device_keys
from kacflow.engine.kernels import Kernel, fault_codes
from kacflow.engine.population import BLOCK, FAULT, STRIDE
from kacflow.engine.tables import Table
from kacflow.laws.streams import STREAM_WORDS, Seed, keyed_word
from kacflow.sampling.targets.kernel import N_SCORES
from kacflow.sampling.targets.walk import LANE_NUMBERS, Walk, advance_vector, workspace_size


class Job(Record):
    walk: Walk
    streams: Words
    faults: Floats
    stream_key: int
    is_new: int
    first_row: int
    stop_row: int


def move_chains(job: Job) -> int:
    walk, chain = job.walk, block_index() * THREADS + thread_index()
    if chain >= walk.width:
        return 0
    n, first = walk.n_dims, chain - chain % LANES
    trial = offset(walk.trials, first // BLOCK * (n + N_SCORES) * STRIDE + first % BLOCK)
    work = offset(walk.workspace, first // LANES * workspace_size(n))
    faults, streams = offset(job.faults, first), offset(job.streams, first * STREAM_WORDS)
    if job.is_new:
        for place in range(0, workspace_size(n), LANES):
            store_lanes(work, place, 0.0)
        for column in range(n + N_SCORES):
            store_lanes(trial, column * STRIDE, 0.0)
        store_lanes(work, LANE_NUMBERS, float(chain - first))
        for word in range(STREAM_WORDS):
            counter = chain * STREAM_WORDS + word
            streams[word * LANES + chain - first] = keyed_word(job.stream_key, counter)
    if job.first_row == 0:
        store_lanes(faults, 0, 0.0)
    for row in range(job.first_row, job.stop_row):
        if load_lanes(faults, 0) < FAULT:
            advance_vector(walk, row, first, trial, faults, streams, work)
    return 0


def walking_kernel(target: Callable[..., int]) -> Kernel:
    module = compile_kernels(move_chains, called=target, spreads_lanes=True)
    return Kernel(0, [], module, module.reusable)


class DeviceWalk:
    """Runs a `Walk` whose tables are on the device. The target's data go there once."""

    def __init__(
        self, walk: Walk, device: Device, kernel: Kernel, inputs: Record, seed: Seed
    ) -> None:
        self._device, self._module, self._pace = device, kernel.owner, Pace()
        self._inputs = Mirror(device, [inputs])
        sizes = {
            "workspace": 8 * workspace_size(walk.n_dims) * walk.width // LANES,
            "streams": 8 * STREAM_WORDS * walk.width,
        }
        self._memory, self._faults = Memory(device, sizes), Table((1, walk.width), device)
        self._trials = Table((-(-walk.width // BLOCK), walk.n_dims + N_SCORES, STRIDE), device)
        self._job = Job(walk=walk, is_new=True, stream_key=device_keys(seed)[1])
        walk.target_inputs = self._inputs.address
        point_at(walk, "trials", self._trials.address)
        point_at(walk, "workspace", self._memory.addresses["workspace"])
        point_at(self._job, "streams", self._memory.addresses["streams"])
        point_at(self._job, "faults", self._faults.address)

    def run(
        self, n_rows: int, progress: Callable[[int], None] | None
    ) -> tuple[int, np.ndarray] | None:
        """Returns a fault's code and its point, if there was one."""
        job, width = self._job, self._job.walk.width
        self._inputs.write_numbers()
        for job.first_row, job.stop_row in self._pace.slices(n_rows, progress):
            launch_once(self._device, self._module, "move_chains", -(-width // THREADS), job)
            job.is_new = False
            if self._faults.reduced(range(width)).maxima[0] >= FAULT:
                codes = fault_codes(self._faults.fetch()[0])
                block, place = divmod(chain := int((codes >= 0).argmax()), BLOCK)
                return int(codes[chain]), self._trials[block : block + 1].fetch()[0, :, place]
        return None
