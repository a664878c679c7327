"""`--each`, from a time-lapse as microscopes and scanners write it to the labels as their tools read them."""

import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr

from bayesmorph import scenes

FLAT, DEEP = scenes.blobs((70, 90), 3), scenes.blobs((12, 40, 50), 3, 4)


def film(scene, frames=6):
    """The true classes and the counts of a scene that moves and bleaches."""
    truth = np.stack([np.roll(scene, 2 * at, -1) for at in range(frames)])
    light = np.geomspace(1, 0.4, frames).reshape(-1, *[1] * scene.ndim)
    return truth + 1, np.random.default_rng(0).normal(500 + 300 * light * (truth + 0.5), 30).astype("u2")


def assert_each_frame_is_right(labels, truth):
    assert labels.shape == truth.shape
    assert max((found != true).mean() for found, true in zip(labels, truth, strict=True)) < 0.03


@pytest.mark.parametrize(("scene", "axes"), [(FLAT, "TYX"), (DEEP, "TZYX")])
def test_an_imagej_time_lapse_keeps_its_axes_and_calibration(run, scene, axes):
    truth, counts = film(scene)
    metadata = {"axes": axes, "unit": "um", "spacing": 0.5, "finterval": 2.5}
    tifffile.imwrite("in.tif", counts, imagej=True, resolution=(2, 2), metadata=metadata)
    summary = run("segment in.tif out.tif -k 3 --each t --probabilities p.tif --json").json
    with tifffile.TiffFile("out.tif") as out:
        assert (out.series[0].axes, out.pages[0].resolution) == (axes, (2, 2))
        assert (out.imagej_metadata["finterval"], out.imagej_metadata["unit"]) == (2.5, "um")
        labels = out.asarray()
    assert_each_frame_is_right(labels, truth)
    assert summary["classes"][1]["pixels_by_frame"] == [(frame == 2).sum() for frame in labels]
    assert (tifffile.imread("p.tif").argmax(axis=-3) + 1 != labels).mean() < 0.02
    assert not list(Path().glob(".*"))


def test_time_stays_last_in_nifti(run):
    truth, counts = film(DEEP)
    scan = nibabel.Nifti1Image(np.moveaxis(counts, 0, -1), np.diag([2.0, 2, 2, 1]))
    scan.header.set_zooms((2, 2, 2, 1.5))
    scan.header.set_xyzt_units("mm", "sec")
    scan.to_filename("in.nii")
    assert run("segment in.nii out.nii -k 3 --each t").status == 0
    out = nibabel.load("out.nii")
    assert (out.header.get_zooms(), out.header.get_xyzt_units()) == ((2, 2, 2, 1.5), ("mm", "sec"))
    assert_each_frame_is_right(np.moveaxis(out.get_fdata(), -1, 0), truth)


def test_channels_a_mask_seeds_and_a_dark_first_frame(run):
    truth, counts = film(FLAT)
    channels = np.stack([counts, 3000 - counts[:, :, :] // 2], axis=1)
    channels[:, 1] += np.random.default_rng(1).integers(0, 60, counts.shape, "u2")
    tifffile.imwrite("in.ome.tif", np.concatenate([0 * channels[:1], channels]), metadata={"axes": "TCYX"})
    mask, seeds = np.tri(*FLAT.shape, 50, "u1"), np.zeros(FLAT.shape, "u1")
    seeds[::4, ::4] = 40 - 10 * truth[0, ::4, ::4]
    np.save("mask.npy", mask)
    np.save("seeds.npy", seeds)
    done = run("segment in.ome.tif out.npy --each t --mask mask.npy --seeds seeds.npy --probabilities p.npy")
    assert done.status == 0, done.err
    assert not np.load("out.npy")[0].any() and np.isnan(np.load("p.npy")[0]).all()
    assert_each_frame_is_right(np.load("out.npy")[1:], (40 - 10 * truth) * mask)


@pytest.mark.parametrize("option", ["", "--nodata 9", "--mask mask.npy"])
def test_a_first_frame_is_blank_if_its_used_pixels_are_alike_in_each_channel(run, option):
    truth, counts = film(FLAT, 3)
    channels, mask = np.stack([counts, film(0 * FLAT, 3)[1][..., ::-1]], axis=1), np.ones(FLAT.shape, "u1")
    channels[0, 0], channels[0, 1] = 100, 100 if option else 110
    if option:
        channels[..., :5], mask[:, :5] = 9, 0
    tifffile.imwrite("in.ome.tif", channels, metadata={"axes": "TCYX"})
    np.save("mask.npy", mask)
    done = run(f"segment in.ome.tif out.npy -k 3 --each t {option}")
    assert done.status == 0, done.err
    assert not np.load("out.npy")[0].any()
    assert_each_frame_is_right(np.load("out.npy")[1:], truth[1:] * mask)


def test_priors_and_a_minimum_size_hold_in_every_frame(run):
    light = np.geomspace(1, 0.5, 4)[:, None, None]
    np.save("in.npy", np.random.default_rng(0).normal(light * FLAT, 0.12))
    np.save("atlas.npy", np.eye(3)[2 - FLAT] * 0.4 + 0.2)
    done = run("segment in.npy out.npy --each 0 --priors atlas.npy --min-size 20")
    assert done.status == 0, done.err
    assert_each_frame_is_right(np.load("out.npy"), np.stack([3 - FLAT] * 4))


def test_each_year_of_a_netcdf_map_is_cleaned_apart(run):
    truth = np.stack([FLAT, FLAT[::-1], 2 - FLAT])
    years = xr.DataArray(scenes.flip(truth, 0.05), {"time": [2001, 2002, 2003]}, ("time", "y", "x"), "cover")
    years.to_netcdf("in.nc")
    assert run("clean in.nc out.nc --each time").status == 0
    out = xr.load_dataarray("out.nc")
    assert out.time.values.tolist() == [2001, 2002, 2003]
    assert_each_frame_is_right(out.values, truth)


def test_frames_with_as_many_but_other_classes_share_no_probabilities(run):
    np.save("in.npy", np.stack([FLAT, FLAT + 1]))
    assert "other classes" in run("clean in.npy out.npy --each 0 --probabilities p.npy").error
    assert not Path("out.npy").exists()


def test_a_class_that_the_first_frame_lacks_has_its_name(run):
    flags = {"flag_values": [0, 1, 2], "flag_meanings": "water grass town"}
    xr.DataArray(np.stack([FLAT % 2, FLAT]), None, ("time", "y", "x"), "cover", flags).to_netcdf("in.nc")
    classes = run("clean in.nc out.nc --each time --json").json["classes"]
    assert [entry.get("name") for entry in classes] == ["water", "grass", "town"]


def test_a_wrong_axis_lists_the_others(run):
    tifffile.imwrite("flat.tif", film(FLAT)[1], imagej=True, metadata={"axes": "TYX"})
    assert "--each t" in run("segment flat.tif out.tif -k 3").error
    tifffile.imwrite("in.tif", film(DEEP)[1], imagej=True, metadata={"axes": "TZYX"})
    assert "--each" in run("segment in.tif out.tif -k 3").error
    assert "t: 6, z: 12" in run("segment in.tif out.tif -k 3 --each time").error


def test_memory_does_not_grow_with_the_frames(run):
    peaks, scene = [], scenes.blobs((200, 250), 2)
    for frames in 4, 4, 60:
        tifffile.imwrite("in.tif", film(scene, frames)[1], imagej=True, metadata={"axes": "TYX"})
        tracemalloc.start()
        assert run("segment in.tif out.tif -k 2 --each t --memory 1M --overwrite").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The labels alone of the further frames would take more.
    assert peaks[2] - peaks[1] < 40 * scene.size


@pytest.mark.parametrize("level", [100, 800])
def test_a_first_frame_of_noise_spoils_nothing(run, level):
    truth, counts = film(FLAT, 4)
    counts[0] = np.random.default_rng(0).normal(level, level / 8, FLAT.shape)
    np.save("in.npy", counts)
    assert run("segment in.npy out.npy -k 3 --each 0").status == 0
    assert not np.load("out.npy")[0].any()
    assert_each_frame_is_right(np.load("out.npy")[1:], truth[1:])


@pytest.mark.parametrize(("scene", "axes"), [(FLAT, "TYX"), (DEEP, "TZYX")])
@pytest.mark.parametrize("name", ["seeds.tif", "seeds.npy"])
def test_strokes_on_a_later_frame(run, scene, axes, name):
    truth, counts = film(scene, 4)
    seeds = np.zeros(truth.shape, "u1")
    seeds[2, ..., 5::15, :] = 4 - truth[2, ..., 5::15, :]
    tifffile.imwrite("in.tif", counts, imagej=True, metadata={"axes": axes})
    tifffile.imwrite("seeds.tif", seeds, imagej=True, metadata={"axes": axes})
    np.save("seeds.npy", seeds)
    done = run(f"segment in.tif out.npy --each t --seeds {name}")
    assert done.status == 0, done.err
    assert_each_frame_is_right(np.load("out.npy"), 4 - truth)


def test_each_class_may_be_marked_on_other_frames(run):
    truth, counts = film(FLAT, 6)
    seeds = np.zeros(truth.shape, "u1")
    for frame, unmarked in (0, 3), (1, 1):
        seeds[frame, 5::15] = np.where(truth[frame] == unmarked, 0, 4 - truth[frame])[5::15]
    np.save("in.npy", counts)
    np.save("seeds.npy", seeds)
    done = run("segment in.npy out.npy --each 0 --seeds seeds.npy")
    assert done.status == 0, done.err
    assert_each_frame_is_right(np.load("out.npy"), 4 - truth)


def test_frames_with_gaps_are_filled(run):
    truth, counts = film(FLAT, 4)
    bands = np.stack([counts] * 3, -1) + np.random.default_rng(0).normal(0, 9, (*counts.shape, 3))
    bands[:, :30, :, 0] = bands[:, 50:, :, 2] = np.nan
    np.save("in.npy", bands)
    done = run("segment in.npy out.npy -k 3 --each 0 --channel-axis 3 --missing fill")
    assert done.status == 0, done.err
    assert_each_frame_is_right(np.load("out.npy"), truth)


@pytest.mark.filterwarnings("always::UserWarning")
def test_a_saved_model_warns_once_of_fading_frames_and_can_normalise_them(run):
    truth, counts = film(FLAT, 8)
    np.save("in.npy", counts)
    np.save("first.npy", counts[0])
    assert run("segment first.npy labels.npy -k 3 --save-model model.json").status == 0
    assert run("apply model.json in.npy faded.npy --each 0").err.count("does not look like") == 1
    assert "does not look like" not in run("apply model.json in.npy out.npy --each 0 --normalise").err
    assert (np.load("out.npy") != truth).mean() < 0.03
