"""Quantiles of a stream of any length, in constant memory."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.arguments import check_choice, check_count, check_share
from kacflow.compiler.memory import address_of
from kacflow.compiler.threads import in_threads, thread_count
from kacflow.engine.kernels import check_backend
from kacflow.errors import ConvergenceWarning, InputError
from kacflow.laws.law import Law
from kacflow.laws.streams import Seed
from kacflow.optimize.approximation.functions import Function
from kacflow.optimize.approximation.problem import MOST_STEPS, as_numbers
from kacflow.optimize.approximation.result import with_interval
from kacflow.optimize.approximation.sketch import BLOCK, Sketch
from kacflow.optimize.approximation.tracking import Tracker, has_density

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

METHODS = ("sketch", "robbins-monro")
_DRAWS = 1_000_000
_SORTED_AT_ONCE = 8  # blocks


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class QuantileResult:
    """Quantiles: floats for one `level`, and arrays for several.

    Attributes
    ----------
    estimate
        The least value with a share `level` of the values at or below it.
    low, high
        A confidence interval for the quantile of the law behind the values, if they are
        independent draws. An end is infinite when there are too few to place it.
    n_values, n_missing : int
        How many values were used, and how many NaN were passed over.
    rank_error : float
        The most by which an estimate's rank can be wrong, as a share of the values. It is 0 for
        an exact answer, and NaN for Robbins-Monro.
    method : str
        The one that gave the answer. Robbins-Monro leaves fewer than 65,536 values, tied ones
        and levels beyond 0.001 or 0.999 to the sketch.
    """

    level: Any
    estimate: Any
    low: Any
    high: Any
    confidence: float
    method: str
    n_values: int
    n_missing: int
    rank_error: float

    def columns(self) -> dict[str, np.ndarray]:
        """One row for each level."""
        return {
            name: np.ravel(getattr(self, name)) for name in ("level", "estimate", "low", "high")
        }

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each level."""
        import pandas as pd

        return pd.DataFrame(self.columns()).set_index("level")

    def plot(self, name: str = "value") -> "Figure":
        """Each estimate and its interval, against its level."""
        from kacflow.plots.approximation import plot_quantiles

        return plot_quantiles(name, self.confidence, **self.columns())

    def __repr__(self) -> str:
        how = "by Robbins-Monro" if math.isnan(self.rank_error) else "exact"
        if self.rank_error > 0:
            how = f"within {100 * self.rank_error:.2g}% in rank"
        values = f"{self.n_values:,} value{'s' * (self.n_values > 1)}"
        values += f" ({self.n_missing:,} missing)" * (self.n_missing > 0)
        rows = zip(*self.columns().values(), strict=True)
        return "\n  ".join(
            [f"Quantiles of {values}, {how}, with {100 * self.confidence:g}% intervals"]
            + [f"{level:.12g}: {with_interval(*numbers)}" for level, *numbers in rows]
        )


class QuantileStream:
    """Quantiles of the values so far. How they are cut into updates changes nothing.

    The arguments are those of `streaming_quantiles`.

    Examples
    --------
    >>> stream = kac.QuantileStream([0.5, 0.99])
    >>> for start in range(0, 1000, 100):
    ...     stream.update(np.arange(start, start + 100))
    >>> stream.result().estimate
    array([499., 989.])
    """

    def __init__(
        self,
        level: Any,
        *,
        method: str = "sketch",
        confidence: float = 0.95,
        n_threads: int | None = None,
    ) -> None:
        levels = as_numbers("level", level)
        if levels.ndim > 1 or not levels.size or not np.all((levels >= 0) & (levels <= 1)):
            shown = ", ".join(f"{each:g}" for each in levels.ravel()) or "none"
            raise InputError(f"A level must be from 0 to 1, as 0.9 is for 90%, not {shown}.")
        check_choice("method", method, METHODS)
        self._is_single, self._levels = not levels.ndim, levels.flatten()
        self._method, self._confidence = method, check_share("confidence", confidence, ends=False)
        self._summary: Sketch | Tracker = Sketch()
        self._n_threads = thread_count(n_threads)
        # Blocks wait here until there are enough to share their sorting among threads.
        self._waiting = np.empty(BLOCK * (_SORTED_AT_ONCE if method == "sketch" else 1))
        self._n_waiting = self.n_values = self.n_missing = 0

    def update(self, values: Any) -> None:
        """Take a number or an array of them. NaN is missing, and is passed over."""
        if isinstance(values, float) and values == values:
            self._waiting[self._n_waiting] = values
            self._count(1)
            return
        if np.ma.isMaskedArray(values):
            values = np.where(values.mask, np.nan, values.data)
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "fiub":
            numbers = _from_objects(numbers)
        if sum(length > 1 for length in numbers.shape) > 1:
            raise InputError(f"The values must be one column, not of the shape {numbers.shape}.")
        numbers, first = numbers.reshape(-1), 0
        while first < len(numbers):
            room = self._waiting[self._n_waiting :][:BLOCK]
            part = numbers[first : first + len(room)]
            first += len(part)
            if (missing := np.isnan(part)).any():
                self.n_missing += int(missing.sum())
                part = part[~missing]
            room[: len(part)] = part
            self._count(len(part))

    def __repr__(self) -> str:
        levels = ", ".join(f"{level:.12g}" for level in self._levels)
        return f"Stream of {self.n_values:,} values, for the quantiles at {levels}"

    def _count(self, n_new: int) -> None:
        self.n_values += n_new
        self._n_waiting += n_new
        if self._n_waiting == len(self._waiting):
            self._summarise()

    def _summarise(self) -> None:
        """Hand over the whole blocks, and keep the rest waiting."""
        n_blocks, self._n_waiting = divmod(self._n_waiting, BLOCK)
        blocks = list(self._waiting.reshape(-1, BLOCK)[:n_blocks])
        if isinstance(self._summary, Sketch):
            in_threads(np.ndarray.sort, blocks, min(self._n_threads, _SORTED_AT_ONCE))
        is_first = n_blocks and self.n_values == BLOCK and self._method == "robbins-monro"
        if is_first and all(has_density(level, blocks[0]) for level in self._levels):
            self._summary = Tracker(self._levels, blocks.pop())
        self._summary.add(blocks)
        self._waiting[: self._n_waiting] = self._waiting[n_blocks * BLOCK :][: self._n_waiting]

    def result(self) -> QuantileResult:
        """The answer so far. Asking for it changes nothing."""
        if not self.n_values:
            raise InputError(f"There are no values{', only missing ones' * (self.n_missing > 0)}.")
        self._summarise()
        rest = self._waiting[: self._n_waiting]
        rows, rank_error = self._summary.answer(rest, self._levels, self._confidence)
        if math.isnan(rank_error) and np.isinf(rows[1]).any():
            warnings.warn(
                "The values are sorted or drift, so Robbins-Monro's estimate means "
                "little and has no interval. The sketch is right for any order.",
                ConvergenceWarning,
                stacklevel=2,
            )
        level, estimate, low, high = (
            row.item() if self._is_single else row.copy() for row in (self._levels, *rows)
        )
        return QuantileResult(
            level=level,
            estimate=estimate,
            low=low,
            high=high,
            confidence=self._confidence,
            method=METHODS[isinstance(self._summary, Tracker)],
            n_values=self.n_values,
            n_missing=self.n_missing,
            rank_error=rank_error,
        )


def _from_objects(values: np.ndarray) -> np.ndarray:
    """Python's own numbers and None; but not text or dates, which NumPy would convert too."""
    try:
        if values.dtype.hasobject and not any(isinstance(each, str) for each in values.flat):
            return values.astype(float)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The values must be numbers, but they start with {values.ravel()[:3]}.")


def streaming_quantiles(
    source: Any,
    level: Any,
    *,
    method: str | None = None,
    confidence: float = 0.95,
    n_draws: int | None = None,
    args: Sequence[Any] = (),
    seed: Seed = None,
    n_threads: int | None = None,
    backend: str = "compiled",
) -> QuantileResult:
    """Quantiles with confidence intervals, in one pass and a few megabytes.

    Parameters
    ----------
    source : array-like, iterable, law or callable
        Values; an iterable of values or of arrays of them; or what to simulate: a law, or
        ``function(*args, rng)`` that draws one value.
    level : float or sequence of floats
        From 0 to 1.
    method : {"sketch", "robbins-monro"}, optional
        The sketch is the default for data, and is right in any order. Robbins-Monro is faster,
        needs exchangeable values, and is the default for simulated ones.
    confidence : float
    n_threads : int, optional
        For the sketch's sorting. It does not change the answer.
    n_draws, args, seed, backend
        For a simulation: how many values, a million by default; and as for `robbins_monro`.

    Examples
    --------
    >>> kac.streaming_quantiles(range(1, 101), 0.9).estimate
    90.0
    """
    check_backend(backend)
    is_simulated = isinstance(source, Law) or callable(source)
    if not is_simulated and (n_draws is not None or len(args)):
        raise InputError("n_draws and args are for a law or a function, and not for data.")
    method = method or METHODS[is_simulated]
    stream = QuantileStream(level, method=method, confidence=confidence, n_threads=n_threads)
    if is_simulated:
        count = check_count("n_draws", _DRAWS if n_draws is None else n_draws, most=MOST_STEPS)
        function, args = (_itself, (source,)) if isinstance(source, Law) else (source, args)
        chunks = _draws(Function(function, args, None, (), seed), count, backend)
    elif isinstance(source, str | bytes):
        raise InputError("For a file, pass kacflow.io.columns.read_column(path, name).")
    elif hasattr(source, "__array__") or not isinstance(source, Iterable):
        chunks = iter([source])
    else:
        chunks = _batched(iter(source))
    for chunk in chunks:
        stream.update(chunk)
    return stream.result()


def _itself(law: Law) -> Law:
    return law


def _batched(items: Iterator[Any]) -> Iterator[Any]:
    """Arrays as they come, and single numbers by the thousand."""
    for item in items:
        yield item if np.ndim(item) else [item, *islice(items, 4095)]


def _draws(function: Function, count: int, backend: str) -> Iterator[np.ndarray]:
    fill: Callable[[np.ndarray], bool]
    if backend == "python":

        def fill(block: np.ndarray) -> bool:
            block[:] = [np.ravel(function())[0] for _ in block]
            return True
    else:
        _, inputs, library = function.compile()

        def fill(block: np.ndarray) -> bool:
            return bool(library["evaluate"](inputs.address, 0, address_of(block), len(block)) == 0)

    # A few at first, so that Ctrl-C soon reaches a slow function.
    size = 64
    while count:
        block = np.empty(min(size, count))
        if not (worked := fill(block)) or np.isnan(block).any():
            raise function.fault(raised=not worked)
        yield block
        count, size = count - len(block), min(2 * size, BLOCK // 4)
