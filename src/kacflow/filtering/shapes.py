"""What a model's state and observations look like, learnt by calling it in plain Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kacflow.compiler.blame import describe_exception
from kacflow.compiler.forms import Form, form_of, parameter_slots
from kacflow.compiler.structure import call_by_name, describe, pack, unpack
from kacflow.errors import InputError, ModelError
from kacflow.filtering.model import Given, Model, defines, memo_of
from kacflow.filtering.problem import Problem
from kacflow.filtering.series import Series
from kacflow.laws.generator import Generator
from kacflow.laws.law import columns_of, draw, has_density

MOST_NUMBERS = 50_000  # a kernel keeps up to 11 such arrays on its stack
_TRIES = 20  # plain Python may raise, as in log(0), where compiled code goes on
_WORDS = Generator.seeded(0).words


class Shapes(NamedTuple):
    """The forms of a model's values. `derived` and `observation` are None without the method."""

    state: Form
    angles: tuple[int, ...]  # the columns of the state that lie on the circle
    has_density: bool  # the transition returns laws throughout
    derived: Form | None
    observation: Form | None
    counts: tuple[int, ...]  # the columns of an observation that are counts
    observed_angles: tuple[int, ...]
    additive: Form | None = None
    observation_law: Form | None = None


def retried(model: Model, attempt: Callable[[], Any]) -> Any:
    for _ in range(_TRIES):
        try:
            with np.errstate(all="ignore"):
                return attempt()
        except _Failed as error:
            name, cause = error.args
    message = f"{type(model).__name__}.{name} failed: {describe_exception(cause)}"
    raise ModelError(message) from cause


class _Failed(Exception):
    pass


def probed(name: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        if type(error).__name__ == "BdbQuit":
            raise
        raise _Failed(name, error) from None


def _probe_once(model: Any, given: Given) -> Shapes:
    def law_and_draw(name: str, *leading: Any) -> tuple[Any, Any]:
        law = probed(name, lambda: call_by_name(getattr(model, name), given, *leading))
        return law, probed(name, lambda: draw(law, given.rng))

    first_law, x = law_and_draw("initial")
    state = stored_form(form_of(x), x, "initial")
    next_law, moved = law_and_draw("transition", copy_of(state, x))
    x = probed("transition", lambda: copy_of(state, moved))
    angles = {i for law in (first_law, next_law) for i in columns_having(law, "is_angle")}
    derived = observation = law = None
    if defines(model, "derived"):
        value = law_and_draw("derived", x)[1]
        derived = stored_form(form_of(value), value, "derived")
        derived = derived.widened(list(range(derived.size)))
    if defines(model, "observation"):
        law = probed("observation", lambda: call_by_name(model.observation, given, x))
        value = probed("observation", lambda: draw(law, given.rng))
        observation = stored_form(form_of(value), value, "observation")
    counts, observed_angles = (columns_having(law, flag) for flag in ("is_count", "is_angle"))
    density = has_density(form_of(next_law))
    shapes = Shapes(
        state, tuple(sorted(angles)), density, derived, observation, counts, observed_angles
    )
    return shapes._replace(observation_law=observation and form_of(law))


def columns_having(law: Any, flag: str) -> tuple[int, ...]:
    return tuple(i for i, column in enumerate(columns_of(law)) if getattr(column, flag, False))


def copy_of(form: Form, value: Any) -> Any:
    values = np.empty(form.size)
    pack(form, value, values)
    return unpack(form, values)


def stored_form(form: Form, value: Any, method: str) -> Form:
    """Truth values are kept as integers, and fields annotated as floats as floats."""
    if form.size > MOST_NUMBERS:
        raise InputError(
            f"`{method}` can give {MOST_NUMBERS:,} numbers, but it gives {form.size:,}."
        )
    if form.is_numeric and form.size:
        return form._replace(cls=float if form.cls is float else int)
    if not (form.is_tuple and form.parts):
        raise ModelError(
            f"`{method}` must give numbers, arrays or tuples of them, not {describe(form)}."
        )
    hints = getattr(form.cls, "__annotations__", {})
    parts = [stored_form(part, item, method) for part, item in zip(form.parts, value, strict=True)]
    for i, name in enumerate(form.names):
        hint = hints.get(name)
        if parts[i].is_number and getattr(hint, "__forward_arg__", hint) in (float, "float"):
            parts[i] = Form(float)
    return form._replace(parts=tuple(parts))


def with_additive(shapes: Shapes, problem: Problem) -> Shapes:
    """Add the form of the model's `additive`, which needs a row of data."""
    model, y = problem.model, problem.series.values[-1]
    if not defines(model, "additive"):
        raise ModelError(f"{type(model).__name__} needs a method `additive` to have sums smoothed.")
    given = _first_given(problem)

    def call() -> Any:
        x = copy_of(shapes.state, draw(call_by_name(model.initial, given), given.rng))  # type: ignore[attr-defined]
        return call_by_name(model.additive, given, x, x, y.squeeze()[()])  # type: ignore[attr-defined]

    value = retried(model, lambda: probed("additive", call))
    form = stored_form(form_of(value), value, "additive")
    return shapes._replace(additive=form.widened(list(range(form.size))))


def probe(model: Model, t: float, dt: float, u: Any) -> Shapes:
    """Follow one particle for one step."""
    rng = Generator(_WORDS.copy())
    # After a short step a counter is still 0, which may fail where a whole step does not.
    steps = iter([dt * model.probed_share] + [dt] * _TRIES)
    return retried(model, lambda: _probe_once(model, Given(rng, t, next(steps), u)))  # type: ignore[no-any-return]


def probe_problem(problem: Problem, memo: dict[Any, Any] | None = None) -> Shapes:
    memo, key = memo_of(form_of(problem.model)) if memo is None else memo, problem.covariate_form
    shapes, slots = memo.get(key, (None, None))
    if shapes is None or (
        slots is not None and not np.array_equal(slots, parameter_slots(problem.model))
    ):
        shapes = probe(problem.model, *_first_given(problem)[1:])
        forms = filter(None, (shapes.state, shapes.derived, shapes.observation))
        # The length of an array may depend on a parameter's value.
        has_arrays = any(leaf.shape for form in forms for leaf in form.leaves())
        memo[key] = shapes, parameter_slots(problem.model) if has_arrays else None
    return shapes  # type: ignore[no-any-return]


def _first_given(problem: Problem) -> Given:
    schedule = problem.schedule
    row = int((schedule.n_moves > 0).argmax())
    dt = (schedule.times[row] - schedule.starts[row]) / max(schedule.n_moves[row], 1)
    u = unpack(problem.covariate_form, schedule.start_covariates.ravel())
    return Given(Generator(_WORDS.copy()), float(schedule.starts[0]), float(dt) or 1.0, u)


def check_width(model: Model, size: int, series: Series) -> None:
    n_rows, width = series.values.shape
    if width != size:
        hint = " Transpose it, to have one row for each time." if n_rows == size else ""
        if width > size and 0 < len(series.names) < 20:
            hint = f" Its columns are {list(series.names)}: keep those that are observed"
            hint += " (in Python, times= names a column of times)."
        raise InputError(
            f"{type(model).__name__} observes {size} number{'s' * (size > 1)} at a time, "
            f"but the data has the shape {(n_rows, width)}.{hint}"
        )


def match_observations(model: Model, shapes: Shapes, series: Series) -> Series:
    """Refuse data that the model cannot have made, and put named columns in the model's order."""
    form = shapes.observation
    if form is None:
        return series
    check_width(model, form.size, series)
    if series.names != form.names and sorted(series.names) == sorted(form.names):
        order = [series.names.index(name) for name in form.names]
        series = series._replace(
            values=np.ascontiguousarray(series.values[:, order]), names=form.names
        )
    counts = series.values[:, shapes.counts]
    if (wrong := (counts < 0) | (counts % 1 > 0)).any():
        row = series.describe_row(int(wrong.any(axis=1).argmax()))
        raise InputError(
            f"{type(model).__name__} observes counts, "
            f"but the data has {counts[wrong][0]:g} at {row}."
        )
    return series


def as_whole(values: np.ndarray, form: Form) -> np.ndarray:
    """Integers if the form has no floats. Uncompiled, an integer start may still lead to some."""
    if all(leaf.cls is not float for leaf in form.leaves()) and np.all(values % 1 == 0):
        return values.astype(np.int64)
    return values


def as_states(values: np.ndarray, form: Form) -> np.ndarray:
    """From floats with the fields last. A number gets no axis."""
    return as_whole(values[..., 0] if form.is_number else values, form)
