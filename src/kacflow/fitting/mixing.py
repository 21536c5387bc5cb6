"""States and forecasts that allow for the uncertainty of the parameters.

The filter runs once at the estimate and once for each of some draws, and the laws are mixed. Each
draw reports quantiles at levels of its own, which together make one fine weighted sample.
"""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_memory
from kacflow.compiler.threads import in_threads, thread_count
from kacflow.errors import ExtinctionError, KacflowError, ModelError, muted
from kacflow.filtering.estimates import Estimates, as_levels
from kacflow.filtering.forecasting import Ahead
from kacflow.filtering.kalman.filter import KalmanResult
from kacflow.filtering.kalman.model import has_exact_filter
from kacflow.filtering.model import Model
from kacflow.filtering.shapes import probe_problem
from kacflow.laws.continuous import wrap_angle
from kacflow.laws.streams import child_seed, seed_sequence

N_DRAWS = 64
_LEVELS_EACH = 16
_FEWEST_PARTICLES = 1024  # for each draw
_USUAL_PATHS = 1000
_CELLS = 1024  # whose quantiles are sorted at once
_PAIRS = ("mean", "sd"), ("predicted_mean", "predicted_sd")
_MIXED = *_PAIRS[0], *_PAIRS[1], "mean_se", "quantiles"
_KEPT_OF_KALMAN = *_MIXED, "derived", "log_likelihood", "_last_belief"


def _places(number: int) -> np.ndarray:
    shift = (number * 0.6180339887498949 + 0.5 / N_DRAWS) % 1
    return (np.arange(_LEVELS_EACH) + shift) / _LEVELS_EACH


def _levels(number: int) -> tuple[float, ...]:
    """Closer together in the tails."""
    return tuple(((1 - np.cos(np.pi * _places(number))) / 2).tolist())


def _n_kept(n_draws: int, levels: Sequence[float]) -> int:
    """The numbers that mixing holds for one quantity at one row."""
    return n_draws * (16 + _LEVELS_EACH * bool(levels))


class Mixing(NamedTuple):
    numbers: list[int]  # of the draws that are mixed
    keeps_centre: bool  # the means stay those at the estimate, and the deviations are about them
    angles: tuple[int, ...]
    observed_angles: tuple[int, ...]

    def mixed(
        self,
        centre: dict[str, Any],
        parts: list[dict[str, Any]],
        levels: Sequence[float],
        angles: tuple[int, ...],
    ) -> dict[str, Any]:
        """The fields of an `Estimates` that change."""

        def offsets(values: Any, middle: np.ndarray) -> np.ndarray:
            table = (np.array(values) - middle).reshape(len(values), len(middle), -1)
            table[..., angles] = wrap_angle(table[..., angles])
            return table.reshape(len(values), *middle.shape)  # type: ignore[no-any-return]

        def placed(values: np.ndarray) -> np.ndarray:
            table = values.reshape(len(values), -1)
            table[:, angles] = wrap_angle(table[:, angles])
            return values

        fields: dict[str, Any] = {}
        for mean, sd in (pair for pair in _PAIRS if centre.get(pair[0]) is not None):
            shifts = offsets([part[mean] for part in parts], centre[mean])
            shift = 0.0 if self.keeps_centre else shifts.mean(axis=0)
            squares = np.array([part[sd] for part in parts]) ** 2 + (shifts - shift) ** 2
            fields |= {mean: placed(centre[mean] + shift), sd: np.sqrt(squares.mean(axis=0))}
            if mean == "mean" and not self.keeps_centre:
                own = centre.get("mean_se")
                collapse = 0.0 if own is None else np.where(np.isinf(own), math.inf, 0.0)
                fields["mean_se"] = shifts.std(axis=0, ddof=1) / math.sqrt(len(parts)) + collapse
        if levels:
            arrays = [array for part in parts for array in part["quantiles"].values()]
            middle, found = centre["mean"], []
            length = max(_CELLS // middle[0].size, 1)
            for rows in (slice(i, i + length) for i in range(0, len(middle), length)):
                atoms = np.array([array[rows] for array in arrays])
                atoms = middle[rows] + offsets(atoms, middle[rows]) if angles else atoms
                found.append(self._quantiles(atoms, levels))
            fields["quantiles"] = dict(zip(levels, np.concatenate(found, axis=1), strict=True))
        return fields

    def _quantiles(self, atoms: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        weights = np.sin(np.pi * np.concatenate([_places(number) for number in self.numbers]))
        cells = np.ascontiguousarray(atoms.reshape(len(atoms), -1).T)
        found = np.quantile(cells, levels, axis=1, weights=weights, method="inverted_cdf")
        return found.reshape(len(levels), *atoms.shape[1:])

    def estimates(self, centre: Any, parts: list[Any], levels: Sequence[float], angles: Any) -> Any:
        def fields_of(result: Estimates) -> dict[str, Any]:
            return {name: getattr(result, name) for name in _MIXED}

        result = copy.copy(centre)
        with np.errstate(invalid="ignore"):
            vars(result).update(
                self.mixed(fields_of(centre), [*map(fields_of, parts)], levels, angles)
            )
        if centre.derived is not None:
            derived = [part.derived for part in parts]
            vars(result)["derived"] = self.estimates(centre.derived, derived, levels, ())
        return result

    def forecast(self, centre: Any, parts: list[Any], future: Any, levels: Any) -> Ahead:
        ahead = [
            part._forecast(
                future._replace(model=part.problem.model), _levels(number) * bool(levels)
            )
            for number, part in zip(self.numbers, parts, strict=True)
        ]
        groups = zip(centre._forecast(future, ()), zip(*ahead, strict=True), strict=True)
        angles = self.angles, self.observed_angles, ()
        with np.errstate(invalid="ignore"):
            return Ahead(
                *(
                    own and own | self.mixed(own, list(others), levels, circle)
                    for (own, others), circle in zip(groups, angles, strict=True)
                )
            )


def _slimmed(part: Any, centre: Any) -> Any:
    """An exact filter's result without what only its own rows need, which is most of its memory."""
    if isinstance(part, KalmanResult):
        kept = {name: getattr(part, name) for name in _KEPT_OF_KALMAN}
        kept["problem"] = centre.problem._replace(model=part.problem.model)
        vars(part).clear()
        vars(part).update(kept)
    return part


def _mixed_paths(parts: list[Any], count: int, seed: Any) -> np.ndarray:
    paths = np.concatenate([part.make_paths() for part in parts], axis=2)
    return paths[..., np.random.default_rng(seed).permutation(paths.shape[2])[:count]]


def _options_of_parts(centre: Any, options: dict[str, Any], count: int) -> dict[str, Any]:
    """Together they have about twice the particles of the run at the estimate."""
    own = dict(options)
    if size := getattr(centre, "n_particles", None):
        own["n_particles"] = min(size, max(2 * size // count, _FEWEST_PARTICLES))
    if hasattr(centre, "make_paths"):
        own |= {"method": centre.method, "lag": centre.lag}
        if centre.make_paths is not None and (
            options.get("n_paths") or centre.method != "backward"
        ):
            own["n_paths"] = -(-2 * (options.get("n_paths") or _USUAL_PATHS) // count)
    if centre.method != "kalman":
        own |= {"progress": False, "n_threads": 1}
        for name in "executor", "n_runs":
            own.pop(name, None)
    return own


def averaged(
    function: Callable[..., Any],
    model: Model,
    draws: Sequence[Callable[[], Model]],
    keeps_centre: bool,
    data: Any,
    options: dict[str, Any],
) -> Any:
    """The result of a filter or a smoother, mixed over draws of the model."""
    centre = function(model, data, **options)
    levels, root = as_levels(options.get("quantiles", ())), seed_sequence(options.get("seed"))
    n_floats = centre.mean.size * _n_kept(len(draws), levels)
    check_memory(8.0 * n_floats, f"Mixing {len(draws)} draws of the parameters")
    own, errors = _options_of_parts(centre, options, len(draws)), []
    is_random = centre.method != "kalman" or hasattr(centre, "make_paths")

    @muted()
    def run(number: int) -> Any:
        try:
            seed = {"seed": child_seed(root, 2**32, number)} if is_random else {}
            levels_too = {"quantiles": _levels(number) * bool(levels)}
            return _slimmed(function(draws[number](), data, **own | seed | levels_too), centre)
        except (ExtinctionError, ModelError, ValueError) as error:
            errors.append(error)
            return None

    n_threads = 1 if options.get("backend") == "python" else thread_count(options.get("n_threads"))
    results = dict(enumerate(in_threads(run, range(len(draws)), n_threads)))
    parts = {number: part for number, part in results.items() if part is not None}
    if 2 * len(parts) < len(draws):
        raise KacflowError(f"Most draws of the parameters fail. The first: {errors[0]}")
    if keeps_centre:
        parts = _plausible(parts)
    shapes = None if has_exact_filter(model) else probe_problem(centre.problem)
    angles = (shapes.angles, shapes.observed_angles) if shapes else ((), ())
    mixing, kept = Mixing(list(parts), keeps_centre, *angles), list(parts.values())
    result = mixing.estimates(centre, kept, levels, mixing.angles)
    if getattr(centre, "make_paths", None):
        seed, usual = child_seed(root, 2**32), centre.method == "backward" and centre.n_particles
        count = options.get("n_paths") or usual or _USUAL_PATHS
        vars(result)["make_paths"] = functools.partial(_mixed_paths, kept, count, seed)
    elif hasattr(centre, "forecast"):
        vars(result)["_forecast"] = functools.partial(mixing.forecast, centre, kept)
        vars(result)["_n_kept"] = functools.partial(_n_kept, len(kept))
    return result


def _plausible(parts: dict[int, Any]) -> dict[int, Any]:
    """A normal law around an estimate strays off a curved ridge, where the likelihood is tiny."""
    values = np.array([part.log_likelihood for part in parts.values()])
    floor = values.max() - 6 - 6 * (values.max() - np.quantile(values, 0.8))
    return {number: part for number, part in parts.items() if part.log_likelihood >= floor}
