import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

from bayesmorph import io
from bayesmorph.io import stored

VALUES = np.random.default_rng(0).integers(0, 60000, (5, 70, 90)).astype(np.uint16)
KEYS = [np.s_[:], np.s_[::2, 3::17, ::40], np.s_[1, 60:, ::-7], np.s_[..., 5:5], np.s_[1:4, 15:33, 31:200]]
GREY = {"photometric": "minisblack"}
MAKERS = {
    "raw.tif": lambda path: tifffile.imwrite(path, VALUES, byteorder=">", **GREY),
    "tiles.tif": lambda path: tifffile.imwrite(path, VALUES, tile=(16, 32), compression="zlib", **GREY),
    "strips.tif": lambda path: tifffile.imwrite(path, VALUES, rowsperstrip=8, compression="lzw", **GREY),
    "c.npy": lambda path: np.save(path, VALUES),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(VALUES)),
    "a.nc": lambda path: xr.DataArray(VALUES, name="v").to_netcdf(path),
    "a.zarr": lambda path: zarr.create_array(path, data=VALUES, chunks=(2, 32, 32)),
    "slices": lambda path: [path.mkdir(), *(np.save(path / f"{z}.npy", v) for z, v in enumerate(VALUES))],
}


@pytest.mark.parametrize("name", [*MAKERS, "in.tif"])
def test_windows_equal_numpy(name, tmp_path, geotiff, monkeypatch):
    monkeypatch.setattr(stored, "PIECE_BYTES", 6000)
    MAKERS.get(name, lambda _: geotiff(VALUES, tiled=True, blockxsize=16, blockysize=16))(tmp_path / name)
    data = pickle.loads(pickle.dumps(io.read(tmp_path / name, lazy=True))).data
    with ThreadPoolExecutor(2) as pool:
        for key, values in zip(KEYS, pool.map(data.__getitem__, KEYS), strict=True):
            np.testing.assert_array_equal(values, VALUES[key], strict=True)


def test_a_strided_read_decodes_each_block_once(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "PIECE_BYTES", 1000)
    decoded = np.zeros((7, 9), int)

    class Counting(stored.Stored):
        def read(self, box):
            decoded[tuple(slice(part.start // 10, (part.stop + 9) // 10) for part in box)] += 1
            assert VALUES[0][box].nbytes <= 1000
            return VALUES[0][box]

    Counting(tmp_path, (70, 90), np.uint16, (10, 10))[::25, ::3]
    assert decoded.sum(axis=1).tolist() == [9, 0, 9, 0, 0, 9, 0]


def test_auto_follows_the_budget(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    assert isinstance(io.read(tmp_path / "a.npy", lazy="auto").data, np.ndarray)
    assert not isinstance(io.read(tmp_path / "a.npy", lazy="auto", memory=10_000).data, np.ndarray)


@pytest.mark.parametrize("name", ["geo.tif", "plain.tif", "a.nc", "a.zarr", "a.npy", "a.png"])
def test_writers_pull_each_pixel_once_in_windows(name, tmp_path, geotiff, monkeypatch):
    monkeypatch.setattr("bayesmorph.io.formats.tiff_writer._LARGEST_UNTILED_PLANE", 1000)
    labels = (np.arange(700 * 1100) % 251).astype(np.uint8).reshape(700, 1100)
    pulled, reports = [], []

    class OnDemand:
        shape, dtype = labels.shape, labels.dtype

        def __getitem__(self, box):
            pulled.append(labels[box].size)
            return labels[box]

    like = io.read(geotiff(labels), lazy=True) if name == "geo.tif" else None
    options = {"kind": "classes", "memory": 2**22, "progress": lambda *report: reports.append(report)}
    io.write(tmp_path / name, OnDemand(), like=like, **options)
    assert sum(pulled) == labels.size > max(pulled)
    assert reports[-1] == (len(pulled), len(pulled))
    np.testing.assert_array_equal(io.read(tmp_path / name).data, labels)
