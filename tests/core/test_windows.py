import dask.array as da
import numpy as np
import pytest

from bayesmorph.core import windows
from bayesmorph.core.mosaic import jittered
from bayesmorph.core.windows import Wrapped

VALUES = np.random.default_rng(0).random((9, 40, 50))


def stored_apart(array):
    return np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1)


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        stored_apart,
        lambda a: a[::-1].copy()[::-1],
        Wrapped,
        lambda a: da.from_array(a, 7),
    ],
)
@pytest.mark.parametrize("whole", [(), (0,), (2,), (0, 1, 2)])
def test_crossings_equal_numpys(form, whole, monkeypatch):
    monkeypatch.setattr(windows, "VALUES_IN_A_READ", 100)
    lists = [np.arange(n) if axis in whole else jittered(n // 3, n) for axis, n in enumerate(VALUES.shape)]
    np.testing.assert_array_equal(windows.crossings(form(VALUES), lists), VALUES[np.ix_(*lists)])
