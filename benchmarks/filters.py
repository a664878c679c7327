"""The peers of the speed benchmark, each as a skilled user would write it."""

import cv2
import numpy as np
from scipy import ndimage
from sklearn.cluster import KMeans

cv2.setNumThreads(1)
SAMPLE = 20_000


def argmax_of(planes):
    """A running maximum, which is several times faster than stacking for `argmax`."""
    best = next(planes)
    labels = np.zeros(best.shape, np.uint8)
    for k, plane in enumerate(planes, 1):
        cv2.max(labels, cv2.bitwise_and(cv2.compare(plane, best, cv2.CMP_GT), k), labels)
        cv2.max(best, plane, best)
    return labels


def gaussian_vote(labels, classes, sigma=1.2):
    return argmax_of(
        cv2.GaussianBlur(cv2.compare(labels, k, cv2.CMP_EQ), (0, 0), sigma) for k in range(classes)
    )


def blurred_argmax(chances, sigma=1.2):
    if chances.shape[-1] > 128:  # more than OpenCV takes at once
        return argmax_of(cv2.GaussianBlur(plane, (0, 0), sigma) for plane in np.moveaxis(chances, -1, 0))
    return cv2.GaussianBlur(chances, (0, 0), sigma).argmax(axis=-1)


def k_means(pixels, classes):
    sample = pixels[np.random.default_rng(0).integers(len(pixels), size=SAMPLE)].astype(np.float32)
    return KMeans(classes, n_init=1, random_state=0).fit(sample)


def blur_and_look_up(image, classes):
    blurred = cv2.GaussianBlur(image, (0, 0), 1.5)
    table = k_means(blurred.reshape(-1, 1), classes).predict(np.arange(256, dtype=np.float32)[:, None])
    return cv2.LUT(blurred, table.astype(np.uint8))


def blur_and_predict(image, classes, ndim=2):
    blurred = cv2.GaussianBlur(image, (0, 0), 1.5) if ndim == 2 else ndimage.gaussian_filter(image, 1.5)
    pixels = blurred.reshape(np.prod(image.shape[:ndim]), -1)
    return k_means(pixels, classes).predict(pixels).reshape(image.shape[:ndim])


def blur_and_split(image, classes):
    """For a flat image of any type, as it comes."""
    if image.ndim == 2 and image.dtype == np.uint8:
        return blur_and_look_up(image, classes)
    bands = np.atleast_3d(np.nan_to_num(image) if image.dtype.kind == "f" else image)
    # OpenCV takes no more bands at once.
    parts = [cv2.GaussianBlur(bands[..., at : at + 128], (0, 0), 1.5) for at in range(0, bands.shape[2], 128)]
    pixels = (np.dstack(parts) if parts[1:] else parts[0]).reshape(-1, bands.shape[2])
    labels = k_means(pixels, classes).predict(pixels.astype(np.float32, copy=False))
    return labels.astype(np.uint8).reshape(image.shape[:2])


def graph_cut(image, classes, sd):
    """Given the true means and deviation."""
    from maxflow.fastmin import aexpansion_grid

    costs = (image[..., None] - np.arange(classes)) ** 2 / (2 * sd**2)
    return aexpansion_grid(costs, 1.5 * (1 - np.eye(classes)), max_cycles=2)


def hidden_markov(image, classes):
    """On a row scan, which costs it nothing to make."""
    from hmmlearn.hmm import GaussianHMM

    pixels = image.reshape(-1, 1)
    model = GaussianHMM(classes, n_iter=20, random_state=0, implementation="scaling").fit(pixels[:SAMPLE])
    return model.predict_proba(pixels).argmax(axis=1).reshape(image.shape)
