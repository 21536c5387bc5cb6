"""The updates that weigh all observations for all variables, in the space of the members.

Deviations are from the members' mean, with one column for each member.
"""

import math
from typing import NamedTuple

import numpy as np

_MOST_SQUARES = 1e5  # their sum, beside which the 1s of I keep eleven digits
_TINY = 1e-150


class Axes(NamedTuple):
    """S = U diag(s) V'."""

    singular: np.ndarray
    directions: np.ndarray  # V'
    along: np.ndarray  # U'd


class Innovation(NamedTuple):
    """A row's observations in units of their noise.

    S holds the deviations of the members' predictions, over sqrt(N - 1); d is the residual.
    """

    table: np.ndarray  # S, with d as one more column
    distance: float  # d' (I + S S')^-1 d
    log_scale: float  # the log-determinant of the square root of I + S S'
    # The smaller of I + S S' and I + S'S; or the axes, if squaring S would lose digits.
    form: np.ndarray | Axes


def decompose(table: np.ndarray) -> Innovation:
    s, d = table[:, :-1], table[:, -1]
    if not np.vdot(table, table) < _MOST_SQUARES:
        basis, singular, directions = np.linalg.svd(s, full_matrices=False)
        along = d @ basis
        across = d - basis @ along
        distance = across @ across + along @ (along / (1 + singular**2))
        log_scale = 0.5 * np.log1p(singular**2).sum()
        return Innovation(table, distance, log_scale, Axes(singular, directions, along))
    # One more row and column, for d, make the factor give the distance too.
    if is_wide := len(s) < s.shape[1]:
        bordered = np.empty((len(s) + 1, len(s) + 1))
        bordered[:-1, :-1], bordered[-1, :-1], bordered[-1, -1] = s @ s.T, d, d @ d
    else:
        bordered = table.T @ table
    bordered.flat[:: len(bordered) + 1] += 1
    factor = np.linalg.cholesky(bordered)
    border = factor[-1, :-1] @ factor[-1, :-1]
    log_scale = np.log(factor.diagonal()[:-1]).sum()
    distance = border if is_wide else d @ d - border
    return Innovation(table, float(distance), log_scale, bordered[:-1, :-1])


def _axes(innovation: Innovation) -> Axes:
    if isinstance(innovation.form, Axes):
        return innovation.form
    s, d = innovation.table[:, :-1], innovation.table[:, -1]
    vectors, is_wide = np.linalg.eigh(innovation.form)[1].T, len(s) < s.shape[1]
    others = vectors @ (s if is_wide else s.T)
    singular = np.sqrt(np.vecdot(others, others))
    others /= np.maximum(singular, _TINY)[:, None]
    return Axes(singular, others, vectors @ d) if is_wide else Axes(singular, vectors, others @ d)


def _updated(deviations: np.ndarray, axes: Axes, spread: np.ndarray) -> np.ndarray:
    s, n = axes.singular, deviations.shape[1]
    shift = s / (1 + s * s) * axes.along / math.sqrt(n - 1)
    return deviations + deviations @ axes.directions.T @ (shift[:, None] + spread)  # type: ignore[no-any-return]


def transform(deviations: np.ndarray, innovation: Innovation) -> np.ndarray:
    """The ETKF, with the symmetric square root. The result is relative to the old mean."""
    axes = _axes(innovation)
    shrinking = (1 + axes.singular**2) ** -0.5 - 1
    return _updated(deviations, axes, shrinking[:, None] * axes.directions)


def perturb(deviations: np.ndarray, innovation: Innovation, rng: np.random.Generator) -> np.ndarray:
    """Give each member the Kalman update for its own noisy copy of the observation.

    Only the noise along U matters, so no more is drawn. It is centred, to leave the mean alone.
    """
    table, n = innovation.table, deviations.shape[1]
    noise = _centred_normals(rng, min(len(table), n), n) / math.sqrt(n - 1)
    if len(table) < n and not isinstance(innovation.form, Axes):
        noise += table[:, -1:] / math.sqrt(n - 1) - table[:, :-1]
        gain = np.linalg.solve(innovation.form, table[:, :-1] @ deviations.T).T
        return deviations + gain @ noise  # type: ignore[no-any-return]
    axes = _axes(innovation)
    s = axes.singular[:, None]
    return _updated(deviations, axes, s / (1 + s * s) * (noise - s * axes.directions))


def _centred_normals(rng: np.random.Generator, n_rows: int, n: int) -> np.ndarray:
    normals = rng.standard_normal((n_rows, n))
    return normals - normals.sum(axis=1, keepdims=True) / n  # type: ignore[no-any-return]


def rotate(deviations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mix the members by a uniformly random rotation that keeps their mean and covariance.

    The deviations are written in an orthonormal frame, and that is replaced by a random one. With
    few variables the frame is small, so the cost is linear in the number of members.
    """
    n_variables, n = deviations.shape
    if n_variables < n - 1:
        coordinates = np.transpose(np.linalg.qr(deviations.T, mode="r"))
    else:
        # The reflection that takes the constant vector to the last axis empties the last column.
        coordinates = deviations[:, :-1] - deviations[:, -1:] / (math.sqrt(n) + 1)
    frame, triangle = np.linalg.qr(_centred_normals(rng, coordinates.shape[1], n).T)
    return coordinates @ (frame * np.sign(triangle.diagonal())).T  # type: ignore[no-any-return]
