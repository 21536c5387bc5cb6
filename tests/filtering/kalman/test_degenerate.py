"""Singular, diffuse and ill-conditioned models, beside the recursions in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from known_models import Fixed
from numpy.testing import assert_allclose
from statistics_checks import assert_mean_is

import kacflow as kac

HUGE = Fraction(10**60)  # stands for an infinite variance
exactly = np.vectorize(lambda x: HUGE if x == math.inf else Fraction(float(x)), otypes=[object])


def rounded(variances):
    variances = variances.astype(float)
    return np.where(variances > 1e40, math.inf, variances)


def condition_directly(model, y):
    """Condition the joint law of all states and values on one value after another."""
    (mean, covariance), (f, q), (h, r) = (
        map(exactly, part) for part in (model.start, model.move, model.sensor)
    )
    n, terms, filtered, places = len(mean), [], [], []

    def append(matrix, noise):
        nonlocal mean, covariance
        cross = matrix @ covariance[places[-1]]
        mean = np.append(mean, matrix @ mean[places[-1]])
        own = cross[:, places[-1]] @ matrix.T + noise
        covariance = np.block([[covariance, cross.T], [cross, own]])
        return np.arange(len(mean) - len(noise), len(mean))

    for row in y:
        places.append(append(f, q) if places else np.arange(n))
        terms.append(0.0)
        for i, value in zip(append(h, r), row, strict=True):
            if not math.isnan(value) and (variance := covariance[i, i]):
                residual, gain = Fraction(value) - mean[i], covariance[i] / variance
                mean, covariance = (
                    mean + gain * residual,
                    covariance - np.outer(gain, covariance[i]),
                )
                if variance < 1e40:
                    terms[-1] -= (math.log(2 * math.pi * variance) + residual**2 / variance) / 2
        filtered.append((mean[places[-1]], covariance.diagonal()[places[-1]]))
    smoothed = [(mean[place], covariance.diagonal()[place]) for place in places]
    return terms, np.array(filtered), np.array(smoothed)


def assert_exact(model, y, tolerance=1e-9):
    terms, *moments = condition_directly(model, y)
    run, smoothed = kac.kalman_filter(model, y), kac.kalman_smooth(model, y)
    assert_allclose(run.log_likelihood_terms, terms, rtol=tolerance, atol=tolerance)
    for result, exact in zip((run, smoothed), moments, strict=True):
        shape, sd = result.mean.shape, np.sqrt(rounded(exact[:, 1]))
        means = exact[:, 0].astype(float).reshape(shape)
        assert_allclose(result.mean, means, rtol=tolerance, atol=tolerance)
        assert_allclose(result.sd, sd.reshape(shape), rtol=tolerance, atol=1e-12)
        proper = result.covariance[np.isfinite(sd).all(axis=1)]
        assert np.array_equal(proper, proper.mT)
        sizes = np.trace(proper, axis1=1, axis2=2)[:, None]
        assert np.all(np.linalg.eigvalsh(proper) >= -1e-14 * sizes)


def degenerate_case(seed, n_rows):
    """Small whole numbers give exact zeros, exact cancellations and possible data."""
    rng = np.random.default_rng(seed)
    n, width = rng.integers(1, 4, 2)
    f, h = rng.integers(-1, 2, (n, n)) / 2, rng.integers(-1, 3, (width, n))
    first, noise, error = (rng.integers(-1, 2, (k, rng.integers(k + 1))) for k in (n, n, width))
    diffuse = rng.random(n) < 0.4
    first[diffuse] = 0
    x, y = (first @ rng.integers(-3, 4, first.shape[1]) + 5.0 * diffuse), []
    for _ in range(n_rows):
        y.append(h @ x + error @ rng.integers(-3, 4, error.shape[1]))
        x = f @ x + noise @ rng.integers(-3, 4, noise.shape[1])
    start = np.zeros(n), first @ first.T + np.diag(np.where(diffuse, math.inf, 0))
    model = Fixed(start=start, move=(f, noise @ noise.T), sensor=(h, error @ error.T))
    return model, np.where(rng.random((n_rows, width)) < 0.25, np.nan, y)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6))
def test_singular_and_partly_diffuse_models(seed):
    assert_exact(*degenerate_case(seed, 5))


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.integers(0, 10**6))
@example(1217)  # the first sensor leaves the second only rounding error to see
@example(1303)  # a small signal is the difference of two noisy values
def test_the_quick_recursions_agree_with_the_square_roots_on_singular_models(seed):
    model, y = degenerate_case(seed, 30)
    # Only a series of some length is given to the covariance recursions.
    padded = np.vstack([y, np.full_like(y[:3], np.nan)])
    filtered = "mean", "sd", "predicted_sd", "log_likelihood_terms"
    for function, names in (kac.kalman_filter, filtered), (kac.kalman_smooth, filtered[:2]):
        quick, careful = function(model, padded), function(model, y)
        for name in names:
            assert_allclose(getattr(quick, name)[:30], getattr(careful, name), 1e-8, 1e-8)


def trend(variance, noise):
    start, move = (
        (np.zeros(2), np.diag([variance] * 2)),
        (np.triu(np.ones((2, 2))), noise * np.eye(2)),
    )
    return Fixed(start=start, move=move, sensor=(np.eye(1, 2), noise * np.eye(1)))


def test_a_vague_start_with_a_sharp_sensor():
    y = 1e-3 * np.random.default_rng(0).normal(size=(200, 1))
    assert_exact(trend(1e12, 1e-6), y[:8], tolerance=1e-6)
    vague, diffuse = (kac.kalman_filter(trend(v, 1e-6), y) for v in (1e12, math.inf))
    assert_allclose(vague.log_likelihood_terms[2:], diffuse.log_likelihood_terms[2:], atol=1e-6)


def test_two_sharp_sensors_that_nearly_coincide():
    small = 2.0**-30  # its square is lost beside 1
    sensor = np.array([[1, 1, 1], [1, 1, 1 + small]]), small**2 * np.eye(2)
    model = Fixed(start=(np.zeros(3), np.eye(3)), move=(np.eye(3), np.zeros((3, 3))), sensor=sensor)
    assert_exact(model, np.array([[1.0, 1.0]] * 3), tolerance=1e-5)


def test_a_small_difference_of_two_large_states():
    f = np.array([[1, 0, 0], [0.5, 0.5, 0], [1, -1, 0]])
    y, runs = np.random.default_rng(0).normal(size=100), []
    for common in 0, 1e11:
        q = common * np.outer([1, 1, 0], [1, 1, 0]) + np.eye(3)
        model = Fixed(start=(np.zeros(3), 1.0), move=(f, q), sensor=([0, 0, 1], 1.0))
        runs.append(kac.kalman_filter(model, y).log_likelihood)
    assert runs[1] == pytest.approx(runs[0], abs=1e-3)


def test_a_moving_average_observed_without_noise_is_smoothed_stably():
    move = np.eye(2, k=1), np.outer([1, 0.25], [1, 0.25])
    model = Fixed(
        start=(np.zeros(2), np.eye(2)), move=move, sensor=(np.eye(1, 2), np.zeros((1, 1)))
    )
    assert_exact(model, np.random.default_rng(0).integers(-9, 9, (30, 1)) * 1.0)


def test_paths_have_the_smoothed_law():
    y, model = [None, 1.0, 3.0, None, 2.0, 4.0], trend(math.inf, 1.0)
    smoothed = kac.kalman_smooth(model, y, n_paths=20_000, seed=1)
    assert_mean_is(smoothed.paths, smoothed.mean, 0.03)
    assert_mean_is(((smoothed.paths - smoothed.mean) / smoothed.sd) ** 2, 1, 0.02)
    # A slope without noise ties the rows of each path together.
    rigid = model.replace(move=(model.move[0], [1, 0]))
    slopes = kac.kalman_smooth(rigid, y, n_paths=5, seed=1).paths[:, :, 1]
    assert_allclose(slopes, slopes[:, :1].repeat(6, axis=1), atol=1e-12)
    assert slopes[:, 0].std() > 0.05
