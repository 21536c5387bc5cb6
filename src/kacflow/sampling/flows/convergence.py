"""A convergence study of any Feynman-Kac or state-space model."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory
from kacflow.engine.driver import Settings, check_particles
from kacflow.engine.executors import Executor, Rebuilt, run_jobs, threads_per_job
from kacflow.engine.progress import progress_bar
from kacflow.errors import AccuracyError, ExtinctionError, InputError
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Timing
from kacflow.laws.streams import Seed, child_seed, seed_sequence
from kacflow.sampling.flows.finite import MEASURES
from kacflow.sampling.flows.replicates import Choice, Outcome, Subject, subject_of
from kacflow.sampling.flows.study import Convergence

_REFERENCE_FACTOR = 100  # over the largest size, so that the reference adds 1% to its variance


def convergence_study(
    model: Model,
    data: Any,
    *,
    sizes: Sequence[int] = (100, 400, 1600, 6400),
    n_runs: int = 200,
    quantity: str | None = None,
    measure: str = "corrected",
    exact_mean: Any = None,
    exact_log_normalizers: Any = None,
    seed: Seed = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> Convergence:
    """Run a model many times at several sizes, and measure how its errors behave.

    Errors are measured from the exact answer for a linear Gaussian model or for the model of an
    `exact_flow`, from the values given, or else from one run 100 times the largest size.

    Parameters
    ----------
    model : FeynmanKac or Model
    data
        For a Feynman-Kac model the number of steps; for a state-space model the observations.
    sizes : sequence of int
        The numbers of particles.
    n_runs : int
        Independent runs of each size.
    quantity : str, optional
        The name of a field of the state (the first, by default) or of a derived quantity.
    measure : "corrected" or "predicted"
        Whether the quantity's mean includes the step's own potential. The normaliser always does.
    exact_mean, exact_log_normalizers : number, or array by step, optional
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Takes the runs, with the same bits as here.
    seed, resampling, ess_threshold, n_threads, backend, progress, **timing
        As for `particle_filter`.

    Examples
    --------
    >>> study = kac.convergence_study(kac.models.AR1(), [1, -0.5, 2], seed=1)
    >>> abs(study.rate().value + 0.5) < 4 * study.rate().se
    True
    """
    check_choice("measure", measure, MEASURES)
    counts = np.unique([check_count("Each size", n, least=2) for n in np.ravel(sizes).tolist()])
    if not len(counts):
        raise InputError("sizes must hold at least one number of particles.")
    check_particles(counts[-1])
    n_runs, root = check_count("n_runs", n_runs, least=2), seed_sequence(seed)
    settings = Settings(
        resampling, ess_threshold, n_threads=threads_per_job(1, n_threads, executor)
    )
    choice = Choice(quantity, measure)
    own_subject = Rebuilt(lambda: subject_of(model, data, choice, settings, backend, timing))
    subject = own_subject()
    first = subject.run(counts[0], child_seed(root, 0))
    shape = len(counts), n_runs, len(first.mean)
    check_memory(64 * math.prod(shape), f"Keeping {n_runs:,} runs")
    given = {
        field: _by_step(f"exact_{field}", value, shape[2])
        for field, value in (("mean", exact_mean), ("log_normalizers", exact_log_normalizers))
        if value is not None
    }
    truth, reference = _reference(subject, first, given, int(counts[-1]), child_seed(root, 1))
    (means, sds, logs), reported = np.empty((3, *shape)), np.empty(shape[:2])

    def run_once(j: int) -> list[Outcome]:
        run = own_subject().run
        return [run(n, child_seed(root, int(n), j)) for n in counts]

    with progress_bar("Running", n_runs, progress) as advance:
        outcomes = run_jobs(run_once, range(n_runs), 1, executor, advance)
    for i, j in np.ndindex(shape[:2]):
        _, means[i, j], sds[i, j], logs[i, j], reported[i, j] = outcomes[j][i]
    errors = means - truth.mean, logs - truth.log_normalizers
    return Convergence(first.name, counts, *errors, sds, reported, reference)


def _by_step(name: str, value: Any, n_rows: int) -> np.ndarray:
    try:
        array = np.broadcast_to(np.asarray(value, float), n_rows)
    except (TypeError, ValueError):
        array = np.full(1, math.nan)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be a number, or {n_rows:,} of them: one for each step.")
    return array


def _reference(
    subject: Subject, first: Outcome, given: dict[str, Any], largest: int, seed: Seed
) -> tuple[Outcome, str]:
    """What to measure errors from, and what to call it."""
    if len(given) == 2:
        return first._replace(**given), "the given values"
    n = _REFERENCE_FACTOR * largest
    truth = subject.exact or subject.run(n, seed)
    source = "the exact answer" if subject.exact else f"a run of {n:,} particles"
    if truth.log_normalizers[-1] == -math.inf:
        step = int(np.argmax(truth.log_normalizers == -math.inf))
        raise ExtinctionError(f"By {source}, no path has any weight after step {step:,}.")
    if truth.log_normalizer_se == math.inf:
        raise AccuracyError(
            f"The weights collapsed even in {source}, so there is nothing to measure errors from. "
            "Use larger sizes, or give exact_mean and exact_log_normalizers."
        )
    return truth._replace(**given), f"the given values and {source}" if given else source
