"""`kacflow filter` and `smooth`, and the choice of a method."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import kacflow as kac
from kacflow.cli import grouping, inputs
from kacflow.cli.cluster import connected
from kacflow.cli.fitted import with_fit, with_parameters
from kacflow.cli.flags import flag_of, given
from kacflow.cli.jobs import Job
from kacflow.cli.options import Cluster, Filtering, Running, Smoothing, Uncertain
from kacflow.cli.reports import Report, report_of
from kacflow.errors import InputError
from kacflow.filtering.kalman.model import has_exact_filter, usual_filter


class Method(NamedTuple):
    """A function of a model and a series, and its options."""

    function: Callable[..., Any]
    options: dict[str, Any]

    def run(self, model: Any, series: Any, cluster: Cluster, **more: Any) -> Any:
        """On one series. The exact filter has no use for a cluster."""
        plain = getattr(self.function, "function", self.function)
        if cluster.scheduler is None or plain is kac.kalman_filter:
            return self.function(model, series, **self.options, **more)
        if plain is kac.smooth:
            raise InputError("A smoother runs on one machine, so --scheduler needs --by.")
        with connected(cluster) as executor:
            return self.function(model, series, executor=executor, **self.options, **more)

    def fitted(self, job: Job, uncertain: Uncertain, running: Running) -> "Method":
        return self._replace(function=with_fit(job, self.function, uncertain, running))


def choose_filter(job: Job, filtering: Filtering) -> Method:
    particles, ensemble, running = filtering.particles, filtering.ensemble, filtering.running
    automatic = filtering.method == "auto"
    name = usual_filter(job.model) if automatic else filtering.method
    if name != "ensemble":
        _refuse(given(ensemble), "ensemble")
    options = given(particles)
    if filtering.n_islands is not None:
        options["n_islands"] = filtering.n_islands
    if name == "particle":
        return Method(kac.particle_filter, options | given(running) | {"device": filtering.device})
    if filtering.device != "cpu":
        _refuse({"device": filtering.device}, "particle")
    if name == "kalman":
        is_many = job.rows is not None and job.rows.by is not None
        _pass_over(job, options if is_many else options | given(filtering.cluster), automatic)
        return Method(kac.kalman_filter, {})
    own = given(ensemble, running) | {"n_members": options.pop("n_particles", None)}
    _refuse(options, "particle")
    return Method(kac.ensemble_filter, own)


def _refuse(options: dict[str, Any], method: str) -> None:
    if options:
        raise InputError(f"{flag_of(next(iter(options)))} needs --method {method}.")


def _pass_over(job: Job, options: dict[str, Any], automatic: bool) -> None:
    """Options for particles, when the answer is exact."""
    if not automatic:
        _refuse(options, "particle")
    elif options:
        job.notes.append(
            "The model is linear and Gaussian, so the answer is exact. "
            f"{', '.join(map(flag_of, options))} would need --method particle."
        )


def filter_report(
    job: Job, filtering: Filtering, uncertain: Uncertain, quantiles: Sequence[float]
) -> Report:
    method = choose_filter(job, filtering).fitted(job, uncertain, filtering.running)
    return _report(job, method, quantiles, filtering.cluster, uncertain.plug_in)


def smooth_report(
    job: Job, smoothing: Smoothing, uncertain: Uncertain, quantiles: Sequence[float]
) -> Report:
    method = _choose_smoother(job, smoothing).fitted(job, uncertain, smoothing.running)
    return _report(job, method, quantiles, smoothing.cluster, uncertain.plug_in)


def _report(
    job: Job, method: Method, quantiles: Sequence[float], cluster: Cluster, plug_in: bool
) -> Report:
    series, timing = job.observations()
    options: dict[str, Any] = {"quantiles": quantiles, **timing}
    if job.rows is None or job.rows.by is None:
        with _suggesting_by():
            result = method.run(job.model, series, cluster, **options)
        return with_parameters(job, report_of(result), [result], plug_in)
    keys = inputs.series_keys(job.rows.table, job.rows.by)
    grouping.warn_of_twins(keys)
    with connected(cluster) as executor:
        options |= method.options | {"executor": executor, "keep_going": True}
        results = kac.by_series(method.function, job.model, series, keys, **options)
    results.by = job.rows.by
    report = grouping.many_report(results)
    return with_parameters(job, report, list(results.values()), plug_in)


@contextlib.contextmanager
def _suggesting_by() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(error).startswith("The times go backwards"):
            error.args = (f"{error} If the file holds many series, give --by.",)
        raise


def _choose_smoother(job: Job, smoothing: Smoothing) -> Method:
    name, lag, running = smoothing.method, smoothing.lag, smoothing.running
    options = given(smoothing.particles)
    if smoothing.n_paths is not None:
        options["n_paths"] = smoothing.n_paths
    if name == "kalman" or (name == "auto" and lag is None and has_exact_filter(job.model)):
        _pass_over(job, options, name == "auto")
        return Method(kac.smooth, {"method": "kalman", "lag": lag})
    if name == "particle":
        name = "backward" if lag is None and has_exact_filter(job.model) else "auto"
    return Method(kac.smooth, options | given(running) | {"method": name, "lag": lag})
