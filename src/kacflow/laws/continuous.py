"""Laws on the real line. A scale of 0 is a point mass, whose log-density is 0 at the point."""

import math
from typing import Any, ClassVar

from kacflow.compiler.primitives import (
    Real,
    exp,
    expm1,
    floor,
    log,
    log1p,
    log_of_scale,
    multiply_add,
    require,
    sqrt,
    where,
)
from kacflow.compiler.stirling import HALF_LOG_TWO_PI, stirling_error
from kacflow.compiler.vector_math import log_in_range
from kacflow.laws.law import Law
from kacflow.laws.samplers import standard_gamma
from kacflow.laws.special import log_binomial, log_poisson
from kacflow.laws.streams import Stream, circle_point, to_uniform, with_random_sign
from kacflow.laws.ziggurat import standard_normal

_TINY = 2.0**-1022  # a smaller scale has no finite reciprocal


def _standardised(residual: Real, scale: Real) -> Real:
    # The reciprocal is shared by all particles when the scale is.
    return residual * (1.0 / scale)


def _rescaled(log_standard: Real, residual: Real, scale: Real) -> Real:
    """The log-density of a location and scale family, from that of its standard member."""
    point = where(residual == 0.0, 0.0, residual * 0.0 - math.inf)
    return where(scale >= _TINY, log_standard - log_of_scale(scale), point)


def require_positive(value: Real, message: str) -> None:
    require((value > 0) & (value < math.inf), message)


class Normal(Law):
    """The normal law with this mean and standard deviation."""

    mean: Real = 0.0
    sd: Real = 1.0

    def check(self) -> None:
        require(self.sd >= 0, "sd must be at least 0")

    def draw(self, rng: Stream) -> Any:
        return multiply_add(self.sd, standard_normal(rng.word()), self.mean)

    def score(self, y: Real) -> Any:
        z = _standardised(y - self.mean, self.sd)
        return _rescaled(multiply_add(-0.5 * z, z, -HALF_LOG_TWO_PI), y - self.mean, self.sd)


class LogNormal(Law):
    """The law of exp(X), where X is normal with mean `log_mean` and deviation `log_sd`."""

    log_mean: Real = 0.0
    log_sd: Real = 1.0

    def check(self) -> None:
        require(self.log_sd >= 0, "log_sd must be at least 0")

    def draw(self, rng: Stream) -> Any:
        return exp(Normal(self.log_mean, self.log_sd).draw(rng))

    def score(self, y: Real) -> Any:
        return where(y > 0, Normal(self.log_mean, self.log_sd).score(log(y)) - log(y), -math.inf)


class StudentT(Law):
    """Student's t law with `df` degrees of freedom, shifted and scaled."""

    df: Real
    loc: Real = 0.0
    scale: Real = 1.0

    def check(self) -> None:
        require_positive(self.df, "df must be positive and finite")
        require(self.scale >= 0, "scale must be at least 0")

    def draw(self, rng: Stream) -> Any:
        # Bailey's polar method: one coordinate of a bivariate t, with no rejection.
        radius = sqrt(self.df * expm1(log_in_range(rng.next_uniform()) * (-2.0 / self.df)))
        return multiply_add(self.scale, circle_point(rng.word())[0] * radius, self.loc)

    def score(self, y: Real) -> Any:
        z, half = _standardised(y - self.loc, self.scale), 0.5 * self.df
        peak = half * log1p(0.5 / half) - 0.5 + stirling_error(half + 0.5) - stirling_error(half)
        standard = peak - HALF_LOG_TWO_PI - (half + 0.5) * log1p(z * z * (1.0 / self.df))
        return _rescaled(standard, y - self.loc, self.scale)


class Cauchy(Law):
    """The Cauchy law with median `loc` and half-width `scale`."""

    loc: Real = 0.0
    scale: Real = 1.0

    def check(self) -> None:
        require(self.scale >= 0, "scale must be at least 0")

    def draw(self, rng: Stream) -> Any:
        cosine, sine = circle_point(rng.word())
        return multiply_add(self.scale, sine / cosine, self.loc)

    def score(self, y: Real) -> Any:
        z = _standardised(y - self.loc, self.scale)
        return _rescaled(-math.log(math.pi) - log1p(z * z), y - self.loc, self.scale)


class Laplace(Law):
    """The law with density exp(-|y - loc| / scale) / (2 scale)."""

    loc: Real = 0.0
    scale: Real = 1.0

    def check(self) -> None:
        require(self.scale >= 0, "scale must be at least 0")

    def draw(self, rng: Stream) -> Any:
        word = rng.word()
        standard = with_random_sign(log_in_range(to_uniform(word)), word)
        return multiply_add(self.scale, standard, self.loc)

    def score(self, y: Real) -> Any:
        z = _standardised(y - self.loc, self.scale)
        return _rescaled(-math.log(2) - abs(z), y - self.loc, self.scale)


class Uniform(Law):
    """The uniform law between `low` and `high`."""

    low: Real = 0.0
    high: Real = 1.0

    def check(self) -> None:
        require(self.low <= self.high, "low must not exceed high")

    def draw(self, rng: Stream) -> Any:
        return multiply_add(self.high - self.low, rng.next_uniform(), self.low)

    def score(self, y: Real) -> Any:
        inside = (y >= self.low) & (y <= self.high)
        return _rescaled(where(inside, 0.0, -math.inf), y - self.low, self.high - self.low)


class Exponential(Law):
    """The exponential law with mean `scale`."""

    scale: Real = 1.0

    def check(self) -> None:
        require(self.scale >= 0, "scale must be at least 0")

    def draw(self, rng: Stream) -> Any:
        return -self.scale * log_in_range(rng.next_uniform())

    def score(self, y: Real) -> Any:
        return _rescaled(where(y >= 0, -_standardised(y, self.scale), -math.inf), y, self.scale)


def _gamma_factors(shape: Real, rng: Stream) -> tuple[Real, Real]:
    """G and L, such that G exp(L) is gamma with this shape. L is 0 unless shape < 1."""
    small = shape < 1
    factor = standard_gamma(where(small, shape + 1.0, shape), rng.word(), rng.word())
    return factor, log_in_range(rng.next_uniform()) * (1.0 / shape) if small else 0.0


def _at_zero(shape: Real, log_limit: Real) -> Real:
    """The log-density at 0 of a law like y^(shape - 1) there."""
    return where(shape == 1, log_limit, (1.0 - shape) * math.inf)


class Gamma(Law):
    """The gamma law with mean shape * scale."""

    shape: Real
    scale: Real = 1.0

    def check(self) -> None:
        require_positive(self.shape, "shape must be positive and finite")
        require(self.scale >= 0, "scale must be at least 0")

    def draw(self, rng: Stream) -> Any:
        factor, log_boost = _gamma_factors(self.shape, rng)
        return self.scale * factor * (exp(log_boost) if self.shape < 1 else 1.0)

    def score(self, y: Real) -> Any:
        inside = log_poisson(self.shape, y / self.scale) + log(self.shape) - log(y)
        edge = where(self.scale > 0, _at_zero(self.shape, -log(self.scale)), 0.0)
        return where(y > 0, inside, where(y == 0, edge, -math.inf))


class InverseGamma(Law):
    """The law of scale / G, where G is gamma with this shape and scale 1."""

    shape: Real
    scale: Real = 1.0

    def check(self) -> None:
        require_positive(self.shape, "shape must be positive and finite")
        require(self.scale > 0, "scale must be positive")

    def draw(self, rng: Stream) -> Any:
        return self.scale / Gamma(self.shape, 1.0).draw(rng)

    def score(self, y: Real) -> Any:
        inside = log_poisson(self.shape, self.scale / y) + log(self.shape) - log(y)
        return where(y > 0, inside, -math.inf)


class Beta(Law):
    """The beta law with mean a / (a + b)."""

    a: Real
    b: Real

    def check(self) -> None:
        require_positive(self.a, "a must be positive and finite")
        require_positive(self.b, "b must be positive and finite")

    def draw(self, rng: Stream) -> Any:
        # For tiny shapes both gamma draws would underflow; their ratio does not.
        first, first_boost = _gamma_factors(self.a, rng)
        second, second_boost = _gamma_factors(self.b, rng)
        return first / (first + second * exp(second_boost - first_boost))

    def score(self, y: Real) -> Any:
        a, b = self.a, self.b
        inside = log_binomial(a, b, y, 1.0 - y) + log(a * b / (a + b)) - log(y * (1.0 - y))
        edge = where(y == 0, _at_zero(a, log(b)), where(y == 1, _at_zero(b, log(a)), -math.inf))
        return where((y > 0) & (y < 1), inside, edge)


def wrap_angle(angle: Real) -> Real:
    """The same angle, between -pi and pi."""
    return multiply_add(floor(angle * (0.5 / math.pi) + 0.5), -2 * math.pi, angle)


class WrappedNormal(Law):
    """A normal angle in radians, wrapped to lie between -pi and pi."""

    mean: Real = 0.0
    sd: Real = 1.0
    is_angle: ClassVar[bool] = True

    def check(self) -> None:
        require(self.sd >= 0, "sd must be at least 0")

    def draw(self, rng: Stream) -> Any:
        return wrap_angle(Normal(self.mean, self.sd).draw(rng))

    def score(self, y: Real) -> Any:
        residual, variance = wrap_angle(y - self.mean), self.sd * self.sd
        # On its side of sd = 2, each series is exact to 1e-12.
        others = 0.0
        if self.sd < 2:
            for turn in -4 * math.pi, -2 * math.pi, 2 * math.pi, 4 * math.pi:
                exponent = -turn * (residual + 0.5 * turn) * (1.0 / variance)
                others += exp(where(exponent > -700.0, exponent, -700.0))
            return Normal(0.0, self.sd).score(residual) + log(1.0 + others)
        for k in range(1, 4):
            others += 2.0 * exp(-0.5 * k * k * variance) * math.cos(k * residual)
        return log(1.0 + others) - math.log(2 * math.pi)
