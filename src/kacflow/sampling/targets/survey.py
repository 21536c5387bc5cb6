"""Search for modes that a sampler has missed, and return a mixture that covers them.

Under tempering a mode's share at first follows its volume, so a narrow one is lost however much
mass it holds. Single evaluations find it far more cheaply than particles do: a probe from which
the density sags on the way to the nearest known centre may lie in the basin of some other mode.
"""

import math
from typing import NamedTuple

import numpy as np

from kacflow.laws.streams import child_seed
from kacflow.sampling.targets.chains import Chains
from kacflow.sampling.targets.mixture import Cloud, Fit
from kacflow.sampling.targets.moves import MOST_COMPONENTS
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.refinement import defended, refined
from kacflow.sampling.targets.space import Space
from kacflow.sampling.targets.tails import Tails

LEAST_EFFORT = 2000  # smaller runs are meant to be quick
_PROBES, _PROBED_NUMBERS = 50, 400  # at most, for each particle
_BATCH, _CLIMBERS, _LIGHT_CLIMBERS = 4096, 128, 16
_STRIDE = 0.2  # of the way from a probe to a centre
_NEAREST, _FARTHEST = 3.0, 200.0  # in deviations of a known mode
_MOST_ROUNDS, _MODES_A_ROUND = 4, 8
_NEGLIGIBLE = -15.0  # a mode's log-share, which its first rough shape may understate


class Strays(NamedTuple):
    """Probes that may lead to new modes."""

    points: np.ndarray
    heights: np.ndarray  # log-densities
    # The depth below a centre after a stride towards it, over the depth before, for the nearest
    # centre. It is the same all over a normal law, and above 1 across a valley.
    sags: np.ndarray

    def only(self, chosen: np.ndarray) -> "Strays":
        return Strays(*(array[chosen] for array in self))

    def most_promising(self) -> "Strays":
        """High ones beyond a valley, though not all from one basin, and those that sag most."""
        beyond = np.flatnonzero(self.sags > 1)
        n = min(len(beyond), _CLIMBERS * 3 // 4)
        ranks = np.arange(n) + (np.linspace(0, 1, n) ** 3 * (len(beyond) - n)).astype(int)
        high = beyond[np.argsort(-self.heights[beyond])[ranks]]
        others = np.argsort(np.where(self.sags > 1, 0, -self.sags))[: _CLIMBERS - n]
        return self.only(np.concatenate([high, others]))


class Survey:
    """Works in the chains' coordinates. The target may fail far out, which counts as no mass."""

    def __init__(
        self,
        program: Program,
        space: Space,
        tails: Tails,
        seed: np.random.SeedSequence,
        n_threads: int | None,
    ) -> None:
        self.program, self.space, self.tails = program, space, tails
        self._few = Chains(program, _CLIMBERS, child_seed(seed, 0), 1)
        self._many = Chains(program, _BATCH, child_seed(seed, 1), n_threads)
        for chains in self._few, self._many:
            chains.map_onto(space, tails)
        self._rng = np.random.default_rng(child_seed(seed, 2))

    def score(self, points: np.ndarray) -> np.ndarray:
        """The target's log-density."""
        scores, done = np.empty(len(points)), 0
        while left := len(points) - done:
            chains = self._many if left > 3 * _CLIMBERS else self._few
            part = slice(done, done + min(left, chains.n_chains))
            scores[part], done = chains.place(points[part], forgives=True), part.stop
        return scores

    def improved(self, fit: Fit, cloud: Cloud, effort: int) -> Fit | None:
        """A closer fit than the one to this cloud, unless its one component will do.

        The search costs about as much as SMC does with `effort` particles.
        """
        size = self.program.size
        some = slice(None, None, len(cloud.points) // 1000 + 1)
        ratios = cloud.log_densities[some] - fit.log_density(cloud.points[some])
        log_mass, usual = np.quantile(ratios, [0.5, 0.95])
        n_probes = effort * min(effort / 200, _PROBES, _PROBED_NUMBERS / size)
        with np.errstate(all="ignore"):
            found = [self._strays(fit) for _ in range(math.ceil(n_probes / (4 * _BATCH)))]
            strays = Strays(*map(np.concatenate, zip(*found, strict=True)))
            n_known = len(fit.weights)
            for _ in range(_MOST_ROUNDS):
                n_before = len(fit.weights)
                fit = self._with_modes(fit, strays, log_mass, usual + 3)
                if len(fit.weights) == n_before:
                    break
                strays = self._sifted(strays, fit)
            if len(fit.weights) == 1:
                return None
            closer = refined(fit, self.score, self._rng)
        return defended(closer or fit) if closer or len(fit.weights) > n_known else None

    def _probes(self, fit: Fit) -> np.ndarray:
        """Four batches, at every scale from a known mode's up: in its shape, and in the prior's."""
        rng, size = self._rng, self.program.size
        k = rng.choice(len(fit.weights), p=fit.weights)
        centre, n_shaped = fit.centres[k], _BATCH if self.program.has_prior else 4 * _BATCH
        spreads = _NEAREST * (_FARTHEST / _NEAREST) ** rng.random((n_shaped, 1))
        steps = spreads * rng.standard_normal((n_shaped, size)) @ fit.factors[k].T
        if self.program.has_prior:
            values = np.concatenate([self._many.draw() for _ in range(3)])
            drawn = self.tails.drawn_in(self.space.free(values, rng)) - centre
            # Far beyond the prior, a likelihood may be very slow.
            steps = steps[(abs(steps) <= abs(drawn[:_CLIMBERS]).max(axis=0)).all(axis=1)]
            reach = np.median(np.linalg.norm(drawn[:_CLIMBERS] @ fit.inverse_factors[k].T, axis=1))
            drawn[:_BATCH] *= min(_NEAREST * math.sqrt(size) / reach, 1) ** rng.random((_BATCH, 1))
            steps = np.concatenate([drawn, steps])
        return centre + steps  # type: ignore[no-any-return]

    def _sifted(self, strays: Strays, fit: Fit) -> Strays:
        """Those that a valley parts from their nearest centres, and those that sag most."""
        summits = self.score(fit.centres)
        # Nearest by each component's own shape, and then by a common one.
        common = Fit.of(fit.weights, fit.centres, fit.factors * 0 + _spread(fit), fit.df)
        for measure in (fit, common)[: len(summits)]:
            points, heights, sags = strays
            nearest = measure.squares(points).argmin(axis=0) if len(summits) > 1 else 0
            summit = summits[nearest]
            onwards = self.score(points + _STRIDE * (fit.centres[nearest] - points))
            sag = (summit - onwards) / (summit - heights)
            # Nothing is known of the way down from a point above the centre.
            sag = np.where(heights < summit, sag, 2.0 * (onwards < summit))
            sags = np.minimum(sags, np.where(summit > -math.inf, sag, 2.0 * (onwards < heights)))
            strays = Strays(points, heights, sags)
            if (n_dropped := len(sags) - max(len(sags) // 16, _CLIMBERS)) > 0:
                strays = strays.only(sags > min(np.partition(sags, n_dropped)[n_dropped], 1))
        return strays

    def _strays(self, fit: Fit) -> Strays:
        points = self._probes(fit)
        heights = self.score(points)
        strays = Strays(points, heights, np.full(len(points), math.inf)).only(heights > -math.inf)
        return self._sifted(strays, fit)

    def _with_modes(self, fit: Fit, strays: Strays, log_mass: float, missed: float) -> Fit:
        """With a component for each summit where the log-ratio to the fit is above `missed`."""
        main, chosen = int(fit.weights.argmax()), strays.most_promising()
        # A light component may mark a mode whose shape it has not got.
        light = fit.centres[np.argsort(fit.weights)[:-1][:_LIGHT_CLIMBERS]]
        points = np.concatenate([light, chosen.points])[:_CLIMBERS]
        if not len(points):
            return fit
        points, heights, widths = self._climbed(points, fit, main)
        size, factor = self.program.size, fit.factors[main]
        log_volumes = size * np.log(widths * math.sqrt(math.tau * math.e))
        log_shares = heights + log_volumes + np.log(factor.diagonal()).sum() - log_mass
        for _ in range(min(_MODES_A_ROUND, MOST_COMPONENTS - len(fit.weights))):
            is_new = (heights - fit.log_density(points) > missed) & (log_shares > _NEGLIGIBLE)
            if not is_new.any():
                break
            best = np.where(is_new, log_shares, -math.inf).argmax()
            fit = fit.joined(points[[best]], widths[best] * factor[None], [0.1])
            near = np.linalg.norm((points - points[best]) @ fit.inverse_factors[-1].T, axis=1)
            log_shares[near < 5 * math.sqrt(size)] = -math.inf
        return fit

    def _climbed(
        self, points: np.ndarray, fit: Fit, k: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Random walks in the shape of component k. Their steps come to tell each mode's width."""
        size, rng, heights = self.program.size, self._rng, self.score(points)
        distances = np.linalg.norm((points - fit.centres[k]) @ fit.inverse_factors[k].T, axis=1)
        steps = 0.02 * distances / math.sqrt(size)
        for _ in range(min(60 + 20 * size, 500)):
            moved = points + steps[:, None] * rng.standard_normal(points.shape) @ fit.factors[k].T
            scores = self.score(moved)
            taken = scores - heights > -rng.standard_exponential(len(points))
            points[taken], heights[taken] = moved[taken], scores[taken]
            steps *= np.where(taken, 1.26, 0.9)
        return points, heights, steps * math.sqrt(size) / 2.4


def _spread(fit: Fit) -> np.ndarray:
    """A diagonal factor for the whole mixture."""
    variances = fit.centres.var(axis=0) + (fit.factors**2).sum(axis=2).mean(axis=0)
    return np.diag(np.sqrt(variances))
