import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import co2

import kacflow as kac


@pytest.fixture(scope="module")
def weekly():
    return co2.load().data


def test_trend_seasonal_suits_the_co2_series(weekly):
    run = kac.kalman_filter(kac.models.TrendSeasonal(), weekly[:-104], times="index")
    assert run.checks().statistics()["co2"]["residual_sd"] == pytest.approx(1, abs=0.1)
    assert np.abs(run.forecast(104).observation.mean - weekly.co2[-104:]).max() < 1.5
    level = run.plot("level").axes[0]  # the first, vague rows are left out
    assert 290 < level.get_ylim()[0] < level.get_ylim()[1] < 390


def test_a_column_of_dates_labels_the_rows_and_is_never_a_number(weekly):
    model, table = kac.models.LocalLevel(), weekly[:30].rename_axis("date").reset_index()
    run = kac.kalman_filter(model, table)
    assert run.log_likelihood == kac.kalman_filter(model, table.co2).log_likelihood
    assert run.index.equals(weekly.index[:30])
    with pytest.raises(kac.InputError, match="not in order"):
        kac.kalman_filter(model, table[::-1])
    with pytest.raises(kac.InputError, match="dates written as numbers, such as 19580329"):
        kac.kalman_filter(model, table.co2, times=table.date.dt.strftime("%Y%m%d").astype(int))


def test_gaps_as_missing_rows_or_as_long_steps(weekly):
    model = kac.models.TrendSeasonal()
    full, short = (kac.kalman_smooth(model, y, times="index") for y in (weekly, weekly.dropna()))
    assert full.log_likelihood == pytest.approx(short.log_likelihood, abs=1e-6)
    assert_allclose(full.mean[weekly.co2.notna()], short.mean, atol=1e-7)


def test_a_fixed_season_is_recovered_though_its_waves_alias():
    season, t = np.tile([1, 3, -6, 2], 5), np.arange(20)
    model = kac.models.TrendSeasonal(period=4, level_sd=0, slope_sd=0, season_sd=0)
    smoothed = kac.kalman_smooth(model, 10 + t / 2 + season)
    assert_allclose(smoothed.mean[:, :3].T, [10 + t / 2, [0.5] * 20, season], atol=1e-9)
    assert np.isfinite(smoothed.sd[:, :3]).all()


def test_the_waves_are_left_out_of_tables_but_can_be_asked_for():
    model, y = kac.models.TrendSeasonal(period=7, noise_sd=1 / 3), np.sin(np.arange(20))
    run = kac.kalman_filter(model, y)
    for result in run, run.forecast(2), kac.smooth(model, y):
        means = [name for name in result.columns() if name.count("_") == 1 and "_mean" in name]
        assert means[-3:] == ["level_mean", "slope_mean", "season_mean"]
        assert result["sin1"].mean[-1] == result.mean[-1, 3]
    assert "sin1" not in repr(run)
    assert "noise_sd=0.333333," in repr(run)


@pytest.mark.parametrize(("period", "advice"), [(1, "show no season"), (3, "less than 3")])
def test_a_season_that_cannot_be_told_from_the_level_is_refused(period, advice):
    for function in kac.kalman_filter, kac.fit:
        with pytest.raises(kac.InputError, match=advice):
            function(kac.models.TrendSeasonal(period=period), np.sin(np.arange(20)))


def test_constant_velocity_is_an_integrated_random_walk():
    model = kac.models.ConstantVelocity(acceleration_sd=3, aspect=0.5)
    exact = kac.discretise(np.eye(4, k=2), [0, 0, 36, 9], 1.7)
    assert_allclose(model.transition_matrices(1.7), exact[:2], atol=1e-13)


def test_constant_velocity_suits_a_bus(data_folder):
    fixes = pd.read_csv(data_folder / "series/route14_outbound.csv", parse_dates=["timestamp"])
    trip = fixes.loc[fixes.trip_id == 1105, ["timestamp", "longitude", "latitude"]]
    aspect = math.cos(math.radians(53.4))
    model = kac.models.ConstantVelocity(acceleration_sd=3e-6, noise_sd=2e-4, aspect=aspect)
    run = kac.kalman_filter(model, trip, times="timestamp")
    assert np.nanstd(run.checks().residuals) == pytest.approx(1, abs=0.15)
    metres_per_second = 111_200 * np.hypot(aspect * run["vx"].mean, run["vy"].mean)
    assert 8 < metres_per_second.max() < 20
