"""The labels at a few pixels, from shared evidence, are those of the whole map."""

import numpy as np
import pytest

from bayesmorph import scenes
from bayesmorph.core.image import Image, whole
from bayesmorph.methods.maps import trials
from bayesmorph.methods.maps.clean import Learned
from bayesmorph.methods.maps.refine import score_smoother
from bayesmorph.methods.maps.scores import Scores
from bayesmorph.methods.shared.class_map import ClassMap
from bayesmorph.results.labelling import Labelling

SHAPE = 150, 171


@pytest.mark.parametrize("verb", ["clean", "clean with passes", "clean of many classes", "refine"])
@pytest.mark.parametrize("pixels_for_a_point", [0, 10**6], ids=["squares", "whole"])
def test_each_prior_gives_the_labels_of_the_whole_map(verb, pixels_for_a_point, monkeypatch):
    monkeypatch.setattr(trials, "PIXELS_FOR_A_POINT", pixels_for_a_point)
    rng = np.random.default_rng(0)
    mapped = np.where(scenes.blobs(SHAPE, 2, 1), scenes.blobs(SHAPE, 4, 9), scenes.blobs(SHAPE, 4, 1.2, 1))
    masks = (scenes.blobs(SHAPE, 9, 5, 2) > 0,)
    if verb == "refine":
        image = Image(np.eye(4)[mapped] + rng.random((*SHAPE, 4)), 2, masks)
        smoother = score_smoother(image, Scores(True, 1.0), np.arange(4) == 3)
    else:
        if "many" in verb:
            mapped += 4 * scenes.blobs(SHAPE, 5, 30, 3)
        image = Image(mapped.astype("u1"), None, masks)
        method = Learned(passes=5 if "passes" in verb else None)
        smoother = method.smoother(ClassMap(image, np.array([3], "u1"), 1.0))
    predictors = [
        smoother.fit(near / smoother.near, handicaps).predictor
        for handicaps in (None, np.array([0.3, 0, 0.1, 0]))
        for near in (0.5, 1, 2, 4, 30)
    ]
    assert trials.can_share(predictors[-1])

    # A third of the points lie on an edge of the image.
    places = rng.integers((0, -15, -15), np.add((1, *SHAPE), (0, 15, 15)), (400, 3))
    places = places.clip(0, np.subtract(image.shape, 1)).T
    codes = np.arange(5, dtype="u1") if verb == "refine" else None
    for predictor, found in zip(
        predictors, trials.labels_at(predictors, image.window(), places), strict=True
    ):
        expected = Labelling(image, predictor, codes, 1).labels.compute(image, whole(image.shape), 1)
        np.testing.assert_array_equal(found, expected[*places])
