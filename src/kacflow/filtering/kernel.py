"""A state-space model as a Feynman-Kac kernel: the only code that is compiled for each model."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kacflow.compiler.forms import Form
from kacflow.compiler.memory import Floats, Record, Words, offset, readable
from kacflow.compiler.structure import read_parameters
from kacflow.engine.kernels import Action, Sweep, copy_columns, sweep
from kacflow.engine.population import BLOCK, FAULT, STRIDE, WEIGHS, Population
from kacflow.filtering import actions, jitter, sums
from kacflow.filtering.actions import Forms, Moment
from kacflow.filtering.layout import Layout, Task
from kacflow.filtering.shapes import Shapes

# What a step asks for, beside the engine's own bits.
STARTS = 4  # draw the initial state
COMPLETE = 8  # no part of the observation is missing, so proposals can use it

# Fault codes. Substep k of the transition has the code MOVE + k.
UNKNOWN, START, START_PROPOSAL, PROPOSAL, LOOKAHEAD, OBSERVE = range(6)
DERIVE, SIMULATE, JITTER, ADD, MOVE = range(6, 11)


class Inputs(Record):
    """The kernel's view of a batch of rows: the arrays of a `Schedule`, and the data."""

    population: Population
    parameters: Words
    bandwidth: float
    observations: Floats
    times: Floats
    starts: Floats
    spans: Floats
    n_moves: Words
    first_move: Words
    covariates: Floats
    move_covariates: Floats
    start_covariates: Floats
    pinned_path: Floats  # by row and column
    pinned_particles: Words  # by row


class Plan(NamedTuple):
    """All that the kernel's code depends on."""

    model: Form
    forms: Forms
    shapes: Shapes
    task: Task
    layout: Layout
    counters: tuple[int, ...]
    jittered: tuple[int, ...]


def _defines(plan: Plan, name: str) -> bool:
    return callable(getattr(plan.model.cls, name, None))


def model_actions(plan: Plan) -> dict[int, Action]:
    """The actions that run the model's own code, by fault code."""
    forms, shapes, task = plan.forms, plan.shapes, plan.task
    found = {START: actions.start(forms), MOVE: actions.move(forms)}
    if task.weighs:
        found[OBSERVE] = actions.observe(forms, _defines(plan, "log_observation"))
    if task.guided and _defines(plan, "initial_proposal"):
        found[START_PROPOSAL] = actions.propose(forms, first=True)
    if task.guided and _defines(plan, "proposal"):
        found[PROPOSAL] = actions.propose(forms, first=False)
    if task.looks_ahead:
        found[LOOKAHEAD] = actions.look_ahead(forms)
    if shapes.derived:
        found[DERIVE] = actions.derive(forms, shapes.derived)
    if task.simulates and shapes.observation:
        found[SIMULATE] = actions.simulate(forms, shapes.observation)
    if task.sums and shapes.additive:
        found[ADD] = sums.add(forms, shapes, plan.layout)
    return found


def moment_at(model: Any, inputs: Inputs, row: int, code: int, n_u: int, n_y: int) -> Moment:
    """What the action with this fault code sees at a row."""
    y, start = offset(inputs.observations, row * n_y), inputs.starts[row]
    if code == START or code == START_PROPOSAL:  # noqa: SIM109 (compiles to less)
        return Moment(model, start, 0.0, inputs.start_covariates, y)
    if code >= MOVE or code == PROPOSAL:
        k = code - MOVE if code >= MOVE else inputs.n_moves[row] - 1
        dt = (inputs.times[row] - start) / inputs.n_moves[row]
        u = offset(inputs.move_covariates, (inputs.first_move[row] + k) * n_u)
        return Moment(model, start + k * dt, dt, u, y)
    u = offset(inputs.covariates, row * n_u)
    return Moment(model, inputs.times[row], inputs.spans[row], u, y)


def _skip(
    tile: Floats, potentials: Floats, streams: Words, size: int, code: int, given: Any
) -> None:
    pass


def _nothing(*arguments: Any) -> None:
    pass


def _summaries(plan: Plan, own: dict[int, Action]) -> Callable[..., None]:
    """Fill the columns that follow from the state."""
    layout, shapes, n_state = plan.layout, plan.shapes, len(plan.layout.state)

    def optional(columns: range, make: Callable[[], Action], n_read: int) -> Sweep:
        return sweep(make(), n_read, columns, alone=plan.task.alone) if columns else _skip

    simulated = layout.simulated
    simulated_angles = tuple(simulated.start + i for i in shapes.observed_angles)
    circle = optional(layout.circle, lambda: actions.to_circle(shapes.angles), n_state)
    derive = optional(layout.derived, lambda: own[DERIVE], n_state)
    simulate = optional(simulated, lambda: own[SIMULATE], n_state)
    simulated_circle = optional(
        layout.simulated_circle, lambda: actions.to_circle(simulated_angles), simulated.stop
    )
    rank = optional(
        layout.ranks, lambda: actions.rank(simulated, shapes.observed_angles), simulated.stop
    )
    moments = optional(layout.moments, lambda: jitter.note_moments(plan.jittered), n_state)

    def summarise(
        tile: Floats,
        potentials: Floats,
        streams: Words,
        size: int,
        moment: Moment,
        last_mean: Floats,
    ) -> None:
        circle(tile, potentials, streams, size, MOVE, moment)
        derive(tile, potentials, streams, size, DERIVE, moment)
        simulate(tile, potentials, streams, size, SIMULATE, moment)
        simulated_circle(tile, potentials, streams, size, SIMULATE, moment)
        rank(tile, potentials, streams, size, SIMULATE, moment)
        moments(tile, potentials, streams, size, JITTER, last_mean)

    return (
        summarise if any((layout.circle, layout.derived, simulated, layout.moments)) else _nothing
    )


def _jittering(plan: Plan) -> Callable[..., None]:
    if not plan.jittered:
        return _nothing
    state = plan.layout.state
    shake = sweep(jitter.shake(plan.jittered, len(state)), len(state), state)
    factor = jitter.kernel_factor(len(plan.jittered), plan.layout.moments.start)

    def jitter_children(
        inputs: Inputs, tile: Floats, potentials: Floats, streams: Words, size: int
    ) -> None:
        if inputs.population.was_selected:
            mean = inputs.population.last_mean
            shake(tile, potentials, streams, size, JITTER, (inputs.bandwidth, mean, factor(mean)))

    return jitter_children


def _resetting(counters: tuple[int, ...]) -> Callable[..., None]:
    def reset(tile: Floats, size: int) -> None:
        for column in counters:
            for i in range(size):
                tile[column * STRIDE + i] = 0.0

    return reset if counters else _nothing


def _pinning(n_state: int) -> Callable[..., None]:
    def pin(inputs: Inputs, row: int, block: int, tile: Floats) -> None:
        lane = inputs.pinned_particles[row] - block * BLOCK
        for column in range(n_state * (0 <= lane < BLOCK)):
            tile[column * STRIDE + lane] = inputs.pinned_path[row * n_state + column]

    return pin


def _forgive(potentials: Floats, size: int) -> None:
    for i in range(size):
        potentials[i] = potentials[i] if potentials[i] < FAULT else -math.inf


def build_kernel(plan: Plan) -> Callable[..., int]:
    own, layout, model_form = model_actions(plan), plan.layout, plan.model
    state, n_state, copy = layout.state, len(layout.state), layout.copy
    n_u, n_y, steps_per_row = (
        plan.forms.covariates.size,
        plan.forms.data.size,
        plan.task.steps_per_row,
    )

    def optional(code: int, n_read: int, written: range, weighs: bool) -> Sweep:
        alone = plan.task.alone
        return sweep(own[code], n_read, written, weighs, alone) if code in own else _skip

    start, move = optional(START, n_state, state, False), optional(MOVE, n_state, state, False)
    start_guided = optional(START_PROPOSAL, n_state, state, True)
    move_guided = optional(PROPOSAL, n_state, state, True)
    observe = optional(OBSERVE, n_state, range(0), True)
    look_ahead = optional(LOOKAHEAD, n_state, layout.lookahead, True)
    forget: Sweep = _skip
    if layout.lookahead:
        forget = sweep(actions.forget_lookahead(n_state), n_state + 1, range(0), True)
    add = optional(ADD, layout.parents.stop, layout.sums, False)
    note_parents = sums.parent_noting(layout) if layout.sums else _nothing
    guides_start, guides_move = START_PROPOSAL in own, PROPOSAL in own
    summarise, jitter_children, reset = (
        _summaries(plan, own),
        _jittering(plan),
        _resetting(plan.counters),
    )
    pin = _pinning(n_state) if plan.task.pins else _nothing
    forgive = _forgive if plan.task.forgives else _nothing

    def moment_of(model: Any, inputs: Inputs, row: int, code: int) -> Moment:
        _, t, dt, u, y = moment_at(model, inputs, row, code, n_u, n_y)
        return Moment(model, t, dt, readable(u, n_u), readable(y, n_y))

    def kernel(
        inputs: Inputs,
        step: int,
        block: int,
        tile: Floats,
        potentials: Floats,
        streams: Words,
        size: int,
    ) -> int:
        model = read_parameters(model_form, inputs.parameters)
        request, row = inputs.population.requests[step], step // steps_per_row
        n_moves, now = inputs.n_moves[row], moment_of(model, inputs, row, OBSERVE)
        predicts = copy > 0 and step % 2 == 0
        looks = request & COMPLETE != 0 and request & STARTS == 0
        guided = request & COMPLETE != 0 and not predicts
        jitter_children(inputs, tile, potentials, streams, size)
        if predicts:
            if looks:
                look_ahead(tile, potentials, streams, size, LOOKAHEAD, now)
            copy_columns(tile, n_state, copy, size)
            tile = offset(tile, copy * STRIDE)
        elif looks:
            forget(tile, potentials, streams, size, LOOKAHEAD, now)

        if request & STARTS:
            first = moment_of(model, inputs, row, START)
            if guides_start and guided and n_moves == 0:
                start_guided(tile, potentials, streams, size, START_PROPOSAL, first)
            else:
                start(tile, potentials, streams, size, START, first)
        if n_moves:
            reset(tile, size)
        adds = not predicts and (n_moves > 0 or request & STARTS == 0)
        if adds:
            log_weights = offset(inputs.population.log_weights, block * BLOCK)
            note_parents(tile, potentials, streams, size, log_weights, n_moves == 1)
        for k in range(n_moves):
            moment = moment_of(model, inputs, row, MOVE + k)
            if guides_move and guided and k == n_moves - 1:
                move_guided(tile, potentials, streams, size, PROPOSAL, moment)
            else:
                move(tile, potentials, streams, size, MOVE + k, moment)
        if adds:
            step_taken = moment_of(model, inputs, row, MOVE if n_moves else OBSERVE)
            add(tile, potentials, streams, size, ADD, (now, step_taken))
        pin(inputs, row, block, tile)
        summarise(tile, potentials, streams, size, now, inputs.population.last_mean)
        if request & WEIGHS and not predicts:
            observe(tile, potentials, streams, size, OBSERVE, now)
        forgive(potentials, size)
        return 0

    return kernel
