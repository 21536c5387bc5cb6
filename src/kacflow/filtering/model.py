"""The class that a user's state-space model derives from."""

import functools
import inspect
import re
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from kacflow.arguments import check_instance
from kacflow.compiler.blame import quote_line
from kacflow.compiler.fingerprint import Fingerprint
from kacflow.compiler.forms import Form
from kacflow.compiler.structure import asked_for
from kacflow.engine.parameters import Parameterised
from kacflow.errors import ModelError

_LONG_NUMBER = re.compile(r"\d+\.\d{7,}(e[-+]\d+)?")


class Given(NamedTuple):
    """What a method may ask for by name."""

    rng: Any
    t: float
    dt: float
    u: Any


class Method(NamedTuple):
    """A method that a model may define: what comes after `self`, and what it may then name."""

    leading: tuple[str, ...]
    named: tuple[str, ...] = ("t", "dt", "u")


class Model(Parameterised):
    """A hidden Markov state and its observations, written for one particle.

    Annotated attributes are parameters. A subclass defines:

    ``initial(self)``
        The law of the state at the first observation, or at `t0`; or a value drawn from `rng`.
    ``transition(self, x)``
        The law of the next state, or a value drawn from `rng`.
    ``observation(self, x)`` or ``log_observation(self, x, y)``
        The law of an observation, or its log-density.

    and, if it likes, ``derived(self, x)`` for more quantities to estimate, and
    ``proposal(self, x, y)``, ``initial_proposal(self, y)`` and ``log_lookahead(self, x, y)`` for
    guided and auxiliary filters, and ``additive(self, x_prev, x, y)`` for `smooth_sums`.
    After those arguments, a method asks by name for `t`, `dt`, `u` (covariates) and, in `initial`
    and `transition`, `rng`. ``starting_values(self, y, t)`` may give `fit` a dict of parameters
    that suit the observations and their times, and ``check_times(self, t)`` may refuse times that
    do not suit the model; these two run in plain Python.

    Attributes
    ----------
    max_dt : float or None
        The longest step that `transition` may take, unless a call gives `dt`.
    time_unit : str
        What dates are counted in, unless a call gives `unit`.
    counters : tuple of str
        Fields of the state that restart from 0 after each observation time.
    internal : tuple of str
        Fields of the state that tables, plots and summaries leave out. They can be read by name.

    Examples
    --------
    >>> class Walk(kac.Model):
    ...     step_sd: float = kac.param(1.0, low=0)
    ...     def initial(self):
    ...         return kac.Normal(0, 1)
    ...     def transition(self, x):
    ...         return kac.Normal(x, self.step_sd)
    ...     def observation(self, x):
    ...         return kac.Normal(x, 1)
    >>> run = kac.particle_filter(Walk(), [1, 3], n_particles=100_000, seed=1)
    >>> run.mean.round(1)
    array([0.5, 2. ])
    """

    max_dt: ClassVar[float | None] = None
    time_unit: ClassVar[str] = "day"
    counters: ClassVar[tuple[str, ...]] = ()
    internal: ClassVar[tuple[str, ...]] = ()
    revision: ClassVar[int] = 1  # of a built-in model's mathematics, which checkpoints record
    # For a transition whose cost grows with dt: the share of a step that plain Python tries first,
    # and what to suggest for a fault that plain Python does not meet again.
    probed_share: ClassVar[float] = 1.0
    rare_fault_advice: ClassVar[str] = 'Try backend="python".'

    # Base classes for other ways of writing a model add the methods that they call.
    methods: ClassVar[dict[str, Method]] = {
        "initial": Method((), ("rng", "t", "u")),
        "transition": Method(("x",), ("rng", "t", "dt", "u")),
        "observation": Method(("x",)),
        "log_observation": Method(("x", "y")),
        "derived": Method(("x",)),
        "additive": Method(("x_prev", "x", "y")),
        "proposal": Method(("x", "y")),
        "initial_proposal": Method(("y",), ("t", "u")),
        "log_lookahead": Method(("x", "y")),
    }

    def __str__(self) -> str:
        """As `repr`, without the digits of a fitted value that nobody reads."""
        return _LONG_NUMBER.sub(lambda found: f"{float(found[0]):.6g}", repr(self))


_memos: WeakKeyDictionary[type, tuple[str, dict[Any, Any]]] = WeakKeyDictionary()


def memo_of(form: Form) -> dict[Any, Any]:
    """Room for what was worked out about a model. It empties when anything in its code changes."""
    # No kernel is among the roots to name the methods. Default values are not part of the code.
    public = (
        name for name in dir(form.cls) if name[0] != "_" and name not in ("declared", "methods")
    )
    key = Fingerprint(form, names=public).key
    if _memos.get(form.cls, ("",))[0] != key:
        _memos[form.cls] = key, {}
    return _memos[form.cls][1]


def defines(model: Parameterised, name: str) -> bool:
    return inspect.isfunction(getattr(type(model), name, None))


def require_methods(model: Parameterised, *names: str) -> None:
    for name in names:
        if not defines(model, name):
            raise ModelError(f"{type(model).__name__} needs a method `{name}`.")


def asks(model: Model, name: str, argument: str) -> bool:
    """Whether the model has this method, and it asks for this argument."""
    if not defines(model, name):
        return False
    return argument in asked_for(getattr(type(model), name), len(model.methods[name].leading))


def _methods_of(model: Model) -> tuple[Any, ...]:
    """The class, then what it has under the name of each method: a key that edits change."""
    cls = type(model)
    found = [getattr(cls, name, None) for name in model.methods]
    return cls, *[value if callable(value) else None for value in found]


def _functions(found: tuple[Any, ...]) -> list[tuple[Any, Method]]:
    pairs = zip(found[1:], found[0].methods.values(), strict=True)
    return [(own, method) for own, method in pairs if inspect.isfunction(own)]


def asks_for_covariates(model: Model) -> bool:
    return _ask_for_covariates(_methods_of(model))


@functools.lru_cache(maxsize=256)
def _ask_for_covariates(found: tuple[Any, ...]) -> bool:
    """Our base classes take `u` only to pass it on, so their methods do not count."""
    return any(
        "u" in asked_for(function, len(method.leading))
        and not function.__module__.startswith("kacflow.filtering.")
        for function, method in _functions(found)
    )


def counter_columns(model: Model, labels: Sequence[str]) -> list[int]:
    owner = type(model).__name__
    names = [model.counters] if isinstance(model.counters, str) else model.counters
    counters: list[int] = []
    for name in names:
        found = [i for i, label in enumerate(labels) if name in (label, label.partition("[")[0])]
        if not found:
            raise ModelError(
                f"{owner}.counters names {name!r}, but the state has {', '.join(labels)}."
            )
        counters += found
    return counters


def is_internal(model: Model, label: str) -> bool:
    names = [model.internal] if isinstance(model.internal, str) else model.internal
    return label in names or label.partition("[")[0] in names


def check_model(model: Any, needs_observation: bool = True) -> None:
    check_instance("model", model, Model)
    require_methods(model, "initial", "transition")
    if needs_observation and not (
        defines(model, "observation") or defines(model, "log_observation")
    ):
        owner = type(model).__name__
        raise ModelError(f"{owner} needs a method `observation` or `log_observation`.")
    check_methods(model)


def check_methods(model: Any) -> None:
    """Check the arguments of each of its `methods` that a class defines."""
    _check_methods(_methods_of(model))


@functools.lru_cache(maxsize=256)
def _check_methods(found: tuple[Any, ...]) -> None:
    for function, method in _functions(found):
        _check_arguments(inspect.unwrap(function), method)


def _check_arguments(function: Any, method: Method) -> None:
    code, n_leading = function.__code__, 1 + len(method.leading)
    positional = code.co_varnames[: code.co_argcount]
    required = positional[: len(positional) - len(function.__defaults__ or ())]
    unknown = [n for n in required[n_leading:] if n not in method.named]
    if len(positional) < n_leading or set(positional[:n_leading]) & {*Given._fields, *method.named}:
        problem = f"must start with ({', '.join(['self', *method.leading])})"
    elif unknown:
        problem = f"asks for `{unknown[0]}`, but can only be given {', '.join(method.named)}"
    else:
        return
    place = quote_line(code.co_filename, code.co_firstlineno)
    raise ModelError(f"{function.__qualname__} {problem}.\n{place}")
