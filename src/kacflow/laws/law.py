"""What every law shares, and how laws combine: tuples of laws, and arrays as parameters."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from kacflow.compiler.forms import Form, form_of, parts_of
from kacflow.compiler.primitives import require
from kacflow.compiler.structure import describe, fold_parts, generic, map_parts
from kacflow.errors import InputError, ModelError
from kacflow.laws.streams import Stream


def _in_python(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let plain Python pass lists and NumPy generators, and compute with NaN as kernels do."""

    @functools.wraps(method)
    def call(self: "Law", argument: Any) -> Any:
        if isinstance(argument, np.random.Generator):
            from kacflow.laws.generator import Generator  # which is built on the laws

            argument = Generator.seeded(argument)
        elif not isinstance(argument, Stream):
            argument = np.asarray(argument, float)[()]
        with np.errstate(all="ignore"):
            return method(self, argument)

    call.__compiled__ = method  # type: ignore[attr-defined]
    return call


@dataclass_transform(frozen_default=True, eq_default=False)
class Law:
    """A probability law, which draws with `sample` and scores with `log_density`.

    Arrays as the parameters of a scalar law give independent components.

    To define a law, subclass this, annotate its parameters, and write `draw(self, rng)`,
    `score(self, y)` for a number y that is not NaN, and `check(self)` if it has limits.
    """

    is_scalar: ClassVar[bool] = True  # otherwise it has `width`, and `score` gets an array
    is_count: ClassVar[bool] = False
    is_angle: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)

    def __post_init__(self) -> None:
        for name, value in zip(*parts_of(self), strict=True):
            object.__setattr__(self, name, _as_parameter(self, name, value))
        try:
            with np.errstate(all="ignore"):
                self.check_in_python()
        except InputError as error:
            raise InputError(f"{self!r}: {error}.") from None

    __post_init__.__python_only__ = True  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        pairs = zip(*parts_of(self), strict=True)
        shown = (f"{name}={v.tolist() if hasattr(v, 'tolist') else v}" for name, v in pairs)
        return f"{type(self).__name__}({', '.join(shown)})"

    @_in_python
    def sample(self, rng: Any) -> Any:
        """One draw, from a model's `rng` or from a `numpy.random.Generator`."""
        return draw(self, rng)

    @_in_python
    def log_density(self, y: Any) -> Any:
        """The log-density of one value; a NaN component is left out, as not observed."""
        return score_all(self, to_vector(y))

    def check(self) -> None:
        """`require` what the parameters must satisfy."""

    def check_in_python(self) -> None:
        if self.is_scalar and not is_single(form_of(self)):
            length = _length(self)
            if not _takes_arrays(type(self)):
                for i in range(length):
                    map_parts(component_of, self, i).check()
                return
        self.check()

    def draw(self, rng: Any) -> Any:
        raise NotImplementedError

    def score(self, y: Any) -> Any:
        raise NotImplementedError

    def width(self) -> int:
        """How many numbers a draw holds.

        :meta private:
        """
        return 1

    def columns(self) -> list[Any]:
        """For each number of a draw, the law that tells whether it is a count or an angle.

        :meta private:
        """
        return [self] * int(width(self))


def _takes_arrays(cls: type[Law]) -> bool:
    """Our formulas choose with `where`, so plain Python can hand them whole arrays."""
    return cls.__module__.startswith("kacflow.laws.") and not cls.is_angle


def _as_parameter(law: Law, name: str, value: Any) -> Any:
    if isinstance(value, Law):
        return value
    if name == "components" and isinstance(value, list | tuple):
        return tuple(value)
    declared = law.__dataclass_fields__.get(name)  # type: ignore[attr-defined]
    if declared and declared.type in (int, "int") and isinstance(value, int | np.integer):
        return value
    try:
        # NumPy's floats divide by zero as compiled code does.
        return np.asarray(value).astype(float, casting="same_kind")[()]
    except (TypeError, ValueError):
        kind = type(law).__name__
        raise InputError(f"{kind}: {name} must be a number or an array, not {value!r}.") from None


def columns_of(law: Any) -> list[Any]:
    """`Law.columns` through tuples; None for a number that is a value and not a law."""
    if isinstance(law, Law):
        return law.columns()
    if isinstance(law, tuple):
        return [column for part in law for column in columns_of(part)]
    return [None] * np.size(law)


def has_density(form: Form) -> bool:
    """Whether this is made of laws throughout, with no value in it."""
    if form.is_tuple:
        return all(map(has_density, form.parts))
    return issubclass(form.cls, Law) and all(has_density(p) for p in form.parts if p.is_tuple)


@generic
def to_vector(value: Form) -> Callable[..., Any]:
    """A number, a tuple of numbers or an array, as an array."""
    if value.is_number:
        return lambda value: np.array((value * 1.0,))
    if value.is_tuple or isinstance(value.constant, list):
        return lambda value: np.array(value)
    if value.is_numeric:
        return lambda value: value
    raise ModelError(f"expected numbers, but got {describe(value)}")


def is_single(law: Form) -> bool:
    if any(len(part.shape) > 1 for part in law.parts):
        raise ModelError(f"the parameters of {law.cls.__name__} must be numbers or 1-D arrays")
    return all(map(_is_shared, law.parts))


def _is_shared(parameter: Form) -> bool:
    """Whether all of a law's components get this same parameter."""
    return parameter.is_number or issubclass(parameter.cls, Law)


@generic
def component_of(parameter: Form, index: Form) -> Callable[..., Any]:
    if _is_shared(parameter):
        return lambda parameter, index: parameter
    return lambda parameter, index: to_vector(parameter)[index]


@generic
def _joint_length(parameter: Form, so_far: Form) -> Callable[..., Any]:
    def agree(parameter: Any, so_far: int) -> int:
        require(so_far < 0 or so_far == len(parameter), "its arrays differ in length")
        return len(parameter)

    return (lambda parameter, so_far: so_far) if _is_shared(parameter) else agree


def _length(law: Any) -> Any:
    return fold_parts(_joint_length, law, -1)


def _law_class(form: Form) -> type[Law]:
    if not issubclass(form.cls, Law):
        raise ModelError(f"expected a law, such as kac.Normal, but got {describe(form)}")
    return form.cls


def _draw_checked(law: Any, rng: Any) -> Any:
    # In this order, failing does not change the stream, which saves every lane a choice.
    value = law.draw(rng)
    law.check()
    return value


@generic
def draw(law: Form, rng: Form) -> Callable[..., Any]:
    """Replace each law in a value by a draw from it."""
    if law.is_numeric:
        return lambda law, rng: law
    if law.is_tuple:
        return lambda law, rng: map_parts(draw, law, rng)
    if not issubclass(law.cls, Law):
        raise ModelError(f"expected a law, a number, an array or a tuple, but got {describe(law)}")
    if not law.cls.is_scalar or is_single(law):
        return _draw_checked
    dtype = np.int64 if law.cls.is_count else np.float64

    def draw_each(law: Any, rng: Any) -> Any:
        values = np.empty(_length(law), dtype)
        for i in range(len(values)):
            values[i] = _draw_checked(map_parts(component_of, law, i), rng)
        return values

    return draw_each


@generic
def width(law: Form) -> Callable[..., Any]:
    """How many numbers a draw from a law, or from a tuple of laws, holds."""
    if law.is_tuple:
        return lambda law: fold_parts(_add_width, law, 0)
    if law.is_numeric:
        return lambda law: np.size(law)
    if not _law_class(law).is_scalar or is_single(law):
        return lambda law: law.width()
    return _length


def _add_width(law: Any, so_far: int) -> Any:
    return so_far + width(law)


def _score_number(law: Any, y: float) -> Any:
    # Computed in any case, so that compiled code has no branch.
    score = law.score(y)
    law.check()
    return 0.0 if math.isnan(y) else score


@generic
def _score_next(law: Form, so_far: Form, values: Form) -> Callable[..., Any]:
    """Carry a total and a position in `values` past one law."""

    def single(law: Any, so_far: Any, values: Any) -> Any:
        return so_far[0] + _score_number(law, values[so_far[1]]), so_far[1] + 1

    def each(law: Any, so_far: Any, values: Any) -> Any:
        for i in range(_length(law)):
            so_far = single(map_parts(component_of, law, i), so_far, values)
        return so_far

    def at_once(law: Any, so_far: Any, values: Any) -> Any:
        y = values[so_far[1] : so_far[1] + _length(law)]
        return so_far[0] + np.where(np.isnan(y), 0.0, law.score(y)).sum(), so_far[1] + len(y)

    at_once.__compiled__ = each  # type: ignore[attr-defined]

    def joint(law: Any, so_far: Any, values: Any) -> Any:
        law.check()
        end = so_far[1] + law.width()
        return so_far[0] + law.score(values[so_far[1] : end]), end

    if law.is_tuple:
        return lambda law, so_far, values: fold_parts(_score_next, law, so_far, values)
    if not _law_class(law).is_scalar:
        return joint
    return single if is_single(law) else at_once if _takes_arrays(law.cls) else each


def score_all(law: Any, values: Any) -> Any:
    """The log-density of a flat array of numbers under a law, or a tuple of independent ones."""
    require(len(values) == width(law), "the law and the value differ in their number of components")
    # Adding to -0.0 changes nothing, so the compiler drops the addition.
    return _score_next(law, (-0.0, 0), values)[0]
