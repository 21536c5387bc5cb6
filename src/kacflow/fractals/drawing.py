"""Pictures of attractors, in memory that does not grow with the number of points."""

import functools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory, memory_size
from kacflow.compiler.memory import address_of
from kacflow.compiler.primitives import LANES
from kacflow.compiler.threads import check_cancelled, in_threads, thread_count
from kacflow.engine.progress import progress_bar
from kacflow.fractals.attractor import outline, typical_points
from kacflow.fractals.frames import Frame, frame_around, rotation_of, sizes_of
from kacflow.fractals.kernels import Canvas, Game, orbits, player
from kacflow.fractals.system import MOST_POINTS, ORBIT_STEPS, AffineSystem, check_system
from kacflow.io.atomic import PathLike, atomic_path
from kacflow.io.writing import check_picture_name
from kacflow.laws.streams import Seed, child_seed, seed_sequence, seeded_words
from kacflow.plots.densities import LAYER_COLORS, paints, plot_picture, shade

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS_PER_PIXEL = 50
_TASK = 1 << 19  # points
_MOST_IN_A_CELL = 2**31 - 1
_PATH_SAMPLE = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Picture:
    """An attractor, drawn.

    Attributes
    ----------
    counts : ndarray of int
        Points by layer, row and column, with `antialias` cells to a pixel's side and the top row
        first. There is one layer, or with ``color="map"`` one for each of up to eight colours.
    extent : tuple of float
        Left, right, bottom and top; in three dimensions, of the projection.
    pixels : ndarray of uint8
        RGB, by row and column.
    """

    name: str
    counts: np.ndarray
    extent: tuple[float, float, float, float]
    n_points: int
    antialias: int
    _shade: Callable[[], np.ndarray] = field(repr=False)

    @functools.cached_property
    def pixels(self) -> np.ndarray:
        return self._shade()

    @property
    def width(self) -> int:
        """In pixels."""
        return int(self.counts.shape[2]) // self.antialias

    @property
    def height(self) -> int:
        """In pixels."""
        return int(self.counts.shape[1]) // self.antialias

    def save(self, path: PathLike) -> None:
        """Write the pixels alone, as .png, .jpg, .svg or .pdf, whole or not at all."""
        from matplotlib.image import imsave

        check_picture_name(path)
        with atomic_path(path) as temporary:
            imsave(temporary, self.pixels, format=Path(path).suffix[1:].lower(), origin="upper")

    def plot(self) -> "Figure":
        """The picture between axes."""
        return plot_picture(self.pixels, self.extent, self.name)

    def __repr__(self) -> str:
        return f"{self.name}: {self.n_points:,} points on {self.width:,} x {self.height:,} pixels"


def draw_fractal(
    system: AffineSystem,
    n_points: int | None = None,
    *,
    size: Any = 1024,
    color: str = "density",
    colormap: str | None = None,
    background: str = "white",
    path: bool = False,
    start: Any = None,
    view: Any = None,
    extent: Any = None,
    antialias: int = 2,
    seed: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Picture:
    """Play the chaos game into a picture.

    Parameters
    ----------
    system : AffineSystem
    n_points : int, optional
        By default 50 for each pixel, or 10,000 for a path.
    size : int or (width, height)
        In pixels. One number is the longer side, and the other then fits the attractor.
    color : {"density", "map"}
        Shade by the logarithm of the count, or also tint by the map that was applied last.
    colormap, background : str
        Matplotlib's names. The default colormap suits the background.
    path : bool
        Join each point to the next.
    start : array-like, optional
        Draw the one orbit of `chaos_game` from here, as a path does from the origin. Otherwise
        many orbits run at once, which start on the attractor.
    view : (azimuth, elevation), optional
        In degrees, for three dimensions; y is up. The default is (30, 20).
    extent : (left, right, bottom, top), optional
        What to show. By default, all of the attractor.
    antialias : int
        Cells to a pixel's side.
    seed : int, optional
        Gives the same counts for any `n_threads`.

    Examples
    --------
    >>> picture = kac.draw_fractal(kac.fractal("fern"), size=200, seed=1)
    >>> picture.save("fern.png")
    >>> picture.height
    200
    """
    check_system(system)
    check_choice("color", color, ("density", "map"))
    sizes, antialias = sizes_of(size), check_count("antialias", antialias, 1, 8)
    n_layers = min(system.n_maps, len(LAYER_COLORS)) if color == "map" else 1
    if n_points is not None:
        n_points = check_count("n_points", n_points, 1, MOST_POINTS)
    rotation, seed = rotation_of(view, system.n_dims), seed_sequence(seed)
    n_threads, is_single = thread_count(n_threads), path or start is not None
    if colormap is not None or background != "white":
        paints(colormap, background)  # a wrong name is better found before the work

    def check_room(width: int, height: int) -> int:
        n_bytes = 4 * n_layers * width * height * antialias**2
        # Two canvases, or one and its overflow; then the pixels, and the encoder's copies.
        check_memory(3 * n_bytes + 16 * width * height, f"{width:,} x {height:,} pixels")
        return n_bytes

    check_room(sizes[0], sizes[1] if len(sizes) > 1 else max(sizes[0] // 4, 1))
    typical = typical_points(system)
    seen = _to_be_seen(system, typical, rotation)
    if is_single:
        first = system.chaos_game(min(n_points or ORBIT_STEPS, _PATH_SAMPLE), start, seed=seed)
        seen = np.vstack([seen, first.points[: None if len(seen) > 2 else 1] @ rotation[:2].T])
    frame = frame_around(seen, sizes, extent, rotation, antialias)
    n_bytes = check_room(frame.width // antialias, frame.height // antialias)
    n_pixels = frame.width * frame.height // antialias**2
    n_points = n_points or (ORBIT_STEPS if path else _POINTS_PER_PIXEL * n_pixels)

    with progress_bar("Drawing", n_points, progress) as advance:
        if is_single:
            counts = _trace(system, frame, n_layers, n_points, start, path, seed, advance)
        else:
            n_threads = int(min(n_threads, max(memory_size() // (8 * n_bytes), 1)))
            counts = _play(system, frame, n_layers, n_points, typical, seed, n_threads, advance)
    thicken = path or n_points < n_pixels
    return Picture(
        name=system.name,
        counts=counts,
        extent=frame.extent,
        n_points=n_points,
        antialias=antialias,
        _shade=functools.partial(_shaded, counts, antialias, color, thicken, colormap, background),
    )


def _shaded(
    counts: np.ndarray, factor: int, color: str, thicken: bool, colormap: str | None, paper: str
) -> np.ndarray:
    return shade(counts, factor, color == "map", thicken, paints(colormap, paper))


def _to_be_seen(system: AffineSystem, typical: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """The outline; or, if that is unbounded or nearly empty, two corners round most points."""
    typical_seen = typical @ rotation[:2].T
    if (points := outline(system, typical)) is not None:
        seen = np.vstack([points @ rotation[:2].T, typical_seen])
        if np.ptp(seen, axis=0).max() <= 10 * np.ptp(typical_seen, axis=0).max():
            return seen
    return np.quantile(typical_seen, [0.01, 0.99], axis=0)


class _Counts:
    """A canvas of 32-bit cells, which is emptied into wider ones before any can overflow."""

    def __init__(self, frame: Frame, n_layers: int) -> None:
        self._shape = n_layers, frame.height, frame.width
        cells = np.zeros(math.prod(self._shape) + 1, np.int32)
        self.canvas = Canvas(
            counts=cells, width=frame.width, height=frame.height, n_layers=n_layers
        )
        self._room = _MOST_IN_A_CELL
        self._earlier: np.ndarray | None = None

    def reserve(self, n_marks: int) -> None:
        if n_marks > self._room:
            self._earlier, self._room = self.total().astype(np.int64, copy=False), _MOST_IN_A_CELL
            self.canvas.counts[:] = 0
        self._room -= n_marks

    def total(self) -> np.ndarray:
        cells = self.canvas.counts[:-1].reshape(self._shape)
        return cells if self._earlier is None else self._earlier + cells


def _trace(
    system: AffineSystem,
    frame: Frame,
    n_layers: int,
    n_points: int,
    start: Any,
    joined: bool,
    seed: Seed,
    advance: Callable[[int], None],
) -> np.ndarray:
    counts, done = _Counts(frame, n_layers), 0
    for points, maps in system.chaos_pieces(n_points, start, seed):
        with np.errstate(all="ignore"):
            cells = np.ascontiguousarray(frame.to_cells(points)[:, :2])
        counts.reserve(3 * len(maps))  # a segment marks no cell more often
        orbits()["trace"](
            counts.canvas.address, address_of(cells), address_of(maps), len(maps), bool(joined)
        )
        advance(done := done + len(maps))
    return counts.total()


def _play(
    system: AffineSystem,
    frame: Frame,
    n_layers: int,
    n_points: int,
    typical: np.ndarray,
    seed: np.random.SeedSequence,
    n_threads: int,
    advance: Callable[[int], None],
) -> np.ndarray:
    """Counts are whole numbers, so it does not matter which thread takes which task."""
    play, maps = player(system.n_dims), frame.conjugated(system)
    starts = np.zeros((3, len(typical)))
    starts[: system.n_dims] = frame.to_cells(typical).T
    firsts = range(0, n_points, _TASK)
    tasks, lock = iter(firsts), threading.Lock()

    def work(_: int) -> np.ndarray:
        counts = _Counts(frame, n_layers)
        game = Game(maps=maps, n_maps=system.n_maps, thresholds=system.probabilities.cumsum())
        while True:
            check_cancelled()
            with lock:
                if (first := next(tasks, None)) is None:
                    return counts.total()
                advance(first)
            keys, picks = seeded_words(child_seed(seed, first), 2 * LANES).reshape(2, -1)
            game.keys, game.points = keys.view(float), starts[:, picks % len(typical)].flatten()
            counts.reserve(_TASK)
            play(game.address, counts.canvas.address, min(_TASK, n_points - first))

    total, *others = in_threads(work, range(min(n_threads, len(firsts))), n_threads)
    total = total.astype(np.int64 if n_points > _MOST_IN_A_CELL else np.int32, copy=False)
    for other in others:
        total += other
    return total
