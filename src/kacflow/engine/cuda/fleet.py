"""One flow at many values of its parameters, for the normalisers alone.

A `DeviceEngine` for each value would cost more Python than a small run takes on a GPU. Here the
records of one engine are copied for all, as rows of an array.
"""

from typing import NamedTuple

import numpy as np

from kacflow.compiler.cuda.device import Memory
from kacflow.compiler.cuda.mirror import Mirror
from kacflow.compiler.cuda.primitives import MOST_MEMBERS
from kacflow.compiler.memory import Record
from kacflow.engine.cuda.driver import DeviceEngine, Launches, Pace, keys_of_numbers
from kacflow.engine.cuda.population import Member

_SMALL_ARRAYS = "edges", "fresh_shares"
_BY_ROW = "log_increment", "ess", "log_variance", "log_skew", "lineages", "selected"


class Outcomes(NamedTuple):
    """By value of the parameters."""

    statuses: np.ndarray
    n_rows: np.ndarray  # that were completed
    log_increments: np.ndarray  # then by row; -inf beyond those


def run_fleet(engine: DeviceEngine, parameters: np.ndarray, seeds: np.ndarray) -> Outcomes:
    """What the engine would give with each row of `parameter_slots`, and that row's seed.

    The engine is loaded, has taken no step, and summarises no column. It stays as it is.
    """
    member = engine.population
    sizes = engine.sizes | {name: getattr(member, name).nbytes for name in _SMALL_ARRAYS}
    sizes |= dict.fromkeys(_BY_ROW, 8 * member.n_rows) | {"parameters": parameters[0].nbytes}
    sizes |= {"member": member.slots.nbytes, "trace": member.trace.slots.nbytes}
    sizes |= {"inputs": engine.inputs.slots.nbytes}
    sizes = {name: size + -size % 8 for name, size in sizes.items()}
    most = max(min(engine.device.memory_size // 2 // sum(sizes.values()), MOST_MEMBERS), 1)
    parts = [
        _run(engine, sizes, parameters[first : first + most], seeds[first : first + most])
        for first in range(0, len(seeds), most)
    ]
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))


def _run(
    engine: DeviceEngine, sizes: dict[str, int], parameters: np.ndarray, seeds: np.ndarray
) -> Outcomes:
    member, device, count = engine.population, engine.device, len(seeds)
    shared = Mirror(device, [member], [(member, "inputs", engine.inputs)])
    memory = Memory(device, {name: count * size for name, size in sizes.items()})
    start = memory.addresses
    own = {name: start[name] + size * np.arange(count) for name, size in sizes.items()}
    own["population"] = own["member"]
    own["selection_key"], own["stream_key"] = keys_of_numbers(seeds)

    def copies(name: str, record: Record, *fields: str) -> np.ndarray:
        rows = np.tile(shared.slots_of(record), (count, 1))
        for field in fields:
            rows[:, [*record.field_types].index(field)] = own[field]
        device.upload(start[name], rows)
        return rows

    copies("inputs", engine.inputs, "population", "parameters")
    copies("trace", member.trace, *_BY_ROW)
    members = copies(
        "member",
        member,
        "inputs",
        "trace",
        "selection_key",
        "stream_key",
        *_SMALL_ARRAYS,
        *engine.sizes,
    )
    if parameters.size:
        device.upload(start["parameters"], np.ascontiguousarray(parameters))
    launches = Launches([engine], count, start["member"])
    for first, stop in Pace().slices(member.n_rows, None):
        launches.queue_rows(stop - first)
        device.download(start["member"], members)
    statuses, reached = (members[:, [*Member.field_types].index(n)] for n in ("status", "row"))
    increments = np.empty((count, member.n_rows))
    device.download(start["log_increment"], increments)
    increments[np.arange(member.n_rows) >= reached[:, None]] = -np.inf
    return Outcomes(statuses, reached, increments)
