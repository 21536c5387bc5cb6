"""particles at its fastest: `FeynmanKac` classes in plain NumPy, with no summaries collected.

Its `StateSpaceModel` classes are shorter to write, but score through `scipy.stats` and draw from
NumPy's legacy generator, which are both slower.
"""

import math
from functools import partial

import numpy as np
import particles
from particles import collectors, smc_samplers
from threadpoolctl import threadpool_limits

from problems import ESS_THRESHOLD, EVERY_STEP, Growth, Influenza, Logistic, Tracking, Volatility


def pack(fields):
    return fields[0] if len(fields) == 1 else np.column_stack(fields)


def unpack(x):
    return (x,) if x.ndim < 2 else x.T


class Flow(particles.FeynmanKac):
    def __init__(self, model, ys, seed):
        super().__init__(len(ys))
        self.model, self.ys = model, ys
        self.rng = np.random.Generator(np.random.SFC64(seed))
        # Resampling and smoothing draw from the global generator.
        np.random.seed(seed)  # noqa: NPY002


class NormalFlow(Flow):
    def noise(self, n):
        return self.rng.standard_normal((self.model.n_fields, n))

    def M0(self, N):
        return pack(self.model.initial(self.noise(N)))

    def M(self, t, xp):
        return pack(self.model.move(unpack(xp), self.noise(len(xp)), t - 1))

    def logG(self, t, xp, x):
        return self.model.log_observation(unpack(x), self.ys[t])

    def logpt(self, t, xp, x):
        return self.model.log_transition(unpack(xp), unpack(x))


class InfluenzaFlow(Flow):
    def M0(self, N):
        return self.M(0, np.tile(self.model.start, (N, 1)))

    def M(self, t, xp):
        return pack(self.model.day(unpack(xp), self.rng.binomial))

    def logG(self, t, xp, x):
        mean, y = self.model.expected_count(unpack(x)), self.ys[t]
        return y * np.log(mean) - mean - math.lgamma(y + 1)


def finished(flow, n_particles, ess_threshold, store_history=False):
    smc = particles.SMC(
        flow,
        N=n_particles,
        resampling="systematic",
        ESSrmin=ess_threshold,
        store_history=store_history,
        collect="off",
    )
    smc.run()
    return smc


def bootstrap(flow_class, model, ys, **options):
    return lambda seed: finished(flow_class(model, ys, seed), **options).logLt


volatility = partial(bootstrap, NormalFlow, Volatility())
growth = partial(bootstrap, NormalFlow, Growth())
tracking = partial(bootstrap, NormalFlow, Tracking())
influenza = partial(bootstrap, InfluenzaFlow, Influenza(), ess_threshold=EVERY_STEP)
# `SMC.run` is a Python loop over `next(smc)`, which is the library's online update.
online = partial(volatility, ess_threshold=ESS_THRESHOLD)


def backward(ys, n_particles):
    def run(seed):
        flow = NormalFlow(Volatility(), ys, seed)
        history = finished(flow, n_particles, ESS_THRESHOLD, store_history=True).hist
        # One Metropolis step a path is faster than its other O(N) method, rejection.
        return history.backward_sampling_mcmc(n_particles, nsteps=1)[0].mean()

    return run


def simulate(n_paths, n_rows):
    """Its own `simulate` draws one path through `scipy.stats`, which is far slower."""

    def run(seed):
        flow = NormalFlow(Volatility(), [], seed)
        states = [flow.M0(n_paths)]
        for t in range(1, n_rows):
            states.append(flow.M(t, states[-1]))
        states = np.array(states)
        flow.rng.normal(0, np.exp(states / 2))
        return states.mean()

    return run


def collected(flow, n_particles, collector, **options):
    options |= {"resampling": "systematic", "collect": [collector]}
    smc = particles.SMC(flow, N=n_particles, **options)
    smc.run()
    return getattr(smc.summaries, collector.summary_name)


def lag(ys, n_particles):
    def run(seed):
        flow = NormalFlow(Volatility(), ys, seed)
        oldest = collectors.Fixed_lag_smooth(phi=lambda states: states[0])
        return np.mean(collected(flow, n_particles, oldest, store_history=21)[20:])

    return run


def sums(ys):
    def run(seed):
        flow = NormalFlow(Volatility(), ys, seed)
        flow.add_func = lambda t, xp, x: x * (t > 0)
        return collected(flow, 3000, collectors.Online_smooth_naive())[-1]

    return run


class Regression(smc_samplers.StaticModel):
    """Scores all particles by matrix products, and is its own prior, to bypass `scipy.stats`."""

    def __init__(self, problem):
        self.problem, self.prior = problem, self
        self.dtype = [("beta", float, len(problem.prior_sd))]

    def rvs(self, size):
        sd = self.problem.prior_sd
        return np.random.normal(0, sd, (size, len(sd))).view(self.dtype)[:, 0]  # noqa: NPY002

    def logpdf(self, theta):
        return self.problem.log_prior(theta["beta"])

    def loglik(self, theta):
        # Pieces of this size stay in the cache.
        pieces = np.array_split(theta["beta"], len(theta) // 128 + 1)
        return np.concatenate([self.problem.log_likelihood(piece) for piece in pieces])


def tempering(rows, prior_sd, n_chains, length, ess):
    """Waste-free adaptive tempering. Independent proposals beat the default random walk."""
    proposal = smc_samplers.ArrayIndependentMetropolis()
    threadpool_limits(1)  # the products are small, and spinning threads stall on a busy machine

    def run(seed):
        np.random.seed(seed)  # noqa: NPY002
        flow = smc_samplers.AdaptiveTempering(
            Regression(Logistic(rows, prior_sd)),
            len_chain=length,
            move=smc_samplers.MCMCSequenceWF(proposal, length),
            ESSrmin=ess,
        )
        return finished(flow, n_chains, ess).logLt

    return run


pima = partial(tempering, n_chains=400, length=8, ess=0.6)
# Shorter chains are biased by several units.
sonar = partial(tempering, n_chains=400, length=40, ess=0.5)
