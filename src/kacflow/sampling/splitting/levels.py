"""The climb from level to level, which is the same for vectors and for paths.

A level is two rows of the engine: the first gives zero weight to the particles below it, and the
second selects among the others and makes the copies differ again.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kacflow.compiler.memory import Floats, Record, Words
from kacflow.engine.accuracy import has_collapsed, standard_error
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.kernels import Kernel, fault_codes
from kacflow.engine.lineages import student_factor
from kacflow.engine.population import BLOCK, FAULTY, MAY_SELECT, STRIDE, WEIGHS, Trace
from kacflow.engine.progress import progress_bar
from kacflow.errors import ModelError
from kacflow.laws.streams import Seed

# What a row asks for, beside the engine's own bits.
STARTS, RENEWS, SHOWS = 4, 8, 16

_SMALLEST_LOG = math.log(1e-300)
_BAR = 100


class Inputs(Record):
    """What every splitting kernel reads and writes."""

    requests: Words
    parameters: Words
    level: float  # the least score that survives
    scores: Floats  # of each particle, after the last row


def export(tile: Floats, column: int, size: int, values: Floats, block: int) -> None:
    for i in range(size):
        values[block * BLOCK + i] = tile[column * STRIDE + i]


def cut(tile: Floats, column: int, size: int, potentials: Floats, level: float) -> None:
    for i in range(size):
        potentials[i] = 0.0 if tile[column * STRIDE + i] >= level else -math.inf


def by_particle(n_particles: int) -> np.ndarray:
    """Room for a number for each particle, those that fill up the last block included."""
    return np.zeros(n_particles + -n_particles % BLOCK)


class Splitter:
    """A population that can be cut at a level. Subclasses say what a particle is."""

    engine: Engine
    inputs: Inputs
    trace: Trace  # of the last batch of rows

    def open(
        self, kernel: Kernel, n: int, n_fields: int, n_columns: int, seed: Seed, threads: int | None
    ) -> None:
        settings = Settings(ess_threshold=1.0, n_threads=threads)
        self.engine = Engine(kernel, n, n_fields, n_columns, settings, seed)
        self.inputs.scores = by_particle(n)

    def run(self, *requests: int) -> None:
        """Take the engine through these rows. A fault is raised."""
        self.inputs.requests = np.array(requests)
        self.trace = self.engine.new_trace(len(requests))
        self.engine.load(self.inputs, self.inputs.requests, self.trace, self.work())
        if self.engine.run() == FAULTY:
            codes = fault_codes(self.engine.population.log_weights[: self.engine.n_particles])
            raise self.fault(self.engine.columns_of(int(codes.argmax())))

    def start(self) -> None:
        self.run(STARTS)

    def split(self, level: float) -> None:
        self.inputs.level = level
        self.run(WEIGHS, MAY_SELECT | RENEWS)

    def work(self) -> int:
        """Roughly how many cheap moves a particle's next level costs."""
        raise NotImplementedError

    def fault(self, columns: Any) -> ModelError:
        raise NotImplementedError


class Level(NamedTuple):
    """The estimate of the probability of a score of at least `score`."""

    score: float
    log_probability: float
    error: float  # of the logarithm; infinite once too few particles have carried the run


def next_level(scores: np.ndarray, threshold: float, survival: float) -> float:
    """Just above the highest score to be dropped, so that all of its ties go with it.

    The level then tells nothing of the survivors but that they are above it, which is what keeps
    the estimate unbiased (Brehier, Gazeau, Goudenege, Lelievre and Rousset).
    """
    last = min(max(round(len(scores) * (1 - survival)), 1), len(scores) - 1) - 1
    return min(math.nextafter(np.partition(scores, last)[last], math.inf), threshold)


def climb(
    splitter: Splitter, threshold: float, survival: float, progress: bool | None
) -> tuple[list[Level], bool]:
    """The levels that were passed, and whether the last is the threshold."""
    splitter.start()
    scores = splitter.inputs.scores[: splitter.engine.n_particles]
    levels: list[Level] = []
    log_probability, collapsed = 0.0, False
    with progress_bar("Splitting", _BAR, progress) as advance:
        while log_probability > _SMALLEST_LOG:
            level = next_level(scores, threshold, survival)
            n_survivors = int(np.count_nonzero(scores >= level))
            if not n_survivors:
                break
            splitter.split(level)
            log_probability += math.log(n_survivors / len(scores))
            lineages = float(splitter.trace.lineages[-1])
            collapsed = collapsed or has_collapsed(n_survivors, lineages)
            error = standard_error(splitter.trace) * student_factor(lineages)
            levels.append(Level(level, log_probability, math.inf if collapsed else error))
            if level == threshold:
                return levels, True
            share = (level - levels[0].score) / (threshold - levels[0].score)  # 0 with `in_b`
            advance(int(_BAR * share) if math.isfinite(share) else 0)
    return levels, False
