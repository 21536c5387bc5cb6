"""Simulated annealing of a user's landscape."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_count, check_finite, check_memory, check_positive
from kacflow.compiler.threads import thread_count
from kacflow.engine.executors import Executor, check_executor, threads_per_job
from kacflow.errors import InputError
from kacflow.filtering.shapes import as_whole
from kacflow.laws.streams import Seed, child_seed, seed_sequence
from kacflow.optimize.annealing import population
from kacflow.optimize.annealing.kernel import build_walk
from kacflow.optimize.annealing.landscape import Landscape
from kacflow.optimize.annealing.population import Crowd
from kacflow.optimize.annealing.program import Program
from kacflow.optimize.annealing.restarts import Report, Restarts
from kacflow.optimize.annealing.result import Annealing, Trace
from kacflow.optimize.annealing.schedules import (
    MOST_STEPS,
    Listed,
    Schedule,
    ScheduleLike,
    as_schedule,
)
from kacflow.optimize.annealing.walker import Budget, Outcome, Walker, calibrate

MOST_RESTARTS = 1_000_000
_BYTES_A_RECORD = 40
_STEPS_A_NUMBER, _LEAST_STEPS, _LEVELS = 2000, 100_000, 100


def checked_budget(n_steps: Any, seconds: Any, target: Any) -> Budget:
    return Budget(
        None if n_steps is None else check_count("n_steps", n_steps, most=MOST_STEPS),
        None if seconds is None else check_positive("seconds", seconds),
        -math.inf if target is None else check_finite("target", target),
    )


def anneal(
    landscape: Landscape,
    *,
    n_steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    schedule: ScheduleLike = None,
    start: Any = None,
    n_starts: int = 1,
    n_particles: int | None = None,
    n_levels: int | None = None,
    initial_temperature: float = math.inf,
    n_records: int = 200,
    seed: Seed = None,
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    progress: bool | None = None,
) -> Annealing:
    """Look for the state of least energy.

    Ctrl-C returns the best state so far. Without `seconds`, a seed gives the same bits on any
    number of threads and on any executor.

    Parameters
    ----------
    landscape : Landscape
    n_steps : int, optional
        For each restart or particle. With no budget: 2,000 for each number of the state and at
        least 100,000, or a hundredth of that for a particle.
    seconds : float, optional
        For all restarts together, compiling apart; on an executor, for each. The schedule follows
        the clock unless `n_steps` is given too.
    target : float, optional
        A restart stops at the first energy that is at most this.
    schedule : Geometric, Logarithmic, Plateaus, float, sequence or function, optional
        A function gets the share of the run that is done. By default a pilot run calibrates a
        geometric one.
    start : optional
        A state to start from, in place of a draw from `initial`.
    n_starts : int
        Independent runs, in parallel.
    n_particles : int, optional
        Anneal a population of this size, in which low energies multiply between temperatures.
    n_levels : int, optional
        The number of a population's temperatures: 100, or as many as `schedule` lists.
    initial_temperature : float
        For a population: that of the Gibbs law from which `initial` draws.
    n_records : int
        The rows of a chain's trace after step 0, at most one a step.
    seed : int, SeedSequence or Generator, optional
    n_threads : int, optional
        All cores by default.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Runs the restarts.
    backend : "compiled" or "python"
    progress : bool, optional
        By default a bar shows on a terminal or in a notebook.

    Raises
    ------
    ModelError
        If an energy is NaN, or `energy_change` disagrees with `energy`.
    """
    budget, root = checked_budget(n_steps, seconds, target), seed_sequence(seed)
    chosen, n_records = as_schedule(schedule), check_count("n_records", n_records)
    n_starts = check_count("n_starts", n_starts, most=MOST_RESTARTS)
    if budget.n_steps is not None:
        n_kept = n_starts * min(n_records, budget.n_steps)
        check_memory(_BYTES_A_RECORD * n_kept, f"{n_kept:,} records")
    check_executor(executor)
    n_inside, n_at_once = 1, thread_count(n_threads)
    if n_particles is not None:
        n_particles = check_count("n_particles", n_particles, least=2)
        n_levels = _count_levels(n_levels, chosen, start, initial_temperature)
        n_inside = threads_per_job(n_starts, n_threads, executor)
    elif n_levels is not None or initial_temperature != math.inf:
        raise InputError("n_levels and initial_temperature are for a population: give n_particles.")
    if backend == "python" or n_inside > 1:
        n_at_once = 1
    build = build_walk if n_particles is None else population.build_kernel
    program = Program(landscape, backend, build)
    values = None if start is None else program.values_of(start)
    if budget.n_steps is None and budget.seconds is None:
        usual = max(_STEPS_A_NUMBER * program.size, _LEAST_STEPS) // (100 if n_particles else 1)
        budget = budget._replace(n_steps=(chosen and chosen.n_steps) or usual)
    pilot = Program(landscape, backend) if n_particles and chosen is None else program
    restarts, began = Restarts(n_starts, n_at_once, executor), time.perf_counter()
    if chosen is None:
        total = budget._replace(n_steps=budget.n_steps and budget.n_steps * (n_particles or 1))
        chosen = calibrate(pilot, child_seed(root, 0), values, total)
    each = budget._replace(seconds=restarts.seconds_each(budget.seconds, began))
    shared = program if executor is None else None  # machine code stays in its process

    def begin(number: int, report: Report) -> _Restart:
        own, key = shared or Program(landscape, backend, build), child_seed(root, 1, number)
        if n_particles is None or n_levels is None:
            walker = Walker(own, key, values, each.target)
            return _Restart(lambda: walker.anneal(chosen, each, n_records, report), walker.outcome)
        crowd, first = Crowd(own, n_particles, key, n_inside), initial_temperature
        levels = population.ladder(chosen, n_levels, each.n_steps, first)
        return _Restart(lambda: crowd.anneal(levels, first, each, report), crowd.outcome)

    return _summarise(program, *restarts.run(begin, "Annealing", progress), chosen)


class _Restart(NamedTuple):
    run: Callable[[], str]
    outcome: Callable[[str], Outcome]


def _count_levels(n_levels: Any, schedule: Schedule | None, start: Any, first: Any) -> int:
    if start is not None:
        raise InputError("A population is drawn from `initial`, so it takes no start.")
    check_positive("initial_temperature", first, finite=False)
    usual = len(schedule.values) if isinstance(schedule, Listed) else _LEVELS
    return check_count("n_levels", usual if n_levels is None else n_levels, most=10**6)


def _summarise(
    program: Program, outcomes: list[Outcome], was_interrupted: bool, schedule: Schedule
) -> Annealing:
    energies = np.array([outcome.energy for outcome in outcomes])
    best, last = outcomes[energies.argmin()], np.concatenate([outcome.last for outcome in outcomes])
    log_normalizer = error = None
    if not was_interrupted and all(outcome.normalizer for outcome in outcomes):
        log_normalizer, error = _pooled(np.array([outcome.normalizer for outcome in outcomes]))
    return Annealing(
        state=program.state_of(best.best),
        energy=float(best.energy),
        energies=energies,
        last_states=_states(program, last),
        trace=Trace.of(best.records),
        n_steps=best.n_steps,
        stopped="interrupt" if was_interrupted else best.stopped,
        schedule=schedule,
        log_normalizer=log_normalizer,
        log_normalizer_se=error,
    )


def _states(program: Program, rows: np.ndarray) -> Any:
    form = program.plan.state
    if not form.is_numeric:
        return [program.state_of(row) for row in rows]
    states = as_whole(rows.reshape(-1, *form.shape), form)
    return states.astype(bool) if form.cls is bool else states


def _pooled(normalizers: np.ndarray) -> tuple[float, float]:
    """The logarithm of the mean, which is what is unbiased, and its error."""
    logs, errors = normalizers.T
    total = np.logaddexp.reduce(logs)
    shares = np.exp(logs - total)
    error = np.linalg.norm(shares * errors) if np.isfinite(errors).all() else math.inf
    return float(total - math.log(len(logs))), float(error)
