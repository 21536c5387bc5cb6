"""`kac.splitting`."""

import math
import threading
import warnings
from typing import Any, overload

import numpy as np

from kacflow.arguments import check_count, check_finite, check_instance, check_memory, check_share
from kacflow.compiler.forms import Form
from kacflow.engine.kernels import check_backend
from kacflow.errors import CollapseWarning, InputError
from kacflow.filtering.model import defines
from kacflow.filtering.shapes import as_whole
from kacflow.laws.streams import Seed
from kacflow.sampling.splitting.levels import Level, climb
from kacflow.sampling.splitting.model import RareEvent, RarePath
from kacflow.sampling.splitting.paths import PathSplitter
from kacflow.sampling.splitting.result import PathSplitting, Splitting
from kacflow.sampling.splitting.vectors import VectorSplitter

_MOST_MOVES = 1_000_000
_BYTES_A_PARTICLE = 220  # at least, with the scores and the draws of the result


@overload
def splitting(model: RarePath, threshold: float | None = None, **options: Any) -> PathSplitting: ...
@overload
def splitting(model: RareEvent, threshold: float, **options: Any) -> Splitting: ...
def splitting(  # type: ignore[misc]
    model: RareEvent | RarePath,
    threshold: float | None = None,
    *,
    n_particles: int = 50_000,
    survival: float = 0.4,
    n_moves: int | None = None,
    max_steps: int = 1_000_000,
    seed: Seed = None,
    n_threads: int | None = None,
    backend: str = "compiled",
    progress: bool | None = None,
) -> Splitting:
    """The probability that a score reaches a threshold, by adaptive multilevel splitting.

    Each level drops the particles with the lowest scores, copies the others and moves the copies
    apart. The cost grows with the logarithm of the probability. The estimate is unbiased for
    paths; for vectors the tuning of the moves adds a bias of order 1 / `n_particles`.

    Parameters
    ----------
    model : RareEvent or RarePath
    threshold : float
        The event is a score of at least this. Leave it out for a path model with `in_b`.
    survival : float
        The share of the particles that passes each level; fewer do when scores tie.
    n_moves : int, optional
        For vectors, the Metropolis steps at each level. By default, as many as it takes for a
        copy's score to forget its parent's.
    max_steps : int
        For paths, the length that is an error.

    Warns
    -----
    CollapseWarning
        If too few particles passed some level. The interval then starts at 0.

    Examples
    --------
    With the example of `RareEvent`:

    >>> tail = kac.splitting(Overload(), threshold=50, seed=1)
    >>> abs(tail.log_probability - math.log(1.25961e-12)) < 5 * tail.log_probability_se
    True
    """
    threshold = _checked_threshold(model, threshold)
    check_backend(backend)
    n = check_count("n_particles", n_particles, least=2)
    survival = check_share("survival", survival, ends=False)
    check_memory(_BYTES_A_PARTICLE * n, f"{n:,} particles")
    splitter: VectorSplitter | PathSplitter
    if isinstance(model, RareEvent):
        n_moves = None if n_moves is None else check_count("n_moves", n_moves, most=_MOST_MOVES)
        splitter = VectorSplitter(model, n, n_moves, backend, seed, n_threads)
        form = splitter.plan.value
    elif n_moves is not None:
        raise InputError("n_moves is for a RareEvent; a path's copies differ by their own noise.")
    else:
        max_steps = check_count("max_steps", max_steps, most=2**50)
        splitter = PathSplitter(model, threshold, n, max_steps, backend, seed, n_threads)
        form = splitter.plan.state

    levels, reached = climb(splitter, threshold, survival, progress)
    if not reached or math.isinf(levels[-1].error):
        warnings.warn(_collapse_message(levels, reached), CollapseWarning, stacklevel=2)
    if not reached:
        levels.append(Level(threshold, -math.inf, math.inf))
    draws, mean, mean_se = splitter.shown()
    if not reached:
        draws, mean = draws[:0], mean * math.nan
    if math.isinf(levels[-1].error):
        mean_se = np.full_like(mean_se, math.inf)
    scores, logs, errors = np.array(levels).T
    found = n, scores, logs, errors, form.labels("x"), _typed(form, draws)
    moments = _shaped(form, mean), _shaped(form, mean_se)
    if isinstance(splitter, VectorSplitter):
        return Splitting(*found, *moments)

    durations, mean_duration, error = splitter.durations()
    lock = threading.Lock()

    def replay(particles: np.ndarray) -> list[np.ndarray]:
        with lock:
            return [_typed(form, path) for path in splitter.replay(particles, durations[particles])]

    return PathSplitting(
        *found,
        *moments,
        durations[: len(draws)],
        mean_duration if reached else math.nan,
        error if math.isfinite(levels[-1].error) else math.inf,
        replay,
    )


def _checked_threshold(model: Any, threshold: Any) -> float:
    check_instance("model", model, RareEvent, RarePath)
    if isinstance(model, RarePath) and defines(model, "in_b"):
        if threshold is not None:
            raise InputError(f"{type(model).__name__}.in_b gives B, so leave out the threshold.")
        return math.inf
    return check_finite("threshold", threshold)


def _shaped(form: Form, values: np.ndarray) -> Any:
    """Numbers and arrays get their own shape back; a tuple stays a row of numbers."""
    return values.reshape(values.shape[:-1] + form.shape)[()] if form.is_numeric else values


def _typed(form: Form, rows: np.ndarray) -> Any:
    return _shaped(form, as_whole(rows, form))


def _collapse_message(levels: list[Level], reached: bool) -> str:
    if reached:
        first = next(level for level in levels if math.isinf(level.error))
        what = f"Only a handful of particles, or of their ancestors, reached {first.score:g}"
    else:
        what = "No particle reached the threshold"
        what += f", and the last level passed was {levels[-1].score:g}" if levels else ""
    return (
        f"{what}, so the interval is only an upper bound. If the event is possible, use more "
        "particles, or a score that rises steadily towards it with no wide plateau."
    )
