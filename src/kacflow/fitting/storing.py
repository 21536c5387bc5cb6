"""A fit as a JSON document. docs/fit-files.md describes it."""

import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.errors import InputError
from kacflow.filtering.checkpoint import Path
from kacflow.filtering.model import Model
from kacflow.fitting.origin import Origin
from kacflow.fitting.outcome import Outcome
from kacflow.fitting.setup import class_of
from kacflow.fitting.summaries import TITLES
from kacflow.fitting.unknowns import by_name, flattened, form_of_parameters
from kacflow.io import atomic_path
from kacflow.io.sources import read_bytes

if TYPE_CHECKING:
    from kacflow.fitting.result import Fit

FORMAT = "kacflow fit"
VERSION = 1
_WORDS = {"inf": math.inf, "-inf": -math.inf}  # JSON has no such numbers
_BY_NAME = "estimate", "se", "monte_carlo_se", "ess", "r_hat", "draws"
_NUMBERS = "acceptance", "log_evidence", "log_evidence_se"


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _encoded(value.tolist())
    if isinstance(value, Mapping):
        return {name: _encoded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _decoded(value: Any) -> Any:
    """Of numbers, and of lists and objects of them."""
    if isinstance(value, dict):
        return {name: _decoded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return math.nan if value is None else _WORDS[value] if isinstance(value, str) else value


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.ndarray)


def document_of(fit: "Fit") -> dict[str, Any]:
    outcome, form = fit.outcome, fit.form
    arrays = {name: getattr(outcome, name) for name in _BY_NAME}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": type(fit.model).__name__,
        "method": fit.method,
        "likelihood": fit.likelihood,
        "converged": fit.converged,
        "notes": fit.notes,
        "log_likelihood": fit.log_likelihood,
        "log_likelihood_se": fit.log_likelihood_se,
        **{name: getattr(outcome, name) for name in _NUMBERS},
        "n_particles": outcome.n_particles,
        "free": list(form.names),
        "parameters": {k: v for k, v in fit.parameters.items() if _is_numeric(v)},
        "low": fit.low,
        "high": fit.high,
        **{name: by_name(form, array) for name, array in arrays.items() if array is not None},
        "correlation": outcome.correlation,
        "origin": fit.origin._asdict(),
        "obstacle": outcome.obstacle,
        "was_cut_short": outcome.was_cut_short,
        "trace": outcome.trace if outcome.draws is None else [],
        "state": outcome.state,
    }
    return _encoded(document)  # type: ignore[no-any-return]


def write_fit(path: Path, fit: "Fit") -> None:
    items = document_of(fit).items()
    lines = [f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in items]
    with atomic_path(path) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _read_document(path: Path) -> dict[str, Any]:
    _, content = read_bytes(path)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a saved fit: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a saved fit.")
    if (version := document.get("version")) != VERSION:
        raise InputError(f"{path} has format version {version!r}, which needs a newer kacflow.")
    return document


def read_fit(path: Path, model: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `Fit`. `settings` replace some of its parameters."""
    cls, document = class_of(model), _read_document(path)
    try:
        if document["model"] != cls.__name__:
            raise InputError(f"{path} is a fit of {document['model']}, not of {cls.__name__}.")
        if document["method"] not in TITLES:
            raise ValueError(f"there is no method {document['method']}")
        given = model.parameters if isinstance(model, Model) else {}
        parameters = _decoded(document["parameters"])
        fields = _fields(document, cls(**given | parameters), parameters)
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error
    return fields | {"model": fields["model"].replace(**settings), "held": tuple(settings)}


def _fields(document: dict[str, Any], model: Model, parameters: dict[str, Any]) -> dict[str, Any]:
    # An editor may sort an object's keys, and `correlation` and `state` go by position.
    free = document["free"]
    if sorted(free) != sorted(document["estimate"]):
        raise InputError("its free parameters were edited, and no longer match its estimate.")
    form = form_of_parameters({name: np.shape(parameters[name]) for name in free})
    names = [name for name in (*_BY_NAME, "low", "high") if name in document]
    arrays: dict[str, Any] = {name: flattened(form, _decoded(document[name])) for name in names}
    if not np.array_equal(arrays["estimate"], flattened(form, parameters)):
        raise InputError("its parameters were edited, and no longer match its estimate.")
    arrays |= {name: float(_decoded(document[name])) for name in _NUMBERS}
    draws, correlation = arrays.get("draws"), document["correlation"]
    outcome = Outcome(
        interval=np.array([arrays.pop("low"), arrays.pop("high")]),
        **arrays,
        n_particles=int(document["n_particles"]),
        obstacle=str(document["obstacle"]),
        was_cut_short=bool(document.get("was_cut_short")),
        correlation=correlation and np.array(_decoded(correlation)).reshape(form.size, form.size),
        trace=[np.array(path) for path in _decoded(document["trace"])]
        if draws is None
        else [*draws],
        state=_decoded(document["state"]),
    )
    return {
        "model": model,
        "form": form,
        "outcome": outcome,
        "stored_origin": Origin(**document["origin"]),
        "notes": [str(note) for note in document["notes"]],
        **{name: str(document[name]) for name in ("method", "likelihood")},
        **{
            name: float(_decoded(document[name]))
            for name in ("log_likelihood", "log_likelihood_se")
        },
    }
