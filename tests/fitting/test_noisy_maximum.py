import math
from functools import cached_property

import numpy as np
import pytest
from known_models import Arrivals, Line, volatility_on_a_grid
from scipy import optimize, stats
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.fitting.iterated import can_wander
from kacflow.fitting.limits import find_barriers, held_at_ends
from kacflow.fitting.newton import Peak
from kacflow.fitting.setup import Choices, set_up
from kacflow.fitting.surface import Surface

FREE = ["a", "tau"]


class Reported(Arrivals):
    rates: np.ndarray = kac.param([1.0, 1.0], low=0)

    def transition(self, x, rng, dt, u):
        new = rng.poisson((self.rates[0] + self.rates[1] * u) * dt)
        return x._replace(total=x.total + new, cases=x.cases + new)


@pytest.fixture(scope="module")
def series():
    return kac.simulate(Line(a=0.8), 60, seed=2).observations


@pytest.fixture(scope="module")
def by_kalman(series):
    return kac.fit(Line().exact(), series, free=FREE, fixed={"sigma": 1, "initial_sd": 1})


def test_particles_find_the_exact_peak_its_errors_and_its_profiles(series, by_kalman):
    fit = kac.fit(Line(a=-0.3, tau=30), series, free=FREE, profile=True, seed=1)
    assert fit.converged
    found, wanted = fit.columns(), by_kalman.columns()
    assert_within_error(
        found["estimate"], found["monte_carlo_se"], wanted["estimate"], 0.1 * wanted["se"]
    )
    assert found["se"] == pytest.approx(wanted["se"], rel=0.2)
    for end in "low", "high":
        assert np.all(abs(found[end] - wanted[end]) < 0.35 * wanted["se"])
    exact = kac.kalman_filter(fit.model.exact(), series).log_likelihood
    assert_within_error(fit.log_likelihood, fit.log_likelihood_se, exact, 0.13)


@pytest.mark.slow
def test_the_monte_carlo_error_is_the_spread_between_seeds(series, by_kalman):
    tables = [kac.fit(Line(), series, free=FREE, seed=seed).columns() for seed in range(40)]
    errors = np.array([table["estimate"] - by_kalman.columns()["estimate"] for table in tables])
    ratios = errors / np.array([table["monte_carlo_se"] for table in tables])
    assert np.all(np.sqrt((ratios**2).mean(axis=0)) < 1.5)


def test_a_regression_sees_through_noise_and_skew():
    def settle(seed):
        rng = np.random.default_rng(seed)

        def objective(points):
            skewed = 9 * (points[:, 0] - np.exp(points[:, 0]))
            return (
                skewed
                - 50 * (points[:, 1] - 3 - points[:, 0]) ** 2
                + rng.normal(0, 0.5, len(points))
            )

        surface = Surface(
            objective, np.array([2.0, 0.0]), np.eye(2), np.array([1, 30.0]), 0.5, 0.06
        )
        while not surface.peak.is_reached:
            surface.improve(rng)
        return surface.peak

    peaks = [settle(seed) for seed in range(60)]
    assert_mean_is([peak.point for peak in peaks], [0, 3], 0.004)
    ratios = [(peak.point - [0, 3]) / np.sqrt(peak.noise.diagonal()) for peak in peaks]
    assert np.std(ratios) == pytest.approx(1, abs=0.35)


def test_iterated_filtering_alone_climbs_from_afar(series, by_kalman):
    starts = [{"a": -0.3, "tau": 5}, {"a": 0.0, "tau": 0.3}]
    options = {"walk_sd": {"a": 0.06, "tau": 0.12}, "cooling": 0.05, "n_particles": 1024}
    found = kac.iterated_filtering(Line, series, free=FREE, starts=starts, seed=1, **options)
    assert found.values[:, 0] == pytest.approx(np.array([[-0.3, 5], [0, 0.3]]))
    assert found.log_likelihood[:, 0].max() < by_kalman.log_likelihood - 2
    last = found.to_pandas().loc[1, 50]
    assert (last.tau, last.log_likelihood) == (found.models[1].tau, found.log_likelihood[1, -1])
    assert found.plot().axes[2].lines[1].get_ydata()[-1] == last.tau
    assert f"{last.tau:.5g}" in repr(found)
    with pytest.raises(kac.InputError, match="Did you mean tau"):
        kac.iterated_filtering(Line, series, starts=starts[0], walk_sd={"tua": 0.1})
    for model in found.models:
        reached = kac.kalman_filter(model.exact(), series).log_likelihood
        assert reached > by_kalman.log_likelihood - 0.3


def test_a_simulator_with_counters_covariates_and_uneven_times():
    rng = np.random.default_rng(3)
    gaps, u = rng.uniform(0.5, 2, 30), rng.integers(0, 2, 31).astype(float)
    times = np.append(0, gaps.cumsum())
    y = np.append(np.nan, rng.poisson(0.5 * (4 + 9 * u[:-1]) * gaps))
    fit = kac.fit(Reported, y, free="rates", times=times, covariates=u, dt=1, seed=1)
    quiet, busy = (2 * y[1:][u[:-1] == k].sum() / gaps[u[:-1] == k].sum() for k in (0, 1))
    assert fit.converged
    assert len(fit.outcome.trace[0]) > 10  # iterated filtering ran
    found = fit.estimate["rates"], fit.monte_carlo_se["rates"]
    assert_within_error(*found, [quiet, busy - quiet], 0.1 * fit.se["rates"])


def test_parameters_that_python_must_work_through_do_not_wander(series):
    class Cached(Line):
        @cached_property
        def spread(self):
            return stats.norm.std(scale=self.tau)

        def observation(self, x):
            return kac.Normal(x, self.spread)

    def wanders(free):
        setup = set_up(Cached(), series, {}, Choices(free=free), "auto", "compiled")
        return can_wander(setup, setup.unknowns.start())

    assert wanders("a")
    assert not wanders(FREE)


@pytest.mark.slow
def test_a_linear_gaussian_model_can_be_fitted_on_particles(series, by_kalman):
    fit = kac.fit(by_kalman.model.replace(a=0.1), series, free="a", likelihood="particle", seed=1)
    assert fit.n_particles
    assert_within_error(fit.estimate["a"], fit.monte_carlo_se["a"], by_kalman.model.a, 0.01)


def test_values_that_make_the_model_fail_are_passed_over_but_a_failing_start_is_an_error():
    y = kac.simulate(Line(start_sd=0.0), 30, seed=1).observations
    y[0] = 0.0
    options = {"free": "start_sd", "seed": 1, "n_particles": 64, "seconds": 1}
    with pytest.raises(kac.ModelError, match="sd must be at least 0"):
        kac.fit(Line(start_sd=-1), y, **options)
    fit = kac.fit(
        Line(),
        y,
        method="pmmh",
        n_draws=50,
        priors={"start_sd": kac.Normal(0, 1)},
        **options | {"seconds": 600},
    )
    assert fit.draws["start_sd"].min() >= 0
    assert "Declare the parameters' ranges" in fit.notes[-1]


def test_data_that_no_values_explain_is_an_error():
    with pytest.raises(kac.ExtinctionError, match="zero likelihood"):
        kac.fit(Reported, [3, 1, 2], free="rates", covariates=[0, 0, 0], dt=1, seed=1)


def test_a_noise_that_heads_for_zero_ends_the_search_and_is_named(monkeypatch):
    monkeypatch.setattr("kacflow.fitting.search._MOVES_A_RUN", 0)
    y = np.cumsum(3.5 * np.sin(np.linspace(0, np.pi, 16)) ** 2)
    assert kac.fit(Line(a=1).exact(), y, free="tau").estimate["tau"] < 1e-3
    with pytest.warns(kac.ConvergenceWarning, match="cannot follow the data at a lower tau"):
        fit = kac.fit(Line(a=1), y, free="tau", n_starts=1, seed=1)
    assert fit.low["tau"] == 0
    assert math.isnan(fit.se["tau"])


@pytest.mark.parametrize(("growth", "wanted"), [(0, []), (3, [(1, -1)])])
def test_noise_is_a_barrier_only_if_it_grows_before_the_likelihood_falls(growth, wanted):
    rng = np.random.default_rng(1)

    def objective(points):
        x, y = points.T
        noise = 0.8 * np.exp(-growth * y / 8)
        return -(x**2) / 2 - (y if growth else y**2 / 2) + rng.normal(-(noise**2) / 2, noise)

    assert find_barriers(objective, np.zeros(2), np.ones(2), 0.8) == wanted


def test_a_parameter_at_its_bound_is_held_but_one_on_a_ridge_is_not():
    rng = np.random.default_rng(1)

    def objective(points):
        x, y, z = points.T
        return -np.exp(x) - (y - z) ** 2 / 2 + rng.normal(0, 0.35, len(x))

    curvature = np.array([[0.1, 0.2, -0.2], [0.2, 1, -1], [-0.2, -1, 1]])
    peak = Peak(np.array([-8.0, 0, 0]), 0.0, curvature, True)
    held = held_at_ends(objective, peak, np.ones(3, bool), 0.35)
    assert held.curvature.tolist() == [[0, 0, 0], [0, 1, -1], [0, -1, 1]]


@pytest.mark.slow
def test_the_default_fit_of_the_exchange_rates(returns):
    fit = kac.fit(kac.models.Volatility, returns / 100, seed=1)
    table = fit.columns()
    wanted = [2 * math.log(0.6315 / 100), 0.9741, 0.1715]
    assert_within_error(table["estimate"], table["monte_carlo_se"], wanted, 0.1 * table["se"])
    assert (
        volatility_on_a_grid(fit.model, returns / 100)[0] - 945 * math.log(100) > -918.6526 - 0.05
    )


@pytest.mark.slow
def test_the_default_fit_of_the_influenza_outbreak(data_folder):
    flu = kac.read_table(data_folder / "series" / "bsflu.csv")
    start = {"beta": 2, "mu_i": 1, "rho": 0.8}
    timing = {"times": flu["day"], "t0": 0}
    fit = kac.fit(
        kac.models.SIR, flu["B"], fixed=["mu_r"], start=start, seconds=1e5, seed=1, **timing
    )
    assert fit.converged
    afresh = kac.particle_filter(fit.model, flu["B"], n_particles=4_000_000, seed=2, **timing)
    assert afresh.log_likelihood > -74.3


@pytest.mark.slow
def test_an_ensemble_fits_a_model_that_is_too_large_for_particles():
    truth = kac.models.Lorenz96(n_variables=12, noise_sd=0.7, initial_sd=0.1, state_sd=0.3)
    y = kac.simulate(truth, 100, seed=1).observations
    fit = kac.fit(truth.replace(forcing=6, noise_sd=2), y, seconds=1e5, seed=1)
    assert (fit.converged, fit.likelihood) == (True, "ensemble")
    assert_within_error(fit.columns()["estimate"], fit.columns()["se"], [8, 0.7], [0.3, 0.03])


def test_the_profile_of_one_noisy_parameter_matches_the_exact_one(series, by_kalman):
    fit = kac.fit(Line(a=by_kalman.model.a), series, free="tau", seed=1)
    profile = fit.profile("tau", 0.9, seed=2)

    def drop(tau):
        model = by_kalman.model.replace(tau=tau)
        return kac.kalman_filter(model, series).log_likelihood - by_kalman.log_likelihood + 1.35277

    tau = by_kalman.model.tau
    wanted = optimize.brentq(drop, 0.1, tau), optimize.brentq(drop, tau, 5)
    assert (profile.low, profile.high) == pytest.approx(wanted, abs=0.35 * fit.se["tau"])
    assert profile.cutoff < -1.35277
    assert profile.to_pandas().log_likelihood.idxmax() == pytest.approx(fit.estimate["tau"])
    assert profile.plot().axes[0].get_xlabel() == "tau"
