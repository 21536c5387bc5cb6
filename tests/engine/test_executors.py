import multiprocessing
import os
import signal
import sys
import threading
import time
import types
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from known_models import Line

import kacflow as kac
from kacflow.compiler.threads import check_cancelled
from kacflow.engine.executors import run_jobs
from kacflow.errors import CollapseWarning, InputError, ModelError

NOTEBOOK = """
import functools
from typing import NamedTuple
import kacflow as kac

NOISE = 1.0

class State(NamedTuple):
    level: float

@functools.cache
def halved(value):
    return value / 2

class Walk(kac.Model):
    step: float = kac.param(low=0)

    @functools.cached_property
    def half(self):
        return halved(self.step)

    def initial(self):
        return State(kac.Normal(0, 1))

    def transition(self, x):
        return State(kac.Normal(x.level, self.half))

    def observation(self, x):
        return kac.Normal(x.level, NOISE)
"""
SERIES = {"a": [0.1, -0.4, 0.9], "b": [1.0], "c": [0.3, np.nan, 0.2, 0.0]}


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes", "client"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def notebook():
    cells = {"__name__": "__main__"}
    exec(NOTEBOOK, cells)
    return cells


def test_a_notebooks_model_gives_the_same_bits_anywhere(executor, notebook):
    model, options = notebook["Walk"](step=1.0), {"n_particles": 600, "seed": 1}
    there = kac.by_series(kac.particle_filter, model, SERIES, executor=executor, **options)
    here = kac.by_series(kac.particle_filter, model, SERIES, **options)
    assert list(there) == list(SERIES)
    assert there.to_pandas().equals(here.to_pandas())
    assert type(there["a"].problem.model) is notebook["Walk"]


def test_a_trip_leaves_the_class_alone_and_edits_reach_the_workers(client, notebook):
    model = notebook["Walk"](step=1.0)

    def noise(model):
        return model, model.observation(model.initial()._replace(level=0.0)).sd

    assert run_jobs(noise, [model], executor=client)[0][1] == 1
    notebook["NOISE"] = 2.0
    assert noise(model)[1] == run_jobs(noise, [model], executor=client)[0][1] == 2
    with pytest.raises(InputError, match="needs a value for step"):
        run_jobs(lambda cls: cls(), [type(model)], executor=client)


def test_jobs_run_elsewhere_and_come_back_in_order(client, processes):
    for executor in client, processes, client.get_executor():
        found = run_jobs(lambda i: (i, os.getpid()), range(9), executor=executor)
        assert [i for i, _ in found] == list(range(9))
        assert os.getpid() not in {pid for _, pid in found}
        assert run_jobs(abs, [], executor=executor) == []


def test_warnings_come_back_every_time(executor):
    def job(i):
        warnings.warn("the same again", CollapseWarning, stacklevel=1)

    with pytest.warns(CollapseWarning, match="the same again") as heard:
        run_jobs(job, range(5), executor=executor)
    assert len(heard) == 5


def test_the_first_error_comes_back_with_its_cause_and_traceback(executor):
    def job(i):
        if i:
            raise ModelError(f"job {i}") from ZeroDivisionError("why")

    with pytest.raises(ModelError, match="job 1") as caught:
        run_jobs(job, range(4), executor=executor)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.traceback[-1].name == "job"


def test_an_error_that_does_not_pickle_keeps_its_words(processes):
    def job(_):
        raise RuntimeError("held", threading.Lock())

    with pytest.raises(kac.KacflowError, match=r"RuntimeError.*held"):
        run_jobs(job, [0], executor=processes)


@pytest.mark.parametrize("name", ["threads", "client"])
def test_ctrl_c_stops_the_jobs_under_way(name, request, tmp_path):
    executor, main = request.getfixturevalue(name), threading.main_thread().ident

    def job(i):
        (tmp_path / "begun").touch()
        for _ in range(6000):
            check_cancelled()
            time.sleep(0.01)
        (tmp_path / "finished").touch()

    def interrupt():
        while not (tmp_path / "begun").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        signal.pthread_kill(main, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        run_jobs(job, range(4), executor=executor)
    assert run_jobs(abs, [-1, -2, -3, -4], executor=executor) == [1, 2, 3, 4]
    assert not (tmp_path / "finished").exists()


def test_what_cannot_travel_is_named(processes, monkeypatch):
    with pytest.raises(InputError, match=r"cannot be sent.*lock"):
        run_jobs(id, [threading.Lock()], executor=processes)
    monkeypatch.setitem(sys.modules, "only_here", types.ModuleType("only_here"))
    with pytest.raises(InputError, match="A worker cannot import only_here"):
        run_jobs(id, [sys.modules["only_here"]], executor=processes)
    with pytest.raises(InputError, match="executor must be"):
        run_jobs(id, [1], executor="tcp://127.0.0.1:8786")


@pytest.mark.slow
def test_every_kind_of_replicate_gives_the_same_bits(client, threads):
    class Summed(Line):
        def additive(self, x_prev, x, y):
            return x * x_prev

    class Location(kac.Target):
        def prior(self):
            return kac.Gamma(2, 1)

        def log_likelihood(self, theta):
            return -0.5 * (theta - 3) ** 2

    data, lorenz = SERIES["a"], kac.models.Lorenz96()
    weather = kac.simulate(lorenz, 10, seed=1).observations
    flow = kac.exact_flow([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [0.5, 1], n_steps=3).model

    def figures(**where):
        options = {"seed": 1, **where}
        study = kac.convergence_study(flow, 3, sizes=(50, 100), n_runs=4, **options)
        small = {"n_particles": 60, "n_runs": 3, "backend": "python"}
        sums = kac.smooth_sums(Summed(), data, **small, **options)
        ensembles = kac.ensemble_filter(lorenz, weather, n_runs=3, **options)
        draws = kac.sample(Location(), "metropolis", n_chains=40, n_steps=500, **options)
        chains = kac.interacting_mcmc(flow, 3, 100, n_runs=20, **options).extend(50, **where)
        return [
            (study.errors, study.reported_errors),
            (sums.running, sums.mean_se),
            (ensembles.mean, ensembles.mean_se),
            (draws.by_chain, draws.acceptance, draws.mean),
            (chains.draws(), chains.log_normalizers_se),
        ]

    here = figures()
    for executor in client, threads:
        np.testing.assert_equal(figures(executor=executor), here)
