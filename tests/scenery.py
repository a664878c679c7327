"""Noise, light and scores for the tests of the default of `segment`."""

import numpy as np
from scipy import ndimage

from bayesmorph import metrics, scenes

SHAPE = (300, 310)
TRUTH = scenes.blobs(SHAPE, 3).astype(int)
DOWN, ACROSS = np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij")


def noise(seed=1, blur=0, shape=SHAPE):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return field / field.std()


def blurred(image, sigma=1):
    return ndimage.gaussian_filter(np.asarray(image, float), sigma)


def iou(result, truth):
    """The mean over the classes, under the best matching."""
    score = metrics.score(result.labels, truth + 1, match=True)
    return np.mean([entry["iou"] for entry in score["classes"]])


def chosen(result):
    return result.summary()["parameters"]
