"""What stored values mean, and which are missing, in files that other libraries wrote."""

from pathlib import Path

import gdcm
import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
import xarray as xr
from PIL import Image

from bayesmorph import clean, io, metrics, refine, scenes, segment

pytestmark = pytest.mark.usefixtures("in_scratch")
SCENE = scenes.blobs((48, 60), 3)
GREY = scenes.add_noise(SCENE, 0.2)


def class_means(result):
    return [entry["mean"] for entry in result.summary()["classes"]]


def save_packed(name, values):
    """nibabel picks a slope that spreads the values over all 16 bits."""
    nibabel.Nifti1Image(values.astype(float), np.eye(4), dtype="int16").to_filename(name)
    assert nibabel.load(name).dataobj.slope != 1
    return io.read(name)


def test_packed_masks_seeds_and_truths_are_their_scaled_values():
    marks = 7 * (SCENE + 1) * (np.arange(60) % 5 == 0)
    mask, seeds = save_packed("mask.nii", SCENE < 2), save_packed("seeds.nii", marks)
    np.testing.assert_array_equal(segment(GREY, 2, mask=mask).labels > 0, SCENE < 2)
    np.testing.assert_array_equal(io.read_aligned("seeds.nii", mask), marks)
    assert segment(GREY, seeds=seeds).classes == [7, 14, 21]
    assert metrics.wrong_percent(SCENE, save_packed("truth.nii", SCENE)) == 0


@pytest.mark.parametrize("bare", [False, True])
def test_a_packed_map_is_cleaned_by_its_codes(bare):
    noisy = scenes.flip(SCENE, 0.05) * 10
    raster = save_packed("map.nii", noisy)
    result = clean(raster, protect=[20])
    assert result.classes == [0, 10, 20]
    io.write("out.nii", result.labels if bare else result, like=raster)
    out = nibabel.load("out.nii")
    assert bare or out.get_data_dtype() == np.int16
    np.testing.assert_allclose(out.get_fdata(), clean(noisy, protect=[20]).labels, atol=1e-3)


def test_a_packed_data_array_stays_packed():
    stored = np.where(np.tri(48, 60, 40), SCENE * 4.0 + 2, -1).astype("i2")
    array = xr.DataArray(stored, attrs={"scale_factor": 0.5, "add_offset": 10, "_FillValue": -1})
    result = clean(array, strength=0)
    assert result.classes == [11, 13, 15]
    xr.testing.assert_identical(result.labels, array)


@pytest.mark.parametrize("photometric", ["miniswhite", "palette"])
def test_a_look_up_table_of_imagej_is_only_for_display(photometric):
    fire = {"colormap": np.random.default_rng(0).integers(0, 65535, (3, 256), "u2")}
    table = fire if photometric == "palette" else {}
    tags = {"description": "ImageJ=1.53t\n", "metadata": None, "photometric": photometric, **table}
    tifffile.imwrite("in.tif", (GREY * 50 + 70).astype("u1"), **tags)
    assert class_means(segment(io.read("in.tif"), 3)) == pytest.approx([70, 120, 170], abs=2)
    tifffile.imwrite("map.tif", SCENE, **tags)
    io.write("out.tif", clean(io.read("map.tif"), strength=0))
    with tifffile.TiffFile("out.tif") as out:
        np.testing.assert_array_equal(out.asarray(), SCENE)
        shown = table["colormap"][:, 1] >> 8 if table else 254
        assert out.is_imagej and (out.pages[0].colormap[:, 1] >> 8 == shown).all()


@pytest.mark.parametrize(
    ("calibration", "means"),
    [
        ({"cf": 0, "c0": -32768, "c1": 1}, [-32758, -32748, -32738]),
        ({"cf": 1, "c0": 1, "c1": 0, "c2": 2}, [201, 801, 1801]),
        ({"cf": 7, "c0": 1}, [10, 20, 30]),
    ],
)
def test_imagej_calibration(calibration, means):
    tifffile.imwrite("in.tif", (SCENE.astype("u2") + 1) * 10, imagej=True, metadata=calibration)
    result = segment(io.read("in.tif"), 3, method="mixture")
    assert class_means(result) == means
    assert any("calibration" in note for note in result.summary()["notes"]) == (calibration["cf"] == 7)
    if calibration["cf"] == 0:
        io.write("out.tif", clean(io.read("in.tif"), strength=0))
        with tifffile.TiffFile("out.tif") as out:
            assert (out.imagej_metadata["c0"], out.asarray().min()) == (-32768, 10)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_shallow_png_gives_its_codes(bits, geotiff):
    codes = SCENE % 2**bits
    path = geotiff(codes, "in.png", driver="PNG", nbits=bits, crs=None, transform=None)
    io.write("out.png", clean(io.read(path), strength=0))
    np.testing.assert_array_equal(Image.open("out.png"), codes)
    np.testing.assert_array_equal(Image.open("out.png").convert("L"), Image.open(path).convert("L"))


def rgb_and(fourth):
    return np.stack([*(scenes.add_noise(SCENE, 0.2, rng) * 40 + 80 for rng in range(3)), fourth]).astype("u1")


@pytest.mark.parametrize("placed", [False, True])
def test_a_band_tagged_as_alpha(geotiff, placed):
    def save(bands):
        if placed:
            return geotiff(bands, photometric="RGB", alpha="YES")
        tifffile.imwrite("in.tif", np.moveaxis(bands, 0, -1), photometric="rgb", extrasamples=["unassalpha"])
        return "in.tif"

    infrared = segment(io.read(save(rgb_and((GREY * 60).clip(0)))), 3).summary()
    assert (infrared["masked_pixels"], infrared["bands_used"]) == (0, [1, 2, 3, 4])
    assert "alpha" in infrared["notes"][0]
    together = io.read([geotiff(GREY, "first.tif"), save(rgb_and((GREY * 60).clip(0)))])
    assert "alpha" in segment(together, 3).summary()["notes"][0]
    certain = (np.eye(4)[scenes.blobs((48, 60), 4)] * 255).astype("u1")
    assert refine(io.read(save(np.moveaxis(certain, -1, 0)))).summary()["masked_pixels"] == 0
    path = save(rgb_and(255 * (SCENE > 0)))
    np.testing.assert_array_equal(io.read(path).mask, SCENE > 0)
    named = io.read(path, bands=[4])
    assert named.mask is None and np.unique(named.data).tolist() == [0, 255]


def test_dicom_values(dicom):
    stored = (SCENE.astype("u2") + 1) * 100
    dicom("dose.dcm", stored, DoseGridScaling=0.01, SOPClassUID=pydicom.uid.RTDoseStorage)
    assert class_means(segment(io.read("dose.dcm"), 3)) == pytest.approx([1, 2, 3])
    dicom("film.dcm", stored, PhotometricInterpretation="MONOCHROME1", RescaleSlope=2, RescaleIntercept=-5)
    assert class_means(segment(io.read("film.dcm"), 3)) == [195, 395, 595]
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [301, 0, 16])
    table.add_new("LUTData", "US", [value**2 // 10 for value in range(301)])
    dicom("table.dcm", stored, ModalityLUTSequence=[table])
    assert class_means(segment(io.read("table.dcm"), 3)) == [1000, 4000, 9000]


def test_a_range_of_dicom_padding(dicom):
    file = dicom("in.dcm", SCENE.astype("i2") * 50 - 2000)
    file.add_new("PixelPaddingValue", "SS", -2000)
    file.add_new("PixelPaddingRangeLimit", "SS", -1940)
    file.save_as("in.dcm")
    np.testing.assert_array_equal(io.read("in.dcm").mask, SCENE == 2)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless"])
def test_dicom_in_lossless_jpeg(dicom, syntax):
    values = (GREY * 500 + 1000).astype("u2")
    dicom("plain.dcm", values)
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName("plain.dcm")
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName("in.dcm")
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write() and pydicom.dcmread("in.dcm").file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(io.read("in.dcm").data, values)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}])
@pytest.mark.parametrize(
    ("tag", "value"), [(-3.4e38, np.finfo("f4").min), (-999.9, -999.90006), (1e20, 1e20)]
)
def test_a_rounded_tag_masks_what_gdal_masks(geotiff, place, tag, value):
    path = geotiff(np.where(SCENE == 2, value, GREY).astype("f4"), nodata=tag, **place)
    with rasterio.open(path) as file:
        assert (file.read_masks(1) == 0).any()
        np.testing.assert_array_equal(segment(io.read(path), 2).labels > 0, file.read_masks(1) > 0)


def test_sparse_tiles_hold_nodata():
    tiles = iter([np.full((16, 16), 4, "u1"), None, None, np.full((16, 16), 6, "u1")])
    tag = (42113, "s", 0, "255", True)
    tifffile.imwrite("in.tif", tiles, shape=(32, 32), dtype="u1", tile=(16, 16), extratags=[tag])
    summary = clean(io.read("in.tif")).summary()
    assert ([each["label"] for each in summary["classes"]], summary["masked_pixels"]) == ([4, 6], 512)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("name", ["in.png", "in.tif", "in.jpg"])
def test_sidecars_mask_a_picture(name, tmp_path):
    blocks = np.kron(np.eye(4, dtype="u1"), np.full((8, 8), 200, "u1"))
    Image.fromarray(blocks).save(name, quality=100)
    notes = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>200</NoDataValue></PAMRasterBand></PAMDataset>'
    (tmp_path / f"{name}.aux.xml").write_text(notes)
    with rasterio.open(name) as file:
        assert io.read(name).nodata == file.nodata == 200
    (tmp_path / f"{name}.aux.xml").unlink()
    with rasterio.open(f"{name}.msk", "w", "GTiff", 32, 32, 1, dtype="uint8") as file:
        file.write(blocks, 1)
        file.update_tags(INTERNAL_MASK_FLAGS_1=2)
    np.testing.assert_array_equal(io.read(name).mask, blocks > 0)


@pytest.mark.parametrize("packed", [False, True])
def test_the_zeros_around_a_brain_are_masked(packed):
    tissue = scenes.blobs((30, 34, 28), 3, 4) + 1
    inside = np.linalg.norm(np.indices(tissue.shape).T - [15, 17, 14], axis=-1).T < 13
    brain = (scenes.add_noise(tissue, 0.15) * 100 + 200) * inside
    nibabel.Nifti1Image(brain, np.eye(4), dtype="i2" if packed else "f4").to_filename("t1.nii.gz")
    scan = io.read("t1.nii.gz")
    result = segment(scan, 3)
    assert (result.labels != tissue * inside).mean() < 0.01 and "zeros" in result.summary()["notes"][-1]
    np.testing.assert_array_equal(result.model.apply(scan).labels > 0, inside)
    whole = segment(scan, 4, method="mixture", nodata=np.nan)
    assert whole.labels.all() and (packed or whole.model.apply(scan).labels.all())
    assert segment(scan, 4, method="mixture", mask=np.ones(tissue.shape, bool)).labels.all()


def test_zeros_are_data_in_a_scan_with_no_background():
    nibabel.Nifti1Image(np.pad(SCENE.astype("i2"), 1, constant_values=2), np.eye(4)).to_filename("ct.nii")
    assert segment(io.read("ct.nii"), 3).labels.all()


def test_a_sidecar_scales_each_band_by_itself():
    tifffile.imwrite("a.tif", np.dstack([SCENE] * 3), photometric="rgb")
    bands = {1: "<Scale>2</Scale>", 3: "<Scale>0.5</Scale><Offset>7</Offset>"}
    entries = "".join(f'<PAMRasterBand band="{at}">{text}</PAMRasterBand>' for at, text in bands.items())
    Path("a.tif.aux.xml").write_text(f"<PAMDataset>{entries}</PAMDataset>")
    raster = io.read("a.tif")
    assert (raster.scale, raster.offset) == ((2, 1, 0.5), (0, 0, 7))


def test_an_impossible_nodata_tag_is_not_turned_round_with_white_and_black():
    tags = [(42113, "s", 0, "-9999")]
    tifffile.imwrite("a.tif", SCENE.astype("u2") + 55535, photometric="miniswhite", extratags=tags)
    assert io.read("a.tif").nodata is None
