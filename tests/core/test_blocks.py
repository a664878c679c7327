"""Dask arrays and windowed files give what an image in memory does."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import bayesmorph
from bayesmorph import io, methods, scenes
from bayesmorph.core import blocks
from bayesmorph.core.windows import Wrapped
from bayesmorph.results import labelling

TRUTH = scenes.blobs((301, 411), 3)
GREY, NOISY = scenes.add_noise(TRUTH, 0.4), scenes.flip(TRUTH, 0.15)
MASK = scenes.blobs(TRUTH.shape, 5, rng=1) > 0
CHUNKS = [(64, 100), (1, -1), ((3, 197, 101), (250, 1, 160))]


def assert_same(lazy, eager):
    np.testing.assert_array_equal(np.asarray(lazy.labels), eager.labels)
    ours, theirs = lazy.summary(), eager.summary()
    for entry, expected in zip(ours.pop("classes"), theirs.pop("classes"), strict=True):
        assert entry.keys() == expected.keys()
        assert all(entry[key] == pytest.approx(expected[key]) for key in entry)
    assert ours == theirs


@pytest.mark.parametrize(
    ("verb", "method"), [(verb, name) for verb in ("segment", "clean") for name in methods.METHODS[verb]]
)
def test_every_method(verb, method):
    def fit(image, mask):
        classes = [3] if verb == "segment" else []
        return getattr(bayesmorph, verb)(image, *classes, method=method, mask=mask, wrap=1)

    image = GREY if verb == "segment" else NOISY % 2 if method == "patterns" else NOISY
    lazy, eager = fit(da.from_array(image, (100, 130)), da.from_array(MASK, 77)), fit(image, MASK)
    assert isinstance(lazy.labels, da.Array)
    assert_same(lazy, eager)
    np.testing.assert_array_equal(lazy.probabilities().compute(), eager.probabilities())


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize("wrap", [None, (0, 1)])
def test_any_chunking(chunks, wrap):
    eager = bayesmorph.clean(NOISY, method="morphology", mask=MASK, wrap=wrap)
    assert_same(eager.model.apply(da.from_array(NOISY, chunks), mask=MASK, wrap=wrap), eager)


def test_refine():
    chances = (np.eye(3, dtype=np.float32)[NOISY] * 0.55 + 0.15).transpose(2, 0, 1)
    lazy, eager = (
        bayesmorph.refine(each, channel_axis=0, mask=MASK)
        for each in (da.from_array(chances, (1, 99, 150)), chances)
    )
    assert_same(lazy, eager)


def test_a_volume_in_slices(monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_BLOCK", 1 << 16)
    volume = scenes.flip(scenes.blobs((41, 70, 140), 2, 3), 0.1)
    settings = {"method": bayesmorph.Majority(max_iterations=2), "wrap": 0}
    lazy = bayesmorph.clean(da.from_array(volume, (1, -1, -1)), **settings)
    assert min(lazy.labels.numblocks) > 1
    assert_same(lazy, bayesmorph.clean(volume, **settings))


def test_xarray_with_bands_between_its_axes():
    bands = np.stack([GREY, scenes.add_noise(TRUTH, 0.4, rng=1)], 1)
    array = xr.DataArray(bands, dims=("y", "band", "x"), coords={"x": np.arange(411) * 2.0})
    lazy, eager = (bayesmorph.segment(a, 3, method="morphology") for a in (array.chunk(y=90, band=1), array))
    assert lazy.labels.chunks and lazy.probabilities(label=2).chunks
    xr.testing.assert_identical(lazy.labels.compute(), eager.labels)
    xr.testing.assert_identical(lazy.probabilities().compute(), eager.probabilities())


@pytest.mark.parametrize("lazily", [lambda array: da.from_array(array, 100), Wrapped])
def test_a_map_of_colours_stays_lazy(lazily):
    colours = np.array([[0, 0, 9], [0, 9, 0], [9, 0, 0]], np.uint8)[NOISY]
    lazy, eager = (bayesmorph.clean(a, channel_axis=2, method="majority") for a in (lazily(colours), colours))
    assert not isinstance(lazy.labels, np.ndarray)
    assert_same(lazy, eager)


def test_a_masked_array_in_dask():
    masked = np.ma.array(GREY, mask=~MASK)
    assert_same(*(bayesmorph.segment(a, 3, method="morphology") for a in (da.from_array(masked, 99), masked)))


def test_what_the_sample_missed():
    truth = scenes.blobs((1500, 1500), 2, 20)
    noisy = scenes.flip(truth, 0.1)
    noisy[1001:1007, 701:707] = 77
    assert bayesmorph.clean(da.from_array(noisy, 600)).labels[1003, 703].compute() == 77
    grey = scenes.add_noise(truth, 0.2)
    grey[-48:, -48:] += 8 - truth[-48:, -48:]
    labels = bayesmorph.segment(da.from_array(grey, 600), 3).labels.compute()
    assert (labels[-48:, -48:] == 3).mean() > 0.95 and (labels == 3).sum() < 1.05 * 48**2


def test_showing_a_result_computes_nothing():
    result = bayesmorph.clean(da.from_array(NOISY, 100), method="majority")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert "lazy" in repr(result) and "lazy" in result._repr_html_()


def test_the_graph_grows_with_the_chunks():
    model = bayesmorph.clean(NOISY, method="morphology").model
    labels = model.apply(da.zeros((40_000, 40_000), dtype=np.uint8, chunks=2000)).labels
    assert labels.chunksize == (2000, 2000) and len(labels.dask) < 12 * labels.npartitions


def test_dask_writes_zarr(tmp_path):
    wide = np.tile(NOISY, (2, 3))
    result = bayesmorph.clean(da.from_array(wide, 300), method="majority")
    io.write(tmp_path / "a.zarr", result.labels, nodata=9)
    np.testing.assert_array_equal(io.read(tmp_path / "a.zarr").data, result.labels)


def test_a_file_is_labelled_once(tmp_path, monkeypatch):
    np.save(tmp_path / "in.npy", GREY)
    raster, eager = (
        io.read(tmp_path / "in.npy", lazy=True),
        bayesmorph.segment(io.read(tmp_path / "in.npy"), 3),
    )
    lazy = bayesmorph.segment(raster, 3)
    lazy.labels[5:50, 5:50]
    io.write(tmp_path / "out.npy", lazy.labels, like=raster, memory=1 << 19)
    with monkeypatch.context() as patch:
        patch.setattr(labelling.Output, "compute", None)
        assert "share" in repr(lazy)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), eager.labels)
    assert_same(lazy, eager)


def test_labels_on_demand_take_any_slice(monkeypatch):
    monkeypatch.setattr(labelling, "PIECE_BYTES", 1 << 17)
    lazy, eager = (bayesmorph.segment(a, 3, method="morphology", wrap=0) for a in (Wrapped(GREY), GREY))
    assert_same(lazy, eager)
    for index in np.s_[::7, 3::-1], np.s_[5], np.s_[10:290:150, ::3]:
        np.testing.assert_array_equal(lazy.labels[index], eager.labels[index])
    np.testing.assert_array_equal(lazy.probabilities()[::5, 9, 1:], eager.probabilities()[::5, 9, 1:])
