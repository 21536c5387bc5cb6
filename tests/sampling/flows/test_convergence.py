import math

import numpy as np
import pytest
from scipy.stats import binom
from statistics_checks import assert_within_error

import kacflow as kac

# The setting of the theorems: select at every step, and look before weighing.
THEORY = {"measure": "predicted", "resampling": "multinomial", "ess_threshold": 1, "seed": 1}
# Replicates, and by how much they tighten the bounds on the standard errors.
EFFORTS = [(700, 2 / 3), pytest.param(54_000, 6, marks=pytest.mark.slow)]


def law_of_the_share(n_steps, n=100):
    """The values and law of the share of n particles in state 1, which is a Markov chain."""
    counts = np.arange(n + 1)
    selected = counts / (counts + 0.5 * (n - counts))
    moves = binom.pmf(counts, n, (0.1 + 0.7 * selected)[:, None])
    return counts / n, binom.pmf(counts, n, 0.5) @ np.linalg.matrix_power(moves, n_steps)


def assert_figure_is(figure, exact, precision, at=(0, -1)):
    assert_within_error(figure.value[at], figure.se[at], exact, precision)


def test_the_exact_values_for_100_particles(two_states):
    limits = two_states(500).predicted[:, 1]
    for n_steps in 50, 500:
        shares, law = law_of_the_share(n_steps)
        assert 100 * law @ (shares - limits[n_steps]) ** 2 == pytest.approx(0.309789, abs=1e-6)
    shares, law = law_of_the_share(5)
    assert law @ (np.abs(shares - limits[5]) > 0.1) == pytest.approx(0.075816, abs=1e-6)
    covariance = law @ (shares * (100 * shares - 1) / 99) - (law @ shares) ** 2
    assert 100 * covariance == pytest.approx(0.090686, abs=1e-6)
    limit = two_states(5).variance([0, 1], measure="predicted") - limits[5] * (1 - limits[5])
    assert limit == pytest.approx(0.087750, abs=1e-6)


@pytest.mark.parametrize(("n_runs", "tighter"), EFFORTS)
def test_bias_concentration_and_chaos(two_states, n_runs, tighter):
    exact, (shares, law) = two_states(5), law_of_the_share(5)
    study = kac.convergence_study(exact.model, 5, sizes=[100], n_runs=n_runs, **THEORY)
    assert_figure_is(study.tail(0.1), 0.075816, 0.008 / tighter, (0, 5))
    assert_figure_is(study.chaos, 0.090686, 0.013 / tighter)
    assert_figure_is(study.bias, law @ shares - exact.predicted[5, 1], 0.0016 / tighter)


@pytest.mark.parametrize(("n_runs", "tighter"), EFFORTS)
@pytest.mark.parametrize(
    ("resampling", "variances"),
    [("multinomial", (0.316289, 1.535803)), ("mckean", (0.257762, 1.327820))],
)
def test_the_central_limit_theorem(two_states, resampling, variances, n_runs, tighter):
    options = THEORY | {"resampling": resampling, "n_runs": n_runs}
    study = kac.convergence_study(two_states(5).model, 5, sizes=[2000], **options)
    assert_figure_is(study.variance, variances[0], 0.013 / tighter)
    assert_figure_is(study.normalizer_variance, variances[1], 0.065 / tighter, (0, 4))
    # The share moves in steps of 1/N, which alone keep it 0.02 from a normal law.
    assert study.normal_distance()[0] < 0.02 + 2.5 / math.sqrt(n_runs)


@pytest.mark.parametrize("resampling", ["multinomial", "mckean"])
def test_the_variance_of_the_corrected_measure(two_states, resampling):
    exact, options = two_states(3, potentials=[0.2, 1]), {"resampling": resampling, "seed": 1}
    study = kac.convergence_study(
        exact.model, 3, sizes=[1000], n_runs=800, ess_threshold=1, **options
    )
    assert_figure_is(study.variance, exact.variance([0, 1], resampling=resampling), 0.002)


@pytest.mark.parametrize(
    ("n_runs", "tighter"), [(360, 2 / 3), pytest.param(12_800, 4, marks=pytest.mark.slow)]
)
def test_a_stable_flow_has_the_same_error_at_all_times(two_states, n_runs, tighter):
    study = kac.convergence_study(two_states(500).model, 500, sizes=[100], n_runs=n_runs, **THEORY)
    assert_figure_is(study.scaled_error(), math.sqrt(0.309789), 0.017 / tighter, (0, [50, 500]))


def test_error_bars_survive_the_noise_of_multinomial_selection(two_states):
    study = kac.convergence_study(two_states(5).model, 5, sizes=[400], n_runs=400, **THEORY)
    assert study.reported_errors.min() > 0
    assert_within_error(*study.coverage, 0.95, 0.016)


def test_an_unstable_flow_drifts(two_states):
    model, steps = two_states(60, np.eye(2), [1, 1]).model, np.array([0, 5, 60])
    study = kac.convergence_study(model, 60, sizes=[20], n_runs=600, **THEORY)
    assert_figure_is(study.rmse, np.sqrt((1 - 0.95 ** (steps + 1)) / 4), 0.008, (0, steps))


def test_a_state_space_model_against_the_kalman_filter():
    data = [1, -0.5, math.nan, 2]
    study = kac.convergence_study(kac.models.AR1(), data, sizes=[200, 800, 3200], seed=1)
    assert study.reference == "the exact answer"
    assert_within_error(*study.rate(), -0.5, 0.03)
    assert_within_error(*study.coverage, 0.95, 0.025)
    table = study.to_pandas()
    assert_within_error(table.bias, table.bias_se, 0, 0.01)
    by_size = study.plot().axes[0].lines[0]
    assert np.array_equal(by_size.get_xydata(), np.column_stack([table.index, table.rmse]))


def test_without_an_exact_answer_a_large_run_stands_in():
    model, options = kac.models.Volatility(), {"sizes": [100, 900], "seed": 1}
    study = kac.convergence_study(model, [1, -0.5], **options)
    assert "a run of 90,000 particles" in repr(study)
    assert_within_error(*study.rate(), -0.5, 0.04)
    given = kac.convergence_study(
        model, [1, -0.5], n_runs=2, exact_mean=7, exact_log_normalizers=[1, 2], **options
    )
    assert given.reference == "the given values"
    assert np.all(given.errors < -7)


def test_a_linear_model_with_its_own_observation_has_no_exact_answer():
    class Robust(kac.models.AR1):
        def observation(self, x):
            return kac.Cauchy(x, 1)

    study = kac.convergence_study(Robust(), [1], sizes=[3], n_runs=2, seed=1, backend="python")
    assert study.reference == "a run of 300 particles"


def test_runs_that_die_out_are_counted(two_states):
    model = two_states(3, potentials=[0, 1]).model
    study = kac.convergence_study(model, 3, sizes=[2], n_runs=500, seed=1, ess_threshold=1)
    survival = 0.75 * 0.96**3
    assert_within_error(study.n_extinct[0] / 500, 0.022, 1 - survival, 0.022)
    assert study.rmse.value[0, -1] == 0
    assert len(study.plot().axes) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [1]}, "Each size"),
        ({"sizes": []}, "at least one"),
        ({"quantity": "y"}, "no quantity 'y'"),
        ({"exact_mean": [1, 2]}, "4 of them"),
        ({"times": [1, 2]}, "no option 'times'"),
    ],
)
def test_bad_options_are_named(two_states, options, message):
    with pytest.raises(kac.InputError, match=message):
        kac.convergence_study(two_states(3).model, 3, **options)


def test_an_exact_flow_is_not_a_model(two_states):
    with pytest.raises(kac.InputError, match=r"pass its `model`"):
        kac.convergence_study(two_states(3), 3)
