"""Population annealing (Hukushima and Iba): the engine selects, and each particle walks."""

import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.memory import Floats, Record, Words, offset
from kacflow.engine import accuracy
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.kernels import Kernel, python_kernel
from kacflow.engine.population import BLOCK, EXTINCT, FAULTY, MAY_SELECT, STRIDE, WEIGHS
from kacflow.errors import ExtinctionError
from kacflow.laws.streams import BLOCK_WORDS, Seed
from kacflow.optimize.annealing import kernel
from kacflow.optimize.annealing.kernel import BEST, ENERGY, N_ACCEPTED, N_TALLIES, Course, Plan
from kacflow.optimize.annealing.program import Program
from kacflow.optimize.annealing.schedules import Calibrated, Schedule
from kacflow.optimize.annealing.walker import Budget, Outcome

# A particle's columns: its energy for the engine to average, which is finite; its true energy.
_AVERAGED, _ENERGY, _STATE = range(3)
_MOST_STEPS_A_ROW = 1000  # for Ctrl-C, which waits for a block
_WARM_SHARE = 0.25


class Inputs(Record):
    course: Course
    cooling: float  # the rise in 1 / temperature that the row weighs for
    memories: Floats  # a walker's for each block
    busy: Words  # by block: the particle at work, from 1; it stays set if that one fails


def build_kernel(plan: Plan) -> Callable[..., int]:
    walk, n_state, n_memory = kernel.build_walk(plan), plan.state.size, kernel.memory_size(plan)

    def walk_block(
        inputs: Inputs, _: int, block: int, tile: Floats, weights: Floats, streams: Words, size: int
    ) -> int:
        memory = offset(inputs.memories, block * n_memory)
        for particle in range(size):
            inputs.busy[block], memory[ENERGY] = particle + 1, tile[_ENERGY * STRIDE + particle]
            for i in range(n_state):
                memory[N_TALLIES + i] = tile[(_STATE + i) * STRIDE + particle]
            if walk(inputs.course, memory, streams) != kernel.DONE:
                return -1
            for i in range(n_state):
                tile[(_STATE + i) * STRIDE + particle] = memory[N_TALLIES + i]
            energy = tile[_ENERGY * STRIDE + particle] = memory[ENERGY]
            tile[_AVERAGED * STRIDE + particle] = energy if energy < math.inf else 0.0
            weights[particle] = -inputs.cooling * energy if energy < math.inf else -math.inf
        inputs.busy[block] = 0
        return 0

    return walk_block


def ladder(schedule: Schedule, n_levels: int, n_steps: int | None, first: float) -> np.ndarray:
    """The temperatures of the levels. `first` is that of the initial law."""
    if isinstance(schedule, Calibrated):
        # A large system would collapse onto one particle in a single jump to the hot end.
        n_warm = int(n_levels * _WARM_SHARE)
        hot = min(schedule.hot, first)
        warm = 1 / np.linspace(1 / first, 1 / hot, n_warm + 2)[1:-1]
        return np.append(warm, np.geomspace(hot, min(schedule.cold, hot), n_levels - n_warm))
    levels = np.arange(n_levels)
    steps = levels * (n_steps or n_levels) // n_levels
    return schedule.temperatures(steps, levels / max(n_levels - 1, 1))


class Normalizer(NamedTuple):
    log: float
    se: float


class Crowd:
    """The particles, and the best state that each block of them has seen."""

    def __init__(self, program: Program, n_particles: int, seed: Seed, n_threads: int) -> None:
        self.program, n_fields = program, _STATE + program.size
        n_blocks = -(-n_particles // BLOCK)
        check_memory(25.0 * n_blocks * BLOCK * n_fields, f"{n_particles:,} particles")
        self.memories = np.tile(program.new_memory(), (n_blocks, 1))
        self.course = Course(parameters=program.parameters, target=-math.inf)
        self.inputs = Inputs(
            course=self.course, memories=self.memories.ravel(), busy=np.zeros(n_blocks, np.int64)
        )
        if (library := program.library) is None:
            code = python_kernel(build_kernel(program.plan), self.inputs, n_fields)
        else:
            code = Kernel(library.addresses["walk_block"], [], library)
        settings = Settings(ess_threshold=1, n_threads=n_threads)
        self.engine = Engine(code, n_particles, n_fields, 1, settings, seed)
        self.n_steps, self.n_rows, self.is_weighed = 0, 0, False
        self.normalizer, self.is_collapsed = Normalizer(0.0, 0.0), False
        self.is_complete = False
        self.mean_energy = math.nan  # before the last row's weighing
        self.records: list[tuple[float, ...]] = []

    def _row(self, request: int, temperature: float, n_steps: int, cooling: float | None) -> None:
        """Select if the last row weighed, walk, and then weigh for a `cooling`."""
        engine, course, weighs = self.engine, self.course, cooling is not None
        self.n_rows += 1
        course.request = request | kernel.CHECK * (self.n_rows.bit_count() == 1)
        course.temperatures = np.array([temperature], float)
        course.n_steps = course.hold = n_steps
        self.inputs.cooling, trace = cooling or 0.0, engine.new_trace(1)
        requests = np.array([MAY_SELECT * self.is_weighed | WEIGHS * weighs])
        engine.load(self.inputs, requests, trace, n_steps + self.program.size)
        try:
            status = engine.run()
        except Exception as error:
            if isinstance(error, CancelledError) or type(error).__name__ == "BdbQuit":
                raise
            status = FAULTY  # in uncompiled code
        if status == FAULTY:
            self._explain()
        if status == EXTINCT:
            raise ExtinctionError(
                f"All {engine.n_particles:,} particles start with an infinite energy. "
                "Let `initial` give states that are allowed."
            )
        self.n_steps, self.is_weighed = self.n_steps + n_steps, weighs
        self.mean_energy = float(trace.predicted_mean[0, 0])
        if weighs:
            is_uneven = trace.ess < engine.n_particles * (1 - 1e-9)
            self.is_collapsed |= bool(accuracy.collapsed_rows(trace, is_uneven).size)
            se = math.inf if self.is_collapsed else accuracy.standard_error(trace)
            self.normalizer = Normalizer(self.normalizer.log + float(trace.log_increment[0]), se)

    def _explain(self) -> None:
        block = int(np.argmax(self.inputs.busy > 0))
        columns = self.engine.columns_of(block * BLOCK + self.inputs.busy[block] - 1)
        memory = self.memories[block].copy()
        memory[ENERGY] = columns[_ENERGY]
        memory[N_TALLIES : N_TALLIES + self.program.size] = columns[_STATE:]
        stream = self.engine.population.streams[block * BLOCK_WORDS :].copy()
        self.program.walk_in_python(self.course, memory, stream)
        raise self.program.unexplained()

    def anneal(
        self, levels: np.ndarray, first: float, budget: Budget, report: Callable[[float], None]
    ) -> str:
        """Returns why it stopped. A level at temperature 0 descends, and is not weighed for."""
        began, inverse, coolings = time.perf_counter(), 1 / first, []
        for temperature in levels:
            coolings.append(1 / temperature - inverse if temperature else None)
            inverse = 1 / temperature if temperature else inverse
        self._row(kernel.DRAW | kernel.SCORE, first, 0, coolings[0])
        self._record(first)
        pace = 1.0  # steps a second, at first too few
        for level, temperature in enumerate(levels):
            share, is_last = (level + 1) / len(levels), level + 1 == len(levels)
            if budget.n_steps:
                end = budget.n_steps * (level + 1) // len(levels)
            else:
                left = began + share * (budget.seconds or 0) - time.perf_counter()
                end = self.n_steps + max(int(left * pace), 1)
            is_done = False
            while not is_done:
                if self.memories[:, BEST].min() <= budget.target:
                    return "target"
                # By the clock alone, every level is visited, so that the normaliser is the last's.
                if budget.n_steps and time.perf_counter() > began + (budget.seconds or math.inf):
                    return "seconds"
                count, now = min(end - self.n_steps, _MOST_STEPS_A_ROW), time.perf_counter()
                is_done = self.n_steps + count == end
                cooling = coolings[level + 1] if is_done and not is_last else None
                self._row(kernel.CHECK * (is_done and is_last), temperature, count, cooling)
                pace = count / (time.perf_counter() - now)
            self._record(temperature)
            report(share)
        self.is_complete = True
        return "steps" if budget.n_steps else "seconds"

    def _record(self, temperature: float) -> None:
        n_walkers = self.memories[:, kernel.N_STEPS].sum() / max(self.n_steps, 1)
        n_accepted = self.memories[:, N_ACCEPTED].sum() / max(n_walkers, 1)
        best = self.memories[:, BEST].min()
        self.records.append((self.n_steps, temperature, self.mean_energy, best, n_accepted))

    def outcome(self, stopped: str) -> Outcome:
        size, memory = self.program.size, self.memories[self.memories[:, BEST].argmin()]
        best = memory[N_TALLIES + size : N_TALLIES + 2 * size].copy()
        # Ctrl-C may have come in the middle of a selection.
        states = self.engine.snapshot().states[: 0 if stopped == "interrupt" else None]
        return Outcome(
            self.program.energy_of(best, memory[BEST]),
            best,
            states[:, _STATE:],
            self.n_steps,
            stopped,
            np.array(self.records).reshape(-1, 5),
            self.normalizer if self.is_complete else None,
        )
