"""`sample`: check the options, run a sampler and report what cannot be trusted."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory, check_share
from kacflow.compiler.cuda.device import check_device
from kacflow.engine.accuracy import FIRST_PILOT, Trial, choose_size, reach_target
from kacflow.engine.devices import lacking
from kacflow.engine.driver import check_particles
from kacflow.engine.executors import Executor, check_executor
from kacflow.engine.population import padded
from kacflow.engine.progress import progress_bar
from kacflow.errors import (
    AccuracyError,
    CollapseWarning,
    ConvergenceWarning,
    ExtinctionError,
    InputError,
    ModelError,
)
from kacflow.laws.streams import Seed, child_seed, seed_sequence
from kacflow.sampling.targets.metropolis import Metropolis
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.results import MetropolisResult, SMCResult
from kacflow.sampling.targets.smc import Ladder, Sampler
from kacflow.sampling.targets.target import Target

_OPTIONS = {
    "smc": ("n_particles", "temperatures", "ess_fraction", "batch_size", "max_moves"),
    "metropolis": ("n_steps", "n_chains", "n_warmup", "thinning", "start", "executor"),
}
_FEWEST_PARTICLES, _USUAL_PARTICLES, _MOST_NUMBERS = 128, 10_000, 20_000_000
_WANTED_ERROR = 0.1
_WORST_R_HAT = 1.05
_USUAL_STEPS = 10_000
_THINNINGS: tuple[int, ...] = 1, 4, 16, 64
_ESS_A_CHAIN = 50  # below which an autocorrelation, and so an error bar, is poorly known


@overload
def sample(target: Target, method: Literal["smc"] = "smc", **options: Any) -> SMCResult: ...
@overload
def sample(target: Target, method: Literal["metropolis"], **options: Any) -> MetropolisResult: ...
def sample(
    target: Target,
    method: str = "smc",
    *,
    seed: Seed = None,
    n_threads: int | None = None,
    backend: str = "compiled",
    device: str = "cpu",
    progress: bool | None = None,
    **options: Any,
) -> SMCResult | MetropolisResult:
    """Draws from a target's posterior, with error bars; by SMC, its evidence too.

    Estimates are consistent. Both methods tune their own moves, unless the target has a
    `proposal`. A seed gives the same result on any number of threads.

    Parameters
    ----------
    method : {"smc", "metropolis"}
    device : "cpu" or "cuda"
        SMC: with "cuda", the particles stay on a GPU from the prior's draws to the result.
    n_particles : int, optional
        SMC: by default, pilot runs choose enough for an error of 0.1 on the log-evidence.
    temperatures : sequence of float, optional
        SMC: the powers of the likelihood, rising to 1. By default each step is as long as leaves
        `ess_fraction` (0.7) of the particles effective.
    batch_size : int, optional
        SMC: bring in the rows of `log_term` so many at a time, tempering each batch.
    max_moves : int
        SMC: the most moves (100) between one particle and the next in a chain.
    n_steps, n_chains, thinning : int
        Metropolis: the draws kept from each chain (10,000), the chains (16), and the moves for
        each draw (1). With neither `n_steps` nor `thinning`, the chains go on with up to 64
        moves a draw, until each is worth 50 independent draws.
    start : point or sequence of points, optional
        Metropolis: by default a small SMC run places the chains, or `initial` does.
    n_warmup : int, optional
        Metropolis: the moves that tune the proposal and are then dropped.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Metropolis: runs the chains after their warm-up, 16 or more to a job.

    Warns
    -----
    CollapseWarning, ConvergenceWarning
        When the weights collapsed, or the chains disagree.

    Examples
    --------
    With the example of `Target`:

    >>> posterior = kac.sample(Location(), method="smc", n_particles=10_000, seed=1)
    >>> abs(posterior.log_evidence + 2.218684) < 5 * posterior.log_evidence_se
    True
    """
    check_choice("method", method, _OPTIONS)
    for name in options.keys() - _OPTIONS[method]:
        raise InputError(
            f'method="{method}" has no option {name}. It has: {", ".join(_OPTIONS[method])}.'
        )
    if method != "smc" and check_device(device):
        raise lacking(f'method="{method}"')
    if options.get("n_particles") is not None:
        check_particles(options["n_particles"], _FEWEST_PARTICLES)
    run = _by_smc if method == "smc" else _by_metropolis
    return run(
        Program(target, backend, device), seed_sequence(seed), n_threads, progress, **options
    )


def _checked_temperatures(temperatures: Any) -> list[float]:
    try:
        ladder = [float(temperature) for temperature in temperatures]
    except (TypeError, ValueError):
        ladder = []
    ladder = ladder[1:] if ladder[:1] == [0] else ladder
    rises = all(a < b for a, b in itertools.pairwise([0, *ladder]))
    if not (ladder and rises and math.isclose(ladder[-1], 1)):
        raise InputError(f"temperatures must rise from 0 and end at 1, not {temperatures!r}.")
    return [*ladder[:-1], 1.0]


def _by_smc(
    program: Program,
    seed: np.random.SeedSequence,
    n_threads: int | None,
    progress: bool | None,
    n_particles: int | None = None,
    temperatures: Sequence[float] | None = None,
    ess_fraction: float = 0.7,
    batch_size: int | None = None,
    max_moves: int = 100,
) -> SMCResult:
    if not program.has_prior:
        raise ModelError(f'SMC starts from a `prior`. {program.owner} needs method="metropolis".')
    ess_fraction = check_share("ess_fraction", ess_fraction, ends=False)
    if batch_size is not None and not program.plan.has("log_term"):
        raise InputError(f"batch_size needs a method `log_term`, which {program.owner} lacks.")
    ladder = Ladder(
        None if temperatures is None else _checked_temperatures(temperatures),
        ess_fraction,
        None if batch_size is None else check_count("batch_size", batch_size),
        check_count("max_moves", max_moves),
    )

    def run(n: int, ladder: Ladder, label: str, *path: int) -> Sampler:
        sampler = Sampler(program, n, ladder, child_seed(seed, *path), n_threads)
        with progress_bar(label, 100, progress) as advance:
            sampler.run(advance)
        return sampler

    if n_particles is not None:
        n_particles = check_count("n_particles", n_particles, _FEWEST_PARTICLES)
        return _summarise(run(n_particles, ladder, "Sampling", 0))
    most = max(_MOST_NUMBERS // (program.size + 20), _USUAL_PARTICLES)
    last: list[Sampler] = []

    def attempt(n: int, ladder: Ladder = ladder, label: str = "Sampling", stream: int = 0) -> Trial:
        try:
            last[:] = [run(n, ladder, label, stream, n)]
        except ExtinctionError:
            if n == most:
                raise
            return Trial(math.inf, 1.0, math.inf)
        error = last[0].evidence.error
        return Trial(error**2, last[0].least_ess, error)

    def pilot(n: int) -> Trial:
        """The first makes no search for modes, which would cost more than all the rest of it."""
        effort = 1 if n == FIRST_PILOT else None
        return attempt(n, ladder._replace(effort=effort), "Choosing the size", 1)

    n, suffices = choose_size(pilot, _WANTED_ERROR, most)
    if not (suffices and reach_target(attempt, max(n, _USUAL_PARTICLES), _WANTED_ERROR, most)):
        raise AccuracyError(
            f"{most:,} particles do not give the log-evidence of {program.owner} to "
            f"{_WANTED_ERROR}. Try more temperatures or a narrower prior, or set n_particles."
        )
    return _summarise(last[0])


def _summarise(sampler: Sampler) -> SMCResult:
    program = sampler.program
    if sampler.collapsed:
        warnings.warn(
            "The weights fell onto a handful of particles, so the error bars are infinite. "
            "Use more particles, or more temperatures.",
            CollapseWarning,
            stacklevel=4,
        )
    return SMCResult(
        target=program.target,
        point=program.point,
        by_chain=sampler.records.points().reshape(1, -1, program.size)[:, : sampler.n_particles],
        log_evidence=sampler.evidence.value,
        log_evidence_se=sampler.evidence.error,
        stages=sampler.stages,
        errors=sampler.mean_errors,
    )


def _by_metropolis(
    program: Program,
    seed: np.random.SeedSequence,
    n_threads: int | None,
    progress: bool | None,
    n_steps: int | None = None,
    n_chains: int = 16,
    n_warmup: int | None = None,
    thinning: int | None = None,
    start: Any = None,
    executor: Executor = None,
) -> MetropolisResult:
    check_executor(executor)
    thinnings = _THINNINGS if n_steps is None else (1,)
    if thinning is not None:
        thinnings = (check_count("thinning", thinning),)
    n_steps = _USUAL_STEPS if n_steps is None else check_count("n_steps", n_steps, 4)
    n_chains = check_count("n_chains", n_chains)
    # The records, and the copies that the summaries make.
    n_bytes = 8.0 * n_steps * padded(n_chains) * (5 * program.size + 2)
    check_memory(n_bytes, f"{n_chains:,} chains of {n_steps:,} draws")
    sampler = Metropolis(program, n_chains, seed, n_threads)
    n_warmup = None if n_warmup is None else check_count("n_warmup", n_warmup, 0)
    sampler.warm_up(start, n_warmup, n_steps * thinnings[0])
    for thinning in thinnings:
        with progress_bar("Sampling", n_steps * thinning, progress) as advance:
            if executor is None:
                run = sampler.move(n_steps, thinning, advance)
            else:
                run = sampler.move_on(executor, n_steps, thinning, advance)
        values = sampler.space.values(sampler.tails.stretched(run.points)[0])
        result = MetropolisResult(
            target=program.target,
            point=program.point,
            by_chain=values.transpose(1, 0, 2),
            acceptance=float(run.accepted.sum() / run.tried.sum()),
        )
        if thinning == thinnings[-1] or np.min(result.ess) >= _ESS_A_CHAIN * sampler.n_chains:
            break
    worst = int(np.argmax(result.r_hat))
    if (r_hat := np.ravel(result.r_hat)[worst]) > _WORST_R_HAT or result.acceptance == 0:
        problem = f"disagree on {result.names[worst]} (R-hat {r_hat:.3g})"
        warnings.warn(
            f"The chains {problem if result.acceptance else 'never moved'}, so the summaries "
            "cannot be trusted. Use more steps or another proposal, or try SMC.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result
