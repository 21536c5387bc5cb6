"""Simulation, ensembles, the other smoothers, continuous annealing, and laws outside a model."""

from functools import partial

import numpy as np

import datasets
from cases import Case, Contest, Row, usual_targets
from problems import Volatility

OURS = ("kacflow_nonlinear",)


def case(title, peers, rows, kind=Case, **described):
    """Rows are (label, data, work, options)."""
    return kind(
        title, peers, [Row(*row, targets=usual_targets(peers)) for row in rows], OURS, **described
    )


def paths(*sizes):
    return [
        (f"{n:,} paths of {t:,} rows", dict, n * t, {"n_paths": n, "n_rows": t}) for n, t in sizes
    ]


def cycles(*sizes):
    return [(f"{n} members", partial(datasets.lorenz96, 600), 600, {"n_members": n}) for n in sizes]


def volatility(n_rows):
    return partial(datasets.series, Volatility(), n_rows)


ENSEMBLE = {"unit": "µs per cycle", "answer": "analysis RMSE", "tolerance": 0.05}
CASES = {
    "simulate": case(
        "Simulating stochastic volatility",
        ("particles", "jax"),
        paths((1, 100), (1, 20_000), (1_000, 200)),
        unit="ns per path-step",
        answer="mean state",
    ),
    "gillespie": case(
        "Exact simulation of a gene's four reactions, some 30 events a row",
        ("rebop",),
        paths((1, 10_000), (1_000, 100)),
        unit="ns per path-row",
        answer="mean count of the protein",
    ),
    "etkf": case("The global ETKF on Lorenz-96", ("dapper",), cycles(24, 100), **ENSEMBLE),
    "perturbed": case(
        "The EnKF with perturbed observations on Lorenz-96",
        ("dapper", "filterpy"),
        cycles(50, 200),
        **ENSEMBLE,
    ),
    "lag": case(
        "Fixed-lag smoothing of stochastic volatility, 20 rows behind",
        ("particles",),
        [(f"N = {n:,}", volatility(300), 300 * n, {"n_particles": n}) for n in (1_000, 10_000)],
        answer="mean of the smoothed means",
    ),
    "sums": case(
        "The smoothed sum of the states of stochastic volatility, online",
        ("particles",),
        [("T = 1,000", volatility(1_000), 1, {})],
        Contest,
        answer="Sum",
        note="particles follows the genealogy. Its PaRIS, a Python loop, costs far more.",
        seconds=3,
        tolerance=2e-3,
    ),
    "gibbs": case(
        "The posterior mean of the volatility's level, by particle Gibbs",
        ("particles_fitting",),
        [("T = 100", volatility(100), 1, {})],
        Contest,
        answer="Mean",
        note="particles samples backwards, and draws the level from its exact conditional law.",
        seconds=5,
    ),
    "smc2": case(
        "The evidence of stochastic volatility with an unknown level, by SMC-squared",
        ("particles_fitting",),
        [("T = 100", volatility(100), 1, {})],
        Contest,
        answer="Log-evidence",
        seconds=8,
    ),
    "rastrigin": case(
        "Annealing Rastrigin's function down to 0.01",
        ("scipy",),
        [(f"{n} dimensions", dict, 1, {"n": n, "target": 0.01}) for n in (2, 10, 30)],
        unit="ms per run",
        answer="share of the runs that get there",
    ),
    "law": case(
        "Drawing from a gamma law and scoring the draws, outside any model",
        ("scipy",),
        [(f"{n:,} components", lambda n=n: {"shapes": np.full(n, 2.5)}, n, {}) for n in (1, 1_000)],
        unit="ns per component",
        answer="mean log-density",
    ),
}
