import math
import tracemalloc
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statistics_checks import assert_mean_is

import kacflow as kac

LEVELS = np.array([0, 0.001, 0.07, 0.5, 0.9, 0.9999, 1])
ORDERS = {
    "shuffled": lambda x: x,
    "rising": np.sort,
    "falling and tiny": lambda x: -1e-300 * np.sort(x),
    "drifting": lambda x: x + np.linspace(0, 1e6, len(x)) ** 2,
    "tied": np.round,
    "constant": np.zeros_like,
    "periodic": lambda x: np.arange(len(x)) % 65536.0,
    "infinite": lambda x: np.where(np.abs(x) > 1, np.inf, 1) * x,
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("count", [1, 2, 65_536, 2_300_001])
def test_the_sketch_keeps_its_bound_in_any_order(order, count):
    values = ORDERS[order](np.random.default_rng(1).standard_normal(count))
    found = kac.streaming_quantiles(values, LEVELS)
    below, up_to = (
        [np.mean(side(values, x)) for x in found.estimate] for side in (np.less, np.less_equal)
    )
    assert np.max([below - LEVELS, LEVELS - up_to]) <= found.rank_error < 2e-4
    assert (found.estimate[0], found.estimate[-1]) == (values.min(), values.max())
    assert np.all((found.low <= found.estimate) & (found.estimate <= found.high))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.floats(), min_size=1, max_size=40), st.integers(0, 100))
def test_a_short_stream_is_exact(values, percent):
    known = sorted(x for x in [*values, 0.0] if not math.isnan(x))
    found = kac.streaming_quantiles(iter([*values, 0.0]), percent / 100)
    assert found.estimate == known[max(-(-percent * len(known) // 100), 1) - 1]
    assert (found.n_values, found.n_missing) == (len(known), len(values) + 1 - len(known))


@pytest.mark.parametrize(
    ("count", "level"), [(1, 0.5), (5, 0.5), (6, 0.5), (100, 0.9), (5000, 0.01)]
)
def test_each_end_of_an_exact_interval_is_the_nearest_that_is_safe(count, level):
    found = kac.streaming_quantiles(np.arange(1, count + 1), level)
    low, high = np.clip([found.low, found.high], 0, count + 1)
    law = stats.binom(count, level)  # of how many values lie below the quantile
    assert law.cdf(low - 1) <= 0.025 < law.cdf(low)
    assert law.sf(high - 1) <= 0.025 < law.sf(high - 2)


@pytest.mark.parametrize("method", ["sketch", "robbins-monro"])
def test_errors_are_those_of_the_sample_quantile_and_intervals_match_them(method):
    levels, count, rng = np.array([0.1, 0.5, 0.99]), 200_000, np.random.default_rng(1)
    exact, least = -np.log1p(-levels), np.sqrt(levels / (1 - levels) / count)
    runs = [
        kac.streaming_quantiles(rng.standard_exponential(count), levels, method=method)
        for _ in range(100)
    ]
    assert {run.method for run in runs} == {method}
    errors = np.array([(run.estimate - exact) / least for run in runs])
    assert_mean_is(errors, 0, 0.13)
    assert_mean_is(errors**2, 1, 0.2)
    widths = np.mean([(run.high - run.low) / least for run in runs], axis=0)
    np.testing.assert_allclose(widths, 2 * 1.96, rtol=0.05)


@pytest.mark.parametrize("method", ["sketch", "robbins-monro"])
def test_how_values_arrive_changes_nothing(method):
    values = np.random.default_rng(1).normal(size=800_000)
    values[::7] = np.nan
    stream = kac.QuantileStream([0.9, 0.2], method=method, n_threads=1)
    for value in values[:80_000].tolist():
        stream.update(value)
    stream.result()
    for part in np.array_split(values[80_000:], 13):
        stream.update(part)
    whole = kac.streaming_quantiles(values, [0.9, 0.2], method=method)
    assert stream.result().to_pandas().equals(whole.to_pandas())


def test_masked_values_are_missing():
    found = kac.streaming_quantiles(np.ma.masked_equal([1, -999, 3], -999), 0)
    assert (found.estimate, found.n_missing) == (1, 1)


def test_memory_does_not_follow_the_length():
    block = np.random.default_rng(1).normal(size=100_000)
    kac.streaming_quantiles(block, 0.5)
    tracemalloc.start()
    found = kac.streaming_quantiles((block for _ in range(100)), 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.n_values == 10**7
    assert peak < 20e6  # the values are 80 MB


def test_robbins_monro_owns_up_to_sorted_values():
    with pytest.warns(kac.ConvergenceWarning, match="sorted or drift"):
        found = kac.streaming_quantiles(np.arange(300_000), 0.5, method="robbins-monro")
    assert (found.low, found.high) == (-math.inf, math.inf)


@pytest.mark.parametrize(("chance", "median"), [(0, 0), (0.49, 0), (0.51, 1)])
def test_an_atom_is_found_exactly(chance, median):
    values = np.random.default_rng(1).random(200_000) < chance
    found = kac.streaming_quantiles(values, 0.5, method="robbins-monro")
    assert (found.estimate, found.low, found.high, found.method) == (
        median,
        median,
        median,
        "sketch",
    )


def test_simulated_draws():
    found = kac.streaming_quantiles(kac.Normal(2, 3), [0.5, 0.9], seed=1)
    assert (found.method, found.n_values) == ("robbins-monro", 10**6)
    exact = [NormalDist(2, 3).inv_cdf(level) for level in (0.5, 0.9)]
    assert np.all(np.abs(found.estimate - exact) < 1.3 * (found.high - found.low))  # five errors
    options = {"args": (4,), "n_draws": 2000, "seed": 1, "backend": "python"}
    plain = kac.streaming_quantiles(lambda top, rng: rng.uniform(0, top), 0.25, **options)
    assert plain.estimate == pytest.approx(1, abs=0.2)
    assert len(plain.plot().axes) == 1
    assert "0 values" in repr(kac.QuantileStream(0.25))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([1], {"level": 90}, "from 0 to 1, as 0.9 is for 90%, not 90"),
        ([1], {"level": math.nan}, "from 0 to 1"),
        ([1], {"level": []}, "from 0 to 1"),
        ([1], {"method": "exact"}, "method must be"),
        ([1], {"n_draws": 5}, "not for data"),
        ([], {}, "no values"),
        ([math.nan, None], {}, "only missing"),
        (["1.5"], {}, "must be numbers"),
        (np.zeros((3, 2)), {}, "one column"),
        ("data.csv", {}, "read_column"),
    ],
)
def test_bad_input(source, options, message):
    with pytest.raises(kac.InputError, match=message):
        kac.streaming_quantiles(source, **{"level": 0.5} | options)
