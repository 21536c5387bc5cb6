"""The exact flow on a finite space, which is also the hidden Markov forward-backward filter."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory
from kacflow.engine.parameters import param
from kacflow.errors import ExtinctionError, InputError
from kacflow.laws import Categorical
from kacflow.sampling.flows.forward_backward import run_pass
from kacflow.sampling.flows.model import FeynmanKac

MEASURES = ("corrected", "predicted")


class FiniteModel(FeynmanKac):
    """A chain on the states 0, 1, ... Its last matrix and last potential serve for later steps."""

    start: np.ndarray = param(low=0)
    matrices: np.ndarray = param(low=0)
    log_potentials: np.ndarray = param()

    def initial(self) -> Categorical:
        return Categorical(self.start)

    def transition(self, x: int, t: int) -> Categorical:
        return Categorical(self.matrices[min(t, len(self.matrices) - 1), x])

    def log_potential(self, x: int, t: int) -> Any:
        return self.log_potentials[min(t, len(self.log_potentials) - 1), x]

    def matrix_at(self, t: int) -> np.ndarray:
        return self.matrices[min(t, len(self.matrices) - 1)]  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False, eq=False)
class ExactFlow:
    """A flow on a finite space, at steps 0 to n. Laws are by step and state.

    Attributes
    ----------
    model : FeynmanKac
        The same flow, for `feynman_kac` and `convergence_study`.
    predicted, corrected, smoothed : ndarray
        The law of each step's state under the potentials before it, up to it, and up to step n.
    log_normalizers : ndarray
        log E[G_0 ... G_t] at each step t.
    extinct_at : int or None
        The step from which the normaliser is 0, and the corrected law NaN.
    """

    model: FiniteModel
    log_predicted: np.ndarray
    log_corrected: np.ndarray
    log_increments: np.ndarray
    extinct_at: int | None

    @functools.cached_property
    def predicted(self) -> np.ndarray:
        return np.exp(self.log_predicted)  # type: ignore[no-any-return]

    @functools.cached_property
    def corrected(self) -> np.ndarray:
        return np.exp(self.log_corrected)  # type: ignore[no-any-return]

    @functools.cached_property
    def log_normalizers(self) -> np.ndarray:
        return self.log_increments.cumsum()

    @property
    def log_normalizer(self) -> float:
        """For a hidden Markov model, the log-likelihood."""
        return float(self.log_normalizers[-1])

    def _log_gains(self, t: int) -> np.ndarray:
        """G_t over its mean under the predictor; 0 for a state that the chain cannot be in."""
        gains = self.model.log_potential(slice(None), t) - self.log_increments[t]  # type: ignore[arg-type]
        return np.where(self.log_predicted[t] > -math.inf, gains, -math.inf)

    def _check_alive(self, step: int) -> None:
        if self.extinct_at is not None and step >= self.extinct_at:
            raise ExtinctionError(f"No path has any weight after step {self.extinct_at}.")

    @functools.cached_property
    def smoothed(self) -> np.ndarray:
        last = len(self.log_increments) - 1
        self._check_alive(last)
        log_future = np.zeros(self.log_corrected.shape)
        known = {"predicted": self.log_predicted, "increments": self.log_increments}
        transposed, potentials = self.model.matrices.mT, self.model.log_potentials
        run_pass("backward", last, transposed, potentials, future=log_future, **known)
        log_future += self.log_corrected
        return np.exp(log_future, out=log_future)

    def variance(
        self,
        values: Any,
        step: int = -1,
        *,
        measure: str = "corrected",
        resampling: str = "multinomial",
    ) -> float:
        """The limit of N times the variance of the particles' mean of `values`, one for each state.

        It holds for selection at every step (`ess_threshold=1`), by "multinomial" or "mckean".
        """
        step, values = self._step(step, measure), _numbers("values", values)
        if values.shape != self.model.start.shape or not np.isfinite(values).all():
            raise InputError(f"values must be {len(self.model.start)} numbers, one for each state.")
        law = (self.corrected if measure == "corrected" else self.predicted)[step]
        return self._sum_local_variances(values - law @ values, step, measure, resampling)

    def normalizer_variance(
        self, step: int = -1, *, measure: str = "corrected", resampling: str = "multinomial"
    ) -> float:
        """Likewise for the estimate of a normaliser over its true value, or for its logarithm.

        The predictor's normaliser leaves out the step's own potential.
        """
        step = self._step(step, measure)
        return self._sum_local_variances(np.ones(len(self.model.start)), step, measure, resampling)

    def _step(self, step: int, measure: str) -> int:
        check_choice("measure", measure, MEASURES)
        count = len(self.log_increments)
        step = check_count("step", step, least=-count, most=count - 1) % count
        self._check_alive(step - (measure == "predicted"))
        return step

    def _sum_local_variances(
        self, effect: np.ndarray, step: int, measure: str, resampling: str
    ) -> float:
        """Going back, `effect` is what a particle in each state adds to the last step's error."""
        check_choice("resampling", resampling, ("multinomial", "mckean"))
        if measure == "corrected":
            effect = effect * np.exp(self._log_gains(step))
        total = 0.0
        for t in range(step, 0, -1):
            mean, log_gains = self.predicted[t] @ effect, self._log_gains(t - 1)
            total += self.predicted[t] @ (effect - mean) ** 2
            moved = self.model.matrix_at(t - 1) @ effect
            if resampling == "mckean":  # what a particle that stays would get is no longer random
                kept = np.exp(log_gains - log_gains.max())
                total -= self.predicted[t - 1] @ (kept * (moved - mean)) ** 2
            effect = np.exp(log_gains) * moved
        return float(total + self.predicted[0] @ (effect - self.predicted[0] @ effect) ** 2)

    def __repr__(self) -> str:
        n_rows, n_states = self.log_predicted.shape
        return (
            f"Exact flow on {n_states:,} states, steps 0 to {n_rows - 1:,}; "
            f"log-normaliser: {self.log_normalizer:.10g}"
        )


def solve(model: FiniteModel, n_steps: int) -> ExactFlow:
    check_memory(48 * (n_steps + 1) * len(model.start), "The laws of all steps")
    predicted, corrected = np.empty((2, n_steps + 2, len(model.start)))
    increments = np.empty(n_steps + 1)
    with np.errstate(divide="ignore"):
        predicted[0] = np.log(model.start)
    steps = {"predicted": predicted, "corrected": corrected, "increments": increments}
    end = run_pass("forward", n_steps + 1, model.matrices, model.log_potentials, **steps)
    if end is not None:
        predicted[end + 1 :], corrected[end:], increments[end:] = math.nan, math.nan, -math.inf
    return ExactFlow(model, predicted[:-1], corrected[:-1], increments, end)


def exact_flow(
    initial: Any,
    transition: Any,
    potentials: Any = None,
    *,
    log_potentials: Any = None,
    n_steps: int | None = None,
) -> ExactFlow:
    """The laws and normalisers of a flow on S states, with no random error. O(n S^2).

    For a hidden Markov model, row t of the potentials is the density of observation t in each
    state; the corrected law is the filter, and the log-normaliser the log-likelihood.

    Parameters
    ----------
    initial : array of shape (S,)
        The law at step 0.
    transition : array of shape (S, S), or (n, S, S) if it changes
        Row i is the law of the state after i.
    potentials, log_potentials : array of shape (S,), or (n + 1, S) if they change
        Give one or the other.
    n_steps : int, optional
        The number of transitions, n. Needed when no array tells it.

    Examples
    --------
    >>> flow = kac.exact_flow([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [0.5, 1], n_steps=5)
    >>> round(float(flow.predicted[5, 1]), 6)
    0.646498
    """
    start, matrices = _laws("initial", initial, (1,)), _laws("transition", transition, (2, 3))
    logs, size = _log_potentials(potentials, log_potentials), len(start)
    if matrices.shape[-2:] != (size, size) or logs.shape[-1:] != (size,) or logs.ndim > 2:
        raise InputError(
            f"initial has {size} states, but transition has the shape {matrices.shape} and the "
            f"potentials {logs.shape}."
        )
    told = {"n_steps": check_count("n_steps", n_steps, least=0)} if n_steps is not None else {}
    told |= {"transition": len(matrices)} if matrices.ndim == 3 else {}
    told |= {"the potentials": len(logs) - 1} if logs.ndim == 2 else {}
    if not told:
        raise InputError("Give n_steps, or potentials with one row for each step.")
    if len(set(told.values())) > 1:
        counts = ", ".join(f"{count:,} by {name}" for name, count in told.items())
        raise InputError(f"The number of transitions is {counts}. Potentials have one row more.")
    model = FiniteModel(
        start=start,
        matrices=matrices.reshape(-1, size, size),
        log_potentials=logs.reshape(-1, size),
    )
    return solve(model, max(told.values()))


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.size == 0 or np.isnan(array).any():
        raise InputError(f"{name} must be an array of numbers, with no NaN.")
    return array


def _laws(name: str, value: Any, dimensions: tuple[int, ...]) -> np.ndarray:
    array = _numbers(name, value)
    if array.ndim not in dimensions:
        raise InputError(f"{name} cannot have the shape {array.shape}.")
    totals = np.abs(array).sum(axis=-1, keepdims=True)
    wrong = (array < 0) | (np.abs(totals - 1) > 1e-5)
    if wrong.any():
        row = ", ".join(map(str, np.argwhere(wrong)[0][:-1]))
        place = f"{name}[{row}]" if row else name
        raise InputError(f"{place} must be probabilities: at least 0, with a sum of 1.")
    return array / totals  # type: ignore[no-any-return]


def _log_potentials(potentials: Any, log_potentials: Any) -> np.ndarray:
    if (potentials is None) == (log_potentials is None):
        raise InputError("Give either potentials or log_potentials.")
    if potentials is None:
        logs = _numbers("log_potentials", log_potentials)
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(_numbers("potentials", potentials))
    if not np.all(logs < math.inf):
        raise InputError("Potentials must be finite and at least 0.")
    return logs
