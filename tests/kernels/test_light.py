"""The steps of the fit of a light, each against NumPy."""

import numpy as np
import pytest

from bayesmorph.kernels import light as kernels

N = 203
MEANS, DIRECTION = np.array([[0.0, 1], [3, 2], [6, 7]]), np.array([0.8, 0.6])


def lit(growth):
    """Return some noisy points, which of them are used, their classes and their light."""
    rng = np.random.default_rng(0)
    ids, light = rng.integers(3, size=N), rng.uniform(-1, 1, N).astype("f4")
    points = MEANS[ids].T + light * (DIRECTION + growth * MEANS[ids]).T + 0.05 * rng.normal(size=(2, N))
    return np.ascontiguousarray(points, "f4"), (np.arange(N) % 5 > 0).astype("f4"), ids, light


@pytest.mark.parametrize("growth", [0.0, 0.3])
def test_points_join_the_nearest_line_and_add_up(growth):
    points, used, ids, light = lit(growth)
    errors = np.square(points - MEANS[ids].T - light * (DIRECTION + growth * MEANS[ids]).T).sum(axis=0)
    terms = np.vstack([np.ones(N), errors, light, points, light * light, light * points])
    found, sums = kernels.class_lines(points, used, light, MEANS, DIRECTION, growth)
    np.testing.assert_array_equal(found[:N], ids)
    np.testing.assert_allclose(sums, (used * (ids == np.arange(3)[:, None])) @ terms.T, atol=1e-3)


def test_the_lines_are_those_of_least_squares():
    points, used, ids, light = lit(0.3)
    of_class = np.kron(np.eye(2), ids[:, None] == np.arange(3))
    of_light = np.kron(np.eye(2), light[:, None])
    design = np.column_stack([of_class, of_light, (light * MEANS[ids].T).ravel()])
    weights = np.tile(used, 2)
    expected = np.linalg.lstsq(design * weights[:, None], points.ravel() * weights)[0]
    noise = 0.05 * np.sqrt(np.linalg.inv(design.T * weights @ design)[-1, -1])

    _, sums = kernels.class_lines(points, used, light, MEANS, DIRECTION, 0.3)
    growth, error = kernels.growth_of_lines(sums, MEANS)
    assert growth == pytest.approx(expected[-1], abs=1e-4)
    assert error == pytest.approx(noise, rel=0.2)
    means, direction = MEANS.copy(), np.zeros(2)
    kernels.fit_lines(sums, growth, means, direction)
    np.testing.assert_allclose(means.T.ravel(), expected[:6], atol=1e-4)
    np.testing.assert_allclose(direction, expected[6:8], atol=1e-4)


@pytest.mark.parametrize("growth", [0.0, 0.3])
def test_the_light_of_each_point_is_its_place_on_its_line(growth):
    points, used, _, light = lit(growth)
    ids, _ = kernels.class_lines(points, used, light, MEANS, DIRECTION, growth)
    slopes = (DIRECTION + growth * MEANS[ids[:N]]).T
    squares = np.square(slopes).sum(axis=0)
    along = ((points - MEANS[ids[:N]].T) * slopes).sum(axis=0) / squares
    gain = 1 + growth * light

    found, weights = kernels.light_of_each(points, used, ids, light, MEANS, DIRECTION, growth)
    expected = np.log(gain) + (1 + growth * along) / gain - 1 if growth else along
    np.testing.assert_allclose(found[0], expected, atol=1e-4)
    np.testing.assert_allclose(weights, used * squares * gain**2, rtol=1e-4)


@pytest.mark.parametrize("growth", [0.0, 0.3])
def test_a_surface_becomes_a_centred_light(growth):
    _, used, _, surface = lit(growth)
    surface *= 2
    top = surface[used > 0].max()
    light = np.expm1(surface.clip(top + np.log(kernels.DIMMEST), top)) / growth if growth else surface.copy()
    level = light[used > 0].mean()

    means = MEANS.copy()
    extremes = kernels.to_light(surface, used, means, DIRECTION, growth)
    np.testing.assert_allclose(surface, light - level, atol=1e-3)
    np.testing.assert_allclose(means, MEANS + level * (DIRECTION + growth * MEANS), atol=1e-3)
    assert extremes == (surface[used > 0].min(), surface[used > 0].max())


def test_the_errors_of_steps():
    steps, rises = np.random.default_rng(0).normal(size=(2, 3, 128)).astype("f4")
    factors = np.arange(9, dtype="f4").reshape(3, 3)
    expected = np.square(steps - factors @ rises).sum(axis=0)
    np.testing.assert_allclose(kernels.step_errors(steps, factors, rises), expected, rtol=1e-4)
