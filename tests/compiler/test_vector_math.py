import math
from math import exp

import numpy as np
import pytest

from kacflow.compiler.memory import Floats, address_of, offset
from kacflow.compiler.native import compile_functions
from kacflow.compiler.primitives import LANES, each_lane

TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max
EDGES = [0.0, 5e-324, 1e-310, TINY, 1e-17, 1.0, 708.0, 709.78, 709.79, 745.1, 745.2, 1e6, HUGE]
# Each spelling's function in `math` and in NumPy, and the ulps allowed.
FUNCTIONS = [
    *[("exp", "exp", 2)] * 3,
    *[(name, name, 2) for name in ("expm1", "log", "log1p", "sin", "cos") for _ in range(2)],
    *[(name, name, 2) for name in ("tanh", "log2", "log10", "exp2", "cosh")],
    *[(name, name, 4) for name in ("sinh", "tan", "erf")],
    *[("atan", "arctan", 2), ("asin", "arcsin", 4), ("acos", "arccos", 4), ("erfc", "", 16)],
    *[("atan2", "arctan2", 2), ("pow", "power", 2), ("hypot", "hypot", 2), ("fmod", "fmod", 0)],
    ("lgamma", "", None),
]
N_RESULTS = len(FUNCTIONS)
OF_TWO = "atan2", "pow", "hypot", "fmod"


def spellings(x, y):
    return (
        *(math.exp(x), np.exp(x), exp(x), math.expm1(x), np.expm1(x), math.log(x), np.log(x)),
        *(math.log1p(x), np.log1p(x), math.sin(x), np.sin(x), math.cos(x), np.cos(x)),
        *(np.tanh(x), math.log2(x), np.log10(x), 2.0**x, math.cosh(x)),
        *(math.sinh(x), np.tan(x), math.erf(x)),
        *(math.atan(x), np.arcsin(x), math.acos(x), math.erfc(x)),
        *(math.atan2(x, y), x**y, math.hypot(x, y), np.fmod(x, y)),
        math.lgamma(x),
    )


def visit(lane, x, y, results):
    for i, value in enumerate(np.array(spellings(x[lane], y[lane]))):
        results[i * LANES + lane] = value


def evaluate(x: Floats, y: Floats, results: Floats, size: int) -> int:
    for start in range(0, size, LANES):
        each_lane(visit, offset(x, start), offset(y, start), offset(results, start * N_RESULTS))
    return 0


def from_libm(name, numpy_name, *arguments):
    def one(*values):
        try:
            return getattr(math, name)(*values)
        except (OverflowError, ValueError):  # an infinity or NaN
            with np.errstate(all="ignore"):
                return getattr(np, numpy_name)(*values) if numpy_name else math.inf

    return np.array(list(map(one, *(a.tolist() for a in arguments))))


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(1), 3_000
    edges = np.array([*EDGES, 2.0, 0.5, 26.0, math.inf, math.nan])
    any_bits = rng.integers(0, 2**63 - 2**52, n).view(float)
    near_one = 1 + rng.normal(size=n) * 10 ** rng.uniform(-16, 0, n)
    near_zeros_of_sine = rng.integers(1, 600_000, n) * (math.pi / 2)
    whole = [rng.integers(0, 30, n // 10), 10.0 ** np.arange(23), 2.0 ** np.arange(-60, 60)]
    ranges = [rng.uniform(0, top, n) for top in (1, 4, 50, 750, 1e6)]
    x = np.concatenate([edges, any_bits, near_one, near_zeros_of_sine, *whole, *ranges])
    x, edges = np.concatenate([x, -x]), np.concatenate([edges, -edges])
    # Rare arguments change the path of the lanes beside them, so each comes in both companies.
    y = np.concatenate([np.roll(x, 1), rng.permutation(x), np.tile(edges, len(edges))])
    x = np.concatenate([x, rng.permutation(x), np.repeat(edges, len(edges))])
    x, y = (np.resize(values, (len(x) // LANES + 1) * LANES) for values in (x, y))
    library, results = compile_functions(evaluate), np.empty((len(x), N_RESULTS))
    assert library.obstacles == []
    library["evaluate"](address_of(x), address_of(y), address_of(results), len(x))
    return x, y, results.reshape(-1, N_RESULTS, LANES).transpose(0, 2, 1).reshape(len(x), -1)


@pytest.mark.parametrize("column", range(N_RESULTS), ids=[name for name, _, _ in FUNCTIONS])
def test_lanes_agree_with_libm(table, column):
    (x, y, results), (name, numpy_name, most_ulps) = table, FUNCTIONS[column]
    found, exact = results[:, column], from_libm(name, numpy_name, *(x, y)[: 1 + (name in OF_TWO)])
    special = ~np.isfinite(exact) | (exact == 0)
    np.testing.assert_array_equal(found[special], exact[special])
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))
    if most_ulps is None:
        np.testing.assert_allclose(found, exact, rtol=2e-14, atol=2e-14)
        return
    ulps = np.abs(found[~special].view(np.int64) - exact[~special].view(np.int64))
    assert ulps.max() <= most_ulps, x[~special][ulps.argmax()]


def test_logarithms_of_powers_of_the_base_are_exact(table):
    x, _, results = table
    for name, base, powers in ("log10", 10.0, range(23)), ("log2", 2.0, range(-60, 60)):
        found = results[:, FUNCTIONS.index((name, name, 2))]
        assert [found[x == base**power][0] for power in powers] == list(powers)
