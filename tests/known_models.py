"""Models with exact answers, shared by many tests so that each compiles once."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

import kacflow as kac


class Line(kac.Model):
    """X' = a X + sigma W and Y = X + tau V, written out for particles alone."""

    a: float = 0.5
    sigma: float = kac.param(1.0, low=0)
    tau: float = kac.param(1.0, low=0)
    start: float = 0.0
    start_sd: float = 1.0

    def initial(self):
        return kac.Normal(self.start, self.start_sd)

    def transition(self, x):
        return kac.Normal(self.a * x, self.sigma)

    def observation(self, x):
        return kac.Normal(x, self.tau)

    def exact(self):
        return kac.models.AR1(
            a=self.a,
            sigma=self.sigma,
            tau=self.tau,
            initial_mean=self.start,
            initial_sd=self.start_sd,
        )


class Fixed(kac.LinearGaussian):
    """Any linear Gaussian model whose matrices do not change."""

    start: tuple
    move: tuple
    sensor: tuple

    def initial_moments(self):
        return self.start

    def transition_matrices(self):
        return self.move

    def observation_matrices(self):
        return self.sensor


class Switch(kac.Model):
    """A chain on {0, 1}, seen through counts."""

    stay: float = 0.9
    low: float = 1.0
    high: float = 4.0

    def initial(self):
        return kac.Bernoulli(0.5)

    def transition(self, x):
        return kac.Bernoulli(self.stay if x else 1 - self.stay)

    def observation(self, x):
        return kac.Poisson(self.high if x else self.low)

    def exact(self, counts):
        """The log-likelihood and the filtered means, by the forward sums."""
        law, total, means = np.array([0.5, 0.5]), 0.0, []
        for count in counts:
            law = law * stats.poisson.pmf(count, [self.low, self.high])
            total += math.log(law.sum())
            law /= law.sum()
            means.append(law[1])
            law = self.stay * law + (1 - self.stay) * law[::-1]
        return total, np.array(means)


class Ward(NamedTuple):
    total: int
    cases: int


class Arrivals(kac.Model):
    """Arrivals at a rate that a covariate sets, of which half are reported."""

    counters = ("cases",)

    def initial(self):
        return Ward(0, 0)

    def transition(self, x, rng, dt, u):
        new = rng.poisson(u * dt)
        return Ward(x.total + new, x.cases + new)

    def observation(self, x):
        return kac.Binomial(x.cases, 0.5)

    def derived(self, x):
        return x.total - x.cases


def volatility_on_a_grid(model, returns):
    """The log-likelihood and the filtered means of the volatility model, by quadrature."""
    sd = model.sigma / math.sqrt(1 - model.rho**2)
    grid = model.mu + sd * np.linspace(-8, 8, 500)
    step = stats.norm.pdf(grid, model.mu + model.rho * (grid[:, None] - model.mu), model.sigma)
    law, total, means = stats.norm.pdf(grid, model.mu, sd), 0.0, []
    for y in returns:
        law = law / law.sum() * stats.norm.pdf(y, 0, np.exp(grid / 2))
        total += math.log(law.sum())
        means.append(law @ grid / law.sum())
        law = law @ step
    return total, np.array(means)
