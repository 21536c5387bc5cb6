"""The SMC sampler's particles: the records of all its chains, which stay where the chains run.

Python sees sums over them and samples of bounded size, and at the end their values.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.cuda.kernels import Module, compile_kernels
from kacflow.compiler.cuda.mirror import launch_once, point_at
from kacflow.compiler.cuda.primitives import THREADS
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import LANES
from kacflow.engine.population import Trace, padded
from kacflow.engine.selector import Selector
from kacflow.engine.tables import Reduced, Table
from kacflow.laws.streams import child_seed
from kacflow.sampling.targets import passes
from kacflow.sampling.targets.bridge import Bridge, Means, bridge
from kacflow.sampling.targets.chains import Chains
from kacflow.sampling.targets.coordinates import Coordinates
from kacflow.sampling.targets.mixture import Cloud, Fit, points_wanted
from kacflow.sampling.targets.tails import MOST_POINTS
from kacflow.sampling.targets.walk import heated, state_size

_DOUBLINGS = 12  # of the step in temperature, that one pass tries
_POINTS_FOR_A_GUESS = 4000


@functools.cache
def _host_pass() -> Callable[..., int]:
    return compile_functions(passes.visit_all)["visit_all"]


@functools.cache
def device_passes() -> Module:
    return compile_kernels(passes.visit_own, spreads_lanes=True)


class Records:
    """`length` records of each chain. To the selector, a chain is one particle.

    Attributes
    ----------
    table : Table
        By record, column and chain.
    """

    def __init__(self, chains: Chains, length: int, seed: np.random.SeedSequence) -> None:
        self.chains, self.length, self.size = chains, length, length * chains.n_chains
        n, width, device = chains.program.size, padded(chains.n_chains), chains.program.device
        self.table = Table((length, state_size(n), width), device)
        self.selector = Selector(chains.n_chains, n, child_seed(seed, 0), device)
        self._results = Table((max(2 * n, _DOUBLINGS + 3), width), device)
        self._n_dims, self._device, self._all = n, device, range(chains.n_chains)
        self._rng = np.random.default_rng(child_seed(seed, 1))
        self._job = passes.Pass(n_records=length, n_dims=n, width=width)
        point_at(self._job, "records", self.table.address)
        point_at(self._job, "selector", self.selector.table.address)
        point_at(self._job, "parents", self.selector.parents.address)

    def _run(self, task: int, **fields: Any) -> None:
        job = self._job
        usual = {"n_items": self.chains.n_chains, "results": self._results}
        for name, value in (usual | fields).items():
            if isinstance(value, Table):
                point_at(job, name, value.address)
            else:
                setattr(job, name, value)
        job.task, job.meaning = task, self.chains.meaning
        if self._device is None:
            _host_pass()(job.address)
        else:
            launch_once(self._device, device_passes(), "visit_own", -(-job.n_items // THREADS), job)

    def _reduced(self, task: int, n_rows: int, **fields: Any) -> Reduced:
        self._run(task, **fields)
        return self._results[:n_rows].reduced(self._all)

    def _new_key(self) -> int:
        return int(self._rng.integers(2**63))

    def extremes(self, columns: range) -> np.ndarray:
        """The highest values and the lowest, as two rows."""
        ends = {"first_column": columns.start, "stop_column": columns.stop}
        maxima = self._reduced(passes.EXTREMES, 2 * len(columns), **ends).maxima
        return np.array([maxima[::2], -maxima[1::2]])

    def release(self) -> None:
        """Turn the prior's draws into free coordinates."""
        self._run(passes.RELEASE, key=self._new_key())

    def some(self, most: int, table: Table | None = None) -> np.ndarray:
        """Evenly spaced chains, with up to about so many points in all."""
        return (table or self.table).thinned(self._all[:: self.size // most + 1])

    def draw_in_tails(self) -> None:
        """Fit the chains' `Tails` anew. The chains must then be placed again."""
        chains, points = self.chains, self.some(MOST_POINTS)[:, :-2].transpose(0, 2, 1)
        tails = chains.tails.fitted(points)
        if chains.tails.maps_any or tails.maps_any:
            self._run(passes.REMAP, new_meaning=Coordinates.of(chains.space, tails))
        chains.map_onto(chains.space, tails)

    def find_peak(self) -> float:
        """The highest tempered score, to which weights are relative from now on."""
        column = self._n_dims + 1
        peak = self._job.peak = float(self.extremes(range(column, column + 1))[0, 0])
        return peak

    def _sizes(self, step: float, n_steps: int) -> tuple[float, np.ndarray]:
        """The possible points, and the ESS after a step in temperature and after its doublings."""
        found = self._reduced(passes.WEIGH, n_steps + 2, step=step, n_powers=n_steps + 1).sums
        return found[0], found[1:-1] ** 2 / found[2:]

    def next_step(self, most: float, ess_fraction: float) -> float:
        """The rise in temperature that leaves this share of the possible points effective."""
        wanted = math.log(-math.log(ess_fraction))
        while True:
            steps = most * 0.5 ** np.arange(_DOUBLINGS, -1, -1)
            n_possible, sizes = self._sizes(steps[0], len(steps))
            # For normal scores the log of the loss is the variance of the log-weights.
            losses = np.log(np.maximum(np.log(n_possible / sizes), 1e-300))
            if losses[0] <= wanted:
                halvings = np.interp(wanted, np.maximum.accumulate(losses), np.log2(steps / most))
                return float(most * 2**halvings)
            most = steps[0]

    def weigh(self, step: float) -> tuple[float, float]:
        """Weigh for this rise, and select. Returns the log-evidence's gain and the ESS."""
        ess = float(self._sizes(step, 1)[1][0])
        gain = step * self._job.peak + self.selector.weigh().log_increment[0]
        self.selector.select()
        return gain, ess

    def _pick(self, picked: Table, n_items: int, n_sources: int, step: float, **more: Any) -> None:
        sources = {"n_sources": n_sources, "follows_parents": step > 0, "step": step}
        self._run(
            passes.PICK, picked=picked, n_items=n_items, key=self._new_key(), **sources, **more
        )

    def place_children(self, step: float) -> None:
        """Start each chain from one of its parent's records, drawn by weight."""
        self._pick(self.chains.states, self.chains.n_chains, self.chains.n_chains, step)

    def cloud(
        self, temperature: float, step: float = 0.0, n_chains: int | None = None
    ) -> tuple[Cloud, np.ndarray]:
        """The first chains' points, or a sample of as many as a fit can use; and their chains.

        With a `step`, they have the weights by which the chains were just selected.
        """
        n_chains, count = n_chains or self.chains.n_chains, points_wanted(self._n_dims)
        if n_chains * self.length > count:
            states, weights, places = self._sample(count, n_chains, step)
        else:
            columns = self.table.thinned(range(n_chains))
            states = columns.transpose(2, 0, 1).reshape(-1, columns.shape[1])
            ones = np.ones(len(states))
            weights = np.exp(step * (states[:, -1] - self._job.peak)) if step else ones
            places = np.flatnonzero(weights)
            states, weights = states[places], weights[places]
        log_densities = heated(states[:, -2], states[:, -1], temperature)
        return Cloud(states[:, :-2], log_densities, weights), places // self.length

    def _sample(self, count: int, n_chains: int, step: float) -> tuple[np.ndarray, ...]:
        """The distinct states among so many picks, how often each came, and where it lies."""
        shape = padded(count) // LANES, state_size(self._n_dims), LANES
        picked, noted = Table(shape, self._device), Table((padded(count),), self._device)
        self._pick(picked, count, n_chains, step, results=noted)
        states = picked.fetch().transpose(0, 2, 1).reshape(-1, shape[1])
        places, kept, counts = np.unique(noted[:count].fetch(), True, return_counts=True)
        return states[kept], counts.astype(float), places

    def cross(self, fit: Fit, temperature: float, first: int = 0) -> tuple[Bridge, float]:
        """A bridge from a mixture to the records of the chains from `first` on.

        Also gives the spread of the chains' mean terms, which are the selector's first quantity.
        """
        chains = self._all[first:]
        ratios = Table((self.length, 2, self._job.width), self._device)
        self.chains.cross(self.table, ratios, fit.shape(), temperature)

        def means(guess: float) -> Means:
            self._run(passes.BRIDGE, ratios=ratios, guess=guess)
            return Means(*self._results[:3].reduced(chains).sums / len(chains))

        guess = float(np.median(self.some(_POINTS_FOR_A_GUESS, ratios)[:, 0]))
        crossing = bridge(means, guess, len(chains) * self.length)
        square = self._results[3:4].reduced(chains).sums[0] / len(chains)
        return crossing, math.sqrt(max(square - crossing.mean_term**2, 0.0))

    def finish(self) -> Trace:
        """Turn the coordinates into values. The trace summarises the chains' means."""
        self._run(passes.VALUES)
        return self.selector.weigh(self._n_dims)

    def points(self) -> np.ndarray:
        """By record, chain and coordinate. This alone brings whole records to the host."""
        return self.table.fetch()[:, :-2, : self.chains.n_chains].transpose(0, 2, 1)
