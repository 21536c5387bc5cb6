"""A landscape made ready to walk on: its state's form, its code, and what to say when it fails."""

import math
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from kacflow.compiler.blame import describe_exception
from kacflow.compiler.forms import (
    Form,
    form_of,
    numbers_in,
    parameter_slots,
    widening,
)
from kacflow.compiler.memory import address_of
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.structure import call_by_name, pack, unpack
from kacflow.engine.kernels import check_backend
from kacflow.errors import InputError, KacflowError, ModelError
from kacflow.filtering.model import asks, defines, memo_of
from kacflow.filtering.program import show
from kacflow.filtering.shapes import copy_of, probed, retried, stored_form
from kacflow.laws.generator import Generator
from kacflow.laws.law import draw
from kacflow.laws.streams import STREAM_WORDS
from kacflow.optimize.annealing import kernel
from kacflow.optimize.annealing.kernel import N_TALLIES, Course, Named, Plan
from kacflow.optimize.annealing.landscape import Landscape, check_landscape

_SEARCH_SECONDS = 2.0  # for the move that shows a wrong energy change


class Program:
    """Threads may share one. `build` makes the function to compile from a plan."""

    def __init__(
        self,
        landscape: Landscape,
        backend: str,
        build: Callable[[Plan], Callable[..., int]] = kernel.build_walk,
    ) -> None:
        check_landscape(landscape)
        check_backend(backend)
        self.landscape, self.owner, self.backend = landscape, type(landscape).__name__, backend
        self.parameters = parameter_slots(landscape)
        first = self.plan = Plan(form_of(landscape), retried(landscape, self._probe))  # type: ignore[arg-type]
        self.library: Library | None = None

        def compiled(state: Form) -> tuple[Plan, Library]:
            plan = first._replace(state=state)
            return plan, compile_functions(build(plan))

        if backend == "compiled":
            memo = memo_of(first.landscape)
            found = memo.get((first, build)) or widening(compiled, first.state)
            self.plan, self.library = found
            if found[1].reusable:
                memo[first, build] = found
        self.size, self._in_python = self.plan.state.size, kernel.build_walk(self.plan)

    @property
    def follows_temperature(self) -> bool:
        landscape: Any = self.landscape
        return any(asks(landscape, name, "temperature") for name in ("proposal", "move"))

    def _probe(self) -> Form:
        landscape: Any = self.landscape
        named = Named(Generator.seeded(0), 1.0)
        x = probed("initial", lambda: draw(call_by_name(landscape.initial, named), named.rng))
        state = stored_form(form_of(x), x, "initial")
        x = copy_of(state, x)
        if defines(landscape, "move"):
            move = probed("move", lambda: call_by_name(landscape.move, named, x))
            returned = probed("apply", lambda: landscape.apply(x, move))
            if not any(leaf.shape for leaf in state.leaves()) or not (
                returned is None or returned is x
            ):
                raise ModelError(
                    f"{self.owner}.apply must change the arrays of `x` in place, and return "
                    "nothing. To make a new state, define `proposal`."
                )
        else:
            law = probed("proposal", lambda: call_by_name(landscape.proposal, named, x))
            probed("proposal", lambda: copy_of(state, draw(law, named.rng)))
        return state

    def new_memory(self) -> np.ndarray:
        memory = np.zeros(kernel.memory_size(self.plan))
        memory[kernel.BEST] = math.inf
        return memory

    def values_of(self, start: Any) -> np.ndarray:
        """A state that the user gives, as floats."""
        state, values = self.plan.state, np.empty(self.size)
        try:
            pack(state, np.array(start) if state.is_numeric else start, values)
        except (KacflowError, ValueError) as error:
            raise InputError(f"start must be like what `initial` gives: {error}.") from None
        pairs = zip(numbers_in(unpack(state, values)), state.leaves(), strict=True)
        if any(leaf.cls is int and array.dtype.kind == "f" for array, leaf in pairs):
            raise InputError("start has fractions where `initial` gives whole numbers.")
        return values

    def state_of(self, values: np.ndarray) -> Any:
        state = unpack(self.plan.state, values)
        return state.item() if isinstance(state, np.generic) else state

    def energy_of(self, values: np.ndarray, summed: float) -> float:
        """A state's energy without the rounding of `summed` changes."""
        if self.plan.has("proposal") or summed == math.inf:
            return summed
        memory, course = self.new_memory(), Course(parameters=self.parameters, request=kernel.SCORE)
        memory[N_TALLIES : N_TALLIES + self.size] = values
        self.walk(course, memory, np.zeros(STREAM_WORDS, np.int64))
        return float(memory[kernel.ENERGY])

    def walk(self, course: Course, memory: np.ndarray, stream: np.ndarray) -> None:
        """Change the memory and the stream in place, or raise what went wrong."""
        if self.library is None or "walk" not in self.library.addresses:
            return self.walk_in_python(course, memory, stream)
        before = memory[: N_TALLIES + self.size].copy()
        status = self.library["walk"](course.address, address_of(memory), address_of(stream))
        if status != kernel.DONE:
            self._fail(status, course, before, stream)
        return None

    def walk_in_python(self, course: Course, memory: np.ndarray, stream: np.ndarray) -> None:
        before = memory[: N_TALLIES + self.size].copy()
        try:
            with np.errstate(all="ignore"):
                status = self._in_python(course, memory, stream)
        except Exception as error:
            if type(error).__name__ == "BdbQuit":
                raise
            raise ModelError(self._describe(error, course, memory)) from error
        if status != kernel.DONE:
            self._fail(status, course, before, stream)

    def _describe(self, error: Exception, course: Course, memory: np.ndarray) -> str:
        scores_proposal = self.plan.has("proposal") and not course.request & kernel.SCORE
        place = ""
        if "`energy`" in str(error) and (scores_proposal or course.request & kernel.SCORE):
            x = self.state_of(memory[N_TALLIES + 2 * self.size :])
            place = f" at {'' if scores_proposal else 'the start, '}x={show(x)}"
        return f"{self.owner} failed{place}: {describe_exception(error)}"

    def _fail(
        self, status: int, course: Course, before: np.ndarray, stream: np.ndarray
    ) -> NoReturn:
        """`before` starts the memory, and `stream` is the stream, of a call that went wrong."""
        memory = self.new_memory()
        memory[: len(before)] = before
        if status == kernel.WRONG_CHANGE:
            raise ModelError(
                f"{self.owner}.energy_change does not agree with `energy` and `apply`."
                + self._wrong_move(memory[N_TALLIES:])
            )
        if status == kernel.BAD_START:
            raise ModelError(
                f"{self.owner}.energy is infinite at the start, and changes cannot be added to "
                "that. Start from a state that is allowed, or define `proposal`."
            )
        self.walk_in_python(course, memory, stream.copy())
        raise self.unexplained()

    def unexplained(self) -> ModelError:
        return ModelError(f'{self.owner} gave NaN or raised an error. Try backend="python".')

    def _wrong_move(self, values: np.ndarray) -> str:
        landscape: Any = self.landscape
        x, named = self.state_of(values), Named(Generator.seeded(0), 1.0)
        deadline, energy = time.monotonic() + _SEARCH_SECONDS, landscape.energy(x)
        while time.monotonic() < deadline:
            move, shown = call_by_name(landscape.move, named, x), copy_of(self.plan.state, x)
            said = landscape.energy_change(x, move)
            if said == math.inf:
                continue
            landscape.apply(x, move)
            before, energy = energy, landscape.energy(x)
            if not abs(energy - before - said) <= kernel.TOLERANCE * abs(before):
                return (
                    f"\nFor x={show(shown)} and move={show(move)} it gives {said:.10g}, "
                    f"but the energy goes from {before:.10g} to {energy:.10g}."
                )
        return " Look for a rare case, such as a move at an end or one that changes nothing."
