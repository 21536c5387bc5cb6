"""`OnlineFit`: the learner, for rows that arrive one at a time."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kacflow.engine.driver import check_particles
from kacflow.engine.kernels import check_backend
from kacflow.errors import InputError
from kacflow.filtering.clock import as_stamps, check_order
from kacflow.filtering.continuing import End, continue_from, end_of
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Timing, as_covariates
from kacflow.filtering.series import Series, as_series
from kacflow.fitting.learner import DEFAULT_PARTICLES, FIRST_ROWS, Learner, stuck_rows
from kacflow.fitting.setup import Choices, check_likelihood, class_of, free_names, set_up
from kacflow.fitting.unknowns import by_name
from kacflow.laws.streams import Seed, seed_sequence


class OnlineFit:
    """Estimate parameters from a stream, in constant memory and constant time a row.

    The arguments are those of `fit`. The estimate first appears after 200 rows, and then changes
    every few dozen. A model that has no exact filter needs a transition that returns a law.

    Examples
    --------
    >>> online = kac.OnlineFit(kac.models.AR1, free=["a"], seed=1)
    >>> for y in kac.simulate(kac.models.AR1(a=0.8), 5000, seed=2).observations:
    ...     online.update(y)
    >>> abs(online.estimate["a"] - 0.8) < 4 * online.se["a"]
    True
    """

    def __init__(
        self,
        model: Model | type[Model],
        *,
        fixed: Mapping[str, Any] | Iterable[str] = (),
        free: Iterable[str] | None = None,
        start: Mapping[str, Any] | None = None,
        likelihood: str = "auto",
        n_particles: int = DEFAULT_PARTICLES,
        seed: Seed = None,
        t0: Any = None,
        dt: float | None = None,
        unit: str | None = None,
        n_threads: int | None = None,
        backend: str = "compiled",
    ) -> None:
        self._choices = Choices(fixed, free, start)
        if not free_names(model, self._choices):
            raise InputError(f"{class_of(model).__name__} has no free parameter to fit.")
        check_backend(backend)
        check_likelihood(likelihood)
        self._model, self._how = model, (likelihood, backend)
        self._running = check_particles(n_particles, 2), seed_sequence(seed), n_threads
        self._timing = Timing(t0=t0, dt=dt, unit=unit)
        self._waiting: list[tuple[Any, Any, Any]] = []
        self._last: tuple[Any, Any, Any] | None = None
        self._learner: Learner | None = None
        self._end: End | None = None

    def update(self, y: Any, time: Any = None, covariates: Any = None) -> None:
        """Take the next row, as `OnlineFilter.update` does. A bad row is refused and changes
        nothing. The model sees the rows a block at a time, and a block that it fails on is lost."""
        self._check(row := (y, time, covariates))
        self._last = row
        self._waiting.append(row)
        if len(self._waiting) >= self._learner.block if self._learner else self._can_start():
            rows, self._waiting = self._waiting, []
            self._take(*_read(rows, self.n_rows))

    def _can_start(self) -> bool:
        """Starting values cannot come from a sensor that is stuck."""
        if len(self._waiting) % FIRST_ROWS:
            return False
        values = _read(self._waiting[-FIRST_ROWS:], 0)[0].values
        return bool(stuck_rows(values, class_of(self._model)).mean() < 0.5)

    def _check(self, row: tuple[Any, Any, Any]) -> None:
        rows = [row] if self._last is None else [self._last, row]
        if all(isinstance(y, float) and abs(y) != math.inf and t is u is None for y, t, u in rows):
            return  # the usual case, for speed
        if (rows[0][1] is None) != (row[1] is None):
            raise InputError("Give a time for every row, or for none.")
        series, stamps, u = _read(rows, self.n_rows + len(self._waiting) + 1 - len(rows))
        if stamps is not None:
            check_order(stamps, series)
        if u is not None and np.isnan(u.values).any():
            raise InputError(f"A covariate is missing at {series.describe_row(len(rows) - 1)}.")

    def _take(self, series: Series, stamps: np.ndarray | None, u: Series | None) -> None:
        if self._learner is None or self._end is None:
            timing: Any = self._timing | Timing(times=stamps, covariates=u)
            setup = set_up(self._model, series, timing, self._choices, *self._how)
            learner, problem = Learner(setup, *self._running), setup.problem
        else:
            learner, problem = self._learner, continue_from(self._end, series, stamps, u)
        learner.learn(problem)
        self._learner, self._end = learner, end_of(problem, self._end and self._end.step)

    @property
    def n_rows(self) -> int:
        """That the estimate rests on."""
        return self._learner.n_rows if self._learner else 0

    @property
    def converged(self) -> bool:
        """Whether the estimate has enough rows and has stopped drifting, so that `se` holds."""
        return self._learner is not None and not self._learner.outcome().obstacle

    def __repr__(self) -> str:
        title = f"Online fit of {class_of(self._model).__name__}, from {self.n_rows:,} rows"
        if self._learner is None:
            return title
        outcome = self._learner.outcome()
        rows = zip(self._learner.unknowns.labels, outcome.estimate, outcome.se, strict=True)
        lines = [f"  {label} = {value:.4g} (s.e. {error:.3g})" for label, value, error in rows]
        return "\n".join([title + "; NOT CONVERGED" * bool(outcome.obstacle), *lines])

    def _field(self, name: str) -> dict[str, Any]:
        if self._learner is None:
            raise InputError(f"There is no estimate before {FIRST_ROWS} rows that vary.")
        return by_name(self._learner.unknowns.form, getattr(self._learner.outcome(), name))

    @property
    def estimate(self) -> dict[str, Any]:
        return self._field("estimate")

    @property
    def se(self) -> dict[str, Any]:
        return self._field("se")

    @property
    def model(self) -> Model:
        estimate = self.estimate
        return self._learner.unknowns.model.replace(**estimate)  # type: ignore[union-attr]


def _read(rows: list[Any], first_row: int) -> tuple[Series, np.ndarray | None, Series | None]:
    values, times, covariates = zip(*rows, strict=True)
    series = as_series(_table(values), first_row=first_row)
    stamps = None if all(time is None for time in times) else as_stamps(list(times))
    u = None if all(row is None for row in covariates) else as_covariates(_table(covariates))
    return series, stamps, u


def _table(rows: Any) -> Series | Any:
    """A row of None is missing, whatever the others' shape."""
    first: Any = next((row for row in rows if row is not None), math.nan)
    if isinstance(first, Mapping):
        if not all(row is None or isinstance(row, Mapping) for row in rows):
            raise InputError("Give every row as a dict, or none.")
        return {name: [(row or {}).get(name) for row in rows] for name in first}
    return [np.full(np.shape(first), math.nan) if row is None else row for row in rows]
