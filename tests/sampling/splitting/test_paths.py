import math
from typing import NamedTuple

import numpy as np
import pytest
from statistics_checks import assert_mean_is, assert_within_error

import kacflow as kac


class Queue(kac.RarePath):
    up: float = 0.3
    start: int = 1
    empty: int = 0
    spoilt: int = -(10**9)

    def initial(self):
        return self.start

    def transition(self, x, rng):
        return x + (1 if rng.random() < self.up else -1)

    def score(self, x):
        return math.nan if x == self.spoilt else x

    def in_a(self, x):
        return x == self.empty


def ruin(top, up=0.3):
    odds = (1 - up) / up
    return (odds - 1) / (odds**top - 1)


def test_the_gamblers_ruin_with_its_duration_and_paths():
    full = kac.splitting(Queue(), 30, n_particles=20_000, seed=1)
    assert_within_error(full.log_probability, full.log_probability_se, math.log(ruin(30)), 0.08)
    # Conditioned on success, the walk is Doob's transform.
    chance = (7 / 3) ** np.arange(1, 30) - 1
    steps = (0.3 * np.eye(29, k=1) + 0.7 * np.eye(29, k=-1)) * chance / chance[:, None]
    duration = np.linalg.solve(np.eye(29) - steps, np.ones(29))[0]
    assert_within_error(full.mean_duration, full.mean_duration_se, duration, 1.5)
    assert np.all(full.draws == 30)

    paths = full.paths(20_000)
    assert np.array_equal([len(path) - 1 for path in paths], full.durations)
    for path in paths[::97]:
        assert (path[0], path[-1]) == (1, 30)
        assert np.all((path[:-1] > 0) & (path[:-1] < 30) & (np.abs(np.diff(path)) == 1))
    assert np.array_equal(full.paths(2)[1], paths[15_000])


@pytest.mark.filterwarnings("ignore::kacflow.errors.CollapseWarning")
def test_four_particles_are_unbiased_although_every_score_ties():
    runs = [kac.splitting(Queue(up=0.4), 5, n_particles=4, seed=s) for s in range(800)]
    assert any(run.probability == 0 for run in runs)
    assert_mean_is([run.probability / ruin(5, 0.4) for run in runs], 1, 0.05)


@pytest.mark.slow
def test_intervals_cover():
    runs = [kac.splitting(Queue(), 12, n_particles=1000, seed=s) for s in range(150)]
    assert np.mean([run.low < ruin(12) < run.high for run in runs]) > 0.88
    spread = np.std([run.log_probability for run in runs])
    assert np.median([run.log_probability_se for run in runs]) < 1.5 * spread


def test_a_path_may_start_in_a():
    cycle = kac.splitting(Queue(start=1, empty=1, up=0.6), 2, n_particles=100, seed=1)
    # Below 1 the walk drifts back up, and ends on reaching it.
    assert_within_error(cycle.log_probability, cycle.log_probability_se, math.log(0.6), 0.2)


def test_threads_change_nothing():
    one, two = (kac.splitting(Queue(), 9, n_particles=5000, seed=1, n_threads=k) for k in (1, 2))
    assert np.array_equal(one.durations, two.durations)
    assert (one.low, one.high) == (two.low, two.high)


class Point(NamedTuple):
    height: int
    drift: float


class Deadline(kac.RarePath):
    """B is not a level of the score, and the whole-number start becomes a float."""

    def initial(self):
        return Point(0, kac.Normal(0, 0.1))

    def transition(self, x):
        return Point(kac.Normal(x.height + x.drift, 1), x.drift)

    def score(self, x, t):
        return x.height / math.sqrt(t + 1)

    def in_a(self, x, t):
        return t == 10

    def in_b(self, x, t):
        return t == 10 and x.height > 12


def test_a_set_b_of_its_own_and_a_deadline():
    late = kac.splitting(Deadline(), n_particles=20_000, seed=1)
    exact = math.erfc(12 / math.sqrt(2 * 11)) / 2
    assert_within_error(late.log_probability, late.log_probability_se, math.log(exact), 0.15)
    assert late.names == ["height", "drift"]
    assert np.all(late.durations == 10)
    (path,) = late.paths(1)
    assert np.array_equal(path[-1], late.draws[10_000])
    assert np.ptp(path[:, 1]) == path[0, 0] == 0


def test_uncompiled_code(monkeypatch, capsys):
    monkeypatch.setattr("kacflow.engine.progress._QUIET_SECONDS", 0)
    run = kac.splitting(Queue(up=0.5), 3, n_particles=200, seed=1, backend="python", progress=True)
    assert "Splitting" in capsys.readouterr().err
    assert_within_error(run.log_probability, run.log_probability_se, -math.log(3), 0.2)
    assert run.paths(1)[0][-1] == 3


def test_no_path_gets_there():
    with pytest.warns(kac.CollapseWarning):
        none = kac.splitting(Queue(up=0), 5, n_particles=100, seed=1)
    assert none.probability == 0
    with pytest.raises(kac.InputError, match="No path reached B"):
        none.paths()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Queue(empty=99), {"threshold": 9, "max_steps": 500}, "neither A nor B in 500 steps"),
        (Queue(spoilt=7), {"threshold": 9}, "the score is NaN"),
        (Queue(), {"threshold": 9, "n_moves": 3}, "n_moves is for a RareEvent"),
        (Deadline(), {"threshold": 9}, "leave out the threshold"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(kac.KacflowError, match=message):
        kac.splitting(model, n_particles=1000, seed=1, **options)
