"""Iterated filtering alone, with settings that the user chooses."""

import functools
import itertools
import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from kacflow.arguments import check_count, check_memory, is_number
from kacflow.compiler.threads import thread_count
from kacflow.engine.executors import Executor, run_jobs, threads_per_job
from kacflow.engine.parameters import check_names
from kacflow.engine.progress import progress_bar
from kacflow.errors import InputError, ModelError
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Timing
from kacflow.fitting.iterated import Cooling, can_wander, iterate
from kacflow.fitting.setup import Choices, on_device, set_up
from kacflow.fitting.unknowns import flattened
from kacflow.io.text import aligned, first_few
from kacflow.laws.streams import Seed, seed_sequence

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Iterations:
    """Where iterated filtering went from each start.

    Attributes
    ----------
    models : list of Model
        At the last swarm's mean.
    names : list of str
    values : ndarray
        By start, pass and name. Pass 0 is the start itself.
    log_likelihood : ndarray
        By start and pass, of the model whose parameters wander. Filter `models` for their own.
    """

    models: list[Model]
    names: list[str]
    values: np.ndarray
    log_likelihood: np.ndarray

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each start and pass."""
        import pandas as pd

        index = pd.MultiIndex.from_product(
            [range(n) for n in self.values.shape[:2]], names=["start", "pass"]
        )
        table = pd.DataFrame(self.values.reshape(len(index), -1), index, self.names)
        logs = np.pad(self.log_likelihood, ((0, 0), (1, 0)), constant_values=math.nan)
        return table.assign(log_likelihood=logs.ravel())

    def plot(self) -> "Figure":
        """The log-likelihood and the parameters against the pass, with a line for each start."""
        from kacflow.plots.iterations import plot_iterations

        return plot_iterations(self.names, self.values, self.log_likelihood)

    def __repr__(self) -> str:
        ends = np.column_stack([self.values[:, -1], self.log_likelihood[:, -1]])
        rows = [[str(start), *(f"{x:.5g}" for x in end)] for start, end in enumerate(ends)]
        heading, *lines = aligned([["start", *self.names, "log-likelihood"], *rows], indent="")
        owner, n_passes = type(self.models[0]).__name__, self.log_likelihood.shape[1]
        title = f"Iterated filtering of {owner}, at pass {n_passes:,}"
        return "\n  ".join([title, heading, *first_few(lines)])


def iterated_filtering(
    model: Model | type[Model],
    data: Any,
    *,
    walk_sd: float | Mapping[str, Any] = 0.02,
    cooling: float = 0.5,
    n_iterations: int = 50,
    n_particles: int = 2000,
    starts: Sequence[Mapping[str, Any]] | Mapping[str, Any] = ({},),
    fixed: Mapping[str, Any] | Iterable[str] = (),
    free: Iterable[str] | None = None,
    seed: Seed = None,
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    device: str = "cpu",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> Iterations:
    """IF2 with no tuning, refinement or error bars. `fit` has all three.

    Parameters
    ----------
    walk_sd : float, or dict by name
        The parameters' step from one row to the next in the first pass, on their logarithms or
        logits if they have bounds.
    cooling : float
        The share of that step that is left in the last pass.
    starts : dict, or sequence of dict

    The other arguments are those of `fit`.
    """
    starts = [starts] if isinstance(starts, Mapping) else starts
    setups = [
        set_up(model, data, timing, Choices(fixed, free, start), "particle", backend)
        for start in starts
    ]
    if not (setups and is_number(cooling) and 0 < cooling <= 1):
        raise InputError("There must be a start, and cooling must be above 0 and at most 1.")
    setup, unknowns = on_device(setups[0], device, executor), setups[0].unknowns
    if not can_wander(setup, unknowns.start()):
        raise ModelError(
            f"{type(unknowns.model).__name__} works something out from its free parameters in "
            "plain Python, so its particles cannot each have their own. Use `fit`."
        )
    form = unknowns.form
    named = walk_sd if isinstance(walk_sd, Mapping) else dict.fromkeys(form.names, walk_sd)
    check_names(type(unknowns.model), named)
    steps = {
        name: np.broadcast_to(named.get(name, math.nan), part.shape)
        for name, part in zip(form.names, form.parts, strict=True)
    }
    walks = flattened(form, steps) * math.sqrt(len(setup.problem.series.values))
    if not np.all((walks > 0) & (walks < math.inf)):
        raise InputError(f"walk_sd must be a positive number for each of {', '.join(form.names)}.")
    counts = check_count("n_iterations", n_iterations), check_count("n_particles", n_particles)
    check_memory(24 * len(setups) * counts[0] * (unknowns.size + 1), f"{counts[0]:,} iterations")
    inner = threads_per_job(len(setups), n_threads, executor)
    schedule = Cooling(walks, cooling * walks, *counts)
    seeds = np.random.default_rng(seed_sequence(seed)).integers(2**53, size=len(setups))
    jobs = [(one.unknowns.start(), own) for one, own in zip(setups, seeds, strict=True)]
    outer = thread_count(n_threads) if inner == 1 and backend == "compiled" else 1
    n_passes = schedule.n_iterations * (1 if device == "cuda" else len(jobs))
    with progress_bar("Iterated filtering", n_passes, progress) as advance:
        passes, lock = itertools.count(), threading.Lock()

        def tell(_: int = 0) -> None:
            with lock:
                advance(next(passes))

        if device == "cuda":
            from kacflow.fitting.on_gpu import iterate_together

            traces = np.array(iterate_together(setup, schedule, tell, jobs))
        else:
            here = tell if executor is None else None
            work = functools.partial(iterate, setup, schedule, inner, here)
            traces = np.array(run_jobs(work, jobs, outer, executor))
    models = [unknowns.model_at(trace[-1, :-1]) for trace in traces]
    return Iterations(models, unknowns.labels, unknowns.values(traces[..., :-1]), traces[:, 1:, -1])
