"""`objects`, `sample` and `score --stratified`, with their files as GIS programs and QuPath read them."""

import json
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from scipy import ndimage

from bayesmorph import io

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
NAMES = {1: "water", 2: "forêt", 3: "town"}


def geotiff(path, values, grid=UTM):
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, dtype=values.dtype, **grid) as file:
        file.write(values, 1)


@pytest.fixture(autouse=True)
def maps(run, truth):
    geotiff("cover.tif", truth.astype("u1"))
    Path("legend.csv").write_text("code,name,colour\n1,water,blue\n2,forêt,green\n3,town,red\n", "utf-8")


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_polygons_lie_in_the_maps_crs_with_the_tables_columns(run, truth, suffix):
    geotiff("image.tif", truth * np.float32(1.5))
    for out in f"out{suffix}", "out.csv":
        summary = run(
            f"objects cover.tif {out} --classes forêt,3 --legend legend.csv --image image.tif --json"
        ).json
    shapes, table = geopandas.read_file(f"out{suffix}"), pd.read_csv("out.csv")
    assert (
        len(shapes)
        == summary["objects"]
        == sum(ndimage.label(truth == k, np.ones((3, 3)))[1] for k in (2, 3))
    )
    assert shapes.crs == UTM["crs"] and shapes.is_valid.all()
    assert shapes["name"].tolist() == table["name"].tolist() == [NAMES[code] for code in table.label]
    np.testing.assert_allclose(shapes.geometry.area, table["area"])
    np.testing.assert_allclose(shapes.centroid.get_coordinates(), table[["x", "y"]], atol=1e-3, rtol=0)
    np.testing.assert_allclose(shapes["mean"], 1.5 * table.label)


def test_an_image_holds_the_numbers_on_the_maps_grid(run, truth):
    assert run("objects cover.tif out.tif --classes 2 --connectivity 4").status == 0
    with rasterio.open("out.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (UTM["crs"], UTM["transform"], 0)
        np.testing.assert_array_equal(file.read(1), ndimage.label(truth == 2)[0])
    assert not list(Path().glob(".*"))


def test_without_a_crs_the_geojson_is_qupaths_in_pixels(run):
    labels = np.zeros((20, 30), "u1")
    labels[2:5, 10:20] = 2
    tifffile.imwrite("cells.tif", labels, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    assert run("objects cells.tif out.geojson --legend legend.csv").status == 0
    (feature,) = json.loads(Path("out.geojson").read_text())["features"]
    assert {tuple(corner) for corner in feature["geometry"]["coordinates"][0]} == {
        (10, 2),
        (20, 2),
        (20, 5),
        (10, 5),
    }
    properties = feature["properties"]
    assert properties["classification"] == {"name": "forêt", "color": [0, 128, 0]}
    assert (properties["objectType"], properties["measurements"]["area"]) == ("detection", 7.5)
    np.testing.assert_array_equal(io.read_aligned("out.geojson", io.read("cells.tif")), labels > 0)


def test_areas_in_degrees_are_on_the_ground(run, truth):
    geotiff(
        "north.tif",
        truth.astype("u1"),
        {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, 5, 0, -0.1, 70)},
    )
    assert run("objects north.tif out.gpkg").status == 0
    shapes = geopandas.read_file("out.gpkg")
    np.testing.assert_allclose(shapes["area"], shapes.to_crs("EPSG:6933").geometry.area, rtol=1e-3)


@pytest.mark.parametrize("out", ["out.csv", "out.gpkg", "out.png"])
def test_no_objects_make_an_empty_output(run, out):
    done = run(f"objects truth.tif {out} --classes 9")
    assert done.status == 0 and "0 objects" in done.out and "no pixel of the class 9" in done.err
    assert Path(out).exists()


def test_what_cannot_be_written(run, truth):
    geotiff("odd.tif", truth.astype("u1"), UTM | {"crs": "+proj=laea +lat_0=12.3 +lon_0=45.6"})
    io.write("volume.tif", np.ones((5, 6, 7), "u1"))
    assert "Write .gpkg" in run("objects odd.tif out.geojson").error
    assert "volume" in run("objects volume.tif out.gpkg").error
    assert "input" in run("objects cover.tif legend.csv --legend legend.csv --overwrite").error
    assert "input" in run("objects truth.tif grey.tif --image grey.tif --overwrite").error
    assert "'water', 'forêt'" in run("objects cover.tif out.csv --legend legend.csv --classes oak").error
    assert "A table takes .csv" in run("objects cover.tif out.xlsx").error
    assert ".gpkg" in run("sample cover.tif out.tif --per-class 5").error
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".csv"])
def test_from_a_sample_to_a_table_of_areas(run, truth, suffix):
    points = f"points{suffix}"
    drawn = run(f"sample cover.tif {points} --per-class 20 --count town=200 --legend legend.csv --json").json
    assert [entry["points"] for entry in drawn["classes"]] == [20, 20, 200]
    score = f"score cover.tif {points} --class-field truth --legend legend.csv"
    assert "have no class" in run(score).error

    # The checker finds that half of the town is forest.
    table = pd.read_csv(points) if suffix == ".csv" else geopandas.read_file(points)
    table["truth"] = table["name"]
    table.loc[table.index[table.label == 3][::2], "truth"] = "forêt"
    table.to_csv(points) if suffix == ".csv" else table.to_file(points)
    assert "--stratified" in run(score).err
    done = run(f"{score} --stratified --table areas.csv")
    assert done.status == 0 and "50.0 ± 6.9 %" in done.out and "--stratified" not in done.err
    water, forest, town = 100 * np.bincount(truth.ravel())[1:]
    areas = pd.read_csv("areas.csv")
    assert areas.estimated_area.tolist() == pytest.approx([water, forest + town / 2, town / 2])
    assert areas["name"].tolist() == list(NAMES.values()) and set(areas.unit) == {"m²"}


def test_polygons_are_no_stratified_sample(run):
    assert run("objects cover.tif all.gpkg").status == 0
    assert run("score cover.tif all.gpkg --class-field label --json").json["wrong_pixels"] == 0
    assert "needs points" in run("score cover.tif all.gpkg --class-field label --stratified").error
