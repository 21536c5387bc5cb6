"""What annealing returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kacflow.filtering.program import show

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

STOPS = {
    "steps": "",
    "seconds": "",
    "target": " It stopped at the target.",
    "interrupt": " It was interrupted.",
}


class Trace(NamedTuple):
    """A run at some of its steps, from step 0.

    The arrays are `step`, `temperature`, `energy`, `best_energy` and `acceptance`, which is of
    the steps since the last row.
    """

    step: np.ndarray
    temperature: np.ndarray
    energy: np.ndarray
    best_energy: np.ndarray
    acceptance: np.ndarray

    @classmethod
    def of(cls, records: np.ndarray) -> "Trace":
        """From rows that end in the number of moves accepted so far."""
        step, temperature, energy, best, accepted = records.reshape(-1, 5).T
        with np.errstate(invalid="ignore", divide="ignore"):
            rate = np.diff(accepted, prepend=0) / np.diff(step, prepend=0)
        return cls(step.astype(np.int64), temperature, energy, best, rate)

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each recorded step."""
        import pandas as pd

        return pd.DataFrame(self._asdict()).set_index("step")

    def plot(self) -> "Figure":
        """Energy, temperature and acceptance against the step."""
        from kacflow.plots.annealing import plot_annealing

        return plot_annealing(**self._asdict())


@dataclass(frozen=True, eq=False, repr=False)
class Annealing:
    """The best state found, and how the search went.

    Attributes
    ----------
    state, energy
        The best of all the states that any restart or particle visited.
    energies : ndarray
        The best energy of each restart. If few are near `energy`, run for longer.
    last_states : ndarray or list
        Where each restart, or each of its particles, ended.
    trace : Trace
        Of the best restart. For a population, its `energy` is the mean.
    n_steps : int
        Taken by the best restart, or by each of its particles.
    stopped : "steps", "seconds", "target" or "interrupt"
    schedule : Schedule
        With the temperatures that were calibrated, if none was given.
    log_normalizer, log_normalizer_se : float or None
        From populations that reached their last level:
        log(Z at the last positive temperature / Z at the initial one).
    """

    state: Any
    energy: float
    energies: np.ndarray
    last_states: Any = field(repr=False)
    trace: Trace
    n_steps: int
    stopped: str
    schedule: Any
    log_normalizer: float | None = None
    log_normalizer_se: float | None = None

    def __repr__(self) -> str:
        n = len(self.energies)
        n_best = np.count_nonzero(np.isclose(self.energies, self.energy, rtol=1e-9, atol=0))
        restarts = f", reached by {n_best:,} of {n:,} restarts" * (n > 1)
        return (
            f"Energy {self.energy:.10g} in {self.n_steps:,} steps{restarts}.{STOPS[self.stopped]}\n"
            f"State: {show(self.state)}"
        )

    def to_pandas(self) -> "pd.DataFrame":
        """The trace."""
        return self.trace.to_pandas()

    def plot(self) -> "Figure":
        """The trace."""
        return self.trace.plot()
