"""The mode of the noises' posterior, which solves a problem of optimal control."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from kacflow.arguments import check_count
from kacflow.engine.driver import check_particles
from kacflow.errors import CollapseWarning, ModelError
from kacflow.filtering.estimates import observed_columns, to_frame
from kacflow.filtering.model import asks
from kacflow.filtering.noises.model import NoiseDriven
from kacflow.filtering.noises.newton import minimise
from kacflow.filtering.noises.posterior import carry_noises
from kacflow.filtering.noises.stages import Stages
from kacflow.filtering.particle import prepare
from kacflow.filtering.problem import Timing
from kacflow.filtering.series import Series
from kacflow.filtering.smoothing.smooth import smooth
from kacflow.laws.streams import Seed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_STARTS = 32  # paths from the posterior, of which the cheapest is improved


@dataclass(frozen=True, repr=False, eq=False)
class Control:
    """The most probable initial state and noises, and the path that they make.

    Attributes
    ----------
    cost : float
        Minus the log-density of the initial state, the noises and the data, constants included.
    path, controls : ndarray
        The state at each row, and the noise that led to it (NaN where none did). By row, then by
        name unless they are single numbers.
    names, control_names : tuple of str
    n_iterations : int
    """

    cost: float
    path: np.ndarray
    controls: np.ndarray
    names: tuple[str, ...]
    control_names: tuple[str, ...]
    n_iterations: int
    data: Series

    @property
    def index(self) -> Any:
        """The rows' labels. `t0` and the ends of substeps have rows of their own."""
        return self.data.index

    def columns(self) -> dict[str, np.ndarray]:
        """The path and the controls, by name."""
        table = np.column_stack([self.path, self.controls])
        return dict(zip(self.names + self.control_names, table.T, strict=True))

    def to_pandas(self) -> "pd.DataFrame":
        """`columns` as a table, with the rows' labels."""
        return to_frame(self.columns(), self.index, self.data.index_name)

    def plot(self) -> "Figure":
        """The data, the path and the controls."""
        from kacflow.plots.series import Track, plot_tracks

        tracks = [Track(name, column) for name, column in self.columns().items()]
        observed = observed_columns(self.data)
        return plot_tracks(self.index, self.data.index_name, tracks, observed, line_label="mode")

    def __repr__(self) -> str:
        return (
            f"Optimal control of {len(self.path):,} rows: cost {self.cost:.6f} "
            f"after {self.n_iterations} iterations"
        )


def optimal_control(
    model: NoiseDriven,
    data: Any,
    *,
    n_particles: int = 2000,
    max_iterations: int = 200,
    seed: Seed = None,
    n_threads: int | None = None,
    backend: str = "compiled",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> Control:
    """Find the initial state and the noises that explain the data at the least cost.

    Minimises -log p(x_0) - sum log p(w_n) - sum log p(y_n | x_n), subject to
    x_n = F(x_{n-1}, w_n). Newton's method starts from a path that `n_particles` draw from the
    posterior, and ends at a local minimum; where there may be several, compare seeds by their
    `cost`. States and noises must be continuous, and the model smooth. An iteration takes time
    O(T). The other options are those of `particle_filter`.

    Raises
    ------
    AccuracyError
        If the search ends anywhere but at a smooth minimum.

    Examples
    --------
    With the example of `NoiseDriven`:

    >>> kac.optimal_control(Steered(), [1, -0.5, 2], seed=1).controls.round(6)
    array([      nan, -0.124138,  0.972414])
    """
    max_iterations = check_count("max_iterations", max_iterations)
    carrier, series, timing = carry_noises(model, data, timing)
    if asks(model, "initial", "rng"):
        raise ModelError(
            f"A mode needs the density of {type(model).__name__}.initial: return a law, and do "
            "not ask for `rng`."
        )
    stages = Stages(*prepare(carrier, series, timing, backend=backend))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CollapseWarning)  # one good line is enough for a start
        paths = smooth(
            carrier,
            series,
            method="genealogy",
            n_particles=check_particles(n_particles),
            n_paths=_STARTS,
            seed=seed,
            n_threads=n_threads,
            backend=backend,
            progress=progress,
            **timing,
        ).paths
    state, noise = stages.program.shapes.state.parts
    names, d = (tuple(state.labels("x")), tuple(noise.labels("w"))), state.size
    _check_continuous(stages, paths)
    starts = paths.transpose(1, 0, 2).copy()
    starts[1:, :, :d] = starts[:-1, :, :d]
    costs = stages.at(np.arange(stages.n_rows), starts)[:, :, -1].sum(axis=0)
    points, outcomes, n_iterations = minimise(
        stages, starts[:, costs.argmin()], _scales(paths), max_iterations
    )
    path, controls = outcomes[:, :d], points[:, d:].copy()
    controls[stages.problem.schedule.n_moves == 0] = np.nan
    return Control(
        float(outcomes[:, -1].sum()),
        path[:, 0] if state.is_number else path,
        controls[:, 0] if noise.is_number else controls,
        *names,
        n_iterations,
        stages.problem.series,
    )


def _check_continuous(stages: Stages, paths: np.ndarray) -> None:
    form = stages.program.shapes.state
    kinds = [leaf.cls for leaf in form.leaves() for _ in range(leaf.size)]
    for name, kind, values in zip(form.labels("x"), kinds, paths.T, strict=True):
        if kind is not float and np.all(values % 1 == 0):
            raise ModelError(
                f"A mode needs continuous states and noises, but {name} is an integer."
            )


def _scales(paths: np.ndarray) -> np.ndarray:
    """How much each coordinate typically changes, from row to row or else from path to path."""
    scales = np.abs(paths[:, -1] - paths[:, -1].mean(axis=0)).mean(axis=0)
    if paths.shape[1] > 1:
        changes = np.median(np.abs(np.diff(paths, axis=1)), axis=(0, 1))
        scales = np.where(changes > 0, changes, scales)
    size = np.abs(paths).mean(axis=(0, 1))
    # Below this, a difference would be lost in rounding.
    usable = scales > 1e-9 * size
    return np.where(usable, scales, np.where(size > 0, 1e-2 * size, 1.0))
