"""Linear Gaussian models in continuous time, which are exact at any observation times."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kacflow.filtering.kalman.discretisation import Step, discretise
from kacflow.filtering.kalman.model import (
    LinearGaussian,
    Start,
    evaluate,
    read_start,
    spelt_out,
    width_of,
)
from kacflow.filtering.model import Method


def _constant_matrices(model: LinearGaussian, name: str, n: int, size: int | None = None) -> Step:
    parts = evaluate(model, name)
    owner = f"{type(model).__name__}.{name}"
    matrices, covariances, offsets = spelt_out(parts, size or width_of(parts[0], n), n, owner)
    return matrices[0], covariances[0], offsets[0]


class LinearSDE(LinearGaussian):
    """A signal dX = (A X + b) dt + B dW, observed at instants.

    In place of `transition_matrices`, a subclass defines ``drift_matrices(self)``, which returns
    ``(A, B B')`` or ``(A, B B', b)``. For coefficients that change, see `discretise`.

    Examples
    --------
    >>> class Reverting(kac.LinearSDE):
    ...     rate: float = 0.5
    ...     def initial_moments(self):
    ...         return 0.0, 1.0
    ...     def drift_matrices(self):
    ...         return -self.rate, 1.0
    ...     def observation_matrices(self):
    ...         return 1.0, 0.1**2
    >>> run = kac.kalman_filter(Reverting(), [1.0, None], times=[0, 2])
    >>> math.isclose(run.mean[1], run.mean[0] * math.exp(-0.5 * 2))
    True
    """

    methods: ClassVar[dict[str, Method]] = LinearGaussian.methods | {
        "drift_matrices": Method((), ())
    }

    @cached_property
    def _equation(self) -> Step:
        n = len(self._start.mean)
        return _constant_matrices(self, "drift_matrices", n, n)

    def transition_matrices(self, dt: float) -> Step:
        drift, covariance, constant = self._equation
        return discretise(drift, covariance, dt, constant)


class KalmanBucy(LinearSDE):
    """A `LinearSDE` observed through dY = (H X + d) dt + J dV.

    Each row of the data is the increment of Y since the row before, or since `t0`. In place of
    `observation_matrices`, a subclass defines ``increment_matrices(self)``, which returns
    ``(H, J J')`` or ``(H, J J', d)``.

    The state gains the integral of H X + d over each row's span, named `integral`, or
    `integral_0`, `integral_1`, ... That makes the filter exact however long the spans are.
    """

    methods: ClassVar[dict[str, Method]] = LinearSDE.methods | {
        "increment_matrices": Method((), ())
    }

    @cached_property
    def _increments(self) -> Step:
        return _constant_matrices(self, "increment_matrices", len(read_start(self).mean))

    @property
    def counters(self) -> tuple[str, ...]:  # type: ignore[override]
        return _numbered("integral", len(self._increments[0]))

    @property
    def _names(self) -> tuple[str, ...]:
        signal = tuple(self.state_names) or _numbered("x", self._increments[0].shape[1])
        return signal + self.counters

    @cached_property
    def _start(self) -> Start:
        start, extra = read_start(self), (0, len(self._increments[0]))
        mean, covariance, diffuse = (np.pad(array, extra) for array in start[:3])
        return Start(mean, covariance, diffuse, start.is_proper)

    @cached_property
    def _equation(self) -> Step:
        sensors, _, trend = self._increments
        size, n = sensors.shape
        drift, covariance, constant = _constant_matrices(self, "drift_matrices", n, n)
        drift = np.pad(np.vstack([drift, sensors]), ((0, 0), (0, size)))
        return drift, np.pad(covariance, (0, size)), np.append(constant, trend)

    @cached_property
    def _reading(self) -> tuple[Any, Any]:
        size, n = self._increments[0].shape
        matrix, covariance = np.eye(size, n + size, n), self._increments[1]
        return (matrix[0], covariance[0, 0]) if size == 1 else (matrix, covariance)

    def observation_matrices(self, dt: float) -> tuple[Any, Any]:
        matrix, covariance = self._reading
        # At a repeated stamp the integrals are still those of the last span.
        return matrix * (1.0 if dt > 0 else 0.0), covariance * dt


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return (name,) if count == 1 else tuple(f"{name}_{i}" for i in range(count))
