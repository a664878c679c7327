import numpy as np
import pytest
from naive import morphology as naive

from bayesmorph.core.codes import id_type
from bayesmorph.methods.published.ranks import Planes


def noisy_ids(rng, shape, classes):
    common = rng.choice(np.arange(1, classes + 1), min(classes, 4), replace=False)
    ids = np.where(rng.random(shape) < 0.8, rng.choice(common, shape), rng.integers(0, classes + 1, shape))
    return ids.astype(id_type(classes))


@pytest.mark.parametrize(
    ("shape", "neighbours", "classes"),
    [
        ((1, 9, 131), 8, 2),
        ((1, 7, 256), 4, 2),
        ((1, 1, 1), 8, 2),
        ((1, 40, 1), 8, 5),
        ((1, 11, 127), 8, 5),
        ((1, 10, 33), 4, 3),
        ((1, 21, 70), 8, 4),
        ((1, 9, 30), 8, 300),
        ((5, 6, 7), 6, 2),
        ((4, 3, 130), 18, 3),
        ((5, 5, 8), 26, 2),
    ],
)
def test_sweeps_equal_the_rule_pixel_by_pixel(shape, neighbours, classes):
    observed = noisy_ids(np.random.default_rng(classes), shape, classes)
    planes, expected = Planes(observed, classes, neighbours), observed.copy()
    for ranks, repeats in ((3, 3), 1), ((1, 2 if classes == 2 else 1), 4), ((2, 2), 2), ((99, 99), 1):
        planes.sweep(ranks, repeats)
        for _ in range(repeats):
            naive.sweep(expected, observed, neighbours, ranks)
        np.testing.assert_array_equal(planes.read(np.empty_like(observed)), expected)


@pytest.mark.parametrize(("shape", "neighbours"), [((1, 150, 1100), 8), ((12, 40, 150), 18)])
def test_skipping_what_has_settled_changes_nothing(shape, neighbours):
    observed = noisy_ids(np.random.default_rng(0), shape, 3)
    skipping, plodding = Planes(observed, 3, neighbours), Planes(observed, 3, neighbours)
    assert not skipping.sweep((2, 2), 200)
    while plodding.sweep((2, 2)):
        pass
    assert (skipping.read(np.empty_like(observed)) == plodding.read(np.empty_like(observed))).all()


def test_any_box_can_be_read_and_a_pair_of_codes_is_kept():
    values = np.random.default_rng(0).choice(np.array([-7, 0], "i2"), (1, 9, 400))
    planes = Planes(values, 2, 8, pair=np.array([-7, 0], "i2"))
    assert planes.complete
    np.testing.assert_array_equal(
        planes.read(np.empty((1, 5, 200), "i2"), (0, 3, 131)), values[:, 3:8, 131:331]
    )
    values[0, -1, -1] = 5
    assert not Planes(values, 2, 8, pair=np.array([-7, 0], "i2")).complete
