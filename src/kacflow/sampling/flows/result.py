"""What a Feynman-Kac run returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.engine import accuracy
from kacflow.engine.islands.run import Islands, describe_size
from kacflow.engine.population import EXTINCT, Trace
from kacflow.errors import InputError
from kacflow.filtering.estimates import Estimates
from kacflow.filtering.reading import read_columns
from kacflow.filtering.results import describe_estimate
from kacflow.filtering.shapes import as_states
from kacflow.sampling.flows.ancestry import Genealogy
from kacflow.sampling.flows.model import FeynmanKac
from kacflow.sampling.flows.runs import FlowRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Flow(Estimates):
    """A Feynman-Kac flow at steps 0 to n.

    `mean`, `sd` and `quantiles` are under the corrected measure, which includes the step's own
    potential; `predicted_mean` and `predicted_sd` are under the predictor, which does not.

    Attributes
    ----------
    log_normalizers, log_normalizers_se : ndarray
        log E[G_0 ... G_t] at each step t, and its error.
    averages : Estimates or None
        Of the model's `averaged` quantities.
    predictor : Estimates or None
        With `predictor=True`: the predictor in full, with error bars and quantiles.
    ess : ndarray
        The effective sample size after each step's weighing.
    resampled : ndarray of bool
        Whether selection came before each step.
    collapsed_steps : ndarray of int
        Where the weight fell onto too few particles for an error bar.
    extinct_at : int or None
        The step that killed every particle. From there on the normaliser is 0 and means are NaN.
    particles, weights : ndarray
        The population at the last step; empty after extinction. From islands, a sample of at
        most a million.
    islands : Islands or None
    """

    model: FeynmanKac
    n_particles: int
    log_normalizers: np.ndarray
    log_normalizers_se: np.ndarray
    averages: Estimates | None
    predictor: Estimates | None
    ess: np.ndarray
    resampled: np.ndarray
    collapsed_steps: np.ndarray
    extinct_at: int | None
    particles: np.ndarray
    weights: np.ndarray
    _genealogy: Genealogy | None
    islands: Islands | None = None

    @property
    def log_normalizer(self) -> float:
        """log E[G_0 ... G_n]. Its exponential is unbiased, unless the model is mean-field."""
        return float(self.log_normalizers[-1])

    @property
    def log_normalizer_se(self) -> float:
        """The Monte Carlo error of `log_normalizer`."""
        return float(self.log_normalizers_se[-1])

    @property
    def genealogy(self) -> Genealogy:
        """The last particles' ancestral lines, from a run with `genealogy=True`."""
        if self.extinct_at is not None:
            raise InputError(f"There are no lines: every particle died at step {self.extinct_at}.")
        if self._genealogy is None:
            raise InputError("This run kept no ancestors. Run it with genealogy=True.")
        return self._genealogy

    def _groups(self) -> list[Estimates]:
        return super()._groups() + ([] if self.averages is None else [self.averages])

    def _row_columns(self) -> dict[str, np.ndarray]:
        return {
            "ess": self.ess,
            "log_normalizer": self.log_normalizers,
            "log_normalizer_se": self.log_normalizers_se,
        }

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """Each quantity's mean and band, and the ESS; the first eight, unless `names` chooses."""
        return self._plot(names, None, ess=self.ess)

    def __repr__(self) -> str:
        lines = [
            f"Feynman-Kac flow of {self.model!r}",
            f"steps 0 to {len(self.mean) - 1:,}; {describe_size(self.n_particles, self.islands)}",
        ]
        if self.extinct_at is not None:
            return "\n  ".join(
                [*lines, f"extinct at step {self.extinct_at:,}: the normaliser is 0"]
            )
        value = describe_estimate(self.log_normalizer, self.log_normalizer_se)
        last = f"last state: {', '.join(self._summary())}"
        return "\n  ".join([*lines, f"log-normaliser: {value}", last])


def _read(run: FlowRun, trace: Trace, stride: int, untrusted: int) -> dict[str, Any]:
    """The fields of an `Estimates` of the state, and estimates of the other columns."""
    plan, levels, layout = run.program.plan, run.engine.settings.levels, run.program.plan.columns

    def read(*what: Any) -> dict[str, Any]:
        fields = read_columns((stride, 0), trace, levels, *what)
        fields["mean_se"][untrusted:] = math.inf
        return fields | {"index": np.arange(run.program.n_steps + 1), "index_name": "step"}

    def optional(name: str) -> Estimates | None:
        form = getattr(plan, name)
        return Estimates(**read(form, name, getattr(layout, name), {})) if form.size else None

    state = read(plan.state, "x", layout.state, run.program.sine_columns)
    return state | {"derived": optional("derived"), "averages": optional("averaged")}


def _predictor(run: FlowRun, untrusted: int) -> Estimates:
    """From the rows that move and do not weigh."""
    names = "mean", "sd", "mean_se", "quantiles"
    trace = Trace(**{name: getattr(run.trace, name)[::2].copy() for name in names})
    fields = _read(run, trace, 1, untrusted)
    del fields["averages"]
    return Estimates(**fields)


def summarise(run: FlowRun, predictor: bool = False) -> Flow:
    program, engine, status, trace, tree = run
    state, collapsed, reached = program.plan.state, run.collapsed_steps(), program.step_of(engine)
    untrusted = int(min(collapsed, default=reached))
    errors = run.by_step(accuracy.standard_errors(trace.log_variance, trace.log_skew))
    errors[untrusted:] = math.inf
    particles, weights = np.zeros((0, state.size)), np.zeros(0)
    if status != EXTINCT:
        snapshot = engine.snapshot()
        particles, weights = snapshot.states[:, : state.size], snapshot.weights
    return Flow(
        model=program.model,
        n_particles=engine.n_particles,
        log_normalizers=run.log_normalizers(),
        log_normalizers_se=errors,
        predictor=_predictor(run, untrusted) if predictor else None,
        ess=np.nan_to_num(run.by_step(trace.ess)),
        resampled=trace.selected[:: program.rows_per_step] > 0,
        collapsed_steps=collapsed,
        extinct_at=reached if status == EXTINCT else None,
        particles=as_states(particles, state),
        weights=weights,
        islands=getattr(engine, "islands", None),
        _genealogy=None if tree is None else Genealogy(tree, weights, state),
        **_read(run, trace, program.rows_per_step, untrusted),
    )
