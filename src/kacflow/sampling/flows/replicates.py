"""One quantity of a Feynman-Kac or a state-space model, estimated afresh at any size."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_count
from kacflow.engine import accuracy
from kacflow.engine.driver import Settings
from kacflow.engine.population import EXTINCT
from kacflow.errors import InputError
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.kalman.filter import kalman_filter
from kacflow.filtering.kalman.model import has_exact_filter
from kacflow.filtering.model import Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Timing
from kacflow.filtering.reading import read_estimates
from kacflow.filtering.runs import Run
from kacflow.laws.streams import Seed
from kacflow.sampling.flows.finite import ExactFlow, FiniteModel, solve
from kacflow.sampling.flows.model import FeynmanKac
from kacflow.sampling.flows.program import FlowProgram
from kacflow.sampling.flows.result import summarise
from kacflow.sampling.flows.runs import run_flow


class Outcome(NamedTuple):
    """What one run says, by step. After extinction the means are NaN."""

    name: str
    mean: np.ndarray
    sd: np.ndarray
    log_normalizers: np.ndarray
    log_normalizer_se: float  # at the last step; NaN if the run alone cannot tell


class Subject(NamedTuple):
    run: Callable[[int, Seed], Outcome]
    exact: Outcome | None


class Choice(NamedTuple):
    """What to follow. With no name, the state's first field."""

    name: str | None
    measure: str

    def read(self, estimates: Estimates, log_normalizers: np.ndarray, error: float) -> Outcome:
        one: Any = estimates[estimates.names[0] if self.name is None else self.name]
        if self.measure == "predicted":
            return Outcome(
                one.names[0], one.predicted_mean, one.predicted_sd, log_normalizers, error
            )
        return Outcome(one.names[0], one.mean, one.sd, log_normalizers, error)


def subject_of(
    model: Model, data: Any, choice: Choice, settings: Settings, backend: str, timing: Timing
) -> Subject:
    if isinstance(model, ExactFlow):
        raise InputError("To study an exact flow, pass its `model`.")
    if not isinstance(model, FeynmanKac):
        return _filter(model, data, choice, settings, backend, timing)
    if timing:
        raise InputError(f"There is no option {next(iter(timing))!r} for a Feynman-Kac model.")
    return _flow(
        model, check_count("The number of steps", data, least=0), choice, settings, backend
    )


def _flow(
    model: FeynmanKac, n_steps: int, choice: Choice, settings: Settings, backend: str
) -> Subject:
    program = FlowProgram(model, n_steps, backend)

    def run(n_particles: int, seed: Seed) -> Outcome:
        flow = summarise(run_flow(program, settings, n_particles, seed))
        error = math.nan if program.is_mean_field else flow.log_normalizer_se
        return choice.read(flow, flow.log_normalizers, error)

    if type(model) is not FiniteModel:
        return Subject(run, None)
    exact, states = solve(model, n_steps), np.arange(len(model.start))
    laws = getattr(exact, choice.measure)
    mean = laws @ states
    sd = np.sqrt(np.sum(laws * (states - mean[:, None]) ** 2, axis=1))
    return Subject(run, Outcome("x", mean, sd, exact.log_normalizers, 0.0))


def _filter(
    model: Model, data: Any, choice: Choice, settings: Settings, backend: str, timing: Timing
) -> Subject:
    problem, program = prepare(model, data, timing, backend=backend)
    per_row = program.task.steps_per_row

    def run(n_particles: int, seed: Seed) -> Outcome:
        engine = program.new_engine(n_particles, settings, seed)
        status, trace = program.run(engine, problem.schedule, problem.series)
        if status == EXTINCT:
            for name in "mean", "sd", "mean_se", "predicted_mean", "predicted_sd":
                getattr(trace, name)[engine.population.row :] = math.nan
            trace.log_increment[engine.population.row :] = -math.inf
        collapsed = len(Run(problem, program, engine, status, trace).collapsed_rows())
        return choice.read(
            Estimates(**read_estimates(program, trace, (), None, None, None)),
            trace.log_increment.cumsum()[per_row - 1 :: per_row],
            math.inf if collapsed else accuracy.standard_error(trace),
        )

    labels = program.shapes.state.labels("x")
    if not (has_exact_filter(model) and choice.name in (None, *labels)):
        return Subject(run, None)
    exact = kalman_filter(model, data, **timing)
    return Subject(run, choice.read(exact, exact.log_likelihood_terms.cumsum(), 0.0))
