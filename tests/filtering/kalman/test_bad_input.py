"""Odd but valid input is filtered, and bad input is named."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from known_models import Fixed
from numpy.testing import assert_allclose

import kacflow as kac
from kacflow.filtering.kalman.model import has_exact_filter

AR1 = kac.models.AR1


class Pair(Fixed):
    start: tuple = ([0, 0], 1.0)
    move: tuple = (0.5, 1.0)
    sensor: tuple = (1.0, 1.0)


@pytest.mark.parametrize("n_rows", [3, 100])
def test_missing_rows_only_predict(n_rows):
    run = kac.kalman_filter(AR1(initial_mean=8), [math.nan] * n_rows)
    assert run.log_likelihood == 0
    assert_allclose([run.mean[:3], run.sd[:3] ** 2], [[8, 4, 2], [1, 1.25, 1.3125]])


def test_a_missing_component_leaves_the_others():
    run = kac.kalman_filter(Pair(), [[1, None], [-0.5, None], [2, None]])
    assert run.log_likelihood == pytest.approx(-5.249405, abs=1e-6)


def test_a_far_outlier_has_its_exact_cost():
    run = kac.kalman_filter(AR1(), [1e6 * math.sqrt(2)])
    assert run.log_likelihood == pytest.approx(-5e11 - math.log(4 * math.pi) / 2, rel=1e-15)


def test_a_repeated_stamp_observes_the_same_state_again():
    run = kac.kalman_filter(AR1(), [1, 2], times=[3, 3])
    assert_allclose([run.mean[-1], run.sd[-1] ** 2], [1, 1 / 3])


def test_a_known_start_and_no_noise():
    run = kac.kalman_filter(AR1(initial_sd=0, tau=0), [0, 2, 2], times=[0, 1, 1])
    assert_allclose(run.log_likelihood_terms, [0, -2 - math.log(2 * math.pi) / 2, 0])
    assert run.sd.tolist() == [0, 0, 0]


@pytest.mark.parametrize("n_rows", [2, 100])
def test_an_impossible_value_is_named(n_rows):
    y, model = np.append(np.ones(n_rows), 2), kac.models.LocalLevel(level_sd=0, noise_sd=0)
    with pytest.raises(kac.ExtinctionError, match=f"row {n_rows}"):
        kac.kalman_filter(model, y)


def test_an_overflow_is_named():
    with pytest.raises(kac.ModelError, match="overflows at row 400"):
        kac.kalman_filter(AR1(a=10), [None] * 400 + [1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, math.inf], "row 1"),
        (np.ones((5, 2)), r"\(5, 2\)"),
        ([[1, 2, 3]], r"\(1, 3\)"),
        ([], "no rows"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(kac.InputError, match=message):
        kac.kalman_filter(AR1(), data)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"move": (0.5, -1.0)}, "transition_matrices gave a covariance"),
        ({"move": (0.5, math.nan)}, "transition_matrices gave a covariance"),
        ({"move": (0.5, [[1, 0.5], [0, 1]])}, "transition_matrices gave a covariance"),
        ({"sensor": (1.0, [[1, 2], [2, 1]])}, "observation_matrices gave a covariance"),
        ({"start": ([0, 0], [1, -1])}, "initial_moments gave a covariance"),
        ({"start": ([0, math.nan], 1)}, "initial_moments must be finite"),
        ({"move": (math.inf, 1.0)}, "not finite"),
        ({"move": (np.eye(3), 1.0)}, r"shape \(2, 2\), not \(3, 3\)"),
        ({"move": (0.5, 1.0, [1, 2, 3])}, r"offset from Pair.transition_matrices"),
        ({"move": (0.5,)}, r"must return \(matrix, covariance"),
        ({"move": ([[1, 0], [1]], 1.0)}, r"must return \(matrix, covariance"),
    ],
)
def test_bad_matrices(parts, message):
    with pytest.raises(kac.ModelError, match=message):
        kac.kalman_filter(Pair(**parts), np.ones((3, 2)))


def test_a_fault_names_its_moment_and_line():
    class Fading(Pair):
        def transition_matrices(self, t):
            return 0.5, 2.5 - t

    class Broken(Pair):
        def transition_matrices(self):
            return 1 / 0

    with pytest.raises(kac.ModelError, match=r"at t=3\.0"):
        kac.kalman_filter(Fading(), np.ones((9, 2)))
    with pytest.raises(kac.ModelError, match="return 1 / 0"):
        kac.kalman_filter(Broken(), np.ones((9, 2)))


def test_matrices_that_are_blind_to_dt_need_even_steps():
    with pytest.raises(kac.InputError, match="takes no `dt`"):
        kac.kalman_filter(Pair(), np.ones((3, 2)), times=[0, 1, 3])
    gap = kac.kalman_filter(Pair(), np.ones((3, 2)), times=[0, 1, 3], dt=1)
    filled = kac.kalman_filter(Pair(), [[1, 1], [1, 1], [None, None], [1, 1]])
    assert gap.log_likelihood == pytest.approx(filled.log_likelihood)


def test_a_model_that_departs_from_its_matrices_is_refused():
    class Robust(AR1):
        def observation(self, x):
            return kac.StudentT(3, x, 1)

    assert has_exact_filter(AR1())
    assert not has_exact_filter(Robust())
    with pytest.raises(kac.InputError, match="its own `observation`"):
        kac.kalman_filter(Robust(), [1])


def test_a_diffuse_start_is_simulated_from_its_mean_and_never_filtered_by_particles():
    model = kac.models.LocalLevel(initial_mean=7)
    assert kac.simulate(model, 2, seed=1, backend="python").states[0] == 7
    with pytest.raises(kac.ModelError, match="diffuse start"):
        kac.particle_filter(model, [1, 2])


def test_a_used_model_can_be_pickled():
    model = kac.models.ConstantVelocity(noise_sd=3)
    kac.simulate(model, 2, seed=1, backend="python")
    kac.kalman_filter(model, np.ones((2, 2)))
    assert pickle.loads(pickle.dumps(model)).parameters == model.parameters


def test_labels_reach_the_table():
    y = pd.DataFrame(np.ones((3, 2)), index=pd.date_range("2020", periods=3, freq="s"))
    table = kac.kalman_filter(kac.models.ConstantVelocity(), y, times="index").to_pandas()
    assert table.index.equals(y.index)
    assert_allclose(table["vx_sd"][:2], [math.inf, math.sqrt(2 + 1 / 3)])
