"""Estimates from the chains' histories, with errors from the spread among runs."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_count
from kacflow.compiler.forms import Form
from kacflow.engine.executors import Executor
from kacflow.engine.lineages import student_factor
from kacflow.errors import CollapseWarning
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.results import describe_estimate
from kacflow.filtering.shapes import as_states
from kacflow.laws.continuous import wrap_angle
from kacflow.sampling.flows.model import FeynmanKac
from kacflow.sampling.interacting.sampler import History, Sampler
from kacflow.sampling.interacting.sweeps import SEQUENTIAL

_EARLIER = 4  # the bias shows as a drift since this fraction of the run


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class InteractingChains(Estimates):
    """Interacting chains at levels 0 to n, which are the steps of the flow.

    As from `feynman_kac`, `mean`, `sd` and `mean_se` are under the corrected measure, which
    includes the level's own potential.

    Attributes
    ----------
    predictor : Estimates
        The same without that potential.
    log_normalizers, log_normalizers_se : ndarray
        log E[G_0 ... G_t] at each level t, and its error.
    """

    model: FeynmanKac
    n_sweeps: int
    n_runs: int
    predictor: Estimates
    log_normalizers: np.ndarray
    log_normalizers_se: np.ndarray
    _sampler: Sampler

    @property
    def log_normalizer(self) -> float:
        """log E[G_0 ... G_n], at the last level."""
        return float(self.log_normalizers[-1])

    @property
    def log_normalizer_se(self) -> float:
        """Its error, which allows for the bias of a short run."""
        return float(self.log_normalizers_se[-1])

    def extend(self, n_sweeps: int, executor: Executor = None) -> "InteractingChains":
        """The result after so many more sweeps: the same bits as one longer run gives."""
        return run_to(self._sampler, self.n_sweeps + check_count("n_sweeps", n_sweeps), executor)

    def draws(self, level: int | None = None) -> np.ndarray:
        """A level's chain (by default the last), by run and sweep, once all have begun.

        Its law tends to the predictor; for `method="sequential"`, to the corrected measure.
        """
        top, state = len(self.mean) - 1, self._sampler.program.plan.state
        level = top if level is None else check_count("level", level, 0, top)
        history = self._sampler.history(level, self.n_sweeps)
        states, began = history.states, history.began
        if self._sampler.method == SEQUENTIAL:
            states, began = _accepted(history), history.weighed
        return as_states(states[:, began.max() :, : state.size], state)

    def _row_columns(self) -> dict[str, np.ndarray]:
        names = "log_normalizer", "log_normalizer_se"
        return dict(zip(names, (self.log_normalizers, self.log_normalizers_se), strict=True))

    def __repr__(self) -> str:
        lines = [
            f"Interacting MCMC on {self.model!r}",
            f"levels 0 to {len(self.mean) - 1:,}; {self.n_runs:,} runs of {self.n_sweeps:,} sweeps",
            f"log-normaliser: {describe_estimate(self.log_normalizer, self.log_normalizer_se)}",
            f"last state: {', '.join(self._summary())}",
        ]
        return "\n  ".join(lines)


def _accepted(history: History) -> np.ndarray:
    return np.take_along_axis(history.states, history.held[..., None], axis=1)


class _Averages(NamedTuple):
    """Of each run's history; NaN where it has nothing to average."""

    log_potential: np.ndarray  # of the mean potential
    moments: np.ndarray  # by predictor or corrected, mean or variance, run and column


def _moments(states: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = weights / weights.sum(axis=1, keepdims=True)
    states = np.where(weights[..., None] > 0, states, 0.0)  # a killed state may be infinite
    mean = np.einsum("rs,rsc->rc", weights, states)
    return np.array([mean, np.einsum("rs,rsc->rc", weights, (states - mean[:, None]) ** 2)])


def _averages(sampler: Sampler, level: int, n_sweeps: int) -> _Averages:
    history, sweeps = sampler.history(level, n_sweeps), np.arange(n_sweeps)
    history = history._replace(states=history.states[..., : sampler.program.plan.columns.path])
    present = sweeps >= history.began[:, None]
    peak = history.log_potentials.max(axis=1)
    weights = np.exp(history.log_potentials - peak[:, None])
    log_mean = np.where(peak > -math.inf, peak + np.log(weights.sum(1) / present.sum(1)), peak)
    if sampler.method == SEQUENTIAL:
        corrected = _moments(_accepted(history), sweeps >= history.weighed[:, None])
    else:
        corrected = _moments(history.states, weights)
    return _Averages(log_mean, np.array([_moments(history.states, present), corrected]))


def _error(now: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Of the mean over runs, the second axis.

    Runs share the bias that their first sweeps leave. In a long run it falls at least as fast
    as the noise, by half since `earlier`, so what is left of it is at most the drift since then.
    """
    n, drift = now.shape[1], now - earlier
    bias = np.maximum(drift.mean(axis=1) ** 2 - drift.var(axis=1, ddof=1) / n, 0.0)
    error = np.sqrt(now.var(axis=1, ddof=1) / n + bias) * student_factor(n)
    return np.where(np.isnan(error), math.inf, error)


def _combine(now: np.ndarray, earlier: np.ndarray, sines: dict[int, int]) -> dict[str, np.ndarray]:
    """From moments by level, mean or variance, run and column."""
    means, early_means, known = now[:, 0].copy(), earlier[:, 0].copy(), ~np.isnan(now[:, 0])

    def pooled(values: np.ndarray) -> np.ndarray:
        return np.nansum(values, axis=1) / known.sum(axis=1)  # type: ignore[no-any-return]

    mean = pooled(means)
    sd = np.sqrt(pooled(now[:, 1] + (means - mean[:, None]) ** 2))
    for column, sine in sines.items():
        mean[:, column] = np.arctan2(mean[:, sine], mean[:, sine + 1])
        length = np.minimum(np.hypot(mean[:, sine], mean[:, sine + 1]), 1.0)
        sd[:, column] = np.sqrt(-2 * np.log(length))
        for values in means, early_means:
            angles = np.arctan2(values[..., sine], values[..., sine + 1])
            values[..., column] = wrap_angle(angles - mean[:, column, None])
    return {"mean": mean, "sd": sd, "mean_se": _error(means, early_means)}


def _fields(form: Form, name: str, columns: range, tables: dict[str, np.ndarray]) -> dict[str, Any]:
    chosen = columns.start if form.is_number else list(columns)
    fields = {key: table[:, chosen] for key, table in tables.items()}
    labels = {"names": tuple(form.labels(name)), "index_name": "level"}
    return fields | labels | {"index": np.arange(len(tables["mean"]))}


def run_to(sampler: Sampler, n_sweeps: int, executor: Executor) -> InteractingChains:
    """The result of a sampler's first `n_sweeps`, running those that it lacks."""
    sampler.reach(n_sweeps, executor)
    program, plan = sampler.program, sampler.program.plan

    def by_level(n: int) -> _Averages:
        levels = [_averages(sampler, level, n) for level in range(program.n_steps + 1)]
        return _Averages(*map(np.array, zip(*levels, strict=True)))

    with np.errstate(all="ignore"):
        now, earlier = by_level(n_sweeps), by_level(n_sweeps // _EARLIER)
        logs, early_logs = now.log_potential.cumsum(axis=0), earlier.log_potential.cumsum(axis=0)
        log_normalizers = np.logaddexp.reduce(logs, axis=1) - math.log(sampler.n_runs)
        errors = _error(*np.exp(np.array([logs, early_logs]) - log_normalizers[:, None]))
        predicted, corrected = (
            _combine(now.moments[:, i], earlier.moments[:, i], program.sine_columns) for i in (0, 1)
        )
    if (starved := np.isinf(early_logs).any(axis=1)).any():
        errors[starved] = math.inf
        warnings.warn(
            f"Some runs met no positive potential at level {starved.argmax()} in their "
            "first quarter, so the error bars are infinite from there. Extend them.",
            CollapseWarning,
            stacklevel=3,
        )

    def estimates(tables: dict[str, np.ndarray]) -> dict[str, Any]:
        fields = _fields(plan.state, "x", plan.columns.state, tables)
        if plan.derived.size:
            derived = _fields(plan.derived, "derived", plan.columns.derived, tables)
            fields["derived"] = Estimates(**derived)
        return fields

    corrected |= {"predicted_mean": predicted["mean"], "predicted_sd": predicted["sd"]}
    return InteractingChains(
        model=program.model,
        n_sweeps=n_sweeps,
        n_runs=sampler.n_runs,
        predictor=Estimates(**estimates(predicted)),
        log_normalizers=log_normalizers,
        log_normalizers_se=errors,
        _sampler=sampler,
        **estimates(corrected),
    )
