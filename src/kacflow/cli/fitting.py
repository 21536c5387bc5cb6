"""`kacflow fit`."""

import ast
import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kacflow as kac
from kacflow import laws
from kacflow.cli import jobs
from kacflow.cli.cluster import connected
from kacflow.cli.console import reworded
from kacflow.cli.flags import given
from kacflow.cli.jobs import Job
from kacflow.cli.loading import find_class, parse_settings
from kacflow.cli.options import Fitting, Outputs, Setup
from kacflow.cli.reports import INTERRUPTED, NOT_CONVERGED, Report, check_outputs, write_figure
from kacflow.errors import ConvergenceWarning, InputError
from kacflow.fitting.result import Fit
from kacflow.fitting.setup import Choices, first_model
from kacflow.fitting.storing import document_of
from kacflow.io import check_writable, refuse_overwrite

_LAWS = {name.lower(): cls for name, cls in vars(laws).items() if isinstance(cls, type)}


def parse_priors(texts: Sequence[str]) -> dict[str, laws.Law]:
    priors = {}
    for text in texts:
        name, _, law = (part.strip() for part in text.partition("="))
        try:
            call: Any = ast.parse(law.removeprefix("kac."), mode="eval").body
            keywords = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
            priors[name] = _LAWS[call.func.id.lower()](
                *map(ast.literal_eval, call.args), **keywords
            )
        except InputError:
            raise
        except (SyntaxError, AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"--prior takes NAME=LAW, such as 'sigma=LogNormal(0, 1)', not {text!r}."
            ) from None
    return priors


def fit_command(setup: Setup, data: str, fitting: Fitting, outputs: Outputs) -> None:
    save, resume = fitting.save, fitting.resume
    if save is None and Path(outputs.table or "").suffix.lower() == ".json":
        save, outputs = outputs.table, Outputs(None, outputs.plot, outputs.as_json)
    cls, files = find_class(setup.model)
    choices = Choices(
        parse_settings(setup.settings or []),
        fitting.free,
        parse_settings(fitting.start or [], "--start"),
        parse_priors(fitting.priors or []) or None,
    )
    with contextlib.redirect_stdout(sys.stderr):
        model = cls if setup.params is None else Fit.load(setup.params, cls).model
        first = first_model(model, choices)
    inputs = [data, setup.covariate_file, *files]
    check_outputs(Outputs(outputs.table, fitting.trace_plot), [*inputs, save, resume, outputs.plot])
    if save is not None:
        refuse_overwrite(save, [*inputs, outputs.plot])
        check_writable(save)
    job = jobs.open_job(setup, data, outputs, loaded=(first, [*files, save, resume]))
    job.publish(_fit_report, model, choices, fitting, save or (None if resume == "-" else resume))


def _fit_report(
    job: Job, model: Any, choices: Choices, fitting: Fitting, save: str | None
) -> Report:
    series, timing = job.observations()
    options: dict[str, Any] = {**given(fitting.effort, fitting.running), **timing}
    options |= choices._asdict() | {"device": fitting.device}
    with connected(fitting.cluster) as executor, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # it is told below
        fit = kac.fit(
            model, series, checkpoint=save, resume=fitting.resume, executor=executor, **options
        )
    if fit.likelihood == "kalman" and options.get("n_particles"):
        job.notes.append("The likelihood is exact. -n would need --likelihood particle.")
    if save is None and not fit.converged and fit.can_go_on and not job.outputs.as_json:
        save = _rescue(fit)
    if save is not None:
        job.notes.append(f"Saved the fit as {save}." + f" --resume {save} goes on." * fit.can_go_on)
    if fitting.trace_plot is not None:
        job.notes.append(write_figure(fitting.trace_plot, fit.plot_trace()))
    if not fit.converged:
        warnings.warn(fit.notes[0], ConvergenceWarning, stacklevel=1)
    status = INTERRUPTED if fit.was_interrupted else 0 if fit.converged else NOT_CONVERGED
    table = {"parameter": fit.names} | fit.columns()
    return Report(reworded(fit), document_of(fit), lambda: table, fit.plot, status)


def _rescue(fit: Fit) -> str | None:
    """Work that was cut short is kept, under a name that is not in use."""
    names = (f"unfinished-fit-{number}.json" for number in itertools.count(1))
    name = next(name for name in names if not os.path.lexists(name))
    try:
        fit.save(name)
    except (InputError, OSError) as error:
        warnings.warn(f"The fit so far could not be kept: {error}", stacklevel=1)
        return None
    return name
