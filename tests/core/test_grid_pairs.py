import numpy as np
import pytest

from bayesmorph.core.grid_pairs import GridPairs

RNG = np.random.default_rng(0)
USED = RNG.random((2, 23, 31)) < 0.8
VALUES = RNG.uniform(-1, 1, USED.shape).cumsum(axis=2).clip(-2, 2).astype("f4")


def ends(lag):
    """Return the flat indices of both ends of every pair."""
    pairs = []
    for step in lag * np.eye(3, dtype=int):
        for first in np.argwhere(USED):
            second = first + step
            if (second < USED.shape).all() and USED[tuple(second)]:
                pairs.append(np.ravel_multi_index(np.transpose([first, second]), USED.shape))
    return np.transpose(pairs)


@pytest.mark.parametrize("lag", [1, 3])
def test_differences_are_those_of_the_used_pairs(lag):
    pairs, (first, second) = GridPairs.of(USED, lag), ends(lag)
    found = pairs.differences(VALUES.reshape(1, -1))[0, pairs.weights.ravel() > 0]
    np.testing.assert_array_equal(found, VALUES.take(second) - VALUES.take(first))
    assert pairs.count == len(first)


def test_the_correlation_is_within_classes():
    ids, (first, second) = RNG.integers(2, size=USED.size).astype("u1"), ends(2)
    both = VALUES.take([first, second])[:, ids[first] == ids[second]]
    expected = np.corrcoef(both.ravel(), both[::-1].ravel())[0, 1]
    assert GridPairs.of(USED, 2).correlation(VALUES.ravel(), ids) == pytest.approx(expected, abs=1e-4)


def test_a_bright_object_adds_hardly_any_correlation():
    noise = RNG.normal(size=(1, 60, 60)).astype("f4")
    noise[0, 20:25, 20:25] += 50
    assert GridPairs.of(np.ones(noise.shape, bool), 1).correlation(noise.ravel()) < 0.1
