"""Classes keep their numbers as the light, and the classes' shares, change."""

import numpy as np
import pytest

from bayesmorph import Raster, TimeLapse, clean, scenes, segment

THREE, TWO = scenes.blobs((120, 150), 3), scenes.blobs((120, 150), 2)
ROWS, COLUMNS = np.mgrid[:120, :160] % 40 - 20
FILMS = {
    "bleaching": ([np.roll(THREE, 3 * at, 1) for at in range(12)], np.geomspace(1, 0.3, 12)),
    "growing cells": ([1 * (np.hypot(ROWS, COLUMNS) < 3 + at) for at in range(12)], np.geomspace(1, 0.4, 12)),
    "the bright class leaves": ([TWO] * 2 + [0 * TWO] * 3 + [TWO] * 2, np.geomspace(1, 0.6, 7)),
    "the dark class leaves": (
        [THREE] * 2 + [np.maximum(THREE, 1)] * 3 + [THREE] * 2,
        np.geomspace(1, 0.6, 7),
    ),
    "frames out of order": ([THREE] * 7, [1, 0.4, 1, 0.35, 0.6, 4, 0.8]),
}


@pytest.mark.parametrize("seeded", [False, True])
@pytest.mark.parametrize("name", FILMS)
def test_every_frame_is_right(name, seeded):
    truths, lights = FILMS[name]
    rng = np.random.default_rng(1)
    frames = [
        rng.normal(9 + light * (truth + 0.3), 0.12) for truth, light in zip(truths, lights, strict=True)
    ]
    lapse = TimeLapse(segment(frames[0], truths[0].max() + 1), seeded=seeded)
    for frame, truth in zip(frames, truths, strict=True):
        assert (lapse.apply(frame).labels != truth + 1).mean() < 0.03


def test_masked_and_dropped_frames_disturb_nothing():
    frame = scenes.add_noise(THREE, 0.15)
    lapse = TimeLapse(segment(frame, 3))
    assert not lapse.apply(frame * np.nan).labels.any()
    assert not lapse.apply(0 * frame - 9).labels.any()
    labels = lapse.apply(0.9 * frame, mask=TWO > 0).labels
    assert (labels != (THREE + 1) * TWO).mean() < 0.02


def test_a_cleaned_map_has_no_brightness_to_follow():
    with pytest.raises(TypeError, match="segment"):
        TimeLapse(clean(THREE))


@pytest.mark.parametrize("fault", ["shutter", "fixed pattern", "static", "dropped"])
def test_a_faulty_frame_holds_nothing_and_disturbs_nothing(fault):
    rng = np.random.default_rng(0)
    lit = rng.normal(2000 + 1000.0 * TWO, 150)
    faulty = {
        "shutter": rng.normal(100, 3, TWO.shape),
        "fixed pattern": rng.normal(100 + 8.0 * THREE, 3),
        "static": rng.normal(2500, 900, TWO.shape),
        "dropped": np.full(TWO.shape, 2900.0),
    }[fault]
    lapse = TimeLapse(segment(lit, 2))
    assert not lapse.apply(faulty).labels.any()
    assert (lapse.apply(lit).labels != TWO + 1).mean() < 0.02


def test_names_last_through_new_fits_and_means_are_the_frames_own():
    rng = np.random.default_rng(0)
    frames = [rng.normal(9 + light * THREE, 0.12) for light in np.geomspace(1, 0.3, 4)]
    names = {1: "a", 2: "b", 3: "c"}
    seeds = Raster((THREE + 1) * (np.arange(120) % 20 == 5)[:, None], ("y", "x"), class_names=names)
    lapse = TimeLapse(segment(frames[0], seeds=seeds))
    results = [lapse.apply(frame) for frame in frames]
    assert [result.class_names for result in results] == [names] * 4
    assert results[-1].summary()["classes"][2]["mean"] == pytest.approx(9.6, abs=0.02)
