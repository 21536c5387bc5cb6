import json
import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from known_models import Line
from scipy import optimize, stats
from statistics_checks import assert_within_error

import kacflow as kac
from kacflow.fitting import mixing
from kacflow.fitting.watch import OutOfTime, Watch
from kacflow.models import AR1, LocalLevel

STORED = Path(__file__).parent / "stored"
FREE = ["a", "tau"]


@pytest.fixture(scope="module")
def estimate(nile):
    return kac.fit(LocalLevel, nile)


@pytest.fixture(scope="module")
def posterior(nile):
    return kac.fit(LocalLevel, nile[:25], method="pmmh", seed=1)


def stop_after(monkeypatch, label, count, exception):
    """As if the budget ran out, or Ctrl-C came, at some point of one stage."""
    show, seen = Watch.show, []

    def stopping(watch, stage, share):
        seen.append(stage)
        if seen.count(label) == count and stage == label:
            raise exception
        show(watch, stage, share)

    monkeypatch.setattr(Watch, "show", stopping)


def test_forecasts_are_the_mixture_over_the_posterior(posterior, nile):
    draws = posterior.by_chain.reshape(-1, 2)[::5]
    each = [
        kac.kalman_filter(LocalLevel(level_sd=a, noise_sd=b), nile[:25]).forecast(10).observation
        for a, b in draws
    ]
    means, sds = (np.array([getattr(one, name)[-1] for one in each]) for name in ("mean", "sd"))
    mixed, sd = posterior.forecast(10).observation, math.sqrt(np.mean(sds**2) + means.var())
    assert mixed.mean[-1] == pytest.approx(means.mean(), abs=0.03 * sd)
    assert mixed.sd[-1] == pytest.approx(sd, rel=0.03)
    top = optimize.brentq(lambda y: stats.norm.cdf(y, means, sds).mean() - 0.975, 0, 1e4)
    assert mixed.quantiles[0.975][-1] == pytest.approx(top, abs=0.1 * sd)
    assert mixed.sd[-1] > 1.05 * posterior.forecast(10, plug_in=True).observation.sd[-1]


def test_an_estimate_keeps_its_means_and_widens_its_spreads(estimate, nile):
    for widened, plain in [
        (estimate.filter(), kac.kalman_filter(estimate.model, nile)),
        (estimate.smooth(), kac.smooth(estimate.model, nile)),
    ]:
        assert np.array_equal(widened.mean, plain.mean)
        assert widened.log_likelihood == plain.log_likelihood
        assert 1.02 < np.mean(widened.sd / plain.sd) < 1.25
    assert estimate.smooth(n_paths=70, seed=1).paths.shape == (70, 100)
    ends = np.quantile(estimate.by_chain[0], [0.025, 0.975], axis=0)
    assert pytest.approx(estimate.to_pandas()[["low", "high"]].to_numpy(), rel=0.08) == ends.T


def test_particles_mix_as_the_exact_filter_does(exact):
    options = {"method": "pmmh", "priors": exact.priors, "seed": 1, "n_draws": 300}
    by_kalman = kac.fit(AR1, exact.y, fixed={"sigma": 1, "initial_sd": 1}, n_chains=4, **options)
    fit = kac.fit(Line, exact.y, free=FREE, **options)
    found, wanted = fit.smooth(seed=1), by_kalman.smooth()
    assert_within_error(found.mean, np.hypot(found.mean_se, wanted.mean_se), wanted.mean, 0.12)
    assert found.sd == pytest.approx(wanted.sd, rel=0.12)
    assert fit.forecast(3, seed=1).sd == pytest.approx(by_kalman.forecast(3).sd, rel=0.08)


@pytest.mark.parametrize("name", ["estimate", "posterior"])
def test_a_saved_fit_comes_back_whole(request, name, tmp_path, nile):
    fit = request.getfixturevalue(name)
    fit.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    loaded = kac.Fit.load(tmp_path / "fit.json", LocalLevel)
    assert repr(loaded) == repr(fit)
    assert loaded.parameters == fit.parameters
    assert np.array_equal(loaded.filter(nile).sd, fit.filter(nile).sd)
    assert len(loaded.plot_trace().axes) == 2
    assert [axes.get_xlabel() for axes in loaded.plot().axes[2:]] == fit.names
    with pytest.raises(kac.InputError, match="Give it the data"):
        loaded.filter()
    with pytest.raises(kac.InputError, match="a fit of LocalLevel, not of AR1"):
        kac.Fit.load(tmp_path / "fit.json", AR1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editor_may_reorder_and_reencode_a_saved_fit(estimate, tmp_path, nile, encoding):
    estimate.save(path := tmp_path / "fit.json")
    document = json.loads(path.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    path.write_text(json.dumps(document, indent=2), encoding, newline="\r\n")
    loaded = kac.Fit.load(path, LocalLevel)
    assert repr(loaded) == repr(estimate)
    assert np.array_equal(loaded.filter(nile).sd, estimate.filter(nile).sd)


def test_mixing_a_long_series_takes_no_more_memory_than_is_checked_for(estimate, nile):
    long = np.tile(nile, 100)
    estimate.filter(nile)
    tracemalloc.start()
    try:
        estimate.filter(long)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(long) * mixing._n_kept(mixing.N_DRAWS, ())


def test_a_forecast_counts_the_memory_of_its_draws(estimate, monkeypatch):
    monkeypatch.setattr("kacflow.arguments.memory_size", lambda: 1e8)
    assert len(estimate.forecast(10_000, plug_in=True).mean) == 10_000
    with pytest.raises(kac.InputError, match="10,000 rows would need"):
        estimate.forecast(10_000)


def test_fits_of_format_version_1_still_open_and_resume(nile):
    fit = kac.Fit.load(STORED / "version_1_ml.json", LocalLevel)
    assert fit.parameters["initial_sd"] == math.inf
    assert fit.filter(nile).log_likelihood == pytest.approx(-632.5456251, abs=1e-6)
    assert fit.high["level_sd"] == pytest.approx(77.35, abs=0.01)
    path = STORED / "version_1_pmmh.json"
    before = kac.Fit.load(path, LocalLevel).draws["noise_sd"]
    after = kac.fit(LocalLevel, nile, method="pmmh", resume=path, n_draws=200, seed=1).draws[
        "noise_sd"
    ]
    assert after[:, : before.shape[1]] == pytest.approx(before)
    assert after.shape[1] > before.shape[1]


@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data())
def test_a_damaged_file_is_refused_or_still_serves(tmp_path, nile, data):
    document = json.loads((STORED / "version_1_pmmh.json").read_text())
    key = data.draw(st.sampled_from(sorted(document)))
    junk = data.draw(st.sampled_from([None, "x", 3, [], {}, {"level_sd": "x"}, ...]))
    document = {
        k: junk if k == key else v for k, v in document.items() if junk is not ... or k != key
    }
    (tmp_path / "fit.json").write_text(json.dumps(document))
    try:
        fit = kac.Fit.load(tmp_path / "fit.json", LocalLevel)
    except kac.InputError as error:
        assert "fit.json" in str(error)  # noqa: PT017
    else:
        assert "level_sd" in repr(fit)
        assert np.isfinite(fit.filter(nile[:5]).mean).all()


def test_a_fit_is_not_used_on_another_clock(nile):
    days = pd.date_range("2020-01-06", periods=100, freq="7D")
    fit = kac.fit(LocalLevel, nile, times=days, unit="day")
    assert fit.filter(nile, times=days).log_likelihood == pytest.approx(fit.log_likelihood)
    with pytest.raises(kac.InputError, match="rows 7 apart, but here they are 1 apart"):
        fit.filter(nile)
    with pytest.raises(kac.InputError, match="counted time in days"):
        fit.filter(nile, times=days, unit="week")


@pytest.mark.parametrize(
    ("method", "stage", "count"),
    [
        ("ml", "Refining", 2),
        ("pmmh", "Sampling", 3),
        ("gibbs", "Sampling", 60),
        ("smc2", "Sampling", 2),
    ],
)
def test_ctrl_c_keeps_the_work_and_resume_finishes_it(
    monkeypatch, tmp_path, exact, method, stage, count
):
    options = {"method": method, "free": FREE, "seed": 1}
    options |= {} if method == "ml" else {"priors": exact.priors, "n_draws": 120}
    stop_after(monkeypatch, stage, count, KeyboardInterrupt)
    with pytest.warns(kac.ConvergenceWarning, match="It was interrupted"):
        part = kac.fit(Line, exact.y, checkpoint=tmp_path / "fit.json", **options)
    assert (part.converged, part.was_interrupted, part.can_go_on) == (False, True, True)
    assert kac.Fit.load(tmp_path / "fit.json", Line).can_go_on
    whole = kac.fit(Line, exact.y, resume=tmp_path / "fit.json", **options)
    assert whole.converged
    if method != "ml":
        table = whole.columns()
        assert_within_error(table["estimate"], table["monte_carlo_se"], exact.mean, 0.15 * exact.sd)
    with pytest.raises(kac.InputError, match="the data or its times differ"):
        kac.fit(Line, exact.y[:-1], resume=part, **options)


@pytest.mark.parametrize("stage", ["Searching", "Iterated filtering", "Climbing", "Warming up"])
def test_running_out_of_time_at_any_stage_says_so(monkeypatch, tmp_path, exact, stage):
    stop_after(monkeypatch, stage, 1, OutOfTime)
    options = {"method": "pmmh", "free": FREE, "priors": exact.priors, "n_draws": 50, "seed": 1}
    with pytest.warns(kac.ConvergenceWarning, match="budget of 600 seconds ran out"):
        fit = kac.fit(Line, exact.y, checkpoint=tmp_path / "fit.json", **options)
    assert "NOT CONVERGED" in repr(kac.Fit.load(tmp_path / "fit.json", Line))
    assert math.isfinite(fit.log_likelihood)
    assert kac.fit(Line, exact.y, resume=fit, **options).converged


@pytest.mark.parametrize("on_dask", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_threads_and_executors_change_no_bit(exact, request, on_dask):
    def run(**where):
        options = {"free": FREE, "priors": exact.priors, "n_draws": 100, "n_particles": 256}
        return kac.fit(Line, exact.y, method="smc2", seed=5, **options, **where).by_chain

    alone = run(n_threads=1)
    with ThreadPoolExecutor(3) as pool:
        executor = request.getfixturevalue("client") if on_dask else pool
        for where in {"n_threads": 2}, {"executor": executor}:
            assert np.array_equal(run(**where), alone)


def test_a_fit_goes_to_arviz(posterior):
    pytest.importorskip("arviz")
    assert np.array_equal(posterior.to_arviz().posterior["noise_sd"], posterior.draws["noise_sd"])


def test_which_parameters_are_free_and_where_they_start(nile):
    assert kac.fit(AR1, nile).names == ["a", "sigma", "tau"]
    assert kac.fit(AR1(tau=100), nile, fixed="tau").parameters["tau"] == 100
    assert kac.fit(AR1, nile).parameters["initial_sd"] > 900
    only_tau = kac.fit(AR1, nile, free="tau").model
    assert only_tau.parameters == AR1(tau=only_tau.tau).parameters
    assert kac.fit(AR1(initial_sd=500), nile).parameters["initial_sd"] == 500
    assert kac.fit(LocalLevel(level_sd=7), nile).outcome.trace[0][0, 0] == pytest.approx(7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": ["level"]}, "Did you mean level_sd"),
        ({"fixed": {"level_sd": -1}}, "level_sd must be at least 0"),
        ({"fixed": ["level_sd", "noise_sd"]}, "no free parameter"),
        ({"fixed": "level_sd", "free": "level_sd"}, "both fixed and free"),
        ({"free": "initial_sd"}, "needs a finite value"),
        ({"method": "bayes"}, "one of pmmh, gibbs, smc2, for a posterior"),
        ({"priors": {"level_sd": kac.Normal(0, 1)}}, "need a Bayesian method"),
        ({"method": "pmmh", "priors": {"level_sd": kac.Uniform(-2, -1)}}, "outside its range"),
        ({"method": "pmmh", "priors": {"level_sd": kac.Poisson(3)}}, "one real number"),
        ({"method": "pmmh", "priors": {"level_sd": 3}}, "must be a law"),
        ({"method": "pmmh", "priors": {"level_sd": lambda sd: math.nan}}, "gave NaN"),
        ({"n_chains": 4}, "no meaning for the method ml"),
        ({"seconds": 0}, "positive number"),
        ({"likelihood": "exact"}, "must be one of"),
        ({"tims": 1}, "no option 'tims'"),
    ],
)
def test_bad_options_are_named(nile, options, message):
    with pytest.raises(kac.KacflowError, match=message):
        kac.fit(LocalLevel, nile, **options)


def test_too_little_data_is_refused():
    with pytest.raises(kac.InputError, match="2 values, too few to fit level_sd, noise_sd"):
        kac.fit(LocalLevel, [1, np.nan, 2])
