"""What the base classes for other ways of writing a model share."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from kacflow.compiler.forms import Form
from kacflow.compiler.primitives import require
from kacflow.compiler.structure import generic, map_parts
from kacflow.errors import InputError
from kacflow.filtering.model import Model, require_methods
from kacflow.laws.law import to_vector


class Formulation(Model):
    """A model whose `transition` is made from other methods, of which it needs `required`."""

    required: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *positional: Any, **values: Any) -> None:
        require_methods(self, *self.required)
        super().__init__(*positional, **values)


def step_needed(model: Model, reason: str) -> InputError:
    """For `max_dt` to raise: no length of step suits every model, so none is the default."""
    return InputError(
        f"{type(model).__name__} {reason}, so it needs their length. Set `max_dt` in the class, or "
        "pass `dt`; it is short enough when halving it no longer changes the answer."
    )


@generic
def _floated(value: Form) -> Callable[..., Any]:
    if value.is_tuple:
        return lambda value: map_parts(_floated, value)
    return (lambda value: value * 1.0) if value.is_number else lambda value: value


def to_array(value: Any) -> Any:
    """`to_vector`, also for a named tuple that mixes integers and floats."""
    return to_vector(_floated(value))


def map_fields(function: Callable[[Any, Any], Any], fields: Any, entries: Any) -> Any:
    """The same kind of tuple, made of `function(fields[i], entries[i])`, compiled or not."""
    require(len(fields) == len(entries), "expected one number for each field of the state")
    return map_parts(_apply_to_next, fields, function, entries, np.zeros(1, np.int64))


def _apply_to_next(field: Any, function: Any, entries: Any, position: Any) -> Any:
    position[0] += 1
    return function(field, entries[position[0] - 1])
