"""Smoothed sums over a whole series, with an error bar from independent runs."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from kacflow.arguments import check_count
from kacflow.engine.driver import Settings, check_particles
from kacflow.engine.executors import Executor, Rebuilt, run_jobs, threads_per_job
from kacflow.filtering.estimates import to_frame
from kacflow.filtering.model import Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Timing
from kacflow.filtering.reading import own_steps
from kacflow.filtering.runs import pilot_size, run_filter, warn_of_collapse
from kacflow.filtering.series import Series
from kacflow.laws.streams import Seed, child_seed, seed_sequence

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Sums:
    """Expected sums of a model's `additive`.

    Attributes
    ----------
    mean, mean_se : float or ndarray
        Over the whole series, given all of it, in the order of `names`.
    running : ndarray
        By row: the sum up to that row, given the data up to it.
    method : str
        "backward"; or "genealogy" without a transition density, whose variance grows faster.
    """

    names: tuple[str, ...]
    mean: Any
    mean_se: Any
    running: np.ndarray
    method: str
    n_particles: int
    series: Series

    def columns(self) -> dict[str, np.ndarray]:
        """The running sums, by row."""
        return dict(zip(self.names, self.running.reshape(len(self.running), -1).T, strict=True))

    def to_pandas(self) -> "pd.DataFrame":
        """`columns` as a table, with the rows' labels."""
        return to_frame(self.columns(), self.series.index, self.series.index_name)

    def plot(self) -> "Figure":
        """The running sums through time."""
        from kacflow.plots.series import Track, plot_tracks

        tracks, series = [Track(*pair) for pair in self.columns().items()], self.series
        return plot_tracks(series.index, series.index_name, tracks, {}, line_label="sum so far")

    def __repr__(self) -> str:
        rows = zip(self.names, np.ravel(self.mean), np.ravel(self.mean_se), strict=True)
        lines = [f"{name} = {mean:.6g} ± {error:.2g}" for name, mean, error in rows]
        return "\n  ".join(
            [f"Smoothed sums over {len(self.running):,} rows ({self.method})", *lines]
        )


def smooth_sums(
    model: Model,
    data: Any,
    *,
    n_particles: int | None = None,
    n_runs: int = 10,
    seed: Seed = None,
    guided: bool = True,
    budget: float | None = None,
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> Sums:
    """Estimate the sum of `model.additive(x_prev, x, y)` over the rows, given all the data.

    One forward pass does it, in memory O(N), with a variance and a bias of order T / N. The first
    row has a term only when `t0` gives it an `x_prev`. The estimate is the mean of `n_runs` runs
    of `n_particles` each, which an `executor` can run; the other options are those of
    `particle_filter`.
    """
    settings, root = (
        Settings(n_threads=threads_per_job(1, n_threads, executor)),
        seed_sequence(seed),
    )
    n_runs = check_count("n_runs", n_runs, least=2)
    n_particles = None if n_particles is None else check_particles(n_particles)
    posed = Rebuilt(lambda: prepare(model, data, timing, guided=guided, sums=True, backend=backend))
    problem, program = posed()
    n = (
        pilot_size(problem, program, settings, root, budget, progress)[0]
        if n_particles is None
        else n_particles
    )
    form, totals = program.shapes.additive, []
    assert form is not None
    running, collapsed = np.zeros((len(problem.series.values), form.size)), np.empty(0, int)
    shown = progress if executor is None else False

    def run_once(i: int) -> tuple[np.ndarray, np.ndarray]:
        run = run_filter(*posed(), settings, n, child_seed(root, 0, i), None, shown)
        sums = own_steps(run.program, run.trace.mean)[:, run.program.layout.sums]
        return sums, run.collapsed_rows()

    for sums, rows in run_jobs(run_once, range(n_runs), 1, executor):
        running += sums / n_runs
        totals.append(sums[-1])
        collapsed = np.union1d(collapsed, rows)
    error = np.std(totals, axis=0, ddof=1) / math.sqrt(n_runs)
    if len(collapsed):
        error[:] = math.inf
        warn_of_collapse(problem.series.describe_rows(collapsed), int(n))
    if form.is_number:
        running, error = running[:, 0], error[0]
    mixes = program.shapes.has_density and not problem.schedule.has_substeps
    method = "backward" if mixes else "genealogy"
    return Sums(
        tuple(form.labels("sum")), running[-1], error, running, method, int(n), problem.series
    )
