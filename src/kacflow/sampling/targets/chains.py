"""Metropolis-Hastings chains as Python sees them, and the tuning of their steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.cuda.mirror import point_at
from kacflow.compiler.primitives import LANES
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.kernels import Kernel, compiled_kernel, fault_codes
from kacflow.engine.population import BLOCK, FAULTY, STRIDE, padded
from kacflow.engine.tables import Table
from kacflow.laws.streams import Seed
from kacflow.sampling.targets import walk
from kacflow.sampling.targets.coordinates import Coordinates
from kacflow.sampling.targets.kernel import N_SCORES
from kacflow.sampling.targets.mixture import standard_fit
from kacflow.sampling.targets.moves import GLIDE, WALK, Shape
from kacflow.sampling.targets.program import Program
from kacflow.sampling.targets.space import Space
from kacflow.sampling.targets.tails import Tails
from kacflow.sampling.targets.walk import Walk

_MOVES_A_TASK = 1024  # few enough for Ctrl-C, and enough to hide the engine's own work
_COST_OF_A_MOVE = 20  # at least, in the engine's particle-moves
_ACCEPTANCE = 0.3
_FULL_GLIDE = np.e  # at which every glide is an independent draw


@functools.cache
def _kernel() -> Kernel:
    notice = "kacflow: compiling the samplers; this happens once after installing."
    return compiled_kernel(walk.advance, notice=notice)


@dataclass
class Tuning:
    """The default moves' shape and lengths."""

    shapes: tuple[Shape, Shape]  # for the chains before `split`, and for the rest
    walk_step: float
    glide_step: float = 1.0
    split: int = 0
    only_walks: bool = False

    @classmethod
    def untuned(cls, n_dims: int) -> "Tuning":
        return cls((standard_fit(n_dims).shape(),) * 2, 2.0 / np.sqrt(n_dims))

    def adapt(self, accepted: np.ndarray, tried: np.ndarray) -> None:
        """Move the lengths towards the wanted acceptance, given the moves of each kind."""
        acceptance = np.where(tried > 0, accepted / np.maximum(tried, 1), np.nan)
        self.walk_step *= _rescaling(acceptance[WALK])
        self.glide_step = min(self.glide_step * _rescaling(acceptance[GLIDE]), _FULL_GLIDE)


def _rescaling(acceptance: float) -> float:
    """On a normal target in many dimensions, a step s is accepted at the rate 2 Phi(-c s)."""
    if np.isnan(acceptance):
        return 1.0
    if acceptance < 0.01:
        return 0.2
    quantile = NormalDist().inv_cdf
    return quantile(_ACCEPTANCE / 2) / quantile(min(acceptance, 0.85) / 2)


class Run(NamedTuple):
    """What chains recorded."""

    points: np.ndarray  # free coordinates, by record, chain and coordinate
    settled: np.ndarray  # by record and chain
    tempered: np.ndarray
    accepted: np.ndarray  # moves of each kind, over all chains
    tried: np.ndarray

    @classmethod
    def of(cls, records: np.ndarray, n_chains: int, tallies: np.ndarray) -> "Run":
        kept = records[:, :, :n_chains]
        return cls(kept[:, :-2].transpose(0, 2, 1), kept[:, -2], kept[:, -1], *tallies)


def new_records(n_records: int, n_dims: int, n_chains: int) -> Table:
    shape = n_records, walk.state_size(n_dims), padded(n_chains)
    check_memory(8 * math.prod(shape), "The draws")
    return Table(shape)


class HostWalk:
    """Runs a `Walk` on the CPU's engine, which lends it threads and random streams."""

    def __init__(self, inputs: Walk, program: Program, seed: Seed, n_threads: int | None) -> None:
        kernel, n = _kernel()._replace(escaped=program.kernel.escaped), program.size
        self.engine = Engine(kernel, inputs.n_chains, 1, 0, Settings(n_threads=n_threads), seed)
        self._walk, self._unread = inputs, self.engine.new_trace(1)
        inputs.target, inputs.target_inputs = program.kernel.address, program.inputs.address
        n_blocks = self.engine.population.n_blocks
        sizes = {"trials": (n + N_SCORES) * STRIDE, "workspace": walk.workspace_size(n)}
        inputs.allocate({name: n_blocks * size for name, size in sizes.items()})

    def run(
        self, n_rows: int, progress: Callable[[int], None] | None
    ) -> tuple[int, np.ndarray] | None:
        """Returns a fault's code and its point, if there was one."""
        engine, inputs = self.engine, self._walk
        cost = inputs.n_moves * _COST_OF_A_MOVE if inputs.n_moves > 1 else 1
        trace = self._unread if n_rows == 1 else engine.new_trace(n_rows)
        engine.load(inputs, np.zeros(n_rows, np.int64), trace, cost)
        if engine.run(progress) != FAULTY:
            return None
        codes = fault_codes(engine.log_weights())
        chain = int((codes >= 0).argmax())
        trials = inputs.trials.reshape(-1, inputs.n_dims + N_SCORES, STRIDE)
        return int(codes[chain]), trials[chain // BLOCK, :, chain % LANES]


class Chains:
    """Chains on the program's device. Their records are tables by record, column and chain.

    Attributes
    ----------
    states : Table
        The present ones, by vector of chains.
    """

    def __init__(self, program: Program, n_chains: int, seed: Seed, n_threads: int | None) -> None:
        self.program, self.n_chains = program, n_chains
        n, width, device = program.size, padded(n_chains), program.device
        self.states = Table((width // LANES, walk.state_size(n), LANES), device)
        self._tallies = Table((walk.N_KINDS, width), device)
        self._walk = Walk(proposes=program.proposes, n_dims=n, n_chains=n_chains, width=width)
        self._walk.moves_per_row = _MOVES_A_TASK // min(width, BLOCK)
        point_at(self._walk, "states", self.states.address)
        point_at(self._walk, "tallies", self._tallies.address)
        self.map_onto(program.space, Tails.light(n))
        self._runner: Any
        if device is None:
            self._runner = HostWalk(self._walk, program, seed, n_threads)
        else:
            from kacflow.sampling.targets.device_walk import DeviceWalk

            self._runner = DeviceWalk(self._walk, device, program.kernel, program.inputs, seed)

    def __reduce__(self) -> tuple[Any, ...]:
        """The CPU's chains can go on in another process."""
        arrays = self.states.array, self._runner.engine.population.streams
        state = self.space, self.tails, self._walk.moves_before, *arrays
        return Chains, (self.program, self.n_chains, 0, 1), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        space, tails, self._walk.moves_before, states, streams = state
        self.states.array[:], self._runner.engine.population.streams[:] = states, streams
        self.map_onto(space, tails)

    def map_onto(self, space: Space, tails: Tails) -> None:
        """Say what the chains' coordinates mean. They must then be placed again."""
        self.space, self.tails = space, tails
        self.meaning = self._walk.meaning = Coordinates.of(space, tails)

    def _run(
        self,
        request: int,
        records: Table,
        first: int = 0,
        thinning: int = 1,
        progress: Callable[[int], None] | None = None,
        forgives: bool = False,
    ) -> None:
        inputs, (n_records, _, width) = self._walk, records.array.shape
        inputs.request, inputs.forgives, inputs.record_width = request, forgives, width
        inputs.n_moves, inputs.thinning = n_records * thinning, thinning
        point_at(inputs, "records", records.address + 8 * first)
        per_row = inputs.moves_per_row
        told = progress and (lambda row: progress(row * per_row))
        if fault := self._runner.run(-(-n_records * thinning // per_row), told):
            raise self.program.fault(*fault)

    def draw_into(self, records: Table) -> None:
        """Fill them with points from the prior. The states are lost."""
        self._run(walk.DRAWS, records)

    def score(self, records: Table) -> None:
        """Fill in their scores, which leaves the chains at the last."""
        self._run(walk.SCORES, records)

    def cross(self, records: Table, ratios: Table, shape: Shape, temperature: float) -> None:
        """Fill in the log-ratios of target to shape, at the records and at as many draws from it.

        No chain has tried the prior's far draws, so there a failure of the target is no error.
        """
        self._walk.first_shape, self._walk.temperature = shape, temperature
        point_at(self._walk, "ratios", ratios.address)
        self._run(walk.CROSSES, records, forgives=temperature == 0)

    @functools.cached_property
    def _record(self) -> Table:
        """For points that Python handles."""
        shape = 1, walk.state_size(self.program.size), self._walk.width
        return Table(shape, self.program.device)

    def draw(self) -> np.ndarray:
        """A point from the prior for each chain. The states are lost."""
        self.draw_into(self._record)
        return np.array(self._record.fetch()[0, :-2, : self.n_chains].T, order="C")

    def place(self, points: np.ndarray, forgives: bool = False) -> np.ndarray:
        """Put the first chains at these free coordinates, and return the log-densities.

        If it `forgives`, a point at which the target fails has zero density.
        """
        record, n = self._record, len(points)
        record.array[0, :-2, :n], record.array[0, :-2, n:] = points.T, points[-1, :, None]
        record.send()
        self._run(walk.SCORES, record, forgives=forgives)
        return np.add(*record.fetch()[0, -2:, :n])  # type: ignore[no-any-return]

    def move(self, n_records: int, thinning: int, temperature: float, tuning: Tuning) -> Run:
        """On the CPU: record the states after every `thinning` moves."""
        records = new_records(n_records, self.program.size, self.n_chains)
        tallies = self.move_into(records, thinning, temperature, tuning)
        return Run.of(records.array, self.n_chains, tallies)

    def move_into(
        self,
        records: Table,
        thinning: int,
        temperature: float,
        tuning: Tuning,
        first: int = 0,
        progress: Callable[[int], None] | None = None,
    ) -> np.ndarray:
        """Fill in the records of the chains from `first` on, telling `progress` the moves made.

        Returns the moves of each kind that were accepted, and those that were tried.
        """
        inputs = self._walk
        inputs.temperature, (inputs.first_shape, inputs.second_shape) = temperature, tuning.shapes
        for name in "split", "walk_step", "glide_step", "only_walks":
            setattr(inputs, name, getattr(tuning, name))
        self._run(walk.MOVES, records, first, thinning, progress)
        tried, n_moves = np.zeros(walk.N_KINDS), inputs.n_moves
        for move in range(min(walk.CYCLE, n_moves)):
            tried[walk.kind_of(inputs, move)] += len(range(move, n_moves, walk.CYCLE))
        inputs.moves_before += n_moves
        return np.array([self._tallies.reduced(range(self.n_chains)).sums, tried * self.n_chains])
