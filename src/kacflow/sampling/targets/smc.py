"""Waste-free sequential Monte Carlo (Dau and Chopin), from the prior to the posterior.

The population is a number of short chains, all of whose states count. To the engine a chain is
one particle, whose potential is the mean of its states' weights. A child starts from one of its
parent's states, drawn by weight. The engine's genealogy then gives the error bars.

Nothing here touches all the particles: `Records` does that, on the CPU or on a GPU.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.primitives import LANES
from kacflow.engine.accuracy import LEAST_ESS, LEAST_LINEAGES, standard_error
from kacflow.engine.devices import check_device_memory
from kacflow.errors import AccuracyError, ExtinctionError, ModelError
from kacflow.laws.streams import child_seed
from kacflow.sampling.targets.bridge import Estimate, best_estimate, cross_until_steady
from kacflow.sampling.targets.chains import Chains, Tuning
from kacflow.sampling.targets.mixture import PATIENCE, Cloud, Fit, fit_mixture, fit_one
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.records import Records
from kacflow.sampling.targets.survey import LEAST_EFFORT, Survey

_CHAIN_LENGTH = 10
_FEWEST_CHAINS = 64
_CORRELATION = 0.5  # wanted between a chain's successive states
_STUCK = 0.85  # a correlation at which the chains run again, with more moves
_SETTLING_ROUNDS, _SETTLING_MOVES = 4, 64  # after a survey
_MOST_STEPS = 10_000  # of one adaptive ladder
_POINTS_FOR_A_CORRELATION = 5000
_MOST_EFFORT_ON_A_GPU = 20_000  # the host directs the search, and sees every probe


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
    """One run. It leaves values in `records`, or coordinates if no evidence is wanted."""

    def __init__(
        self,
        program: Program,
        n_particles: int,
        ladder: Ladder,
        seed: np.random.SeedSequence,
        n_threads: int | None,
    ) -> None:
        self.program, self.ladder, self.n_particles = program, ladder, n_particles
        n_bytes, what = 80 * n_particles * (program.size + 2), f"{n_particles:,} particles"
        if program.device is not None:
            check_device_memory(program.device, n_bytes, what)
        check_memory(n_bytes / 2, what)
        n_chains = max(-(-n_particles // _CHAIN_LENGTH), _FEWEST_CHAINS)
        self.chains = Chains(program, n_chains, child_seed(seed, 0), n_threads)
        self.records = Records(self.chains, -(-n_particles // n_chains), child_seed(seed, 3))
        self.rng = np.random.default_rng(child_seed(seed, 1))
        self.tuning, self.thinning = Tuning.untuned(program.size), 1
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
            self.chains.score(self.records.table)
            if done == 0 and self.ladder.wants_evidence and not self.program.proposes:
                self._prior_mass = self._measure_prior()
            for temperature in self._climb():
                progress(int(100 * (done + temperature**0.25) / len(batches)))
        if not self.program.proposes:
            self._survey()
        if self.ladder.wants_evidence:
            self._conclude()

    def _draw_from_prior(self) -> None:
        chains, program = self.chains, self.program
        chains.draw_into(self.records.table)
        extremes = self.records.extremes(range(program.size))
        if not chains.space.holds(extremes):
            raise ModelError(f"{program.owner}.prior drew a point outside its `bounds`.")
        if not program.proposes:
            chains.map_onto(chains.space.pinned(extremes), chains.tails)
            self.records.release()

    def _measure_prior(self) -> Estimate:
        """Its log-mass, which need not be 0 when the user wrote the density."""
        if not self.program.plan.has("log_prior"):
            return Estimate(0.0, 0.0)
        self.records.draw_in_tails()
        half = self.chains.n_chains // 2
        fit = fit_mixture(self.records.cloud(0.0, n_chains=half)[0], self.rng)
        crossing, spread = self.records.cross(fit, 0.0, half)
        return crossing.estimate(spread / math.sqrt(half))

    def _climb(self) -> Iterator[float]:
        """Go up the ladder, yielding each temperature once it is reached."""
        given, temperature = self.ladder.temperatures, 0.0
        for rung in range(_MOST_STEPS if given is None else len(given)):
            if self.records.find_peak() == -math.inf:
                raise ExtinctionError(
                    f"{self.program.owner} has zero likelihood at all {self.records.size:,} "
                    "particles. Use more particles or a narrower prior, or give Metropolis chains "
                    "a `start`."
                )
            if given is None:
                step = self.records.next_step(1 - temperature, self.ladder.ess_fraction)
                temperature = 1.0 if step == 1 - temperature else min(temperature + step, 1.0)
            else:
                step, temperature = given[rung] - temperature, given[rung]
            self._rise(step, temperature)
            yield temperature
            if temperature == 1:
                return
        raise AccuracyError(
            f"After {_MOST_STEPS:,} steps the temperature is only {temperature:g}. "
            f"Is the posterior of {self.program.owner} proper?"
        )

    def _rise(self, step: float, temperature: float) -> None:
        """Weigh, select and move."""
        gain, ess = self.records.weigh(step)
        self.log_evidence, self.least_ess = self.log_evidence + gain, min(self.least_ess, ess)
        if not self.program.proposes:
            self._fit(step, temperature)
        self.records.place_children(step)
        moves, rows = self._move(temperature), self.program.inputs.stop
        measures = float(self.log_evidence), ess / self.records.size, *moves
        self.stages.append(Stage(rows, temperature, *measures))

    def _fit(self, step: float, temperature: float) -> None:
        self.records.draw_in_tails()
        (cloud, owners), n_chains = self.records.cloud(temperature, step), self.chains.n_chains
        # A fit with many parameters flatters its own points, which would bias the evidence.
        crosses = self.ladder.wants_evidence and self.program.size**2 > n_chains / 20
        fit = fit_mixture(cloud, self.rng, refines=not crosses)
        self.tuning.shapes = (fit.shape(),) * 2
        if crosses and len(fit.weights) == 1:  # each half's moves are shaped by the other half
            split = self.tuning.split = n_chains // (2 * LANES) * LANES
            before, after = self.records.selector.parents[split - 1 : split + 1].fetch()
            halves = slice(owners.searchsorted(after), None), slice(owners.searchsorted(before + 1))
            first, second = (fit_one(cloud.part(half)) for half in halves)
            self.tuning.shapes = first.shape(), second.shape()

    def _move(self, temperature: float) -> tuple[int, float, float]:
        """Run the chains, and learn from them how long to run next time.

        Returns the moves between records, their acceptance, and the records' correlation.
        """
        while True:
            thinning, table = self.thinning, self.records.table
            accepted, tried = self.chains.move_into(table, thinning, temperature, self.tuning)
            self.tuning.adapt(accepted, tried)
            correlation = _correlation(self.records.some(_POINTS_FOR_A_CORRELATION), accepted.any())
            needed = thinning * math.log(_CORRELATION) / math.log(np.clip(correlation, 0.01, 0.9))
            self.thinning = int(np.clip(round(needed), 1, self.ladder.max_moves))
            if correlation < _STUCK or thinning == self.ladder.max_moves:
                return thinning, float(accepted.sum() / tried.sum()), correlation

    def _move_on(self, n_moves: int) -> np.ndarray:
        """At the posterior, keeping only the last states."""
        return self.chains.move_into(self.records.table[-1:], n_moves, 1.0, self.tuning)

    def _fit_posterior(self) -> tuple[Fit, Cloud]:
        """Shape the moves by all of the present states."""
        self.records.draw_in_tails()
        self.chains.score(self.records.table[-1:])
        cloud = self.records.cloud(1.0)[0]
        fit = fit_mixture(cloud, self.rng, PATIENCE)
        self.tuning.shapes = (fit.shape(),) * 2
        return fit, cloud

    def _survey(self) -> None:
        """Look for mass that the ladder missed, and let the chains spread over it."""
        (fit, cloud), effort = self._fit_posterior(), self.ladder.effort or self.n_particles
        if effort < LEAST_EFFORT:
            return
        if self.program.device is not None:
            effort = min(effort, _MOST_EFFORT_ON_A_GPU)
        space, tails = self.chains.space, self.chains.tails
        survey = Survey(self.program, space, tails, self._survey_seed, self._n_threads)
        self._surveyed = survey.improved(fit, cloud, effort)
        if self._surveyed is not None:
            self.tuning.shapes = (self._surveyed.shape(),) * 2
            for _ in range(_SETTLING_ROUNDS):
                self.tuning.adapt(*self._move_on(_SETTLING_MOVES))
            self.thinning = min(self.thinning, _CHAIN_LENGTH)  # the new mixture needs fewer

    def _bridge(self) -> Estimate:
        """Fit a mixture, and move the chains on from the points that it was fitted to."""
        fit = self._surveyed or self._fit_posterior()[0]
        self._move_on(_CHAIN_LENGTH * self.thinning)
        self._move(1.0)
        crossing = self.records.cross(fit, 1.0)[0]
        return crossing.estimate(self.records.selector.weigh(1).mean_se[0, 1])

    def _conclude(self) -> None:
        """Find `mean_errors` and `evidence`."""
        bridges = []
        if not self.program.proposes:
            mass = self._prior_mass
            bridges = [
                Estimate(value - mass.value, math.hypot(error, mass.error))
                for value, error in cross_until_steady(self._bridge)
            ]
        trace = self.records.finish()
        self.collapsed = self.least_ess < LEAST_ESS or trace.lineages[0] < LEAST_LINEAGES
        # Few lineages give a noisy bar, and related chains are no better than independent ones.
        errors = np.maximum(trace.mean_se[0, 1:], trace.sd[0, 1:] / math.sqrt(self.chains.n_chains))
        self.mean_errors = errors + (math.inf if self.collapsed else 0)
        error = math.inf if self.collapsed else standard_error(trace)
        ladder = Estimate(float(self.log_evidence), error)
        self.evidence = best_estimate(ladder, bridges, self._surveyed is not None)


def _correlation(records: np.ndarray, moved: bool) -> float:
    """Between successive states: of the likelihood, or on average of the coordinates.

    Only the side of the median counts, so that heavy tails do no harm.
    """
    values = np.delete(records, -2, axis=1)  # the settled score
    sides = np.sign(values - np.median(values[-1], axis=1, keepdims=True))
    sides -= sides.mean(axis=(0, 2), keepdims=True)
    variances = (sides * sides).mean(axis=(0, 2))
    changes = 0.5 * (np.diff(sides, axis=0) ** 2).mean(axis=(0, 2))
    varies = variances > 0.01
    if not varies.any():
        return float(not moved)
    correlations = 1 - changes[varies] / variances[varies]
    return float(max(correlations.mean(), correlations[-1] * varies[-1]))
