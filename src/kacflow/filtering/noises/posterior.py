"""The posterior of the noises: the smoother of a state that carries its last noise with it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from kacflow.compiler.structure import call_by_name
from kacflow.errors import InputError
from kacflow.filtering.clock import as_stamps
from kacflow.filtering.model import Given, Method, Model, asks, check_model, defines
from kacflow.filtering.noises.model import DRAWING_OBSERVATION, NoiseDriven
from kacflow.filtering.problem import Problem, Timing, pose
from kacflow.filtering.series import Series
from kacflow.filtering.smoothing.result import SmoothResult
from kacflow.filtering.smoothing.smooth import smooth
from kacflow.laws.law import draw


class Carried(NamedTuple):
    """A state, and the noise that led to it."""

    x: Any
    w: Any


class _Carrier(Model):
    model: Any
    observes_spans = False  # checked on the model itself
    methods: ClassVar[dict[str, Method]] = Model.methods | {"observation": DRAWING_OBSERVATION}

    def initial(self, rng: Any, t: float, u: Any) -> Carried:
        given = Given(rng, t, 1.0, u)
        # This noise only fills its place.
        return Carried(
            call_by_name(self.model.initial, given), call_by_name(self.model.noise, given)
        )

    def transition(self, x: Carried, rng: Any, t: float, dt: float, u: Any) -> Carried:
        given = Given(rng, t, dt, u)
        w = draw(call_by_name(self.model.noise, given), rng)
        return Carried(call_by_name(self.model.dynamics, given, x.x, w), w)

    def __reduce__(self) -> tuple[Any, ...]:
        return _carrier_of, (self.model,)

    def __repr__(self) -> str:
        return f"the noises of {self.model!r}"


def _observation(self: Any, x: Carried, rng: Any, t: float, dt: float, u: Any) -> Any:
    return call_by_name(self.model.observation, Given(rng, t, dt, u), x.x)


def _log_observation(self: Any, x: Carried, y: Any, t: float, dt: float, u: Any) -> Any:
    return call_by_name(self.model.log_observation, Given(None, t, dt, u), x.x, y)


def _carrier_of(model: NoiseDriven) -> Model:
    """A model of the same name and the same observations, whose state is `Carried`."""
    weighers = {"observation": _observation, "log_observation": _log_observation}
    members: dict[str, Any] = {name: f for name, f in weighers.items() if defines(model, name)}
    # The model's own methods stay in sight, to tell whether it needs covariates.
    own = {name: method for name, method in model.methods.items() if defines(model, name)}
    members |= {f"own_{name}": getattr(type(model), name) for name in own}
    members["methods"] = _Carrier.methods | {f"own_{name}": method for name, method in own.items()}
    counters = [model.counters] if isinstance(model.counters, str) else model.counters
    members["counters"] = tuple(f"x.{name}" for name in counters)
    return type(type(model).__name__, (_Carrier,), members)(model=model)  # type: ignore[no-any-return]


class Carrying(NamedTuple):
    """The arguments of a smoother of the noises."""

    model: Model
    series: Series
    timing: Timing


def carry_noises(model: NoiseDriven, data: Any, timing: Timing) -> Carrying:
    """Every noise needs a row, so `t0` and the ends of substeps become rows without data."""
    check_model(model)
    if not isinstance(model, NoiseDriven):
        raise InputError(
            f"{type(model).__name__} does not name its noises: derive it from kac.NoiseDriven."
        )
    problem = pose(model, data, timing)
    schedule, series = problem.schedule, problem.series
    _check_substeps(problem)
    gap, share_left, own_rows = schedule.unrolled()
    times = schedule.times[gap] - share_left * (schedule.times - schedule.starts)[gap]
    times[0] = schedule.starts[0]
    adds_rows = len(gap) > len(own_rows)
    carried: Timing = {"times": times} if adds_rows or problem.stamps is not None else {}
    if adds_rows:
        values = np.full((len(gap), series.values.shape[1]), np.nan)
        values[own_rows] = series.values
        labels = times
        if (stamps := problem.stamps) is not None and stamps.dtype.kind != "f":
            first = stamps[:1] if timing.get("t0") is None else as_stamps([timing["t0"]])
            labels = stamps[gap] - share_left * np.diff(stamps, prepend=first)[gap]
        series = Series(values, series.names, labels, series.index_name)
    if problem.covariates is not None:
        covariates = problem.covariates.at(times)
        covariates[own_rows] = schedule.covariates
        carried["covariates"] = Series(covariates, problem.covariates.names)
    return Carrying(_carrier_of(model), series, carried)


def _check_substeps(problem: Problem) -> None:
    model, n_moves = problem.model, problem.schedule.n_moves
    spans = any(asks(model, name, "dt") for name in ("observation", "log_observation"))
    if n_moves.max() > 1 and (spans or model.counters):
        raise InputError(
            f"{type(model).__name__}'s observations cover a whole gap, but the gap before "
            f"{problem.series.describe_row(int(n_moves.argmax()))} has several steps, each with "
            "its noise. Use one step for each gap."
        )


def split_timing(options: dict[str, Any]) -> tuple[Timing, dict[str, Any]]:
    timing = {name: value for name, value in options.items() if name in Timing.__annotations__}
    return cast(Timing, timing), {name: options[name] for name in options.keys() - timing.keys()}


def smooth_noises(model: NoiseDriven, data: Any, **options: Any) -> SmoothResult:
    """Estimate each noise W, and each state, given all the data.

    The options are those of `smooth`. The result has the quantities `x` and `w` (or `x.name`,
    `w[0]`, ...), where `w` is the noise that led to its row: NaN in the first, and at a repeated
    time. `t0` and the ends of substeps get rows of their own.

    Examples
    --------
    With the example of `NoiseDriven`:

    >>> kac.smooth_noises(Steered(), [1, -0.5, 2], n_particles=10**6, seed=1)["w"].mean.round(1)
    array([ nan, -0.1,  1. ])
    """
    timing, options = split_timing(options)
    carrier, series, timing = carry_noises(model, data, timing)
    result = smooth(carrier, series, **options, **timing)
    is_noise = [name[0] == "w" for name in result.names]
    unused = np.ix_(result.problem.schedule.n_moves == 0, is_noise)
    for array in result.mean, result.sd, result.mean_se, *result.quantiles.values():
        if array is not None:
            array[unused] = np.nan
    if (make_paths := result.make_paths) is None:
        return result
    return dataclasses.replace(result, make_paths=functools.partial(_blanked, make_paths, unused))


def _blanked(make_paths: Callable[[], np.ndarray], unused: Any) -> np.ndarray:
    paths = make_paths()
    paths[unused] = np.nan
    return paths
