"""The commands and their help. Each imports its work when it runs, so that `--help` is instant."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from kacflow.cli.console import plain_errors
from kacflow.cli.flags import count, with_groups
from kacflow.cli.fractal_command import fractal
from kacflow.cli.options import (
    AsJson,
    By,
    Checkpointing,
    Data,
    Filtering,
    Fits,
    Fitting,
    Horizon,
    OptionalData,
    Outputs,
    Particles,
    Quantiles,
    Running,
    Setup,
    Smoothing,
    Uncertain,
)
from kacflow.cli.quantile_command import quantile
from kacflow.cli.tour_command import tsp

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # messages quote users' names, which must stay text
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0, 1 for a failed fit, 2 for bad input, or 130 for Ctrl-C."""
    with plain_errors():
        app(arguments, prog_name="kacflow")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kacflow {version('kacflow')}", flush=True)
        raise typer.Exit


@app.callback()
def _kacflow(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Estimate what is hidden behind a time series, with error bars.

    \b
    For example:
      kacflow models
      kacflow fit volatility returns.csv --save fit.json
      kacflow filter volatility returns.csv --params fit.json --plot volatility.png
      kacflow filter my_model.py:Tracker fixes.csv --time time -o states.csv
    """


@app.command("filter")
@with_groups
def filter_(
    setup: Setup,
    data: Data,
    uncertain: Uncertain,
    filtering: Filtering,
    outputs: Outputs,
    quantiles: Quantiles = None,
    by: By = None,
) -> None:
    """Estimate the state at each row, and the likelihood."""
    from kacflow.cli import estimating, jobs

    job = jobs.open_job(setup, data, outputs, by)
    job.publish(estimating.filter_report, filtering, uncertain, quantiles or [])


@app.command()
@with_groups
def smooth(
    setup: Setup,
    data: Data,
    uncertain: Uncertain,
    smoothing: Smoothing,
    outputs: Outputs,
    quantiles: Quantiles = None,
    by: By = None,
) -> None:
    """Estimate the state at each row from all the rows."""
    from kacflow.cli import estimating, jobs

    job = jobs.open_job(setup, data, outputs, by)
    job.publish(estimating.smooth_report, smoothing, uncertain, quantiles or [])


@app.command()
@with_groups
def fit(setup: Setup, data: Data, fitting: Fitting, outputs: Outputs) -> None:
    """Estimate the parameters that --set does not give.

    Exits with 1 if the fit has not converged.
    """
    from kacflow.cli.fitting import fit_command

    fit_command(setup, data, fitting, outputs)


@app.command()
@with_groups
def forecast(
    setup: Setup,
    data: Data,
    horizon: Horizon,
    uncertain: Uncertain,
    filtering: Filtering,
    outputs: Outputs,
    quantiles: Quantiles = None,
) -> None:
    """Predict the states and observations after the last row."""
    from kacflow.cli import forecasting, jobs

    job = jobs.open_job(setup, data, outputs, future=horizon.future)
    job.publish(forecasting.forecast_report, filtering, uncertain, horizon, quantiles or [])


@app.command()
@with_groups
def stream(
    setup: Setup,
    checkpointing: Checkpointing,
    particles: Particles,
    running: Running,
    data: Data = "-",
    quantiles: Quantiles = None,
    # So that a command line for `filter` serves here too.
    method: Annotated[Literal["auto", "particle"], typer.Option(hidden=True)] = "auto",
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Filter rows as they arrive, and print a JSON line for each.

    The rows are delimited text or JSON lines. -n is 10,000 by default.
    """
    from kacflow.cli import streaming

    streaming.stream(setup, data, particles, running, quantiles, checkpointing)


@app.command()
@with_groups
def simulate(
    setup: Setup,
    running: Running,
    outputs: Outputs,
    data: OptionalData = None,
    n_steps: Annotated[
        int | None,
        typer.Option("--steps", parser=count, metavar="N", help="Rows to draw.  [default: 100]"),
    ] = None,
    n_paths: Annotated[
        int | None, typer.Option("--paths", parser=count, metavar="N", help="Independent paths.")
    ] = None,
) -> None:
    """Draw states and observations from a model.

    With DATA, draw one row for each of its rows, at its --time and with its --covariate.
    """
    from kacflow.cli import jobs, simulating

    job = jobs.open_job(setup, data, outputs)
    job.publish(simulating.simulation_report, running, n_steps, n_paths)


@app.command()
@with_groups
def check(
    setup: Setup,
    filtering: Filtering,
    outputs: Outputs,
    data: OptionalData = None,
    fits: Fits = True,
) -> None:
    """Tell whether a model compiles, vectorises and fits DATA."""
    from kacflow.cli import checking, jobs

    job = jobs.open_job(setup, data, outputs)
    job.publish(checking.check_report, filtering, fits)


app.command()(quantile)
app.command()(fractal)
app.command()(tsp)


@app.command()
def models(
    name: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A built-in name, or file.py:Class.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the built-in models, or describe one."""
    from kacflow.cli import catalogue, reports

    reports.publish(catalogue.catalogue_report(name), Outputs(as_json=as_json))
