"""particles' samplers of parameters, on its fastest filter. PMMH runs a chain to a process."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import particles
from particles import distributions, mcmc, smc_samplers

from families.walks import STEP, FreeVolatility, on_both_cores
from problems import Volatility
from sides.particles import NormalFlow

# A step's overhead is that of some 1,000 particles, so fewer would only add noise.
N_PARTICLES, N_STEPS = 600, 700


class Chain(mcmc.GenericRWHM):
    prior = distributions.StructDist({name: distributions.Normal() for name in "abc"})

    def compute_post(self):
        model = FreeVolatility(np, self.prop_arr[0].copy())
        flow = NormalFlow(model, self.ys, self.rng.integers(2**32))
        run = particles.SMC(fk=flow, N=N_PARTICLES, collect="off")
        run.run()
        self.prop.lpost[0] = model.log_prior() + run.logLt


def _chain(ys, centre, covariance, seed):
    start = np.array([tuple(centre)], Chain.prior.dtype)
    chain = Chain(N_STEPS, theta0=start, adaptive=False, rw_cov=STEP * covariance)
    chain.ys, chain.rng = ys, np.random.default_rng(seed)
    chain.run()
    return chain.arr


def pmmh(ys, centre, covariance):
    particles.SMC(fk=NormalFlow(FreeVolatility(np, centre), ys, 0), N=N_PARTICLES).run()
    return on_both_cores(partial(_chain, ys, centre, covariance), ProcessPoolExecutor)


class Level(Volatility):
    def __init__(self, mu):
        vars(self)["mu"] = mu


class LevelFlow(NormalFlow):
    rng = np.random.Generator(np.random.SFC64())  # shared, since SMC-squared copies its filters

    def __init__(self, ssm, data):
        self.T, self.model, self.ys = len(data), ssm, data


class Conjugate(mcmc.ParticleGibbs):
    def update_theta(self, theta, x):
        x, rho, sigma = np.ravel(x), Volatility.rho, Volatility.sigma
        weight = 1 - rho**2 + (len(x) - 1) * (1 - rho) ** 2 + (sigma / Volatility.prior_sd) ** 2
        total = (1 - rho**2) * x[0] + (1 - rho) * (x[1:] - rho * x[:-1]).sum()
        return LevelFlow.rng.normal(total / weight, sigma / np.sqrt(weight))

    def step(self, n):
        # The library's own step draws the path given the older parameters, which is biased.
        self.chain.theta[n] = self.update_theta(None, self.x)
        self.x = self.update_states(self.chain.theta[n], self.x)


def _level_problem(ys):
    prior = distributions.StructDist({"mu": distributions.Normal(scale=Volatility.prior_sd)})
    return {"ssm_cls": Level, "prior": prior, "data": ys, "fk_cls": LevelFlow}


def gibbs(ys):
    def run(seed):
        problem = _level_problem(ys)
        start = np.array([(Volatility.mu,)], problem["prior"].dtype)
        chain = Conjugate(100, theta0=start, Nx=100, backward_step=True, **problem)
        chain.run()
        return chain.chain.theta["mu"][5:].mean()

    return run


def smc2(ys):
    def run(seed):
        flow = smc_samplers.SMC2(init_Nx=200, len_chain=4, **_level_problem(ys))
        smc = particles.SMC(flow, N=25, collect="off")
        smc.run()
        return smc.logLt

    return run
