"""`fit`: check the options, run a method for as long as it may, and say how it ended."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from kacflow.arguments import check_count, check_positive
from kacflow.compiler.cuda.device import check_device
from kacflow.engine.devices import lacking
from kacflow.engine.driver import check_particles
from kacflow.engine.executors import Executor, check_executor
from kacflow.engine.parameters import Prior
from kacflow.errors import AccuracyError, ConvergenceWarning, InputError, KacflowError, muted, warn
from kacflow.filtering.checkpoint import Path
from kacflow.filtering.identity import describe_parameters
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Timing
from kacflow.fitting.gibbs import GibbsChains
from kacflow.fitting.learner import OnePass
from kacflow.fitting.likelihood import Likelihood
from kacflow.fitting.marginal import MarginalChains
from kacflow.fitting.maximum import Maximiser
from kacflow.fitting.origin import Origin
from kacflow.fitting.outcome import Method, Outcome, unfinished
from kacflow.fitting.result import FILTERS, Fit
from kacflow.fitting.setup import Choices, Setup, on_device, set_up
from kacflow.fitting.squared import Squared
from kacflow.fitting.unknowns import by_name
from kacflow.fitting.watch import OutOfTime, Watch
from kacflow.io import check_writable
from kacflow.laws.streams import Seed, child_seed, seed_sequence

METHODS: dict[str, Any] = {
    "ml": Maximiser,
    "pmmh": MarginalChains,
    "gibbs": GibbsChains,
    "smc2": Squared,
    "online": OnePass,
}
BAYESIAN = "pmmh", "gibbs", "smc2"
_OPTIONS = {name: inspect.signature(cls).parameters for name, cls in METHODS.items()}
_FINAL_MOVES = 5 * 10**8  # of the particles, for the log-likelihood at the estimate
_TOLERATED_FAULTS = 0.01  # of the runs; far in a proposal's tails, anything may overflow


def fit(
    model: Model | type[Model],
    data: Any,
    *,
    method: str = "ml",
    fixed: Mapping[str, Any] | Iterable[str] = (),
    free: Iterable[str] | None = None,
    start: Mapping[str, Any] | None = None,
    priors: Mapping[str, Prior] | None = None,
    likelihood: str = "auto",
    n_particles: int | None = None,
    n_starts: int | None = None,
    n_draws: int | None = None,
    n_chains: int | None = None,
    profile: bool = False,
    seconds: float = 600.0,
    checkpoint: Path | None = None,
    resume: Fit | Path | None = None,
    seed: Seed = None,
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    device: str = "cpu",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> Fit:
    """Estimate a model's parameters from data. Every method tunes itself, and goes on until it
    has converged. A fit that does so gives the same bits for a seed on any threads or workers.

    Parameters
    ----------
    model : Model or its class
        The search starts from its values, or from those that its `starting_values` gives.
    method : str
        "ml" for maximum likelihood; "pmmh", "gibbs" or "smc2" for the posterior, the last with
        the evidence; "online" for a single pass over a very long series.
    fixed : names, or dict of values
    free : names, optional
        By default, every finite float that is not declared with `fixed=True`.
    start : dict, optional
    priors : dict, optional
        A law or a log-density for each name, in place of the class's. Otherwise a prior is flat.
    likelihood : "auto", "kalman", "particle" or "ensemble"
    n_particles : int, optional
        Of each run of the filter. By default the noise of the likelihood decides it.
    n_starts : int, optional
    n_draws : int, optional
        How many independent draws the posterior's must be worth: 1,000, or 400 for "gibbs".
    n_chains : int, optional
    profile : bool
        Profile every parameter, and not only those that a normal interval would misdescribe.
        Exact likelihoods are always profiled.
    seconds : float
        The budget, after which it returns what it has.
    checkpoint : path, optional
        Where to save the fit every half minute, and when it ends for any reason.
    resume : Fit or path, optional
        Go on from an earlier fit of the same model and data.
    device : "cpu" or "cuda"
        For "ml" and "smc2" with a particle likelihood: a GPU runs each batch of filters at once.
    seed, n_threads, executor, backend, progress, **timing
        As for `particle_filter`. An executor runs the starts and the batches of filters.

    Warns
    -----
    ConvergenceWarning
        If it stopped short, at the end of its budget or by Ctrl-C. `converged` is then False.

    Examples
    --------
    >>> fit = kac.fit(kac.models.LocalLevel, kac.read_table("examples/nile.csv")["volume"])
    >>> round(fit.parameters["noise_sd"])
    123
    """
    options = _checked_options(method, n_starts, n_draws, n_chains, profile)
    if priors and method not in BAYESIAN:
        raise InputError(f"priors need a Bayesian method: {', '.join(BAYESIAN)}.")
    seconds = check_positive("seconds", seconds, finite=False)
    check_executor(executor)
    if checkpoint is not None:
        check_writable(checkpoint)
    size = None if n_particles is None else check_count("n_particles", n_particles, 2)
    choices = Choices(fixed, free, start, (priors or {}) if method in BAYESIAN else None)
    setup, root = set_up(model, data, timing, choices, likelihood, backend), seed_sequence(seed)
    if size is not None and device == "cpu" and executor is None:
        check_particles(size)
    if check_device(device) and method not in ("ml", "smc2"):
        raise lacking(f"the method {method}")
    setup = on_device(setup, device, executor)
    if method == "gibbs" and setup.likelihood == "kalman":  # no path is needed
        method, options = "pmmh", {"n_draws": 400} | options
    earlier = None if resume is None else _resumed(resume, setup, method)
    # A resumed fit must not meet the same random numbers again.
    path = () if earlier is None else (int(np.abs(earlier.estimate).sum().view(np.int64)),)
    with Watch(seconds, progress) as watch, np.errstate(all="ignore"):
        scorer = Likelihood(setup, watch, size, n_threads, executor)
        worker = METHODS[method](
            scorer, np.random.default_rng(child_seed(root, 0, *path)), earlier, **options
        )
        result = _work(worker, scorer, method, checkpoint, child_seed(root, 1))
    if not result.converged:
        warn(result.notes[0], ConvergenceWarning, stacklevel=2)
    return result


def _checked_options(
    method: str, n_starts: Any, n_draws: Any, n_chains: Any, profile: bool
) -> dict[str, Any]:
    if method not in tuple(METHODS):
        raise InputError(
            f"method must be ml, for maximum likelihood; one of {', '.join(BAYESIAN)}, for a "
            f"posterior; or online. It is {method!r}."
        )
    counts = (
        ("n_starts", n_starts, 1, 1000),
        ("n_draws", n_draws, 20, 10**6),
        ("n_chains", n_chains, 2, 1000),
    )
    options: dict[str, Any] = {
        given[0]: check_count(*given) for given in counts if given[1] is not None
    }
    options |= {"profile": True} if profile else {}
    for name in options.keys() - _OPTIONS[method]:
        raise InputError(f"{name} has no meaning for the method {method}.")
    return options


def _resumed(resume: Fit | Path, setup: Setup, method: str) -> Outcome:
    model, form = setup.unknowns.model, setup.unknowns.form
    earlier = resume if isinstance(resume, Fit) else Fit.load(resume, model)
    then, now = earlier.origin, Origin.of(setup)
    held = [describe_parameters(one) for one in (earlier.model, model)]
    changed = [
        name for name in held[1] if name not in form.names and held[0].get(name) != held[1][name]
    ]
    obstacles = {
        f"its method was {earlier.method}": earlier.method != method,
        f"its likelihood was {earlier.likelihood}": earlier.likelihood != setup.likelihood,
        f"it fitted {', '.join(earlier.form.names)}": earlier.form != form,
        f"it held {', '.join(changed)} at another value": bool(changed),
        "the data or its times differ": then.data != now.data,
        "the model's code has changed": then.source != now.source,
        "the priors differ": then.priors != now.priors,
    }
    for obstacle in (text for text, holds in obstacles.items() if holds):
        raise InputError(f"The earlier fit cannot be resumed, because {obstacle}.")
    return earlier.outcome


def _work(
    worker: Method, scorer: Likelihood, method: str, checkpoint: Path | None, seed: Seed
) -> Fit:
    watch, setup = scorer.watch, scorer.setup

    def so_far(ending: str) -> Fit:
        start = setup.unknowns.values(setup.unknowns.start())
        outcome = worker.outcome() or unfinished(start, "the search had not begun")
        return _assemble(scorer, method, outcome, ending)

    if checkpoint is not None:
        watch.save = lambda: so_far("It was still running").save(checkpoint)
    result = None
    try:
        try:
            worker.run()
            result = so_far("")
        except OutOfTime:
            result = so_far(f"Its budget of {watch.seconds:g} seconds ran out")
        watch.close()
        result = _evaluated(result, scorer, seed)
    except KeyboardInterrupt:
        result = result or so_far("It was interrupted")
        result = dataclasses.replace(result, was_interrupted=True)
    if checkpoint is not None:
        result.save(checkpoint)
    return result


def _assemble(scorer: Likelihood, method: str, outcome: Outcome, ending: str) -> Fit:
    setup, notes = scorer.setup, list(outcome.notes)
    if outcome.obstacle:
        outcome = dataclasses.replace(outcome, was_cut_short=bool(ending))
        advice = f" {ending}." if ending else ""
        notes.insert(0, f"The fit has not converged: {outcome.obstacle}.{advice}")
    if scorer.fault is not None and (outcome.obstacle or scorer.fault_share > _TOLERATED_FAULTS):
        failed, error = scorer.fault
        values = ", ".join(f"{name}={getattr(failed, name)}" for name in setup.unknowns.form.names)
        notes.append(
            f"The model failed in {scorer.fault_share:.0%} of its last runs, which counted as "
            f"impossible. Declare the parameters' ranges with kac.param. At {values}: {error}"
        )
    return Fit(
        model=setup.unknowns.model.replace(**by_name(setup.unknowns.form, outcome.estimate)),
        method=method,
        likelihood=setup.likelihood,
        log_likelihood=math.nan,
        log_likelihood_se=math.nan,
        notes=notes,
        form=setup.unknowns.form,
        outcome=outcome,
        setup=setup,
    )


@muted()
def _evaluated(result: Fit, scorer: Likelihood, seed: Seed) -> Fit:
    """With the log-likelihood at the estimate. A failure there must not lose the fit."""
    try:
        value, error = _log_likelihood(result, scorer, seed)
        return dataclasses.replace(result, log_likelihood=value, log_likelihood_se=error)
    except KacflowError as failure:
        obstacle = result.outcome.obstacle or "the filter fails at the estimate"
        notes = [*result.notes, f"At the estimate: {failure}"]
        notes = notes if result.outcome.obstacle else [f"The fit is in doubt: {obstacle}.", *notes]
        outcome = dataclasses.replace(result.outcome, obstacle=obstacle)
        return dataclasses.replace(result, outcome=outcome, notes=notes)


def _log_likelihood(result: Fit, scorer: Likelihood, seed: Seed) -> tuple[float, float]:
    setup = scorer.setup
    if not math.isnan(result.outcome.log_likelihood):
        return result.outcome.log_likelihood, 0.0
    options: dict[str, Any] = dict(setup.timing)
    if not scorer.is_exact:
        options |= {"seed": seed, "n_threads": scorer.n_threads, "backend": setup.backend}
        options["progress"] = scorer.watch.progress
    if setup.likelihood == "ensemble":
        options |= {"n_members": scorer.size or None, "n_runs": 8}
    if setup.likelihood == "particle":
        options["device"] = setup.device
        budget = _FINAL_MOVES if setup.backend == "compiled" else 2048 * setup.n_moves
        budget = max(budget // (1 if result.converged else 10), scorer.size * setup.n_moves)
        with contextlib.suppress(AccuracyError):
            run = FILTERS["particle"](result.model, setup.data, budget=budget, **options)
            return run.log_likelihood, run.log_likelihood_se
        options["n_particles"] = min(budget // setup.n_moves, 10**7)
    run = FILTERS[setup.likelihood](result.model, setup.data, **options)
    return run.log_likelihood, run.log_likelihood_se
