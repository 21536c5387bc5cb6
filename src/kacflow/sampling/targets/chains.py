"""Metropolis-Hastings chains as Python sees them, and the tuning of their steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kacflow.arguments import check_memory
from kacflow.compiler.memory import aligned
from kacflow.compiler.primitives import LANES
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.kernels import Kernel, compiled_kernel, fault_codes
from kacflow.engine.population import BLOCK, FAULTY, MAY_SELECT, STRIDE, WEIGHS, Trace, padded
from kacflow.laws.streams import Seed, child_seed, seed_sequence
from kacflow.sampling.targets import walk
from kacflow.sampling.targets.kernel import N_SCORES, SETTLED, TEMPERED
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
_TRAVELLING = "low", "high", "is_whole", *Tails._fields, "moves_before"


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

    def adapt(self, acceptance: np.ndarray) -> None:
        """Move the lengths towards the wanted acceptance, given the rate of each kind of move."""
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

    @property
    def acceptance(self) -> np.ndarray:
        return np.where(self.tried > 0, self.accepted / np.maximum(self.tried, 1), np.nan)


def new_records(n_records: int, n_dims: int, n_chains: int) -> np.ndarray:
    shape = n_records, n_dims + 2, padded(n_chains)
    check_memory(8 * math.prod(shape), "The draws")
    return aligned(math.prod(shape)).reshape(shape)


class Chains:
    """Chains that the engine moves, and may weigh and select as its particles.

    `n_averaged` is the number of columns that `weigh` can be given.
    """

    def __init__(
        self,
        program: Program,
        n_chains: int,
        seed: Seed,
        n_threads: int | None,
        n_averaged: int = 0,
    ) -> None:
        self.program, self.n_chains = program, n_chains
        n, width, n_blocks = program.size, padded(n_chains), -(-n_chains // BLOCK)
        kernel = _kernel()._replace(escaped=program.kernel.escaped)
        settings = Settings(ess_threshold=1.0, n_threads=n_threads)
        self._engine = Engine(kernel, n_chains, 1, 1 + n_averaged, settings, seed)
        self._unread = self._engine.new_trace(1)
        self._walk = Walk(
            population=self._engine.population,
            target=program.kernel.address,
            target_inputs=program.inputs.address,
            proposes=program.proposes,
            n_dims=n,
            width=width,
            moves_per_row=_MOVES_A_TASK // min(width, BLOCK),
        )
        self._walk.allocate(
            {
                "summaries": (1 + n_averaged) * width,
                "states": width * walk.state_size(n),
                "trials": n_blocks * (n + N_SCORES) * STRIDE,
                "workspace": n_blocks * walk.workspace_size(n),
            }
        )
        self._states = self._walk.states.reshape(-1, walk.state_size(n), LANES).transpose(0, 2, 1)
        self.map_onto(program.space, Tails.light(n))
        if program.on_gpu:
            from kacflow.sampling.targets.device_walk import DeviceWalk

            own_seed = child_seed(seed_sequence(seed), 0)
            self._on_gpu = DeviceWalk(self._walk, program.kernel, program.inputs, own_seed)

    def __reduce__(self) -> tuple[Any, ...]:
        """Chains that only move, and are never weighed, can go on in another process."""
        state = {name: getattr(self._walk, name) for name in _TRAVELLING}
        streams = self._engine.population.streams
        return Chains, (self.program, self.n_chains, 0, 1), (state, self._states, streams)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        fields, self._states[:], self._engine.population.streams[:] = state
        for name, value in fields.items():
            setattr(self._walk, name, value)

    def map_onto(self, space: Space, tails: Tails) -> None:
        """Say what the chains' coordinates mean. They must then be placed again."""
        inputs = self._walk
        inputs.low, inputs.high, inputs.is_whole = space
        inputs.centres, inputs.scales, inputs.slopes, inputs.leader = tails

    def _run(self, requests: ArrayLike, progress: Callable[[int], None] | None = None) -> Trace:
        engine, inputs, requests = self._engine, self._walk, np.asarray(requests)
        is_read = len(requests) > 1 or requests[0] == WEIGHS
        trace = engine.new_trace(len(requests)) if is_read else self._unread
        if self.program.on_gpu and not requests[0] & (WEIGHS | MAY_SELECT):
            if fault := self._on_gpu.run(requests, progress):
                raise self.program.fault(*fault)
            return trace
        cost = inputs.n_moves * _COST_OF_A_MOVE if requests[0] == walk.MOVES else 1
        engine.load(inputs, requests, trace, cost)
        if engine.run(progress) == FAULTY:
            codes = fault_codes(engine.population.log_weights[: self.n_chains])
            chain = int((codes >= 0).argmax())
            trials = inputs.trials.reshape(-1, self.program.size + N_SCORES, STRIDE)
            raise self.program.fault(int(codes[chain]), trials[chain // BLOCK, :, chain % LANES])
        return trace

    def _columns(self, columns: slice | int) -> np.ndarray:
        part = np.array(self._states[:, :, columns])
        return part.reshape(-1, *part.shape[2:])[: self.n_chains]

    def draw(self) -> np.ndarray:
        """A point from the prior for each chain. The states are lost."""
        self._run([walk.DRAWS])
        return self._columns(slice(self.program.size))

    def place(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Put the chains at these free coordinates. Returns the settled and tempered scores."""
        n = self.program.size
        filled = points[np.minimum(np.arange(self._walk.width), len(points) - 1)]
        self._states[:, :, :n] = filled.reshape(-1, LANES, n)
        self._run([walk.SCORES])
        return self._columns(n + SETTLED), self._columns(n + TEMPERED)

    def probe(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`place` for at most `n_chains` points, where a failure of the target is no error."""
        self._walk.forgives = True
        settled, tempered = self.place(points)
        self._walk.forgives = False
        return settled[: len(points)], tempered[: len(points)]

    def move(self, n_records: int, thinning: int, temperature: float, tuning: Tuning) -> Run:
        """Record the states after every `thinning` moves."""
        records = new_records(n_records, self.program.size, self.n_chains)
        tallies = self.move_into(records, 0, thinning, temperature, tuning)
        return Run.of(records, self.n_chains, tallies)

    def move_into(
        self,
        records: np.ndarray,
        first: int,
        thinning: int,
        temperature: float,
        tuning: Tuning,
        progress: Callable[[int], None] | None = None,
    ) -> np.ndarray:
        """Fill in the records of the chains from `first` on, telling `progress` the moves made.

        Returns the moves of each kind that were accepted, and those that were tried.
        """
        inputs, n_moves = self._walk, len(records) * thinning
        inputs.records, inputs.record_width = records.ravel()[first:], records.shape[2]
        inputs.n_moves, inputs.thinning, inputs.temperature = n_moves, thinning, temperature
        inputs.first_shape, inputs.second_shape = tuning.shapes
        for name in "split", "walk_step", "glide_step", "only_walks":
            setattr(inputs, name, getattr(tuning, name))
        tallies = self._states[:, :, self.program.size + N_SCORES :]
        tallies[:] = 0
        per_row = inputs.moves_per_row
        requests = np.full(-(-n_moves // per_row), walk.MOVES)
        self._run(requests, progress and (lambda row: progress(row * per_row)))
        tried = np.zeros(walk.N_KINDS)
        for move in range(min(walk.CYCLE, n_moves)):
            tried[walk.kind_of(inputs, move)] += len(range(move, n_moves, walk.CYCLE))
        inputs.moves_before += n_moves
        return np.array([tallies.sum(axis=(0, 1)), tried * self.n_chains])

    def weigh(self, log_potentials: np.ndarray, averaged: np.ndarray | None = None) -> Trace:
        """Weigh the chains. The trace's columns from 1 on are the means of `averaged`."""
        summaries = self._walk.summaries.reshape(-1, self._walk.width)[:, : self.n_chains]
        summaries[0], summaries[1:] = log_potentials, 0.0 if averaged is None else averaged.T
        return self._run([WEIGHS])

    def select(self) -> np.ndarray:
        """Select among the chains by their weights, and return each child's parent, in order."""
        self._run([MAY_SELECT])
        return self._engine.snapshot().states[:, 0].astype(np.int64)
