"""What needs no particles: Kalman moments, smoothing and fits, finite flows, and closed forms."""

from functools import partial

import numpy as np

import datasets
from cases import Case, Row, usual_targets

OURS, KALMAN_PEERS = ("kacflow_exact",), ("statsmodels", "jax_kalman")
SIZES = [
    (1, 100, 0),
    (4, 100, 0),
    (1, 20_000, 0),
    (1, 20_000, 0.1),
    (4, 5_000, 0),
    (4, 5_000, 0.1),
    (13, 2_000, 0),
    (13, 2_000, 0.1),
    (50, 500, 0.1),
]


def case(title, peers, rows, unit, answer, tolerance=1e-8):
    """Rows are (label, data, work), and perhaps options."""
    rows = [Row(*row, targets=usual_targets(peers)) for row in rows]
    return Case(title, peers, rows, OURS, unit, answer, tolerance)


def dense_rows(sizes):
    return [
        (
            f"states = {n_states}, {share:.0%} missing, T = {n_steps:,}",
            partial(datasets.linear_gaussian, n_states, n_steps, share),
            n_steps,
        )
        for n_states, n_steps, share in sizes
    ]


def by_length(data, *lengths):
    return [(f"T = {n:,}", partial(data, n), n) for n in lengths]


def noise(*shape):
    return np.random.default_rng(datasets.SEED).standard_normal(shape)


def regression(n_steps):
    """An intercept and a slope that drift."""
    u, error, *steps = noise(4, n_steps)
    intercept, slope = 0.1 * np.cumsum(steps, axis=1)
    return {"ys": intercept + slope * u + error, "u": u}


def panel(n_series):
    data = datasets.linear_gaussian(2, 100 * n_series, 0.1)
    return data | {"ys": data["ys"].reshape(n_series, 100)}


def monthly(n_steps):
    """From the basic structural model: a level, a slope, a season and noise."""
    error, level, slope, shocks = noise(4, n_steps)
    season = list(3 * np.sin(np.arange(11) * np.pi / 6))
    for shock in shocks:
        season.append(0.2 * shock - sum(season[-11:]))
    return {"ys": np.cumsum(0.5 * level + 0.05 * slope.cumsum()) + season[11:] + error}


def hidden_chain(n_states, n_steps):
    rng = np.random.default_rng(datasets.SEED)
    transition = rng.dirichlet(np.ones(n_states), n_states) / 4 + 0.75 * np.eye(n_states)
    return {"transition": transition, "potentials": rng.random((n_steps, n_states))}


def square(n):
    return {"drift": noise(n, n) / np.sqrt(n) - np.eye(n)}


def landscape(n):
    return {"energy": noise(n), "proposal": np.full((n, n), 1 / n)}


CHECKSUM = "sum of the first state's means and variances"
CASES = {
    "moments": case(
        "Kalman filter, with every mean and variance",
        KALMAN_PEERS,
        dense_rows(SIZES),
        "ns per step",
        CHECKSUM,
        1e-7,
    ),
    "smoother": case(
        "Kalman smoother", KALMAN_PEERS, dense_rows(SIZES), "ns per step", CHECKSUM, 1e-7
    ),
    "paths": case(
        "One path drawn from the Kalman smoother's law",
        ("statsmodels",),
        dense_rows([(1, 5_000, 0.1), (4, 5_000, 0.1), (13, 1_000, 0.1)]),
        "ns per step",
        "mean square of the first state",
    ),
    "regression": case(
        "Kalman filter with a covariate, so that each row has its own matrix",
        KALMAN_PEERS,
        by_length(regression, 100, 20_000),
        "ns per step",
        CHECKSUM,
    ),
    "panel": case(
        "Kalman smoothing of many series: 2 states, 100 rows, 10% missing",
        (*KALMAN_PEERS, "simdkalman"),
        [(f"{n:,} series", partial(panel, n), n) for n in (10, 1_000)],
        "µs per series",
        CHECKSUM,
    ),
    "forecast": case(
        "Kalman filter, then a forecast of 24 rows",
        ("statsmodels",),
        dense_rows([(4, 100, 0), (13, 2_000, 0.1)]),
        "ns per step",
        "sum of the forecast's means and variances",
    ),
    "structural": case(
        "Maximum likelihood of a trend and a monthly season, 13 states, with standard errors",
        ("statsmodels",),
        [
            (f"T = {n:,}{label}", partial(monthly, n), 1, {"n_starts": n_starts})
            for n in (144, 1_000)
            for label, n_starts in [("", None), (", one start as in statsmodels", 1)]
        ],
        "ms per fit",
        "noise's variance",
        2e-3,
    ),
    "hmm": case(
        "The forward-backward filter of a hidden Markov model",
        ("hmmlearn",),
        [
            (f"states = {s}, T = {n:,}", partial(hidden_chain, s, n), n)
            for s, n in [(2, 100), (2, 50_000), (10, 10_000), (100, 1_000)]
        ],
        "ns per step",
        "log-likelihood plus the first state's smoothed probabilities",
    ),
    "ar1": case(
        "An autoregression by least squares",
        ("statsmodels", "scipy_by_hand"),
        by_length(lambda n: {"x": noise(n).cumsum()}, 100, 1_000_000),
        "ns per step",
        "coefficient plus deviation",
    ),
    "discretise": case(
        "The exact step of a linear SDE",
        ("scipy",),
        [(f"states = {n}", partial(square, n), 1) for n in (2, 10, 100)],
        "µs per call",
        "sum of the two traces",
    ),
    "matrix": case(
        "The Metropolis matrix on a finite space",
        ("scipy_by_hand",),
        [(f"{n:,} states", partial(landscape, n), 1) for n in (10, 1_000)],
        "µs per call",
        "trace",
    ),
}
