"""Each update against its textbook formula."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statistics_checks import assert_mean_is

import kacflow as kac
from kacflow.filtering.ensemble import analysis
from kacflow.filtering.ensemble.divergence import diverged_rows
from kacflow.filtering.ensemble.geometry import find_neighbours, gaspari_cohn
from kacflow.filtering.ensemble.local import LocalAnalysis
from kacflow.filtering.ensemble.workers import Workers

quick = settings(max_examples=40, deadline=None, derandomize=True)
sizes = st.integers(1, 35)


def centred(rng, n_rows, n):
    values = rng.normal(size=(n_rows, n))
    return values - values.mean(axis=1, keepdims=True)


def plain_etkf(x, table):
    s, d, n = table[:, :-1], table[:, -1], x.shape[1]
    values, vectors = np.linalg.eigh(np.eye(n) + s.T @ s)
    weights = vectors / values @ vectors.T @ s.T @ d / np.sqrt(n - 1)
    return x @ (weights[:, None] + vectors / np.sqrt(values) @ vectors.T)


@quick
@given(sizes, sizes, st.integers(2, 30), st.sampled_from([0, 1e-90, 1e-3, 1, 1e3]))
def test_the_transforms_match_an_eigendecomposition(n_state, n_observed, n, scale):
    rng = np.random.default_rng(n)
    x = centred(rng, n_state, n)
    table = np.column_stack([scale * centred(rng, n_observed, n), rng.normal(size=n_observed)])
    tolerance = 1e-10 + 1e-12 * scale**2
    innovation = analysis.decompose(table)
    covariance, d = np.eye(n_observed) + table[:, :-1] @ table[:, :-1].T, table[:, -1]
    exact = d @ np.linalg.solve(covariance, d), np.linalg.slogdet(covariance)[1] / 2
    np.testing.assert_allclose(innovation[1:3], exact, atol=tolerance)
    whole = analysis.transform(x, innovation)
    np.testing.assert_allclose(whole, plain_etkf(x, table), atol=tolerance)

    sites, stations = rng.uniform(0, 10, n_state), rng.uniform(0, 10, n_observed)
    stations[0] = sites[0]
    neighbours = find_neighbours(kac.Geometry(sites, stations), 1.5)
    local = LocalAnalysis(neighbours, n, Workers(1)).transform(x, table)
    for i, site in enumerate(sites):
        tapered = table * np.sqrt(gaspari_cohn(abs(stations - site) / 1.5))[:, None]
        np.testing.assert_allclose(local[i], plain_etkf(x[i : i + 1], tapered)[0], atol=tolerance)


@pytest.mark.parametrize("n_observed", [3, 7])
def test_perturbed_observations_have_the_kalman_mean_and_on_average_its_covariance(n_observed):
    rng = np.random.default_rng(1)
    x, table = (
        centred(rng, 2, 6),
        np.column_stack([centred(rng, n_observed, 6), np.arange(n_observed)]),
    )
    exact = plain_etkf(x, table)
    draws = [analysis.perturb(x, analysis.decompose(table), rng) for _ in range(2000)]
    np.testing.assert_allclose(draws[0].mean(axis=1), exact.mean(axis=1))
    assert_mean_is([np.cov(draw) for draw in draws], np.cov(exact), 0.005)


@quick
@given(sizes, st.integers(2, 30))
def test_rotation_keeps_the_mean_and_the_covariance(n_state, n):
    rng = np.random.default_rng(n)
    x = centred(rng, n_state, n)
    rotated = analysis.rotate(x, rng)
    np.testing.assert_allclose(rotated.sum(axis=1), 0, atol=1e-9)
    np.testing.assert_allclose(rotated @ rotated.T, x @ x.T, atol=1e-9)


@pytest.mark.parametrize("n_state", [2, 7])
def test_rotation_favours_no_member_and_no_direction(n_state):
    rng = np.random.default_rng(1)
    x = centred(rng, n_state, 5)
    draws = np.array([analysis.rotate(x, rng) for _ in range(2000)])
    assert_mean_is(draws, 0, 0.05)
    assert_mean_is(draws**2, np.tile(x.var(axis=1)[:, None], 5), 0.1)


def test_the_taper_is_the_polynomial_of_gaspari_and_cohn():
    r = np.linspace(1, 2, 11)
    outer = r**5 / 12 - r**4 / 2 + 5 * r**3 / 8 + 5 * r**2 / 3 - 5 * r + 4 - 2 / (3 * r)
    np.testing.assert_allclose(gaspari_cohn(r), outer, atol=1e-12)
    np.testing.assert_allclose(gaspari_cohn(np.array([0, 0.5, 2, 9])), [1, 263 / 384, 0, 0])


def test_a_periodic_axis_agrees_with_the_same_distance_written_out():
    def on_a_cylinder(a, b):
        around, along = abs(a - b).T
        return np.hypot(np.minimum(around % 10, 10 - around % 10), along)

    rng = np.random.default_rng(1)
    sites, stations = rng.uniform(-12, 12, (2, 60, 2))
    sites[0] = stations[0] = -1e-20
    built_in = find_neighbours(kac.Geometry(sites, stations, period=(10, np.inf)), 2.0)
    written = find_neighbours(kac.Geometry(sites, stations, distance=on_a_cylinder), 2.0)
    for ours, theirs in zip(built_in, written, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": [0, np.nan]}, "state must be finite"),
        ({"observations": [[0, 1]]}, "same coordinates"),
        ({"period": 0}, "period must be a positive"),
        ({"period": (1, 2)}, "period must be a positive"),
        ({"period": 4, "distance": np.subtract}, "not both"),
        ({"distance": np.subtract}, "at least 0"),
        ({"observations": [50]}, "no observation is within reach"),
    ],
)
def test_a_bad_geometry_is_refused(options, message):
    with pytest.raises(kac.KacflowError, match=message):
        find_neighbours(kac.Geometry(**{"state": [0, 1], "observations": [1]} | options), 1.0)


def alarms(residuals):
    return diverged_rows(residuals, np.nansum(residuals**2, axis=1))


@pytest.mark.parametrize("shape", [(20_000, 1), (300, 1000)])
def test_sound_residuals_raise_no_alarm(shape):
    assert not len(alarms(np.random.default_rng(1).normal(size=shape)))


def test_one_lost_variable_among_a_thousand_raises_the_alarm_until_it_is_found():
    residuals = np.random.default_rng(1).normal(size=(300, 1000))
    residuals[100:150, 17] += 4
    rows = alarms(residuals)
    assert 100 <= rows[0] < 115
    assert 145 < rows[-1] < 175
