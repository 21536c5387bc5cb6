"""The answer of a stochastic approximation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.compiler.forms import Form
from kacflow.io.text import first_few

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def with_interval(estimate: float, low: float, high: float) -> str:
    """With enough digits to tell the three apart."""
    digits = 6
    if np.isfinite([low, high]).all() and high > low:
        digits = int(np.clip(np.log10(max(abs(low), abs(high)) / (high - low)) + 3.5, 6, 15))
    return f"{estimate:.{digits}g}  [{low:.{digits}g}, {high:.{digits}g}]"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RootResult:
    """A root or an extremum. Each point has the shape of the start.

    Attributes
    ----------
    estimate, se : float or ndarray
        The best guess and its standard error, which is infinite if the steps have not settled.
    low, high : float or ndarray
        The confidence interval of each coordinate.
    average, last : float or ndarray
        The plain Polyak-Ruppert average of the iterates, and the latest of them.
    converged : bool
        Whether the steps have settled, so that the interval means something.
    n_steps, n_evaluations : int
        Steps of the recursion, and calls of the function, those for probes included.
    trace_steps, trace : ndarray
        Some steps' numbers, and their iterates: every one at first, and then ever fewer.
    """

    method: str
    estimate: Any
    se: Any
    low: Any
    high: Any
    confidence: float | None
    average: Any
    last: Any
    converged: bool
    n_steps: int
    n_evaluations: int
    trace_steps: np.ndarray
    trace: np.ndarray

    @property
    def names(self) -> list[str]:
        return Form(float, np.shape(self.estimate)).labels("x")

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each coordinate."""
        import pandas as pd

        names = "estimate", "se", "low", "high", "average", "last"
        return pd.DataFrame({n: np.ravel(getattr(self, n)) for n in names}, index=self.names)

    def plot(self) -> "Figure":
        """The path of the first few coordinates, with their intervals."""
        from kacflow.plots.approximation import plot_iterates

        answers = map(np.ravel, (self.estimate, self.low, self.high))
        paths = self.trace.reshape(len(self.trace), -1).T
        return plot_iterates(self.trace_steps, self.names, paths, *answers)

    def __repr__(self) -> str:
        rows = zip(self.names, *map(np.ravel, (self.estimate, self.low, self.high)), strict=True)
        lines = [f"{name}: {with_interval(*numbers)}" for name, *numbers in rows]
        state = "no intervals" if self.confidence is None else "not settled"
        state = (
            f"{100 * self.confidence:g}% intervals" if self.confidence and self.converged else state
        )
        counts = f"{self.n_steps:,} steps, {self.n_evaluations:,} evaluations"
        return "\n  ".join([f"Robbins-Monro ({self.method}): {counts}; {state}", *first_few(lines)])
