"""kacflow's default calls on a device: "cpu", "cuda", or "simulator" for a rehearsal."""

from functools import partial

import numpy as np

import kacflow as kac
import models
from kacflow.compiler.cuda.device import standing_in
from kacflow.compiler.cuda.simulator import Simulator


def on(device, call):
    if device != "simulator":
        return lambda seed: call(seed=seed, device=device)

    def simulated(seed):
        with standing_in(Simulator()):
            return call(seed=seed, device="cuda")

    return simulated


def bootstrap(model, ys, device, **options):
    run = on(device, partial(kac.particle_filter, model, ys, **options))
    return lambda seed: run(seed).log_likelihood


volatility = partial(bootstrap, models.Volatility())
tracking = partial(bootstrap, models.Tracking())


def batch(ys, device, n_series, **options):
    data = dict.fromkeys(range(n_series), ys)
    run = on(
        device, partial(kac.by_series, kac.particle_filter, models.Volatility(), data, **options)
    )
    return lambda seed: run(seed).log_likelihood / n_series


def evidence(device, n_particles, **data):
    run = on(device, partial(kac.sample, models.Logistic(**data), n_particles=n_particles))
    return lambda seed: run(seed).log_evidence


def iterated(ys, device, **options):
    options |= {"free": ["mu"], "starts": [{"mu": start / 4} for start in range(-4, 4)]}
    run = on(device, partial(kac.iterated_filtering, models.Volatility(), ys, **options))
    return lambda seed: np.mean([model.mu for model in run(seed).models])


def squared(ys, device, **options):
    options |= {"method": "smc2", "free": ["mu"], "priors": {"mu": kac.Normal(0, 2)}}
    run = on(device, partial(kac.fit, models.Volatility(), ys, **options))
    return lambda seed: run(seed).log_evidence
