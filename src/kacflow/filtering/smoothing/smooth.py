"""`smooth`, and its choice of method."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory
from kacflow.compiler.threads import in_threads, thread_count
from kacflow.engine.driver import Settings, check_particles
from kacflow.errors import CollapseWarning, InputError, ModelError, warn
from kacflow.filtering.estimates import as_levels
from kacflow.filtering.kalman.model import has_exact_filter
from kacflow.filtering.model import Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Problem, Timing
from kacflow.filtering.program import Program
from kacflow.filtering.reading import read_estimates
from kacflow.filtering.runs import pilot_size, warn_of_collapse
from kacflow.filtering.smoothing.backward import draw_paths
from kacflow.filtering.smoothing.exact import kalman_smooth
from kacflow.filtering.smoothing.fixed_lag import smooth_with_lag
from kacflow.filtering.smoothing.genealogy import smooth_by_genealogy
from kacflow.filtering.smoothing.history import Forward
from kacflow.filtering.smoothing.result import SmoothResult
from kacflow.filtering.smoothing.summaries import Summary
from kacflow.laws.streams import Seed, child_seed, seed_sequence

METHODS = ("auto", "kalman", "backward", "genealogy", "fixed-lag")
_AUTOMATIC_BYTES = 2e9  # the most history that an automatic choice keeps
_GENEALOGY_PATHS = 1000
# The automatic lag spans this many halvings of the ESS. The data after that says little more
# about a row, while every further one thins its surviving particles.
_HALVINGS = 20
_LAG_PILOT = 2048


def smooth(
    model: Model,
    data: Any,
    *,
    method: str = "auto",
    n_particles: int | None = None,
    n_paths: int | None = None,
    lag: int | None = None,
    seed: Seed = None,
    quantiles: Sequence[float] = (),
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    guided: bool = True,
    jitter: float = 0.0,
    budget: float | None = None,
    n_threads: int | None = None,
    backend: str = "compiled",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> SmoothResult:
    """Estimate the hidden state at each row given all the data.

    Parameters
    ----------
    method : str
        "backward" draws whole paths, in time and memory O(N T). It needs the density of one
        transition from each row to the next. "fixed-lag" uses the data up to `lag` rows later, in
        memory O(N lag), for any model. "genealogy" follows the last particles' ancestors, which
        become few on a long series. "kalman" is exact, for a `LinearGaussian` model. "auto" is
        that or backward sampling where they work, and otherwise a fixed lag; the result says which.
    n_paths : int, optional
        By default `n_particles` for backward sampling, and 1,000 from the genealogy.
    lag : int, optional
        By default, the rows over which the effective sample size halves 20 times.

    The other options are those of `particle_filter`.

    Examples
    --------
    >>> run = kac.smooth(kac.models.Volatility(), [0.3, -1.2, 0.5], seed=1)
    >>> run.method
    'backward'
    """
    check_choice("method", method, METHODS)
    if lag is not None and method not in ("auto", "fixed-lag"):
        raise InputError(f"lag has no meaning for the method {method!r}.")
    if n_paths is not None and (lag is not None or method == "fixed-lag"):
        raise InputError("Fixed-lag smoothing draws no paths.")
    if method == "kalman" or (method == "auto" and lag is None and has_exact_filter(model)):
        return kalman_smooth(model, data, quantiles=quantiles, n_paths=n_paths, seed=seed, **timing)
    levels, root = as_levels(quantiles), seed_sequence(seed)
    settings = Settings(resampling, ess_threshold, keeps_history=True, n_threads=n_threads)
    n_particles = None if n_particles is None else check_particles(n_particles)
    problem, program = prepare(model, data, timing, guided=guided, jitter=jitter, backend=backend)
    obstacle = obstacle_to_backward(problem, program)
    if method == "backward" and obstacle:
        raise ModelError(f'Backward sampling cannot be used, because {obstacle}. Use "fixed-lag".')
    n_paths = None if n_paths is None else check_count("n_paths", n_paths)
    lag = None if lag is None else check_count("lag", lag)
    if n_particles is None:
        n_particles = pilot_size(problem, program, settings, root, budget, progress)[0]
    job = _Job(problem, program, settings, n_particles, levels, root, progress)
    if method == "auto" and lag is None:
        result = _automatic(job, n_paths, obstacle)
    elif method == "backward":
        result = _backward(job, n_paths)
    else:
        result = _genealogy(job, n_paths) if method == "genealogy" else _fixed_lag(job, lag)
    _warn(result)
    return result


class _Job(NamedTuple):
    problem: Problem
    program: Program
    settings: Settings
    n: int
    levels: tuple[float, ...]
    seed: np.random.SeedSequence
    progress: bool | None

    @property
    def n_rows(self) -> int:
        return len(self.problem.series.values)

    @property
    def bytes_per_row(self) -> int:
        copies = 1 if self.program.task.steps_per_row == 1 else 3
        return self.n * (copies * (8 * self.program.layout.n_columns + 12) + 4)

    def start(self) -> tuple[Forward, Summary]:
        engine, layout = (
            self.program.new_engine(self.n, self.settings, self.seed),
            self.program.layout,
        )
        angles = dict(zip(self.program.shapes.angles, layout.circle[::2], strict=True))
        summary = Summary(self.n_rows, layout.copy or layout.n_columns, self.n, self.levels, angles)
        return Forward(self.problem, self.program, engine, self.progress), summary

    def finish(self, forward: Forward, summary: Summary, **fields: Any) -> SmoothResult:
        series, collapsed = self.problem.series, summary.collapsed_rows()
        # Every row depends on all the data, so a collapse of the filter spoils them all.
        collapsed = np.array(forward.collapsed) if forward.collapsed else collapsed
        summary.trace.mean_se[slice(None) if forward.collapsed else collapsed] = math.inf
        return SmoothResult(
            problem=self.problem,
            log_likelihood=forward.log_likelihood,
            log_likelihood_se=forward.log_likelihood_se,
            n_particles=self.n,
            collapsed_rows=collapsed,
            **read_estimates(
                self.program, summary.trace, self.levels, series.index, series.index_name, None
            ),
            **fields,
        )

    def pick(self, weights: np.ndarray, n_paths: int) -> tuple[np.ndarray, np.ndarray]:
        """Particles in proportion to their weights, in order; and a shuffle of them."""
        rng, cumulative = np.random.default_rng(child_seed(self.seed, 0, 0)), weights.cumsum()
        points = (np.arange(n_paths) + 1 - rng.random()) / n_paths * cumulative[-1]
        return np.searchsorted(cumulative, points), rng.permutation(n_paths)


def obstacle_to_backward(problem: Problem, program: Program) -> str:
    if not program.shapes.has_density:
        return "`transition` returns a value and not a law, so it has no density"
    if problem.schedule.has_substeps:
        return "several substeps lie between two rows, and together they have no density"
    if program.plan.counters or program.task.jitters:
        return "counters and jitter change the state outside `transition`"
    return ""


def _automatic(job: _Job, n_paths: int | None, obstacle: str) -> SmoothResult:
    if not obstacle and n_paths is None and job.n_rows * job.bytes_per_row > _AUTOMATIC_BYTES:
        obstacle = f"backward sampling would keep {job.n_rows * job.bytes_per_row / 1e9:.1f} GB"
    if not obstacle:
        result = _backward(job, n_paths)
        if n_paths or not len(result.collapsed_rows) or math.isinf(result.log_likelihood_se):
            return result
        obstacle = "the transition is too narrow for backward paths to part"
    lag = _choose_lag(job)
    if n_paths is not None or lag >= job.n_rows - 1:
        return dataclasses.replace(_genealogy(job, n_paths), reason=obstacle)
    return dataclasses.replace(_fixed_lag(job, lag), reason=obstacle)


def check_least_memory(n_rows: int, options: dict[str, Any]) -> None:
    """Refuse the options of `smooth` that would not fit even with a state of one number."""
    n, n_paths = (options.get(name) or 0 for name in ("n_particles", "n_paths"))
    n_kept = n_rows if options["method"] == "backward" else min(options.get("lag") or 0, n_rows)
    check_memory(24.0 * n * n_kept, f"Keeping {n:,} particles for {n_kept:,} rows")
    check_memory(4.0 * n_paths * n_rows, f"{n_paths:,} paths of {n_rows:,} rows")


def _backward(job: _Job, n_paths: int | None) -> SmoothResult:
    n_paths, n_threads = n_paths or job.n, thread_count(job.settings.n_threads)
    check_memory(
        job.n_rows * (job.bytes_per_row + 4 * n_paths),
        f"Backward sampling over {job.n_rows:,} rows",
    )
    forward, summary = job.start()
    (history,) = forward.stretches(job.n_rows)
    last, order = job.pick(history.weights(-1), n_paths)
    chosen = draw_paths(forward, history, last, child_seed(job.seed, 0, 1), n_threads)
    length = max(2**19 // n_paths, 1)

    def summarise(row: int) -> None:
        summary.add(row, history.values[row : row + length], chosen[row : row + length])

    in_threads(summarise, range(0, job.n_rows, length), n_threads)
    paths = functools.partial(_gather, history.values, chosen, order)
    return job.finish(forward, summary, method="backward", make_paths=paths)


def _gather(values: np.ndarray, chosen: np.ndarray, order: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, chosen[:, None, order], axis=2)


def _genealogy(job: _Job, n_paths: int | None) -> SmoothResult:
    if n_paths is not None:
        n_numbers = n_paths * job.n_rows * job.program.layout.n_columns
        check_memory(16 * n_numbers, f"{n_paths:,} paths of {job.n_rows:,} rows")
    forward, summary = job.start()
    tree, weights = smooth_by_genealogy(forward, summary)
    leaves, order = job.pick(weights, n_paths or _GENEALOGY_PATHS)
    paths = functools.partial(tree.paths, leaves[order])
    return job.finish(forward, summary, method="genealogy", make_paths=paths)


def _fixed_lag(job: _Job, lag: int | None) -> SmoothResult:
    lag = min(lag or _choose_lag(job), job.n_rows)
    check_memory(3 * lag * job.bytes_per_row, f"A lag of {lag:,} rows")
    forward, summary = job.start()
    smooth_with_lag(forward, summary, lag)
    return job.finish(forward, summary, method="fixed-lag", lag=lag)


def _choose_lag(job: _Job) -> int:
    settings, problem = Settings(n_threads=job.settings.n_threads), job.problem
    engine = job.program.new_engine(min(job.n, _LAG_PILOT), settings, child_seed(job.seed, 0, 2))
    _, trace = job.program.run(engine, problem.schedule, problem.series)
    n_steps = engine.population.row
    halvings = trace.selected[:n_steps].sum() / max(n_steps, 1) * job.program.task.steps_per_row
    wanted = _HALVINGS / halvings if halvings else math.inf
    if wanted >= job.n_rows - 1:
        return job.n_rows
    return int(max(min(wanted, _AUTOMATIC_BYTES / 3 / job.bytes_per_row), _HALVINGS))


def _warn(result: SmoothResult) -> None:
    if not len(result.collapsed_rows):
        return
    rows = result.problem.series.describe_rows(result.collapsed_rows)
    if math.isinf(result.log_likelihood_se):
        warn_of_collapse(rows, result.n_particles or 0)
        return
    message = (
        f"Only a handful of lines reach back to {rows}, so the error bars there are infinite. "
        "Use more particles, or a fixed lag that is shorter."
    )
    warn(message, CollapseWarning, stacklevel=3)
