"""One model object means the same to the exact filter, to particles and to `simulate`."""

import math

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.filtering.kalman import asking, system
from kacflow.filtering.particle import prepare


class Driven(kac.LinearGaussian):
    """Depends on every part of the clock, and not consistently under substeps."""

    state_names = ("stock", "flow")
    counters = ("flow",)
    observes_spans = False

    def initial_moments(self):
        return [1, -1], [[1, 0.5], [0.5, 1]]

    def transition_matrices(self, t, dt, u):
        return np.array([[0.8, 0.0], [dt, 1.0]]), (dt, 0.2), (u + math.sin(t), 0.0)

    def observation_matrices(self, t, dt, u):
        noise = np.array([[2.0 + dt, 1.0], [1.0, 3.0]])
        return np.array([[1.0, 0.0], [math.cos(t), 1.0]]), noise, (u, 0.0)


class Plain(kac.LinearGaussian):
    def initial_moments(self):
        return [0, 0], [1, 0]

    def transition_matrices(self):
        return [[0.5, 1], [0, 0.5]], [[1, 1], [1, 1]], [0, 1]

    def observation_matrices(self):
        return [1, -1], 2, 0.5


class Bucy(kac.KalmanBucy):
    def initial_moments(self):
        return 0.0, 1.0

    def drift_matrices(self):
        return -1.0, 1.0, 0.5

    def increment_matrices(self):
        return 1.0, 1.0


TIMES, U = [0.5, 1.0, 1.0, 3.2, 3.5, 5.0], [0.3, -1, 0.5, 1, 0, -0.5]
DATES = np.datetime64("2024-01-01") + np.array([0, 3, 3, 10, 24, 25])
GRID = {"covariates": [0, 2, -1], "covariate_times": [-1, 2.1, 6]}
CASES = [
    (Driven(), {"covariates": U}),
    (Driven(), {"covariates": U, "t0": -2, "dt": 0.5}),
    (Driven(), {"covariates": U, "times": TIMES}),
    (Driven(), {"covariates": U, "times": DATES, "unit": "week"}),
    (Driven(), {"times": TIMES, "t0": 0, "dt": 0.7, **GRID}),
    (Driven(), {"times": TIMES, "dt": 0.7, "interpolation": "linear", **GRID}),
    pytest.param(Plain(), {"times": [0, 1, 1, 4, 5, 7], "dt": 1}, marks=pytest.mark.slow),
    pytest.param(Bucy(), {"times": TIMES, "t0": 0}, marks=pytest.mark.slow),
    (kac.models.AR1(c=2, tau=2), {"times": TIMES, "t0": 0}),
    (kac.models.LocalLevel(initial_sd=2), {"times": DATES}),
    pytest.param(
        kac.models.ConstantVelocity(noise_sd=2, aspect=0.6, initial_sd=1, initial_velocity_sd=1),
        {"times": TIMES},
        marks=pytest.mark.slow,
    ),
    pytest.param(
        kac.models.TrendSeasonal(harmonics=2, period=3, noise_sd=2, initial_sd=1),
        {"times": TIMES},
        marks=pytest.mark.slow,
    ),
]


@pytest.mark.parametrize(("model", "timing"), CASES)
def test_particles_agree_with_the_exact_filter(model, timing):
    y = kac.simulate(model, 6, seed=1, backend="python", **timing).observations
    y.reshape(6, -1)[4, 0] = math.nan
    exact = kac.kalman_filter(model, y, **timing)
    run = kac.particle_filter(model, y, n_particles=100_000, seed=2, **timing)
    assert (run.names, run.mean.shape) == (exact.names, exact.mean.shape)
    assert_within_error(run.log_likelihood, run.log_likelihood_se, exact.log_likelihood, 0.05)
    assert_within_error(run.mean, run.mean_se, exact.mean, 0.1)


class Uncompilable(Plain):
    def observation_matrices(self, t):
        return [float(f"{t:.1f}"), 1], 1.0


@pytest.mark.parametrize(
    ("model", "timing", "n_compiled"),
    [(Driven(), CASES[4][1], 2), (Uncompilable(), {}, 0), (Driven(), CASES[2][1], 2)],
)
def test_compiled_matrices_are_those_of_python(model, timing, n_compiled, monkeypatch):
    y = np.arange(12.0).reshape(6, 2) if n_compiled else np.arange(6.0)
    plain, answers = kac.kalman_filter(model, y, **timing), []

    def ask(*arguments):
        answers.append(asking.ask_compiled(*arguments))
        return answers[-1]

    monkeypatch.setattr(system, "ask_compiled", ask)
    monkeypatch.setattr(system, "_MANY_CASES", 2)
    monkeypatch.setattr(system, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(kac.kalman_filter(model, y, **timing).mean, plain.mean, 1e-12)
    assert answers
    assert sum(parts is not None for parts in answers) == n_compiled


@pytest.mark.slow
def test_simulated_observations_have_the_predicted_law():
    model, timing = CASES[4]
    y = kac.simulate(model, 6, n_paths=20_000, seed=1, **timing).observations
    exact = kac.kalman_filter(model, np.full((6, 2), math.nan), **timing)
    standard = (y - exact.predicted_observation) / np.sqrt(exact.predicted_observation_variance)
    assert_mean_is(standard, 0, 0.01)
    assert_mean_is(standard**2, 1, 0.02)


@pytest.mark.parametrize("model", [kac.models.AR1(), kac.models.LocalLevel(initial_sd=1)])
def test_scalar_models_stay_vectorised(model):
    program = prepare(model, [1.0, 2.0], {})[1]
    assert program.shapes.state.is_number
    assert not program.kernel.obstacles
