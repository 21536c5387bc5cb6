"""`kacflow check`."""

from typing import Any

from kacflow.cli.console import say
from kacflow.cli.estimating import choose_filter
from kacflow.cli.fitted import with_parameters
from kacflow.cli.inputs import listed, probe_alone
from kacflow.cli.jobs import Job
from kacflow.cli.options import Filtering, Uncertain
from kacflow.cli.reports import Report, fields_of, labelled
from kacflow.compiler.forms import Form
from kacflow.errors import AccuracyError, ExtinctionError, InputError
from kacflow.filtering.kalman.model import pin_diffuse_start
from kacflow.filtering.particle import prepare
from kacflow.filtering.program import Program, filtering_task


def check_report(job: Job, filtering: Filtering, fits: bool) -> Report:
    method = choose_filter(job, filtering)
    if job.rows is None:
        if job.outputs.table or job.outputs.plot:
            raise InputError("-o and --plot show the residuals, so they need DATA.")
        return _compilation(job, _compile_alone(job, filtering))
    series, timing = job.observations()
    program = prepare(pin_diffuse_start(job.model), series, timing, **_task(filtering))[1]
    report = _compilation(job, program)
    if program.shapes.observation is None and not (job.outputs.table or job.outputs.plot):
        job.notes.append("Residuals would need a method `observation`.")
        return report
    method = method.fitted(job, Uncertain(fits, plug_in=True), filtering.running)
    try:
        run = method.run(job.model, series, filtering.cluster, **timing)
    except (AccuracyError, ExtinctionError):
        say(report.summary)  # still true, and half of what was asked
        raise
    checks = run.checks()
    fields = report.fields | fields_of(checks) | {"names": report.fields["names"]}
    fields |= {
        name: getattr(run, name) for name in ("method", "log_likelihood", "log_likelihood_se")
    }
    fields |= {
        "index": run.index,
        "statistics": checks.statistics(),
        "costliest": checks.costliest(),
        "parameters": run.problem.model.parameters,
    }
    report = Report(
        "\n".join([report.summary, repr(run), repr(checks)]),
        fields,
        lambda: labelled(checks.columns(), run.index, run.index_name),
        checks.plot,
    )
    return with_parameters(job, report, [run], plug_in=True)


def _task(filtering: Filtering) -> dict[str, Any]:
    particles, backend = filtering.particles, filtering.running.backend
    return {
        "guided": particles.guided is not False,
        "jitter": particles.jitter or 0.0,
        "backend": backend,
    }


def _compile_alone(job: Job, filtering: Filtering) -> Program:
    """With no data, the options stand in for its shape."""
    model, setup, options = pin_diffuse_start(job.model), job.setup, _task(filtering)
    shapes, form = probe_alone(model, setup, setup.covariates or ())
    width = shapes.observation.size if shapes.observation else len(setup.columns or [None])
    task = filtering_task(model, options["guided"], options["jitter"])
    return Program(model, shapes, form, width, task, options["backend"], options["jitter"])


def _describe(form: Form, name: str) -> str:
    leaves = list(form.leaves())
    n_whole = sum(leaf.size for leaf in leaves if leaf.cls is not float)
    counts = {"float": form.size - n_whole, "integer": n_whole}
    kinds = " and ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n)
    return f"{kinds}: {listed(form.labels(name))}"


def _compilation(job: Job, program: Program) -> Report:
    shapes, compiled = program.shapes, program.kernel.escaped is None
    obstacles = program.kernel.obstacles
    observation = shapes.observation
    lines = [
        f"{type(job.model).__name__} {'compiles' if compiled else 'runs in plain Python'}.",
        f"  state: {_describe(shapes.state, 'x')}",
        "  observation: "
        + (_describe(observation, "y") if observation else "a density only, so no simulation"),
        f"  transition: {'a law, with a density' if shapes.has_density else 'a draw, no density'}",
        f"  vector code: {'no, which costs speed but not accuracy' if obstacles else 'yes'}",
        *(f"    stopped by {obstacle}" for obstacle in obstacles),
    ]
    fields = {
        "model": type(job.model).__name__,
        "parameters": job.model.parameters,
        "compiled": compiled,
        "names": shapes.state.labels("x"),
        "observation_names": observation.labels("y") if observation else None,
        "has_density": shapes.has_density,
        "vectorised": not obstacles,
        "obstacles": obstacles,
    }
    return Report("\n".join(lines), fields)
