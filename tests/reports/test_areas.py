"""`sample` and the stratified estimates."""

import warnings

import numpy as np
import pytest
import rasterio

import bayesmorph
from bayesmorph import io, metrics, scenes
from bayesmorph.reports import label_image, random_pixels

# Table 8 of Olofsson and others (2014). Its rows are the map's classes.
PAPERS_PIXELS = [200_000, 150_000, 3_200_000, 6_450_000]
PAPERS_POINTS = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]


def test_the_papers_example():
    labels = np.repeat(np.arange(1, 5, dtype="u1"), PAPERS_PIXELS)
    truth = np.zeros_like(labels)
    for start, points in zip(np.cumsum([0, *PAPERS_PIXELS]), PAPERS_POINTS, strict=False):
        truth[start : start + sum(points)] = np.repeat([1, 2, 3, 4], points)
    maps = labels.reshape(2500, -1), truth.reshape(2500, -1)
    scores = metrics.score(*maps, stratified=True, truth_nodata=0, spacing=(30, 30))

    def column(key, scale=1):
        return [entry[key] * scale for entry in scores["classes"]]

    assert column("estimated_area", 1e-4) == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=0.5)
    assert column("area_margin", 1e-4) == pytest.approx([6_158, 3_756, 15_510, 16_282], abs=0.5)
    assert column("users_accuracy") == pytest.approx([66 / 75, 55 / 75, 153 / 165, 313 / 325])
    assert column("producers_accuracy") == pytest.approx([0.75, 0.85, 0.93, 0.96], abs=0.005)
    assert scores["stratified"]["accuracy"] == pytest.approx(0.9465, abs=1e-4)
    assert scores["wrong_percent"] == pytest.approx(5.35, abs=0.01) and scores["wrong_pixels"] == 53


def test_the_margins_cover_the_truth_in_about_95_percent_of_samples():
    truth = scenes.blobs((90, 90), 4).clip(0, 2) + 1
    labels = scenes.flip(truth - 1, 0.2) + 1
    right = labels == truth
    expected = {
        "area": [(truth == code).sum() for code in (1, 2, 3)],
        "users": [right[labels == code].mean() for code in (1, 2, 3)],
        "producers": [right[truth == code].mean() for code in (1, 2, 3)],
    }
    keys = {"area": "estimated_area", "users": "users_accuracy", "producers": "producers_accuracy"}
    covered = {kind: [] for kind in [*keys, "map"]}
    for seed in range(400):
        points = bayesmorph.sample(labels, 100, rng=seed).table
        places = points["y"].astype(int), points["x"].astype(int)
        checked = np.zeros_like(truth)
        checked[places] = truth[places]
        scores = metrics.score(labels, checked, stratified=True, truth_nodata=0)
        for kind, key in keys.items():
            for entry, true in zip(scores["classes"], expected[kind], strict=True):
                covered[kind].append(abs(entry[key] - true) <= entry[f"{kind}_margin"])
        overall = scores["stratified"]
        covered["map"].append(abs(overall["accuracy"] - right.mean()) <= overall["accuracy_margin"])
    for hits in covered.values():
        assert 0.92 < np.mean(hits) < 0.975


def test_a_sample_is_the_same_in_any_slabs_and_avoids_masked_pixels(monkeypatch):
    labels = scenes.blobs((50, 60), 3)
    labels[:2, :2] = 7
    used = np.indices(labels.shape)[1] < 40
    with pytest.warns(UserWarning, match="only 4 pixels"):
        whole = bayesmorph.sample(labels, 20, counts={1: 33}, mask=used).table
        monkeypatch.setattr(label_image, "SLAB_PIXELS", 200)
        monkeypatch.setattr(random_pixels, "BLOCK_PIXELS", 70)
        in_slabs = bayesmorph.sample(labels, 20, counts={1: 33}, mask=used).table
    np.testing.assert_equal(whole, in_slabs)
    places = whole["y"].astype(int), whole["x"].astype(int)
    assert np.unique(whole["label"], return_counts=True)[1].tolist() == [20, 33, 20, 4]
    assert (labels[places] == whole["label"]).all() and used[places].all()
    assert len(set(zip(*places, strict=True))) == 77


def test_every_pixel_of_a_class_is_as_likely(monkeypatch):
    monkeypatch.setattr(random_pixels, "BLOCK_PIXELS", 7)
    labels = np.random.default_rng(0).integers(2, size=(6, 5))
    draws = np.zeros(labels.shape)
    for seed in range(600):
        points = bayesmorph.sample(labels, 5, rng=seed).table
        draws[points["y"].astype(int), points["x"].astype(int)] += 1
    assert draws / 600 == pytest.approx(5 / np.bincount(labels.ravel())[labels], abs=0.07)


def test_points_are_even_on_the_ground_where_pixels_are_not(tmp_path, monkeypatch):
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.25, 0, 0, 0, -0.25, 90), "dtype": "uint8"}
    with rasterio.open(tmp_path / "north.tif", "w", "GTiff", 400, 360, 1, **grid) as file:
        file.write(np.ones((1, 360, 400), "u1"))
    points = bayesmorph.sample(io.read(tmp_path / "north.tif"), 2000).table
    assert np.mean(points["y"] < 30) == pytest.approx(0.5, abs=0.04)
    monkeypatch.setattr(label_image, "SLAB_PIXELS", 20_000)
    np.testing.assert_equal(bayesmorph.sample(io.read(tmp_path / "north.tif"), 2000).table, points)


@pytest.mark.filterwarnings("ignore:a margin of 0")
def test_classes_that_only_the_map_or_only_the_points_have():
    labels = np.repeat([[1, 1, 2]], 10, axis=0)
    truth = np.zeros_like(labels)
    truth[:4] = [1, 0, 3]
    classes = metrics.score(labels, truth, stratified=True, truth_nodata=0)["classes"]
    found = {entry["label"]: (entry["mapped_area"], entry["estimated_area"]) for entry in classes}
    assert found == {1: (20, 20), 2: (10, 0), 3: (0, 10)}
    truth[1:, 2] = 0
    with pytest.warns(UserWarning, match="one point"):
        metrics.score(labels, truth, stratified=True, truth_nodata=0)
    truth[0, 2] = 0
    with pytest.raises(ValueError, match=r"no point lies in the map's classes \[2\]"):
        metrics.score(labels, truth, stratified=True, truth_nodata=0)


def test_a_margin_of_zero_is_explained():
    labels = np.repeat([[1, 2]], 5, axis=0)
    with pytest.warns(UserWarning, match="a margin of 0"):
        assert metrics.score(labels, labels, stratified=True)["classes"][0]["area_margin"] == 0


def test_only_points_out_of_proportion_are_warned_of(tmp_path):
    labels = (scenes.blobs((80, 80), 8) == 0).astype("u1")

    def score(x, y):
        io.write_table(tmp_path / "p.csv", {"x": x, "y": y, "truth": labels[y, x]}, overwrite=True)
        metrics.score(labels, io.read_onto(tmp_path / "p.csv", labels, class_field="truth"))

    with warnings.catch_warnings(action="error"):
        for seed in range(20):
            score(*np.random.default_rng(seed).integers(80, size=(2, 40)))
    points = bayesmorph.sample(labels, 30).table
    with pytest.warns(UserWarning, match=r"50.0 % of the points .*--stratified"):
        score(points["x"].astype(int), points["y"].astype(int))


@pytest.mark.parametrize(
    ("labels", "keywords", "message"),
    [
        (np.ones((4, 4), int), {"per_class": 1}, "at least 2"),
        (np.ones((4, 4), int), {"per_class": 2.5}, "whole number"),
        (np.ones((4, 4), int), {"per_class": 2, "counts": {5: 3}}, "no pixel of the class 5"),
        (np.ones((4, 4), int), {"per_class": 2, "counts": {"oak": 3}}, "no class is named 'oak'"),
        (np.ones((4, 4), int), {"per_class": 2, "nodata": 1}, "nothing to sample"),
        (np.ones((4, 4, 4), int), {"per_class": 2}, "volume"),
        (np.full((4, 4), 0.5), {"per_class": 2}, "whole numbers"),
    ],
)
def test_what_cannot_be_sampled(labels, keywords, message):
    with pytest.raises(ValueError, match=message):
        bayesmorph.sample(labels, **keywords)
