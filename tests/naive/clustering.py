import itertools

import numpy as np
from scipy.stats import multivariate_normal


def log_densities(points, weights, means, covariances):
    laws = zip(weights, means, covariances, strict=True)
    return np.array([np.log(w) + multivariate_normal(m, c).logpdf(points.T) for w, m, c in laws])


def moments(points, shares):
    extended = np.vstack([np.ones(points.shape[1]), points])
    return np.einsum("kn,in,jn->kij", shares.astype(float), extended, extended)


def em_step(points, counts, weights, means, covariances):
    joint = np.exp(log_densities(points, weights, means, covariances))
    shares = counts * joint / joint.sum(axis=0)
    means = np.array([np.average(points, axis=1, weights=share) for share in shares])
    return shares.sum(axis=1) / counts.sum(), means, [np.cov(points, aweights=s, bias=True) for s in shares]


def separation(points, ids, resolution):
    """The covariance within classes, the gain, and each class's valley."""
    means, shares = (
        np.array([points[:, ids == k].mean(axis=1) for k in np.unique(ids)]),
        np.bincount(ids) / len(ids),
    )
    within, total = (
        np.cov(each, bias=True) + np.diag(resolution) for each in (points - means[ids].T, points)
    )
    gain, valleys = np.log(np.linalg.det(total) / np.linalg.det(within)) / 2 + shares @ np.log(shares), []
    for k, mean in enumerate(means):
        normals = (means - mean) @ np.linalg.inv(within)
        distances = (normals * (means - mean)).sum(axis=1)
        rival = np.argsort(distances)[1]
        along = (points.T[np.isin(ids, (k, rival))] - mean) @ normals[rival] / distances[rival]
        counts = np.convolve(np.histogram(along, 17, (-0.35, 1.35))[0], [0.25, 1, 1.5, 1, 0.25], "same") + 8
        depth = max(np.log(min(counts[: j + 1].max(), counts[j:].max()) / counts[j]) for j in range(17))
        valleys.append(min(depth, max(((means[rival] - mean) ** 2 / resolution).sum() / 8 - np.log(2), 0)))
    return within, gain, valleys


def lloyd(points, counts, centres, iterations):
    for _ in range(iterations):
        squares = ((points.T[:, None] - centres) ** 2).sum(axis=2)
        owners = squares.argmin(axis=1)
        centres = np.array([np.average(points, 1, counts * (owners == k)) for k in range(len(centres))])
    return owners, counts @ squares.min(axis=1), centres


def agglomerate(points, ridge, classes):
    """The sets of points that greedy merging leaves."""

    def cost(members):
        own, made_up = points[:, sorted(members)].astype(float), len(points) + 2
        own -= own.mean(axis=1, keepdims=True)
        weight = len(members) + made_up
        return weight * np.linalg.slogdet((own @ own.T + made_up * np.diag(ridge)) / weight / ridge)[1]

    groups = {frozenset([i]) for i in range(points.shape[1])}
    while len(groups) > classes:
        a, b = min(
            itertools.combinations(groups, 2), key=lambda g: cost(g[0] | g[1]) - cost(g[0]) - cost(g[1])
        )
        groups = groups - {a, b} | {a | b}
    return groups
