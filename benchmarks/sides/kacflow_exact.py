"""kacflow's exact methods, with their defaults."""

import math
from functools import partial

import numpy as np

import kacflow as kac
from sides.kacflow import dense
from sweep.models import Regression


def checksum(result):
    mean, sd = (array.reshape(len(array), -1)[:, 0] for array in (result.mean, result.sd))
    return mean.sum() + sd @ sd


def moments(ys, **matrices):
    model = dense(**matrices)()
    return lambda seed: checksum(kac.kalman_filter(model, ys))


def smoother(ys, **matrices):
    model = dense(**matrices)()
    return lambda seed: checksum(kac.kalman_smooth(model, ys))


def paths(ys, **matrices):
    smooth = partial(kac.kalman_smooth, dense(**matrices)(), ys, n_paths=1)
    return lambda seed: np.mean(smooth(seed=seed).paths.reshape(len(ys), -1)[:, 0] ** 2)


def regression(ys, u):
    return lambda seed: checksum(kac.kalman_filter(Regression(), ys, covariates=u))


def panel(ys, **matrices):
    model, data = dense(**matrices)(), dict(enumerate(ys))
    return lambda seed: sum(map(checksum, kac.by_series(kac.kalman_smooth, model, data).values()))


def forecast(ys, **matrices):
    model = dense(**matrices)()
    return lambda seed: checksum(kac.kalman_filter(model, ys).forecast(24).observation)


class Structural(kac.LinearGaussian):
    noise_sd: float = kac.param(1.0, low=0)
    level_sd: float = kac.param(1.0, low=0)
    slope_sd: float = kac.param(1.0, low=0)
    season_sd: float = kac.param(1.0, low=0)

    def initial_moments(self):
        return np.zeros(13), math.inf

    def transition_matrices(self):
        matrix, sds = np.eye(13, k=-1), np.zeros(13)
        matrix[:3] = 0
        matrix[0, :2], matrix[1, 1], matrix[2, 2:] = 1, 1, -1
        sds[:3] = self.level_sd, self.slope_sd, self.season_sd
        return matrix, sds**2

    def observation_matrices(self):
        return [1, 0, 1] + [0] * 10, self.noise_sd**2


def structural(ys, n_starts):
    return lambda seed: kac.fit(Structural, ys, n_starts=n_starts).model.noise_sd ** 2


def hmm(transition, potentials):
    initial = np.full(len(transition), 1 / len(transition))

    def run(seed):
        flow = kac.exact_flow(initial, transition, potentials)
        return flow.log_normalizer + flow.smoothed[:, 0].sum()

    return run


def ar1(x):
    return lambda seed: sum(kac.fit_ar1(x)[:2])


def discretise(drift):
    covariance = np.eye(len(drift))
    return lambda seed: sum(map(np.ndarray.trace, kac.discretise(drift, covariance, 0.5)[:2]))


def matrix(energy, proposal):
    return lambda seed: kac.metropolis_matrix(-energy, proposal).trace()
