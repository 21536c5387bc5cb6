import math
from typing import NamedTuple

import numpy as np
import pytest
from known_models import Arrivals, Line
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.engine.driver import Settings
from kacflow.filtering.particle import prepare
from kacflow.filtering.smoothing import genealogy
from kacflow.filtering.smoothing.history import Forward

MODEL = Line(a=0.9, sigma=0.5)
SMOOTHED = [0.468966, 0.110345, 1.027586]


@pytest.fixture(scope="module")
def long_series():
    data = kac.simulate(MODEL, 1000, seed=2).observations
    data[300:310] = np.nan
    return data, kac.smooth(MODEL.exact(), data)


@pytest.mark.parametrize("method", ["backward", "genealogy", "fixed-lag"])
def test_three_rows_against_their_exact_values(method):
    runs = [
        kac.smooth(
            Line(),
            [1, -0.5, 2],
            method=method,
            n_particles=5000,
            seed=s,
            ess_threshold=0.8,
            quantiles=0.5,
        )
        for s in range(40)
    ]
    exact = kac.smooth(Line().exact(), [1, -0.5, 2])
    assert_mean_is([run.mean for run in runs], SMOOTHED, precision=0.004)
    assert_mean_is([run.quantiles[0.5] for run in runs], SMOOTHED, precision=0.005)
    assert_mean_is([run.sd for run in runs], exact.sd, precision=0.004)


@pytest.mark.parametrize(
    ("method", "n", "precision"),
    [("backward", 3000, 0.03), ("fixed-lag", 10_000, 0.05), ("genealogy", 60_000, 0.2)],
)
def test_a_thousand_rows_within_the_error_bars(long_series, method, n, precision):
    data, exact = long_series
    runs = [
        kac.smooth(MODEL, data, method=method, n_particles=n, seed=seed)
        for seed in range(2 if n > 10_000 else 4)
    ]
    errors, bars = np.array([(run.mean - exact.mean, run.mean_se) for run in runs]).transpose(
        1, 0, 2
    )
    assert np.median(bars) < precision
    assert 0.90 <= np.mean(np.abs(errors) <= 1.96 * bars) <= 0.99
    assert_within_error(
        runs[0].log_likelihood, runs[0].log_likelihood_se, exact.log_likelihood, precision=1
    )


def test_the_default_does_not_degenerate(long_series):
    data = long_series[0]
    run = kac.smooth(MODEL, data, n_particles=3000, seed=1)
    assert run.method == "backward"
    distinct = [len(np.unique(run.paths[:, row])) for row in range(1000)]
    assert np.mean(distinct[:100]) > 0.8 * np.mean(distinct[-100:]) > 3000 / 10
    np.testing.assert_allclose(run.paths.mean(axis=0), run.mean, atol=1e-9)
    with pytest.warns(kac.CollapseWarning, match="lines reach back to row 0"):
        lines = kac.smooth(MODEL, np.tile(data, 6), method="genealogy", n_particles=3000, seed=1)
    assert lines.mean_se[0] == math.inf


@pytest.mark.parametrize("method", ["backward", "genealogy"])
def test_paths_have_the_joint_law(method):
    paths = [
        kac.smooth(Line(), [1, -0.5, 2], method=method, n_particles=4000, seed=s).paths
        for s in range(30)
    ]
    covariance = np.linalg.inv([[2.25, -0.5, 0], [-0.5, 2.25, -0.5], [0, -0.5, 2]])
    assert_mean_is([np.cov(p.T) for p in paths], covariance, precision=0.007)


@pytest.mark.parametrize("n_rows", [7, 8, 9])
def test_a_fixed_lag_uses_just_that_many_rows(n_rows):
    data = np.array([1, -2, 2, 0, 2.5, -1, 1, 2, 0])[:n_rows]
    run = kac.smooth(MODEL, data, lag=2, n_particles=200_000, seed=1, ess_threshold=0.7)
    exact = [kac.smooth(MODEL.exact(), data[: t + 3]).mean[t] for t in range(n_rows)]
    assert_within_error(run.mean, run.mean_se, exact, precision=0.02)
    with pytest.raises(kac.InputError, match="draws no paths"):
        _ = run.paths


def test_the_pruned_tree_is_small_and_holds_the_true_lines(long_series, monkeypatch):
    problem, program = prepare(MODEL, long_series[0], {})

    def forward():
        engine = program.new_engine(500, Settings(ess_threshold=1, keeps_history=True), 1)
        return Forward(problem, program, engine, False)

    tree = genealogy.Tree()
    for stretch in forward().stretches(13):
        tree.extend(stretch)
    assert tree.n_nodes < 1000 + 6 * 500 * math.log(500)
    (whole,) = forward().stretches(1000)
    line, paths = np.arange(500), tree.paths(np.arange(500))
    for row in range(999, -1, -1):
        assert np.array_equal(paths[row], whole.values[row][:, line])
        line = whole.parents[row][line] if whole.selected[row] else line


class Plane(kac.LinearGaussian):
    def initial_moments(self):
        return np.zeros(3), np.eye(3)

    def transition_matrices(self):
        return np.array([[0.8, 0.3, 0], [0, 0.7, 0.2], [0.1, 0, 0.5]]), np.eye(3) + 0.4

    def observation_matrices(self):
        return np.array([[1.0, 0, 0], [0, 1, 1]]), 2 * np.eye(2)


def test_backward_sampling_of_a_vector_state_with_a_repeated_stamp():
    data, times = [[1, 0], [2, np.nan], [1.5, 1], [0, -2], [1, 1]], [0, 1, 1, 2, 3]
    exact = kac.smooth(Plane(), data, times=times)
    run = kac.smooth(Plane(), data, times=times, method="backward", n_particles=30_000, seed=1)
    assert (exact.method, run.paths.shape) == ("kalman", (30_000, 5, 3))
    assert_within_error(run.mean, run.mean_se, exact.mean, precision=0.03)


def test_threads_and_backends_change_nothing():
    options = {"n_particles": 1100, "seed": 1}
    one, two = (kac.smooth(Line(), [1, 0, 2], n_threads=n, **options) for n in (1, 2))
    np.testing.assert_array_equal(one.paths, two.paths)
    np.testing.assert_allclose(
        kac.smooth(Line(), [1, 0, 2], backend="python", **options).paths, one.paths
    )


def test_a_model_with_no_density_gets_a_method_that_needs_none():
    reports = np.random.default_rng(0).poisson(4, 400)
    options = {"covariates": np.full(400, 8), "t0": -1, "n_particles": 10_000, "seed": 1}
    run = kac.smooth(Arrivals(), reports, **options)
    assert run.method == "fixed-lag"
    assert "because `transition` returns a value and not a law" in repr(run)
    errors = (run["cases"].mean - (reports + 4)) / run["cases"].mean_se
    assert 0.88 <= np.mean(np.abs(errors) < 1.96) <= 0.995
    with pytest.raises(kac.ModelError, match="Backward sampling cannot be used"):
        kac.smooth(Arrivals(), reports, method="backward", **options)


class Terms(NamedTuple):
    level: float
    product: float


class Summed(Line):
    def additive(self, x_prev, x, y):
        return Terms(x, x_prev * x)


def exact_sums(data):
    """By conditioning the joint normal law."""
    n = len(data)
    steps = np.eye(n) - 0.5 * np.eye(n, k=-1)
    covariance = np.linalg.inv(steps.T @ steps + np.eye(n))
    mean = covariance @ data
    return [mean[1:].sum(), (np.diag(covariance, 1) + mean[1:] * mean[:-1]).sum()]


def test_additive_sums_in_one_forward_pass():
    data = kac.simulate(Line(), 300, seed=1).observations
    sums = kac.smooth_sums(Summed(), data, n_particles=40_000, seed=1)
    assert (sums.names, sums.method) == (("level", "product"), "backward")
    assert_within_error(sums.mean, sums.mean_se, exact_sums(data), precision=0.15)
    assert sums.plot().axes[1].lines[0].get_ydata()[-1] == sums.mean[1]
    online = kac.OnlineFilter(Summed(), n_particles=300_000, seed=1, sums=True)
    for y in data[:20]:
        online.update(y)
    error = kac.smooth_sums(Summed(), data[:20], n_particles=300_000, seed=2).mean_se * 10**0.5
    assert_within_error(online.sums, error, exact_sums(data[:20]), precision=0.04)


def test_the_variance_of_sums_grows_like_the_length_and_not_its_square():
    data = np.tile([1.0, -1.0, 0.5, 0], 400)
    short, long = (
        kac.smooth_sums(Summed(), data[:n], n_particles=500, n_runs=120, seed=1).mean_se[0] ** 2
        for n in (50, 1600)
    )
    assert 16 < long / short < 64


class Queues(kac.Model):
    """Two counts, of which the first is seen: an array of integers."""

    def initial(self):
        return kac.Poisson(np.array([2.0, 3.0]))

    def transition(self, x):
        return kac.Poisson(1 + 0.5 * x[::-1])

    def observation(self, x):
        return kac.Poisson(0.1 + x[0])


def test_an_array_of_integers_is_smoothed_as_in_plain_python():
    fast, slow = (
        kac.smooth(Queues(), [2, 4, 1], n_particles=200, seed=1, backend=b)
        for b in ("compiled", "python")
    )
    assert fast.method == "backward"
    np.testing.assert_array_equal(fast.paths, slow.paths)
    assert prepare(Queues(), [2], {})[1].kernel.obstacles == []
