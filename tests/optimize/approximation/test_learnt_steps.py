"""The default method, which is told nothing about scales, signs or conditioning."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac

ROOT = np.array([1.0, -2.0, 3.0])


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    kind=st.sampled_from(["line", "cube", "tanh", "normal"]),
    log_width=st.integers(-6, 6),
    log_units=st.integers(-6, 6),
    sign=st.sampled_from([-1, 1]),
    centre=st.integers(-20, 20),
)
def test_any_units_and_either_sign(known, kind, log_width, log_units, sign, centre):
    width, units = 10.0**log_width, sign * 10.0**log_units
    level, z = {"line": (2, 2), "cube": (8, 2), "tanh": (0.5, math.atanh(0.5))}.get(kind, (0.5, 0))
    args = known.args(kind, centre * width, width, units)
    found = kac.robbins_monro(known.scalar, 0.0, level * units, args=args, n_steps=20_000, seed=1)
    assert_within_error(found.estimate, found.se, (centre + z) * width, 0.03 * width)


def test_the_variance_is_the_least_possible_and_the_error_bar_is_its_root(known):
    limit, n_steps = NormalDist().inv_cdf(0.7), 10_000
    least = 0.7 * 0.3 / NormalDist().pdf(limit) ** 2 / n_steps
    options = {"args": known.args("normal"), "n_steps": n_steps}
    runs = [kac.robbins_monro(known.scalar, 5.0, 0.7, seed=s, **options) for s in range(100)]
    errors = np.array([run.estimate - limit for run in runs])
    assert_mean_is(errors, 0, 0.002)
    assert_mean_is(errors**2 / least, 1.1, 0.2)  # a tenth of the steps are left out
    # An error bar that is this much too short or too long covers 92% or 98%.
    assert 0.893 < np.median([run.se for run in runs]) / math.sqrt(1.1 * least) < 1.187


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "alpha", "width", "units", "z"),
    [
        ("line", 1, 1e6, -1e-6, 1),
        ("cube", 8, 1e-6, 1e6, 2),
        ("cube", 0, 1, 1, 0),
        ("normal", 0.5, 1e-3, -1, 0),
    ],
)
def test_intervals_cover_as_promised(known, kind, alpha, width, units, z):
    args, root = known.args(kind, 3 * width, width, units), (3 + z) * width
    runs = [
        kac.robbins_monro(known.scalar, 0.0, alpha * units, args=args, seed=s) for s in range(600)
    ]
    assert_mean_is([run.low <= root <= run.high for run in runs], 0.95, 0.012)


@pytest.mark.parametrize(("start", "alpha"), [(3.0, 0), (3.0, 8), (1e4, -27), (1e-4, 1e9)])
def test_a_cube_without_noise_is_solved_exactly(known, start, alpha):
    found = kac.robbins_monro(known.scalar, start, alpha, args=known.args("cube", noise=0))
    assert found.estimate == pytest.approx(np.cbrt(alpha), rel=1e-13, abs=1e-14)
    assert found.low <= np.cbrt(alpha) <= found.high < found.low + 1e-10 * (1 + abs(alpha))
    assert found.n_steps < (2000 if alpha else 100_000)  # Newton is slow at a triple root


def test_a_root_where_the_slope_is_zero_gets_a_wide_interval(known):
    options = {"args": known.args("cube"), "n_steps": 20_000}
    runs = [kac.robbins_monro(known.scalar, 3.0, seed=s, **options) for s in range(20)]
    # Within the cube root of the noise's mean, 0.19, x^3 cannot be told from 0.
    assert 0.19 < np.median([run.high - run.estimate for run in runs]) < 0.4
    assert max(abs(run.estimate) for run in runs) < 0.4


def test_an_overflow_is_backed_away_from():
    found = kac.robbins_monro(lambda x: math.exp(x), -300.0, 2.0, backend="python")
    assert found.estimate == pytest.approx(math.log(2), rel=1e-13)


@pytest.mark.parametrize("matrix_sign", [1, -1])
def test_an_ill_conditioned_system_has_the_sandwich_errors(known, matrix_sign):
    matrix, n_steps = matrix_sign * known.turned(3, 1e6), 30_000
    args = matrix, ROOT, 0.0, 1.0
    found = kac.robbins_monro(known.vector, np.zeros(3), args=args, n_steps=n_steps, seed=1)
    exact = np.linalg.norm(np.linalg.inv(matrix), axis=1) / math.sqrt(n_steps)
    assert_within_error(found.estimate, found.se, ROOT, 1.5 * exact)
    assert np.all(found.se > 0.7 * exact)
    # The strong direction is found as well as if there were no weak one.
    assert np.abs(matrix @ (found.estimate - ROOT)).max() < 5 / math.sqrt(n_steps)


def test_a_system_without_noise_stops_early(known):
    found = kac.robbins_monro(
        known.vector, np.zeros(3), args=(known.turned(3, 1e4), ROOT, 1.0, 0.0)
    )
    np.testing.assert_allclose(found.estimate, ROOT, rtol=1e-9)
    assert found.n_evaluations < 3000


def test_a_bound_on_one_coordinate_moves_the_others(known):
    matrix = known.turned(3, 10)
    exact = np.append(ROOT[:2] + np.linalg.solve(matrix[:2, :2], matrix[:2, 2]), 2)
    options = {"args": (matrix, ROOT, 0.0, 1.0), "bounds": (None, [9, 9, 2]), "seed": 1}
    found = kac.robbins_monro(known.vector, np.zeros(3), method="gradient", **options)
    assert_within_error(found.estimate, found.se, exact, 0.03)
    assert np.abs(exact - ROOT)[:2].max() > 0.3


@pytest.mark.parametrize("method", ["root", "kiefer-wolfowitz", "spsa"])
def test_nothing_is_asked_outside_the_bounds(method):
    rng, low, high = np.random.default_rng(1), np.array([0, -1]), np.array([1e-3, 5])
    session = kac.RobbinsMonro([0, 5], method=method, bounds=(low, high), n_steps=300, seed=1)
    while not session.done:
        x = session.ask()
        assert np.all((low <= x) & (x <= high))
        value = x - 1 if method == "root" else np.sum((x - 1) ** 2)
        session.tell(value + 1e-5 * rng.normal(size=np.shape(value)))
    found = session.result()
    assert_within_error(found.estimate, found.se, [1e-3, 1], 0.01)


@pytest.mark.parametrize("method", ["kiefer-wolfowitz", "spsa"])
@pytest.mark.parametrize("height", [1.0, -1e-5])
def test_an_extremum_from_noisy_values(known, method, height):
    args = 1e3 * known.turned(3, 10), ROOT / 1e3, height, 0.3 * height
    options = {"method": method, "maximize": height < 0, "n_steps": 10_000, "seed": 1}
    found = kac.robbins_monro(known.bowl, np.zeros(3), args=args, **options)
    assert_within_error(found.estimate, found.se, ROOT / 1e3, 1e-4)


@pytest.mark.parametrize(("options", "answer"), [({}, 0), ({"method": "gradient"}, 1)])
def test_the_gradient_form_passes_over_a_maximum(options, answer):
    found = kac.robbins_monro(lambda x: x**3 - x, 0.1, backend="python", **options)
    assert found.estimate == pytest.approx(answer, abs=1e-12)


@pytest.mark.parametrize(("kind", "alpha", "units"), [("tanh", 2, 1), ("line", 1, 0)])
def test_a_level_that_is_never_reached_is_no_answer(known, kind, alpha, units):
    with pytest.warns(kac.ConvergenceWarning, match="no answer"):
        found = kac.robbins_monro(
            known.scalar, 0.0, alpha, args=known.args(kind, units=units), seed=1
        )
    assert (found.converged, found.se) == (False, math.inf)
    assert "not settled" in repr(found)
    assert "0 steps" in repr(kac.RobbinsMonro(1.0))


def test_yes_or_no_experiments_by_ask_and_tell():
    def experiment(seed):
        rng, session = np.random.default_rng(seed), kac.RobbinsMonro(10.0, alpha=0.5)
        for _ in range(400):
            session.tell(rng.logistic(14, 1.5) <= session.ask())
        return session.result()

    runs = [experiment(seed) for seed in range(40)]
    assert_mean_is([run.estimate for run in runs], 14, 0.08)
    assert sum(run.low <= 14 <= run.high for run in runs) >= 33  # 38 expected, with an sd of 1.4
    assert np.median([run.high - run.low for run in runs]) < 1.5


def test_looking_changes_nothing_and_a_replay_restores_a_session():
    rng, values = np.random.default_rng(1), []
    first, second = (kac.RobbinsMonro([0, 0], method="spsa", seed=4) for _ in range(2))
    for step in range(700):
        values.append(np.sum((first.ask() - 1) ** 2) + rng.normal())
        first.tell(values[-1])
        if step % 50 == 0:
            assert first.result().n_evaluations == step + 1
    for value in values:
        second.tell(value)
    np.testing.assert_array_equal(first.ask(), second.ask())
    np.testing.assert_array_equal(first.result().high, second.result().high)


def test_a_seed_repeats_and_the_result_can_be_shown(known):
    args = known.turned(3, 3), ROOT, 0.0, 1.0
    a, b, c = (
        kac.robbins_monro(known.vector, [0, 0, 0], args=args, n_steps=3000, seed=s)
        for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(a.trace, b.trace)
    assert not np.array_equal(a.estimate, c.estimate)
    assert (a.trace_steps[-1], a.n_steps) == (3000, 3000)
    np.testing.assert_array_equal(a.trace[[0, -1]], [[0, 0, 0], a.last])
    assert a.to_pandas().loc["x[2]", "high"] == a.high[2]
    assert len(a.plot().axes) == 3
