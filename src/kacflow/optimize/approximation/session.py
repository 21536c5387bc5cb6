"""Stochastic approximation in which the caller makes each evaluation."""

from typing import Any

import numpy as np

from kacflow.arguments import check_count
from kacflow.errors import InputError
from kacflow.filtering.program import show
from kacflow.laws.streams import STREAM_WORDS, Seed, seeded_words
from kacflow.optimize.approximation import averaging
from kacflow.optimize.approximation.averaging import Estimate, Stretch
from kacflow.optimize.approximation.problem import MOST_STEPS, as_numbers, pose
from kacflow.optimize.approximation.recursion import FINISHED, NOT_A_NUMBER, OVERFLOWED, recursion
from kacflow.optimize.approximation.result import RootResult
from kacflow.optimize.approximation.schedules import Schedule
from kacflow.optimize.approximation.stages import Overflow, Stages


class RobbinsMonro:
    """`robbins_monro` by ask and tell, for experiments and for code that cannot be compiled.

    The arguments are those of `robbins_monro`, but without `n_steps` it goes on for as long as
    it is told values. The same seed and the same values always give the same questions, so a
    session is restored by telling a new one its values again.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> search = kac.RobbinsMonro(start=10.0, alpha=0.5, bounds=(0, 40))
    >>> for _ in range(300):
    ...     dose = search.ask()
    ...     search.tell(rng.logistic(14, 1.5) < dose)
    >>> found = search.result()
    >>> abs(found.estimate - 14) < 5 * found.se < 3
    True
    """

    def __init__(
        self,
        start: Any,
        alpha: Any = 0.0,
        *,
        method: str = "root",
        maximize: bool = False,
        n_steps: int | None = None,
        bounds: Any = None,
        scale: Any = None,
        schedule: Schedule | None = None,
        widths: Schedule | None = None,
        confidence: float | None = 0.95,
        seed: Seed = None,
    ) -> None:
        self.problem = pose(
            start, alpha, method, maximize, bounds, scale, schedule, widths, confidence
        )
        if n_steps is not None:
            n_steps = check_count("n_steps", n_steps, most=MOST_STEPS)
        self._stages = Stages(self.problem, n_steps, seeded_words(seed, STREAM_WORDS))
        self.batch = self._stages.batch
        self._tell = recursion()["tell"]
        self._done = False
        self.proceed(FINISHED)

    @property
    def done(self) -> bool:
        """True once `n_steps` are taken, or a function without noise is solved exactly."""
        return self._done

    def ask(self) -> Any:
        """The point to evaluate next. It stays the same until `tell`; once `done`, the answer."""
        return self.result().estimate if self._done else self.problem.shaped(self.batch.point)

    def tell(self, value: Any) -> None:
        """Give the value that was found at the point of `ask`. Once `done`, it is not used.

        Raises
        ------
        InputError
            If it is NaN or has the wrong shape. Nothing is then changed.
        """
        numbers, wanted = as_numbers("The value", value), self.problem.output_shape
        if numbers.shape != wanted and not numbers.size == 1 == np.prod(wanted):
            raise InputError(f"The value must have the shape {wanted}, not {numbers.shape}.")
        if self._done:
            return
        self.batch.output[: numbers.size] = numbers.ravel()
        if (status := self._tell(self.batch.address)) == NOT_A_NUMBER:
            raise InputError(f"The value at x={show(self.ask())} is NaN. Evaluate it again.")
        self.proceed(status)

    def proceed(self, status: int) -> None:
        """Go on from what the recursion returned.

        :meta private:
        """
        if status not in (FINISHED, OVERFLOWED):
            return
        self._done = True  # for good, if the plan ends or raises
        try:
            with np.errstate(over="ignore", under="ignore"):
                if status == FINISHED:
                    next(self._stages.plan)
                else:
                    self.batch.n_evaluations += 1
                    self._stages.plan.throw(Overflow())
        except StopIteration:
            return
        self._done = False

    def result(self) -> RootResult:
        """The answer so far. Asking for it changes nothing."""
        problem, x = self.problem, self.batch.x.copy()
        stretches, trace = self._stages.so_far()
        n_steps = sum(stretch.count for stretch in stretches)
        with np.errstate(over="ignore", under="ignore"):
            found, average = self._estimate(stretches, x)
        if problem.confidence is None:
            found = averaging.unknown(problem, found.root)
        return RootResult(
            method=problem.method,
            estimate=problem.shaped(found.root),
            se=problem.shaped(found.se),
            low=problem.shaped(found.low),
            high=problem.shaped(found.high),
            confidence=problem.confidence,
            average=problem.shaped(average),
            last=problem.shaped(x),
            converged=bool(np.isfinite(found.se).all()),
            n_steps=n_steps,
            n_evaluations=self.batch.n_evaluations,
            trace_steps=np.concatenate([*(steps for steps, _ in trace), [n_steps]]),
            trace=np.vstack([*(rows for _, rows in trace), x]).reshape(-1, *problem.shape),
        )

    def __repr__(self) -> str:
        return repr(self.result())

    def _estimate(self, stretches: list[Stretch], x: np.ndarray) -> tuple[Estimate, np.ndarray]:
        """The estimate, and the plain average."""
        problem, slope, exact = self.problem, self._stages.slope, self._stages.exact
        if exact or not stretches:
            return exact or averaging.unknown(problem, x), x
        if slope and (tail := averaging.settled(problem, slope, stretches)):
            if slope.jumps:
                return averaging.bracketed(problem, slope, tail, tail.site), tail.site
            return averaging.corrected(problem, slope, tail, problem.confidence or 0.95), tail.site
        average = averaging.tails(stretches)[-1].site
        if slope is None:
            return averaging.unknown(problem, average), average
        return averaging.bracketed(problem, slope, stretches[-1], x), average
