"""Filter and smoother beside an independent implementation."""

import math

import numpy as np
import pytest
from known_models import Fixed
from numpy.testing import assert_allclose
from statsmodels.datasets import co2, nile
from statsmodels.tsa.statespace.initialization import Initialization
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import kacflow as kac
from kacflow.filtering.kalman import system


class Varying(Fixed):
    def transition_matrices(self, t):
        return tuple(stack[int(t)] for stack in self.move)

    def observation_matrices(self, t):
        return tuple(stack[int(t)] for stack in self.sensor)


def peer(y, start, move, sensor):
    """`start` is None for a diffuse one; stacks have time on their first axis."""
    n = move[0].shape[-1]
    smoother = KalmanSmoother(y.shape[1], n, tolerance=0)
    smoother.bind(np.ascontiguousarray(y))
    smoother["selection"] = np.eye(n)
    for names, parts in [
        (("transition", "state_cov", "state_intercept"), move),
        (("design", "obs_cov", "obs_intercept"), sensor),
    ]:
        for name, part in zip(names, parts, strict=False):
            smoother[name] = np.moveaxis(part, 0, -1) if parts[0].ndim == 3 else part
    if start is None:
        smoother.initialize(Initialization(n, "diffuse"))
    else:
        smoother.initialize_known(*start)
    return smoother.smooth()


def assert_agree(model, y, theirs, first=0, **timing):
    """From the row `first` on, since the two count the rows of a diffuse start differently."""
    run, smoothed = kac.kalman_filter(model, y, **timing), kac.kalman_smooth(model, y, **timing)
    pairs = [
        (run.log_likelihood_terms, theirs.llf_obs),
        (run.mean, theirs.filtered_state),
        (run.covariance, theirs.filtered_state_cov),
        (run.sd**2, theirs.filtered_state_cov.diagonal().T),
        (run.predicted_mean, theirs.predicted_state[:, :-1]),
        (run.predicted_covariance, theirs.predicted_state_cov[..., :-1]),
        (smoothed.mean, theirs.smoothed_state),
        (smoothed.covariance, theirs.smoothed_state_cov),
        (smoothed.sd**2, theirs.smoothed_state_cov.diagonal().T),
    ]
    if not theirs.filter_univariate:
        pairs.append((run.predicted_observation, theirs.forecasts))
        pairs.append((run.predicted_observation_covariance, theirs.forecasts_error_cov))
        pairs.append((run.predicted_observation_variance, theirs.forecasts_error_cov.diagonal().T))
    for ours, other in pairs:
        expected = np.moveaxis(other, -1, 0).reshape(ours.shape)
        assert_allclose(ours[first:], expected[first:], rtol=1e-8, atol=1e-8)
    return smoothed


def random_parts(rng, size, n, *stack):
    matrix, root = rng.normal(size=(*stack, size, n)), rng.normal(size=(*stack, size, size))
    covariance = root @ root.mT / size + 0.1 * np.eye(size)
    return 0.7 * matrix / math.sqrt(n), covariance, rng.normal(size=(*stack, size))


@pytest.mark.parametrize("initial_sd", [math.sqrt(1e7), math.inf])
def test_the_nile(initial_sd):
    y, one = nile.load().data[["volume"]].to_numpy(), np.eye(1)
    model = kac.models.LocalLevel(level_sd=38, noise_sd=123, initial_sd=initial_sd)
    start = (np.zeros(1), 1e7 * one) if initial_sd < math.inf else None
    theirs = peer(y, start, (one, 38**2 * one), (one, 123**2 * one))
    smoothed = assert_agree(model, y, theirs, first=int(start is None))
    assert_allclose(smoothed.mean[0], theirs.smoothed_state[0, 0], rtol=1e-8)
    assert_allclose(smoothed.sd[0] ** 2, theirs.smoothed_state_cov[0, 0, 0], rtol=1e-8)


@pytest.mark.parametrize("unit", ["week", "year"])
def test_co2_with_its_gaps(unit):
    data = co2.load().data
    model = kac.models.TrendSeasonal(initial_mean=315, initial_sd=3)
    if unit == "week":
        model = model.replace(period=52.18, level_sd=0.1, slope_sd=1e-3, season_sd=3e-3)
    timing = {"times": "index", "unit": unit}
    steps = np.diff(kac.kalman_filter(model, data, **timing).problem.schedule.times, append=1e3)
    move = tuple(map(np.array, zip(*map(model.transition_matrices, steps), strict=True)))
    start = model.initial_moments()[0], 9 * np.eye(8)
    theirs = peer(data.to_numpy(), start, move, (model.sensor[None], np.eye(1) * 0.3**2))
    assert data.co2.isna().sum() == 59
    assert_agree(model, data, theirs, **timing)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("n", "width"), [(1, 1), (1, 3), (2, 2), (4, 1), (7, 3), (17, 2), (35, 1)])
def test_random_models(n, width, missing):
    rng = np.random.default_rng([n, width])
    y = np.where(rng.random((350, width)) < missing, np.nan, rng.normal(size=(350, width)))
    start, move = random_parts(rng, n, n)[:0:-1], random_parts(rng, n, n)
    sensor = random_parts(rng, width, n)
    assert_agree(Fixed(start=start, move=move, sensor=sensor), y, peer(y, start, move, sensor))


@pytest.mark.filterwarnings("ignore:The univariate filtering approach")
@pytest.mark.parametrize("batch_entries", [1, 2**20])
@pytest.mark.parametrize("diffuse", [False, True])
@pytest.mark.parametrize(("n", "width"), [(2, 3), (6, 2)])
def test_random_models_that_vary(n, width, diffuse, batch_entries, monkeypatch):
    monkeypatch.setattr(system, "BATCH_ENTRIES", batch_entries)
    rng = np.random.default_rng([n, width])
    y = np.where(rng.random((60, width)) < 0.2, np.nan, rng.normal(size=(60, width)))
    start = None if diffuse else random_parts(rng, n, n)[:0:-1]
    move, sensor = random_parts(rng, n, n, 60), random_parts(rng, width, n, 60)
    model, theirs = (
        Varying(start=start or (np.zeros(n), math.inf), move=move, sensor=sensor),
        peer(y, start, move, sensor),
    )
    smoothed = assert_agree(model, y, theirs, first=theirs.nobs_diffuse)
    if diffuse:  # the first rows are the limit of ever vaguer starts
        vague = peer(y, (np.zeros(n), 1e9 * np.eye(n)), move, sensor)
        assert_allclose(smoothed.mean, vague.smoothed_state.T, atol=1e-2)


def test_a_long_series_goes_on_from_batch_to_batch(monkeypatch):
    monkeypatch.setattr(system, "BATCH_ENTRIES", 8000)  # long enough to be rotated
    rng = np.random.default_rng(0)
    start, move, sensor = (np.ones(17), np.eye(17)), *(random_parts(rng, k, 17) for k in (17, 1))
    y = np.where(rng.random((900, 1)) < 0.05, np.nan, rng.normal(size=(900, 1)))
    assert_agree(Fixed(start=start, move=move, sensor=sensor), y, peer(y, start, move, sensor))
