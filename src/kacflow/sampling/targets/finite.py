"""Exact Metropolis-Hastings on a small finite space, whose states are numbered from 0."""

import math
from typing import Any

import numpy as np

from kacflow.arguments import is_number
from kacflow.errors import InputError


def _vector(name: str, values: Any) -> np.ndarray:
    try:
        vector = np.array(values, float)
    except (TypeError, ValueError):
        vector = np.zeros(0)
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"{name} must hold one finite number for each state.")
    return vector


def _proposal(matrix: Any, n_states: int) -> np.ndarray:
    rows = [_vector("Each row of proposal", row) for row in np.atleast_1d(np.array(matrix, object))]
    if {len(rows), *map(len, rows)} != {n_states}:
        raise InputError(f"proposal must have a row and a column for each of {n_states} states.")
    proposal = np.array(rows)
    if (proposal < 0).any() or not np.allclose(proposal.sum(axis=1), 1, rtol=0, atol=1e-9):
        raise InputError("Each row of proposal must be probabilities that sum to 1.")
    return proposal


def _accepting(proposal: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
    moves = proposal * np.exp(np.minimum(log_ratios, 0))
    # The diagonal gets all that was rejected.
    return moves + np.diag((proposal - moves).sum(axis=1))  # type: ignore[no-any-return]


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
    with np.errstate(divide="ignore", invalid="ignore"):
        log_flow = log_weights[:, None] + np.log(proposal)
        return _accepting(proposal, np.where(proposal > 0, log_flow.T - log_flow, -math.inf))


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
    return _accepting(_proposal(proposal, len(energy)), -_times(beta, energy - energy[:, None]))


def oscillation(energy: Any, proposal: Any) -> float:
    """The largest rise in energy that one proposal can bring."""
    energy = _vector("energy", energy)
    return float((energy - energy[:, None])[_proposal(proposal, len(energy)) > 0].max())
