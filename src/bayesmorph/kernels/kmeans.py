"""k-means, the start of the Gaussian fits. Points are float32 of shape (bands, n)."""

import numpy as np

from bayesmorph.kernels.compiler import Array, summing_kernel


@summing_kernel
def distances(points: Array, centre: Array, out: Array) -> None:
    for b in range(len(points)):
        band, middle = points[b], np.float32(centre[b])
        for i in range(len(band)):
            out[i] = (out[i] if b else np.float32(0)) + (band[i] - middle) * (band[i] - middle)


@summing_kernel
def spread_centres(points: Array, counts: Array, draws: Array) -> Array:
    """Greedy k-means++: `draws[k]` holds a uniform number for each candidate for centre k."""
    bands, n = points.shape
    centres, trial = np.empty((len(draws), bands)), np.empty(bands)
    closest, distance = np.full(n, np.float32(1e25)), np.empty(n, np.float32)
    mass = np.empty(n)
    for k in range(len(draws)):
        running = 0.0
        for i in range(n):
            running += counts[i] * closest[i]
            mass[i] = running
        least = np.inf
        for draw in draws[k]:
            pick, step = 0, n
            while step > 1:
                step = (step + 1) // 2
                if pick + step < n and mass[pick + step - 1] <= draw * running:
                    pick += step
            for b in range(bands):
                trial[b] = points[b, pick]
            distances(points, trial, distance)
            cost = np.float32(0)
            for i in range(n):
                cost += counts[i] * (distance[i] if distance[i] < closest[i] else closest[i])
            if cost < least:
                least = float(cost)
                for b in range(bands):
                    centres[k, b] = trial[b]
        distances(points, centres[k], distance)
        for i in range(n):
            closest[i] = distance[i] if distance[i] < closest[i] else closest[i]
    return centres


@summing_kernel
def nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance from it."""
    n = points.shape[1]
    owner, least, distance = np.zeros(n, np.int32), np.empty(n, np.float32), np.empty(n, np.float32)
    for k in range(len(centres)):
        distances(points, centres[k], distance)
        for i in range(n):
            closer = (k == 0) | (distance[i] < least[i])
            owner[i] = np.int32(k) if closer else owner[i]
            least[i] = distance[i] if closer else least[i]
    return owner, least


@summing_kernel
def lloyd(points: Array, counts: Array, centres: Array, most: int) -> tuple[Array, float]:
    """Move the centres in place. Returns each point's centre and the weighted squared error."""
    bands, n = points.shape
    owner, error = np.zeros(n, np.int32), np.inf
    for _ in range(most):
        owner, distance = nearest(points, centres)
        before, error = error, 0.0
        for i in range(n):
            error += counts[i] * distance[i]
        if error >= before * (1 - 1e-4):
            break
        for k in range(len(centres)):
            size = np.float32(0)
            for i in range(n):
                distance[i] = counts[i] * np.float32(owner[i] == k)
                size += distance[i]
            for b in range(bands if size > 0 else 0):
                band, total = points[b], np.float32(0)
                for i in range(n):
                    total += distance[i] * band[i]
                centres[k, b] = total / size
    return owner, error
