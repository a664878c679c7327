"""Any tiling, and any number of threads, gives the labels of the whole image at once."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import bayesmorph
from bayesmorph import Auto, scenes
from bayesmorph.grid.image import whole

EVERYTHING = Auto(stabilise="root", outliers=True, shading="fine", smoothing=1.1, rims=True, sweeps=3)
SEGMENTERS = ["auto", EVERYTHING, "meanfield", "mixture", "morphology", "icm", "chain"]
RUNS = [*(("segment", m) for m in SEGMENTERS), ("clean", "auto"), ("clean", "morphology"), ("refine", None)]


def run(verb, method, truth, **options):
    image = scenes.add_noise(truth, 0.5, 1)
    if verb == "segment":
        return bayesmorph.segment(image, 3, method=method, channel_axis=None, **options)
    if verb == "clean":
        return bayesmorph.clean(scenes.flip(truth, 0.25, 1), method=method, **options)
    return bayesmorph.refine(
        softmax(-((image[..., None] - np.arange(3)) ** 2), -1), channel_axis=-1, **options
    )


@pytest.mark.parametrize(("verb", "method"), RUNS, ids=lambda value: str(value)[:10])
@pytest.mark.parametrize(("shape", "wrap"), [((331, 421), None), ((120, 301), (0, 1)), ((70, 31, 37), 0)])
def test_small_tiles_on_two_threads(verb, method, shape, wrap):
    truth = scenes.blobs(shape, 3, 4)
    mask = np.ones(shape, bool)
    mask[10:25, 5:20] = False
    result = run(verb, method, truth, mask=mask, wrap=wrap, threads=1)
    image, labels = result._labelling.image, result._labelling.labels
    tiled = replace(labels, tiling=replace(labels.tiling, pixels=3000)).compute(image, whole(image.shape), 2)
    np.testing.assert_array_equal(tiled.reshape(shape), result.labels)


@pytest.mark.parametrize(("verb", "method"), RUNS[:1] + RUNS[4:6] + RUNS[-3:])
def test_a_wrapped_axis_has_no_edge(verb, method):
    truth = scenes.blobs((80, 90), 3, 4)
    result = run(verb, method, truth, wrap=1)
    given = result._given.original
    rolled = result.model.apply(np.roll(given, 20, 1), wrap=1, channel_axis=-1 if verb == "refine" else None)
    np.testing.assert_array_equal(rolled.labels, np.roll(result.labels, 20, 1))
