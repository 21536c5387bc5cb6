"""What the ensemble filter returns."""

import contextlib
import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kacflow.engine.progress import progress_bar
from kacflow.errors import DivergenceWarning, ModelError, warn
from kacflow.filtering.checks import Predictions
from kacflow.filtering.ensemble.cycle import Cycle, Scheme
from kacflow.filtering.ensemble.divergence import diverged_rows
from kacflow.filtering.ensemble.members import EnsembleProgram
from kacflow.filtering.ensemble.noise import Noise, block_sizes
from kacflow.filtering.ensemble.workers import Workers
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.forecasting import Ahead
from kacflow.filtering.problem import Problem
from kacflow.filtering.results import FilterResult
from kacflow.filtering.shapes import Shapes
from kacflow.laws.continuous import wrap_angle


class Sequel(NamedTuple):
    """What a forecast needs, beside the members."""

    scheme: Scheme
    shapes: Shapes
    backend: str
    n_threads: int
    seed: np.random.SeedSequence


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EnsembleResult(FilterResult):
    """A `FilterResult` from an ensemble Kalman filter. It is an approximation.

    `sd` is the members' spread, after inflation. `log_likelihood` scores each row under the normal
    law with the mean and covariance that the members predict. Both tend to the exact answers for
    a linear Gaussian model, as the members grow many and the inflation nears 1; for other models,
    more members do not remove the bias.

    One ensemble cannot measure its own Monte Carlo error, so `log_likelihood_se` is NaN and
    `mean_se` is None unless `n_runs` is more than 1. Then they are the standard deviations among
    the runs, which leave out any bias. After a divergence they are infinite.

    Attributes
    ----------
    variant : "perturbed", "etkf" or "letkf"
    n_members, n_runs : int
    inflation : float
    localization : float or None
    observations : Estimates
        The mean and standard deviation of each row's observation, given the rows before it.
    residuals : ndarray
        Each observation less that mean, over that deviation; NaN where it is missing.
    diverged_rows : ndarray of int
        Where the residuals had grown far too large for the members' spread.
    members : ndarray
        The ensemble at the last row, by member.
    """

    variant: str
    n_members: int
    n_runs: int
    inflation: float
    localization: float | None
    observations: Estimates
    residuals: np.ndarray
    diverged_rows: np.ndarray
    members: np.ndarray
    sequel: Sequel

    def _forecast(self, future: Problem, levels: tuple[float, ...]) -> Ahead:
        scheme, shapes, backend, n_threads, seed = self.sequel
        program = EnsembleProgram(future, shapes, Noise(block_sizes(shapes, future.model)), backend)
        with (
            contextlib.closing(Workers(n_threads)) as workers,
            progress_bar("Forecasting", len(future.series.values), None) as bar,
        ):
            cycle = Cycle(program, scheme, None, levels, seed, workers, observed_levels=levels)
            cycle.members.resume(self.members.reshape(self.n_members, -1).T)
            cycle.run(bar)
        ahead = cycle.fields()
        for fields in filter(None, ahead if len(self.diverged_rows) else ()):
            fields["mean_se"] = np.full_like(fields["mean"], math.inf)
        return ahead

    def _predictions(self) -> Predictions:
        from scipy.special import ndtr

        mean, sd, angles = (
            self.observations.mean,
            self.observations.sd,
            self.sequel.shapes.observed_angles,
        )
        is_certain = sd == 0
        below = np.where(is_certain, 0.0, ndtr(self.residuals))
        return Predictions(mean, sd, below, is_certain.reshape(len(sd), -1), angles)

    def _effort(self) -> str:
        parts = [f"{self.variant}, {self.n_members:,} members", f"inflation {self.inflation:.4g}"]
        if self.localization is not None:
            parts.append(f"localization {self.localization:g}")
        if len(self.diverged_rows):
            parts.append(f"DIVERGED at {self.problem.series.describe_row(self.diverged_rows[0])}")
        return "; ".join(parts)

    def __repr__(self) -> str:
        unmeasured = math.isnan(self.log_likelihood_se)
        note = "(normal approximation; n_runs=5 would give it an error bar)"
        return super().__repr__().replace("± nan", note) if unmeasured else super().__repr__()


def summarise(cycle: Cycle, n_runs: int, sequel: Sequel) -> EnsembleResult:
    members, scheme = cycle.members, cycle.scheme
    problem, shapes = members.program.problem, members.program.shapes
    state, observations, derived = cycle.fields()
    assert observations is not None
    if not cycle.was_informed and state["predicted_sd"][problem.observed].any():
        raise ModelError(
            f"The mean of {type(problem.model).__name__}.observation was the same for all members "
            "at every row, and the ensemble filter learns through nothing else. "
            "Use the particle filter."
        )
    labels: dict[str, Any] = {
        "index": problem.series.index,
        "index_name": problem.series.index_name,
    }
    states = members.read(members.program.layout.state).T
    return EnsembleResult(
        method="ensemble",
        problem=problem,
        log_likelihood=float(cycle.terms.sum()),
        log_likelihood_se=math.nan,
        log_likelihood_terms=cycle.terms,
        derived=Estimates(**derived, **labels) if derived else None,
        variant=scheme.variant,
        n_members=scheme.n_members,
        n_runs=n_runs,
        inflation=scheme.inflation,
        localization=scheme.localization,
        observations=Estimates(**observations, **labels),
        residuals=cycle.residuals.reshape(observations["mean"].shape),
        diverged_rows=diverged_rows(cycle.residuals, cycle.distances),
        members=states[:, 0] if shapes.state.is_number else states,
        sequel=sequel,
        **state,
        **labels,
    )


def with_error_bars(results: list[EnsembleResult], angles: tuple[int, ...]) -> EnsembleResult:
    """The first result, with the scatter of all; and a warning if any diverged."""
    first = results[0]
    diverged = functools.reduce(np.union1d, [result.diverged_rows for result in results])

    def scatter(runs: list[Any], angles: tuple[int, ...] = ()) -> np.ndarray | None:
        if len(runs) == 1:
            return None
        differences = np.array([run.mean - runs[0].mean for run in runs])
        by_name = differences.reshape(len(runs), len(first.mean), -1)
        by_name[:, :, angles] = wrap_angle(by_name[:, :, angles])
        errors: np.ndarray = differences.std(axis=0, ddof=1)
        errors[diverged.min(initial=len(errors)) :] = math.inf
        return errors

    error = np.std([r.log_likelihood for r in results], ddof=1) if results[1:] else math.nan
    if len(diverged):
        error = math.inf
        _warn_of_divergence(first, diverged)
    derived = first.derived and dataclasses.replace(
        first.derived, mean_se=scatter([result.derived for result in results])
    )
    return dataclasses.replace(
        first,
        log_likelihood_se=float(error),
        mean_se=scatter(results, angles),
        derived=derived,
        diverged_rows=diverged,
    )


def _warn_of_divergence(result: EnsembleResult, rows: np.ndarray) -> None:
    narrower = "a shorter localization" if result.variant == "letkf" else 'variant="letkf"'
    message = (
        f"The ensemble of {result.n_members:,} members diverged: at "
        f"{result.problem.series.describe_rows(rows, most=3)}, the observations lie far outside "
        "its spread, so its estimates cannot be trusted. Try more members, more inflation than "
        f"{result.inflation:.4g} or, for a large state, {narrower}. Check those observations and "
        "the model's noise scales too."
    )
    warn(message, DivergenceWarning, stacklevel=4)
