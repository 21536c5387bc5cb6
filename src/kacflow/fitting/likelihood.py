"""The log-likelihood at many points at once, on every core or on an executor."""

import functools
import math
from typing import Any

import numpy as np

from kacflow.compiler.primitives import LANES
from kacflow.compiler.threads import in_threads, thread_count
from kacflow.engine.executors import Executor, run_jobs, threads_per_job
from kacflow.errors import ExtinctionError, KacflowError
from kacflow.filtering.model import Model
from kacflow.fitting.scorers import SCORERS, Scorer
from kacflow.fitting.setup import Setup
from kacflow.fitting.watch import Watch

FIRST_SIZE, _FEWEST = 512, 64
_WORTH_THREADS = 200_000  # particle-moves
_MOST_JOBS = 64  # of one batch, on an executor
_MOST_TERMS = 2**22
_MOST_ROUNDING = 0.01
_DYING_NOISE = 3.0  # what runs count as if some of them die out
_REPLICATES = 20  # from which a variance is estimated


class Likelihood:
    """A seed for each point decides its value, whatever runs it.

    Attributes
    ----------
    size : int
        The particles or members of each run; 0 for an exact filter and for an ensemble's default.
    """

    def __init__(
        self,
        setup: Setup,
        watch: Watch,
        n_particles: int | None = None,
        n_threads: int | None = None,
        executor: Executor = None,
    ) -> None:
        self.setup, self.watch, self.executor, self.n_threads = setup, watch, executor, n_threads
        self.is_exact = setup.likelihood == "kalman"
        self.chooses_size = setup.likelihood == "particle" and n_particles is None
        self.size = FIRST_SIZE if self.chooses_size else 0 if self.is_exact else n_particles or 0
        self.n_rows, self._n_moves = len(setup.problem.series.values), setup.n_moves
        self.n_workers = (
            thread_count(n_threads) if (setup.backend, setup.device) == ("compiled", "cpu") else 1
        )
        self._idle = [_new_scorer(setup)]
        self._most_models = self._idle[0].most_models
        self.n_runs = 0
        self.forget_faults()

    def forget_faults(self) -> None:
        self._runs_before, self._n_faults = self.n_runs, 0
        self.fault: tuple[Model, KacflowError] | None = None

    @property
    def fault_share(self) -> float:
        return self._n_faults / max(self.n_runs - self._runs_before, 1)

    @functools.cached_property
    def rounding(self) -> float:
        """The error of an exact value. It is large where the data's changes are tiny beside the
        data itself, as with a frequency of 10 MHz that wanders by a millihertz."""
        variance = 0.0
        for column in self.setup.problem.series.values.T:
            present = column[~np.isnan(column)]
            changes = abs(np.diff(present))
            if len(changes := changes[changes > 0]):
                variance += np.sum((np.spacing(present) / changes.mean()) ** 2)
        return min(math.sqrt(variance) / 2, _MOST_ROUNDING)

    def seeds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.zeros(count, np.int64) if self.is_exact else rng.integers(2**53, size=count)

    def __call__(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.totals(points, self.seeds(len(points), rng))

    def totals(self, points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        most = max(_MOST_TERMS // self.n_rows, self.n_workers)
        parts = [slice(start, start + most) for start in range(0, len(points), most)]
        sums = [self.terms(points[part], seeds[part], self.n_rows).sum(axis=1) for part in parts]
        return sums[0] if len(sums) == 1 else np.concatenate([np.zeros(0), *sums])

    def terms(self, points: np.ndarray, seeds: np.ndarray, n_rows: int) -> np.ndarray:
        """By point and row, for the first `n_rows`. Once -inf, they stay so."""
        count, executor = len(points), self.executor
        if not count:
            return np.empty((0, n_rows))
        self.watch.check()
        n_jobs = -(-count // self._most_models) if executor is None else _MOST_JOBS
        length = -(-count // n_jobs)
        jobs = [(points[i : i + length], seeds[i : i + length]) for i in range(0, count, length)]
        inner = threads_per_job(len(jobs), self.n_threads, executor) if self.size else 1
        run = n_rows, self.size, inner
        if executor is not None:
            answers = run_jobs(functools.partial(_afar, self.setup, run), jobs, executor=executor)
        else:
            work = count * (self.size or FIRST_SIZE) * self._n_moves * n_rows / self.n_rows
            shares = inner == 1 and work > _WORTH_THREADS
            answers = in_threads(functools.partial(self._here, run), jobs, self.n_workers**shares)
        self.n_runs += count
        for _, n_faults, fault in answers:
            self._n_faults, self.fault = self._n_faults + n_faults, self.fault or fault
        return answers[0][0] if len(jobs) == 1 else np.concatenate([a[0] for a in answers])

    def _here(self, run: tuple[int, int, int], job: Any) -> Any:
        self.watch.check()
        try:
            scorer = self._idle.pop()
        except IndexError:
            scorer = _new_scorer(self.setup)
        scorer.fault = self.fault
        answer = _score(scorer, run, job)
        self._idle.append(scorer)
        return answer

    def require_sound(self, point: np.ndarray, rng: np.random.Generator) -> None:
        """A model that fails where the search starts has a fault, and not just bad values."""
        self(point[None], rng)
        if self.fault is not None:
            raise self.fault[1]

    def impossible(self, where: str) -> KacflowError:
        owner = type(self.setup.problem.model).__name__
        return ExtinctionError(
            f"{owner} gives the data zero likelihood {where}. Filter with some values to see "
            "which row it cannot explain, or give a `start` that suits the data."
        )

    def noise(self, points: np.ndarray, rng: np.random.Generator) -> float:
        """The standard deviation of one run's value, pooled over some points."""
        if self.is_exact:
            return 0.0
        each = max(_REPLICATES // len(points), 4)
        values = self(points.repeat(each, axis=0), rng).reshape(-1, each)
        if not np.isfinite(values).all():
            return _DYING_NOISE
        return math.sqrt(values.var(axis=1, ddof=1).mean())

    def choose_size(
        self, points: np.ndarray, wanted: float, most: int, rng: np.random.Generator
    ) -> float:
        """Bring the noise near what is wanted, if `most` particles can. Returns the noise."""
        for _ in range(8):
            noise = self.noise(points, rng)
            if not self.chooses_size:
                break
            factor = min(max((noise / wanted) ** 2, 1 / 8), 8)
            size = LANES * math.ceil(min(max(self.size * factor, _FEWEST), most) / LANES)
            # So few runs tell the variance only roughly.
            if 0.6 < size / self.size < 1.3:
                break
            self.size = size
        return noise


def log_mean(values: np.ndarray) -> Any:
    """Of runs along the last axis, averaged as likelihoods, in which they have no bias."""
    return np.logaddexp.reduce(values, axis=-1) - math.log(values.shape[-1])


def _new_scorer(setup: Setup) -> Scorer:
    if setup.device == "cuda":
        from kacflow.fitting.on_gpu import Fleet

        return Fleet(setup)
    return SCORERS[setup.likelihood](setup)


def _score(scorer: Scorer, run: tuple[int, int, int], job: Any) -> Any:
    scorer.n_faults = 0
    with np.errstate(all="ignore"):
        terms = scorer.score(scorer.setup.unknowns.models(job[0]), job[1], *run)
    return terms, scorer.n_faults, scorer.fault


def _afar(setup: Setup, run: tuple[int, int, int], job: Any) -> Any:
    return _score(_new_scorer(setup), run, job)
