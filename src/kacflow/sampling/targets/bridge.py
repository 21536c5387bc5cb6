"""A second estimate of the evidence, from the posterior's draws and the mixture fitted to them.

The ladder's error grows with its length. Bridge sampling (Bennett; Meng and Wong) crosses from
the mixture, whose mass is 1, in a single step. Its terms are bounded, so its error bar holds
whatever the tails.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kacflow.compiler.primitives import Real, exp, where

_ROUNDS = 4
_LEAST_OVERLAP = 50  # the sum of the terms on either side, below which their spread is unknown
_STEADY, _DISAGREEMENT = 2.0, 4.0  # standard errors
_MOST_BRIDGES = 8


class Estimate(NamedTuple):
    value: float
    error: float

    def agrees_with(self, other: "Estimate", n_errors: float) -> bool:
        return abs(self.value - other.value) <= n_errors * math.hypot(self.error, other.error)


class Bridge(NamedTuple):
    """The error bar needs that of the mean term at the posterior's draws."""

    log_evidence: float
    mean_term: float
    mixture_variance: float  # what the mixture's own draws add to the variance

    def estimate(self, terms_error: float) -> Estimate:
        relative = terms_error / self.mean_term
        return Estimate(self.log_evidence, math.sqrt(relative**2 + self.mixture_variance))


class Means(NamedTuple):
    """Of the terms at the posterior's draws, of those at the mixture's, and of their squares."""

    terms: float
    others: float
    squares: float


def _logistic(x: Real) -> Real:
    return 1.0 / (1.0 + exp(where(x < -700.0, 700.0, -x)))


def bridge_terms(at_posterior: Real, at_mixture: Real, guess: float) -> tuple[Real, Real]:
    """From the log-ratios of target to mixture at the draws from each, as arrays or on lanes."""
    return _logistic(guess - at_posterior), _logistic(at_mixture - guess)


def bridge(means: Callable[[float], Means], guess: float, n_draws: int) -> Bridge:
    """From the means at any guess of the log-evidence, over so many draws on either side."""
    for _ in range(_ROUNDS):
        terms, others, squares = means(guess)
        guess += math.log(others / terms)
    if min(terms, others) * n_draws < _LEAST_OVERLAP:
        return Bridge(guess, terms, math.inf)
    return Bridge(guess, terms, max(squares / others**2 - 1, 0.0) / n_draws)


def bridge_arrays(
    at_posterior: np.ndarray, at_mixture: np.ndarray, guess: float
) -> tuple[Bridge, np.ndarray]:
    """With the term of each of the posterior's draws."""

    def means(guess: float) -> Means:
        terms, others = bridge_terms(at_posterior, at_mixture, guess)
        return Means(terms.mean(), others.mean(), (others * others).mean())

    crossing = bridge(means, guess, len(at_posterior))
    return crossing, bridge_terms(at_posterior, at_mixture, crossing.log_evidence)[0]


def cross_until_steady(cross: Callable[[], Estimate]) -> list[Estimate]:
    """Each bridge moves the draws on, so the value drifts while they are still finding mass."""
    bridges = [cross(), cross()]
    while len(bridges) < _MOST_BRIDGES and not bridges[-1].agrees_with(bridges[-2], _STEADY):
        bridges.append(cross())
    return bridges


def best_estimate(ladder: Estimate, bridges: list[Estimate], surveyed: bool = False) -> Estimate:
    """The more precise of the ladder and the last bridge. A mean would take on the ladder's bias.

    If the estimates disagree, some have missed mass, and the error bar covers them all.
    A ladder that falls short of a `surveyed` posterior only lacks what the survey found.
    """
    if not (bridges and 0 < ladder.error < math.inf and bridges[-1].error < math.inf):
        return ladder
    *earlier, last = bridges
    if surveyed and ladder.value < last.value:
        ladder = Estimate(ladder.value, math.inf)
    earlier.append(ladder)
    if gaps := [
        abs(e.value - last.value) for e in earlier if not e.agrees_with(last, _DISAGREEMENT)
    ]:
        return Estimate(last.value, max(gaps))
    return last if last.error < ladder.error else ladder
