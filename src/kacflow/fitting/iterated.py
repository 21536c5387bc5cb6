"""Iterated filtering (IF2, by Ionides and others): the parameters join the state and wander.

Each pass of the filter pulls the swarm of parameters towards higher likelihood, and the next pass
starts from that swarm, with shorter steps. It needs no density of the transition.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.compiler.forms import Form, assemble, parts_of
from kacflow.compiler.structure import call_by_name, generic, map_parts
from kacflow.compiler.threads import check_cancelled
from kacflow.engine.driver import Engine
from kacflow.engine.population import FINISHED, Trace
from kacflow.errors import KacflowError
from kacflow.filtering.model import Given, Model, defines
from kacflow.filtering.particle import prepare
from kacflow.filtering.program import Program
from kacflow.fitting.scorers import bare_engine, check_combination, rewind, slots_of
from kacflow.fitting.setup import Setup
from kacflow.fitting.unknowns import Unknowns
from kacflow.laws import Normal
from kacflow.laws.law import draw
from kacflow.sampling.targets.space import constrain

SWARM = 512  # points that pass from one iteration to the next


def _reader(first: int, shape: tuple[int, ...], low: float, high: float) -> Callable[..., Any]:
    """Stands in a model for a free parameter, and works out its value from a point."""
    size = math.prod(shape)

    def number(point: Any) -> Any:
        return constrain(point[first], low, high, False)[0]

    def array(point: Any) -> Any:
        values = np.empty(size)
        for i in range(size):
            values[i] = constrain(point[first + i], low, high, False)[0]
        return values.reshape(shape)

    read = array if shape else number
    read.reads_point = True  # type: ignore[attr-defined]
    return read


@generic
def _filled(part: Form, point: Form) -> Callable[..., Any]:
    if hasattr(part.constant, "reads_point"):
        return lambda part, point: part(point)
    return lambda part, point: part


class Wandering(Model):
    """A model whose state is another's, and a point that gives that one its parameters."""

    blank: Any
    swarm: Any
    steps: Any

    def at(self, point: Any) -> Any:
        return map_parts(_filled, self.blank, point)

    def initial(self, rng: Any, t: float, u: Any) -> Any:
        point = np.empty(len(self.steps))
        chosen = min(int(rng.random() * SWARM), SWARM - 1)
        for j in range(len(point)):
            point[j] = self.swarm[chosen * len(point) + j]
        return draw(call_by_name(self.at(point).initial, Given(rng, t, 0.0, u)), rng), point

    def transition(self, x: Any, rng: Any, t: float, dt: float, u: Any) -> Any:
        moved = call_by_name(self.at(x[1]).transition, Given(rng, t, dt, u), x[0])
        return moved, Normal(x[1], self.steps)


def _observation(self: Any, x: Any, t: float, dt: float, u: Any) -> Any:
    return call_by_name(self.at(x[1]).observation, Given(None, t, dt, u), x[0])


def _log_observation(self: Any, x: Any, y: Any, t: float, dt: float, u: Any) -> Any:
    return call_by_name(self.at(x[1]).log_observation, Given(None, t, dt, u), x[0], y)


def _proposal(self: Any, x: Any, y: Any, t: float, dt: float, u: Any) -> Any:
    proposed = call_by_name(self.at(x[1]).proposal, Given(None, t, dt, u), x[0], y)
    return proposed, Normal(x[1], self.steps)


def _log_lookahead(self: Any, x: Any, y: Any, t: float, dt: float, u: Any) -> Any:
    return call_by_name(self.at(x[1]).log_lookahead, Given(None, t, dt, u), x[0], y)


_PASSED_ON = _observation, _log_observation, _proposal, _log_lookahead


@functools.cache
def _wandering_class(methods: tuple[Any, ...], counters: tuple[str, ...]) -> type[Wandering]:
    members = {method.__name__[1:]: method for method in methods}
    return type("Wandering", (Wandering,), members | {"counters": counters})


def _blank(unknowns: Unknowns) -> Any:
    names, parts = parts_of(unknowns.model)
    members, first = dict(zip(names, parts, strict=True)), 0
    for name, part in zip(unknowns.form.names, unknowns.form.parts, strict=True):
        members[name] = _reader(first, part.shape, *unknowns.ends[first])
        first += part.size
    return assemble(type(unknowns.model), names, list(members.values()))


def can_wander(setup: Setup, point: np.ndarray) -> bool:
    """Not if plain Python works something out from them, as a cached property does."""
    if setup.likelihood != "particle":
        return False
    try:
        models = setup.unknowns.models(np.array([point, point + 1e-6 * (1 + abs(point))]))
        for model in models:
            check_combination(model)
        return bool(np.count_nonzero(slots_of(models[0]) != slots_of(models[1])) <= len(point))
    except KacflowError:
        return False


class Cooling(NamedTuple):
    """How far each coordinate wanders over the whole series, in the first pass and in the last."""

    first: np.ndarray
    last: np.ndarray
    n_iterations: int
    n_particles: int


def _program(setup: Setup) -> tuple[Any, Program]:
    problem, plain = prepare(
        setup.problem.model, setup.data, setup.timing, backend=setup.backend, device=setup.device
    )
    n, model = setup.unknowns.size, problem.model
    state = Form(tuple, parts=(plain.shapes.state, Form(float, (n,))))
    methods = tuple(method for method in _PASSED_ON if defines(model, method.__name__[1:]))
    counters = tuple(state.labels("x")[i] for i in plain.plan.counters)
    wandering = _wandering_class(methods, counters)(
        blank=_blank(setup.unknowns), swarm=np.zeros(SWARM * n), steps=np.zeros(n)
    )
    shapes = plain.shapes._replace(state=state, angles=(), derived=None)
    task = plain.task._replace(guided=defines(model, "proposal"), forgives=True)
    width = problem.series.values.shape[1]
    return problem, Program(
        wandering, shapes, problem.covariate_form, width, task, setup.backend, device=setup.device
    )


class Swarm:
    """What passes from one run of the filter to the next, for one start."""

    def __init__(self, setup: Setup, cooling: Cooling, start: np.ndarray, seed: int) -> None:
        self.problem, self.program = _program(setup)
        self._cooling, self._rng = cooling, np.random.default_rng(seed)
        self._points, self.rows = np.tile(start, (SWARM, 1)), [np.append(start, math.nan)]

    def shake(self, share: float) -> int:
        """Set up the pass that is this far through the cooling, and return its seed."""
        program, points = self.program, self._points
        walks = self._cooling.first ** (1 - share) * self._cooling.last**share
        n_moves = max(int(self.problem.schedule.n_moves.sum()), 1)
        # Half of the walk's variance comes at once, for parameters that only the start feels.
        shaken = points + walks / math.sqrt(2) * self._rng.standard_normal(points.shape)
        model = program.model.replace(swarm=shaken.ravel(), steps=walks / math.sqrt(2 * n_moves))
        program.inputs.parameters = slots_of(model)
        return int(self._rng.integers(2**53))

    def pick(self, engine: Engine) -> np.ndarray | None:
        """A swarm's worth of its particles, drawn by weight, unless it died out."""
        if engine.population.status != FINISHED:
            return None
        snapshot = engine.snapshot()
        return self._rng.choice(snapshot.states, SWARM, p=snapshot.weights)

    def follow(self, trace: Trace, picked: np.ndarray | None) -> None:
        stop, log_likelihood = self.program.layout.state.stop, -math.inf
        if picked is not None:
            self._points = picked[:, stop - self._points.shape[1] : stop]
            log_likelihood = trace.log_increment.sum()
        self.rows.append(np.append(self._points.mean(axis=0), log_likelihood))


def iterate(
    setup: Setup,
    cooling: Cooling,
    n_threads: int,
    tell: Callable[[int], None] | None,
    job: tuple[np.ndarray, int],
) -> np.ndarray:
    """From a start and a seed. For the start and after each pass: the swarm's mean, and the pass's
    log-likelihood."""
    swarm = Swarm(setup, cooling, *job)
    problem, program = swarm.problem, swarm.program
    engine = bare_engine(program, cooling.n_particles, n_threads)
    trace = program.load(engine, problem.schedule, problem.series.values)
    engine.mark()
    for number, share in enumerate(np.linspace(0, 1, cooling.n_iterations)):
        check_cancelled()
        if tell is not None:
            tell(number)
        rewind(engine, swarm.shake(share))
        engine.run()
        swarm.follow(trace, swarm.pick(engine))
    return np.array(swarm.rows)
