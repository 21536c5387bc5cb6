"""Stirling's series, which the count laws and the vector `lgamma` share."""

import math

from kacflow.compiler.primitives import Real, any_lane, log, polynomial, where

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SERIES_FROM = 10


def stirling_error(x: Real) -> Real:
    """log Gamma(x) less Stirling's (x - 1/2) log x - x + log(2 pi) / 2, for x > 0."""
    small = x < _SERIES_FROM
    z = where(small, x + _SERIES_FROM, x)
    inverse = 1.0 / z
    error = inverse * polynomial(inverse * inverse, _STIRLING)
    if any_lane(small):
        rising = x + 1.0
        for k in range(2, _SERIES_FROM):
            rising = rising * (x + k)
        shift = (z - 0.5) * log(z) - _SERIES_FROM - log(rising) - (x + 0.5) * log(x)
        return where(small, error + shift, error)
    return error
