from collections import Counter

import numpy as np
import pytest
from naive import morphology as naive

from bayesmorph.methods.shared.potts import Splits


@pytest.mark.parametrize(
    ("shape", "neighbours", "classes"),
    [((1, 1, 1), 8, 2), ((1, 40, 45), 8, 2), ((1, 30, 40), 4, 5), ((1, 30, 30), 8, 60), ((6, 7, 8), 26, 3)],
)
def test_splits_equal_counting_at_each_pixel(shape, neighbours, classes):
    labels, centres = np.random.default_rng(0).integers(0, classes + 1, (2, *shape), "u1")
    splits, found = Splits.of(labels, classes, neighbours, centres), Counter()
    for pixels, equal, row in zip(splits.pixels, splits.equal, splits.classes_with.astype(int), strict=True):
        assert row.sum() == classes
        found[equal, tuple(np.repeat(splits.votes[1:], row[1:]))] += pixels
    assert found == naive.splits(labels, centres, neighbours)
