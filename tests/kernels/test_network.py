import numpy as np
import pytest
from naive import network as naive

from bayesmorph.core.image import Image
from bayesmorph.core.points import as_bands
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import network
from bayesmorph.methods.seeded import pyramid as scales
from bayesmorph.methods.seeded.bumps import Bumps
from bayesmorph.methods.seeded.classifier import Classifier, Network
from bayesmorph.methods.seeded.examples import measure_at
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
    ("shape", "spacing"),
    [((45, 141), (1, 1, 1)), ((3, 70), (1, 1, 3)), ((9, 14, 67), (1, 1, 1)), ((6, 17, 9), (2, 1, 4))],
)
def test_the_network_on_a_pyramid_equals_that_on_enlarged_planes(shape, spacing):
    pyramid, window = pyramid_of(len(shape)), Image(RNG.normal(size=shape), spacing=spacing).window()
    levels = pyramid(window)
    hidden, output = RNG.normal(size=(5, len(pyramid.planes) + 1)), RNG.normal(size=(3, 6))
    net = Network(hidden.astype("f4"), output.astype("f4"))
    planes, above = levels[-1].inside(levels[-1].planes), levels[-1]
    for level in levels[-2::-1]:
        enlarged = naive.enlarged(planes, level.factor_to(above), level.shape)
        planes, above = np.concatenate([level.inside(level.planes), enlarged]), level
    found = as_bands(net.scores_on(levels), window.shape).reshape(3, -1)
    assert np.allclose(found, net.scores(planes.reshape(len(planes), -1).T), atol=1e-3)

    labels = np.empty(window.shape, np.uint8)
    Classifier(pyramid, net).label(window, labels)
    assert (labels.reshape(-1) == found.argmax(axis=0) + 1).all()


def test_a_further_detailed_band_gets_the_planes_that_it_would_get_alone():
    bands = RNG.normal(size=(2, 40, 50))
    features = Features((), np.zeros(2), np.ones(2), np.zeros(2))
    both = scales.Pyramid(features, np.full(2, -9.0), np.full(2, 9.0), 2, scales.MOST_LEVELS[2], detailed=2)
    pixels = np.indices((1, 40, 50)).reshape(3, -1)
    found = both.at(Image(bands, 0).window(), pixels)
    for band in range(2):
        own = [plane.band == band for plane in both.planes]
        assert np.array_equal(found[:, own], pyramid_of(2).at(Image(bands[band]).window(), pixels))


@pytest.mark.parametrize("shape", [(1, 30, 45), (5, 9, 21)])
def test_bumps_on_a_box_equal_their_definition(shape):
    looks, corner = RNG.normal(size=(2, *shape)).astype("f4"), np.array([0, 7, 3])
    centres = RNG.uniform(0, np.add(shape, corner) - 1, (6, 3))
    reach, widths = np.array([2.0, 4.0, 5.0]), np.array([0.7, 1.5])
    bumps = Bumps(centres, RNG.normal(size=(6, 2)), RNG.normal(size=(6, 3)), reach, widths, (0, 0, 50))
    out = np.zeros((3, looks[0].size + 64), "f4")
    bumps.add_to(out, looks, corner)
    expected = bumps.at(np.indices(shape).reshape(3, -1).T + corner, looks.reshape(2, -1).T).T
    assert np.allclose(out[:, :-64], expected, atol=1e-5) and not out[:, -64:].any()
    assert np.abs(expected).max() > 0.3


def test_features_at_pixels_are_interpolated_from_their_cells():
    window = Image(RNG.normal(size=(21, 38))).window()
    for level in pyramid_of(2)(window):
        expected = naive.enlarged(level.inside(level.planes), level.cell, window.shape)
        assert np.allclose(
            level.at(np.indices(window.shape).reshape(3, -1)), expected.reshape(len(expected), -1), atol=1e-5
        )


def test_training_follows_its_definition():
    examples, offsets = RNG.normal(size=(90, 8)).astype("f4"), RNG.normal(size=(90, 3)).astype("f4")
    targets = RNG.dirichlet(np.ones(3), 90).astype("f4")
    batches = RNG.integers(90, size=(6, network.BATCH))
    noise, rates = RNG.normal(size=900).astype("f4"), np.linspace(0.1, 0.02, 6)
    hidden, output = RNG.normal(size=(5, 9)).astype("f4"), RNG.normal(size=(3, 6)).astype("f4")
    arguments = examples, offsets, targets, batches, noise, rates, hidden, output
    expected = naive.train(*arguments, network.MOMENTUM, network.MEMORY, network.NOISE_STRIDE)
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
