import asyncio
import signal
import struct
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from PIL import Image

from bayesmorph import io

NOISE = np.random.default_rng(0).integers(0, 255, (6, 64, 64)).astype(np.uint8)
NAMES = ["a.tif", "a.png", "a.nii.gz", "a.nii", "a.nc", "a.zarr", "a.npy", "a.img"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", NAMES)
def test_overwriting(name, codes, tmp_path):
    path = tmp_path / name
    io.write(path, codes)
    with pytest.raises(ValueError, match="--overwrite"):
        io.write(path, codes)
    with pytest.raises(ValueError, match="the input"):
        io.write(path, codes, like=io.read(path), overwrite=True)
    io.write(path, codes + 1, overwrite=True)
    np.testing.assert_array_equal(io.read(path).data, codes + 1)


@pytest.mark.parametrize("name", NAMES)
def test_interruption_leaves_the_old_output(name, codes, tmp_path):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    io.write(tmp_path / name, codes)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        io.write(tmp_path / name, codes + 1, overwrite=True, progress=interrupt)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_nothing(tmp_path):
    pytest.importorskip("resource")
    script = f"""import resource, numpy as np, bayesmorph.io as io
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
values = np.random.default_rng(0).integers(0, 255, (300, 300)).astype("u1")
for name in {[*NAMES, "geo.tif"]}:
    try:
        io.write(name, values, creation_options={{"COMPRESS": "LZW"}} if name == "geo.tif" else None)
    except Exception:
        continue
    raise SystemExit(name)"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert not contents(tmp_path)


def test_an_inputs_header_is_safe(codes, tmp_path):
    io.write(tmp_path / "a.img", codes)
    with pytest.raises(ValueError, match="the input"):
        io.write(tmp_path / "a.dat", codes, like=io.read(tmp_path / "a.hdr"), overwrite=True)


def test_lossy_outputs_are_refused(codes, tmp_path):
    with pytest.raises(ValueError, match="lossy"):
        io.check_output(tmp_path / "a.JPG")
    with pytest.raises(ValueError, match="lossy"):
        io.write(tmp_path / "a.tif", codes, creation_options={"compress": "jpeg"})
    with pytest.raises(ValueError, match="65535"):
        io.write(tmp_path / "a.png", -codes.astype(int))
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    "name", [*NAMES[:5], *NAMES[6:], "stack.tif", "raw.tif", "in.tif", "a.jpg", "old.nc"]
)
def test_truncated(name, tmp_path, geotiff):
    makers = {
        "stack.tif": lambda path: tifffile.imwrite(path, NOISE, compression="zlib", metadata=None),
        "raw.tif": lambda path: tifffile.imwrite(path, NOISE, imagej=True),
        "in.tif": lambda path: geotiff(NOISE),
        "a.jpg": Image.fromarray(NOISE[0]).save,
        "old.nc": lambda path: xr.DataArray(NOISE * 1.0).to_netcdf(path, format="NETCDF3_CLASSIC"),
    }
    path = tmp_path / name
    makers.get(name, lambda path: io.write(path, NOISE[0]))(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match="truncated") as error:
        io.read(path)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_trillion_pixels(codes, tmp_path, lazy):
    io.write(tmp_path / "a.png", codes)
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 10**6, 10**6)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    io.write(tmp_path / "a.tif", codes)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(10**6)
    for name in ("a.png", "a.tif"):
        with pytest.raises(ValueError, match=r"claims|damaged"):
            io.read(tmp_path / name, lazy=lazy)


def test_a_missing_extra_is_named(geotiff, codes, monkeypatch):
    path = geotiff(codes)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ImportError, match=r"bayesmorph\[geo\]"):
        io.read(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["a.zarr", "a.ome.zarr"])
@pytest.mark.parametrize("held", [np.asarray, dask.array.from_array])
def test_ctrl_c_while_zarr_writes_leaves_nothing(tmp_path, monkeypatch, name, held):
    store, is_sent, is_written = zarr.storage.LocalStore.set, threading.Event(), threading.Event()

    async def store_late(self, key, value):
        is_first_chunk = "c/" in key and not is_sent.is_set()
        if is_first_chunk:
            is_sent.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(0.2)
        await store(self, key, value)
        if is_first_chunk:
            is_written.set()

    monkeypatch.setattr(zarr.storage.LocalStore, "set", store_late)
    # A process that was started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        io.write(tmp_path / name, held(NOISE[0]))
    signal.signal(signal.SIGINT, handler)
    assert is_written.wait(30) and not contents(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_outputs_are_staged_with_the_usual_rights(tmp_path):
    (tmp_path / "usual").mkdir()
    with io.atomic(tmp_path / "a.txt") as staged:
        staged.touch()
        assert staged.parent.stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_failed_move_puts_the_old_files_back(tmp_path, monkeypatch):
    old = {"a.png": "old", "a.png.aux.xml": "old names", "a.png.ovr": "old overviews"}
    for name, text in old.items():
        (tmp_path / name).write_text(text)
    move = Path.replace

    def move_all_but_the_image(source, destination):
        if source.name == "a.png":
            raise KeyboardInterrupt
        return move(source, destination)

    monkeypatch.setattr(Path, "replace", move_all_but_the_image)
    with pytest.raises(KeyboardInterrupt):
        io.write(tmp_path / "a.png", np.ones((4, 4), "u1"), class_names={1: "water"}, overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == old


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_not_replaced_under_another_name(tmp_path, link):
    (tmp_path / "a.png").touch()
    link(tmp_path / "b.png", tmp_path / "a.png")
    for target, source in ("a.png", "b.png"), ("b.png", "a.png"):
        with pytest.raises(ValueError, match="would change the input"):
            io.check_output(tmp_path / target, True, [tmp_path / source])
