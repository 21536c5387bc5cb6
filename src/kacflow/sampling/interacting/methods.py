"""`kac.interacting_mcmc`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kacflow.arguments import check_choice, check_count
from kacflow.engine.executors import Executor
from kacflow.errors import InputError, ModelError
from kacflow.filtering.model import asks
from kacflow.laws.streams import Seed
from kacflow.sampling.flows.model import FeynmanKac, any_asks, check_flow
from kacflow.sampling.flows.program import FlowProgram
from kacflow.sampling.interacting import sweeps
from kacflow.sampling.interacting.result import InteractingChains, run_to
from kacflow.sampling.interacting.sampler import Sampler, check_room

_METHODS = {"imcmc": sweeps.IMCMC, "sequential": sweeps.SEQUENTIAL}
_JUMPS = {"selection": sweeps.JUMP_BY_SELECTION, "metropolis": sweeps.JUMP_BY_METROPOLIS}
_USUAL_JUMP_PROBABILITY = 0.2


def interacting_mcmc(
    model: FeynmanKac,
    n_steps: int,
    n_sweeps: int = 10_000,
    *,
    method: str = "imcmc",
    jump: str | None = None,
    jump_probability: float | Sequence[float] | None = None,
    n_runs: int = 16,
    seed: Seed = None,
    n_threads: int | None = None,
    executor: Executor = None,
    backend: str = "compiled",
    progress: bool | None = None,
) -> InteractingChains:
    """A Feynman-Kac flow by chains that grow one state a sweep, and can be extended at will.

    There is one chain for each step from 0 to `n_steps`, fed by the whole past of the one below.
    Estimates are consistent, with an error of order one over root `n_sweeps`, but not unbiased.
    Time and memory grow as `n_steps * n_sweeps * n_runs`.

    Parameters
    ----------
    method : {"imcmc", "sequential", "nonlinear"}
        "imcmc" (Del Moral and Doucet) moves a past state of the level below, picked by its
        potential. "sequential" (Brockwell, Del Moral and Doucet) moves one picked uniformly, and
        accepts it by its own potential. "nonlinear" (Andrieu, Jasra, Doucet and Del Moral) moves
        its own last state, or jumps to a past state of the level below; `transition` must then
        leave the next step's predictor invariant, as in an annealed sampler.
    jump : {"selection", "metropolis"}
        For "nonlinear": pick the state by its potential (the default), or pick it uniformly and
        accept it by the ratio of potentials.
    jump_probability : float or sequence of float
        For "nonlinear": one for all of levels 1 to `n_steps` (0.2), or one for each.
    n_runs : int
        Independent copies of all the chains, whose spread gives the error bars.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Takes the runs, 16 to a job. Their histories come back here.

    Examples
    --------
    With the example of `FeynmanKac`, where 1 walk in 32 is out by step 6:

    >>> chains = kac.interacting_mcmc(Confined(), n_steps=6, n_sweeps=1000, seed=1).extend(9000)
    >>> abs(chains.log_normalizer - math.log(31 / 32)) < 5 * chains.log_normalizer_se
    True
    """
    check_flow(model)
    n_steps, n_sweeps = check_count("n_steps", n_steps, 0), check_count("n_sweeps", n_sweeps, 4)
    n_runs = check_count("n_runs", n_runs, 2, 2**16)
    if any_asks(model, "averages"):
        raise ModelError(
            f"{type(model).__name__} asks for `averages`, so it needs kac.feynman_kac."
        )
    check_choice("method", method, [*_METHODS, "nonlinear"])
    if method == "nonlinear":
        _check_comparable(model)
        check_choice("jump", jump := jump or "selection", _JUMPS)
    elif jump is not None or jump_probability is not None:
        raise InputError('jump and jump_probability are for method="nonlinear".')
    check_room(n_runs, n_steps, n_sweeps, n_columns=1)
    jumps = _by_level(jump_probability, n_steps)
    code = _METHODS[method] if jump is None else _JUMPS[jump]
    program = FlowProgram(model, n_steps, backend)
    sampler = Sampler(program, code, jumps, n_runs, seed, n_threads, progress)
    return run_to(sampler, n_sweeps, executor)


def _check_comparable(model: FeynmanKac) -> None:
    """A jump carries a bare state from one level to the next."""
    barred = [("log_potential", name) for name in ("x_prev", "path", "rng")]
    barred += [("initial_log_potential", "rng"), ("transition", "path")]
    for name, argument in [*barred, ("derived", "t"), ("derived", "path")]:
        if asks(model, name, argument):
            raise ModelError(
                f'method="nonlinear" moves states between levels, so {type(model).__name__}.{name} '
                f"cannot ask for `{argument}`."
            )


def _by_level(probability: Any, n_steps: int) -> np.ndarray:
    jumps = np.zeros(n_steps + 1)
    try:
        jumps[1:] = _USUAL_JUMP_PROBABILITY if probability is None else probability
    except (TypeError, ValueError):
        jumps[:] = np.nan
    if not np.all((jumps >= 0) & (jumps <= 1)):
        raise InputError(
            f"jump_probability must be a number from 0 to 1, or {n_steps} of them, "
            f"not {probability!r}."
        )
    return jumps
