"""Conditional filtering with ancestor sampling (Lindsten, Jordan and Schön), and a path's density.

The engine runs as usual, with multinomial selection at every row, while one particle, chosen at
random, is held on the old path. The ancestor that is sampled for it changes nothing ahead, so it
is drawn afterwards, and only where the new path meets the old.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.forms import form_of
from kacflow.compiler.memory import Floats, Indices, Record, Words, as_array, local_floats, offset
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import attempt
from kacflow.compiler.structure import call_by_name, read_parameters, unpack
from kacflow.engine.driver import Settings
from kacflow.engine.population import FAULTY, FINISHED, MAY_SELECT, WEIGHS
from kacflow.errors import ModelError
from kacflow.filtering import actions, kernel
from kacflow.filtering.clock import Schedule
from kacflow.filtering.kernel import Inputs, Plan, moment_at
from kacflow.filtering.model import Given, Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Problem
from kacflow.filtering.program import Program
from kacflow.filtering.sums import transition_score
from kacflow.fitting.scorers import rewind, slots_of
from kacflow.fitting.setup import Setup
from kacflow.laws.generator import Generator
from kacflow.laws.law import has_density, score_all
from kacflow.laws.streams import keyed_uniform

_NEVER = -1  # the particle that is pinned when there is no old path


def one_move_a_row(schedule: Schedule, values: np.ndarray) -> tuple[Schedule, np.ndarray]:
    """Give the start and every substep a row of its own, with nothing observed."""
    row, share_left, ends = schedule.unrolled()
    times = schedule.times[row] - share_left * (schedule.times - schedule.starts)[row]
    n_moves = np.minimum(schedule.n_moves[row], 1)
    n_moves[0] = 0
    observed = np.full((len(row), values.shape[1]), math.nan)
    observed[ends] = values
    covariates = schedule.covariates[row] if schedule.covariates.size else schedule.covariates
    starts, spans = np.append(times[0], times[:-1]), schedule.spans[row]
    by_row = {"times": times, "starts": starts, "n_moves": n_moves, "spans": spans}
    return schedule._replace(**by_row, covariates=covariates), observed


class Pass(Record):
    inputs: Inputs
    parameters: Words
    n_rows: int
    requests: Words
    path: Floats  # by row and column
    total: float
    # The filter's history, and room for one number a particle.
    n: int
    n_columns: int
    values: Floats
    log_weights: Floats
    parents: Indices
    odds: Floats
    key: int


def _choose(odds: Floats, n: int, uniform: float) -> int:
    """In proportion to the exponentials of `odds`, which it uses up."""
    peak, total = -math.inf, 0.0
    for i in range(n):
        peak = max(peak, odds[i])
    for i in range(n):
        total += math.exp(odds[i] - peak)
        odds[i] = total
    chosen = 0
    while chosen < n - 1 and not odds[chosen] > uniform * total:
        chosen += 1
    return chosen


def _build(plan: Plan, scores_start: bool) -> tuple[Callable[..., int], ...]:
    forms, form, n_state = plan.forms, plan.model, plan.shapes.state.size
    n_u, n_y, score_move = forms.covariates.size, forms.data.size, transition_score(forms)
    observe = actions.observe(forms, callable(getattr(form.cls, "log_observation", None)))

    def of_law(model: Any, given: Given, x: Any, y: Any, results: Floats, own: Any, _: Any) -> None:
        results[0] = score_all(call_by_name(model.initial, given), as_array(own, (n_state,)))

    def of_value(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        results[0] = 0.0

    start = actions.caller(forms, of_law if scores_start else of_value)

    def add_row(data: Pass, model: Any, row: int) -> None:
        inputs, state = data.inputs, offset(data.path, row * n_state)
        columns, results = local_floats(n_state), local_floats(2)
        rng = Generator(data.requests)  # never drawn from
        if inputs.n_moves[row]:
            step = moment_at(model, inputs, row, kernel.MOVE, n_u, n_y)
            data.total += score_move(step, offset(data.path, (row - 1) * n_state), state)
        for code in kernel.START, kernel.OBSERVE:
            for i in range(n_state):
                columns[i] = state[i]
            moment = moment_at(model, inputs, row, code, n_u, n_y)
            if code == kernel.START and row == 0:
                start(columns, results, rng, moment)
                data.total += results[0]
            if code == kernel.OBSERVE and data.requests[row] & WEIGHS:
                observe(columns, results, rng, moment)
                data.total += results[0]

    def score_path(data: Pass) -> int:
        model = read_parameters(form, data.parameters)
        data.total = 0.0
        for row in range(data.n_rows):
            if not attempt(add_row, data, model, row):
                data.total = math.nan
        return 0

    def fetch(data: Pass, row: int, particle: int, state: Floats) -> None:
        for i in range(n_state):
            state[i] = data.values[(row * data.n_columns + i) * data.n + particle]

    def trace_back(data: Pass) -> int:
        model, inputs, n = read_parameters(form, data.parameters), data.inputs, data.n
        parent = local_floats(n_state)
        for i in range(n):
            data.odds[i] = data.log_weights[(data.n_rows - 1) * n + i]
        particle = _choose(data.odds, n, keyed_uniform(data.key, 0))
        for row in range(data.n_rows - 1, 0, -1):
            state = offset(data.path, row * n_state)
            fetch(data, row, particle, state)
            if particle != inputs.pinned_particles[row]:
                particle = data.parents[row * n + particle]
            elif inputs.n_moves[row] == 0:
                particle = inputs.pinned_particles[row - 1]
            else:
                step = moment_at(model, inputs, row, kernel.MOVE, n_u, n_y)
                for i in range(n):
                    data.odds[i] = data.log_weights[(row - 1) * n + i]
                    if data.odds[i] > -math.inf:
                        fetch(data, row - 1, i, parent)
                        data.odds[i] += score_move(step, parent, state)
                particle = _choose(data.odds, n, keyed_uniform(data.key, row))
        fetch(data, 0, particle, data.path)
        return 0

    return score_path, trace_back


def _start_has_density(setup: Setup, problem: Problem) -> bool:
    """A start that is a value will do if no free parameter bears on it."""
    schedule, point = problem.schedule, setup.unknowns.start()
    u = unpack(problem.covariate_form, schedule.start_covariates.ravel())
    starts = [
        call_by_name(model.initial, Given(Generator.seeded(0), schedule.starts[0], 0.0, u))  # type: ignore[attr-defined]
        for model in setup.unknowns.models(np.array([point, point + 1e-3 * (1 + abs(point))]))
    ]
    if has_density(form_of(starts[0])):
        return True
    if not np.array_equal(slots_of(starts[0]), slots_of(starts[1])):
        raise _needs_density(problem.model, "`initial` returns a value that depends on them")
    return False


def _needs_density(model: Model, reason: str) -> ModelError:
    return ModelError(
        f"Particle Gibbs needs the density of a path given the parameters, which "
        f"{type(model).__name__} lacks, because {reason}. Use the method pmmh."
    )


class Conditional:
    """One chain's path, and the filter that renews it."""

    def __init__(self, setup: Setup) -> None:
        model, backend = setup.problem.model, setup.backend
        problem, plain = prepare(model, setup.data, setup.timing, guided=False, backend=backend)
        if not plain.shapes.has_density:
            raise _needs_density(model, "`transition` returns a value and not a law")
        if plain.plan.counters:
            raise _needs_density(model, "counters change the state outside `transition`")
        shapes, width = plain.shapes._replace(derived=None, angles=()), plain.plan.forms.data.size
        task = plain.task._replace(pins=True)
        self._program = Program(model, shapes, problem.covariate_form, width, task, backend)
        self._schedule, self._values = one_move_a_row(problem.schedule, problem.series.values)
        n_rows, inputs = len(self._values), self._program.inputs
        self.path = np.zeros((n_rows, shapes.state.size))
        inputs.pinned_path, inputs.pinned_particles = self.path, np.full(n_rows, _NEVER)
        self._pass = Pass(inputs=inputs, n_rows=n_rows, path=self.path)
        functions = _build(self._program.plan, _start_has_density(setup, problem))
        self._score, self._trace_back = functions
        if backend == "compiled":
            library = compile_functions(*functions)
            self._score = lambda data: library["score_path"](data.address)
            self._trace_back = lambda data: library["trace_back"](data.address)
        self.size, self.has_path = 0, False

    def resize(self, n: int) -> None:
        settings = Settings("multinomial", 1.0, keeps_history=True, n_threads=1)
        engine = self._engine = self._program.new_engine(n, settings, 0)
        trace, data = self._program.load(engine, self._schedule, self._values), self._pass
        engine.population.requests[:] |= MAY_SELECT
        engine.mark()
        data.requests, data.odds = engine.population.requests, np.empty(n)
        data.n, data.n_columns, data.parents = n, trace.history.shape[1], trace.history_parents
        data.values, data.log_weights, self.size = trace.history, trace.history_log_weights, n

    def renew(self, model: Model, rng: np.random.Generator) -> bool:
        """Draw a path given the old one, if there is one. False if the particles died out."""
        program, data = self._program, self._pass
        program.model = model
        program.inputs.parameters = data.parameters = slots_of(model)
        if self.has_path:
            program.inputs.pinned_particles[:] = rng.integers(self.size, size=len(self.path))
        seed, data.key = rng.integers(2**53, size=2).tolist()
        rewind(self._engine, seed)
        status = self._engine.run()
        if status == FAULTY:
            time = self._schedule.times[program.row_of(self._engine)]
            raise program.fault(self._engine, f"time {time:g}")
        if status == FINISHED and self._trace_back(data):
            raise ModelError(f"The density of {type(model).__name__}.transition failed at {model}.")
        self.has_path |= status == FINISHED
        return status == FINISHED

    def log_density(self, model: Model) -> float:
        """Of the path and the data together."""
        self._pass.parameters = slots_of(model)
        self._score(self._pass)
        return self._pass.total if self._pass.total < math.inf else -math.inf
