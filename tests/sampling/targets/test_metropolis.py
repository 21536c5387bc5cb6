import itertools
import math

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.sampling.targets.diagnostics import effective_size, r_hat


def metropolis(target, seed=1, **options):
    return kac.sample(target, method="metropolis", seed=seed, **options)


def test_bounded_skewed_discrete_and_constant_coordinates(cases):
    run = metropolis(cases.bounded)
    assert_within_error(run.mean, run.mean_se, cases.bounded_means, 0.01)
    assert run.draws.shape == (16, 10_000, 4)
    assert run.to_pandas()["r_hat"].max() < 1.01
    assert "16 chains of 10,000 draws" in repr(run)
    (panel,) = run.plot_trace(["share"]).axes
    assert panel.lines[3].get_ydata()[0] == run["share"][3, 0]


def test_heavy_tails_are_visited_as_often_as_they_should_be(cases):
    """With no likelihood, the target is the Cauchy prior."""
    draws = metropolis(cases.Location(power=0.0), n_chains=32).draws
    levels = np.array([1, 10, 100])
    shares = (abs(draws[..., None]) > levels).mean(axis=1)
    assert_mean_is(shares, 2 / math.pi * np.arctan(1 / levels), 0.004)


class Cauchies(kac.Target):
    def initial(self):
        return np.zeros(4)

    def log_likelihood(self, theta):
        return -np.sum(np.log1p((theta - 5) ** 2))


def test_independent_heavy_tails_with_no_prior():
    draws, levels = metropolis(Cauchies()).draws, np.array([1, 10, 100])
    shares = (abs(draws[..., None] - 5) > levels).mean(axis=(1, 2))
    assert_mean_is(shares, 2 / math.pi * np.arctan(1 / levels), [0.002, 0.001, 0.0003])


def test_every_chain_gives_separated_modes_their_weights(cases):
    masses = cases.modes.masses()
    shares = [cases.modes.shares(chain) for chain in metropolis(cases.modes).draws]
    assert_mean_is(shares, masses / masses.sum(), 0.006)


@pytest.mark.slow
def test_intervals_cover(cases):
    target = cases.Location(y=8.0, df=2.0)
    runs = [metropolis(target, seed, n_steps=500, n_chains=4) for seed in range(50)]
    mean = cases.location_answers(target)[1]
    assert np.mean([abs(run.mean - mean) <= 1.96 * run.mean_se for run in runs]) >= 0.82
    assert 0.65 < np.std([(run.mean - mean) / run.mean_se for run in runs]) < 1.35


@pytest.mark.parametrize(
    ("level", "ends"),
    [(250, [5.416042, 5.583958]), (249, [5.423916, 5.576084]), (330, [3.255810, 7.744190])],
)
def test_the_constrained_permutations(cases, level, ends):
    run = metropolis(cases.Permutations(level=level), thinning=8, start=np.arange(1, 11))
    assert_within_error(run.mean[[0, 9]], run.mean_se[[0, 9]], ends, 0.012)
    assert np.all(np.sort(run.draws) == np.arange(1, 11))
    assert (run.draws @ np.arange(1, 11)).min() == level + 1


class Counts(kac.Target):
    """Poisson(4), with a proposal that prefers to climb."""

    def initial(self):
        return 0

    def proposal(self, theta, rng):
        return theta + (1 if rng.random() < 0.8 else -1)

    def log_proposal(self, theta, proposed):
        return math.log(0.8 if proposed > theta else 0.2)

    def log_likelihood(self, theta):
        return theta * math.log(4) - math.lgamma(theta + 1) if theta >= 0 else -math.inf


def test_an_asymmetric_proposal_follows_the_exact_matrix():
    draws = metropolis(Counts(), n_steps=50_000).draws
    assert_mean_is(draws.mean(axis=1), 4, 0.04)
    proposal = 0.8 * np.eye(30, k=1) + 0.2 * np.eye(30, k=-1) + np.diag([0.2, *[0] * 28, 0.8])
    matrix = kac.metropolis_matrix([Counts().log_likelihood(k) for k in range(30)], proposal)
    after_three = [np.bincount(c[1:][c[:-1] == 3], minlength=5) / sum(c[:-1] == 3) for c in draws]
    assert_mean_is(after_three, matrix[3, :5], 0.005)


class Rate(kac.Target):
    """The proposal is a law, and one that has no way back from a negative point."""

    def prior(self):
        return kac.Gamma(3, 1)

    def proposal(self, theta):
        return kac.Normal(theta, 0.7 * theta)

    def log_likelihood(self, theta):
        return -theta


def test_a_law_as_the_proposal_brings_its_own_correction():
    run = metropolis(Rate())
    assert_within_error(run.mean, run.mean_se, 1.5, 0.01)


class Ring(kac.Target):
    """Six spins in a ring, in a field."""

    def prior(self, rng):
        return 2 * rng.integers(2, size=6) - 1

    def proposal(self, theta, rng):
        theta[rng.integers(6)] *= -1
        return theta

    def log_likelihood(self, theta):
        total = 0.0
        for i in range(6):
            total += theta[i] * (0.5 * theta[i - 1] + 0.1)
        return total


def test_spins_follow_the_gibbs_measure():
    states = np.array(list(itertools.product([-1, 1], repeat=6)))
    exact = kac.gibbs_measure([-Ring().log_likelihood(state) for state in states], 1) @ states
    run = metropolis(Ring(), thinning=5)
    assert_within_error(run.mean, run.mean_se, exact, 0.01)


class Ridge(kac.Target):
    """No prior, a distant start, and scales that differ a million times."""

    def initial(self):
        return np.array([50.0, 1.0])

    def log_likelihood(self, theta):
        return -0.5 * ((theta[0] / 1000) ** 2 + ((theta[1] - theta[0] / 1e5) / 0.001) ** 2)


def test_the_walk_adapts_with_no_prior_to_start_from():
    run = metropolis(Ridge())
    assert_within_error(run.mean, run.mean_se, 0, [5, 1e-4])
    assert run.sd == pytest.approx([1000, math.hypot(0.01, 0.001)], rel=0.02)
    with pytest.raises(kac.ModelError, match="SMC starts from a `prior`"):
        kac.sample(Ridge())


def test_slow_chains_go_on_until_their_error_bar_is_known():
    """From this far, the first 10,000 steps are mostly the way down."""
    run = metropolis(Counts(), start=1500, n_warmup=0)
    assert run.draws.shape == (16, 10_000)
    assert_within_error(run.mean, run.mean_se, 4, 0.04)


def test_chains_that_disagree_say_so():
    with pytest.warns(kac.ConvergenceWarning, match="disagree on theta"):
        metropolis(Counts(), start=[0, 500], n_chains=2, n_steps=50, n_warmup=0)


def test_threads_change_nothing(cases):
    runs = [metropolis(cases.bounded, n_chains=40, n_steps=1000, n_threads=n) for n in (1, 3)]
    assert np.array_equal(runs[0].draws, runs[1].draws)
    assert len(np.unique(runs[0]["rate"].sum(axis=1))) == 40


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_export_to_arviz(cases):
    arviz = pytest.importorskip("arviz")
    runs = [metropolis(cases.bounded, seed, n_steps=1900) for seed in range(8)]
    assert np.array_equal(runs[0].to_arviz().posterior["count"], runs[0]["count"])
    theirs = [arviz.ess(run.to_arviz(), var_names=["rate"], method="mean")["rate"] for run in runs]
    assert np.mean(theirs) == pytest.approx(np.mean([run.ess[0] for run in runs]), rel=0.1)


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.95])
def test_the_ess_of_an_autoregression(rho):
    draws = np.random.default_rng(0).normal(size=(8, 20_000, 1))
    for step in range(1, 20_000):
        draws[:, step] += rho * draws[:, step - 1]
    assert effective_size(draws) == pytest.approx(draws.size * (1 - rho) / (1 + rho), rel=0.15)


def test_r_hat_sees_a_shift_a_spread_and_a_drift_through_heavy_tails():
    draws = np.random.default_rng(0).standard_cauchy((4, 500, 4))
    draws[0, :, 1] += 4
    draws[0, :, 2] *= 10
    draws[:, 250:, 3] += 3
    assert r_hat(draws)[0] < 1.01
    assert np.all(r_hat(draws)[1:] > 1.1)
