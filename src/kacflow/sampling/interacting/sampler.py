"""The growing histories of a run, as Python sees them."""

import copy
import functools
import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.memory import aligned
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.primitives import LANES
from kacflow.compiler.threads import check_cancelled, thread_count
from kacflow.engine.driver import SLICE_SECONDS
from kacflow.engine.executors import Executor, run_jobs
from kacflow.engine.kernels import fault_codes
from kacflow.engine.population import BLOCK, STRIDE, Population
from kacflow.engine.progress import progress_bar
from kacflow.laws.streams import BLOCK_WORDS, Seed, child_seed, seed_sequence, seeded_words
from kacflow.sampling.flows.kernel import Inputs
from kacflow.sampling.flows.program import FlowProgram
from kacflow.sampling.interacting import sweeps
from kacflow.sampling.interacting.sweeps import Ladder

_TABLES = {"states": float, "log_potentials": float, "log_totals": float, "held": np.int64}


@functools.cache
def _library() -> Library:
    notice = "kacflow: compiling interacting MCMC; this happens once after installing."
    return compile_functions(sweeps.advance, notice=notice)


class History(NamedTuple):
    """One level of some runs, by run and sweep."""

    states: np.ndarray  # and by column
    log_potentials: np.ndarray
    held: np.ndarray
    began: np.ndarray  # by run: the first sweep with an entry
    weighed: np.ndarray  # and the first with a positive potential


def check_room(n_runs: int, n_steps: int, n_sweeps: int, n_columns: int) -> None:
    n_entries = math.ceil(n_runs / LANES) * LANES * (n_steps + 1) * n_sweeps
    check_memory(8.0 * n_entries * (n_columns + 3), f"{n_sweeps:,} sweeps of {n_steps:,} steps")


class Team:
    """A vector of runs, which one thread advances."""

    def __init__(self, program: FlowProgram, method: int, jumps: np.ndarray, seed: Seed) -> None:
        self.program, n_levels = program, program.n_steps + 1
        population = Population(
            requests=np.zeros(1, np.int64), last_mean=np.zeros(program.n_columns)
        )
        if program.kernel.escaped is None:
            self.inputs = Inputs(parameters=program.inputs.parameters, rows_per_step=1)
        else:  # uncompiled code reads its program's own inputs
            program = self.program = copy.copy(program)
            self.inputs = program.inputs
        words = seeded_words(seed, BLOCK_WORDS + 1)
        began = np.full((n_levels + 1, LANES), sweeps.NEVER)
        began[0] = 0
        self.ladder = Ladder(
            method=method,
            n_levels=n_levels,
            n_columns=program.n_columns,
            jump_probabilities=jumps,
            key=words[-1],
            kernel=program.kernel.address,
            inputs=self.inputs.address,
            population=population,
            tile=aligned(program.n_columns * STRIDE),
            potentials=aligned(BLOCK),
            streams=words,
            began=began,
        )
        self.error: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        ladder, done = self.ladder, self.ladder.n_sweeps
        state = {name: getattr(ladder, name) for name in ("key", "streams", "began", "n_sweeps")}
        for name in _TABLES if done else ():
            state[name] = np.ascontiguousarray(getattr(ladder, name)[:, :, :done])
        arguments = self.program, ladder.method, ladder.jump_probabilities, 0
        return Team, arguments, state | {"capacity": done}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.ladder.streams[:] = state.pop("streams")  # which must stay aligned
        for name, value in state.items():
            setattr(self.ladder, name, value)

    def _grow(self, capacity: int) -> None:
        ladder, tables = self.ladder, {}
        for name, kind in _TABLES.items():
            width = (ladder.n_columns,) * (name == "states")
            tables[name] = np.empty((ladder.n_levels, LANES, capacity, *width), kind)
            if done := ladder.n_sweeps:
                tables[name][:, :, :done] = getattr(ladder, name)[:, :, :done]
        for name, table in tables.items():
            setattr(ladder, name, table)
        ladder.capacity = capacity

    def reach(self, n_sweeps: int, tell: Callable[[], None] | None = None) -> "Team":
        ladder, advance, budget = self.ladder, _library()["advance"], 1
        if n_sweeps > ladder.capacity:
            self._grow(max(n_sweeps, ladder.capacity * 3 // 2))
        self.inputs.population = ladder.population
        while ladder.n_sweeps < n_sweeps:
            began = time.perf_counter()
            # A sweep that stopped half way cannot be taken up again.
            if self.error is None and advance(
                ladder.address, min(ladder.n_sweeps + budget, n_sweeps)
            ):
                self.error = self._fault()
            if self.error is not None:
                raise self.error
            check_cancelled()
            if tell is not None:
                tell()
            budget = int(budget * min(SLICE_SECONDS / (time.perf_counter() - began + 1e-9), 16)) + 1
        return self

    def _fault(self) -> BaseException:
        ladder, program = self.ladder, self.program
        if program.kernel.escaped:
            return program.kernel.escaped.pop()
        codes, step = fault_codes(ladder.potentials[:LANES]), ladder.population.n_steps
        return program.explain(
            codes, lambda lane: ladder.tile[lane::STRIDE].copy(), step, np.zeros(0)
        )

    def history(self, level: int, n_runs: int, n_sweeps: int) -> History:
        ladder, part = self.ladder, (level, slice(n_runs), slice(n_sweeps))
        began, weighed = ladder.began[level : level + 2, :n_runs]
        return History(
            ladder.states[part], ladder.log_potentials[part], ladder.held[part], began, weighed
        )


class Sampler:
    """Histories only ever grow, so every result of a run can share them."""

    def __init__(
        self,
        program: FlowProgram,
        method: int,
        jumps: np.ndarray,
        n_runs: int,
        seed: Seed,
        n_threads: int | None,
        progress: bool | None,
    ) -> None:
        self.program, self.method, self.n_runs = program, method, n_runs
        root, n_teams = seed_sequence(seed), math.ceil(n_runs / LANES)
        self._teams = [Team(program, method, jumps, child_seed(root, i)) for i in range(n_teams)]
        self._n_threads = thread_count(n_threads) if program.kernel.escaped is None else 1
        self._progress, self._lock = progress, threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def reach(self, n_sweeps: int, executor: Executor = None) -> None:
        check_room(self.n_runs, self.program.n_steps, n_sweeps, self.program.n_columns)
        total, drawing = n_sweeps * len(self._teams), threading.Lock()
        with self._lock, progress_bar("Sweeping", total, self._progress) as advance:

            def tell() -> None:
                with drawing:
                    advance(sum(team.ladder.n_sweeps for team in self._teams))

            here = tell if executor is None else None
            reach = functools.partial(Team.reach, n_sweeps=n_sweeps, tell=here)
            self._teams = run_jobs(reach, self._teams, self._n_threads, executor)

    def history(self, level: int, n_sweeps: int) -> History:
        parts = [
            team.history(level, self.n_runs - i * LANES, n_sweeps)
            for i, team in enumerate(self._teams)
        ]
        return History(*map(np.concatenate, zip(*parts, strict=True)))
