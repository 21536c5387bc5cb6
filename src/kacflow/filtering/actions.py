"""What each of a model's methods does to one particle, in the shape that `sweep` takes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kacflow.compiler.forms import Form
from kacflow.compiler.memory import Floats, as_array, local_floats, offset
from kacflow.compiler.primitives import where
from kacflow.compiler.structure import call_by_name, pack, unpack
from kacflow.engine.kernels import Action
from kacflow.filtering.model import Given
from kacflow.laws.continuous import wrap_angle
from kacflow.laws.generator import Generator
from kacflow.laws.law import draw, score_all


class Moment(NamedTuple):
    """What is the same for all particles during one sweep."""

    model: Any
    t: float
    dt: float
    u: Floats
    y: Floats


class Forms(NamedTuple):
    state: Form
    covariates: Form
    data: Form  # a row as `log_observation` and the proposals see it


@functools.cache  # so that the actions share its compiled code
def copied(form: Form) -> Callable[[Floats, Floats], Any]:
    """A method may write to the arrays that it is given, so it gets them from a copy."""
    size = form.size

    def read(values: Floats, copy: Floats) -> Any:
        for i in range(size):
            copy[i] = values[i]
        return unpack(form, copy)

    return read


def caller(forms: Forms, body: Callable[..., None]) -> Action:
    """Wrap `body(model, given, x, y, results, columns, row)` as an action."""
    state, read_u, read_y = forms.state, copied(forms.covariates), copied(forms.data)
    n_u, n_y = forms.covariates.size + 1, forms.data.size

    def action(columns: Floats, results: Floats, rng: Generator, moment: Moment) -> None:
        u_room, y_room = local_floats(n_u), local_floats(n_y)
        given = Given(rng, moment.t, moment.dt, read_u(moment.u, u_room))
        x, y = unpack(state, columns), read_y(moment.y, y_room)
        body(moment.model, given, x, y, results, columns, as_array(y_room, (n_y,)))

    return action


def start(forms: Forms) -> Action:
    state = forms.state

    def body(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        pack(state, draw(call_by_name(model.initial, given), given.rng), results)

    return caller(forms, body)


def move(forms: Forms) -> Action:
    state = forms.state

    def body(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        pack(state, draw(call_by_name(model.transition, given, x), given.rng), results)

    return caller(forms, body)


def observe(forms: Forms, has_log_observation: bool) -> Action:
    def by_law(model: Any, given: Given, x: Any, y: Any, results: Floats, _: Any, row: Any) -> None:
        results[0] = score_all(call_by_name(model.observation, given, x), row)

    def by_formula(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        pack(_NUMBER, call_by_name(model.log_observation, given, x, y), results)

    return caller(forms, by_formula if has_log_observation else by_law)


_NUMBER = Form(float)


def derive(forms: Forms, derived: Form) -> Action:
    def body(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        pack(derived, call_by_name(model.derived, given, x), results)

    return caller(forms, body)


def simulate(forms: Forms, observation: Form) -> Action:
    floats = observation.widened(list(range(observation.size)))

    def body(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        pack(floats, draw(call_by_name(model.observation, given, x), given.rng), results)

    return caller(forms, body)


def propose(forms: Forms, first: bool) -> Action:
    """Draw from the proposal, and weigh by the ratio of the model's density to its own."""
    state, size = forms.state, forms.state.size

    def reweigh(law: Any, proposal: Any, rng: Generator, results: Floats) -> None:
        pack(state, draw(proposal, rng), results)
        drawn = as_array(results, (size,))
        results[size] = score_all(law, drawn) - score_all(proposal, drawn)

    def initially(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        proposal = call_by_name(model.initial_proposal, given, y)
        reweigh(call_by_name(model.initial, given), proposal, given.rng, results)

    read = copied(state)

    def later(
        model: Any, given: Given, x: Any, y: Any, results: Floats, columns: Floats, _: Any
    ) -> None:
        proposal = call_by_name(model.proposal, given, read(columns, local_floats(size)), y)
        reweigh(call_by_name(model.transition, given, x), proposal, given.rng, results)

    return caller(forms, initially if first else later)


def look_ahead(forms: Forms) -> Action:
    def body(model: Any, given: Given, x: Any, y: Any, results: Floats, *_: Any) -> None:
        pack(_NUMBER, call_by_name(model.log_lookahead, given, x, y), results)
        results[1] = results[0]

    return caller(forms, body)


def forget_lookahead(column: int) -> Action:
    def action(columns: Floats, results: Floats, rng: Generator, moment: Moment) -> None:
        results[0] = -columns[column]

    return action


def to_circle(angles: tuple[int, ...]) -> Action:
    def action(columns: Floats, results: Floats, rng: Generator, moment: Moment) -> None:
        for i in range(len(angles)):
            angle = columns[angles[i]]
            results[2 * i], results[2 * i + 1] = math.sin(angle), math.cos(angle)

    return action


def rank(simulated: range, angles: tuple[int, ...]) -> Action:
    """An angle counts as below the observed one when it is within half a turn behind it."""
    first, size = simulated.start, len(simulated)
    is_angle = tuple(i in angles for i in range(size))

    def action(columns: Floats, results: Floats, rng: Generator, moment: Moment) -> None:
        ties = offset(results, size)
        for i in range(size):
            excess = columns[first + i] - moment.y[i]
            excess = wrap_angle(excess) if is_angle[i] else excess
            results[i], ties[i] = where(excess < 0, 1.0, 0.0), where(excess == 0, 1.0, 0.0)

    return action
