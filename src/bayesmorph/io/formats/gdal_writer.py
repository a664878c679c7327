"""Write GeoTIFF, cloud-optimised GeoTIFF, ENVI and Erdas Imagine, through rasterio."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.grid.guards import encoding, require
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Mapped, Reoriented, Windowed, with_axis
from bayesmorph.io.axes import band_axis, spatial_axes
from bayesmorph.io.formats.gdal import environment, open_dataset
from bayesmorph.io.formats.picture import alpha_band
from bayesmorph.io.job import Job

OTHER_SUFFIXES = (".img", ".dat", ".envi", ".bsq", ".bil", ".bip")
# No NUM_THREADS: with it, GDAL carries on after a write has failed.
_GEOTIFF_DEFAULTS = {
    "TILED": "YES",
    "BLOCKXSIZE": "512",
    "BLOCKYSIZE": "512",
    "COMPRESS": "DEFLATE",
    "ZLEVEL": "1",
    "BIGTIFF": "IF_SAFER",
}
_LOSSY_CODECS = ("JPEG", "WEBP", "JXL", "CCITTRLE", "CCITTFAX3", "CCITTFAX4")


def is_cog(path: Path) -> bool:
    return path.name.lower().endswith((".cog.tif", ".cog.tiff"))


def checked_options(options: Mapping[str, object] | None) -> dict[str, str]:
    """Spell creation options as GDAL does, and refuse those that would change the values."""
    spelled = {key.upper(): str(value) for key, value in (options or {}).items()}
    for key, value in spelled.items():
        if (
            (key == "COMPRESS" and value.upper() in _LOSSY_CODECS)
            or (key == "PHOTOMETRIC" and value.upper() not in ("MINISBLACK", "RGB", "PALETTE"))
            or (key in ("MAX_Z_ERROR", "DISCARD_LSB", "NBITS") and value.strip("0.,"))
        ):
            raise ValueError(
                f"The creation option {key}={value} is lossy and could alter the labels. "
                "Use COMPRESS=DEFLATE, LZW or ZSTD."
            )
    return spelled


def write(path: Path, raster: Raster, job: Job) -> None:
    job.warn_if_placed(raster, keeps=["geo"])
    geo = raster.origin.geo
    if geo and not geo.crs and raster.origin.coordinates is not None:
        job.warn_lost("projection, which the input does not give as well-known text", ".nc")
    if is_cog(path):
        plain = path.with_name("plain.tif")
        _write_dataset(plain, raster, job, {"driver": "GTiff", **_GEOTIFF_DEFAULTS, **_photometric(raster)})
        options = {"COMPRESS": "DEFLATE", "BIGTIFF": "IF_SAFER", "RESAMPLING": "NEAREST", **job.options}
        with environment():
            require("rasterio.shutil", "geo").copy(plain, path, driver="COG", **options)
            _check_room(path)
            require("rasterio.shutil", "geo").delete(plain)
        return
    profile = _driver_profile(path, raster, job)
    _write_dataset(path, raster, job, profile)
    if profile["driver"] == "ENVI":
        # GDAL records the path it wrote to, which is only temporary.
        for header in path.parent.glob("*.hdr"):
            header.write_bytes(header.read_bytes().replace(os.fsencode(path), os.fsencode(path.name)))


def _driver_profile(path: Path, raster: Raster, job: Job) -> dict[str, str]:
    suffix = path.suffix.lower()
    if suffix not in OTHER_SUFFIXES:
        striped = job.options.get("TILED", "YES").upper() in ("NO", "FALSE")
        defaults = {k: v for k, v in _GEOTIFF_DEFAULTS.items() if not (striped and k.startswith("BLOCK"))}
        return {"driver": "GTiff", **defaults, **_photometric(raster), **job.options}
    if suffix == ".img" and raster.origin.driver == "HFA":
        return {"driver": "HFA", **job.options}
    if raster.data.dtype == np.int8:
        raise ValueError(f"{job.target} cannot hold signed bytes. Write .tif.")
    interleave = suffix[1:].upper() if suffix in (".bil", ".bip") else "BSQ"
    return {"driver": "ENVI", "INTERLEAVE": interleave, **job.options}


def _photometric(raster: Raster) -> dict[str, str]:
    """Left to itself, GDAL takes any three bands of bytes for colours and a fourth for alpha."""
    if raster.palette and raster.data.ndim == 2:
        return {}
    return {"PHOTOMETRIC": "RGB" if raster.is_colour else "MINISBLACK"}


def _as_bands(layer: Windowed, axes: tuple[str, ...], raster: Raster) -> Windowed:
    """View a layer as (band, row, column)."""
    geo = raster.origin.geo
    plane = (geo.row_axis, geo.column_axis) if geo else spatial_axes(raster)[-2:]
    order = [axes.index(name) for name in (*(name for name in axes if name not in plane), *plane)]
    layer = Reoriented(layer, order, [len(order) - 2] if _is_south_up(raster) else [])
    return with_axis(layer, 0) if layer.ndim == 2 else layer


def _is_south_up(raster: Raster) -> bool:
    """Say whether rows that came with coordinates must be reversed, as GIS software expects north up."""
    geo = raster.origin.geo
    if raster.origin.driver or not (geo and geo.transform):
        return False
    return bool(geo.transform[4] > 0 and geo.transform[1] == geo.transform[3] == 0)


def _placement(raster: Raster, height: int) -> dict[str, Any]:
    geo = raster.origin.geo
    if geo is None:
        return {}
    placement = {"crs": geo.crs, "gcps": list(geo.gcps) or None, "rpcs": geo.rpcs}
    if geo.transform:
        a, b, c, d, e, f = geo.transform
        if _is_south_up(raster):
            e, f = -e, f + e * height
        placement |= {"transform": require("rasterio", "geo").Affine(a, b, c, d, e, f), "gcps": None}
    elif geo.gcps and not geo.crs:
        placement["crs"] = require("rasterio.crs", "geo").CRS()
    return placement


def _write_dataset(path: Path, raster: Raster, job: Job, profile: dict[str, str]) -> None:
    if raster.data.ndim > 3:
        raise ValueError(f"{job.target} cannot hold both depth and bands. Write .nc or .zarr.")
    data = _as_bands(raster.data, raster.axes, raster)
    if data.dtype in (bool, np.float16):
        data = Mapped(np.asarray, np.uint8 if data.dtype == bool else np.float32, data)
    count, height, width = data.shape
    alpha = mask = None
    if len(spatial_axes(raster)) == 3:
        job.warn_if_masked(raster)
    elif raster.origin.alpha is not None and profile["driver"] == "GTiff":
        opacity = alpha_band(raster, data.dtype)
        alpha = opacity and _as_bands(opacity, spatial_axes(raster), raster)
    elif raster.mask is not None:
        mask = _as_bands(raster.mask, spatial_axes(raster), raster)
    layout = _placement(raster, height) | {"dtype": data.dtype, "nodata": raster.nodata}
    layout |= {"count": count + (alpha is not None), "height": height, "width": width}
    failure = require("rasterio.errors", "geo").RasterioIOError
    with (
        encoding(job.target, failure),
        environment(),
        open_dataset(path, "w", **layout, **profile) as dataset,
    ):
        _describe_bands(dataset, raster, count)
        for box, values in job.windows(data, (count, *dataset.block_shapes[0]), 0):
            plane = (slice(None), *box[1:])
            window = tuple((part.start, part.stop) for part in box[1:])
            dataset.write(values if alpha is None else np.concatenate([values, alpha[plane]]), window=window)
            if mask is not None:
                dataset.write_mask(mask[plane][0], window=window)
    _check_room(path)


def _describe_bands(dataset: Any, raster: Raster, count: int) -> None:
    def for_each_band(values: tuple[float, ...], of_alpha: float) -> list[float]:
        return [*np.broadcast_to(values, count), *[of_alpha] * (dataset.count - count)]

    if dataset.count > count:
        dataset.colorinterp = [*dataset.colorinterp[:-1], require("rasterio.enums", "geo").ColorInterp.alpha]
    # ENVI would list every one of a 16-bit table's entries as a class.
    indexed = ("uint8", "uint16") if dataset.driver == "GTiff" else ("uint8",)
    if raster.palette and count == 1 and dataset.dtypes[0] in indexed:
        dataset.write_colormap(1, raster.palette)
    if raster.scale and raster.offset:
        dataset.scales, dataset.offsets = for_each_band(raster.scale, 1), for_each_band(raster.offset, 0)
    if units := raster.origin.attributes.get("units"):
        dataset.units = [str(units)] * dataset.count
    if band_axis(raster) is not None or count == 1:
        for band, name in enumerate(raster.band_names or (), 1):
            dataset.set_band_description(band, name)


def _check_room(path: Path) -> None:
    """Raise if the disk is full: rasterio does not report what fails while a file is being closed."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size)
        file.write(bytes(2**16))
        file.flush()
        file.truncate(size)
