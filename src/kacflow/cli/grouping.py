"""The results of `--by`, as one report."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kacflow.cli.console import complain, reworded
from kacflow.cli.inputs import listed
from kacflow.cli.reports import BAD_INPUT, Report, labelled, table_of
from kacflow.io.text import aligned

_SHOWN = 20


def warn_of_twins(keys: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for key in dict.fromkeys(keys):
        if (twin := seen.setdefault(" ".join(key.casefold().split()).rstrip("."), key)) != key:
            warnings.warn(f"{twin!r} and {key!r} are taken as two series.", stacklevel=1)


def many_report(results: Any) -> Report:
    first, by = next(iter(results.values())), results.by
    # Parameters that were fitted to each series.
    names = first.fit.names if hasattr(first, "fit") and first.fit.setup else []
    rows = [
        (str(key), f"{len(run.mean):,}", _likelihood(run), *(_estimates(run) if names else ()))
        for key, run in results.items()
    ]
    if len(rows) > _SHOWN:
        rows[_SHOWN:] = [("...", *[""] * (2 + len(names)))]
    title = repr(first).partition("\n")[0]
    n_rows = sum(len(run.mean) for run in results.values())
    lines = [
        title.partition("(")[0] if names else title,
        f"  {len(results):,} series, {n_rows:,} rows; log-likelihood: {_likelihood(results)}",
        *aligned([(by, "rows", "log-likelihood", *names), *rows]),
    ]
    failures = results.failures
    for error in list(failures.values())[:_SHOWN]:
        complain("Error", error)
    if failures:
        lines.append(f"  No answer for {len(failures):,} more: {listed(list(failures))}.")
    fields = {
        "log_likelihood": results.log_likelihood,
        "log_likelihood_se": results.log_likelihood_se,
        "by": by,
        "series": dict(results),
        "failures": {key: reworded(error) for key, error in failures.items()},
    }
    status = BAD_INPUT if failures else 0
    return Report("\n".join(lines), fields, lambda: _stacked(results, by), results.plot, status)


def _estimates(result: Any) -> list[str]:
    return [f"{value:.4g}" for value in result.fit.outcome.estimate]


def _likelihood(result: Any) -> str:
    error = result.log_likelihood_se
    return f"{result.log_likelihood:.2f}" + (f" ± {error:.2g}" if error > 0 else "")


def _stacked(results: Mapping[Any, Any], by: str) -> dict[str, Any]:
    tables = [table_of(run) for run in results.values()]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return labelled(columns, np.repeat(list(results), [len(r.mean) for r in results.values()]), by)
