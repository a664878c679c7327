import numpy as np
import pytest

from bayesmorph import scenes, video
from bayesmorph.methods.published.ranks import Planes

SCENE = scenes.blobs((96, 260), 3) + 1


def test_the_previous_frame_votes():
    observed = np.ones((1, 6, 140), np.uint8)
    observed[0, 2, 5:8] = observed[0, 2, 130:133] = 2
    previous = observed.copy()
    previous[0, :, 100:] = 1
    # With rank 7, only the speck that the previous frame speaks against goes.
    planes = Planes(observed, 3, 8, previous=previous, persistence=2)
    planes.sweep((7, 7), 3)
    np.testing.assert_array_equal(planes.read(np.empty_like(observed)), previous)


def test_labels_flicker_less_with_the_previous_frame():
    frames = [scenes.add_noise(SCENE, 0.3, rng) for rng in range(8)]
    alone, together = (np.array(list(video.segment(frames, 3, persistence=votes))) for votes in (0, 2))
    assert (together[1:] != together[:-1]).mean() < 0.6 * (alone[1:] != alone[:-1]).mean()


@pytest.mark.parametrize("speed", [0, 1, 4])
def test_classes_keep_their_numbers_as_the_light_changes(speed):
    segmenter = video.Segmenter(3)
    for time in range(40):
        truth = SCENE[:, time * speed : time * speed + 96].copy()
        if 10 < time < 30:
            truth[truth == 3] = 2
        labels = segmenter.label(scenes.add_noise(truth, 0.25, time) + time / 20)
        assert (labels != truth).mean() < 0.02


def test_blank_frames_and_a_change_of_shape():
    segmenter, frame = video.Segmenter(3), scenes.add_noise(SCENE, 0.2)
    assert not segmenter.label(np.zeros_like(frame)).any()
    assert (segmenter.label(frame) != SCENE).mean() < 0.01
    assert not segmenter.label(frame * np.nan).any()
    assert segmenter.summary()["frames"] == 3
    with pytest.raises(ValueError, match="the first had"):
        segmenter.label(frame[:50])


def test_noise_at_the_start_and_a_dark_frame_hold_nothing():
    segmenter, frame = video.Segmenter(3), scenes.add_noise(SCENE, 0.2) + 5
    for _ in range(2):
        assert not segmenter.label(scenes.add_noise(0 * SCENE, 0.2)).any()
        assert (segmenter.label(frame) != SCENE).mean() < 0.01
