"""Between a command's flags and the library's keyword arguments."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import typer

_FLAGS = {
    "n_particles": "-n",
    "guided": "--guided or --bootstrap",
    "columns": "--column",
    "covariates": "--covariate",
    "quantiles": "--quantile",
}


def count(text: str) -> int:
    """A whole number, which may be written as 1e5."""
    if not float(text).is_integer():
        raise typer.BadParameter(f"{text} is not a whole number.")
    return int(float(text))


def option(*flags: str, metavar: str, help: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False, **settings)


def flag_of(name: str) -> str:
    """The option behind a keyword argument."""
    return _FLAGS.get(name, "--" + name.removeprefix("n_").replace("_", "-"))


def given(*groups: Any) -> dict[str, Any]:
    """The options that have a value, as keyword arguments."""
    return {k: v for group in groups for k, v in vars(group).items() if v is not None}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each argument that is a dataclass as its fields, and gather them again."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        _call(command, values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in _flatten(command)]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def _flatten(function: Any) -> Iterator[inspect.Parameter]:
    for p in inspect.signature(function).parameters.values():
        yield from _flatten(p.annotation) if dataclasses.is_dataclass(p.annotation) else [p]


def _call(function: Any, values: dict[str, Any]) -> Any:
    arguments = {
        name: _call(p.annotation, values)
        if dataclasses.is_dataclass(p.annotation)
        else values[name]
        for name, p in inspect.signature(function).parameters.items()
    }
    return function(**arguments)
