"""A fit's particle filters on a GPU: all that are wanted at once go into the same launches."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kacflow.engine.cuda.driver import DeviceEngine, keys_of_numbers, run_together
from kacflow.engine.cuda.fleet import run_fleet
from kacflow.engine.driver import Settings
from kacflow.engine.population import FAULTY, FINISHED, Trace
from kacflow.errors import ExtinctionError, KacflowError
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Problem
from kacflow.filtering.program import Program
from kacflow.fitting.iterated import SWARM, Cooling, Swarm
from kacflow.fitting.scorers import Particles, check_combination, slots_of
from kacflow.fitting.setup import Setup


def _loaded(program: Program, problem: Problem, size: int, seed: int) -> tuple[DeviceEngine, Trace]:
    engine = DeviceEngine(program.kernel, size, program.layout.n_columns, 0, Settings(), 0)
    member = engine.population
    member.selection_key, member.stream_key = map(int, keys_of_numbers(np.array(seed)))
    return engine, program.load(engine, problem.schedule, problem.series.values)


class Fleet(Particles):
    most_models = 4096

    def score(
        self, models: Sequence[Model], seeds: np.ndarray, n_rows: int, size: int, n_threads: int
    ) -> np.ndarray:
        terms, slots = np.full((len(models), n_rows), -math.inf), {}
        for i, model in enumerate(models):
            try:
                check_combination(model)
                slots[i] = slots_of(model)
            except ExtinctionError:
                pass
            except KacflowError as error:
                self.n_faults, self.fault = self.n_faults + 1, self.fault or (model, error)
        if not (slots and n_rows):
            return terms
        possible, per_row = np.array(list(slots)), self.program.task.steps_per_row
        engine = _loaded(self.program, self.problem, size, 0)[0]
        engine.population.n_rows = n_rows * per_row
        found = run_fleet(engine, np.array(list(slots.values())), seeds[possible])
        terms[possible] = found.log_increments.reshape(-1, n_rows, per_row).sum(axis=2)
        faulty = possible[found.statuses == FAULTY]
        self.n_faults += len(faulty)
        if len(faulty) and self.fault is None:
            self._explain(models[faulty[0]], int(seeds[faulty[0]]), size)
        return terms

    def _explain(self, model: Model, seed: int, size: int) -> None:
        """A fleet keeps no particles, so the run is repeated alone."""
        program = self.program
        program.model, program.inputs.parameters = model, slots_of(model)
        engine = _loaded(program, self.problem, size, seed)[0]
        engine.run()
        place = self.problem.series.describe_row(program.row_of(engine))
        self.fault = model, program.fault(engine, place)


def iterate_together(
    setup: Setup,
    cooling: Cooling,
    check: Callable[[], None],
    jobs: Sequence[tuple[np.ndarray, int]],
) -> list[np.ndarray]:
    """`iterate` for each job, pass by pass."""
    swarms = [Swarm(setup, cooling, *job) for job in jobs]
    for share in np.linspace(0, 1, cooling.n_iterations):
        check()
        passes = [
            _loaded(s.program, s.problem, cooling.n_particles, s.shake(share)) for s in swarms
        ]
        picks = [engine.ask_for_picks(SWARM) for engine, _ in passes]
        run_together([engine for engine, _ in passes])
        for swarm, (engine, trace), states in zip(swarms, passes, picks, strict=True):
            swarm.follow(trace, states if engine.population.status == FINISHED else None)
    return [np.array(swarm.rows) for swarm in swarms]
