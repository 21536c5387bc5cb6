"""What is compared: the sizes, the libraries and the speed-ups that kacflow aims for.

To add a case, add it to `CASES`, and give each of its libraries a function of the same name in
`sides/`. That function takes a row's data and options by keyword, does any setting up, and
returns `run(seed)`. Only `run` is timed; it returns the one number that the libraries must share.
Where the best setting depends on the size, return a list of such functions: the fastest is used.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import NormalDist

import datasets
from problems import ESS_THRESHOLD, EVERY_STEP, Growth, Influenza, Tracking, Volatility

FILTER_LIBRARIES = ("particles", "smcx", "cuthbert")
SCAN = ("jax",)
BY_HAND = (*SCAN, "jax_kalman", "scipy_by_hand")


@dataclass(frozen=True)
class Row:
    """One size of a case. `work` counts the units that its time is divided by."""

    label: str
    data: Callable[[], dict]
    work: int
    options: dict = field(default_factory=dict)
    # The speed-up wanted over the fastest of each group of peers.
    targets: dict[tuple[str, ...], float] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    title: str
    peers: tuple[str, ...]
    rows: list[Row]
    ours: tuple[str, ...] = ("kacflow",)
    unit: str = "ns per particle-step"
    answer: str = "log-likelihood"
    # The relative difference in answers that is allowed on top of Monte Carlo error.
    tolerance: float = 0.0
    seconds: float = 0.0  # to fill with each library's runs, at least

    @property
    def libraries(self):
        return self.ours + self.peers


@dataclass(frozen=True)
class Contest(Case):
    """Each library chooses its own algorithm and size, and its cost is variance x seconds.

    An answer may be a vector, whose variances are averaged.
    """

    note: str = ""


def usual_targets(peers):
    """Twice the speed of any library, and no slower than code that is written for one problem."""
    by_hand = tuple(name for name in peers if name in BY_HAND)
    libraries = tuple(name for name in peers if name not in by_hand)
    return {group: target for group, target in [(libraries, 2), (by_hand, 1)] if group}


def evidence_contest(title, label, data, target, **options):
    peers = ("particles", "blackjax")
    return Contest(
        f"Evidence of a logistic regression on the {title} data, by SMC",
        peers,
        [Row(label, data, 1, targets={peers: target})],
        answer="Log-evidence",
        note="The peers use waste-free tempering, with the best of the moves that they offer.",
        **options,
    )


def particle_row(model, n_particles, n_steps, targets, **options):
    return Row(
        f"N = {n_particles:,}, T = {n_steps:,}",
        partial(datasets.series, model, n_steps),
        n_particles * n_steps,
        {"n_particles": n_particles, **options},
        targets,
    )


def volatility_row(n_particles, n_steps, targets, **options):
    return particle_row(
        Volatility(), n_particles, n_steps, targets, ess_threshold=ESS_THRESHOLD, **options
    )


def every_step_rows(model):
    return [
        particle_row(model, *size, {FILTER_LIBRARIES: 6}, ess_threshold=EVERY_STEP)
        for size in [(10_000, 200), (100_000, 100)]
    ]


def kalman_row(n_states, missing_share, n_steps=5_000):
    return Row(
        f"states = {n_states}, {missing_share:.0%} missing, T = {n_steps:,}",
        partial(datasets.linear_gaussian, n_states, n_steps, missing_share),
        n_steps,
        targets={("statsmodels",): 10 if n_states <= 4 else 2},
    )


def influenza_row(n_particles, n_days):
    return Row(
        f"N = {n_particles:,}, {n_days} days",
        partial(datasets.outbreak, n_days),
        n_particles * n_days * Influenza.substeps,
        {"n_particles": n_particles},
        {("pypomp",): 2, ("particles",): 10},
    )


def online_row(n_particles, n_steps):
    row = particle_row(Volatility(), n_particles, n_steps, {("particles",): 20})
    return replace(row, work=n_steps)


def letkf_row(n_cycles):
    data = partial(datasets.lorenz96, n_cycles)
    return Row(f"{n_cycles:,} cycles", data, n_cycles, targets={("dapper",): 5})


CASES = {
    "volatility": Case(
        "Stochastic volatility, resampling at ESS < N/2",
        FILTER_LIBRARIES + SCAN,
        [
            volatility_row(100, 1_000, {FILTER_LIBRARIES: 6, SCAN: 3}),
            volatility_row(1_000, 1_000, {FILTER_LIBRARIES: 6, SCAN: 3}),
            volatility_row(10_000, 1_000, {FILTER_LIBRARIES: 8, SCAN: 4}),
            volatility_row(100_000, 200, {FILTER_LIBRARIES: 8, SCAN: 4}),
            volatility_row(1_000_000, 40, {FILTER_LIBRARIES: 8, SCAN: 4}),
        ],
    ),
    "growth": Case(
        "Gordon-Kitagawa growth model, resampling at every step",
        FILTER_LIBRARIES + SCAN,
        every_step_rows(Growth()),
    ),
    "tracking": Case(
        "Constant-velocity tracking with four states, resampling at every step",
        FILTER_LIBRARIES + SCAN,
        every_step_rows(Tracking()),
        ours=("kacflow", "kacflow_arrays"),
    ),
    "influenza": Case(
        "Influenza outbreak by binomial leaps, resampling every day",
        ("pypomp", "particles"),
        [influenza_row(20_000, 14)],
        unit="ns per particle-substep",
    ),
    "kalman": Case(
        "Kalman log-likelihood of one series",
        ("statsmodels",),
        [kalman_row(n_states, share) for n_states in (1, 2, 4, 13, 50) for share in (0, 0.1)],
        unit="ns per step",
        tolerance=1e-8,
    ),
    "backward": Case(
        "Backward sampling of N volatility paths, forward pass included",
        ("particles", "cuthbert"),
        [
            particle_row(Volatility(), n, 200, {("particles", "cuthbert"): 10})
            for n in (1_000, 10_000)
        ],
        unit="ns per path-step",
        answer="smoothed mean of the first state",
    ),
    "online": Case(
        "Stochastic volatility, one call for each observation",
        ("particles",),
        [online_row(2_000, 1_000)],
        unit="µs per update",
    ),
    "letkf": Case(
        "LETKF on Lorenz-96",
        ("dapper",),
        [letkf_row(1_000)],
        unit="µs per cycle",
        answer="analysis RMSE",
        # Implementations group the variables into local domains in different ways.
        tolerance=0.05,
    ),
    # Moves that are fitted to a small population bias the evidence, the more so in 61 dimensions.
    "pima": evidence_contest("Pima", "5 parameters", datasets.pima, 10, seconds=12, tolerance=2e-4),
    "sonar": evidence_contest(
        "Sonar", "61 parameters", datasets.sonar, 5, seconds=27, tolerance=5e-3
    ),
    "splitting": Contest(
        "A Gaussian tail of 1e-12, by splitting",
        ("openturns",),
        [
            Row(
                "20 dimensions",
                dict,
                1,
                {"n_dims": 20, "threshold": -NormalDist().inv_cdf(1e-12)},
                {("openturns",): 10},
            )
        ],
        answer="Log-probability",
        note="The exact answer is -27.631.",
        seconds=10,
        tolerance=2e-3,  # the logarithm of an unbiased estimate is low by half its variance
    ),
    "metropolis": Contest(
        "The means of a skewed, correlated target, by MCMC",
        ("blackjax", "emcee"),
        [
            Row(
                "10 dimensions",
                partial(datasets.skewed, 10),
                1,
                targets={("blackjax",): 2, ("emcee",): 20},
            )
        ],
        answer="Error of the means",
        note="Errors are in standard deviations of the target, so ESS per second is one over the "
        "cost. The peers start from exact draws, and BlackJAX's random walk gets the exact "
        "covariance; kacflow's time includes its warm-up.",
        seconds=7,
    ),
}
