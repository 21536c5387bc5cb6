"""Splitting for a path that must reach B before A.

A particle is the state in which a path first reached the last level, and the rest of the path is
a function of a random key. Running it once finds its highest score. Once the next level is known,
running it again finds where it first got there. No path is ever stored, and any can be replayed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.blame import describe_exception
from kacflow.compiler.forms import Form, form_of, parameter_slots, widening
from kacflow.compiler.memory import Floats, Words, local_floats, local_words
from kacflow.compiler.primitives import require
from kacflow.compiler.structure import call_by_name, pack, read_parameters
from kacflow.engine.devices import make_kernel
from kacflow.engine.kernels import Action, Kernel, sweep
from kacflow.engine.population import BLOCK, STRIDE, WEIGHS
from kacflow.errors import ModelError
from kacflow.filtering.actions import copied
from kacflow.filtering.model import Given, check_model, defines, require_methods
from kacflow.filtering.shapes import probe
from kacflow.laws import Generator
from kacflow.laws.law import draw
from kacflow.laws.streams import STREAM_WORDS, Seed, child_seed, keyed_word, seed_sequence
from kacflow.sampling.splitting import levels
from kacflow.sampling.splitting.levels import STARTS, Splitter
from kacflow.sampling.splitting.model import RarePath

# The columns after the state. A time of -1 comes before the initial state is drawn.
TIME, PEAK, NAME, FIRST_ROW = range(4)
REPLAYS = 32  # a row's request
_NUMBER = Form(float)
_STEPS_IN_PYTHON = 20_000  # to find the cause of a fault


class PathInputs(levels.Inputs):
    key: int  # with a particle's name, it gives the rest of its path
    threshold: float
    max_steps: int
    overran: int
    names: Floats
    parents: Floats  # the name that each particle inherited
    first_rows: Floats  # when replaying, the row of `record` at which each path starts
    record: Floats


class Plan(NamedTuple):
    """All that the kernel's code depends on."""

    model: Form
    state: Form
    has_b: bool


def _in_b(model: Any, given: Given, x: Any) -> Any:
    return call_by_name(model.in_b, given, x)


def _never(model: Any, given: Given, x: Any) -> bool:
    return False


def walking(plan: Plan) -> Action:
    """Follow a path until it ends or its score reaches `goal`. B has an infinite score."""
    state, size, read = plan.state, plan.state.size, copied(plan.state)
    in_b = _in_b if plan.has_b else _never

    def walk(columns: Floats, results: Floats, _: Generator, task: Any) -> None:
        model, inputs, request = task
        advances = request & (WEIGHS | REPLAYS) != 0
        goal = inputs.level if advances else inputs.threshold
        words, x, room = local_words(STREAM_WORDS), local_floats(size), local_floats(size)
        for i in range(STREAM_WORDS):
            words[i] = keyed_word(inputs.key, STREAM_WORDS * int(columns[size + NAME]) + i)
        for i in range(size):
            x[i] = columns[i]
        rng, t, peak = Generator(words), columns[size + TIME], -math.inf
        doomed = request & WEIGHS != 0 and columns[size + PEAK] < goal
        if t < 0:
            t = 0.0
            pack(state, draw(call_by_name(model.initial, Given(rng, t, 1.0, 0.0)), rng), x)
        while not doomed:
            given = Given(rng, t, 1.0, 0.0)
            for i in range(size):
                require(x[i] == x[i], "the state is NaN")
                if request & REPLAYS:
                    inputs.record[int(columns[size + FIRST_ROW] + t) * size + i] = x[i]
            pack(_NUMBER, call_by_name(model.score, given, read(x, room)), results)
            score = math.inf if in_b(model, given, read(x, room)) else results[0]
            require(score == score, "the score is NaN")
            if (
                score < inputs.threshold
                and t > 0
                and call_by_name(model.in_a, given, read(x, room))
            ):
                break
            peak = max(peak, score)
            if peak >= goal:
                break
            if t >= inputs.max_steps:
                inputs.overran = 1
            require(inputs.overran == 0, "the path is too long")
            pack(state, draw(call_by_name(model.transition, given, read(x, room)), rng), x)
            t += 1.0
        for i in range(size):
            results[i] = x[i] if advances else columns[i]
        results[size + TIME] = t if advances else columns[size + TIME]
        results[size + PEAK] = peak

    return walk


def build_kernel(plan: Plan) -> Callable[..., int]:
    size, model_form = plan.state.size, plan.model
    walk_all = sweep(walking(plan), size + FIRST_ROW + 1, range(size + PEAK + 1))

    def kernel(
        inputs: PathInputs,
        row: int,
        block: int,
        tile: Floats,
        potentials: Floats,
        streams: Words,
        count: int,
    ) -> int:
        model, request = read_parameters(model_form, inputs.parameters), inputs.requests[row]
        if request & WEIGHS:
            levels.cut(tile, size + PEAK, count, potentials, inputs.level)
        else:
            levels.export(tile, size + NAME, count, inputs.parents, block)
            for i in range(count):
                tile[(size + NAME) * STRIDE + i] = inputs.names[block * BLOCK + i]
                tile[(size + FIRST_ROW) * STRIDE + i] = inputs.first_rows[block * BLOCK + i]
                if request & STARTS:
                    tile[(size + TIME) * STRIDE + i] = -1.0
        walk_all(tile, potentials, streams, count, 0, (model, inputs, request))
        levels.export(tile, size + PEAK, count, inputs.scores, block)
        return 0

    return kernel


class PathSplitter(Splitter):
    """Names each stretch of path by a number, and keeps which stretch it follows."""

    inputs: PathInputs

    def __init__(
        self,
        model: RarePath,
        threshold: float,
        n_particles: int,
        max_steps: int,
        backend: str,
        seed: Seed,
        n_threads: int | None,
    ) -> None:
        check_model(model, needs_observation=False)
        require_methods(model, "score", "in_a")
        root = seed_sequence(seed)
        self.model, self.n_threads = model, n_threads
        self.inputs = PathInputs(
            parameters=parameter_slots(model),
            key=int(child_seed(root, 0).generate_state(1, np.uint64).view(np.int64)[0]),
            threshold=threshold,
            max_steps=max_steps,
            names=np.arange(float(len(levels.by_particle(n_particles)))),
            parents=levels.by_particle(n_particles),
            first_rows=levels.by_particle(n_particles),
        )
        self.plan = Plan(form_of(model), probe(model, 0.0, 1.0, 0.0).state, defines(model, "in_b"))
        size = self.size = self.plan.state.size

        def build(state: Form) -> Kernel:
            self.plan = self.plan._replace(state=state)
            return make_kernel(build_kernel(self.plan), self.inputs, size + FIRST_ROW + 1, backend)

        kernel = widening(build, self.plan.state)
        self.open(kernel, n_particles, size + FIRST_ROW, size + FIRST_ROW + 1, root, n_threads)
        self.stages: list[tuple[float, np.ndarray]] = []  # each level, and its copies' parents

    def work(self) -> int:
        return 100

    def split(self, level: float) -> None:
        inputs = self.inputs
        inputs.names += len(inputs.names)
        super().split(level)
        self.stages.append((level, (inputs.parents % len(inputs.names)).astype(np.int32)))

    def shown(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The states in which the paths enter B, their mean and its standard error."""
        samples = self.engine.columns_of(np.arange(self.engine.n_particles))[:, : self.size]
        return samples, self.trace.mean[-1, : self.size], self.trace.mean_se[-1, : self.size]

    def durations(self) -> tuple[np.ndarray, float, float]:
        """Likewise for their numbers of steps."""
        time = self.size + TIME
        steps = self.engine.columns_of(np.arange(self.engine.n_particles))[:, time].astype(int)
        return steps, float(self.trace.mean[-1, time]), float(self.trace.mean_se[-1, time])

    def replay(self, particles: np.ndarray, durations: np.ndarray) -> list[np.ndarray]:
        """The whole paths of some final particles. This takes the engine's place."""
        inputs, size, ends = self.inputs, self.size, np.cumsum(durations + 1)
        check_memory(8.0 * size * ends[-1], f"{len(particles):,} paths")
        per_stage, n, spare = len(inputs.parents), len(particles), -len(particles) % BLOCK
        line, lines = np.pad(particles, (0, spare), "edge"), []
        for _, parents in reversed(self.stages):
            line = parents[line]
            lines.append(line)
        record = inputs.record = np.empty(ends[-1] * size)
        inputs.first_rows = np.pad(ends - durations - 1.0, (0, spare), "edge")
        self.open(self.engine.kernel, n, size + FIRST_ROW, size + FIRST_ROW + 1, 0, self.n_threads)
        for stage, (level, _) in enumerate(self.stages):
            inputs.level, inputs.names = level, lines.pop() + float(stage * per_stage)
            self.run(REPLAYS | STARTS * (stage == 0))
        return np.split(record.reshape(-1, size), ends[:-1])

    def fault(self, columns: Any) -> ModelError:
        inputs, owner = self.inputs, type(self.model).__name__
        if inputs.overran:
            return ModelError(
                f"A path of {owner} reached neither A nor B in {inputs.max_steps:,} steps. "
                "Make `in_a` end the paths that have failed, or raise max_steps."
            )
        inputs.max_steps = min(inputs.max_steps, int(columns[self.size + TIME]) + _STEPS_IN_PYTHON)
        try:
            with np.errstate(all="ignore"):
                task = self.model, inputs, 0
                walking(self.plan)(columns, np.zeros(len(columns)), Generator.seeded(0), task)
        except Exception as cause:
            if not inputs.overran:
                error = ModelError(f"A path of {owner} failed: {describe_exception(cause)}")
                error.__cause__ = cause
                return error
        return ModelError(f'A path of {owner} gave NaN or raised an error. Try backend="python".')
