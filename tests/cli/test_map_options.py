"""The options about patches and classes, and stacks of maps."""

from pathlib import Path

import numpy as np
import pytest
from naive.regions import small_patches

from bayesmorph import io, scenes
from bayesmorph.io.confusion import read_confusion

rasterio = pytest.importorskip("rasterio")
UTM = "EPSG:32633", (10, 0, 5e5, 0, -10, 5e6)


def geotiff(name, bands, crs, transform, names=()):
    count, height, width = bands.shape
    profile = {"crs": crs, "transform": rasterio.Affine(*transform), "photometric": "minisblack"}
    with rasterio.open(name, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile) as file:
        file.write(bands)
        for band, text in enumerate(names, 1):
            file.set_band_description(band, text)


@pytest.mark.parametrize(
    "line", ["clean noisy.tif", "segment grey.tif -k 3", "refine scores.npy --channel-axis 2"]
)
def test_min_size(run, line):
    np.save("scores.npy", np.eye(4)[io.read("noisy.tif").data])
    assert run(f"{line} out.tif --min-size 200 --json").json["parameters"]["min_size"] == 200
    assert not small_patches(io.read("out.tif").data, 200)


@pytest.mark.parametrize(
    ("crs", "transform", "pixels"), [(*UTM, 50), ("EPSG:4326", (2e-4, 0, 10, 0, -2e-4, 60), 21)]
)
def test_an_area_is_on_the_ground(run, truth, crs, transform, pixels):
    geotiff("map.tif", truth[None], crs, transform)
    assert run("clean map.tif out.tif --min-size 0.5ha --json").json["parameters"]["min_size"] == pixels


def test_an_area_needs_pixels_of_one_known_size(run, truth):
    geotiff("world.tif", truth[None], "EPSG:4326", (1, 0, 0, 0, -1, 80))
    assert "equal-area" in run("clean world.tif out.tif --min-size 5km2").error
    assert "in pixels" in run("clean noisy.tif out.tif --min-size 0.5ha").error


def test_a_stack_keeps_its_bands_names_and_has_an_area_for_each_year(run, truth):
    geotiff("years.tif", scenes.flip(np.stack([truth - 1] * 3), 0.2), *UTM, names=("1990", "2000", "2010"))
    summary, written = run("clean years.tif out.tif --min-size 0.3ha --json").json, io.read("out.tif")
    assert [each["label"] for each in summary["classes"]] == [0, 1, 2]
    assert written.band_names == ("1990", "2000", "2010") and np.mean(written.data != truth - 1) < 0.04
    assert not any(small_patches(year, 30) for year in written.data)


@pytest.mark.parametrize(
    "text",
    [
        "0.9,0.1\n0.25,0.75\n",
        "0.9,0.1,\n0.25,0.75,",
        "\ufeff0,9;0,1\r\n0,25;0,75\r\n;\r\n",
        "# rates\n 9e-1   0.1\n0.25 0.75",
        "Accuracy of the forest,,\n90%,10%\n25%,75%",
        '"900,000","100,000"\n"250,000","750,000"',
        "1.800;200\n250;750",
        "1,800  200\n250  750",
        "90,000;10,000\n25,000;75,000",
        'true,42,7\n"42",0.75,0.25\n7,0.1,0.9',
        ",7,42,total\n42,25,75,100\n7,9,1,10\ntotal,34,76,110",
        "label \\ truth,7,42\n7,9,25\n42,1,75",
    ],
)
def test_a_confusion_matrix_as_people_save_it(tmp_path, text):
    (tmp_path / "matrix.csv").write_text(text, "utf-8", newline="")
    found = read_confusion(tmp_path / "matrix.csv")
    if isinstance(found, dict):
        found = np.array(found["counts"])[np.argsort(found["truth"])][:, np.argsort(found["labels"])]
    np.testing.assert_allclose(found / np.sum(found, axis=1, keepdims=True), [[0.9, 0.1], [0.25, 0.75]])


def test_a_confusion_matrix_on_the_command_line(run, truth):
    Path("matrix.csv").write_text("90,5,5\n5,90,5\n5,5,90\n")
    assert not run("clean noisy.tif out.tif --confusion matrix.csv").status
    assert np.mean(io.read("out.tif").data != truth) < 0.02
    for text, cause in [
        ("1,2\n3", "square"),
        (",1,2\n1,9,1\n2,,9", "line 3 has ''"),
        ("n/a,0.1\n0.2,0.8", "line 1 has 'n/a'"),
        (",a,b\na,1,0\nb,0,1", "no class is named 'a'"),
        ("9,1\n1,9", "3 codes"),
        (",11,21,42\n11,9,1,0\n21,1,9,0\n42,0,1,9", "also has the codes"),
        ('"1,800",0.5,1\n1,9,1\n1,1,9', "whole counts, or rates"),
    ]:
        Path("matrix.csv").write_text(text)
        assert cause in run("clean noisy.tif other.tif --confusion matrix.csv").error


def test_a_table_does_not_replace_the_confusion_matrix(run):
    matrix = "90,5,5\n5,90,5\n5,5,90\n"
    Path("matrix.csv").write_text(matrix)
    done = run("clean noisy.tif out.tif --confusion matrix.csv --table matrix.csv --overwrite")
    assert "would change an input" in done.error
    assert Path("matrix.csv").read_text() == matrix


def test_a_table_does_not_replace_the_model(run):
    run("clean noisy.tif out.tif --save-model model.csv")
    model = Path("model.csv").read_text()
    done = run("apply model.csv noisy.tif out.tif --table model.csv --overwrite")
    assert "would change an input" in done.error
    assert Path("model.csv").read_text() == model


def test_a_batch_has_no_hole_where_a_tile_is_all_nodata(run):
    io.write("empty.tif", np.full((60, 70), 9, "u1"), nodata=9)
    done = run("clean noisy.tif empty.tif --out-dir out --min-size 5 --plot out/{name}.png")
    assert not done.status, done.err
    assert (io.read("out/empty.tif").data == 9).all()


def test_the_matrix_that_score_gives_is_the_one_that_clean_takes(run, truth):
    io.write("true.tif", truth)
    draws = np.random.default_rng(0).random(truth.shape)
    io.write("map.tif", np.where((truth == 1) & (draws < 0.6), 2, truth))
    confusion = run("score map.tif true.tif --json").json["confusion"]
    Path("matrix.csv").write_text("\n".join(",".join(map(str, row)) for row in confusion["counts"]))
    assert not run("clean map.tif out.tif --confusion matrix.csv").status
    assert np.mean(io.read("out.tif").data != truth) < 0.06


@pytest.mark.parametrize("line", ["clean map.tif", "refine scores.tif"])
@pytest.mark.parametrize("reference", ["points.csv --class-field cover", "{name}_truth.tif --memory 64k"])
def test_a_reference_of_points_or_a_raster(run, truth, line, reference):
    noisy = scenes.flip(truth - 1, 0.2) + 1
    geotiff("map.tif", noisy[None], *UTM)
    geotiff("scores.tif", np.eye(3, dtype="f4")[noisy - 1].transpose(2, 0, 1), *UTM)
    for name in "map", "scores":
        geotiff(f"{name}_truth.tif", truth[None], *UTM)
    rows, columns = np.random.default_rng(0).integers(0, truth.shape, (80, 2)).T
    lines = [
        f"{5e5 + 10 * x + 5},{5e6 - 10 * y - 5},{truth[y, x]}" for y, x in zip(rows, columns, strict=True)
    ]
    Path("points.csv").write_text("\n".join(["x,y,cover", *lines]))
    checked = (rows, columns) if "points" in reference else np.s_[:, :]
    found = run(f"{line} out.tif --reference {reference} --json").json["reference"]
    assert found["pixels"] == truth[checked].size
    assert found["accuracy_before"] == pytest.approx(np.mean((noisy == truth)[checked]))
    assert found["accuracy_after"] == pytest.approx(np.mean((io.read("out.tif").data == truth)[checked]))
    assert found["accuracy_after"] > 0.9


def test_options_that_need_another(run):
    assert "--reference" in run("clean noisy.tif out.tif --class-field cover").error
    assert "--min-size" in run("clean noisy.tif out.tif --connectivity 4").error
    assert not run("clean noisy.tif out.tif --connectivity 4 --min-size 9 --strength 0").status
    assert not small_patches(io.read("out.tif").data, 9, diagonals=False)
    assert "input" in run("clean noisy.tif out.tif --reference out.tif --overwrite").error
