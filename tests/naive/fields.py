import itertools

import numpy as np
from scipy import ndimage

from bayesmorph.kernels.meanfield import EVIDENCE


def relax(evidence, valid, near, far, knobs, sweeps):
    """Mean-field sweeps on whole (classes, sheets, rows, columns) arrays. Returns ids and scores."""
    half, slope, far_weight = knobs

    def gathered(beliefs, steps):
        padded, total = np.pad(beliefs, [(0, 0), *[(1, 1)] * 3]), np.zeros_like(beliefs)
        for step in steps:
            total += padded[:, *(slice(1 + d, 1 + d + n) for d, n in zip(step, valid.shape, strict=True))]
        return total

    scores = evidence
    for _ in range(sweeps):
        second, top = np.sort(np.concatenate([0 * scores[:1], scores]), axis=0)[-2:]
        doubt = np.maximum(half - (top - np.minimum(scores, second)) * slope // 256, 0)
        beliefs = np.where(scores == top, 2 * half - doubt, doubt) * valid
        scores = evidence + gathered(beliefs, near) + gathered(beliefs, far) * far_weight // 256
    return (scores.argmax(axis=0) + 1) * valid, scores


def quantise(logs, units):
    return np.maximum((logs - logs.max(axis=0)) * units + EVIDENCE, 0).astype(int)


def smooth(image, valid, sigmas, radii):
    def blurred(array):
        return ndimage.gaussian_filter(array.astype(float), sigmas, radius=radii, mode="constant")

    return blurred(image * valid) / np.maximum(blurred(valid), 1e-12)


def despike(image, valid, height):
    out = image.copy()
    for at in zip(*np.nonzero(valid), strict=True):
        others = valid.copy()
        others[at] = False
        box = tuple(slice(max(0, i - 1), i + 2) for i in at)
        around = np.sort(image[box][others[box]])
        if len(around) >= 3 and not around[1] - height <= image[at] <= around[-2] + height:
            out[at] = np.clip(image[at], around[1], around[-2])
    return out


def dissolve_rims(ids, values, means, between, width):
    out = ids.copy()
    for axis, at in itertools.product(range(3), np.ndindex(ids.shape)):
        step = np.eye(3, dtype=int)[axis] * width
        if width <= at[axis] < ids.shape[axis] - width:
            a, b = ids[tuple(at - step)], ids[tuple(at + step)]
            if between[a, ids[at], b]:
                out[at] = min((a, b), key=lambda k: abs(values[at] - means[k - 1]))
    return out
