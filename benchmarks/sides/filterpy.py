"""filterpy's ensemble filter. It has no inflation, so that is added here."""

import numpy as np
from filterpy.kalman import EnsembleKalmanFilter

from problems import Lorenz96


def perturbed(ys, truth, n_members):
    n = Lorenz96.n_variables

    def run(seed):
        np.random.seed(seed)  # noqa: NPY002
        start = Lorenz96.initial_mean, Lorenz96.initial_variance * np.eye(n)
        found, means = EnsembleKalmanFilter(*start, n, 1, n_members, lambda x: x, None), []
        for y in ys:
            # All members at once, where `predict` would take them one by one.
            found.sigmas = Lorenz96.step(found.sigmas)
            found.x = found.sigmas.mean(axis=0)
            found.update(y)
            found.sigmas = found.x + Lorenz96.perturbed_inflation * (found.sigmas - found.x)
            means.append(found.x)
        return Lorenz96.analysis_rmse(np.array(means), truth)

    return run
