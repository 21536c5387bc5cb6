"""Many particle filters in the same launches of a GPU, which one small filter cannot fill."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from kacflow.arguments import check_count
from kacflow.compiler.cuda.device import open_device
from kacflow.compiler.cuda.primitives import MOST_MEMBERS
from kacflow.engine.cuda.driver import device_bytes, run_together
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.population import EXTINCT, FAULTY
from kacflow.engine.progress import progress_bar
from kacflow.filtering.estimates import as_levels
from kacflow.filtering.model import Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.particle_result import ParticleResult, summarise
from kacflow.filtering.problem import Problem
from kacflow.filtering.program import Program
from kacflow.filtering.runs import Run, extinction
from kacflow.laws.streams import Seed, seed_sequence

Job = tuple[str, Model, dict[str, Any]]  # a label, a model, and `particle_filter`'s arguments


class Filter(NamedTuple):
    problem: Problem
    program: Program
    settings: Settings
    n_particles: int
    seed: Seed


def _device_bytes(one: Filter) -> int:
    layout = one.program.layout
    sizes = device_bytes(one.n_particles, layout.n_fields, layout.n_columns, one.settings)
    return sum(sizes.values())


def batch_size(filters: Iterable[Filter]) -> int:
    """How many such filters fit in half of the GPU's memory."""
    each = max(map(_device_bytes, filters))
    return max(min(open_device().memory_size // 2 // each, MOST_MEMBERS), 1)


def run_batch(filters: Sequence[Filter], progress: bool | None = False) -> list[Run]:
    """Filters of one kernel and size, each with a program of its own. Any may end in a fault."""
    engines: list[Any] = [f.program.new_engine(f.n_particles, f.settings, f.seed) for f in filters]
    traces = [
        f.program.load(engine, f.problem.schedule, f.problem.series.values)
        for f, engine in zip(filters, engines, strict=True)
    ]
    n_rows = max(len(trace.ess) for trace in traces)
    with progress_bar(f"Filtering {len(filters):,} series", n_rows, progress) as advance:
        run_together(engines, advance)
    return [
        Run(f.problem, f.program, engine, engine.population.status, trace)
        for f, engine, trace in zip(filters, engines, traces, strict=True)
    ]


def raise_fault(run: Run) -> None:
    if run.status == FAULTY:
        assert isinstance(run.engine, Engine)
        raise run.program.fault(run.engine, _place(run))


def _place(run: Run) -> str:
    return run.problem.series.describe_row(run.program.row_of(run.engine))


def filter_together(
    jobs: Sequence[Job],
    naming: Callable[[str], contextlib.AbstractContextManager[None]],
    progress: bool | None,
) -> list[ParticleResult]:
    """What `particle_filter` gives for each job. `naming` puts a job's label in its messages."""
    kinds: dict[Any, list[tuple[int, Filter]]] = defaultdict(list)
    for i, (label, model, options) in enumerate(jobs):
        with naming(label):
            one = _filter_of(model, **options)
        kinds[one.program.kernel.owner, one.program.layout, one.n_particles].append((i, one))
    results = {}
    for alike in kinds.values():
        size = batch_size(one for _, one in alike)
        for first in range(0, len(alike), size):
            numbers, filters = zip(*alike[first : first + size], strict=True)
            runs = run_batch(filters, progress)
            for i in numbers:
                with naming(jobs[i][0]):
                    results[i] = _result(runs.pop(0))  # which frees its memory for the next batch
    return [results[i] for i in range(len(jobs))]


def _filter_of(
    model: Model,
    data: Any,
    n_particles: int,
    seed: Seed,
    quantiles: Sequence[float] = (),
    resampling: str = Settings.resampling,
    ess_threshold: float = Settings.ess_threshold,
    **others: Any,
) -> Filter:
    settings = Settings(resampling, ess_threshold, as_levels(quantiles))
    for name in "budget", "n_threads", "progress":  # of no use to a batch of a given size
        others.pop(name, None)
    task = {n: others.pop(n) for n in ("guided", "jitter", "backend", "device") if n in others}
    timing: Any = others
    size = check_count("n_particles", n_particles)
    return Filter(*prepare(model, data, timing, **task), settings, size, seed_sequence(seed))


def _result(run: Run) -> ParticleResult:
    raise_fault(run)
    if run.status == EXTINCT:
        raise extinction(_place(run), run.engine.n_particles)
    return summarise(run)
