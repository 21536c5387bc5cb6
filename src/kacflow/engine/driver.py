"""The engine as Python sees it: allocate a population, run rows, and read the particles."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory, check_share
from kacflow.compiler.memory import Record
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.primitives import LANES
from kacflow.compiler.threads import check_cancelled, helping, new_crew, thread_count
from kacflow.engine import lineages, loop, quantiles
from kacflow.engine.kernels import Kernel
from kacflow.engine.population import (
    BLOCK,
    GENERATIONS,
    RUNNING,
    SCHEMES,
    SCRATCH,
    STRIDE,
    Population,
    Trace,
    sums_size,
)
from kacflow.laws.streams import BLOCK_WORDS, Seed, seeded_words

_WORDS_BY_BLOCK = "block_start", "block_kept", "block_draws", "first_edge"
SLICE_SECONDS = 0.05  # between returns to Python, for Ctrl-C and progress
_MOVES_A_THREAD = 900  # in each row
_FIRST_TASKS = 10
_WORTH_THREADS = 200_000  # particle-moves, which pay for starting a thread


@functools.cache
def _loop() -> Library:
    notice = "kacflow: compiling the engine; this happens once after installing."
    return compile_functions(loop.lead, loop.assist, loop.prepare, notice=notice)


def bytes_per_particle(n_columns: int) -> int:
    return 25 * n_columns + 30


def check_particles(value: Any, least: int = 1) -> int:
    """Refuse a size that no model could fit in memory, without waiting for one to compile."""
    n = check_count("n_particles", value, least)
    check_memory(n * bytes_per_particle(1), f"{n:,} particles")
    return n


@dataclass(frozen=True)
class Settings:
    """How to select, and what to report beyond moments."""

    resampling: str = "systematic"
    ess_threshold: float = 0.5
    levels: Sequence[float] = ()
    keeps_history: bool = False
    n_threads: int | None = None

    def __post_init__(self) -> None:
        check_choice("resampling", self.resampling, SCHEMES)
        check_share("ess_threshold", self.ess_threshold)
        thread_count(self.n_threads)


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()  # type: ignore[no-any-return]


class Snapshot(NamedTuple):
    """A population between two rows, as plain arrays."""

    states: np.ndarray  # by particle and field
    log_weights: np.ndarray  # up to a constant
    streams: np.ndarray
    edges: np.ndarray
    last_mean: np.ndarray
    selection_key: int
    n_steps: int
    retired_variance: float
    retired_skew: float
    selection_noise: float

    @property
    def weights(self) -> np.ndarray:
        return normalised(self.log_weights)


_SNAPSHOT_NUMBERS = Snapshot._fields[Snapshot._fields.index("selection_key") :]


class Engine:
    """A population of particles, and the kernel that moves and weighs it.

    Parameters
    ----------
    n_fields, n_columns
        Children inherit the first `n_fields` columns. The kernel derives the rest afresh.
        Fields beyond `n_columns`, such as a path, are carried and never summarised.
    sine_columns
        For a column of angles, the column that holds its sines, followed by its cosines.
    """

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
        self.kernel, self.settings = kernel, settings
        n = self.n_particles = check_count("n_particles", n_particles)
        n_stored = max(n_fields, n_columns)
        check_memory(max(n, BLOCK) * bytes_per_particle(n_stored), f"{n:,} particles")
        self._library = _loop()
        n_blocks, k = -(-n // BLOCK), lineages.group_count(n)
        self._most_threads = min(thread_count(settings.n_threads), n_blocks)
        if kernel.escaped is not None:
            self._most_threads = 1
        workers, n_levels = self._most_threads, len(settings.levels)
        floats = {
            "tiles": 2 * n_blocks * n_stored * STRIDE,
            "log_weights": n_blocks * BLOCK,
            "weights": n_blocks * BLOCK,
            "block_sums": n_blocks * sums_size(n_columns),
            "last_mean": n_columns,
            "fresh_shares": k,
            "edge_sums": (n_columns + 1) * (k + LANES),
            "group_scratch": 2 * (k + LANES),
            "levels": n_levels,
            "block_mass": n_blocks,
            "block_share": n_blocks,
        }
        words = {
            "streams": n_blocks * BLOCK_WORDS,
            "edges": GENERATIONS * (k + 1),
            "sine_columns": n_columns,
            **dict.fromkeys(_WORDS_BY_BLOCK, n_blocks + 1),
        }
        population = self.population = Population(
            n=n,
            n_blocks=n_blocks,
            n_fields=n_fields,
            n_columns=n_columns,
            tile_size=n_stored * STRIDE,
            n_groups=k,
            n_levels=n_levels,
            scheme=SCHEMES.index(settings.resampling),
            ess_threshold=settings.ess_threshold,
            keeps_history=settings.keeps_history,
            crew=new_crew(workers),
            kernel=kernel.address,
            first_child=np.empty(n + 1, np.int32),
            quantile_scratch=np.empty(n_levels and workers * quantiles.scratch_size(n, n_levels)),
        )
        population.allocate({"scratch": workers * SCRATCH, "index_scratch": workers * BLOCK})
        self._lasting = population.allocate(floats | words)
        self._saved: tuple[np.ndarray, np.ndarray] | None = None
        random = seeded_words(seed, n_blocks * BLOCK_WORDS + 1)
        population.streams[:], population.selection_key = random[:-1], random[-1]
        population.levels[:] = settings.levels
        for column, sine_column in (sine_columns or {}).items():
            population.sine_columns[column] = sine_column
        self._lead = self._library["lead"]
        self._library["prepare"](population.address, 0)

    def new_trace(self, n_rows: int) -> Trace:
        """Room for the results of a batch of rows."""
        n, n_columns = self.n_particles, self.population.n_columns
        kept = n_rows if self.settings.keeps_history else 0
        n_bytes = kept * n * (8 * n_columns + 12) + 8 * n_rows * n_columns * (
            5 + len(self.settings.levels)
        )
        check_memory(
            n_bytes, f"Keeping {n:,} particles for {n_rows:,} rows" if kept else "The results"
        )
        trace = Trace(
            quantiles=np.empty((n_rows, len(self.settings.levels), n_columns)),
            history=np.empty((kept, n_columns, n)),
            history_log_weights=np.empty((kept, n)),
            history_parents=np.empty((kept, n), np.int32),
        )
        for name in "log_increment", "ess", "log_variance", "log_skew", "lineages", "selected":
            setattr(trace, name, np.empty(n_rows))
        for name in "mean", "sd", "mean_se", "predicted_mean", "predicted_sd":
            setattr(trace, name, np.empty((n_rows, n_columns)))
        return trace

    def load(self, inputs: Record, requests: np.ndarray, trace: Trace, n_moves: int) -> None:
        """Set up a batch of one step a request, in which a particle moves `n_moves` times."""
        population = self.population
        population.inputs, population.requests, population.trace = inputs.address, requests, trace
        population.n_rows = len(requests)
        # A thread must pay for starting, and then for meeting the others at every row.
        work = self.n_particles * n_moves
        useful = int(work / len(requests) / _MOVES_A_THREAD) if work >= _WORTH_THREADS else 1
        population.crew.size = max(min(self._most_threads, useful), 1)
        self._helped = population.crew.size > 1

    def run(self, progress: Callable[[int], None] | None = None) -> int:
        """Run the batch, telling `progress` the row now and then, and return the status.

        Unless that is FINISHED, `population.row` tells where the run stopped.
        """
        if not self._helped:
            return self._lead_in_slices(progress)
        assist = functools.partial(self._library["assist"], self.population.address)
        with helping(self.population.crew, assist):
            return self._lead_in_slices(progress)

    def _lead_in_slices(self, progress: Callable[[int], None] | None) -> int:
        address, budget, resumes = self.population.address, _FIRST_TASKS, 0
        while True:
            began = time.perf_counter()
            status = self._lead(address, budget, resumes)
            if self.kernel.escaped:
                raise self.kernel.escaped.pop()
            if status != RUNNING:
                return status
            check_cancelled()
            pace = SLICE_SECONDS / (time.perf_counter() - began + 1e-9)
            budget, resumes = int(budget * min(pace, 16)) + 1, 1
            if progress:
                progress(self.population.row)

    def mark(self) -> None:
        """Remember the population as it is between two batches, for `roll_back`."""
        if self._saved is None:
            self._saved = self._lasting.copy(), self.population.slots.copy()
        self._saved[0][:], self._saved[1][:] = self._lasting, self.population.slots

    def roll_back(self) -> None:
        assert self._saved is not None
        self._lasting[:], self.population.slots[:] = self._saved
        self.population.crew.counters[:] = 0

    def _live_tiles(self) -> np.ndarray:
        population = self.population
        tiles = population.tiles.reshape(2, population.n_blocks, -1, STRIDE)
        return tiles[int(population.current > 0), :, :, :BLOCK]

    def _streams(self) -> np.ndarray:
        return np.array(self.population.streams)

    def log_weights(self) -> np.ndarray:
        return np.array(self.population.log_weights[: self.n_particles])

    def columns_of(self, particle: int | np.ndarray) -> np.ndarray:
        return np.array(self._live_tiles()[particle // BLOCK, :, particle % BLOCK])

    def snapshot(self) -> Snapshot:
        """A copy of all that the population needs to go on."""
        population, n = self.population, self.n_particles
        fields = self._live_tiles()[:, : population.n_fields].transpose(0, 2, 1)
        n_edges = population.n_generations * (population.n_groups + 1)
        return Snapshot(
            states=np.array(fields, order="C").reshape(-1, population.n_fields)[:n],
            log_weights=self.log_weights(),
            streams=self._streams(),
            edges=population.edges[:n_edges].reshape(-1, population.n_groups + 1).copy(),
            last_mean=population.last_mean.copy(),
            **{name: getattr(population, name) for name in _SNAPSHOT_NUMBERS},
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot of a population of the same size and fields."""
        population, n = self.population, self.n_particles
        # The particles that fill up the last block need some valid state.
        states = np.pad(snapshot.states, ((0, -n % BLOCK), (0, 0)), "edge")
        by_block = states.reshape(-1, BLOCK, population.n_fields).transpose(0, 2, 1)
        self._live_tiles()[:, : population.n_fields] = by_block
        population.log_weights[:n], population.log_weights[n:] = snapshot.log_weights, -math.inf
        population.streams[:] = snapshot.streams
        population.edges[: snapshot.edges.size] = snapshot.edges.ravel()
        shared = min(population.n_columns, len(snapshot.last_mean))
        population.last_mean[:shared] = snapshot.last_mean[:shared]
        population.n_generations = len(snapshot.edges)
        for name in _SNAPSHOT_NUMBERS:
            setattr(population, name, getattr(snapshot, name))
        self._library["prepare"](population.address, 1)
