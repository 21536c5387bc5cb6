"""Find the highest peak of the likelihood, or of the posterior, from several starts."""

import functools
import math

import numpy as np

from kacflow.engine.executors import run_jobs, threads_per_job
from kacflow.fitting.iterated import Cooling, can_wander, iterate
from kacflow.fitting.likelihood import Likelihood, log_mean
from kacflow.fitting.limits import Barrier, find_barriers
from kacflow.fitting.newton import FARTHEST, Peak, climb
from kacflow.fitting.scouting import SWEEP, scattered, scout
from kacflow.fitting.surface import Surface, guarded_covariance

_SCATTERED = 6  # points for each coordinate
_MOST_HILLS = 4  # beyond the starts, that a valley sets apart
_ITERATIONS, _STARTS = 20, 4
_FIRST_WALK, _LAST_WALK = 6.0, 1.5  # standard errors, over the whole series
ROUGH, FINE = 0.25, 0.06  # the Monte Carlo error of a peak's place, in standard errors
_LOOSEST = 0.2  # the same, at the end of a search whose runs stay noisy
_FINE_NOISE, _ROUGH_NOISE = 0.35, 1.2  # of one run's log-likelihood
_MOVES_A_RUN = 10**7  # beyond which a run's noise is left as it is
_MOST_EFFORT = 60  # batches, for a rough peak or where particles are too few
_MOVED = 2.5  # standard errors, after which a peak is checked for barriers again
_MOST_ASTRAY = 12  # steps in which the cubic does not fit, where particles are too few
_SAME_HEIGHT = 0.1
_MOST_REPLICATES = 128


class Search:
    """`peak` is the best so far at any time, and None before there is any.

    Attributes
    ----------
    paths : list of ndarray
        The points that each start went through.
    rivals : list of Peak
        Other hills that were climbed.
    barriers : list of Barrier
        Where the filter's noise hides the likelihood. Any ends the search.
    """

    def __init__(
        self, likelihood: Likelihood, rng: np.random.Generator, n_starts: int | None = None
    ) -> None:
        self.likelihood, self.rng, self._n_starts = likelihood, rng, n_starts
        self.unknowns, self._watch = likelihood.setup.unknowns, likelihood.watch
        self.start = self.unknowns.start()
        self.peak: Peak | None = None
        self.rivals: list[Peak] = []
        self.paths: list[np.ndarray] = []
        self.widths = np.ones(len(self.start))
        self.noise, self.has_explored, self.is_stuck = 0.0, False, False
        self.barriers: list[Barrier] = []
        self.lacks_particles = False

    def objective(self, points: np.ndarray) -> np.ndarray:
        priors = self.likelihood.setup.priors
        if priors is None:
            return self.likelihood(points, self.rng)
        values = priors.log_density(points)
        possible = values > -math.inf
        values[possible] += self.likelihood(points[possible], self.rng)
        return values

    @property
    def runaway(self) -> str | None:
        """A parameter that went on towards an end of its range with no peak in sight."""
        if self.peak is None:
            return None
        distances = abs(self.peak.point - self.start) * self.unknowns.is_bounded
        return self.unknowns.labels[distances.argmax()] if distances.max() >= FARTHEST else None

    def explore(self) -> None:
        """Leaves an exact peak, or a rough one where there is noise."""
        self._watch.show("Searching", 0)
        if self.likelihood.is_exact:
            self._explore_exactly()
        else:
            self._explore_in_noise(self._best_nearby())
        self.has_explored = True

    def _best_nearby(self) -> np.ndarray:
        """Of points around the start, further and with more particles until one is possible."""
        likelihood, n = self.likelihood, len(self.start)
        for attempt in range(5):
            count = _SCATTERED * n * 2**attempt
            points = scattered(self.start, self.unknowns.is_bounded, count, 1 + attempt)
            values = self.objective(points)
            if values[0] == -math.inf and not attempt:
                likelihood.require_sound(self.start, self.rng)
            if values.max() > -math.inf:
                return points[values.argmax()]  # type: ignore[no-any-return]
            likelihood.size *= 2**likelihood.chooses_size
        raise likelihood.impossible(f"at {self.unknowns.describe(self.start)}, and all around it")

    def _add(self, peak: Peak) -> None:
        if self.peak is None or peak.value > self.peak.value:
            peak, self.peak = self.peak, peak  # type: ignore[assignment]
        if peak is not None and peak.value > -math.inf:
            self.rivals.append(peak)

    def climb_from(self, start: np.ndarray) -> None:
        path = [start]
        peak = climb(
            self.objective, start, self.unknowns.is_bounded, None, path, self.likelihood.rounding
        )
        self.paths.append(np.array(path))
        self._add(peak)

    def _explore_exactly(self) -> None:
        """Climb from the start, then from scattered points: the best, and any behind a valley.

        They cover a line or a plane well. In more dimensions, more of the best are climbed.
        """
        n = len(self.start)
        self.climb_from(self.start)
        assert self.peak is not None
        if self.peak.value == -math.inf:
            self.climb_from(self._best_nearby())
        n_starts = self._n_starts or min(max(3 * (n - 2), 1), 8)
        points = self._scattered(max(_SCATTERED * n, n_starts))
        for number in range(1, n_starts + _MOST_HILLS):
            self._watch.show("Searching", number / n_starts)
            halfway, inward = self._halfway(self.peak.point, points), self._inward(self.peak)
            found = self.objective(np.vstack([self.peak.point, points, halfway, inward]))
            self.peak, count = self.peak._replace(value=float(found[0])), len(points)
            values, between = found[1 : 1 + count], found[1 + count : 1 + 2 * count]
            if len(inward) and (inside := found[-len(inward) :]).max() > found[0] + 1e-6:
                self.climb_from(inward[inside.argmax()])
                continue
            is_apart = (between < values - 1e-6) | (values > found[0])
            kept = (values > -math.inf) if number < n_starts else is_apart
            if not kept.any():
                return
            points = points[kept][np.argsort(-values[kept])]
            self.climb_from(points[0])
            points = points[1:]

    def _inward(self, peak: Peak) -> np.ndarray:
        """Near an end of its range a coordinate has no slope, though the peak may lie inside."""
        flat = np.flatnonzero(self.unknowns.is_bounded & (peak.curvature.diagonal() < 0.1))
        points = peak.point[None].repeat(len(SWEEP) * len(flat), axis=0)
        for k, j in enumerate(flat):
            points[len(SWEEP) * k : len(SWEEP) * (k + 1), j] += SWEEP
        return points

    def _scattered(self, count: int) -> np.ndarray:
        """Around the start; and as many again from the priors that can be drawn from."""
        points = scattered(self.start, self.unknowns.is_bounded, count)[1:]
        if (priors := self.likelihood.setup.priors) is None:
            return points
        drawn = priors.draw(2 * count, self.rng)
        return np.vstack([points, np.where(np.isnan(drawn), np.tile(points, (2, 1)), drawn)])

    def _halfway(self, point: np.ndarray, others: np.ndarray) -> np.ndarray:
        """In the values, since a ridge that is straight in them bends in their logarithms."""
        ends = self.unknowns.values(np.vstack([point, others]))
        return self.unknowns.points((ends[0] + ends[1:]) / 2)

    def _starts_around(self, point: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The point, any that lie behind a valley from it, and others at some distance."""
        is_bounded, count = self.unknowns.is_bounded, self._n_starts or _STARTS
        near = scattered(0 * point, is_bounded, count - 1) * np.where(is_bounded, 0.6, 8 * scales)
        if count > 1:
            far = self._scattered(_SCATTERED * len(point))
            found = self.objective(np.vstack([far, self._halfway(point, far)]))
            values, between = np.split(found, 2)
            order = np.argsort(-values)
            apart = far[order][(values > between + 3)[order]][: count // 2]
            near[count - len(apart) :] = apart - point
        return point + near  # type: ignore[no-any-return]

    def _explore_in_noise(self, best: np.ndarray) -> None:
        is_bounded = self.unknowns.is_bounded
        self.peak = Peak(best, -math.inf, np.zeros((len(best),) * 2), False)
        point, scales = scout(self.objective, best, is_bounded)
        self.peak = self.peak._replace(point=point)
        self.widths = np.where(is_bounded, 1.0, 30 * scales)
        starts = self._starts_around(point, scales)
        if can_wander(self.likelihood.setup, point):
            self.paths = self._iterated(starts, scales)
        else:
            found = [point, *(scout(self.objective, start, is_bounded)[0] for start in starts[1:])]
            self.paths = [np.array(pair) for pair in zip(starts, found, strict=True)]
        ends = np.array([point, *(path[-1] for path in self.paths)])
        heights = self._heights(ends, 4)
        ends = ends[np.argsort(-heights)]
        self.peak = self.peak._replace(point=ends[0])
        self.noise = self.likelihood.choose_size(
            ends[:1], _ROUGH_NOISE, self._most_particles() // 8, self.rng
        )
        self.peak = self._settle(ends[0], np.diag((2 * scales) ** 2), ROUGH, is_best=True)
        for end in ends[1:]:
            if self._may_rival(end):
                self.rivals.append(self._settle(end, self.covariance(self.peak), ROUGH))
        self._put_highest_first(16)

    def _most_particles(self) -> int:
        return max(_MOVES_A_RUN // self.likelihood.setup.n_moves, 8192)

    def _iterated(self, starts: np.ndarray, scales: np.ndarray) -> list[np.ndarray]:
        likelihood, setup = self.likelihood, self.likelihood.setup
        size = min(max(10**6 // setup.n_moves, 1024), 4096)
        size = max(size, likelihood.size) if likelihood.chooses_size else likelihood.size
        walks = [np.minimum(walk * scales, self.widths) for walk in (_FIRST_WALK, _LAST_WALK)]
        cooling = Cooling(walks[0], np.minimum(walks[1], walks[0] / 4), _ITERATIONS, size)
        inner = threads_per_job(len(starts), likelihood.n_threads, likelihood.executor)
        tell = None if likelihood.executor is not None else lambda number: self._watch.check()
        jobs = list(zip(starts, likelihood.seeds(len(starts), self.rng), strict=True))
        self._watch.show("Iterated filtering", 0)
        if setup.device == "cuda":
            from kacflow.fitting.on_gpu import iterate_together

            return [t[:, :-1] for t in iterate_together(setup, cooling, self._watch.check, jobs)]
        work = functools.partial(iterate, setup, cooling, inner, tell)
        traces = run_jobs(
            work, jobs, likelihood.n_workers if inner == 1 else 1, likelihood.executor
        )
        return [trace[:, :-1] for trace in traces]

    def _heights(self, points: np.ndarray, count: int) -> np.ndarray:
        values = self.objective(points.repeat(count, axis=0)).reshape(-1, count)
        return log_mean(values)  # type: ignore[no-any-return]

    def covariance(self, peak: Peak) -> np.ndarray:
        return guarded_covariance(peak.curvature, self.widths)

    def _may_rival(self, point: np.ndarray) -> bool:
        """Whether a point is far from the known peaks, and either higher or behind a valley."""
        assert self.peak is not None
        for peak in self.peak, *self.rivals:
            offset = point - peak.point
            if offset @ np.linalg.solve(self.covariance(peak), offset) < 6 + 3 * len(point):
                return False
        ends = np.array([point, self.peak.point])
        between = ends.mean(axis=0), self._halfway(point, ends[1:])
        own, best, *halfway = self._heights(np.vstack([ends, *between]), 6)
        margin = 0.5 + self.noise / 2
        return bool(own > best + margin or (own > max(halfway) + margin and own > best - 30))

    def _settle(
        self, start: np.ndarray, covariance: np.ndarray, precision: float, is_best: bool = False
    ) -> Peak:
        surface = Surface(self.objective, start, covariance, self.widths, self.noise, precision)
        n_astray = 0
        while not surface.peak.is_reached and (precision < ROUGH or surface.effort < _MOST_EFFORT):
            surface.improve(self.rng)
            n_astray += surface.share_done == 0
            if is_best:
                self.peak = surface.peak._replace(is_reached=False)
            self._watch.show("Refining" if precision < ROUGH else "Climbing", surface.share_done)
            is_lost = n_astray >= _MOST_ASTRAY or surface.effort >= _MOST_EFFORT
            if self.runaway or surface.is_stuck or (is_lost and self.lacks_particles):
                self.is_stuck |= is_best and precision < ROUGH
                break
        return surface.peak

    def _put_highest_first(self, most_runs: int) -> None:
        """By fresh runs, as many as it takes to tell the peaks apart or to find them level."""
        assert self.peak is not None
        peaks, count = [self.peak, *self.rivals], 8
        while len(peaks) > 1:
            heights = self._heights(np.array([peak.point for peak in peaks]), count)
            order = np.argsort(-heights)
            peaks = [peaks[i]._replace(value=heights[i]) for i in order]
            margin = 3 * self.noise * math.sqrt(2 / count)
            if peaks[0].value - peaks[1].value > margin or margin < _SAME_HEIGHT:
                break
            if (count := 2 * count) > most_runs:
                break
        self.peak, self.rivals = peaks[0], peaks[1:]

    def _errors_alone(self, peak: Peak) -> np.ndarray:
        """Each coordinate's standard error, with the others held."""
        return np.linalg.inv(self.covariance(peak)).diagonal() ** -0.5

    def _meets_barriers(self, peak: Peak) -> bool:
        errors = self._errors_alone(peak)
        self.barriers = find_barriers(self.objective, peak.point, errors, self.noise)
        return bool(self.barriers)

    def refine(self) -> None:
        """Bring a rough peak's Monte Carlo error well below its standard error."""
        assert self.peak is not None
        self.peak = self.peak._replace(is_reached=False)
        likelihood, most, rough_noise = self.likelihood, self._most_particles(), self.noise
        self.noise = likelihood.choose_size(self.peak.point[None], _FINE_NOISE, most, self.rng)
        likelihood.forget_faults()
        # An ensemble's noise cannot be sized away, and its bias outweighs this much of it.
        precision = ROUGH / 2 if likelihood.setup.likelihood == "ensemble" else FINE
        is_full = likelihood.setup.likelihood == "particle" and likelihood.size > 0.75 * most
        self.lacks_particles = is_full and (self.noise > _FINE_NOISE or rough_noise > _ROUGH_NOISE)
        rough = self.peak
        if self.lacks_particles:
            if self._meets_barriers(rough):
                return
            # The same holds here, so it takes no more runs than a quiet likelihood would.
            precision = min(FINE * max(self.noise / _FINE_NOISE, 1.0), _LOOSEST)
        close = [rival for rival in self.rivals if rival.value > self.peak.value - 1 - self.noise]
        self.peak = self._settle(
            self.peak.point, self.covariance(self.peak), precision, is_best=True
        )
        moved = abs(self.peak.point - rough.point) / self._errors_alone(rough)
        if self.lacks_particles and moved.max() > _MOVED:
            self.noise = likelihood.noise(self.peak.point[None], self.rng)
            if self._meets_barriers(self.peak):
                return
        self.rivals = [self._settle(one.point, self.covariance(one), precision) for one in close]
        self._put_highest_first(_MOST_REPLICATES)
