"""The steps of the search for plain levels, each against NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from bayesmorph.kernels import levels as kernels

POINTS = np.random.default_rng(0).normal(size=(2, 150)).astype("f4")


def test_rises_are_missing_outside_and_under_a_mask():
    valid, places, offsets = np.arange(140) % 7 > 0, np.arange(0, 140, 3), np.array([-10, -1, 1, 10])
    padded = np.pad(np.where(valid, POINTS[:, :140], np.nan), [(0, 0), (10, 10)], constant_values=np.nan)
    expected = padded[:, 10 + offsets[:, None] + places] - POINTS[:, None, places]
    np.testing.assert_array_equal(kernels.rises_around(POINTS, 140, valid, places, offsets), expected)


def test_steps_are_the_largest_and_slopes_pass_through():
    rises, scales = np.random.default_rng(1).normal(size=(2, 4, 50)).astype("f4"), np.array([1, 3], "f4")
    rises[:, 0, ::9] = np.nan
    scaled = rises * scales[:, None, None]
    steps, slopes = kernels.steps_and_slopes(rises, scales, 2.0)
    largest = np.nanmax(np.linalg.norm(scaled, axis=0), axis=0)
    through = np.nanmax(-(scaled * scaled[:, ::-1]).sum(axis=0), axis=0)
    np.testing.assert_allclose(steps, (largest - 2).clip(0), atol=1e-5)
    np.testing.assert_allclose(slopes, np.sqrt(through.clip(0)), atol=1e-5)


def test_the_quiet_variance_leaves_out_edges():
    sizes = np.abs(np.random.default_rng(2).normal(0, 2**0.5, (2, 4000))).astype("f4")
    sizes[0, :1000] += 100
    sizes[0, -100:] = sizes[1] = np.nan
    found = kernels.quiet_variances(np.sort(sizes, axis=1), np.zeros(2))
    assert found[0] == pytest.approx(np.mean(sizes[0, 1000:-100] ** 2) / 2, rel=0.02)
    assert found[1] == np.inf


def test_the_least_gap():
    means = POINTS.T[:6].astype(float, order="C")
    assert kernels.least_gap(means) == pytest.approx(pdist(means).min())
    assert kernels.least_gap(means[:1]) == np.inf


def test_only_flat_points_form_the_groups():
    seeds, least = np.array([[-1.0, 0], [1, 0]]), np.arange(150, dtype="f4") % 3
    distances = cdist(POINTS.T, seeds)
    is_flat = distances.min(axis=1) >= least
    members = [is_flat & (distances.argmin(axis=1) == k) for k in range(2)]
    expected = np.array([POINTS[:, own].mean(axis=1) for own in members])
    left = cdist(POINTS.T, expected).min(axis=1)

    ids, sizes, means, errors, deviation, farthest = kernels.flat_groups(POINTS, seeds, least, 100)
    np.testing.assert_array_equal(ids, distances.argmin(axis=1))
    np.testing.assert_array_equal(sizes, np.sum(members, axis=1))
    np.testing.assert_allclose(means, expected, atol=1e-5)
    np.testing.assert_allclose(errors, left, atol=1e-5)
    assert deviation == pytest.approx(np.sqrt(np.mean(left[:100][is_flat[:100]] ** 2) / 2))
    assert farthest == np.argmax(distances.min(axis=1) * is_flat)


@pytest.mark.parametrize("reach", [0.5, 9.0])
def test_a_new_level_is_the_mean_around_a_point(reach):
    seeds, place = np.array([[2.0, 2]]), 5
    distances = cdist(POINTS.T[[place]], np.vstack([seeds, POINTS.T]))[0]
    near = POINTS[:, distances[1:] <= min(reach, distances[0] / 2)]
    found = kernels.with_level_around(POINTS, seeds, place, reach)
    np.testing.assert_allclose(found, [seeds[0], near.mean(axis=1)], atol=1e-5)
