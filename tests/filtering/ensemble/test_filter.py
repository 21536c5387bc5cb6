from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from statistics_checks import assert_mean_is

import kacflow as kac

VARIANTS = {"perturbed": {}, "etkf": {}, "letkf": {"localization": np.inf}}
A = np.array([[0.9, 0.3], [-0.2, 0.7]])
Q = np.array([[0.5, 0.1], [0.1, 0.3]])
H = np.array([[1.0, 0.0], [0.5, 1.0], [0.0, -2.0]])
R = np.array([[1.0, 0.6, 0.0], [0.6, 2.0, 0.0], [0.0, 0.0, 0.25]])
NAN = np.nan
YS = np.array(
    [[NAN] * 3, [1, 2, -1], [NAN, 0.5, 0], [NAN] * 3, [-1, 0, NAN], [0.3, NAN, 1.5], [2, 1, 0]]
)


class Linear(kac.Model):
    A: np.ndarray = A
    Q: np.ndarray = Q
    H: np.ndarray = H
    R: np.ndarray = R[:2, :2]
    last_sd: float = 0.5

    def initial(self):
        return kac.Normal(np.array([1.0, -1.0]), np.array([1.0, 2.0]))

    def transition(self, x):
        return kac.MultivariateNormal(self.A @ x, self.Q)

    def observation(self, x):
        mean = self.H @ x
        return kac.MultivariateNormal(mean[:2], self.R), kac.Normal(mean[2], self.last_sd)

    def derived(self, x):
        return x[0] - 3 * x[1]

    def geometry(self):
        return kac.Geometry(state=[0, 1], observations=[0, 1, 1])


def kalman(ys):
    mean, covariance, rows = np.array([1.0, -1.0]), np.diag([1.0, 4.0]), []
    for y in ys:
        seen = ~np.isnan(y)
        spread = (H @ covariance @ H.T + R)[seen][:, seen]
        residual, gain = (y - H @ mean)[seen], covariance @ H[seen].T @ np.linalg.inv(spread)
        distance = residual @ np.linalg.solve(spread, residual)
        term = -0.5 * (distance + np.linalg.slogdet(2 * np.pi * spread)[1])
        predicted = [*mean, *np.sqrt(covariance.diagonal())]
        mean, covariance = mean + gain @ residual, covariance - gain @ H[seen] @ covariance
        rows.append([term, *mean, *np.sqrt(covariance.diagonal()), *predicted])
        mean, covariance = A @ mean, A @ covariance @ A.T + Q
    return np.array(rows)


def table(run):
    return np.column_stack(
        [run.log_likelihood_terms, run.mean, run.sd, run.predicted_mean, run.predicted_sd]
    )


@pytest.mark.parametrize("variant", ["perturbed", "etkf"])
def test_many_members_give_the_kalman_filter_gaps_and_all(variant):
    runs = [
        kac.ensemble_filter(Linear(), YS, variant=variant, n_members=10_000, seed=seed)
        for seed in range(20)
    ]
    assert_mean_is([table(run) for run in runs], kalman(YS), 0.01)
    assert not runs[0].log_likelihood_terms[[0, 3]].any()
    assert np.array_equal(runs[0].sd[[0, 3]], runs[0].predicted_sd[[0, 3]])
    assert np.array_equal(np.isnan(runs[0].residuals), np.isnan(YS))


def test_the_error_falls_as_one_over_the_root_of_the_size():
    def error(n):
        means = [kac.ensemble_filter(Linear(), YS, n_members=n, seed=s).mean for s in range(40)]
        return np.sqrt(np.mean((means - kalman(YS)[:, 1:3]) ** 2))

    assert 6 < error(30) / error(3000) < 16


def test_further_runs_give_error_bars_and_leave_the_answer_alone():
    one = kac.ensemble_filter(Linear(), YS, seed=1)
    assert np.isnan(one.log_likelihood_se)
    assert one.mean_se is None
    assert "n_runs" in repr(one)
    many = kac.ensemble_filter(Linear(), YS, n_runs=80, seed=1)
    assert np.array_equal(many.mean, one.mean)
    others = [kac.ensemble_filter(Linear(), YS, seed=seed) for seed in range(2, 82)]
    scatter = np.std([run.log_likelihood for run in others])
    assert 0.6 < many.log_likelihood_se / scatter < 1.7
    for pick in lambda run: run, lambda run: run.derived:
        ratios = pick(many).mean_se / np.std([pick(run).mean for run in others], axis=0)
        assert np.all((ratios > 0.6) & (ratios < 1.7))


def test_derived_quantities_and_quantiles_follow_the_update():
    run = kac.ensemble_filter(Linear(), YS, n_members=20_000, quantiles=[0.1587], seed=1)
    np.testing.assert_allclose(run.derived.mean, run.mean @ [1, -3])
    np.testing.assert_allclose(run.derived.predicted_mean, run.predicted_mean @ [1, -3])
    for part in run, run.derived:
        np.testing.assert_allclose((part.mean - part.quantiles[0.1587]) / part.sd, 1, atol=0.05)
    np.testing.assert_allclose(run.members.mean(axis=0), run.mean[-1])
    np.testing.assert_allclose(run.observations.mean, run.predicted_mean @ H.T)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_python_backend_agrees(variant):
    options = {"variant": variant, "n_members": 20, "seed": 1, **VARIANTS[variant]}
    plain = kac.ensemble_filter(Linear(), YS[:3], backend="python", **options)
    np.testing.assert_allclose(
        table(plain), table(kac.ensemble_filter(Linear(), YS[:3], **options))
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_exact_observations_are_met(variant):
    exact = Linear(R=np.ones((2, 2)), last_sd=0)
    ys = np.array([[1.0, 1.5, -1.0], [NAN, NAN, 1.0]])
    run = kac.ensemble_filter(exact, ys, variant=variant, n_members=30, seed=1, **VARIANTS[variant])
    np.testing.assert_allclose(run.mean[:, 1], [0.5, -0.5], atol=1e-2)
    # The two correlated noises are one, so the difference of their observations is exact.
    assert run.mean[0] @ (H[1] - H[0]) == pytest.approx(0.5, abs=1e-2)
    assert np.all(run.sd[:, 1] < 1e-2)


def test_inflation_multiplies_the_spread_but_by_default_never_beyond_the_prediction():
    def run(model, inflation):
        return kac.ensemble_filter(model, YS[1:2], n_members=10, inflation=inflation, seed=1)

    plain = run(Linear(), 1)
    np.testing.assert_allclose(run(Linear(), 1.5).sd, 1.5 * plain.sd)
    np.testing.assert_allclose(run(Linear(), None).sd, 1.1 * plain.sd)
    vague = run(Linear(R=1e4 * np.eye(2), last_sd=100), None)
    np.testing.assert_allclose(vague.sd, vague.predicted_sd)


def test_a_wild_observation_is_announced():
    ys = YS.copy()
    ys[-1, 0] = 1e6
    with pytest.warns(kac.DivergenceWarning, match="at row 6"):
        assert kac.ensemble_filter(Linear(), ys, seed=1).log_likelihood_se == np.inf


class Tank(NamedTuple):
    level: float
    inflow: float


class Filling(kac.Model):
    counters = ("inflow",)
    noise_sd: float = 1.0
    floor: float = -1e9

    def initial(self):
        return Tank(0, 0)

    def transition(self, x, u, dt):
        return Tank(x.level + u * dt + 0 * np.sqrt(x.level - self.floor), x.inflow + u * dt)

    def observation(self, x, t):
        return kac.Normal(x.inflow, self.noise_sd * np.sqrt(10 - t))


def test_the_clock_covariates_and_counters_are_the_particle_filters():
    dates = pd.to_datetime(["2024-01-02", "2024-01-05", "2024-01-05", "2024-01-06"])
    data = pd.DataFrame({"y": [1, 5, 7, 4], "rate": [2.0, 3.0, 4.0, 5.0]}, index=dates)
    timing = {"times": "index", "t0": "2024-01-01", "dt": 0.5, "covariates": "rate"}
    run = kac.ensemble_filter(Filling(), data, seed=1, **timing)
    exact = kac.particle_filter(Filling(), data, n_particles=100, backend="python", **timing)
    np.testing.assert_allclose(run.mean, exact.mean)
    np.testing.assert_allclose(run.log_likelihood_terms, exact.log_likelihood_terms)
    assert run.to_pandas()["level_mean"].index.equals(dates)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (Filling(floor=1), kac.ModelError, r"transition returned NaN at row 1.*\n.*level=0"),
        (Filling(), kac.ModelError, r"(?s)observation .* at row 11.*t=11"),
        (Filling(noise_sd=0), kac.ExtinctionError, "explain the observation at row 0"),
    ],
)
def test_a_fault_names_its_method_and_row(model, error, message):
    with pytest.raises(error, match=message):
        kac.ensemble_filter(model, np.ones(12), covariates=np.ones(12), seed=1)


class Heading(kac.Model):
    def initial(self):
        return kac.WrappedNormal(np.pi - 0.05, 0.1)

    def transition(self, x):
        return kac.WrappedNormal(x, 0.1)

    def observation(self, x):
        return kac.WrappedNormal(x, 0.1)


def test_angles_are_updated_across_the_cut():
    runs = [
        kac.ensemble_filter(Heading(), [0.15 - np.pi], n_members=2000, seed=seed)
        for seed in range(20)
    ]
    assert_mean_is([[run.mean[0], run.sd[0]] for run in runs], [0.05 - np.pi, 0.005**0.5], 0.002)


class Scored(Heading):
    observation = None

    def log_observation(self, x, y):
        return 0.0


class Counted(Heading):
    def observation(self, x):
        return kac.Normal(x, 1), kac.Poisson(abs(x))


class Whole(Heading):
    def initial(self):
        return 0

    def transition(self, x):
        return x + 1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Scored(), {}, "only `log_observation`"),
        (Counted(), {}, "returns a Poisson law"),
        (Whole(), {}, "x is an integer"),
        (kac.models.Volatility(), {"backend": "python"}, "same for all members"),
        (Heading(), {"localization": 2}, r"needs a method `geometry\(self\)`"),
    ],
)
def test_a_model_that_cannot_work_is_refused(model, options, message):
    with pytest.raises(kac.ModelError, match=message):
        kac.ensemble_filter(model, [0.5, 1.0], n_members=10, seed=1, **options)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Linear(), {"localization": 2}, "observations 0 and 1 are correlated"),
        (Linear(R=[[1, 2], [2, 1]]), {}, "positive semidefinite"),
        (Linear(), {"variant": "enkf"}, "variant must be one of"),
        (Linear(), {"variant": "letkf"}, "needs a localization"),
        (Linear(), {"localization": -1}, "needs a localization"),
        (Linear(), {"variant": "etkf", "localization": 2}, "Only the variant"),
        (Linear(), {"inflation": 0.04}, "factor of at least 1"),
        (Linear(), {"n_members": 1}, "n_members must be"),
        (Linear(), {"n_runs": 0}, "n_runs must be"),
        (Linear(), {"quantiles": [5]}, "from 0 to 1"),
        (Linear(), {"n_particles": 5}, "no option 'n_particles'"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(kac.KacflowError, match=message):
        kac.ensemble_filter(model, YS, seed=1, **options)


def test_forecasts_and_checks_tend_to_the_exact_ones():
    exact = kalman(np.vstack([YS, np.full((2, 3), NAN)]))[-2:]
    runs = [kac.ensemble_filter(Linear(), YS, n_members=5000, seed=seed) for seed in range(20)]
    ahead = [run.forecast(2, quantiles=[0.1587]) for run in runs]
    assert_mean_is([np.hstack([one.mean, one.sd]) for one in ahead], exact[:, 1:5], 0.01)
    # The last number observed is -2 x[1], with noise of sd 0.5.
    mean, sd = -2 * exact[:, 2], np.hypot(2 * exact[:, 4], 0.5)
    last = [one["y[1]"] for one in ahead]
    found = [[one.mean, one.sd, one.quantiles[0.1587]] for one in last]
    assert_mean_is(found, [mean, sd, mean - sd], 0.02)
    assert np.array_equal(runs[0].forecast(2).mean, runs[0].forecast(2).mean)

    *_, mean, _, sd = kalman(YS)[-1]
    z = (YS[-1, 2] + 2 * mean) / np.hypot(2 * sd, 0.5)
    found = [[checks.residuals[-1, 2], checks.pit[-1, 2]] for checks in (r.checks() for r in runs)]
    assert_mean_is(found, [z, NormalDist().cdf(z)], 0.01)
