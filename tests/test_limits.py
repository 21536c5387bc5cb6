"""What cannot fit in memory is refused before anything is compiled or allocated."""

import numpy as np
import pytest

import kacflow as kac
from kacflow import arguments
from kacflow.compiler import cache

HUGE = 2 * 10**9
Y = [1.0, -0.5, 2.0]
NEEDS = r"would need [\d,.]+ GB, and this machine has 8.0 GB"


class Noisy(kac.NoiseDriven):
    def initial(self):
        return kac.Normal(0, 1)

    def noise(self):
        return kac.Normal(0, 1)

    def dynamics(self, x, w):
        return x + w

    def observation(self, x):
        return kac.Normal(x, 1)


class Walk(kac.FeynmanKac):
    def initial(self):
        return 0.0

    def transition(self, x, rng):
        return x + rng.normal()

    def log_potential(self, x):
        return -x * x


class Climb(kac.RarePath):
    def initial(self):
        return 1.0

    def transition(self, x, rng):
        return x + rng.normal()

    def score(self, x):
        return x

    def in_a(self, x):
        return x < 0


class Location(kac.Target):
    def prior(self):
        return kac.Normal(0, 1)

    def log_likelihood(self, theta):
        return -theta * theta


class Bowl(kac.Landscape):
    def initial(self, rng):
        return rng.normal()

    def energy(self, x):
        return x * x

    def proposal(self, x, rng):
        return x + rng.normal()


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(arguments, "memory_size", lambda: 8e9)


REQUESTS = {
    "filter": lambda: kac.particle_filter(Noisy(), Y, n_particles=HUGE),
    "smoother": lambda: kac.smooth(Noisy(), Y, n_particles=HUGE),
    "stream": lambda: kac.OnlineFilter(Noisy(), n_particles=HUGE),
    "ensemble members": lambda: kac.ensemble_filter(Noisy(), Y, n_members=HUGE),
    "ensemble runs": lambda: kac.ensemble_filter(Noisy(), Y, n_runs=HUGE),
    "simulated rows": lambda: kac.simulate(Noisy(), HUGE),
    "simulated paths": lambda: kac.simulate(Noisy(), 3, n_paths=HUGE),
    "flow's particles": lambda: kac.feynman_kac(Walk(), 3, n_particles=HUGE),
    "flow's steps": lambda: kac.feynman_kac(Walk(), 10**8, n_particles=10),
    "genealogy": lambda: kac.feynman_kac(Walk(), HUGE, n_particles=10, genealogy=True),
    "study's size": lambda: kac.convergence_study(Walk(), 3, sizes=[10, HUGE]),
    "study's steps": lambda: kac.convergence_study(Walk(), HUGE),
    "levels": lambda: kac.interacting_mcmc(Walk(), HUGE),
    "sweeps": lambda: kac.interacting_mcmc(Walk(), 3, n_sweeps=HUGE),
    "splitting": lambda: kac.splitting(Climb(), 5, n_particles=10**8),
    "annealing": lambda: kac.anneal(Bowl(), n_steps=HUGE, n_records=HUGE),
    "fit": lambda: kac.fit(kac.models.Volatility, Y * 3, n_particles=HUGE),
    "iterations": lambda: kac.iterated_filtering(kac.models.Volatility, Y * 3, n_iterations=HUGE),
    "online fit": lambda: kac.OnlineFit(kac.models.Volatility, n_particles=HUGE),
    "sampler": lambda: kac.sample(Location(), n_particles=HUGE),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_refusal_does_not_wait_for_the_compiler(small_machine, monkeypatch, name):
    monkeypatch.setattr(cache, "fetch", lambda key: pytest.fail("It went on to compile."))
    with pytest.raises(kac.InputError, match=NEEDS):
        REQUESTS[name]()


@pytest.mark.parametrize("size", ["n_steps", "n_chains"])
def test_chains_are_refused_before_their_warm_up(small_machine, size):
    with pytest.raises(kac.InputError, match="chains of .* draws " + NEEDS):
        kac.sample(Location(), "metropolis", backend="python", **{size: HUGE})


def test_paths_are_refused_when_they_are_asked_for(small_machine):
    with pytest.raises(kac.InputError, match=NEEDS):
        kac.kalman_smooth(kac.models.AR1(), Y, n_paths=HUGE)
    many = {"n_particles": 20, "n_paths": HUGE, "backend": "python"}
    with pytest.raises(kac.InputError, match=NEEDS):
        kac.smooth(Noisy(), Y, method="genealogy", **many)


@pytest.mark.parametrize(("limit", "is_binding"), [("1000000\n", True), ("max\n", False)])
def test_a_containers_limit_counts(tmp_path, monkeypatch, limit, is_binding):
    (file := tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(arguments, "_CONTAINER_LIMITS", [tmp_path / "absent", file])
    size = arguments.memory_size.__wrapped__()
    assert (size == 1e6) == is_binding
    assert np.isfinite(size)
