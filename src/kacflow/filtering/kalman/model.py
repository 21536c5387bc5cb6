"""The class that a linear Gaussian model derives from."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from keyword import iskeyword
from typing import Any, ClassVar, NamedTuple, TypeGuard

import numpy as np

from kacflow.compiler.blame import describe_exception
from kacflow.compiler.primitives import require
from kacflow.compiler.structure import asked_for, call_by_name
from kacflow.errors import ModelError
from kacflow.filtering.model import Given, Method, Model, defines, require_methods
from kacflow.laws.linear import LawMaker, law_maker, mean_of, normal_law


class Start(NamedTuple):
    """The initial law. A diffuse state has 0 in `covariance`."""

    mean: np.ndarray
    covariance: np.ndarray
    diffuse: np.ndarray  # whether each state is
    is_proper: bool


class LinearGaussian(Model):
    """A model X' = F X + b + N(0, Q), Y = H X + d + N(0, R), which has an exact filter.

    It is a `Model` too, so it also runs under `particle_filter` and `simulate`. A subclass defines:

    ``initial_moments(self)``
        The first state's mean and covariance. An infinite variance makes that state diffuse.
    ``transition_matrices(self)``
        ``(F, Q)`` or ``(F, Q, b)``.
    ``observation_matrices(self)``
        ``(H, R)`` or ``(H, R, d)``. For one observed series, H may be a single row.

    The last two may ask by name for `t`, `dt` and `u`; those that do must compile to run on
    particles. A number stands for that multiple of the identity, and a 1-D covariance for
    independent variances.

    Attributes
    ----------
    state_names : tuple of str
        What results call the states. Without it they are `x`, or `x[0]`, `x[1]`, ...

    Examples
    --------
    >>> class Trend(kac.LinearGaussian):
    ...     slope_sd: float = kac.param(0.1, low=0)
    ...     state_names = ("level", "slope")
    ...     def initial_moments(self):
    ...         return [0, 0], math.inf
    ...     def transition_matrices(self):
    ...         return [[1, 1], [0, 1]], [0, self.slope_sd**2]
    ...     def observation_matrices(self):
    ...         return [1, 0], 1.0
    >>> kac.kalman_filter(Trend(), [1, 3, 5]).mean[-1].round(6)
    array([5., 2.])
    """

    state_names: ClassVar[tuple[str, ...]] = ()
    methods: ClassVar[dict[str, Method]] = Model.methods | {
        "initial_moments": Method((), ()),
        "transition_matrices": Method(()),
        "observation_matrices": Method(()),
    }

    _takes_arrays: ClassVar[bool] = False  # whether matrices come for all moments in one call

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # The clock's checks read these methods' arguments, so they ask what the matrices ask.
        for name, variants in _VARIANTS.items():
            matrices = getattr(cls, f"{name}_matrices", None)
            if callable(matrices) and getattr(cls, name) in variants:
                asked = asked_for(matrices, 0)
                setattr(cls, name, variants[bool(asked) + ("dt" in asked)])

    def __getstate__(self) -> dict[str, Any]:
        return self.parameters  # what is cached cannot be pickled

    def initial(self) -> Any:
        require(
            self._start.is_proper,
            "particles cannot be drawn from a diffuse start. Give every state a finite initial "
            "variance (initial_sd, in the built-in models), or use the Kalman filter",
        )
        return self._state_law(self._start.mean, self._start.covariance)

    def transition(self: Any, x: Any) -> Any:
        return self._state_law(mean_of(self._fixed_transition, x), self._fixed_transition[1])

    def observation(self: Any, x: Any) -> Any:
        matrices = self._fixed_observation
        return normal_law(mean_of(matrices, x), matrices[1])

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.state_names)

    @cached_property
    def _start(self) -> Start:
        return read_start(self)

    @cached_property
    def _state_law(self) -> LawMaker:
        return law_maker(len(self._start.mean), self._names)

    @cached_property
    def _fixed_transition(self) -> tuple[Any, ...] | None:
        return _fixed(self, "transition_matrices")

    @cached_property
    def _fixed_observation(self) -> tuple[Any, ...] | None:
        return _fixed(self, "observation_matrices")


def _timed_transition(self: Any, x: Any, t: float, dt: float, u: Any) -> Any:
    matrices = call_by_name(self.transition_matrices, Given(None, t, dt, u))
    return self._state_law(mean_of(matrices, x), matrices[1])


def _timed_observation(self: Any, x: Any, t: float, dt: float, u: Any) -> Any:
    matrices = call_by_name(self.observation_matrices, Given(None, t, dt, u))
    return normal_law(mean_of(matrices, x), matrices[1])


def _stepped_transition(self: Any, x: Any, t: float, u: Any) -> Any:
    return _timed_transition(self, x, t, 1.0, u)


def _instant_observation(self: Any, x: Any, t: float, u: Any) -> Any:
    return _timed_observation(self, x, t, 1.0, u)


# For matrices that ask for nothing, for `t` or `u`, and for `dt`.
_VARIANTS: dict[str, tuple[Any, ...]] = {
    "transition": (LinearGaussian.transition, _stepped_transition, _timed_transition),
    "observation": (LinearGaussian.observation, _instant_observation, _timed_observation),
}


def varies(model: Model, name: str) -> tuple[str, ...]:
    """Which of `t`, `dt` and `u` a method's matrices depend on."""
    require_methods(model, name)
    asked = asked_for(getattr(type(model), name), 0)
    return asked and tuple(argument for argument in asked if argument in Given._fields)


def _calls(method: Any, arguments: dict[str, list[Any]] | None) -> Iterable[Any]:
    if not arguments:
        return [method()]
    code = method.__code__
    if code.co_varnames[1 : code.co_argcount] == tuple(arguments):
        return map(method, *arguments.values())  # several times quicker than by name
    calls = zip(*arguments.values(), strict=True)
    return (method(**dict(zip(arguments, call, strict=True))) for call in calls)


def evaluate(
    model: Model,
    name: str,
    arguments: dict[str, list[Any]] | None = None,
    variants: Sequence[Model] = (),
) -> list[np.ndarray]:
    """Each thing that a method returns, as floats, stacked over its arguments' values.

    `variants` are models of the same class, each of which takes the model's place in turn.
    """
    require_methods(model, name)
    methods = [getattr(one, name) for one in variants or [model]]
    try:
        results = [result for method in methods for result in _calls(method, arguments)]
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{type(model).__name__}.{name} failed: {describe_exception(error)}"
        ) from error
    try:
        if not (isinstance(results[0], tuple) and 2 <= len(results[0]) <= 2 + ("matrices" in name)):
            raise TypeError("that is not such a tuple")
        parts = zip(*results, strict=True)
        return [np.array(part).astype(float, casting="same_kind", copy=False) for part in parts]
    except (TypeError, ValueError) as error:
        wanted = "(matrix, covariance[, offset])" if "matrices" in name else "(mean, covariance)"
        raise ModelError(
            f"{type(model).__name__}.{name} must return {wanted} in real numbers, always of one "
            f"shape: {error}."
        ) from None


def shaped(
    stack: np.ndarray, shape: tuple[int, ...], what: str, is_covariance: bool = False
) -> Any:
    """Spell out the shorthands in a stack of vectors or matrices."""
    found, count = stack.shape[1:], len(stack)
    if found == shape:
        return stack
    if shape[0] == 1 and found in ((), shape[1:]) and math.prod(found) == shape[-1]:
        return stack.reshape(count, *shape)
    if len(shape) == 1 and not found:
        return np.repeat(stack[:, None], shape[0], axis=1)
    if shape[1:] == shape[:1] and (not found or (is_covariance and found == shape[1:])):
        matrices = np.zeros((count, *shape))
        matrices.reshape(count, -1)[:, :: shape[0] + 1] = stack.reshape(count, -1)
        return matrices
    raise ModelError(f"{what} must have the shape {shape}, not {found}.")


def all_finite(array: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)  # quicker than `all`


def width_of(matrices: np.ndarray, n_states: int) -> int:
    """How many numbers a stack of observation matrices observes."""
    return int(matrices.shape[1]) if matrices.ndim > 2 else 1 if matrices.ndim == 2 else n_states


def spelt_out(parts: list[np.ndarray], size: int, n: int, owner: str) -> tuple[np.ndarray, ...]:
    """Stacks of (size, n) matrices, of covariances and of offsets, from what `evaluate` gave."""
    offsets = parts[2] if len(parts) > 2 else np.zeros((len(parts[0]), size))
    return (
        shaped(parts[0], (size, n), f"The matrix from {owner}"),
        shaped(parts[1], (size, size), f"The covariance from {owner}", is_covariance=True),
        shaped(offsets, (size,), f"The offset from {owner}"),
    )


def _fixed(model: Model, name: str) -> tuple[Any, ...] | None:
    return None if varies(model, name) else tuple(p[0] for p in evaluate(model, name))


def read_start(model: LinearGaussian) -> Start:
    names = model.state_names
    if isinstance(names, str) or len(set(names)) < len(names) or not all(map(_is_name, names)):
        owner = type(model).__name__
        raise ModelError(f"{owner}.state_names must be a tuple of distinct names, not {names!r}.")
    mean, covariance, diffuse = read_starts(model)
    return Start(mean[0], covariance[0], diffuse[0], not np.count_nonzero(diffuse))


def read_starts(model: LinearGaussian, variants: Sequence[Model] = ()) -> tuple[np.ndarray, ...]:
    """The first three fields of a `Start`, stacked."""
    owner = f"{type(model).__name__}.initial_moments"
    mean, covariance = evaluate(model, "initial_moments", None, variants)
    size = len(model.state_names) or mean[0].size
    mean = shaped(mean, (size,), f"The mean from {owner}")
    covariance = shaped(covariance, (size, size), f"The covariance from {owner}", True)
    if not (size and all_finite(mean)):
        raise ModelError(f"The mean from {owner} must be finite, not {mean[0]}.")
    diffuse = covariance.diagonal(axis1=1, axis2=2) == math.inf
    if np.count_nonzero(diffuse):
        covariance[diffuse[:, :, None] | diffuse[:, None, :]] = 0.0
    return mean, covariance, diffuse


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not (iskeyword(name) or name[0] == "_")


def overridden(model: LinearGaussian) -> list[str]:
    """The methods by which a subclass departs from its matrices."""
    own = {"initial": (LinearGaussian.initial,), "log_observation": (None,)} | _VARIANTS
    return [name for name, ours in own.items() if getattr(type(model), name, None) not in ours]


def has_exact_filter(model: Any) -> TypeGuard[LinearGaussian]:
    """Whether `kalman_filter` takes this model."""
    return isinstance(model, LinearGaussian) and not overridden(model)


def usual_filter(model: Model) -> str:
    """What "auto" stands for."""
    if has_exact_filter(model):
        return "kalman"
    return "ensemble" if defines(model, "geometry") else "particle"


def pin_diffuse_start(model: Model) -> Model:
    """The model to simulate: a diffuse state cannot be drawn, so it starts at its mean."""
    if not isinstance(model, LinearGaussian) or model._start.is_proper:
        return model
    pinned = copy.copy(model)
    vars(pinned)["_start"] = model._start._replace(is_proper=True)
    return pinned
