"""Waste-free sequential Monte Carlo (Dau and Chopin), from the prior to the posterior.

The population is a number of short chains, all of whose states count. To the engine a chain is
one particle, whose potential is the mean of its states' weights. A child starts from one of its
parent's states, drawn by weight. The engine's genealogy then gives the error bars.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.primitives import LANES
from kacflow.engine.accuracy import LEAST_ESS, LEAST_LINEAGES, standard_error
from kacflow.engine.population import Trace
from kacflow.errors import AccuracyError, ExtinctionError, ModelError
from kacflow.laws.streams import child_seed
from kacflow.sampling.targets.bridge import Estimate, best_estimate, bridge, cross_until_steady
from kacflow.sampling.targets.chains import Chains, Run, Tuning
from kacflow.sampling.targets.mixture import PATIENCE, Cloud, Fit, fit_mixture, fit_one
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.survey import LEAST_EFFORT, Survey
from kacflow.sampling.targets.tails import Tails

_CHAIN_LENGTH = 10
_FEWEST_CHAINS = 64
_CORRELATION = 0.5  # wanted between a chain's successive states
_STUCK = 0.85  # a correlation at which the chains run again, with more moves
_SETTLING_ROUNDS, _SETTLING_MOVES = 4, 64  # after a survey
_MOST_STEPS = 10_000  # of one adaptive ladder


class Ladder(NamedTuple):
    """How to get from the prior to the posterior."""

    temperatures: Sequence[float] | None = None  # above 0, and ending at 1
    ess_fraction: float = 0.7
    batch_size: int | None = None
    max_moves: int = 100  # between a chain's successive states
    wants_evidence: bool = True
    effort: int | None = None  # of the search for missed modes; by default the number of particles


class Stage(NamedTuple):
    """One rung of the ladder."""

    n_rows: int  # of the data so far; 0 unless the target has `log_term`
    temperature: float  # of the newest batch
    log_evidence: float
    ess_fraction: float  # of the weights that led here
    n_moves: int  # between a chain's successive states
    acceptance: float
    correlation: float


class Sampler:
    """One run. After `run`, `points` are equally weighted free coordinates."""

    points: np.ndarray  # by record, chain and coordinate

    def __init__(
        self,
        program: Program,
        n_particles: int,
        ladder: Ladder,
        seed: np.random.SeedSequence,
        n_threads: int | None,
    ) -> None:
        self.program, self.ladder, self.n_particles = program, ladder, n_particles
        check_memory(80 * n_particles * (program.size + 2), f"{n_particles:,} particles")
        n_chains = max(-(-n_particles // _CHAIN_LENGTH), _FEWEST_CHAINS)
        self.length = -(-n_particles // n_chains)
        self.chains = Chains(program, n_chains, child_seed(seed, 0), n_threads, program.size)
        self.rng = np.random.default_rng(child_seed(seed, 1))
        self.tuning, self.thinning = Tuning.untuned(program.size), 1
        self.space, self.tails = program.space, Tails.light(program.size)
        self.stages: list[Stage] = []
        self.log_evidence, self.least_ess = 0.0, math.inf
        self._survey_seed, self._n_threads = child_seed(seed, 2), n_threads
        self._surveyed: Fit | None = None

    def run(self, progress: Callable[[int], None]) -> None:
        """`progress` is told the per cent done, roughly."""
        self._draw_from_prior()
        inputs, n_rows = self.program.inputs, getattr(self.program.target, "n_rows", 0)
        batch_size = self.ladder.batch_size or max(n_rows, 1)
        batches = range(0, max(n_rows, 1), batch_size)
        for done, first in enumerate(batches):
            inputs.first, inputs.stop = first, min(first + batch_size, n_rows)
            self.settled, self.tempered = np.stack([*map(self.chains.place, self.points)], axis=1)
            if done == 0 and self.ladder.wants_evidence and not self.program.proposes:
                self._prior_mass = self._measure_prior()
            temperature = 0.0
            for following in self._temperatures():
                self._climb(temperature, following)
                temperature = following
                progress(int(100 * (done + temperature**0.25) / len(batches)))
        if not self.program.proposes:
            self._survey()
        if self.ladder.wants_evidence:
            self._conclude()

    def _measure_prior(self) -> Estimate:
        """Its log-mass, which need not be 0 when the user wrote the density."""
        if not self.program.plan.has("log_prior"):
            return Estimate(0.0, 0.0)
        self._draw_in_tails()
        half = self.chains.n_chains // 2
        fit = fit_mixture(self._cloud(0.0, np.ones((self.length, half)), slice(half)), self.rng)
        points = self.points[:, half:].reshape(-1, self.program.size)
        at_prior = self.settled[:, half:].ravel() - fit.log_density(points)
        drawn = fit.draw(len(points), self.rng)
        parts = np.array_split(drawn, -(-len(drawn) // self.chains.n_chains))
        scores = np.concatenate([self.chains.probe(part)[0] for part in parts])
        crossing = bridge(at_prior, scores - fit.log_density(drawn), float(np.median(at_prior)))
        return crossing.estimate(crossing.terms.std() / math.sqrt(len(points)))

    def _survey(self) -> None:
        """Look for mass that the ladder missed, and let the chains spread over it."""
        fit, effort = self._fit_posterior(), self.ladder.effort or self.n_particles
        if effort < LEAST_EFFORT:
            return
        survey = Survey(self.program, self.space, self.tails, self._survey_seed, self._n_threads)
        cloud = self._cloud(1.0, np.ones_like(self.tempered))
        self._surveyed = survey.improved(fit, cloud, effort)
        if self._surveyed is not None:
            self.tuning.shapes = (self._surveyed.shape(),) * 2
            for _ in range(_SETTLING_ROUNDS):
                run = self.chains.move(1, _SETTLING_MOVES, 1.0, self.tuning)
                self.tuning.adapt(run.acceptance)
            self.points, self.settled, self.tempered = run[:3]
            self.thinning = min(self.thinning, _CHAIN_LENGTH)  # the new mixture needs fewer

    def _conclude(self) -> None:
        """Find `values`, `mean_errors` and `evidence`."""
        bridges = []
        if not self.program.proposes:
            mass = self._prior_mass
            bridges = [
                Estimate(value - mass.value, math.hypot(error, mass.error))
                for value, error in cross_until_steady(self._bridge)
            ]
        self.values = self.space.values(np.array(self.tails.stretched(self.points)[0]))
        by_chain = self.values.mean(axis=0)
        trace = self._average(by_chain)
        self.collapsed = self.least_ess < LEAST_ESS or trace.lineages[0] < LEAST_LINEAGES
        # Few lineages give a noisy bar, and related chains are no better than independent ones.
        errors = np.maximum(trace.mean_se[0, 1:], by_chain.std(axis=0) / math.sqrt(len(by_chain)))
        self.mean_errors = errors + (math.inf if self.collapsed else 0)
        error = math.inf if self.collapsed else standard_error(trace)
        ladder = Estimate(float(self.log_evidence), error)
        self.evidence = best_estimate(ladder, bridges, self._surveyed is not None)

    def _average(self, by_chain: np.ndarray) -> Trace:
        return self.chains.weigh(np.zeros(self.chains.n_chains), by_chain)

    def _bridge(self) -> Estimate:
        """Fit a mixture, and move the chains on from the points that it was fitted to."""
        fit = self._surveyed or self._fit_posterior()
        self.chains.move(1, _CHAIN_LENGTH * self.thinning, 1.0, self.tuning)
        self._move(1.0)
        shape = self.points.shape
        drawn = fit.draw(self.settled.size, self.rng).reshape(shape)
        log_targets = self.settled + self.tempered, [np.add(*self.chains.place(p)) for p in drawn]
        at_posterior, at_mixture = (
            log_target - fit.log_density(points.reshape(-1, shape[2])).reshape(shape[:2])
            for log_target, points in zip(log_targets, (self.points, drawn), strict=True)
        )
        self.chains.place(self.points[-1])  # scoring left them at the mixture's draws
        crossing = bridge(at_posterior, at_mixture, float(np.median(at_posterior)))
        return crossing.estimate(self._average(crossing.terms.mean(axis=0)[:, None]).mean_se[0, 1])

    def _fit_posterior(self) -> Fit:
        """Shape the moves by all of the present states."""
        self._draw_in_tails()
        self.chains.place(self.points[-1])
        fit = fit_mixture(self._cloud(1.0, np.ones_like(self.tempered)), self.rng, PATIENCE)
        self.tuning.shapes = (fit.shape(),) * 2
        return fit

    def _draw_from_prior(self) -> None:
        chains, program = self.chains, self.program
        values = np.concatenate([chains.draw() for _ in range(self.length)])
        if not self.space.holds(values):
            raise ModelError(f"{program.owner}.prior drew a point outside its `bounds`.")
        if not program.proposes:
            self.space = self.space.pinned(values)
        chains.map_onto(self.space, self.tails)
        self.points = self.space.free(values, self.rng).reshape(self.length, -1, program.size)

    def _temperatures(self) -> Iterator[float]:
        if self.ladder.temperatures is not None:
            yield from self.ladder.temperatures
            return
        temperature = 0.0
        for _ in range(_MOST_STEPS):
            step = _next_step(self.tempered, 1 - temperature, self.ladder.ess_fraction)
            temperature = 1.0 if step == 1 - temperature else temperature + step
            yield temperature
            if temperature == 1:
                return
        raise AccuracyError(
            f"After {_MOST_STEPS:,} steps the temperature is only {temperature:g}. "
            f"Is the posterior of {self.program.owner} proper?"
        )

    def _climb(self, temperature: float, following: float) -> None:
        """Weigh, select and move."""
        log_weights = (following - temperature) * self.tempered
        peak = log_weights.max()
        if peak == -math.inf:
            raise ExtinctionError(
                f"{self.program.owner} has zero likelihood at all {log_weights.size:,} particles. "
                "Use more particles or a narrower prior, or give Metropolis chains a `start`."
            )
        weights = np.exp(log_weights - peak)
        ess = _effective_size(weights)
        with np.errstate(divide="ignore"):
            trace = self.chains.weigh(np.log(weights.mean(axis=0)))
        self.log_evidence += peak + trace.log_increment[0]
        self.least_ess = min(self.least_ess, ess)
        parents = self.chains.select()
        cumulative = weights[:, parents].cumsum(axis=0)
        places = (cumulative < (1 - self.rng.random(len(parents))) * cumulative[-1]).sum(axis=0)
        if not self.program.proposes:
            self._fit(following, weights, parents)
        self.chains.place(self.points[places, parents])
        run, thinning, correlation = self._move(following)
        rows, acceptance = self.program.inputs.stop, run.accepted.sum() / run.tried.sum()
        measures = ess / weights.size, thinning, float(acceptance), correlation
        self.stages.append(Stage(rows, following, float(self.log_evidence), *measures))

    def _draw_in_tails(self) -> None:
        self.tails, self.points, gain = self.tails.refitted(self.points)
        self.settled = self.settled + gain
        self.chains.map_onto(self.space, self.tails)

    def _cloud(self, temperature: float, weights: np.ndarray, chains: slice = slice(None)) -> Cloud:
        log_densities = self.settled[:, chains]
        if temperature:
            log_densities = log_densities + temperature * self.tempered[:, chains]
        return Cloud.of_chains(self.points[:, chains], log_densities, weights[:, chains])

    def _fit(self, temperature: float, weights: np.ndarray, parents: np.ndarray) -> None:
        self._draw_in_tails()
        # A fit with many parameters flatters its own points, which would bias the evidence.
        crosses = self.ladder.wants_evidence and self.program.size**2 > len(parents) / 20
        fit = fit_mixture(self._cloud(temperature, weights), self.rng, refines=not crosses)
        self.tuning.shapes = (fit.shape(),) * 2
        if crosses and len(fit.weights) == 1:  # each half's moves are shaped by the other half
            split = self.tuning.split = len(parents) // (2 * LANES) * LANES
            halves = slice(parents[split], None), slice(parents[split - 1] + 1)
            first, second = (fit_one(self._cloud(temperature, weights, half)) for half in halves)
            self.tuning.shapes = first.shape(), second.shape()

    def _move(self, temperature: float) -> tuple[Run, int, float]:
        """Run the chains, and learn from them how long to run next time."""
        while True:
            thinning = self.thinning
            run = self.chains.move(self.length, thinning, temperature, self.tuning)
            self.tuning.adapt(run.acceptance)
            correlation = _correlation(run)
            needed = thinning * math.log(_CORRELATION) / math.log(np.clip(correlation, 0.01, 0.9))
            self.thinning = int(np.clip(round(needed), 1, self.ladder.max_moves))
            if correlation < _STUCK or thinning == self.ladder.max_moves:
                self.points, self.settled, self.tempered = run[:3]
                return run, thinning, correlation


def _effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights * weights).sum())


def _next_step(tempered: np.ndarray, most: float, ess_fraction: float) -> float:
    """The rise in temperature that leaves this share of the possible particles effective."""
    scores = tempered[tempered > -math.inf]
    scores = scores[:: len(scores) // 5000 + 1]
    if len(scores) == 0:
        return most
    scores = np.maximum(scores - scores.max(), -1e300)

    def is_gentle(step: float) -> bool:
        weights = np.exp(np.maximum(step * scores, -300))
        return _effective_size(weights) >= ess_fraction * len(scores)

    if is_gentle(most):
        return most
    step = most / 16
    while not is_gentle(step):
        step /= 16
    for factor in 16 ** (0.5 ** np.arange(1, 7)):
        step *= factor if is_gentle(step * factor) else 1
    return float(step)


def _correlation(run: Run) -> float:
    """Between successive states: of the likelihood, or on average of the coordinates.

    Only the side of the median counts, so that heavy tails do no harm.
    """
    some = slice(None, None, run.tempered.shape[1] // 500 + 1)
    values = np.concatenate([run.tempered[:, some, None], run.points[:, some]], axis=2)
    median = np.median(values[-1], axis=0)
    sides = np.sign(values - median)
    sides -= sides.mean(axis=(0, 1))
    variances = (sides * sides).mean(axis=(0, 1))
    changes = 0.5 * (np.diff(sides, axis=0) ** 2).mean(axis=(0, 1))
    varies = variances > 0.01
    if not varies.any():
        return float(not run.accepted.any())
    correlations = 1 - changes[varies] / variances[varies]
    return float(max(correlations.mean(), correlations[0] * varies[0]))
