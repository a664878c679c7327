"""`--table` and `--legend` on the commands that label, from the files in to the files out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from PIL import Image

import bayesmorph
from bayesmorph import io, scenes

LEGEND = "code,name,colour\n1,water,#0000ff\n2,forest,green\n3,=town,\n"
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}


def geotiff(path, bands, names=None, **grid):
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **(grid or UTM)) as file:
        file.write(bands)
        file.descriptions = names or [None] * count


@pytest.fixture(autouse=True)
def legend(run):
    Path("legend.csv").write_text(LEGEND)


def test_a_batch_has_rows_for_each_input_and_one_for_a_failure(run, truth):
    bands = np.stack([scenes.add_noise(truth, 0.3), 9 - 2.0 * truth]).astype("f4")
    geotiff("=é.tif", bands, ["red", "nir"])
    Path("bad.tif").write_text("no image")
    done = run("segment bad.tif =é.tif grey.tif --out-dir out -k 3 --table out/t.csv --legend legend.csv")
    assert done.status == 1
    assert Path("out/t.csv").read_bytes().startswith(b"\xef\xbb\xbfinput,label,name,pixels,area,unit,share")
    table = pd.read_csv("out/t.csv")
    assert table.input.tolist() == ["bad.tif", *["'=é.tif"] * 3, *["grey.tif"] * 3]
    assert "bad.tif" in table.error[0] and table.error[1:].isna().all() and np.isnan(table.pixels[0])
    assert table.name[1:4].tolist() == ["water", "forest", "'=town"]
    assert table.unit[1:].tolist() == ["m²"] * 3 + ["pixels"] * 3
    labels = io.read("out/=é.tif").data
    for row in table[1:4].itertuples():
        own = labels == row.label
        expected = [own.sum(), 100 * own.sum(), own.mean(), *bands[:, own].mean(axis=1)]
        assert [row.pixels, row.area, row.share, row.mean_red, row.mean_nir] == pytest.approx(expected, 1e-5)


def test_each_frame_has_its_rows(run, truth):
    film = np.stack([scenes.add_noise(np.roll(truth, at), 0.3) + 0.1 * at for at in range(3)]).astype("f4")
    tifffile.imwrite("film.tif", film, imagej=True, resolution=(2, 2), metadata={"axes": "TYX", "unit": "um"})
    assert run("segment film.tif out.tif -k 3 --each t --table t.csv --legend legend.csv").status == 0
    table, labels = pd.read_csv("t.csv"), io.read("out.tif")
    assert table.frame.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2] and set(table.unit) == {"µm²"}
    assert labels.class_names[2] == "forest" and labels.palette[2][:3] == (0, 128, 0)
    for row in table.itertuples():
        own = labels.data[row.frame] == row.label
        assert [row.area, row.mean] == pytest.approx([own.sum() / 4, film[row.frame][own].mean()], 1e-5)


@pytest.mark.parametrize("kind", ["bands", "time"])
def test_maps_that_are_cleaned_together_have_rows_for_each_date(run, truth, kind):
    years = np.stack([truth, truth, np.minimum(truth, 2)]).astype("u2")
    if kind == "bands":
        geotiff("years.tif", years)
    else:
        metadata = {"axes": "TYX", "unit": "m"}
        tifffile.imwrite("years.tif", years, imagej=True, resolution=(0.1, 0.1), metadata=metadata)
    assert run("clean years.tif out.tif --table t.csv").status == 0
    table, labels = pd.read_csv("t.csv"), io.read("out.tif").data
    expected = [100 * (year == code).sum() for year in labels for code in (1, 2, 3)]
    assert table.area.tolist() == pytest.approx(expected) and set(table.unit) == {"m²"}


@pytest.mark.parametrize("line", ["segment grey.tif out.tif -k 3", "clean plain.tif out.tif"])
def test_a_legend_reaches_the_file_the_summary_and_the_figure(run, truth, line):
    tifffile.imwrite("plain.tif", truth.astype("u1"))
    summary = run(f"{line} --legend legend.csv --plot p.png --json").json
    assert [entry["name"] for entry in summary["classes"]] == ["water", "forest", "=town"]
    written = io.read("out.tif")
    assert written.class_names == {1: "water", 2: "forest", 3: "=town"}
    assert [written.palette[code][:3] for code in (1, 2)] == [(0, 0, 255), (0, 128, 0)]
    picture = np.asarray(Image.open("p.png").convert("RGB"))
    assert (picture == (0, 128, 0)).all(axis=-1).mean() > 0.02


def test_named_seeds_take_the_legends_codes(run, truth):
    Path("legend.csv").write_text("code,name\n80,water\n10,forest\n50,town\n")
    names = {1: "water", 2: "forest", 3: "town"}
    rows = [f"{x + 0.5},{y + 0.5},{names[truth[y, x]]}" for y in range(0, 60, 4) for x in range(0, 70, 4)]
    Path("marks.csv").write_text("\n".join(["x,y,cover", *rows]))
    assert (
        run("segment grey.tif out.tif --seeds marks.csv --class-field cover --legend legend.csv").status == 0
    )
    assert (io.read("out.tif").data == np.array([0, 80, 10, 50])[truth]).mean() > 0.9


def test_a_legend_that_contradicts_a_maps_own_names_is_refused(run, truth):
    io.write("named.tif", truth, class_names={1: "Forest", 2: "water"})
    assert "does not renumber" in run("clean named.tif out.tif --legend legend.csv").error
    assert not Path("out.tif").exists()


def test_a_table_replaces_nothing_and_is_checked_first(run):
    Path("t.csv").write_text("mine")
    assert "exists" in run("clean noisy.tif out.tif --table t.csv").error
    assert "must end in .csv" in run("clean noisy.tif out.tif --table t.xlsx").error
    assert "input" in run("clean noisy.tif out.tif --legend legend.csv --table legend.csv --overwrite").error
    assert "no.csv" in run("clean noisy.tif out.tif --legend no.csv").error
    assert not Path("out.tif").exists() and Path("t.csv").read_text() == "mine"


def test_the_same_from_python(run):
    plain = bayesmorph.segment(io.read("grey.tif"), 3)
    named = plain.with_legend(io.read_legend("legend.csv"))
    assert named.colours()[2] == "#008000" and not plain.class_names
    io.write_table("python.csv", named.table())
    assert run("segment grey.tif out.tif -k 3 --legend legend.csv --table t.csv").status == 0
    expected = pd.read_csv("t.csv").drop(columns=["input", "error"])
    pd.testing.assert_frame_equal(pd.read_csv("python.csv"), expected)
    with pytest.raises(TypeError, match="read_legend"):
        plain.with_legend("legend.csv")


def test_a_saved_model_keeps_the_names(run):
    assert run("segment grey.tif out.tif -k 3 --legend legend.csv --save-model m.json").status == 0
    assert run("apply m.json grey.tif again.tif").status == 0
    assert io.read("again.tif").class_names[2] == "forest"


def test_a_class_is_protected_by_the_name_in_its_file(run, truth):
    io.write("named.tif", io.read("noisy.tif").data, class_names={1: "open water", 2: "forest"})
    assert bayesmorph.clean(io.read("named.tif"), protect="Open water").summary()["parameters"][
        "protect"
    ] == [1]
    assert "the names are 'open water'" in run("clean named.tif out.tif --protect oak").error
    scores = np.eye(3, dtype="f4")[truth - 1]
    io.write("scores.tif", scores, band_names=["water", "forest", "town"])
    assert run("refine scores.tif out.tif --protect town,1 --json").json["parameters"]["protect"] == [1, 3]


def test_options_take_a_legends_names_for_codes(run, truth):
    Path("legend.csv").write_text("code,name\n1,water\n2,forest\n3,town\n")
    matrix = ",{2},{0},{1}\n{0},2,90,8\n{1},20,1,79\n{2},95,1,4\n"
    io.write("scores.tif", (np.eye(3)[io.read("noisy.tif").data - 1] + 0.2).astype("f4"))
    places = [(y, x) for y in range(0, 60, 5) for x in range(0, 70, 5)]
    for out, classes in ("codes", ["1", "2", "3"]), ("names", ["water", "forest", "town"]):
        Path("matrix.csv").write_text(matrix.format(*classes))
        rows = [f"{x},{y},{classes[truth[y, x] - 1]}" for y, x in places]
        Path("points.csv").write_text("\n".join(["x,y,cover", *rows]))
        shared = f"--legend legend.csv --protect {classes[2]} --reference points.csv --class-field cover"
        assert run(f"clean noisy.tif clean_{out}.tif --confusion matrix.csv {shared}").status == 0
        assert run(f"refine scores.tif refine_{out}.tif --classes {','.join(classes)} {shared}").status == 0
    for verb in "clean", "refine":
        np.testing.assert_array_equal(io.read(f"{verb}_names.tif").data, io.read(f"{verb}_codes.tif").data)
    assert "no class is named 'oak'" in run("refine scores.tif out.tif --classes oak,2,3").error
