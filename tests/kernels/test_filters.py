import numpy as np
import pytest
from naive import fields as naive

from bayesmorph.core.points import pad
from bayesmorph.kernels import filters
from bayesmorph.methods.shared.outliers import despike
from bayesmorph.methods.shared.rims import intermediates


@pytest.mark.parametrize("shape", [(1, 20, 21), (4, 6, 7), (1, 5, 64), (3, 1, 40)])
def test_despike(shape):
    rng = np.random.default_rng(0)
    image, valid = rng.standard_cauchy(shape).astype("f4"), rng.random(shape) < 0.8
    count = despike((out := image.copy())[None], valid, 2.0)
    np.testing.assert_array_equal(out, naive.despike(image, valid, 2.0) * valid)
    assert count == (out != image)[valid].sum() > 0


def test_dissolve_rims():
    rng, means = np.random.default_rng(0), np.arange(4.0)
    ids, values = rng.integers(0, 5, (6, 7, 9), "u1"), 3 * rng.random((6, 7, 9), "f4")
    between = intermediates(means[:, None])
    assert between[1, 2, 4] and not between[1, 4, 2] and not between[0].any()
    filters.dissolve_rims(
        ids, pad(values.reshape(1, -1)), means[:, None].copy(), between, 2, out := ids.copy()
    )
    np.testing.assert_array_equal(out, naive.dissolve_rims(ids, values, means, between, 2))
