"""Diffusion Monte Carlo: the ground state of -Laplacian / 2 + U, from walkers that U kills."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from kacflow.arguments import check_positive
from kacflow.engine.driver import Settings
from kacflow.engine.parameters import param
from kacflow.errors import AccuracyError, ExtinctionError, InputError
from kacflow.filtering.results import describe_estimate
from kacflow.laws import Normal
from kacflow.laws.streams import child_seed, seed_sequence
from kacflow.sampling.flows.model import FeynmanKac, as_start, check_function
from kacflow.sampling.flows.particles import FlowOptions, feynman_kac
from kacflow.sampling.flows.program import FlowProgram
from kacflow.sampling.flows.result import Flow
from kacflow.sampling.flows.runs import run_flow

_UNSETTLED = 5  # standard errors between the energies of the two halves of the measurement
_COARSER = 4  # a step so much longer at least doubles the bias, so the change bounds it


class Walkers(FeynmanKac):
    potential: Any = param()
    start: Any = param()
    dt: float = param(low=0)

    def initial(self) -> Any:
        return self.start

    def transition(self, x: Any) -> Normal:
        return Normal(x, math.sqrt(self.dt))

    def log_potential(self, x: Any) -> Any:
        return -self.dt * self.potential(x)


@dataclass(frozen=True, repr=False, eq=False)
class GroundState:
    """The lowest energy, and the walkers.

    Attributes
    ----------
    energy, energy_se : float
        The error bar includes the bias of the time step.
    time_step_error : float
        That part of it. If it is most of the bar, a smaller `dt` helps and more walkers do not.
    flow : Flow
        The law of its last particles is proportional to the ground state, not to its square.
    """

    energy: float
    energy_se: float
    dt: float
    flow: Flow
    time_step_error: float

    def __repr__(self) -> str:
        return (
            f"Ground state energy: {describe_estimate(self.energy, self.energy_se)} "
            f"({self.flow.n_particles:,} walkers, dt = {self.dt:g})"
        )


def ground_state(
    potential: Callable[[Any], Any],
    start: Any = 0.0,
    *,
    dt: float = 0.01,
    duration: float = 40.0,
    **options: Unpack[FlowOptions],
) -> GroundState:
    """The lowest energy of -Laplacian / 2 + U, as the rate at which the walkers' weight decays.

    The first third of the run lets the walkers settle, and the rest measures. The time step
    biases the energy by O(dt^2) for a smooth potential, and by O(sqrt(dt)) at a hard wall. A
    second run, with steps four times as long, measures that bias for the error bar.

    Parameters
    ----------
    potential : function of x
        U, bounded below. It may be infinite.
    start : number or sequence of numbers
        Where the walkers start. With a sequence, `x` is an array.
    dt, duration : float
        The step and the length of the run, in imaginary time. The duration must be many times
        the inverse of the gap to the next energy.
    **options
        Those of `feynman_kac`.

    Raises
    ------
    AccuracyError
        If the energy still drifts during the measurement.

    Examples
    --------
    >>> oscillator = kac.ground_state(lambda x: x * x / 2, seed=1)
    >>> abs(oscillator.energy - 0.5) < 4 * oscillator.energy_se
    True
    """
    check_function("potential", potential)
    third = round(check_positive("duration", duration) / check_positive("dt", dt) / 3)
    if third < 1:
        raise InputError(f"duration must be at least 3 steps of {dt:g}, not {duration:g}.")
    model = Walkers(potential=potential, start=np.asarray(as_start(start), float), dt=dt)
    flow = feynman_kac(model, 3 * third, **options)
    if flow.extinct_at is not None:
        raise ExtinctionError(
            f"The potential was infinite for every walker at step {flow.extinct_at:,}. "
            "Check the start, or take a smaller dt."
        )
    early, late = -np.diff(flow.log_normalizers[third::third]) / (third * dt)
    # The normaliser's error includes what arose while the walkers settled, so it errs high.
    error, drift = flow.log_normalizer_se / (2 * third * dt), abs(early - late) / 2
    if drift > _UNSETTLED * error + 1e-12 * abs(late):
        raise AccuracyError(
            f"The energy has not settled: it went from {early:.5g} to {late:.5g} during the "
            "measurement. Use a longer duration, or start nearer to the potential's minimum."
        )
    energy, error = float(early + late) / 2, float(max(error, drift))
    coarse = Walkers(potential=potential, start=model.start, dt=_COARSER * dt)
    other, other_error = _energy(coarse, -(-third // _COARSER), flow.n_particles, options)
    # What noise alone would put between the two is no sign of bias.
    noise = error**2 + other_error**2
    bias = math.sqrt(max((other - energy) ** 2 - (noise if noise < math.inf else 0), 0))
    return GroundState(energy, math.hypot(error, bias), dt, flow, bias)


def _energy(
    model: Walkers, third: int, n_particles: int, options: FlowOptions
) -> tuple[float, float]:
    """From a bare run, with its error. Both are infinite if the walkers die out."""
    program = FlowProgram(model, 3 * third, options.get("backend", "compiled"))
    settings = Settings(n_threads=options.get("n_threads"))
    seed = child_seed(seed_sequence(options.get("seed")), 2)
    run = run_flow(program, settings, n_particles, seed, options.get("progress"), "Longer steps")
    (settled, last), time = run.log_normalizers()[[third, -1]], 2 * third * model.dt
    return float(settled - last) / time if last > -math.inf else math.inf, run.trial().error / time
