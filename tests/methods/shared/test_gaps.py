"""Pixels that lack some of their bands."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import bayesmorph
from bayesmorph import io, scenes
from bayesmorph.methods.shared.gaps import GapFiller

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GDAL_NODATA = 42113  # a TIFF tag
TRUTH = scenes.blobs((120, 140), 3, size=10) + 1


def seasons(rng, dates=24, cloud=0.04):
    """A stack of dates, with a cloud over about one pixel in twelve of each."""
    rng = np.random.default_rng(rng)
    stack = 0.8 * TRUTH[..., None] + np.sin(np.arange(dates) / 4 + TRUTH[..., None] - 2)
    stack += rng.normal(0, 0.4, stack.shape)
    stack[gaussian_filter(rng.normal(size=stack.shape), (10, 10, 0)) > cloud] = np.nan
    return stack


def as_counts(stack):
    counts = np.nan_to_num(stack * 1000 + 5000, nan=0).astype("u2")
    bands = counts.shape[-1]
    return bayesmorph.Raster(
        counts, ("y", "x", "t"), 2, nodata=0, scale=(0.001,) * bands, offset=(-5,) * bands
    )


@pytest.mark.parametrize("form", [np.asarray, np.ma.masked_invalid, as_counts])
@pytest.mark.parametrize("seeded", [False, True])
def test_every_pixel_that_has_a_band_is_labelled(form, seeded):
    stack, seeds = seasons(0), np.zeros_like(TRUTH)
    stack[:4], stack[..., 5], stack[4:, :, 7] = np.nan, np.nan, 1.5
    seeds[10::30] = TRUTH[10::30]
    keywords = {"seeds": seeds} if seeded else {"n_classes": 3}
    labels = bayesmorph.segment(form(stack), channel_axis=-1, missing="fill", **keywords).labels
    assert not labels[:4].any() and labels[4:].all()
    assert (labels[4:] != TRUTH[4:]).mean() < 0.02


def test_tiles_and_a_saved_model_fill_alike(tmp_path):
    stack = seasons(0).astype("f4")
    whole = bayesmorph.segment(stack, 3, channel_axis=-1, missing="fill")
    tiled = bayesmorph.segment(da.from_array(stack, (50, 45, -1)), 3, channel_axis=-1, missing="fill")
    np.testing.assert_array_equal(tiled.labels, whole.labels)
    whole.model.save(tmp_path / "model.json")
    model = bayesmorph.load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(model.apply(stack, channel_axis=-1).labels, whole.labels)
    other = seasons(1) * 2 + 7
    other[..., 3] = np.nan
    assert (model.apply(other, channel_axis=-1, normalise=True).labels != TRUTH).mean() < 0.02


def files_with_their_own_nodata(stack, folder):
    """A GeoTIFF for each band, and a virtual raster of them all."""
    paths, bands = [], ""
    for number, band in enumerate(np.moveaxis(stack, -1, 0), 1):
        nodata = (0, 65535, 9)[number % 3]
        paths.append(folder / f"{number}.tif")
        counts = np.nan_to_num(band * 1000 + 5000, nan=nodata).astype("u2")
        tifffile.imwrite(paths[-1], counts, extratags=[(GDAL_NODATA, "s", 0, str(nodata), True)])
        bands += (
            f'<VRTRasterBand dataType="UInt16" band="{number}"><NoDataValue>{nodata}</NoDataValue>'
            f"<SimpleSource><SourceFilename>{paths[-1]}</SourceFilename></SimpleSource></VRTRasterBand>"
        )
    (folder / "all.vrt").write_text(f'<VRTDataset rasterXSize="140" rasterYSize="120">{bands}</VRTDataset>')
    return {"files": paths, "virtual": folder / "all.vrt"}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("form", ["files", "virtual"])
def test_bands_that_differ_in_nodata_are_filled_as_if_they_shared_one(tmp_path, form, lazy):
    stack, mask = seasons(0, dates=6, cloud=0.02), np.ones(TRUTH.shape, bool)
    stack[:4], mask[:, 100:] = np.nan, False
    path = files_with_their_own_nodata(stack, tmp_path)[form]
    shared = bayesmorph.Raster(as_counts(stack).data, ("y", "x", "t"), 2, nodata=0)
    expected = bayesmorph.segment(shared, 3, mask=mask, missing="fill").labels
    raster = io.read(path, lazy=lazy)
    result = bayesmorph.segment(raster, 3, mask=mask, missing="fill")
    np.testing.assert_array_equal(result.labels[...], expected)
    with pytest.warns(UserWarning, match='missing="fill"'):
        masked = result.model.apply(raster, missing="mask")
    np.testing.assert_array_equal(masked.labels[...] > 0, ~np.isnan(stack).any(axis=-1))
    reordered = io.read(path, bands=[6, 5, 4, 3, 2, 1], lazy=lazy)
    labels = bayesmorph.segment(reordered, 3, missing="fill").labels[...]
    np.testing.assert_array_equal(labels > 0, ~np.isnan(stack).all(axis=-1))


def test_a_warning_names_the_keyword_when_much_is_lost():
    clear = bayesmorph.segment(seasons(0, cloud=9), 3, channel_axis=-1).model
    with pytest.warns(UserWarning, match='missing="fill"'):
        bayesmorph.segment(seasons(0), 2, channel_axis=-1)  # the third class is nowhere clear
    with pytest.warns(UserWarning, match='missing="fill"'):
        clear.apply(seasons(1), channel_axis=-1)
    assert (clear.apply(seasons(1), channel_axis=-1, missing="fill").labels != TRUTH).mean() < 0.02
    with pytest.raises(ValueError, match='missing="fill"'):
        bayesmorph.segment(seasons(0, cloud=0), 3, channel_axis=-1)
    with pytest.raises(ValueError, match="missing must be one of"):
        bayesmorph.segment(seasons(0), 3, channel_axis=-1, missing="zero")


def test_a_gap_gets_its_expectation_under_the_mixture():
    filler = GapFiller(np.array([[0.0, 2], [10, 20]]), np.array([1.0, 3]))
    values = np.array([[0.5, 1, np.nan], [np.nan, 12, np.nan]])
    odds = np.exp(-(1.5**2 - 0.5**2) / 2)
    expected = [[0.5, 1, np.nan], [(10 + 20 * odds) / (1 + odds), 12, np.nan]]
    np.testing.assert_allclose(filler(values, ~np.isnan(values), None), expected)
