import runpy
from pathlib import Path

import nibabel
import numpy as np
import pytest
import xarray
from PIL import Image

from bayesmorph import metrics, scenes

ROOT = Path(__file__).parents[2]


def run(script, *words):
    return runpy.run_path(str(ROOT / "examples" / script))["main"]([str(word) for word in words])


@pytest.mark.parametrize(
    ("shape", "options"), [((64, 64), []), ((30, 32, 20), []), ((64, 64, 3), ["--slice", 2])]
)
def test_pet(tmp_path, capsys, shape, options):
    truth = scenes.blobs(shape, 3, 4)
    nibabel.save(nibabel.Nifti1Image(scenes.add_noise(truth, 0.3, 1) + 3, np.eye(4)), tmp_path / "scan.nii")
    results = run("pet.py", tmp_path / "scan.nii", tmp_path / "pet.png", *options)
    truth = truth[..., 2] if options else truth
    errors = {name: metrics.wrong_percent(result.labels, truth + 1) for name, result in results.items()}
    assert errors["ICM"] < errors["morphology"] < errors["EM"] < 10
    assert results["ICM"].summary()["classes"][0]["cv"] == pytest.approx(0.1, abs=0.01)
    assert "coefficient of variation" in capsys.readouterr().out
    Image.open(tmp_path / "pet.png").verify()


def test_precipitation(tmp_path, capsys):
    truth, rng = scenes.blobs((36, 72), 6, 4), np.random.default_rng(0)
    years = 2 + np.sin(np.arange(12)[:, None] * np.pi / 6 + np.arange(6))
    rain = xarray.DataArray(rng.normal(years[:, truth], 0.4) ** 4, dims=("month", "lat", "lon"))
    xarray.Dataset({"rain": rain, "short": rain[0]}).to_netcdf(tmp_path / "maps.nc")
    results = run("precipitation.py", tmp_path / "maps.nc", tmp_path / "zones.png", "--variable", "rain")
    for result in results.values():
        assert metrics.wrong_percent(result.labels, truth, match=True) < 5
        assert result.summary()["axes"]["wrap"] == ["lon"]
    assert "| morphology |" in capsys.readouterr().out
    Image.open(tmp_path / "zones.png").verify()
    with pytest.raises(SystemExit):
        run("precipitation.py", tmp_path / "maps.nc", tmp_path / "zones.png")
    assert "--variable" in capsys.readouterr().err


def test_one_command_prints_the_papers_tables(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr("sys.argv", ["papers.py", "--seeds", "1"])
    runpy.run_path(str(ROOT / "benchmarks" / "papers.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("### ") == 7 and "(11.48)" in printed
