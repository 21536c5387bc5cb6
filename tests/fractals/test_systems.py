import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statistics_checks import assert_mean_is

import kacflow as kac

MOMENTS = {
    "leaf": [0.524221, 0.499668, 0.023028, 0.002866, 0.029170],
    "swapped": [0.529427, 0.217301, 0.008558, 0.002872, 0.013529],
    "tree": [0.476009, 0.280955, 0.013800, 0.001581, 0.037792],
    "sierpinski": [1 / 2, math.sqrt(3) / 6, 1 / 18, 0, 1 / 18],
    "dragon": [2 / 5, 1 / 5, 0.14, -0.03, 0.06],
}
HALF, TURN = np.eye(2) / 2, np.array([[0.6, -0.8], [0.8, 0.6]])


def named(name):
    if name == "swapped":
        return kac.fractal("leaf").with_probabilities([0.7007, 0.2993])
    return kac.fractal(name)


def moments(points, weights=None):
    covariance = np.cov(points.T, aweights=weights, ddof=0)
    return [*np.average(points, axis=0, weights=weights), *covariance[np.triu_indices(2)]]


def random_system(seed, n_dims, n_maps):
    """Every matrix has a norm of at most 0.8."""
    rng = np.random.default_rng(seed)
    matrices = rng.normal(size=(n_maps, n_dims, n_dims))
    matrices *= 0.8 / np.linalg.norm(matrices, 2, axis=(1, 2), keepdims=True)
    return kac.AffineSystem(
        matrices, rng.normal(size=(n_maps, n_dims)), rng.dirichlet([2] * n_maps)
    )


@pytest.mark.parametrize("name", MOMENTS)
def test_exact_moments_and_the_chaos_games_from_afar(name):
    system = named(name)
    exact = [*system.mean, *system.covariance[np.triu_indices(2)]]
    np.testing.assert_allclose(exact, MOMENTS[name], atol=6e-7)
    orbits = [system.chaos_game(20_000, [1e6, -1e6], seed=seed) for seed in range(20)]
    assert_mean_is([moments(orbit.points[500:]) for orbit in orbits], MOMENTS[name], 2e-3)


def test_the_leafs_probabilities_are_the_default_ones():
    leaf = kac.fractal("leaf")
    np.testing.assert_allclose(
        leaf.with_probabilities(None).probabilities, [0.2993, 0.7007], atol=5e-5
    )


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(0, 1000), st.sampled_from([2, 3]), st.integers(1, 4))
def test_orbits_stay_bounded_and_forget_their_start(seed, n_dims, n_maps):
    system, start = random_system(seed, n_dims, n_maps), np.full(n_dims, 50.0)
    far = system.chaos_game(60, start, seed=seed)
    near, powers = system.orbit(far.maps), 0.8 ** np.arange(61)
    radius = np.linalg.norm(system.offsets, axis=1).max() / (1 - 0.8)
    fading = powers * np.linalg.norm(start) + 1e-12
    assert np.all(np.linalg.norm(far.points, axis=1) <= fading + radius)
    assert np.all(np.linalg.norm(far.points - near.points, axis=1) <= fading)
    # One map again and again leads to its fixed point.
    fixed = np.linalg.inv(np.eye(n_dims) - system.matrices[-1]) @ system.offsets[-1]
    np.testing.assert_allclose(system.orbit([n_maps - 1] * 200, start).points[-1], fixed)
    np.testing.assert_allclose(system.fixed_points[-1], fixed)


def test_alternating_offsets_do_not_converge():
    system = kac.AffineSystem(np.zeros((2, 2, 2)), [[1, 2], [-1, -2]])
    assert system.orbit([0, 1] * 50).points[-2:].tolist() == [[1, 2], [-1, -2]]


def test_enumeration_is_the_law_after_so_many_steps():
    system, depth, start = random_system(1, 3, 3), 5, [1.0, 2.0, 3.0]
    points, weights = system.enumerate(depth, start)
    word = [2, 0, 0, 1, 2]
    place = int("".join(map(str, word)), 3)
    np.testing.assert_allclose(points[place], system.orbit(word[::-1], start).points[-1])
    assert weights[place] == pytest.approx(system.probabilities[word].prod())
    assert (len(points), weights.sum()) == (3**depth, pytest.approx(1))
    np.testing.assert_allclose(
        moments(*named("dragon").enumerate(18)), MOMENTS["dragon"], atol=1e-5
    )
    deep = random_system(2, 3, 2)
    points, weights = deep.enumerate(18, deep.mean)
    np.testing.assert_allclose(
        np.cov(points.T, aweights=weights, ddof=0), deep.covariance, atol=1e-3
    )


@pytest.mark.parametrize("depth", [40, 9999, 10**12, -1, 2.5])
def test_an_enumeration_that_cannot_fit_is_refused(depth):
    with pytest.raises(kac.InputError, match="depth"):
        kac.fractal("fern").enumerate(depth)


@pytest.mark.parametrize(
    "matrices",
    [
        [TURN],
        [1.01 * TURN],
        [4 * HALF, HALF],
        [3.1 * TURN, HALF],
        [[[1, 1], [0, 1]]],
        [np.diag([0.1, 1.2])] * 2,
    ],
)
def test_a_system_must_contract_on_average(matrices):
    count = len(matrices)
    with pytest.raises(kac.InputError, match="does not contract on average"):
        kac.AffineSystem(matrices, np.ones((count, 2)), [1 / count] * count)


def test_single_maps_may_expand():
    system = kac.AffineSystem([2.5 * TURN, 0.1 * TURN, np.eye(2)], np.eye(3, 2), [0.4, 0.4, 0.2])
    assert system.lyapunov_exponent == pytest.approx(0.4 * math.log(0.25), abs=0.02)
    assert np.isnan([*system.mean, *system.covariance.ravel(), *system.fixed_points[2]]).all()
    with pytest.raises(kac.InputError, match="unbounded"):
        kac.box_dimension(system)
    with pytest.raises(kac.InputError, match="Pass a system"):
        kac.box_dimension("fern")
    assert kac.draw_fractal(system, 10_000, size=32, seed=1).counts.sum() > 9000
    # Each stretches one way, and yet their products shrink.
    assert (
        kac.AffineSystem([np.diag([1.5, 0.1]), np.diag([0.1, 1.5])], np.eye(2)).lyapunov_exponent
        < -0.8
    )


@pytest.mark.parametrize(
    ("system", "dimension"),
    [
        (lambda: kac.fractal("sierpinski").with_probabilities([0.98, 0.01, 0.01]), math.log2(3)),
        (lambda: kac.AffineSystem([np.eye(2) / 3] * 2, [[0, 0], [2, 1]]), math.log(2, 3)),
        (lambda: kac.AffineSystem([np.eye(3) / 2] * 4, np.eye(4, 3)), 2),
        (lambda: kac.AffineSystem([HALF], [[1, 1]]), 0),
    ],
)
def test_box_dimension(system, dimension):
    assert kac.box_dimension(system()).dimension == pytest.approx(dimension, abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kac.AffineSystem(HALF, [0, 0]), "shapes"),
        (lambda: kac.AffineSystem([HALF], [[0, math.nan]]), "offsets must be finite"),
        (lambda: kac.AffineSystem([HALF] * 2, np.eye(2), [0.5, 0.4]), "sum to 0.9, not 1"),
        (lambda: kac.AffineSystem([HALF] * 2, np.eye(2), [1.5, -0.5]), "at least 0"),
        (lambda: kac.fractal("fren"), "built-ins are leaf"),
        (lambda: kac.fractal("leaf").orbit([0, 2]), "from 0 to 1"),
        (lambda: kac.fractal("leaf").chaos_game(start=[1, 2, 3]), "point of 2 numbers"),
        (lambda: kac.fractal("leaf").chaos_game(10**14), "GB"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(kac.InputError, match=message):
        call()
