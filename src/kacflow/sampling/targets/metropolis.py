"""Parallel Metropolis-Hastings chains. They adapt only while warming up, and so stay exact."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.primitives import LANES
from kacflow.compiler.threads import in_threads, thread_count
from kacflow.engine.executors import Executor, run_jobs
from kacflow.errors import InputError, ModelError
from kacflow.laws.streams import child_seed
from kacflow.sampling.targets.chains import Chains, Run, Tuning, new_records
from kacflow.sampling.targets.mixture import PATIENCE, Cloud, Fit, fit_mixture, fit_one
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.smc import Ladder, Sampler
from kacflow.sampling.targets.space import flattened, whole_columns
from kacflow.sampling.targets.survey import LEAST_EFFORT, Survey
from kacflow.sampling.targets.tails import Tails

_MOST_TEAMS = 16
_WORTH_THREADS = 20_000  # moves, over all chains
_WARMING_LADDER = Ladder(ess_fraction=0.5, max_moves=30, wants_evidence=False)
_USUAL_EFFORT, _MOST_WARMING_PARTICLES = 10_000, 50_000
_DRAWS_FOR_A_START = 100  # for each chain
_ROUND = 24  # moves between changes of the step lengths, at least


class Metropolis:
    """One run. The chains are split into teams, which threads can share out."""

    def __init__(
        self, program: Program, n_chains: int, seed: np.random.SeedSequence, n_threads: int | None
    ) -> None:
        self.program, self.n_chains, self._seed = program, n_chains, seed
        self._n_threads = thread_count(n_threads) if program.kernel.escaped is None else 1
        size = LANES * -(-n_chains // (LANES * _MOST_TEAMS))
        self._firsts = range(0, n_chains, size)
        self._teams = [
            Chains(program, min(size, n_chains - first), child_seed(seed, 0, first), 1)
            for first in self._firsts
        ]
        self.space, self.tuning = program.space, Tuning.untuned(program.size)
        self.tails = Tails.light(program.size)
        self._rng = np.random.default_rng(child_seed(seed, 1))

    def warm_up(self, start: Any, n_warmup: int | None, n_moves: int) -> None:
        """Place the chains and tune them, for a run of `n_moves` each."""
        is_tempered = start is None and self.program.has_prior
        # A longer run can afford a closer search.
        work = n_moves * self.n_chains
        effort = max(min(work // 16, _USUAL_EFFORT), work // 256, 1)
        surveys = n_warmup is None and effort >= LEAST_EFFORT
        if is_tempered:
            points = self._tempered_starts(effort)
        else:
            points = self._drawn_starts() if start is None else self._given_starts(start)
        if not np.all(possible := self._place(points)):
            raise InputError(
                f"{self.program.owner} has zero density at the start of chain {possible.argmin()}."
            )
        if n_warmup is None:
            n_warmup = 200 if is_tempered else 1000 + 200 * self.program.size
        if self.program.proposes:
            self.move(1, max(n_warmup, 1))
        elif is_tempered:
            self._tune_steps(n_warmup)
        else:
            fit, cloud = self._learn_shape(n_warmup)
            if surveys:
                seed = child_seed(self._seed, 3)
                survey = Survey(self.program, self.space, self.tails, seed, self._n_threads)
                self.tuning.shapes = ((survey.improved(fit, cloud, effort) or fit).shape(),) * 2
            self._tune_steps(n_warmup // 10)

    def move(
        self, n_records: int, thinning: int, progress: Callable[[int], None] | None = None
    ) -> Run:
        records = new_records(n_records, self.program.size, self.n_chains)

        def move_team(first: int) -> np.ndarray:
            told = progress if first == self._firsts[-1] else None
            team = self._teams[self._firsts.index(first)]
            return team.move_into(records, thinning, 1.0, self.tuning, first, told)

        is_long = n_records * thinning * self.n_chains >= _WORTH_THREADS
        tallies = in_threads(move_team, self._firsts, self._n_threads if is_long else 1)
        return Run.of(records.array, self.n_chains, np.sum(tallies, axis=0))

    def move_on(
        self, executor: Executor, n_records: int, thinning: int, progress: Callable[[int], None]
    ) -> Run:
        """Like `move`, with a job for each team."""
        tuning, n_teams = self.tuning, len(self._teams)
        records = new_records(n_records, self.program.size, self.n_chains)
        moved = run_jobs(
            lambda team: (team, team.move(n_records, thinning, 1.0, tuning)),
            self._teams,
            executor=executor,
            progress=lambda done: progress(done * n_records * thinning // n_teams),
        )
        self._teams = [team for team, _ in moved]
        tallies = np.sum([run[3:] for _, run in moved], axis=0)
        whole = Run.of(records.array, self.n_chains, tallies)
        for first, (team, run) in zip(self._firsts, moved, strict=True):
            for table, part in zip(whole[:3], run[:3], strict=True):
                table[:, first : first + team.n_chains] = part
        return whole

    def _place(self, points: np.ndarray) -> np.ndarray:
        """Returns whether each chain has a positive density."""
        scores: list[np.ndarray] = []
        for first, team in zip(self._firsts, self._teams, strict=True):
            team.map_onto(self.space, self.tails)
            scores.append(team.place(points[first : first + team.n_chains]))
        return np.concatenate(scores) > -math.inf

    def _tempered_starts(self, effort: int) -> np.ndarray:
        """A small SMC run finds the modes, their weights and their shapes."""
        n_particles = min(max(effort, 4000 + 100 * self.program.size), _MOST_WARMING_PARTICLES)
        ladder, seed = _WARMING_LADDER._replace(effort=effort), child_seed(self._seed, 2)
        sampler = Sampler(self.program, n_particles, ladder, seed, self._n_threads)
        sampler.run(lambda done: None)
        self.space, self.tails = sampler.chains.space, sampler.chains.tails
        self.tuning = sampler.tuning
        return self._rng.choice(sampler.records.points()[-1], self.n_chains)

    def _drawn_starts(self) -> np.ndarray:
        points, found = np.zeros((self.n_chains, self.program.size)), np.zeros(self.n_chains, bool)
        for _ in range(_DRAWS_FOR_A_START):
            values = np.concatenate([team.draw() for team in self._teams])
            if not self.space.holds(values):
                raise ModelError(f"{self.program.owner}.initial drew a point outside its `bounds`.")
            points[~found] = self.space.free(values, self._rng)[~found]
            if (found := self._place(points)).all():
                break
        return points

    def _given_starts(self, start: Any) -> np.ndarray:
        values, size = flattened(start), self.program.size
        if len(values) not in (size, size * self.n_chains) or not np.isfinite(values).all():
            raise InputError(
                f"start must be a point of {size} finite number{'s' * (size > 1)}, "
                f"or one for each of the {self.n_chains} chains."
            )
        values = np.broadcast_to(values.reshape(-1, size), (self.n_chains, size))
        if not self.space.holds(values) or np.any(values[:, whole_columns(self.program.point)] % 1):
            raise InputError(f"start lies outside the space of {self.program.owner}.")
        return self.space.free(values, self._rng)

    def _tune_steps(self, n_moves: int) -> Run:
        """Returns the states that the chains went through, thinned."""
        n_rounds = min(max(n_moves // _ROUND, 1), 8)
        per_round, visited = max(n_moves // n_rounds, 1), []
        thinning = per_round // 200 + 1
        for _ in range(n_rounds):
            run = self.move(per_round // thinning, thinning)
            self.tuning.adapt(run.accepted, run.tried)
            visited.append(run)
        return _joined(visited)

    def _learn_shape(self, n_warmup: int) -> tuple[Fit, Cloud]:
        """Refit the shape in windows that grow, each to the latter half of the one before."""
        tuning, first_step = self.tuning, self.tuning.walk_step
        # Until the chains have found the bulk, glides would hold them where they are.
        tuning.only_walks = True
        shares = 1.25 ** np.arange(14)
        windows = (0.9 * n_warmup * shares / shares.sum()).astype(int)
        for number, window in enumerate(windows):
            run = self._tune_steps(window)
            late = slice(len(run.points) // 2, None)
            self.tails, points, gain = self.tails.refitted(run.points[late])
            self._place(points[-1])
            log_densities = run.settled[late] + run.tempered[late] + gain
            cloud = Cloud.of_chains(points, log_densities)
            is_late = number >= len(windows) - 3
            fit = fit_mixture(cloud, self._rng, PATIENCE) if is_late else fit_one(cloud)
            tuning.shapes, tuning.walk_step = (fit.shape(),) * 2, first_step
            tuning.only_walks = number < len(windows) - 5
        return fit, cloud


def _joined(runs: list[Run]) -> Run:
    *records, accepted, tried = zip(*runs, strict=True)
    points, settled, tempered = map(np.concatenate, records)
    return Run(points, settled, tempered, np.sum(accepted, axis=0), np.sum(tried, axis=0))
