import math
import pickle

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac

METHODS = "imcmc", "sequential"


class Finite(kac.FeynmanKac):
    """Three states, with a matrix and a potential for each step."""

    start: np.ndarray
    moves: np.ndarray
    log_potentials: np.ndarray

    def initial(self):
        return kac.Categorical(self.start)

    def transition(self, x, t):
        return kac.Categorical(self.moves[t, x])

    def log_potential(self, x, t):
        return self.log_potentials[t, x]

    def derived(self, x):
        return x == 0, x == 1, x == 2

    def exact(self):
        """The predictors, the corrected measures and the log-normalisers."""
        law, rows, log_normalizer = self.start, [], 0.0
        for move, potential in zip(self.moves, np.exp(self.log_potentials), strict=True):
            log_normalizer += math.log(law @ potential)
            rows.append((law, law * potential / (law @ potential), log_normalizer))
            law = rows[-1][1] @ move
        return map(np.array, zip(*rows, strict=True))


def two_states(log_potential=(-0.6931471805599453, 0.0, 0.0)):
    moves = [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]]
    return Finite(start=[0.5, 0.5, 0], moves=[moves] * 6, log_potentials=[log_potential] * 6)


def annealed(betas, laziness=0.0):
    """Level l is the Gibbs law at betas[l], and the step that leads to it is Metropolis' for it."""
    energy, proposal = np.array([1, 2, 0]), np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]]) / 2
    moves = []
    for beta in betas[1:]:
        move = (1 - laziness) * proposal * np.exp(-beta * np.maximum(energy - energy[:, None], 0))
        moves.append(move + np.diag(1 - move.sum(axis=1)))
    log_potentials = -np.outer(np.diff(betas), energy)
    return Finite(start=np.ones(3) / 3, moves=moves, log_potentials=log_potentials)


def assert_is_exact(chains, tolerance):
    """Within the error bars, and within `tolerance`, since the bars allow generously for bias."""
    predictors, corrected, log_normalizers = chains.model.exact()
    for found, exact in (chains.predictor.derived, predictors), (chains.derived, corrected):
        assert_within_error(found.mean, found.mean_se, exact, tolerance)
        assert found.mean == pytest.approx(exact, abs=tolerance)
    assert chains.log_normalizers == pytest.approx(log_normalizers, abs=3 * tolerance)
    errors = chains.log_normalizers_se
    assert_within_error(chains.log_normalizers, errors, log_normalizers, 2 * tolerance)


def test_imcmc_reaches_the_predictors_and_the_normaliser():
    chains = kac.interacting_mcmc(two_states(), 5, 30_000, seed=1)
    assert_is_exact(chains, 0.01)
    assert_within_error(chains.predictor.mean[5], chains.predictor.mean_se[5], 0.646498, 0.02)
    error = chains.log_normalizers_se[4]
    assert_within_error(chains.log_normalizers[4], error, math.log(0.3151171875), 0.02)
    assert chains.draws().mean() == pytest.approx(chains.predicted_mean[5])
    assert chains.sd[5] == pytest.approx(math.sqrt(chains.mean[5] * (1 - chains.mean[5])))
    assert chains.to_pandas().log_normalizer[5] == chains.log_normalizer
    assert "16 runs of 30,000 sweeps" in repr(chains)


@pytest.mark.slow
def test_imcmc_has_a_slow_bias_and_more_variance_than_particles():
    runs = (kac.interacting_mcmc(two_states(), 5, 3000, n_runs=64, seed=s) for s in range(8))
    means = np.concatenate([chains.draws().mean(axis=1) for chains in runs])
    assert_mean_is(means, 0.639, 0.003)
    assert means.mean() < 0.646498
    assert 3000 * means.var() > 2 * 0.316289


def test_sequential_chains_reach_the_corrected_measures():
    chains = kac.interacting_mcmc(two_states(), 5, 120_000, method="sequential", seed=1)
    assert_is_exact(chains, 0.01)
    assert_within_error(chains.mean[5], chains.mean_se[5], 0.785301, 0.02)
    assert_within_error(chains.log_normalizer, chains.log_normalizer_se, math.log(0.259420), 0.02)
    assert chains.draws().mean() == pytest.approx(chains.mean[5])


@pytest.mark.parametrize("jump", ["selection", "metropolis"])
@pytest.mark.parametrize("laziness", [0, 1])
def test_the_nonlinear_chain_reaches_its_gibbs_law(jump, laziness):
    # Level 1 is the auxiliary chain. When moves do nothing, the jumps alone must get there.
    chains = kac.interacting_mcmc(
        annealed([0, 0.2, 1, 1], laziness),
        2,
        method="nonlinear",
        jump=jump,
        jump_probability=[0.5 * laziness, 0.2],
        seed=1,
    )
    assert_is_exact(chains, 0.015)
    shares = (chains.draws()[..., None] == np.arange(3)).mean(axis=1)
    assert_mean_is(shares, [0.244728, 0.090031, 0.665241], 0.01)


@pytest.mark.parametrize("method", METHODS)
def test_error_bars_cover_although_short_runs_are_biased(method):
    runs = [kac.interacting_mcmc(two_states(), 5, 300, method=method, seed=s) for s in range(100)]
    means = np.array([(run.mean[5] - 0.785301, run.mean_se[5]) for run in runs])
    logs = np.array([(r.log_normalizer - math.log(0.259420), r.log_normalizer_se) for r in runs])
    for misses, errors in means.T, logs.T:
        assert np.mean(np.abs(misses) < 1.96 * errors) > 0.85
        assert np.median(errors) < 2 * np.sqrt(np.mean(misses**2))


@pytest.mark.parametrize("jump", ["selection", "metropolis"])
@pytest.mark.parametrize("n_sweeps", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_the_nonlinear_chains_error_bars_cover(jump, n_sweeps):
    model = annealed([0, 0.2, 1, 1])
    _, corrected, log_normalizers = model.exact()
    options = {"method": "nonlinear", "jump": jump, "jump_probability": [0, 0.2]}
    runs = (kac.interacting_mcmc(model, 2, n_sweeps, seed=s, **options) for s in range(80))
    found = np.array(
        [[(r.mean[2], r.log_normalizer), (r.mean_se[2], r.log_normalizer_se)] for r in runs]
    )
    misses, errors = found[:, 0] - [corrected[2] @ [0, 1, 2], log_normalizers[2]], found[:, 1]
    assert np.all(np.mean(np.abs(misses) < 1.96 * errors, axis=0) > 0.85)
    assert np.all(np.median(errors, axis=0) < 2 * np.sqrt(np.mean(misses**2, axis=0)))


@pytest.mark.parametrize("method", [*METHODS, "nonlinear"])
def test_an_extended_run_is_a_longer_run_on_any_threads(method):
    options = {"method": method, "n_runs": 20, "seed": 1}
    model = annealed([0, 0.2, 1, 1])
    short = kac.interacting_mcmc(model, 2, 50, n_threads=1, **options)
    whole = kac.interacting_mcmc(model, 2, 400, n_threads=2, **options)
    for extended in pickle.loads(pickle.dumps(short.extend(1))).extend(349), short.extend(350):
        assert np.array_equal(extended.draws(), whole.draws())
        assert extended.to_pandas().equals(whole.to_pandas())
    assert short.draws().shape == (20, 50)


@pytest.mark.parametrize("method", METHODS)
def test_a_level_waits_until_the_one_below_has_weight(method):
    chains = kac.interacting_mcmc(two_states((-math.inf, 0, 0)), 5, 2000, method=method, seed=1)
    assert_is_exact(chains, 0.01)
    assert 1900 < chains.draws().shape[1] < 2000


def test_a_flow_that_dies_out():
    with pytest.warns(kac.CollapseWarning, match="no positive potential at level 0"):
        dead = kac.interacting_mcmc(two_states((-math.inf, -math.inf, 0)), 5, 20, seed=1)
    assert (dead.log_normalizer, dead.log_normalizer_se) == (-math.inf, math.inf)
    assert dead.draws().shape == (16, 0)


class Avoiding(kac.FeynmanKac):
    """A walk on the line that may not come back, and that fails at one site."""

    trap: int = 99

    def initial(self):
        return 0

    def transition(self, x, rng):
        return x + (1 if rng.random() < 0.5 else -1)

    def log_potential(self, x, t, path):
        for before in range(t):
            if path[before] == x:
                return -math.inf
        return math.nan if x == self.trap else 0.0


@pytest.mark.parametrize(
    ("method", "backend", "n_sweeps"),
    [("imcmc", "compiled", 400), ("sequential", "compiled", 400), ("imcmc", "python", 60)],
)
def test_potentials_on_paths(method, backend, n_sweeps):
    chains = kac.interacting_mcmc(Avoiding(), 2, n_sweeps, method=method, backend=backend, seed=1)
    assert_within_error(chains.log_normalizer, chains.log_normalizer_se, math.log(0.5), 0.08)


class Heading(kac.FeynmanKac):
    def initial(self):
        return kac.WrappedNormal(math.pi, 0.3)

    def transition(self, x):
        return kac.WrappedNormal(x, 0.4)

    def log_potential(self, x):
        return 0.0


@pytest.mark.slow
def test_angles_average_on_the_circle():
    chains = kac.interacting_mcmc(Heading(), 1, 500, seed=1)
    assert_within_error(np.abs(chains.mean), chains.mean_se, math.pi, 0.02)
    assert chains.sd == pytest.approx([0.3, 0.5], rel=0.1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Avoiding(trap=2), {}, "log_potential returned NaN at step 2"),
        (Avoiding(), {"method": "nonlinear"}, "cannot ask for `path`"),
        (two_states(), {"method": "gibbs"}, "method must be"),
        (two_states(), {"jump": "selection"}, 'for method="nonlinear"'),
        (two_states(), {"method": "nonlinear", "jump": "far"}, "jump must be"),
        (two_states(), {"method": "nonlinear", "jump_probability": [0, 1]}, "or 3 of them"),
        (two_states(), {"method": "nonlinear", "jump_probability": 2}, "from 0 to 1"),
        (two_states(), {"n_runs": 1}, "n_runs must be"),
        (Finite, {}, "not its class"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(kac.KacflowError, match=message):
        kac.interacting_mcmc(model, 3, 100, seed=1, **options)
