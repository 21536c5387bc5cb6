"""The members of an ensemble, moved by the particle filter's own kernel."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.forms import Form
from kacflow.compiler.memory import Floats, Record, Words, aligned, as_array, local_floats, offset
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import LANES, attempt, require
from kacflow.compiler.structure import call_by_name, read_parameters
from kacflow.engine.driver import Engine
from kacflow.engine.kernels import Kernel
from kacflow.engine.population import BLOCK, FAULT, FAULT_STEP, STRIDE, Population
from kacflow.filtering import actions, kernel
from kacflow.filtering.ensemble.noise import Noise, note_law
from kacflow.filtering.ensemble.workers import Workers
from kacflow.filtering.kernel import Inputs, Plan
from kacflow.filtering.layout import Task
from kacflow.filtering.model import Given
from kacflow.filtering.problem import Problem
from kacflow.filtering.program import Program
from kacflow.filtering.shapes import Shapes
from kacflow.laws.generator import Generator
from kacflow.laws.streams import BLOCK_WORDS, Seed, seeded_words

_OBSERVATION_FAULT = FAULT + kernel.SIMULATE * FAULT_STEP


class Memory(Record):
    """Members come in groups of `LANES`. A group has its own streams and its own sum of noises."""

    n: int
    row: int
    observes: int
    tiles: Floats  # as in a `Population`
    faults: Floats
    streams: Words
    means: Floats  # of the observation, by member
    sums: Floats  # by group: room for one member's means, then the sum of the members' noises


def _observing(plan: Plan, noise_size: int) -> Callable[..., None]:
    """Note the law of each member's observation. The lanes that fill up a group are left out."""
    forms, model_form = plan.forms, plan.model
    n_state, n_u, n_y = forms.state.size, forms.covariates.size, forms.data.size

    def body(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        means, noise = as_array(results, (n_y,)), as_array(offset(results, n_y), (noise_size,))
        end = note_law(call_by_name(model.observation, given, x), (0, 0), means, noise)
        require(end[0] == n_y, "the observation changed its number of components")

    action = actions.caller(forms, body)

    def observe(inputs: Inputs, memory: Memory, group: int, tile: Floats) -> None:
        model = read_parameters(model_form, inputs.parameters)
        moment = kernel.moment_at(model, inputs, memory.row, kernel.OBSERVE, n_u, n_y)
        columns, results = local_floats(n_state), offset(memory.sums, group * (n_y + noise_size))
        for i in range(n_y + noise_size):
            results[i] = 0.0
        for member in range(group * LANES, min((group + 1) * LANES, memory.n)):
            for i in range(n_state):
                columns[i] = tile[i * STRIDE + member - group * LANES]
            sound = attempt(action, columns, results, Generator(memory.streams), moment)
            for i in range(n_y):
                memory.means[member * n_y + i] = results[i]
                sound &= results[i] == results[i]
            if not sound and memory.faults[member] < FAULT:
                memory.faults[member] = _OBSERVATION_FAULT

    return observe


def _stepping(plan: Plan, noise_size: int) -> Callable[..., int]:
    move, observe = kernel.build_kernel(plan), _observing(plan, noise_size)
    n_columns = plan.layout.derived.stop

    def step(inputs: Inputs, memory: Memory, first: int, stop: int) -> int:
        for group in range(first, stop):
            block, lane = divmod(group * LANES, BLOCK)
            tile = offset(memory.tiles, block * n_columns * STRIDE + lane)
            faults = offset(memory.faults, group * LANES)
            streams = offset(memory.streams, group * BLOCK_WORDS)
            move(inputs, memory.row, block, tile, faults, streams, LANES)
            if memory.observes:
                observe(inputs, memory, group, tile)
        return 0

    return step


class EnsembleProgram(Program):
    """A model's kernel that notes the observation's law, where a particle would be weighed.

    The task is that of a simulation, so that a fault in `observation` is explained by replaying
    a draw from it; but the compiled code draws none.
    """

    def __init__(self, problem: Problem, shapes: Shapes, noise: Noise, backend: str) -> None:
        self.problem, self.noise = problem, noise
        width, task = problem.series.values.shape[1], Task(weighs=False, simulates=True)
        super().__init__(problem.model, shapes, problem.covariate_form, width, task, backend)

    def _make_kernel(self, plan: Plan) -> Kernel:
        layout = plan.layout._replace(simulated=range(0), simulated_circle=range(0))
        step = _stepping(plan._replace(layout=layout), self.noise.size)
        if self.backend == "python":
            return Kernel(0, ["it is not compiled"], step, escaped=[])
        library = compile_functions(step)
        return Kernel(library.addresses["step"], library.obstacles, library)

    def bound_to(self, memory: Memory) -> Callable[[int, int], object]:
        """The step of a range of groups."""
        if self.kernel.escaped is not None:
            return functools.partial(self.kernel.owner, self.inputs, memory)
        return functools.partial(self.kernel.owner["step"], self.inputs.address, memory.address)


class Members:
    """Equally weighted states. Arrays of them have one column for each member.

    To `Program.fault` they look like an `Engine`.
    """

    def __init__(self, program: EnsembleProgram, n: int, seed: Seed, workers: Workers) -> None:
        problem, n_columns = program.problem, program.layout.derived.stop
        n_blocks, n_groups, n_y = -(-n // BLOCK), -(-n // LANES), program.plan.forms.data.size
        n_sums = n_groups * (n_y + program.noise.size)
        n_floats = n_blocks * n_columns * STRIDE + 6 * n * (n_y + n_columns) + n_sums
        check_memory(8 * n_floats, f"{n:,} members")
        self.program, self.n_particles, self._n_groups = program, n, n_groups
        self._memory = memory = Memory(
            n=n,
            tiles=aligned(n_blocks * n_columns * STRIDE),
            faults=aligned(n_groups * LANES),
            streams=seeded_words(seed, n_groups * BLOCK_WORDS),
            means=np.zeros(n * n_y),
            sums=np.zeros(n_sums),
        )
        tiles = memory.tiles.reshape(n_blocks, n_columns, STRIDE)
        self._blocks = [tile[:, : min(BLOCK, n - i * BLOCK)] for i, tile in enumerate(tiles)]
        self._means = memory.means.reshape(n, n_y).T
        self._noises = memory.sums.reshape(n_groups, -1)[:, n_y:]
        program.point_at(problem.schedule, problem.series.values)
        requests = np.zeros(len(problem.series.values), np.int64)
        requests[0] = kernel.STARTS
        self.population = program.inputs.population = Population(
            requests=requests, log_weights=memory.faults, last_mean=np.zeros(n_columns)
        )
        program.inputs.n_moves = problem.schedule.n_moves.copy()
        self._step, self._workers = program.bound_to(memory), workers

    def resume(self, states: np.ndarray) -> None:
        """Start from these states, and not from the initial law."""
        self.population.requests[0] = 0
        self.write(states)
        # The lanes that fill up the last group need some valid state.
        last = self._memory.tiles.reshape(len(self._blocks), -1, STRIDE)[-1]
        last[: len(states), self._blocks[-1].shape[1] :][:, :LANES] = states[:, :1]

    def move(self, row: int) -> None:
        """Take the members to a row's time."""
        self._run(row, observes=True)

    def derive(self, row: int) -> None:
        """Bring the derived columns up to date with the states, by a step of no length."""
        self.program.inputs.n_moves[row] = self.population.requests[row] = 0
        self._run(row, observes=False)

    def _run(self, row: int, observes: bool) -> None:
        self._memory.row, self._memory.observes = row, observes
        self._workers.run(self._step, self._n_groups)
        if self._memory.faults[: self.n_particles].any():
            self.population.row = row
            place = self.program.problem.series.describe_row(row)
            raise self.program.fault(cast(Engine, self), place)

    def read(self, columns: range) -> np.ndarray:
        return np.concatenate([tile[columns.start : columns.stop] for tile in self._blocks], axis=1)

    def write(self, states: np.ndarray) -> None:
        for i, tile in enumerate(self._blocks):
            tile[: len(states)] = states[:, i * BLOCK : (i + 1) * BLOCK]

    def observations(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each member's observation, and the members' average noise."""
        return self._means.copy(), self._noises.sum(axis=0) / self.n_particles

    def log_weights(self) -> np.ndarray:
        """For `Program.fault`, which reads the faults' codes from them."""
        return self._memory.faults[: self.n_particles]

    def columns_of(self, member: int) -> np.ndarray:
        columns = self._blocks[member // BLOCK][:, member % BLOCK]
        return np.pad(columns, (0, self.program.layout.n_columns - len(columns)))


def whole_numbers(state: Form) -> list[str]:
    """The names of the state's integers."""
    kinds = [leaf.cls for leaf in state.leaves() for _ in range(leaf.size)]
    return [name for name, kind in zip(state.labels("x"), kinds, strict=True) if kind is not float]
