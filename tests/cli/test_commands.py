import inspect
import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import click
import numpy as np
import pytest
from PIL import Image

import bayesmorph
from bayesmorph import cli, io, methods, scenes
from bayesmorph.cli.settings import choose
from bayesmorph.cli.workers import FILES_FOR_A_PROCESS
from bayesmorph.methods.published.morphology import Morphology
from bayesmorph.results.colours import class_colours


def names():
    return {path.name for path in Path().iterdir()} - {"grey.tif", "noisy.tif", "truth.tif"}


def test_segment_gives_what_python_does(run):
    summary = run("segment grey.tif out.tif -k 3 --json --probabilities p.tif --save-model m.json").json
    result = bayesmorph.segment(io.read("grey.tif"), 3)
    assert summary == result.summary()
    np.testing.assert_array_equal(io.read("out.tif").data, result.labels)
    np.testing.assert_array_equal(np.moveaxis(io.read("p.tif").data, 0, -1), result.probabilities())
    assert run("apply m.json grey.tif again.png --quiet")[:2] == (0, "")
    np.testing.assert_array_equal(io.read("again.png").data, result.labels)


def test_clean_then_score(run):
    printed = run("clean noisy.tif out.tif --method morphology --set neighbours=8 --protect 9").out
    assert all(word in printed for word in ("iteration", "rank", "pixels", "It changed"))
    assert run("score out.tif truth.tif --json").json["wrong_percent"] < 3
    assert "IoU" in run("score out.tif truth.tif --match --baddeley").out


def test_refine(run, truth):
    chances = np.eye(3)[io.read("noisy.tif").data - 1] * 0.55 + 0.15
    chances[0, 0] = np.nan
    np.save("p.npy", chances)
    assert "--channel-axis" in run("refine p.npy out.tif").error
    assert run("refine p.npy out.tif --channel-axis 2 --classes 0,10,20 --nodata 255").status == 0
    out = io.read("out.tif")
    assert out.nodata == out.data[0, 0] == 255
    assert (out.data != (truth - 1) * 10).mean() < 0.05


@pytest.mark.parametrize("name", ["out.tif", "out.png", "out.nii", "out.nc", "out.zarr", "out.img"])
def test_a_class_of_zero_is_not_tagged_as_missing(run, truth, name):
    np.save("p.npy", np.eye(3)[truth - 1])
    assert run("refine p.npy --channel-axis 2 --classes 0,1,2", name).status == 0
    assert run("score --match --json", name, "truth.tif").json["pixels"] == truth.size


def test_seeds_mask_and_added_band(run, truth):
    seeds = np.zeros_like(truth)
    seeds[::7, ::7] = 10 * truth[::7, ::7]
    io.write("seeds.png", seeds)
    io.write("mask.png", np.tri(*truth.shape, 40, np.uint8))
    io.write("second.npy", bayesmorph.scenes.add_noise(truth, 0.3, rng=1))
    summary = run(
        "segment grey.tif out.png --seeds seeds.png --mask mask.png --add-band second.npy --json"
    ).json
    assert [entry["label"] for entry in summary["classes"]] == [10, 20, 30]
    assert summary["bands_used"] == [1, 2]
    assert io.read("out.png").palette[20] == (*class_colours(2)[1], 255)
    np.testing.assert_array_equal(io.read("out.png").data > 0, io.read("mask.png").data)


@pytest.mark.parametrize("verb", ["segment", "clean", "refine"])
def test_every_keyword_has_an_option(verb):
    keywords = list(inspect.signature(getattr(bayesmorph, verb)).parameters)[1:]
    # `start` is a result in memory, which no file holds.
    assert set(keywords) - {"start"} <= {option.name for option in cli.commands.commands[verb].params}


@pytest.mark.parametrize("verb", ["segment", "clean"])
def test_help_names_every_method(run, verb):
    text = run(f"{verb} --help").out
    assert "Examples:" in text and all(name in text for name in methods.METHODS[verb])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("segment grey.tif", "--out-dir"),
        ("segment grey.tif noisy.tif out.tif", "--add-band"),
        ("segment missing.tif out.tif", "no file missing.tif"),
        ("segment grey.tif noisy.tif", "--overwrite"),
        ("segment grey.tif grey.tif --overwrite", "input"),
        ("segment grey.tif truth.tif --mask truth.tif --overwrite", "input"),
        ("segment grey.tif out.png --plot out.png", "2 outputs"),
        ("segment grey.tif out.jpg", "lossy"),
        ("segment grey.tif out.tif --plot out.xyz", ".png"),
        ("segment grey.tif out.tif -k 3 --probabilities p.png", "no stack"),
        ("segment grey.tif out.tif -k 0", "n_classes"),
        ("segment grey.tif out.tif -k many", "--help"),
        ("segment grey.tif out.tif --method magic", "morphology"),
        ("segment grey.tif out.tif --method morphology --set colour=red", "mixture.covariance"),
        ("segment grey.tif out.tif --method morphology --set rank=high", "whole number"),
        ("segment grey.tif out.tif --memory lots", "512M"),
        ("segment grey.tif out.tif --persistence 1", "video"),
        ("clean grey.tif out.tif", "segment"),
        ("apply grey.tif noisy.tif out.tif", "not a bayesmorph model"),
        ("apply missing.json noisy.tif out.tif", "missing.json"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(run, line, expected):
    assert expected in run(line).error
    assert not names()


def test_a_batch_shares_a_model_and_outlives_a_bad_file(run):
    Path("bad.tif").write_bytes(b"no image")
    io.write("dark.tif", np.minimum(io.read("grey.tif").data, 2.2))
    done = run(
        "segment bad.tif grey.tif dark.tif -k 3 --out-dir out --shared-model --save-model m.json --json"
    )
    lines = [json.loads(line) for line in done.out.splitlines()]
    assert done.status == 1 and "1 of 3" in done.err and "error" in lines[0]
    assert sorted(path.name for path in Path("out").iterdir()) == ["dark.tif", "grey.tif"]
    expected = bayesmorph.load_model("m.json").apply(io.read("dark.tif")).labels
    np.testing.assert_array_equal(io.read("out/dark.tif").data, expected)


@pytest.mark.parametrize("command", ["segment -k 3", "clean", "apply m.json"])
def test_a_batch_in_several_processes_equals_one_in_turn(run, truth, monkeypatch, command):
    monkeypatch.setattr("bayesmorph.cli.workers.FILES_FOR_A_PROCESS", 1)
    assert run("segment noisy.tif first.tif -k 3 --save-model m.json").status == 0
    Path("bad.tif").write_bytes(b"no image")
    io.write("flat.tif", np.ones_like(truth))
    line, outputs = f"{command} noisy.tif bad.tif flat.tif truth.tif --out-dir out --overwrite --json", []
    for threads in 1, 2:
        done = run(line, "--threads", threads)
        notes = [note for note in done.err.splitlines() if "compiling" not in note]
        labels = {path.name: io.read(path).data.tolist() for path in Path("out").iterdir()}
        outputs.append((done.status, done.out, notes, labels))
    assert outputs[0] == outputs[1] and done.status == 1 and len(labels) == 3


def test_the_workers_of_a_real_command_report_every_file_once(run, truth):
    """A process of its own has no threads, so on Linux it forks them."""
    names = [f"{number}.npy" for number in range(2 * FILES_FOR_A_PROCESS)]
    for number, name in enumerate(names):
        np.save(name, np.roll(truth, number, axis=1))
    line = [
        sys.executable,
        "-m",
        "bayesmorph",
        "segment",
        *names,
        "-k3",
        "--out-dir=out",
        "--threads=2",
        "--json",
    ]
    reports = subprocess.run(line, check=True, capture_output=True, text=True).stdout.splitlines()
    assert [json.loads(report)["input"] for report in reports] == names
    for name in names:
        np.testing.assert_array_equal(np.load(f"out/{name}") - 1, np.load(name) - truth.min())


@pytest.mark.parametrize(
    ("suffix", "name"),
    [("npy", "noisy.npy"), ("ome.tif", "noisy.ome.tif"), ("_clean.tif", "noisy_clean.tif")],
)
def test_a_batch_adds_the_dot_that_a_suffix_lacks(run, suffix, name):
    assert run(f"clean noisy.tif --out-dir out --out-suffix {suffix}").status == 0
    assert [path.name for path in Path("out").iterdir()] == [name]


def test_a_batch_names_its_outputs(run, truth):
    Image.fromarray(truth * 60).save("photo.v1.JPG")
    assert "{name}" in run("segment grey.tif photo.v1.JPG --out-dir out --save-model m.json").error
    assert "input" in run("clean noisy.tif truth.tif --out-dir . --overwrite").error
    assert run("segment grey.tif photo.v1.JPG -k 3 --out-dir out --save-model out/{name}.json").status == 0
    assert {p.name for p in Path("out").iterdir()} == {
        "grey.tif",
        "grey.json",
        "photo.v1.png",
        "photo.v1.json",
    }


def test_paths_stay_text(run):
    name = "[bold]$\\x$ é:smile:.TIF"
    Path("grey.tif").rename(name)
    assert name in run("segment -k 3 --out-dir out --plot {name}.svg", name).out


def test_demo_needs_no_matplotlib(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    found = run("demo --json").json
    assert found["wrong_percent"] < found["thresholds_wrong_percent"] / 5
    assert names() == {"bayesmorph-demo.png"}


def test_help_and_small_runs_import_little(run):
    script = """import sys
from bayesmorph import cli
for command in "", *cli.commands.commands:
    assert cli.run([*command.split(), "--help"]) == 0
assert not {"numpy", "numba", "rich"} & set(sys.modules)
assert cli.run(["clean", "noisy.tif", "out.png"]) == 0
assert not {"matplotlib", "dask", "xarray", "rasterio", "av"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_compiling_is_announced(capsys):
    import numba

    from bayesmorph.cli.terminal import Terminal

    with Terminal(quiet=False, as_json=False).listening():
        numba.njit(lambda: 1)()
    assert capsys.readouterr().err.count("compiling") == 1


@dataclass(frozen=True)
class Invented:
    sizes: tuple[int, ...] = ()
    pairs: tuple[tuple[float, float], ...] | None = None
    level: float | Literal["auto"] = 1.0
    first: Morphology = field(default_factory=Morphology)


def test_settings_follow_the_types_of_any_method(monkeypatch):
    monkeypatch.setitem(methods.METHODS["clean"], "invented", Invented)
    changes = {"sizes": "1,2", "pairs": "(1,2),(3,4.5)", "level": "auto", "first.w0": "1", "first.w1": "2"}
    found = choose("clean", "invented", changes | {"first.two-rates": "yes", "first.p0": "none"})
    assert found == Invented((1, 2), ((1, 2), (3, 4.5)), "auto", Morphology(w0=1, w1=2, two_rates=True))


@pytest.mark.parametrize("form", ["4-D", "5-D", "a file for each class"])
def test_an_atlas_as_registration_leaves_it(run, form):
    import nibabel

    truth = scenes.blobs((12, 30, 34), 3, 5)
    atlas = np.eye(3, dtype="f4")[2 - truth] * 0.9 - 0.02  # with the ringing of a spline
    files = {"4-D": [atlas], "5-D": [atlas[:, :, :, None]]}.get(form, np.moveaxis(atlas, -1, 0))
    for index, data in enumerate([scenes.add_noise(truth, 0.3), *files]):
        nibabel.Nifti1Image(data, np.eye(4)).to_filename(f"{index}.nii")
    priors = " ".join(f"--priors {index + 1}.nii" for index in range(len(files)))
    done = run(f"segment 0.nii out.npy {priors}")
    assert done.status == 0, done.err
    assert (np.load("out.npy") != 3 - truth).mean() < 0.02


def test_a_terminal_gets_the_same_table_with_a_swatch_for_each_class(run, monkeypatch):
    line = "segment grey.tif out.tif -k 3 --overwrite"
    plain = run(line).out
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLORTERM": "truecolor"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    styled = run(line).out
    assert "1 \x1b[38;2;0;114;178m■\x1b[0m" in styled and "\x1b" not in plain
    lines = click.unstyle(styled).splitlines()
    assert len(set(map(len, lines[:5]))) == 1
    assert [line.replace("■", "").split() for line in lines] == [line.split() for line in plain.splitlines()]
