"""Log-densities that stay accurate for huge counts, after Loader's saddle-point form.

Differences of log-gamma functions cancel badly; here the large terms never appear.
"""

import math

from kacflow.compiler.primitives import Real, any_lane, exp, log, log1p, log_of_scale, where
from kacflow.compiler.stirling import HALF_LOG_TWO_PI, stirling_error

_CANCELS_FROM = 500.0  # up to this count, a difference of logarithms loses under 1e-12


def deviance(x: Real, mean: Real) -> Real:
    """x log(x / mean) + mean - x, for x > 0."""
    excess = x - mean
    # Nearly always x is data, and its logarithm is taken once for all particles.
    plain = x * (log(x) - log_of_scale(mean)) - excess
    if any_lane(x > _CANCELS_FROM):
        size = log1p(abs(excess) / where(excess > 0.0, mean, x))
        return where(x > _CANCELS_FROM, x * where(excess > 0.0, size, -size) - excess, plain)
    return plain


def log_poisson(x: Real, mean: Real) -> Real:
    """x log(mean) - mean - log Gamma(x + 1), for any real x >= 0."""
    peak = -stirling_error(x) - 0.5 * log(x) - HALF_LOG_TWO_PI
    return where((x == 0.0) | (mean == math.inf), -mean, peak - deviance(x, mean))


def log_binomial(successes: Real, failures: Real, p: Real, q: Real) -> Real:
    """The binomial log-probability, for any real counts. q is 1 - p."""
    n = successes + failures
    return log_poisson(successes, n * p) + log_poisson(failures, n * q) - log_poisson(n, n)


def log_add(a: Real, b: Real) -> Real:
    """log(exp(a) + exp(b))."""
    larger = where(a > b, a, b)
    return where(a == b, a + math.log(2), larger + log1p(exp(-abs(a - b))))
