"""SMC-squared (Chopin, Jacob and Papaspiliopoulos): parameters weighed by the rows in turn.

A particle is a point and the seed of its filter. The seed decides every row's term, so no filter
has to be kept between stages: it is run a stretch ahead instead. A row that says too much at
once is brought in by fractions of its term.
"""

import math
from typing import Any

import numpy as np

from kacflow.arguments import check_memory
from kacflow.engine.accuracy import LEAST_LINEAGES, standard_error
from kacflow.engine.selector import Selector
from kacflow.fitting.chains import posterior_summary
from kacflow.fitting.likelihood import Likelihood
from kacflow.fitting.marginal import size_for_chains
from kacflow.fitting.outcome import Outcome
from kacflow.fitting.search import Search
from kacflow.fitting.walkers import Mover, Walkers
from kacflow.sampling.targets.bridge import Estimate, best_estimate, bridge_arrays
from kacflow.sampling.targets.mixture import Cloud, standard_fit

_ESS_FRACTION = 0.5
_MOVED, _MOST_MOVES = 0.85, 12  # moves go on until this share of the particles has moved
_WANTED_ERROR = 0.1  # of the log-evidence


def _up_to(terms: np.ndarray, position: float) -> np.ndarray:
    """The sum of the rows before a position, with its fraction of the next one."""
    whole = int(position)
    total = terms[:, :whole].sum(axis=1)
    return total + (position - whole) * terms[:, whole] if position > whole else total  # type: ignore[no-any-return]


def _ess_fractions(log_weights: np.ndarray) -> np.ndarray:
    """Among the particles that are still possible, for each column."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    possible = np.count_nonzero(log_weights > -math.inf, axis=0)
    return np.nan_to_num(weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0) / possible)  # type: ignore[no-any-return]


def _next_position(terms: np.ndarray, position: float) -> float:
    """As far as leaves enough particles effective and alive, or to the end of `terms`."""
    whole = int(position)
    ahead = terms[:, whole:].copy()
    ahead[:, 0] *= whole + 1 - position
    sums = ahead.cumsum(axis=1)
    is_gentle = _ess_fractions(sums) * (sums > -math.inf).mean(axis=0) >= _ESS_FRACTION
    if is_gentle[0]:
        return whole + float(len(is_gentle) if is_gentle.all() else is_gentle.argmin())
    shares = np.geomspace(1e-30, 1, 400)
    is_gentle = _ess_fractions(ahead[:, :1] * shares) >= _ESS_FRACTION
    if is_gentle.all():
        return whole + 1.0
    moved = position + (whole + 1 - position) * shares[max(int(is_gentle.argmin()) - 1, 0)]
    return max(float(moved), math.nextafter(position, math.inf))


class Squared:
    """If the evidence comes out too rough, it starts again with more particles."""

    def __init__(
        self,
        likelihood: Likelihood,
        rng: np.random.Generator,
        earlier: Outcome | None,
        n_draws: int = 1000,
    ) -> None:
        assert likelihood.setup.priors is not None
        self._likelihood, self._rng, self._priors = likelihood, rng, likelihood.setup.priors
        self._priors.require_laws()
        self._unknowns, self._n = likelihood.setup.unknowns, max(n_draws, 100)
        self._mover = Mover(self._priors, self._so_far, standard_fit(self._unknowns.size), rng)
        self._position, self._acceptance = 0.0, math.nan
        self._saved: dict[str, Any] = earlier.state if earlier else {}
        self._finished: Outcome | None = None

    def _so_far(self, points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        terms = self._likelihood.terms(points, seeds, math.ceil(self._position))
        return _up_to(terms, self._position)

    def run(self) -> None:
        likelihood = self._likelihood
        likelihood.require_sound(self._unknowns.start(), self._rng)
        if len(self._saved.get("seeds", ())) < self._n:
            self._saved = {}  # more draws are wanted than it had
        if self._saved:
            likelihood.size, self._n = self._saved["n_particles"], len(self._saved["seeds"])
        elif likelihood.chooses_size or likelihood.setup.likelihood == "ensemble":
            self._choose_size()
        while True:
            self._finished = self._sample(self._n)
            if not self._finished.obstacle:
                return
            self._n, self._saved = 3 * self._n, {}

    def _choose_size(self) -> None:
        """At the peak of the posterior. Its noise is less on the earlier rows."""
        search = Search(self._likelihood, self._rng, n_starts=1)
        search.explore()
        assert search.peak is not None
        size_for_chains(self._likelihood, search.peak.point, self._rng)

    def _sample(self, n: int) -> Outcome:
        likelihood, rng, n_rows = self._likelihood, self._rng, self._likelihood.n_rows
        check_memory(48.0 * n * n_rows, f"SMC-squared with {n:,} draws on {n_rows:,} rows")
        if not self._saved:
            self._position = 0.0
            self._note(self._mover.scored(self._priors.draw(n, rng)), 0.0, 0.0)
        walkers = Walkers(*(np.array(self._saved[name]) for name in Walkers._fields))
        self._position, log_evidence = self._saved["position"], self._saved["log_evidence"]
        earlier_variance = self._saved["variance"]
        selector = Selector(n, 1 + self._unknowns.size, rng)
        while self._position < n_rows:
            horizon = n_rows if likelihood.is_exact else min(int(2.5 * self._position) + 4, n_rows)
            terms = likelihood.terms(walkers.points, walkers.seeds, horizon)
            self._position = _next_position(terms, self._position)
            reached = _up_to(terms, self._position)
            log_weights = reached - walkers.log_likelihoods
            if not log_weights.max() > -math.inf:
                row = likelihood.setup.problem.series.describe_row(math.ceil(self._position) - 1)
                raise likelihood.impossible(f"at {row}, for all {n:,} draws")
            trace = selector.weigh_by(log_weights)
            log_evidence += trace.log_increment[0]
            walkers = walkers._replace(log_likelihoods=reached)
            self._reshape(walkers, np.exp(log_weights - log_weights.max()))
            walkers = self._moved(walkers.take(selector.select().fetch().astype(np.int64)))
            self._note(walkers, log_evidence, earlier_variance + trace.log_variance[0])
            likelihood.watch.show("Sampling", math.sqrt(self._position / n_rows))
        likelihood.forget_faults()
        return self._conclude(walkers, selector, log_evidence, earlier_variance)

    def _note(self, walkers: Walkers, log_evidence: float, variance: float) -> None:
        self._saved = walkers._asdict() | {
            "position": self._position,
            "log_evidence": float(log_evidence),
            "variance": float(variance),
            "n_particles": self._likelihood.size,
        }

    def _reshape(self, walkers: Walkers, weights: np.ndarray) -> None:
        kept = weights > 0
        self._mover.reshape(Cloud(walkers.points[kept], walkers.log_densities[kept], weights[kept]))

    def _moved(self, walkers: Walkers) -> Walkers:
        """The first leap's acceptance sets the number of moves, so no particle's own luck does."""
        ((walkers, moved),) = self._mover.leap(walkers, 1)
        rate = self._acceptance = float(moved.mean())
        count = math.log(1 - _MOVED) / math.log(1 - min(max(rate, 0.01), 0.99))
        for number in range(1, min(math.ceil(count), _MOST_MOVES) + (rate > 0.5)):
            walks = number % (4 if rate > 0.15 else 2) == 1
            walkers = self._mover.walk(walkers)[0] if walks else self._mover.leap(walkers, 1)[0][0]
        return walkers

    def _conclude(
        self, walkers: Walkers, selector: Selector, log_evidence: float, earlier_variance: float
    ) -> Outcome:
        """A bridge from the mixture gives a second estimate of the evidence."""
        mover, n = self._mover, len(walkers.points)
        self._reshape(walkers, np.ones(n))
        walkers = self._moved(walkers)
        log_mass = self._priors.log_mass(self._priors.draw(500, self._rng))
        ratios = mover.log_ratios(walkers) - log_mass, mover.proposals(n)[1] - log_mass
        crossing, terms = bridge_arrays(*ratios, log_evidence)
        values = self._unknowns.values(walkers.points)
        trace = selector.weigh_by(0.0, terms, *values.T)
        ladder = Estimate(log_evidence, math.sqrt(standard_error(trace) ** 2 + earlier_variance))
        summary = posterior_summary(values[None])
        # A resumed run has lost its lineages, and never beats independent draws.
        errors = np.fmax(trace.mean_se[0, 2:], summary["se"] / math.sqrt(n))
        evidence = best_estimate(ladder, [crossing.estimate(trace.mean_se[0, 1])])
        obstacle = ""
        if trace.lineages[0] < LEAST_LINEAGES:
            obstacle = "the draws descend from a handful of ancestors"
        elif not evidence.error <= _WANTED_ERROR * math.sqrt(max(1000 / n, 1)):
            obstacle = f"the error of the log-evidence was still {evidence.error:.2g}"
        return self._outcome(summary, obstacle, errors, evidence)

    def _outcome(
        self, summary: dict[str, Any], obstacle: str, errors: np.ndarray, evidence: Estimate
    ) -> Outcome:
        return Outcome(
            **summary,
            monte_carlo_se=errors,
            obstacle=obstacle,
            trace=list(summary["draws"]),
            ess=(summary["se"] / errors) ** 2,
            acceptance=self._acceptance,
            log_evidence=evidence.value,
            log_evidence_se=evidence.error,
            n_particles=self._likelihood.size,
            state=self._saved,
        )

    def outcome(self) -> Outcome | None:
        if self._finished is not None or not self._saved:
            return self._finished
        values = self._unknowns.values(np.array(self._saved["points"]))
        obstacle = (
            f"the draws have seen {int(self._saved['position']):,} of "
            f"{self._likelihood.n_rows:,} rows"
        )
        unknown = np.full(self._unknowns.size, math.nan)
        summary = posterior_summary(values[None])
        return self._outcome(summary, obstacle, unknown, Estimate(math.nan, math.nan))
