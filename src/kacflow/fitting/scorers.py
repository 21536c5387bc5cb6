"""The three filters, stripped to each row's share of the log-likelihood. One thread each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kacflow.compiler.blame import describe_exception
from kacflow.compiler.forms import parameter_slots
from kacflow.engine.driver import Engine, Settings
from kacflow.engine.population import FAULTY, FINISHED, Trace
from kacflow.errors import ExtinctionError, KacflowError, ModelError, muted
from kacflow.filtering.ensemble.filter import Rerun
from kacflow.filtering.kalman.filter import require_exact_filter
from kacflow.filtering.kalman.passes import log_likelihood_terms
from kacflow.filtering.kalman.system import System
from kacflow.filtering.kalman.variants import Variants, most_variants
from kacflow.filtering.model import Model
from kacflow.filtering.particle import prepare
from kacflow.filtering.program import Program
from kacflow.fitting.setup import Setup
from kacflow.laws.streams import seeded_words

_N_PASSES = 20  # at the very least, of an exact filter in a fit


class Scorer:
    """A model that fails scores -inf, and is counted.

    Attributes
    ----------
    fault : (Model, KacflowError) or None
        The first failure since this was cleared.
    """

    most_models = 1  # that are worth scoring in one call

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.n_faults = 0
        self.fault: tuple[Model, KacflowError] | None = None

    def score(
        self, models: Sequence[Model], seeds: Any, n_rows: int, size: int, n_threads: int
    ) -> np.ndarray:
        """By model and row, for the first `n_rows`."""
        terms = np.full((len(models), n_rows), -math.inf)
        for model, seed, own in zip(models, seeds, terms, strict=True):
            try:
                check_combination(model)
                self._fill(own, model, int(seed), size, n_threads)
            except ExtinctionError:
                pass
            except KacflowError as error:
                self.n_faults += 1
                self.fault = self.fault or (model, error)
        return terms

    def _fill(self, terms: np.ndarray, model: Model, seed: int, size: int, n_threads: int) -> None:
        raise NotImplementedError


def check_combination(model: Model) -> None:
    """A model that refuses its parameters is impossible, and not at fault."""
    try:
        model.__post_init__()
    except (ValueError, AssertionError, ArithmeticError) as error:
        raise ExtinctionError(str(error)) from error


def slots_of(model: Model) -> np.ndarray:
    try:
        return parameter_slots(model)
    except (ValueError, ArithmeticError) as error:  # from a cached property
        raise ModelError(f"{type(model).__name__} failed: {describe_exception(error)}") from error


class Exact(Scorer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        require_exact_filter(setup.problem.model)
        system = System(setup.problem, _N_PASSES)
        self.most_models = max(most_variants(system), 1)
        self._variants = Variants(system) if self.most_models > 1 else None

    def score(
        self, models: Sequence[Model], seeds: Any, n_rows: int, size: int, n_threads: int
    ) -> np.ndarray:
        if self._variants is not None:
            try:
                for model in models:
                    check_combination(model)
                return np.fmax(self._variants.terms(models)[:, :n_rows], -math.inf)  # type: ignore[no-any-return]
            except KacflowError:
                pass  # to find which of them fail
        return super().score(models, seeds, n_rows, size, n_threads)

    def _fill(self, terms: np.ndarray, model: Model, seed: int, size: int, n_threads: int) -> None:
        system = System(self.setup.problem._replace(model=model), _N_PASSES)
        np.fmax(log_likelihood_terms(system)[: len(terms)], -math.inf, out=terms)


class Particles(Scorer):
    """One engine serves every run of a size, and keeps no moments."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.problem, self.program = prepare(
            setup.problem.model,
            setup.data,
            setup.timing,
            backend=setup.backend,
            device=setup.device,
        )
        self._loaded: tuple[tuple[int, int], Engine, Trace] | None = None

    def _engine(self, size: int, n_threads: int) -> tuple[Engine, Trace]:
        if self._loaded is None or self._loaded[0] != (size, n_threads):
            self._loaded = None  # frees its memory first
            engine = bare_engine(self.program, size, n_threads)
            trace = self.program.load(engine, self.problem.schedule, self.problem.series.values)
            engine.mark()
            self._loaded = (size, n_threads), engine, trace
        return self._loaded[1:]

    def _fill(self, terms: np.ndarray, model: Model, seed: int, size: int, n_threads: int) -> None:
        (engine, trace), program = self._engine(size, n_threads), self.program
        program.model, program.inputs.parameters = model, slots_of(model)
        per_row = program.task.steps_per_row
        rewind(engine, seed)
        engine.population.n_rows = len(terms) * per_row
        status = engine.run()
        reached = len(terms) if status == FINISHED else program.row_of(engine)
        terms[:reached] = trace.log_increment[: reached * per_row].reshape(-1, per_row).sum(axis=1)
        if status == FAULTY:  # explaining a fault takes long, so only the first is explained
            place = self.problem.series.describe_row(reached)
            raise program.fault(engine, place) if self.fault is None else ModelError(place)


def bare_engine(program: Program, size: int, n_threads: int) -> Engine:
    settings = Settings(n_threads=n_threads)
    return Engine(program.kernel, size, program.layout.n_columns, 0, settings, 0)


def rewind(engine: Engine, seed: int) -> None:
    """Back to where the engine was marked, with other random numbers."""
    engine.roll_back()
    population = engine.population
    words = seeded_words(seed, len(population.streams) + 1)
    population.streams[:], population.selection_key = words[:-1], words[-1]


class Ensemble(Scorer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._filter = Rerun(setup.problem.model, setup.data, setup.timing, setup.backend)

    def _fill(self, terms: np.ndarray, model: Model, seed: int, size: int, n_threads: int) -> None:
        with muted():
            found = self._filter.terms(model, slots_of(model), size or None, seed, n_threads)
        np.fmax(found[: len(terms)], -math.inf, out=terms)


SCORERS: dict[str, type[Scorer]] = {"kalman": Exact, "particle": Particles, "ensemble": Ensemble}
