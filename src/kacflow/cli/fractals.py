"""`kacflow fractal`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kacflow.arguments import check_count
from kacflow.cli.flags import given
from kacflow.cli.fractal_command import Drawing
from kacflow.cli.options import Outputs
from kacflow.cli.reports import Report, check_outputs, publish
from kacflow.errors import InputError
from kacflow.fractals.attractor import box_dimension
from kacflow.fractals.drawing import draw_fractal
from kacflow.fractals.files import read_ifs
from kacflow.fractals.gallery import BUILT_INS, fractal
from kacflow.fractals.system import MOST_POINTS, ORBIT_STEPS, AffineSystem
from kacflow.io.writing import PICTURES

_TABLES = (".csv", ".tsv", ".parquet")


def report_fractal(
    source: str,
    entry: str | None,
    drawing: Drawing,
    measures: bool,
    output: str | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """-o takes the picture, or else the orbit as a table."""
    suffix = Path(output or "").suffix.lower()
    if output and suffix in PICTURES:
        if plot is not None:
            raise InputError("-o and --plot both name a picture. Give one of them.")
        output, plot = None, output
    elif output not in (None, "-") and suffix not in _TABLES:
        raise InputError(f"Cannot write {output}: end the name in {', '.join(PICTURES + _TABLES)}.")
    check_outputs(Outputs(output, plot, as_json), [source])
    system, options = _load(source, entry), _keywords(drawing)
    options.setdefault("seed", np.random.SeedSequence())  # one orbit, for a table and a picture
    fields, lines = _describe(system)
    if measures:
        fields["box_dimension"] = box_dimension(system).dimension
        lines.append(f"  box-counting dimension: about {fields['box_dimension']:.2f}")
    table = _orbit_table(system, options) if output else {}
    notes = [] if plot or output or as_json else ["-o picture.png draws it."]
    if plot is not None:
        picture = draw_fractal(system, **options)
        picture.save(plot)
        fields |= {
            name: getattr(picture, name) for name in ("n_points", "width", "height", "extent")
        }
        size = f"{picture.width:,} x {picture.height:,} pixels"
        notes.append(f"Wrote {plot}: {picture.n_points:,} points on {size}.")
    publish(Report("\n".join(lines), fields, lambda: table), Outputs(output, None, as_json), notes)


def _load(source: str, entry: str | None) -> AffineSystem:
    if source.lower() in BUILT_INS:
        if entry is not None:
            raise InputError(f"--entry is for an .ifs file, and {source} is a built-in.")
        return fractal(source)
    is_file = source == "-" or Path(source).suffix or os.path.exists(source)
    return read_ifs(source, entry) if is_file else fractal(source)


def _keywords(drawing: Drawing) -> dict[str, Any]:
    options = given(drawing)
    if drawing.n_points is not None:
        check_count("-n", drawing.n_points, most=MOST_POINTS)
    for name in {"size", "start", "view", "extent"} & options.keys():
        try:
            numbers = [float(part) for part in options[name].lower().replace("x", ",").split(",")]
        except ValueError:
            raise InputError(
                f"--{name} must be numbers with commas between them, not {options[name]!r}."
            ) from None
        options[name] = numbers[0] if len(numbers) == 1 else numbers
    return options


def _describe(system: AffineSystem) -> tuple[dict[str, Any], list[str]]:
    names = "name", "n_maps", "n_dims", "probabilities", "mean", "covariance", "fixed_points"
    deviations = np.sqrt(system.covariance.diagonal().clip(min=0))

    def shown(values: np.ndarray) -> str:
        if np.isnan(values).any():
            return "none is known, since its tails are heavy"
        return ", ".join(
            f"{x:.6g}" for x in values * (np.abs(values) > 1e-14 * np.abs(values).max()) + 0
        )

    maps = f"{system.n_maps} map{'s' * (system.n_maps > 1)}"
    return {name: getattr(system, name) for name in names}, [
        f"{system.name}: {maps} in {system.n_dims} dimensions",
        f"  mean: {shown(system.mean)}",
        f"  sd: {shown(deviations)}",
    ]


def _orbit_table(system: AffineSystem, options: dict[str, Any]) -> dict[str, Any]:
    """Each row has a step, the map that it applied and the point that it reached."""
    n_steps = options.get("n_points", ORBIT_STEPS)
    points, maps = system.chaos_game(n_steps, options.get("start"), seed=options["seed"])
    steps = {"step": np.arange(1, len(points)), "map": maps}
    return steps | dict(zip("xyz", points[1:].T, strict=False))
