"""A job for each public function. Its name mentions the public names that it times."""

import io
from functools import partial
from pathlib import Path

import matplotlib.figure  # noqa: F401 (here, so that each job's process need not import it)
import numpy as np
import pandas as pd

import kacflow as kac
from kacflow.io.writing import write_table
from models import Logistic, Tail
from sweep import Job, models

AR1, LEVEL, VOLATILITY = kac.models.AR1(), kac.models.LocalLevel(), kac.models.Volatility()
SEASONS, LORENZ = kac.models.TrendSeasonal(period=52), kac.models.Lorenz96()
SEED, FEW = {"seed": 1}, {"seed": 1, "n_particles": 1000}
PRIORS = {"mu": kac.Normal(0, 2)}
# These only hold values or declare methods. A law's work is timed through `Law`.
PASSIVE = {
    "models",
    "param",
    "require",
    "Model",
    "Geometric",
    "Logarithmic",
    "Plateaus",
    "PowerLaw",
}


def is_passive(name):
    bases = getattr(getattr(kac, name), "__mro__", ())[1:]
    return name in PASSIVE or Exception in bases or kac.Law in bases


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


def observe(model, n_rows, **timing):
    return kac.simulate(model, None if timing else n_rows, seed=1, **timing).observations


def on_rows(usual, function, model, read=None, small=10, **options):
    """`function` on data from the model, and then `read` on its result."""

    def prepare(n):
        run = partial(function, model, observe(model, n), **options)
        return (lambda: read(run())) if read else run

    return Job(small, usual, "rows", prepare)


def after(usual, function, model, read, small=10, **options):
    """Only `read` is timed."""
    made = on_rows(usual, function, model, **options).prepare
    return Job(small, usual, "rows", lambda n: partial(read, made(n)()))


def sized(small, usual, unit, function, make=lambda n: n):
    return Job(small, usual, unit, lambda n: partial(function, make(n)))


def row_by_row(usual, start, values=noise):
    def run(rows):
        stream = start()
        for row in rows:
            stream.update(row)

    return sized(10, usual, "updates", run, values)


def moments(result):
    return result.mean, result.sd


def draw(figure):
    figure.savefig(io.BytesIO(), format="png")


def plot(result):
    draw(result.plot())


def irregular(model):
    def prepare(n):
        times = np.exp(noise(n)).cumsum()
        return lambda: kac.kalman_filter(model, noise(n), times=times, t0=0).mean

    return Job(10, 1000, "rows", prepare)


def panel(n_series):
    return pd.DataFrame({"id": np.arange(n_series).repeat(100), "y": noise(100 * n_series)})


def columns(n):
    dates = np.datetime64("2000-01-01T00:00") + np.arange(n)
    return {"date": dates, "a": noise(n), "b": noise(n).round(3), "count": np.arange(n) % 1000}


def table_file(n, **style):
    pd.DataFrame(columns(n)).to_csv("table.csv", index=False, **style)
    return "table.csv"


def chain(n_entries):
    """Energies, and a dense symmetric proposal."""
    n = round(n_entries**0.5)
    return noise(n), np.full((n, n), 1 / n)


def finite_matrices(energy, proposal):
    kac.gibbs_measure(energy, 1.0)
    kac.gibbs_matrix(energy, 1.0, proposal)
    kac.metropolis_matrix(-energy, proposal)


def logistic(n_rows):
    return Logistic(rows=noise(n_rows, 5) + 0.3, prior_sd=np.full(5, 5.0))


def use_law(n):
    law = kac.Gamma(np.full(n, 2.0), 1.0)
    law.log_density(law.sample(np.random.default_rng(1)))


def ask_and_tell(values):
    trial = kac.RobbinsMonro(start=1.0, alpha=0.5)
    for value in values:
        trial.tell(value < trial.ask())
    trial.result()


def cities(n):
    return kac.Cities.random(n, seed=1)


def tour_files(n):
    pd.DataFrame(noise(n, 2), columns=["x", "y"]).to_csv("cities.csv", index=False)
    lines = ["TYPE: TOUR", f"DIMENSION: {n}", "TOUR_SECTION", *map(str, range(1, n + 1)), "-1"]
    Path("cities.tour").write_text("\n".join(lines))
    return "cities.csv"


def ifs_file(n):
    maps = "\n.5 0 0 .5 0 0 .5\n.5 0 0 .5 1 0 .5\n"
    Path("many.ifs").write_text("".join(f"system{i} {{{maps}}}\n" for i in range(n)))
    return "many.ifs"


def dust(n_maps):
    return kac.AffineSystem([np.eye(2) / (1 + n_maps**0.5)] * n_maps, noise(n_maps, 2))


def save_and_load(fit):
    fit.save("fit.json")
    kac.Fit.load("fit.json", kac.models.LocalLevel)


def flow(usual, model, **options):
    return sized(10, usual, "steps", partial(kac.feynman_kac, model, **FEW, **options))


PF, KF = kac.particle_filter, kac.kalman_filter
JOBS = {
    "particle_filter": on_rows(1000, PF, VOLATILITY, **SEED),
    "particle_filter, quantiles": on_rows(1000, PF, VOLATILITY, quantiles=[0.05, 0.95], **FEW),
    "particle_filter: checks": after(1000, PF, VOLATILITY, lambda run: run.checks(), **FEW),
    "particle_filter: plot": after(10_000, PF, VOLATILITY, plot, **FEW),
    "particle_filter: forecast": sized(
        1, 100, "steps", lambda a: a[0].forecast(a[1]), lambda n: (PF(VOLATILITY, [1.0]), n)
    ),
    "Diffusion": on_rows(200, PF, models.Reverting(), **FEW),
    "IncrementDiffusion": Job(
        10, 200, "rows", lambda n: partial(PF, models.Increments(), noise(n), t0=-1, **FEW)
    ),
    "ReactionNetwork": on_rows(100, PF, models.Gene(), **FEW),
    "OnlineFilter": row_by_row(1000, partial(kac.OnlineFilter, VOLATILITY, **FEW)),
    "simulate": sized(10, 100_000, "rows", partial(kac.simulate, VOLATILITY, **SEED)),
    "simulate, paths": sized(1, 10_000, "paths", lambda n: kac.simulate(AR1, 100, n_paths=n)),
    "kalman_filter, LinearGaussian": on_rows(100_000, KF, LEVEL, moments),
    "kalman_filter, 8 states": on_rows(10_000, KF, SEASONS, moments, quantiles=[0.05, 0.95]),
    "kalman_filter, covariates": Job(
        10,
        10_000,
        "rows",
        lambda n: lambda: KF(models.Regression(), noise(n), covariates=noise(n)).mean,
    ),
    "kalman_filter, uneven times": irregular(SEASONS),
    "kalman_filter: checks": on_rows(10_000, KF, LEVEL, lambda run: run.checks()),
    "kalman_filter: forecast": on_rows(10_000, KF, SEASONS, lambda run: run.forecast(52)),
    "kalman_filter: plot": after(10_000, KF, SEASONS, plot),
    "LinearSDE, uneven times": irregular(models.Spring()),
    "KalmanBucy, uneven times": irregular(models.Bucy()),
    "kalman_smooth": on_rows(100_000, kac.kalman_smooth, LEVEL),
    "kalman_smooth, 8 states": on_rows(10_000, kac.kalman_smooth, SEASONS),
    "kalman_smooth: paths": on_rows(1000, kac.kalman_smooth, LEVEL, lambda run: run.paths),
    "adaptive_filter": sized(10, 100_000, "rows", kac.adaptive_filter, noise),
    "discretise": sized(
        1,
        100,
        "entries",
        lambda a: kac.discretise(a, a @ a.T, 0.5),
        lambda n: noise(*[round(n**0.5)] * 2),
    ),
    "by_series": sized(
        2, 100, "series", lambda table: kac.by_series(KF, LEVEL, table, "id").to_pandas(), panel
    ),
    "ensemble_filter": on_rows(100, kac.ensemble_filter, LORENZ, **SEED),
    "ensemble_filter, Geometry": Job(
        40,
        400,
        "variables",
        lambda n: on_rows(0, kac.ensemble_filter, LORENZ.replace(n_variables=n)).prepare(20),
    ),
    "smooth, backward": on_rows(500, kac.smooth, VOLATILITY, method="backward", **FEW),
    "smooth, quantiles": on_rows(500, kac.smooth, VOLATILITY, quantiles=[0.05, 0.95], **FEW),
    "smooth, genealogy": on_rows(500, kac.smooth, VOLATILITY, method="genealogy", **FEW),
    "smooth, fixed lag": on_rows(500, kac.smooth, VOLATILITY, lag=20, **FEW),
    "smooth_sums": on_rows(100, kac.smooth_sums, models.Summed(), **FEW),
    "smooth_noises, NoiseDriven": on_rows(200, kac.smooth_noises, models.Steered(), **FEW),
    "optimal_control": on_rows(50, kac.optimal_control, models.Steered(), **SEED),
    "fit, exact": on_rows(1000, kac.fit, LEVEL, lambda fit: fit.low, small=50),
    "fit, exact, 8 states": on_rows(500, kac.fit, SEASONS, lambda fit: fit.low, small=120),
    "fit, exact, pmmh": on_rows(200, kac.fit, LEVEL, method="pmmh", small=50, **SEED),
    "fit, particles": on_rows(50, kac.fit, VOLATILITY, small=20, free=["mu"], **SEED),
    "fit, gibbs": on_rows(30, kac.fit, VOLATILITY, method="gibbs", free=["mu"], **SEED),
    "fit, smc2": on_rows(
        10, kac.fit, VOLATILITY, small=5, method="smc2", free=["mu"], priors=PRIORS, **SEED
    ),
    "fit, ensemble": on_rows(2, kac.fit, LORENZ, small=2, free=["noise_sd"], **SEED),
    "Fit: smooth": after(1000, kac.fit, LEVEL, lambda fit: fit.smooth(), small=50),
    "Fit: save, load": after(1000, kac.fit, LEVEL, save_and_load, small=50),
    "iterated_filtering": on_rows(20, kac.iterated_filtering, VOLATILITY, **FEW),
    "OnlineFit": row_by_row(300, partial(kac.OnlineFit, AR1), partial(observe, AR1)),
    "fit_ar1": sized(10, 1_000_000, "rows", kac.fit_ar1, noise),
    "read_table": sized(10, 100_000, "rows", kac.read_table, table_file),
    "read_table, as spreadsheets save": sized(
        10,
        20_000,
        "rows",
        partial(kac.read_table, day_first=True),
        partial(table_file, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    ),
    "writing a table": sized(10, 50_000, "rows", partial(write_table, "table.csv"), columns),
    "Law: sample, log_density": sized(1, 1000, "components", use_law),
    "feynman_kac, FeynmanKac": flow(2000, models.Soft()),
    "feynman_kac, genealogy": flow(1000, models.Soft(), genealogy=True),
    "feynman_kac, paths": flow(1000, models.Remembering()),
    "feynman_kac, mean field": flow(500, models.Flock()),
    "exact_flow": sized(
        10,
        10_000,
        "steps",
        lambda potentials: kac.exact_flow([0.1] * 10, chain(100)[1], potentials).smoothed,
        lambda n: np.exp(noise(n, 10)),
    ),
    "confined_walk": sized(
        10, 1000, "steps", partial(kac.confined_walk, models.in_diamond, start=(0, 0), **FEW)
    ),
    "self_avoiding_walks": sized(10, 100, "steps", partial(kac.self_avoiding_walks, **FEW)),
    "ground_state": sized(
        10, 20, "units of time", lambda n: kac.ground_state(models.bowl, duration=n, **FEW)
    ),
    "interacting_metropolis": sized(
        4,
        200,
        "steps",
        partial(kac.interacting_metropolis, models.log_normal, models.step, end=2.0, **FEW),
    ),
    "convergence_study": on_rows(20, kac.convergence_study, AR1, sizes=[100, 400], **SEED),
    "interacting_mcmc": sized(
        100, 2000, "sweeps", partial(kac.interacting_mcmc, models.Soft(), 10, **SEED)
    ),
    "splitting, RareEvent": sized(
        100,
        2000,
        "particles",
        lambda n: kac.splitting(Tail(mean=np.zeros(20)), 6.0, n_particles=n, **SEED),
    ),
    "splitting, RarePath": sized(
        100, 5000, "particles", lambda n: kac.splitting(models.Queue(), 30, n_particles=n, **SEED)
    ),
    "sample, Target": sized(20, 200, "rows", partial(kac.sample, **FEW), logistic),
    "sample, metropolis": sized(
        10, 20, "rows", partial(kac.sample, method="metropolis", **SEED), logistic
    ),
    "gibbs_measure, gibbs_matrix, metropolis_matrix": sized(
        9, 100_000, "entries", lambda given: finite_matrices(*given), chain
    ),
    "oscillation": sized(9, 100_000, "entries", lambda given: kac.oscillation(*given), chain),
    "anneal, Landscape": sized(
        1000, 100_000, "steps", lambda n: kac.anneal(models.Rastrigin(), n_steps=n, **SEED)
    ),
    "anneal, population": sized(
        10,
        200,
        "particles",
        lambda n: kac.anneal(models.Rastrigin(), n_particles=n, n_steps=1000, **SEED),
    ),
    "tsp, Cities": sized(10, 1000, "cities", lambda c: kac.tsp(c, n_steps=len(c), **SEED), cities),
    "read_cities, read_tour": sized(
        10, 10_000, "cities", lambda f: kac.read_tour("cities.tour", kac.read_cities(f)), tour_files
    ),
    "robbins_monro": sized(
        1000,
        1_000_000,
        "steps",
        lambda n: kac.robbins_monro(models.runs_out, 1.0, 0.1, n_steps=n, **SEED),
    ),
    "RobbinsMonro": sized(10, 1000, "steps", ask_and_tell, noise),
    "streaming_quantiles": sized(
        100, 1_000_000, "values", lambda values: kac.streaming_quantiles(values, [0.5, 0.99]), noise
    ),
    "QuantileStream": row_by_row(10_000, partial(kac.QuantileStream, 0.5), noise),
    "draw_fractal, fractal": sized(
        1000, 10**7, "points", lambda n: kac.draw_fractal(kac.fractal("fern"), n).save("fern.png")
    ),
    "AffineSystem: chaos_game": sized(10, 100_000, "points", lambda n: dust(4).chaos_game(n)),
    "box_dimension": sized(3, 10, "maps", kac.box_dimension, dust),
    "read_ifs, ifs_names": sized(
        1, 1000, "systems", lambda file: kac.read_ifs(file, kac.ifs_names(file)[-1]), ifs_file
    ),
}
