"""The particle approximation of any Feynman-Kac flow."""

import warnings
from collections.abc import Sequence
from typing import TypedDict

from kacflow.arguments import check_count, check_positive
from kacflow.engine import accuracy
from kacflow.engine.driver import Settings, check_particles
from kacflow.engine.executors import Executor
from kacflow.engine.islands.run import Spread
from kacflow.errors import CollapseWarning, InputError
from kacflow.filtering.estimates import as_levels
from kacflow.laws.streams import Seed, seed_sequence
from kacflow.sampling.flows.model import FeynmanKac
from kacflow.sampling.flows.program import FlowProgram
from kacflow.sampling.flows.result import Flow, summarise
from kacflow.sampling.flows.runs import ADVICE, describe_steps, run_to_target, run_with_errors


class FlowOptions(TypedDict, total=False):
    """The options of `feynman_kac`, which the ready-made flows pass on."""

    n_particles: int | None
    seed: Seed
    genealogy: bool
    predictor: bool
    quantiles: Sequence[float]
    resampling: str
    ess_threshold: float
    target_error: float | None
    budget: float | None
    n_runs: int
    n_threads: int | None
    executor: Executor
    n_islands: int | None
    backend: str
    device: str
    progress: bool | None


def feynman_kac(
    model: FeynmanKac,
    n_steps: int,
    *,
    n_particles: int | None = None,
    seed: Seed = None,
    genealogy: bool = False,
    predictor: bool = False,
    quantiles: Sequence[float] = (),
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    target_error: float | None = None,
    budget: float | None = None,
    n_runs: int = 8,
    n_threads: int | None = None,
    executor: Executor = None,
    n_islands: int | None = None,
    backend: str = "compiled",
    device: str = "cpu",
    progress: bool | None = None,
) -> Flow:
    """Estimate E[G_0 ... G_n] and the weighted laws of steps 0 to n, with error bars.

    `exp(log_normalizer)` is unbiased for any number of particles, counting runs that die out as 0;
    means have a bias of order 1/N. In a mean-field model both have, and the error bars come from
    independent populations. Time is O(N n), or O(N n^2) if a method asks for `path`. A seed
    gives the same bits on any number of threads.

    Parameters
    ----------
    model : FeynmanKac
    n_steps : int
        The number of transitions, n.
    n_particles : int, optional
        By default, pilot runs choose it to bring the error of the log-normaliser to `target_error`.
    seed : int, SeedSequence or Generator, optional
    genealogy : bool
        Keep the ancestral lines.
    predictor : bool
        Report the predictor with error bars and quantiles, beyond its mean and sd.
    quantiles : sequence of float
        Levels at which to report quantiles.
    resampling : "systematic", "stratified", "residual", "multinomial" or "mckean"
        The last keeps a particle with probability w / max w, and draws the rest by weight.
    ess_threshold : float
        Select when the effective sample size is below this share of N; 1 means always.
    target_error : float, optional
        0.1 by default, or 0.005 sqrt(n) on a long run.
    budget : float, optional
        The most particle-moves that a run of automatic size may take: 4e9 by default.
    n_runs : int
        For a mean-field model: how many independent populations, this one included, give the error
        bars. With 1 they are infinite, and `n_particles` must be given.
    n_threads : int, optional
        All cores by default.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Spread the particles over islands, which stay on a client's workers. A mean-field
        model has no islands, and the executor takes its runs.
    n_islands : int, optional
        With an executor, by default 16: fewer for under 80,000 particles, and more to keep each
        within a million. The result depends on it, and not on the executor or its workers.
    backend : "compiled" or "python"
    device : "cpu" or "cuda"
        A GPU has random numbers of its own.
    progress : bool, optional
        By default a bar shows on a terminal or in a notebook.

    Raises
    ------
    AccuracyError
        If the size is automatic and the budget cannot buy the accuracy.

    Warns
    -----
    CollapseWarning
        If the size was given and the weights collapsed. The error bars are then infinite.
    """
    n_steps, root = check_count("n_steps", n_steps, least=0), seed_sequence(seed)
    settings = Settings(resampling, ess_threshold, as_levels(quantiles), genealogy, n_threads)
    target = accuracy.target_error(n_steps) if target_error is None else target_error
    target = check_positive("target_error", target)
    n_runs = check_count("n_runs", n_runs, least=1 if n_particles is not None else 2)
    spread = Spread.of(n_islands, executor, device)
    if n_particles is not None and spread is None and device == "cpu":
        check_particles(n_particles)
    program = FlowProgram(model, n_steps, backend, predictor, device)
    if n_islands is not None and program.is_mean_field:
        raise InputError(
            f"{type(model).__name__} asks for `averages` over all the particles at every step, "
            "so they cannot be on islands. Leave out n_islands."
        )
    if spread and genealogy and not program.is_mean_field:
        raise InputError(
            "Islands keep no genealogy. Leave out executor and n_islands, or keep what you need of "
            "the past in the state."
        )
    if n_particles is None:
        run = run_to_target(program, settings, root, n_runs, target, budget, progress, spread)
    else:
        run = run_with_errors(program, settings, n_particles, root, n_runs, progress, spread=spread)
    flow = summarise(run, predictor)
    if len(flow.collapsed_steps) and flow.extinct_at is None:
        message = (
            f"The weights of {flow.n_particles:,} particles collapsed onto a handful at "
            f"{describe_steps(flow.collapsed_steps)}, so the error bars are infinite. "
            f"Use more particles, or leave their number out. {ADVICE}"
        )
        warnings.warn(message, CollapseWarning, stacklevel=2)
    return flow
