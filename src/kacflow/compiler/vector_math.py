"""Elementary functions on all lanes at once, which stand in for libm's in vector code.

libm's functions are opaque calls that handle one value. These agree with them to 2 ulp, and
exactly on NaN, infinities and zeros. Rare arguments take a branch that all lanes share.
"""

import math
from fractions import Fraction

from kacflow.compiler.memory import spread
from kacflow.compiler.primitives import (
    Mask,
    Real,
    Word,
    floor,
    from_bits,
    fused_multiply_add,
    multiply_add,
    polynomial,
    rarely,
    redo,
    shift_left,
    shift_right,
    signed,
    to_bits,
    where,
    wrapping_add,
)

SIGN = signed(1 << 63)
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUND = 1.5 * 2.0**52
_ROUND_BITS = to_bits(_ROUND)
_SMALLEST_NORMAL = 2.0**-1022

_LN2 = sum(Fraction(2, (2 * k + 1) * 3 ** (2 * k + 1)) for k in range(40))
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32  # short, so that its small multiples are exact
_LN2_LOW = float(_LN2 - Fraction(_LN2_HIGH))
_LN2_NEAREST, _INVERSE_LN2 = float(_LN2), float(1 / _LN2)


def _arctan(x: Fraction) -> Fraction:
    return sum(((-1) ** k * x ** (2 * k + 1) / (2 * k + 1) for k in range(45)), Fraction())


HALF_PI = 8 * _arctan(Fraction(1, 5)) - 2 * _arctan(Fraction(1, 239))  # Machin's formula
_HALF_PI_HIGH = float(HALF_PI)
_HALF_PI_MIDDLE = float(HALF_PI - Fraction(_HALF_PI_HIGH))
_HALF_PI_LOW = float(HALF_PI - Fraction(_HALF_PI_HIGH) - Fraction(_HALF_PI_MIDDLE))


def economised(series: list[Fraction], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Shorten a power series on [low, high] by removing Chebyshev polynomials from its end."""
    # Short binary fractions keep the exact arithmetic quick.
    scale = Fraction(round(2**11 / (high - low)), 2**10)
    shift = Fraction(round(-(2**10) * (high + low) / (high - low)), 2**10)
    chebyshev, zero = [[Fraction(1)], [shift, scale]], Fraction(0)
    while len(chebyshev) < len(series):
        last, before = chebyshev[-1], chebyshev[-2]
        columns = zip([*last, zero], [zero, *last], [*before, zero, zero], strict=True)
        chebyshev.append([2 * (shift * a + scale * b) - c for a, b, c in columns])
    while len(series) > terms:
        top = chebyshev[len(series) - 1]
        series = [s - series[-1] / top[-1] * t for s, t in zip(series[:-1], top, strict=False)]
    return tuple(map(float, series))


def _tanh_series(n_terms: int) -> list[Fraction]:
    """Of x, x^3, ..., from tanh' = 1 - tanh^2."""
    terms = [Fraction(1)]
    for k in range(1, n_terms):
        terms.append(
            -sum(a * b for a, b in zip(terms, terms[::-1], strict=True)) / Fraction(2 * k + 1)
        )
    return terms


def _inverse_factorials(start: int, step: int, sign: int) -> list[Fraction]:
    return [Fraction(sign**k, math.factorial(start + step * k)) for k in range(14)]


# (exp(r) - 1 - r) / r^2
_EXP = economised(_inverse_factorials(2, 1, 1), -0.3467, 0.3467, 10)
_EXPM1 = economised(_inverse_factorials(2, 1, 1), -0.3467, 0.3467, 11)
# (exp(r) - 1) / r
_ROUGH_EXP = economised(_inverse_factorials(1, 1, 1), -0.3467, 0.3467, 8)
# (2 atanh(s) - 2 s) / s^3, in s^2
_LOG = economised([Fraction(2, 2 * k + 3) for k in range(13)], 0, 0.02944, 7)
# (r - sin(r)) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4, in r^2
_SIN = economised(_inverse_factorials(3, 2, -1)[:9], 0, 0.6169, 6)
_COS = economised(_inverse_factorials(4, 2, -1)[:9], 0, 0.6169, 6)
_FINE_LOG = economised([Fraction(2, 2 * k + 3) for k in range(13)], 0, 0.02944, 8)
# (t - atan(t)) / t^3 and (x - tanh(x)) / x^3, in their squares
_ATAN = economised([Fraction((-1) ** k, 2 * k + 3) for k in range(29)], 0, 0.2501, 13)
_TANH = economised([-term for term in _tanh_series(22)[1:]], 0, 0.3601, 12)


def to_whole(x: Real) -> Word:
    """The integer nearest to x, for |x| < 2^51. AVX2 has no instruction for it."""
    return wrapping_add(to_bits(x + _ROUND), -_ROUND_BITS)


def to_real(whole: Word) -> Real:
    """An integer below 2^51 in size, as a float."""
    return from_bits(wrapping_add(whole, _ROUND_BITS)) - _ROUND


def _split_by_ln2(x: Real) -> tuple[Real, Real]:
    """k + _ROUND and r, such that x = k ln 2 + r with |r| <= ln 2 / 2."""
    rounded = multiply_add(x, _INVERSE_LN2, _ROUND)
    k = rounded - _ROUND
    return rounded, multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, x))


def _times_power_of_two(x: Real, rounded: Real) -> Real:
    return from_bits(wrapping_add(to_bits(x), shift_left(to_bits(rounded), 52)))


def _exp_near_zero(r: Real) -> Real:
    return multiply_add(r, multiply_add(r, polynomial(r, _EXP), 1.0), 1.0)


def exp_in_range(x: Real) -> Real:
    """exp(x) for |x| <= 708, where it is a normal number."""
    rounded, r = _split_by_ln2(x)
    return _times_power_of_two(_exp_near_zero(r), rounded)


def rough_exp(x: Real) -> Real:
    """exp(x) to 1e-12 for |x| <= 708, which is all that a particle's weight needs."""
    rounded = multiply_add(x, _INVERSE_LN2, _ROUND)
    r = multiply_add(rounded - _ROUND, -_LN2_NEAREST, x)
    return _times_power_of_two(multiply_add(r, polynomial(r, _ROUGH_EXP), 1.0), rounded)


def exp(x: Real) -> Real:
    if rarely((abs(x) <= 708.0) ^ True):
        return _exp_anywhere(x)
    return exp_in_range(x)


def _exp_anywhere(x: Real) -> Real:
    rounded, r = _split_by_ln2(where(x > 710.0, 710.0, where(x < -746.0, -746.0, x)))
    # Scaling in two steps overflows, and rounds into the subnormals, as libm does.
    shift = where(x > 0.0, 64.0, -64.0)
    near = _times_power_of_two(_exp_near_zero(r), rounded - shift)
    return where(x != x, x, near * where(x > 0.0, 2.0**64, 2.0**-64))


def expm1(x: Real) -> Real:
    rounded, r = _split_by_ln2(where(x < -50.0, -50.0, x))
    power = _times_power_of_two(1.0, rounded)
    result = multiply_add(power * r * r, polynomial(r, _EXPM1), multiply_add(power, r, power - 1.0))
    if rarely(((x <= 708.0) ^ True) | (x == 0.0)):
        return where(x == 0.0, x, where(x <= 708.0, result, _exp_anywhere(x)))
    return result


_ROOT_HALF_BITS = to_bits(math.sqrt(0.5))
_ONE_BITS = to_bits(1.0)
_MANTISSA = 2**52 - 1


def _split_by_two(x: Real) -> tuple[Real, Real]:
    """k and f, such that a positive normal x = 2^k (1 + f) with 1 + f in [sqrt 1/2, sqrt 2)."""
    bits = wrapping_add(to_bits(x), _ONE_BITS - _ROOT_HALF_BITS)
    k = from_bits(shift_right(bits, 52) | _ROUND_BITS) - (_ROUND + 1023.0)
    return k, from_bits(wrapping_add(bits & _MANTISSA, _ROOT_HALF_BITS)) - 1.0


def _log_of_parts(k: Real, f: Real, correction: Real) -> Real:
    # With s = f / (2 + f), log(1 + f) = 2 atanh(s) and 2 s = f - s f: f itself stays exact.
    s = f / (2.0 + f)
    z = s * s
    small = multiply_add(s, multiply_add(z, polynomial(z, _LOG), -f), correction)
    return multiply_add(k, _LN2_HIGH, f + small)


def log_in_range(x: Real) -> Real:
    """log(x) for a positive, finite, normal x."""
    k, f = _split_by_two(x)
    return _log_of_parts(k, f, k * _LN2_LOW)


def log(x: Real) -> Real:
    if rarely(is_normal(x) ^ True):
        tiny = x < _SMALLEST_NORMAL
        k, f = _split_by_two(where(tiny, x * 2.0**64, x))
        k = where(tiny, k - 64.0, k)
        return _with_edges_of_log(x, _log_of_parts(k, f, k * _LN2_LOW))
    return log_in_range(x)


def _with_edges_of_log(x: Real, result: Real) -> Real:
    return where(x > 0.0, where(x < math.inf, result, x), where(x == 0.0, -math.inf, math.nan))


def log1p(x: Real) -> Real:
    total = 1.0 + x
    k, f = _split_by_two(total)
    lost = where(k == 0.0, 0.0, (x - (total - 1.0)) / total)  # by rounding 1 + x
    result = _log_of_parts(k, where(k == 0.0, x, f), multiply_add(k, _LN2_LOW, lost))
    if rarely(((total > 0.0) & (total < math.inf) & (x != 0.0)) ^ True):
        return where(x == 0.0, x, _with_edges_of_log(total, result))
    return result


def sin_in_range(r: Real) -> Real:
    """sin(r) for |r| <= pi / 4."""
    z = r * r
    return multiply_add(-r * z, polynomial(z, _SIN), r)


def cos_in_range(r: Real) -> Real:
    z = r * r
    return multiply_add(z, multiply_add(z, polynomial(z, _COS), -0.5), 1.0)


def _sine(x: Real, quarter_turns: int) -> Real:
    """sin(x + quarter_turns * pi / 2) for |x| <= 1e6."""
    rounded = multiply_add(x, 2 / math.pi, _ROUND)
    k = rounded - _ROUND
    r = fused_multiply_add(k, -_HALF_PI_HIGH, x)
    r = fused_multiply_add(k, -_HALF_PI_LOW, fused_multiply_add(k, -_HALF_PI_MIDDLE, r))
    quadrant = wrapping_add(to_bits(rounded), quarter_turns)
    value = where((quadrant & 1) == 0, sin_in_range(r), cos_in_range(r))
    return from_bits(to_bits(value) ^ (shift_left(quadrant, 62) & SIGN))


def sin(x: Real) -> Real:
    return redo((abs(x) > 1e6) | (x == 0.0), _sine(x, 0), math.sin, x)


def cos(x: Real) -> Real:
    return redo(abs(x) > 1e6, _sine(x, 1), math.cos, x)


def with_sign_of(size: Real, x: Real) -> Real:
    return from_bits(to_bits(size) | (to_bits(x) & SIGN))


def tanh(x: Real) -> Real:
    size = where(abs(x) > 20.0, 20.0, abs(x))
    z = size * size
    near_zero = multiply_add(-size * z, polynomial(z, _TANH), size)
    far = 1.0 - 2.0 / (exp_in_range(size + size) + 1.0)
    return with_sign_of(where(size >= 0.6, far, near_zero), x)


def atan2(y: Real, x: Real) -> Real:
    steep = abs(y) > abs(x)
    low, high = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    # Beyond a slope of 1/2 the angle is taken from the diagonal, and `low - high` is exact.
    turned = low + low > high
    t = where(turned, low - high, low) / where(turned, low + high, high)
    z = t * t
    eighths = where(turned, 1.0, where(steep, 2.0, 0.0))
    eighths = where(x < 0.0, 4.0 - eighths, eighths)
    t = where(steep ^ (x < 0.0), -t, t)
    small = multiply_add(-t * z, polynomial(z, _ATAN), eighths * (0.5 * _HALF_PI_MIDDLE))
    angle = with_sign_of(multiply_add(eighths, 0.5 * _HALF_PI_HIGH, t + small), y)
    return redo(((high > 0.0) & (low + high < 1e300)) ^ True, angle, math.atan2, y, x)


def atan(x: Real) -> Real:
    return atan2(x, spread(1.0))


def fine_log(x: Real) -> tuple[Real, Real]:
    """The logarithm of a positive, finite, normal x, as the sum of two floats."""
    k, f = _split_by_two(x)
    d = 2.0 + f
    s = f / d
    s_low = (fused_multiply_add(-s, d, f) - s * (f - (d - 2.0))) / d
    z, whole = s * s, k * _LN2_HIGH
    high = whole + 2.0 * s
    low = ((whole - high) + 2.0 * s) + multiply_add(k, _LN2_LOW, 2.0 * s_low * (1.0 + z))
    low = multiply_add(s * z, polynomial(z, _FINE_LOG), low)
    total = high + low
    return total, low - (total - high)


def exp_of_product(y: Real, high: Real, low: Real) -> Real:
    """exp(y (high + low)), where that is a normal number."""
    product = y * high
    rest = multiply_add(y, low, fused_multiply_add(y, high, -product))
    rounded, r = _split_by_ln2(product)
    return _times_power_of_two(_exp_near_zero(r + rest), rounded)


def is_normal(x: Real) -> Mask:
    # With the exact limits, LLVM would test the bits, which takes longer.
    return (x >= 1e-307) & (x <= 1e308)


def pow(x: Real, y: Real) -> Real:
    high, low = fine_log(x)
    usual = is_normal(x) & (abs(y) <= 32.0) & (abs(y * high) <= 700.0)
    # Whole powers of whole numbers must come out exact.
    usual = usual & ((floor(x) != x) | (floor(y) != y))
    return redo(usual ^ True, exp_of_product(y, high, low), math.pow, x, y)
