"""The options that commands share, in groups."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, Option

from kacflow.cli.flags import count, option

_DATA_HELP = "A table: delimited text, xlsx or Parquet. - is standard input."
Data = Annotated[str, Argument(metavar="DATA", help=_DATA_HELP)]
OptionalData = Annotated[str | None, Argument(metavar="[DATA]", help=_DATA_HELP)]
Fits = Annotated[
    bool,
    Option("--fit/--no-fit", help="Fit a built-in model's other parameters, or keep defaults."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]
Threads = Annotated[int | None, option("--threads", metavar="N", help="By default, all cores.")]
DecimalMark = Annotated[
    str | None, option(metavar="MARK", help="The decimal mark, . or , if it is in doubt.")
]
By = Annotated[
    str | None, option(metavar="NAME", help="Run one series for each value of this column.")
]
Quantiles = Annotated[
    list[float] | None,
    option("--quantile", metavar="LEVEL", help="Report this quantile, from 0 to 1. Repeatable."),
]


@dataclass(frozen=True)
class Setup:
    """The model, and how a table becomes its observations, times and covariates."""

    model: Annotated[
        str, Argument(metavar="MODEL", help="A name from `kacflow models`, or file.py:Class.")
    ]
    settings: Annotated[
        list[str] | None,
        option("--set", metavar="NAME=VALUE", help="Set a parameter of the model. Repeatable."),
    ] = None
    params: Annotated[
        str | None, option(metavar="FILE", help="Take the parameters from a saved fit.")
    ] = None
    columns: Annotated[
        list[str] | None,
        option("--column", metavar="NAME", help="An observed column. Repeatable."),
    ] = None
    time: Annotated[
        str | None,
        option(metavar="NAME", help="The column of times. Without it, there is one step a row."),
    ] = None
    t0: Annotated[
        str | None,
        option(metavar="TIME", help="When the state has its initial law, if before the first row."),
    ] = None
    dt: Annotated[
        float | None, option(metavar="STEP", help="Cut gaps into substeps of at most this.")
    ] = None
    unit: Annotated[
        str | None,
        option("--unit", metavar="UNIT", help="What dates are counted in: millisecond to year."),
    ] = None
    covariates: Annotated[
        list[str] | None,
        option("--covariate", metavar="NAME", help="A column for the model's `u`. Repeatable."),
    ] = None
    covariate_file: Annotated[
        str | None, option(metavar="FILE", help="A table of covariates at times of their own.")
    ] = None
    covariate_time: Annotated[
        str | None, option(metavar="NAME", help="The column of times in --covariate-file.")
    ] = None
    interpolation: Annotated[
        Literal["previous", "linear"], Option(help="A covariate between two of its times.")
    ] = "previous"
    day_first: Annotated[
        bool | None,
        Option("--day-first/--month-first", help="How to read a date such as 01/02/2024."),
    ] = None
    decimal: DecimalMark = None


@dataclass(frozen=True)
class Particles:
    """Keyword arguments of `particle_filter`. None leaves the default to it."""

    n_particles: Annotated[
        int | None,
        option(
            "-n",
            "--particles",
            parser=count,
            metavar="N",
            help="The number of particles, or of an ensemble's members.",
        ),
    ] = None
    budget: Annotated[
        int | None,
        option(parser=count, metavar="MOVES", help="The most particle-moves without -n."),
    ] = None
    resampling: Annotated[
        str | None,
        option(
            metavar="SCHEME",
            help="systematic (the default), stratified, residual, multinomial or mckean.",
        ),
    ] = None
    ess_threshold: Annotated[
        float | None,
        option(metavar="SHARE", help="Resample when ESS / N is below this.  [default: 0.5]"),
    ] = None
    jitter: Annotated[
        float | None,
        option(metavar="SHARE", help="Renew this share of the state's sd after resampling."),
    ] = None
    guided: Annotated[
        bool | None,
        Option("--guided/--bootstrap", help="Use the model's proposals (the default), or not."),
    ] = None


@dataclass(frozen=True)
class Ensemble:
    """Keyword arguments of `ensemble_filter`."""

    variant: Annotated[
        Literal["perturbed", "etkf", "letkf"] | None, Option(help="The ensemble's update.")
    ] = None
    inflation: Annotated[
        float | None, option(metavar="FACTOR", help="Widen the ensemble after each update.")
    ] = None
    localization: Annotated[
        float | None, option(metavar="DISTANCE", help="The half-width of letkf's taper.")
    ] = None
    rotate: Annotated[
        bool | None, Option("--rotate/--no-rotate", help="Mix the members (the default), or not.")
    ] = None
    n_runs: Annotated[
        int | None, option("--runs", metavar="N", help="Independent ensembles, for error bars.")
    ] = None


@dataclass(frozen=True)
class Running:
    """Keyword arguments of everything that is random."""

    seed: Annotated[
        int | None, option(metavar="N", help="Gives the same result on any number of threads.")
    ] = None
    n_threads: Threads = None
    backend: Annotated[
        Literal["compiled", "python"], Option(help="python runs the model uncompiled.")
    ] = "compiled"


Device = Annotated[Literal["cpu", "cuda"], Option(help="cuda runs the particles on a GPU.")]


@dataclass(frozen=True)
class Cluster:
    """Where the work runs: see `cluster.connected`."""

    scheduler: Annotated[
        str | None, option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None


@dataclass(frozen=True)
class Filtering:
    method: Annotated[
        Literal["auto", "particle", "kalman", "ensemble"],
        Option(help="auto is kalman for a linear Gaussian model."),
    ] = "auto"
    particles: Particles = Particles()
    n_islands: Annotated[
        int | None,
        option("--islands", parser=count, metavar="N", help="Spread the particles over islands."),
    ] = None
    ensemble: Ensemble = Ensemble()
    running: Running = Running()
    device: Device = "cpu"
    cluster: Cluster = Cluster()


@dataclass(frozen=True)
class Smoothing:
    method: Annotated[
        Literal["auto", "particle", "kalman", "backward", "fixed-lag", "genealogy"],
        Option(
            help="auto is kalman for a linear Gaussian model; particle is the best of the rest."
        ),
    ] = "auto"
    lag: Annotated[
        int | None, option(metavar="ROWS", help="Use the data up to this many rows later.")
    ] = None
    n_paths: Annotated[
        int | None, option("--paths", parser=count, metavar="N", help="Paths to sample backward.")
    ] = None
    particles: Particles = Particles()
    running: Running = Running()
    cluster: Cluster = Cluster()


@dataclass(frozen=True)
class Uncertain:
    """What becomes of parameters that nobody knows."""

    fits: Fits = True
    plug_in: Annotated[bool, Option("--plug-in", help="Treat fitted parameters as certain.")] = (
        False
    )


@dataclass(frozen=True)
class Effort:
    """Keyword arguments of `fit`."""

    method: Annotated[
        Literal["ml", "pmmh", "gibbs", "smc2", "online"],
        Option(help="ml is maximum likelihood; pmmh, gibbs and smc2 give the posterior."),
    ] = "ml"
    likelihood: Annotated[
        Literal["auto", "kalman", "particle", "ensemble"],
        Option(help="auto is kalman for a linear Gaussian model."),
    ] = "auto"
    n_particles: Annotated[
        int | None,
        option("-n", "--particles", parser=count, metavar="N", help="For each run of the filter."),
    ] = None
    n_starts: Annotated[
        int | None, option("--starts", metavar="N", help="Points to search from.")
    ] = None
    n_draws: Annotated[
        int | None,
        option("--draws", parser=count, metavar="N", help="What the draws must be worth."),
    ] = None
    n_chains: Annotated[int | None, option("--chains", metavar="N", help="Markov chains.")] = None
    profile: Annotated[
        bool, Option("--profile", help="Take every interval from a profile likelihood.")
    ] = False
    seconds: Annotated[float, Option(metavar="S", help="The budget.")] = 600


@dataclass(frozen=True)
class Fitting:
    free: Annotated[
        list[str] | None, option(metavar="NAME", help="Fit only this parameter. Repeatable.")
    ] = None
    start: Annotated[
        list[str] | None, option(metavar="NAME=VALUE", help="Search from here. Repeatable.")
    ] = None
    priors: Annotated[
        list[str] | None,
        option("--prior", metavar="NAME=LAW", help="As 'sigma=LogNormal(0, 1)'. Repeatable."),
    ] = None
    effort: Effort = Effort()
    save: Annotated[
        str | None, option(metavar="FILE", help="Save the fit as JSON, for --params or --resume.")
    ] = None
    resume: Annotated[
        str | None, option(metavar="FILE", help="Go on from a saved fit, and update it.")
    ] = None
    trace_plot: Annotated[
        str | None, option(metavar="FILE", help="Write a picture of the chains or the search.")
    ] = None
    running: Running = Running()
    device: Device = "cpu"
    cluster: Cluster = Cluster()


@dataclass(frozen=True)
class Horizon:
    h: Annotated[
        int | None,
        option(
            "--steps", "--horizon", parser=count, metavar="N", help="Rows ahead.  [default: 10]"
        ),
    ] = None
    future: Annotated[
        str | None, option(metavar="FILE", help="The rows ahead: their --time and --covariate.")
    ] = None


@dataclass(frozen=True)
class Checkpointing:
    checkpoint: Annotated[
        str | None, option(metavar="FILE", help="Save after each row, and resume if it exists.")
    ] = None
    resume: Annotated[
        Literal["auto", "replay", "onward"],
        Option(help="Whether the input starts again from its first row, or goes on."),
    ] = "auto"


@dataclass(frozen=True)
class Outputs:
    table: Annotated[
        str | None,
        option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write a table: .csv, .tsv or .parquet. - is standard output.",
        ),
    ] = None
    plot: Annotated[
        str | None, option(metavar="FILE", help="Write a picture: .png, .svg or .pdf.")
    ] = None
    as_json: AsJson = False
