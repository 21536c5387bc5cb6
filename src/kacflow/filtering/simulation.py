"""Draw states and observations from a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from kacflow.arguments import check_count, check_memory
from kacflow.compiler.forms import Form
from kacflow.engine.driver import Settings
from kacflow.errors import InputError, ModelError
from kacflow.filtering.estimates import to_frame
from kacflow.filtering.kalman.model import pin_diffuse_start
from kacflow.filtering.layout import Task
from kacflow.filtering.model import Model, check_model, defines, is_internal
from kacflow.filtering.problem import Timing, lay_out
from kacflow.filtering.program import Program
from kacflow.filtering.shapes import as_states, probe_problem
from kacflow.laws.streams import Seed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Paths drawn from a model.

    Attributes
    ----------
    states, observations : ndarray
        By row, then by name unless they are single numbers; with `n_paths`, by path first.
        Integers if all their parts are.
    names, observation_names : tuple of str
    index : array or None
        The times, if any were given.
    """

    states: np.ndarray
    observations: np.ndarray
    names: tuple[str, ...]
    observation_names: tuple[str, ...]
    index: Any
    index_name: str | None
    n_paths: int | None
    _internal: tuple[str, ...] = ()

    def _by_name(self, array: np.ndarray, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        columns = zip(names, array.reshape(-1, len(names)).T, strict=True)
        return {name: column for name, column in columns if name not in self._internal}

    def columns(self) -> dict[str, np.ndarray]:
        """The states and observations by name, path after path."""
        table = self._by_name(self.states, self.names)
        for name, column in self._by_name(self.observations, self.observation_names).items():
            table[f"observed_{name}" if name in table else name] = column
        if self.n_paths is None:
            return table
        return {"path": np.repeat(np.arange(self.n_paths), self.states.shape[1])} | table

    def row_labels(self) -> np.ndarray:
        """The time, or else the number, of each row of `columns`."""
        n_rows = self.states.shape[self.n_paths is not None]
        return np.tile(np.arange(n_rows) if self.index is None else self.index, self.n_paths or 1)

    def to_pandas(self) -> "pd.DataFrame":
        """`columns` as a table, with the rows' labels."""
        return to_frame(self.columns(), self.row_labels(), self.index_name)

    def plot(self) -> "Figure":
        """The states and observations of the first path."""
        from kacflow.plots.series import Track, plot_tracks

        first = slice(None) if self.n_paths is None else 0
        states = self._by_name(self.states[first], self.names)
        observed = self._by_name(self.observations[first], self.observation_names)
        tracks = [Track(name, column) for name, column in states.items()]
        return plot_tracks(self.index, self.index_name, tracks, observed, line_label="state")

    def __repr__(self) -> str:
        paths = "" if self.n_paths is None else f"{self.n_paths:,} paths of "
        rows = self.states.shape[self.n_paths is not None]
        names, observed = (
            ", ".join(n[:6]) + ", ..." * (len(n) > 6) for n in (self.names, self.observation_names)
        )
        return f"Simulation of {paths}{rows:,} rows: states {names}; observations {observed}"


def simulate(
    model: Model,
    n_steps: int | None = None,
    *,
    n_paths: int | None = None,
    seed: Seed = None,
    n_threads: int | None = None,
    backend: str = "compiled",
    progress: bool | None = None,
    **timing: Unpack[Timing],
) -> Simulation:
    """Draw a path of the model, or `n_paths` independent ones.

    Give `n_steps`, the number of rows, or their `times`. The other options are those of
    `particle_filter`.

    Examples
    --------
    >>> kac.simulate(kac.models.AR1(), 100, seed=1).observations.shape
    (100,)
    """
    check_model(model)
    model = pin_diffuse_start(model)
    if not defines(model, "observation"):
        raise ModelError(
            f"{type(model).__name__} has only `log_observation`, so it cannot simulate data. "
            "Give it a method `observation` that returns a law."
        )
    if n_steps is None and timing.get("times") is None:
        raise InputError("Give the number of steps to simulate, or their times.")
    n_rows = np.size(timing["times"]) if n_steps is None else check_count("n_steps", n_steps)
    n = 1 if n_paths is None else check_count("n_paths", n_paths)
    what = f"Simulating {n_rows:,} rows" + f" of {n:,} paths" * (n > 1)
    check_memory(n_rows * (200 + 40 * n), what)
    problem = lay_out(model, np.zeros(n_rows), timing)
    task = Task(weighs=False, simulates=True, alone=n == 1)
    program = Program(model, probe_problem(problem), problem.covariate_form, 1, task, backend)
    settings = Settings(ess_threshold=0.0, keeps_history=True, n_threads=n_threads)
    engine = program.new_engine(n, settings, seed)
    _, trace = program.run(engine, problem.schedule, problem.series, progress, "Simulating")

    def paths(columns: range, form: Form) -> np.ndarray:
        values = as_states(trace.history[:, columns].transpose(2, 0, 1), form)
        return values[0] if n_paths is None else values

    state, observation = program.shapes.state, program.shapes.observation
    assert observation is not None
    return Simulation(
        paths(program.layout.state, state),
        paths(program.layout.simulated, observation),
        tuple(state.labels("x")),
        tuple(observation.labels("y")),
        problem.series.index,
        problem.series.index_name,
        n_paths,
        tuple(name for name in state.labels("x") if is_internal(model, name)),
    )
