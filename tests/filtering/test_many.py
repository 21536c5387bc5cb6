import numpy as np
import pandas as pd
import pytest
from known_models import Arrivals, Line
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac

TABLE = pd.DataFrame(
    {"site": list("abaab"), "day": [1, 1, 2, 3, 2], "y": [1, 0.3, -0.5, 2, np.nan]}
)
OPTIONS = {"n_particles": 5000, "seed": 1}


def test_series_of_unequal_length():
    runs = kac.by_series(kac.particle_filter, Line(), TABLE, "site", times="day", **OPTIONS)
    exact = kac.by_series(kac.kalman_filter, Line().exact(), TABLE, "site", times="day")
    assert exact["a"].log_likelihood == pytest.approx(-5.249405)
    assert_within_error(
        runs.log_likelihood, runs.log_likelihood_se, exact.log_likelihood, precision=0.05
    )
    assert list(runs.to_pandas().index) == [("a", 1), ("a", 2), ("a", 3), ("b", 1), ("b", 2)]


def test_a_result_depends_on_its_key_alone():
    data = {"a": [1, -0.5, 2], "b": [1, -0.5, 2], "c": [0]}
    one, two = (
        kac.by_series(kac.particle_filter, Line(), data, n_threads=n, **OPTIONS) for n in (1, 2)
    )
    alone = kac.by_series(kac.particle_filter, Line(), {"b": data["b"]}, **OPTIONS)
    assert one["b"].log_likelihood == two["b"].log_likelihood == alone["b"].log_likelihood
    assert one["a"].log_likelihood != one["b"].log_likelihood


def test_replicates_are_independent():
    runs = kac.by_series(
        kac.particle_filter, Line(), dict.fromkeys(range(400), (0.0,)), n_particles=100, seed=1
    )
    errors = np.array([run.mean[0] for run in runs.values()])
    assert_mean_is(errors[::2] * errors[1::2] / errors.var(), 0.0, precision=0.1)


def test_arrays_are_split_with_the_rows_and_options_go_by_key():
    runs = kac.by_series(
        kac.particle_filter,
        Arrivals(),
        [np.nan] * 3,
        ["p", "q", "p"],
        times=[1, 11, 3],
        covariates=[2, 5, 9],
        t0={"p": 0, "q": 9},
        **OPTIONS,
    )
    for key, expected in {"p": [2, 4], "q": [10]}.items():
        assert_within_error(
            runs[key]["cases"].mean, runs[key]["cases"].mean_se, expected, precision=0.07
        )


def test_trouble_names_its_series():
    with pytest.raises(kac.InputError, match="row 1 of series b"):
        kac.by_series(kac.particle_filter, Line(), {"a": [1], "b": [0, np.inf]}, **OPTIONS)
    with pytest.raises(kac.InputError, match="In series b: The data has no rows"):
        kac.by_series(kac.particle_filter, Line(), {"a": [1], "b": []}, **OPTIONS)
    with pytest.raises(kac.InputError, match="key is missing at row 1"):
        kac.by_series(kac.particle_filter, Line(), [1, 2], ["a", None], **OPTIONS)


def test_a_hundred_short_series_keep_their_order():
    data = {key: [key, 0.0] for key in range(100)}
    runs = kac.by_series(kac.kalman_filter, kac.models.AR1(), data)
    assert [run.mean[0] for run in runs.values()] == pytest.approx([key / 2 for key in data])
