"""`kacflow tsp`."""

import dataclasses
import re
from typing import Any

from kacflow.cli.cluster import connected
from kacflow.cli.flags import given
from kacflow.cli.options import Cluster, Outputs
from kacflow.cli.reports import INTERRUPTED, Report, check_outputs, publish
from kacflow.cli.tour_command import Places, Touring
from kacflow.errors import InputError
from kacflow.optimize.annealing.schedules import Geometric, Logarithmic, Plateaus
from kacflow.optimize.tours.cities import Cities
from kacflow.optimize.tours.files import read_cities
from kacflow.optimize.tours.result import is_tour_file
from kacflow.optimize.tours.solve import tsp


def solve(places: Places, touring: Touring, cluster: Cluster, outputs: Outputs) -> None:
    notes = []
    check_outputs(outputs, [places.source])
    options = given(touring) | {"schedule": _schedule(touring.schedule)}
    cities = _cities(places, touring.seed)
    with connected(cluster) as executor:
        tour = tsp(cities, executor=executor, **options)
    if outputs.table is not None and is_tour_file(outputs.table):
        tour.save(outputs.table)
        notes.append(f"Wrote {outputs.table}.")
        outputs = dataclasses.replace(outputs, table=None)
    keys = "length", "tour", "names", "closed", "lengths", "n_steps", "stopped", "seconds"
    fields = {key: getattr(tour, key) for key in keys}
    if tour.length % 1 == 0 and abs(tour.length) < 2**53:
        fields["length"] = int(tour.length)
    status = INTERRUPTED if tour.stopped == "interrupt" else 0
    publish(Report(repr(tour), fields, tour.columns, tour.plot, status), outputs, notes)


def _cities(places: Places, seed: int | None) -> Any:
    if (places.source is None) == (places.n_random is None):
        raise InputError("Give a FILE of cities or --random N, but not both.")
    if places.n_random is None:
        return read_cities(**given(places))
    if len(given(places)) > 1:
        raise InputError("--column, --names, --metric and --decimal are for a FILE.")
    cities = Cities.random(places.n_random, seed)
    return dataclasses.replace(cities, numbers=cities.numbers + 1)


def _schedule(text: str | None) -> Any:
    if text is None:
        return None
    kinds = {"geometric": Geometric, "logarithmic": Logarithmic, "plateaus": Plateaus}
    name, *numbers = re.split("[:,]", text.lower())
    try:
        return kinds[name](*map(float, numbers)) if name in kinds else float(text)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            "--schedule must be geometric:HOT,COLD, logarithmic:SCALE, plateaus, "
            f"plateaus:GROWTH,COUNT or a temperature, not {text!r}."
        ) from None
