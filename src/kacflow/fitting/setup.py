"""From a model, its data and the user's choices, to what is fitted and where the search starts."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_choice
from kacflow.compiler.cuda.device import check_device
from kacflow.engine.devices import lacking
from kacflow.engine.executors import Executor
from kacflow.engine.kernels import check_backend
from kacflow.engine.parameters import REQUIRED, Parameter, Prior, check_names
from kacflow.errors import InputError
from kacflow.filtering.kalman.model import usual_filter
from kacflow.filtering.model import Model, check_model, defines
from kacflow.filtering.problem import Problem, Timing, pose
from kacflow.fitting.priors import Priors, check_prior, narrowed
from kacflow.fitting.unknowns import Unknowns, form_of_parameters
from kacflow.sampling.targets.space import Space

LIKELIHOODS = ("auto", "kalman", "particle", "ensemble")
MOST_UNKNOWNS = 50  # a search takes their square in evaluations at each step
_LARGEST = 1e100


class Choices(NamedTuple):
    """As `fit` takes them. `priors` is None unless the fit is Bayesian."""

    fixed: Mapping[str, Any] | Iterable[str] = ()
    free: Iterable[str] | None = None
    start: Mapping[str, Any] | None = None
    priors: Mapping[str, Prior] | None = None


class Setup(NamedTuple):
    """All that a likelihood depends on. It pickles, so it can go to a worker."""

    data: Any
    timing: Timing
    problem: Problem
    unknowns: Unknowns
    priors: Priors | None
    likelihood: str
    backend: str
    device: str = "cpu"

    @property
    def n_moves(self) -> int:
        """Of one particle, through the whole series."""
        return self.problem.schedule.n_particle_moves


def class_of(model: Any) -> type[Model]:
    cls = model if isinstance(model, type) else type(model)
    if not issubclass(cls, Model):
        raise InputError(f"The model must be a kac.Model or its class, not {cls.__name__}.")
    return cls


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _given_values(model: Any, choices: Choices) -> dict[str, Any]:
    cls = class_of(model)
    if isinstance(model, Model):
        values = model.parameters
    else:
        values = {name: p.default for name, p in cls.declared.items()}
    fixed = choices.fixed if isinstance(choices.fixed, Mapping) else {}
    return values | dict(choices.start or {}) | dict(fixed)


def free_names(model: Any, choices: Choices) -> list[str]:
    """By default: each finite float that is not declared fixed, and each array with a prior."""
    cls, fixed, priors = class_of(model), _names(choices.fixed), choices.priors or {}
    asked = None if choices.free is None else _names(choices.free)
    check_names(cls, [*fixed, *(asked or ()), *(choices.start or ()), *priors])
    values = _given_values(model, choices)
    if both := [name for name in asked or () if name in fixed]:
        raise InputError(f"{both[0]} cannot be both fixed and free.")

    def is_free(name: str, declared: Parameter) -> bool:
        if asked is not None or name in fixed:
            return name in (asked or ())
        if name in priors:
            return True
        value = values[name]
        if declared.kind is float or (declared.kind is None and isinstance(value, float)):
            return not declared.fixed and declared.low < declared.high and value not in _INFINITIES
        return declared.prior is not None and not declared.fixed

    names = [name for name, declared in cls.declared.items() if is_free(name, declared)]
    if idle := [name for name in priors if name not in names]:
        raise InputError(f"{idle[0]} has a prior, but it is fixed.")
    return names


_INFINITIES = math.inf, -math.inf


def _neutral(low: float, high: float) -> float:
    """For a parameter that has no default."""
    if math.isfinite(high - low):
        return (low + high) / 2
    return low + 1 if low > -math.inf else high - 1 if high < math.inf else 0.0


def _guesses(problem: Problem, chosen: Iterable[str]) -> dict[str, Any]:
    """The model's `starting_values`, for the parameters that nobody has given another value."""
    model, values = problem.model, problem.series.values
    if not defines(model, "starting_values"):
        return {}
    y = values[:, 0] if values.shape[1] == 1 else values
    guesses = model.starting_values(y, problem.schedule.times)  # type: ignore[attr-defined]
    check_names(type(model), guesses)
    author: Any = next(cls for cls in type(model).__mro__ if "starting_values" in vars(cls))
    declared = getattr(author, "declared", {})

    def is_untouched(name: str) -> bool:
        default = declared.get(name, model.declared[name]).default
        return default is REQUIRED or np.array_equal(getattr(model, name), default)

    return {k: v for k, v in guesses.items() if k not in chosen and is_untouched(k)}


def _check_fittable(model: Model, name: str) -> None:
    value = np.asarray(getattr(model, name))
    if value.dtype.kind != "f":
        raise InputError(
            f"Only real numbers can be fitted, and {name} is {getattr(model, name)!r}."
        )
    if not np.isfinite(value).all():
        raise InputError(f"To be fitted, {name} needs a finite value to start from.")


def _check_magnitude(problem: Problem) -> None:
    """Variances are squares, which must stay within the range of floats."""
    sizes = np.nan_to_num(np.abs(problem.series.values)).max(axis=1)
    if (largest := sizes.max()) and not 1 / _LARGEST < largest < _LARGEST:
        raise InputError(
            f"The data's largest value, {largest:.3g} at "
            f"{problem.series.describe_row(int(sizes.argmax()))}, is too "
            f"{'large' if largest > 1 else 'small'} for a fit, which works with its square. "
            "Check that value, or change the data's units."
        )


def check_likelihood(likelihood: str) -> None:
    check_choice("likelihood", likelihood, LIKELIHOODS)


def _priors_and_ends(
    cls: type[Model], names: list[str], choices: Choices
) -> tuple[dict[str, Prior | None], dict[str, tuple[float, float]]]:
    priors: dict[str, Prior | None] = dict.fromkeys(names)
    if choices.priors is not None:
        priors = {name: choices.priors.get(name, cls.declared[name].prior) for name in names}
    ends = {}
    for name, prior in priors.items():
        if prior is not None:
            check_prior(name, prior)
        ends[name] = narrowed(name, cls.declared[name].low, cls.declared[name].high, prior)
    return priors, ends


def first_model(model: Any, choices: Choices, names: list[str] | None = None) -> Model:
    """Before the data is seen. A free number that has no default gets one from its range."""
    cls, values = class_of(model), _given_values(model, choices)
    for name in free_names(model, choices) if names is None else names:
        if values[name] is REQUIRED and cls.declared[name].kind is float:
            values[name] = _neutral(*_priors_and_ends(cls, [name], choices)[1][name])
    return cls(**{name: value for name, value in values.items() if value is not REQUIRED})


def set_up(
    model: Any, data: Any, timing: Timing, choices: Choices, likelihood: str, backend: str
) -> Setup:
    check_backend(backend)
    check_likelihood(likelihood)
    cls, names = class_of(model), free_names(model, choices)
    if not names:
        raise InputError(f"{cls.__name__} has no free parameter to fit.")
    priors, ends = _priors_and_ends(cls, names, choices)
    first = first_model(model, choices, names)
    check_model(first)
    problem = pose(first, data, timing)
    shapes = {name: np.shape(getattr(first, name)) for name in names}
    sizes = [math.prod(shape) for shape in shapes.values()]
    if sum(sizes) > MOST_UNKNOWNS:
        raise InputError(f"At most {MOST_UNKNOWNS} numbers can be fitted, not {sum(sizes):,}.")
    n_values = np.count_nonzero(~np.isnan(problem.series.values))
    if n_values <= (sum(sizes) if choices.priors is None else 0):
        raise InputError(
            f"The data has {n_values} value{'s' * bool(n_values != 1)}, too few to fit "
            f"{', '.join(names)}. Fix some of these."
        )
    _check_magnitude(problem)
    # Whoever names the free parameters means all the others to stay as they are.
    held = [name for name in cls.declared if name not in names and choices.free is not None]
    guesses = _guesses(problem, [*_names(choices.fixed), *(choices.start or ()), *held])
    first = first.replace(**guesses) if guesses else first
    for name in names:
        _check_fittable(first, name)
    low, high = np.repeat(list(ends.values()), sizes, axis=0).T
    space = Space(low, high, np.zeros(len(low), np.int64))
    unknowns = Unknowns(first, form_of_parameters(shapes), space)
    return Setup(
        data,
        timing,
        problem._replace(model=first),
        unknowns,
        None if choices.priors is None else Priors.of(unknowns, priors),
        usual_filter(first) if likelihood == "auto" else likelihood,
        backend,
    )


def on_device(setup: Setup, device: str, executor: Executor) -> Setup:
    if check_device(device) and executor is not None:
        raise lacking("an executor")
    if check_device(device) and setup.likelihood != "particle":
        raise InputError(f'device="cuda" needs the particle likelihood, not {setup.likelihood}.')
    return setup._replace(device=device)
