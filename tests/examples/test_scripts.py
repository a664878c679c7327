"""The short scripts in examples/, on generated files."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from bayesmorph import Raster, io, scenes

EXAMPLES = Path(__file__).parents[2] / "examples"
FLAT, DEEP = scenes.blobs((90, 110), 3) + 1, scenes.blobs((24, 40, 44), 3, 4) + 1


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *paths):
        monkeypatch.setattr("sys.argv", [name, *paths])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return io.read(paths[-1]).data

    return run


def save(name, values, axes, channel_axis=None, **geometry):
    io.write(name, values, like=Raster(values, tuple(axes), channel_axis, **geometry), kind="cleaned")


def test_classifier_map(script):
    save("image.tif", np.stack([scenes.add_noise(FLAT, 0.5, rng) for rng in range(2)]), "cyx", 0)
    save("training.tif", 10 * FLAT * (np.random.default_rng(0).random(FLAT.shape) < 0.05), "yx")
    assert (script("classifier_map.py", "image.tif", "training.tif", "out.tif") != 10 * FLAT).mean() < 0.07


def test_micro_ct(script, capsys):
    Path("slices").mkdir()
    for z, plane in enumerate((scenes.add_noise(DEEP, 0.3) * 9000 + 9000).astype(np.uint16)):
        save(f"slices/s{z}.tif", plane, "yx")
    assert (script("micro_ct.py", "slices", "out.tif") != DEEP).mean() < 0.05
    assert float(capsys.readouterr().out.split()[1][:-1]) == pytest.approx(100 * (DEEP == 1).mean(), abs=2)


def test_micro_ct_leaves_out_the_air_around_a_core(script, capsys):
    rock = np.minimum(scenes.blobs((12, 90, 90), 6, 2), 2) + 1
    radius = np.hypot(*np.ogrid[-45:45, -45:45])
    counts = (scenes.add_noise(np.where(radius < 33, rock, 1), 0.2) * 50 + 20) * (radius < 44)
    save("core.tif", counts.astype(np.uint8), "zyx")
    assert not script("micro_ct.py", "core.tif", "out.tif")[:, radius > 34].any()
    porosity = 100 * (rock[:, radius < 33] == 1).mean()
    assert float(capsys.readouterr().out.split()[1][:-1]) == pytest.approx(porosity, abs=2)
