"""Compiling finds that an integer start leads to floats. Without it, no result may round them."""

import pickle

import pytest

import kacflow as kac


class Walk(kac.RarePath):
    def initial(self):
        return 0

    def transition(self, x):
        return x + 0.75

    def score(self, x):
        return x

    def in_a(self, x):
        return x < 0


class Slope(kac.Landscape):
    def initial(self):
        return 0

    def energy(self, x):
        return -x

    def proposal(self, x):
        return x + 0.75


class Bell(kac.Target):
    def initial(self):
        return 0

    def log_likelihood(self, theta):
        return -(theta**2)

    def proposal(self, theta):
        return kac.Normal(theta, 1)


def test_splitting():
    tail = kac.splitting(Walk(), 2, n_particles=100, seed=1, backend="python")
    assert tail.draws[0] == 2.25
    assert tail.paths(1)[0].tolist() == [0, 0.75, 1.5, 2.25]
    copy = pickle.loads(pickle.dumps(tail))
    assert copy.draws[0] == 2.25
    with pytest.raises(kac.InputError, match="Ask the original"):
        copy.paths()


def test_annealing():
    assert kac.anneal(Slope(), n_steps=3, schedule=0, backend="python").last_states == 2.25


def test_sampling(recwarn):
    options = {"n_steps": 20, "n_chains": 2, "n_warmup": 0, "seed": 1, "backend": "python"}
    run = kac.sample(Bell(), method="metropolis", **options)
    assert run.draws.mean() == run["theta"].mean() == run.by_chain.mean() != 0
