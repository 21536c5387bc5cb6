import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from statistics_checks import assert_mean_is

import kacflow as kac
from kacflow.filtering.kalman.filter import pose_system
from kacflow.filtering.kalman.variants import Variants
from kacflow.models import AR1, ConstantVelocity, LocalLevel, TrendSeasonal


class Noise(kac.LinearGaussian):
    """Independent normal values, whose estimates and profiles have closed forms."""

    mean: float
    sd: float = kac.param(low=0)

    def initial_moments(self):
        return 0.0, 0.0

    def transition_matrices(self):
        return 0.0, 0.0

    def observation_matrices(self):
        return 1.0, self.sd**2, self.mean


class Pair(kac.LinearGaussian):
    """Correlated sensors with a covariate, a counter and array parameters."""

    gains: np.ndarray = kac.param([1.0, 0.5])
    correlation: float = kac.param(0.3, low=-1, high=1)
    state_names = ("level", "total")
    counters = ("total",)

    def initial_moments(self):
        return [0, 0], [math.inf, 0]

    def transition_matrices(self, dt, u):
        return [[0.8**dt, 0], [dt, 1]], [dt, 0], [u * dt, 0]

    def observation_matrices(self):
        return np.diag(self.gains), [[1, self.correlation], [self.correlation, 1]], self.gains


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_nile_reaches_the_published_variances(nile, scale):
    fit = kac.fit(LocalLevel, nile * scale)
    assert fit.converged
    assert (fit.model.noise_sd / scale) ** 2 == pytest.approx(15099, rel=5e-4)
    assert (fit.model.level_sd / scale) ** 2 == pytest.approx(1469.1, rel=5e-4)
    assert fit.log_likelihood + 99 * math.log(scale) == pytest.approx(-632.5456251, abs=1e-6)
    assert fit.log_likelihood == pytest.approx(
        kac.kalman_filter(fit.model, nile * scale).log_likelihood, abs=1e-9
    )


@pytest.mark.parametrize("start", [(1e-6, 1e-6), (1e6, 1e-3), (0, 1e5), (200, 0)])
def test_a_poor_start_finds_the_same_peak(nile, start):
    fit = kac.fit(LocalLevel, nile, start=dict(zip(("level_sd", "noise_sd"), start, strict=True)))
    assert fit.log_likelihood == pytest.approx(-632.5456251, abs=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-1e4, 1e4), st.floats(-4, 4), st.integers(0, 100))
def test_errors_and_profiles_match_their_closed_forms(centre, log_scale, seed):
    y = centre + 10**log_scale * np.random.default_rng(seed).standard_normal(30)
    fit, n, sd = kac.fit(Noise, y), len(y), y.std()
    assert fit.converged
    assert fit.estimate["mean"] == pytest.approx(y.mean(), abs=1e-3 * sd)
    assert fit.estimate["sd"] == pytest.approx(sd, rel=1e-3)
    assert fit.se == pytest.approx({"mean": sd / n**0.5, "sd": sd / (2 * n) ** 0.5}, rel=0.02)
    half_width = sd * math.sqrt(math.expm1(3.841459 / n))
    assert fit.high["mean"] - y.mean() == pytest.approx(half_width, rel=2e-3)
    ratio = fit.low["sd"] / sd
    assert n * (2 * math.log(ratio) + ratio**-2 - 1) == pytest.approx(3.841459, rel=5e-3)


@pytest.mark.parametrize("offset", [1e12, 1e13, 1e14])
def test_changes_that_are_tiny_beside_the_data_give_the_same_fit(nile, offset):
    plain, shifted = kac.fit(LocalLevel, nile), kac.fit(LocalLevel, nile + offset)
    assert shifted.converged
    assert shifted.estimate == pytest.approx(plain.estimate, rel=0.02)
    assert shifted.se == pytest.approx(plain.se, rel=0.05)


def test_a_peak_at_the_end_of_a_range_has_an_interval_from_there():
    y = np.tile([1.0, -1.0, 0.5, -0.5], 15)
    fit = kac.fit(LocalLevel, y)
    assert fit.converged
    assert fit.low["level_sd"] == 0
    assert math.isnan(fit.se["level_sd"])
    assert "no standard error for level_sd" in repr(fit)
    held = kac.fit(LocalLevel, y, fixed={"level_sd": fit.high["level_sd"]})
    assert fit.log_likelihood - held.log_likelihood == pytest.approx(1.92073, abs=5e-3)


def test_parameters_that_only_count_together_get_intervals_without_end():
    y = kac.simulate(AR1(), 300, seed=1).observations
    fit = kac.fit(AR1, y, free=["c", "sigma", "a"], fixed={"initial_sd": 0})
    assert (fit.low["sigma"], fit.high["sigma"]) == (0, math.inf)
    assert fit.high["c"] > 100
    assert fit.se["a"] == pytest.approx(
        kac.fit(fit.model, y, free=["a", "sigma"]).se["a"], rel=0.02
    )


@pytest.mark.parametrize("model", [LocalLevel, AR1])
def test_a_likelihood_without_a_peak_is_not_called_converged(model):
    with pytest.warns(kac.ConvergenceWarning, match="exactly, so the likelihood rises without"):
        assert not kac.fit(model, np.full(50, 5.0)).converged


def test_the_higher_of_two_hills_wins_and_the_other_is_named():
    class Hills(Noise):
        def observation_matrices(self):
            return 1.0, 1.0, (self.mean - 0.3) ** 2 * (self.mean + 1.5) ** 2 - 0.005 * self.mean

    fit = kac.fit(Hills(mean=-1.0, sd=1.0), np.full(100, -1.0), free="mean", n_starts=4)
    assert fit.estimate["mean"] == pytest.approx(0.3, abs=0.01)
    assert "Another peak" in fit.notes[0]


def test_a_batch_of_variants_gives_each_ones_own_terms():
    rng = np.random.default_rng(0)
    y = np.where(rng.random((40, 2)) < 0.2, np.nan, rng.standard_normal((40, 2)))
    timing = {"times": np.cumsum(rng.integers(0, 3, 40)), "dt": 1, "covariates": rng.random(40)}
    models = [Pair(gains=rng.standard_normal(2), correlation=r) for r in (0, 0.5, -1, 0.9)]
    found = Variants(pose_system(models[0], y, timing)).terms(models[:2] + models[3:])
    wanted = [
        kac.kalman_filter(m, y, **timing).log_likelihood_terms for m in models[:2] + models[3:]
    ]
    assert found == pytest.approx(np.array(wanted), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "options"),
    [
        (Pair(), {"free": ["gains", "correlation"], "covariates": np.sin(np.arange(150))}),
        (TrendSeasonal(period=12, harmonics=2, level_sd=0.3, season_sd=0.1), {"fixed": ["period"]}),
        (
            ConstantVelocity(acceleration_sd=0.01, noise_sd=30),
            {"times": 7.0 * np.arange(150) ** 1.2},
        ),
    ],
)
def test_a_general_optimiser_started_at_the_truth_does_no_better(truth, options):
    timing = {name: options[name] for name in options.keys() - {"free", "fixed"}}
    y = kac.simulate(truth, 150, seed=1, **timing).observations
    start = {name: getattr(truth, name) for name in ("period", "harmonics") if hasattr(truth, name)}
    fit = kac.fit(type(truth)(**start), y, **options)

    def loss(numbers):
        parts = np.split(numbers, np.cumsum([np.size(v) for v in fit.estimate.values()])[:-1])
        values = {k: np.abs(v).squeeze() for k, v in zip(fit.estimate, parts, strict=True)}
        return -kac.kalman_filter(truth.replace(**values), y, **timing).log_likelihood

    first = np.hstack([getattr(truth, name) for name in fit.estimate])
    assert fit.converged
    assert (
        fit.log_likelihood
        > -optimize.minimize(lambda x: loss(x * first), 1 + 0 * first, tol=1e-2).fun - 1e-3
    )


def test_the_closed_form_of_an_autoregression_has_its_known_bias_and_spread():
    rng = np.random.default_rng(1)
    x = np.zeros((4000, 51))
    for k in range(50):
        x[:, k + 1] = 0.5 * x[:, k] + rng.standard_normal(len(x))
    fits = np.array([kac.fit_ar1(row) for row in x])
    assert_mean_is(np.column_stack([fits[:, 0], fits[:, 1] ** 2]), [0.482, 0.982], 0.004)
    assert fits[:, 2].mean() == pytest.approx(fits[:, 0].std(), rel=0.06)


def test_the_closed_form_tends_to_the_wrong_values_on_noisy_observations():
    fits = [kac.fit_ar1(kac.simulate(AR1(), 5000, seed=seed).observations) for seed in range(12)]
    assert_mean_is([(fit.a, fit.sigma**2) for fit in fits], [2 / 7, 15 / 7], 0.03)
    with pytest.raises(kac.InputError, match="two pairs"):
        kac.fit_ar1([1, np.nan, 2, 3])
