import numpy as np
import pytest
from known_models import Arrivals, Line
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.models import AR1


@pytest.mark.slow
def test_the_errors_of_one_pass_are_as_large_as_it_says():
    ratios = []
    for seed in range(24):
        y = kac.simulate(AR1(a=0.8, tau=2), 6000, seed=seed).observations
        start = {"a": 0.0, "tau": 1e-3}
        table = kac.fit(AR1, y, method="online", fixed={"sigma": 1}, start=start).columns()
        ratios.append((table["estimate"] - [0.8, 2]) / table["se"])
    assert_mean_is(ratios, 0, 0.3)
    assert np.std(ratios) == pytest.approx(1, abs=0.35)


def test_a_stream_on_particles_learns_what_the_exact_fit_finds():
    y = kac.simulate(Line(a=0.8, tau=2), 8000, seed=1).observations
    y[::7] = np.nan
    online = kac.OnlineFit(Line(a=0.2), free=["a", "tau"], n_particles=512, seed=1)
    with pytest.raises(kac.InputError, match="no estimate before 200 rows"):
        online.estimate  # noqa: B018
    for time, value in enumerate(y):
        online.update(value, time)
    wanted = kac.fit(AR1, y, fixed={"sigma": 1})
    for name, value in wanted.estimate.items():
        assert_within_error(online.estimate[name], online.se[name] / 1.5, value, wanted.se[name])
    assert online.converged
    assert online.model.a == online.estimate["a"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("x", 99), "must hold numbers"),
        ((np.inf, 99), "infinite at row 100"),
        (([1, 2], 99), "equal length"),
        ((1.0, 98), "row 100"),
        ((1.0,), "a time for every row"),
    ],
)
def test_a_bad_row_costs_no_other(row, message):
    clean, spoilt = (kac.OnlineFit(AR1, free=["a"], seed=1) for _ in range(2))
    for time, value in enumerate(np.random.default_rng(1).normal(size=200)):
        if time == 100:
            with pytest.raises(kac.InputError, match=message):
                spoilt.update(*row)
        clean.update(value, time)
        spoilt.update(value, time)
    assert (spoilt.n_rows, spoilt.estimate) == (200, clean.estimate)
    assert not spoilt.converged
    assert "200 rows; NOT CONVERGED" in repr(spoilt)


def test_a_short_series_is_not_called_converged():
    with pytest.warns(kac.ConvergenceWarning, match="too few for the method online"):
        kac.fit(AR1, kac.simulate(AR1(), 200, seed=1).observations, method="online")


def test_a_simulator_has_no_score():
    class Reported(Arrivals):
        unused: float = 1.0

    with pytest.raises(kac.ModelError, match="has no density"):
        kac.fit(Reported, [np.nan, 1, 1], covariates=[1, 1, 1], method="online")


@pytest.mark.parametrize("first", [0, 600])
def test_a_stuck_sensor_is_passed_over(first):
    y = 100 * np.random.default_rng(1).normal(size=2000)
    y[first : first + 800] = y[first]
    online = kac.OnlineFit(AR1, fixed={"a": 0, "tau": 0}, free=["sigma"], seed=1)
    with pytest.warns(UserWarning, match="stuck at one value"):
        list(map(online.update, y))
    assert_within_error(online.estimate["sigma"], online.se["sigma"], 100, 4)


@pytest.mark.parametrize(("scale", "word"), [(1e160, "large"), (1e-160, "small")])
def test_data_whose_squares_are_out_of_range(scale, word):
    with pytest.raises(kac.InputError, match=f"at row 1, is too {word} for a fit"):
        kac.fit(AR1, scale * np.array([1, 9, 2, 3, 4]), method="online")
