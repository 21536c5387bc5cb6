"""One pass of a population through the steps, at a size that is given or that pilots choose."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kacflow.engine import accuracy
from kacflow.engine.accuracy import Trial
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.executors import Rebuilt, run_jobs, threads_per_job
from kacflow.engine.islands.run import Archipelago, Extent, Spread, run_islands
from kacflow.engine.islands.stretch import TABLES, Course
from kacflow.engine.lineages import student_factor
from kacflow.engine.population import EXTINCT, FINISHED, Trace
from kacflow.engine.progress import progress_bar
from kacflow.errors import AccuracyError
from kacflow.filtering.runs import affordable
from kacflow.filtering.smoothing.genealogy import Tree, stretch_length
from kacflow.filtering.smoothing.history import Stretch
from kacflow.laws.streams import Seed, child_seed
from kacflow.sampling.flows.program import FlowProgram

ADVICE = "A transition that leans towards large potentials, and divides that out of them, helps."
_STRETCHES = 32  # of a run whose particles carry their paths


class FlowRun(NamedTuple):
    """One pass, which may have stopped early. The trace is NaN from there on."""

    program: FlowProgram
    engine: Engine | Archipelago
    status: int
    trace: Trace
    tree: Tree | None

    def by_step(self, array: np.ndarray) -> np.ndarray:
        """Of an array by row, the rows that end a step."""
        return array[self.program.rows_per_step - 1 :: self.program.rows_per_step]

    def log_normalizers(self) -> np.ndarray:
        sums = self.by_step(self.trace.log_increment).cumsum()
        sums[self.program.step_of(self.engine) :] = -math.inf
        return sums

    def collapsed_steps(self) -> np.ndarray:
        # A model that never weighs has nothing to collapse, however few its particles.
        uneven = self.trace.ess < self.engine.n_particles * (1 - 1e-9)
        return np.unique(accuracy.collapsed_rows(self.trace, uneven) // self.program.rows_per_step)

    def trial(self) -> Trial:
        if self.status != FINISHED or len(self.collapsed_steps()):
            return Trial(math.inf, 1.0, math.inf)
        return accuracy.trial_of(self.trace)


def run_flow(
    program: FlowProgram,
    settings: Settings,
    n_particles: int,
    seed: Seed,
    progress: bool | None = False,
    label: str = "Running",
) -> FlowRun:
    """When the settings keep the history, it goes into a tree, a stretch at a time."""
    engine = program.new_engine(n_particles, settings, seed)
    tree, traces, total = Tree() if settings.keeps_history else None, [], program.n_steps + 1
    per_step = program.rows_per_step
    length = total if tree is None else stretch_length(engine)
    if trims := program.plan.needs_path and not program.on_gpu:
        length = min(length, max(total // _STRETCHES, _STRETCHES))
    with progress_bar(f"{label} with {engine.n_particles:,} particles", total, progress) as advance:
        for first in range(0, total, length):
            count = min(length, total - first)
            if trims:  # children need not inherit the steps that are still to come
                n_unused = (total - first - count) * program.plan.state.size
                engine.population.n_fields = program.n_fields - n_unused
            status, trace = program.run(engine, count, advance)
            traces.append([getattr(trace, name)[: engine.population.row] for name in TABLES])
            if status != FINISHED:
                break
            if tree is not None:
                values = trace.history[:, : program.plan.state.size]
                kept = values, trace.history_log_weights, trace.history_parents, trace.selected > 0
                tree.extend(Stretch(first, *(array[::per_step] for array in kept)))
    whole, n_missing = Trace(), total * per_step - engine.population.n_steps
    for name, parts in zip(TABLES, zip(*traces, strict=True), strict=True):
        missing = np.full((n_missing, *parts[0].shape[1:]), math.nan)
        setattr(whole, name, np.concatenate([*parts, missing]))
    return FlowRun(program, engine, status, whole, tree if status == FINISHED else None)


def _run_on_islands(
    program: FlowProgram,
    settings: Settings,
    n_particles: int,
    seed: Seed,
    progress: bool | None,
    spread: Spread,
) -> FlowRun:
    course = Course(
        _for_any_thread(program),
        lambda own, engine, steps: own.run(engine, steps.stop - steps.start),
    )
    total, widths = program.n_steps + 1, (program.n_fields, program.plan.columns.path)
    extent = Extent(np.ones(total, np.int64), program.rows_per_step, *widths, program.sine_columns)
    with progress_bar("Running on islands", total, progress) as advance:
        found = run_islands(course, extent, spread, n_particles, settings, seed, advance)
    return FlowRun(program, *found, None)


def _for_any_thread(program: FlowProgram) -> Rebuilt[FlowProgram]:
    return Rebuilt(lambda: copy.copy(program), program)


def run_with_errors(
    program: FlowProgram,
    settings: Settings,
    n_particles: int,
    root: np.random.SeedSequence,
    n_runs: int,
    progress: bool | None,
    label: str = "Running",
    spread: Spread | None = None,
) -> FlowRun:
    """A run whose trace has the right error bars, for a mean-field model too.

    An error in the averages pushes every particle the same way, so the spread among one
    population's lineages does not show it. Populations that never meet do. They have the run's own
    size, because near an instability the error does not fall as 1 / sqrt(N).
    An executor takes those runs, or else the islands.
    """
    if spread and not program.is_mean_field:
        return _run_on_islands(program, settings, n_particles, root, progress, spread)
    run = run_flow(program, settings, n_particles, root, progress, label)
    if program.is_mean_field:
        executor, own = spread and spread.executor, _for_any_thread(program)
        n_threads = threads_per_job(1, settings.n_threads, executor)
        bare = dataclasses.replace(_bare(settings), n_threads=n_threads)
        shown = progress if executor is None else False

        def run_once(i: int) -> tuple[np.ndarray, np.ndarray]:
            seed, name = child_seed(root, 1, i), f"Run {i + 1} of {n_runs}"
            trace = run_flow(own(), bare, n_particles, seed, shown, name).trace
            return trace.log_increment.cumsum(), trace.mean

        others = run_jobs(run_once, range(1, n_runs), 1, executor)
        logs, means = zip((run.trace.log_increment.cumsum(), run.trace.mean), *others, strict=True)
        run.trace.log_variance[:] = _spread(logs) ** 2
        run.trace.mean_se[:], run.trace.log_skew[:] = _spread(means), 0.0
    return run


def _spread(runs: Sequence[np.ndarray]) -> np.ndarray:
    """The error of one of them; infinite where there is no other, or where one has died out."""
    if len(runs) == 1:
        return np.full(runs[0].shape, math.inf)
    errors = np.std(runs, axis=0, ddof=1) * student_factor(len(runs))
    return np.where(np.isnan(errors), math.inf, errors)


def _bare(settings: Settings) -> Settings:
    return dataclasses.replace(settings, levels=(), keeps_history=False)


def run_to_target(
    program: FlowProgram,
    settings: Settings,
    root: np.random.SeedSequence,
    n_runs: int,
    target: float,
    budget: float | None,
    progress: bool | None,
    spread: Spread | None = None,
) -> FlowRun:
    """A fresh run, of the size that pilots choose; or an extinct one, of the largest size."""
    n_moves = (program.n_steps + 1) * (n_runs if program.is_mean_field else 1)
    if program.plan.needs_path:  # reading a few of its numbers costs about as much as a move
        n_moves *= 1 + program.n_columns // 8
    most = affordable(program.kernel, n_moves, program.n_columns, budget)
    last: list[FlowRun] = []

    def attempt(n: int, is_pilot: bool = True) -> Trial:
        last.clear()  # frees its memory first
        pilot = _bare(settings), child_seed(root, 0, n), "Pilot run", None
        own, seed, label, where = pilot if is_pilot else (settings, root, "Running", spread)
        last.append(run_with_errors(program, own, n, seed, n_runs, progress, label, where))
        return last[0].trial()

    n, enough = accuracy.choose_size(attempt, target, most)
    if enough and accuracy.reach_target(lambda n: attempt(n, False), n, target, most):
        return last[0]
    run = last[0]
    if run.status == EXTINCT:
        return run
    if len(collapsed := run.collapsed_steps()):
        outcome = f"the weights still collapse at {describe_steps(collapsed)}"
    else:
        outcome = (
            f"the error of the log-normaliser is still {run.trial().error:.2g}, "
            f"against a target of {target:.2g}"
        )
    raise AccuracyError(
        f"With {most:,} particles, the most that the budget allows, {outcome}. {ADVICE} "
        "Or raise the budget; or give the number of particles, to get a result with its error bar."
    )


def describe_steps(steps: np.ndarray) -> str:
    more = f" and {len(steps) - 3:,} more" * (len(steps) > 3)
    return f"step{'s' * (len(steps) > 1)} {', '.join(map(str, steps[:3]))}{more}"
