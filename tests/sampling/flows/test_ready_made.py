import itertools
import math

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac

SQUARE_COUNTS = [1, 4, 12, 36, 100, 284, 780, 2172, 5916, 16268, 44100]
LONG_COUNTS = {20: 897697164, 50: 5292794668724837206644, 70: 1580784678250571882017480243636}

TARGET, UNIFORM = np.array([1, 2, 3]) / 6, np.ones(3) / 3
KERNEL = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]]) / 2


def test_a_walk_confined_to_a_square():
    """Along the diagonals, the lattice walk is two independent walks on the line."""
    walk = kac.confined_walk(
        lambda x: abs(x[0]) + abs(x[1]) <= 5, 100, start=(0, 0), n_particles=20_000, seed=1
    )
    assert_within_error(walk.probability, walk.probability_se, 0.03883328258**2, 5e-5)


def test_any_symmetric_walk_stays_positive_as_sparre_andersen_found():
    walk = kac.confined_walk(
        lambda x: x >= 0, 50, step=lambda x, rng: kac.Normal(x, 1), n_particles=40_000, seed=1
    )
    assert_within_error(walk.probability, walk.probability_se, math.comb(100, 50) / 4**50, 0.002)


def test_self_avoiding_walks_on_the_square_lattice():
    walks = kac.self_avoiding_walks(70, n_particles=40_000, seed=1)
    exact = dict(enumerate(SQUARE_COUNTS)) | LONG_COUNTS
    lengths, logs = list(exact), [math.log(count) for count in exact.values()]
    assert_within_error(walks.log_counts[lengths], walks.log_counts_se[lengths], logs, 0.015)
    distance = walks.to_pandas().loc[10]
    assert walks.plot().axes[1].lines[0].get_ydata()[10] == distance.mean_square_distance
    assert_within_error(
        distance.mean_square_distance, distance.mean_square_distance_se, 26.242540, 0.15
    )


def test_self_avoiding_walks_on_the_cubic_lattice_match_an_enumeration():
    def neighbours(x, y, z):
        return [site for s in (1, -1) for site in [(x + s, y, z), (x, y + s, z), (x, y, z + s)]]

    paths = [[(0, 0, 0)]]
    for _ in range(6):
        paths = [[*p, site] for p in paths for site in neighbours(*p[-1]) if site not in p]
    square = np.mean([np.dot(p[-1], p[-1]) for p in paths])
    walks = kac.self_avoiding_walks(6, 3, n_particles=50_000, seed=1)
    assert_within_error(walks.log_counts[6], walks.log_counts_se[6], math.log(len(paths)), 0.001)
    assert_within_error(
        walks.mean_square_distance[6], walks.mean_square_distance_se[6], square, 0.04
    )


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_sampled_walks_avoid_themselves(dimension):
    walks = kac.self_avoiding_walks(150, dimension, n_particles=500, seed=1, genealogy=True)
    for walk in walks.sample(20, seed=1):
        assert np.unique(walk, axis=0).shape == (151, dimension)
        assert np.all(np.abs(np.diff(walk, axis=0)).sum(axis=1) == 1)
        assert not walk[0].any()


def three_state_bridges(n_steps, seed):
    return kac.interacting_metropolis(
        lambda x: math.log(TARGET[x]),
        lambda x: kac.Categorical(KERNEL[x]),
        n_steps,
        end=0,
        proposal=lambda x: kac.Categorical(UNIFORM),
        n_particles=5000,
        seed=seed,
    )


def test_the_three_state_bridges():
    paths = np.array([(*path, 0) for path in itertools.product(range(3), repeat=3)])
    law = TARGET[paths[:, 0]] * KERNEL[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    runs = [three_state_bridges(3, seed) for seed in range(30)]
    assert_mean_is([math.exp(run.flow.log_normalizer) for run in runs], 1.875, 0.015)
    starts = [np.bincount(run.flow.particles, run.flow.weights) for run in runs]
    assert_mean_is(starts, [0.2, 0.4, 0.4], 0.004)
    found = [(run.paths() == paths[:, None]).all(axis=2) @ run.flow.weights for run in runs]
    assert_mean_is(found, law / law.sum(), 0.004)


def test_the_start_of_a_long_bridge_has_the_target_law():
    flow = three_state_bridges(30, seed=1).flow
    assert_within_error(flow.mean[-1], flow.mean_se[-1], TARGET @ [0, 1, 2], 0.03)


@pytest.mark.slow
def test_brownian_bridges_from_a_normal_start():
    """The start is N(0, 1) and the end N(0, 2), so given an end of 2 the start is N(1, 1/2)."""
    bridges = kac.interacting_metropolis(
        lambda x: -x * x / 2, lambda x: kac.Normal(x, 0.5), 4, end=2, n_particles=50_000, seed=1
    )
    flow = bridges.flow
    assert_within_error(flow.mean[-1], flow.mean_se[-1], 1, 0.01)
    assert_within_error(flow.log_normalizer, flow.log_normalizer_se, 1 - math.log(2) / 2, 0.015)
    assert np.all(bridges.sample(10, seed=1)[:, -1] == 2)


def oscillator(x):
    return x * x / 2


def test_the_oscillators_ground_state():
    runs = [kac.ground_state(oscillator, dt=0.1, n_particles=20_000, seed=i) for i in range(12)]
    noise = math.sqrt(runs[0].energy_se ** 2 - runs[0].time_step_error ** 2)
    assert_within_error(runs[0].energy, noise, 0.499792, 0.002)
    assert_mean_is([run.energy for run in runs], 0.499792, 0.0006)
    variances = [np.mean(run.flow.predicted_sd[100:] ** 2) for run in runs]
    assert_mean_is(variances, 1.051249, 0.002)


def test_a_small_step_gives_the_ground_state_and_not_its_square():
    runs = [kac.ground_state(oscillator, duration=21, n_particles=2000, seed=i) for i in range(10)]
    assert_mean_is([np.mean(run.flow.sd[700:] ** 2) for run in runs], 1, 0.01)
    assert_mean_is([run.energy for run in runs], 0.5, 0.003)


def box(x):
    return 0.0 if abs(x) < 1 else math.inf


@pytest.mark.parametrize("dt", [0.01, 0.001])
def test_the_error_bar_covers_the_bias_of_the_step_at_a_hard_wall(dt):
    run = kac.ground_state(box, dt=dt, duration=6, n_particles=4000, seed=1)
    assert run.time_step_error > 0.8 * run.energy_se
    assert 0.5 < (math.pi**2 / 8 - run.energy) / run.energy_se < 2.5


def test_walkers_that_have_not_settled_give_no_energy():
    with pytest.raises(kac.AccuracyError, match="not settled"):
        kac.ground_state(oscillator, 3, duration=1.5, n_particles=20_000, seed=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kac.confined_walk([-5, 5], 3), "inside must be a function"),
        (lambda: kac.confined_walk(abs, 3, start="0"), "start must be a number"),
        (lambda: kac.self_avoiding_walks(3, 4), "dimension"),
        (lambda: kac.ground_state(oscillator, dt=0), "dt must be a positive"),
        (lambda: kac.ground_state(oscillator, dt=100), "at least 3 steps"),
        (lambda: kac.interacting_metropolis(abs, abs, 3, end=0), "kernel must return a law"),
        (lambda: kac.interacting_metropolis(np.log, kac.Poisson, 3, end=0), "positive density"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(kac.InputError, match=message):
        call()
