import dask.array
import numpy as np
import pytest
import rasterio
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from bayesmorph import clean, io, refine


def climate(path, codes, lat, **others):
    attributes = {"_FillValue": np.int16(-9), "scale_factor": 0.5, "add_offset": 2.0, "units": "K"}
    variables = {"sst": (("time", "lat", "lon"), codes[None].astype("i2"), attributes), **others}
    xr.Dataset(variables, {"lat": lat, "lon": np.arange(50) * 7.2, "time": [3]}).to_netcdf(path)
    return path


@pytest.mark.parametrize("name", ["out.tif", "out.cog.tif", "out.nc", "out.zarr"])
@pytest.mark.parametrize("shear", [0, 5])
def test_georeference_carries_over(geotiff, codes, tmp_path, name, shear):
    transform = rasterio.Affine(30, shear, 5e5, shear, -30, 4e6)
    raster = io.read(geotiff(codes * 50, transform=transform))
    io.write(tmp_path / name, codes, like=raster)
    io.write(tmp_path / "back.tif", codes, like=io.read(tmp_path / name), nodata=0)
    with rasterio.open(tmp_path / "back.tif") as out:
        assert (out.crs.to_epsg(), out.nodata) == (32633, 0)
        assert out.transform.almost_equals(transform)
        assert out.colormap(1)[1] == (0, 114, 178, 255)
    assert {path.name for path in tmp_path.iterdir()} == {"in.tif", name, "back.tif"}


def test_cleaned_keeps_what_describes_values(geotiff, codes, tmp_path):
    def edit(dataset):
        dataset.write_colormap(1, {1: (9, 8, 7, 255)})
        dataset.scales, dataset.offsets, dataset.units = [2.0], [1.0], ["K"]
        dataset.write_mask(codes != 2)

    raster = io.read(geotiff(codes, nodata=3, edit=edit))
    assert (raster.spacing, raster.unit) == ((30, 30), "m")
    io.write(tmp_path / "out.tif", clean(raster))
    out = io.read(tmp_path / "out.tif")
    assert (out.nodata, out.scale, out.offset, out.palette[1]) == (3, (2,), (1,), (9, 8, 7, 255))
    np.testing.assert_array_equal(out.mask, codes != 2)


def test_control_points_carry_over(geotiff, codes, tmp_path):
    gcps = [GroundControlPoint(row, col, 10 + col, 50 - row) for row, col in [(0, 0), (0, 9), (9, 0)]]
    io.write(tmp_path / "out.tif", codes, like=io.read(geotiff(codes, transform=None, gcps=gcps)))
    with rasterio.open(tmp_path / "out.tif") as out:
        assert (len(out.gcps[0]), out.gcps[1].to_epsg()) == (3, 32633)


@pytest.mark.parametrize("name", ["p.tif", "p.nc", "p.zarr", "p.bil"])
def test_probabilities(geotiff, codes, tmp_path, name):
    values = np.random.default_rng(0).random((*codes.shape, 3))
    io.write(tmp_path / name, values, like=io.read(geotiff(codes)), band_names=["a", "b", "c"])
    out = io.read(tmp_path / name, bands=["c", 1])
    assert out.band_names == ("c", "a")
    np.testing.assert_array_equal(
        np.moveaxis(out.data, out.channel_axis, -1), values[..., [2, 0]].astype("f4")
    )


def test_files_as_bands(geotiff, codes):
    raster = io.read([geotiff(codes, "a.tif", nodata=1), geotiff(codes.astype("i2") - 5, "b.tif", nodata=-3)])
    np.testing.assert_array_equal(raster.data, [codes, codes.astype("i2") - 5])
    np.testing.assert_array_equal(raster.mask, codes == 3)


@pytest.mark.parametrize(
    "other", [{"crs": "EPSG:32634"}, {"transform": rasterio.Affine(30, 0, 0, 0, -30, 0)}]
)
def test_another_grid_is_refused(geotiff, codes, other):
    image, mask = geotiff(codes), geotiff(codes, "mask.tif", **other)
    with pytest.raises(ValueError, match=r"mask\.tif is 40 × 50 from.*in\.tif is 40 × 50 from"):
        io.read_aligned(mask, io.read(image))
    with pytest.raises(ValueError, match="grids differ"):
        io.read([image, mask])


@pytest.mark.parametrize("direction", [1, -1])
def test_netcdf_coordinates(codes, tmp_path, direction):
    lat = np.arange(40.0)[::direction]
    raster = io.read(climate(tmp_path / "in.nc", codes, lat))
    assert (raster.axes, raster.wrap, raster.unit) == (("lat", "lon"), (1,), "degree")
    assert (raster.nodata, raster.scale, raster.mask) == (-9, (0.5,), None)
    for name in ("out.nc", "out.zarr", "out.tif"):
        io.write(tmp_path / name, codes, like=raster)
        np.testing.assert_array_equal(io.read_aligned(tmp_path / name, raster), codes)
    with xr.open_dataset(tmp_path / "out.nc") as out:
        np.testing.assert_array_equal(out.labels.lat, lat)
        assert "units" not in out.labels.attrs
    with rasterio.open(tmp_path / "out.tif") as out:
        assert (out.bounds.top, out.crs.to_epsg()) == (39.5, 4326)
        np.testing.assert_array_equal(out.read(1), codes[::-direction])


def test_several_variables_are_listed(codes, tmp_path):
    path = climate(tmp_path / "in.nc", codes, np.arange(40.0), ice=(("lat", "lon"), codes))
    with pytest.raises(ValueError, match=r"sst, ice.*variable= / --variable"):
        io.read(path)
    assert io.read(path, variable="ice").data.dtype == np.uint8


def test_time_is_not_taken_for_depth(codes, tmp_path):
    array = xr.DataArray(np.stack([codes] * 3), {"time": [1, 2, 3]}, ("time", "y", "x"), name="v")
    array.to_netcdf(tmp_path / "in.nc")
    raster = io.read(tmp_path / "in.nc")
    assert raster.channel_axis is ...
    io.write(tmp_path / "out.nc", codes, like=raster)
    assert io.read(tmp_path / "out.nc").axes == ("y", "x")


def test_xarray_brings_its_coordinates(codes, tmp_path):
    io.write(
        tmp_path / "out.tif", xr.DataArray(codes, {"lat": np.arange(40.0), "lon": np.arange(50.0)}).chunk(16)
    )
    assert io.read(tmp_path / "out.tif").unit == "degree"


def test_losing_a_georeference_warns(geotiff, codes, tmp_path):
    with pytest.warns(UserWarning, match="georeference"):
        io.write(tmp_path / "out.png", codes, like=io.read(geotiff(codes)))


@pytest.mark.parametrize("name", ["out.tif", "out.cog.tif"])
def test_a_fourth_layer_is_not_alpha(geotiff, codes, tmp_path, name):
    layers = np.stack([codes] * 4)
    raster = io.read(geotiff(layers, photometric="minisblack"), channel_axis=None)
    io.write(tmp_path / name, layers, like=raster, kind="classes")
    np.testing.assert_array_equal(io.read(tmp_path / name).data, layers)


@pytest.mark.parametrize("wrapped", [np.asarray, xr.DataArray, dask.array.from_array])
@pytest.mark.parametrize(
    ("options", "nodata"),
    [({}, 0), ({"classes": [0, 1, 2]}, None), ({"classes": [0, 1, 2], "nodata": 255}, 255)],
)
def test_only_the_label_of_masked_pixels_is_tagged(codes, tmp_path, wrapped, options, nodata):
    io.write(tmp_path / "out.tif", refine(wrapped(np.eye(3)[codes - 1]), channel_axis=-1, **options))
    assert io.read(tmp_path / "out.tif").nodata == nodata


@pytest.mark.parametrize("nodata", [None, 2])
def test_a_cleaned_array_keeps_its_class_zero(codes, tmp_path, nodata):
    io.write(tmp_path / "out.tif", clean(codes - 1, nodata=nodata))
    assert io.read(tmp_path / "out.tif").nodata == nodata


def test_rational_polynomials_carry_over(geotiff, codes, tmp_path):
    numbers = {
        f"{name}_{part}": 2.0
        for name in ("height", "lat", "line", "long", "samp")
        for part in ("off", "scale")
    }
    terms = {f"{name}_{part}_coeff": [*range(20)] for name in ("line", "samp") for part in ("num", "den")}
    raster = io.read(geotiff(codes, crs=None, transform=None, rpcs=RPC(**numbers, **terms)))
    io.write(tmp_path / "out.tif", codes, like=raster)
    with rasterio.open(tmp_path / "out.tif") as out:
        assert (out.rpcs.lat_off, out.rpcs.samp_num_coeff) == (2, [*range(20)])


def test_a_world_file_places_a_picture(codes, tmp_path):
    io.write(tmp_path / "in.png", codes, kind="cleaned")
    (tmp_path / "in.pgw").write_bytes(b"30\r\n0\r\n0\r\n-30\r\n115\r\n985\r\n")
    io.write(tmp_path / "out.tif", codes, like=io.read(tmp_path / "in.png"))
    with rasterio.open(tmp_path / "out.tif") as out:
        assert out.transform == rasterio.Affine(30, 0, 100, 0, -30, 1000)
        np.testing.assert_array_equal(out.read(1), codes)


def test_erdas_stays_erdas(geotiff, codes, tmp_path):
    raster = io.read(geotiff(codes, "in.img", driver="HFA", nodata=3))
    io.write(tmp_path / "out.img", codes, like=raster, kind="cleaned")
    with rasterio.open(tmp_path / "out.img") as out:
        assert (out.driver, out.crs.to_epsg(), out.nodata) == ("HFA", 32633, 3)
        np.testing.assert_array_equal(out.read(1), codes)


def test_a_subdataset_is_picked_by_name(geotiff, codes):
    geotiff(codes, "in.gpkg", driver="GPKG", RASTER_TABLE="first")
    path = geotiff(codes + 1, "in.gpkg", driver="GPKG", RASTER_TABLE="second", APPEND_SUBDATASET="YES")
    with pytest.raises(ValueError, match="first, second"):
        io.read(path)
    np.testing.assert_array_equal(io.read(path, variable="second", bands=1).data, codes + 1)
