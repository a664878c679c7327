"""Vector loads check no bounds, so these inputs lie against a page that kills the process if it is read."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from bayesmorph import clean, operators, scenes
from bayesmorph.core import neighbourhoods
from bayesmorph.core.smoothing import smooth
from bayesmorph.core.windows import crossings
from bayesmorph.methods.shared.clusters import Clusterer
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.texture import energies

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def fenced(array, at_end):
    room = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), "u1")
    for fence in 0, mmap.PAGESIZE + room:
        place = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(place, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("bands", [3, 8, 12, 17, 33])
def test_features_read_only_their_records(bands):
    features = Features((), np.zeros(bands), np.ones(bands), np.zeros(bands))
    for n in 1, 15, 16, 17, 18, 32, 256, 257:
        records = np.random.default_rng(n).random((n, bands), "f4")
        np.testing.assert_array_equal(features.of_values(fenced(records, True).T)[:, :n], records.T)


def smoothed(bands):
    smooth(bands, None, 1.0, (1, 1, 1), 2, out := np.empty_like(bands))
    return out


@pytest.mark.parametrize("n", [1, 31, 32, 100])
def test_samples_read_only_their_points(n):
    points = np.random.default_rng(n).random((2, n), "f4")
    for call in (
        lambda values: Clusterer(values, np.ones(2)).most_clustered(2).separation.valleys,
        lambda values: energies(values[None], (1, 8, 8), 2),
        lambda values: smoothed(values.reshape(1, 1, -1, 20 if n == 100 else n)),
        lambda values: crossings(values, [np.array([1]), np.arange(n // 2, n)]),
    ):
        np.testing.assert_array_equal(call(fenced(points, True)), call(points))


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("shape", [(40, 64), (37, 131)])
def test_maps_and_operators_read_only_their_pixels(shape, at_end, monkeypatch):
    monkeypatch.setattr(neighbourhoods, "SMALL", 0)
    image = scenes.flip(scenes.blobs(shape), 0.1)
    for call in (
        lambda values: clean(values).labels,
        lambda values: clean(values, method="morphology").labels,
        operators.median,
        operators.erosion,
        lambda values: operators.median(values, 5),
        lambda values: operators.median(values, 7),
    ):
        np.testing.assert_array_equal(call(fenced(image, at_end)), call(image))
