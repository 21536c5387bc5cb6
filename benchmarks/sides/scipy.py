"""SciPy's matrix exponential, laws and dual annealing."""

import numpy as np
from scipy import linalg, optimize, stats


def discretise(drift):
    """Van Loan's method."""
    n = len(drift)

    def run(seed):
        blocks = np.zeros((2 * n, 2 * n))
        blocks[:n, :n], blocks[:n, n:], blocks[n:, n:] = -drift, np.eye(n), drift.T
        power = linalg.expm(0.5 * blocks)
        return power[n:, n:].trace() + (power[n:, n:].T @ power[:n, n:]).trace()

    return run


def law(shapes):
    def run(seed):
        draws = np.random.default_rng(seed).gamma(shapes)
        return stats.gamma.logpdf(draws, shapes).mean()

    return run


def rastrigin(n, target):
    def energy(x):
        return np.sum(x * x + 10 - 10 * np.cos(2 * np.pi * x))

    def run(seed):
        stop = {"callback": lambda x, value, context: value <= target, "maxiter": 10**5}
        return optimize.dual_annealing(energy, [(-5, 5)] * n, rng=seed, **stop).fun <= target

    return run
