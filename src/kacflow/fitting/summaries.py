"""A fit in few numbers or few words."""

import math
from typing import TYPE_CHECKING

import numpy as np

from kacflow.compiler.forms import Form
from kacflow.filtering.model import Model
from kacflow.filtering.results import describe_estimate, describe_log_likelihood
from kacflow.fitting.maximum import Z
from kacflow.fitting.outcome import Outcome
from kacflow.io.text import aligned
from kacflow.sampling.targets.space import Space

if TYPE_CHECKING:
    from kacflow.fitting.result import Fit

_N_AROUND = 1024
_MATCHED = 32  # pairs of draws that have exactly the right covariance among themselves
_TRIES = 5000
TITLES = {
    "ml": "Maximum likelihood",
    "pmmh": "Posterior by particle marginal Metropolis-Hastings",
    "gibbs": "Posterior by particle Gibbs",
    "smc2": "Posterior by SMC-squared",
    "online": "Online estimate",
}


def ranges(model: Model, form: Form) -> Space:
    ends = [(model.declared[name].low, model.declared[name].high) for name in form.names]
    low, high = np.repeat(np.array(ends, float), [part.size for part in form.parts], axis=0).T
    return Space(low, high, np.zeros(len(low), np.int64))


def draws_around(outcome: Outcome, interval: np.ndarray, space: Space) -> np.ndarray:
    """Normal scores with the estimate's correlation, stretched on each side to its interval."""
    estimate, n = outcome.estimate, len(outcome.estimate)
    if outcome.correlation is None:
        return estimate[None]
    scores = np.random.default_rng(0).standard_normal((_N_AROUND // 2 // _MATCHED, _MATCHED, n))
    if n <= _MATCHED:
        scores = np.linalg.qr(scores)[0] * math.sqrt(_MATCHED)
    variances, axes = np.linalg.eigh(outcome.correlation)
    scores = scores.reshape(-1, n) @ (axes * np.sqrt(np.maximum(variances, 0))).T
    scores = np.stack([scores, -scores], axis=1).reshape(-1, n) / Z
    ends = np.where(scores < 0, *interval)
    points = space.free(np.vstack([estimate, np.nan_to_num(ends)]), None)  # type: ignore[arg-type]
    with np.errstate(all="ignore"):
        curved = space.values(points[0] + abs(scores) * (points[1:] - points[0]))
        straight = estimate + np.minimum(abs(scores), 2 - 1.05 * _is_end(ends, space)) * (
            ends - estimate
        )
    is_flat = _is_end(ends, space) | np.isnan(outcome.se)
    drawn = np.where(is_flat, np.clip(straight, space.low, space.high), curved)
    return np.where(np.isinf(ends), estimate, drawn)


def _is_end(values: np.ndarray, space: Space) -> np.ndarray:
    return (values <= space.low) | (values >= space.high)


def representatives(draws: np.ndarray, count: int) -> np.ndarray:
    """Of many random subsets, the one whose means and spreads are most like those of all."""
    if len(draws) <= count:
        return draws
    subsets = np.random.default_rng(0).integers(len(draws), size=(_TRIES, count))
    ranks = draws.argsort(axis=0).argsort(axis=0)
    scores = [(x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300) for x in (draws, ranks)]
    features = np.hstack([*scores, *(x**2 - 1 for x in scores)])
    misfits = sum(column[subsets].mean(axis=1) ** 2 for column in features.T)
    return draws[subsets[np.argmin(misfits)]]  # type: ignore[no-any-return]


def _number(value: float, error: float) -> str:
    """With the digits that its error warrants, and four at least."""
    is_known = 0 < error < math.inf and 0 < abs(value) < math.inf
    digits = (
        math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2 if is_known else 4
    )
    return "" if math.isnan(value) else f"{value:.{min(max(digits, 4), 12)}g}"


def table(fit: "Fit") -> list[str]:
    columns, errors = fit.columns(), fit.outcome.se
    estimate, low, high = (
        map(_number, columns[name], errors) for name in ("estimate", "low", "high")
    )
    shown = {
        "": fit.names,
        "mean" if fit.is_bayesian else "estimate": list(estimate),
        "sd" if fit.is_bayesian else "s.e.": [f"{se:.3g}".replace("nan", "") for se in errors],
        "95% interval": [f"{a} to {b}" for a, b in zip(low, high, strict=True)],
    }
    more = (
        ("monte_carlo_se", "Monte Carlo s.e.", ".2g"),
        ("ess", "ESS", ",.0f"),
        ("r_hat", "R-hat", ".3f"),
    )
    for name, heading, style in more:
        if name in columns and np.any(columns[name] > 0):
            shown[heading] = [format(value, style) for value in columns[name]]
    if fit.is_bayesian:
        shown["prior"] = [fit.origin.priors.get(name, "") for name in fit.names]
    return aligned([list(shown), *zip(*shown.values(), strict=True)])


def describe(fit: "Fit") -> list[str]:
    title, size = TITLES[fit.method], fit.n_particles
    effort = (
        f"{size:,} {'members' if fit.likelihood == 'ensemble' else 'particles'}" if size else ""
    )
    if fit.likelihood == "kalman":
        title = title.replace("particle marginal ", "").replace("-squared", "")
    effort = effort or f"{fit.likelihood.replace('kalman', 'exact')} likelihood"
    verdict = "converged" if fit.converged else "NOT CONVERGED"
    lines = [
        f"{title}: {type(fit.model).__name__}",
        f"  {fit.origin.n_rows:,} rows; {effort}; {verdict}",
    ]
    if not math.isnan(fit.log_likelihood):
        lines.append(f"  {describe_log_likelihood(fit.log_likelihood, fit.log_likelihood_se)}")
    if not math.isnan(fit.log_evidence):
        lines.append(f"  log-evidence: {describe_estimate(fit.log_evidence, fit.log_evidence_se)}")
    return [*lines, *table(fit), *(f"  {note}" for note in fit.notes)]
