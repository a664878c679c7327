"""Each guide's commands and code run as written, and give the result that it promises."""

import re
import runpy
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from bayesmorph import io, metrics

ROOT = Path(__file__).parents[2]
follow_guides = runpy.run_path(str(ROOT / "docs" / "follow_guides.py"))


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Returns the guide with today's output in it, and stays in its practice folder."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        text = follow_guides["follow"]((ROOT / "docs" / "guides" / f"{name}.md").read_text("utf-8"))
        made_up, real = re.findall(r"!\[.*\]\((.*)\)", text)
        assert Path(made_up).exists() and Path(real).exists()
        assert "```text\n```" not in text
        return text

    return run


def figures(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


def wrong_percents(text):
    return figures(r"are wrong \(([\d.]+) %", text)


def wrong_and_mended(suffix):
    """Return the labels of a guide's real image, before and after the step that mends them."""
    return io.read(f"wrong{suffix}").data, io.read(f"mended{suffix}").data


def test_satellite(follow):
    cover, flood = wrong_percents(follow("satellite"))
    assert cover < 8 and flood < 0.5
    found, clear = io.read("cover.tif"), io.read("SCL.vrt").data != 9
    assert sorted(found.class_names.values()) == ["farmland", "forest", "town", "water"]
    assert ((found.data > 0) == clear).all() and not clear.all()
    areas = pd.read_csv("areas.csv")
    true_areas = 100 * np.bincount(io.read("cover_truth.tif").data[clear])[1:]
    assert areas.estimated_area.tolist() == pytest.approx(true_areas, rel=0.15)
    assert (io.read("water.tif").data[io.read("flood_truth.tif").data == 2] == 1).mean() > 0.97

    wrong, mended = wrong_and_mended(".tif")
    pond, forest = (122, 37), (20, 150)
    assert (wrong == wrong[pond]).mean() > 0.1
    assert [io.read("mended.tif").class_names[mended[at]] for at in (pond, forest)] == ["water", "forest"]


def test_mri(follow):
    text = follow("mri")
    truth, corrected = (nibabel.load(f"{name}.nii.gz").get_fdata() for name in ("truth", "corrected"))
    assert wrong_percents(text)[0] < 3
    millilitres = np.bincount(truth.astype(int).ravel())[1:] * 8 / 1000
    assert (pd.read_csv("volumes.csv").volume / 1000).tolist() == pytest.approx(millilitres, rel=0.04)
    back, front = (corrected[:, half][truth[:, half] == 3].mean() for half in (np.s_[:48], np.s_[48:]))
    assert back == pytest.approx(front, rel=0.03)

    wrong, mended = wrong_and_mended(".nii.gz")
    assert wrong.max() == 2 and (wrong[mended > 1] == 2).mean() > 0.8
    assert np.bincount(mended.ravel())[1:] / (mended > 0).sum() == pytest.approx([0.12, 0.5, 0.38], abs=0.07)
    uncorrected, by_default = figures(r"(?:no correction|the default): (\d+)%", text)
    assert 5 < by_default < uncorrected


def test_micro_ct(follow):
    text = follow("micro-ct")
    truth = io.read("truth.tif").data
    assert wrong_percents(text)[0] < 5
    shares_of_pores = figures(r"\n +1 +[\d,]+ +([\d.]+) %", text)
    porosities = [shares_of_pores[0], *figures(r"porosity: ([\d.]+)%", text)]
    assert porosities == pytest.approx([100 * (truth[truth > 0] == 1).mean()] * 2, abs=0.7)
    assert pd.read_csv("pores.csv").volume.sum() == pytest.approx(pd.read_csv("phases.csv").volume[0])

    wrong, mended = wrong_and_mended(".tif")
    air = np.s_[:, :10, :10]
    assert (wrong[air] == 1).all() and (mended[air] == 0).all()


def test_microscopy(follow):
    follow("microscopy")
    assert len(pd.read_csv("nuclei.csv")) == 40
    truth = io.read("truth.tif").data
    for labels in io.read("labels.tif").data, *io.read("film_labels.tif").data:
        assert metrics.wrong_percent(labels, truth) < 1.5

    wrong, mended = wrong_and_mended(".tif")
    gland, gap, unmarked_nucleus = (20, 60), (150, 80), (100, 187)
    assert wrong[unmarked_nucleus] == wrong[gap]
    assert [mended[at] for at in (gland, gap, unmarked_nucleus)] == [1, 2, 3]


def test_practice_files_replace_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("practice/mri").mkdir(parents=True)
    with pytest.raises(SystemExit):
        follow_guides["run_command"]("python", "practice_files.py", "mri")
    assert not any(Path("practice/mri").iterdir())
