"""The GPU's engine as Python sees it, for one population or for a batch of them.

A row takes a few launches, which all read the population's record and nothing from the host. The
host queues many rows, and looks at the records only for Ctrl-C, progress and an early end.
"""

import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kacflow.arguments import check_count
from kacflow.compiler.cuda.device import Memory, open_device
from kacflow.compiler.cuda.kernels import Module, compile_kernels
from kacflow.compiler.cuda.mirror import Mirror, point_at
from kacflow.compiler.cuda.primitives import THREADS
from kacflow.compiler.memory import Record
from kacflow.compiler.threads import check_cancelled
from kacflow.engine import lineages
from kacflow.engine.cuda import conclusion, draws, quantiles, selection
from kacflow.engine.cuda.population import BINS, SUMMARY_SIZE, Member, moment_row
from kacflow.engine.devices import check_device_memory
from kacflow.engine.driver import SLICE_SECONDS, Engine, Settings, Snapshot
from kacflow.engine.kernels import Kernel
from kacflow.engine.population import (
    BLOCK,
    GENERATIONS,
    RUNNING,
    SCHEMES,
    STRATIFIED,
    STRIDE,
    Trace,
)
from kacflow.laws.streams import BLOCK_WORDS, Seed, seeded_words

_FIRST_ROWS = 4
_MANY_BLOCKS = 1024  # enough to fill a GPU, and few enough to cost little when idle


@functools.cache
def shared_kernels() -> Module:
    """Those that have no model in them."""
    kernels = conclusion.begin, selection.select, conclusion.gather, conclusion.conclude
    notice = "kacflow: compiling the GPU's engine; this happens once after installing."
    return compile_kernels(*kernels, selection.pick, notice=notice)


@functools.cache
def drawing_kernels() -> Module:
    return compile_kernels(draws.keep, draws.plan_draws, draws.draw, draws.place_children)


@functools.cache
def quantile_kernels() -> Module:
    return compile_kernels(quantiles.tally, quantiles.shortlist, quantiles.close_in)


def device_keys(seed: Seed) -> np.ndarray:
    """For selection, and for the particles' own draws."""
    return seeded_words(seed, 2)


def keys_of_numbers(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for a fleet, whose thousands of seeds would take longer to hash than to run."""
    return ~seeds, seeds


def _group_count(n: int, n_columns: int) -> int:
    """A run that summarises no column wants no error bar, which a small one would feel."""
    return 1 if n_columns == 0 and n <= THREADS * BLOCK else lineages.group_count(n)


def device_bytes(n: int, n_fields: int, n_columns: int, settings: Settings) -> dict[str, int]:
    """The memory that a population keeps on the device, by field of its record."""
    n_blocks = -(-n // BLOCK)
    sizes = {
        "tiles": 16 * n_blocks * max(n_fields, n_columns) * STRIDE,
        "log_weights": 8 * n_blocks * BLOCK,
        "first_child": 4 * (n + 1),
        "first_parent": 8 * (n_blocks + 1),
        "tile_sums": 8 * n_blocks * moment_row(n_columns, 0),
        "group_sums": 16 * max(n_columns, 1) * SUMMARY_SIZE * _group_count(n, n_columns),
    }
    if SCHEMES.index(settings.resampling) > STRATIFIED:
        sizes |= dict.fromkeys(("line_ends", "n_children"), 8 * n_blocks * BLOCK)
        sizes |= dict.fromkeys(("block_start", "block_kept"), 8 * n_blocks)
    if len(settings.levels):
        sizes |= dict.fromkeys(("listed_values", "listed_masses"), 8 * n_columns * n)
        sizes["bin_masses"] = 8 * n_columns * (BINS + 1)
    return sizes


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
        self.kernel, self.settings, self.device = kernel, settings, open_device()
        n = self.n_particles = check_count("n_particles", n_particles)
        sizes, k = device_bytes(n, n_fields, n_columns, settings), _group_count(n, n_columns)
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
            n_levels=len(settings.levels),
            levels=np.array(settings.levels, float),
            sine_columns=np.zeros(n_columns, np.int64),
            picked=np.empty((0, n_fields)),
        )
        for column, sine_column in (sine_columns or {}).items():
            self.population.sine_columns[column] = sine_column
        self.memory = Memory(self.device, sizes)
        for name, address in self.memory.addresses.items():
            point_at(self.population, name, address)

    def load(self, inputs: Record, requests: np.ndarray, trace: Trace, n_moves: int) -> None:
        population, self.inputs = self.population, inputs
        population.requests, population.trace, population.n_rows = requests, trace, len(requests)

    def ask_for_picks(self, count: int) -> np.ndarray:
        """Where a run that finishes leaves the fields of so many particles, drawn by weight."""
        member = self.population
        member.n_picked, member.picked = count, np.empty((count, member.n_fields))
        return member.picked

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


class Launches:
    """For a batch of members at an address, which between them do what these engines do."""

    def __init__(self, engines: Sequence[DeviceEngine], n_members: int, address: int) -> None:
        self._device, self._n_members, self._address = engines[0].device, n_members, address
        members, shared = [engine.population for engine in engines], shared_kernels()
        n_blocks, n_columns = members[0].n_blocks, members[0].n_columns
        many = self._many = min(n_blocks, -(-_MANY_BLOCKS // n_members))
        self._row: list[Callable[[], None]] = []
        if any(member.scheme <= STRATIFIED for member in members):
            self._row += self._of(shared, select=many)
        if any(member.scheme > STRATIFIED for member in members):
            drawing = drawing_kernels()
            self._row += self._of(drawing, keep=many, plan_draws=1, draw=many, place_children=many)
        self._row += self._of(engines[0].kernel.owner, advance=n_blocks)
        self._row += self._of(shared, gather=max(n_columns, 1) * members[0].n_groups, conclude=1)
        if n_cells := n_columns * max(member.n_levels for member in members):
            wide = n_columns * -(-many // n_columns)
            self._row += self._of(quantile_kernels(), tally=wide, shortlist=wide, close_in=n_cells)
        self._of(shared, begin=1)[0]()

    def _of(self, module: Module, **n_blocks: int) -> list[Callable[[], None]]:
        return [
            self._device.launcher(module, name, count, self._n_members, self._address)
            for name, count in n_blocks.items()
        ]

    def queue_rows(self, count: int) -> None:
        for launch in self._row * count:
            launch()

    def queue_picks(self) -> None:
        for launch in self._of(shared_kernels(), select=self._many, pick=1):
            launch()


def run_together(
    engines: Sequence[DeviceEngine], progress: Callable[[int], None] | None = None
) -> None:
    """Run the batches of rows that the engines have loaded, all in the same launches.

    They have one kernel and one size; their inputs and their numbers of rows may differ. Each ends
    with a status of its own, and with the very result that it would have had alone.
    """
    members, device = [engine.population for engine in engines], engines[0].device
    mirror = Mirror(device, members, [(e.population, "inputs", e.inputs) for e in engines])
    launches = Launches(engines, len(members), mirror.address)
    for first, stop in Pace().slices(max(member.n_rows for member in members), progress):
        launches.queue_rows(stop - first)
        mirror.read_numbers()
        if all(member.status != RUNNING for member in members):
            break
    if any(member.n_picked for member in members):
        launches.queue_picks()
    mirror.read_arrays(array for member in members for array in _written(member))


def _written(member: Member) -> list[np.ndarray]:
    results = (getattr(member.trace, name) for name in Trace.field_types)
    return [member.last_mean, member.fresh_shares, member.edges, member.picked, *results]
