"""The GPU's engine as Python sees it, for one population or for a batch of them.

A row takes four launches, which all read the population's record and nothing from the host. The
host queues many rows, and looks at the records only for Ctrl-C, progress and an early end.
"""

import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kacflow.arguments import check_count
from kacflow.compiler.cuda.device import Device, Memory, open_device
from kacflow.compiler.cuda.kernels import Module, compile_kernels
from kacflow.compiler.cuda.mirror import Mirror, point_at
from kacflow.compiler.cuda.primitives import THREADS
from kacflow.compiler.memory import Record
from kacflow.compiler.threads import check_cancelled
from kacflow.engine import lineages
from kacflow.engine.cuda import conclusion, selection
from kacflow.engine.cuda.population import SUMMARY_SIZE, Member, moment_row
from kacflow.engine.devices import check_settings
from kacflow.engine.driver import SLICE_SECONDS, Engine, Settings, Snapshot
from kacflow.engine.kernels import Kernel
from kacflow.engine.population import BLOCK, GENERATIONS, RUNNING, SCHEMES, STRIDE, Trace
from kacflow.errors import InputError
from kacflow.laws.streams import BLOCK_WORDS, Seed, seeded_words

_FIRST_ROWS = 4
_COMBING_BLOCKS = 1024  # enough to fill a GPU, and few enough to cost little on the other rows


@functools.cache
def shared_kernels() -> Module:
    """Those that have no model in them."""
    kernels = conclusion.begin, selection.select, conclusion.gather, conclusion.conclude
    notice = "kacflow: compiling the GPU's engine; this happens once after installing."
    return compile_kernels(*kernels, notice=notice)


def device_keys(seed: Seed) -> np.ndarray:
    """For selection, and for the particles' own draws."""
    return seeded_words(seed, 2)


def _group_count(n: int, n_columns: int) -> int:
    """A run that summarises no column wants no error bar, which a small one would feel."""
    return 1 if n_columns == 0 and n <= THREADS * BLOCK else lineages.group_count(n)


def device_bytes(n: int, n_fields: int, n_columns: int) -> dict[str, int]:
    """The memory that a population keeps on the device, by field of its record."""
    n_blocks = -(-n // BLOCK)
    return {
        "tiles": 16 * n_blocks * max(n_fields, n_columns) * STRIDE,
        "log_weights": 8 * n_blocks * BLOCK,
        "first_child": 4 * (n + 1),
        "first_parent": 8 * (n_blocks + 1),
        "tile_sums": 8 * n_blocks * moment_row(n_columns, 0),
        "group_sums": 16 * max(n_columns, 1) * SUMMARY_SIZE * _group_count(n, n_columns),
    }


def check_device_memory(device: Device, n_bytes: float, what: str) -> None:
    if n_bytes > device.memory_size:
        raise InputError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, "
            f"and {device.name} has {device.memory_size / 1e9:,.1f} GB."
        )


class DeviceEngine(Engine):
    """An `Engine` whose particles stay on the GPU. It cannot go back to an earlier state."""

    population: Member

    def __init__(
        self,
        kernel: Kernel,
        n_particles: int,
        n_fields: int,
        n_columns: int,
        settings: Settings,
        seed: Seed,
        sine_columns: dict[int, int] | None = None,
    ) -> None:
        check_settings("cuda", settings)
        self.kernel, self.settings, self.device = kernel, settings, open_device()
        n = self.n_particles = check_count("n_particles", n_particles)
        sizes, k = device_bytes(n, n_fields, n_columns), _group_count(n, n_columns)
        self.sizes = sizes
        check_device_memory(self.device, sum(sizes.values()), f"{n:,} particles")
        selection_key, stream_key = device_keys(seed)
        self.population = Member(
            n=n,
            n_blocks=-(-n // BLOCK),
            n_fields=n_fields,
            n_columns=n_columns,
            tile_size=max(n_fields, n_columns) * STRIDE,
            n_groups=k,
            scheme=SCHEMES.index(settings.resampling),
            ess_threshold=settings.ess_threshold,
            keeps_history=settings.keeps_history,
            selection_key=selection_key,
            stream_key=stream_key,
            last_mean=np.zeros(n_columns),
            fresh_shares=np.zeros(k),
            edges=np.zeros(GENERATIONS * (k + 1), np.int64),
        )
        self.memory = Memory(self.device, sizes)
        for name, address in self.memory.addresses.items():
            point_at(self.population, name, address)

    def load(self, inputs: Record, requests: np.ndarray, trace: Trace, n_moves: int) -> None:
        population, self.inputs = self.population, inputs
        population.requests, population.trace, population.n_rows = requests, trace, len(requests)

    def run(self, progress: Callable[[int], None] | None = None) -> int:
        run_together([self], progress)
        return self.population.status

    def log_weights(self) -> np.ndarray:
        values = np.empty(self.n_particles)
        self.device.download(self.memory.addresses["log_weights"], values)
        return values

    def _live_tiles(self) -> np.ndarray:
        """A copy."""
        population = self.population
        tiles = np.empty((population.n_blocks, population.tile_size // STRIDE, STRIDE))
        self.device.download(self.memory.addresses["tiles"] + 8 * population.current, tiles)
        return tiles[:, :, :BLOCK]

    def _streams(self) -> np.ndarray:
        """Fresh ones, with which the CPU can go on from a snapshot."""
        population = self.population
        seed = np.random.SeedSequence([population.stream_key % 2**64, population.n_steps])
        return seeded_words(seed, population.n_blocks * BLOCK_WORDS)

    def restore(self, snapshot: Snapshot) -> None:
        raise NotImplementedError


class Pace:
    """Cuts work into slices, after each of which Python waits for the device."""

    def __init__(self) -> None:
        self._count = _FIRST_ROWS

    def slices(
        self, n_rows: int, progress: Callable[[int], None] | None
    ) -> Iterator[tuple[int, int]]:
        done = 0
        while done < n_rows:
            began, count = time.perf_counter(), min(self._count, n_rows - done)
            yield done, done + count
            done += count
            check_cancelled()
            gain = min(SLICE_SECONDS / (time.perf_counter() - began + 1e-9), 16)
            self._count = int(count * gain) + 1
            if progress:
                progress(done)


def row_launcher(engine: DeviceEngine, n_members: int, address: int) -> Callable[[], None]:
    """Open a batch of rows for the members at this address. Returns what launches the next row."""
    member, shared = engine.population, shared_kernels()

    def launcher(module: Module, name: str, n_blocks: int) -> Callable[[], None]:
        return engine.device.launcher(module, name, n_blocks, n_members, address)

    launches = (
        launcher(shared, "select", min(member.n_blocks, -(-_COMBING_BLOCKS // n_members))),
        launcher(engine.kernel.owner, "advance", member.n_blocks),
        launcher(shared, "gather", max(member.n_columns, 1) * member.n_groups),
        launcher(shared, "conclude", 1),
    )
    launcher(shared, "begin", 1)()

    def launch_row() -> None:
        for launch in launches:
            launch()

    return launch_row


def run_together(
    engines: Sequence[DeviceEngine], progress: Callable[[int], None] | None = None
) -> None:
    """Run the batches of rows that the engines have loaded, all in the same launches.

    They have one kernel and one size; their inputs and their numbers of rows may differ. Each ends
    with a status of its own, and with the very result that it would have had alone.
    """
    members, device = [engine.population for engine in engines], engines[0].device
    mirror = Mirror(device, members, [(e.population, "inputs", e.inputs) for e in engines])
    launch_row = row_launcher(engines[0], len(members), mirror.address)
    for first, stop in Pace().slices(max(member.n_rows for member in members), progress):
        for _ in range(first, stop):
            launch_row()
        mirror.read_numbers()
        if all(member.status != RUNNING for member in members):
            break
    mirror.read_arrays(array for member in members for array in _written(member))


def _written(member: Member) -> list[np.ndarray]:
    results = (getattr(member.trace, name) for name in Trace.field_types)
    return [member.last_mean, member.fresh_shares, member.edges, *results]
