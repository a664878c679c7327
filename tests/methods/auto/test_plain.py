"""A small board of generated scenes that have one plain answer, and some drawings."""

import numpy as np
import pytest
from scenery import blurred, chosen, noise
from scipy import ndimage

import bayesmorph
from bayesmorph import metrics, scenes

pytestmark = pytest.mark.filterwarnings("ignore:the image may hold fewer")


def regions(rng, shape, classes):
    return scenes.blobs(shape, classes, rng.uniform(4, 10), rng).astype(int)


def dots(rng, shape, classes):
    """The last class is a few small squares."""
    truth = regions(rng, shape, classes - 1)
    for row, column in rng.integers(0, np.subtract(shape, 8), (rng.integers(2, 12), 2)):
        truth[row : row + 8, column : column + 8] = classes - 1
    return truth


def bars(rng, shape, classes):
    return np.indices(shape)[rng.integers(2)] // rng.integers(2, 12) % classes


def tiles(rng, shape, classes):
    return (np.indices(shape) // rng.integers(2, 20)).sum(axis=0) % classes


def grid_lines(rng, shape, classes):
    on_lines = (np.indices(shape) % rng.integers(10, 90) == 0).any(axis=0)
    return np.where(on_lines, classes - 1, regions(rng, shape, classes - 1))


def scene(seed, layouts, most_classes):
    """Return a generator, a truth, and its (y, x, bands) image, whose classes are at least 1 apart."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, most_classes + 1)
    truth = rng.choice(layouts)(rng, tuple(rng.integers(150, 400, 2)), classes)
    steps = rng.permutation(np.cumsum(rng.uniform(1, 1.6, classes)))
    others = rng.uniform(0, 3, (classes, rng.choice([0, 0, 2, 5])))
    return rng, truth, np.column_stack([steps, others])[truth]


def ious(result, truth):
    return [entry["iou"] for entry in metrics.score(result.labels, truth + 1, match=True)["classes"]]


@pytest.mark.parametrize("seed", range(60))
def test_plain_scenes_get_their_count_and_their_labels(seed):
    rng, truth, image = scene(seed, [regions, dots, bars, tiles, grid_lines], 9)
    image = image + rng.choice([0, 0.02, 0.06]) * rng.normal(size=image.shape)
    result = bayesmorph.segment(image, channel_axis=-1)
    assert len(result.classes) == truth.max() + 1 and min(ious(result, truth)) > 0.99


@pytest.mark.parametrize("seed", range(20))
def test_blurred_edges_add_no_class(seed):
    rng, truth, image = scene(seed, [regions, dots], 5)
    image = blurred(image, (0.8, 0.8, 0)) + rng.choice([0, 0.03]) * rng.normal(size=image.shape)
    labels = bayesmorph.segment(np.rint(20 * image + 10).astype("u1"), channel_axis=-1).labels
    inside = ndimage.maximum_filter(truth, 5) == ndimage.minimum_filter(truth, 5)
    assert labels.max() == truth.max() + 1
    assert metrics.wrong_percent(labels[inside][None], truth[inside][None], match=True) < 0.1


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("light", [0, 2])
def test_noisy_scenes_with_and_without_uneven_light(seed, light):
    rng, truth, image = scene(seed, [regions], 4)
    down, across = np.indices(truth.shape) / np.reshape(truth.shape, (2, 1, 1))
    image = image + light * (down - (across - 0.3) ** 2)[..., None] + rng.normal(0, 0.35, image.shape)
    assert np.mean(ious(bayesmorph.segment(image, truth.max() + 1, channel_axis=-1), truth)) > 0.93


@pytest.mark.parametrize("grain", [0, 3])
def test_a_class_that_the_sample_misses_is_found_in_the_pixels(grain):
    truth = scenes.blobs((1500, 1500), 2, 30).astype(int)
    truth[701:705, 333:337] = 2
    image = (np.array([40, 200, 110])[truth] + grain * noise(shape=truth.shape)).astype("u1")
    for asked in None, 3:
        assert min(ious(bayesmorph.segment(image, asked), truth)) == 1


def test_bright_objects_do_not_make_a_varied_rest_plain():
    dim = scenes.blobs((400, 400), 3, 8) == 0
    image = 10 + dim * (25 + 5 * noise(2, 6, dim.shape)) + noise(shape=dim.shape)
    image[50:70, 50:70] = 900
    assert (bayesmorph.segment(image, 2).labels[dim] == 2).mean() > 0.95


def test_the_steps_of_a_saturated_gradient_are_no_classes():
    ramp = np.add.outer(np.linspace(0, 9, 200), np.zeros(200)) + 0.6 * noise(shape=(200, 200))
    image = np.dstack([ramp + 250, ramp + 248, ramp + 170]).clip(0, 255).astype("u1")
    image[60:140, 60:140] = 90 + 20 * noise(2, 2, (80, 80, 3))
    result = bayesmorph.segment(image, channel_axis=-1)
    assert len(result.classes) == 2 and not chosen(result)["texture"]


def page_of_strokes(inks):
    """Return six lines of thin strokes, in so many inks, on a page of class 0."""
    truth = np.zeros((500, 400), int)
    is_ink = np.random.default_rng(0).random((8, 380)) < 0.35
    for line in range(6):
        truth[10 + 14 * line : 18 + 14 * line, 10:390] = is_ink * (1 + line % inks)
    return truth


@pytest.mark.parametrize("n_classes", [4, None])
def test_the_paper_between_thin_strokes_is_paper(n_classes):
    truth = page_of_strokes(3)
    page = np.array([120, 10, 60, 250], np.uint8)[truth]
    expected = np.array([3, 1, 2, 4])[truth]
    np.testing.assert_array_equal(bayesmorph.segment(page, n_classes).labels, expected)


def test_pure_white_between_strokes_of_uneven_ink_is_paper():
    is_ink = page_of_strokes(1) == 1
    page = np.where(is_ink, 55 + 10 * noise(shape=is_ink.shape), 255).astype(np.uint8)
    np.testing.assert_array_equal(bayesmorph.segment(page, 2).labels == 1, is_ink)
