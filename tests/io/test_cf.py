"""NetCDF, HDF5 and Zarr, and the same data as xarray holds it."""

import json
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray as xr

from bayesmorph import clean, io, refine, scenes, segment

pytestmark = pytest.mark.usefixtures("in_scratch")
SCENE = scenes.blobs((30, 40), 2)
GREY = scenes.add_noise(SCENE, 0.2)
UTM = pyproj.CRS(32618)
Y, X = 4e6 - 15 - 30 * np.arange(30), 3e5 + 15 + 30 * np.arange(40)
TRANSFORM = rasterio.Affine(30, 0, 3e5, 0, -30, 4e6)


def both_ways(path):
    """A file through our reader, and through xarray with and without its decoding."""
    yield io.read(path)
    for decoded in True, False:
        with xr.open_dataset(path, mask_and_scale=decoded, decode_coords="all") as dataset:
            yield dataset["v"].load()


def placed(source):
    """The CRS and transform of the labels, as GDAL reads them."""
    io.write("out.tif", segment(source, 2, method="mixture"), overwrite=True)
    with rasterio.open("out.tif") as out:
        return pyproj.CRS(out.crs.to_wkt()), out.transform


@pytest.mark.filterwarnings("ignore:.*multiple fill values", "ignore:WARNING. missing_value")
@pytest.mark.parametrize(
    ("dtype", "attributes", "odd"),
    [
        ("i2", {"valid_range": np.array([0, 900], "i2")}, 901),
        ("i2", {"valid_min": np.int16(0), "scale_factor": 0.1, "add_offset": 5.0}, -1),
        ("f4", {"valid_max": np.float32(900)}, 1e5),
        ("i2", {"missing_value": np.array([-7, -8], "i2")}, -8),
        ("u1", {"missing_value": np.int16(-156)}, 101),
        ("i1", {"_Unsigned": "true", "valid_range": np.array([1, -6], "i1")}, -5),
        ("f4", {}, netCDF4.default_fillvals["f4"]),
        ("i2", {"scale_factor": 0.5}, netCDF4.default_fillvals["i2"]),
    ],
)
def test_missing_is_what_netcdf4_masks(dtype, attributes, odd):
    stored = (GREY * 20 + 70).astype(dtype)
    stored[:4], stored[4] = odd, 100
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("y", 30), file.createDimension("x", 40)
        fill = {"fill_value": np.int8(0)} if "_Unsigned" in attributes else {}
        variable = file.createVariable("v", dtype, ("y", "x"), **fill)
        variable[:] = stored
        variable.setncatts(attributes)
    with netCDF4.Dataset("in.nc") as file:
        values = file["v"][:]
    assert np.ma.count_masked(values) == (0 if dtype == "u1" else 160)
    for source in both_ways("in.nc"):
        result = segment(source, 1, method="mixture")
        np.testing.assert_array_equal(result.labels == 0, np.ma.getmaskarray(values))
        assert result.summary()["classes"][0]["mean"] == pytest.approx(values.mean())


def test_bytes_with_a_wider_range_are_unsigned():
    stored = xr.DataArray((SCENE * 200).view("i1"), name="v", attrs={"valid_range": np.array([0, 250], "i2")})
    stored.to_netcdf("in.nc", format="NETCDF3_CLASSIC")
    assert [clean(source).classes for source in both_ways("in.nc")] == [[0, 200]] * 3


def test_the_highest_code_is_not_taken_for_the_default_fill():
    io.write("out.nc", SCENE * np.uint16(65535))
    assert clean(io.read("out.nc")).classes == [0, 65535]


def test_a_file_and_its_data_array_have_the_same_axes():
    longitudes = (np.arange(40) * 9.0 + 200) % 360
    coordinates = {"time": [0], "j": ("j", np.arange(30.0), {"units": "degrees_north"}), "lon": longitudes}
    xr.DataArray(GREY[None], coordinates, name="v").to_netcdf("in.nc")
    summaries = [segment(source, 2).summary() for source in both_ways("in.nc")]
    for summary in summaries:
        assert summary["axes"] | {"bands": None} == summaries[0]["axes"]
        assert summary["classes"] == summaries[0]["classes"]
    assert (summaries[0]["axes"]["wrap"], summaries[0]["axes"]["spacing"]) == (["lon"], [1, 9])


def test_time_beside_bands_is_not_taken_for_depth():
    with pytest.raises(ValueError, match="channel_axis"):
        segment(xr.DataArray(np.ones((3, 2, 5, 5)), dims=("time", "band", "y", "x")), 2)


@pytest.mark.parametrize("verb", [segment, clean])
def test_rioxarray_writes_the_nodata_of_labels(geotiff, verb):
    with rioxarray.open_rasterio(geotiff(SCENE + np.uint8(5))) as image:
        verb(image, nodata=5).labels.rio.to_raster("out.tif")
    with rasterio.open("out.tif") as out:
        assert out.crs == "EPSG:32633"
        np.testing.assert_array_equal(out.read_masks(1) > 0, SCENE == 1)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("alike", [False, True])
def test_a_dataset_is_an_image_of_its_variables(lazy, alike):
    red, nir = (GREY * 100 + 500).astype("u2"), (900 - GREY * 90).astype("u2" if alike else "i2")
    red[:3], nir[:, :2] = 0, 0 if alike else -9999
    axes = ("time", "y", "x")
    variables = {"red": (axes, red[None], {"nodata": 0}), "nir": (axes, nir[None], {"nodata": nir[0, 0]})}
    scene = xr.Dataset(variables, {"time": [np.datetime64("2024-05-01")], "y": Y, "x": X}).rio.write_crs(UTM)
    result = segment(scene.chunk(x=16) if lazy else scene, 2)
    assert (result.labels.chunks is not None, result.labels.rio.transform()) == (lazy, TRANSFORM)
    assert (result.labels.values != (SCENE + 1) * (red != 0) * (nir > 0)).mean() < 0.01
    assert result.summary()["masked_pixels"] == 3 * 40 + 2 * 27
    xr.testing.assert_equal(result.model.apply(scene[["nir", "red"]]).labels, result.labels)
    io.write("out.nc", result)
    assert xr.load_dataset("out.nc", decode_coords="all").rio.crs == UTM
    with pytest.raises(ValueError, match=r"one grid.*profile"):
        segment(scene.assign(profile=(("z", "x"), GREY)), 2)


def test_packed_coordinates():
    packing = {"dtype": "i2", "scale_factor": 15.0, "_FillValue": -32768}
    image = xr.DataArray(GREY, {"y": Y, "x": X}, name="v").rio.write_crs(UTM)
    image.to_netcdf(
        "in.nc", encoding={"y": packing | {"add_offset": 4e6}, "x": packing | {"add_offset": 3e5}}
    )
    assert placed(io.read("in.nc")) == (UTM, TRANSFORM)
    io.write("out.nc", segment(io.read("in.nc"), 2))
    np.testing.assert_array_equal(xr.load_dataset("out.nc").x, X)


@pytest.mark.parametrize("with_text", [False, True])
def test_coordinates_in_kilometres(with_text):
    mapping = UTM.to_cf()
    if not with_text:
        mapping = {key: value for key, value in mapping.items() if key != "crs_wkt"} | {"false_easting": 500}
    coordinates = {"y": ("y", Y / 1e3, {"units": "km"}), "x": ("x", X / 1e3, {"units": "km"})}
    variables = {"v": (("y", "x"), GREY, {"grid_mapping": "crs"}), "crs": ((), 0, mapping)}
    xr.Dataset(variables, coordinates).to_netcdf("in.nc")
    for source in both_ways("in.nc"):
        crs, transform = placed(source)
        assert crs.equals(UTM) and transform.almost_equals(TRANSFORM)


@pytest.mark.parametrize("mapping", [{"long_name": "WGS 84"}, {"grid_mapping_name": "latitude_longitude"}])
def test_longitude_and_latitude_with_no_ellipsoid_are_wgs_84(mapping):
    coordinates = {"lat": np.arange(30.0), "lon": np.arange(40.0), "crs": ((), 0, mapping)}
    assert (
        placed(xr.DataArray(GREY, coordinates, ("lat", "lon"), attrs={"grid_mapping": "crs"}))[0].to_epsg()
        == 4326
    )


def test_a_rotated_pole():
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    angles = {
        name: (name, np.arange(n) / 10, {"units": "degrees"}) for name, n in (("rlat", 30), ("rlon", 40))
    }
    image = xr.DataArray(GREY, angles, tuple(angles), attrs={"grid_mapping": "pole"})
    with (
        pytest.warns(UserWarning, match="coordinates"),
        pytest.warns(rasterio.errors.NotGeoreferencedWarning),
    ):
        io.write("plain.tif", segment(image, 2))
        rasterio.open("plain.tif").close()
    image = image.assign_coords(pole=((), 0, pole | {"grid_mapping_name": "rotated_latitude_longitude"}))
    crs, transform = placed(image)
    place = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*(transform @ (0.5, 0.5)))
    assert place == pytest.approx((18, 90 - 39.25 + 2.9))  # the top row is the last
    areas = [entry["area"] for entry in segment(image, 2).summary()["classes"]]
    assert sum(areas) == pytest.approx(1200 * 11.1e3**2, 0.01)


def test_a_projection_in_kilometres_through_netcdf(geotiff):
    transform = rasterio.Affine(2, 0, -100, 0, -2, 50)
    path = geotiff(GREY, crs="+proj=laea +lat_0=52 +lon_0=10 +ellps=GRS80 +units=km", transform=transform)
    io.write("out.nc", segment(io.read(path), 2))
    assert placed(io.read("out.nc"))[1] == transform


def test_the_scan_angles_of_a_geostationary_satellite():
    crs = pyproj.CRS("+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80")
    mapping = {key: value for key, value in crs.to_cf().items() if key != "crs_wkt"}
    angles = {"y": 0.09 - 5.6e-5 * np.arange(30), "x": -0.05 + 5.6e-5 * np.arange(40)}
    variables = {"v": (("y", "x"), GREY, {"grid_mapping": "imager"}), "imager": ((), 0, mapping)}
    xr.Dataset(variables, {n: (n, each, {"units": "rad"}) for n, each in angles.items()}).to_netcdf("in.nc")
    found, transform = placed(io.read("in.nc"))
    place = pyproj.Transformer.from_crs(found, crs, always_xy=True).transform(*(transform @ (0.5, 0.5)))
    assert place == pytest.approx((-0.05 * 35786023, 0.09 * 35786023))
    assert io.read("in.nc").spacing == pytest.approx((2004, 2004), abs=1)


@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
@pytest.mark.parametrize("mapping", ["utm", "/utm", "../utm", "wgs84: lat lon utm: x y"])
def test_the_grid_in_a_parent_group(name, mapping):
    root = xr.Dataset(
        {"utm": ((), 0, UTM.to_cf()), "wgs84": ((), 0, pyproj.CRS(4326).to_cf())}, {"y": Y, "x": X}
    )
    child = xr.Dataset({"v": (("y", "x"), GREY, {"grid_mapping": mapping})})
    tree = xr.DataTree.from_dict({"/": root, "science": child})
    tree.to_netcdf(name) if name == "in.nc" else tree.to_zarr(name, consolidated=False)
    assert placed(io.read(name)) == placed(io.read(name, variable="science/v")) == (UTM, TRANSFORM)


def test_a_zarr_store_from_gdal(geotiff):
    rasterio.shutil.copy(
        geotiff(SCENE, crs="EPSG:32618", transform=TRANSFORM, nodata=9), "in.zarr", driver="Zarr"
    )
    assert (placed(io.read("in.zarr")), io.read("in.zarr").nodata) == ((UTM, TRANSFORM), 9)


@pytest.mark.parametrize("shift", [0, 15], ids=["centres", "corners"])
def test_the_attributes_of_stackstac(shift):
    coordinates = {"y": Y + shift, "x": X - shift, "proj:shape": np.array({30, 40}), "epsg": 32618}
    attributes = {"crs": "epsg:32618", "transform": TRANSFORM, "spec": object()}
    part = xr.DataArray(GREY, coordinates, ("y", "x"), attrs=attributes)[2:, 5:]
    expected = TRANSFORM @ rasterio.Affine.translation(5, 2)
    assert placed(part) == (UTM, expected)
    io.write("out.nc", segment(part, 2, mask=(part < 9).drop_attrs()).labels)
    out = xr.load_dataset("out.nc", decode_coords="all").rio
    assert (out.crs, out.transform(recalc=True)) == (UTM, expected)


@pytest.mark.parametrize("order", ["yxc", "cyx", "tzyxc"])
def test_the_axis_tags_of_ilastik(order):
    square = SCENE[:, :30]
    chances = xr.DataArray(np.eye(2)[square] * 0.8 + 0.1, dims=tuple("yxc")).expand_dims(["t", "z"])
    with h5py.File("in.h5", "w") as file:
        kept = chances.squeeze([name for name in "tz" if name not in order]).transpose(*order)
        stored = file.create_dataset("exported_data", data=kept, compression="gzip")
        stored.attrs["axistags"] = json.dumps({"axes": [{"key": key, "typeFlags": 2} for key in order]})
    np.testing.assert_array_equal(refine(io.read("in.h5"), strength=0).labels, square + 1)


def test_the_axes_of_plain_hdf5_are_not_assumed():
    with h5py.File("in.h5", "w") as file:
        file["scan/volume"], file["scan/dark"] = np.ones((4, 4, 4)), np.ones((4, 4))
    with pytest.raises(ValueError, match=r"scan/volume.*--variable"):
        io.read("in.h5")
    assert io.read("in.h5", variable="scan/volume").channel_axis is ...
    assert io.read(Path("in.h5").rename("in.he5"), variable="scan/volume").channel_axis is ...


def test_only_netcdf_has_a_default_fill_value(geotiff):
    saturated = SCENE * np.uint16(65535)
    with h5py.File("in.h5", "w") as file:
        file["image"] = saturated
    for source in io.read("in.h5"), rioxarray.open_rasterio(geotiff(saturated)):
        assert clean(source).classes == [0, 65535]


def test_a_mask_does_not_inherit_the_packing_of_its_image():
    attributes = {"scale_factor": 1e-4, "add_offset": -0.1, "valid_range": [100, 9000], "_FillValue": 1}
    image = xr.DataArray((GREY * 900 + 2000).astype("i2"), dims=("y", "x"), attrs=attributes)
    mask = (image > 2000).assign_attrs(attributes)
    np.testing.assert_array_equal(segment(image, 2, mask=mask).labels > 0, mask)


def test_a_map_of_colours_declares_its_nodata():
    colours = xr.DataArray(np.array([[255] * 3, [9, 0, 0]], "u1")[SCENE], dims=("y", "x", "rgb"))
    assert clean(colours, channel_axis="rgb", nodata=255).labels.attrs == {"_FillValue": 255}
