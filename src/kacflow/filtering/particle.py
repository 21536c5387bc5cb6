"""The particle filter."""

from collections.abc import Sequence
from typing import Any, Unpack

from kacflow.compiler.forms import form_of
from kacflow.engine.driver import (
    Settings,
    check_particles,
)
from kacflow.engine.executors import Executor
from kacflow.engine.islands.run import Spread
from kacflow.filtering.estimates import as_levels
from kacflow.filtering.model import Model, check_model, memo_of
from kacflow.filtering.particle_result import ParticleResult, summarise
from kacflow.filtering.problem import Problem, Timing, pose
from kacflow.filtering.program import Program, filtering_task
from kacflow.filtering.runs import run_filter
from kacflow.filtering.shapes import match_observations, probe_problem, with_additive
from kacflow.laws.streams import Seed


def particle_filter(
    model: Model,
    data: Any,
    *,
    n_particles: int | None = None,
    seed: Seed = None,
    quantiles: Sequence[float] = (),
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    guided: bool = True,
    jitter: float = 0.0,
    budget: float | None = None,
    n_threads: int | None = None,
    executor: Executor = None,
    n_islands: int | None = None,
    backend: str = "compiled",
    device: str = "cpu",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> ParticleResult:
    """Estimate the hidden state at each row, and the likelihood, with error bars.

    `exp(log_likelihood)` is unbiased for any number of particles (without jitter); means have a
    bias of order 1/N. Time is O(N T) and memory O(N). A seed gives the same bits on any number of
    threads.

    Parameters
    ----------
    model : Model
    data : array, list, Series or DataFrame
        One row for each observation. NaN is missing, in a whole row or in part of one.
    n_particles : int, optional
        By default, pilot runs choose it to bring the error of the log-likelihood to 0.1, or to
        0.005 sqrt(T) on a long series.
    seed : int, SeedSequence or Generator, optional
    quantiles : sequence of float
        Levels at which to report the state's quantiles.
    resampling : "systematic", "stratified", "residual", "multinomial" or "mckean"
    ess_threshold : float
        Resample when the effective sample size is below this share of N; 1 means always.
    guided : bool
        Use the model's `proposal`, `initial_proposal` and `log_lookahead`, if it has any.
    jitter : float
        After resampling, renew this share of the state's standard deviation with noise.
    budget : float, optional
        The most particle-moves that a run of automatic size may take: 4e9 by default.
    n_threads : int, optional
        All cores by default.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Spread the particles over islands, which stay on a client's workers.
    n_islands : int, optional
        With an executor, by default 16: fewer for under 80,000 particles, and more to keep each
        within a million. The result depends on it, and not on the executor or its workers.
    backend : "compiled" or "python"
    device : "cpu" or "cuda"
        A GPU has random numbers of its own.
    progress : bool, optional
        By default a bar shows on a terminal or in a notebook.
    **timing
        `times`, `t0`, `dt`, `unit`, `covariates`, `covariate_times`, `interpolation`: see `Timing`.

    Raises
    ------
    ExtinctionError
        If no particle can explain an observation.
    AccuracyError
        If the size is automatic and the budget cannot buy the accuracy.

    Warns
    -----
    CollapseWarning
        If the size was given and the weights collapsed. The error bars are then infinite.

    Examples
    --------
    >>> run = kac.particle_filter(kac.models.AR1(), [1, -0.5, 2], seed=1)
    >>> abs(run.log_likelihood + 5.249405) < 4 * run.log_likelihood_se
    True
    """
    settings = Settings(resampling, ess_threshold, as_levels(quantiles), n_threads=n_threads)
    spread = Spread.of(n_islands, executor, device)
    if n_particles is not None and spread is None and device == "cpu":
        check_particles(n_particles)
    problem, program = prepare(
        model, data, timing, guided=guided, jitter=jitter, backend=backend, device=device
    )
    run = run_filter(problem, program, settings, n_particles, seed, budget, progress, spread)
    return summarise(run)


def prepare(
    model: Model,
    data: Any,
    timing: Timing,
    *,
    guided: bool = True,
    jitter: float = 0.0,
    sums: bool = False,
    backend: str = "compiled",
    device: str = "cpu",
) -> tuple[Problem, Program]:
    """Check everything that can be checked, then compile."""
    check_model(model)
    task = filtering_task(model, guided, jitter, sums=sums)
    problem = pose(model, data, timing)
    memo = memo_of(form_of(model))
    shapes = probe_problem(problem, memo)
    problem = problem._replace(series=match_observations(model, shapes, problem.series))
    shapes = with_additive(shapes, problem) if sums else shapes
    width = problem.series.values.shape[1]
    return problem, Program(
        model, shapes, problem.covariate_form, width, task, backend, jitter, memo, device
    )
