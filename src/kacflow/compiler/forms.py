"""The form of a value: all that compiled code must know of it, short of its numbers.

A form and a flat run of 8-byte slots together make a value. That is how parameters reach a
kernel without recompiling it, and how a particle's state is kept as columns.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kacflow.compiler.factoring import factor_in_python


class Form(NamedTuple):
    """A number, an array of numbers, a tuple or dataclass of forms, or a constant."""

    cls: type
    shape: tuple[int, ...] = ()  # -1 for a length that only the running code knows
    parts: tuple[Form, ...] = ()
    names: tuple[str, ...] = ()
    constant: Any = None  # compiled in, when `cls` is `object`

    @property
    def is_numeric(self) -> bool:
        return self.cls in (float, int, bool)

    @property
    def is_number(self) -> bool:
        return self.is_numeric and not self.shape

    @property
    def is_tuple(self) -> bool:
        return issubclass(self.cls, tuple)

    @property
    def is_square(self) -> bool:
        return self.cls is float and len(self.shape) == 2 and self.shape[0] == self.shape[1]

    @property
    def size(self) -> int:
        """How many numbers the value holds."""
        return sum(math.prod(leaf.shape) for leaf in self.leaves())

    def leaves(self) -> Iterator[Form]:
        if self.is_numeric:
            yield self
        for part in self.parts:
            yield from part.leaves()

    def labels(self, name: str) -> list[str]:
        """One name for each number: `name`, its fields' own names, or `name[i]`."""
        if self.is_numeric:
            indices = [",".join(map(str, index)) for index in np.ndindex(*self.shape)]
            return [f"{name}[{index}]" for index in indices] if self.shape else [name]
        labels = []
        for i, part in enumerate(self.parts):
            label = self.names[i] if self.names else f"{name}[{i}]"
            labels += [f"{label}.{inner}" if part.names else inner for inner in part.labels(label)]
        return labels

    def widened(self, leaves: list[int]) -> Form:
        """The same form, with floats in the leaves at these positions."""
        positions = iter(range(self.size + 1))

        def widen(form: Form) -> Form:
            if form.is_numeric:
                return form._replace(cls=float) if next(positions) in leaves else form
            return form._replace(parts=tuple(widen(part) for part in form.parts))

        return widen(self)


class NeedsWiderForm(Exception):
    """Compiled code stores floats in leaves of a form that were declared to hold integers."""

    def __init__(self, leaves: list[int]) -> None:
        self.leaves = leaves


Built = TypeVar("Built")


def widening(build: Callable[[Form], Built], state: Form) -> Built:
    """Build again with floats for as long as needed, as for an integer start with a float move."""
    while True:
        try:
            return build(state)
        except NeedsWiderForm as request:
            state = state.widened(request.leaves)


_NUMBERS = {"f": float, "i": int, "u": int, "b": bool}


def form_of(value: Any) -> Form:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _NUMBERS:
        cls = _NUMBERS[value.dtype.kind]
        return Form(int if cls is bool and value.shape else cls, value.shape)
    if type(value) in (float, int, bool):
        return Form(type(value))
    if isinstance(value, enum.IntEnum):
        return Form(int)
    if isinstance(value, tuple) or _is_dataclass_instance(value):
        names, parts = parts_of(value)
        return Form(type(value), parts=tuple(map(form_of, parts)), names=names)
    return Form(object, constant=value)


def _is_dataclass_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def parts_of(value: Any) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """Names and values of a tuple's items, or of a dataclass's fields and cached properties."""
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), value
    declared = _declared_names(value.__class__)
    names = declared + tuple(sorted(set(getattr(value, "__dict__", ())) - set(declared)))
    return names, tuple(getattr(value, name) for name in names)


def field_names(cls: Any) -> tuple[str, ...]:
    """A dataclass's fields, without its class variables; none for any other class."""
    return tuple(f.name for f in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else ()


@functools.lru_cache(maxsize=256)
def _declared_names(cls: Any) -> tuple[str, ...]:
    cached = [n for n in dir(cls) if isinstance(getattr(cls, n, None), functools.cached_property)]
    return (*field_names(cls), *cached)


def assemble(cls: Any, names: tuple[str, ...], parts: list[Any]) -> Any:
    """Put a tuple or a dataclass together without running its checks."""
    if issubclass(cls, tuple):
        return cls._make(parts) if names else tuple(parts)
    value = object.__new__(cls)
    for name, part in zip(names, parts, strict=True):
        object.__setattr__(value, name, part)
    return value


def numbers_in(value: Any) -> Iterator[np.ndarray]:
    """The numbers and arrays inside a value, in the order of its form's leaves."""
    if isinstance(value, tuple) or _is_dataclass_instance(value):
        for part in parts_of(value)[1]:
            yield from numbers_in(part)
    elif form_of(value).is_numeric:
        yield np.asarray(value)


def parameter_slots(value: Any) -> np.ndarray:
    """Lay out a value for `read_parameters`: floats and integers keep their own bits.

    Each square matrix is followed by its Cholesky factor (NaN when it has none), so that a
    covariance is factored once and not once for each particle.
    """
    slots = [np.zeros(0, np.int64)]
    for array in numbers_in(value):
        if array.dtype.kind != "f":
            slots.append(array.astype(np.int64).ravel())
            continue
        array = array.astype(np.float64)
        slots.append(array.ravel().view(np.int64))
        if form_of(array).is_square:
            slots.append(factor_in_python(array).ravel().view(np.int64))
    return np.concatenate(slots)
