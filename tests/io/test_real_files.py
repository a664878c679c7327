"""Every file of the data set's formats folder, which BAYESMORPH_DATA points to."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from bayesmorph import io

ROOT = Path(os.environ.get("BAYESMORPH_DATA", ""))
ENTRIES = [pytest.param(None, marks=pytest.mark.skip(reason="BAYESMORPH_DATA is not set"))]
if "BAYESMORPH_DATA" in os.environ:
    manifest = json.loads((ROOT / "manifest.json").read_text())
    ENTRIES = [pytest.param(entry, id=entry["name"]) for entry in manifest if entry["kind"] == "formats"]

# What each ambiguous file needs, and how many such selections make up the whole.
CHOICES = {
    "tiff/4D-series.ome.tif": ({"select": {"t": 0}}, 7),
    "tiff/imagej_hyperstack.tif": ({"select": {"t": 0}}, 3),
    "nifti/functional.nii": ({"channel_axis": "t"}, 20),
    "nifti/example4d.nii.gz": ({"select": {"t": 1}}, 2),
    "nifti/example_nifti2.nii.gz": ({"select": {"t": 1}}, 2),
    "netcdf/reduced.nc": ({"variable": "sst"}, 1),
    "netcdf/bcsd_obs_1999.nc": ({"variable": "pr"}, 1),
}


def bands_last(raster):
    return np.moveaxis(raster.data, raster.channel_axis if isinstance(raster.channel_axis, int) else -1, -1)


def valid(raster):
    used = np.isfinite(raster.data) & (raster.data != raster.nodata)
    if isinstance(raster.channel_axis, int):
        used = used.all(raster.channel_axis)
    return used if raster.mask is None else used & raster.mask


@pytest.mark.parametrize("entry", ENTRIES)
def test_valid_pixels_and_round_trip(entry, tmp_path):
    path = ROOT / entry["image"]
    options, parts = CHOICES.get(entry["name"], ({}, 1))
    if options:
        with pytest.raises(ValueError, match=r"--variable|--select"):
            io.read(path)
    raster = io.read(path, **options)
    assert valid(raster).sum() * parts == entry["valid_pixels"]
    key = (slice(None, None, 3),) * raster.data.ndim
    np.testing.assert_array_equal(io.read(path, lazy=True, **options).data[key], raster.data[key])

    suffix = {"png": ".png", "nifti": ".nii.gz", "dicom": ".nii", "netcdf": ".nc", "envi": ".img"}
    suffix = suffix.get(entry["name"].split("/")[0], ".tif")
    labels = valid(raster).astype(np.uint8)
    io.write(tmp_path / f"labels{suffix}", labels, like=raster, kind="classes")
    np.testing.assert_array_equal(io.read_aligned(tmp_path / f"labels{suffix}", raster), labels)

    io.write(tmp_path / f"cleaned{suffix}", raster.data, like=raster, kind="cleaned")
    cleaned = io.read(tmp_path / f"cleaned{suffix}", channel_axis=3 if "functional" in path.name else ...)
    np.testing.assert_array_equal(valid(cleaned), valid(raster))
    np.testing.assert_array_equal(bands_last(cleaned), bands_last(raster))
    assert (cleaned.scale, cleaned.is_colour) == (raster.scale, raster.is_colour)
    assert raster.spacing is None or cleaned.spacing == pytest.approx(raster.spacing)
