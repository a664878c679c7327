"""Seeds, masks and truths from vector files, which pyogrio writes and rasterio draws for comparison."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import bayesmorph
from bayesmorph import io
from bayesmorph.inputs import drawing

pyogrio, rasterio, shapely = map(pytest.importorskip, ("pyogrio", "rasterio", "shapely"))
features, warp = map(pytest.importorskip, ("rasterio.features", "rasterio.warp"))

UTM, GRID = "EPSG:32633", rasterio.Affine(10, 0, 500_000, 0, -10, 5_600_000)
STRIPES = np.repeat([1, 2, 3], 30) * np.ones((60, 1), np.uint8)
NAMES = ["water", "forêt [bold]", "crop $x$"]
# In pixels: a polygon with a hole, a line, and two points.
DRAWN = [
    shapely.box(3.2, 4.1, 22.9, 50.3).difference(shapely.box(8.2, 9.1, 14.2, 20.1)),
    shapely.LineString([(35.3, 5.2), (52.6, 30.4), (40.1, 55.7)]),
    shapely.MultiPoint([(70.5, 10.5), (80.2, 44.9)]),
]
EXPECTED = features.rasterize(zip(DRAWN, (1, 2, 3), strict=True), STRIPES.shape)


def scene(path="scene.tif", grid=GRID, crs=UTM, values=None, **more):
    noisy = STRIPES + np.random.default_rng(0).normal(0, 0.2, STRIPES.shape)
    values = noisy if values is None else values
    layout = {"width": 90, "height": 60, "count": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", crs=crs, transform=grid, **layout, **more) as file:
        file.write(values, 1)
    return io.read(path)


def save(path, geometries=DRAWN, *, grid=GRID, crs=UTM, source=UTM, layer=None, **fields):
    def placed(points):
        x, y = np.reshape(grid, (3, 3))[:2] @ [*points.T, np.ones(len(points))]
        return np.column_stack(warp.transform(source, crs, x, y) if crs != source else (x, y))

    fields = fields or {"id": [7, 8, 9][: len(geometries)], "cover": NAMES[: len(geometries)]}
    columns = [np.array(each, object if isinstance(each[0], str) else None) for each in fields.values()]
    encoded = shapely.to_wkb(shapely.transform(geometries, placed))
    pyogrio.raw.write(
        path, encoded, columns, list(fields), geometry_type="Unknown", crs=crs, layer=layer, encoding="UTF-8"
    )
    return path


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", "EPSG:4326"), ("a.gpkg", "EPSG:3857"), ("é b.GPKG", UTM), ("b.geojson", UTM)],
)
@pytest.mark.filterwarnings("ignore:The filename extension")
def test_shapes_in_any_crs_mark_their_pixels(run, name, crs):
    seeds = io.read_seeds(save(name, crs=crs), scene(), class_field="id")
    assert (seeds.data == np.array([0, 7, 8, 9])[EXPECTED]).all() and seeds.class_names is None


def test_a_shapefile_on_a_rotated_grid(run):
    grid = rasterio.Affine(9, -4, 500_000, -4, -9, 5_600_000)
    path = save("a.shp", DRAWN[:1], grid=grid, crs="EPSG:4326")
    assert (io.read_aligned(path, scene(grid=grid)) == (EXPECTED == 1)).all()
    Path("a.prj").unlink()
    with pytest.raises(ValueError, match="miss the image"):
        io.read_aligned(path, scene(grid=grid))


def test_longitudes_meet_a_grid_that_starts_anywhere(run):
    west, east = (rasterio.Affine(1, 0, start, 0, -1, 30) for start in (-160, 200))
    path = save("a.geojson", grid=west, crs="EPSG:4326", source="EPSG:4326")
    assert (io.read_aligned(path, scene(grid=east, crs="EPSG:4326")) == (EXPECTED > 0)).all()


def test_windows_of_shapes_equal_the_whole(run, monkeypatch):
    monkeypatch.setattr(drawing, "BLOCK", 16)
    scene()
    lazy = pickle.loads(pickle.dumps(io.read_aligned(save("a.gpkg"), io.read("scene.tif", lazy=True))))
    assert (lazy[...] == (EXPECTED > 0)).all()
    assert (lazy[5:47:3, 30:88] == lazy[...][5:47:3, 30:88]).all()


def test_names_reach_the_table_the_figure_the_file_and_the_score(run):
    scene(), save("a.gpkg")
    done = run(
        "segment scene.tif out.tif --seeds a.gpkg --class-field cover --save-model m.json --plot p.svg"
    )
    assert done.status == 0 and all(
        name in done.out and name in Path("p.svg").read_text("utf-8") for name in NAMES
    )
    names, out = dict(enumerate(sorted(NAMES), 1)), io.read("out.tif")
    assert out.class_names == names and (out.data == 4 - STRIPES).mean() > 0.99
    assert {
        e["label"]: e["name"] for e in run("apply m.json scene.tif again.tif --json").json["classes"]
    } == names
    # This survey lacks the first class in sorted order, and has one that the map lacks.
    save("b.geojson", crs="EPSG:4326", cover=["water ", "fore\u0302t [bold]", "bare"])
    found = run("score out.tif b.geojson --class-field cover --json").json
    assert {e["name"]: e["producers_accuracy"] for e in found["classes"]} == {
        NAMES[0]: 1,
        NAMES[1]: 1,
        "bare": 0,
    }
    assert found["pixels"] == np.count_nonzero(EXPECTED)
    assert NAMES[1] in run("score out.tif b.geojson --class-field cover").out


def test_a_streamed_image_gets_the_same_labels_from_shapes(run):
    scene(), save("a.gpkg"), save("site.geojson", [shapely.box(2, 2, 85, 58)])
    for words in "whole.tif", "streamed.tif --memory 20k":
        assert (
            run(f"segment scene.tif {words} --seeds a.gpkg --class-field id --mask site.geojson").status == 0
        )
    whole = io.read("whole.tif").data
    assert (io.read("streamed.tif").data == whole).all() and (
        whole[EXPECTED > 0] == EXPECTED[EXPECTED > 0] + 6
    ).all()


def test_zero_is_a_true_class_but_no_seed(run):
    scene(), scene("map.tif", values=STRIPES.astype("u1") - 1), save("a.gpkg", code=["0", "1", " 2"])
    found = run("score map.tif a.gpkg --class-field code --json").json
    assert (found["wrong_pixels"], found["confusion"]["truth"]) == (0, [0, 1, 2])
    assert "above 0" in run("segment scene.tif out.tif --seeds a.gpkg --class-field code").error


def test_a_polygon_masks_and_a_layer_can_be_picked(run):
    scene(), save("a.gpkg", DRAWN[:1], layer="site"), save("a.gpkg", layer="marks")
    assert "'site', 'marks'" in run("segment scene.tif out.tif --mask a.gpkg").error
    assert run("segment scene.tif out.tif -k 1 --mask a.gpkg --layer site").status == 0
    assert (io.read("out.tif").data == (EXPECTED == 1)).all()


def test_a_raster_in_a_geopackage_is_still_a_mask(run):
    scene("mask.gpkg", values=EXPECTED.astype("u1"), driver="GPKG")
    assert ((io.read_aligned("mask.gpkg", scene()) > 0) == (EXPECTED > 0)).all()


@pytest.mark.filterwarnings("ignore:1 of the 4 features")
def test_geojson_is_in_pixels_on_a_plain_image_and_masks_every_slice(run):
    drawn = [
        {"type": "Feature", "geometry": s.__geo_interface__, "properties": {"n": n}}
        for n, s in enumerate(DRAWN, 1)
    ]
    drawn.append({"type": "Feature", "geometry": None, "properties": {}})
    Path("a.geojson").write_text(
        "\r\n" + json.dumps({"type": "FeatureCollection", "features": drawn}), "utf-8-sig"
    )
    flat = bayesmorph.Raster(STRIPES, ("y", "x"))
    with pytest.warns(UserWarning, match="1 of the 4 features .* have no shape"):
        assert (io.read_seeds("a.geojson", flat, class_field="n").data == EXPECTED).all()
    stack = bayesmorph.Raster(np.stack([STRIPES] * 4), ("z", "y", "x"))
    assert (
        bayesmorph.clean(stack, mask=io.read_aligned("a.geojson", stack)).summary()["masked_pixels"]
        == 4 * (EXPECTED == 0).sum()
    )
    with pytest.raises(ValueError, match="which slice"):
        io.read_seeds("a.geojson", stack, class_field="n")


def test_a_tiny_polygon_counts_and_a_stray_one_is_reported(run):
    save("a.gpkg", [shapely.box(5.1, 7.1, 5.3, 7.3), shapely.box(500, 0, 600, 9)])
    with pytest.warns(UserWarning, match="1 of the 2 shapes"):
        assert np.argwhere(io.read_aligned("a.gpkg", scene())).tolist() == [[7, 5]]


@pytest.mark.parametrize(
    ("saved", "words", "message"),
    [
        ({}, "--class-field kind", "no field 'kind', but has the fields 'id', 'cover'"),
        ({}, "", "has the fields 'id', 'cover'"),
        ({"grid": rasterio.Affine(10, 0, 509_000, 0, -10, 5_600_000)}, "--class-field id", "miss the image"),
        ({"crs": "EPSG:4326", "source": "EPSG:4326"}, "--class-field id", "miss the image"),
        ({"id": [1, 2.5, 3]}, "--class-field id", "whole numbers or text, not 2.5"),
        ({"id": [1, np.nan, 3]}, "--class-field id", "1 of 3 shapes have no class"),
        ({"id": ["a", " ", None]}, "--class-field id", "2 of 3 shapes have no class"),
    ],
)
def test_bad_shapes_are_named(run, saved, words, message):
    scene(), save("a.gpkg", **saved)
    assert message in run(f"segment scene.tif out.tif --seeds a.gpkg {words}").error
    assert not Path("out.tif").exists()


def test_the_wrong_kind_of_file_is_named(run):
    scene(), save("a.gpkg")
    Path("xml.geojson").write_text("<shapes/>")
    Path("cut.geojson").write_text('{"type": "FeatureCollection", "features": [{')
    assert "not what its suffix says" in run("segment scene.tif out.tif --mask xml.geojson").error
    assert "cut.geojson" in run("segment scene.tif out.tif --mask cut.geojson").error
    assert "no CRS" in run("segment grey.tif out.tif --mask a.gpkg").error
    assert "is an image" in run("score truth.tif truth.tif --class-field id").error
