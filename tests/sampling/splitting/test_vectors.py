import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac
from kacflow.sampling.splitting.levels import next_level


class Tail(kac.RareEvent):
    """Its score is standard normal, until it is rounded down, capped or spoilt."""

    grain: float = 0.0
    cap: float = math.inf
    spoilt_above: float = math.inf
    mean: float = 0.0
    sd: float = 1.0

    def inputs(self):
        return kac.Normal(np.full(20, self.mean), self.sd)

    def score(self, x):
        score = (x.sum() - 20 * self.mean) / self.sd / math.sqrt(20)
        if self.grain > 0:
            score = np.floor(score / self.grain) * self.grain
        return math.nan if score > self.spoilt_above else min(score, self.cap)


def assert_probability_is(result, exact, precision):
    error = result.log_probability_se
    assert_within_error(result.log_probability, error, math.log(exact), precision)


def test_a_tail_of_one_in_a_trillion_in_twenty_dimensions():
    threshold = stats.norm.isf(1e-12)
    tail = kac.splitting(Tail(), threshold, seed=1)
    assert tail.probability == pytest.approx(1e-12, rel=0.1, abs=0)
    assert_probability_is(tail, 1e-12, 0.035)
    assert tail.draws.shape == (50_000, 20)
    assert tail.draws.sum(axis=1).min() / math.sqrt(20) >= threshold - 1e-12
    exact_mean = stats.norm.pdf(threshold) / 1e-12 / math.sqrt(20)
    assert_within_error(tail.mean, tail.mean_se, exact_mean, 0.1)
    curve = tail.to_pandas()
    assert curve.index[-1] == threshold
    exact = stats.norm.logsf(curve.index)
    assert_within_error(np.log(curve.probability), tail.log_probabilities_se, exact, 0.035)
    assert "95% from" in repr(tail)


@pytest.mark.parametrize("grain", [pytest.param(0.0, marks=pytest.mark.slow), 0.5])
def test_intervals_cover_and_the_estimate_is_centred_with_or_without_ties(grain):
    exact = stats.norm.sf(3.5)
    runs = [kac.splitting(Tail(grain=grain), 3.5, n_particles=1000, seed=s) for s in range(150)]
    assert_mean_is([run.probability / exact for run in runs], 1, 0.02)
    assert np.mean([run.low < exact < run.high for run in runs]) > 0.88
    spread = np.std([run.log_probability for run in runs])
    assert np.median([run.log_probability_se for run in runs]) < 1.5 * spread


@pytest.mark.parametrize("n_moves", [5, None])
def test_mirrored_moves_keep_a_normal_law_of_any_mean_and_deviation(n_moves):
    tail = kac.splitting(Tail(mean=3, sd=0.2), 4, n_particles=20_000, n_moves=n_moves, seed=1)
    assert_probability_is(tail, stats.norm.sf(4), 0.04)
    across = (tail.draws[:, ::2] - tail.draws[:, 1::2]) / math.sqrt(2)
    assert across.std() == pytest.approx(0.2, rel=0.02)


class Loads(kac.RareEvent):
    def inputs(self):
        return kac.Gamma(np.array([0.5, 1.0, 2.5]), 2.0)

    def score(self, x):
        return x.sum()


def test_an_array_of_laws_moves_number_by_number():
    tail = kac.splitting(Loads(), 40, n_particles=10_000, seed=1)
    assert_probability_is(tail, stats.gamma.sf(40, 4, scale=2), 0.08)


def test_a_common_event_takes_one_level():
    common = kac.splitting(Tail(), -0.5, n_particles=4096, seed=1)
    assert list(common.levels) == [-0.5]
    assert_probability_is(common, stats.norm.sf(-0.5), 0.02)
    certain = kac.splitting(Tail(), -100, n_particles=4096, seed=1)
    assert (certain.low, certain.high) == pytest.approx((1, 1))


def test_threads_change_nothing():
    one, two = (kac.splitting(Tail(), 3, n_particles=5000, seed=1, n_threads=k) for k in (1, 2))
    assert np.array_equal(one.draws, two.draws)
    assert (one.low, one.high) == (two.low, two.high)


def test_an_event_out_of_reach_gets_an_upper_bound():
    with pytest.warns(kac.CollapseWarning, match="No particle reached the threshold"):
        none = kac.splitting(Tail(cap=3), 4, n_particles=2000, seed=1)
    assert (none.probability, none.low, len(none.draws)) == (0, 0, 0)
    assert stats.norm.sf(3) < none.high < stats.norm.sf(2)
    axes = none.plot().axes[0]
    assert axes.collections[0].get_segments()[-1].tolist() == [
        [4, axes.get_ylim()[0]],
        [4, none.high],
    ]


def test_a_plateau_that_a_handful_cross_gives_no_confident_number():
    with pytest.warns(kac.CollapseWarning, match="handful"):
        few = kac.splitting(Tail(grain=3), 3, n_particles=4000, seed=1)
    assert few.log_probability_se == math.inf
    assert few.low == 0
    assert np.isinf(few.mean_se).all()


def test_a_nan_score_is_an_error_that_shows_the_input():
    with pytest.raises(kac.ModelError, match=r"Tail.score returned NaN for x=\["):
        kac.splitting(Tail(spoilt_above=5), 6, n_particles=1000, seed=1)


class Draw(NamedTuple):
    gamma: float
    cauchy: float
    uniform: float
    count: int
    mixed: float
    pair: np.ndarray
    cells: np.ndarray


class Assorted(kac.RareEvent):
    weights: np.ndarray

    def inputs(self):
        return Draw(
            kac.Gamma(0.5, 2),
            kac.Cauchy(1, 2),
            kac.Uniform(0, 3),
            kac.Poisson(2),
            kac.Mixture([0.7, 0.3], [0, kac.Normal(1, 2)]),
            kac.MultivariateNormal([1, 0], [[1, 0.8], [0.8, 4]]),
            kac.Multinomial(20, [0.2, 0.8]),
        )

    def score(self, x):
        w = self.weights
        scalars = w[0] * x.gamma + w[1] * x.cauchy + w[2] * x.uniform + w[3] * x.count
        return scalars + w[4] * x.mixed + w[5] * x.pair.sum() + w[6] * x.cells[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "sign", "threshold", "exact"),
    [
        (0, 1, 25, stats.gamma.sf(25, 0.5, scale=2)),
        (0, -1, -1e-12, stats.gamma.cdf(1e-12, 0.5, scale=2)),
        (1, 1, 1e6, stats.cauchy.sf(1e6, 1, 2)),
        (2, -1, -3e-7, 1e-7),
        (2, 1, 3 - 3e-7, 1e-7),
        (3, 1, 12, stats.poisson.sf(11, 2)),
        (4, 1, 10, 0.3 * stats.norm.sf(10, 1, 2)),
        (5, 1, 13, stats.norm.sf(13, 1, math.sqrt(6.6))),
        (6, 1, 14, stats.binom.sf(13, 20, 0.2)),
    ],
)
def test_the_tails_of_each_kind_of_law(part, sign, threshold, exact):
    model = Assorted(weights=sign * np.eye(7)[part])
    tail = kac.splitting(model, threshold, n_particles=8000, seed=part)
    assert_probability_is(tail, exact, 0.15)
    # The other parts keep their laws, the mixture's atom included.
    means = {0: 1, 2: 1.5, 3: 2, 4: 0.3}
    for other in means.keys() - {part}:
        assert_within_error(tail.mean[other], tail.mean_se[other], means[other], 0.5)
    assert tail.names[4:7] == ["mixed", "pair[0]", "pair[1]"]
    assert np.any(tail.draws[:, 4] == 0) == (part != 4)
    assert np.all(tail.draws[:, 7:].sum(axis=1) == 20)


def test_uncompiled_code_and_whole_number_samples():
    class Heads(kac.RareEvent):
        def inputs(self):
            return kac.Bernoulli(np.full(2, 0.5))

        def score(self, x):
            return x.sum()

    both = kac.splitting(Heads(), 2, n_particles=160, n_moves=1, seed=1, backend="python")
    assert_probability_is(both, 0.25, 0.3)
    assert both.draws.dtype == np.int64
    assert np.all(both.draws == 1)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(0, 4), min_size=2, max_size=30), st.floats(0.01, 0.99))
def test_a_level_drops_whole_ties_and_never_passes_the_threshold(scores, survival):
    scores = np.array(scores, float)
    level = next_level(scores, 3.0, survival)
    assert level <= 3
    if level < 3:
        assert np.nextafter(level, -1) in scores
        assert np.sum(scores >= level) <= max(survival * len(scores) + 0.5, 1)


class NoPoint(Tail):
    def score(self):
        return 0.0


class NoLaw(Tail):
    def inputs(self):
        return 3.0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Tail, {"threshold": 1}, "not its class"),
        (len, {"threshold": 1}, "must be a kac.RareEvent"),
        (Tail(), {}, "threshold must be a finite number"),
        (Tail(), {"threshold": math.nan}, "threshold must be a finite number"),
        (Tail(), {"threshold": 1, "survival": 1}, "survival must be between"),
        (Tail(), {"threshold": 1, "n_particles": 1}, "n_particles must be"),
        (Tail(), {"threshold": 1, "n_moves": 0}, "n_moves must be"),
        (kac.RareEvent(), {"threshold": 1}, "needs a method `inputs`"),
        (NoPoint(), {"threshold": 1}, r"must start with \(self, x\)"),
        (NoLaw(), {"threshold": 1}, "must return a law"),
    ],
)
def test_bad_input_is_named(model, options, message):
    with pytest.raises(kac.KacflowError, match=message):
        kac.splitting(model, **options)
