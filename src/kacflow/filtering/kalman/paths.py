"""Independent draws of whole paths given all the data, from the square-root smoother's links."""

import functools

import numpy as np

from kacflow.compiler.memory import Floats, Record, offset
from kacflow.compiler.native import Library, compile_functions
from kacflow.filtering.kalman.smoother import links_backwards
from kacflow.filtering.kalman.sources import add_multiple, copy
from kacflow.filtering.kalman.system import System

_DRAWS_AT_ONCE = 2**16  # which stay in the cache
_TABLES = "state_offsets", "state_loadings", "offsets", "loadings", "roots"


class Stretch(Record):
    """Some rows of `Links`. The tables of draws have the paths last."""

    n: int
    size: int
    n_paths: int
    state_offsets: Floats
    state_loadings: Floats
    offsets: Floats
    loadings: Floats
    roots: Floats
    noise: Floats  # from the last row
    sources: Floats  # with room for a second set
    states: Floats


def _fill(goal: Floats, values: Floats, width: int, n_paths: int) -> None:
    for i in range(width):
        for path in range(n_paths):
            goal[i * n_paths + path] = values[i]


def _add_product(goal: Floats, loadings: Floats, sources: Floats, width: int, own: Stretch) -> None:
    n_paths = own.n_paths
    for k in range(own.size):
        for i in range(width):
            loading = loadings[k * width + i]
            if loading != 0.0:
                row = offset(goal, i * n_paths)
                add_multiple(row, loading, offset(sources, k * n_paths), n_paths)


def draw_rows(own: Stretch, n_rows: int) -> int:
    n, size, sources, count = own.n, own.size, own.sources, own.size * own.n_paths
    earlier = offset(sources, count)
    for row in range(n_rows - 1, -1, -1):
        states, square = offset(own.states, row * n * own.n_paths), row * size * size
        _fill(states, offset(own.state_offsets, row * n), n, own.n_paths)
        _add_product(states, offset(own.state_loadings, row * size * n), sources, n, own)
        _fill(earlier, offset(own.offsets, row * size), size, own.n_paths)
        _add_product(earlier, offset(own.loadings, square), sources, size, own)
        noise = offset(own.noise, (n_rows - 1 - row) * count)
        _add_product(earlier, offset(own.roots, square), noise, size, own)
        copy(sources, earlier, count)
    return 0


@functools.cache
def _compiled() -> Library:
    return compile_functions(draw_rows)


def sample_paths(system: System, n_paths: int, rng: np.random.Generator) -> np.ndarray:
    """By row, state and path. What the data leaves diffuse stays at its mean."""
    n = system.n_states
    paths, sources = np.empty((system.n_rows, n, n_paths)), rng.standard_normal((n_paths, n)).T
    for links in links_backwards(system, system.n_rows):
        size, length = links.size, max(_DRAWS_AT_ONCE // (links.size * n_paths), 1)
        own = Stretch(n=n, size=size, n_paths=n_paths, sources=np.zeros((2 * size, n_paths)))
        own.sources[: len(sources)], sources = sources, own.sources[:size]
        for stop in range(len(links.rows), 0, -length):
            rows = slice(max(stop - length, 0), stop)
            for name in _TABLES:
                setattr(own, name, np.ascontiguousarray(getattr(links, name)[rows]))
            noise = rng.standard_normal((stop - rows.start, n_paths, size))
            own.noise, own.states = np.ascontiguousarray(noise.mT), paths[links.rows[rows.start] :]
            _compiled()["draw_rows"](own.address, len(noise))
    return paths
