"""Models for the GPU's tests. Each does several jobs, because each takes seconds to compile."""

import math

import numpy as np
import pytest
from known_models import Line

import kacflow as kac

# For a test that would take the emulator of PTX minutes.
too_long_for_ptx = pytest.mark.parametrize("gpu", ["simulator", "hardware"], indirect=True)


class Clockwork(kac.FeynmanKac):
    """Random only at the start, so that two engines which share that must agree from then on."""

    centre: float = 0.0
    depth: float = 0.5
    ceiling: float = math.inf  # above which a particle dies
    poison: float = math.inf  # above which its potential is NaN
    leap: float = 0.0  # of the particles that are far above the centre

    def initial(self):
        return kac.Normal(self.centre, 1.0)

    def transition(self, x):
        return x + 0.125 + self.leap * (x > self.centre + 2)

    def log_potential(self, x, t):
        if x > self.ceiling:
            return -math.inf
        return math.nan if x > self.poison else self.depth * math.sin((x - self.centre) * (3 + t))


class Adapted(Line):
    """The fully adapted auxiliary filter, which takes two steps a row."""

    def proposal(self, x, y):
        gain = self.sigma**2 / (self.sigma**2 + self.tau**2)
        return kac.Normal(self.a * x + gain * (y - self.a * x), self.tau * math.sqrt(gain))

    def log_lookahead(self, x, y):
        return kac.Normal(self.a * x, math.hypot(self.sigma, self.tau)).log_density(y)


class Trail(kac.FeynmanKac):
    """A walk that is weighed by its path and by the population's mean, in arrays of any size."""

    size: int = 3

    def initial(self):
        return kac.Normal(1.0, 1.0)

    def transition(self, x):
        return kac.Normal(x, 1.0)

    def averaged(self, x):
        return x

    def derived(self, x, path):
        total = np.zeros(self.size)
        for _ in range(200):  # far more than the heap holds, unless it is reused
            total = total + np.ones(self.size)
        return path[0] + total.sum() - 200 * self.size, math.lgamma(4.5) + 1e17 % 7.0 + 0 * x

    def log_potential(self, x, x_prev, averages):
        return 0.3 * (x - x_prev) + averages


class Regression(kac.Target):
    """Known noise and a normal prior, so the answers are exact. The design is a wide matrix."""

    design: np.ndarray
    y: np.ndarray
    highest: float = math.inf  # first coefficient, beyond which the likelihood is NaN

    def prior(self):
        return kac.Normal(np.zeros(self.design.shape[1]), 1.0)

    def log_likelihood(self, theta):
        if theta[0] > self.highest:
            return math.nan
        return -0.5 * np.sum((self.y - self.design @ theta) ** 2)

    @classmethod
    def drawn(cls, n_rows, n_coefficients):
        rng = np.random.default_rng(0)
        design = 0.3 * rng.standard_normal((n_rows, n_coefficients))
        return cls(design=design, y=design.sum(axis=1) + rng.standard_normal(n_rows))

    def exact(self):
        """The log-evidence and the mean."""
        precision = np.eye(self.design.shape[1]) + self.design.T @ self.design
        mean = np.linalg.solve(precision, self.design.T @ self.y)
        square = self.y @ self.y - mean @ precision @ mean
        return -0.5 * (square + np.linalg.slogdet(precision)[1]), mean


def built_in(name):
    """With a start that particles can be drawn from."""
    model = kac.models.BUILT_IN[name]()
    diffuse = {k: 1.0 for k, v in model.parameters.items() if "sd" in k and np.isinf(v).any()}
    return model.replace(**diffuse)
