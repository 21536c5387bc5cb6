"""statsmodels' Kalman filter, called below its model classes and storing no more than it must."""

import numpy as np
from statsmodels.tsa import ar_model
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother
from statsmodels.tsa.statespace.simulation_smoother import SIMULATION_STATE, SimulationSmoother
from statsmodels.tsa.statespace.structural import UnobservedComponents

from problems import drifting_regression

KEEP_FILTERED = (
    kalman_filter.MEMORY_NO_FORECAST
    | kalman_filter.MEMORY_NO_GAIN
    | kalman_filter.MEMORY_NO_SMOOTHING
    | kalman_filter.MEMORY_NO_STD_FORECAST
)
STATES = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV


def systems(ys, transition, state_cov, design, noise_cov, initial_mean, initial_cov):
    """One for each method of filtering that may be the fastest."""
    methods = [kalman_filter.FILTER_CONVENTIONAL, kalman_filter.FILTER_UNIVARIATE]
    if not np.isnan(ys).any() and design.ndim == 2:
        methods += [method | kalman_filter.FILTER_CHANDRASEKHAR for method in methods]
    for method in methods:
        system = SimulationSmoother(1, len(transition), filter_method=method)
        system.bind(ys)
        system.transition, system.selection = transition, np.eye(len(transition))
        system.state_cov, system.obs_cov = state_cov, noise_cov
        system.design = design if design.ndim == 2 else design.transpose(1, 2, 0)
        system.initialize_known(initial_mean, initial_cov)
        yield system


def on_each(work, **data):
    return [lambda seed, system=system: work(system) for system in systems(**data)]


def kalman(**data):
    return on_each(lambda system: system.loglike(), **data)


def moments(**data):
    def work(system):
        found = system.filter(conserve_memory=KEEP_FILTERED)
        return found.filtered_state[0].sum() + found.filtered_state_cov[0, 0].sum()

    return on_each(work, **data)


def smoothed(system):
    found = system.smooth(STATES)
    return found.smoothed_state[0].sum() + found.smoothed_state_cov[0, 0].sum()


def smoother(**data):
    return on_each(smoothed, **data)


def paths(**data):
    sampler = next(systems(**data)).simulation_smoother(SIMULATION_STATE)

    def run(seed):
        sampler.simulate(rng=np.random.default_rng(seed))
        return np.mean(sampler.simulated_state[0] ** 2)

    return run


def regression(ys, u):
    return moments(ys=ys, **drifting_regression(u))


def panel(ys, **matrices):
    # Binding new data to an old system would leave its compiled copy as it was.
    return lambda seed: sum(smoothed(next(systems(series, **matrices))) for series in ys)


def forecast(ys, **matrices):
    def work(system):
        found = system.filter().predict(len(ys), len(ys) + 24)
        return found.forecasts.sum() + found.forecasts_error_cov.sum()

    return on_each(work, ys=ys, **matrices)


def structural_fit(ys, trend, **options):
    model = UnobservedComponents(ys, trend, use_exact_diffuse=True, **options)
    # Its default tolerance stops 0.7% short of the Nile level's variance.
    return model.fit(disp=False, pgtol=1e-7).params


def nile(ys):
    return lambda seed: structural_fit(ys, "llevel")[1]


def structural(ys, n_starts):
    return lambda seed: structural_fit(ys, "lltrend", seasonal=12)[0]


def ar1(x):
    def run(seed):
        found = ar_model.AutoReg(x, 1, trend="n").fit()
        return found.params[0] + np.sqrt(found.sigma2)

    return run
