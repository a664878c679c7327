"""Plots, and a result's text and HTML."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import bayesmorph
from bayesmorph import Raster, scenes
from bayesmorph.results import report, sections

TRUTH = scenes.blobs((50, 60), 3) + 1
GREY = scenes.add_noise(TRUTH, 0.3)


def titles(figure):
    return " | ".join(axes.get_title() for axes in figure.axes)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (GREY, "histogram"),
        (GREY[:1], "histogram"),
        (np.where(TRUTH == 1, np.nan, GREY), "histogram"),
        (da.from_array(GREY, 32), "histogram"),
        (Raster(np.stack([GREY, GREY[::-1]]), ("c", "y", "x"), 0, band_names=("$\\x$", "<b>")), "deviation"),
    ],
)
def test_a_figure_is_saved(image, expected, tmp_path):
    figure = bayesmorph.segment(image, 2, method="mixture").plot(tmp_path / "a.png", title="$\\y$")
    assert expected in titles(figure) and "Uncertainty" in titles(figure)
    assert (tmp_path / "a.png").stat().st_size


def test_refine_shows_the_classifiers_own_map():
    result = bayesmorph.refine(np.eye(3)[TRUTH - 1], channel_axis=2, classes=[30, 10, 20])
    before, after = (axes.images[0].get_array() for axes in result.plot().axes[:2])
    assert (before == after).mean() > 0.99


def test_a_volume_shows_three_slices():
    figure = bayesmorph.clean(scenes.blobs((8, 20, 30), 2, 2), method="majority").plot()
    assert sum(len(axes.images) for axes in figure.axes) == 9
    assert "Changed" in titles(figure)


def test_a_large_image_is_reduced_and_north_is_up(monkeypatch):
    monkeypatch.setattr(sections, "SIDE", 20)
    monkeypatch.setitem(sections.POSTERIOR_SIDES, 2, 30)
    rising = xr.DataArray(GREY + 99 * np.arange(50.0)[:, None], {"lat": np.arange(50), "lon": np.arange(60)})
    figure = bayesmorph.segment(rising, 2, method="mixture").plot()
    picture = figure.axes[0].images[0].get_array()
    assert max(picture.shape) <= 20 and picture[0].mean() > picture[-1].mean()
    assert "inside the frame" in titles(figure)


def test_a_result_shows_its_table_and_sentence():
    result = bayesmorph.segment(Raster(GREY, ("y", "x"), spacing=(1, 1), unit="<i>"), 3)
    assert "area (<i>²)" in repr(result) and report.sentence(result.summary()) in repr(result)
    assert "<table>" in result._repr_html_() and "<i>" not in result._repr_html_()


def test_the_sentence_prefers_an_explanation():
    fit = {"method": "m", "converged": False, "iterations": 2, "parameters": {"beta": 1.2345, "table": [[1]]}}
    assert report.sentence(fit) == "The m method did not converge in 2 iterations, with β = 1.23."
    assert report.sentence(fit | {"converged": True, "explanation": "Plain words."}) == "Plain words."
