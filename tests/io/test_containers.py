"""Finding the image in a file, an archive or a folder, and saying why when there is none."""

import io as streams
import os
import struct
import sys
import zipfile
from pathlib import Path

import av
import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
import xarray as xr
from PIL import Image

from bayesmorph import clean, io
from bayesmorph.io.formats import video

pytestmark = pytest.mark.usefixtures("in_scratch")
PRODUCT = """<n1:Level-1C_User_Product xmlns:n1="https://psd-14.sentinel2.eo.esa.int/PSD/User_Product_Level-1C.xsd">
<n1:General_Info><Product_Info><Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT></Query_Options>
<Product_Organisation><Granule_List><Granule granuleIdentifier="g" imageFormat="JPEG2000">{}</Granule>
</Granule_List></Product_Organisation></Product_Info></n1:General_Info></n1:Level-1C_User_Product>"""
TILE = """<n1:Level-1C_Tile_ID xmlns:n1="https://psd-14.sentinel2.eo.esa.int/PSD/S2_PDI_Level-1C_Tile_Metadata.xsd">
<n1:Geometric_Info><Tile_Geocoding><HORIZONTAL_CS_CODE>EPSG:32633</HORIZONTAL_CS_CODE>{}</Tile_Geocoding>
</n1:Geometric_Info></n1:Level-1C_Tile_ID>"""
RESOLUTION = """<Size resolution="{0}"><NROWS>{1}</NROWS><NCOLS>{1}</NCOLS></Size>
<Geoposition resolution="{0}"><ULX>500000</ULX><ULY>4000000</ULY>
<XDIM>{0}</XDIM><YDIM>-{0}</YDIM></Geoposition>"""


def test_the_resolutions_of_a_sentinel_2_product(geotiff):
    images = Path("S2B.SAFE/GRANULE/L1C/IMG_DATA")
    images.mkdir(parents=True)
    bands = {10: ["02", "03", "04", "08"], 20: ["05", "06", "07", "8A", "11", "12"], 60: ["01", "09", "10"]}
    for metres, names in bands.items():
        for name in names:
            geotiff(np.full((600 // metres,) * 2, int(name, 16), "u2"), f"{images}/T_B{name}.jp2")
    files = (f"<IMAGE_FILE>GRANULE/L1C/IMG_DATA/{path.stem}</IMAGE_FILE>" for path in images.iterdir())
    Path("S2B.SAFE/MTD_MSIL1C.xml").write_text(PRODUCT.format("".join(files)))
    (images.parent / "MTD_TL.xml").write_text(
        TILE.format("".join(RESOLUTION.format(m, 600 // m) for m in bands))
    )
    with pytest.raises(ValueError, match="10m:EPSG_32633, 20m:EPSG_32633, 60m:EPSG_32633"):
        io.read("S2B.SAFE/MTD_MSIL1C.xml")
    for name, metres in ("10m", 10), ("60m:EPSG_32633", 60):
        assert io.read("S2B.SAFE", variable=name).spacing == (metres, metres)
    assert io.read("S2B.SAFE", variable="20m", bands=["B11", "B5"]).data[:, 0, 0].tolist() == [0x11, 5]


def test_the_pages_of_a_geotiff(geotiff, codes):
    geotiff(codes)
    path = geotiff(codes + 1, APPEND_SUBDATASET="YES")
    assert io.read(path).channel_axis is ...
    stack = io.read(path, channel_axis="page")
    np.testing.assert_array_equal(stack.data, [codes, codes + 1])
    assert stack.spacing == (30, 30)
    geotiff(codes[:9], APPEND_SUBDATASET="YES")
    with pytest.raises(ValueError, match=r"1, 2, 3.*--variable"):
        io.read(path)
    np.testing.assert_array_equal(io.read(path, variable="3").data, codes[:9])


@pytest.mark.parametrize("suffix", [".bmp", ".pgm", ".gif", ".jp2"])
def test_a_folder_of_slices_in_any_format_stays_a_stack(suffix, codes):
    Path("slices").mkdir()
    volume = np.stack([codes, codes[::-1], codes[:, ::-1]])
    for at, plane in enumerate(volume):
        Image.fromarray(plane).save(f"slices/{at}{suffix}", optimize=False)
    io.write("out.tif", clean(io.read("slices"), strength=0))
    with tifffile.TiffFile("out.tif") as out:
        assert out.series[0].axes == "ZYX"
        np.testing.assert_array_equal(out.asarray(), volume)


def test_a_folder_says_nothing_of_its_third_axis_unless_it_holds_pictures(codes):
    for folder in "days", "slices":
        Path(folder).mkdir()
    for at in range(2):
        xr.DataArray(codes, {"lat": np.arange(40.0), "lon": np.arange(50.0)}).to_netcdf(f"days/{at}.nc")
        tifffile.imwrite(f"slices/{at}.tif", codes, imagej=True, resolution=(9, 9), metadata={"unit": "mm"})
    assert io.read("days").channel_axis is ...
    assert io.read("days", channel_axis="file").spacing == (1, 1)
    assert io.read("slices").spacing is None


@pytest.mark.parametrize("form", ["/vsizip/maps.zip/a/in.tif", "/vsizip/{}/maps.zip/a/in.tif"])
def test_a_path_into_a_zip(form, geotiff, codes, tmp_path):
    with zipfile.ZipFile("maps.zip", "w") as archive:
        archive.write(geotiff(codes), "a/in.tif")
    raster = io.read(form.format(tmp_path), lazy=True)
    np.testing.assert_array_equal(raster.data, codes)
    with pytest.raises(ValueError, match="the input"):
        io.check_output("maps.zip", True, like=raster, image=False)
    with pytest.raises(ValueError, match="missing"):
        io.read(form.format(tmp_path).replace("/a/", "/b/"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_name_in_latin_1(geotiff, codes):
    name = os.fsdecode("forêt.tif".encode("latin-1"))
    geotiff(codes).rename(name)
    result = clean(io.read(name, lazy=True), strength=0, threads=2)
    io.write("out.tif", result)
    with rasterio.open("out.tif") as out:
        assert out.crs == "EPSG:32633" and (out.read(1) == codes).all()
    with pytest.raises(ValueError, match="UTF-8"):
        io.write(f"new {name}", result)


@pytest.mark.parametrize(("kind", "name"), [("PNG", "a.tif"), ("TIFF", "a.jpg"), ("BMP", "a.png")])
def test_a_picture_under_the_wrong_suffix(kind, name, codes):
    Image.fromarray(codes).save(name, kind)
    np.testing.assert_array_equal(io.read(name).data, codes)


def save_report(path):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.RTStructureSetStorage, "1.2"
    file.save_as(path, implicit_vr=True, enforce_file_format=True)


def save_surface(path):
    axes = (
        nibabel.cifti2.ScalarAxis(["a"]),
        nibabel.cifti2.BrainModelAxis.from_mask(np.ones(4), "cortex_left"),
    )
    nibabel.Cifti2Image(np.ones((1, 4)), axes).to_filename(path)


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("a.tif", lambda path: path.write_text("<html>Please log in</html>"), "not an image"),
        (
            "a.geojson",
            lambda path: path.write_text('{"type": "Point", "coordinates": [0, 0]}'),
            "not an image",
        ),
        ("a.npz", lambda path: np.savez(path, np.ones((3, 3))), "not an image"),
        ("a.npy", lambda path: np.save(path, np.ones((3, 3), complex)), "real numbers"),
        (
            "a.nii",
            lambda path: nibabel.Nifti1Image(np.ones((3, 3), "c8"), None).to_filename(path),
            "real numbers",
        ),
        ("a.dcm", save_report, "RT Structure Set"),
        ("a.dscalar.nii", save_surface, "surfaces"),
        ("a.png", Path.touch, "empty"),
    ],
)
def test_a_sound_file_of_the_wrong_kind_is_not_called_damaged(name, save, cause):
    save(Path(name))
    with pytest.raises(ValueError, match=cause) as error:
        io.read(name)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize(("side", "progressive"), [(130, False), (900, False), (9000, False), (9000, True)])
def test_a_jpeg_with_less_data_than_it_claims(side, progressive):
    noise = np.random.default_rng(0).integers(0, 255, (96, 96, 3), "u1")
    Image.fromarray(noise).save(saved := streams.BytesIO(), "JPEG", progressive=progressive)
    size, claimed = struct.pack(">BHH", 8, 96, 96), struct.pack(">BHH", 8, side, side)
    Path("in.jpg").write_bytes(saved.getvalue().replace(size, claimed, 1))
    with pytest.raises(ValueError, match="truncated"):
        io.read("in.jpg")
    Path("in.jpg").write_bytes(saved.getvalue())
    np.testing.assert_array_equal(io.read("in.jpg").data, Image.open("in.jpg"))


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), np.transpose),
        ((0, -1, 1, 0), np.rot90),
    ],
)
def test_a_video_is_read_as_its_matrix_displays_it(matrix, shown, codes):
    def packed(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    with av.open("in.mov", "w") as file:
        stream = file.add_stream("png", 25, width=50, height=40, pix_fmt="gray")
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(codes, "gray")), *stream.encode()])
    # The track's header comes after the movie's.
    before, _, after = Path("in.mov").read_bytes().rpartition(packed(1, 0, 0, 1))
    Path("in.mov").write_bytes(before + packed(*matrix) + after)
    with video.read(Path("in.mov")) as clip:
        np.testing.assert_array_equal(next(clip.frames)[0], shown(codes))
