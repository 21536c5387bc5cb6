"""Reading and writing tables. pandas is told the file's style, which kacflow must find out."""

import csv
import io
from functools import partial

import numpy as np

from cases import Case, Row

PEERS = ("pandas",)
PLAIN = {"sep": ",", "decimal": ".", "date_format": "%Y-%m-%d %H:%M:%S"}
GERMAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}


def columns(n_rows):
    rng = np.random.default_rng(1)
    return {
        "date": np.datetime64("2000-01-13T00:00") + np.arange(n_rows),
        "full": rng.lognormal(size=n_rows),
        "short": np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(size=n_rows).round(2)),
        "count": rng.poisson(20, n_rows),
    }


def text(n_rows, style, is_labelled):
    import pandas as pd

    frame = pd.DataFrame(columns(n_rows))
    if is_labelled:
        frame["station"] = "Station " + (frame["count"] % 7).astype(str)
    quoting = csv.QUOTE_NONNUMERIC if is_labelled else csv.QUOTE_MINIMAL
    frame.to_csv(file := io.BytesIO(), index=False, quoting=quoting, **style)
    return {"text": np.frombuffer(file.getvalue(), np.uint8)}


def reading(label, n_rows, style=PLAIN, is_labelled=False):
    data = partial(text, n_rows, style, is_labelled)
    return Row(f"{n_rows:,} rows{label}", data, n_rows, {"style": style}, {PEERS: 2})


CASES = {
    "read": Case(
        "Reading a CSV file of dates and three columns of numbers",
        PEERS,
        [
            *(reading("", n) for n in (100, 10_000, 1_000_000)),
            reading(", semicolons and decimal commas", 100_000, GERMAN),
            reading(", with quoted text", 100_000, is_labelled=True),
        ],
        ("kacflow_tables",),
        "ns per row",
        "sum of the numbers and the minutes",
        1e-12,
    ),
    "write": Case(
        "Writing that file",
        PEERS,
        [Row(f"{n:,} rows", partial(columns, n), n, targets={PEERS: 2}) for n in (100, 100_000)],
        ("kacflow_tables",),
        "ns per row",
        "size in bytes",
        0.01,
    ),
}
