"""The class that a user's Feynman-Kac model derives from."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from kacflow.arguments import check_instance
from kacflow.errors import InputError, ModelError
from kacflow.filtering.model import Method, Model, asks, check_model, defines, require_methods


class Given(NamedTuple):
    """What a method may ask for by name."""

    rng: Any
    t: int
    x_prev: Any
    path: Any
    averages: Any


class FeynmanKac(Model):
    """A Markov chain and the potentials that weigh its paths, written for one particle.

    Annotated attributes are parameters. A subclass defines:

    ``initial(self)``
        The law of the state at step 0, or a value drawn from `rng`.
    ``transition(self, x)``
        The law of the next state, or a value drawn from `rng`.
    ``log_potential(self, x)``
        The logarithm of G; -inf kills the particle. A mean-field model may do without.

    and, if it likes:

    ``derived(self, x)``
        More quantities to estimate.
    ``averaged(self, x)``
        Numbers whose means over the population the other methods get as `averages`.
    ``initial_log_potential(self, x)``
        Stands in for `log_potential` at step 0.

    After those arguments a method asks by name for:

    ``rng``
        Random numbers.
    ``t``
        The step that `x` belongs to, an integer from 0.
    ``x_prev``
        In `log_potential`: the state before `x`. Such a potential starts at step 1.
    ``path``
        The states from step 0 to `x`, as an array of floats with one row a step.
    ``averages``
        In `transition`, under the corrected measure of the step that it leaves; in
        `log_potential`, under the predictor of its own step.

    Examples
    --------
    >>> class Confined(kac.FeynmanKac):
    ...     half_width: int = 5
    ...     def initial(self):
    ...         return 0
    ...     def transition(self, x, rng):
    ...         return x + (1 if rng.random() < 0.5 else -1)
    ...     def log_potential(self, x):
    ...         return 0.0 if abs(x) <= self.half_width else -math.inf
    >>> flow = kac.feynman_kac(Confined(), n_steps=100, seed=1)
    >>> abs(flow.log_normalizer - math.log(0.0388333)) < 4 * flow.log_normalizer_se
    True
    """

    methods: ClassVar[dict[str, Method]] = {
        "initial": Method((), ("rng", "t")),
        "transition": Method(("x",), ("rng", "t", "path", "averages")),
        "log_potential": Method(("x",), Given._fields),
        "initial_log_potential": Method(("x",), ("rng", "averages")),
        "derived": Method(("x",), ("t", "path")),
        "averaged": Method(("x",), ("t", "path")),
    }


def any_asks(model: FeynmanKac, argument: str) -> bool:
    return any(asks(model, name, argument) for name in model.methods)


def check_flow(model: Any) -> None:
    check_instance("model", model, FeynmanKac)
    check_model(model, needs_observation=False)
    owner = type(model).__name__
    if not defines(model, "averaged"):
        if any_asks(model, "averages"):
            raise ModelError(f"{owner} asks for `averages`, so it needs a method `averaged`.")
        require_methods(model, "log_potential")


def check_function(name: str, value: Any) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a function, not {value!r}.")


def as_start(value: Any, name: str = "start") -> Any:
    """A state that a user gives: a number, or a 1-D array."""
    array = np.array(value, dtype=object)
    if array.ndim > 1 or not array.size or not all(_is_finite(part) for part in array.flat):
        raise InputError(f"{name} must be a number or a sequence of numbers, not {value!r}.")
    return np.array(array.tolist()) if array.ndim else array.item()


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and bool(np.isfinite(value))
