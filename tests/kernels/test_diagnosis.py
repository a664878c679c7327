import numpy as np
import pytest

from bayesmorph.kernels import diagnosis

STEPS = np.array([2, 3, 5, 6, 7, 8, 9, 11])
LENGTH = 640


@pytest.fixture(params=["u1", "u2"])
def spare(request):
    """Flat ids, with more after the `LENGTH` that the kernels are given: specks, and then long runs."""
    rng = np.random.default_rng(0)
    ids = rng.choice(np.array([0, 1, 1, 1, 2, 2, 3], request.param), 400)
    return np.concatenate([ids, ids[:20].repeat(20)])


def around(spare):
    return spare[np.arange(LENGTH)[:, None] + STEPS]


def test_specks_are_on_an_edge_with_at_most_one_neighbour_alike(spare):
    ids, flags = spare[:LENGTH], np.empty((2, 1, LENGTH), "u1")
    places, edge_pixels, lone_pixels = diagnosis.find_specks(ids, STEPS, flags)
    alike = (around(spare) == ids[:, None]).sum(axis=1)
    on_edge = (ids != 0) & ((around(spare) != ids[:, None]) & (around(spare) != 0)).any(axis=1)
    np.testing.assert_array_equal(places, np.flatnonzero(on_edge & (alike <= 1)))
    np.testing.assert_array_equal(flags[:, 0], [255 * (on_edge & (alike <= 1)), 255 * (ids != 0)])
    assert (edge_pixels, lone_pixels) == (on_edge.sum(), (on_edge & (alike == 0)).sum())


def test_pairs_are_tallied_by_their_surroundings(spare):
    wanted = np.random.default_rng(1).random(LENGTH) < 0.7
    expected = np.zeros((3, len(STEPS) + 1, 3), int)
    for at in np.flatnonzero(wanted):
        pair, ring = spare[at : at + 2], spare[at + STEPS]
        if pair[1] and np.sum(ring == 0) < 2:
            for c in range(3):
                expected[c, np.sum(ring == c + 1), np.sum(pair == c + 1)] += 1
    tables = diagnosis.tally_pairs(spare[:LENGTH], STEPS, wanted.view("u1"), 3)
    np.testing.assert_array_equal(tables.sum(axis=0).reshape(expected.shape), expected)


@pytest.mark.parametrize(("step", "between"), [(1, 0), (8, 4)])
def test_differing_pairs(spare, step, between):
    first, middle, second = (spare[shift : shift + LENGTH] for shift in (0, between, step))
    is_pair = (first != 0) & (middle != 0) & (second != 0)
    expected = np.sum(is_pair & (first != second)), np.sum(is_pair)
    assert diagnosis.count_differing(spare[:LENGTH], step, between) == expected
