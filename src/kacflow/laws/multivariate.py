"""Laws of arrays whose components depend on each other."""

import math
from typing import Any, ClassVar

import numpy as np

from kacflow.compiler.primitives import Real, log, multiply_add, require, where
from kacflow.compiler.stirling import HALF_LOG_TWO_PI
from kacflow.compiler.structure import factor_of
from kacflow.laws.discrete import Binomial, is_count, require_probabilities, require_trials
from kacflow.laws.law import Law, to_vector
from kacflow.laws.special import log_poisson
from kacflow.laws.streams import Stream
from kacflow.laws.ziggurat import standard_normal

_ON_SUPPORT = 1e-9  # relative distance from a singular law's support that is rounding error


def _checked_factor(covariance: Any) -> Any:
    factor = factor_of(covariance)
    require(factor[0, 0] >= 0, "covariance must be symmetric and positive semidefinite")
    return factor


class MultivariateNormal(Law):
    """The normal law with this mean vector and covariance matrix, which may be singular.

    The density is then that of the components that the earlier ones do not determine.
    """

    mean: Any
    covariance: Any
    is_scalar: ClassVar[bool] = False

    def width(self) -> int:
        return len(self.mean)

    def check(self) -> None:
        shape, n = to_vector(self.covariance).shape, len(self.mean)
        require(shape == (n, n), "covariance must have a row and a column for each mean")

    def check_in_python(self) -> None:
        require(self.mean.ndim == 1, "mean must be a 1-D array")
        self.check()
        _checked_factor(self.covariance)

    def draw(self, rng: Stream) -> Any:
        mean, factor = to_vector(self.mean), _checked_factor(to_vector(self.covariance))
        n = len(mean)
        noise, values = np.empty(n), np.empty(n)
        for i in range(n):
            noise[i] = standard_normal(rng.word())
        for i in range(n):
            total = mean[i] * 1.0
            for j in range(i + 1):
                total = multiply_add(factor[i, j], noise[j], total)
            values[i] = total
        return values

    def score(self, y: Any) -> Any:
        mean, covariance = to_vector(self.mean), to_vector(self.covariance)
        n, n_missing = len(mean), 0
        for i in range(n):
            n_missing += math.isnan(y[i])
        if n_missing == 0:
            return _score_factored(mean, _checked_factor(covariance), y)
        # A component with no variance and no residual is as good as absent.
        observed = np.empty((n, n))
        for i in range(n):
            for j in range(n):
                observed[i, j] = where(math.isnan(y[i] + y[j]), 0.0, covariance[i, j])
        return _score_factored(mean, _checked_factor(observed), y)


def _score_factored(mean: Any, factor: Any, y: Any) -> Any:
    standard = np.empty(len(mean))
    total = 0.0
    for i in range(len(mean)):
        residual = where(math.isnan(y[i]), 0.0, y[i] - mean[i])
        for j in range(i):
            residual = multiply_add(-factor[i, j], standard[j], residual)
        free = factor[i, i] > 0
        standard[i] = z = residual * where(free, 1.0 / factor[i, i], 0.0)
        total += multiply_add(-0.5 * z, z, where(free, -log(factor[i, i]) - HALF_LOG_TWO_PI, 0.0))
        astray = abs(residual) > where(free, math.inf, _ON_SUPPORT) * (abs(y[i]) + abs(mean[i]))
        total = where(astray, -math.inf, total)
    return total


class Multinomial(Law):
    """How many of n trials fall in each category."""

    n: Real
    probabilities: Any
    is_scalar: ClassVar[bool] = False
    is_count: ClassVar[bool] = True

    def width(self) -> int:
        return len(self.probabilities)

    def check(self) -> None:
        require_trials(self.n)
        require_probabilities(to_vector(self.probabilities))

    def check_in_python(self) -> None:
        require(self.n.ndim == 0, "n must be one number")
        require(self.probabilities.ndim == 1, "probabilities must be a 1-D array")
        self.check()

    def draw(self, rng: Stream) -> Any:
        probabilities = to_vector(self.probabilities)
        size = len(probabilities)
        # Summed from the end, the last positive probability gets a share of exactly 1.
        shares, remaining = np.empty(size), 0.0
        for i in range(size - 1, -1, -1):
            remaining += probabilities[i]
            shares[i] = probabilities[i] / remaining if remaining > 0 else 0.0
        counts, left = np.empty(size, np.int64), int(self.n)
        for i in range(size - 1):
            counts[i] = Binomial(left, shares[i]).draw(rng)
            left -= counts[i]
        counts[size - 1] = left
        return counts

    def score(self, y: Any) -> Any:
        probabilities, n = to_vector(self.probabilities), self.n * 1.0
        # The categories that were not observed are pooled into one.
        total, unseen, unseen_probability = -log_poisson(n, n), n, 0.0
        for i in range(len(probabilities)):
            missing = math.isnan(y[i])
            term = where(is_count(y[i]), log_poisson(y[i], n * probabilities[i]), -math.inf)
            total += where(missing, 0.0, term)
            unseen -= where(missing, 0.0, y[i])
            unseen_probability += where(missing, probabilities[i], 0.0)
        return where(unseen >= 0, total + log_poisson(unseen, n * unseen_probability), -math.inf)
