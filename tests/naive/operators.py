import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(image, weights, **padding):
    """The values under each point of the structuring element, on a last axis."""
    padded = np.pad(image, [(side // 2,) * 2 for side in weights.shape], **padding or {"mode": "edge"})
    return sliding_window_view(padded, weights.shape)[..., weights != 0]


def weighted_rank(image, r, weights, **padding):
    """Repeat each value as often as its weight, sort, and count from the top."""
    repeated = np.repeat(windows(image, weights, **padding), weights[weights != 0].astype(int), axis=-1)
    return np.sort(repeated, axis=-1)[..., -r]


def binary_weighted_rank(image, r, weights):
    """Equation (4)."""
    return windows(image, weights) @ weights[weights != 0] >= r
