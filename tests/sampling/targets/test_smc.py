import math
from typing import NamedTuple

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.sampling.targets import smc
from kacflow.sampling.targets.bridge import Estimate, best_estimate
from kacflow.sampling.targets.program import Program


@pytest.fixture
def no_search(monkeypatch):
    """For tests of the ladder, which is done before the search for modes starts."""
    monkeypatch.setattr(smc, "LEAST_EFFORT", math.inf)


@pytest.fixture(scope="module")
def bounded_run(cases):
    return kac.sample(cases.bounded, n_particles=20_000, seed=1, n_threads=1)


def replicates(target, n_runs, **options):
    return [kac.sample(target, seed=seed, **options) for seed in range(n_runs)]


def assert_evidence_is(run, exact, precision):
    assert_within_error(run.log_evidence, run.log_evidence_se, exact, precision)


def coverage(runs, name, exact):
    hits = [abs(getattr(run, name) - exact) <= 1.96 * getattr(run, f"{name}_se") for run in runs]
    return np.mean(hits, axis=0)


def test_the_default_call_chooses_its_size(cases):
    run = kac.sample(cases.Location(), seed=1)
    log_evidence, mean = cases.location_answers(run.target)
    assert_evidence_is(run, log_evidence, 0.03)
    assert_within_error(run.mean, run.mean_se, mean, 0.03)
    assert run.draws.shape == (run.n_particles,)
    assert f"log-evidence: {run.log_evidence:.4f} ±" in repr(run)


@pytest.mark.slow
def test_intervals_cover_on_a_heavy_tailed_target(cases):
    runs = replicates(cases.Location(y=8.0, df=2.0), 80, n_particles=1000)
    log_evidence, mean = cases.location_answers(runs[0].target)
    assert_mean_is([math.exp(run.log_evidence - log_evidence) for run in runs], 1, 0.01)
    assert coverage(runs, "log_evidence", log_evidence) >= 0.85
    assert coverage(runs, "mean", mean) >= 0.85
    assert (
        0.7
        < np.std([(run.log_evidence - log_evidence) / run.log_evidence_se for run in runs])
        < 1.3
    )


def test_the_ladder_alone_is_right_on_a_heavy_tailed_target(cases, no_search):
    target = cases.Location(y=8.0, df=2.0)
    runs = replicates(target, 10, n_particles=10_000)
    assert_mean_is(
        [run.stages[-1].log_evidence for run in runs], cases.location_answers(target)[0], 0.015
    )


def test_a_sample_for_the_fit_finds_the_few_particles_that_survive(cases, no_search, monkeypatch):
    monkeypatch.setattr("kacflow.sampling.targets.mixture._MOST_CHECKED", 1)
    run = kac.sample(cases.Location(y=0.0, power=0.0, lowest=100.0), n_particles=20_000, seed=1)
    assert run.stages[0].ess_fraction < 0.01
    assert_evidence_is(run, math.log(math.atan(0.01) / math.pi), 0.01)


@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_each_step_leaves_the_wanted_share_effective(cases, no_search, fraction):
    run = kac.sample(cases.Location(power=1e4), n_particles=2000, ess_fraction=fraction, seed=1)
    shares = [stage.ess_fraction for stage in run.stages[:-1]]
    assert len(shares) > 1
    assert shares == pytest.approx([fraction] * len(shares), abs=0.02)


def test_estimates_that_disagree_widen_the_error_bar():
    ladder = Estimate(1.0, 0.04)
    assert best_estimate(ladder, [Estimate(1.1, 0.03)]) == (1.1, 0.03)
    assert best_estimate(ladder, [Estimate(2.0, 0.03)]) == (2.0, 1.0)
    assert best_estimate(
        ladder, [Estimate(1.0, 0.001), Estimate(1.1, 0.001)]
    ).error == pytest.approx(0.1)
    assert best_estimate(ladder, [Estimate(5.0, math.inf)]) == ladder
    assert best_estimate(ladder, [Estimate(2.0, 0.05)], surveyed=True) == (2.0, 0.05)
    assert best_estimate(ladder, [Estimate(0.0, 0.05)], surveyed=True) == (0.0, 1.0)


def test_bounded_skewed_discrete_and_constant_coordinates(cases, bounded_run):
    run = bounded_run
    assert_evidence_is(run, cases.bounded_log_evidence, 0.02)
    assert_within_error(run.mean, run.mean_se, cases.bounded_means, 0.02)
    assert run["count"].dtype.kind == "i"
    assert run["share"].max() < 1
    assert list(run.to_pandas().index) == ["rate", "share", "count", "known"]
    assert run.plot(["share"]).axes[0].lines[0].get_xdata()[0] == pytest.approx(run.mean[1])
    with pytest.raises(kac.InputError, match="one of rate, share"):
        run.plot(["shear"])


def test_a_bridge_leaves_the_chains_at_the_posteriors_draws(cases):
    """From the mixture's draws, the next bridge and the final draws would be biased."""
    program, seed = Program(cases.Location(), "compiled", "cpu"), np.random.SeedSequence(1)
    sampler = smc.Sampler(program, 500, smc.Ladder(wants_evidence=False), seed, 1)
    sampler.run(lambda done: None)
    sampler._bridge()
    run = sampler.chains.move(1, 4, 1.0, smc.Tuning(sampler.tuning.shapes, 1e-9, 1e-9, 0, True))
    assert np.allclose(run.points[0], sampler.records.points()[-1], atol=1e-6)


@pytest.mark.slow
def test_separated_modes_get_their_weights(cases):
    runs, masses = replicates(cases.modes, 6, n_particles=10_000), cases.modes.masses()
    assert_mean_is([cases.modes.shares(run.draws) for run in runs], masses / masses.sum(), 0.01)
    assert_mean_is([run.log_evidence for run in runs], math.log(masses.sum()), 0.005)


@pytest.mark.parametrize(("level", "count"), [(250, 3_530_041), (249, 3_539_933)])
def test_nearly_all_permutations_are_counted(cases, level, count):
    run = kac.sample(cases.Permutations(level=level), n_particles=200_000, seed=1)
    assert_evidence_is(run, math.log(count / math.factorial(10)), 0.0005)


def test_the_constrained_permutations_are_counted(cases):
    run = kac.sample(cases.Permutations(level=330), n_particles=50_000, seed=1)
    assert_evidence_is(run, math.log(599_491 / math.factorial(10)), 0.02)
    assert_within_error(run.mean[[0, 9]], run.mean_se[[0, 9]], [3.255810, 7.744190], 0.03)


class ThreeStates(kac.Target):
    def prior(self, rng):
        return rng.integers(3)

    def proposal(self, theta, rng):
        return min(max(theta + 2 * rng.integers(2) - 1, 0), 2)

    def log_likelihood(self, theta):
        return -(1.0, 2.0, 0.0)[theta]


def test_the_annealed_sampler_on_three_states():
    run = kac.sample(ThreeStates(), n_particles=100_000, temperatures=np.arange(6) / 5, seed=1)
    assert_evidence_is(run, math.log(0.501072), 0.005)
    assert list(run.temperatures) == [0.2, 0.4, 0.6, 0.8, 1.0]
    assert_within_error(run.mean, run.mean_se, 0.090031 + 2 * 0.665241, 0.01)


class Regression(kac.Target):
    """y = X theta + noise, with unit normal priors."""

    X: np.ndarray
    y: np.ndarray
    noise_sd: float = 1.0

    @property
    def n_rows(self):
        return len(self.y)

    def prior(self):
        return kac.Normal(np.zeros(self.X.shape[1]), 1.0)

    def log_term(self, theta, row):
        return -0.5 * ((self.y[row] - self.X[row] @ theta) / self.noise_sd) ** 2

    def log_evidence(self, n):
        X, y = self.X[:n] / self.noise_sd, self.y[:n] / self.noise_sd
        values, axes = np.linalg.svd(X, full_matrices=False)[1::-1]
        inside = axes.T @ y
        misfit = np.sum((y - axes @ inside) ** 2) + np.sum(inside**2 / (1 + values**2))
        return -0.5 * (misfit + np.log1p(values**2).sum())


def test_the_annealed_sampler_on_a_quadratic_energy(no_search):
    """With b = 1 + 8 t, Z is the root of b_0 / b at every rung."""
    X = np.zeros((40, 2))
    X[0, 0] = math.sqrt(8)
    target = Regression(X=X, y=np.zeros(40))
    runs = replicates(target, 12, n_particles=4000, temperatures=[0.125, 0.375, 1])
    values = [[math.exp(stage.log_evidence) for stage in run.stages] for run in runs]
    assert_mean_is(values, np.sqrt([1 / 2, 1 / 4, 1 / 9]), 0.004)


def test_data_tempering_gives_the_evidence_after_each_batch(no_search):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    target = Regression(X=X, y=X @ [1.0, -2.0] + rng.normal(size=40))
    runs = replicates(target, 8, n_particles=4000, batch_size=15)
    ends = [[stage for stage in run.stages if stage.temperature == 1] for run in runs]
    assert [stage.n_rows for stage in ends[0]] == [15, 30, 40]
    exact = [target.log_evidence(n) for n in (15, 30, 40)]
    assert_mean_is([[stage.log_evidence for stage in run] for run in ends], exact, 0.04)


def test_it_goes_on_when_the_covariance_turns_singular():
    """The data fix the sum of the coordinates to 1e-7, and say nothing of their difference."""
    target = Regression(X=np.ones((40, 2)), y=np.ones(40), noise_sd=1e-6)
    run = kac.sample(target, n_particles=5000, seed=1)
    assert_evidence_is(run, target.log_evidence(40), 0.2)
    assert run.sd == pytest.approx(math.sqrt(0.5), rel=0.1)


def test_a_ladder_that_is_too_steep_has_no_error_bar(cases):
    with pytest.warns(kac.CollapseWarning):
        run = kac.sample(cases.Location(y=1e4), n_particles=500, temperatures=[1], seed=1)
    assert run.log_evidence_se == run.mean_se == math.inf
    assert run.sd > 0


def test_threads_change_nothing(cases, bounded_run):
    run = kac.sample(cases.bounded, n_particles=20_000, seed=1, n_threads=3)
    assert run.log_evidence == bounded_run.log_evidence
    assert np.array_equal(run.draws, bounded_run.draws)


class Logit(kac.Target):
    X: np.ndarray
    y: np.ndarray

    def prior(self):
        return kac.Normal(np.zeros(self.X.shape[1]), 10.0)

    def log_likelihood(self, theta):
        eta = self.X @ theta
        return np.sum(self.y * eta - np.logaddexp(0.0, eta))


@pytest.mark.parametrize(
    ("more", "exact"), [([], -257.232), pytest.param(["age"], -259.855, marks=pytest.mark.slow)]
)
def test_the_pima_evidence(data_folder, more, exact):
    table = np.genfromtxt(
        data_folder / "regression/pima532.csv", delimiter=",", names=True, dtype=None
    )
    X = np.column_stack([table[name] for name in ["npreg", "glu", "bmi", "ped", *more]])
    X = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)])
    run = kac.sample(Logit(X=X, y=table["type"] == "Yes"), n_particles=5000, seed=1)
    error = math.hypot(run.log_evidence_se, 0.002)  # with that of the reference
    assert_within_error(run.log_evidence, error, exact, 0.006)


class Line(NamedTuple):
    a: float
    b: float
    precision: float


class Pine(kac.Target):
    x: np.ndarray
    y: np.ndarray

    def laws(self, precision):
        return Line(
            kac.Normal(3000, 1 / math.sqrt(0.06 * precision)),
            kac.Normal(185, 1 / math.sqrt(6 * precision)),
            kac.Gamma(3, 1 / 180_000),
        )

    def prior(self, rng):
        precision = rng.gamma(3, 1 / 180_000)
        laws = self.laws(precision)
        return Line(laws.a.sample(rng), laws.b.sample(rng), precision)

    def log_prior(self, theta):
        a, b, precision = self.laws(theta.precision)
        total = a.log_density(theta.a) + b.log_density(theta.b)
        return total + precision.log_density(theta.precision)

    def bounds(self):
        return Line(-math.inf, -math.inf, 0), math.inf

    def log_likelihood(self, theta):
        square = np.sum((self.y - theta.a - theta.b * self.x) ** 2)
        return 0.5 * (len(self.y) * math.log(theta.precision / math.tau) - theta.precision * square)


@pytest.mark.parametrize(("column", "exact"), [("x", -310.128286), ("z", -301.704602)])
def test_the_radiata_pine_evidence(data_folder, column, exact):
    table = np.genfromtxt(data_folder / "regression/RadiataPine.txt", names=True)
    target = Pine(x=table[column] - table[column].mean(), y=table["y"])
    assert_evidence_is(kac.sample(target, n_particles=10_000, seed=1), exact, 0.025)


class LatinSquares(kac.Target):
    """Rows are permutations, and each pair of equal entries in a column costs dearly."""

    def prior(self, rng):
        square = np.zeros((8, 8), np.int64)
        for row in range(8):
            for i in range(8):
                j = rng.integers(i + 1)
                square[row, i] = square[row, j]
                square[row, j] = i
        return square

    def proposal(self, theta, rng):
        row, i = rng.integers(8), rng.integers(8)
        j = (i + rng.integers(1, 8)) % 8
        theta[row, i], theta[row, j] = theta[row, j], theta[row, i]
        return theta

    def log_likelihood(self, theta):
        clashes = 0
        for column in range(8):
            for row in range(8):
                for other in range(8):
                    clashes += other < row and theta[row, column] == theta[other, column]
        return -50.0 * clashes


@pytest.mark.slow
def test_the_latin_squares_of_order_eight_are_counted():
    run = kac.sample(LatinSquares(), n_particles=50_000, seed=1)
    exact = math.log(108776032459082956800 / math.factorial(8) ** 8)
    assert_evidence_is(run, exact, 0.3)


@pytest.mark.slow
def test_intervals_cover_on_bounded_and_multimodal_targets(cases):
    runs = replicates(cases.bounded, 300, n_particles=4000)
    assert 0.9 <= coverage(runs, "log_evidence", cases.bounded_log_evidence) <= 0.99
    assert np.all(coverage(runs, "mean", cases.bounded_means) >= 0.9)
    runs = replicates(cases.modes, 200, n_particles=4000)
    assert 0.89 <= coverage(runs, "log_evidence", math.log(cases.modes.masses().sum())) <= 0.995
