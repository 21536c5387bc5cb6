"""The particle filter against exact answers."""

import math
import warnings

import numpy as np
import pytest
from known_models import Line, Switch, volatility_on_a_grid
from scipy import stats
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.engine.driver import Settings
from kacflow.engine.population import SCHEMES
from kacflow.filtering.particle import prepare
from kacflow.filtering.runs import run_filter

Y = [1, -0.5, 2]


def test_the_exact_values_of_the_autoregression():
    run = kac.particle_filter(Line(), Y, n_particles=400_000, seed=1, quantiles=[0.025, 0.5])
    assert_within_error(run.log_likelihood, run.log_likelihood_se, -5.249405, precision=0.005)
    assert_within_error(run.mean, run.mean_se, [0.5, -0.147059, 1.027586], precision=0.004)
    assert run.log_likelihood_terms.sum() == pytest.approx(run.log_likelihood)


def test_spreads_predictions_and_quantiles():
    runs = [
        kac.particle_filter(Line(), Y, n_particles=10_000, seed=s, quantiles=[0.025, 0.5])
        for s in range(40)
    ]
    mean, variance = np.array([0.5, -0.147059, 1.027586]), np.array([0.5, 0.529412, 0.531034])
    assert_mean_is([run.sd**2 for run in runs], variance, precision=0.004)
    assert_mean_is([run.predicted_mean for run in runs], [0, *mean[:2] / 2], precision=0.004)
    assert_mean_is(
        [run.predicted_sd**2 for run in runs], [1, *variance[:2] / 4 + 1], precision=0.005
    )
    for level in 0.025, 0.5:
        exact = stats.norm.ppf(level, mean, np.sqrt(variance))
        assert_mean_is([run.quantiles[level] for run in runs], exact, precision=0.004)


def test_a_quantile_at_the_edge_of_a_bin_stays_its_own():
    # With equal weights, a round size puts these levels exactly between two particles.
    y, levels = [math.nan] * 400 + [0.0], (0.025, 0.975)
    run = kac.particle_filter(Line(), y, n_particles=1000, seed=1, quantiles=levels)
    for level in levels:
        exact = stats.norm.ppf(level, 0, math.sqrt(4 / 3))
        np.testing.assert_allclose(run.quantiles[level][5:-1], exact, atol=0.6)  # 6 s.e.


def test_the_built_in_autoregression_with_a_gain():
    run = kac.particle_filter(kac.models.AR1(c=2), Y, n_particles=400_000, seed=1)
    assert_within_error(run.log_likelihood, run.log_likelihood_se, -5.838151, precision=0.006)
    assert_within_error(run.mean[-1], run.mean_se[-1], 0.792052, precision=0.003)


def likelihood_ratios(model, data, exact, settings, n, n_runs):
    problem, program = prepare(model, data, {})
    traces = (
        run_filter(problem, program, settings, n, seed, None, False).trace for seed in range(n_runs)
    )
    return np.exp([trace.log_increment.sum() - exact for trace in traces])


@pytest.mark.parametrize("threshold", [0, 0.5, 0.8, 1])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_likelihood_is_unbiased_with_five_particles(scheme, threshold):
    counts = [0, 5, 4, 1, 3]
    ratios = likelihood_ratios(
        Switch(stay=0.7),
        counts,
        Switch(stay=0.7).exact(counts)[0],
        Settings(scheme, threshold),
        5,
        1500,
    )
    assert_mean_is(ratios, 1.0, precision=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [0, 0.5, 0.8, 1])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_likelihood_is_unbiased_to_a_fraction_of_a_per_cent(scheme, threshold):
    ratios = likelihood_ratios(Line(), Y, -5.249405, Settings(scheme, threshold), 5, 30_000)
    assert_mean_is(ratios, 1.0, precision=0.008)


def test_that_check_sees_the_bias_of_the_logarithm():
    counts = [0, 5, 4, 1, 3]
    ratios = likelihood_ratios(
        Switch(stay=0.7), counts, Switch(stay=0.7).exact(counts)[0], Settings(), 5, 1500
    )
    with pytest.raises(AssertionError, match="misses"):
        assert_mean_is(np.log(ratios), 0.0, precision=0.04)


def exact_case(name):
    model = {
        "sharp": Line(tau=0.4),
        "sluggish": Line(a=1, sigma=0.05),
        "switch": Switch(),
        "volatility": kac.models.Volatility(),
    }[name]
    data = kac.simulate(model, 100, seed=3, backend="python").observations
    if isinstance(model, Line):
        exact = kac.kalman_filter(model.exact(), data)
        return model, data, exact.log_likelihood, exact.mean
    return (
        model,
        data,
        *(model.exact(data) if name == "switch" else volatility_on_a_grid(model, data)),
    )


@pytest.mark.parametrize(
    ("name", "n", "options"),
    [
        ("sharp", 3000, {}),
        ("sluggish", 1000, {}),
        ("switch", 1000, {}),
        ("volatility", 1000, {}),
        ("sluggish", 1000, {"ess_threshold": 1}),
        ("volatility", 1000, {"resampling": "multinomial", "ess_threshold": 1}),
        ("volatility", 1000, {"resampling": "mckean", "ess_threshold": 1}),
        ("volatility", 1000, {"resampling": "residual"}),
    ],
)
def test_intervals_cover_as_promised(name, n, options):
    model, data, log_likelihood, means = exact_case(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kac.CollapseWarning)
        runs = [
            kac.particle_filter(model, data, n_particles=n, seed=s, **options) for s in range(400)
        ]
    runs = [run for run in runs if math.isfinite(run.log_likelihood_se)]
    assert len(runs) > 360
    covered = np.mean(
        [abs(r.log_likelihood - log_likelihood) <= 1.96 * r.log_likelihood_se for r in runs]
    )
    assert 0.90 <= covered <= 0.99
    assert 0.90 <= np.mean([abs(r.mean - means) <= 1.96 * r.mean_se for r in runs]) <= 0.99


def test_the_automatic_size_reaches_its_target():
    model, data, log_likelihood, _ = exact_case("sharp")
    runs = [kac.particle_filter(model, data, seed=seed) for seed in range(30)]
    errors = np.array([run.log_likelihood - log_likelihood for run in runs])
    assert all(0.04 < run.log_likelihood_se <= 0.125 for run in runs)
    assert_mean_is(np.exp(errors), 1.0, precision=0.025)


def test_a_long_series_gets_a_wider_target():
    data = np.random.default_rng(0).normal(0, 1.5, 4000)
    run = kac.particle_filter(Line(tau=1.2), data, seed=1)
    exact = kac.kalman_filter(Line(tau=1.2).exact(), data).log_likelihood
    assert run.log_likelihood_se > 0.15
    assert_within_error(
        run.log_likelihood, run.log_likelihood_se, exact, precision=1.25 * 0.005 * 4000**0.5
    )


@pytest.mark.parametrize(("centred", "exact"), [(True, -918.65848), (False, -923.48810)])
def test_the_volatility_of_the_pound(data_folder, centred, exact):
    returns = kac.read_table(data_folder / "series" / "svpdx.csv")["pdx"]
    model = kac.models.Volatility(mu=2 * math.log(0.6338), rho=0.9731, sigma=0.1726)
    run = kac.particle_filter(
        model, returns - centred * returns.mean(), n_particles=200_000, seed=1
    )
    assert_within_error(run.log_likelihood, run.log_likelihood_se, exact, precision=0.06)


@pytest.mark.slow
def test_influenza_in_a_boarding_school(data_folder):
    table = kac.read_table(data_folder / "series" / "bsflu.csv")
    options = {"times": "day", "t0": 0, "n_particles": 250_000}
    runs = [
        kac.particle_filter(kac.models.SIR(), table[["day", "B"]], seed=s, **options)
        for s in range(8)
    ]
    assert runs[0].names == ("S", "I", "R")
    # The reference is itself an estimate, with an error of 0.09.
    for run in runs:
        assert_within_error(
            run.log_likelihood, math.hypot(run.log_likelihood_se, 0.09), -73.97, precision=math.inf
        )
    ratios = np.exp([run.log_likelihood + 73.97 for run in runs])
    assert_within_error(
        ratios.mean(), math.hypot(ratios.std(ddof=1) / 8**0.5, 0.09), 1.0, precision=0.3
    )


def test_plain_python_gives_the_compiled_numbers():
    model, data = kac.models.Growth(), [0.2, 3.0, np.nan, 9.0]
    fast, slow = (
        kac.particle_filter(model, data, n_particles=600, seed=1, backend=b)
        for b in ("compiled", "python")
    )
    for name, column in fast.columns().items():
        np.testing.assert_allclose(slow.columns()[name], column, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("n", [30, 513, 5000])
@pytest.mark.parametrize("model", [Line(start=1e9, a=1), Switch()])
def test_the_summaries_are_those_of_the_particles(model, n):
    data = np.array([2, 0, 3]) + getattr(model, "start", 0)
    levels = [0, 0.013, 0.5, 0.9, 1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kac.CollapseWarning)
        run = kac.particle_filter(model, data, n_particles=n, seed=n, quantiles=levels)
    x, weights = run.particles - data[0], run.weights
    assert run.mean[-1] - data[0] == pytest.approx(weights @ x, abs=1e-6)
    assert run.sd[-1] ** 2 == pytest.approx(weights @ (x - weights @ x) ** 2, rel=1e-6)
    assert run.ess[-1] == pytest.approx(1 / (weights @ weights))
    exact = np.quantile(run.particles, levels[:-1], method="inverted_cdf", weights=weights)
    assert [run.quantiles[level][-1] for level in levels[:-1]] == list(exact)
    assert run.quantiles[1][-1] == run.particles.max()


def test_simulated_paths_have_the_models_moments():
    paths = kac.simulate(Line(start=2), 3, n_paths=40_000, seed=1)
    assert paths.states.shape == paths.observations.shape == (40_000, 3)
    assert_mean_is(paths.states, [2, 1, 0.5], precision=0.01)
    assert_mean_is((paths.observations - [2, 1, 0.5]) ** 2, [2, 2.25, 2.3125], precision=0.02)
    assert kac.simulate(Switch(), 5, seed=1).observations.dtype == np.int64
