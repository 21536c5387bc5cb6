"""Data as people bring it, and what goes wrong with it."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from known_models import Line, Switch
from scipy import stats
from statistics_checks import assert_within_error

import kacflow as kac
from kacflow.engine import progress


def run(model, data, **options):
    return kac.particle_filter(model, data, **{"n_particles": 20_000, "seed": 1} | options)


class Sensors(NamedTuple):
    near: kac.Law
    far: kac.Law


class TwoSensors(Line):
    def observation(self, x):
        return Sensors(kac.Normal(x, 1.0), kac.Normal(x, 3.0))


class Fragile(kac.Model):
    """Fails in `transition` above one state, and in `log_observation` above another."""

    move_limit: float = math.inf
    weigh_limit: float = math.inf
    alive_below: float = math.inf

    def initial(self):
        return kac.Normal(0, 1)

    def transition(self, x):
        return kac.Normal(x + 0 * math.sqrt(min(self.move_limit - x, 1)), 0.1)

    def log_observation(self, x, y):
        if x > self.alive_below or y > 100:
            return -math.inf
        return math.nan if x > self.weigh_limit and y > 0 else 0.0


class Heading(kac.Model):
    def initial(self):
        return kac.WrappedNormal(math.pi - 0.01, 0.1)

    def transition(self, x):
        return kac.WrappedNormal(x, 0.0)

    def observation(self, x):
        return kac.WrappedNormal(x, 0.1)


def test_missing_rows_only_predict():
    result, whole = (
        run(Line(), [np.nan, None, 1.0, np.nan]),
        kac.kalman_filter(Line().exact(), [np.nan, np.nan, 1, np.nan]),
    )
    assert list(result.log_likelihood_terms[[0, 1, 3]]) == [0, 0, 0]
    np.testing.assert_allclose(result.mean[[0, 1, 3]], result.predicted_mean[[0, 1, 3]], atol=1e-12)
    assert_within_error(result.mean, result.mean_se, whole.mean, precision=0.015)


def test_a_wholly_missing_series_has_a_log_likelihood_of_zero():
    result = kac.particle_filter(Line(), [np.nan] * 3, seed=1)
    assert result.log_likelihood == 0
    assert result.log_likelihood_se < 1e-12


def test_a_missing_part_leaves_the_others():
    result = run(TwoSensors(), [[np.nan, 2.0]])
    exact = stats.norm.logpdf(2, 0, math.sqrt(10))
    assert_within_error(result.log_likelihood, result.log_likelihood_se, exact, precision=0.003)
    assert_within_error(result.mean, result.mean_se, [0.2], precision=0.01)


def test_named_columns_meet_their_laws_in_any_order():
    table = pd.DataFrame({"far": [4.0, 1.0], "near": [0.0, np.nan]})
    assert (
        run(TwoSensors(), table).log_likelihood
        == run(TwoSensors(), [[0, 4], [np.nan, 1]]).log_likelihood
    )


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 2],
        (1.0, np.nan, 2.0),
        np.array([[1], [np.nan], [2]], np.float32),
        np.array([2, 9, np.nan, 9, 1])[::-2],
        np.ma.masked_equal([1, 99, 2], 99),
        pd.Series([1, pd.NA, 2], dtype="Int64"),
        pd.DataFrame({"y": [1, None, 2]}),
        {"y": [1, None, 2]},
    ],
)
def test_every_container_gives_the_same_bits(data):
    assert run(Line(), data).log_likelihood == run(Line(), np.array([1, np.nan, 2])).log_likelihood


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Line(), [0, 1, np.inf], "infinite at row 2"),
        (Line(), pd.Series([0, -np.inf], index=[1990, 1991]), r"infinite at row 1 \(1991\)"),
        (Switch(), [1, 2.5], "observes counts, but the data has 2.5 at row 1"),
        (Switch(), [-1, 2], "has -1 at row 0"),
        (
            Line(),
            np.ones((5, 2)),
            r"observes 1 number at a time, but the data has the shape \(5, 2\)",
        ),
        (Line(), np.ones((1, 5)), r"shape \(1, 5\). Transpose it"),
        (TwoSensors(), np.ones(5), "observes 2 numbers"),
        (Line(), {"year": [1, 2], "y": [1, 2]}, "times= names a column"),
        (Line(), __file__, "kac.read_table"),
        (Line(), [], "no rows"),
        (Line(), 3.0, "one row for each time"),
        (Line(), ["1", "2"], "must hold numbers"),
        (Line(), [[1, 2], [3]], "rows of equal length"),
        (Line(), pd.DataFrame({"day": pd.date_range("2020", periods=2)}), "Column 'day'"),
        (Line, [1], r"not its class: Line\(...\)"),
    ],
)
def test_bad_data_is_refused_up_front(model, data, message):
    with pytest.raises(kac.InputError, match=message):
        run(model, data)


@pytest.mark.parametrize(
    "options",
    [
        {"n_particles": 0},
        {"n_particles": 10.5},
        {"n_particles": 1e12},
        {"seed": -1},
        {"resampling": "best"},
        {"ess_threshold": 50},
        {"quantiles": [5, 95]},
        {"n_threads": 0},
        {"backend": "c"},
        {"jitter": 2},
        {"n_particle": 100},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(kac.InputError, match=next(iter(options))):
        run(Line(), [1.0], **options)


def test_a_negative_deviation_is_named():
    with pytest.raises(kac.InputError, match="sigma must be at least 0"):
        Line(sigma=-1)
    run(Line(), [1.0])  # with the kernel at hand, the compiled code has to find it
    with pytest.raises(kac.ModelError, match=r"(?s)Line.initial .*sd must be at least 0"):
        run(Line(start_sd=-1), [1.0])


def test_an_outlier_is_never_a_confident_number():
    data = pd.Series([0.1, 1e6, 0.3], index=[2001, 2002, 2003])
    with pytest.warns(kac.CollapseWarning, match=r"row 1 \(2002\)"):
        result = run(Line(), data)
    assert result.log_likelihood_se == math.inf
    assert list(np.isinf(result.mean_se)) == [False, True, True]
    with pytest.raises(kac.AccuracyError, match=r"collapse at row 1 \(2002\).*StudentT"):
        kac.particle_filter(Line(), data, seed=1, budget=1e6)


def test_a_budget_that_cannot_buy_the_accuracy_says_so():
    data = np.random.default_rng(0).normal(size=300)
    with pytest.raises(kac.AccuracyError, match=r"With 1,000 particles.*target of 0\.1"):
        kac.particle_filter(Line(), data, seed=1, budget=300_000)


@pytest.mark.parametrize("n_particles", [1000, None])
def test_extinction_names_its_row(n_particles):
    with pytest.raises(kac.ExtinctionError, match="at row 2"):
        kac.particle_filter(Fragile(), [0, 0, 101, 0], n_particles=n_particles, budget=1e5)


def test_nan_for_a_few_particles_is_an_error():
    with pytest.raises(kac.ModelError) as caught:
        run(Fragile(weigh_limit=3.3), [0, 0, 1.7])
    first, second = str(caught.value).split("\n")
    assert first.startswith("Fragile.log_observation returned NaN at row 2 for ")
    assert 1 <= int(first.split(" for ")[1].split()[0]) < 40
    assert float(second.split("x=")[1].split(",")[0]) > 3.3
    assert second.endswith("y=1.7. For an impossible state, return -inf.")


def test_nan_from_a_move_shows_the_state_that_it_started_from():
    with pytest.raises(kac.ModelError, match="transition returned NaN at row 1") as caught:
        run(Fragile(move_limit=3.0), [np.nan, np.nan], dt=0.25)
    assert float(str(caught.value).split("x=")[1].split(",")[0]) > 3
    assert "math.sqrt" in str(caught.value)


def test_a_particle_of_zero_weight_may_fail():
    result = run(Fragile(alive_below=1.0, move_limit=2.0), [0, 0], ess_threshold=0)
    assert_within_error(
        result.log_likelihood_terms[0],
        result.log_likelihood_se,
        stats.norm.logcdf(1),
        precision=0.01,
    )


def test_a_known_start_and_no_noise_are_valid():
    result = run(Line(start=4, start_sd=0, sigma=0, tau=0), [4, 2, 1])
    assert result.log_likelihood == pytest.approx(0, abs=1e-12)
    assert list(result.mean) == [4, 2, 1]
    assert list(result.sd) == [0, 0, 0]


def test_angles_meet_and_average_across_the_cut():
    result = run(Heading(), [-math.pi + 0.05], quantiles=[0.5])
    exact = stats.norm.logpdf(0.06, 0, math.sqrt(0.02))
    assert_within_error(result.log_likelihood, result.log_likelihood_se, exact, precision=0.01)
    assert_within_error(result.mean, result.mean_se, [-math.pi + 0.02], precision=0.001)
    assert_within_error(
        result.quantiles[0.5], 1.3 * result.mean_se, [-math.pi + 0.02], precision=0.002
    )
    assert result.sd[0] == pytest.approx(math.sqrt(0.005), rel=0.03)


def test_results_keep_the_index_and_travel():
    index = pd.date_range("2024-03-01", periods=3, tz="Europe/Paris", name="day")
    result = pickle.loads(pickle.dumps(run(Line(), pd.Series([1, None, 2], index), quantiles=0.9)))
    table = result.to_pandas()
    assert table.index.equals(index)
    assert list(table) == [
        "mean",
        "sd",
        "mean_se",
        "predicted_mean",
        "predicted_sd",
        "q0.9",
        "ess",
        "log_likelihood_term",
    ]
    assert "3 rows (1 missing); 20,000 particles" in repr(result)
    assert f"{result.log_likelihood:.3f}"[:5] in repr(result)


def test_the_plot_lays_the_data_over_a_state_that_follows_it(tmp_path):
    level = kac.simulate(Line(a=1), 40, seed=1).observations
    figure = run(Line(a=1), pd.Series(level, name=r"$\cost$")).plot()
    assert [axes.get_ylabel() for axes in figure.axes] == ["x", "ESS"]
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), level)
    figure.savefig(tmp_path / "level.png")  # which the name would break, were it read as a formula
    apart = run(Switch(), [0, 5, 4, 1]).plot()
    assert [axes.get_ylabel() for axes in apart.axes] == ["y", "x", "ESS"]


@pytest.mark.parametrize("shown", [True, None])
def test_progress_goes_to_standard_error_when_wanted(monkeypatch, capsys, shown):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    run(Line(), np.zeros(20), progress=shown)
    out, err = capsys.readouterr()
    assert out == ""
    assert ("Filtering with 20,000 particles" in err and "100%" in err) == bool(shown)
