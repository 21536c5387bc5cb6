"""The recursion with a given schedule, against its closed forms and limit theorems."""

import math

import numpy as np
import pytest
from statistics_checks import assert_mean_is

import kacflow as kac


def asked(session, function, count):
    points = []
    for _ in range(count):
        points.append(session.ask())
        session.tell(function(points[-1]))
    return np.array(points)


def test_a_line_without_noise_is_approached_as_one_over_n():
    session = kac.RobbinsMonro(7.0, alpha=2.0, schedule=lambda n: 1 / (n + 2))
    points = asked(session, lambda x: x, 200)
    np.testing.assert_allclose(points - 2, 5 / np.arange(1, 201), rtol=1e-12)


def test_a_noisy_line_gives_alpha_less_the_mean_of_the_noises():
    noises = np.random.default_rng(1).normal(size=100)
    session, drawn = kac.RobbinsMonro(7.0, alpha=2.0, schedule=kac.PowerLaw()), iter(noises)
    points = asked(session, lambda x: x + next(drawn), 100)
    np.testing.assert_allclose(points[1:], 2 - noises.cumsum()[:-1] / np.arange(1, 100))
    assert session.result().last == pytest.approx(2 - noises.mean())


def test_a_cube_blows_up_under_a_schedule_and_says_so(known):
    session = kac.RobbinsMonro(3.0, schedule=kac.PowerLaw())
    assert asked(session, lambda x: x**3, 3).tolist() == [3, -24, 6888]
    cube = {"args": known.args("cube", noise=0), "schedule": kac.PowerLaw()}
    with pytest.raises(kac.AccuracyError, match=r"diverged.*step 5\b.*bounds"):
        kac.robbins_monro(known.scalar, 3.0, **cube)
    bounded = kac.robbins_monro(known.scalar, 3.0, 1.0, bounds=(-4, 4), n_steps=2000, **cube)
    assert bounded.estimate == pytest.approx(1, abs=1e-3)


def test_a_decreasing_function_needs_the_opposite_sign(known):
    options = {"args": known.args("line", 3, units=-1), "n_steps": 5000, "seed": 1}
    found = kac.robbins_monro(known.scalar, 0.0, schedule=kac.PowerLaw(-1), **options)
    assert abs(found.estimate - 3) < 5 * found.se < 0.1
    with pytest.warns(kac.ConvergenceWarning):
        wrong = kac.robbins_monro(known.scalar, 0.0, schedule=kac.PowerLaw(1), **options)
    assert (wrong.converged, wrong.low, wrong.high) == (False, -math.inf, math.inf)


@pytest.mark.parametrize(
    ("kind", "alpha", "gain", "limit", "variance"),
    [
        ("uniform", 0.5, 1, 0.5, 0.25),
        ("exponential", 0.5, 2, math.log(2), 1),
        ("normal", 0.5, 3, 0, 1.6145),
        ("normal", 0.9, 6, 1.281552, 2.9295),
        ("line", 0.0, 2, 0, 4 / 3),
    ],
)
def test_limits_and_their_variances(known, kind, alpha, gain, limit, variance):
    n_steps, options = 4000, {"schedule": kac.PowerLaw(gain, offset=50), "confidence": None}
    # Independent coordinates would need a second compilation; replicates of one do not.
    ends = [
        kac.robbins_monro(
            known.scalar, 0.5, alpha, args=known.args(kind), n_steps=n_steps, seed=seed, **options
        ).last
        for seed in range(20)
    ]
    assert_mean_is(ends, limit, 0.3 * math.sqrt(variance / n_steps))

    # A thousand recursions side by side, whose variance is known to 5%.
    rng, size = np.random.default_rng(1), 1000
    session = kac.RobbinsMonro(np.full(size, 0.5), alpha, **options)
    draw = {"uniform": rng.random, "exponential": rng.standard_exponential}
    draw = draw.get(kind, rng.standard_normal)
    for _ in range(n_steps):
        x = session.ask()
        session.tell(x + draw(size) if kind == "line" else draw(size) <= x)
    assert_mean_is(n_steps * (session.result().last - limit) ** 2, variance, 0.06 * variance)


@pytest.mark.parametrize(("chance", "median"), [(0, 0), (0.3, 0), (0.7, 1)])
@pytest.mark.parametrize("schedule", [None, kac.PowerLaw(3)], ids=["learnt", "given"])
def test_a_jump_over_alpha_attracts_the_steps(known, chance, median, schedule):
    args = known.args("bernoulli", noise=chance)
    found = kac.robbins_monro(
        known.scalar, 0.4, 0.5, args=args, schedule=schedule, confidence=None, seed=1
    )
    assert found.estimate == pytest.approx(median, abs=1e-3)


def test_on_a_flat_part_the_limit_is_random(known):
    options = {"args": known.args("bernoulli", noise=0.5), "n_steps": 2000, "confidence": None}
    ends = [
        kac.robbins_monro(
            known.scalar, 0.5, 0.5, schedule=kac.PowerLaw(), seed=seed, **options
        ).last
        for seed in range(40)
    ]
    assert -0.05 < min(ends) < 0.2 < 0.8 < max(ends) < 1.05


def test_kiefer_wolfowitz_takes_central_differences():
    options = {"schedule": lambda n: 0.1, "widths": lambda n: 0.5 / (n + 1), "maximize": True}
    session = kac.RobbinsMonro([1.0, 2.0], method="kiefer-wolfowitz", **options)
    points = asked(session, lambda x: -(x[0] ** 2) + 3 * x[1], 5)
    np.testing.assert_allclose(points, [[1.5, 2], [0.5, 2], [1, 2.5], [1, 1.5], [1.05, 2.3]])


def test_spsa_takes_two_values_a_step_in_any_dimension():
    options = {"schedule": kac.PowerLaw(0.5, offset=500), "confidence": None, "seed": 1}
    session = kac.RobbinsMonro(np.zeros(2000), method="spsa", **options)
    first, second = asked(session, lambda x: x.sum(), 2)
    assert set(first) == {-1, 1}
    np.testing.assert_array_equal(first, -second)
    np.testing.assert_allclose(session.result().last, -1e-3 * first.sum() * first)


def test_averaging_makes_slow_steps_efficient(known):
    options = {"args": known.args("line", 3, 0.5), "schedule": kac.PowerLaw(power=0.6)}
    runs = [
        kac.robbins_monro(known.scalar, 0.0, n_steps=10_000, seed=s, **options) for s in range(120)
    ]
    least = 0.5**2 / (10_000 * 0.9)  # the burn-in takes about a tenth of the steps
    assert_mean_is([(run.average - 3) ** 2 / least for run in runs], 1, 0.25)
    assert_mean_is([((run.estimate - 3) / run.se) ** 2 for run in runs], 1, 0.25)
    assert np.mean([(run.last - 3) ** 2 for run in runs]) > 10 * least
