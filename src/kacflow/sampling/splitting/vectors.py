"""Splitting for the score of a random vector: copies move apart by Metropolis steps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.compiler.blame import describe_exception
from kacflow.compiler.forms import Form, form_of, parameter_slots
from kacflow.compiler.memory import (
    Floats,
    Words,
    as_array,
    local_floats,
    offset,
)
from kacflow.compiler.primitives import apart, from_bits, to_bits, where
from kacflow.compiler.structure import map_parts, pack, read_parameters, unpack
from kacflow.engine.devices import make_kernel
from kacflow.engine.kernels import sweep
from kacflow.engine.population import BLOCK, FAULT, STRIDE, WEIGHS
from kacflow.errors import ModelError
from kacflow.filtering.actions import copied
from kacflow.filtering.model import check_methods, require_methods
from kacflow.laws import Generator, Normal
from kacflow.laws.law import Law, component_of, draw
from kacflow.laws.streams import Seed
from kacflow.sampling.splitting import levels, moves
from kacflow.sampling.splitting.levels import RENEWS, SHOWS, STARTS, Splitter
from kacflow.sampling.splitting.model import RareEvent

_ACCEPTANCE = 0.5
_LONGEST_STEP = 3.0
_CORRELATION = 0.2  # between a copy's score and its parent's, once it has moved enough
_FEWEST_MOVES, _FIRST_MOVES, _MOST_MOVES = 3, 5, 200
_WATCHED = 1024  # particles, for the tuning
_NUMBER = Form(float)
_GOLDEN = (math.sqrt(5) - 1) / 2


class VectorInputs(levels.Inputs):
    n_moves: int
    steps: Floats  # one for each fresh proposal
    mean: Floats
    sd: Floats
    centre: Floats
    scale: Floats
    parent_scores: Floats


class Plan(NamedTuple):
    """All that the kernel's code depends on."""

    parameters: Form  # of the model, and of the independent parts of its law
    parts: Form  # of a draw of those parts
    value: Form  # of the draw that the score sees

    @property
    def by_number(self) -> bool:
        """Whether the numbers can move one at a time, and so stay in registers."""
        return moves.is_array_of_laws(self.parameters.parts[1])

    @property
    def moves_per_draw(self) -> int:
        """Of random numbers: see `mirrored`."""
        return 2 if self.by_number and self.parameters.parts[1].cls is Normal else 1


def _skip(*arguments: Any) -> None:
    pass


def _swap(one: Floats, other: Floats, masks: Floats, count: int) -> None:
    """On bits, since a choice between floats compiles to masked stores, which can be very slow."""
    for i in range(count):
        first, second = to_bits(one[i]), to_bits(other[i])
        change = (first ^ second) & to_bits(masks[i])
        one[i], other[i] = from_bits(first ^ change), from_bits(second ^ change)


def _accept(tile: Floats, size: int, count: int, potentials: Floats, level: float) -> None:
    """Swap in the proposals that reach the level. One that failed stays, to be reported."""
    accepted, proposal = offset(tile, (size + 1) * STRIDE), offset(tile, (size + 2) * STRIDE)
    scores, masks = offset(proposal, size * STRIDE), local_floats(BLOCK)
    for i in range(count):
        passes = (scores[i] >= level) & (potentials[i] < FAULT)
        masks[i] = from_bits(-int(passes))
        accepted[i] += where(passes, 1.0, 0.0)
    for j in range(0, (size + 1) * STRIDE, STRIDE):
        apart(_swap, offset(tile, j), offset(proposal, j), masks, count)


def build_kernel(plan: Plan) -> Callable[..., int]:
    """The columns are a draw, its score, the number of moves accepted, a proposal and its score."""
    parameters, parts, value = plan
    size, n_shown = parts.size, value.size
    score, accepted, proposed = size, size + 1, size + 2
    read = copied(parts)
    n_moved, per_draw = 1 if plan.by_number else size, plan.moves_per_draw

    def start(columns: Floats, results: Floats, rng: Generator, law: Any) -> None:
        pack(parts, draw(law, rng), results)

    def move_of(columns: Floats, results: Floats, rng: Generator, given: Any) -> moves.Move:
        step, (_, mean, sd, centre, scale) = given
        old, new = as_array(columns, (n_moved,)), as_array(results, (n_moved,))
        return moves.Move(old, new, rng, step, mean, sd, centre, scale)

    def propose(columns: Floats, results: Floats, rng: Generator, given: Any) -> None:
        moves.propose(given[1][0], 0, move_of(columns, results, rng, given))

    def mirror(columns: Floats, results: Floats, rng: Generator, given: Any) -> None:
        move = move_of(columns, results, rng, given)
        results[0] = moves.mirrored(given[1][0], move, columns[proposed])

    def judge(columns: Floats, results: Floats, rng: Generator, model: Any) -> None:
        x = moves.realise(read(offset(columns, proposed), local_floats(size)))
        pack(_NUMBER, model.score(x), results)

    def show(columns: Floats, results: Floats, rng: Generator, law: Any) -> None:
        pack(value, moves.realise(unpack(parts, columns)), results)

    start_all = sweep(start, 0, range(proposed, proposed + size))
    propose_part = sweep(propose, n_moved, range(proposed, proposed + n_moved))
    mirror_part = sweep(mirror, proposed + 1, range(proposed, proposed + 1))
    mirror_part = mirror_part if per_draw == 2 else _skip
    judge_all = sweep(judge, proposed + size, range(proposed + size, proposed + size + 1))
    show_all = sweep(show, size, range(proposed, proposed + n_shown))

    def all_numbers(law: Any, inputs: VectorInputs, j: int) -> Any:
        return law, inputs.mean, inputs.sd, inputs.centre, inputs.scale

    def one_number(law: Any, inputs: VectorInputs, j: int) -> Any:
        mean, sd, centre, scale = inputs.mean[j], inputs.sd[j], inputs.centre[j], inputs.scale[j]
        return map_parts(component_of, law, j), (mean,), (sd,), (centre,), (scale,)

    part_of = one_number if plan.by_number else all_numbers

    def kernel(
        inputs: VectorInputs,
        row: int,
        block: int,
        tile: Floats,
        potentials: Floats,
        streams: Words,
        count: int,
    ) -> int:
        model, law = read_parameters(parameters, inputs.parameters)
        request = inputs.requests[row]
        if request & WEIGHS:
            levels.cut(tile, score, count, potentials, inputs.level)
        elif request & SHOWS:
            show_all(tile, potentials, streams, count, 0, law)
        else:
            levels.export(tile, score, count, inputs.parent_scores, block)
            for i in range(count):
                tile[accepted * STRIDE + i] = 0.0
            for k in range(inputs.n_moves if request & RENEWS else 1):
                if request & STARTS:
                    start_all(tile, potentials, streams, count, 0, law)
                else:
                    for j in range(0, size, n_moved):
                        given = inputs.steps[k // per_draw], part_of(law, inputs, j)
                        part = offset(tile, j * STRIDE)
                        if k % per_draw:
                            mirror_part(part, potentials, streams, count, 0, given)
                        else:
                            propose_part(part, potentials, streams, count, 0, given)
                judge_all(tile, potentials, streams, count, 0, model)
                _accept(tile, size, count, potentials, inputs.level)
            levels.export(tile, score, count, inputs.scores, block)
        return 0

    return kernel


def _law_of(model: Any) -> Any:
    """The independent parts of the model's inputs, and a draw of them."""
    owner = type(model).__name__
    require_methods(model, "inputs", "score")
    check_methods(model)
    try:
        law = model.inputs()
        if isinstance(law, Law | tuple):
            parts = moves.independent_parts(law)
            with np.errstate(all="ignore"):
                return parts, draw(parts, Generator.seeded(0))
    except Exception as error:
        raise ModelError(f"{owner}.inputs failed: {describe_exception(error)}") from error
    raise ModelError(f"{owner}.inputs must return a law or a tuple of laws, such as kac.Normal.")


def _widest(value: Any) -> Form:
    """The form of a realised draw: floats wherever some option of a mixture has them."""
    if isinstance(value, moves.Choice):
        first = _widest(value.options[0])
        leaves = zip(*(_widest(option).leaves() for option in value.options), strict=True)
        return first.widened([i for i, row in enumerate(leaves) if float in [f.cls for f in row]])
    form = form_of(value)
    return form._replace(parts=tuple(map(_widest, value))) if form.is_tuple else form


class VectorSplitter(Splitter):
    """Tunes the length of the steps to their acceptance, and their number to their effect."""

    inputs: VectorInputs

    def __init__(
        self,
        model: RareEvent,
        n_particles: int,
        n_moves: int | None,
        backend: str,
        seed: Seed,
        n_threads: int | None,
    ) -> None:
        law, drawn = _law_of(model)
        self.model = model
        self.plan = Plan(form_of((model, law)), form_of(drawn), _widest(drawn))
        size = self.size = self.plan.parts.size
        self.inputs = VectorInputs(parameters=parameter_slots((model, law)), level=-math.inf)
        kernel = make_kernel(
            build_kernel(self.plan), self.inputs, 2 * size + 3, backend, unrolls=True
        )
        self.open(kernel, n_particles, size + 1, 2 * size + 3, seed, n_threads)
        # The proposals need no summaries, until their columns show the result.
        self.engine.population.n_columns = size + 2
        self.inputs.parent_scores = levels.by_particle(n_particles)
        self.watched = np.arange(0, n_particles, max(n_particles // _WATCHED, 1))
        self.step, self.n_moves = 0.8, float(n_moves or _FIRST_MOVES)
        self.counts_moves, self.n_steps = n_moves is None, 0

    def work(self) -> int:
        return self.inputs.n_moves * self.size + 2

    def start(self) -> None:
        super().start()
        draws = self.engine.columns_of(self.watched)[:, : self.size]
        low, centre, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        self.inputs.centre, self.inputs.scale = centre, (high - low) / 2

    def split(self, level: float) -> None:
        inputs, n_moves = self.inputs, round(self.n_moves)
        n_steps = -(-n_moves // self.plan.moves_per_draw)
        if self.counts_moves:
            n_steps = round(self.n_moves / self.plan.moves_per_draw)
            n_moves = n_steps * self.plan.moves_per_draw
        inputs.mean, inputs.sd, inputs.n_moves = self.trace.mean[-1], self.trace.sd[-1], n_moves
        # Lengths vary about the tuned one, which suits only the average particle.
        phases = (self.n_steps + np.arange(n_steps)) * _GOLDEN % 1
        inputs.steps = self.step * 2 ** (1.5 * phases - 0.75)
        self.n_steps += n_steps
        super().split(level)
        acceptance = self.trace.mean[-1, self.size + 1] / n_moves
        self.step = min(self.step * math.exp(1.5 * (acceptance - _ACCEPTANCE)), _LONGEST_STEP)
        if self.counts_moves:
            self._count_moves(n_moves)

    def _count_moves(self, n_moves: int) -> None:
        pairs = np.array(
            [self.inputs.parent_scores[self.watched], self.inputs.scores[self.watched]]
        )
        ranks = np.searchsorted(np.sort(pairs[1]), pairs)
        if np.ptp(ranks, axis=1).all():
            correlation = min(max(np.asarray(np.corrcoef(ranks))[0, 1], 0.02), 0.9)
            needed = n_moves * math.log(_CORRELATION) / math.log(correlation)
            # Going only part of the way smooths the noise of the measure.
            self.n_moves = min(max(self.n_moves**0.7 * needed**0.3, _FEWEST_MOVES), _MOST_MOVES)

    def shown(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The particles as the score sees them, their mean and its standard error."""
        self.engine.population.n_columns = 2 * self.size + 3
        self.run(SHOWS)
        shown = slice(self.size + 2, self.size + 2 + self.plan.value.size)
        samples = self.engine.columns_of(np.arange(self.engine.n_particles))[:, shown]
        return samples, self.trace.mean[-1, shown], self.trace.mean_se[-1, shown]

    def fault(self, columns: Any) -> ModelError:
        model: Any = self.model
        x, owner = moves.realise(unpack(self.plan.parts, columns[self.size + 2 :])), type(model)
        place = f"for x={x}"
        try:
            with np.errstate(all="ignore"):
                if math.isnan(model.score(x)):
                    return ModelError(f"{owner.__name__}.score returned NaN {place}.")
        except Exception as cause:
            error = ModelError(
                f"{owner.__name__}.score failed {place}: {describe_exception(cause)}"
            )
            error.__cause__ = cause
            return error
        return ModelError(f"A law of {owner.__name__}.inputs, or the score, gave NaN or failed.")
