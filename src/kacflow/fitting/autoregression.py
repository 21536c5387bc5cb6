"""The closed-form estimates of an autoregression that is seen without noise."""

import math
from typing import Any, NamedTuple

import numpy as np

from kacflow.errors import InputError
from kacflow.filtering.kalman.adaptive import one_column


class AR1Estimate(NamedTuple):
    """`a` and `sigma` of X' = a X + sigma W, with large-sample errors `a_se` and `sigma_se`."""

    a: float
    sigma: float
    a_se: float
    sigma_se: float


def fit_ar1(signal: Any) -> AR1Estimate:
    """Maximum likelihood given the first value, from the pairs of rows in which neither is missing.

    The estimates are consistent, but low by about 2a / n and sigma^2 / n. They need X itself: on
    noisy observations they tend to the wrong values, so use `fit(kac.models.AR1, y)` for those.

    Examples
    --------
    >>> kac.fit_ar1([1, 2, 2, 4]).a
    1.5555555555555556
    """
    x = one_column(signal, "The signal").values[:, 0]
    before, after = x[:-1], x[1:]
    if math.isnan(x.sum()):
        paired = ~np.isnan(before + after)
        before, after = before[paired], after[paired]
    squares, count = float(before @ before), len(before)
    if count < 2 or not squares:
        raise InputError("The signal needs two pairs of successive values that are not all zero.")
    a = float(before @ after) / squares
    errors = before * -a
    errors += after
    sigma = math.sqrt(errors @ errors / count)
    return AR1Estimate(a, sigma, sigma / math.sqrt(squares), sigma / math.sqrt(2 * count))
