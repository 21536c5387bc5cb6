"""The few operations that formulas are written over, as they run in plain Python.

Each has a compiled twin in `backend`. In compiled code a `Real`, a `Word` or a `Mask` is one
value or a vector of `LANES` values, so a formula that chooses with `where` and loops on
`any_lane` serves both.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.errors import InputError

LANES = 16
LONGEST_ON_LANES = 2000  # of an array; all the lanes' copies of a longer one overflow the cache

Real = Any
Word = Any  # 64 bits, held as a signed integer
Mask = Any


def where(condition: Mask, chosen: Any, otherwise: Any) -> Any:
    """Choose between two values that have both been computed."""
    return np.where(condition, chosen, otherwise)[()]


def any_lane(condition: Mask) -> bool:
    return bool(np.any(condition))


def rarely(condition: Mask) -> bool:
    """`any_lane`, for a branch that should stay out of the usual path's way."""
    return any_lane(condition)


def redo(condition: Mask, value: Real, function: Callable[..., Real], *arguments: Any) -> Real:
    """`value`, but `function(*arguments)` one by one on the few lanes where it is needed."""
    return function(*arguments) if condition else value


def adjacent(table: np.ndarray, index: Word) -> tuple[Real, Real]:
    """Entries `index` and `index + 1` of a constant table of floats, with no bounds check."""
    return table[index], table[index + 1]


def require(condition: Mask, message: str) -> None:
    """Fail unless the condition holds. Compiled code drops the message."""
    if not np.all(condition):
        raise InputError(message)


def multiply_add(a: Real, b: Real, c: Real) -> Real:
    """a * b + c, in one instruction where the processor has it."""
    return a * b + c


def fused_multiply_add(a: Real, b: Real, c: Real) -> Real:
    """a * b + c with a single rounding, whatever it costs."""
    raise NotImplementedError("only the vector maths needs this, and it always runs compiled")


def sqrt(x: Real) -> Real:
    return np.sqrt(x)


def floor(x: Real) -> Real:
    return np.floor(x)


def exp(x: Real) -> Real:
    return np.exp(x)


def expm1(x: Real) -> Real:
    return np.expm1(x)


def log(x: Real) -> Real:
    return np.log(x)


def log1p(x: Real) -> Real:
    return np.log1p(x)


def log_of_scale(x: Real) -> Real:
    """A logarithm that the compiler may cancel against the `exp` that made x."""
    return np.log(x)


def to_bits(x: Real) -> Word:
    return struct.unpack("q", struct.pack("d", x))[0]


def from_bits(word: Word) -> Real:
    return np.float64(struct.unpack("d", struct.pack("q", word))[0])


def signed(word: int) -> int:
    """The low 64 bits of an integer, as a `Word`. For constants and for plain Python."""
    return (word + 2**63) % 2**64 - 2**63


def wrapping_add(a: Word, b: Word) -> Word:
    return signed(int(a) + int(b))


def wrapping_multiply(a: Word, b: Word) -> Word:
    return signed(int(a) * int(b))


def shift_left(word: Word, places: int) -> Word:
    return signed(int(word) << places)


def shift_right(word: Word, places: int) -> Word:
    """Shift zeros in from the left."""
    return signed(int(word) % 2**64 >> places)


def polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    """Coefficients run from the constant term up."""
    total = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def attempt(function: Callable[..., Any], *arguments: Any) -> bool:
    """Call a function and say whether it got through without raising."""
    try:
        function(*arguments)
    except Exception as error:
        # Leaving a debugger must leave the run too.
        if type(error).__name__ == "BdbQuit":
            raise
        return False
    return True


def apart(function: Callable[..., Any], *arguments: Any) -> None:
    """Call a function, promising that nothing else reaches the memory of its pointer arguments."""
    function(*arguments)


def each_lane(function: Callable[..., Any], *arguments: Any) -> None:
    """Call `function(lane, *arguments)` for every lane: the loop that becomes vector code."""
    for lane in range(LANES):
        function(lane, *arguments)


def lanewise(function: Callable[..., Real]) -> Callable[..., Real]:
    """Mark a pure function of `Real`s and `Word`s that returns a `Real` and always ends.

    It is compiled for one value and for a vector, and `each_lane` calls the vector version.
    That is how a loop of unknown length, such as a rejection sampler, runs on all lanes at once.
    """
    function.__lanewise__ = True  # type: ignore[attr-defined]
    return function
