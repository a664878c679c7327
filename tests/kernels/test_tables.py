import numpy as np
import pytest

from bayesmorph.core.codes import encode, look_up
from bayesmorph.kernels import tables


@pytest.mark.parametrize(("count", "dtype"), [(3, "u1"), (40, "u1"), (300, "i8")])
@pytest.mark.parametrize("masked", [False, True])
def test_ids_follow_the_known_codes_and_then_the_order_of_appearance(count, dtype, masked):
    rng = np.random.default_rng(count)
    pool = (rng.permutation(count) * (2**40 + 1) - 7).astype(dtype)
    values = np.concatenate([rng.choice(pool[:2], 5000), rng.choice(pool, 5000)])
    valid = rng.random(len(values)) < (0.7 if masked else 1)
    ids, codes = encode(values, valid if masked else None, pool[1:2])
    expected = list(dict.fromkeys([pool[1], *values[valid]]))
    assert list(codes) == expected
    assert ids.tolist() == [
        expected.index(v) + 1 if used else 0 for v, used in zip(values, valid, strict=True)
    ]


@pytest.mark.parametrize("steps", [0, 3, tables.FEW, tables.FEW + 1, 200])
def test_look_up_equals_indexing(steps):
    indices, table = (
        np.random.default_rng(0).integers(0, 256, 9000, "u1"),
        np.arange(256).clip(0, steps).astype("u1"),
    )
    look_up(indices, table, out := np.empty_like(indices))
    np.testing.assert_array_equal(out, table[indices])


def test_counts_and_moments_keep_their_digits_beside_a_large_mean():
    rng = np.random.default_rng(0)
    ids, values = rng.integers(0, 3, 500, "u1"), 1e9 + rng.normal(size=500)
    np.testing.assert_array_equal(tables.histogram(ids, 4), np.bincount(ids, minlength=4))
    means, squares = np.zeros((2, 4))
    tables.class_moments(values, ids, means, squares)
    for k in 1, 2:
        assert means[k] - 1e9 == pytest.approx((values[ids == k] - 1e9).mean(), abs=1e-6)
        assert squares[k] == pytest.approx(values[ids == k].var() * (ids == k).sum())
