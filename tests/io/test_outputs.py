"""What an output keeps and tags, as other programs read it."""

from pathlib import Path
from xml.etree import ElementTree

import dask.array
import nibabel
import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr
from PIL import Image

from bayesmorph import clean, io, refine, scenes, segment

pytestmark = pytest.mark.usefixtures("in_scratch")
SCENE = scenes.blobs((40, 50), 3)
GREY = scenes.add_noise(SCENE, 0.2)
HOLE = np.tri(40, 50, -25, bool)
COLUMNS = [("Value", 0, 5), ("Count", 0, 1), ("Cover", 2, 2), ("Roughness", 1, 0)]
ROWS = [(10, 7, "open water", 0.1), (20, 8, "forêt", 0.9), (30, 9, "R&D", 0.4)]


def band_as_gdal_sees_it(path):
    rasterio.shutil.copy(path, "seen.vrt", driver="VRT")
    return ElementTree.parse("seen.vrt").find("VRTRasterBand")


def categories(path):
    found = enumerate(band_as_gdal_sees_it(path).iter("Category"))
    return {code: each.text for code, each in found if each.text not in (None, str(code))}


@pytest.fixture
def land_cover(geotiff):
    def edit(file):
        file.update_tags(PRODUCER="a survey")
        file.update_tags(1, YEAR="2021", STATISTICS_MEAN="19")
        file.write_colormap(1, {10: (0, 0, 200), 20: (0, 99, 0), 30: (200, 0, 0)})

    path = geotiff(scenes.flip(SCENE, 0.05) * np.uint8(10) + np.uint8(10), edit=edit)
    field = '<FieldDefn index="{}"><Name>{}</Name><Type>{}</Type><Usage>{}</Usage></FieldDefn>'
    table = "".join(field.format(at, *column) for at, column in enumerate(COLUMNS))
    for at in range(31):
        row = next((row for row in ROWS if row[0] == at), (at, 0, "", 0))
        table += (
            f'<Row index="{at}">' + "".join(f"<F>{cell}</F>".replace("&", "&amp;") for cell in row) + "</Row>"
        )
    table = f"<GDALRasterAttributeTable>{table}</GDALRasterAttributeTable>"
    band = f'<PAMRasterBand band="1">{table}</PAMRasterBand>'
    Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>", "utf-8")
    return path


@pytest.mark.parametrize("name", ["out.tif", "out.cog.tif", "out.dat", "erdas.img"])
def test_a_cleaned_map_keeps_its_names_table_colours_and_tags(land_cover, name):
    if name == "erdas.img":
        rasterio.shutil.copy(land_cover, land_cover := "in.img", driver="HFA")
    result = clean(io.read(land_cover))
    assert [entry["name"] for entry in result.summary()["classes"]] == [row[2] for row in ROWS]
    io.write(name, result)
    assert categories(name) == {row[0]: row[2] for row in ROWS}
    rows = [[cell.text for cell in row] for row in band_as_gdal_sees_it(name).iter("Row")]
    assert ["20", "forêt", "0.9"] in [row[-3:] for row in rows]
    with rasterio.open(name) as out:
        assert (out.tags()["PRODUCER"], out.tags(1)["YEAR"]) == ("a survey", "2021")
        assert out.colormap(1)[20][:3] == (0, 99, 0) and "STATISTICS_MEAN" not in out.tags(1)


@pytest.mark.filterwarnings("ignore:.*cannot hold the georeference")
def test_class_names_cross_formats(land_cover):
    names = {row[0]: row[2] for row in ROWS}
    for name in "out.png", "out.ome.zarr", "out.nc":
        io.write(name, clean(io.read(land_cover)))
    assert (
        categories("out.png")
        == io.read("out.png").class_names
        == io.read("out.ome.zarr").class_names
        == names
    )
    out = xr.load_dataset("out.nc")
    assert (out.labels.flag_meanings, out.PRODUCER) == ("open_water foret R_D", "a survey")
    io.write("back.tif", clean(io.read("out.nc")))
    assert categories("back.tif") == names


def test_the_attribute_table_of_arcgis(geotiff):
    path = geotiff(SCENE)
    columns = [np.arange(3), np.array([9, 9, 9]), np.array(["corn", "soy", "hay"], object)]
    pyogrio.raw.write(
        f"{path}.vat.dbf", None, columns, ["VALUE", "COUNT", "CLASS_NAME"], driver="ESRI Shapefile"
    )
    io.write("out.tif", clean(io.read(path)))
    assert [[cell.text for cell in row] for row in band_as_gdal_sees_it("out.tif").iter("Row")][1] == [
        "1",
        "soy",
    ]
    assert categories("out.tif") == {0: "corn", 1: "soy", 2: "hay"}


def test_new_classes_keep_nothing_of_the_old(land_cover):
    io.write("out.tif", segment(io.read(land_cover), 2))
    with rasterio.open("out.tif") as out:
        assert "PRODUCER" not in out.tags() and not categories("out.tif")


def test_envi_has_its_classes_in_the_header(geotiff):
    result = segment(io.read(geotiff(GREY)), 3)
    io.write("out.img", result, class_names={2: "wet, {muddy}"})
    Path("out.img.aux.xml").unlink()
    with rasterio.open("out.img") as out:
        assert {code: "#" + bytes(out.colormap(1)[code][:3]).hex() for code in (1, 2, 3)} == result.colours()
        assert (len(out.colormap(1)), out.nodata) == (4, 0)
    assert categories("out.img")[2].split() == ["wet", "muddy"]


def test_ome_zarr_opens_as_labels():
    reader, location = (pytest.importorskip(f"ome_zarr.{name}") for name in ("reader", "io"))
    volume = np.stack([GREY] * 4)
    result = segment(
        io.Raster(dask.array.from_array(volume, 20), tuple("zyx"), spacing=(2, 1, 1), unit="µm"), 3
    )
    io.write("out.ome.zarr", result)
    node = next(reader.Reader(location.parse_url("out.ome.zarr"))())
    assert any(isinstance(spec, reader.Label) for spec in node.specs)
    np.testing.assert_array_equal(node.data[0], result.labels)
    assert set(node.metadata["color"]) == {1, 2, 3}
    assert node.metadata["axes"][0] == {"name": "z", "type": "space", "unit": "micrometer"}


@pytest.mark.parametrize("name", ["out.tif", "out.png", "out.nii", "out.nc", "out.zarr", "out.ome.zarr"])
def test_a_bare_array_hides_no_class(name):
    io.write(name, SCENE)
    assert clean(io.read(name)).classes == [0, 1, 2]


@pytest.mark.parametrize("lazy", [False, True])
def test_bare_labels_are_missing_only_where_their_input_is(geotiff, lazy):
    def nodata_of(labels, like):
        io.write("out.tif", labels, like=like, overwrite=True, memory=4000)
        with rasterio.open("out.tif") as out:
            return out.nodata

    image = io.read(geotiff(np.where(HOLE, np.nan, GREY)), lazy=lazy)
    assert nodata_of(segment(image, 3).labels, image) == 0
    assert nodata_of(SCENE * ~HOLE, image) is None
    cover = io.read(geotiff(np.where(HOLE, 255, SCENE).astype("u1"), "map.tif", nodata=255), lazy=lazy)
    assert nodata_of(clean(cover).labels, cover) == 255


def test_a_result_brings_its_grid_and_probabilities(geotiff):
    result = refine(io.read(geotiff(np.eye(3)[:, SCENE] * 0.7 + 0.1)), classes=[0, 5, 9])
    io.write("out.tif", result)
    io.write("p.tif", result, kind="probabilities")
    with rasterio.open("out.tif") as out, rasterio.open("p.tif") as chances:
        assert (out.crs, out.nodata, chances.transform) == ("EPSG:32633", None, out.transform)
        assert chances.descriptions == ("class 0", "class 5", "class 9")


def test_a_time_axis_stays_one():
    metadata = {"axes": "TYX", "TimeIncrement": 3, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
    tifffile.imwrite("in.ome.tif", np.stack([SCENE] * 5), metadata=metadata)
    io.write("out.tif", clean(io.read("in.ome.tif")))
    with tifffile.TiffFile("out.tif") as out:
        assert (out.series[0].axes, out.imagej_metadata["finterval"]) == ("TYX", 3)
        assert (out.pages[0].resolution, out.imagej_metadata["unit"]) == ((4, 4), "um")
    io.write("out.nii", clean(io.read("in.ome.tif"), nodata=2))
    assert nibabel.load("out.nii").header.get_zooms() == (0.25, 0.25, 1, 3)
    assert clean(io.read("out.nii")).classes == [0, 1]


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_an_array_of_colours_is_written_as_one(name):
    colours = np.array([[9, 0, 0], [0, 9, 0], [0, 0, 200]], "u1")[SCENE]
    io.write(name, clean(colours, channel_axis=-1, strength=0))
    np.testing.assert_array_equal(Image.open(name), colours)


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".cog.tif"])
@pytest.mark.parametrize(("tag", "asked"), [("-9999", None), ("nan", None), ("255", np.nan)])
def test_a_nodata_value_that_no_pixel_can_have_hides_no_class(suffix, tag, asked):
    codes = np.array([[0, 1, 241, 255]] * 4, np.uint8)
    tifffile.imwrite("in.tif", codes, extratags=[(42113, "s", 0, tag, True)])
    source = io.read("in.tif")
    assert source.nodata == (255 if tag == "255" else None)
    io.write(f"out{suffix}", codes, like=source, kind="cleaned", nodata=asked)
    written = io.read(f"out{suffix}")
    assert written.nodata is None
    np.testing.assert_array_equal(written.data, codes)
