"""A Feynman-Kac model made ready for the engine, and the running of steps through it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.forms import (
    Form,
    form_of,
    numbers_in,
    parameter_slots,
    widening,
)
from kacflow.compiler.structure import call_by_name, unpack
from kacflow.engine.devices import engine_for, fault_advice, make_kernel, uses_gpu
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.islands.run import Archipelago
from kacflow.engine.kernels import (
    Kernel,
    check_backend,
    fault_codes,
)
from kacflow.engine.population import FAULTY, MAY_SELECT, STRIDE, WEIGHS, Trace
from kacflow.errors import ModelError
from kacflow.filtering.model import asks, defines, memo_of
from kacflow.filtering.program import replay, show
from kacflow.filtering.shapes import columns_having, copy_of, probed, retried, stored_form
from kacflow.laws.generator import Generator
from kacflow.laws.law import draw
from kacflow.laws.streams import Seed
from kacflow.sampling.flows import kernel
from kacflow.sampling.flows.kernel import MOVES, NOTHING, Inputs, Moment, Plan
from kacflow.sampling.flows.model import FeynmanKac, Given, any_asks, check_flow

_BYTES_A_RESULT = 140  # a column's estimates at one row, with their copies


class FlowProgram:
    """A model's kernel for steps 0 to `n_steps`, with the inputs that it reads. One run at a time.

    With `predictor`, or when the potential depends on it, a step takes two of the engine's rows:
    one to select and move, after which the population is the predictor, and one to weigh.
    """

    def __init__(
        self,
        model: FeynmanKac,
        n_steps: int,
        backend: str = "compiled",
        predictor: bool = False,
        device: str = "cpu",
    ) -> None:
        check_flow(model)
        check_backend(backend)
        self.model, self.n_steps, self.backend = model, n_steps, backend
        self.on_gpu = uses_gpu(device, backend)
        self.is_mean_field = any_asks(model, "averages")
        potentials = kernel.METHODS[kernel.WEIGH :]
        splits = predictor or any(asks(model, name, "averages") for name in potentials)
        self.rows_per_step = 2 if splits else 1
        self.inputs = Inputs(parameters=parameter_slots(model), rows_per_step=self.rows_per_step)
        rng = Generator.seeded(0)
        self.plan = retried(model, lambda: _probe(model, rng))
        n_results = (n_steps + 1) * self.rows_per_step * (self.plan.columns.path + 1)
        check_memory(_BYTES_A_RESULT * n_results, f"The results of {n_steps:,} steps")
        memo, key = memo_of(self.plan.model), (self.plan, backend, device)
        found: tuple[Plan, Kernel] = memo.get(key) or widening(self._build, self.plan.state)
        self.plan, self.kernel = found
        if self.kernel.reusable:
            memo[key] = found

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built afresh, here or in another process, and has inputs of its own."""
        options = self.backend, self.rows_per_step == 2, "cuda" if self.on_gpu else "cpu"
        return FlowProgram, (self.model, self.n_steps, *options)

    @property
    def n_columns(self) -> int:
        plan = self.plan
        return plan.columns.path + plan.needs_path * (self.n_steps + 1) * plan.state.size  # type: ignore[no-any-return]

    def _build(self, state: Form) -> tuple[Plan, Kernel]:
        plan = self.plan = self.plan._replace(state=state)
        function = kernel.build_kernel(plan)
        return plan, make_kernel(function, self.inputs, self.n_columns, self.backend, self.on_gpu)

    @property
    def sine_columns(self) -> dict[int, int]:
        return dict(zip(self.plan.angles, self.plan.columns.circle[::2], strict=True))

    @property
    def n_fields(self) -> int:
        return self.n_columns if self.plan.needs_path else self.plan.state.size

    def new_engine(self, n_particles: int, settings: Settings, seed: Seed) -> Engine:
        n_fields, n_columns, sines = self.n_fields, self.plan.columns.path, self.sine_columns
        return engine_for(self.kernel, n_particles, n_fields, n_columns, settings, seed, sines)

    def run(
        self, engine: Engine, count: int, progress: Callable[[int], None] | None = None
    ) -> tuple[int, Trace]:
        """Take the engine `count` steps on. Returns its status and trace; a fault is raised."""
        moves = MOVES | MAY_SELECT
        requests = np.tile([moves | WEIGHS] if self.rows_per_step == 1 else [moves, WEIGHS], count)
        trace = engine.new_trace(len(requests))
        self.inputs.population = engine.population
        engine.load(self.inputs, requests, trace, count)
        status = engine.run(progress and (lambda _: progress(self.step_of(engine))))
        if status == FAULTY:
            raise self._fault(engine)
        return status, trace

    def step_of(self, engine: Engine | Archipelago) -> int:
        """The step that the engine has not yet completed."""
        return engine.population.n_steps // self.rows_per_step

    def _fault(self, engine: Engine) -> ModelError:
        codes = fault_codes(engine.log_weights())
        averages = engine.population.last_mean[self.plan.columns.averaged.start :]
        return self.explain(codes, engine.columns_of, self.step_of(engine), averages)

    def explain(
        self, codes: np.ndarray, columns_of: Callable[[int], Any], step: int, averages: np.ndarray
    ) -> ModelError:
        """Say which method failed and for which state, by running it again in plain Python."""
        plan, layout, n = self.plan, self.plan.columns, len(codes)
        particle = int((codes >= 0).argmax())
        code, columns = int(codes[particle]), columns_of(particle)
        columns[layout.place] = 0
        t = step - (code == kernel.MOVE)
        moment = Moment(self.model, t, averages, np.repeat(columns[layout.path :], STRIDE))
        case = [f"x={show(unpack(plan.state, columns))}"] * (code != kernel.START) + [f"t={t}"]
        if code == kernel.WEIGH and plan.needs_previous:
            case.append(f"x_prev={show(unpack(plan.state, columns[layout.previous]))}")
        action, weighs = kernel.model_actions(plan)[code], code >= kernel.WEIGH
        problem, advice, cause = replay(
            action, columns, moment, weighs, fault_advice(self.kernel, self.model.rare_fault_advice)
        )
        error = ModelError(
            f"{type(self.model).__name__}.{kernel.METHODS[code]} {problem} at step {step} for "
            f"{np.count_nonzero(codes == code):,} of {n:,} particles.\n"
            f"First case: {', '.join(case)}.{advice}"
        )
        error.__cause__ = cause
        return error


def _probe(model: FeynmanKac, rng: Generator) -> Plan:
    """Follow one particle for one step in plain Python, to learn the forms of its values."""

    def call(name: str, given: Given, *leading: Any) -> tuple[Any, Any]:
        law = probed(name, lambda: call_by_name(getattr(model, name), given, *leading))
        return law, probed(name, lambda: draw(law, rng))

    def numbers(name: str, given: Given) -> tuple[Form, Any]:
        if not defines(model, name):
            return NOTHING, None
        value = call(name, given, copy_of(state, x))[1]
        form = stored_form(form_of(value), value, name)
        form = form.widened(list(range(form.size)))
        return form, copy_of(form, value)

    given = Given(rng, 0, None, None, None)
    first_law, x = call("initial", given)
    state = stored_form(form_of(x), x, "initial")
    path = np.concatenate([np.ravel(part) for part in numbers_in(x)], dtype=float)
    given = given._replace(path=path if state.is_number else path[None])
    averaged, averages = numbers("averaged", given)
    next_law, moved = call("transition", given._replace(averages=averages), copy_of(state, x))
    probed("transition", lambda: copy_of(state, moved))
    angles = {i for law in (first_law, next_law) for i in columns_having(law, "is_angle")}
    return Plan(
        model=form_of(model),
        state=state,
        averaged=averaged,
        derived=numbers("derived", given)[0],
        angles=tuple(sorted(angles)),
        needs_previous=asks(model, "log_potential", "x_prev"),
        needs_path=any_asks(model, "path"),
    )
