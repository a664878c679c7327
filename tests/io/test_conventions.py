"""HDF5, CF, OME-Zarr, attribute tables and JPEG, as their specifications and other programs have them."""

from pathlib import Path, PureWindowsPath

import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
import zarr
from PIL import Image

from bayesmorph import Raster, clean, io, segment
from bayesmorph.io.formats import gdal

pytestmark = pytest.mark.usefixtures("in_scratch")
VALUES = np.random.default_rng(0).integers(1, 4, (6, 18, 36))


@pytest.mark.parametrize("dtype", ["f2", ">u2", bool])
def test_hdf5_with_all_that_h5py_allows(dtype):
    with h5py.File("in.h5", "w", userblock_size=512) as file:
        stored = file.create_dataset("scan/data", data=VALUES.astype(dtype), compression="lzf")
        stored.attrs.update(affine=np.eye(4), element_size_um=[2, 0.5, 0.5], nothing=h5py.Empty("f"))
        stored.attrs.update(note=np.bytes_("é".encode("latin-1")), link=file.ref, tags=["a", "b"])
        file["table"] = np.zeros((2, 2), [("a", "i4"), ("b", "f4")])
        file["gone"] = h5py.ExternalLink("missing.h5", "/a")
    raster = io.read("in.h5", lazy=True)
    np.testing.assert_array_equal(raster.data[1:, 3:], VALUES.astype(dtype)[1:, 3:])
    assert (raster.spacing, raster.unit) == ((2, 0.5, 0.5), "µm")


def test_hdf5_with_dimension_scales_has_no_default_fill_value():
    with h5py.File("in.h5", "w") as file:
        file["image"] = np.full((4, 5), 65535, "u2")
        for dimension, name, length in zip(file["image"].dims, "yx", (4, 5), strict=True):
            file[name] = np.arange(length) * 0.5
            file[name].make_scale(name)
            file[name].attrs["units"] = "mm"
            dimension.attach_scale(file[name])
    raster = io.read("in.h5")
    assert (raster.nodata, raster.mask, raster.spacing) == (None, None, (0.5, 0.5))


@pytest.mark.parametrize(
    ("north", "east"),
    [
        ({"units": "degreeN"}, {"units": "degrees_E"}),
        ({"units": "Degrees North"}, {"units": "Degrees East"}),
        ({"_CoordinateAxisType": "Lat"}, {"_CoordinateAxisType": "Lon"}),
        (
            {"standard_name": "latitude", "units": "degrees"},
            {"standard_name": "longitude", "units": "degrees"},
        ),
    ],
)
@pytest.mark.parametrize("names", [("x", "y"), ("nav_a", "nav_b")], ids=["misleading", "auxiliary"])
def test_axes_are_known_by_their_attributes(north, east, names):
    places = {
        "step": ("step", np.arange(6.0), {"units": "days since 2000-01-01"}),
        names[0]: ("x", np.arange(-85.0, 90, 10), north),
        names[1]: ("y", np.arange(5.0, 360, 10), east),
    }
    xr.DataArray(VALUES, places, ("step", "x", "y"), "a").to_netcdf("in.nc")
    raster = io.read("in.nc", select={"t": 2})
    assert (raster.origin.geo.row_axis, raster.wrap, raster.spacing) == ("x", (1,), (10, 10))
    assert io.read("in.nc", channel_axis=None).spacing is None


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_within_a_store_is_read_as_through_the_store(version):
    places = {"lat": np.arange(-85.0, 90, 10), "lon": np.arange(5.0, 360, 10)}
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}
    arrays = xr.Dataset(dict.fromkeys("ab", (("lat", "lon"), VALUES[0] / 2)), places)
    arrays.to_zarr("in.zarr", zarr_format=version, encoding={"a": packing}, consolidated=False)
    raster = io.read("in.zarr/a")
    assert (raster.scale, raster.nodata, raster.wrap) == ((0.5,), -9, (1,))
    alone = io.read(Path("in.zarr/a").rename("a.zarr"))
    assert (alone.scale, alone.nodata) == ((0.5,), -9)


@pytest.mark.parametrize("epsg", [32633, 3413, 3857, 3035])
def test_a_written_projection_holds_without_its_wkt(geotiff, codes, epsg):
    io.write(
        "out.nc", codes, like=io.read(geotiff(codes, crs=f"EPSG:{epsg}")), class_names={1: "forêt, bois"}
    )
    written = xr.load_dataset("out.nc")
    terms = {key: value for key, value in written.spatial_ref.attrs.items() if "[" not in str(value)}
    theirs, ours = pyproj.Proj(pyproj.CRS.from_cf(terms)), pyproj.Proj(epsg)
    assert theirs(15, 70) == pytest.approx(ours(15, 70))
    assert written.labels.flag_meanings == "foret_bois" and io.read("out.nc").class_names == {
        1: "forêt, bois"
    }


def save_ome_zarr(axes, shape, scale):
    """Three levels, each of which halves the last two axes."""
    group, levels = zarr.open_group("in.ome.zarr", mode="w"), []
    values = np.random.default_rng(0).integers(1, 4, shape).astype("u1")
    for level in range(3):
        factors = np.array([1] * (len(shape) - 2) + [2**level] * 2)
        group.create_array(f"scale{level}/image", data=values[..., :: 2**level, :: 2**level])
        changes = [{"type": "scale", "scale": (scale * factors).tolist()}]
        levels.append({"path": f"scale{level}/image", "coordinateTransformations": changes})
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": levels}]}
    return values


def validate(path, model):
    models = pytest.importorskip("ome_zarr_models.v05")
    getattr(models, model).from_zarr(zarr.open_group(path, mode="r"))


def multiscales(path):
    return zarr.open_group(path, mode="r").attrs["ome"]["multiscales"][0]


@pytest.mark.parametrize("names", ["zyx", "xyz", ("depth", "row", "column")])
def test_labels_keep_the_axes_and_the_pyramid_of_their_image(names):
    axes = [{"name": name, "type": "space", "unit": "decimeter"} for name in names]
    save_ome_zarr(axes, (4, 21, 30), [2, 0.5, 0.25])
    result = segment(io.read("in.ome.zarr"), 3, method="mixture")
    io.write("out.ome.zarr", result)
    validate("out.ome.zarr", "ImageLabel")
    assert multiscales("out.ome.zarr")["axes"] == axes
    for level in range(3):
        ours, theirs = io.read(f"out.ome.zarr/{level}"), io.read(f"in.ome.zarr/scale{level}/image")
        assert ours.spacing == theirs.spacing == (2, 0.5 * 2**level, 0.25 * 2**level)
        np.testing.assert_array_equal(ours.data, result.labels[:, :: 2**level, :: 2**level])
    io.write("p.ome.zarr", result, kind="probabilities")
    validate("p.ome.zarr", "Image")


@pytest.mark.parametrize("unit", ["day", "microsecond", "femtosecond"])
def test_time_keeps_its_name_and_unit_at_a_coarser_level(unit):
    axes = [
        {"name": "when", "type": "time", "unit": unit},
        *({"name": name, "type": "space"} for name in "yx"),
    ]
    save_ome_zarr(axes, (4, 16, 8), [3, 1, 1])
    io.write("out.ome.zarr", clean(io.read("in.ome.zarr", variable="scale1/image"), strength=0))
    validate("out.ome.zarr", "ImageLabel")
    written = multiscales("out.ome.zarr")
    scales = [level["coordinateTransformations"][0]["scale"] for level in written["datasets"]]
    assert written["axes"] == axes and scales == [[3, 2, 2], [3, 4, 4]]


@pytest.mark.parametrize(
    ("binning", "columns", "rows"),
    [
        ("", [("Lo", 1, 3), ("Hi", 1, 4), ("Class", 2, 2)], [(0.5, 2, "water"), (2, 3.5, "forest")]),
        ('Row0Min="1" BinSize="2"', [("Value", 0, 0), ("Class", 2, 2)], [(7, "water"), (8, "forest")]),
        (
            "",
            [("Value", 0, 0), ("Code", 0, 5), ("Colour_name", 2, 0), ("Cover", 2, 0), ("Class", 2, 0)],
            [(7, 1, "a", "b", "water"), (8, 2, "c", "d", "water"), (9, 3, "e", "f", "forest")],
        ),
    ],
    ids=["ranges", "bins", "usage and titles"],
)
def test_the_names_in_an_attribute_table(geotiff, codes, binning, columns, rows):
    fields = "".join(
        f'<FieldDefn index="{at}"><Name>{name}</Name><Type>{kind}</Type><Usage>{usage}</Usage></FieldDefn>'
        for at, (name, kind, usage) in enumerate(columns)
    )
    cells = ["".join(f"<F>{cell}</F>" for cell in row) for row in rows]
    lines = "".join(f'<Row index="{at}">{row}</Row>' for at, row in enumerate(cells))
    path = geotiff(codes)
    Path(f"{path}.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1"><GDALRasterAttributeTable {binning}>'
        f"{fields}{lines}</GDALRasterAttributeTable></PAMRasterBand></PAMDataset>"
    )
    assert [io.read(path).class_names[code] for code in (1, 2, 3)] == ["water", "water", "forest"]


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("quality", [30, 75])
def test_a_mask_saved_as_jpeg_keeps_its_outline(mode, quality):
    rows, columns = np.indices((60, 80))
    disc = np.hypot(rows - 30, columns - 40) < 22
    Image.fromarray(disc.astype("u1") * 255).convert(mode).save("mask.jpg", quality=quality)
    image = Raster(rows * 1.0, ("y", "x"))
    np.testing.assert_array_equal(io.read_aligned("mask.jpg", image) > 0, disc)
    np.testing.assert_array_equal(io.read_onto("mask.jpg", image).data > 0, disc)
    np.testing.assert_array_equal(segment(image, 1, method="mixture", mask=io.read("mask.jpg")).labels, disc)


@pytest.mark.parametrize("step", [1, 100])
def test_classes_saved_as_jpeg_are_refused(step):
    Image.fromarray((np.indices((60, 90))[1] // 30 * step).astype("u1")).save("seeds.jpg")
    with pytest.raises(ValueError, match="is a JPEG"):
        io.read_seeds("seeds.jpg", np.zeros((60, 90)))
    with pytest.raises(ValueError, match="is a JPEG"):
        io.read_onto("seeds.jpg", np.zeros((60, 90)))


def test_a_windows_path_into_an_archive_keeps_its_slashes():
    name = gdal.in_archive(PureWindowsPath(r"/vsizip/C:\data\scenes.zip\in\a.tif"))[1]
    assert name.startswith("/vsizip/{") and name.endswith("C:/data/scenes.zip}/in/a.tif")


def test_coordinates_that_only_their_names_explain_get_attributes():
    times = np.arange(6).astype("M8[D]").astype("M8[ns]")
    array = xr.DataArray(VALUES, {"time": times, "lat": np.arange(18.0), "lon": np.arange(36.0)})
    io.write("out.nc", clean(array, strength=0))
    written = xr.load_dataset("out.nc")
    assert [written[name].standard_name for name in array.dims] == ["time", "latitude", "longitude"]
    assert written.lat.units == "degrees_north" and not array.lat.attrs
