"""Check and time kacflow on a GPU, beside smcx and a JAX scan, in one run of under ten minutes.

    python benchmarks/gpu.py [--out FOLDER] [--simulate]

It installs nothing: pytest, pytest-xdist, Hypothesis and both peers must be importable here. A part
that fails or runs out of time is reported, and the rest still run. The exit status is 1 unless
every part ran and all answers agree.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import datasets
from agreement import disagreements
from environments import HERE, environment_of, interpreter
from problems import ESS_THRESHOLD, EVERY_STEP, Tracking, Volatility

SECONDS = 560  # in all
WANTED_SPEED_UP, WANTED_RATE = 3, 1e10
# Without these, XLA asks the host at every step whether to resample.
GRAPHS = "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE"


class Row(NamedTuple):
    label: str
    data: dict
    options: dict
    work: int = 0  # particle-steps


class Side(NamedTuple):
    name: str
    library: str
    options: dict
    variables: dict


class Case(NamedTuple):
    name: str
    rows: list[Row]
    sides: list[Side]
    seconds: int  # for each side


def choose_cases(simulate):
    def size(n, small):
        return small if simulate else n

    def filtering(model, n, n_steps, threshold=ESS_THRESHOLD, n_series=1, **more):
        n, n_steps, n_series = (
            size(n, 500 + n // 10**4),
            size(n_steps, 5),
            min(n_series, size(n_series, 3)),
        )
        options = {"n_particles": n, "ess_threshold": threshold} | more
        options |= {"n_series": n_series} if n_series > 1 else {}
        label = f"{n_series:,} x " * (n_series > 1) + f"N = {n:,}, T = {n_steps:,}"
        label += "".join(f", {name} {value}" for name, value in more.items())
        return Row(label, datasets.series(model, n_steps), options, n * n_steps * n_series)

    platform = {"BENCHMARK_PLATFORM": size("cuda", "cpu")}
    ours = Side("kacflow", "kacflow_gpu", {"device": size("cuda", "simulator")}, {})
    on_cpu = Side("kacflow on the CPU", "kacflow_gpu", {"device": "cpu"}, {})
    scan, smcx = Side("JAX scan", "jax", {}, platform), Side("smcx", "smcx", {}, platform)
    graphs = Side("JAX scan in a graph", "jax", {}, platform | {"XLA_FLAGS": GRAPHS})
    large = [filtering(Volatility(), 10**6, 2000), filtering(Volatility(), 10**7, 2000)]
    # These show the cost of a step's launches, of bringing the particles home, and of two options.
    overheads = [filtering(Volatility(), 10**3, 2000), filtering(Volatility(), 10**7, 2)]
    for more in {"quantiles": [0.05, 0.5, 0.95]}, {"resampling": "multinomial"}:
        overheads.append(filtering(Volatility(), 10**6, 500, **more))
    batch = filtering(Volatility(), 2048, 1000, n_series=1000)
    n_rows = size(200, 20)
    sampling = [
        Row(f"N = {n:,}, {n_rows:,} rows", _regression(n_rows), {"n_particles": n})
        for n in (size(200_000, 1000), size(5 * 10**6, 25_000))
    ]
    n, n_rows = size(1024, 64), size(300, 3)
    options = {"n_particles": n, "n_draws": size(1000, 100)}
    fitting = Row(f"N = {n:,}, T = {n_rows}", datasets.series(Volatility(), n_rows), options)
    options = {"n_particles": size(10**4, 300), "n_iterations": size(20, 2)}
    iterating = Row(f"N = {options['n_particles']:,}, T = {n_rows}", fitting.data, options)
    return [
        Case("volatility", large, [ours, scan, smcx, graphs], 110),
        Case("volatility", overheads, [ours], 40),
        Case("tracking", [filtering(Tracking(), 10**6, 300, EVERY_STEP)], [ours, scan], 40),
        Case("batch", [batch], [ours, on_cpu], 40),
        Case("evidence", sampling[:1], [ours, on_cpu], 60),
        Case("evidence", sampling[1:], [ours], 40),
        Case("iterated", [iterating], [ours, on_cpu], 40),
        Case("squared", [fitting], [ours, on_cpu], 40),
    ]


def _regression(n_rows):
    rng = np.random.default_rng(0)
    predictors = rng.standard_normal((n_rows, 8))
    signs = np.sign(predictors.mean(axis=1) + rng.logistic(size=n_rows))
    return {"rows": signs[:, None] * predictors, "prior_sd": np.full(8, 5.0)}


class Runner:
    """Runs commands one at a time, within the time that is left, and keeps their logs."""

    def __init__(self, folder, simulate):
        self.simulate = simulate
        self.folder, self.deadline, self.faults = folder, time.monotonic() + SECONDS, []
        source = [str(HERE.parent / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.variables = os.environ | {"PYTHONPATH": os.pathsep.join(source)}
        if nvcc := shutil.which("nvcc"):  # its toolkit has the maths library too
            self.variables.setdefault("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))

    def run(self, name, arguments, seconds, python=sys.executable, **variables):
        """Python with these arguments. Returns its last line, or None if it failed."""
        log, began = self.folder / f"{name}.log", time.monotonic()
        with log.open("w") as file:
            try:
                status = subprocess.run(
                    [python, *arguments],
                    cwd=HERE.parent,
                    env=self.variables | variables,
                    stdout=file,
                    stderr=file,
                    timeout=max(min(seconds, self.deadline - began), 0),
                ).returncode
            except subprocess.TimeoutExpired:
                status = "out of time"
        last = log.read_text().strip().rpartition("\n")[2][:300]
        print(f"{name}: {time.monotonic() - began:.0f} s", flush=True)
        if status:
            self.faults.append(f"{name} failed ({status}): {last}")
        return None if status else last

    def measure(self, case, side, name):
        """Each row's answers and seconds, or None."""
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        options = [row.options | side.options for row in case.rows]
        job = {"library": side.library, "case": case.name, "options": options, "packages": []}
        (folder / "job.json").write_text(json.dumps(job | {"min_runs": 4, "min_seconds": 0}))
        for index, row in enumerate(case.rows):
            np.savez(folder / f"{index}.npz", **row.data)
        # A rehearsal borrows the peers' environments for the CPU from `run.py`.
        python = interpreter(environment_of(side.library)) if self.simulate else sys.executable
        seconds = SECONDS if self.simulate else case.seconds
        if self.run(name, [HERE / "worker.py", folder], seconds, python, **side.variables) is None:
            return None
        return json.loads((folder / "result.json").read_text())["rows"]


def describe(case, row, results, simulate):
    """The lines of one row's report. A simulator's times mean nothing, so they are left out."""
    yield f"{case.name}, {row.label}"
    seconds = {name: float(np.median(result["seconds"])) for name, result in results.items()}
    for name, result in results.items():
        answers = result["answers"]
        line = f"  {name:20} {np.mean(answers):12.3f}, sd {np.std(answers, ddof=1):.3f}"
        if not simulate:
            line += f" {seconds[name]:9.4f} s (spread {np.ptp(result['seconds']):.4f})"
            line += f" {row.work / seconds[name]:9.2e} particle-steps/s" * (row.work > 0)
        yield line
    ours = seconds.pop("kacflow", None)
    if ours and seconds and not simulate:
        speed_up = min(seconds.values()) / ours
        yield f"  kacflow is {speed_up:.2f} times as fast as the fastest of the others"
        if case.name == "volatility":
            met = speed_up >= WANTED_SPEED_UP and row.work / ours >= WANTED_RATE
            verdict = "met" if met else "missed"
            yield f"  the aim, {WANTED_SPEED_UP}x and {WANTED_RATE:.0e} a second, is {verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT", "gpu-results"))
    parser.add_argument("--simulate", action="store_true", help="rehearse on the CPU, at toy sizes")
    arguments = parser.parse_args()
    folder, simulate = arguments.out.resolve(), arguments.simulate
    folder.mkdir(parents=True, exist_ok=True)
    runner, lines = Runner(folder, simulate), []

    if not simulate:
        probe = "from kacflow.compiler.cuda.device import open_device; print(open_device().name)"
        if (name := runner.run("device", ["-c", probe], 30)) is None:
            sys.exit(runner.faults[0])
        tests = ["-m", "pytest", "tests/cuda", "-q", "-m", "", "-k", "hardware", "-n", "8"]
        lines += [f"On {name}", f"Tests: {runner.run('tests', tests, 170) or 'FAILED'}"]

    for number, case in enumerate(choose_cases(simulate)):
        measured = {
            side.name: runner.measure(
                case, side, f"{number}-{case.name}-{side.name}".replace(" ", "-")
            )
            for side in case.sides
        }
        for index, row in enumerate(case.rows):
            results = {name: rows[index] for name, rows in measured.items() if rows}
            answers = {name: result["answers"] for name, result in results.items()}
            runner.faults += [f"{case.name}: {fault}" for fault in disagreements(answers, 0.0)]
            lines += describe(case, row, results, simulate)

    report = "\n".join([*lines, *(runner.faults or ["Everything ran, and all answers agree."])])
    (folder / "report.txt").write_text(report + "\n")
    print(f"\n{report}")
    sys.exit(bool(runner.faults))


if __name__ == "__main__":
    main()
