"""The whole public interface keeps to docs/reference/conventions.md."""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import typer

import kacflow as kac
from kacflow.cli.app import app

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
PUBLIC = [
    pkgutil.resolve_name(name)
    for page in REFERENCE.glob("*.md")
    for name in re.findall(r"auto(?:function|class):: ([\w.]+)", page.read_text())
]
RUNNING = {
    "seed": None,
    "n_threads": None,
    "executor": None,
    "backend": "compiled",
    "device": "cpu",
    "progress": None,
}
SYNONYMS = re.compile(
    r"replica|repeat|restart|sample|n_jobs|n_workers|random_state|timeout|verbose|"
    r"^num_|_std$|^std|_ses$|stderr|^lower$|^upper$|^interval$|_rate$"
)


def results():
    """What the reference lists under a class that the top level does not offer, and `Fit`."""
    classes = [one for one in PUBLIC if inspect.isclass(one) and not issubclass(one, dict)]
    elsewhere = ("kacflow.io", "kacflow.models")
    return [kac.Fit] + [
        one
        for one in classes
        if one.__name__ not in kac.__all__ and not one.__module__.startswith(elsewhere)
    ]


def test_options_have_one_name_one_default_and_one_order():
    for function in map(kac.__getattr__, kac.__all__):
        if not callable(function) or function.__module__ == "kacflow.errors":
            continue
        parameters = inspect.signature(function).parameters
        running = [p for p in parameters.values() if p.name in RUNNING]
        found = [(p.name, p.default, p.kind.name) for p in running]
        assert found == [(k, v, "KEYWORD_ONLY") for k, v in RUNNING.items() if k in parameters]
        assert "seed" in parameters or "backend" not in parameters, function
        if "executor" in parameters and function is not kac.by_series:  # which passes it on
            assert "progress" in parameters, function
        assert not list(filter(SYNONYMS.search, parameters)), function
        if {"model", "data"} <= parameters.keys() and function is not kac.by_series:
            assert list(parameters)[:2] == ["model", "data"]


def test_results_are_frozen_and_speak_alike():
    assert len(results()) > 30
    for result in results():
        names = set(dir(result))
        if not issubclass(result, tuple):
            assert result.__dataclass_params__.frozen, result
            assert not result.__dataclass_params__.repr, result
            assert result.__repr__ is not object.__repr__, result
            names |= {field.name for field in dataclasses.fields(result)}
        names = {name for name in names if name[0] != "_"} - {"sample", "resampled"}
        assert not list(filter(SYNONYMS.search, names)), result
        errors = {name for name in names if name.endswith("_se")} - {"monte_carlo_se"}
        assert {name.removesuffix("_se") for name in errors} <= names, result
        assert ("low" in names) == ("high" in names), result
        assert "plot" in names or "to_pandas" not in names, result


def test_a_count_is_an_option_of_the_same_name():
    for command in typer.main.get_command(app).commands.values():
        for option in command.params:
            if option.name.startswith("n_") or option.name in RUNNING:
                assert f"--{option.name.removeprefix('n_')}" in option.opts, command.name
