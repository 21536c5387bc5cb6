"""Filters and smoothers whose parameters come from a fit: a saved one, or one made on the spot."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kacflow as kac
from kacflow.arguments import check_count
from kacflow.cli.jobs import Job
from kacflow.cli.loading import parse_settings
from kacflow.cli.options import Running, Uncertain
from kacflow.cli.reports import NOT_CONVERGED, Report
from kacflow.engine.devices import uses_gpu
from kacflow.engine.driver import Settings, check_particles
from kacflow.errors import ConvergenceWarning
from kacflow.filtering.estimates import as_levels
from kacflow.filtering.kalman.filter import require_exact_filter
from kacflow.filtering.kalman.model import usual_filter
from kacflow.filtering.model import Model
from kacflow.filtering.problem import Timing
from kacflow.filtering.smoothing.smooth import check_least_memory
from kacflow.models import BUILT_IN


@dataclass(frozen=True)
class WithFit:
    """Stands in for `function`. Its result has the fit as its attribute `fit`."""

    function: Callable[..., Any]
    saved: Any
    fixed: dict[str, Any]
    plug_in: bool
    running: Running

    def __call__(
        self,
        model: Model,
        data: Any,
        *,
        seed: Any = None,
        n_threads: int | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        seed = self.running.seed if seed is None else seed
        running = {"seed": seed, "n_threads": n_threads or self.running.n_threads}
        running["progress"], fit = progress, self.saved
        if fit is None:
            _check_ahead(self.function, model, len(data.values), options)
            own = {name: options[name] for name in options.keys() & Timing.__annotations__}
            own |= {"backend": self.running.backend, "executor": options.get("executor")}
            if usual_filter(model) == "particle":
                own["device"] = options.get("device", "cpu")
            fit = kac.fit(type(model), data, fixed=self.fixed, **running, **own)
            if fit.was_interrupted:
                raise KeyboardInterrupt
        if "seed" in inspect.signature(self.function).parameters:
            options |= running
        result = fit.run(self.function, self.saved and data, self.plug_in, **options)
        vars(result)["fit"] = fit
        return result


def _check_ahead(
    function: Callable[..., Any], model: Model, n_rows: int, options: dict[str, Any]
) -> None:
    """A mistake in the filter's options must not wait for the fit."""
    selection = {name: options[name] for name in options.keys() & {"resampling", "ess_threshold"}}
    Settings(levels=as_levels(options.get("quantiles", ())), **selection)
    for name in options.keys() & {"n_particles", "n_members", "n_paths", "lag"}:
        if options[name] is not None:
            check_count(name, options[name])
    if options.get("n_particles") is not None:
        check_particles(options["n_particles"])
    if function is kac.smooth:
        check_least_memory(n_rows, options)
    if function is kac.kalman_filter or options.get("method") == "kalman":
        require_exact_filter(model)
    uses_gpu(options.get("device", "cpu"), options.get("backend", "compiled"))


def with_fit(
    job: Job, function: Callable[..., Any], uncertain: Uncertain, running: Running
) -> Callable[..., Any]:
    fixed, cls = parse_settings(job.setup.settings or []), type(job.model)
    if job.fit is None:
        if not (uncertain.fits and cls in BUILT_IN.values()):
            return function
        from kacflow.fitting.setup import Choices, free_names

        if not free_names(cls, Choices(fixed)):
            return function
    elif not job.fit.converged:
        message = f"{job.setup.params} holds a fit that has not converged."
        warnings.warn(message, ConvergenceWarning, stacklevel=1)
    return WithFit(function, job.fit, fixed, uncertain.plug_in, running)


def with_parameters(job: Job, report: Report, results: list[Any], plug_in: bool) -> Report:
    """Say what was fitted, and what became of its uncertainty."""
    fits = [result.fit for result in results if hasattr(result, "fit")]
    if not fits:
        return report
    if job.fit is None and len(fits) == 1:
        job.notes.insert(0, repr(fits[0]))
    if job.fit is None:
        names = ", ".join(fits[0].names) + " for each series" * (len(fits) > 1)
        job.notes.append(
            f"Fitted {names} first. --set or --params gives values; --no-fit keeps the defaults."
        )
    if not plug_in:
        job.notes.append(
            "The spreads include the parameters' uncertainty; --plug-in leaves it out."
        )
    is_sound = job.fit is not None or all(fit.converged for fit in fits)
    return report._replace(status=report.status or (0 if is_sound else NOT_CONVERGED))
