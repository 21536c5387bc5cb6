"""The models' parameters and formulas, shared by the simulators and by every peer.

The formulas act on whole populations or on one particle, with `xp` either NumPy or `jax.numpy`.
A state is a tuple of fields, and `z` holds one standard normal draw for each field.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

LOG_2PI = math.log(2 * math.pi)
ESS_THRESHOLD = 0.5  # kacflow's default
EVERY_STEP = 1.0


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) * (1 / sd)) ** 2 - (math.log(sd) + 0.5 * LOG_2PI)


@dataclass(frozen=True)
class Volatility:
    """Stochastic volatility, started from its stationary law."""

    xp: Any = np
    n_fields = 1
    mu = -1.0
    rho = 0.97
    sigma = 0.18
    prior_sd = 2.0  # of mu, about 0, where that is unknown

    def initial(self, z):
        return (self.mu + self.sigma / math.sqrt(1 - self.rho**2) * z[0],)

    def drift(self, x):
        return self.rho * x[0] + (1 - self.rho) * self.mu

    def move(self, x, z, t):
        return (self.drift(x) + self.sigma * z[0],)

    def log_transition(self, x, x_next):
        return log_normal(x_next[0], self.drift(x), self.sigma)

    def log_observation(self, x, y):
        return -0.5 * (LOG_2PI + x[0] + y**2 * self.xp.exp(-x[0]))

    def observe(self, x, rng):
        return rng.normal(0, math.exp(x[0] / 2))


@dataclass(frozen=True)
class Growth:
    """The nonlinear growth model of Gordon and of Kitagawa."""

    xp: Any = np
    n_fields = 1
    state_sd = math.sqrt(10)
    noise_sd = 1.0

    def initial(self, z):
        return (self.state_sd * z[0],)

    def move(self, x, z, t):
        drift = x[0] * (0.5 + 25 / (1 + x[0] ** 2)) + 8 * self.xp.cos(1.2 * t)
        return (drift + self.state_sd * z[0],)

    def log_observation(self, x, y):
        return log_normal(y, 0.05 * x[0] ** 2, self.noise_sd)

    def observe(self, x, rng):
        return rng.normal(0.05 * x[0] ** 2, self.noise_sd)


@dataclass(frozen=True)
class Tracking:
    """Constant velocity in the plane: the state is (east, north, v_east, v_north)."""

    xp: Any = np
    n_fields = 4
    position_sd = 0.3
    velocity_sd = 0.2
    noise_sd = 1.0

    def initial(self, z):
        return tuple(z)

    def move(self, x, z, t):
        return (
            x[0] + x[2] + self.position_sd * z[0],
            x[1] + x[3] + self.position_sd * z[1],
            x[2] + self.velocity_sd * z[2],
            x[3] + self.velocity_sd * z[3],
        )

    def log_observation(self, x, y):
        return log_normal(y[0], x[0], self.noise_sd) + log_normal(y[1], x[1], self.noise_sd)

    def observe(self, x, rng):
        return rng.normal(x[:2], self.noise_sd)


@dataclass(frozen=True)
class Influenza:
    """An outbreak in a boarding school, by binomial leaps; those in bed (R) are counted daily."""

    xp: Any = np
    population = 763
    start = (population - 1, 1, 0)
    substeps = 12
    beta = 3.572351
    mu_i = 1.941685
    mu_r = 512 / 1540
    rho = 0.984544
    background = 1e-6

    def leap(self, x, binomial):
        """Advance one substep; `binomial(n, p)` is the library's own sampler."""
        susceptible, infected, in_bed = x
        dt = 1 / self.substeps
        a = binomial(susceptible, -self.xp.expm1(-self.beta * dt / self.population * infected))
        b = binomial(infected, -math.expm1(-self.mu_i * dt))
        c = binomial(in_bed, -math.expm1(-self.mu_r * dt))
        return susceptible - a, infected + a - b, in_bed + b - c

    def day(self, x, binomial):
        for _ in range(self.substeps):
            x = self.leap(x, binomial)
        return x

    def expected_count(self, x):
        return self.rho * x[2] + self.background


class Lorenz96:
    """The twin experiment of Sakov and Oke: every variable observed with unit noise."""

    n_variables = 40
    forcing = 8.0
    dt = 0.05
    initial_mean = np.eye(n_variables)[0]
    initial_variance = 0.001
    burn_in = 400
    n_members = 7
    inflation = 1.04
    perturbed_inflation = 1.06
    half_width = 7.3  # of the Gaspari-Cohn taper

    @classmethod
    def tendency(cls, x):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + cls.forcing

    @classmethod
    def step(cls, x):
        k1 = cls.tendency(x)
        k2 = cls.tendency(x + cls.dt / 2 * k1)
        k3 = cls.tendency(x + cls.dt / 2 * k2)
        k4 = cls.tendency(x + cls.dt * k3)
        return x + cls.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    @classmethod
    def analysis_rmse(cls, means, truth):
        return np.sqrt(((means - truth) ** 2).mean(axis=1))[cls.burn_in :].mean()


@dataclass(frozen=True)
class Logistic:
    """Logistic regression with a centred normal prior. Each row carries its outcome's sign."""

    rows: Any
    prior_sd: Any
    xp: Any = np

    def log_prior(self, theta):
        return -0.5 * ((theta / self.prior_sd) ** 2).sum(axis=-1)

    def log_likelihood(self, theta):
        margins, xp = theta @ self.rows.T, self.xp
        # Several times quicker than `logaddexp`. A product of 1,000 factors below 2 is finite.
        factors = 1 + xp.exp(-xp.abs(margins))
        return xp.minimum(margins, 0).sum(axis=-1) - xp.log(factors.prod(axis=-1))


@dataclass(frozen=True)
class Skewed:
    """Correlated and skewed: `unmixing @ x` holds the logarithms of independent gamma draws."""

    unmixing: Any
    xp: Any = np
    shape = 4.0

    def log_density(self, x):
        z = x @ self.unmixing.T
        return (self.shape * z - self.xp.exp(z)).sum(axis=-1)

    def exact_draws(self, seed, n):
        z = np.log(np.random.default_rng(seed).gamma(self.shape, size=(n, len(self.unmixing))))
        return np.linalg.solve(self.unmixing, z.T).T

    @staticmethod
    def standardised(estimate, mean, covariance):
        """The errors of an estimated mean, in standard deviations. Their variance is 1 / ESS."""
        return (np.asarray(estimate) - mean) / np.sqrt(np.diag(covariance))


def drifting_regression(u):
    """The matrices of a regression on `u` whose two coefficients drift. Each row has a design."""
    return {
        "transition": np.eye(2),
        "state_cov": 0.01 * np.eye(2),
        "design": np.column_stack([np.ones(len(u)), u])[:, None],
        "noise_cov": np.eye(1),
        "initial_mean": np.zeros(2),
        "initial_cov": 100 * np.eye(2),
    }
