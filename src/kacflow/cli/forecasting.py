"""`kacflow forecast`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from kacflow.cli import inputs
from kacflow.cli.estimating import choose_filter
from kacflow.cli.fitted import with_parameters
from kacflow.cli.jobs import Job
from kacflow.cli.options import Filtering, Horizon, Uncertain
from kacflow.cli.reports import Report, labelled, report_of
from kacflow.errors import InputError
from kacflow.filtering.continuing import check_horizon
from kacflow.filtering.series import format_label
from kacflow.io.text import aligned

_SHOWN_ROWS, _SHOWN_QUANTITIES = 12, 3


def forecast_report(
    job: Job,
    filtering: Filtering,
    uncertain: Uncertain,
    horizon: Horizon,
    quantiles: Sequence[float],
) -> Report:
    method = choose_filter(job, filtering).fitted(job, uncertain, filtering.running)
    h, future = horizon.h, horizon.future
    series, timing = job.observations()
    ahead: dict[str, Any] = {"quantiles": quantiles} if quantiles else {}
    if future is None:
        if job.setup.covariates and not job.setup.covariate_file:
            raise InputError("A forecast needs the covariates' future values: give --future FILE.")
        ahead["h"] = check_horizon(10 if h is None else h)
    elif h is not None:
        raise InputError("Give --steps or --future, which sets the rows, but not both.")
    else:
        ahead |= _future_rows(job, future)
    run = method.run(job.model, series, filtering.cluster, quantiles=quantiles, **timing)
    forecast = run.forecast(**ahead)
    lines = [repr(run), "Forecast", *_first_rows(forecast)]
    if hasattr(run, "fit"):
        vars(forecast)["fit"] = run.fit
    report = report_of(forecast)._replace(summary="\n".join(lines))
    return with_parameters(job, report, [run], uncertain.plug_in)


def _future_rows(job: Job, path: str) -> dict[str, Any]:
    setup = job.setup
    rows = inputs.read_rows(path, dataclasses.replace(setup, columns=None))
    job.notes.extend(note for note in rows.notes if note not in job.notes)
    when: dict[str, Any] = {"times": rows.stamps} if setup.time else {"h": rows.table.n_rows}
    if setup.covariates and not setup.covariate_file:
        when["covariates"] = rows.series(
            inputs.distinct(rows.table, setup.covariates, "--covariate")
        )
    return when


def _first_rows(forecast: Any) -> list[str]:
    """Of the observations, if the model can draw them."""
    group, n_rows = forecast.observation or forecast, len(forecast.mean)
    rows = range(n_rows) if n_rows <= _SHOWN_ROWS else [*range(_SHOWN_ROWS - 2), None, n_rows - 1]
    ((name, labels),) = labelled({}, forecast.index, forecast.index_name).items()
    columns = [[name, *("..." if i is None else format_label(labels[i]) for i in rows)]]
    for name in group.names[:_SHOWN_QUANTITIES]:
        one = group[name]
        # With heavy tails, the mean of a forecast may not exist.
        centre = "median" if 0.5 in one.quantiles else "mean"
        middle, (low, high, band) = one.quantiles.get(0.5, one.mean), one.band()
        columns.append(
            [f"{name} ({centre})", *("" if i is None else f"{middle[i]:.5g}" for i in rows)]
        )
        columns.append(
            [band, *("" if i is None else f"{low[i]:.5g} to {high[i]:.5g}" for i in rows)]
        )
    return aligned(list(zip(*columns, strict=True)))
