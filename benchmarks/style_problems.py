"""Models in other styles, for the peers: formulas over whole populations, in NumPy or in JAX.

A state is a tuple of fields. `draw` gives arrays of `draw.n` random numbers, and runs
loops in its library's way. `style_models` has the same models as a user of kacflow writes them.
"""

import math

import numpy as np

from problems import log_normal


class Draws:
    def __init__(self, rng, n):
        self.rng, self.n = rng, n

    def normal(self, *shape):
        return self.rng.standard_normal((self.n, *shape))

    def uniform(self):
        return self.rng.random(self.n)

    def gamma(self, shape):
        return self.rng.standard_gamma(shape, self.n)

    def student(self, df):
        return self.rng.standard_t(df, self.n)

    def repeat(self, count, step, x):
        for _ in range(count):
            x = step(x, self)
        return x

    def until(self, is_done, step, x):
        while not is_done(x):
            x = step(x, self)
        return x


class Style:
    def __init__(self, xp=np):
        self.xp = xp

    def initial(self, draw):
        return (draw.normal(),)

    def log_observation(self, x, y):
        return log_normal(y, x[0], 1.0)


class Branches(Style):
    def initial(self, draw):
        return draw.normal(), self.xp.zeros(draw.n, int)

    def move(self, x, draw, t):
        level, regime = x
        regime = self.xp.where(draw.uniform() < 0.05, 1 - regime, regime)
        mean = self.xp.where(level > 1, 0.5 * level, 0.95 * level)
        return mean + self.xp.where(regime == 1, 1.0, 0.2) * draw.normal(), regime


class Substeps(Style):
    def move(self, x, draw, t):
        def step(z, draw):
            return z + 0.05 * (z - z * z * z) + 0.6 * math.sqrt(0.05) * draw.normal()

        return (draw.repeat(20, step, x[0]),)


class Events(Style):
    def initial(self, draw):
        return (self.xp.full(draw.n, 8.0),)

    def move(self, x, draw, t):
        def step(carry, draw):
            count, clock = carry
            rate = 2.0 + 0.25 * count
            clock = clock - self.xp.log1p(-draw.uniform()) / rate
            change = self.xp.where(draw.uniform() * rate < 2.0, 1.0, -1.0)
            return self.xp.where(clock < 1, count + change, count), clock

        start = x[0], self.xp.zeros(draw.n)
        return draw.until(lambda carry: carry[1].min() >= 1, step, start)[:1]


class Ring(Style):
    def initial(self, draw):
        return (draw.normal(20),)

    def move(self, x, draw, t):
        return (0.6 * x[0] + 0.2 * self.xp.sin(self.xp.roll(x[0], 1, 1)) + 0.5 * draw.normal(20),)

    def log_observation(self, x, y):
        return log_normal(y, x[0].mean(axis=1), 0.5)


class Student(Style):
    def move(self, x, draw, t):
        return (0.9 * x[0] + 0.3 * draw.student(4.0),)

    def log_observation(self, x, y):
        peak = math.lgamma(3.0) - math.lgamma(2.5) - 0.5 * math.log(5 * math.pi)
        return peak - 3.0 * self.xp.log1p((y - x[0]) ** 2 / 5)


class Counts(Style):
    """The data come with the part of their log-probability that has no state in it."""

    size = 6.0

    def initial(self, draw):
        return (draw.gamma(3.0),)

    def move(self, x, draw, t):
        return ((1.0 + 0.7 * x[0]) / 8.0 * draw.gamma(8.0),)

    def log_observation(self, x, y):
        mean, log = 4.0 * x[0], self.xp.log
        return y[1] + y[0] * log(mean) - (y[0] + self.size) * log(mean + self.size)

    def prepared(self, ys):
        k = self.size
        rest = [math.lgamma(y + k) - math.lgamma(k) - math.lgamma(y + 1) for y in ys]
        return np.column_stack([ys, np.array(rest) + k * math.log(k)])


def for_peer(style, ys, xp=np):
    model = globals()[style](xp)
    return model, getattr(model, "prepared", np.asarray)(ys)
