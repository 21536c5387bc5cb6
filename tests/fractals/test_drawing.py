import pickle
import tracemalloc

import numpy as np
import pytest
from matplotlib.image import imread
from statistics_checks import assert_mean_is

import kacflow as kac
from kacflow.fractals import drawing

FERN, GASKET = kac.fractal("fern"), kac.fractal("sierpinski")


def moments(picture):
    """The mean and the covariance of the cells' centres, less what the cells' size adds."""
    counts, (left, right, bottom, top) = picture.counts.sum(axis=0), picture.extent
    rows, columns = np.nonzero(counts)
    side = (right - left) / counts.shape[1]
    assert side == pytest.approx((top - bottom) / counts.shape[0])
    points, weights = (
        [left + side * (columns + 0.5), top - side * (rows + 0.5)],
        counts[rows, columns],
    )
    covariance = np.cov(points, aweights=weights, ddof=0) - side**2 / 12 * np.eye(2)
    return [*np.average(points, axis=1, weights=weights), *covariance.ravel()]


@pytest.mark.parametrize("name", ["leaf", "tree", "dragon", "fern"])
def test_a_picture_holds_every_point_and_has_the_exact_moments(name):
    system = kac.fractal(name)
    pictures = [kac.draw_fractal(system, 100_001, size=300, seed=seed) for seed in range(12)]
    assert {picture.counts.sum() for picture in pictures} == {100_001}
    exact = [*system.mean, *system.covariance.ravel()]
    assert_mean_is([*map(moments, pictures)], exact, 0.01 * system.covariance.max() ** 0.5)


@pytest.mark.parametrize(
    ("view", "axes"),
    [
        ((0, 0), [[1, 0, 0], [0, 1, 0]]),
        ((90, 0), [[0, 0, -1], [0, 1, 0]]),
        ((0, 90), [[1, 0, 0], [0, 0, -1]]),
    ],
)
def test_three_dimensions_are_projected(view, axes):
    rng, axes = np.random.default_rng(1), np.array(axes)
    system = kac.AffineSystem(
        rng.uniform(-0.4, 0.4, (3, 3, 3)), rng.normal(size=(3, 3)), [0.2, 0.3, 0.5]
    )
    pictures = [kac.draw_fractal(system, 20_000, size=300, view=view, seed=s) for s in range(12)]
    exact = [*axes @ system.mean, *(axes @ system.covariance @ axes.T).ravel()]
    assert_mean_is([*map(moments, pictures)], exact, 0.01)


def test_the_frame_takes_in_a_starved_tip():
    leaf = kac.fractal("leaf")
    frames = [
        kac.draw_fractal(s, 1).extent for s in (leaf, leaf.with_probabilities([0.7007, 0.2993]))
    ]
    np.testing.assert_allclose(*frames, atol=3e-3)


def test_threads_and_overflow_change_no_count(monkeypatch):
    options = {"n_points": 2_500_000, "size": 64, "color": "map", "seed": 1}
    one, three = (kac.draw_fractal(FERN, n_threads=n, **options).counts for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one.sum(axis=(1, 2)) / one.sum(), FERN.probabilities, atol=1e-3)
    monkeypatch.setattr(drawing, "_MOST_IN_A_CELL", 600_000)
    wide = kac.draw_fractal(FERN, n_threads=2, **options).counts
    assert wide.dtype == np.int64
    np.testing.assert_array_equal(one, wide)


@pytest.mark.parametrize(("count", "options"), [(10**7, {}), (10**6, {"start": [0, 0]})])
def test_memory_does_not_follow_the_points(count, options):
    kac.draw_fractal(FERN, 1, size=64, **options)
    tracemalloc.start()
    kac.draw_fractal(FERN, count, size=64, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * count


def test_a_start_draws_that_very_orbit_and_a_path_joins_it():
    options = {"size": 50, "antialias": 1, "extent": (0, 1, 0, 1), "start": [0.9, 0.9], "seed": 1}
    x, y = GASKET.chaos_game(9000, [0.9, 0.9], seed=1).points[1:].T
    exact = np.histogram2d(-y, x, 50, [[-1, 0], [0, 1]])[0]
    assert np.abs(kac.draw_fractal(GASKET, 9000, **options).counts[0] - exact).sum() <= 2

    halving = kac.AffineSystem([np.diag([0.5, 0.5])], [[0.005, 0.255]])
    line = kac.draw_fractal(halving, 1, path=True, **options | {"start": [1.5, 0.51]}).counts[0]
    assert np.argwhere(line).tolist() == [[24, column] for column in range(37, 50)]


def test_shading_is_smooth_at_edges_and_darker_where_dense(tmp_path):
    picture = kac.draw_fractal(FERN, size=(120, 200), seed=1)
    picture.save(tmp_path / "fern.png")
    np.testing.assert_array_equal(
        np.rint(255 * imread(tmp_path / "fern.png")[..., :3]), picture.pixels
    )
    cells = picture.counts[0].reshape(200, 2, 120, 2)
    filled, light = (cells > 0).sum(axis=(1, 3)), picture.pixels.mean(axis=2)
    by_cover = [light[filled == n].mean() for n in range(5)]
    assert by_cover[0] == 255
    assert np.all(np.diff(by_cover) < 0)
    assert np.corrcoef(np.log(cells.sum(axis=(1, 3))[filled == 4]), light[filled == 4])[0, 1] < -0.9
    assert picture.plot().axes[0].get_xlim() == picture.extent[:2]
    assert pickle.loads(pickle.dumps(picture)).width == picture.width


def test_each_map_has_its_colour():
    pixels = kac.draw_fractal(GASKET, size=100, color="map", background="black", seed=1).pixels
    left, right, top = pixels[50:, :45], pixels[50:, 55:], pixels[:35]
    assert [part.sum(axis=(0, 1)).argmax() for part in (left, right, top)] == [2, 1, 0]


@pytest.mark.parametrize("offsets", [[[0, 0]], [[1, 2]], [[0, 0], [0, 1]], [[1e9, 0], [1e9, 1e-3]]])
def test_a_point_or_a_line_can_be_drawn(offsets):
    system = kac.AffineSystem([np.eye(2) / 2] * len(offsets), offsets)
    picture = kac.draw_fractal(system, 1000, size=40, seed=1)
    assert picture.counts.sum() == 1000
    assert picture.pixels.min() < 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 900_000}, "GB"),
        ({"size": (10**6, 10**6)}, "1,000,000 x 1,000,000 pixels"),
        ({"size": 10**30}, "size must be"),
        ({"size": 0}, "size must be"),
        ({"n_points": -1}, "n_points must be"),
        ({"color": "red"}, "color must be"),
        ({"colormap": "nice"}, "colormap must be"),
        ({"background": "blak"}, "background must be"),
        ({"view": (0, 0)}, "three dimensions"),
        ({"extent": (1, 0, 0, 1)}, "in order"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(kac.InputError, match=message):
        kac.draw_fractal(FERN, **options)
