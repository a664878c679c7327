"""Turning and scaling float32 (features, n) points by their covariance."""

import math

import numpy as np

from bayesmorph.grid.sample import quantile
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.squares import products


def inverse_root(square: Array) -> Array:
    """A matrix that whitens that covariance. A direction with next to no variance is not blown up."""
    variances, axes = np.linalg.eigh(square)
    matrix: Array = (axes / np.sqrt(variances.clip(0) + 1e-3 * variances[-1] + 1e-30)).T[::-1]
    return matrix


def whitening(steps: Array, total: Array, floor: Array) -> Array:
    """The matrix that makes the noise in `steps` equal and independent, and a `total` covariance about 1."""
    if steps.shape[1] < 8 * len(steps):
        return np.eye(len(steps))
    sizes = np.square(steps).sum(axis=0)
    is_calm = (sizes <= quantile(sizes, 0.8)).astype(np.float32)
    matrix = inverse_root(products(steps, is_calm, steps) / (0.8 * len(sizes)) + np.diag(2 * floor))
    scaled: Array = matrix / math.sqrt(max((matrix @ total * matrix).sum(axis=1).max(), 1e-12))
    return scaled


def principal_axes(square: Array) -> Array:
    """The rows are unit vectors, in order of their falling variance under that covariance."""
    if len(square) == 1:
        return np.ones((1, 1))
    axes = np.linalg.eigh(square)[1].T[::-1]
    signed: Array = axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
    return signed
