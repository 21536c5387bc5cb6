import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from device_models import too_long_for_ptx
from known_models import Line, volatility_on_a_grid
from scipy.special import logsumexp
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.fitting.on_gpu import Fleet
from kacflow.fitting.setup import Choices, set_up

Y = np.array([0.9, 1.7, 2.9, 1.1, 2.4, 0.2, -0.4, -2.1, -1.8, -2.6])
VOLATILITY = kac.models.Volatility(rho=0.8, sigma=0.7)


def on_gpu(model, y, free, **timing):
    return set_up(model, y, timing, Choices(free=free), "auto", "compiled")._replace(device="cuda")


def log_likelihoods(values):
    return np.array([kac.kalman_filter(Line(a=a).exact(), Y).log_likelihood for a in values])


def test_a_batch_scores_each_model_on_the_first_rows(gpu):
    models = [VOLATILITY, VOLATILITY.replace(mu=1.0)]
    terms = Fleet(on_gpu(VOLATILITY, Y, ["mu"])).score(models * 60, np.arange(120), 3, 512, 1)
    exact = [volatility_on_a_grid(model, Y[:3])[0] for model in models]
    assert_mean_is(np.exp(terms.sum(axis=1).reshape(-1, 2) - exact), 1.0, precision=0.02)


def test_a_model_that_fails_in_a_batch_is_explained_and_spares_the_rest(gpu):
    scorer = Fleet(on_gpu(VOLATILITY, Y, ["mu"], times=0.5 * np.arange(len(Y))))
    broken = VOLATILITY.replace(rho=-0.5)
    terms = scorer.score([VOLATILITY, broken, broken], np.arange(3), 2, 64, 1)
    assert np.isfinite(terms).tolist() == [[True, True], [True, False], [True, False]]
    assert (scorer.n_faults, scorer.fault[0]) == (2, broken)
    assert "Volatility.transition" in str(scorer.fault[1])


def test_a_batch_makes_no_trip_for_a_row_and_sends_no_particles(simulator, monkeypatch):
    monkeypatch.setattr("kacflow.engine.cuda.driver.SLICE_SECONDS", math.inf)
    scorer, costs = Fleet(on_gpu(VOLATILITY, np.tile(Y, 6), ["mu"])), []
    for n_rows, size in (6, 64), (60, 64), (60, 2000):
        simulator.n_transfers = simulator.n_bytes_copied = 0
        scorer.score([VOLATILITY] * 2, np.arange(2), n_rows, size, 1)
        costs.append((simulator.n_transfers, simulator.n_bytes_copied))
    assert costs[0][0] == costs[1][0]
    assert costs[1] == costs[2]


@pytest.mark.slow
def test_nor_does_a_pass_of_iterated_filtering(simulator, monkeypatch):
    monkeypatch.setattr("kacflow.engine.cuda.driver.SLICE_SECONDS", math.inf)
    options, costs = {"free": ["a"], "n_iterations": 2, "seed": 1, "device": "cuda"}, []
    for n_rows, size in (6, 256), (60, 256), (60, 4000):
        simulator.n_transfers = simulator.n_bytes_copied = 0
        kac.iterated_filtering(Line, np.tile(Y, 6)[:n_rows], n_particles=size, **options)
        costs.append((simulator.n_transfers, simulator.n_bytes_copied))
    assert costs[0][0] == costs[1][0]
    assert costs[1] == costs[2]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (VOLATILITY, {"method": "gibbs"}, "does not go with the method gibbs"),
        (VOLATILITY, {"executor": ThreadPoolExecutor(1)}, "does not go with an executor"),
        (VOLATILITY, {"device": "gpu"}, "device must be"),
        (kac.models.AR1(), {}, "needs the particle likelihood"),
    ],
)
def test_what_a_gpu_cannot_fit_is_an_error(model, options, message):
    with pytest.raises(kac.InputError, match=message):
        kac.fit(model, Y, **{"device": "cuda"} | options)


@pytest.mark.slow
def test_iterated_filtering_climbs_from_every_start_at_once(gpu):
    options = {"walk_sd": 0.2, "cooling": 0.08, "n_iterations": 30, "n_particles": 1024}
    starts = [{"a": -0.8}, {"a": 2.0}]
    found = kac.iterated_filtering(
        Line, Y, free=["a"], starts=starts, seed=1, device="cuda", **options
    )
    best = log_likelihoods(np.linspace(0, 1.5, 100)).max()
    assert np.all(log_likelihoods([model.a for model in found.models]) > best - 0.3)


@pytest.mark.slow
@too_long_for_ptx
def test_maximum_likelihood(gpu):
    fit = kac.fit(Line, Y, free=["a"], n_starts=2, seed=1, device="cuda")
    grid, table = np.linspace(0.4, 1.2, 401), fit.columns()
    assert fit.converged
    peak = grid[log_likelihoods(grid).argmax()]
    assert_within_error(table["estimate"], table["monte_carlo_se"] + 0.001, peak, precision=0.03)


@pytest.mark.slow
@too_long_for_ptx
def test_smc_squared(gpu):
    options = {"priors": {"a": kac.Uniform(-1, 1)}, "n_draws": 200, "n_particles": 128}
    fit = kac.fit(Line, Y, method="smc2", free=["a"], seed=1, device="cuda", **options)
    grid, table = np.linspace(-0.995, 0.995, 200), fit.columns()
    heights = log_likelihoods(grid)
    mean = np.average(grid, weights=np.exp(heights - heights.max()))
    assert_within_error(table["estimate"], table["monte_carlo_se"], mean, precision=0.03)
    log_evidence = logsumexp(heights) - math.log(len(grid))
    assert_within_error(fit.log_evidence, fit.log_evidence_se, log_evidence, precision=0.15)
