"""Read GeoTIFF, ENVI and whatever else GDAL reads, through rasterio."""

import math
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, byte_size, is_utf8, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Joined, Windowed, with_axis, without_axis
from bayesmorph.inputs.axes import unnamed_axes, with_band_axis
from bayesmorph.inputs.origin import Georeference, Origin, spans_globe
from bayesmorph.inputs.units import DEGREE, standard_unit
from bayesmorph.io.formats import sidecar
from bayesmorph.io.formats.picture import with_tagged_alpha
from bayesmorph.io.stored import Handles, Stored

# By default GDAL caches blocks up to a twentieth of the machine's memory.
_CACHE_BYTES = 64 * 2**20
_EXACT_IN_FLOAT32 = 2**24
_WARNING_FILTERS = threading.Lock()


@contextmanager
def environment() -> Iterator[Any]:
    rasterio = require("rasterio", "geo")
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_TIFF_INTERNAL_MASK=True):
        yield rasterio


def open_dataset(name: Path | str, mode: str = "r", **profile: Any) -> Any:
    with environment() as rasterio, _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        if is_utf8(name):
            return rasterio.open(name, mode, **profile)
        # rasterio passes names on as UTF-8, so GDAL gets one that stands for the bytes.
        return rasterio.open(os.fsencode(name).decode("latin-1"), mode, opener=_open_by_bytes, **profile)


def _open_by_bytes(name: str, mode: str = "rb") -> Any:
    return Path(os.fsdecode(name.encode("latin-1"))).open(mode)


def in_archive(path: PurePath) -> tuple[Path, str] | None:
    """Return the archive that a path such as /vsizip/scenes.zip/a.tif points into, and GDAL's name for it.

    The name is text, since on Windows a Path would gain a drive and turn its slashes round.
    """
    pattern = r"/(vsizip|vsitar)/\{?(.+?\.(?:zip|tar|tgz|tar\.gz))\}?(/.*)?"
    found = re.fullmatch(pattern, path.as_posix(), re.IGNORECASE)
    if found is None:
        return None
    # A Path has lost the second slash that made the archive's own path absolute. Braces keep it.
    is_whole = Path(found[2]).exists() or PureWindowsPath(found[2]).drive
    archive = Path(found[2] if is_whole else f"/{found[2]}").absolute()
    return archive, f"/{found[1]}/{{{archive.as_posix()}}}{found[3] or ''}"


def has_georeference_beside(path: Path) -> bool:
    suffix = path.suffix
    stem = str(path).removesuffix(suffix)
    # The world file of a.png may be a.pgw, a.pngw or a.wld.
    worlds = (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld") if suffix else ()
    if any(os.access(stem + case(each), os.F_OK) for each in worlds for case in (str.lower, str.upper)):
        return True
    notes = sidecar.beside(path)
    return notes.exists() and any(tag in notes.read_bytes() for tag in (b"<GeoTransform", b"<GCPList"))


def has_sidecar(path: Path) -> bool:
    """Say whether a picture has a georeference or a mask beside it, which takes GDAL to read."""
    return has_georeference_beside(path) or Path(f"{path}.msk").exists()


def may_be_rounded(nodata: float | None, dtype: Any) -> bool:
    """Say whether a nodata tag may be only near the value that it means, as -3.4e38 is."""
    if nodata is None or np.dtype(dtype).kind != "f" or not math.isfinite(nodata):
        return False
    return abs(nodata) > _EXACT_IN_FLOAT32 or nodata % 1 != 0


class _Bands(Stored):
    def __init__(self, handles: Handles, dataset: Any) -> None:
        together = dataset.count if dataset.profile.get("interleave") == "pixel" else 1
        shape = (dataset.count, *dataset.shape)
        chunks = (together, *dataset.block_shapes[0])
        super().__init__(handles.path, shape, dataset.dtypes[0].replace("complex_int16", "complex64"), chunks)
        self.handles = handles
        # GDAL's mask knows which values a rounded tag stands for.
        by_tag = all(band == {"nodata"} for band in _mask_flags(dataset))
        self.has_rounded_nodata = (
            by_tag and len(set(dataset.nodatavals)) == 1 and may_be_rounded(dataset.nodata, self.dtype)
        )

    def read(self, box: Box) -> NDArray[Any]:
        with environment(), self.handles.borrow() as dataset:
            values = dataset.read(**_request(box))
            if self.has_rounded_nodata:
                values[dataset.read_masks(**_request(box)) == 0] = dataset.nodata
            return np.asarray(values)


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
    inside = in_archive(path)
    handles = Handles(open_dataset, path, inside[1]) if inside else Handles(open_dataset, _data_file(path))
    with environment(), handles.borrow() as dataset:
        names = _subdatasets(dataset)
        if variable is None and dataset.count and not (names and dataset.driver == "GTiff"):
            return _describe(handles, dataset)
        if not names:
            raise FileError(f"{path} has no subdatasets for variable= / --variable to choose from.")
        # A part of a name will do, such as a Sentinel-2 product's 10m.
        chosen = [variable] if variable in names else [name for name in names if variable in name.split(":")]
        if len(chosen) == 1:
            return _read_subdataset(path, names[str(chosen[0])])
        if variable is None and dataset.count:
            pages = [_read_subdataset(path, name) for name in names.values()]
            if stack := _stacked(pages):
                return stack
    raise FileError(f"{path} holds {', '.join(names)}. Pick one with variable= / --variable.")


def _data_file(path: Path) -> Path:
    """Return the data beside an ENVI header, which people name although GDAL cannot open it."""
    if path.suffix.lower() != ".hdr":
        return path
    suffixes = "", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw"
    candidates = (path.with_suffix(each) for suffix in suffixes for each in (suffix, suffix.upper()))
    return next((each for each in candidates if each.is_file()), path)


def _subdatasets(dataset: Any) -> dict[str, str]:
    """Return GDAL's name for each subdataset, under a short one without the driver and the file."""
    names = [name for key, name in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    file = re.compile(rf'"[^"]*"|([A-Z]:)?[^:]*{re.escape(Path(dataset.name).name)}[^:]*')  # quoted or not

    def shortened(name: str) -> str:
        _, *parts = file.sub("", name, count=1).split(":")
        return ":".join(part.strip('/"') for part in parts if part)

    return {shortened(name): name for name in names}


def _read_subdataset(path: Path, name: str) -> Raster:
    handles = Handles(open_dataset, path, name)
    with handles.borrow() as dataset:
        return _describe(handles, dataset)


def _stacked(pages: list[Raster]) -> Raster | None:
    """Return the pages of a GeoTIFF along one more axis; None if more than their values differ."""

    def layout(page: Raster) -> tuple[Any, ...]:
        geo = page.origin.geo
        if not (geo and geo.transform):
            geo = pages[0].origin.geo
        meaning = str(page.nodata), page.scale, page.offset
        return page.data.shape, page.data.dtype, meaning, geo and geo.transform

    if len(set(map(layout, pages))) > 1 or any(page.mask for page in pages):
        return None
    data = Joined([with_axis(page.data, 0) for page in pages], 0)
    return replace(pages[0], data=data, axes=("page", *pages[0].axes), channel_axis=1)


def _describe(handles: Handles, dataset: Any) -> Raster:
    data = _Bands(handles, dataset)
    _check_complete(dataset, data)
    roles = [role.name for role in dataset.colorinterp]
    has_alpha = len(roles) > 1 and roles[-1] == "alpha"
    colours = roles[:-1] if has_alpha else roles
    nodata, mask = _missing(handles, dataset)
    packed = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
    origin = replace(_origin(dataset), band_nodata=_band_nodata(dataset))
    # Sentinel-2's descriptions go on to give the wavelength, after a comma.
    names = tuple(
        tags.get("BANDNAME") or name for tags, name in zip(origin.tags[1:], dataset.descriptions, strict=True)
    )
    raster = Raster(
        data,
        ("band", "y", "x"),
        channel_axis=0,
        mask=mask,
        nodata=nodata,
        band_names=tuple(name or "alpha" for name in names) if all(names[: len(colours)]) else None,
        scale=dataset.scales if packed else None,
        offset=dataset.offsets if packed else None,
        palette=dataset.colormap(1) if colours == ["palette"] else None,
        is_colour=colours == ["red", "green", "blue"],
        origin=replace(origin, ends_in_alpha=has_alpha and dataset.driver != "GTiff"),
    )
    if dataset.driver == "HDF5Image" and dataset.count > 1 and origin.geo is None:
        # GDAL takes the first axis for the bands, whatever it holds.
        return replace(with_band_axis(raster, None), axes=unnamed_axes(3), origin=Origin(origin.paths))
    if has_alpha and dataset.driver == "GTiff":
        raster = with_tagged_alpha(raster)
    if data.dtype.kind not in "iu":
        return raster
    band = _first_band_as_xml(dataset)
    band.extend(sidecar.table_of_arcgis(handles.path))
    return sidecar.with_classes(raster, band)


def _first_band_as_xml(dataset: Any) -> ElementTree.Element:
    with require("rasterio", "geo").MemoryFile(ext=".vrt") as file:
        require("rasterio.shutil", "geo").copy(dataset, file.name, driver="VRT")
        xml = file.read().decode(errors="replace")
    return ElementTree.fromstring(xml).findall("VRTRasterBand")[0]


def _check_complete(dataset: Any, data: Windowed) -> None:
    """Refuse a short ENVI file, which GDAL would pad with zeros."""
    header = dataset.tags(ns="ENVI")
    if dataset.driver != "ENVI" or header.get("file_compression") == "1":
        return
    needed = int(header.get("header_offset", 0)) + byte_size(data.shape, data.dtype)
    if Path(dataset.name).is_file() and Path(dataset.name).stat().st_size < needed:
        raise ValueError(f"its header needs {needed:,} bytes")


def _mask_flags(dataset: Any) -> list[set[str]]:
    """Return for each band GDAL's words for where its mask comes from."""
    return [{flag.name for flag in band} for band in dataset.mask_flag_enums]


def _bands_differ_in_nodata(dataset: Any) -> bool:
    # As text, NaN equals itself.
    return len(set(map(str, dataset.nodatavals))) > 1


def _band_nodata(dataset: Any) -> tuple[float, ...]:
    """Return each band's nodata, if they differ and nothing else masks a pixel."""
    has_other_masks = any(band - {"nodata", "all_valid"} for band in _mask_flags(dataset))
    if has_other_masks or not _bands_differ_in_nodata(dataset):
        return ()
    return tuple(math.nan if nodata is None else nodata for nodata in dataset.nodatavals)


def _missing(handles: Handles, dataset: Any) -> tuple[float | None, Windowed | None]:
    """Return the nodata value, and a mask where that alone does not say what is missing."""
    flags = _mask_flags(dataset)
    nodata = dataset.nodata
    if _bands_differ_in_nodata(dataset):
        return None, _Masks(handles, dataset, dataset.count)
    if nodata is not None and dataset.dtypes[0] == "float32":
        nodata = float(np.float32(nodata))
    stored = [band for band in flags if band != {"nodata"} and not band & {"all_valid", "alpha"}]
    if not stored:
        return nodata, None
    if all("per_dataset" in band for band in flags):
        return nodata, without_axis(_Masks(handles, dataset, 1), 0)
    return nodata, _Masks(handles, dataset, dataset.count)


def _without_statistics(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not key.startswith("STATISTICS_")}


def _transform(dataset: Any) -> tuple[float, ...] | None:
    """Return the transform, or None where rasterio warns of none: some drivers then give any numbers."""
    missing = require("rasterio.errors", "geo").NotGeoreferencedWarning
    with _WARNING_FILTERS, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", missing)
        dataset.read_transform()
    is_missing = any(each.category is missing for each in warned)
    return None if is_missing or dataset.transform.is_identity else tuple(dataset.transform)[:6]


def _origin(dataset: Any) -> Origin:
    gcps, gcp_crs = dataset.gcps
    crs = dataset.crs or gcp_crs
    transform = _transform(dataset)
    origin = Origin(
        paths=tuple(Path(name) for name in dataset.files),
        spatial=("y", "x"),
        driver=dataset.driver,
        is_lossy="JPEG" in (dataset.driver, dataset.profile.get("compress", "").upper()),
        tags=tuple(_without_statistics(dataset.tags(band)) for band in range(dataset.count + 1)),
        attributes={"units": dataset.units[0]} if len(set(dataset.units)) == 1 and dataset.units[0] else {},
    )
    if not (crs or gcps or dataset.rpcs or transform):
        return origin
    unit = standard_unit(crs.units_factor[0]) if crs else None
    geo = Georeference("y", "x", crs.to_wkt() if crs else None, transform, unit, tuple(gcps), dataset.rpcs)
    if transform is None:
        return replace(origin, geo=geo)
    wraps = unit == DEGREE and not transform[3] and spans_globe(transform[0], dataset.width)
    return replace(origin, geo=geo, steps=geo.steps(), periodic=("x",) if wraps else ())
