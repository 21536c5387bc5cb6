"""Maximum likelihood, with standard errors and intervals."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np

from kacflow.fitting.likelihood import Likelihood
from kacflow.fitting.limits import held_at_ends, reproduces_data
from kacflow.fitting.newton import Peak
from kacflow.fitting.outcome import Outcome, unfinished
from kacflow.fitting.profiles import Profiler
from kacflow.fitting.search import Search
from kacflow.fitting.unknowns import Unknowns

CONFIDENCE, Z = 0.95, 1.959963984540054
_FLAT = 3.0  # the error of a logarithm or a logit that says nothing
_SLIGHT = 1.0  # a curvature that noise may give a logarithm or a logit at its end
_PROFILE_MOVES = 2_500_000  # of one run; profiles take many more runs than a peak does
_RIVAL = 2.0  # a peak this little lower is worth a word
_SINGULAR = 1e-7  # a bend, among coordinates that each bend by 1, that is rounding error


def _covariance(curvature: np.ndarray) -> np.ndarray:
    """Huge along any direction in which the peak does not bend."""
    scales = np.maximum(curvature.diagonal(), 1e-200) ** -0.5
    outer = scales[:, None] * scales
    bends, axes = np.linalg.eigh(np.clip(curvature * outer, -1, 1))
    return axes / np.where(bends > _SINGULAR, bends, 1e-16) @ axes.T * outer  # type: ignore[no-any-return]


def normal_summary(unknowns: Unknowns, point: np.ndarray, covariance: np.ndarray) -> dict[str, Any]:
    """An `Outcome`'s fields, for an estimate whose coordinates have normal errors."""
    errors = np.sqrt(covariance.diagonal())
    estimate, *ends = unknowns.values(np.array([point, point - Z * errors, point + Z * errors]))
    signs = np.where(ends[1] < ends[0], -1.0, 1.0)
    return {
        "estimate": estimate,
        "se": errors * np.exp(unknowns.log_slopes(point)),
        "interval": np.sort(ends, axis=0),
        "correlation": covariance / np.outer(errors * signs, errors * signs),
    }


def profiler_of(likelihood: Likelihood, state: dict[str, Any], rng: Any) -> Profiler:
    peak = Peak(np.array(state["point"]), state["value"], np.array(state["curvature"]), True)
    peak = peak._replace(noise=np.array(state["point_noise"]))
    # A copy, so that the fit still reports the size that found its peak.
    likelihood, size, noise = copy.copy(likelihood), state["n_particles"], state["noise"]
    likelihood.size = size
    if likelihood.chooses_size and size * likelihood.setup.n_moves > _PROFILE_MOVES:
        likelihood.size = max(_PROFILE_MOVES // likelihood.setup.n_moves, size // 4)
        noise = likelihood.noise(peak.point[None], rng)
    return Profiler(likelihood, peak, np.array(state["widths"]), noise, rng)


class Maximiser:
    def __init__(
        self,
        likelihood: Likelihood,
        rng: np.random.Generator,
        earlier: Outcome | None,
        n_starts: int | None = None,
        profile: bool = False,
    ) -> None:
        self._search, self._likelihood = Search(likelihood, rng, n_starts), likelihood
        self._unknowns, self._profiles_all = likelihood.setup.unknowns, profile
        self._profiled: dict[int, tuple[float, float]] = {}
        self._is_done = self._is_unbounded = False
        if earlier is not None and earlier.state:
            search, state = self._search, earlier.state
            search.peak = Peak(np.array(state["point"]), 0.0, np.array(state["curvature"]), False)
            search.widths, search.has_explored = np.array(state["widths"]), True
            search.paths = [self._unknowns.points(path) for path in earlier.trace]
            likelihood.size = state["n_particles"] if likelihood.chooses_size else likelihood.size

    def run(self) -> None:
        search, likelihood = self._search, self._likelihood
        if not search.has_explored:
            search.explore()
        elif likelihood.is_exact and search.peak is not None:
            start, search.peak = search.peak.point, None
            search.climb_from(start)
        assert search.peak is not None
        if likelihood.is_exact:
            errors = np.maximum(search.peak.curvature.diagonal(), 1e-60) ** -0.5
            sizes = 1e6 * np.maximum(abs(search.peak.point), 1.0)
            search.widths = np.where(
                self._unknowns.is_bounded, 1.0, np.minimum(1e3 * errors, sizes)
            )
            self._is_unbounded = reproduces_data(likelihood, search.peak, search.rng)
            self._hold_at_ends(search.peak)
        elif not search.runaway:
            search.refine()
            if not (search.is_stuck or search.barriers):
                self._hold_at_ends(search.peak)
                self._profile(search.peak)
        self._is_done = True

    def _hold_at_ends(self, peak: Peak) -> None:
        search = self._search
        suspects = self._unknowns.is_bounded & (peak.curvature.diagonal() < _SLIGHT)
        search.peak = held_at_ends(search.objective, peak, suspects, search.noise)

    def _state(self) -> dict[str, Any]:
        search, peak = self._search, self._search.peak
        assert peak is not None
        known = {"point": peak.point, "value": peak.value, "curvature": peak.curvature}
        known["point_noise"] = 0 * peak.curvature if peak.noise is None else peak.noise
        size = self._likelihood.size
        return known | {"widths": search.widths, "noise": search.noise, "n_particles": size}

    def _profile(self, peak: Peak) -> None:
        """Wherever a normal interval would mislead."""
        profiler = profiler_of(self._likelihood, self._state(), self._search.rng)
        covariance = _covariance(peak.curvature)
        is_vague = covariance.diagonal() > (_FLAT * self._search.widths) ** 2
        for j in range(len(covariance)):
            self._likelihood.watch.show("Profiling", j / len(covariance))
            if self._profiles_all or is_vague[j] or not profiler.is_parabola(j, covariance, Z):
                profile = profiler.profile(j, CONFIDENCE)
                self._profiled[j] = profile.low, profile.high

    def outcome(self) -> Outcome | None:
        search, unknowns, peak = self._search, self._unknowns, self._search.peak
        if peak is None:
            return None
        if not search.has_explored:
            return unfinished(unknowns.values(peak.point), "the search had not found a peak")
        noise = 0 * peak.curvature if peak.noise is None else peak.noise
        covariance = _covariance(peak.curvature) + noise
        summary = normal_summary(unknowns, peak.point, covariance)
        slopes = np.exp(unknowns.log_slopes(peak.point))
        is_flat = covariance.diagonal() > (_FLAT * search.widths) ** 2
        obstacle = self._obstacle(peak)
        if self._likelihood.is_exact and not obstacle:
            summary["interval"][:] = math.nan
        for j, ends in self._profiled.items():
            summary["interval"][:, j] = ends
        if is_flat.any():  # the curvature then says nothing of the errors
            summary["se"][is_flat] = math.nan
        for j, is_up in self._barred():
            summary["se"][j], summary["interval"][int(is_up), j] = math.nan, unknowns.ends[j][is_up]
        outcome = Outcome(
            **summary,
            monte_carlo_se=np.sqrt(noise.diagonal()) * slopes,
            obstacle=obstacle,
            trace=[unknowns.values(path) for path in search.paths],
            log_likelihood=peak.value if self._likelihood.is_exact and not obstacle else math.nan,
            notes=self._notes(peak, is_flat),
            n_particles=self._likelihood.size,
            state=self._state(),
        )
        return (
            outcome if self._is_done else dataclasses.replace(outcome, obstacle=obstacle or _LATE)
        )

    def _barred(self) -> list[tuple[int, bool]]:
        """Each barrier's parameter, and whether it bars higher values."""
        first, second = self._unknowns.values(np.outer([0, 1], np.ones(self._unknowns.size)))
        return [(j, bool(side * (second[j] - first[j]) > 0)) for j, side in self._search.barriers]

    def _obstacle(self, peak: Peak) -> str:
        if self._is_unbounded:
            return (
                "the model can reproduce the data exactly, so the likelihood rises without limit "
                "as the noise shrinks, and has no maximum"
            )
        if barred := self._barred():
            ways = " or ".join(
                f"{'higher' if is_up else 'lower'} {self._unknowns.labels[j]}"
                for j, is_up in barred
            )
            return (
                f"{self._likelihood.size:,} particles cannot follow the data at a {ways}, "
                "where the likelihood may be higher still"
            )
        if runaway := self._search.runaway:
            return f"the likelihood rises without limit as {runaway} nears an end of its range"
        if peak.is_reached:
            return ""
        if self._search.is_stuck and self._search.lacks_particles:
            return (
                f"with {self._likelihood.size:,} particles the likelihood is too noisy to show its "
                "peak. Try more particles, fewer free parameters, or a `proposal`"
            )
        if not (self._likelihood.is_exact or self._search.is_stuck):
            return "the Monte Carlo error of the estimate was still too large"
        return "the likelihood still slopes at the best point, but no step from there gains"

    def _notes(self, peak: Peak, is_flat: np.ndarray) -> list[str]:
        notes, unknowns = [_PAST_A_BARRIER] if self._search.barriers else [], self._unknowns
        if is_flat.any():
            names = ", ".join(np.array(unknowns.labels)[is_flat])
            notes.append(
                f"There is no standard error for {names}: some parameter is at an end of its "
                "range, or the likelihood is flat in some direction. Go by the intervals."
            )
        for rival in self._search.rivals:
            offset = rival.point - peak.point
            is_apart = offset @ peak.curvature @ offset > 16 and not is_flat.any()
            if is_apart and rival.value > peak.value - _RIVAL:
                notes.append(
                    f"Another peak is only {abs(peak.value - rival.value):.2f} lower, "
                    f"at {unknowns.describe(rival.point)}. The intervals may leave it out."
                )
                break
        return notes


_LATE = "the profile intervals were not finished"
_PAST_A_BARRIER = (
    "All the estimates are pulled towards values that are easy to filter. If a noise is heading "
    "for 0, the data may not need it. Hold it at a value that you know, or give the model a "
    "`proposal`. If the weights collapse at a few outlying rows, try laws with heavier tails."
)
