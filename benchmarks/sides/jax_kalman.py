"""The Kalman filter and smoother as JAX scans, written by hand for one observed series.

The smoother is Durbin and Koopman's, which inverts no matrix. Neither guards against lost digits.
"""

from functools import partial

import jax
import jax.numpy as jnp

from problems import drifting_regression
from sides import jax_support  # noqa: F401 (selects float64)


def forward(ys, transition, state_cov, design, noise_cov, initial_mean, initial_cov):
    def step(law, row):
        (mean, covariance), (y, sensor) = law, row
        is_seen, loading = ~jnp.isnan(y), covariance @ sensor
        precision = is_seen / (sensor @ loading + noise_cov[0, 0])
        gain, residual = loading * precision, jnp.where(is_seen, y - sensor @ mean, 0)
        mean, covariance = mean + gain * residual, covariance - jnp.outer(gain, loading)
        ahead = transition @ mean, transition @ covariance @ transition.T + state_cov
        return ahead, (mean, covariance, sensor, gain, residual, precision)

    sensors = jnp.broadcast_to(design[..., 0, :], (len(ys), len(transition)))
    return jax.lax.scan(step, (initial_mean, initial_cov), (ys, sensors))[1]


def filtered(ys, **matrices):
    means, covariances, *_ = forward(ys, **matrices)
    return means, covariances.diagonal(axis1=1, axis2=2)


def smoothed(ys, transition, **matrices):
    def step(later, row):
        (pull, weight), (mean, covariance, sensor, gain, residual, precision) = later, row
        variances = covariance.diagonal() - ((covariance @ weight) * covariance).sum(axis=1)
        moments = mean + covariance @ pull, variances
        pull += sensor * (residual * precision - gain @ pull)
        loading = weight @ gain
        half = jnp.outer(sensor, sensor * (precision + gain @ loading) / 2 - loading)
        return (transition.T @ pull, transition.T @ (weight + half + half.T) @ transition), moments

    last = jnp.zeros(len(transition)), jnp.zeros_like(transition)
    return jax.lax.scan(step, last, forward(ys, transition, **matrices), reverse=True)[1]


def checksum(function, **data):
    program, data = jax.jit(function), jax.device_put(data)
    return lambda seed: sum(jax.device_get(array)[..., 0].sum() for array in program(**data))


moments = partial(checksum, filtered)
smoother = partial(checksum, smoothed)
panel = partial(checksum, lambda ys, **matrices: jax.vmap(partial(smoothed, **matrices))(ys))


def regression(ys, u):
    return moments(ys=ys, **drifting_regression(u))
