"""The options of `kacflow fractal`, which imports its work only when it runs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, Option

from kacflow.cli.flags import count, option, with_groups
from kacflow.cli.options import AsJson, Threads


@dataclass(frozen=True)
class Drawing:
    """Keyword arguments of `draw_fractal`. Lists of numbers are still text."""

    n_points: Annotated[
        int | None,
        option(
            "-n",
            "--points",
            parser=count,
            metavar="N",
            help="By default 50 a pixel, or 10,000 for a path or a table.",
        ),
    ] = None
    size: Annotated[
        str | None,
        option(metavar="PIXELS", help="The longer side, or WIDTHxHEIGHT.  [default: 1024]"),
    ] = None
    color: Annotated[
        Literal["density", "map"],
        Option("--color", "--colour", help="Shade by log density, or tint by the last map."),
    ] = "density"
    colormap: Annotated[
        str | None, option(metavar="NAME", help="One of Matplotlib's, for the density.")
    ] = None
    background: Annotated[str, Option(metavar="COLOUR", help="A name, or #RRGGBB.")] = "white"
    path: Annotated[bool, Option("--path", help="Join each point to the next.")] = False
    start: Annotated[str | None, option(metavar="X,Y[,Z]", help="Draw one orbit from here.")] = None
    view: Annotated[
        str | None,
        option(metavar="AZ,EL", help="Azimuth and elevation in degrees, in 3D.  [default: 30,20]"),
    ] = None
    extent: Annotated[
        str | None, option(metavar="L,R,B,T", help="Show this box, and not the whole attractor.")
    ] = None
    antialias: Annotated[int, Option(metavar="N", help="Cells to a pixel's side.")] = 2
    seed: Annotated[
        int | None, option(metavar="N", help="Gives the same picture on any number of threads.")
    ] = None
    n_threads: Threads = None


@with_groups
def fractal(
    source: Annotated[
        str,
        Argument(
            metavar="NAME|FILE.ifs",
            help="leaf, tree, sierpinski, dragon, fern, or a Fractint file. - is standard input.",
        ),
    ],
    drawing: Drawing,
    entry: Annotated[
        str | None,
        option("--entry", "--name", metavar="NAME", help="Which, if the file has several."),
    ] = None,
    measures: Annotated[
        bool, Option("--dimension", help="Estimate the box-counting dimension too.")
    ] = False,
    output: Annotated[
        str | None,
        option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write the picture (.png, .jpg, .svg, .pdf) or an orbit (.csv, .tsv, .parquet).",
        ),
    ] = None,
    plot: Annotated[
        str | None, option(metavar="FILE", help="Write the picture, when -o has the orbit.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw the attractor of an iterated function system."""
    from kacflow.cli import fractals

    fractals.report_fractal(source, entry, drawing, measures, output, plot, as_json)
