"""The GPU's engine against the CPU's, number for number."""

import math

import numpy as np
import pytest
from device_models import Clockwork, too_long_for_ptx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from statistics_checks import assert_mean_is

import kacflow as kac
from kacflow.engine.driver import Settings, normalised
from kacflow.engine.population import FINISHED
from kacflow.sampling.flows.program import FlowProgram

EXACT = "log_increment", "ess", "selected", "mean", "sd", "predicted_mean", "predicted_sd"
BARS = "log_variance", "log_skew", "lineages", "mean_se"
PROPERTY = {
    "derandomize": True,
    "deadline": None,
    "suppress_health_check": [HealthCheck.function_scoped_fixture],
}


def side_by_side(model, n, n_steps, **options):
    """Both engines, from the population that the GPU has after step 0."""
    engines, traces = [], []
    for device in "cuda", "cpu":
        program = FlowProgram(model, n_steps, device=device)
        engine = program.new_engine(n, Settings(keeps_history=True, **options), 1)
        if device == "cuda":
            assert program.run(engine, 1)[0] == FINISHED
            start = engine.snapshot()
        else:
            engine.restore(start)
        status, trace = program.run(engine, n_steps)
        assert status == FINISHED
        engines.append(engine.snapshot())
        traces.append(trace)
    return engines, traces


def assert_same_particles(ours, theirs):
    for name in EXACT:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-9, name)
    selected = ours.selected > 0
    assert np.array_equal(ours.history_parents[selected], theirs.history_parents[selected])
    assert np.array_equal(ours.history, theirs.history)


def assert_same_bars(ours, theirs):
    for name in BARS:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-15)


@pytest.mark.parametrize(
    ("n", "scheme", "threshold"),
    [(1500, "systematic", 0.8), (1024, "stratified", 1.0), (70_001, "systematic", 1.0)],
)
def test_selection_moments_and_error_bars_are_the_cpus(gpu, n, scheme, threshold):
    model = Clockwork(depth=1.0)
    ends, (ours, theirs) = side_by_side(model, n, 4, resampling=scheme, ess_threshold=threshold)
    assert ours.selected.any()
    assert_same_particles(ours, theirs)
    assert_same_bars(ours, theirs)
    np.testing.assert_allclose(ends[0].weights, ends[1].weights, 1e-8)


def test_generations_retire_as_on_the_cpu(gpu):
    ends, (ours, theirs) = side_by_side(Clockwork(depth=2.5), 500, 14, ess_threshold=1.0)
    assert ends[1].retired_variance > 0
    assert ends[0].retired_variance == pytest.approx(ends[1].retired_variance)
    assert ends[0].retired_skew == pytest.approx(ends[1].retired_skew)
    assert np.array_equal(ends[0].edges, ends[1].edges)
    assert_same_bars(ours, theirs)


@settings(max_examples=15, **PROPERTY)
@given(
    st.sampled_from([1, 2, 31, 129, 511, 512, 513, 2049]),
    st.sampled_from([0.0, 3.0, 60.0, 2000.0]),
    st.sampled_from(["systematic", "stratified"]),
)
def test_any_size_and_any_spread_of_weights(gpu, n, depth, scheme):
    model = Clockwork(depth=depth, ceiling=-1.0 if n > 500 and depth < 10 else math.inf)
    _, (ours, theirs) = side_by_side(model, n, 2, resampling=scheme, ess_threshold=1.0)
    assert_same_particles(ours, theirs)
    assert np.all(ours.history_log_weights[0][ours.history_parents[1]] > -math.inf)


@pytest.mark.slow
@too_long_for_ptx
def test_more_tiles_than_blocks_that_comb_them(gpu):
    _, (ours, theirs) = side_by_side(Clockwork(), 1_100_000, 2, ess_threshold=1.0)
    # Among so many, a few teeth fall within rounding of the end of a particle's stretch.
    assert np.mean(ours.history_parents[0] != theirs.history_parents[0]) < 1e-3
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=1e-4)


@pytest.mark.parametrize("scheme", ["residual", "multinomial", "mckean"])
def test_drawn_children_have_the_cpus_law(gpu, scheme):
    n, model = 20_001, Clockwork(depth=1.0, ceiling=1.0)
    ends, traces = side_by_side(model, n, 2, resampling=scheme, ess_threshold=1.0)
    ours, theirs = (np.bincount(trace.history_parents[1], minlength=n) for trace in traces)
    assert np.all(np.diff(traces[0].history_parents[1]) >= 0)
    misses = []
    for children, trace in (ours, traces[0]), (theirs, traces[1]):
        expected = n * normalised(trace.history_log_weights[0])
        assert not children[expected == 0].any()
        assert scheme != "residual" or np.all(children >= np.floor(expected))
        for part in expected > 1.5, expected < 0.7, np.arange(n) % 512 < 8, np.arange(n) < 9000:
            assert_mean_is((children - expected)[part], 0.0, precision=0.08)
        misses.append((children - expected) ** 2)
    assert_mean_is(misses[0] - misses[1], 0.0, precision=0.03)
    assert ends[0].selection_noise == pytest.approx(ends[1].selection_noise, rel=0.02)


def exact_quantiles(values, log_weights, levels):
    order = np.argsort(values)
    order = order[log_weights[order] > log_weights.max() - 350]
    places = normalised(log_weights)[order].cumsum().searchsorted(np.multiply(levels, 1 - 1e-12))
    return values[order[np.where(np.less(levels, 1), places, -1)]]


@settings(max_examples=25, **PROPERTY)
@given(
    st.sampled_from([1, 2, 130, 512, 3000]),
    st.sampled_from([0.0, 2.0, 60.0]),
    st.sampled_from([0.0, -3.0, 1e15]),  # at the last, rounding makes most particles tie
    st.sampled_from([0.0, 1e12]),
)
def test_quantiles_are_exact(gpu, n, depth, centre, leap):
    """With a few particles far out, all the rest share one bin of the first histogram."""
    levels = 0.0, 0.05, 0.5, 0.501, 1.0
    model = Clockwork(depth=depth, centre=centre, leap=leap)
    program = FlowProgram(model, 2, device="cuda")
    options = Settings(ess_threshold=0.9, levels=levels, keeps_history=True)
    trace = program.run(program.new_engine(n, options, 1), 3)[1]
    for row, found in enumerate(trace.quantiles[:, :, 0]):
        exact = exact_quantiles(trace.history[row, 0], trace.history_log_weights[row], levels)
        assert found.tolist() == exact.tolist()


def test_picks_follow_the_weights(gpu):
    program = FlowProgram(Clockwork(depth=2.0), 2, device="cuda")
    engine = program.new_engine(3000, Settings(), 1)
    picks = engine.ask_for_picks(1000)
    trace = program.run(engine, 2)[1]
    assert np.isin(picks, engine.snapshot().states).all()
    potentials = np.sin(4 * engine.snapshot().states[:, 0])
    assert_mean_is(np.sin(4 * picks[:, 0]), engine.snapshot().weights @ potentials, 0.03)
    assert_mean_is(picks[:, 0], trace.mean[-1, 0], precision=0.05)


def test_a_large_mean_costs_no_digits(gpu):
    near, far = (
        kac.feynman_kac(Clockwork(centre=c), 1, n_particles=2000, seed=1, device="cuda")
        for c in (0.0, 1e9)
    )
    np.testing.assert_allclose(far.sd, near.sd, rtol=1e-5)
    np.testing.assert_allclose(far.predicted_sd, near.predicted_sd, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"resampling": "residual", "quantiles": [0.1, 0.5]}])
def test_the_order_of_threads_changes_no_bit(simulator, options):
    runs = []
    for simulator.backwards in False, True:
        options |= {"n_particles": 1300, "seed": 1, "ess_threshold": 1.0, "device": "cuda"}
        runs.append(kac.feynman_kac(Clockwork(depth=1.2), 12, **options))
    assert runs[0].to_pandas().equals(runs[1].to_pandas())
    assert np.array_equal(runs[0].particles, runs[1].particles)


def test_steps_take_four_launches_and_no_transfer(simulator, monkeypatch):
    monkeypatch.setattr("kacflow.engine.cuda.driver.SLICE_SECONDS", math.inf)
    kac.feynman_kac(Clockwork(depth=0.0), 199, n_particles=50, seed=1, device="cuda")
    assert simulator.n_launches == 1 + 4 * 200
    assert simulator.n_transfers <= 7
    assert simulator.allocations == {}
