"""A job for each command, as a whole process that writes its table and its picture."""

import numpy as np

from kacflow.io.writing import write_table
from sweep import Job
from sweep.functions import LEVEL, VOLATILITY, observe

OUTPUTS = "-o out.csv --plot out.png"
BANDS = f"--time date --quantile 0.05 --quantile 0.95 --no-fit --seed 1 {OUTPUTS}"


def on_rows(usual, line, model=VOLATILITY):
    def prepare(n):
        dates = np.datetime64("1700-01-01") + np.arange(n)
        write_table("data.csv", {"date": dates, "y": observe(model, n)})
        return line

    return Job(50, usual, "rows", prepare)


def sized(small, usual, unit, line):
    return Job(small, usual, unit, line.format)


JOBS = {
    "kacflow --help": sized(1, 1, "", "--help"),
    "kacflow models": sized(1, 1, "", "models"),
    "kacflow filter": on_rows(2000, f"filter volatility data.csv -n 1000 {BANDS}"),
    "kacflow filter, exact": on_rows(10_000, f"filter local-level data.csv {BANDS}", LEVEL),
    "kacflow smooth": on_rows(500, f"smooth volatility data.csv -n 1000 {BANDS}"),
    "kacflow forecast": on_rows(2000, f"forecast volatility data.csv -n 1000 {BANDS}"),
    "kacflow fit": on_rows(1000, f"fit local-level data.csv --time date {OUTPUTS}", LEVEL),
    "kacflow stream": on_rows(300, "stream volatility --time date -n 1000 --seed 1"),
    "kacflow simulate": sized(50, 10_000, "rows", f"simulate volatility --steps {{}} {OUTPUTS}"),
    "kacflow check": on_rows(1000, f"check volatility data.csv -n 1000 --seed 1 {OUTPUTS}"),
    "kacflow quantile": on_rows(10_000, f"quantile data.csv --column y --level 0.9 {OUTPUTS}"),
    "kacflow fractal": sized(1000, 10**7, "points", "fractal fern -n {} -o out.png"),
    "kacflow tsp": sized(10, 1000, "cities", f"tsp --random {{0}} --steps {{0}} {OUTPUTS}"),
}
