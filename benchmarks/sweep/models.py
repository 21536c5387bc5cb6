"""Models for the methods that the built-in ones do not suit."""

import math
from typing import NamedTuple

import numpy as np

import kacflow as kac


class Reverting(kac.Diffusion):
    max_dt = 0.1

    def initial(self):
        return kac.Normal(0, 1)

    def drift(self, x):
        return -x

    def diffusion(self, x):
        return 0.5

    def observation(self, x):
        return kac.Normal(x, 0.5)


class Increments(kac.IncrementDiffusion):
    max_dt = 0.1
    initial, drift, diffusion = Reverting.initial, Reverting.drift, Reverting.diffusion

    def observation_drift(self, x):
        return x

    def observation_diffusion(self, x):
        return 1.0


class Spring(kac.LinearSDE):
    def initial_moments(self):
        return [0, 0], 1.0

    def drift_matrices(self):
        return [[0, 1], [-1, -0.2]], [0, 1]

    def observation_matrices(self):
        return [1, 0], 1.0


class Bucy(kac.KalmanBucy):
    initial_moments, drift_matrices = Spring.initial_moments, Spring.drift_matrices

    def increment_matrices(self):
        return [1, 0], 1.0


class Regression(kac.LinearGaussian):
    """On a covariate, with drifting coefficients, so that every row has its own matrix."""

    def initial_moments(self):
        return [0, 0], 100.0

    def transition_matrices(self):
        return 1.0, 0.01

    def observation_matrices(self, u):
        return [1, u], 1.0


class Molecules(NamedTuple):
    rna: int
    protein: int


class Gene(kac.ReactionNetwork):
    reactions = ("-> rna", "rna ->", "rna -> rna + protein", "protein ->")

    def initial(self):
        return Molecules(5, 50)

    def rates(self, x):
        return 5.0, 1.0 * x.rna, 2.0 * x.rna, 0.2 * x.protein

    def observation(self, x):
        return kac.Normal(x.protein, 5)


class Steered(kac.NoiseDriven):
    def initial(self):
        return kac.Normal(0, 1)

    def noise(self):
        return kac.Normal(0, 1)

    def dynamics(self, x, w):
        return x / 2 + math.sin(x) + w

    def observation(self, x):
        return kac.Normal(x, 1)


class Summed(kac.models.Volatility):
    def additive(self, x_prev, x, y):
        return x, x_prev * x


class Soft(kac.FeynmanKac):
    def initial(self):
        return kac.Normal(0, 1)

    def transition(self, x):
        return kac.Normal(x, 0.3)

    def log_potential(self, x):
        return -0.05 * x * x


class Remembering(Soft):
    def log_potential(self, x, t, path):
        return -0.05 * (x - path[t // 2]) ** 2


class Flock(Soft):
    def averaged(self, x):
        return x

    def transition(self, x, averages):
        return kac.Normal((x + averages) / 2, 1)


class Queue(kac.RarePath):
    def initial(self):
        return 1

    def transition(self, x, rng):
        return x + (1 if rng.random() < 0.3 else -1)

    def score(self, x):
        return x

    def in_a(self, x):
        return x == 0


class Rastrigin(kac.Landscape):
    n: int = 10

    def initial(self, rng):
        return rng.uniform(-5, 5, self.n)

    def energy(self, x):
        return np.sum(x * x + 10 - 10 * np.cos(2 * math.pi * x))

    def proposal(self, x, rng):
        x[rng.integers(len(x))] += rng.normal(0, 10 ** rng.uniform(-3, 0.5))
        return x


def runs_out(stock, rng):
    return rng.gamma(4, 600.0) > stock


def in_diamond(x):
    return abs(x[0]) + abs(x[1]) <= 5


def bowl(x):
    return x * x / 2


def log_normal(x):
    return -x * x / 2


def step(x):
    return kac.Normal(x, 0.5)
