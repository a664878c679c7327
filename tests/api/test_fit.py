"""One model from several images."""

import tracemalloc
from collections.abc import Sequence

import numpy as np
import pytest

import bayesmorph
from bayesmorph import Raster, fit, metrics, scenes

pytestmark = pytest.mark.filterwarnings("ignore:the image does not look like")


def scene(number, classes=(0, 1, 2), shape=(100, 120), noise=0.2):
    truth = np.array(classes)[scenes.blobs(shape, len(classes), size=10 / (len(shape) - 1) ** 2, rng=number)]
    return truth + 1, truth + np.random.default_rng(number).normal(0, noise, shape)


def lines(truth):
    return truth * (np.arange(truth.shape[-2]) % 30 == 10)[:, None]


def wrong(model, truth, image, **options):
    return metrics.wrong_percent(model.apply(image, **options).labels, truth)


@pytest.mark.parametrize("has_seeds", [False, True])
def test_tiles_that_each_lack_a_class_teach_all_and_are_not_normalised(has_seeds):
    tiles = [
        scene(0, (0, 1)),
        scene(1, (1, 2), (90, 70)),
        scene(2, (2, 2)),
        scene(3, (0, 2)),
        scene(4, (0, 1)),
    ]
    seeds = [lines(truth) for truth, _ in tiles[:-1]] + [None] if has_seeds else None
    model = fit([image for _, image in tiles], 3, seeds=seeds)
    assert model.report["parameters"]["normalise"] is False
    assert all(wrong(model, *tile) < 3 for tile in [*tiles, scene(9)])


@pytest.mark.parametrize("has_seeds", [False, True])
def test_images_under_other_exposures_are_normalised_and_the_model_remembers(has_seeds, tmp_path):
    truths, images = zip(*map(scene, range(5)), strict=True)
    exposed = [
        gain * image + offset
        for image, gain, offset in zip(images, [1, 2, 0.5, 3, 9], [0, 3, 1, -1, 40], strict=True)
    ]
    model = fit(exposed[:4], 3, seeds=list(map(lines, truths[:4])) if has_seeds else None)
    model.save(tmp_path / "model.json")
    assert wrong(bayesmorph.load_model(tmp_path / "model.json"), truths[4], exposed[4]) < 3
    assert fit(exposed[:4], 3, normalise=False).report["parameters"]["normalise"] is False


def test_the_shading_of_each_image_is_removed():
    ramp = np.linspace(0, 2, 120)
    truths, images = zip(*map(scene, range(3)), strict=True)
    shaded = [images[0] + ramp, images[1] + ramp[::-1], images[2] + ramp[:100, None]]
    model = fit(shaded[:2], 3)
    assert all(wrong(model, truth, image) < 4 for truth, image in zip(truths, shaded, strict=True))


@pytest.mark.parametrize("method", ["auto", "morphology", "chain"])
def test_volumes_with_masks(method):
    truths, images = zip(*(scene(number, shape=(16, 40, 30 + number)) for number in range(2)), strict=True)
    mask = np.indices(truths[0].shape)[1] < 30
    model = fit(
        [np.where(mask, images[0], 99), images[1]], 3, masks=[mask, None], method=method, channel_axis=None
    )
    assert wrong(model, truths[1], images[1]) < 3


def test_bands_and_classes_are_matched_by_name():
    images, seeds = [], []
    for number, classes in enumerate([(0, 1), (1, 2)]):
        truth, image = scene(number, classes)
        order = slice(None, None, 1 - 2 * number)
        images.append(
            Raster(np.array([image, -(image**2)])[order], ("b", "y", "x"), 0, band_names=("a", "b")[order])
        )
        names = dict(enumerate(["crop", "town", "water"][number:][:2], 1))
        seeds.append(Raster(lines(truth - number), ("y", "x"), class_names=names))
    result = fit(images, seeds=seeds).apply(images[1])
    assert result.class_names == {1: "crop", 2: "town", 3: "water"}
    assert metrics.wrong_percent(result.labels, truth) < 3


def test_gaps_are_filled_and_an_atlas_sets_the_order():
    truths, images = zip(*map(scene, range(2)), strict=True)
    bands = [np.dstack([image, 2 * image[..., None] + [1, 5]]) for image in images]
    bands[0][:60, :, 0] = bands[1][40:, :, 1] = np.nan
    priors = [(truth[..., None] == [3, 1, 2]) + 0.5 for truth in truths]
    model = fit(bands, priors=priors, missing="fill", channel_axis=-1)
    assert wrong(model, truths[1] % 3 + 1, bands[1], priors=priors[1], channel_axis=-1) < 3


class Made(Sequence):
    def __init__(self, make, count):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


@pytest.mark.parametrize("has_seeds", [False, True])
def test_memory_does_not_grow_with_the_number_of_images(has_seeds, monkeypatch):
    monkeypatch.setattr("bayesmorph.api.collection.MOSAIC_PIXELS", 1 << 17)
    truth, image = scene(0, shape=(200, 200))
    peaks = []
    for count in 8, 8, 40:
        tracemalloc.start()
        model = fit(
            Made(lambda _: image.copy(), count),
            3,
            seeds=Made(lambda _: truth.copy(), count) if has_seeds else None,
            normalise=False,
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 12 * image.nbytes and wrong(model, truth, image) < 3


def test_bad_input_names_its_cause():
    truth, image = scene(0)
    for error, words, images, options in [
        (TypeError, "must be a list", image, {}),
        (ValueError, "is empty", [], {}),
        (ValueError, "each of the 2 images", [image, image], {"seeds": [truth]}),
        (
            ValueError,
            "image 2 of 2: .*band",
            [image[..., None], np.dstack([image] * 2)],
            {"channel_axis": -1},
        ),
        (ValueError, "image 2 of 2: .*seeds", [image, image], {"seeds": [truth, truth[1:]]}),
        (ValueError, "only the class 1", [image, image], {"seeds": [truth == 1, None]}),
        (ValueError, "masked", [image], {"masks": [truth < 0]}),
    ]:
        with pytest.raises(error, match=words):
            fit(images, **options)


@pytest.mark.parametrize("channel_axis", [..., None])
def test_segment_does_not_take_a_list_of_images_for_a_volume(channel_axis):
    with pytest.raises(ValueError, match=r"bayesmorph\.fit"):
        bayesmorph.segment([scene(0)[1], scene(1)[1]], 3, channel_axis=channel_axis)
