"""Many series in one call."""

import contextlib
import functools
import hashlib
import inspect
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from kacflow.compiler.threads import thread_count
from kacflow.engine.executors import Executor, run_jobs, threads_per_job
from kacflow.errors import AccuracyError, ExtinctionError, InputError, KacflowError
from kacflow.filtering.estimates import observed_columns
from kacflow.filtering.model import Model
from kacflow.filtering.particle import particle_filter
from kacflow.filtering.series import SERIES_KEY, Series, format_label, is_pandas
from kacflow.laws.streams import Seed, child_seed, seed_sequence

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Result = TypeVar("Result")
_TRIED = 2  # series, of which the first may have to compile
_WORTH_THREADS = 1.5e-3  # seconds; a shorter run is mostly Python, which threads only slow down


class ManyResults(dict[Hashable, Result]):
    """Each series' result under its key, in the order of first appearance.

    Attributes
    ----------
    failures : dict
        With `keep_going`, the error of each series that has no result.
    """

    by = "series"
    failures: dict[Hashable, KacflowError]

    @property
    def log_likelihood(self) -> float:
        """Of all the series, which are taken as independent."""
        return float(sum(result.log_likelihood for result in self.values()))  # type: ignore[attr-defined]

    @property
    def log_likelihood_se(self) -> float:
        """The Monte Carlo error of the total."""
        return float(np.hypot.reduce([0, *(result.log_likelihood_se for result in self.values())]))  # type: ignore[attr-defined]

    def to_pandas(self) -> "pd.DataFrame":
        """One table, with the key as the outer level of its index."""
        import pandas as pd

        return pd.concat({key: result.to_pandas() for key, result in self.items()}, names=[self.by])  # type: ignore[attr-defined]

    def plot(self) -> "Figure":
        """The first quantity of each filter or smoother, in a grid; the first sixteen."""
        from kacflow.plots.panels import Panel, plot_panels
        from kacflow.plots.series import Track

        runs: dict[Hashable, Any] = dict(self)
        panels = []
        for key, run in runs.items():
            if not hasattr(run, "problem"):
                raise InputError("Only filters and smoothers share a picture. Plot each result.")
            one, observed = run[run.names[0]], observed_columns(run.problem.series)
            track = Track(one.names[0], one.mean, *one.band())
            panels.append(Panel(f"{self.by} {format_label(key)}", run.index, track, observed))
        return plot_panels(panels, run.index_name)

    def __repr__(self) -> str:
        keys = ", ".join(map(format_label, list(self)[:8])) + ", ..." * (len(self) > 8)
        failed = f"; {len(self.failures):,} more failed" * bool(self.failures)
        return f"Results for {len(self):,} series: {keys}{failed}"


def by_series(
    function: Callable[..., Result],
    model: Model | Mapping[Any, Model],
    data: Any,
    by: Any = None,
    *,
    keep_going: bool = False,
    seed: Seed = None,
    n_threads: int | None = None,
    executor: Executor = None,
    **options: Any,
) -> ManyResults[Result]:
    """Run a filter or a smoother on each of many series, which may differ in length.

    Each series gets a seed of its own from `seed` and its key, so its result depends neither on the
    other series nor on the threads or workers that run it.

    Parameters
    ----------
    function : `particle_filter`, `kalman_filter`, `smooth`, ...
    model : Model, or dict of them by key
    data : table, or dict of series by key
    by : the name of a column, or an array with each row's key
        Not needed for a dict of series.
    keep_going : bool
        Put a series whose data has no answer in the result's `failures`, and go on. A mistake in
        the model is still raised, and so is the first error if no series has an answer.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Runs each series as a job, on one thread unless `n_threads` is given.
    **options
        For `function`. `times` and `covariates` that have one entry a row are split like the
        data. Any option may be a dict with a value for each key. With `device="cuda"` and
        `n_particles`, particle filters all run at once.

    Examples
    --------
    >>> runs = kac.by_series(kac.particle_filter, kac.models.AR1(), {"a": [1, 2], "b": [0]}, seed=1)
    >>> len(runs["a"].mean)
    2
    """
    jobs = _split(data, by, options)
    n_workers, root = thread_count(n_threads), seed_sequence(seed)
    arguments = set(inspect.signature(function).parameters)
    n_inner = threads_per_job(len(jobs), n_threads, executor)
    across = executor is not None or n_inner < n_workers

    def job(key: Hashable) -> tuple[str, Model, dict[str, Any]]:
        label = format_label(key)
        own = {
            name: value[key] if isinstance(value, Mapping) and key in value else value
            for name, value in jobs[key].items()
        }
        if isinstance(model, Mapping) and key not in model:
            raise InputError(f"There is no model for series {label}.")
        digest = int.from_bytes(hashlib.sha256(label.encode()).digest()[:16])
        extra = {"seed": child_seed(root, digest), "n_threads": n_inner}
        extra |= {"progress": False} if across else {}
        own |= {name: value for name, value in extra.items() if name in arguments}
        return label, model[key] if isinstance(model, Mapping) else model, own

    every = [job(key) for key in jobs]
    found: list[Any] = []
    passed_over = (InputError, AccuracyError, ExtinctionError) if keep_going else ()
    if function is particle_filter and executor is None and all(map(_can_share_gpu, every)):
        from kacflow.filtering.batches import filter_together

        # After a failure, the series go one by one, so that it is clear which have an answer.
        with contextlib.suppress(*passed_over):
            apart = [(label, own_model, dict(own)) for label, own_model, own in every]
            found = filter_together(apart, _naming, options.get("progress"))
    if not found:
        run = functools.partial(_run_series, function, passed_over)
        found, n_outer = [], n_workers // n_inner
        if executor is None and n_threads is None and len(every) >= 8 * _TRIED * n_outer:
            found, seconds = map(
                list, zip(*(_timed(run, job) for job in every[:_TRIED]), strict=True)
            )
            n_outer = n_outer if min(seconds) > _WORTH_THREADS else 1
        found += run_jobs(run, every[len(found) :], n_outer, executor)
    results: ManyResults[Any] = ManyResults(zip(jobs, found, strict=True))
    failed = [key for key, result in results.items() if isinstance(result, KacflowError)]
    results.failures = {key: results.pop(key) for key in failed}
    if not results:
        raise found[0]
    results.by = by if isinstance(by, str) else ManyResults.by
    return results


def _timed(run: Callable[[Any], Result], job: Any) -> tuple[Result, float]:
    began = time.thread_time()
    return run(job), time.thread_time() - began


def _can_share_gpu(job: tuple[str, Model, dict[str, Any]]) -> bool:
    """Pilot runs give each series a size of its own, so those go to the GPU one by one."""
    return job[2].get("device") == "cuda" and job[2].get("n_particles") is not None


def _run_series(
    function: Callable[..., Result],
    passed_over: tuple[type[KacflowError], ...],
    job: tuple[str, Model, dict[str, Any]],
) -> Result | KacflowError:
    label, model, options = job
    try:
        with _naming(label):
            return function(model, options.pop("data"), **options)
    except passed_over as error:
        return error.with_traceback(None)  # which would keep the run's arrays alive


@contextlib.contextmanager
def _naming(label: str) -> Iterator[None]:
    token = SERIES_KEY.set(label)
    try:
        yield
    except KacflowError as error:
        if f"of series {label}" not in str(error):
            error.args = (f"In series {label}: {error}",)
        raise
    finally:
        SERIES_KEY.reset(token)


def _split(data: Any, by: Any, options: dict[str, Any]) -> dict[Hashable, dict[str, Any]]:
    """Each series' data and options."""
    if by is None:
        if not (isinstance(data, Mapping) and data):
            raise InputError("Give a dict of series, or say `by` what the rows are grouped.")
        return {key: options | {"data": series} for key, series in data.items()}
    if isinstance(by, str):
        if not (is_pandas(data, "DataFrame") or isinstance(data, Mapping)) or by not in data:
            raise InputError(f"The data has no column {by!r}.")
        others = [name for name in data if name != by]
        by, data = (
            data[by],
            {n: data[n] for n in others} if isinstance(data, Mapping) else data[others],
        )
    keys = np.asarray(by, object).tolist()
    if not keys or len(keys) != _length(data):
        raise InputError(f"There are {_length(data):,} rows and {len(keys):,} keys.")
    rows: dict[Hashable, list[int]] = {}
    for row, key in enumerate(keys):
        if key is None or str(key) in ("nan", "<NA>", "NaT", ""):
            place = data.describe_row(row) if isinstance(data, Series) else f"row {row}"
            raise InputError(f"The series' key is missing at {place}.")
        rows.setdefault(key, []).append(row)
    by_row = {"data": data, "times": options.get("times")}
    if options.get("covariate_times") is None:
        by_row["covariates"] = options.get("covariates")
    by_row = {name: value for name, value in by_row.items() if not _names_columns(value, rows)}
    for name, value in by_row.items():
        if _length(value) != len(keys):
            raise InputError(f"There are {len(keys):,} rows, but {name} has {_length(value):,}.")
    return {
        key: options | {name: _take(value, np.array(own)) for name, value in by_row.items()}
        for key, own in rows.items()
    }


def _names_columns(value: Any, keys: Mapping[Any, Any]) -> bool:
    """Whether an option is anything but a value for each row."""
    if isinstance(value, Mapping):
        return value.keys() == keys.keys()
    is_names = type(value) in (list, tuple) and len(value) < sum(map(len, keys.values()))
    return (
        value is None
        or isinstance(value, str)
        or (is_names and all(isinstance(v, str) for v in value))
    )


def _length(table: Any) -> int:
    if isinstance(table, Mapping):
        return min(map(len, table.values()), default=0)
    return len(table.values if isinstance(table, Series) else table)


def _take(table: Any, rows: np.ndarray) -> Any:
    if isinstance(table, Mapping):
        return {name: _take(column, rows) for name, column in table.items()}
    if isinstance(table, Series):
        return table.take(rows)
    if is_pandas(table, "DataFrame", "Series"):
        return table.iloc[rows]
    return table[rows] if hasattr(table, "dtype") else [table[row] for row in rows]
