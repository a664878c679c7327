"""Where pixels lie: lining up masks, seeds and priors, the sizes of pixels, and areas on the ground."""

import dask.array
import nibabel
import numpy as np
import pyproj
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr

from bayesmorph import clean, io, metrics, scenes, segment
from bayesmorph.inputs.interpretation import interpret

pytestmark = pytest.mark.usefixtures("in_scratch")
SCENE = scenes.blobs((36, 72), 2)
GREY = scenes.add_noise(SCENE, 0.2)
USED = np.tri(36, 72, 20, bool)
GLOBE = {"lat": np.arange(87.5, -90, -5), "lon": np.arange(2.5, 360, 5)}


def used(image, **keywords):
    return np.asarray(segment(image, 2, method="mixture", **keywords).labels) > 0


@pytest.mark.parametrize("held_as", ["raster", "lazy raster", "data array", "dask", "aligned array"])
def test_a_mask_keeps_its_grid_and_nodata_however_it_is_held(geotiff, held_as):
    def held(path):
        if held_as in ("data array", "dask"):
            import rioxarray

            return rioxarray.open_rasterio(path, chunks=20 if held_as == "dask" else None)
        return (
            io.read_aligned(path, image)
            if held_as == "aligned array"
            else io.read(path, lazy="lazy" in held_as)
        )

    image, south_up = io.read(geotiff(GREY)), rasterio.Affine(30, 0, 5e5, 0, 30, 4e6 - 30 * 36)
    marked = np.where(USED, 1, 255).astype("u1")[::-1]
    np.testing.assert_array_equal(
        used(image, mask=held(geotiff(marked, "a.tif", nodata=255, transform=south_up))), USED
    )
    seeds = geotiff(np.where(USED, SCENE + 4, 255).astype("u1"), "b.tif", nodata=255)
    assert segment(image, seeds=held(seeds), method="mixture").classes == [4, 5]
    for name, other in {"c.tif": {"crs": "EPSG:32634"}, "d.tif": {"transform": ~south_up}}.items():
        with pytest.raises(ValueError, match="grids differ"):
            used(image, mask=held(geotiff(marked, name, **other)))


@pytest.mark.parametrize("wrapped", [np.asarray, np.ma.masked_invalid, dask.array.from_array, xr.DataArray])
def test_nan_in_a_mask_or_seeds_is_not_used(wrapped):
    np.testing.assert_array_equal(used(GREY, mask=wrapped(np.where(USED, 1, np.nan))), USED)
    assert segment(GREY, seeds=wrapped(np.where(USED, SCENE + 1, np.nan)), method="mixture").classes == [1, 2]


def test_priors_come_out_with_their_classes_last(geotiff):
    priors = np.stack([SCENE * 100, 100 - SCENE * 100])
    given = interpret(io.read(geotiff(GREY)), ..., None, None, None, None)
    atlas = geotiff(priors, "atlas.tif", edit=lambda file: setattr(file, "scales", [0.01] * 2))
    for layer in io.read(atlas), io.read(atlas, lazy=True), np.dstack(priors / 100):
        np.testing.assert_allclose(given.on_grid("priors", layer, bands=True), np.dstack(priors / 100))


@pytest.mark.parametrize(
    ("crs", "other", "pixel", "same"),
    [
        ("EPSG:26718", "EPSG:26918", 10, False),
        ("EPSG:28356", "EPSG:7856", 1, False),
        ("EPSG:32618", "+proj=utm +zone=18 +ellps=WGS84", 1, True),
    ],
)
def test_datums(geotiff, crs, other, pixel, same):
    transform = rasterio.Affine(pixel, 0, 4e5, 0, -pixel, 6.2e6 if "56" in crs else 4.4e6)
    image = io.read(geotiff(GREY, crs=crs, transform=transform))
    mask = io.read(geotiff(USED.view("u1"), "mask.tif", crs=other, transform=transform))
    if same:
        np.testing.assert_array_equal(used(image, mask=mask), USED)
    else:
        with pytest.raises(ValueError, match="grids differ"):
            used(image, mask=mask)


def test_longitudes_may_start_anywhere(geotiff):
    image, mask = xr.DataArray(GREY, GLOBE), xr.DataArray(USED, GLOBE)
    western = mask.assign_coords(lon=(mask.lon + 180) % 360 - 180).sortby(["lon", "lat"])
    western.rename(lat="latitude", lon="longitude").astype("u1").T.to_netcdf("mask.nc")
    map_file = geotiff(
        western.values[::-1].astype("u1"), crs="EPSG:4326", transform=rasterio.Affine(5, 0, -180, 0, -5, 90)
    )
    for each in western, io.read("mask.nc", lazy=True), io.read(map_file):
        np.testing.assert_array_equal(used(image, mask=each), USED)
    np.testing.assert_array_equal(used(image[13:19, 30:50], mask=western), USED[13:19, 30:50])


def test_a_truth_is_lined_up_as_a_mask_is():
    labels = xr.DataArray(SCENE, GLOBE)
    assert metrics.wrong_percent(labels, labels.sortby("lat").T) == 0
    with pytest.raises(ValueError, match="grids differ"):
        metrics.score(labels, labels.assign_coords(lon=labels.lon + 1))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_plane_masks_every_slice(lazy):
    stack = np.stack([scenes.add_noise(SCENE, 0.2, rng) for rng in range(5)]).astype("f4")
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("mask.tif", USED)
    raster = io.read("in.tif", lazy=lazy)
    for mask in USED, io.read("mask.tif", lazy=lazy), io.read_aligned("mask.tif", raster):
        np.testing.assert_array_equal(used(raster, mask=mask), [USED] * 5)
    depth_last = xr.DataArray(np.dstack(stack), dims=("y", "x", "z")).chunk(y=20)
    np.testing.assert_array_equal(
        used(depth_last, mask=xr.DataArray(USED.T, dims=("x", "y"))), np.dstack([USED] * 5)
    )
    with pytest.raises(ValueError, match="seeds has shape"):
        segment(raster, seeds=SCENE + 1)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", rasterio.Affine(5e4, 0, 0, 0, -5e4, 9e6)),
        ("EPSG:4326", rasterio.Affine(0.5, 0, 170, 0, -0.5, 80)),
        ("EPSG:3413", rasterio.Affine(2.5e4, 0, -9e5, 0, -2.5e4, 4e5)),
    ],
)
@pytest.mark.parametrize("held", [np.asarray, lambda array: dask.array.from_array(array, 20)])
def test_areas_are_on_the_ground(geotiff, crs, transform, held):
    halves = np.repeat([1, 2], 18)[:, None] * np.ones(72, "u1")
    raster = io.read(geotiff(halves.astype("u1"), crs=crs, transform=transform))
    raster = io.Raster(**vars(raster) | {"data": held(raster.data)})
    result = clean(raster, method="majority")
    for entry, top in zip(result.summary()["classes"], (0, 18), strict=True):
        along, down = np.linspace(0, 72, 200), np.linspace(top, top + 18, 200)
        columns = np.concatenate([along, 0 * along + 72, along[::-1], 0 * along])
        rows = np.concatenate([0 * down + top, down, 0 * down + top + 18, down[::-1]])
        outline = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(
            *(transform @ (columns, rows))
        )
        assert entry["area"] == pytest.approx(
            abs(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*outline)[0]), 1e-3
        )
    assert "area (km²)" in repr(result)
    assert clean(raster, method="majority", spacing=(2, 3)).summary()["classes"][0]["area"] == 18 * 72 * 6


def test_a_sheared_map(geotiff):
    result = clean(io.read(geotiff(SCENE * 0, transform=rasterio.Affine(30, 20, 5e5, 0, -30, 4e6))))
    assert result.summary()["classes"][0]["area"] == SCENE.size * 900
    with pytest.warns(UserWarning, match="shear"):
        io.write("out.img", result)


def test_a_tilted_gantry(dicom, tmp_path):
    (tmp_path / "series").mkdir()
    for at in range(6):
        place = {"ImageOrientationPatient": [1, 0, 0, 0, 0.8, -0.6], "ImagePositionPatient": [0, 0, 2 * at]}
        dicom(f"series/{at}", SCENE, PixelSpacing=[1, 1], **place)
    io.write("out.nii", clean(io.read("series")))
    out = nibabel.load("out.nii")
    np.testing.assert_allclose(out.affine @ [5, 10, 0, 1], [0, -8, 4, 1], atol=1e-5)
    assert out.header["qform_code"] == 0
    for path in "series", "out.nii":
        classes = clean(io.read(path)).summary()["classes"]
        assert sum(entry["volume"] for entry in classes) == pytest.approx(6 * SCENE.size * 1.6)


@pytest.mark.parametrize(("unit", "mm"), [("\\u00C5", 1e-7), ("nm", 1e-6), ("cm", 10), ("inch", 25.4)])
def test_units_reach_other_formats(unit, mm):
    metadata = {"axes": "ZYX", "unit": unit, "spacing": 4}
    tifffile.imwrite("in.tif", np.stack([SCENE] * 5), imagej=True, resolution=(0.5, 0.5), metadata=metadata)
    result = clean(io.read("in.tif"))
    for name in "out.nii", "out.tif", "out.ome.tif":
        io.write(name, result)
    header = nibabel.load("out.nii").header
    sizes = np.multiply(header.get_zooms(), {"mm": 1, "micron": 1e-3}[header.get_xyzt_units()[0]])
    assert sizes == pytest.approx([4 * mm, 2 * mm, 2 * mm])
    with tifffile.TiffFile("out.tif") as imagej, tifffile.TiffFile("out.ome.tif") as ome:
        assert (imagej.imagej_metadata["unit"], imagej.imagej_metadata["spacing"]) == (unit, 4)
        pixels = tifffile.xml2dict(ome.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels["PhysicalSizeXUnit"] == {"\\u00C5": "Å", "inch": "in"}.get(unit, unit)


def test_the_translation_of_ome_zarr():
    def save(name, values, left):
        axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
        changes = [{"type": "scale", "scale": [4, 2]}, {"type": "translation", "translation": [40, left]}]
        pyramid = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": changes}]}
        zarr.create_group(name, attributes={"multiscales": [pyramid]}, zarr_format=2).create_array(
            "s0", data=values
        )
        return io.read(name)

    image = save("in.zarr", GREY, 100)
    with pytest.raises(ValueError, match=r"x 0\.0 to 142\.0, but .* x 100\.0 to 242\.0"):
        used(image, mask=save("far.zarr", USED, 0))
    result = segment(image, 2, mask=save("mask.zarr", USED, 100))
    io.write("out.ome.zarr", result)
    io.write("out.nc", result)
    level = zarr.open_group("out.ome.zarr").attrs["ome"]["multiscales"][0]["datasets"][0]
    assert level["coordinateTransformations"][1]["translation"] == [40, 100]
    assert xr.load_dataset("out.nc").x[0] == 100
