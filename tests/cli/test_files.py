"""Hard files, from the command line to the output."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from bayesmorph import io

GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 2, 5e5, 2, -30, 4e6), "driver": "GTiff"}
COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 200, 0], [200, 0, 90]], np.uint8)
ROOT = Path(os.environ.get("BAYESMORPH_DATA", ""))
ENTRIES = [pytest.param(None, marks=pytest.mark.skip(reason="BAYESMORPH_DATA is not set"))]
if "BAYESMORPH_DATA" in os.environ:
    manifest = json.loads((ROOT / "manifest.json").read_text())
    ENTRIES = [pytest.param(entry, id=entry["name"]) for entry in manifest if entry["kind"] == "formats"]


def geotiff(name, values, palette=None, **profile):
    shape = {"count": 1, "height": values.shape[0], "width": values.shape[1], "dtype": values.dtype}
    with rasterio.open(name, "w", **shape, **GRID | profile) as dataset:
        dataset.write(values, 1)
        if palette:
            dataset.write_colormap(1, palette)


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_real_file_is_classified_or_explained(run, entry):
    done = run("segment -k 2 --method morphology --json", ROOT / entry["image"], "out.npy")
    if done.status:
        reasons = (
            ["--select", "--variable", "--channel-axis"] if entry["valid_pixels"] else ["nothing to classify"]
        )
        assert any(reason in done.error for reason in reasons), done.error
        return
    assert sum(each["pixels"] for each in done.json["classes"]) == entry["valid_pixels"]
    assert np.count_nonzero(np.load("out.npy")) == entry["valid_pixels"]


@pytest.mark.parametrize("memory", ["512M", "8K"])
def test_a_geotiff_keeps_its_grid_nodata_and_colours(run, memory):
    codes = io.read("noisy.tif").data * np.uint8(11)
    codes[:9] = 255
    geotiff("map.tif", codes, {11 * k: (*COLOURS[k], 255) for k in (1, 2, 3)}, nodata=255)
    assert "area" in run("clean map.tif cleaned.tif --co COMPRESS=LZW --memory", memory).out
    assert run("segment map.tif classes.tif -k 3 --memory", memory).status == 0
    for name, nodata in ("cleaned.tif", 255), ("classes.tif", 0):
        with rasterio.open(name) as out:
            assert (out.crs, out.transform, out.nodata) == (GRID["crs"], GRID["transform"], nodata)
            np.testing.assert_array_equal(out.read(1) == nodata, codes == 255)
            assert nodata == 0 or (out.colormap(1)[22], out.compression.name) == ((0, 200, 0, 255), "lzw")


def test_a_palette_is_indices_to_clean_and_colours_to_segment(run):
    picture = Image.fromarray(io.read("noisy.tif").data)
    picture.putpalette(COLOURS.tobytes())
    picture.save("map.png")
    assert run("clean map.png cleaned.png").status == 0
    # Pillow before 13 adds black entries at the end.
    assert Image.open("cleaned.png").getpalette()[: COLOURS.size] == picture.getpalette()
    means = [
        entry["mean"] for entry in run("segment map.png out.png -k 3 --method mixture --json").json["classes"]
    ]
    assert sorted(means) == sorted(COLOURS[1:].tolist())


def test_each_colour_of_an_rgb_map_is_a_class(run, truth):
    Image.fromarray(COLOURS[io.read("noisy.tif").data]).save("map.png")
    Image.fromarray(COLOURS[truth]).save("true.png")
    assert "#c8005a" in run("clean map.png out.png").out
    assert (np.array(Image.open("out.png")) != COLOURS[truth]).any(axis=2).mean() < 0.03
    assert run("score out.png true.png --json").json["wrong_percent"] < 3


def test_transparent_pixels_stay_so(run):
    noisy = io.read("noisy.tif").data
    alpha = np.tri(*noisy.shape, 30, np.uint8) * 255
    Image.fromarray(np.dstack([COLOURS[noisy], alpha])).save("map.png")
    for verb in "clean", "segment -k 3":
        assert run(f"{verb} map.png out.png --overwrite").status == 0
        np.testing.assert_array_equal(np.array(Image.open("out.png").convert("RGBA"))[..., 3], alpha)


def test_unclassified_voxels_stay_so_in_nifti(run, truth):
    assert run("segment truth.tif out.nii.gz -k 2 --nodata 3").status == 0
    assert run("clean out.nii.gz again.nii.gz --json").json["masked_pixels"] == (truth == 3).sum()
    assert io.read("again.nii.gz").nodata == 0


def test_an_ambiguous_stack_names_the_option(run):
    tifffile.imwrite("stack.tif", np.stack([io.read("grey.tif").data] * 5), metadata=None)
    assert "--channel-axis" in run("segment stack.tif out.tif -k 3").error
    assert run("segment stack.tif out.tif -k 3 --channel-axis 0 --json").json["axes"]["shape"] == [60, 70]


def test_a_mask_on_another_grid_names_both(run, truth):
    geotiff("image.tif", truth)
    geotiff("mask.tif", truth, transform=rasterio.Affine(30, 0, 6e5, 0, -30, 4e6))
    error = run("clean image.tif out.tif --mask mask.tif").error
    assert "image.tif" in error and "mask.tif" in error


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the data segment")
def test_limits_are_refused_under_a_memory_cap(run):
    np.save("bands.npy", np.zeros((4, 4, 3000), np.uint8))
    np.save("codes.npy", np.arange(10_000, dtype=np.uint16).reshape(100, 100))
    with Path("huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "u1", "fortran_order": False, "shape": (10**6,) * 2}
        )
    Path("cut.tif").write_bytes(Path("grey.tif").read_bytes()[:4000])
    shape = {"count": 1, "height": 90_000, "width": 90_000, "dtype": "uint8"}
    rasterio.open("sparse.tif", "w", **shape, **GRID, tiled=True, sparse_ok=True, bigtiff="YES").close()
    expected = {
        "segment grey.tif out.tif -k 256": "255",
        "segment bands.npy out.tif --channel-axis 2": "2048 bands",
        "clean codes.npy out.tif": "4096 codes",
        "segment huge.npy out.tif": "huge.npy",
        "segment cut.tif out.tif": "truncated",
        "clean sparse.tif out.png": "4 GiB",
        "score sparse.tif sparse.tif": "4 GiB",
    }
    script = f"""import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from bayesmorph import cli
assert all(cli.run([*line.split(), "--quiet"]) == 1 for line in {list(expected)})"""
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=one_thread)
    assert done.returncode == 0, done.stderr
    errors = [line for line in done.stderr.splitlines() if not line.startswith("note:")]
    for line, words in zip(errors, expected.values(), strict=True):
        assert words in line
    assert not list(Path().glob("out.*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_run_leaves_the_old_output(run, signal):
    Path("out.tif").write_bytes(b"old")
    before = set(Path().iterdir())
    # The signal comes when the labels are complete, but the model is not.
    script = f"""import signal
from bayesmorph import cli
from bayesmorph.results import storage
signal.signal(signal.SIGINT, signal.default_int_handler)
storage.save = lambda *_: signal.raise_signal(signal.{signal})
cli.main()"""
    line = ["clean", "noisy.tif", "out.tif", "--method=majority", "--overwrite", "--save-model", "m.json"]
    done = subprocess.run([sys.executable, "-c", script, *line], capture_output=True, text=True)
    assert done.returncode != 0 and "Traceback" not in done.stderr
    assert Path("out.tif").read_bytes() == b"old"
    left = [path.suffix for path in set(Path().iterdir()) - before]
    assert left == ([".partial"] if signal == "SIGKILL" else [])


def test_a_full_disk_is_one_line(run):
    pytest.importorskip("resource")
    geotiff("map.tif", np.random.default_rng(0).integers(0, 9, (700, 700), np.uint8))
    line = "clean map.tif out.tif --method majority --strength 0 --quiet"
    assert run(line).status == 0  # so that nothing is compiled under the limit
    script = """import resource
from bayesmorph import cli
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
cli.main()"""
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, *line.split(), "--overwrite"], capture_output=True, text=True
    )
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "out.tif" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a control character in a file's name")
def test_control_characters_leave_the_svg_valid(run):
    grey = io.read("grey.tif").data
    metadata = {"axes": "CYX", "Labels": ["a\x02", "b"]}
    tifffile.imwrite("in\x01.tif", np.stack([grey, -grey]), imagej=True, metadata=metadata)
    assert run("segment in\x01.tif out.tif -k 3 --plot out.svg").status == 0
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")
