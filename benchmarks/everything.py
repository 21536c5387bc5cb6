"""Time every public function and command at three sizes, and show how time and memory grow.

Each job has a process of its own. Run it twice, since the first run's figures include compiling.
"""

import argparse
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

from environments import BenchmarkError
from report import figure, section, table
from sweep import commands, functions
from worker import peak_bytes

MOST_GROWTH = 15  # at ten times the size, which allows for n log n and for the caches
NOTICEABLE_BYTES = 50e6
# A process starts with its parent's peak memory, so a small one launches each command.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
line = [sys.executable, "-m", "kacflow", *sys.argv[1:]]
child = subprocess.Popen(line, stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak)
sys.exit(status != 0)
"""


def call(job, size):
    """Seconds, CPU seconds and peak bytes. Quick calls are repeated, and the best counts."""
    work, times = job.prepare(size), []
    while len(times) < 5 and sum(seconds for seconds, _ in times) < 0.15:
        start, cpu_start = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - start, time.process_time() - cpu_start))
    return *min(times), peak_bytes()


def launch(job, size):
    line = [sys.executable, "-S", "-c", LAUNCHER, *job.prepare(size).split()]
    source = Path("data.csv")
    source.touch()
    with source.open() as rows:
        done = subprocess.run(line, stdin=rows, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(done.stderr)
    return tuple(map(float, done.stdout.split()))


def measure(name):
    job = JOBS[name]
    once = launch if name in commands.JOBS else call
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        once(job, job.small)
        return [once(job, size) for size in (job.small, job.usual, 10 * job.usual)]


def describe(name, found, counts_cpu):
    job, times = JOBS[name], [row[counts_cpu] for row in found]
    usual, large = (row[2] - found[0][2] for row in found[1:])
    growth = times[2] / times[1]
    is_steep = growth > MOST_GROWTH or large > MOST_GROWTH * usual + NOTICEABLE_BYTES
    return [
        name,
        f"{job.small:,}, {job.usual:,} {job.unit}",
        *(figure(1e3 * seconds) for seconds in times),
        f"{growth:.1f}x",
        f"{found[0][2] / 1e6:.0f} + {usual / 1e6:.0f}, {large / 1e6:.0f}",
        "STEEP" * is_steep,
    ]


def untimed():
    """The public names and the commands that no job's name mentions."""
    import kacflow as kac
    from kacflow.cli.app import app

    named = {word for name in functions.JOBS for word in re.findall(r"\w+", name)}
    public = {name for name in kac.__all__ if not functions.is_passive(name)}
    called = {name.split()[1] for name in commands.JOBS}
    listed = {one.name or one.callback.__name__ for one in app.registered_commands}
    return sorted(public - named) + sorted(listed - called)


def sweep(patterns, counts_cpu):
    if missing := untimed():
        raise BenchmarkError(f"benchmarks/sweep has no job for {', '.join(missing)}.")
    lines = []
    for name in JOBS:
        if any(re.search(pattern, name) for pattern in patterns):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                found = process.submit(measure, name).result()
            lines.append(describe(name, found, counts_cpu))
            print(*lines[-1], sep=" | ", file=sys.stderr)
    header = ["Job", "Small, usual", "Small", "Usual", "Ten times", "Growth", "MB", ""]
    return section(
        "Every function and command",
        "Milliseconds at a small size, a usual one and ten times that; then the peak memory at "
        "the small size, and what the other two add:",
        table(header, lines),
    )


JOBS = functions.JOBS | commands.JOBS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="that a job's name contains")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    arguments = parser.parse_args()
    print(sweep(arguments.patterns, arguments.cpu))
