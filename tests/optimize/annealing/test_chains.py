import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from statistics_checks import assert_mean_is

import kacflow as kac
from kacflow.optimize.annealing import walker
from kacflow.optimize.tours.textbook import Reversal


def law_after(known, temperatures):
    law = np.eye(3)[0]
    for temperature in temperatures:
        law = law @ kac.gibbs_matrix(known.three.energies, 1 / temperature, known.proposal)
    return law


def last_states(landscape, n_starts, **options):
    run = kac.anneal(landscape, n_starts=n_starts, n_records=1, seed=1, n_threads=1, **options)
    return run.last_states


@pytest.mark.parametrize(("scale", "chance"), [(5, 0.844822), (0.25, 0.006948)])
def test_the_logarithmic_schedule_finds_the_minimum_or_freezes(known, scale, chance):
    schedule = kac.Logarithmic(scale)
    temperatures = schedule.temperatures(np.arange(10_000), None)
    assert law_after(known, temperatures)[2] == pytest.approx(chance, abs=1e-6)
    states = last_states(known.three, 1200, schedule=schedule, n_steps=10_000, start=0)
    assert_mean_is(states == 2, chance, 0.012)


def test_each_step_has_its_own_temperature(known):
    temperatures = [50.0, 0.01, 0.7]
    states = last_states(known.three, 2000, schedule=temperatures, n_steps=3, start=0)
    assert_mean_is(np.eye(3)[states], law_after(known, temperatures), 0.012)


def test_one_temperature_gives_the_gibbs_law(known):
    states = last_states(known.three, 2000, schedule=1.0, n_steps=100)
    assert_mean_is(np.eye(3)[states], [0.244728, 0.090031, 0.665241], 0.011)


def test_plateaus_end_where_they_should(known):
    run = kac.anneal(known.three, schedule=kac.Plateaus(0.6, 17), n_records=10**6, seed=1)
    assert run.n_steps == 26903
    levels = np.round(1 / run.trace.temperature[1:])
    ends = np.flatnonzero(np.diff(levels, append=18)) + 1
    assert [*ends[:6], *ends[-2:]] == [1, 3, 6, 11, 20, 36, 14764, 26903]
    assert list(levels[ends - 1]) == list(range(1, 18))


def test_a_function_gets_the_share_of_the_steps(known):
    run = kac.anneal(known.three, schedule=lambda share: 2 - share, n_steps=8, seed=1)
    assert list(run.trace.temperature[1:]) == [2 - k / 8 for k in range(8)]


def test_it_stops_at_the_first_energy_that_meets_the_target(known):
    options = {"schedule": 1.0, "n_steps": 500, "n_records": 500, "seed": 2}
    whole = kac.anneal(known.glass, **options)
    first = np.argmax(whole.trace.energy <= whole.energy + 1)
    run = kac.anneal(known.glass, target=whole.energy + 1, **options | {"n_records": 1})
    assert (run.stopped, run.n_steps) == ("target", first)
    assert first > 1
    at_once = kac.anneal(known.three, start=0, target=1, seed=1)
    assert (at_once.stopped, at_once.n_steps, at_once.state) == ("target", 0, 0)


def test_the_best_state_is_kept_although_the_chain_leaves_it(known):
    run = kac.anneal(known.glass, schedule=3.0, n_steps=2000, n_records=2000, seed=1)
    assert run.energy == pytest.approx(run.trace.energy.min())
    assert run.energy == pytest.approx(known.glass.energy(run.state))
    assert run.trace.energy[-1] > run.energy + 1
    unwatched = kac.anneal(known.glass, schedule=3.0, n_steps=2000, n_records=1, seed=1)
    assert list(unwatched.state) == list(run.state)


@pytest.mark.parametrize("scale", [2.0**-40, 1.0, 2.0**40])
def test_calibration_suits_any_scale(known, scale):
    glass = known.glass.replace(couplings=known.glass.couplings * scale)
    run = kac.anneal(glass, n_starts=4, seed=1)
    assert run.energies == pytest.approx([known.glass_energies.min() * scale] * 4, rel=1e-12, abs=0)
    assert run.trace.acceptance[1] > 0.3 > 0.01 > run.trace.acceptance[-4]


def test_real_numbers_are_polished_by_a_move_that_follows_the_temperature(known):
    assert abs(kac.anneal(known.bowl, start=1000.0, seed=1).state) < 1e-5


def test_temperature_zero_is_greedy(known):
    run = kac.anneal(known.glass, schedule=0, n_steps=300, n_records=300, seed=1)
    assert (np.diff(run.trace.energy) <= 1e-12).all()
    assert all(known.glass.energy_change(run.state, i) >= 0 for i in range(14))


def test_a_rule_of_ones_own_replaces_that_of_metropolis(known):
    class Threshold(type(known.three)):
        def acceptance(self, change, temperature):
            return change < temperature

    options = {"start": 0, "n_steps": 100, "seed": 1, "backend": "python"}
    assert kac.anneal(Threshold(), schedule=0.99, **options).energy == 1
    assert kac.anneal(Threshold(), schedule=1.01, **options).energy == 0


def same(one, other):
    return all(
        np.array_equal(getattr(one, name), getattr(other, name))
        for name in ("state", "energies", "last_states")
    )


def test_threads_executors_and_slices_change_nothing(known, monkeypatch):
    options = {"n_steps": 300_001, "n_starts": 3, "schedule": kac.Geometric(9, 3), "seed": 1}
    alone = kac.anneal(known.glass, n_threads=1, **options)
    assert len(np.unique(alone.last_states, axis=0)) == 3
    assert same(alone, kac.anneal(known.glass, n_threads=3, **options))
    with ThreadPoolExecutor(2) as pool:
        assert same(alone, kac.anneal(known.glass, executor=pool, **options))
    monkeypatch.setattr(walker, "SLICE_SECONDS", 1e-4)
    assert same(alone, kac.anneal(known.glass, n_threads=1, **options))


@pytest.mark.parametrize("n_particles", [None, pytest.param(20, marks=pytest.mark.slow)])
def test_a_cluster_gives_the_same_bits(client, n_particles):
    tour = Reversal(n=20, distances=np.random.default_rng(0).random(400), is_symmetric=False)
    options = {"n_steps": 500, "n_starts": 2, "n_particles": n_particles, "seed": 1}
    assert same(*(kac.anneal(tour, executor=where, **options) for where in (None, client)))


def test_uncompiled_code_takes_the_same_steps(known):
    options = {"n_steps": 300, "schedule": kac.Geometric(9, 1), "seed": 1}
    assert same(*(kac.anneal(known.glass, backend=b, **options) for b in ("compiled", "python")))


def test_a_time_budget_runs_the_whole_schedule(known, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(walker.time, "perf_counter", lambda: next(ticks) * walker.SLICE_SECONDS)
    run = kac.anneal(known.glass, seconds=30, schedule=kac.Geometric(10, 0.1), seed=1)
    assert run.stopped == "seconds"
    assert run.trace.temperature[1] > 9 > 0.11 > run.trace.temperature[-1]


@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_keeps_the_best_state(known, n_threads):
    def schedule(share):
        if share > 0.5:
            raise KeyboardInterrupt
        return 2.0

    options = {"n_steps": 20_000, "n_starts": 2, "n_threads": n_threads, "seed": 1}
    run = kac.anneal(known.glass, schedule=schedule, **options)
    assert run.stopped == "interrupt"
    assert 0 < run.n_steps < 20_000
    assert run.energy == pytest.approx(known.glass.energy(run.state))
    assert "interrupted" in repr(run)


class Split(NamedTuple):
    sides: np.ndarray
    gap: np.ndarray


class Partition(kac.Landscape):
    """Carries a running sum beside the choices."""

    sizes: np.ndarray = np.array([31.0, 17, 8, 22, 5, 13, 40, 2, 9, 27])

    def initial(self):
        return Split(np.ones(len(self.sizes), np.int64), np.full(1, self.sizes.sum()))

    def energy(self, x):
        return abs((x.sides * self.sizes).sum())

    def move(self, x, rng):
        return rng.integers(len(self.sizes))

    def energy_change(self, x, move):
        return abs(x.gap[0] - 2 * x.sides[move] * self.sizes[move]) - abs(x.gap[0])

    def apply(self, x, move):
        x.gap[0] -= 2 * x.sides[move] * self.sizes[move]
        x.sides[move] *= -1


def test_a_state_may_be_a_named_tuple():
    run = kac.anneal(Partition(), target=0, seed=1)
    assert run.energy == run.state.gap[0] == run.state.sides @ Partition.sizes == 0


@pytest.mark.parametrize(("start", "place"), [(7.0, "at the start, x=7"), (0.0, r"at x=-?\d")])
@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_a_nan_energy_is_an_error_that_names_the_state(known, start, place, backend):
    broken = known.bowl.replace(wall=5, is_broken=True)
    with pytest.raises(kac.ModelError, match=f"Bowl failed {place}.*`energy` gave NaN"):
        kac.anneal(broken, start=start, schedule=9, seed=1, backend=backend)


@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_a_wrong_energy_change_is_caught_and_shown(known, backend):
    with pytest.raises(kac.ModelError, match=r"(?s)Glass.energy_change does not agree.*move=3 it"):
        kac.anneal(known.glass.replace(error=1e-3), schedule=5, seed=1, backend=backend)


def test_states_of_infinite_energy_are_left_and_never_entered(known):
    run = kac.anneal(known.bowl.replace(wall=1), start=3.0, schedule=2, n_steps=200, seed=1)
    is_allowed = np.isfinite(run.trace.energy)
    assert not is_allowed[0]
    assert is_allowed[is_allowed.argmax() :].all()


def test_the_trace_is_a_frame_and_a_picture(known):
    run = kac.anneal(known.glass, seed=1)
    assert run.to_pandas().index[-1] == run.n_steps
    assert list(run.plot().axes[0].lines[1].get_ydata()) == list(run.trace.best_energy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": 0}, "n_steps must"),
        ({"seconds": math.inf}, "seconds must"),
        ({"target": math.nan}, "target must"),
        ({"schedule": -1}, "at least 0"),
        ({"schedule": lambda share: math.nan}, "at least 0"),
        ({"schedule": "fast"}, "schedule must"),
        ({"schedule": kac.Plateaus}, "not its class"),
        ({"start": [1, -1]}, r"shape \(14,\)"),
        ({"start": [0.5] * 14}, "fractions"),
        ({"n_levels": 5}, "give n_particles"),
        ({"n_particles": 9, "start": [1] * 14}, "no start"),
        ({"executor": "cluster"}, "executor must"),
    ],
)
def test_bad_options_are_refused(known, options, message):
    with pytest.raises(kac.InputError, match=message):
        kac.anneal(known.glass, **options)


def test_an_incomplete_landscape_is_refused(known):
    class Both(type(known.glass)):
        def proposal(self, x):
            return -x

    class Copying(type(known.glass)):
        def apply(self, x, move):
            return -x

    for cls, message in (Both, "either a method `proposal`"), (Copying, "in place"):
        with pytest.raises(kac.ModelError, match=message):
            kac.anneal(cls(couplings=known.glass.couplings))
