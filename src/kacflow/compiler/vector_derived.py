"""More of libm on all lanes at once, built on `vector_math`. Only the compiler loads this.

They agree with libm to 4 ulp; `erfc` to 16, and `lgamma` to 2e-14 of its value or of 1. A lane
with an unusual argument is given to libm.
"""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from fractions import Fraction

from kacflow.compiler import vector_math
from kacflow.compiler.primitives import (
    Real,
    floor,
    fused_multiply_add,
    multiply_add,
    polynomial,
    redo,
    sqrt,
    where,
)
from kacflow.compiler.stirling import HALF_LOG_TWO_PI, stirling_error
from kacflow.compiler.vector_math import (
    HALF_PI,
    economised,
    exp_in_range,
    exp_of_product,
    fine_log,
    is_normal,
    with_sign_of,
)

_DIGITS = 60
_ERFC_SCALE, _ERFC_TERMS = 4, 22
_ERFC_FROM, _ERFC_TO = 0.5, 26.0  # beyond which it is subnormal


def _in_two(value: Decimal) -> tuple[float, float]:
    return float(value), float(value - Decimal(float(value)))


def _scaled_erfc(x: Decimal) -> Decimal:
    """exp(x^2) erfc(x) sqrt(pi) for x >= 1/2, by Laplace's continued fraction."""
    tail = x
    for k in range(int(20 + 400 / x**2), 0, -1):
        tail = x + k / (2 * tail)
    return 1 / tail


def _erfc_polynomial(root_pi: Decimal) -> tuple[float, ...]:
    """(x + 4) exp(x^2) erfc(x) in t = (x - 4) / (x + 4), through Chebyshev's points."""
    low, high = ((x - _ERFC_SCALE) / (x + _ERFC_SCALE) for x in (_ERFC_FROM, _ERFC_TO))
    angles = (math.pi * (k + 0.5) / _ERFC_TERMS for k in range(_ERFC_TERMS))
    points = [Decimal(low + (high - low) * (1 + math.cos(angle)) / 2) for angle in angles]
    places = (_ERFC_SCALE * (1 + t) / (1 - t) for t in points)
    terms = [(x + _ERFC_SCALE) * _scaled_erfc(x) / root_pi for x in places]
    # Newton's divided differences, and then his form multiplied out.
    for k in range(1, _ERFC_TERMS):
        for i in reversed(range(k, _ERFC_TERMS)):
            terms[i] = (terms[i] - terms[i - 1]) / (points[i] - points[i - k])
    for k in reversed(range(_ERFC_TERMS - 1)):
        for i in range(k, _ERFC_TERMS - 1):
            terms[i] -= points[k] * terms[i + 1]
    return tuple(map(float, terms))


with localcontext(prec=_DIGITS):
    _ROOT_PI = (2 * Decimal(HALF_PI.numerator) / HALF_PI.denominator).sqrt()
    _LN2 = _in_two(Decimal(2).ln())
    _PER_LN2, _PER_LN10 = (_in_two(1 / Decimal(base).ln()) for base in (2, 10))
    _ERFC = _erfc_polynomial(_ROOT_PI)
    _SLOPE = Fraction(2 / _ROOT_PI)
# erf(x) / x, in x^2
_ERF = economised(
    [_SLOPE * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(16)], 0, 0.2501, 10
)


def _rescaled_log(x: Real, factor: tuple[float, float]) -> Real:
    """With a single rounding, so that the logarithm of a power of the base is exact."""
    high, low = fine_log(x)
    return fused_multiply_add(high, factor[0], multiply_add(high, factor[1], low * factor[0]))


def log2(x: Real) -> Real:
    return redo(is_normal(x) ^ True, _rescaled_log(x, _PER_LN2), math.log2, x)


def log10(x: Real) -> Real:
    return redo(is_normal(x) ^ True, _rescaled_log(x, _PER_LN10), math.log10, x)


def exp2(x: Real) -> Real:
    return redo((abs(x) <= 1000.0) ^ True, exp_of_product(x, _LN2[0], _LN2[1]), math.pow, 2.0, x)


def sinh(x: Real) -> Real:
    grown = vector_math.expm1(abs(x))
    size = 0.5 * (grown + grown / (grown + 1.0))
    return redo((abs(x) <= 700.0) ^ True, with_sign_of(size, x), math.sinh, x)


def cosh(x: Real) -> Real:
    grown = exp_in_range(abs(x))
    return redo((abs(x) <= 700.0) ^ True, 0.5 * grown + 0.5 / grown, math.cosh, x)


def tan(x: Real) -> Real:
    return vector_math.sin(x) / vector_math.cos(x)


def _other_leg(x: Real) -> Real:
    return sqrt(fused_multiply_add(-x, x, 1.0))


def asin(x: Real) -> Real:
    return vector_math.atan2(x, _other_leg(x))


def acos(x: Real) -> Real:
    return vector_math.atan2(_other_leg(x), x)


def hypot(x: Real, y: Real) -> Real:
    square = multiply_add(x, x, y * y)
    usual = ((square >= 1e-290) & (square < math.inf)) | ((x == 0.0) & (y == 0.0))
    return redo(usual ^ True, sqrt(square), math.hypot, x, y)


def fmod(x: Real, y: Real) -> Real:
    times = floor(abs(x / y))
    rest = fused_multiply_add(-times, abs(y), abs(x))  # exact, if `times` was not rounded up
    usual = (times < 2.0**52) & (rest >= 0.0) & (rest < abs(y))
    return redo(usual ^ True, with_sign_of(rest, x), _remainder, x, y)


def _remainder(x: float, y: float) -> float:
    return math.copysign(abs(x) % abs(y), x)


def _erf_near_zero(x: Real) -> Real:
    return x * polynomial(x * x, _ERF)


def _tail(size: Real) -> Real:
    """erfc, from 1/2 on."""
    inverse = 1.0 / (size + _ERFC_SCALE)
    scaled = polynomial((size - _ERFC_SCALE) * inverse, _ERFC) * inverse
    return scaled * exp_of_product(-size, size, 0.0)


def erf(x: Real) -> Real:
    size = where(abs(x) > 6.0, 6.0, abs(x))
    return where(size >= _ERFC_FROM, with_sign_of(1.0 - _tail(size), x), _erf_near_zero(x))


def erfc(x: Real) -> Real:
    size = where(abs(x) > _ERFC_TO, _ERFC_TO, abs(x))
    tail = _tail(size)
    value = where(size >= _ERFC_FROM, where(x > 0.0, tail, 2.0 - tail), 1.0 - _erf_near_zero(x))
    return redo(x > _ERFC_TO, value, math.erfc, x)


def lgamma(x: Real) -> Real:
    value = multiply_add(x - 0.5, vector_math.log(x), HALF_LOG_TWO_PI - x) + stirling_error(x)
    value = where((x == 1.0) | (x == 2.0), 0.0, value)
    return redo(((x > 0.0) & (x < 1e300)) ^ True, value, math.lgamma, x)


_ELEMENTARY = "exp expm1 log log1p pow sin cos tanh atan atan2"
_DERIVED = log2, log10, exp2, sinh, cosh, tan, asin, acos, hypot, fmod, erf, erfc, lgamma
# By the C name of the function that each replaces.
REPLACEMENTS: dict[str, Callable[..., Real]] = {
    **{name: getattr(vector_math, name) for name in _ELEMENTARY.split()},
    **{function.__name__: function for function in _DERIVED},
}
