"""Exact samplers with loops, written so that all lanes go through them together.

Each is a pure function of its parameters and of a random word or two, from which it derives as many
more as it needs. Lanes with meaningless parameters may be passed in, so every loop is bounded.
"""

from collections.abc import Callable

from kacflow.compiler.primitives import (
    Mask,
    Real,
    Word,
    any_lane,
    exp,
    floor,
    lanewise,
    log,
    log1p,
    multiply_add,
    redo,
    sqrt,
    where,
)
from kacflow.laws.special import deviance, log_poisson
from kacflow.laws.streams import keyed_uniform, keyed_word, to_uniform
from kacflow.laws.ziggurat import standard_normal

# On lanes, stepping through the probabilities beats rejection up to about this mean.
_INVERSION_BELOW = 100.0
_MOST_STEPS = 256  # 15 standard deviations above that mean
_MOST_TRIES = 200  # each succeeds with probability above 0.7


def _cubed_normal(shape: Real, key: Word) -> tuple[Real, Real, Real]:
    """Marsaglia and Tsang's candidate d (1 + t)^3, with d and t."""
    d = shape - 1.0 / 3.0
    t = standard_normal(key) * (1.0 / sqrt(9.0 * d))
    return d * (1.0 + t) * (1.0 + t) * (1.0 + t), d, t


@lanewise
def standard_gamma(shape: Real, key: Word, other_key: Word) -> Real:
    """For shape >= 1, from two words."""
    candidate, d, t = _cubed_normal(shape, key)
    # The log of the chance to accept is at least -3/4 d t^4 / min(1, 1 + t), and little more.
    room = (1.0 - to_uniform(other_key)) * where(t < 0.0, 1.0 + t, 1.0)
    is_doubtful = room <= 0.75 * d * (t * t) * (t * t)
    return redo(is_doubtful, candidate, gamma_by_rejection, shape, key, other_key)


def gamma_by_rejection(shape: Real, key: Word, other_key: Word) -> Real:
    """The whole method, for one lane."""
    uniform = to_uniform(other_key)
    for trial in range(_MOST_TRIES):
        candidate, d, t = _cubed_normal(shape, key)
        if t > -1.0 and log(uniform) < 4.5 * d * t * t - deviance(d, candidate):
            break
        key, uniform = keyed_word(other_key, 2 * trial + 1), keyed_uniform(other_key, 2 * trial + 2)
    return candidate


def _invert(wanted: Mask, first: Real, a: Real, b: Real, key: Word) -> Real:
    """Invert the law with P(0) = first and P(k) = P(k - 1) (a / k + b)."""
    # The probabilities' rounded total can fall short of 1 by about 1e-14.
    left = where(wanted, to_uniform(key) * (1.0 - 2.0**-44), -1.0)
    probability, count = first, 0.0 * left
    k = 0.0
    while k < _MOST_STEPS and any_lane(left > 0.0):
        for _ in range(4):
            k += 1.0
            left = left - probability
            count = count + where(left > 0.0, 1.0, 0.0)
            probability = probability * multiply_add(a, 1.0 / k, b)
    return count


def _reject(
    wanted: Mask,
    hat: tuple[Real, Real, Real, Real, Real],
    largest: Real,
    log_target: Callable[..., Real],
    parameters: tuple[Real, ...],
    key: Word,
) -> Real:
    """Hoermann's transformed rejection with a squeeze (PTRS and BTRS, 1993)."""
    a, b, centre, squeeze, scale = hat
    result = where(wanted, -1.0, 0.0)
    for trial in range(_MOST_TRIES):
        u = keyed_uniform(key, 2 * trial + 1) - 0.5
        v = keyed_uniform(key, 2 * trial + 2)
        margin = 0.5 - abs(u)
        k = floor(multiply_add(2.0 * a / margin + b, u, centre))
        candidate = (result < 0.0) & (k >= 0.0) & (k <= largest)
        result = where(candidate & (margin >= 0.07) & (v <= squeeze), k, result)
        doubtful = candidate & (result < 0.0)
        if any_lane(doubtful):
            # Other lanes get a value that takes no slow path.
            target = log_target(where(doubtful, k, floor(centre)), *parameters)
            accepted = log(v * scale / (a / (margin * margin) + b)) <= target
            result = where(doubtful & accepted, k, result)
        if not any_lane(result < 0.0):
            break
    return result


@lanewise
def poisson(mean: Real, key: Word) -> Real:
    large = mean >= _INVERSION_BELOW
    count = _invert(mean < _INVERSION_BELOW, exp(-where(large, 0.0, mean)), mean, 0.0, key)
    if any_lane(large):
        mean = where(large, mean, _INVERSION_BELOW)
        b = 0.931 + 2.53 * sqrt(mean)
        squeeze, scale = 0.9277 - 3.6224 / (b - 2.0), 1.1239 + 1.1328 / (b - 3.4)
        hat = -0.059 + 0.02483 * b, b, mean + 0.43, squeeze, scale
        return where(large, _reject(large, hat, 2.0**52, log_poisson, (mean,), key), count)
    return count


def _log_binomial_ratio(k: Real, n: Real, mean: Real, at_mode: Real) -> Real:
    return log_poisson(k, mean) + log_poisson(n - k, n - mean) - at_mode


def binomial(n: Real, p: Real, key: Word) -> Real:
    # Kept out of the lanewise part, work on a p that all particles share is done only once.
    flipped = p > 0.5
    p = where(flipped, 1.0 - p, p)
    none = exp(where(n * p < _INVERSION_BELOW, n * log1p(-p), 0.0))
    count = rare_binomial(n, p, p / (1.0 - p), none, key)
    return where(flipped, n - count, count)


@lanewise
def rare_binomial(n: Real, p: Real, odds: Real, none: Real, key: Word) -> Real:
    """For p <= 1/2, given the odds of a success and the probability of none."""
    large = n * p >= _INVERSION_BELOW
    count = _invert(n * p < _INVERSION_BELOW, none, (n + 1.0) * odds, -odds, key)
    if any_lane(large):
        size, p = where(large, n, 1000.0), where(large, p, 0.5)
        return where(large, _large_binomial(large, size, p, key), count)
    return count


def _large_binomial(wanted: Mask, n: Real, p: Real, key: Word) -> Real:
    mean = n * p
    sd = sqrt(mean * (1.0 - p))
    b = 1.15 + 2.53 * sd
    hat = -0.0873 + 0.0248 * b + 0.01 * p, b, mean + 0.5, 0.92 - 4.2 / b, (2.83 + 5.1 / b) * sd
    at_mode = _log_binomial_ratio(floor(mean + p), n, mean, 0.0)
    return _reject(wanted, hat, n, _log_binomial_ratio, (n, mean, at_mode), key)
