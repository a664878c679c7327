"""Slow, obvious versions of the pyramid's filters and of the network's training."""

import itertools

import numpy as np
from scipy import ndimage, special


def soften(image):
    taps = np.ones((1,) * image.ndim)
    for axis in range(image.ndim):
        taps = taps * np.reshape([1, 2, 1], [3 if a == axis else 1 for a in range(image.ndim)])
    sums, weights = (
        ndimage.convolve(each * 1.0, taps, mode="constant")
        for each in (np.nan_to_num(image), ~np.isnan(image))
    )
    with np.errstate(invalid="ignore"):
        return sums / weights


def derivatives(image, at):
    """The mean and spread of the Hessian's eigenvalues, and the slope, at a pixel away from the edge."""
    steps = np.eye(image.ndim, dtype=int)

    def rise(step):
        return np.nan_to_num(image[tuple(at + step)] - image[tuple(at)])

    hessian = np.empty((image.ndim, image.ndim))
    for (i, a), (j, b) in itertools.product(enumerate(steps), repeat=2):
        hessian[i, j] = (
            rise(a) + rise(-a) if i == j else (rise(a + b) + rise(-a - b) - rise(a - b) - rise(b - a)) / 4
        )
    eigenvalues = np.linalg.eigvalsh(hessian)
    return eigenvalues.mean(), eigenvalues.std(), np.linalg.norm([rise(a) - rise(-a) for a in steps]) / 2


def enlarged(planes, factor, shape):
    """(planes, z, y, x) interpolated linearly between the centres of the cells."""
    places = np.meshgrid(
        *((np.arange(n) + 0.5) / f - 0.5 for n, f in zip(shape, factor, strict=True)), indexing="ij"
    )
    return np.array([ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in planes])


def train(examples, offsets, targets, batches, noise, rates, hidden, output, momentum, memory, stride):
    layers = [hidden.astype(float), output.astype(float)]
    momenta, powers = [0, 0], [None, None]
    for step, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
        jump = step * stride % (len(noise) - examples[batch].size)
        ones = np.ones(len(batch))
        noisy = examples[batch].T + noise[jump:][: examples[batch].size].reshape(-1, len(batch))
        inputs = np.vstack([noisy, ones])
        active = np.vstack([np.maximum(layers[0] @ inputs, 0), ones])
        errors = special.softmax(layers[1] @ active + offsets[batch].T, axis=0) - targets[batch].T
        slopes = (layers[1].T @ errors * (active > 0))[:-1] @ inputs.T, errors @ active.T
        for n, slope in enumerate(slopes):
            momenta[n] = momentum * momenta[n] + (1 - momentum) * slope
            powers[n] = (
                np.mean(slope**2)
                if powers[n] is None
                else memory * powers[n] + (1 - memory) * np.mean(slope**2)
            )
            layers[n] -= rate * momenta[n] / np.sqrt(powers[n])
    return layers
