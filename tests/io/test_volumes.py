import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image

from bayesmorph import io

VOLUME = np.arange(3 * 6 * 4, dtype=np.uint8).reshape(3, 6, 4)


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.nii.gz", "out.nc", "out.zarr"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_spacing_carries_over(tmp_path, name, dtype):
    metadata = {"axes": "ZYX", "spacing": 3.0, "unit": "micron"}
    tifffile.imwrite(tmp_path / "in.tif", VOLUME, imagej=True, resolution=(2, 4), metadata=metadata)
    io.write(tmp_path / name, VOLUME.astype(dtype), like=io.read(tmp_path / "in.tif"), kind="classes")
    out = io.read(tmp_path / name)
    assert (out.spacing, out.unit, out.channel_axis) == ((3, 0.25, 0.5), "µm", None)
    np.testing.assert_array_equal(out.data, VOLUME)


def test_hyperstack_names_the_option(tmp_path):
    values = np.stack([np.stack([VOLUME, VOLUME + 1], 1)] * 2)
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["dapi", "gfp"]}}
    tifffile.imwrite(tmp_path / "in.ome.tif", values, photometric="minisblack", metadata=metadata)
    with pytest.raises(ValueError, match="--select AXIS=INDEX"):
        io.read(tmp_path / "in.ome.tif")
    np.testing.assert_array_equal(
        io.read(tmp_path / "in.ome.tif", select={"t": 1}, bands="gfp").data, VOLUME + 1
    )


def test_plain_pages_have_no_role(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", VOLUME, photometric="minisblack")
    assert io.read(tmp_path / "in.tif").channel_axis is ...
    assert io.read(tmp_path / "in.tif", channel_axis=None).channel_axis is None
    assert io.read(tmp_path / "in.tif", channel_axis=-1).channel_axis == 2


@pytest.mark.parametrize("name", ["p.tif", "p.nii", "p.npy"])
def test_probabilities_of_a_volume(tmp_path, name):
    values = np.stack([VOLUME / 128, 1 - VOLUME / 128], -1)
    io.write(tmp_path / name, values, memory=2000)
    out = io.read(tmp_path / name, channel_axis=-1 if name == "p.npy" else ...)
    np.testing.assert_array_equal(np.moveaxis(out.data, out.channel_axis, -1), values)


def test_slices_in_natural_order(tmp_path):
    for plane, number in zip(VOLUME, (1, 2, 10), strict=True):
        Image.fromarray(plane).save(tmp_path / f"s{number}.png")
    np.testing.assert_array_equal(io.read(tmp_path).data, VOLUME)
    Image.new("L", (2, 2)).save(tmp_path / "thumbnail.png")
    with pytest.raises(ValueError, match="slices differ"):
        io.read(tmp_path)


def test_ome_zarr(tmp_path):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1]}]}
    attributes = {"ome": {"multiscales": [{"axes": axes, "datasets": [level]}]}}
    zarr.create_group(tmp_path / "in.zarr", attributes=attributes).create_array("0", data=VOLUME)
    assert io.read(tmp_path / "in.zarr").spacing == (2, 1, 1)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_with_slope(tmp_path, kind):
    affine = np.array([[0, 2, 0, 5], [-1, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1.0]])
    image = kind(np.stack([VOLUME, VOLUME], -1).astype("i2"), affine)
    image.header.set_slope_inter(0.5, 10)
    image.to_filename(tmp_path / "in.nii.gz")
    raster = io.read(tmp_path / "in.nii.gz", channel_axis="t")
    assert (raster.scale, raster.data.dtype, raster.spacing) == ((0.5, 0.5), np.int16, (1, 2, 3))
    io.write(tmp_path / "out.nii", VOLUME, like=raster)
    out = nibabel.load(tmp_path / "out.nii")
    assert (type(out), np.asarray(out.dataobj).dtype) == (kind, np.uint8)
    np.testing.assert_allclose(out.affine, affine)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_series_to_nifti(tmp_path, photometric):
    (tmp_path / "series").mkdir()
    for depth, plane in enumerate(VOLUME):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        file.set_pixel_data(plane, photometric, 8)
        file.ImagePositionPatient, file.PixelSpacing = [10, 20, 30 + 2 * depth], [0.5, 0.25]
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        file.save_as(tmp_path / "series" / f"IM{9 - depth}", enforce_file_format=True)
    raster = io.read(tmp_path / "series")
    np.testing.assert_array_equal(raster.data, VOLUME)
    assert raster.spacing == (2, 0.5, 0.25)
    io.write(tmp_path / "out.nii", VOLUME, like=raster, kind="classes")
    out = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_allclose(out.affine @ [2, 4, 3, 1], [-10.75, -22, 34, 1])
    nibabel.as_closest_canonical(out).to_filename(tmp_path / "turned.nii")
    np.testing.assert_array_equal(io.read_aligned(tmp_path / "turned.nii", raster), VOLUME)


def test_a_stack_written_page_by_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        for plane in VOLUME:
            file.write(plane)
    np.testing.assert_array_equal(io.read(tmp_path / "in.tif", channel_axis=None).data, VOLUME)


def test_a_volume_one_pixel_wide(tmp_path):
    io.write(tmp_path / "out.tif", VOLUME[..., :1])
    np.testing.assert_array_equal(io.read(tmp_path / "out.tif").data.ravel(), VOLUME[..., 0].ravel())


def test_a_dicom_palette_is_kept(tmp_path):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.UltrasoundImageStorage
    file.set_pixel_data(VOLUME[0], "PALETTE COLOR", 8)
    for colour, step in ("Red", 1), ("Green", 2), ("Blue", 0):
        setattr(file, f"{colour}PaletteColorLookupTableDescriptor", [256, 0, 16])
        setattr(
            file,
            f"{colour}PaletteColorLookupTableData",
            (np.arange(256) * step * 256).astype("<u2").tobytes(),
        )
    file.save_as(tmp_path / "in.dcm", enforce_file_format=True)
    raster = io.read(tmp_path / "in.dcm")
    np.testing.assert_array_equal(raster.data, VOLUME[0])
    assert raster.palette[7] == (7, 14, 0, 255)


def test_an_ome_stack_in_several_files(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    sizes = 'SizeX="4" SizeY="6" SizeZ="3" SizeC="1" SizeT="1"'
    for z, plane in enumerate(VOLUME):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", plane, description=xml, metadata=None, ome=False)
    raster = io.read(tmp_path / "z1.ome.tif")
    np.testing.assert_array_equal(raster.data, VOLUME)
    with pytest.raises(ValueError, match="would change the input"):
        io.write(tmp_path / "z2.ome.tif", VOLUME, like=raster, overwrite=True)
    (tmp_path / "z0.ome.tif").unlink()
    with pytest.raises(ValueError, match="pages are missing"):
        io.read(tmp_path / "z1.ome.tif")


@pytest.mark.parametrize("suffix", [".HDR", ".IMG"])
@pytest.mark.parametrize("kind", ["Analyze", "ENVI"])
def test_a_header_and_its_data_may_have_capital_names(tmp_path, kind, suffix):
    if kind == "Analyze":
        nibabel.save(nibabel.AnalyzeImage(VOLUME, np.eye(4)), tmp_path / "scan.img")
    else:
        io.write(tmp_path / "scan.img", VOLUME[0])
    expected = io.read(tmp_path / "scan.img").data
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    np.testing.assert_array_equal(io.read(tmp_path / f"SCAN{suffix}").data, expected)
