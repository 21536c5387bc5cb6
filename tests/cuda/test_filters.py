import math

import numpy as np
import pytest
from device_models import Adapted, Clockwork, Trail, built_in
from known_models import Arrivals, volatility_on_a_grid
from scipy import stats
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.compiler.forms import parameter_slots
from kacflow.engine.cuda.driver import DeviceEngine, keys_of_numbers
from kacflow.engine.cuda.fleet import run_fleet
from kacflow.engine.driver import Settings
from kacflow.engine.population import FAULTY, FINISHED
from kacflow.errors import CollapseWarning, ExtinctionError, InputError, ModelError
from kacflow.filtering.particle import prepare

RETURNS = np.array([0.3, -1.9, 2.5, 0.1, -0.2, 0.05, 1.4, -3.0])
MODEL = kac.models.Volatility(rho=0.8, sigma=0.7)
ON_GPU = {"device": "cuda", "seed": 1}


def test_volatility_against_quadrature(gpu):
    log_likelihood, means = volatility_on_a_grid(MODEL, RETURNS)
    run = kac.particle_filter(MODEL, RETURNS, n_particles=100_000, **ON_GPU)
    assert run.resampled.any()
    assert_within_error(run.log_likelihood, run.log_likelihood_se, log_likelihood, precision=0.03)
    assert_within_error(run.mean, run.mean_se, means, precision=0.02)
    assert run.weights @ run.particles == pytest.approx(run.mean[-1])
    ahead = run.forecast(1)
    assert_within_error(ahead.mean, ahead.mean_se, -1 + 0.8 * (means[-1] + 1), precision=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", kac.models.BUILT_IN)
def test_every_built_in_model_agrees_with_the_cpu(gpu, name):
    model = built_in(name)
    data = kac.simulate(model, 6, seed=1, backend="python").observations
    ours, theirs = (
        kac.particle_filter(model, data, n_particles=100_000, seed=1, device=device)
        for device in ("cuda", "cpu")
    )
    error = math.hypot(ours.log_likelihood_se, theirs.log_likelihood_se)
    assert_within_error(ours.log_likelihood, error, theirs.log_likelihood, precision=0.3)
    assert_within_error(ours.mean, np.hypot(ours.mean_se, theirs.mean_se), theirs.mean, math.inf)


@pytest.mark.slow
def test_the_checks_filter_again_on_the_gpu(simulator):
    run = kac.particle_filter(MODEL, RETURNS, n_particles=20_000, **ON_GPU)
    before = simulator.n_launches
    usual = kac.particle_filter(MODEL, RETURNS, n_particles=20_000, seed=1)
    np.testing.assert_allclose(run.checks().pit, usual.checks().pit, atol=0.03)
    assert simulator.n_launches == 2 * before


def test_a_batch_is_unbiased_and_its_error_bars_are_honest(gpu):
    data = dict.fromkeys(range(100), RETURNS[:4])
    runs = kac.by_series(kac.particle_filter, MODEL, data, n_particles=500, **ON_GPU).values()
    errors = [run.log_likelihood for run in runs] - volatility_on_a_grid(MODEL, RETURNS[:4])[
        0
    ] * np.ones(1)
    assert_mean_is(np.exp(errors), 1.0, precision=0.02)
    assert 0.7 < np.std(errors) / np.mean([run.log_likelihood_se for run in runs]) < 1.3


def test_each_of_a_batch_gets_what_it_would_alone(gpu):
    data = {"long": RETURNS, "short": [0.5], "gap": [1.0, np.nan, -2.0], "other size": [0.1, 1.0]}
    models = {key: MODEL.replace(mu=0.2 * i) for i, key in enumerate(data)}
    options = ON_GPU | {"n_particles": dict.fromkeys(data, 700) | {"other size": 300}}
    options["resampling"] = dict.fromkeys(data, "systematic") | {"gap": "residual"}
    options["quantiles"] = dict.fromkeys(data, ()) | {"short": [0.5], "gap": [0.1, 0.9]}
    together = kac.by_series(kac.particle_filter, models, data, **options)

    def alone(model, data, seed, **options):
        return kac.particle_filter(model, data, seed=seed, **options)

    for key, run in kac.by_series(alone, models, data, n_threads=1, **options).items():
        assert run.to_pandas().equals(together[key].to_pandas())
        assert np.array_equal(run.particles, together[key].particles)
    assert together["gap"].log_likelihood_terms[1] == 0


def test_a_batch_shares_its_launches_unless_memory_is_short(simulator):
    data = dict.fromkeys("abcdef", RETURNS[:2])
    first = kac.by_series(kac.particle_filter, MODEL, data, n_particles=500, **ON_GPU)
    assert simulator.n_launches == 9
    simulator.memory_size = 100_000
    second = kac.by_series(kac.particle_filter, MODEL, data, n_particles=500, **ON_GPU)
    assert simulator.n_launches == 9 + 2 * 9
    assert first.to_pandas().equals(second.to_pandas())
    with pytest.raises(InputError, match="a simulated GPU has"):
        kac.particle_filter(MODEL, RETURNS, n_particles=10_000, **ON_GPU)


def test_a_fleet_gives_each_value_of_the_parameters_its_own_run(gpu, monkeypatch):
    monkeypatch.setattr("kacflow.engine.cuda.fleet.MOST_MEMBERS", 2)
    timing = {"times": 0.5 * np.arange(len(RETURNS))}
    models = [MODEL, MODEL.replace(rho=-0.5), MODEL.replace(mu=1.0)]  # the second fails at row 1
    problem, program = prepare(MODEL, RETURNS, timing, device="cuda")
    engine = DeviceEngine(program.kernel, 700, 1, 0, Settings(), 0)
    program.load(engine, problem.schedule, problem.series.values)
    found = run_fleet(engine, np.array([parameter_slots(m) for m in models]), np.arange(3))
    assert found.statuses.tolist() == [FINISHED, FAULTY, FINISHED]
    assert found.n_rows.tolist() == [8, 1, 8]
    assert np.all(found.log_increments[1, 1:] == -math.inf)
    for i in 0, 2:
        program.inputs.parameters = parameter_slots(models[i])
        alone = DeviceEngine(program.kernel, 700, 1, 1, Settings(), 0)
        alone.population.selection_key, alone.population.stream_key = keys_of_numbers(np.array(i))
        trace = program.run(alone, problem.schedule, problem.series)[1]
        np.testing.assert_allclose(found.log_increments[i], trace.log_increment, rtol=1e-9)


def test_the_size_can_be_automatic(gpu):
    run = kac.particle_filter(MODEL, RETURNS, **ON_GPU)
    exact = volatility_on_a_grid(MODEL, RETURNS)[0]
    assert_within_error(run.log_likelihood, run.log_likelihood_se, exact, precision=0.125)


@pytest.mark.slow
def test_proposals_lookahead_and_jitter(gpu):
    model, data = Adapted(a=0.9, tau=0.6), [1.0, -0.5, np.nan, 2.0, 3.0]
    exact = kac.kalman_filter(model.exact(), data)
    # Jitter keeps a normal law as it is.
    run = kac.particle_filter(model, data, n_particles=40_000, jitter=0.2, **ON_GPU)
    assert run.resampled.any()
    assert_within_error(run.mean, run.mean_se, exact.mean, precision=0.02)
    np.testing.assert_allclose(run.predicted_sd, exact.predicted_sd, rtol=0.03)


@pytest.mark.slow
def test_counts_counters_covariates_and_substeps(gpu):
    cases, rates = np.array([2, 70, 0]), np.array([3.0, 150.0, 1.0, 1.0])
    timing = {"times": [1, 2, 3], "t0": 0, "dt": 0.5, "interpolation": "previous"}
    timing |= {"covariates": rates, "covariate_times": [0, 1, 2, 3]}
    run = kac.particle_filter(Arrivals(), cases, n_particles=20_000, **timing, **ON_GPU)
    exact = stats.poisson.logpmf(cases, rates[:3] / 2).sum()
    assert_within_error(run.log_likelihood, run.log_likelihood_se, exact, precision=0.03)
    assert_within_error(run["cases"].mean, run["cases"].mean_se, cases + rates[:3] / 2, 0.2)
    data = {"fine": cases, "impossible": [2, 9000, 0]}
    with pytest.raises(ExtinctionError, match=r"row 1 \(2\) of series impossible"):
        kac.by_series(kac.particle_filter, Arrivals(), data, n_particles=500, **timing, **ON_GPU)


def test_a_collapse_makes_the_error_bar_infinite(gpu):
    with pytest.warns(CollapseWarning, match="row 1"):
        run = kac.particle_filter(MODEL, [0.1, 80.0], n_particles=500, **ON_GPU)
    assert run.log_likelihood_se == math.inf


def test_a_fault_names_its_method_step_and_state(gpu):
    with pytest.raises(ModelError, match=r"log_potential returned NaN at step 0 .*\n.*x=[23]\."):
        kac.feynman_kac(Clockwork(poison=2.0), 3, n_particles=1500, **ON_GPU)
    models = {"fine": MODEL, "broken": MODEL.replace(rho=-0.5)}
    data, options = dict.fromkeys(models, RETURNS[:2]), {"n_particles": 600, "times": [0, 0.5]}
    with pytest.raises(ModelError, match=r"transition .* series broken for 600 of 600"):
        kac.by_series(kac.particle_filter, models, data, **options, **ON_GPU)


def test_an_extinct_flow_has_a_normaliser_of_zero(gpu):
    flow = kac.feynman_kac(Clockwork(ceiling=-2.0), 40, n_particles=400, **ON_GPU)
    assert 0 < flow.extinct_at < 40
    assert flow.log_normalizer == -math.inf


def test_paths_averages_genealogy_and_arrays_of_any_size(gpu):
    options = {"genealogy": True, "quantiles": [0.3], "ess_threshold": 1.0, "n_runs": 2}
    flow = kac.feynman_kac(Trail(), 2, n_particles=3000, **options, **ON_GPU)
    # Each step is tilted by 0.3, and the predictor's mean is a factor of the potential.
    assert flow.mean == pytest.approx([1.0, 1.3, 1.6], abs=0.2)
    expected = np.cumsum([0, *(flow.predicted_mean[1:] + 0.045)])
    assert flow.log_normalizers == pytest.approx(expected, abs=0.05)
    first, constant = flow.derived.mean[-1]
    assert first == pytest.approx(flow.weights @ flow.genealogy.paths()[:, 0])
    starts = flow.genealogy.paths()[:, 0]
    low = np.quantile(starts, 0.3, weights=flow.weights, method="inverted_cdf")
    assert flow.derived.quantiles[0.3][-1] == pytest.approx([float(low), constant])
    assert constant == pytest.approx(math.lgamma(4.5) + 1e17 % 7.0)
    with pytest.raises(ModelError, match="must fit in 8,192 bytes"):
        kac.feynman_kac(Trail(size=600), 1, n_particles=10, **ON_GPU)


class Compass(kac.FeynmanKac):
    def initial(self):
        return kac.WrappedNormal(3.0, 0.5)

    def transition(self, x):
        return kac.WrappedNormal(x, 1e-3)

    def log_potential(self, x):
        return 0.0


@pytest.mark.slow
def test_the_quantiles_of_an_angle_go_round_the_circle(gpu):
    flow = kac.feynman_kac(Compass(), 1, n_particles=50_000, quantiles=[0.1, 0.9], **ON_GPU)
    for level in 0.1, 0.9:
        gaps = flow.quantiles[level] - stats.norm.ppf(level, 3.0, 0.5)
        assert abs(np.exp(1j * gaps) - 1).max() < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "device must be"),
        ({"backend": "python"}, 'does not go with backend="python"'),
    ],
)
def test_what_a_gpu_lacks_is_an_error(options, message):
    options = ON_GPU | {"n_particles": 100} | options
    with pytest.raises(InputError, match=message):
        kac.particle_filter(MODEL, RETURNS, **options)
    with pytest.raises(InputError, match=message):
        kac.by_series(kac.particle_filter, MODEL, {"a": RETURNS}, **options)
    with pytest.raises(InputError, match=message):
        kac.feynman_kac(Clockwork(), 1, **options)
