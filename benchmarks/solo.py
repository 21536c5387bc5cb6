"""What kacflow is held to on its own: a busy machine, start-up, memory and growth."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

import datasets
from cases import volatility_row
from environments import HERE, BenchmarkError, execute
from problems import Growth, Volatility
from report import figure, section, table, verdict

MAX_SLOWDOWN = 1.3
MAX_START_SECONDS = {"Empty cache": 20, "New model": 5, "Cached model": 2}
MAX_BYTES = 64


def busy(bench):
    def measure(n_threads):
        sizes = [(10_000, 1_000), (100_000, 200), (1_000_000, 40)]
        rows = [volatility_row(*size, {}, n_threads=n_threads) for size in sizes]
        # The best run would be the one that the other process happened to spare.
        return {
            row.label: median(found.seconds) * 1e9 / row.work
            for row, found in zip(rows, bench.measure("kacflow", "volatility", rows), strict=True)
        }

    alone = measure(n_threads=1)
    with _busy_process():
        crowded = measure(n_threads=2)
    lines = []
    for label in alone:
        ratio = crowded[label] / alone[label]
        times = [figure(alone[label]), figure(crowded[label])]
        goal = [f"at most {MAX_SLOWDOWN}x", verdict(ratio <= MAX_SLOWDOWN)]
        lines.append([label, *times, f"{ratio:.2f}x", *goal])
    return section(
        "Two threads beside a busy process",
        "Stochastic volatility; median time, in ns per particle-step:",
        table(
            ["Size", "One thread, idle", "Two threads, busy", "Ratio", "Target", "Result"], lines
        ),
    )


@contextmanager
def _busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def startup(bench):
    print("Running startup: kacflow", file=sys.stderr)
    # Each round compiles everything, so there are fewer of them than of other repetitions.
    rounds = [_start_from_empty_cache() for _ in range(2)]
    lines = []
    for label, limit in MAX_START_SECONDS.items():
        seconds = min(times[label] for times in rounds)
        lines.append([label, f"{seconds:.2f}", f"at most {limit}", verdict(seconds <= limit)])
    return section(
        "Whole process, to the first result",
        "`kacflow filter` with 10,000 particles on 200 rows; best time:",
        table(["Start", "Seconds", "Target", "Result"], lines),
    )


def _start_from_empty_cache():
    with tempfile.TemporaryDirectory() as name:
        # Each run leaves the cache in the state that the next one is named for.
        models = [Volatility(), Growth(), Volatility()]
        return {
            label: _time_command(model, Path(name))
            for label, model in zip(MAX_START_SECONDS, models, strict=True)
        }


def _time_command(model, folder):
    program = shutil.which("kacflow", path=sysconfig.get_path("scripts"))
    if program is None:
        raise BenchmarkError(f"The kacflow command is not installed for {sys.executable}.")
    data = folder / "data.csv"
    np.savetxt(data, datasets.series(model, 200)["ys"], header="y", comments="")
    arguments = [f"{HERE / 'models.py'}:{type(model).__name__}", data, "-n", 10_000, "--seed", 1]
    start = time.perf_counter()
    execute([program, "filter", *arguments, "--json"], KACFLOW_CACHE=str(folder / "cache"))
    return time.perf_counter() - start


def memory(bench):
    def peak(row):
        (found,) = bench.measure("kacflow", "volatility", [row], timed=False)
        return found.peak_bytes

    n_particles = 10_000_000
    # The first process may have to compile, which would raise the baseline.
    baseline = min(peak(volatility_row(100, 10, {})) for _ in range(2))
    lines = []
    for n_steps in (20, 200):
        row = volatility_row(n_particles, n_steps, {})
        size = (peak(row) - baseline) / n_particles
        lines.append([row.label, figure(size), f"under {MAX_BYTES}", verdict(size < MAX_BYTES)])
    return section(
        "Peak memory",
        f"Stochastic volatility; resident memory above the {baseline / 1e6:.0f} MB "
        "of a process with 100 particles:",
        table(["Size", "Bytes per particle", "Target", "Result"], lines),
    )


def everything(bench):
    print("Running everything: kacflow", file=sys.stderr)
    return execute([sys.executable, HERE / "everything.py"]).stdout


SOLO_CASES = {"busy": busy, "startup": startup, "memory": memory, "everything": everything}
