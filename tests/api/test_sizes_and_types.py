"""Seeded properties, on each side of every size at which labelling takes another path."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import bayesmorph
from bayesmorph import methods, scenes, video
from bayesmorph.core.image import whole

INTEGERS = ["u1", "i1", "u2", "i2", ">u2", "u4", "i4", "u8", "i8"]
TYPES = [*INTEGERS, "f2", "f8", ">f4"]
SHAPES = [
    (7, 9),  # less than a vector
    (16, 32),  # up to here, 8-bit values are classified one by one
    (19, 27),
    (90, 63),  # narrower than a vector, so turned
    (182, 181),  # more than the fit samples
    (256, 512),  # up to here, 16-bit values are classified one by one
    (3, 43_691),  # one pixel more, in rows long enough to be aligned
    (9, 33, 31),
]
SEVERAL_TILES = (1025, 1027)


@cache
def truth(shape):
    return scenes.blobs(shape, 3, rng=sum(shape))


def whole_numbers(shape, dtype):
    """Values that both `dtype` and float32 hold exactly, in the upper half of a short type's range."""
    dtype = np.dtype(dtype)
    unit = np.clip((scenes.add_noise(truth(shape), 0.3, 5) + 1) / 4, 0, 1)
    if dtype.kind == "f":
        return np.rint(unit * 2000).astype(dtype)
    low, high = max(np.iinfo(dtype).min, -(1 << 20)), min(np.iinfo(dtype).max, 1 << 20)
    return np.rint(low + unit * (high - low)).astype(dtype)


def assert_consistent(result, image):
    """`apply` equals the fit, and small tiles equal the whole."""
    np.testing.assert_array_equal(result.model.apply(image).labels, result.labels)
    inner, labels = result._labelling.image, result._labelling.labels
    small = replace(labels, tiling=replace(labels.tiling, pixels=max(image.size // 5, 1)))
    tiled = small.compute(inner, whole(inner.shape), 1)
    np.testing.assert_array_equal(tiled.reshape(image.shape), result.labels)


def pairs(method):
    """Every type at the size of the 16-bit table; every shape with the types that have kernels or tables."""
    rng = np.random.default_rng(list(method.encode()))
    yield from (((3, 43_691), dtype) for dtype in TYPES)
    yield from ((shape, dtype) for shape in SHAPES for dtype in ("u1", "i2", rng.choice(TYPES)))
    yield SEVERAL_TILES, "u2"


@pytest.mark.parametrize("method", methods.METHODS["segment"])
def test_every_type_is_segmented_as_float32_is(method):
    for shape, dtype in pairs(method):
        image = whole_numbers(shape, dtype)
        result = bayesmorph.segment(image, 3, method=method, channel_axis=None)
        floats = bayesmorph.segment(image.astype("f4"), 3, method=method, channel_axis=None)
        assert np.mean(result.labels != floats.labels) <= 0.001, (shape, dtype)
        assert_consistent(result, image)


@pytest.mark.parametrize("method", ["auto", "morphology", "majority"])
def test_every_type_is_cleaned_as_float32_is(method):
    for shape, dtype in pairs(method):
        codes = np.unique(whole_numbers((19, 27), dtype))[[0, 5, -1]]
        noisy = codes[scenes.flip(truth(shape), 0.15, 6)]
        result = bayesmorph.clean(noisy, method=method)
        floats = bayesmorph.clean(noisy.astype("f4"), method=method)
        np.testing.assert_array_equal(result.labels, floats.labels, str((shape, dtype)))
        assert_consistent(result, noisy)


def test_every_type_is_refined_as_float32_is():
    for shape, dtype in pairs("refine"):
        scores = np.rint(100 * np.clip(scenes.add_noise(truth(shape) == 1, 0.3, 7), 0, 1)).astype(dtype)
        result, floats = (
            bayesmorph.refine(each, channel_axis=None, full_scale=100)
            for each in (scores, scores.astype("f4"))
        )
        assert np.mean(result.labels != floats.labels) <= 0.001, (shape, dtype)
        assert_consistent(result, scores)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2"])
def test_video_of_integers_is_labelled_as_float32_is(dtype):
    frame = whole_numbers((360, 400), dtype)
    labels, floats = (list(video.segment([each] * 2, 3))[-1] for each in (frame, frame.astype("f4")))
    assert np.mean(labels != floats) <= 0.001
