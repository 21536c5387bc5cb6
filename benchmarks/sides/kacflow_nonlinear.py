"""kacflow's default calls, on models written as a user would."""

from functools import partial

import numpy as np

import kacflow as kac
import models
from problems import Lorenz96, Volatility
from sweep.models import Gene, Rastrigin


def simulate(n_paths, n_rows):
    run = partial(kac.simulate, models.Volatility(), n_rows, n_paths=n_paths)
    return lambda seed: run(seed=seed).states.mean()


def gillespie(n_paths, n_rows):
    run = partial(kac.simulate, Gene(), n_rows, n_paths=n_paths)
    return lambda seed: run(seed=seed).states[..., 1].mean()


def ensemble(ys, truth, **options):
    run = partial(kac.ensemble_filter, models.Lorenz96(), ys, t0=-1, **options)
    return lambda seed: Lorenz96.analysis_rmse(run(seed=seed).mean, truth)


etkf = partial(ensemble, variant="etkf", inflation=Lorenz96.inflation)
perturbed = partial(ensemble, variant="perturbed", inflation=Lorenz96.perturbed_inflation)


def lag(ys, n_particles):
    run = partial(kac.smooth, models.Volatility(), ys, lag=20, n_particles=n_particles)
    return lambda seed: run(seed=seed).mean[:-20].mean()


class Summed(models.Volatility):
    def additive(self, x_prev, x, y):
        return x


def sums(ys):
    return lambda seed: kac.smooth_sums(Summed(), ys, n_particles=1000, n_runs=2, seed=seed).mean


def posterior(ys, **options):
    priors = {"mu": kac.Normal(0, Volatility.prior_sd)}
    return partial(kac.fit, models.Volatility(), ys, free=["mu"], priors=priors, **options)


def gibbs(ys):
    return lambda seed: posterior(ys, method="gibbs")(seed=seed).estimate["mu"]


def smc2(ys):
    return lambda seed: posterior(ys, method="smc2")(seed=seed).log_evidence


def rastrigin(n, target):
    """The default budget, and a fresh start until one gets there."""

    def run(seed):
        rng, landscape = np.random.default_rng(seed), Rastrigin(n=n)
        runs = (kac.anneal(landscape, target=target, seed=rng) for _ in range(100))
        return any(found.energy <= target for found in runs)

    return run


def law(shapes):
    def run(seed):
        gamma = kac.Gamma(shapes)
        return gamma.log_density(gamma.sample(np.random.default_rng(seed))) / len(shapes)

    return run
