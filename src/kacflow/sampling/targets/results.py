"""What the samplers return."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.arguments import check_choice
from kacflow.compiler.forms import Form
from kacflow.errors import InputError
from kacflow.filtering.shapes import as_whole
from kacflow.io.text import first_few
from kacflow.sampling.targets import diagnostics
from kacflow.sampling.targets.smc import Stage
from kacflow.sampling.targets.target import Target

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def to_arviz(draws: dict[str, np.ndarray]) -> Any:
    """From arrays by chain and step."""
    try:
        import arviz
    except ImportError as error:
        raise InputError('to_arviz needs ArviZ: pip install "kacflow[arviz]".') from error
    # ArviZ 1 takes the groups as one argument, but needs a newer Python than we do.
    is_old = arviz.__version__.startswith("0.")
    return arviz.from_dict(posterior=draws) if is_old else arviz.from_dict({"posterior": draws})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior:
    """Equally weighted draws from a target, and summaries of each coordinate.

    A summary has the shape of a point. A tuple counts as a flat vector, whose entries `names`
    lists, and ``posterior["name"]`` gives the draws of one of its fields.
    """

    target: Target
    point: Form
    by_chain: np.ndarray  # floats, by chain, step and coordinate

    @property
    def names(self) -> list[str]:
        return self.point.labels("theta")

    def _shaped(self, values: np.ndarray) -> Any:
        shape = self.point.shape if self.point.is_numeric else (self.point.size,)
        return values.reshape(values.shape[:-1] + shape)[()]

    @property
    def _flat_draws(self) -> np.ndarray:
        return self.by_chain

    @functools.cached_property
    def draws(self) -> np.ndarray:
        """By particle, or by chain and step. Integers, when the whole point is."""
        return self._shaped(as_whole(self._flat_draws, self.point))  # type: ignore[no-any-return]

    def _fields(self, values: np.ndarray) -> dict[str, np.ndarray]:
        names, forms = self.point.names or ("theta",), self.point.parts
        fields, start = {}, 0
        for name, form in zip(names, forms if self.point.names else [self.point], strict=True):
            shape = form.shape if form.is_numeric else (form.size,)
            part = values[..., start : start + form.size].reshape(values.shape[:-1] + shape)
            fields[name] = as_whole(part, form)
            start += form.size
        return fields

    def __getitem__(self, name: str) -> np.ndarray:
        fields = self._fields(self._flat_draws)
        if name not in fields:
            raise InputError(f"There is no field {name!r}. The draws have: {', '.join(fields)}.")
        return fields[name]

    @functools.cached_property
    def mean(self) -> Any:
        """Of the draws."""
        return self._shaped(self.by_chain.mean(axis=(0, 1)))

    @functools.cached_property
    def sd(self) -> Any:
        """The standard deviation of the draws."""
        return self._shaped(np.sqrt(diagnostics.variances_of(self.by_chain)))

    @property
    def mean_se(self) -> Any:
        """The Monte Carlo standard error of `mean`."""
        raise NotImplementedError

    @property
    def ess(self) -> Any:
        """How many independent draws would give `mean` as precisely."""
        raise NotImplementedError

    def quantile(self, levels: Any) -> Any:
        """Of the draws, at one level or several."""
        return self._shaped(np.quantile(self.by_chain, levels, axis=(0, 1)))

    def _summaries(self) -> dict[str, Any]:
        return {"mean": self.mean, "mean_se": self.mean_se, "sd": self.sd, "ess": self.ess}

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each coordinate, with its summaries and central 95% interval."""
        import pandas as pd

        low, high = self.quantile([0.025, 0.975])
        columns = self._summaries() | {"q0.025": low, "q0.975": high}
        return pd.DataFrame({k: np.ravel(v) for k, v in columns.items()}, index=self.names)

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `posterior` group, with a variable for each field.

        ArviZ takes SMC's particles for one chain, and so overstates their `ess`.
        """
        return to_arviz(self._fields(self.by_chain))

    def _chosen(self, names: Sequence[str] | None) -> tuple[list[str], list[int]]:
        own = self.names
        for name in (chosen := own if names is None else list(names)):
            check_choice("Each name", name, own)
        return chosen, [own.index(name) for name in chosen]

    def plot(self, names: Sequence[str] | None = None) -> "Figure":
        """The draws of each coordinate and each pair; the first eight, unless `names` chooses."""
        from kacflow.plots.fits import plot_pairs

        names, columns = self._chosen(names)
        draws = self.by_chain.reshape(-1, self.point.size)[:, columns]
        return plot_pairs(names, draws, draws.mean(axis=0))

    def _heading(self) -> list[str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = zip(self.names, *map(np.ravel, (self.mean, self.mean_se, self.sd)), strict=True)
        lines = [f"{name}: mean {m:.5g} ± {se:.2g}, sd {sd:.3g}" for name, m, se, sd in rows]
        return "\n  ".join(self._heading() + first_few(lines))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SMCResult(Posterior):
    """A posterior by sequential Monte Carlo.

    Attributes
    ----------
    log_evidence, log_evidence_se : float
        The log of the likelihood's mean under the prior. The error bar is infinite when the
        weights collapsed.
    stages : list of Stage
        The rungs of the ladder, with the log-evidence up to each.
    """

    log_evidence: float
    log_evidence_se: float
    stages: list[Stage]
    errors: np.ndarray

    @property
    def n_particles(self) -> int:
        """The number of draws."""
        return int(self.by_chain.shape[1])

    @property
    def temperatures(self) -> np.ndarray:
        """Of each of `stages`."""
        return np.array([stage.temperature for stage in self.stages])

    @property
    def _flat_draws(self) -> np.ndarray:
        return self.by_chain[0]  # type: ignore[no-any-return]

    @property
    def mean_se(self) -> Any:
        return self._shaped(self.errors)

    @property
    def ess(self) -> Any:
        sd = np.ravel(self.sd)
        ratio = np.full(len(sd), math.sqrt(self.n_particles))
        return self._shaped(np.divide(sd, self.errors, out=ratio, where=self.errors > 0) ** 2)

    def _heading(self) -> list[str]:
        return [
            f"SMC sample of {self.target!r}",
            f"{self.n_particles:,} particles; {len(self.stages):,} temperatures",
            f"log-evidence: {self.log_evidence:.4f} ± {self.log_evidence_se:.2g}",
        ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MetropolisResult(Posterior):
    """A posterior by Metropolis-Hastings. `draws` is indexed by chain and then by step.

    `acceptance` is the share of moves that were accepted.
    """

    acceptance: float

    @functools.cached_property
    def r_hat(self) -> Any:
        """Near 1 when the chains agree."""
        return self._shaped(diagnostics.r_hat(self.by_chain))

    @functools.cached_property
    def ess(self) -> Any:
        return self._shaped(diagnostics.effective_size(self.by_chain))

    @property
    def mean_se(self) -> Any:
        return self.sd / np.sqrt(self.ess)

    def plot_trace(self, names: Sequence[str] | None = None) -> "Figure":
        """Each chain, beside the mean and the central 95% interval."""
        from kacflow.plots.fits import plot_traces

        names, columns = self._chosen(names)
        draws = self.by_chain[..., columns]
        interval = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
        return plot_traces(names, list(draws), draws.mean(axis=(0, 1)), interval, "step", 1)

    def _summaries(self) -> dict[str, Any]:
        return super()._summaries() | {"r_hat": self.r_hat}

    def _heading(self) -> list[str]:
        n_chains, n_steps, _ = self.by_chain.shape
        return [
            f"Metropolis sample of {self.target!r}",
            f"{n_chains:,} chains of {n_steps:,} draws; {self.acceptance:.0%} of moves accepted",
            f"least ESS {np.min(self.ess):,.0f}; largest R-hat {np.max(self.r_hat):.3f}",
        ]
