"""The twin experiment of Sakov and Oke (2008)."""

import numpy as np
import pytest

import kacflow as kac
from kacflow.filtering.ensemble import workers

MODEL = kac.models.Lorenz96()
LETKF = {"variant": "letkf", "n_members": 7, "inflation": 1.04, "localization": 7.3}


def integrate(x, n_steps):
    def slope(x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    path = [x]
    for _ in range(n_steps - 1):
        a = slope(x)
        b = slope(x + 0.025 * a)
        c = slope(x + 0.025 * b)
        d = slope(x + 0.05 * c)
        path.append(x := x + 0.05 / 6 * (a + 2 * b + 2 * c + d))
    return np.array(path)


def experiment(n_rows, n_variables=40):
    rng = np.random.default_rng(1)
    truth = integrate(rng.normal(np.eye(n_variables)[0], 0.001**0.5), n_rows)
    return truth, rng.normal(truth)


TRUTH, YS = experiment(1000)


def rmse(run, truth, burn_in):
    return np.sqrt(((run.mean - truth) ** 2).mean(axis=1))[burn_in:].mean()


def test_the_built_in_model_is_one_runge_kutta_step_a_row():
    run = kac.ensemble_filter(MODEL.replace(initial_sd=0), np.full((30, 40), np.nan), seed=1)
    np.testing.assert_allclose(run.mean, integrate(np.eye(40)[0], 30), rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "published"),
    [
        ({"variant": "perturbed", "n_members": 40, "inflation": 1.06}, 0.22),
        ({"variant": "etkf", "n_members": 24, "inflation": 1.013}, 0.18),
        (LETKF, 0.22),
    ],
    ids=["perturbed", "etkf", "letkf"],
)
def test_the_published_errors(options, published):
    run = kac.ensemble_filter(MODEL, YS, seed=1, **options)
    # The figures are rounded to 0.005, and one experiment's own scatter is about 0.007.
    assert rmse(run, TRUTH, 400) == pytest.approx(published, abs=0.025)


@pytest.mark.parametrize("variant", [None, "perturbed", "etkf"])
def test_the_defaults_track_the_truth_with_a_fair_spread(variant):
    run = kac.ensemble_filter(MODEL, YS[:400], variant=variant, seed=1)
    assert run.variant == (variant or "letkf")
    assert rmse(run, TRUTH[:400], 100) < 0.27
    assert 0.8 < run.sd[100:].mean() / rmse(run, TRUTH[:400], 100) < 1.5


@pytest.mark.slow
def test_a_thousand_variables():
    truth, ys = experiment(150, 1000)
    run = kac.ensemble_filter(MODEL.replace(n_variables=1000), ys, seed=1)
    assert rmse(run, truth, 100) < 0.3


def test_a_state_too_large_for_the_stack_is_refused(monkeypatch):
    monkeypatch.setattr("kacflow.filtering.shapes.MOST_NUMBERS", 39)
    with pytest.raises(kac.InputError, match="can give 39 numbers, but it gives 41"):
        kac.ensemble_filter(MODEL.replace(n_variables=41), YS)  # whose shapes are not yet known


def test_without_localisation_the_letkf_is_the_etkf():
    options = {"n_members": 24, "inflation": 1.02, "seed": 1}
    ys = YS[:40].copy()
    ys[5], ys[7, ::3] = np.nan, np.nan
    local = kac.ensemble_filter(MODEL, ys, variant="letkf", localization=np.inf, **options)
    whole = kac.ensemble_filter(MODEL, ys, variant="etkf", **options)
    np.testing.assert_allclose(local.members, whole.members, atol=1e-7)
    np.testing.assert_allclose(local.mean, whole.mean, atol=1e-7)
    assert local.log_likelihood == pytest.approx(whole.log_likelihood)


@pytest.mark.parametrize("variant", ["perturbed", "etkf", "letkf"])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(variant, monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_THREADS", -1.0)
    noisy = MODEL.replace(state_sd=0.05)

    def run(seed, n_threads):
        options = {"variant": variant, "n_members": 50, "seed": seed, "n_threads": n_threads}
        return kac.ensemble_filter(noisy, YS[:20], **options)

    first = run(1, 1)
    for other in run(1, 2), run(1, 8):
        assert np.array_equal(other.members, first.members)
        assert other.log_likelihood == first.log_likelihood
    assert run(2, 1).log_likelihood != first.log_likelihood


def test_divergence_is_announced_soon_after_it_starts():
    with pytest.warns(kac.DivergenceWarning, match="8 members diverged: at row") as caught:
        run = kac.ensemble_filter(MODEL, YS[:300], variant="etkf", n_members=8, n_runs=2, seed=1)
    assert caught[0].filename == __file__
    lost = np.argmax(np.sqrt(((run.mean - TRUTH[:300]) ** 2).mean(axis=1)) > 1.5)
    assert 0 < run.diverged_rows[0] < lost + 10
    assert run.log_likelihood_se == np.inf
    assert np.isinf(run.mean_se[run.diverged_rows[0] :]).all()
    assert "DIVERGED" in repr(run)


def test_members_that_overflow_are_an_error():
    with pytest.raises(kac.KacflowError, match=r"(infinite|NaN) at row"):
        kac.ensemble_filter(MODEL.replace(step=1.0), np.full((50, 40), np.nan), seed=1)
