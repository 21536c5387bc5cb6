import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_models import Arrivals, Line, Switch
from scipy import stats
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.engine.islands.pooling import Pool
from kacflow.engine.islands.quantiles import Cells
from kacflow.errors import CollapseWarning, ExtinctionError, InputError, ModelError
from kacflow.laws.streams import child_seed, seed_sequence

DATA = np.random.default_rng(1).normal(0, 1.5, 60)
DATA[[0, 20, 21]] = np.nan
COUNTS = [0, 5, 1, 6, 4, 0, 0, 3]
ignores_collapse = pytest.mark.filterwarnings("ignore::kacflow.errors.CollapseWarning")


def chain(n_steps, potentials=(0.5, 1)):
    return kac.exact_flow([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], potentials, n_steps=n_steps)


def figures(run):
    return run.columns(), run.particles, run.weights, tuple(run.islands)


@ignores_collapse
def test_islands_that_are_never_selected_are_plain_filters_weighted_by_their_likelihoods():
    run = kac.particle_filter(Line(), DATA, n_particles=1801, n_islands=3, seed=1)
    assert len(run.islands.rows) > 2
    assert not run.islands.resampled.any()
    parts = [
        kac.particle_filter(Line(), DATA, n_particles=n, seed=child_seed(seed_sequence(1), 0, i))
        for i, n in enumerate([601, 600, 600])
    ]
    masses = np.array([p.n_particles * np.exp(p.log_likelihood_terms.cumsum()) for p in parts])
    shares, means = masses / masses.sum(axis=0), np.array([p.mean for p in parts])
    assert run.log_likelihood == pytest.approx(math.log(masses[:, -1].sum() / 1801), abs=1e-10)
    np.testing.assert_allclose(run.mean, np.sum(shares * means, axis=0), atol=1e-12)
    assert np.all(run.log_likelihood_terms[np.isnan(DATA)] == 0)
    np.testing.assert_array_equal(run.particles, np.concatenate([p.particles for p in parts]))
    assert run.weights @ run.particles == pytest.approx(run.mean[-1])
    assert run.weights @ (run.particles - run.mean[-1]) ** 2 == pytest.approx(run.sd[-1] ** 2)
    assert run.ess[-1] == pytest.approx(1 / np.sum(run.weights**2))


def test_the_usual_result_agrees_with_the_kalman_filter(client):
    options = {"quantiles": [0.05, 0.5]}
    run = kac.particle_filter(Line(), DATA, n_particles=80_000, executor=client, seed=1, **options)
    exact = kac.kalman_filter(Line().exact(), DATA, **options)
    assert "80,000 particles on 16 islands" in repr(run)
    assert_within_error(run.log_likelihood, run.log_likelihood_se, exact.log_likelihood, 0.06)
    assert_within_error(run.mean, run.mean_se, exact.mean, 0.03)
    for name in "sd", "predicted_mean", "predicted_sd":
        assert_mean_is(getattr(run, name) - getattr(exact, name), 0, 0.001)
    for level in options["quantiles"]:
        assert_mean_is(run.quantiles[level] - exact.quantiles[level], 0, 0.002)
    ahead, exact_ahead = run.forecast(3), exact.forecast(3)
    assert_within_error(ahead.mean, ahead.mean_se, exact_ahead.mean, 0.01)
    np.testing.assert_allclose(run.checks().residuals, exact.checks().residuals, atol=0.05)


@ignores_collapse
@pytest.mark.parametrize("n_runs", [300, pytest.param(4000, marks=pytest.mark.slow)])
def test_the_likelihood_is_unbiased_with_a_few_particles_on_unequal_islands(n_runs):
    options = {"n_particles": 7, "n_islands": 4, "ess_threshold": 0.8, "n_threads": 1}
    runs = [kac.particle_filter(Switch(), COUNTS[:4], seed=i, **options) for i in range(n_runs)]
    selected = np.array([run.islands.resampled[:-1].mean() for run in runs])
    assert 0.3 < selected.mean() < 0.95
    exact = Switch().exact(COUNTS[:4])[0]
    assert_mean_is(
        [math.exp(run.log_likelihood - exact) for run in runs], 1, 1.8 / math.sqrt(n_runs)
    )


@ignores_collapse
def test_the_normaliser_is_unbiased_when_islands_die_out():
    exact, options = chain(4, (0, 1)), {"n_particles": 5, "n_islands": 4, "n_threads": 1}
    flows = [kac.feynman_kac(exact.model, 4, seed=i, **options) for i in range(300)]
    assert 0 < np.mean([flow.extinct_at is not None for flow in flows]) < 0.3
    assert np.mean([flow.islands.resampled.any() for flow in flows]) > 0.5
    assert_mean_is([math.exp(f.log_normalizer - exact.log_normalizer) for f in flows], 1, 0.07)


def test_error_bars_cover_while_islands_are_selected():
    data, options = np.tile(DATA, 3), {"n_particles": 4000, "n_islands": 8, "n_threads": 1}
    options["ess_threshold"] = 0.95
    exact = kac.kalman_filter(Line().exact(), data)
    runs = [kac.particle_filter(Line(), data, seed=i, **options) for i in range(50)]
    assert np.mean([run.islands.resampled.any() for run in runs]) > 0.7
    scores = [(r.log_likelihood - exact.log_likelihood) / r.log_likelihood_se for r in runs]
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.35
    scores = [(run.mean - exact.mean) / run.mean_se for run in runs]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.15


def test_the_same_bits_on_any_workers(client):
    options = {"n_particles": 1003, "n_islands": 5, "ess_threshold": 1.0, "quantiles": [0.3]}
    calls = [
        lambda **where: kac.particle_filter(Line(), DATA[:12], seed=1, **options, **where),
        lambda **where: kac.feynman_kac(chain(9).model, 9, seed=1, **options, **where),
    ]
    with ThreadPoolExecutor(3) as threads:
        for call in calls:
            here = call(n_threads=1)
            assert here.islands.resampled.any()
            for executor in threads, client, client.get_executor():
                np.testing.assert_equal(figures(call(executor=executor)), figures(here))


def test_particles_stay_on_their_workers_and_leave_nothing_behind(client):
    def fetched(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    before = sum(client.run(fetched).values())
    options = {"n_particles": 40_000, "n_islands": 2, "seed": 1}
    run = kac.particle_filter(Line(), np.tile(DATA, 25), executor=client, **options)
    assert len(run.islands.rows) > 2
    assert sum(client.run(fetched).values()) - before < 16 * 20_000  # bytes of one island
    client.submit(abs, 0).result()
    assert not any("island" in str(key) for key in client.who_has())


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
def test_a_killed_worker_changes_nothing(client, tmp_path):
    mark, here = str(tmp_path / "killed"), os.getpid()

    class Doomed(kac.FeynmanKac):
        def initial(self):
            return kac.Normal(0, 1)

        def transition(self, x, t):
            if t == 7 and os.getpid() != here and not os.path.isdir(mark):
                os.makedirs(mark, exist_ok=True)
                os.kill(os.getpid(), signal.SIGKILL)
            return kac.Normal(x / 2, 1)

        def log_potential(self, x):
            return -x * x / 2

    def processes():
        client.wait_for_workers(2)
        return set(client.run(os.getpid).values())

    options = {"n_particles": 200, "n_islands": 4, "ess_threshold": 1.0, "backend": "python"}
    before = processes()
    flow = kac.feynman_kac(Doomed(), 10, executor=client, seed=1, **options)
    assert processes() != before
    assert flow.islands.resampled[flow.islands.rows <= 7].any()
    np.testing.assert_equal(
        figures(flow), figures(kac.feynman_kac(Doomed(), 10, seed=1, **options))
    )


def test_times_covariates_and_derived_quantities_cross_exchanges():
    timing = {"times": [1, 2, 4, 5, 7.5], "t0": 0, "dt": 0.5, "covariates": [4.0, 8, 2, 6, 3]}
    reports, options = [2, 1, 9, 1, 8], {"seed": 1, "quantiles": [0, 0.5, 1], **timing}
    run = kac.particle_filter(Arrivals(), reports, n_particles=9000, n_islands=90, **options)
    plain = kac.particle_filter(Arrivals(), reports, n_particles=200_000, **options)
    assert len(run.islands.rows) > 1
    assert_within_error(run.mean, run.mean_se, plain.mean, 0.15)
    assert_within_error(run.derived.mean, run.derived.mean_se, plain.derived.mean, 0.15)
    assert np.all(np.abs(run.quantiles[0.5] - plain.quantiles[0.5]) <= 1)
    assert np.all(run.quantiles[0.5] % 1 == 0)
    alive = run.particles[run.weights > 0]
    np.testing.assert_equal([run.quantiles[q][-1] for q in (0, 1)], [alive.min(0), alive.max(0)])


def test_a_large_population_comes_home_as_a_sample():
    run = kac.particle_filter(Line(), DATA[:3], n_particles=1_500_000, n_islands=2, seed=1)
    assert (run.n_particles, len(run.particles)) == (1_500_000, 1_000_000)
    ahead, exact = run.forecast(2), kac.kalman_filter(Line().exact(), DATA[:3]).forecast(2)
    assert_within_error(ahead.mean, ahead.mean_se, exact.mean, 0.002)


def test_the_size_can_be_automatic():
    run = kac.particle_filter(Line(), DATA, n_islands=3, seed=1)
    exact = kac.kalman_filter(Line().exact(), DATA).log_likelihood
    assert run.islands.n_islands == 3
    assert_within_error(run.log_likelihood, run.log_likelihood_se, exact, 0.125)


def test_trouble_is_reported_as_on_one_machine(client):
    options = {"n_particles": 400, "n_islands": 2, "executor": client, "seed": 1}
    with pytest.warns(CollapseWarning, match="400 particles.*row 8"):
        run = kac.particle_filter(Line(), [0] * 8 + [30, 0], **options)
    assert run.log_likelihood_se == run.mean_se[8] == math.inf > run.mean_se[7]
    with pytest.raises(ExtinctionError, match=r"None of 400 particles.*row 7"):
        kac.particle_filter(Switch(low=0, high=0), [0] * 7 + [1, 0], **options)
    with pytest.raises(ExtinctionError, match="row 0"):
        kac.particle_filter(Switch(low=0, high=0), [1], **options)
    with pytest.raises(ModelError, match=r"Switch.transition.*row 1"):
        kac.particle_filter(Switch(stay=2), [1, 1], **options | {"n_particles": 100})


def test_what_cannot_work_is_refused():
    model = chain(3).model
    with pytest.raises(InputError, match="no genealogy"):
        kac.feynman_kac(model, 3, n_particles=100, n_islands=2, genealogy=True)
    with pytest.raises(InputError, match="n_islands must leave each"):
        kac.feynman_kac(model, 3, n_particles=3, n_islands=4)
    with pytest.raises(InputError, match="n_islands must be a whole number"):
        kac.feynman_kac(model, 3, n_islands=0)
    with pytest.raises(InputError, match="Islands run on CPUs"):
        kac.feynman_kac(model, 3, n_islands=2, device="cuda")
    with pytest.raises(InputError, match="would need"):
        kac.feynman_kac(model, 3, n_particles=1e12, n_islands=10_000)


def test_a_mean_field_model_sends_its_replicas_and_has_no_islands(client):
    class Herd(kac.FeynmanKac):
        def initial(self):
            return kac.Normal(1, 1)

        def averaged(self, x):
            return x

        def transition(self, x, averages):
            return kac.Normal(averages, 1)

    options = {"n_particles": 30, "n_runs": 3, "seed": 1, "backend": "python"}
    there, here = (kac.feynman_kac(Herd(), 2, executor=e, **options) for e in (client, None))
    np.testing.assert_equal(there.columns(), here.columns())
    with pytest.raises(InputError, match="cannot be on islands"):
        kac.feynman_kac(Herd(), 2, n_islands=2, **options)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=12).filter(any), st.integers(0, 99))
def test_selection_gives_each_island_its_share_and_moves_no_survivor(masses, seed):
    with np.errstate(divide="ignore"):
        pool = Pool(np.array(masses))
    parents = pool.select(np.random.default_rng(seed))
    counts = np.bincount(parents, minlength=len(masses))
    assert np.all(np.abs(counts - np.array(masses) * len(masses) / sum(masses)) < 1)
    assert np.all(parents[parents] == parents)


def test_pooled_quantiles_are_those_of_the_mixture_when_islands_disagree():
    rng, levels, centres = np.random.default_rng(1), (0.1, 0.5, 0.9), np.repeat([0, 10], 1000)
    cells, weights = Cells(levels, 1000), np.repeat([0.7, 0.3], 1000)[:, None] / 1000
    reported = np.array([stats.norm.ppf(cells.draw(rng), centre) for centre in centres])
    pooled = cells.pool(reported[:, None, :, None], weights, np.zeros((1, 1)), {}).ravel()
    reached = 0.7 * stats.norm.cdf(pooled) + 0.3 * stats.norm.cdf(pooled - 10)
    np.testing.assert_allclose(reached, levels, atol=0.01)
