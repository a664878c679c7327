"""Shapes and their classes as people's programs save them, and surveys of points."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
import xarray as xr

from bayesmorph import Raster, io, metrics, refine, segment
from bayesmorph.io.vectors import read_shapes

pytestmark = pytest.mark.usefixtures("in_scratch")
HALVES = Raster(np.repeat([1, 2], 20).astype("u1") * np.ones((30, 1), "u1"), ("y", "x"))
LEFT, RIGHT = shapely.box(2, 2, 12, 25), shapely.box(25, 2, 35, 25)


def frame(classes, shapes=(LEFT, RIGHT)):
    return geopandas.GeoDataFrame({"c": classes}, geometry=list(shapes))


def points(*rows):
    return frame([row[2] for row in rows], [shapely.Point(row[:2]) for row in rows])


@pytest.mark.parametrize("as_list", [False, True])
def test_the_geojson_of_qupath(as_list):
    classes = {"name": "Tumor", "color": [200, 0, 0]}, {"names": ["Stroma", "Positive"], "color": [0, 9, 0]}
    features = [
        {
            "type": "Feature",
            "id": "PathAnnotationObject",
            "geometry": shape.__geo_interface__,
            "properties": {"objectType": "annotation", "classification": classification},
        }
        for shape, classification in zip((LEFT, RIGHT), classes, strict=True)
    ]
    Path("a.geojson").write_text(
        json.dumps(features if as_list else {"type": "FeatureCollection", "features": features})
    )
    seeds = io.read_seeds("a.geojson", HALVES)
    assert seeds.class_names == {1: "Stroma: Positive", 2: "Tumor"} and seeds.data[5, 5] == 2


@pytest.mark.parametrize("classes", [["11.0", "5"], [11.0, 5.0], [" 011", "+5,0"]])
def test_codes_in_any_spelling(classes):
    seeds = io.read_seeds(frame(classes), HALVES, class_field="C")
    assert (seeds.data[5, 5], seeds.data[5, 30], seeds.class_names) == (11, 5, None)


def test_one_name_among_codes_is_pointed_out():
    with pytest.warns(UserWarning, match="'NA' .* is no whole number"):
        io.read_seeds(frame(["11", "NA"]), HALVES, class_field="c")


@pytest.mark.parametrize("srs_id", [0, -1])
def test_an_undefined_crs_is_the_image_s(geotiff, codes, srs_id):
    geopandas.GeoSeries([shapely.box(5e5, 4e6 - 300, 5e5 + 300, 4e6)], crs=32633).to_file("a.gpkg")
    with closing(sqlite3.connect("a.gpkg")) as database, database:
        for table in "gpkg_contents", "gpkg_geometry_columns":
            database.execute(f"update {table} set srs_id = ?", [srs_id])
    assert io.read_aligned("a.gpkg", io.read(geotiff(codes))).sum() == 100


@pytest.mark.parametrize(
    "text",
    [
        "id,X,Y,c\n1,500105,3999955.5,7\n",
        "\ufeffSurvey of May\r\n\r\nEasting;Northing;c;\r\n500105,0;3999955,5;7,0;\r\n;;;\r\n",
        'c\tLatitude\tLongitude\n"7"\t{lat}\t{lon}\n',
    ],
)
def test_a_table_of_points(geotiff, codes, text):
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(500105, 3999955.5)
    Path("a.csv").write_text(text.format(lon=lon, lat=lat), "utf-8", newline="")
    seeds = io.read_seeds("a.csv", io.read(geotiff(codes)), class_field="c").data
    assert np.argwhere(seeds).tolist() == [[1, 3]] and seeds[1, 3] == 7


def test_a_typeset_minus_sign_is_read():
    Path("a.csv").write_text("lon,lat\n−15.25,−4.5\n", "utf-8")
    assert read_shapes("a.csv", None).geometries[0].coords[0] == (-15.25, -4.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b,c\n1,2,3\n", "needs a heading"),
        (b'x,y,c\n3,4,1\n"1,234",4,1\n', "Line 3 of a.csv has '1,234' for x"),
        (b"x,y,c\n3,,1\n", "Line 2 of a.csv has '' for y"),
        (b"x,y,c\n3,5,4,5,1\n", "more cells"),
        (b"x,y,c\n3,4,for\xeat\n", "UTF-8"),
        (b"id,x,y,c\n1,3,4,1\nTotal,3,4,1\n", "Line 3 of a.csv is a total"),
        (b"lon,lat,c\n3,4,1\n", "lies on a map"),
    ],
)
def test_a_table_in_doubt_is_refused(content, message):
    Path("a.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        io.read_seeds("a.csv", HALVES, class_field="c")


@pytest.mark.parametrize("read", [io.read_seeds, io.read_onto])
def test_a_class_without_pixels_is_named(read):
    covered = frame(["reed", "lake", "field"], [shapely.box(4, 4, 6, 6), LEFT, RIGHT])
    with pytest.warns(UserWarning, match="mark no pixel.*: 'reed'$"):
        read(covered, HALVES, class_field="c")


def test_every_survey_point_counts_once():
    survey = points((3.2, 5, 2), (3.5, 5, 2), (3.8, 5, 1), (30, 5, 2), (39.5, 0, 2), (40, 5, 2), (5, 20, 3))
    with pytest.warns(UserWarning, match="1 of the 7 shapes"):
        truth = io.read_onto(survey, HALVES, class_field="c")
    upper = np.arange(30)[:, None] < np.full(40, 15)
    with pytest.warns(UserWarning) as warned:
        found = metrics.score(HALVES, truth, mask=upper)
        mapped, true = metrics.paired_classes(HALVES, truth, mask=upper)
    assert "1 of the 7 points lie on nodata" in str(warned[0].message) and str(warned[1].message).endswith(
        "3"
    )
    assert found["points"] == {"scored": 5, "masked": 1, "outside": 1} and found["wrong_pixels"] == 2
    assert (mapped.tolist(), true.tolist()) == ([1, 1, 1, 2, 2], [2, 2, 1, 2, 2])


def test_a_survey_follows_labels_that_are_turned_and_may_have_polygons():
    labels = xr.DataArray(HALVES.data, {"lat": np.arange(30) + 0.5, "lon": np.arange(40) + 0.5})
    mixed = frame([1, 2, 2], [LEFT, shapely.MultiPoint([(30, 5), (30.1, 5.1)]), shapely.Point(5, 5)])
    found = metrics.score(labels[:, ::-1].T, io.read_onto(mixed, labels, class_field="c"))
    assert (found["pixels"], found["wrong_pixels"]) == (233, 1)


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".img", ".tif", ".ome.zarr"])
def test_names_pair_up_whatever_the_format_did_to_them(suffix):
    names = {1: "open water, {deep}", 2: "forêt / bois"}
    io.write(f"out{suffix}", HALVES.data, class_names=names)
    if suffix == ".img":
        Path("out.img.aux.xml").unlink()  # which leaves the header's names
    labels = io.read(f"out{suffix}")
    truth = io.read_onto(frame(list(names.values())), labels, class_field="c")
    assert metrics.wrong_percent(labels, truth) == 0


def test_two_maps_pair_their_classes_by_name():
    labels = replace(HALVES, class_names={1: "open_water", 2: "Forest"})
    truth = replace(HALVES, data=3 - HALVES.data, class_names={2: "open water", 1: "forest"})
    found = metrics.score(labels, truth)
    assert found["wrong_pixels"] == 0 and {"label": 1, "truth": 2} in found["matching"]


@pytest.mark.parametrize("suffix", [".tif", ".nc", ".ome.zarr"])
def test_refine_keeps_the_names_of_classes(suffix):
    image = HALVES.data + np.random.default_rng(0).normal(0, 0.3, HALVES.data.shape)
    seeds = io.read_seeds(frame(["open water", "forest"]), image, class_field="c")
    io.write(f"p{suffix}", segment(image, seeds=seeds, method="mixture"), kind="probabilities")
    assert refine(io.read(f"p{suffix}")).class_names == {1: "forest", 2: "open water"}
    io.write(f"q{suffix}", segment(image, 2, method="mixture"), kind="probabilities")
    assert not refine(io.read(f"q{suffix}")).class_names


def test_no_feature_of_geojson_is_dropped_in_silence():
    document = json.loads(frame([1, 2]).to_json())
    del document["features"][0]["type"]
    Path("a.geojson").write_text(json.dumps(document), "utf-16")
    assert io.read_seeds("a.geojson", HALVES, class_field="c").data[5, 5] == 1
    document["features"][1]["geometry"]["coordinates"][0][1][0] = "n/a"
    Path("a.geojson").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"Feature 2 of a\.geojson"):
        io.read_seeds("a.geojson", HALVES, class_field="c")


def test_names_that_differ_slightly_are_not_confused():
    with pytest.warns(UserWarning, match="'Water' and 'water' .* two classes"):
        io.read_seeds(frame(["water", "Water"]), HALVES, class_field="c")
    labels = replace(HALVES, class_names={1: "CD8+", 2: "built_up"})
    truth = io.read_onto(frame(["CD8-", "Built-up"]), labels, class_field="c")
    assert truth.class_names == {2: "Built-up", 3: "CD8-"}
