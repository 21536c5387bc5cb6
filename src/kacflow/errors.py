"""The errors and warnings that kacflow raises."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar


class KacflowError(Exception):
    """Base of every error that kacflow raises."""


class InputError(KacflowError, ValueError):
    """Data, a file, a parameter or an option that cannot be used."""


class ModelError(KacflowError):
    """A model that does not compile, or that fails for some particle."""


class ExtinctionError(KacflowError):
    """No particle can explain an observation."""


class AccuracyError(KacflowError):
    """No affordable number of particles gives a trustworthy answer."""


class DeviceError(KacflowError):
    """A GPU that is not there, or whose driver reports a failure."""


class CollapseWarning(UserWarning):
    """The weights fell onto so few particles that the error bar is infinite."""


class ConvergenceWarning(UserWarning):
    """A fit or a set of Markov chains has not converged, so its result cannot be trusted."""


class DivergenceWarning(UserWarning):
    """An ensemble lost track of the observations, so its estimates cannot be trusted."""


_MUTED: ContextVar[bool] = ContextVar("muted", default=False)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Silence `warn` for the inner runs of a fit. Unlike `catch_warnings`, it is thread-safe."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)


def warn(message: str, category: type[Warning], stacklevel: int) -> None:
    if not _MUTED.get():
        warnings.warn(message, category, stacklevel=stacklevel + 1)
