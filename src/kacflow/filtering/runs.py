"""One pass of a population over the rows, at a size that is given or that pilot runs choose."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from kacflow.arguments import check_count, memory_size
from kacflow.engine import accuracy
from kacflow.engine.accuracy import LEAST_ESS, Trial
from kacflow.engine.driver import Engine, Settings, bytes_per_particle
from kacflow.engine.islands.run import Archipelago, Spread
from kacflow.engine.kernels import Kernel
from kacflow.engine.population import EXTINCT, FINISHED, WEIGHS, Trace
from kacflow.errors import AccuracyError, CollapseWarning, ExtinctionError, warn
from kacflow.filtering.islands import filter_on_islands
from kacflow.filtering.problem import Problem
from kacflow.filtering.program import Program
from kacflow.filtering.reading import own_steps
from kacflow.laws.streams import Seed, child_seed, seed_sequence

BUDGET = 4 * 10**9  # particle-moves for one run, when the size is automatic
_MOST_AUTOMATIC = 10**7
_ALWAYS_AFFORDABLE = 20_000  # particles, however long the series
_ADVICE = (
    "Check those observations and the model's noise scales; heavier tails (kac.StudentT) or a "
    "`proposal` help with outliers and with sharp observations."
)


class Run(NamedTuple):
    """One pass of a population over the rows, which may have stopped early."""

    problem: Problem
    program: Program
    engine: Engine | Archipelago
    status: int
    trace: Trace

    def collapsed_rows(self) -> np.ndarray:
        """Including the row at which the population died out."""
        population, per_row = self.engine.population, self.program.task.steps_per_row
        weighed = population.requests[: population.row] & WEIGHS > 0
        steps = accuracy.collapsed_rows(self.trace, weighed)
        steps = np.append(steps, population.row) if self.status == EXTINCT else steps
        return np.unique(steps // per_row) if len(steps) else steps

    def trial(self) -> Trial:
        if self.status != FINISHED or len(self.collapsed_rows()):
            return Trial(math.inf, 1.0, math.inf)
        return accuracy.trial_of(self.trace)


def run_filter(
    problem: Problem,
    program: Program,
    settings: Settings,
    n_particles: int | None,
    seed: Seed,
    budget: float | None,
    progress: bool | None,
    spread: Spread | None = None,
) -> Run:
    """A finished run, of the given size or of one that pilots choose. Pilots have no islands."""
    root = seed_sequence(seed)

    def run_with(n: int, least_ess: float = 0.0) -> Run:
        if spread is None:
            return _run(problem, program, settings, n, root, progress, "Filtering", least_ess)
        found = filter_on_islands(problem, program, spread, n, settings, root, progress)
        return Run(problem, program, *found)

    if n_particles is not None:
        run = run_with(n_particles)
        if run.status == EXTINCT:
            raise extinction(problem.series.describe_row(program.row_of(run.engine)), n_particles)
        return run
    n, most = pilot_size(problem, program, settings, root, budget, progress)
    target = accuracy.target_error(len(problem.series.values))
    last: list[Run] = []

    def attempt(n: int) -> Trial:
        last.clear()  # frees its memory first
        last.append(run_with(n, LEAST_ESS))
        return last[0].trial()

    if not accuracy.reach_target(attempt, n, target, most):
        raise _unaffordable(last[0], target)
    return last[0]


def _run(
    problem: Problem,
    program: Program,
    settings: Settings,
    n_particles: int,
    seed: Seed,
    progress: bool | None,
    label: str,
    least_ess: float = 0.0,
) -> Run:
    engine = program.new_engine(n_particles, settings, seed)
    engine.population.least_ess = least_ess
    label = f"{label} with {engine.n_particles:,} particles"
    status, trace = program.run(engine, problem.schedule, problem.series, progress, label)
    return Run(problem, program, engine, status, trace)


def pilot_size(
    problem: Problem,
    program: Program,
    settings: Settings,
    root: np.random.SeedSequence,
    budget: float | None,
    progress: bool | None,
) -> tuple[int, int]:
    """The size that should reach the target error, and the largest that the budget allows."""
    bare = dataclasses.replace(settings, levels=(), keeps_history=False)
    target = accuracy.target_error(len(problem.series.values))
    n_moves = problem.schedule.n_particle_moves
    most = affordable(program.kernel, n_moves, program.layout.n_columns, budget)
    last: list[Run] = []

    def pilot(n: int) -> Trial:
        last.clear()  # frees its memory first
        last.append(
            _run(problem, program, bare, n, child_seed(root, n), progress, "Pilot run", LEAST_ESS)
        )
        return last[0].trial()

    n, enough = accuracy.choose_size(pilot, target, most)
    if not enough:
        raise _unaffordable(last[0], target)
    return n, most


def affordable(kernel: Kernel, n_moves: int, n_columns: int, budget: float | None) -> int:
    """The most particles that a run of automatic size may have, if each moves `n_moves` times."""
    if budget is None:
        interpreted = kernel.escaped is not None
        most = (
            accuracy.FIRST_PILOT * 8 if interpreted else max(BUDGET // n_moves, _ALWAYS_AFFORDABLE)
        )
        most = min(most, _MOST_AUTOMATIC)
    else:
        most = max(check_count("budget", budget, most=10**18) // n_moves, 1)
    fits = memory_size() / 2 / bytes_per_particle(n_columns)
    return int(min(most, fits, 2**30))


def extinction(place: str, n_particles: int) -> ExtinctionError:
    return ExtinctionError(
        f"None of {int(n_particles):,} particles can explain the observation at {place}: all have "
        "zero weight. Check that value, and that the model can produce it; or use more particles."
    )


def _unaffordable(run: Run, target: float) -> Exception:
    series, n, collapsed = run.problem.series, run.engine.n_particles, run.collapsed_rows()
    if run.status == EXTINCT:
        return extinction(series.describe_row(run.program.row_of(run.engine)), n)
    if len(collapsed):
        outcome = f"the weights still collapse at {series.describe_rows(collapsed)}"
    else:
        error = accuracy.standard_error(run.trace)
        worst = np.argsort(own_steps(run.program, run.trace.ess))[:3]
        outcome = (
            f"the error of the log-likelihood is still {error:.2g}, against a target of "
            f"{target:.2g}. The least ESS is at {series.describe_rows(worst)}"
        )
    return AccuracyError(
        f"With {n:,} particles, the most that the budget allows, {outcome}. {_ADVICE} "
        "Or raise the budget; or give the number of particles, to get a result with its error bar."
    )


def warn_of_collapse(places: str, n_particles: int) -> None:
    message = (
        f"The weights of {n_particles:,} particles collapsed onto a handful at {places}, so the "
        f"error bars are infinite. Use more particles, or leave their number out. {_ADVICE}"
    )
    warn(message, CollapseWarning, stacklevel=4)
