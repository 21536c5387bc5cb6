"""`robbins_monro`: stochastic approximation of a function that kacflow calls itself."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kacflow.compiler.threads import check_cancelled
from kacflow.engine.driver import SLICE_SECONDS
from kacflow.engine.kernels import check_backend
from kacflow.errors import ConvergenceWarning, InputError
from kacflow.laws.streams import Seed, child_seed, seed_sequence
from kacflow.optimize.approximation.functions import Function
from kacflow.optimize.approximation.problem import as_numbers
from kacflow.optimize.approximation.recursion import FAILED, GOES_ON, NOT_A_NUMBER, recursion
from kacflow.optimize.approximation.result import RootResult
from kacflow.optimize.approximation.schedules import Schedule
from kacflow.optimize.approximation.session import RobbinsMonro

_STEPS = 100_000
_STEPS_PER_DIMENSION = 1000


def robbins_monro(
    function: Callable[..., Any],
    start: Any,
    alpha: Any = 0.0,
    *,
    args: Sequence[Any] = (),
    method: str = "root",
    maximize: bool = False,
    n_steps: int | None = None,
    bounds: Any = None,
    scale: Any = None,
    schedule: Schedule | None = None,
    widths: Schedule | None = None,
    confidence: float | None = 0.95,
    seed: Seed = None,
    backend: str = "compiled",
) -> RootResult:
    """Solve F(x) = alpha, or find an extremum, from exact, noisy or simulated values.

    By default the steps are learnt from probes of the slope, so F may rise or fall, and x and F
    may have any units. The error falls as one over the root of `n_steps`, with the least
    variance that any schedule gives. A step costs O(d^2) in d dimensions, or O(d) by a schedule.

    Parameters
    ----------
    function : callable
        ``function(x, *args)``, with a last argument `rng` if it draws. Its mean is F(x).
    start : float or array-like
        The first iterate, which gives x its shape.
    alpha : float or array-like
        The level to reach.
    args : tuple
        Numbers, arrays, or tuples or dataclasses of them. New values do not recompile.
    method : {"root", "gradient", "kiefer-wolfowitz", "spsa"}
        With "gradient", the function gives the gradient of what is to be minimised. With the
        last two it gives only the value, whose differences are taken along each direction in
        turn, or along one random direction.
    maximize : bool
        Seek a maximum.
    n_steps : int, optional
        By default 100,000, or 1,000 a dimension. Probes are made on top of these. A function
        without noise stops as soon as it is solved.
    bounds : (low, high), optional
        Numbers, arrays or None. The function is never evaluated outside them.
    scale : float or array-like, optional
        A rough distance from `start` to the answer, which saves the first few stages.
    schedule : PowerLaw or callable, optional
        The step sizes g(n), for n from 0, of the textbook's x += g(n) * (alpha - value).
    widths : PowerLaw or callable, optional
        With a schedule, the half-widths of differences. By default (n + 1) ** (-1 / 6).
    confidence : float or None
        The intervals' level. With None and a schedule, no probes are made.
    seed : int, optional
    backend : {"compiled", "python"}
        "python" calls the function as it is.

    Raises
    ------
    ModelError
        If the function fails, gives NaN or does not compile.
    AccuracyError
        If a schedule's steps diverge.

    Warns
    -----
    ConvergenceWarning
        If the steps have not settled, so that the interval is all of the bounds.

    Examples
    --------
    >>> def cubed(x, rng):
    ...     return x**3 + rng.normal()
    >>> root = kac.robbins_monro(cubed, start=30.0, alpha=8.0, seed=1)
    >>> round(root.estimate, 2)
    2.0
    """
    check_backend(backend)
    seed = seed_sequence(seed)
    if n_steps is None:
        n_steps = max(_STEPS, _STEPS_PER_DIMENSION * as_numbers("start", start).size)
    session = RobbinsMonro(
        start,
        alpha,
        method=method,
        maximize=maximize,
        n_steps=n_steps,
        bounds=bounds,
        scale=scale,
        schedule=schedule,
        widths=widths,
        confidence=confidence,
        seed=seed,
    )
    problem = session.problem
    wrapped = Function(function, args, problem.shape, problem.output_shape, child_seed(seed, 0))
    (_interpret if backend == "python" else _run_compiled)(session, wrapped)
    result = session.result()
    if confidence is not None and not result.converged:
        warnings.warn(
            f"The steps had not settled after {result.n_steps:,} of them, so there is no "
            "interval. There may be no answer, or no single one; or it needs more n_steps, "
            "or a nearer start.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


def _point(session: RobbinsMonro) -> Any:
    """As NumPy's floats, which overflow and divide by zero as compiled code does."""
    return np.asarray(session.ask())[()]


def _interpret(session: RobbinsMonro, function: Function) -> None:
    while not session.done:
        value = function(_point(session))
        try:
            session.tell(value)
        except InputError:
            if np.isnan(np.asarray(value, float)).any():
                raise function.fault(_point(session), raised=False) from None
            raise


def _run_compiled(session: RobbinsMonro, function: Function) -> None:
    address, inputs, _owner = function.compile(_point(session))
    run, most = recursion()["run"], 64
    while not session.done:
        began = time.perf_counter()
        status = run(session.batch.address, address, inputs.address, most)
        if status in (FAILED, NOT_A_NUMBER):
            raise function.fault(_point(session), raised=status == FAILED)
        if status == GOES_ON and time.perf_counter() - began < SLICE_SECONDS / 4:
            most *= 4
        check_cancelled()
        session.proceed(status)
