"""kacflow's default calls, which also return moments and error bars."""

from functools import partial

import numpy as np

import kacflow as kac
import models
from problems import EVERY_STEP, Influenza, Lorenz96, Skewed


def bootstrap(model, ys, **options):
    return lambda seed: kac.particle_filter(model, ys, seed=seed, **options).log_likelihood


volatility = partial(bootstrap, models.Volatility())
growth = partial(bootstrap, models.Growth())
tracking = partial(bootstrap, models.Tracking())


def influenza(ys, n_particles):
    clock = {"times": np.arange(1, len(ys) + 1), "t0": 0, "dt": 1 / Influenza.substeps}
    return bootstrap(
        models.Influenza(), ys, n_particles=n_particles, ess_threshold=EVERY_STEP, **clock
    )


def backward(ys, n_particles):
    smooth = partial(
        kac.smooth,
        models.Volatility(),
        ys,
        n_particles=n_particles,
        n_paths=n_particles,
        method="backward",
    )
    return lambda seed: smooth(seed=seed).mean[0]


def online(ys, **options):
    def run(seed):
        stream = kac.OnlineFilter(models.Volatility(), seed=seed, **options)
        for y in ys:
            stream.update(y)
        return stream.log_likelihood

    return run


def dense(transition, state_cov, design, noise_cov, initial_mean, initial_cov):
    class Dense(kac.LinearGaussian):
        def initial_moments(self):
            return initial_mean, initial_cov

        def transition_matrices(self):
            return transition, state_cov

        def observation_matrices(self):
            return design, noise_cov

    return Dense


def kalman(ys, **matrices):
    model = dense(**matrices)
    return lambda seed: kac.kalman_filter(model(), ys).log_likelihood


def letkf(ys, truth):
    run = partial(
        kac.ensemble_filter,
        models.Lorenz96(),
        ys,
        variant="letkf",
        n_members=Lorenz96.n_members,
        inflation=Lorenz96.inflation,
        localization=Lorenz96.half_width,
        t0=-1,
    )
    return lambda seed: Lorenz96.analysis_rmse(run(seed=seed).mean, truth)


def evidence(n_particles, **data):
    sample = partial(kac.sample, models.Logistic(**data), method="smc", n_particles=n_particles)
    return lambda seed: sample(seed=seed).log_evidence


pima = partial(evidence, 4000)
sonar = partial(evidence, 8000)


def splitting(n_dims, threshold):
    run = partial(kac.splitting, models.Tail(mean=np.zeros(n_dims)), threshold)
    return lambda seed: run(seed=seed).log_probability


def metropolis(unmixing, mean, covariance):
    target = models.Skewed(unmixing=unmixing)
    sample = partial(kac.sample, target, method="metropolis", n_chains=32, n_steps=20_000)
    return lambda seed: Skewed.standardised(sample(seed=seed).mean, mean, covariance)
