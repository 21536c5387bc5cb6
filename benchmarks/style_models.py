"""Models in other styles, as a user writes them."""

import math
from typing import NamedTuple

import numpy as np

import kacflow as kac


class Seen(kac.Model):
    noise_sd: float = 1.0

    def initial(self):
        return kac.Normal(0, 1)

    def observation(self, x):
        return kac.Normal(x, self.noise_sd)


class Market(NamedTuple):
    level: float
    regime: int


class Branches(Seen):
    switching: float = 0.05

    def initial(self, rng):
        return Market(rng.normal(), 0)

    def transition(self, x, rng):
        regime = 1 - x.regime if rng.random() < self.switching else x.regime
        mean = 0.5 * x.level if x.level > 1 else 0.95 * x.level
        if regime == 1:
            return Market(rng.normal(mean, 1.0), regime)
        return Market(rng.normal(mean, 0.2), regime)

    def observation(self, x):
        return kac.Normal(x.level, self.noise_sd)


class Substeps(Seen):
    n_steps: int = 20
    sd: float = 0.6

    def transition(self, x, rng):
        h = 1 / self.n_steps
        for _ in range(self.n_steps):
            x += h * (x - x**3) + self.sd * math.sqrt(h) * rng.normal()
        return x


class Events(Seen):
    arrival: float = 2.0
    departure: float = 0.25

    def initial(self):
        return 8

    def transition(self, x, rng):
        clock = 0.0
        while True:
            rate = self.arrival + self.departure * x
            clock += rng.exponential(1 / rate)
            if clock >= 1:
                return x
            x += 1 if rng.random() * rate < self.arrival else -1


class Ring(kac.Model):
    coupling: float = 0.2

    def initial(self):
        return kac.Normal(np.zeros(20), 1)

    def transition(self, x):
        return kac.Normal(0.6 * x + self.coupling * np.sin(np.roll(x, 1)), 0.5)

    def observation(self, x):
        return kac.Normal(x.mean(), 0.5)


class Student(Seen):
    move_df: float = 4.0
    noise_df: float = 5.0

    def transition(self, x):
        return kac.StudentT(self.move_df, 0.9 * x, 0.3)

    def observation(self, x):
        return kac.StudentT(self.noise_df, x, self.noise_sd)


class Counts(kac.Model):
    shape: float = 8.0
    size: float = 6.0

    def initial(self):
        return kac.Gamma(3.0, 1.0)

    def transition(self, x):
        return kac.Gamma(self.shape, (1.0 + 0.7 * x) / self.shape)

    def observation(self, x):
        return kac.NegativeBinomial(4.0 * x, self.size)
