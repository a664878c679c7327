"""`objects` against SciPy's labels, in any slabs; and its split, polygons and coordinates."""

import tracemalloc

import dask.array as da
import nibabel
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scipy import ndimage

import bayesmorph
from bayesmorph import io, scenes
from bayesmorph.core.windows import windowed
from bayesmorph.reports import label_image, measuring, splitting


def naive_objects(labels, classes, connectivity):
    """Each class labelled alone, and the objects then numbered by their first pixels."""
    structure = ndimage.generate_binary_structure(labels.ndim, 1 if connectivity in (4, 6) else labels.ndim)
    numbers = np.zeros(labels.shape, int)
    for code in classes:
        own = ndimage.label(labels == code, structure)[0]
        numbers[own > 0] = own[own > 0] + numbers.max()
    in_order = pd.unique(np.append(0, numbers))
    return np.argsort(in_order)[numbers]


@pytest.mark.parametrize("slab_pixels", [1, 90, 1 << 20])
@pytest.mark.parametrize(
    ("shape", "connectivity"),
    [((23, 31), 4), ((23, 31), 8), ((1, 40), 8), ((40, 1), 4), ((7, 6, 9), 6), ((7, 6, 9), 26)],
)
def test_objects_and_their_rows_are_scipys(monkeypatch, shape, connectivity, slab_pixels):
    monkeypatch.setattr(label_image, "SLAB_PIXELS", slab_pixels)
    random = np.random.default_rng(1)
    labels = random.integers(0, 12 if connectivity == 26 else 4, shape)
    image = random.normal(size=(*shape, 2))
    image[random.random(shape) < 0.1] = np.nan
    spacing = np.array([3.0, 0.5, 2.0][: len(shape)])
    found = bayesmorph.objects(
        windowed(labels), [1, 3], image=image, connectivity=connectivity, spacing=spacing
    )
    expected = naive_objects(labels, [1, 3], connectivity)
    np.testing.assert_array_equal(found.labels[...], expected)
    np.testing.assert_array_equal(found.labels[::3, 1::2], expected[::3, 1::2])
    rows = pd.DataFrame(found.table).to_dict("records")
    assert [row["object"] for row in rows] == list(range(1, expected.max() + 1))
    for row in rows:
        own = expected == row["object"]
        places = np.argwhere(own)
        assert (row["label"], row["pixels"]) == (labels[own][0], own.sum())
        assert row["area" if len(shape) == 2 else "volume"] == own.sum() * spacing.prod()
        assert [row[axis] for axis in "zyx"[-len(shape) :]] == pytest.approx(places.mean(axis=0) * spacing)
        assert row["touches_edge"] == ((places == 0) | (places + 1 == shape)).any()
        assert row["mean_2"] == pytest.approx(pd.Series(image[own, 1]).mean(), nan_ok=True)


def test_zero_is_the_background_unless_the_map_says_otherwise():
    labels = np.array([[0, 1, 0, 2, 9]])
    assert bayesmorph.objects(labels).table["label"].tolist() == [1, 2, 9]
    assert bayesmorph.objects(labels, 0).table["label"].tolist() == [0, 0]
    assert bayesmorph.objects(labels, nodata=9).table["label"].tolist() == [0, 1, 0, 2]
    assert bayesmorph.objects(labels > 0).table["pixels"].tolist() == [1, 2]
    assert bayesmorph.objects(labels > 0, mask=labels != 2).table["pixels"].tolist() == [1, 1]


def test_a_result_brings_its_grid_and_names_and_dask_stays_lazy():
    truth = scenes.blobs((40, 50), 2)
    coordinates = {"y": 100 - 2.0 * np.arange(40), "x": 7 + 2.0 * np.arange(50)}
    image = xr.DataArray(scenes.add_noise(truth, 0.1), coordinates, ("y", "x"))
    result = bayesmorph.segment(image, 2).with_legend(bayesmorph.ClassLegend({2: "Cell"}))
    found = bayesmorph.objects(result, "cell", image=image[::-1])
    first = found.labels == 1
    assert set(found.table["name"]) == {"Cell"} and found.table["area"][0] == 4 * first.sum()
    assert found.table["y"][0] == pytest.approx((image.y * first).sum() / first.sum())
    assert found.table["mean"][0] == pytest.approx(image.where(first).mean())
    lazy = bayesmorph.objects(da.from_array(result.labels.values, (16, 20)), 2)
    np.testing.assert_array_equal(lazy.labels.compute(), found.labels)


def test_a_scan_has_its_centres_in_the_scanners_space(tmp_path):
    labels = np.zeros((9, 8, 7), "u1")
    labels[2:5, 3:6, 1:4] = 1
    affine = np.array([[0, -2, 0, 50], [1, 0, 0, -20], [0, 0, 4, 3], [0, 0, 0, 1]])
    nibabel.Nifti1Image(labels, affine).to_filename(tmp_path / "in.nii")
    found = bayesmorph.objects(io.read(tmp_path / "in.nii"))
    assert [found.table[axis][0] for axis in "xyz"] == pytest.approx((affine @ [3, 4, 2, 1])[:3])
    assert np.pi / 6 * found.table["diameter"][0] ** 3 == pytest.approx(27 * 8)
    found.write(tmp_path / "out.nii")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "out.nii").affine, affine)


def test_memory_follows_the_slab_and_not_the_map(monkeypatch):
    monkeypatch.setattr(label_image, "SLAB_PIXELS", 1 << 15)
    stripes = windowed(np.broadcast_to(np.arange(512, dtype="u1") // 8 % 2, (8192, 512)))
    bayesmorph.objects(stripes[:4])
    tracemalloc.start()
    found = bayesmorph.objects(stripes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.table["pixels"].tolist() == [8 * 8192] * 32 and peak < stripes.size / 2


def balls(shape, spacing, centres, radii):
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    depths = [
        radius - np.linalg.norm(places - at, axis=-1) for at, radius in zip(centres, radii, strict=True)
    ]
    return np.where(np.max(depths, axis=0) > 0, np.argmax(depths, axis=0) + 1, 0)


@pytest.mark.parametrize(
    ("shape", "spacing", "centres", "radii"),
    [
        ((30, 40), (1, 1), [(10, 10), (10, 18), (18, 20), (0, 32), (9, 34)], [5, 5, 5, 6, 5]),
        ((150, 250), (0.1, 0.1), [(7, 7), (8, 16), (3, 20)], [6, 4.5, 2]),
        ((14, 50, 30), (4, 1, 1), [(16, 14, 14), (34, 16, 14), (22, 33, 14)], [11, 11, 10]),
    ],
)
def test_split_parts_round_objects_that_touch(shape, spacing, centres, radii):
    truth = balls(shape, spacing, centres, radii)
    found = bayesmorph.objects(truth > 0, split=True, spacing=spacing)
    assert len(bayesmorph.objects(truth > 0)) < len(found) == len(centres)
    assert bayesmorph.metrics.score(found.labels, truth, match=True)["mean_iou"] > 0.9
    np.testing.assert_array_equal(found.labels > 0, truth > 0)


@pytest.mark.parametrize("angle", [0, 10, 27, 45])
def test_split_leaves_ellipses_rods_specks_and_full_images_whole(angle):
    y, x = np.indices((120, 120)) - 60
    along = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
    across = y * np.cos(np.radians(angle)) - x * np.sin(np.radians(angle))
    ellipses = [np.hypot(along / length, across / width) < 1 for length, width in ((50, 20), (15, 6))]
    for inside in *ellipses, (abs(along) < 30) & (abs(across) < 6), (x == 0) & (y == 0), x < 99:
        assert len(bayesmorph.objects(inside, split=True)) == 1


@pytest.mark.parametrize("shape", [(1, 30), (30, 1), (25, 31), (6, 11, 9)])
@pytest.mark.parametrize("outside", [0.001, 0.05, 0.6])
def test_distances_are_scipys(shape, outside):
    inside = np.random.default_rng(0).random(shape) > outside
    inside.flat[7] = False
    steps = np.array([1.0, 2.7, 1.3][: len(shape)])
    expected = ndimage.distance_transform_edt(inside, steps)
    np.testing.assert_allclose(splitting.distances_within(inside, steps), expected, rtol=1e-6)


def test_split_keeps_classes_apart():
    truth = balls((30, 60), 1, [(15, 10), (15, 24), (15, 38)], [8, 8, 8])
    found = bayesmorph.objects(np.array([0, 5, 5, 9])[truth], split=True)
    assert found.table["label"].tolist() == [5, 5, 9]


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("shares", [(0.4, 0.6), (0.2, 0.8), (0.1, 0.5, 0.4)])
@pytest.mark.parametrize("slab_pixels", [1, 300])
def test_polygons_are_valid_and_are_the_union_of_their_pixels(monkeypatch, connectivity, shares, slab_pixels):
    monkeypatch.setattr(label_image, "SLAB_PIXELS", slab_pixels)
    labels = np.random.default_rng(0).choice(len(shares), (24, 30), p=shares)
    found = bayesmorph.objects(labels, connectivity=connectivity)
    polygons = found.polygons()
    assert len(polygons) == len(found) and shapely.is_valid(polygons).all()
    for number, polygon in enumerate(polygons, 1):
        y, x = np.nonzero(found.labels == number)
        expected = shapely.union_all(shapely.box(x, y, x + 1, y + 1))
        assert polygon.equals(expected) and polygon.geom_type == expected.geom_type


def test_an_absent_class_gives_an_empty_table_and_a_warning():
    with pytest.warns(UserWarning, match="no pixel of the class 300"):
        found = bayesmorph.objects(np.ones((5, 5), "u1"), 300, image=np.ones((5, 5)), split=True)
    assert pd.DataFrame(found.table).empty and "mean" in found.table and not found.labels.any()
    assert not len(found.polygons())


@pytest.mark.parametrize(
    ("labels", "keywords", "message"),
    [
        (np.ones((5, 5), int), {"connectivity": 6}, "4 or 8"),
        (np.ones((5, 5), int), {"classes": "oak"}, "no class is named 'oak'"),
        (np.ones((5, 5), int), {"image": np.ones((5, 6))}, r"the labels have \(5, 5\)"),
        (np.ones((5, 30), int), {"split": True}, "at most 100 pixels"),
        (np.full((5, 5), 0.5), {}, "whole numbers"),
        (xr.DataArray(np.ones((2, 5, 5), int), dims=("time", "y", "x")), {}, "--select time=0"),
    ],
)
def test_bad_input_is_named(monkeypatch, labels, keywords, message):
    monkeypatch.setattr(measuring, "MOST_SPLIT_PIXELS", 100)
    with pytest.raises(ValueError, match=message):
        bayesmorph.objects(labels, **keywords)
