"""The class that a user's optimisation problem derives from."""

from typing import Any, ClassVar

from kacflow.arguments import check_instance
from kacflow.engine.parameters import Parameterised
from kacflow.errors import ModelError
from kacflow.filtering.model import Method, check_methods, defines, require_methods

INCREMENTAL = "move", "energy_change", "apply"


class Landscape(Parameterised):
    """An energy to minimise and a way to move, written for one state.

    Annotated attributes are parameters. A state `x` is a number, an array or a named tuple of
    them. A subclass defines:

    ``initial(self)``
        A law, or a value drawn from `rng`.
    ``energy(self, x)``
        A number; `inf` for a state that is not allowed.

    and either

    ``proposal(self, x)``
        A law, or a value drawn from `rng`. `x` is a copy, which the method may change.

    or, so that a step costs only what it changes, all of

    ``move(self, x)``
        Anything that describes a move, such as two indices drawn from `rng`.
    ``energy_change(self, x, move)``
        What the move would add to the energy. It is checked against `energy` now and then.
    ``apply(self, x, move)``
        Makes the move, by changing the arrays of `x` in place.

    It may replace Metropolis's rule with

    ``acceptance(self, change, temperature)``
        The probability of taking a move. At temperature 0 it is not asked.

    `initial`, `proposal` and `move` ask for `rng` by name, and the last two for `temperature`.

    Examples
    --------
    >>> class Wells(kac.Landscape):
    ...     def initial(self):
    ...         return kac.Uniform(-5, 5)
    ...     def energy(self, x):
    ...         return x * x - 10 * math.cos(2 * math.pi * x)
    ...     def proposal(self, x):
    ...         return kac.Cauchy(x, 0.05)
    >>> round(kac.anneal(Wells(), seed=1).energy, 3)
    -10.0
    """

    methods: ClassVar[dict[str, Method]] = {
        "initial": Method((), ("rng",)),
        "energy": Method(("x",), ()),
        "proposal": Method(("x",), ("rng", "temperature")),
        "move": Method(("x",), ("rng", "temperature")),
        "energy_change": Method(("x", "move"), ()),
        "apply": Method(("x", "move"), ()),
        "acceptance": Method(("change", "temperature"), ()),
    }


def check_landscape(landscape: Any) -> None:
    check_instance("landscape", landscape, Landscape)
    owner = type(landscape).__name__
    is_incremental = any(defines(landscape, name) for name in INCREMENTAL)
    if defines(landscape, "proposal") == is_incremental:
        raise ModelError(
            f"{owner} needs either a method `proposal`, or `move`, `energy_change` and `apply`."
        )
    require_methods(landscape, "initial", "energy", *INCREMENTAL * is_incremental)
    check_methods(landscape)
