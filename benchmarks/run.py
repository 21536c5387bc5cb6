"""Time kacflow beside its peers, check that the answers agree, and print Markdown tables.

Exits with 1 if answers disagree or a library fails to run. A missed target is only reported.
"""

import argparse
import sys

import report
from agreement import disagreements, pooled
from cases import CASES, Contest
from datasets import MissingData
from environments import BenchmarkError, environment_of
from families import (
    annealing,
    approximation,
    cluster,
    exact,
    fitting,
    fractals,
    nonlinear,
    styles,
    tables,
)
from measuring import Bench
from solo import SOLO_CASES

CASES |= annealing.CASES
SOLO_CASES |= annealing.SOLO_CASES
SOLO_CASES |= {"islands": cluster.islands}
CASES |= approximation.CASES | fractals.CASES
SOLO_CASES |= approximation.SOLO_CASES
CASES |= fitting.CASES
SOLO_CASES |= fitting.SOLO_CASES
CASES |= exact.CASES | nonlinear.CASES | tables.CASES | styles.CASES


def parse_arguments():
    cases = [*CASES, *SOLO_CASES]
    libraries = sorted({environment_of(name) for case in CASES.values() for name in case.libraries})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=libraries,
        default=libraries,
        metavar="LIBRARY",
        help=f"any of {', '.join(libraries)}",
    )
    parser.add_argument("--runs", type=int, default=6, help="fewest timed runs of a row (6)")
    parser.add_argument("--seconds", type=float, default=1, help="time to fill with short runs (1)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in cases]:
        parser.error(f"no case is named {unknown[0]}; choose from {', '.join(cases)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    arguments.cases = arguments.cases or cases
    return arguments


def compare(bench, name, only):
    """Print one case's tables, and return its faults."""
    case = CASES[name]
    chosen = [library for library in case.libraries if environment_of(library) in only]
    if not chosen:
        return []
    results, faults, is_contest = [{} for _ in case.rows], [], isinstance(case, Contest)
    for library in chosen:
        try:
            rows = bench.measure(library, name, case.rows, seconds=case.seconds)
            for index, measured in enumerate(rows):
                results[index][library] = measured
        except MissingData as error:
            print(report.section(case.title, f"Not run: {error}"), flush=True)
            return []
        except BenchmarkError as error:
            faults.append(f"{name}, {library}: {error}")
    print((report.contest if is_contest else report.comparison)(case, results), flush=True)
    for row, found in zip(case.rows, results, strict=True):
        answers = {library: pooled(measured.answers) for library, measured in found.items()}
        faults += [
            f"{name}, {row.label}: {text}"
            for text in disagreements(answers, case.tolerance, same_algorithm=not is_contest)
        ]
    return faults


def main():
    arguments = parse_arguments()
    bench = Bench(arguments.runs, arguments.seconds)
    faults = []
    for name in arguments.cases:
        if name in CASES:
            faults += compare(bench, name, arguments.only)
        elif "kacflow" in arguments.only:
            try:
                print(SOLO_CASES[name](bench), flush=True)
            except MissingData as error:
                print(report.section(name, f"Not run: {error}"), flush=True)
            except BenchmarkError as error:
                faults.append(f"{name}: {error}")
    print(report.machine(bench.versions), flush=True)
    for fault in faults:
        print(f"FAILED {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
