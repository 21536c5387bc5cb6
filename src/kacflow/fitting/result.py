"""What `fit` returns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kacflow.arguments import is_number
from kacflow.compiler.forms import Form
from kacflow.errors import InputError
from kacflow.filtering.checkpoint import Path
from kacflow.filtering.ensemble.filter import ensemble_filter
from kacflow.filtering.forecasting import DEFAULT_LEVELS, Forecast
from kacflow.filtering.kalman.filter import kalman_filter
from kacflow.filtering.kalman.model import usual_filter
from kacflow.filtering.model import Model
from kacflow.filtering.particle import particle_filter
from kacflow.filtering.results import FilterResult
from kacflow.filtering.smoothing.result import SmoothResult
from kacflow.filtering.smoothing.smooth import smooth
from kacflow.fitting import storing, summaries
from kacflow.fitting.likelihood import Likelihood
from kacflow.fitting.maximum import CONFIDENCE, profiler_of
from kacflow.fitting.mixing import N_DRAWS, averaged
from kacflow.fitting.origin import Origin
from kacflow.fitting.outcome import Outcome
from kacflow.fitting.profiles import Profile
from kacflow.fitting.setup import Setup
from kacflow.fitting.unknowns import by_name
from kacflow.fitting.watch import Watch
from kacflow.laws.streams import Seed, seed_sequence
from kacflow.sampling.targets.results import to_arviz

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FILTERS: dict[str, Callable[..., Any]] = {
    "kalman": kalman_filter,
    "particle": particle_filter,
    "ensemble": ensemble_filter,
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit:
    """Estimated parameters. Whatever is given for each of them is a dict by name.

    Attributes
    ----------
    model : Model
        At the estimate: the maximum of the likelihood, or the mean of the posterior.
    method, likelihood : str
    converged : bool
    notes : list of str
        Why it has not converged, and whatever else a reader should know.
    log_likelihood, log_likelihood_se : float
        At the estimate, from a run that played no part in finding it. NaN after Ctrl-C.
    log_evidence, log_evidence_se : float
        From "smc2"; otherwise NaN.
    se : dict
        Standard errors, Monte Carlo error included; or the posterior's standard deviations.
    low, high : dict
        The ends of 95% intervals.
    monte_carlo_se : dict
        By how much the estimate would change with another seed.
    ess, r_hat : dict or None
    draws : dict
        By chain and step. For an estimate, they follow a skewed normal law with its intervals.
    """

    model: Model
    method: str
    likelihood: str
    log_likelihood: float
    log_likelihood_se: float
    notes: list[str]
    form: Form  # of the free parameters
    outcome: Outcome
    setup: Setup | None = None  # lost by saving
    stored_origin: Origin | None = None
    was_interrupted: bool = False
    held: tuple[str, ...] = ()  # fitted parameters that were given other values on loading

    @functools.cached_property
    def origin(self) -> Origin:
        return self.stored_origin or Origin.of(self._with_data())

    @property
    def converged(self) -> bool:
        return not self.outcome.obstacle

    @property
    def can_go_on(self) -> bool:
        """Whether it was cut short, so that `resume` has something to do."""
        return self.outcome.was_cut_short and self.method != "online"

    @property
    def is_bayesian(self) -> bool:
        """Whether `draws` come from a posterior."""
        return self.method not in ("ml", "online")

    @property
    def parameters(self) -> dict[str, Any]:
        """All of the model's, the fixed ones too."""
        return self.model.parameters

    @property
    def names(self) -> list[str]:
        """Of the free numbers."""
        return self.form.labels("")

    def _named(self, values: np.ndarray | None) -> Any:
        return None if values is None else by_name(self.form, values)

    estimate = property(lambda self: self._named(self.outcome.estimate))
    se = property(lambda self: self._named(self.outcome.se))
    monte_carlo_se = property(lambda self: self._named(self.outcome.monte_carlo_se))
    ess = property(lambda self: self._named(self.outcome.ess))
    r_hat = property(lambda self: self._named(self.outcome.r_hat))
    low = property(lambda self: self._named(self._interval[0]))
    high = property(lambda self: self._named(self._interval[1]))
    draws = property(lambda self: self._named(self.by_chain))
    acceptance = property(lambda self: self.outcome.acceptance)
    n_particles = property(lambda self: self.outcome.n_particles or None)
    log_evidence = property(lambda self: self.outcome.log_evidence)
    log_evidence_se = property(lambda self: self.outcome.log_evidence_se)

    @functools.cached_property
    def _interval(self) -> np.ndarray:
        """`low` and `high` as two rows. Exact profiles are made when they are first needed."""
        interval = np.array(self.outcome.interval)
        for j in np.flatnonzero(np.isnan(interval[0])):
            profile = self.profile(self.names[j])
            interval[:, j] = profile.low, profile.high
        return interval

    @functools.cached_property
    def by_chain(self) -> np.ndarray:
        """`draws` as one array, whose last axis follows `names`."""
        if self.outcome.draws is not None:
            return self.outcome.draws
        ends = summaries.ranges(self.model, self.form)
        return summaries.draws_around(self.outcome, self._interval, ends)[None]

    def _with_data(self) -> Setup:
        if self.setup is None:
            raise InputError("A fit that was loaded has no data. Give it the data.")
        return self.setup

    def profile(
        self,
        name: str,
        confidence: float = CONFIDENCE,
        *,
        seed: Seed = None,
        n_threads: int | None = None,
    ) -> Profile:
        """The profile likelihood of one of `names`, and its interval, which allows for noise."""
        if self.method != "ml" or not self.outcome.state:
            raise InputError("A profile needs the peak that the method ml finds.")
        if name not in self.names:
            raise InputError(f"{name!r} was not fitted. These were: {', '.join(self.names)}.")
        if not (is_number(confidence) and 0.5 <= confidence < 1):
            raise InputError(f"confidence must be at least 0.5 and below 1, not {confidence!r}.")
        likelihood = Likelihood(self._with_data(), Watch(), n_threads=n_threads)
        rng = np.random.default_rng(seed_sequence(seed))
        with np.errstate(all="ignore"):
            profiler = profiler_of(likelihood, self.outcome.state, rng)
            return profiler.profile(self.names.index(name), confidence)

    def run(
        self, function: Callable[..., Any], data: Any = None, plug_in: bool = False, **options: Any
    ) -> Any:
        """As `filter`, with any filter or smoother.

        :meta private:
        """
        if data is None:
            setup = self._with_data()
            data, options = setup.data, dict(setup.timing) | options
        else:
            options = self.origin.with_clock(self.model, data, options)
        draws = self.by_chain.reshape(-1, self.form.size)
        if plug_in or len(draws) < 2 or set(self.form.names) <= set(self.held):
            return function(self.model, data, **options)
        if self.outcome.draws is not None:
            draws = summaries.representatives(draws, N_DRAWS)
        held = {name: getattr(self.model, name) for name in self.held}
        changes = [self._named(draw) | held for draw in draws[:N_DRAWS]]
        models = [functools.partial(self.model.replace, **change) for change in changes]
        return averaged(function, self.model, models, not self.is_bayesian, data, options)

    def filter(self, data: Any = None, *, plug_in: bool = False, **options: Any) -> FilterResult:
        """The filter that suits the model, widened by the parameters' uncertainty.

        With no `data` it takes the fit's own, and its times. `plug_in` treats the estimate as
        certain. The log-likelihood is that at the estimate either way. Forecasts are widened too.
        """
        function = FILTERS[usual_filter(self.model)]
        if function is kalman_filter:
            options = {k: v for k, v in options.items() if k not in ("seed", "n_threads")}
        return self.run(function, data, plug_in, **options)  # type: ignore[no-any-return]

    def smooth(self, data: Any = None, *, plug_in: bool = False, **options: Any) -> SmoothResult:
        """`kac.smooth`, in the same way."""
        return self.run(smooth, data, plug_in, **options)  # type: ignore[no-any-return]

    def forecast(
        self,
        h: int | None = None,
        *,
        times: Any = None,
        covariates: Any = None,
        quantiles: Sequence[float] = DEFAULT_LEVELS,
        **options: Any,
    ) -> Forecast:
        """From the end of the fit's data: `filter(**options).forecast(...)`."""
        run = self.filter(**options)
        return run.forecast(h, times=times, covariates=covariates, quantiles=quantiles)

    def columns(self) -> dict[str, np.ndarray]:
        """The summary table, with a value for each of `names`."""
        outcome, (low, high) = self.outcome, self._interval
        table = {"estimate": outcome.estimate, "se": outcome.se, "low": low, "high": high}
        more = {
            "monte_carlo_se": outcome.monte_carlo_se,
            "ess": outcome.ess,
            "r_hat": outcome.r_hat,
        }
        return table | {name: column for name, column in more.items() if column is not None}

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each of `names`."""
        import pandas as pd

        return pd.DataFrame(self.columns(), index=pd.Index(self.names, name="parameter"))

    def to_arviz(self) -> Any:
        """`draws` as ArviZ's `posterior` group."""
        return to_arviz(self.draws)

    def plot_trace(self) -> "Figure":
        """Each chain, or the way from each start, beside the estimate and its interval."""
        from kacflow.plots.fits import plot_traces

        unit = {"ml": "step of the search", "online": "row", "smc2": "draw"}.get(
            self.method, "step"
        )
        trace, estimate = self.outcome.trace, self.outcome.estimate
        stride = self.outcome.state.get("rows_a_step", 1)
        return plot_traces(self.names, trace, estimate, self._interval, unit, stride)

    def plot_pairs(self) -> "Figure":
        """The draws of each parameter, and of each pair."""
        from kacflow.plots.fits import plot_pairs

        draws = self.by_chain.reshape(-1, self.form.size)
        return plot_pairs(self.names, draws, self.outcome.estimate)

    plot = plot_pairs

    def save(self, path: Path) -> None:
        """Write JSON, whole or not at all. The manual's "The file of a fit" has the keys."""
        storing.write_fit(path, self)

    @classmethod
    def load(cls, path: Path, model: Model | type[Model], /, **values: Any) -> Self:
        """A saved fit of this model. An instance supplies any parameters that are not numbers.

        `values` replace some of the parameters, which then count as known.
        """
        return cls(**storing.read_fit(path, model, values))

    def __repr__(self) -> str:
        return "\n".join(summaries.describe(self))
