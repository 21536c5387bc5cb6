"""Ask a model for its matrices at many moments: in plain Python, or by a compiled loop."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kacflow.compiler.forms import Form, form_of, parameter_slots
from kacflow.compiler.memory import Floats, Words, address_of, offset
from kacflow.compiler.native import Library, compile_functions
from kacflow.compiler.structure import call_by_name, map_parts, pack, read_parameters, unpack
from kacflow.errors import ModelError
from kacflow.filtering.kalman.model import evaluate
from kacflow.filtering.model import Given, Model, memo_of
from kacflow.laws.linear import as_floats

_PLACES: dict[str, int | slice] = {"t": 0, "dt": 1, "u": slice(2, None)}


class Cases(NamedTuple):
    """The distinct values of those of `t`, `dt` and `u` that a method asks for."""

    n_cases: int
    columns: dict[str, np.ndarray]
    covariates: Form

    def arguments(self, cases: slice = slice(None)) -> dict[str, list[Any]]:
        def values(column: np.ndarray) -> list[Any]:
            if column.ndim == 1 or self.covariates.is_number:
                return column.ravel().tolist()  # type: ignore[no-any-return]
            return [unpack(self.covariates, row) for row in column]

        return {name: values(column[cases]) for name, column in self.columns.items()}

    def describe(self, case: int) -> str:
        given = self.arguments(slice(case, case + 1))
        return ", ".join(f"{name}={values[0]}" for name, values in given.items())


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first comes, and which of them each row is."""
    size = table[0].nbytes
    keys = np.ascontiguousarray(table).view(np.int64 if size == 8 else f"V{size}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def distinct_cases(
    columns: dict[str, np.ndarray], count: int, covariates: Form
) -> tuple[np.ndarray, Cases]:
    """Number the moments that differ, so that the model is asked once for each."""
    if not (columns and count):
        return np.zeros(count, np.int64), Cases(min(count, 1), columns, covariates)
    if "t" in columns:
        return np.arange(count), Cases(count, columns, covariates)
    firsts, entries = np.zeros(1, np.int64), np.zeros(count, np.int64)
    if not all((column == column[0]).all() for column in columns.values()):
        firsts, entries = distinct_rows(np.column_stack(list(columns.values())))
    distinct = {name: column[firsts] for name, column in columns.items()}
    return entries, Cases(len(firsts), distinct, covariates)


def _moving(model: Any, given: Given) -> Any:
    return call_by_name(model.transition_matrices, given)


def _observing(model: Any, given: Given) -> Any:
    return call_by_name(model.observation_matrices, given)


def _build(name: str, model_form: Form, covariates: Form, result: Form) -> Callable[..., int]:
    call = _moving if name == "transition_matrices" else _observing
    n_given, n_results = 2 + covariates.size, result.size

    def ask_each(parameters: Words, cases: Floats, results: Floats, count: int) -> int:
        model = read_parameters(model_form, parameters)
        for i in range(count):
            case = offset(cases, i * n_given)
            given = Given(None, case[0], case[1], unpack(covariates, offset(case, 2)))
            pack(result, map_parts(as_floats, call(model, given)), offset(results, i * n_results))
        return 0

    return ask_each


def _compiled(model_form: Form, name: str, covariates: Form, result: Form) -> Library | None:
    memo, key = memo_of(model_form), (name, model_form, covariates, result)
    if key in memo:
        return memo[key]  # type: ignore[no-any-return]
    try:
        library = compile_functions(_build(name, model_form, covariates, result))
    except ModelError:  # the exact filter allows these methods any Python
        library = None
    if library is None or library.reusable:
        memo[key] = library
    return library


def ask_compiled(name: str, cases: Cases, models: Sequence[Model]) -> list[np.ndarray] | None:
    """As `evaluate`; None if the method does not compile or fails, which Python then explains."""
    shapes = [part.shape[1:] for part in evaluate(models[0], name, cases.arguments(slice(1)))]
    result = Form(tuple, parts=tuple(Form(float, shape) for shape in shapes))
    given = np.zeros((cases.n_cases, 2 + cases.covariates.size))
    for argument, column in cases.columns.items():
        given[:, _PLACES[argument]] = column
    tables, library, known = np.empty((len(models), cases.n_cases, result.size)), None, None
    for model, table in zip(models, tables, strict=True):
        form = None
        with contextlib.suppress(Exception):  # from a cached property that the method may not use
            form, parameters = form_of(model), parameter_slots(model)
        if form is not None and form != known:
            library, known = _compiled(form, name, cases.covariates, result), form
        if form is None or library is None:
            return None
        if library["ask_each"](*map(address_of, (parameters, given, table)), cases.n_cases):
            return None
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = zip(np.split(tables, ends[:-1], axis=2), shapes, strict=True)
    return [np.ascontiguousarray(part).reshape(-1, *shape) for part, shape in parts]
