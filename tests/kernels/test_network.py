import numpy as np
import pytest
from naive import network as naive

from bayesmorph.core.image import Image
from bayesmorph.core.points import as_bands
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import network
from bayesmorph.methods.seeded import pyramid as scales
from bayesmorph.methods.seeded.examples import measure_at
from bayesmorph.methods.seeded.network import Network, NetworkPredictor
from bayesmorph.methods.shared.features import Features

RNG = np.random.default_rng(0)


def pyramid_of(ndim):
    features = Features((), np.zeros(1), np.ones(1), np.zeros(1))
    return scales.Pyramid(features, np.array([-9.0]), np.array([9.0]), ndim, scales.MOST_LEVELS[ndim])


@pytest.mark.parametrize("shape", [(19, 37), (7, 9, 21)])
def test_the_finest_level_is_the_smoothed_image_and_its_derivatives(shape):
    image = np.where(RNG.random(shape) < 0.6, np.nan, RNG.normal(size=shape)).astype(np.float32)
    level = pyramid_of(len(shape))(Image(image).window())[0]
    sharp, soft, *found = level.inside(level.planes).reshape(-1, *shape)
    assert np.array_equal(sharp, image, equal_nan=True)
    assert np.allclose(soft, naive.soften(image), atol=1e-6, equal_nan=True)
    for at in np.argwhere(~np.isnan(soft[(slice(1, -1),) * len(shape)]))[::7] + 1:
        assert [plane[tuple(at)] for plane in found] == pytest.approx(naive.derivatives(soft, at), abs=2e-3)


@pytest.mark.parametrize(
    ("shape", "spacing", "is_direct"),
    [
        ((45, 141), (1, 1, 1), True),
        ((3, 70), (1, 1, 3), False),
        ((9, 14, 67), (1, 1, 1), False),
        ((6, 17, 9), (2, 1, 4), True),
    ],
)
def test_the_network_on_a_pyramid_equals_that_on_enlarged_planes(shape, spacing, is_direct):
    pyramid, window = pyramid_of(len(shape)), Image(RNG.normal(size=shape), spacing=spacing).window()
    levels, fine = pyramid(window), len(pyramid.kinds[0]) * is_direct
    columns = sum(map(len, pyramid.kinds)) - fine + 1
    hidden, output = (
        RNG.normal(size=(5, columns)).astype("f4"),
        RNG.normal(size=(3, 5 + fine + 1)).astype("f4"),
    )
    planes, above = levels[-1].inside(levels[-1].planes), levels[-1]
    for level in levels[-2::-1]:
        if is_direct and level is levels[0]:
            planes = np.maximum(np.tensordot(hidden[:, 1:], planes, 1) + hidden[:, :1, None, None], 0)
        planes = np.concatenate(
            [level.inside(level.planes), naive.enlarged(planes, level.factor_to(above), level.shape)]
        )
        above = level
    flat = planes.reshape(len(planes), -1)
    expected = (
        output[:, :-1] @ np.roll(flat, -fine, 0) + output[:, -1:]
        if is_direct
        else Network(hidden, output).scores(flat.T)
    )
    found = NetworkPredictor(pyramid, Network(hidden, output), None).scores(window)
    assert np.allclose(as_bands(found, window.shape).reshape(3, -1), expected, atol=1e-3)


def test_features_at_pixels_are_interpolated_from_their_cells():
    window = Image(RNG.normal(size=(21, 38))).window()
    for level in pyramid_of(2)(window):
        expected = naive.enlarged(level.inside(level.planes), level.cell, window.shape)
        assert np.allclose(
            level.at(np.indices(window.shape).reshape(3, -1)), expected.reshape(len(expected), -1), atol=1e-5
        )


@pytest.mark.parametrize("fine", [0, 3])
def test_training_follows_its_definition(fine):
    examples, targets = RNG.normal(size=(90, 8)).astype("f4"), RNG.dirichlet(np.ones(3), 90).astype("f4")
    draws = (
        RNG.integers(90, size=(6, network.BATCH)),
        RNG.normal(size=900).astype("f4"),
        RNG.integers(300, size=6),
    )
    hidden, output = RNG.normal(size=(5, 8 - fine)).astype("f4"), RNG.normal(size=(3, 6 + fine)).astype("f4")
    arguments = examples, targets, *draws, np.linspace(0.1, 0.02, 6), hidden, output
    expected = naive.train(*arguments, network.MOMENTUM, network.MEMORY)
    network.train(*arguments)
    assert np.allclose(hidden, expected[0], atol=1e-4) and np.allclose(output, expected[1], atol=1e-4)


def test_scattered_places_are_measured_in_order_and_without_reading_the_rest():
    values, sizes = RNG.random((2000, 3000), np.float32), []
    places = np.concatenate([RNG.integers(values.size, size=20), np.arange(500) * 3001, [0, 0]])

    def measure(window, pixels):
        sizes.append(window.values.size)
        return window.values[0][tuple(pixels)]

    assert (
        measure_at(Image(values), places, Tiling((0, 9, 9), (1, 8, 8)), measure) == values.flat[places]
    ).all()
    assert sum(sizes) < values.size / 10 and len(sizes) < 40
