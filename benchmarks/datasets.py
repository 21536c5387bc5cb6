"""The data. Each function returns the named arrays that every library is handed."""

import os
from pathlib import Path

import numpy as np
from scipy import special

from problems import Influenza, Lorenz96, Skewed

SEED = 1


def series(model, n_steps):
    """Observe a model that is driven by normal noise."""
    rng = np.random.default_rng(SEED)
    x = model.initial(rng.standard_normal(model.n_fields))
    ys = []
    for t in range(n_steps):
        ys.append(model.observe(x, rng))
        x = model.move(x, rng.standard_normal(model.n_fields), t)
    return {"ys": np.array(ys)}


def outbreak(n_days):
    """Observe the outbreak nearest to the median one, since half of them die out at once."""
    rng = np.random.default_rng(SEED)
    model = Influenza()
    x = tuple(np.full(200, count) for count in model.start)
    days = []
    for _ in range(n_days):
        x = model.day(x, rng.binomial)
        days.append(model.expected_count(x))
    curves = np.transpose(days)
    major = curves[curves.max(axis=1) > model.population / 10]
    typical = major[np.abs(major - np.median(major, axis=0)).sum(axis=1).argmin()]
    return {"ys": rng.poisson(typical).astype(float)}


def linear_gaussian(n_states, n_steps, missing_share):
    """Draw a dense, stable system with one observed series, started from its stationary law."""
    rng = np.random.default_rng(SEED)
    transition = rng.standard_normal((n_states, n_states))
    transition *= 0.95 / np.abs(np.linalg.eigvals(transition)).max()
    loading = rng.standard_normal((n_states, n_states)) / np.sqrt(n_states)
    design = rng.standard_normal((1, n_states))
    state_cov = initial_cov = loading @ loading.T
    for _ in range(1000):
        initial_cov = transition @ initial_cov @ transition.T + state_cov
    initial_cov = (initial_cov + initial_cov.T) / 2

    x = rng.multivariate_normal(np.zeros(n_states), initial_cov)
    ys = rng.standard_normal(n_steps)
    for t in range(n_steps):
        ys[t] += design[0] @ x
        x = transition @ x + loading @ rng.standard_normal(n_states)
    ys[rng.random(n_steps) < missing_share] = np.nan
    return {
        "ys": ys,
        "transition": transition,
        "state_cov": state_cov,
        "design": design,
        "noise_cov": np.eye(1),
        "initial_mean": np.zeros(n_states),
        "initial_cov": initial_cov,
    }


def lorenz96(n_cycles):
    """The truth's first row lies one step after the initial law."""
    rng = np.random.default_rng(SEED)
    x = rng.normal(Lorenz96.initial_mean, np.sqrt(Lorenz96.initial_variance))
    truth = np.empty((n_cycles, Lorenz96.n_variables))
    for cycle in range(n_cycles):
        truth[cycle] = x = Lorenz96.step(x)
    return {"ys": rng.normal(truth), "truth": truth}


class MissingData(Exception):
    """A public data set is not on this machine."""


def public_path(folder, name):
    path = Path(os.environ.get("KACFLOW_DATA", "")) / folder / name
    if not ("KACFLOW_DATA" in os.environ and path.is_file()):
        raise MissingData(f"KACFLOW_DATA does not name a folder with {folder}/{name}.")
    return path


def _public(name, **options):
    return np.loadtxt(public_path("regression", name), str, delimiter=",", **options)


def _logistic(predictors, outcomes, sd, prior_sd):
    predictors = predictors.astype(float)
    scaled = sd * (predictors - predictors.mean(axis=0)) / predictors.std(axis=0, ddof=1)
    design = np.column_stack([np.ones(len(scaled)), scaled])
    return {"rows": np.where(outcomes, 1, -1)[:, None] * design, "prior_sd": np.array(prior_sd)}


def pima():
    """Diabetes against pregnancies, glucose, body mass and pedigree, in 532 women."""
    table = _public("pima532.csv", skiprows=1)
    return _logistic(table[:, [0, 1, 4, 5]], table[:, 7] == "Yes", 1.0, [10.0] * 5)


def sonar():
    """Mine or rock against the energies in 60 bands, in 208 echoes."""
    table = _public("sonar.all-data")
    return _logistic(table[:, :60], table[:, 60] == "M", 0.5, [20.0] + [5.0] * 60)


def skewed(n_dims):
    """The matrix of `Skewed`, and its law's moments. Neighbours have a correlation of 0.8."""
    lags = np.abs(np.subtract.outer(np.arange(n_dims), np.arange(n_dims)))
    mixing = np.geomspace(0.3, 3, n_dims)[:, None] * np.linalg.cholesky(0.8**lags)
    return {
        "unmixing": np.linalg.inv(mixing),
        "mean": mixing.sum(axis=1) * special.digamma(Skewed.shape),
        "covariance": mixing @ mixing.T * special.polygamma(1, Skewed.shape),
    }
