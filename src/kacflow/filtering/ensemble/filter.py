"""The ensemble Kalman filter."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory, is_number
from kacflow.engine.executors import Executor, Rebuilt, run_jobs, threads_per_job
from kacflow.engine.progress import progress_bar
from kacflow.errors import InputError, ModelError
from kacflow.filtering.ensemble.cycle import Cycle, Scheme
from kacflow.filtering.ensemble.geometry import Geometry, Neighbours, find_neighbours, geometry_of
from kacflow.filtering.ensemble.local import LocalAnalysis
from kacflow.filtering.ensemble.members import EnsembleProgram, whole_numbers
from kacflow.filtering.ensemble.noise import Noise, block_sizes
from kacflow.filtering.ensemble.results import EnsembleResult, Sequel, summarise, with_error_bars
from kacflow.filtering.ensemble.workers import Workers
from kacflow.filtering.estimates import as_levels
from kacflow.filtering.model import Model, check_model, defines
from kacflow.filtering.problem import Problem, Timing, pose
from kacflow.filtering.shapes import Shapes, match_observations, probe_problem
from kacflow.laws.streams import Seed, child_seed, seed_sequence

# For each variant: the default number of members, and c in the default inflation 1 + c / N.
_DEFAULTS = {"perturbed": (200, 3.0), "etkf": (100, 1.0), "letkf": (20, 1.0)}

_BYTES_A_RUN = 10_000  # of its result, however small


def ensemble_filter(
    model: Model,
    data: Any,
    *,
    n_members: int | None = None,
    variant: str | None = None,
    inflation: float | None = None,
    localization: float | None = None,
    rotate: bool = True,
    n_runs: int = 1,
    seed: Seed = None,
    quantiles: Sequence[float] = (),
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> EnsembleResult:
    """Estimate a hidden state that is too large for particles, by an ensemble Kalman filter.

    Members move as particles do, but an observation shifts them, by linear regression, and does
    not weigh them. The answer is exact only for a linear Gaussian model with very many members:
    see `EnsembleResult`. A seed gives the same bits for any `n_threads`.

    Parameters
    ----------
    model : Model
        Its state holds floats, and its `observation` returns `Normal`, `MultivariateNormal` or
        `WrappedNormal` laws. Noise that depends on the state is averaged over the members.
    data : array, list, Series or DataFrame
        One row for each observation. NaN is missing, in a whole row or in part of one.
    n_members : int, optional
        By default 200 for "perturbed", 100 for "etkf" and 20 for "letkf".
    variant : "perturbed", "etkf" or "letkf", optional
        Perturbed observations, the ensemble transform, or its local version. By default "letkf"
        if there is a localization, here or in the model's `geometry`, and otherwise "etkf".
    inflation : float, optional
        Multiplies the members' deviations from their mean after each update. By default it is
        1 + 1/N (1 + 3/N for "perturbed"), and makes no variable wider than before the update.
    localization : float, optional
        For "letkf": the half-width of the Gaspari-Cohn taper, in the units of the model's
        `geometry`. Observations twice as far from a variable do not touch it.
    rotate : bool
        For "etkf" and "letkf": mix the members at random after each update, which keeps their
        mean and covariance and stops a few outliers from carrying all the spread.
    n_runs : int
        Run this many independent ensembles, to give the first one's results error bars.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Runs the ensembles, each as one job.
    seed, quantiles, n_threads, backend, progress, **timing
        As for `particle_filter`.

    Warns
    -----
    DivergenceWarning
        If the observations stray far beyond the members' spread.

    Examples
    --------
    >>> model = kac.models.Lorenz96()
    >>> truth = kac.simulate(model, 300, seed=1)
    >>> run = kac.ensemble_filter(model, truth.observations, seed=2)
    >>> bool((run.mean - truth.states).std() < 0.3)
    True
    """
    levels = as_levels(quantiles)
    n_runs, n_threads = check_count("n_runs", n_runs), threads_per_job(1, n_threads, executor)
    root = seed_sequence(seed)
    n_threads = n_threads if backend == "compiled" else 1
    problem, shapes, sizes = _pose(model, data, timing)
    plan = _arrange(model, shapes, sizes, n_members, variant, inflation, localization, rotate)
    scheme = plan.scheme
    n_rows, width = problem.series.values.shape
    n_floats = n_rows * ((8 + len(levels)) * shapes.state.size + 10 * width)
    each = 8 * n_floats + 16 * scheme.n_members * shapes.state.size + _BYTES_A_RUN
    runs = f"{n_runs:,} runs of " * (n_runs > 1)
    check_memory(n_runs * each, f"Keeping {runs}{scheme.n_members:,} members and {n_rows:,} rows")
    own_program = Rebuilt(lambda: _program(problem, shapes, Noise(sizes, plan.tapered_in), backend))

    label = f"Filtering with {scheme.n_members:,} members"
    with progress_bar(label, n_runs * n_rows, progress) as bar:
        tell = bar if executor is None else lambda done: None

        def run(number: int) -> EnsembleResult:
            def told(row: int) -> None:
                tell(number * n_rows + row)

            own_levels, own_seed = () if number else levels, child_seed(root, number)
            return _run(own_program(), plan, own_levels, own_seed, n_threads, n_runs, told)

        results = run_jobs(run, range(n_runs), 1, executor, lambda done: bar(done * n_rows))
    return with_error_bars(results, shapes.angles)


class Rerun:
    """The default filter's likelihood at other values of a model's parameters, set up once."""

    def __init__(self, model: Model, data: Any, timing: Timing, backend: str) -> None:
        problem, self._shapes, self._sizes = _pose(model, data, timing)
        self._program = _program(problem, self._shapes, Noise(self._sizes), backend)

    def terms(
        self, model: Model, slots: np.ndarray, n_members: int | None, seed: int, n_threads: int
    ) -> np.ndarray:
        program, plan = self._program, _arrange(model, self._shapes, self._sizes, n_members)
        program.model, program.inputs.parameters = model, slots
        program.noise = Noise(self._sizes, plan.tapered_in)
        n_threads = n_threads if program.backend == "compiled" else 1
        own_seed = child_seed(seed_sequence(seed), 0)
        return _run(program, plan, (), own_seed, n_threads).log_likelihood_terms


class _Plan(NamedTuple):
    scheme: Scheme
    neighbours: Neighbours | None
    tapered_in: Geometry | None


def _arrange(
    model: Model,
    shapes: Shapes,
    sizes: list[int],
    n_members: int | None,
    variant: str | None = None,
    inflation: float | None = None,
    localization: float | None = None,
    rotate: bool = True,
) -> _Plan:
    geometry = functools.cache(lambda: geometry_of(model, shapes.state.size, sum(sizes)))
    is_local = variant == "letkf" or (variant is None and defines(model, "geometry"))
    if is_local and localization is None:
        localization = geometry().localization
    scheme = _choose_scheme(variant, n_members, inflation, localization, rotate)
    if scheme.localization is None:
        return _Plan(scheme, None, None)
    neighbours = find_neighbours(geometry(), scheme.localization)
    return _Plan(scheme, neighbours, geometry() if scheme.localization < math.inf else None)


def _program(problem: Problem, shapes: Shapes, noise: Noise, backend: str) -> EnsembleProgram:
    program = EnsembleProgram(problem, shapes, noise, backend)
    if backend == "compiled" and (whole := whole_numbers(program.shapes.state)):
        raise ModelError(
            f"The ensemble filter shifts states by fractions, but {type(problem.model).__name__}'s "
            f"{whole[0]} is an integer. Make it a float, or use the particle filter."
        )
    return program


def _run(
    program: EnsembleProgram,
    plan: _Plan,
    levels: Sequence[float],
    seed: np.random.SeedSequence,
    n_threads: int,
    n_runs: int = 1,
    tell: Callable[[int], None] = lambda row: None,
) -> EnsembleResult:
    scheme = plan.scheme
    with contextlib.closing(Workers(n_threads)) as workers:
        local = plan.neighbours and LocalAnalysis(plan.neighbours, scheme.n_members, workers)
        cycle = Cycle(program, scheme, local, levels, seed, workers)
        cycle.run(tell)
    sequel = Sequel(scheme, program.shapes, program.backend, n_threads, child_seed(seed, 2))
    return summarise(cycle, n_runs, sequel)


def _pose(model: Model, data: Any, timing: Timing) -> tuple[Problem, Shapes, list[int]]:
    """Also returns the sizes of the blocks of the observation's noise."""
    check_model(model)
    owner = type(model).__name__
    if not defines(model, "observation"):
        raise ModelError(
            "The ensemble filter needs the mean and the noise of an observation, but "
            f"{owner} has only `log_observation`. "
            "Give it a method `observation` that returns a law."
        )
    problem = pose(model, data, timing)
    shapes = probe_problem(problem)
    sizes = block_sizes(shapes, model)
    return problem._replace(series=match_observations(model, shapes, problem.series)), shapes, sizes


def _choose_scheme(
    variant: str | None, n_members: Any, inflation: Any, localization: Any, rotate: bool
) -> Scheme:
    if variant is None:
        variant = "etkf" if localization is None else "letkf"
    check_choice("variant", variant, _DEFAULTS)
    if variant != "letkf" and localization is not None:
        raise InputError(f'Only the variant "letkf" takes a localization, not {variant!r}.')
    if variant == "letkf" and not (is_number(localization) and localization > 0):
        raise InputError(
            'The variant "letkf" needs a localization: a positive distance, about as far as '
            f"variables are correlated. It is {localization!r}."
        )
    if inflation is not None and not (is_number(inflation) and 1 <= inflation < math.inf):
        raise InputError(f"inflation must be a factor of at least 1, not {inflation!r}.")
    default, excess = _DEFAULTS[variant]
    n = default if n_members is None else check_count("n_members", n_members, least=2)
    return Scheme(
        variant,
        n,
        1 + excess / n if inflation is None else float(inflation),
        inflation is None,
        None if localization is None else float(localization),
        bool(rotate) and variant != "perturbed",
    )
