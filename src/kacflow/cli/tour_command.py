"""The options of `kacflow tsp`, which imports its work only when it runs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, Option

from kacflow.cli.flags import count, option, with_groups
from kacflow.cli.options import Cluster, DecimalMark, Outputs, Threads

_SOURCE_HELP = "TSPLIB, or a table of x and y, of latitude and longitude, or of distances."


@dataclass(frozen=True)
class Places:
    """Keyword arguments of `read_cities`."""

    source: Annotated[str | None, Argument(metavar="[FILE]", help=_SOURCE_HELP)] = None
    n_random: Annotated[
        int | None,
        option("--random", parser=count, metavar="N", help="N cities in the unit square instead."),
    ] = None
    columns: Annotated[
        list[str] | None,
        option("--column", metavar="NAME", help="A column of coordinates. Repeatable."),
    ] = None
    names: Annotated[str | None, option(metavar="NAME", help="The column of names.")] = None
    metric: Annotated[
        str | None,
        option(metavar="NAME", help="euclidean, manhattan, maximum, great-circle or matrix."),
    ] = None
    decimal: DecimalMark = None


@dataclass(frozen=True)
class Touring:
    """Keyword arguments of `tsp`."""

    closed: Annotated[
        bool, Option("--closed/--open", help="Whether the tour returns to its start.")
    ] = True
    start: Annotated[str | None, option(metavar="CITY", help="Its number or name.")] = None
    end: Annotated[str | None, option(metavar="CITY", help="The end of an open tour.")] = None
    seconds: Annotated[float | None, option(metavar="S", help="Search for this long.")] = None
    n_steps: Annotated[
        int | None,
        option("--steps", parser=count, metavar="N", help="Search for this many steps."),
    ] = None
    target: Annotated[float | None, option(metavar="LENGTH", help="Stop at this length.")] = None
    move: Annotated[
        Literal["lin-kernighan", "swap", "reverse", "lazy-swap", "shuffle"],
        Option(help="The others are the textbook's, and far weaker."),
    ] = "lin-kernighan"
    schedule: Annotated[
        str | None,
        option(
            metavar="NAME",
            help="geometric:HOT,COLD, logarithmic:SCALE, plateaus[:GROWTH,COUNT] or a temperature.",
        ),
    ] = None
    n_starts: Annotated[
        int | None, option("--starts", parser=count, metavar="N", help="Independent runs.")
    ] = None
    n_chains: Annotated[
        int | None, option("--chains", metavar="N", help="Chains that work together in a run.")
    ] = None
    seed: Annotated[
        int | None,
        option(metavar="N", help="Without --seconds, the same tour on any number of threads."),
    ] = None
    n_threads: Threads = None


@with_groups
def tsp(places: Places, touring: Touring, cluster: Cluster, outputs: Outputs) -> None:
    """Find a short tour of some cities.

    -o also writes TSPLIB's format, to a name that ends in .tour.
    """
    from kacflow.cli import tours

    tours.solve(places, touring, cluster, outputs)
