"""A result keeps no copy of its input, so it must notice when the caller has written to that."""

import dask.array as da
import numpy as np
import pytest

import bayesmorph
from bayesmorph import scenes, video


def noisy(shape, rng):
    return scenes.add_noise(scenes.blobs(shape, 3, rng=rng), 0.3, rng)


@pytest.mark.parametrize("shape", [(60, 70), (500, 600)])
@pytest.mark.parametrize("ask", ["probabilities", "summary", "plot"])
def test_a_reused_buffer_is_refused(shape, ask):
    buffer = noisy(shape, 1)
    result = bayesmorph.segment(buffer, 3)
    buffer[...] = noisy(shape, 2)
    with pytest.raises(ValueError, match="written to since it was labelled"):
        getattr(result, ask)()
    assert "the input has changed" in repr(result)


def test_one_changed_pixel_of_a_small_image_or_its_mask_is_noticed():
    image, mask = np.ma.array(noisy((60, 70), 1), mask=False), np.ones((60, 70), bool)
    for array in image.data, image.mask, mask:
        result = bayesmorph.segment(image, 3, mask=mask)
        array[31, 17] = not array[31, 17]
        with pytest.raises(ValueError, match="written to"):
            result.probabilities()


def test_a_lazy_mask_does_not_hide_a_reused_buffer():
    buffer = noisy((60, 70), 1)
    result = bayesmorph.segment(buffer, 3, mask=da.ones(buffer.shape, dtype=bool))
    buffer += 1
    with pytest.raises(ValueError, match="written to"):
        result.probabilities()


def test_a_summary_that_was_asked_for_in_time_stays():
    labels = scenes.flip(scenes.blobs((60, 70), 3), 0.1)
    result = bayesmorph.clean(labels)
    summary = result.summary()
    labels[...] = result.labels
    assert result.summary() == summary and summary["changed_pixels"] > 0


def test_video_may_reuse_its_frame_and_its_mask():
    frame, mask = noisy((60, 70), 1), np.ones((60, 70), bool)
    segmenter = video.Segmenter(3, mask=mask)
    segmenter.label(frame)
    frame[...], mask[:9] = noisy((60, 70), 2), False
    segmenter.label(frame)
    assert segmenter.summary()["frames"] == 2
