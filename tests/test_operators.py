import itertools
import math

import numpy as np
import pytest
from naive import morphology as naive_morphology
from naive import operators as naive
from scipy import ndimage

from bayesmorph import Morphology, clean, operators, scenes
from bayesmorph.core import neighbourhoods
from bayesmorph.kernels.codegen.shuffles import sorting_network
from bayesmorph.methods.published.ranks import Planes
from bayesmorph.methods.shared.potts import Criterion, log_odds

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
SLANT = np.array([[1, 0, 0, 0, 1], [0, 1, 1, 1, 0], [1, 0, 0, 0, 1]]) | np.eye(3, 5, 1, dtype=int)
WEIGHTS = np.array([[1, 2, 0], [3, 5, 3], [0, 2, 1]])


def noise(shape, dtype="u1"):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "bf":
        return (rng.random(shape) < 0.5) if dtype == "?" else rng.normal(size=shape).astype(dtype)
    return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]


@pytest.mark.parametrize("size", range(1, 14))
def test_the_network_sorts_every_binary_input(size):
    wires = np.array(list(itertools.product((0, 1), repeat=size))).T.copy()
    for i, j in sorting_network(size):
        wires[[i, j]] = np.sort(wires[[i, j]], axis=0)
    assert (np.diff(wires, axis=0) >= 0).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (31, 37), (257, 263)])
@pytest.mark.parametrize("dtype", ["?", "u1"])
def test_ranks_equal_sorting(shape, dtype):
    image = noise(shape, dtype)
    for element, r in (
        (np.ones((3, 3)), 5),
        (np.ones((5, 5)), 13),
        (RING, 3),
        (np.ones((5, 7)), 9),
        (SLANT, 1),
    ):
        found = operators.rank(image, r, element)
        assert found.dtype == image.dtype
        np.testing.assert_array_equal(found, naive.weighted_rank(image, r, element))


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "f2", "f4", "f8"])
def test_weighted_ranks_keep_the_order_of_every_type(dtype):
    image = noise((20, 30), dtype)
    for r in 1, 9, 17:
        found = operators.weighted_rank(image, r, WEIGHTS, mode="constant", cval=1)
        assert found.dtype == image.dtype
        expected = naive.weighted_rank(image, r, WEIGHTS, mode="constant", constant_values=1)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("weights", "r"), [(WEIGHTS * 100, 801), (WEIGHTS - 2, 0), (WEIGHTS - 2, -3)])
def test_binary_images_take_any_whole_weights(weights, r):
    image = noise((20, 30), "?")
    expected = naive.binary_weighted_rank(image, r, weights)
    np.testing.assert_array_equal(operators.weighted_rank(image, r, weights), expected)


@pytest.mark.parametrize("mode", list(neighbourhoods.BORDERS))
@pytest.mark.parametrize(("shape", "dtype"), [((260, 270), "f4"), ((23, 50, 61), "u1")])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_they_stand_in_for_scipy(mode, shape, dtype, layout, monkeypatch):
    monkeypatch.setattr(neighbourhoods, "PIXELS_FOR_A_THREAD", 1000)
    monkeypatch.setattr(neighbourhoods, "SMALL", 1000)
    monkeypatch.setattr(operators, "TILE_BYTES", 20_000)
    image, border = np.asarray(noise(shape, dtype), order=layout), {"mode": mode, "cval": 1}
    image.flags.writeable = False
    cross = ndimage.generate_binary_structure(len(shape), 1)
    for name, element in itertools.product(
        ("erosion", "dilation", "opening", "closing"), (cross, np.ones((3, 5, 7)[: len(shape)]))
    ):
        expected = getattr(ndimage, f"grey_{name}")(image, footprint=element, **border)
        np.testing.assert_array_equal(getattr(operators, name)(image, element, threads=3, **border), expected)
    for size in 3, (3, 11, 1)[: len(shape)]:
        expected = ndimage.median_filter(image, size, **border)
        np.testing.assert_array_equal(operators.median(image, size, **border), expected)


def test_a_window_that_nearly_fills_the_image():
    image = noise((5, 132_000))
    np.testing.assert_array_equal(operators.erosion(image, (3, 1)), ndimage.minimum_filter(image, (3, 1)))


def test_opening_and_closing_are_dual_and_idempotent():
    image = scenes.flip(scenes.blobs((40, 50)), 0.1).astype(bool)
    opened = operators.opening(image, SLANT)
    assert (opened <= image).all() and opened.any()
    np.testing.assert_array_equal(operators.opening(opened, SLANT), opened)
    np.testing.assert_array_equal(operators.closing(~image, SLANT), ~opened)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda image: operators.median(image, 4), "odd sides"),
        (lambda image: operators.median(image, (3, 3, 3)), "footprint must be"),
        (lambda image: operators.erosion(image, np.tri(3)), "symmetric"),
        (lambda image: operators.erosion(image, np.zeros((3, 3))), "not empty"),
        (lambda image: operators.rank(image, 10), "from 1 to 9"),
        (lambda image: operators.weighted_rank(image, 1, WEIGHTS / 2), "whole numbers"),
        (lambda image: operators.weighted_rank(image, 1, WEIGHTS - 2), "boolean image"),
        (lambda image: operators.median(image, mode="ignore"), "mode must be"),
        (lambda image: operators.median(image, mode="constant", cval=-1), "cannot hold"),
        (lambda image: operators.median(image[0]), "2 or 3 axes"),
        (lambda image: operators.median(np.ma.masked_less(image, 99)), "no mask"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(noise((8, 8)))


@pytest.mark.parametrize(("w0", "w1"), [(0, 1), (1, 2), (2, 1), (0, 3)])
def test_the_icm_update_is_the_rank_operator(w0, w1):
    """Equation (11), a coding set at a time. It needs all eight neighbours, so the border is left blank."""
    observed = np.pad(scenes.flip(scenes.blobs((30, 40), size=3), 0.2), 4).astype(bool)
    current = observed.copy()
    for y, x in itertools.product((0, 1), repeat=2):
        of_zeros, of_ones = (operators.rank(current, r, RING, mode="constant") for r in (4 + w1, 4 - w0))
        current[y::2, x::2] = np.where(observed, of_ones, of_zeros)[y::2, x::2]
    swept = clean(observed, method=Morphology(w0=w0, w1=w1, max_iterations=1)).labels
    np.testing.assert_array_equal(swept, current)


def sweep_by_posterior(observed, classes, p, beta):
    """Maximise f(y | c) P(c | neighbours) at each pixel in turn."""
    current = observed.copy()
    for at in naive_morphology.coding_order(observed.shape):
        around = naive_morphology.neighbour_labels(current, at, 8)
        current[at] = max(
            [current[at], *around, *range(1, classes + 1)],
            key=lambda c: (
                (1 - p if c == observed[at] else p / (classes - 1)) * math.exp(beta * around.count(c))
            ),
        )
    return current


def sweep_by_rank(observed, classes, p, beta):
    rank, _ = Criterion(lambda value: value, beta).rank(log_odds(p, classes), 8)
    planes = Planes(observed, classes, 8)
    planes.sweep((rank, rank))
    return planes.read(np.empty_like(observed))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("p", "beta"), [(0.15, 0.5), (0.3, 1.4), (0.02, 0.7), (0.01, 0.1)])
def test_the_update_maximises_the_conditional_posterior(classes, p, beta):
    observed = scenes.flip(scenes.blobs((1, 20, 24), classes, 3), 0.3) + 1
    np.testing.assert_array_equal(
        sweep_by_rank(observed, classes, p, beta), sweep_by_posterior(observed, classes, p, beta)
    )


def test_the_result_is_constant_across_an_insensitivity_region():
    observed = scenes.flip(scenes.blobs((1, 20, 24), 4, 3), 0.3) + 1
    results = set()
    for k in 1, 2, 3, 4:
        inside = itertools.product((0.05, 0.2, 0.4), (k - 0.99, k - 0.5, k - 0.01))
        found = {
            sweep_by_posterior(observed, 4, p, log_odds(p, 4) / max(w, 0.1)).tobytes() for p, w in inside
        }
        assert len(found) == 1
        results |= found
    assert len(results) == 4
