"""Parameters that are learnt as the rows arrive: Robbins-Monro on the score.

After each block of rows the estimate steps along that block's score, scaled by the running
information, so that no step length has to be chosen. The steps are then averaged.
"""

import dataclasses
import math

import numpy as np

from kacflow.errors import InputError, warn
from kacflow.filtering.kalman.model import LinearGaussian
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Problem, Timing, pose
from kacflow.filtering.series import Series
from kacflow.fitting.likelihood import Likelihood
from kacflow.fitting.maximum import normal_summary
from kacflow.fitting.newton import FARTHEST, first_scales
from kacflow.fitting.outcome import Outcome
from kacflow.fitting.priors import Priors
from kacflow.fitting.scores import scores_for
from kacflow.fitting.search import Search
from kacflow.fitting.setup import Setup
from kacflow.fitting.watch import Watch
from kacflow.laws.streams import Seed

DEFAULT_PARTICLES = 1024
_FEWEST_ROWS = 1000
FIRST_ROWS = 200  # which give the starting values
_BLOCK = 20  # rows, at first
_MEMORY, _GROWTH = 30.0, 0.6  # a step forgets after 30 (rows / 30)^0.6 rows
_LONGEST_STEP = 0.3  # of a logarithm or a logit
_SETTLED = 2.0  # standard errors between the average, and one that leans on later rows
_MOST_TRACED = 2000
_STUCK = 20  # equal rows in succession


def stuck_rows(values: np.ndarray, cls: type[Model]) -> np.ndarray:
    """Long runs of one reading, which would drive every noise scale to 0.

    Whole numbers may be counts, which do repeat, unless the model says that they are normal.
    """
    runs = np.append(0, np.cumsum((values[1:] != values[:-1]).any(axis=1)))
    is_long = np.bincount(runs)[runs] >= _STUCK
    is_reading = issubclass(cls, LinearGaussian) | (values % 1 > 0).any(axis=1)
    return is_long & is_reading  # type: ignore[no-any-return]


def _without(series: Series, rows: np.ndarray) -> Series:
    return series._replace(values=np.where(rows[:, None], math.nan, series.values))


def _first_point(setup: Setup, rng: np.random.Generator, n_threads: int | None) -> np.ndarray:
    """The posterior's peak on the first rows. Unlike the likelihood's, it keeps off the bounds,
    from where the recursion could not return."""
    problem, timing = setup.problem, Timing(**setup.timing)
    is_stuck = stuck_rows(problem.series.values, type(problem.model))
    rows = slice(0, int(np.searchsorted(np.cumsum(~is_stuck), FIRST_ROWS)) + 1)
    timing["times"] = None if problem.stamps is None else problem.stamps[rows]
    if problem.covariates is not None and problem.covariates.by_row:
        timing["covariates"] = Series(problem.covariates.values[rows], problem.covariates.names)
    data, unknowns = _without(problem.series.take(rows), is_stuck[rows]), setup.unknowns
    first = setup._replace(data=data, timing=timing, problem=pose(problem.model, data, timing))
    priors = Priors(unknowns, (None,) * unknowns.size)
    search = Search(Likelihood(first._replace(priors=priors), Watch(), None, n_threads), rng, 1)
    if is_stuck.all():
        return search.start
    search.explore()
    assert search.peak is not None
    is_lost = unknowns.is_bounded & (abs(search.peak.point - search.start) > FARTHEST / 2)
    return np.where(is_lost, search.start, search.peak.point)


class Learner:
    """The recursion itself, on problems that follow each other."""

    def __init__(self, setup: Setup, n_particles: int, seed: Seed, n_threads: int | None) -> None:
        self.unknowns, n = setup.unknowns, setup.unknowns.size
        rng = np.random.default_rng(seed)
        self._scores = scores_for(setup, n_particles, rng, n_threads)
        self.point = _first_point(setup, rng, n_threads)
        self._scales = first_scales(self.point, self.unknowns.is_bounded)
        self.n_rows, self._n_used = 0, 0
        self._information, self._recent = np.zeros((n, n)), np.zeros((n, n))
        self._averages = np.array([self.point, self.point])  # weights t, and t cubed
        self.trace, self.rows_a_step = [self.point], _BLOCK

    @property
    def block(self) -> int:
        """The rows to take before the next step: few beside those that a step remembers."""
        return max(int(self._memory() / 10), _BLOCK)

    def _memory(self) -> float:
        return float(_MEMORY * (max(self._n_used, 4 * FIRST_ROWS) / _MEMORY) ** _GROWTH)

    @np.errstate(all="ignore")
    def learn(self, rows: Problem) -> None:
        is_stuck = stuck_rows(rows.series.values, type(rows.model))
        if is_stuck.any() and self._n_used == self.n_rows:
            place = rows.series.describe_row(int(is_stuck.argmax()))
            warn(
                f"The data is stuck at one value from {place}. "
                f"Such runs of {_STUCK} rows or more are taken as missing.",
                UserWarning,
                stacklevel=5,
            )
        rows = rows._replace(series=_without(rows.series, is_stuck))
        scores = self._scores(rows, self.point, 1e-3 * self._scales)[~is_stuck]
        self.n_rows += len(is_stuck)
        if len(scores):
            self._step(scores)
        if self.n_rows >= len(self.trace) * self.rows_a_step:
            self.trace += [self.point] * (self.n_rows // self.rows_a_step + 1 - len(self.trace))
        if len(self.trace) > _MOST_TRACED:
            self.trace, self.rows_a_step = self.trace[::2], 2 * self.rows_a_step

    def _step(self, scores: np.ndarray) -> None:
        self._n_used += len(scores)
        share = len(scores) / self._n_used
        products = scores.T @ scores / len(scores)
        # A step that depended on its own scores' size would lean to one side.
        recent = self._recent if share < 1 else products
        self._recent = recent + min(len(scores) / self._memory() / 3, 1) * (products - recent)
        self._information += (1 - (1 - share) ** 3) * (products - self._information)
        is_bounded = self.unknowns.is_bounded
        errors = np.maximum(recent.diagonal(), 1e-300) ** -0.5  # from one row
        self._scales = np.where(is_bounded, self._scales, np.minimum(errors, 1e3 * self._scales))
        # At first the information is poorly known, and flat directions would take huge steps.
        ridge = np.diag(errors**-2 * 3 / self._n_used + is_bounded / self._memory())
        memory = max(self._memory(), len(scores))
        step = np.linalg.solve(recent + ridge, scores.sum(axis=0)) / memory
        step /= max(abs(step / np.where(is_bounded, _LONGEST_STEP, errors)).max(), 1)
        for _ in range(30):  # back from values that the model refuses
            if self._scores.allows(self.point + 2 * step):
                self.point = self.point + step
                break
            step /= 2
        weights = 1 - (1 - share) ** np.array([[2], [4]])
        self._averages += weights * (self.point - self._averages)

    @np.errstate(all="ignore")
    def outcome(self) -> Outcome:
        n, (mean, later) = self.unknowns.size, self._averages
        floor = np.diag(1e-10 * self._information.diagonal() + 1e-300)
        # Weights that grow with t leave 4/3 of the variance of equal ones.
        covariance = np.linalg.inv(self._information + floor) * 4 / 3 / max(self._n_used, 1)
        drifts = abs(later - mean) / np.sqrt(covariance.diagonal())
        obstacle = ""
        if self._n_used < _FEWEST_ROWS:
            obstacle = f"{self._n_used:,} rows are too few for the method online; use ml"
        elif drifts.max() > _SETTLED:
            obstacle = f"{self.unknowns.labels[drifts.argmax()]} was still drifting at the last row"
        return Outcome(
            **normal_summary(self.unknowns, mean, covariance),
            monte_carlo_se=np.full(n, math.nan),
            obstacle=obstacle,
            trace=[self.unknowns.values(np.array(self.trace))],
            n_particles=self._scores.n_particles,
            state={"rows_a_step": self.rows_a_step},
        )


class OnePass:
    """The method of `fit`."""

    def __init__(
        self, likelihood: Likelihood, rng: np.random.Generator, earlier: Outcome | None
    ) -> None:
        if earlier is not None or likelihood.executor is not None:
            raise InputError("The method online makes one pass here: it has no resume or executor.")
        size = DEFAULT_PARTICLES if likelihood.chooses_size else likelihood.size
        self._learner = Learner(likelihood.setup, size, rng, likelihood.n_threads)
        self._problem, self._watch = likelihood.setup.problem, likelihood.watch

    def run(self) -> None:
        learner, problem = self._learner, self._problem
        n_rows, first_move = len(problem.series.values), 0
        while learner.n_rows < n_rows:
            self._watch.check()
            rows = slice(learner.n_rows, min(learner.n_rows + learner.block, n_rows))
            schedule = problem.schedule.take(rows, first_move)
            learner.learn(problem._replace(series=problem.series.take(rows), schedule=schedule))
            first_move += int(schedule.n_moves.sum())
            self._watch.show("Learning", learner.n_rows / n_rows)

    def outcome(self) -> Outcome | None:
        if not self._learner.n_rows:
            return None
        outcome, n_rows = self._learner.outcome(), len(self._problem.series.values)
        if self._learner.n_rows < n_rows:
            obstacle = f"it has seen {self._learner.n_rows:,} of {n_rows:,} rows"
            return dataclasses.replace(outcome, obstacle=obstacle)
        return outcome
