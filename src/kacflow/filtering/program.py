"""A model made ready for the engine, and the running of rows through it."""

import time
from typing import Any

import numpy as np

from kacflow.arguments import check_share
from kacflow.compiler.blame import describe_exception
from kacflow.compiler.forms import Form, form_of, parameter_slots, widening
from kacflow.compiler.structure import unpack
from kacflow.engine.devices import engine_for, fault_advice, make_kernel, uses_gpu
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.islands.run import Archipelago
from kacflow.engine.kernels import (
    Kernel,
    check_backend,
    fault_codes,
)
from kacflow.engine.population import FAULT, FAULTY, MAY_SELECT, WEIGHS, Trace
from kacflow.engine.progress import progress_bar
from kacflow.errors import InputError, ModelError
from kacflow.filtering import kernel
from kacflow.filtering.actions import Forms
from kacflow.filtering.clock import Schedule
from kacflow.filtering.jitter import MOST_JITTERED
from kacflow.filtering.kernel import Inputs, Plan
from kacflow.filtering.layout import Task, jittered_columns, lay_out
from kacflow.filtering.model import Model, counter_columns, defines, memo_of
from kacflow.filtering.series import Series
from kacflow.filtering.shapes import Shapes
from kacflow.laws.generator import Generator
from kacflow.laws.streams import Seed

_REPLAYS = 200  # with fresh draws, to find the exception behind a fault
_REPLAY_SECONDS = 3.0
_METHODS = {
    kernel.START: "initial",
    kernel.START_PROPOSAL: "initial_proposal",
    kernel.PROPOSAL: "proposal",
    kernel.LOOKAHEAD: "log_lookahead",
    kernel.OBSERVE: "observation",
    kernel.DERIVE: "derived",
    kernel.SIMULATE: "observation",
    kernel.ADD: "additive",
    kernel.MOVE: "transition",
}


def filtering_task(model: Model, guided: bool, jitter: float, sums: bool = False) -> Task:
    check_share("jitter", jitter)
    return Task(
        guided=guided and (defines(model, "proposal") or defines(model, "initial_proposal")),
        looks_ahead=guided and defines(model, "log_lookahead"),
        jitters=jitter > 0,
        sums=sums,
    )


class Program:
    """A model's kernel for one task, with the inputs that it reads. One run at a time."""

    def __init__(
        self,
        model: Model,
        shapes: Shapes,
        covariates: Form,
        n_observed: int,
        task: Task,
        backend: str = "compiled",
        jitter: float = 0.0,
        memo: dict[Any, Any] | None = None,
        device: str = "cpu",
    ) -> None:
        check_backend(backend)
        self.model, self.backend, self.on_gpu = model, backend, uses_gpu(device, backend)
        self.inputs = Inputs(parameters=parameter_slots(model), bandwidth=jitter)
        data = Form(float, (n_observed,) if n_observed > 1 else ())
        key = type(self), shapes, covariates, n_observed, task, backend, device
        memo = self.memo = memo_of(form_of(model)) if memo is None else memo

        def build(state: Form) -> tuple[Plan, Kernel]:
            plan = _plan(model, shapes._replace(state=state), Forms(state, covariates, data), task)
            return plan, self._make_kernel(plan)

        found: tuple[Plan, Kernel] = memo.get(key) or widening(build, shapes.state)
        self.plan, self.kernel = found
        if self.kernel.reusable:
            memo[key] = found
        self.shapes, self.layout, self.task = self.plan.shapes, self.plan.layout, task

    def _make_kernel(self, plan: Plan) -> Kernel:
        function = kernel.build_kernel(plan)
        return make_kernel(function, self.inputs, plan.layout.n_columns, self.backend, self.on_gpu)

    @property
    def sine_columns(self) -> dict[int, int]:
        layout, shapes = self.layout, self.shapes
        sines = dict(zip(shapes.angles, layout.circle[::2], strict=True))
        angles = (layout.simulated.start + i for i in shapes.observed_angles)
        sines.update(zip(angles, layout.simulated_circle[::2], strict=False))
        return sines

    def new_engine(self, n_particles: int, settings: Settings, seed: Seed) -> Engine:
        n_fields, n_columns, sines = self.layout.n_fields, self.layout.n_columns, self.sine_columns
        return engine_for(self.kernel, n_particles, n_fields, n_columns, settings, seed, sines)

    def requests(self, observations: np.ndarray, starts: bool) -> np.ndarray:
        """What the engine's steps are to do for these rows."""
        present = ~np.isnan(observations)
        requests = np.where(present.any(axis=1), WEIGHS | MAY_SELECT, 0)
        requests |= present.all(axis=1) * kernel.COMPLETE
        requests[0] |= kernel.STARTS * starts
        if self.task.steps_per_row == 1:
            return requests
        return np.column_stack([requests & ~MAY_SELECT, requests]).ravel()

    def point_at(self, schedule: Schedule, observations: np.ndarray) -> None:
        inputs = self.inputs
        for name, array in schedule._asdict().items():
            setattr(inputs, name, array.ravel())
        inputs.first_move = np.cumsum(schedule.n_moves) - schedule.n_moves
        inputs.observations = observations.ravel()

    def load(self, engine: Engine, schedule: Schedule, observations: np.ndarray) -> Trace:
        """Make the engine ready for a batch of rows, whose results will fill the trace."""
        self.point_at(schedule, observations)
        self.inputs.population = engine.population
        requests = self.requests(observations, engine.population.n_steps == 0)
        trace = engine.new_trace(len(requests))
        engine.load(self.inputs, requests, trace, schedule.n_particle_moves)
        return trace

    def run(
        self,
        engine: Engine,
        schedule: Schedule,
        series: Series,
        progress: bool | None = False,
        label: str = "Filtering",
    ) -> tuple[int, Trace]:
        """Take the engine through the rows. Returns its status and trace; a fault is raised."""
        trace = self.load(engine, schedule, series.values)
        with progress_bar(label, len(trace.ess), progress) as advance:
            status = engine.run(advance)
        if status == FAULTY:
            raise self.fault(engine, series.describe_row(self.row_of(engine)))
        return status, trace

    def row_of(self, engine: Engine | Archipelago) -> int:
        return engine.population.row // self.task.steps_per_row

    def fault(self, engine: Engine, place: str) -> ModelError:
        """Say which method failed and for which state, by running it again in plain Python."""
        plan, n = self.plan, engine.n_particles
        codes = fault_codes(engine.log_weights())
        particle = int((codes >= 0).argmax())
        code, row = int(codes[particle]), self.row_of(engine)
        action = kernel.model_actions(plan).get(min(code, kernel.MOVE))
        if code == kernel.UNKNOWN:
            owner = type(self.model).__name__
            return ModelError(f"{owner} failed at {place}. {self.model.rare_fault_advice}")
        if action is None:
            return ModelError(
                f"The jitter failed at {place}: the particles' covariance is not finite."
            )
        name = _METHODS[min(code, kernel.MOVE)]
        if code == kernel.OBSERVE and defines(self.model, "log_observation"):
            name = "log_observation"
        on_copy = engine.population.row % 2 == 0 and code != kernel.LOOKAHEAD
        columns = engine.columns_of(particle)[self.layout.copy * on_copy :]
        widths = plan.forms.covariates.size, plan.forms.data.size
        moment = kernel.moment_at(self.model, self.inputs, row, code, *widths)
        case = [f"t={moment.t:g}"]
        if code > kernel.START_PROPOSAL:
            case.insert(0, f"x={show(unpack(plan.forms.state, columns))}")
        if code <= kernel.OBSERVE and code != kernel.START:
            case.append(f"y={show(unpack(plan.forms.data, moment.y))}")
        given: Any = moment
        if code == kernel.ADD:
            taken = kernel.MOVE if self.inputs.n_moves[row] else kernel.OBSERVE
            given = moment, kernel.moment_at(self.model, self.inputs, row, taken, *widths)
        problem, advice, cause = replay(
            action,
            columns,
            given,
            code == kernel.OBSERVE,
            fault_advice(self.kernel, self.model.rare_fault_advice),
        )
        error = ModelError(
            f"{type(self.model).__name__}.{name} {problem} at {place} for "
            f"{np.count_nonzero(codes == code):,} of {n:,} particles.\n"
            f"First case: {', '.join(case)}.{advice}"
        )
        error.__cause__ = cause
        return error


def replay(
    action: Any, columns: np.ndarray, moment: Any, weighs: bool, last_advice: str
) -> tuple[str, str, Any]:
    rng, deadline = Generator.seeded(0), time.monotonic() + _REPLAY_SECONDS
    advice = " For an impossible state, return -inf." if weighs else ""
    for _ in range(1 if weighs else _REPLAYS):
        results = np.zeros(2 * len(columns) + 2)
        try:
            with np.errstate(all="ignore"):
                action(columns.copy(), results, rng, moment)
        except Exception as error:
            # Compiled code gives NaN where Python's `math` raises.
            is_nan = isinstance(error, ValueError | ZeroDivisionError) and "math" in str(error)
            return "returned NaN" if is_nan else "failed", f"\n{describe_exception(error)}", error
        if np.isnan(results).any():
            return "returned NaN", advice, None
        if weighs and results[0] >= FAULT:
            return "gave an infinite density", "", None
        if time.monotonic() > deadline:
            break
    return "returned NaN or raised an error", f" {last_advice}", None


def show(value: Any) -> str:
    if isinstance(value, tuple):
        names = [f"{name}=" for name in getattr(value, "_fields", ())] or [""] * len(value)
        return f"({', '.join(n + show(v) for n, v in zip(names, value, strict=True))})"
    return np.array2string(value, precision=6, threshold=12) if np.ndim(value) else f"{value:.6g}"


def _plan(model: Model, shapes: Shapes, forms: Forms, task: Task) -> Plan:
    owner, counters = type(model).__name__, counter_columns(model, shapes.state.labels("x"))
    if task.guided and defines(model, "proposal") and not shapes.has_density:
        raise ModelError(
            f"{owner}.proposal needs the density of `transition`, which must return a law."
        )
    jittered = jittered_columns(shapes, tuple(counters)) if task.jitters else ()
    if task.jitters and not 0 < len(jittered) <= MOST_JITTERED:
        raise InputError(
            f"jitter needs a state with 1 to {MOST_JITTERED} floats, not {len(jittered)}."
        )
    layout = lay_out(shapes, task, len(jittered))
    return Plan(form_of(model), forms, shapes, task, layout, tuple(counters), jittered)
