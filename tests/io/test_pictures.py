import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from bayesmorph import io


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_palette_is_kept(codes, tmp_path, suffix):
    image = Image.fromarray(codes)
    image.putpalette([0, 0, 0, 10, 20, 30, 40, 50, 60, 70, 80, 90])
    image.save(tmp_path / f"in{suffix}")
    io.write(tmp_path / f"out{suffix}", codes, like=io.read(tmp_path / f"in{suffix}"), kind="cleaned")
    out = io.read(tmp_path / f"out{suffix}")
    np.testing.assert_array_equal(out.data, codes)
    assert (out.palette[2], out.nodata) == ((40, 50, 60, 255), None)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bit_colour_with_alpha(tmp_path, suffix):
    values = np.random.default_rng(0).integers(0, 65536, (9, 8, 4)).astype(np.uint16)
    values[:3, :, 3] = 0
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(values))
    io.write(tmp_path / f"out{suffix}", values[..., :3], like=io.read(tmp_path / "in.png"))
    out = io.read(tmp_path / f"out{suffix}")
    assert out.is_colour
    np.testing.assert_array_equal(out.data, values[..., :3])
    np.testing.assert_array_equal(out.mask, values[..., 3] > 0)


def test_transparent_colour_and_one_bit(codes, tmp_path):
    Image.fromarray(codes).save(tmp_path / "key.png", transparency=2)
    np.testing.assert_array_equal(io.read(tmp_path / "key.png").mask, codes != 2)
    Image.fromarray(codes > 1).save(tmp_path / "bit.png")
    np.testing.assert_array_equal(io.read(tmp_path / "bit.png").data > 0, codes > 1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(codes, tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(codes * 80).save(tmp_path / "in.jpg", exif=exif)
    with Image.open(tmp_path / "in.jpg") as image:
        np.testing.assert_array_equal(io.read(tmp_path / "in.jpg").data, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("name", ["in.jpg", "in.tif"])
def test_cmyk(tmp_path, name):
    Image.new("CMYK", (8, 8), (255, 0, 0, 55)).save(tmp_path / name)
    np.testing.assert_allclose(io.read(tmp_path / name).data[0, 0], [0, 200, 200], atol=2)


def test_white_is_zero_under_an_awkward_name(codes, tmp_path):
    tifffile.imwrite(tmp_path / "été 1 SCAN.TIF", codes, photometric="miniswhite")
    np.testing.assert_array_equal(io.read(tmp_path / "été 1 SCAN.TIF").data, 255 - codes)


def test_pictures_need_no_heavy_library(codes, tmp_path):
    io.write(tmp_path / "a.png", codes)
    io.write(tmp_path / "a.tif", codes)
    script = """import sys, bayesmorph.io as io
assert not {"PIL", "tifffile", "numba", "scipy"} & set(sys.modules)
io.read("a.png"), io.read("a.tif")
assert not {"rasterio", "xarray", "dask", "zarr"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_mask_saved_as_colour(codes, tmp_path):
    Image.fromarray(codes).convert("RGB").save(tmp_path / "mask.png")
    np.testing.assert_array_equal(
        io.read_aligned(tmp_path / "mask.png", io.read(tmp_path / "mask.png")), codes
    )
