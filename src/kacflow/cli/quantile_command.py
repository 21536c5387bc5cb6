"""The options of `kacflow quantile`, which imports its work only when it runs."""

from typing import Annotated, Literal

from typer import Option

from kacflow.cli.flags import option, with_groups
from kacflow.cli.options import Data, DecimalMark, Outputs, Threads


@with_groups
def quantile(
    outputs: Outputs,
    data: Data = "-",
    column: Annotated[
        str | None, option(metavar="NAME", help="Not needed if there is one column of numbers.")
    ] = None,
    levels: Annotated[
        list[float] | None,
        option(
            "--level",
            "--quantile",
            metavar="LEVEL",
            help="From 0 to 1. Repeatable.  [default: 0.5]",
        ),
    ] = None,
    method: Annotated[
        Literal["sketch", "robbins-monro"],
        Option(help="The sketch takes rows in any order; Robbins-Monro needs a random one."),
    ] = "sketch",
    confidence: Annotated[float, Option(metavar="SHARE", help="That of the intervals.")] = 0.95,
    decimal: DecimalMark = None,
    n_threads: Threads = None,
    seed: Annotated[int | None, Option(hidden=True)] = None,  # common to all, but nothing is drawn
) -> None:
    """Find a column's quantiles, in constant memory.

    DATA may be of any length, and may be JSON lines too.
    """
    from kacflow.cli import quantiles

    options = {"method": method, "confidence": confidence, "n_threads": n_threads}
    quantiles.report_quantiles(data, column, decimal, levels or [0.5], options, outputs)
