"""The temperature at each step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np

from kacflow.arguments import check_count, check_positive
from kacflow.errors import InputError

MOST_STEPS = 2**53
_QUENCH = 0.99  # of a calibrated run, after which it only descends


class Schedule:
    """Gives temperatures from the steps' numbers, or from the share of the run before each."""

    counts_steps: ClassVar[bool] = False
    most_values: ClassVar[int] = 2**17  # if it goes by share; a longer run holds each for a while

    @property
    def n_steps(self) -> int | None:
        """The length of run that it implies."""
        return None

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Geometric(Schedule):
    """From `hot` to `cold`, by the same factor at each step."""

    hot: float
    cold: float
    most_values: ClassVar[int] = 2**12

    def __post_init__(self) -> None:
        if check_positive("hot", self.hot) < check_positive("cold", self.cold):
            raise InputError(f"hot must be at least cold, not {self.hot} against {self.cold}.")

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return self.hot * np.exp((math.log(self.cold) - math.log(self.hot)) * shares)  # type: ignore[no-any-return]


class Calibrated(Geometric):
    """What a pilot run chose. It ends at temperature 0."""

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.where(shares < _QUENCH, super().temperatures(steps, shares / _QUENCH), 0.0)


@dataclass(frozen=True)
class Logarithmic(Schedule):
    """Step n, from 0, has the temperature `scale` / log(n + e).

    On a finite space, a large enough `scale` ends at a global minimum with a probability that
    tends to 1.
    """

    scale: float
    counts_steps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive("scale", self.scale)

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return self.scale / np.log(steps + math.e)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Plateaus(Schedule):
    """The temperature 1 / k until step floor(exp(k * growth)), for k from 1 to `n_plateaus`."""

    growth: float = 0.6
    n_plateaus: int = 17
    counts_steps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        count = check_count("n_plateaus", self.n_plateaus, most=10**6)
        if check_positive("growth", self.growth) * count > math.log(MOST_STEPS):
            raise InputError(f"These plateaus would take more than {MOST_STEPS:.0e} steps.")

    @property
    def ends(self) -> np.ndarray:
        """The number of steps taken when each plateau ends."""
        return np.exp(self.growth * np.arange(1, self.n_plateaus + 1)).astype(np.int64)  # type: ignore[no-any-return]

    @property
    def n_steps(self) -> int:
        return int(self.ends[-1])

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.searchsorted(self.ends[:-1], steps, "right"))


@dataclass(frozen=True, eq=False)
class Listed(Schedule):
    """Each temperature for an equal share of the run."""

    values: np.ndarray

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        # The share k / n must pick entry k, however it was rounded.
        places = (shares * len(self.values) * (1 + 1e-15)).astype(int)
        return self.values[np.minimum(places, len(self.values) - 1)]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Formula(Schedule):
    function: Callable[[float], float]

    def temperatures(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return _checked([self.function(share) for share in shares.tolist()])


ScheduleLike: TypeAlias = Schedule | float | Sequence[float] | Callable[[float], float] | None


def as_schedule(schedule: Any) -> Schedule | None:
    if schedule is None or isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, type):
        raise InputError(f"Pass a schedule and not its class: {schedule.__name__}(...).")
    if callable(schedule):
        return Formula(schedule)
    return Listed(_checked([schedule] if isinstance(schedule, Real) else schedule))


def _checked(values: Any) -> np.ndarray:
    try:
        temperatures = np.array(values, float)
    except (TypeError, ValueError):
        temperatures = np.zeros(0)
    if temperatures.ndim != 1 or not temperatures.size:
        raise InputError(
            "schedule must be a temperature, a sequence of them, a function that gives one, or "
            "kac.Geometric, kac.Logarithmic or kac.Plateaus."
        )
    if not (temperatures >= 0).all():
        wrong = temperatures[~(temperatures >= 0)][0]
        raise InputError(f"schedule must give temperatures of at least 0, not {wrong}.")
    return temperatures
