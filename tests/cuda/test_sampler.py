import math

import numpy as np
import pytest
from awkward_targets import BATTERY
from device_models import Regression, too_long_for_ptx
from statistics_checks import assert_within_error

import kacflow as kac
from kacflow.errors import InputError, ModelError
from kacflow.sampling.targets import smc
from kacflow.sampling.targets.program import Program

TARGET = Regression.drawn(66, 16)
MILD = TARGET.replace(y=0.2 * TARGET.y, design=0.2 * TARGET.design)


def test_the_evidence_and_the_means_are_exact(gpu):
    log_evidence, mean = TARGET.exact()
    posterior = kac.sample(TARGET, n_particles=3001, seed=1, device="cuda")
    assert_within_error(posterior.log_evidence, posterior.log_evidence_se, log_evidence, 0.05)
    assert_within_error(posterior.mean, posterior.mean_se, mean, precision=0.05)


def test_what_crosses_does_not_grow_with_the_particles(simulator, monkeypatch):
    monkeypatch.setattr("kacflow.engine.cuda.driver.SLICE_SECONDS", math.inf)
    monkeypatch.setattr("kacflow.sampling.targets.mixture._MOST_CHECKED", 4600)
    ladder, costs = smc.Ladder([0.5, 1.0], max_moves=1, effort=1), []
    for n in 9990, 39_990:
        marks, seed = [simulator.n_bytes_copied], np.random.SeedSequence(1)
        sampler = smc.Sampler(Program(MILD, device="cuda"), n, ladder, seed, 1)
        sampler.run(lambda _, marks=marks: marks.append(simulator.n_bytes_copied))
        assert_within_error(*sampler.evidence, MILD.exact()[0], precision=0.01)
        costs.append(np.diff([*marks, simulator.n_bytes_copied]))
    # From the prior to the first temperature, to the second, and through the bridges.
    assert costs[1] == pytest.approx(costs[0], rel=0.02)
    assert costs[1][1] < 0.35 * sampler.records.points().nbytes


def test_the_order_of_threads_changes_no_bit(simulator):
    draws = []
    for simulator.backwards in False, True:
        draws.append(kac.sample(MILD, n_particles=1500, seed=1, device="cuda").draws)
    assert simulator.n_launches > 0
    assert np.array_equal(*draws)


def test_a_fault_names_its_point(gpu):
    with pytest.raises(ModelError, match=r"log_likelihood returned NaN .* theta=\[ ?[2-5]\."):
        kac.sample(TARGET.replace(highest=2.5), n_particles=6001, seed=1, device="cuda")


@pytest.mark.slow
def test_long_arrays_work_up_to_a_limit(gpu):
    target = Regression.drawn(700, 2)
    posterior = kac.sample(target, n_particles=2000, seed=1, device="cuda")
    assert_within_error(posterior.log_evidence, posterior.log_evidence_se, target.exact()[0], 0.05)
    with pytest.raises(ModelError, match="a GPU allows 65,536"):
        kac.sample(Regression.drawn(10_000, 2), device="cuda")


def test_metropolis_chains_are_refused():
    with pytest.raises(InputError, match='does not go with method="metropolis"'):
        kac.sample(TARGET, method="metropolis", device="cuda")


@pytest.mark.slow
@pytest.mark.parametrize("name", BATTERY)
@too_long_for_ptx
def test_awkward_targets(gpu, name):
    posterior = kac.sample(BATTERY[name], n_particles=30_000, seed=1, device="cuda")
    log_evidence, mean = BATTERY[name].answers()
    assert_within_error(posterior.log_evidence, posterior.log_evidence_se, log_evidence, 0.05)
    assert_within_error(posterior.mean, posterior.mean_se, mean, 0.05 * posterior.sd)


class Bounded(kac.Target):
    """A prior of its own that lacks its constant, on a share, a count and a fixed number."""

    def prior(self, rng):
        return rng.random(), rng.integers(4), 2.0

    def log_prior(self, theta):
        return 5.0

    def bounds(self):
        return (0.0, 0, 0.0), (1.0, 3, math.inf)

    def log_likelihood(self, theta):
        return 8 * math.log(theta[0]) - theta[1] * math.log(2)


@pytest.mark.slow
@too_long_for_ptx
def test_bounds_integers_constants_and_the_priors_mass(gpu):
    posterior = kac.sample(Bounded(), n_particles=50_000, seed=1, device="cuda")
    exact = math.log(15 / 32 / 9)
    assert_within_error(posterior.log_evidence, posterior.log_evidence_se, exact, 0.01)
    assert_within_error(posterior.mean, posterior.mean_se, [0.9, 11 / 15, 2.0], precision=0.02)


class Count(kac.Target):
    """Moves of its own, and rows of data."""

    n_rows: int = 4

    def prior(self):
        return kac.Poisson(3.0)

    def proposal(self, theta, rng):
        return theta + rng.integers(-1, 2)

    def log_term(self, theta, row):
        return -0.25 * theta


@pytest.mark.slow
def test_a_proposal_and_batches_of_rows(gpu):
    posterior = kac.sample(Count(), n_particles=20_000, batch_size=2, seed=1, device="cuda")
    assert_within_error(posterior.log_evidence, posterior.log_evidence_se, 3 / np.e - 3, 0.05)
    assert_within_error(posterior.mean, posterior.mean_se, 3 / np.e, precision=0.05)
