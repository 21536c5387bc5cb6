"""Lead the islands from one exchange to the next, and select among them when it is time.

Nothing here depends on the workers or on the clock, so a seed gives the same bits anywhere.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import LARGEST_COUNT, check_count, check_memory
from kacflow.compiler.threads import thread_count
from kacflow.engine.driver import Settings, Snapshot
from kacflow.engine.executors import Executor, check_executor, is_client, threads_per_job
from kacflow.engine.islands.hosts import KeptHere, KeptOnWorkers
from kacflow.engine.islands.pooling import Pool, Tables
from kacflow.engine.islands.quantiles import Cells
from kacflow.engine.islands.stretch import TABLES, Course, Order, Report, advance, regrouped
from kacflow.engine.population import BLOCK, EXTINCT, FINISHED, Population, Trace
from kacflow.errors import InputError
from kacflow.laws.streams import BLOCK_WORDS, Seed, child_seed, seed_sequence, seeded_words

_MOST_ISLANDS = 2**16
_USUAL_COUNT, _SMALLEST_USUAL, _LARGEST_USUAL = 16, 5000, 10**6
_MOST_GATHERED = 10**6  # particles that the result holds
_MOST_NUMBERS = 5 * 10**7  # in those particles, and in one exchange's reports
# Between exchanges: an island's particle-moves, and the variance that its log-weight gains. An
# ESS of a half needs a variance of about 0.7.
_MOVES, _DRIFT = 4 * 10**8, 0.2
_CROWD = 100  # islands. An exchange among more takes the scheduler longer, so there are fewer.
_ISLAND, _COPY, _SELECTION, _LEVELS, _GATHERED = range(5)  # what a seed is for


class Spread(NamedTuple):
    """What the user asked for."""

    n_islands: int | None
    executor: Executor

    @classmethod
    def of(cls, n_islands: Any, executor: Executor, device: str) -> "Spread | None":
        check_executor(executor)
        if device == "cuda" and (n_islands, executor) != (None, None):
            raise InputError('Islands run on CPUs, so they do not go with device="cuda".')
        if n_islands is not None:
            return cls(check_count("n_islands", n_islands, most=_MOST_ISLANDS), executor)
        return None if executor is None else cls(None, executor)

    def sizes(self, n_particles: Any) -> np.ndarray:
        n = check_count("n_particles", n_particles, most=_MOST_ISLANDS * 10**8)
        usual = max(min(n // _SMALLEST_USUAL, _USUAL_COUNT), -(-n // _LARGEST_USUAL))
        count = self.n_islands or min(usual, _MOST_ISLANDS)
        if not 1 <= n / count <= LARGEST_COUNT:
            raise InputError(
                f"n_islands must leave each from 1 to {LARGEST_COUNT:,} of the {n:,} particles, "
                f"and is {count:,}."
            )
        return n // count + (np.arange(count) < n % count)


class Extent(NamedTuple):
    """The shape of a run."""

    n_moves: np.ndarray  # of a particle, by row
    steps_per_row: int  # of the engine
    n_fields: int
    n_columns: int
    sine_columns: dict[int, int]


class Islands(NamedTuple):
    """How the islands of a run fared. The arrays have an entry for each exchange.

    Attributes
    ----------
    n_islands : int
    rows : ndarray of int
        How many rows, or steps, were done.
    ess : ndarray
        The effective number of islands.
    resampled : ndarray of bool
        Whether islands were then selected.
    """

    n_islands: int
    rows: np.ndarray
    ess: np.ndarray
    resampled: np.ndarray


def describe_size(n_particles: int, islands: Islands | None) -> str:
    if islands is None or islands.n_islands == 1:
        return f"{n_particles:,} particles"
    return f"{n_particles:,} particles on {islands.n_islands:,} islands"


@dataclasses.dataclass(frozen=True)
class Archipelago:
    """A finished run, which can be read like an `Engine`."""

    n_particles: int
    settings: Settings
    population: Population  # only its progress and its requests
    islands: Islands
    gathered: Snapshot | None

    def snapshot(self) -> Snapshot:
        """The last particles; or a sample of them, if they are very many."""
        assert self.gathered is not None
        return self.gathered


def run_islands(
    course: Course,
    extent: Extent,
    spread: Spread,
    n_particles: int,
    settings: Settings,
    seed: Seed,
    progress: Callable[[int], None],
) -> tuple[Archipelago, int, Trace]:
    """Also returns the status, and the trace of the whole, which is NaN after extinction."""
    sizes, executor = spread.sizes(n_particles), spread.executor
    n_inner = threads_per_job(len(sizes), settings.n_threads, executor)
    task = functools.partial(advance, course, dataclasses.replace(settings, n_threads=n_inner))
    host: KeptHere | KeptOnWorkers
    if is_client(executor):
        host = KeptOnWorkers(task, executor)
    else:
        check_memory(16.0 * sizes.sum() * (extent.n_fields + 1), f"{sizes.sum():,} particles")
        host = KeptHere(task, thread_count(settings.n_threads) // n_inner, executor)
    leader = _Leader(extent, sizes, settings, seed_sequence(seed))
    with contextlib.closing(host):
        while leader.status == FINISHED and leader.row < len(extent.n_moves):
            leader.hear(host.advance(leader.orders()))
            progress(leader.row)
    return leader.outcome(), leader.status, leader.trace()


class _Leader:
    def __init__(
        self, extent: Extent, sizes: np.ndarray, settings: Settings, root: np.random.SeedSequence
    ) -> None:
        self._extent, self._sizes, self._settings, self._root = extent, sizes, settings, root
        self._pool, self._cells = Pool(sizes), Cells(settings.levels, int(sizes[-1]))
        self._rng = np.random.default_rng(child_seed(root, _SELECTION))
        self._level_rng = np.random.default_rng(child_seed(root, _LEVELS))
        self._parents = np.arange(len(sizes))
        self._moves = np.append(0, np.maximum(extent.n_moves, 1).cumsum())
        self._length = max(int(sizes[-1]) // 100, 1)  # the rows that the islands' drift allows
        self._reports: dict[int, Report] = {}
        self._pooled: list[Tables] = []
        self._requests: list[np.ndarray] = []
        self._exchanges: list[tuple[int, float, bool]] = []
        self.row, self.status = 0, FINISHED

    def orders(self) -> dict[int, tuple[int, Order]]:
        """For the living islands, up to the next exchange."""
        rows, orders = slice(self.row, self._next_exchange()), {}
        most = min(_MOST_GATHERED, _MOST_NUMBERS // (self._extent.n_fields + 1))
        for i in np.flatnonzero(self._pool.log_weights > -math.inf).tolist():
            parent, size = int(self._parents[i]), int(self._sizes[i])
            path = (_COPY, i, self.row) if self.row else (_ISLAND, i)
            n_wanted = min(max(size * most // int(self._sizes.sum()), 1), size)
            order = Order(
                rows=rows,
                size=size,
                seed=child_seed(self._root, *path),
                is_copy=parent != i,
                checksum=self._reports[parent].checksum if self.row else 0,
                levels=self._cells.draw(self._level_rng),
                n_wanted=n_wanted if rows.stop == len(self._extent.n_moves) else 0,
            )
            orders[i] = parent, order
        return orders

    def _next_exchange(self) -> int:
        extent, row = self._extent, self.row
        n_islands = len(self._sizes)
        affordable = self._moves[row] + _MOVES * max(n_islands / _CROWD, 1) // self._sizes[0]
        by_work = int(np.searchsorted(self._moves, affordable, "right")) - 1
        per_row = (
            n_islands * extent.steps_per_row * (6 + (5 + self._cells.count) * extent.n_columns)
        )
        return max(min(by_work, row + self._length, row + _MOST_NUMBERS // per_row), row + 1)

    def hear(self, reports: dict[int, Report]) -> None:
        """Pool the islands' reports, and decide how they go on."""
        pool, self._reports = self._pool, reports
        self._requests.append(next(iter(reports.values())).requests)
        tables = self._stacked(reports)
        n_steps = tables["ess"].shape[1]
        if n_steps:
            with np.errstate(all="ignore"):
                pooled, weights = pool.add(tables)
                pooled["quantiles"] = self._cells.pool(
                    tables["quantiles"], weights, pooled["mean"], self._extent.sine_columns
                )
            self._pooled.append(pooled)
        n_rows = n_steps // self._extent.steps_per_row
        self.row += n_rows
        if n_steps < len(self._requests[-1]):
            self.status = EXTINCT
            return
        n, threshold, ess = len(self._sizes), self._settings.ess_threshold, pool.ess
        selects = self.row < len(self._extent.n_moves) and (threshold >= 1 or ess <= threshold * n)
        self._exchanges.append((self.row, ess, selects))
        self._parents = pool.select(self._rng) if selects else np.arange(n)
        gains = tables["log_increment"].sum(axis=1)
        drift = np.nanvar(gains) + np.isnan(gains[list(reports)]).mean()
        self._length = max(int(n_rows * _DRIFT / max(drift, _DRIFT / 4)), 1)

    def _stacked(self, reports: dict[int, Report]) -> Tables:
        """By island and step, as far as any survived."""
        longest = max((report.tables for report in reports.values()), key=lambda t: len(t["ess"]))
        tables = {n: np.full((len(self._sizes), *longest[n].shape), math.nan) for n in TABLES}
        for i, report in reports.items():
            for name, table in report.tables.items():
                tables[name][i, : len(table)] = table
        return tables

    def trace(self) -> Trace:
        extent, trace = self._extent, Trace()
        n_steps, sample = len(extent.n_moves) * extent.steps_per_row, self._stacked(self._reports)
        for name in TABLES:
            levels = (len(self._settings.levels),) * (name == "quantiles")
            columns = (extent.n_columns,) * (sample[name].ndim > 2)
            table = np.full((n_steps, *levels, *columns), math.nan)
            done = np.concatenate([table[:0], *(pooled[name] for pooled in self._pooled)])
            table[: len(done)] = done
            setattr(trace, name, table)
        return trace

    def outcome(self) -> Archipelago:
        n_steps = sum(len(pooled["ess"]) for pooled in self._pooled)
        progress = Population(row=n_steps, n_steps=n_steps, requests=np.concatenate(self._requests))
        rows, ess, resampled = np.reshape(self._exchanges, (-1, 3)).T
        islands = Islands(len(self._sizes), rows.astype(np.int64), ess, resampled > 0)
        gathered = self._gathered(n_steps) if self.status == FINISHED else None
        return Archipelago(int(self._sizes.sum()), self._settings, progress, islands, gathered)

    def _gathered(self, n_steps: int) -> Snapshot:
        """One population from the islands' last reports, with relatives side by side."""
        states, log_weights, edges, n = [], [], [np.zeros(1, np.int64)], 0
        for i in sorted(self._reports, key=self._pool.founders.__getitem__):
            if (part := self._reports[i].particles) is not None:
                peak = part.log_weights.max()
                total = peak + math.log(np.exp(part.log_weights - peak).sum())
                states.append(part.states)
                log_weights.append(part.log_weights + (self._pool.log_weights[i] - total))
                edges.append(n + part.edges[0, 1:])
                n += len(part.states)
        random = seeded_words(child_seed(self._root, _GATHERED), -(-n // BLOCK) * BLOCK_WORDS + 1)
        return Snapshot(
            states=np.concatenate(states),
            log_weights=np.concatenate(log_weights),
            streams=random[:-1],
            edges=regrouped(np.concatenate(edges)[None], n),
            last_mean=self._pooled[-1]["mean"][-1],
            selection_key=int(random[-1]),
            n_steps=n_steps,
            retired_variance=0.0,
            retired_skew=0.0,
            selection_noise=0.0,
        )
