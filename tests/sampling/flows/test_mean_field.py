import math
from typing import NamedTuple

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac


class Moments(NamedTuple):
    first: float
    second: float


class Herd(kac.FeynmanKac):
    """Each particle is drawn afresh about a multiple of the mean, and weighed by its distance."""

    pull: float = 1.0
    tilt: float = 0.0

    def initial(self):
        return kac.Normal(1, 1)

    def averaged(self, x):
        return Moments(x, x * x)

    def transition(self, x, averages):
        return kac.Normal(self.pull * averages.first, 1)

    def log_potential(self, x, averages):
        return self.tilt * (x - averages.first) / math.sqrt(averages.second - averages.first**2)


@pytest.mark.parametrize(
    ("backend", "n", "precision"), [("compiled", 20_000, 0.03), ("python", 100, 0.5)]
)
def test_potentials_see_the_predictor_and_moves_the_corrected_measure(backend, n, precision):
    model, options = Herd(pull=0.5, tilt=0.4), {"n_particles": n, "seed": 1, "backend": backend}
    flow = kac.feynman_kac(model, 2, **options)
    assert_within_error(flow.mean, flow.mean_se, [1.4, 1.1, 0.95], precision)
    assert_within_error(flow.log_normalizer, flow.log_normalizer_se, 3 * 0.08, precision / 10)
    np.testing.assert_allclose(flow["first"].mean, flow.mean)


def test_the_error_bars_include_the_feedback():
    """The mean is a random walk with steps of variance 1/N, which no lineage shows."""
    flows = [kac.feynman_kac(Herd(), 24, n_particles=400, seed=seed) for seed in range(60)]
    assert_mean_is([(flow.mean[-1] - 1) ** 2 for flow in flows], 25 / 400, 0.02)
    student = 1.2  # for eight runs
    assert_mean_is([(flow.mean_se[-1] / student) ** 2 for flow in flows], 25 / 400, 0.006)


def test_one_population_has_no_error_bar():
    alone = kac.feynman_kac(Herd(), 3, n_particles=400, seed=1, n_runs=1)
    assert np.isinf([*alone.mean_se, alone.log_normalizer_se]).all()
    assert np.array_equal(alone.mean, kac.feynman_kac(Herd(), 3, n_particles=400, seed=1).mean)


def test_the_automatic_size_goes_by_the_runs():
    flow = kac.feynman_kac(Herd(tilt=1), 9, seed=1, target_error=0.01)
    assert_within_error(flow.log_normalizer, flow.log_normalizer_se, 10 * 0.5, 0.0125)
