"""The class that a user's static target derives from."""

from typing import Any, ClassVar

from kacflow.arguments import check_instance
from kacflow.engine.parameters import Parameterised
from kacflow.errors import ModelError
from kacflow.filtering.model import Method, check_methods, defines


class Target(Parameterised):
    """A law known up to a constant: a prior times a likelihood, written for one point.

    Annotated attributes are parameters, the data among them. A point `theta` is a number, an
    array or a named tuple of them. A subclass defines:

    ``prior(self)``
        A law, or a value drawn from `rng`. A value has the density ``log_prior(self, theta)``,
        which may be left out when the draw is uniform on a discrete set.
    ``log_likelihood(self, theta)``
        Or ``log_term(self, theta, row)`` with an attribute `n_rows`, which allows data tempering.

    and, if it likes:

    ``proposal(self, theta)``
        A law, or a value drawn from `rng`. A value counts as a symmetric proposal unless there is
        ``log_proposal(self, theta, proposed)``. `theta` is a copy, which the method may change.
    ``bounds(self)``
        ``(low, high)``, when the prior's laws do not tell.
    ``initial(self)``
        In place of `prior`: where Metropolis chains start. `log_likelihood` is then the whole
        log-density.

    `prior`, `initial` and `proposal` ask for `rng` by name.

    Examples
    --------
    >>> class Location(kac.Target):
    ...     def prior(self):
    ...         return kac.Cauchy(0, 1)
    ...     def log_likelihood(self, theta):
    ...         return -0.5 * (theta - 3.0) ** 2
    """

    methods: ClassVar[dict[str, Method]] = {
        "prior": Method((), ("rng",)),
        "initial": Method((), ("rng",)),
        "proposal": Method(("theta",), ("rng",)),
        "log_prior": Method(("theta",), ()),
        "log_likelihood": Method(("theta",), ()),
        "log_term": Method(("theta", "row"), ()),
        "log_proposal": Method(("theta", "proposed"), ()),
        "bounds": Method((), ()),
    }


def check_target(target: Any) -> None:
    check_instance("target", target, Target)
    owner = type(target).__name__
    for one, other in ("prior", "initial"), ("log_likelihood", "log_term"):
        if defines(target, one) == defines(target, other):
            raise ModelError(f"{owner} needs either a method `{one}` or a method `{other}`.")
    if defines(target, "log_term") and not isinstance(getattr(target, "n_rows", None), int):
        raise ModelError(f"{owner}.log_term needs a whole number `n_rows`, such as a property.")
    check_methods(target)
