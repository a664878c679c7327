"""NRRD, MetaImage and MRC, against files that pynrrd, nibabel and ITK write or read."""

from pathlib import Path

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile

from bayesmorph import clean, io, segment

pytestmark = pytest.mark.usefixtures("in_scratch")
VOLUME = np.random.default_rng(0).integers(1, 4, (5, 8, 11)).astype("i2")  # z, y, x
# A step along x, y and z in each row.
MOVES, START = np.array([[0, 0.5, 0], [-0.6, 0, 0.8], [1.6, 0, 1.2]]), np.array([10.0, -20, 30])


def save_nrrd(name, values=VOLUME, space="left-posterior-superior", **fields):
    header = {"space": space, "space directions": MOVES, "space origin": START} | fields
    nrrd.write(name, values, header, index_order="C")
    return io.read(name)


def unchanged(raster):
    return clean(raster, strength=0)


@pytest.mark.parametrize("name", ["in.nrrd", "in.nhdr"])
def test_nrrd_keeps_its_geometry(name):
    raster = save_nrrd(name)
    assert raster.spacing == pytest.approx((2, 1, 0.5)) and raster.unit == "mm"
    io.write(name.replace("in", "out"), unchanged(raster))
    values, header = nrrd.read(name.replace("in", "out"), index_order="C")
    np.testing.assert_array_equal(values, VOLUME, strict=True)
    np.testing.assert_allclose(header["space directions"], MOVES, atol=1e-12)
    assert header["space"] == "left-posterior-superior" and (header["space origin"] == START).all()


def test_nifti_and_nrrd_lie_in_one_space():
    affine = np.vstack([np.column_stack([MOVES.T, START]), [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(VOLUME.T, affine), "in.nii")
    raster = save_nrrd("in.nrrd", space="right-anterior-superior")
    np.testing.assert_array_equal(io.read_aligned("in.nii", raster), VOLUME)
    io.write("out.nrrd", unchanged(io.read("in.nii")))
    values, header = nrrd.read("out.nrrd", index_order="C")
    np.testing.assert_array_equal(values, VOLUME)
    np.testing.assert_allclose(header["space directions"], MOVES * [-1, -1, 1], atol=1e-6)


def test_sizes_and_units_are_only_those_stated():
    nrrd.write("bare.nrrd", VOLUME, index_order="C")
    assert io.read("bare.nrrd").spacing is None
    for depth, spacing in (3, (3, 2, 1)), (np.nan, None):
        nrrd.write("sized.nrrd", VOLUME, {"spacings": [1, 2, depth]}, index_order="C")
        assert (io.read("sized.nrrd").spacing, io.read("sized.nrrd").unit) == (spacing, None)
    raster = save_nrrd("in.nrrd", **{"space units": ["microns"] * 3})
    for name in "out.nrrd", "out.mha":
        io.write(name, unchanged(raster))
    assert (raster.unit, io.read("out.nrrd").unit) == ("µm", "µm")
    assert nrrd.read_header("out.nrrd")["space units"] == ["um"] * 3
    assert io.read("out.mha").spacing == pytest.approx((2e-3, 1e-3, 5e-4))


def test_slicer_s_segments_keep_their_names():
    named = {"Segment0_LabelValue": "2", "Segment0_Name": "left lung"}
    io.write("out.seg.nrrd", unchanged(save_nrrd("in.seg.nrrd", **named)))
    assert named.items() <= nrrd.read_header("out.seg.nrrd").items()


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("values", [VOLUME, VOLUME[0]], ids=["volume", "plane"])
def test_labels_and_probabilities_come_back(suffix, values):
    result = segment(values, 2, method="mixture", channel_axis=None, mask=values != 2)
    io.write(f"labels{suffix}", result)
    io.write(f"p{suffix}", result, kind="probabilities")
    assert io.read(f"labels{suffix}").nodata == 0 and io.read(f"p{suffix}").channel_axis == values.ndim
    np.testing.assert_array_equal(io.read(f"labels{suffix}").data, result.labels)
    np.testing.assert_array_equal(io.read(f"p{suffix}").data, result.probabilities())


def test_a_time_lapse_has_four_axes():
    film = np.stack([VOLUME, VOLUME + 1])
    tifffile.imwrite("in.tif", film.astype("u1"), imagej=True, metadata={"axes": "TZYX"})
    io.write("out.nrrd", film, like=io.read_frames("in.tif", "t").stack)
    np.testing.assert_array_equal(nrrd.read("out.nrrd", index_order="C")[0], film)
    np.testing.assert_array_equal(io.read("out.nrrd", select={"t": 1}).data, VOLUME + 1)


def test_a_metaimage_as_its_specification_has_it():
    Path("v.raw").write_bytes(b"skipped" + VOLUME.astype(">i2").tobytes())
    Path("v.mhd").write_text(
        "NDims = 3\nDimSize = 11 8 5\nElementSpacing = 0.5 1 2\nOffset = 10 -20 30\nHeaderSize = -1\n"
        "TransformMatrix = 0 1 0 -0.6 0 0.8 0.8 0 0.6\nElementByteOrderMSB = True\n"
        "ElementType = MET_SHORT\nElementDataFile = v.raw\n"
    )
    raster = io.read("v.mhd")
    assert Path("v.raw").absolute() in raster.origin.paths
    np.testing.assert_array_equal(io.read_aligned("v.mhd", save_nrrd("in.nrrd")), VOLUME)
    io.write("out.mhd", unchanged(raster))
    out = SimpleITK.ReadImage("out.mhd")
    assert out.TransformIndexToPhysicalPoint((1, 2, 3)) == pytest.approx(START + np.array([1, 2, 3]) @ MOVES)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mrc"])
def test_a_truncated_volume_is_refused(name):
    io.write(name, np.tile(VOLUME, (4, 4, 4)) * np.arange(44, dtype="i2"))
    Path(name).write_bytes(Path(name).read_bytes()[:-300])
    with pytest.raises(ValueError, match="truncated"):
        io.read(name)


def test_mrc_from_itk_and_back():
    image = SimpleITK.GetImageFromArray(VOLUME)
    image.SetSpacing((1.5, 2.5, 4))
    image.SetOrigin((3, 5, 8))
    SimpleITK.WriteImage(image, "in.mrc")
    raster = io.read(Path("in.mrc").rename("in.rec"), lazy=True)
    assert (raster.spacing, raster.unit) == ((4, 2.5, 1.5), "Å")
    io.write("out.mrc", unchanged(raster))
    out = SimpleITK.ReadImage("out.mrc")
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(out), VOLUME)
    assert (out.GetSpacing(), out.GetOrigin()) == ((1.5, 2.5, 4), (3, 5, 8))


def test_mrc_in_another_order_of_axes_and_without_a_size():
    with mrcfile.new("in.mrc.gz", VOLUME, compression="gzip") as file:
        file.header.mapc, file.header.maps = 3, 1
        file.voxel_size = (1, 2, 3)
    raster = io.read("in.mrc.gz")
    assert (raster.axes, raster.spacing) == (("x", "y", "z"), (1, 2, 3))
    io.write("bare.mrc", VOLUME.astype("u1"), nodata=0)
    assert io.read("bare.mrc").nodata == 0
    assert io.read("bare.mrc").spacing is None and mrcfile.validate("bare.mrc")


def test_imod_s_bytes_are_unsigned_unless_it_says_so():
    mrcfile.write("in.mrc", np.full((2, 3, 4), -56, "i1"))
    assert io.read("in.mrc").data.max() == -56
    with Path("in.mrc").open("r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    assert io.read("in.mrc").data.max() == 200
