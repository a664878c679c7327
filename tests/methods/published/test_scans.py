import itertools

import numpy as np
import pytest

from bayesmorph.core.image import Window, whole
from bayesmorph.methods.published.scans import BREAK, Scan, hilbert


def test_the_curve_visits_every_pixel_of_any_box_by_touching_steps():
    for shape in [*itertools.product(range(1, 33), repeat=2), *itertools.product(range(1, 9), repeat=3)]:
        points = hilbert(shape)
        assert sorted(np.ravel_multi_index(points.T, shape)) == list(range(np.prod(shape)))
        steps = np.abs(np.diff(points, axis=0))
        assert (steps.max(axis=1) == 1).all()
        assert len(shape) == 3 or (steps.sum(axis=1) == 1).all()


@pytest.mark.parametrize("shape", [(16, 16), (8, 8, 8)])
def test_on_a_power_of_two_it_fills_each_cell_before_it_leaves(shape):
    for side in 2, 4:
        cells = (hilbert(shape) // side).reshape(-1, side ** len(shape), len(shape))
        assert (cells == cells[:, :1]).all()


@pytest.mark.parametrize("scan", [Scan.of("hilbert", 3), Scan.of("rows", 2), Scan("hilbert", (1, 32, 32), 3)])
def test_lanes_hold_each_pixel_once_and_link_only_neighbours(scan):
    shape = (9, 37, 70)
    valid = np.random.default_rng(0).random(shape) < 0.6
    window = Window(np.zeros((1, *shape)), valid, whole(shape), (3, -5, 40))
    for lanes, wanted in (scan.lanes(window), np.ones(shape)), (scan.folded(window)[None], valid):
        np.testing.assert_array_equal(np.sort(lanes[lanes != BREAK]), np.flatnonzero(wanted))
        linked = (lanes[:, 1:] != BREAK) & (lanes[:, :-1] != BREAK)
        steps = np.subtract(
            *(np.unravel_index(part[linked], shape) for part in (lanes[:, 1:], lanes[:, :-1]))
        )
        assert np.abs(steps).max() == 1
