"""Read GeoTIFF, ENVI and whatever else GDAL reads, through rasterio."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.grid.guards import FileError, byte_size, require
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import AllAlong, Box, Windowed, all_of
from bayesmorph.inputs.origin import DEGREE, Georeference, Origin, spans_globe, standard_unit
from bayesmorph.io.axes import split_alpha
from bayesmorph.io.stored import Handles, Stored

# By default GDAL caches blocks up to a twentieth of the machine's memory.
_CACHE_BYTES = 64 * 2**20
_WARNING_FILTERS = threading.Lock()


@contextmanager
def environment() -> Iterator[Any]:
    rasterio = require("rasterio", "geo")
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_TIFF_INTERNAL_MASK=True):
        yield rasterio


def open_dataset(name: Path | str, mode: str = "r", **profile: Any) -> Any:
    with environment() as rasterio, _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(name, mode, **profile)


def has_georeference_beside(path: Path) -> bool:
    suffix = path.suffix
    worlds = (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld")
    if any(path.with_suffix(case(each)).exists() for each in worlds for case in (str.lower, str.upper)):
        return True
    notes = Path(f"{path}.aux.xml")
    return notes.exists() and any(tag in notes.read_bytes() for tag in (b"<GeoTransform", b"<GCPList"))


class _Subdataset:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, path: Path) -> Any:
        return open_dataset(self.name)


class _Bands(Stored):
    def __init__(self, handles: Handles, dataset: Any) -> None:
        together = dataset.count if dataset.profile.get("interleave") == "pixel" else 1
        shape, chunks = (dataset.count, *dataset.shape), (together, *dataset.block_shapes[0])
        super().__init__(handles.path, shape, dataset.dtypes[0], chunks)
        self.handles = handles

    def read(self, box: Box) -> NDArray[Any]:
        with environment(), self.handles.borrow() as dataset:
            return np.asarray(dataset.read(**_request(box)))


class _Masks(Stored):
    def __init__(self, handles: Handles, dataset: Any, count: int) -> None:
        super().__init__(handles.path, (count, *dataset.shape), bool, (count, *dataset.block_shapes[0]))
        self.handles = handles

    def read(self, box: Box) -> NDArray[Any]:
        with environment(), self.handles.borrow() as dataset:
            return np.asarray(dataset.read_masks(**_request(box)) > 0)


def _request(box: Box) -> dict[str, Any]:
    bands, *window = ((part.start, part.stop) for part in box)
    return {"indexes": [band + 1 for band in range(*bands)], "window": tuple(window)}


def read(path: Path, variable: str | None) -> Raster:
    handles = Handles(open_dataset, _data_file(path))
    with environment():
        with handles.borrow() as dataset:
            if variable is not None or not dataset.count:
                handles = Handles(_choose_subdataset(path, dataset, variable), path)
        with handles.borrow() as dataset:
            return _describe(handles, dataset)


def _data_file(path: Path) -> Path:
    """GDAL opens ENVI by its data, but people name the header."""
    if path.suffix.lower() != ".hdr":
        return path
    candidates = (path.with_suffix(s) for s in ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw"))
    return next((each for each in candidates if each.is_file()), path)


def _choose_subdataset(path: Path, dataset: Any, variable: str | None) -> _Subdataset:
    names = {name.rsplit(":", 1)[-1].strip("/"): name for name in dataset.subdatasets}
    if not names:
        raise FileError(f"{path} has no subdatasets for variable= / --variable to choose from.")
    if variable not in names:
        raise FileError(f"{path} holds {', '.join(names)}. Pick one with variable= / --variable.")
    return _Subdataset(names[variable])


def _describe(handles: Handles, dataset: Any) -> Raster:
    data = _Bands(handles, dataset)
    _check_complete(dataset, data)
    roles = [role.name for role in dataset.colorinterp]
    has_alpha = "alpha" in roles[1:]
    nodata, mask = _missing(handles, dataset)
    packed = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
    raster = Raster(
        data,
        ("band", "y", "x"),
        channel_axis=0,
        nodata=nodata,
        band_names=dataset.descriptions,
        scale=dataset.scales if packed else None,
        offset=dataset.offsets if packed else None,
        palette=dataset.colormap(1) if roles[0] == "palette" and dataset.count == 1 + has_alpha else None,
        is_colour=[role for role in roles if role != "alpha"] == ["red", "green", "blue"],
        origin=_origin(dataset),
    )
    if has_alpha:
        raster = split_alpha(raster, roles.index("alpha", 1))
    if mask is not None and has_alpha:
        mask = AllAlong(mask, 0)
    names = raster.band_names if all(raster.band_names or [None]) else None
    return replace(raster, mask=all_of([raster.mask, mask]), band_names=names)


def _check_complete(dataset: Any, data: Windowed) -> None:
    """GDAL pads a short ENVI file with zeros."""
    if dataset.driver != "ENVI" or (header := dataset.tags(ns="ENVI")).get("file_compression") == "1":
        return
    needed = int(header.get("header_offset", 0)) + byte_size(data.shape, data.dtype)
    if Path(dataset.name).stat().st_size < needed:
        raise ValueError(f"its header needs {needed:,} bytes")


def _missing(handles: Handles, dataset: Any) -> tuple[float | None, Windowed | None]:
    """Return the nodata value, and a mask where that alone does not say what is missing."""
    flags = {frozenset(flag.name for flag in band) for band in dataset.mask_flag_enums}
    nodata = dataset.nodata
    if len(set(map(str, dataset.nodatavals))) > 1:
        return None, _Masks(handles, dataset, dataset.count)
    if nodata is not None and dataset.dtypes[0] == "float32":
        nodata = float(np.float32(nodata))
    stored = [band for band in flags if band != {"nodata"} and not band & {"all_valid", "alpha"}]
    if not stored:
        return nodata, None
    shared = all("per_dataset" in band for band in flags)
    return nodata, _Masks(handles, dataset, 1 if shared else dataset.count)


def _origin(dataset: Any) -> Origin:
    gcps, gcp_crs = dataset.gcps
    crs, matrix = dataset.crs or gcp_crs, dataset.transform
    origin = Origin(
        paths=tuple(Path(name) for name in dataset.files),
        spatial=("y", "x"),
        driver=dataset.driver,
        attributes={"units": dataset.units[0]} if len(set(dataset.units)) == 1 and dataset.units[0] else {},
    )
    if not (crs or gcps or dataset.rpcs or not matrix.is_identity):
        return origin
    unit = standard_unit(crs.units_factor[0]) if crs else None
    transform = None if matrix.is_identity else tuple(matrix)[:6]
    geo = Georeference("y", "x", crs.to_wkt() if crs else None, transform, unit, tuple(gcps), dataset.rpcs)
    if transform is None:
        return replace(origin, geo=geo)
    steps = {"y": (math.hypot(matrix.b, matrix.e), unit), "x": (math.hypot(matrix.a, matrix.d), unit)}
    wraps = unit == DEGREE and not matrix.d and spans_globe(matrix.a, dataset.width)
    return replace(origin, geo=geo, steps=steps, periodic=("x",) if wraps else ())
