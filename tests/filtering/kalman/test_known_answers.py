"""Values worked out by other means."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import nile

import kacflow as kac

Y = [1, -0.5, 2]
NILE = nile.load().data["volume"].to_numpy()
NILE_MODEL = kac.models.LocalLevel(level_sd=math.sqrt(1469.1), noise_sd=math.sqrt(15099))


def test_three_observations_of_the_autoregression():
    run = kac.kalman_filter(kac.models.AR1(), Y)
    assert (run.method, run.log_likelihood_se, run.names) == ("kalman", 0, ("x",))
    assert_allclose(run.mean, [0.5, -0.147059, 1.027586], atol=1e-6)
    assert_allclose(run.sd**2, [0.5, 0.529412, 0.531034], atol=1e-6)
    assert run.log_likelihood == pytest.approx(-5.249405, abs=1e-6)
    scaled = kac.kalman_filter(kac.models.AR1(c=2), Y)
    assert_allclose([scaled.mean[-1], scaled.log_likelihood], [0.792052, -5.838151], atol=1e-6)


def test_the_variance_settles_at_the_root_of_the_riccati_equation():
    run = kac.kalman_filter(kac.models.AR1(), np.zeros(100))
    assert run.sd[-1] ** 2 == pytest.approx((math.sqrt(65) - 7) / 2, rel=1e-13)


@pytest.mark.parametrize(
    ("initial_sd", "exact"), [(math.sqrt(1e7), -641.5855785), (math.inf, -632.5456251)]
)
def test_the_likelihood_of_the_nile(initial_sd, exact):
    run = kac.kalman_filter(NILE_MODEL.replace(initial_sd=initial_sd), NILE)
    assert run.log_likelihood == pytest.approx(exact, abs=1e-7)


def test_the_smoother_solves_the_control_problem():
    x = kac.kalman_smooth(kac.models.AR1(), Y).mean
    assert_allclose(x, [0.468966, 0.110345, 1.027586], atol=1e-6)
    controls = np.append(x[0], x[1:] - x[:-1] / 2)
    assert_allclose(controls, [0.468966, -0.124138, 0.972414], atol=1e-6)
    assert (controls @ controls + np.sum((Y - x) ** 2)) / 2 == pytest.approx(1.390517, abs=1e-6)


def test_the_default_start_suits_any_scale():
    run, moved = (kac.kalman_filter(NILE_MODEL, NILE + shift) for shift in (0, 1e9))
    assert moved.log_likelihood == pytest.approx(run.log_likelihood, abs=1e-6)
    assert (moved.mean[0], moved.predicted_sd[0]) == (NILE[0] + 1e9, math.inf)


def test_smooth_is_exact_unless_told_otherwise():
    model = kac.models.AR1()
    assert kac.smooth(model, Y).method == kac.smooth(model, Y, method="kalman").method == "kalman"
    assert_allclose(kac.smooth(model, Y).mean, [0.468966, 0.110345, 1.027586], atol=1e-6)
    with pytest.raises(kac.InputError, match="Volatility is not one"):
        kac.smooth(kac.models.Volatility(), Y, method="kalman")


def test_the_forecast_of_a_random_walk():
    run = kac.kalman_filter(NILE_MODEL, NILE, times=np.arange(1871, 1971))
    for _ in range(2):
        ahead = run.forecast(times=[1971, 1980.5])
        variance = run.sd[-1] ** 2 + 1469.1 * np.array([1, 10.5])
        assert_allclose(ahead.mean, run.mean[-1])
        assert_allclose(ahead.sd**2, variance)
        upper = run.mean[-1] + 1.959964 * np.sqrt(variance + 15099)
        assert_allclose(ahead.observation.quantiles[0.975], upper)


def test_checks_skip_what_a_diffuse_start_leaves_open():
    checks = kac.kalman_filter(kac.models.LocalLevel(), [5, 5 + math.sqrt(3), None]).checks()
    assert_allclose(checks.residuals, [math.nan, 1, math.nan])
    assert_allclose(checks.pit, [math.nan, 0.8413447, math.nan], atol=1e-7)


def test_quantiles_of_known_and_of_diffuse_states():
    model, levels = kac.models.LocalLevel(noise_sd=0), [0, 0.5, 0.975]
    quantiles = kac.kalman_filter(model, [None, 2, None], quantiles=levels).quantiles
    assert_allclose(quantiles[0], [-math.inf, 2, -math.inf])
    assert_allclose(quantiles[0.5], [0, 2, 2])
    assert_allclose(quantiles[0.975], [math.inf, 2, 3.959964])


def test_a_pickled_result_reads_none_of_the_original_memory():
    y = np.sin(np.arange(2000.0))
    run = kac.kalman_filter(kac.models.AR1(), y)
    copy = pickle.loads(pickle.dumps(run))
    run.problem.series.values[:] = 0
    assert_allclose(copy.mean, kac.kalman_filter(kac.models.AR1(), y).mean)
