"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein), or the plain kind on an
exact likelihood.

Where a mixture fits the posterior well, most moves are independent draws from it, which are worth
several times as much as the steps of a random walk.
"""

import math
from typing import Any

import numpy as np

from kacflow.errors import AccuracyError
from kacflow.fitting.chains import Chains
from kacflow.fitting.likelihood import Likelihood
from kacflow.fitting.outcome import Outcome
from kacflow.fitting.walkers import Mover, Walkers
from kacflow.sampling.targets.mixture import Cloud, Fit, standard_fit

_WANTED_NOISE = 0.85  # of the log-likelihood: near the cheapest, as Pitt and others found
_HOPELESS_NOISE = 4.0
_MOVES_A_RUN = 10**8
_WINDOWS = 1, 2, 4  # of the warm-up, between which the mixture is fitted again
_SHAPE = "weights", "centres", "factors", "df"
_MOST_FITTED = 20_000  # draws


def _most_particles(likelihood: Likelihood) -> int:
    return max(_MOVES_A_RUN // likelihood.setup.n_moves, 8192)


def size_for_chains(likelihood: Likelihood, peak: np.ndarray, rng: np.random.Generator) -> None:
    noise = likelihood.choose_size(peak[None], _WANTED_NOISE, _most_particles(likelihood), rng)
    if noise > _HOPELESS_NOISE:
        raise AccuracyError(
            f"The log-likelihood varies by {noise:.2g} from run to run, and chains cannot move "
            "unless that is about 1. Give more particles, or use the method ml."
        )


class MarginalChains(Chains):
    def __init__(
        self,
        likelihood: Likelihood,
        rng: np.random.Generator,
        earlier: Outcome | None,
        n_draws: int = 1000,
        n_chains: int = 8,
        n_starts: int | None = None,
    ) -> None:
        super().__init__(likelihood, rng, earlier, n_draws, n_chains, n_starts)
        assert likelihood.setup.priors is not None
        shape = standard_fit(self.unknowns.size)
        self._mover = Mover(likelihood.setup.priors, likelihood.totals, shape, rng)
        self._walkers = Walkers(*np.zeros((4, 0)))
        self._visited: list[Walkers] = []
        self._leap_rate = 0.1

    def warm_up(self, shape: Fit) -> None:
        likelihood, mover, n = self.likelihood, self._mover, self.unknowns.size
        size_for_chains(likelihood, shape.centres[0], self.rng)
        mover.shape = shape
        drawn, ratios = mover.proposals(8 * self.n_chains)
        if ratios.max() == -math.inf:
            raise likelihood.impossible("around the peak of the posterior")
        # By weight and without replacement, so that the chains start apart.
        order = np.argsort(-ratios - self.rng.gumbel(size=len(ratios)))
        self._walkers = drawn.take(np.resize(order[ratios[order] > -math.inf], self.n_chains))
        unit, done = (60 + 15 * n * (n + 3) / 2) / self.n_chains, 0.0
        for window in _WINDOWS:
            self.take_steps(int(window * unit) + 1, "Warming up", done, window / sum(_WINDOWS))
            done += window / sum(_WINDOWS)
            self.retune()
            if window == _WINDOWS[1] and likelihood.chooses_size:
                # The noise where the chains go may differ from that at the peak.
                points = self._walkers.points
                likelihood.choose_size(points, _WANTED_NOISE, _most_particles(likelihood), self.rng)
                rescored = mover.scored(points)
                self._walkers = self._walkers.replaced(rescored.log_densities > -math.inf, rescored)

    def retune(self) -> None:
        late = self._visited = self._visited[len(self._visited) // 4 :]
        if late:
            densities = np.array([one.log_densities for one in late])
            points = np.array([one.points for one in late])
            self._mover.reshape(Cloud.of_chains(points, densities))

    def advance(self) -> list[np.ndarray]:
        rate = self._leap_rate
        n_leaps, n_walks = (12, 1) if rate > 0.2 else (3, 1) if rate > 0.05 else (1, 3)
        steps = self._mover.leap(self._walkers, n_leaps)
        self._leap_rate += 0.2 * (np.mean([moved for _, moved in steps]) - rate)
        for _ in range(n_walks):
            steps.append(self._mover.walk(steps[-1][0]))
        self._walkers = steps[-1][0]
        self._visited += [walkers for walkers, _ in steps]
        del self._visited[: -(_MOST_FITTED // self.n_chains)]
        self.n_moved += sum(int(moved.sum()) for _, moved in steps)
        self.n_tried += len(steps) * self.n_chains
        return [walkers.points for walkers, _ in steps]

    def state(self) -> dict[str, Any]:
        if not len(self._walkers.seeds):
            return self._earlier
        shape = {f"shape_{name}": getattr(self._mover.shape, name) for name in _SHAPE}
        return self._walkers._asdict() | shape | {"n_particles": self.likelihood.size}

    def restore(self, state: dict[str, Any]) -> None:
        weights, centres, factors, df = (np.array(state[f"shape_{name}"]) for name in _SHAPE)
        shape = Fit.of(weights, centres, factors, float(df))
        self._mover.shape, self.likelihood.size = shape, state["n_particles"]
        self._walkers = Walkers(*(np.array(state[name]) for name in Walkers._fields))
