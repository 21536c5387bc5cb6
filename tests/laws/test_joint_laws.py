"""Laws of several numbers, mixtures, angles, and laws that a user defines."""

import math

import numpy as np
import pytest
from scipy import special, stats
from statistics_checks import assert_mean_is

import kacflow as kac

N, NAN = 200_000, math.nan
MEAN = np.array([1.0, -2.0, 0.5])
FULL = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.3], [-0.4, 0.3, 0.5]])
LOADINGS = np.array([[1.0, 0.0], [-2.0, 0.0], [0.3, 0.7]])
SINGULAR = LOADINGS @ LOADINGS.T
SHARES = np.array([0.2, 0.5, 0.3])


def joint_laws(covariance=FULL, n=12, shares=SHARES):
    return (
        kac.MultivariateNormal(MEAN, covariance),
        kac.Multinomial(n, shares),
        kac.Gamma([0.5, 2, 7], 3),
    )


def assert_scores(scores, laws, i, y, exact):
    np.testing.assert_allclose(scores(laws, y)[i], exact, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose([laws[i].log_density(v) for v in y], exact, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("covariance", [FULL, SINGULAR])
def test_every_projection_of_a_multivariate_normal_is_normal(draws, assert_follows, covariance):
    sample = draws(joint_laws(covariance), N)[:3]
    for direction in [*np.eye(3), *np.random.default_rng(1).normal(size=(4, 3))]:
        sd = math.sqrt(direction @ covariance @ direction)
        assert_follows(direction @ sample, stats.norm(direction @ MEAN, sd))


def test_a_multivariate_normal_scores_the_observed_part(scores):
    y = np.array([[0.3, 1, -2], [NAN, 1, -2], [0.3, NAN, -2], [NAN, NAN, 4], [NAN, NAN, NAN]])
    exact = [
        stats.multivariate_normal(MEAN[seen], FULL[seen][:, seen]).logpdf(row[seen])
        for row, seen in zip(y[:-1], ~np.isnan(y), strict=False)
    ]
    assert_scores(scores, joint_laws(), 0, y, [*exact, 0])


def test_a_singular_normal_lives_on_its_support(draws, scores):
    laws, free = joint_laws(SINGULAR), [0, 2]
    on = draws(laws, 20)[:3].T
    exact = stats.multivariate_normal(MEAN[free], SINGULAR[free][:, free]).logpdf(on[:, free])
    assert_scores(scores, laws, 0, on, exact)
    assert_scores(scores, laws, 0, on + np.array([0, 1e-4, 0]), -math.inf)
    rest = stats.multivariate_normal(MEAN[1:], SINGULAR[1:, 1:]).logpdf([1, 2])
    assert_scores(scores, laws, 0, [[NAN, 1, 2]], rest)
    assert_scores(scores, joint_laws(np.zeros((3, 3))), 0, [MEAN, MEAN + 1], [0, -math.inf])


@pytest.mark.parametrize(
    ("n", "shares"), [(12, SHARES), (5000, SHARES), (0, SHARES), (9, [0.3, 0.7, 0]), (9, [0, 0, 1])]
)
def test_multinomial_counts_are_binomial(draws, assert_follows, n, shares):
    counts = draws(joint_laws(n=n, shares=shares), N)[3:6]
    assert np.all(counts.sum(axis=0) == n)
    for column, share in zip(counts, shares, strict=True):
        assert_follows(column, stats.binom(n, share))


def test_a_multinomial_pools_what_is_missing(scores):
    cases = [
        ([2, 7, 3], stats.multinomial(12, SHARES).logpmf([2, 7, 3])),
        ([0, 12, 0], 12 * math.log(0.5)),
        ([2, NAN, 3], stats.multinomial(12, SHARES).logpmf([2, 7, 3])),
        ([NAN, 4, NAN], stats.binom(12, 0.5).logpmf(4)),
        ([NAN, NAN, NAN], 0),
        *[(y, -math.inf) for y in ([2, 7, 2], [9, NAN, 4], [2.5, 6.5, 3], [-1, 10, 3])],
    ]
    assert_scores(scores, joint_laws(), 1, *zip(*cases, strict=True))


def test_array_parameters_give_independent_parts(draws, scores, assert_follows):
    sample, twins = draws(joint_laws(), N)[6:], [stats.gamma(a, 0, 3) for a in (0.5, 2, 7)]
    for column, twin in zip(sample, twins, strict=True):
        assert_follows(column, twin)
    assert_mean_is(sample[0] * sample[1], 1.5 * 6, precision=0.05)
    exact = twins[0].logpdf(1) + twins[2].logpdf(9)
    assert_scores(scores, joint_laws(), 2, [[1, NAN, 9]], exact)


@pytest.mark.parametrize(
    "family",
    [kac.Normal, kac.StudentT, kac.Gamma, kac.Beta, kac.NegativeBinomial, kac.WrappedNormal],
)
def test_plain_python_scores_an_array_as_the_sum_of_its_parts(family):
    first, second = np.array([0.5, 30.0, 900.0]), np.array([3.0, 0.7, 12.0])
    y = family(first, second).sample(np.random.default_rng(1)) * np.array([1, math.nan, 1])
    parts = [family(a, b).log_density(value) for a, b, value in zip(first, second, y, strict=True)]
    assert family(first, second).log_density(y) == pytest.approx(sum(parts), rel=1e-13)


def test_a_value_of_the_wrong_length_is_refused():
    with pytest.raises(kac.InputError, match="number of components"):
        kac.Normal([0, 1], 1).log_density([1, 2, 3])


class Pareto(kac.Law):
    """As a user would write it."""

    index: float

    def check(self):
        kac.require(self.index > 0, "index must be positive")

    def draw(self, rng):
        return math.exp(rng.exponential() / self.index)

    def score(self, y):
        return math.log(self.index) - (self.index + 1) * math.log(y) if y >= 1 else -math.inf


class Sum(kac.Law):
    term: kac.Law
    n_terms: int

    def draw(self, rng):
        total = 0.0
        for _ in range(self.n_terms):
            total += self.term.sample(rng)
        return total


def test_a_users_law_may_hold_laws_and_integers(draws, assert_follows):
    assert_follows(draws([Sum(kac.Exponential(2), 3)], N)[0], stats.gamma(3, 0, 2))


def single_laws(mean=3.0, sd=0.5):
    return (
        kac.WrappedNormal(mean, sd),
        kac.Categorical([0, 0.25, 0, 0.7, 0.05, 0]),
        kac.Mixture([0.3, 0, 0.7], [kac.Normal(-2, 0.5), kac.Cauchy(), kac.Laplace(1, 2)]),
        Pareto(2.5),
    )


class Frozen(stats.rv_continuous):
    """A law known by its distribution function."""

    def __init__(self, cdf=None, **options):
        super().__init__(**options)
        self.given = cdf

    def _updated_ctor_param(self):
        return super()._updated_ctor_param() | {"cdf": self.given}

    def _cdf(self, x):
        return self.given(x)


@pytest.mark.parametrize(
    ("mean", "sd"), [(3.1, 0.1), (-3.1, 1.99), (math.pi, 2), (40, 2.5), (0, 30)]
)
def test_a_wrapped_normal_is_the_sum_over_turns(draws, scores, assert_follows, mean, sd):
    laws, turns = single_laws(mean, sd), 2 * math.pi * np.arange(-60, 61)[:, None]
    normal, y = stats.norm(mean, sd), np.array([-math.pi, -3.1, -1, 0, 2, 3.1, math.pi, 7])
    assert_scores(scores, laws, 0, y, special.logsumexp(normal.logpdf(y + turns), axis=0))
    sample = draws(laws, N)[0]
    assert np.abs(sample).max() <= math.pi
    exact = Frozen(lambda x: (normal.cdf(x + turns) - normal.cdf(turns - math.pi)).sum(axis=0))()
    assert_follows(sample, exact, points=[-3.1, -3, -2, 0, 1, 2.9, 3, 3.1])


def test_a_category_without_probability_is_never_drawn(draws, scores):
    sample, shares = draws(single_laws(), N)[1], single_laws()[1].probabilities
    assert_mean_is(sample[:, None] == np.arange(6), shares, precision=0.002)
    y, exact = [1, 3, NAN, 0, 1.5, -1, 6], [math.log(0.25), math.log(0.7), 0, *[-math.inf] * 4]
    assert_scores(scores, single_laws(), 1, y, exact)


def test_a_mixture_of_families(draws, scores, assert_follows):
    first, second = stats.norm(-2, 0.5), stats.laplace(1, 2)
    exact = Frozen(lambda x: 0.3 * first.cdf(x) + 0.7 * second.cdf(x))()
    assert_follows(draws(single_laws(), N)[2], exact, points=np.arange(-25, 25, 0.7))
    y = np.array([-2, 0, 1000])
    total = np.logaddexp(math.log(0.3) + first.logpdf(y), math.log(0.7) + second.logpdf(y))
    assert_scores(scores, single_laws(), 2, [*y, NAN, math.inf], [*total, 0, -math.inf])


def test_a_mixture_of_tuples_chooses_once_for_all_parts(draws, scores):
    calm, storm = (kac.Normal(0, 1), kac.Poisson(1)), (kac.Normal(20, 2), kac.Bernoulli(0.1))
    laws = [kac.Mixture([0.25, 0.75], [calm, storm])]
    level, count = draws(laws, N)
    assert_mean_is(level < 8, 0.25, precision=0.002)
    assert_mean_is(count[level < 8], 1, precision=0.01)
    assert_mean_is(count[level > 8], 0.1, precision=0.002)
    both = 0.25 * stats.norm.pdf(7) * math.exp(-1) + 0.75 * stats.norm(20, 2).pdf(7) * 0.1
    count_alone = 0.25 * math.exp(-1) + 0.75 * 0.9
    assert_scores(scores, laws, 0, [[7, 1], [NAN, 0]], np.log([both, count_alone]))


def test_a_users_own_law(draws, scores, assert_follows):
    assert_follows(draws(single_laws(), N)[3], stats.pareto(2.5))
    y = [0.5, 1, 7]
    assert_scores(scores, single_laws(), 3, [*y, NAN], [*stats.pareto(2.5).logpdf(y), 0])
    assert Pareto([1, 2]).sample(np.random.default_rng(1)).shape == (2,)
    with pytest.raises(kac.InputError, match=r"Pareto\(index=-1.0\): index must be positive"):
        Pareto(-1)


class Shrinking(kac.Model):
    def initial(self):
        return 2.5

    def transition(self, x):
        return x - 1

    def observation(self, x):
        return kac.Normal(0, x)


def test_a_parameter_that_goes_bad_in_compiled_code_is_named():
    with pytest.raises(kac.ModelError, match=r"(?s)observation failed at row 3.*sd must be"):
        kac.particle_filter(Shrinking(), np.zeros(5), n_particles=100)
