"""Every option takes the same numbers, and refuses the same impostors."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import kacflow as kac
from kacflow import arguments

CHECKS = [
    arguments.check_count,
    arguments.check_finite,
    arguments.check_positive,
    arguments.check_share,
    partial(arguments.check_choice, choices={"a": 1}),
]


@pytest.mark.parametrize("check", CHECKS[:4])
def test_any_kind_of_real_number_will_do(check):
    for one in 1, 1.0, np.float32(1), np.int8(1), Fraction(1):
        assert check("x", one) == 1


@pytest.mark.parametrize("check", CHECKS)
def test_nothing_else_will(check):
    others = True, np.True_, "1", None, [1], np.ones(2), np.complex128(1), np.timedelta64(1, "h")
    for value in *others, np.nan, np.inf:
        with pytest.raises(kac.InputError, match="x must be"):
            check("x", value)
