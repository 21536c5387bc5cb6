"""Markdown tables of times, ratios, answers and the machine."""

import os
import platform
from pathlib import Path

import numpy as np

from agreement import pooled, standard_error

NOT_RUN = "not run"
PER_SECOND = {"ns": 1e9, "µs": 1e6, "ms": 1e3}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def section(title, *paragraphs):
    return "\n\n".join([f"## {title}", *paragraphs]) + "\n"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def verdict(met):
    return "met" if met else "MISSED"


def comparison(case, results):
    """Describe a case. `results` maps libraries to their measurements, one mapping for each row."""
    scale = PER_SECOND[case.unit.split()[0]]

    def by_library(cell):
        rows = [
            [row.label]
            + [cell(row, found[name]) if name in found else NOT_RUN for name in case.libraries]
            for row, found in zip(case.rows, results, strict=True)
        ]
        return table(["Size", *case.libraries], rows)

    return section(
        case.title,
        f"Best time, in {case.unit}:",
        by_library(lambda row, measured: figure(min(measured.seconds) * scale / row.work)),
        _speed_ups(case, results, lambda measured: min(measured.seconds)),
        f"The {case.answer}, with its standard error over the replicates:",
        by_library(lambda row, measured: _estimate(measured.answers)),
    )


def contest(case, results):
    """Describe a case whose libraries differ in their algorithms, and so in their variances."""
    header = ["Size", "Library", "Runs", "Seconds a run", "sd", "Variance x seconds", case.answer]
    lines = [
        [row.label, name, *(_costs(found[name]) if name in found else [NOT_RUN] * 5)]
        for row, found in zip(case.rows, results, strict=True)
        for name in case.libraries
    ]
    return section(case.title, table(header, lines), _speed_ups(case, results, _cost), case.note)


def _variance(measured):
    return np.var(measured.answers, axis=0, ddof=1).mean()


def _cost(measured):
    return _variance(measured) * np.median(measured.seconds)


def _costs(measured):
    n = len(measured.answers)
    return [
        str(n),
        figure(np.median(measured.seconds)),
        figure(np.sqrt(_variance(measured))),
        # The standard error of a variance of normal answers; less when an answer is a vector.
        f"{_cost(measured):.2g} ± {np.sqrt(2 / (n - 1)):.0%}",
        _estimate(pooled(measured.answers)),
    ]


def _speed_ups(case, results, cost):
    return table(
        ["Size", "Ours", "Against", "Speed-up", "Target", "Result"],
        [
            [row.label, ours, *_ratio(found, ours, peers, target, cost)]
            for row, found in zip(case.rows, results, strict=True)
            for ours in case.ours
            for peers, target in row.targets.items()
        ],
    )


def _ratio(found, ours, peers, target, cost):
    best = {name: cost(found[name]) for name in peers if name in found}
    if ours not in found or not best:
        return [", ".join(peers), NOT_RUN, f"{target}x", NOT_RUN]
    fastest = min(best, key=best.get)
    speed_up = best[fastest] / cost(found[ours])
    result = verdict(speed_up >= target)
    if absent := [name for name in peers if name not in best]:
        result += f" (without {', '.join(absent)})"
    return [fastest, f"{figure(speed_up)}x", f"{target}x", result]


def _estimate(answers):
    error = standard_error(answers)
    if not error > 0:
        return f"{np.mean(answers):.6f}"
    decimals = int(np.clip(1 - np.floor(np.log10(error)), 0, 6))
    return f"{np.mean(answers):.{decimals}f} ± {error:.{decimals}f}"


def machine(versions):
    return section(
        "Hardware and versions",
        f"{_processor()}, {os.cpu_count()} logical cores, "
        f"{platform.system()} on {platform.machine()}.",
        table(
            ["Environment", "Versions"],
            [
                [environment, ", ".join(f"{name} {version}" for name, version in packages.items())]
                for environment, packages in versions.items()
            ],
        ),
    )


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or "Unknown processor"
