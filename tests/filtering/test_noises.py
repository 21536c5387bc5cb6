import math
import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, stats
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac

Y = [1, -0.5, 2]
MODE = [0.468966, -0.124138, 0.972414]  # of (x0, w1, w2), which is their mean too
LOG_TWO_PI = math.log(2 * math.pi)


class Linear(kac.NoiseDriven):
    a: float = 0.5
    initial_sd: float = 1.0
    tau: float = 1.0

    def initial(self):
        return kac.Normal(0, self.initial_sd)

    def noise(self):
        return kac.Normal(0, 1)

    def dynamics(self, x, w):
        return self.a * x + w

    def observation(self, x):
        return kac.Normal(x, self.tau)


class Measured(kac.NoiseDriven):
    initial, noise = Linear.noise, Linear.noise

    def dynamics(self, x, w):
        return x / 2 + w

    def observation_noise(self):
        return kac.Normal(0, 2)

    def measurement(self, x, v):
        return x + v / 2


class Scored(Measured):
    def log_observation(self, x, y):
        return kac.Normal(x, 1).log_density(y)


class Swing(NamedTuple):
    angle: float
    speed: float


class Pendulum(kac.NoiseDriven):
    """From a known start, with one noise for two states, a torque, and heavy-tailed errors."""

    max_dt = 0.25

    def initial(self):
        return Swing(1.0, 0.0)

    def noise(self, dt):
        return kac.Normal(0, math.sqrt(dt))

    def dynamics(self, x, w, dt, u):
        speed = x.speed + (u - math.sin(x.angle)) * dt + 0.3 * w * math.exp(0.2 * x.angle)
        return Swing(x.angle + speed * dt, speed)

    def observation(self, x):
        return kac.StudentT(4, math.sin(x.angle), 0.2)


class Chaotic(kac.NoiseDriven):
    def initial(self):
        return kac.Normal(0, 1)

    def noise(self):
        return kac.Normal(0, 0.02)

    def dynamics(self, x, w):
        return 3 * math.sin(x) + w

    def observation(self, x):
        return kac.Normal(x, 0.1)


def least_squares(model, y):
    """`Linear`'s most probable path, from the banded normal equations."""
    seen, y = ~np.isnan(y) / model.tau**2, np.nan_to_num(y)
    diagonal = seen + np.append(model.initial_sd**-2, np.ones(len(y) - 1))
    diagonal[:-1] += model.a**2
    beside = np.full(len(y), -model.a)
    return linalg.solve_banded((1, 1), [beside, diagonal, beside], seen * y)


@pytest.mark.parametrize(
    ("model", "options"), [(Linear(), {}), (Scored(), {"backend": "python", "n_particles": 32})]
)
def test_the_mode_and_its_cost(model, options):
    control = kac.optimal_control(model, Y, seed=1, **options)
    assert [control.path[0], *control.controls[1:]] == pytest.approx(MODE, abs=1e-6)
    assert control.path == pytest.approx([0.468966, 0.110345, 1.027586], abs=1e-6)
    assert math.isnan(control.controls[0])
    assert control.cost - 3 * LOG_TWO_PI == pytest.approx(1.390517, abs=1e-6)
    assert list(control.to_pandas()) == ["x", "w"]
    assert control.plot().axes[-1].get_ylabel() == "w"


@pytest.mark.parametrize("options", [{}, {"method": "fixed-lag", "lag": 2}])
def test_the_noises_posterior_means(options):
    run = kac.smooth_noises(Linear(), Y, n_particles=100_000, seed=2, **options)
    means, errors = ([a[0, 0], *a[1:, 1]] for a in (run.mean, run.mean_se))
    assert_within_error(np.array(means), np.array(errors), MODE, 0.01)
    assert math.isnan(run["w"].mean[0])


def test_the_drawn_noises_make_the_drawn_paths():
    run = kac.smooth_noises(Linear(), Y, n_particles=1000, n_paths=50, seed=3)
    x, w = pickle.loads(pickle.dumps(run)).paths.T
    assert x[1:] == pytest.approx(x[:-1] / 2 + w[1:])
    assert np.isnan(w[0]).all()


def test_measurements_simulate_but_need_a_density_to_filter():
    paths = kac.simulate(Measured(), 2, n_paths=20_000, seed=4)
    assert_mean_is(paths.observations**2, [2, 2.25], 0.03)
    with pytest.raises(kac.ModelError, match="give its density as `log_observation`"):
        kac.particle_filter(Measured(), Y, n_particles=16, backend="python")
    run = kac.particle_filter(Scored(), Y, n_particles=50_000, seed=5)
    assert_within_error(run.log_likelihood, run.log_likelihood_se, -5.249405, 0.01)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.floats(-1.5, 1.5),
    st.sampled_from([1e-3, 1.0, 1e3]),
    st.sampled_from([1e-3, 1.0, 30.0]),
    st.lists(st.floats(-50, 50) | st.just(math.nan), min_size=2, max_size=12),
)
def test_linear_models_give_the_least_squares_path(a, initial_sd, tau, y):
    model = Linear(a=a, initial_sd=initial_sd, tau=tau)
    path = kac.optimal_control(model, y, n_particles=64, seed=6).path
    assert path == pytest.approx(least_squares(model, np.array(y)), abs=1e-5 * max(initial_sd, 1))


def test_a_long_random_walk_takes_few_iterations():
    model = Linear(a=1.0, tau=10.0)
    y = kac.simulate(model, 2000, seed=7).observations
    control = kac.optimal_control(model, y, n_particles=100, seed=8)
    assert control.path == pytest.approx(least_squares(model, y), abs=1e-6)
    assert control.n_iterations <= 5


def test_chaos_does_not_spoil_a_long_series():
    y = kac.simulate(Chaotic(), 1000, seed=9).observations
    control = kac.optimal_control(Chaotic(), y, seed=10)
    x, w = control.path, control.controls[1:]
    assert x[1:] == pytest.approx(3 * np.sin(x[:-1]) + w, abs=1e-12)
    # The cost as a function of the path has no slope, in units of its curvature.
    slope = (x - y) / 0.1**2 + np.append(x[0], w / 0.02**2)
    slope[:-1] -= 3 * np.cos(x[:-1]) * w / 0.02**2
    assert np.abs(slope).max() * 0.02**2 < 1e-6


def test_substeps_dates_and_covariates_agree_with_a_general_optimiser():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta([0.5, 1.25, 1.25, 2], "D")
    y, torques = [0.9, 0.1, 0.3, -0.6], [0.2, -0.1, -0.4, 0.0]
    timing = {"times": days, "t0": "2024-01-01", "covariates": torques}
    control = kac.optimal_control(Pendulum(), y, seed=11, **timing)

    def cost(w):
        x, angles = Pendulum().initial(), []
        for noise, u in zip(w, [0.2] * 5 + [-0.4] * 3, strict=True):
            x = Pendulum().dynamics(x, noise, 0.25, u)
            angles.append(x.angle)
        errors = stats.t.logpdf(y, 4, np.sin(angles)[[1, 4, 4, 7]], 0.2)
        return -errors.sum() - stats.norm.logpdf(w, 0, 0.5).sum()

    best = optimize.minimize(cost, np.zeros(8), tol=1e-9)
    assert control.cost == pytest.approx(best.fun, abs=1e-8)
    assert np.delete(control.controls, [0, 6]) == pytest.approx(best.x, abs=1e-5)
    assert np.isnan(control.controls[[0, 6]]).all()
    assert control.path[0].tolist() == [1, 0]
    hours = (control.index - np.datetime64("2024-01-01")) / np.timedelta64(1, "h")
    assert hours == pytest.approx([0, 6, 12, 18, 24, 30, 30, 36, 42, 48])


def test_a_model_without_dt_cannot_cross_uneven_gaps():
    with pytest.raises(kac.InputError, match="takes no `dt`"):
        kac.optimal_control(Linear(), Y, times=[0, 1, 3])


def test_an_unfinished_search_is_an_error():
    with pytest.raises(kac.AccuracyError, match="max_iterations = 1"):
        kac.optimal_control(Linear(), Y, max_iterations=1, seed=12)


def test_other_models_are_refused():
    with pytest.raises(kac.InputError, match="NoiseDriven"):
        kac.smooth_noises(kac.models.Volatility(), Y)


SINGULAR = {
    "noise": lambda self: kac.MultivariateNormal(np.zeros(2), np.ones((2, 2))),
    "dynamics": lambda self, x, w: x + w[0],
}


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"noise": lambda self: kac.Poisson(1)}, "w is an integer"),
        ({"noise": lambda self: kac.Exponential(1)}, "edge of the model at row 1"),
        (SINGULAR, "noise at row 1 has no density"),
        ({"initial": lambda self, rng: rng.normal()}, "return a law"),
        ({"transition": lambda self, x: x}, "in place of `transition`"),
        ({"measurement": lambda self, x, v: x}, "needs both"),
        ({"dynamics": None}, "needs a method `dynamics`"),
        ({"dynamics": lambda self, x, w, rng: x}, "asks for `rng`"),
    ],
)
def test_what_has_no_smooth_mode_is_named(methods, message):
    with pytest.raises(kac.KacflowError, match=message):
        kac.optimal_control(
            type("Wrong", (Linear,), methods)(), [1, -3], n_particles=16, seed=13, backend="python"
        )
