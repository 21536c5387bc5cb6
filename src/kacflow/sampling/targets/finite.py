"""Exact Metropolis-Hastings on a small finite space, whose states are numbered from 0."""

from typing import Any

import numpy as np

from kacflow.arguments import is_number
from kacflow.errors import InputError

_LARGEST_EXPONENT = 709.0


def _vector(name: str, values: Any) -> np.ndarray:
    try:
        vector = np.array(values, float)
    except (TypeError, ValueError):
        vector = np.zeros(0)
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"{name} must hold one finite number for each state.")
    return vector


def _proposal(matrix: Any, n_states: int) -> np.ndarray:
    try:
        proposal = np.asarray(matrix, float)
    except (TypeError, ValueError):
        proposal = np.zeros(0)
    if proposal.shape != (n_states, n_states):
        raise InputError(f"proposal must have a row and a column for each of {n_states} states.")
    if not (proposal.min() >= 0 and abs(proposal.sum(axis=1) - 1).max() <= 1e-9):
        raise InputError("Each row of proposal must be probabilities that sum to 1.")
    return proposal


def _with_rejections(proposal: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The diagonal gets all that was rejected."""
    moves.flat[:: len(moves) + 1] += (proposal - moves).sum(axis=1)
    return moves


def _times(beta: float, excess: np.ndarray) -> np.ndarray:
    """With 0 times infinity as 0."""
    if not (is_number(beta) and beta >= 0):
        raise InputError(f"beta must be a number of at least 0, not {beta!r}.")
    return np.multiply(beta, excess, out=np.zeros_like(excess), where=excess > 0)  # type: ignore[no-any-return]


def metropolis_matrix(log_weights: Any, proposal: Any) -> np.ndarray:
    """The transition matrix of Metropolis-Hastings for the law proportional to exp(log_weights).

    `proposal[x, y]` is the chance of proposing y from x, and need not be symmetric.
    """
    log_weights = _vector("log_weights", log_weights)
    proposal = _proposal(proposal, len(log_weights))
    moves = log_weights - log_weights[:, None]
    np.exp(np.minimum(moves, _LARGEST_EXPONENT, out=moves), out=moves)
    moves *= proposal.T
    return _with_rejections(proposal, np.minimum(moves, proposal, out=moves))


def gibbs_measure(energy: Any, beta: float, base: Any = None) -> np.ndarray:
    """The probabilities proportional to base * exp(-beta * energy). `beta` may be infinite."""
    energy = _vector("energy", energy)
    base = np.ones_like(energy) if base is None else _vector("base", base)
    if base.shape != energy.shape or not (base > 0).all():
        raise InputError("base must hold one positive number for each state.")
    weights = base * np.exp(-_times(beta, energy - energy.min()))
    return weights / weights.sum()  # type: ignore[no-any-return]


def gibbs_matrix(energy: Any, beta: float, proposal: Any) -> np.ndarray:
    """The transition matrix that accepts a rise in energy with probability exp(-beta * rise).

    If `proposal` is reversible for `base`, this is reversible for the `gibbs_measure`.
    """
    energy = _vector("energy", energy)
    proposal = _proposal(proposal, len(energy))
    return _with_rejections(proposal, proposal * np.exp(-_times(beta, energy - energy[:, None])))


def oscillation(energy: Any, proposal: Any) -> float:
    """The largest rise in energy that one proposal can bring."""
    energy = _vector("energy", energy)
    return float((energy - energy[:, None])[_proposal(proposal, len(energy)) > 0].max())
