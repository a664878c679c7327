"""Write GeoTIFF, cloud-optimised GeoTIFF, ENVI and Erdas Imagine, through rasterio."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.core.guards import encoding, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Reoriented, Windowed, with_axis
from bayesmorph.inputs.axes import band_axis, spatial_axes
from bayesmorph.io.formats import sidecar
from bayesmorph.io.formats.gdal import environment, open_dataset
from bayesmorph.io.formats.picture import alpha_band, colour_table
from bayesmorph.io.job import Job
from bayesmorph.io.stored import storable
from bayesmorph.results.report import printable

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
_COG_DEFAULTS = {"COMPRESS": "DEFLATE", "BIGTIFF": "IF_SAFER", "RESAMPLING": "NEAREST"}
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
    if geo and not geo.crs and raster.origin.has_coordinates:
        job.warn_lost("projection, which PROJ does not know", ".nc")
    profile = _driver_profile(path, raster, job)
    if geo and geo.transform and profile["driver"] == "ENVI" and _is_sheared(geo.transform):
        job.warn_lost("shear of the grid", ".tif")
    if profile["driver"] in ("COG", "HFA"):
        # GDAL makes a COG, and an attribute table inside an Erdas file, only as a copy.
        plain = path.with_name(f"{path.name}.plain.tif")
        _write_dataset(plain, raster, job, {"driver": "GTiff", **_GEOTIFF_DEFAULTS, **_photometric(raster)})
        sidecar.write(plain, raster)
        with environment():
            require("rasterio.shutil", "geo").copy(plain, path, **profile)
            _check_room(path)
            require("rasterio.shutil", "geo").delete(plain)
    else:
        highest = _write_dataset(path, raster, job, profile)
        if profile["driver"] == "ENVI":
            _finish_envi_header(path, raster, highest)
    sidecar.write(path, raster)


def _is_sheared(transform: tuple[float, ...]) -> bool:
    a, b, _, d, e, _ = transform
    return abs(a * b + d * e) > 1e-6 * abs(a * e - b * d)


def _finish_envi_header(path: Path, raster: Raster, highest: int) -> None:
    """Add the classes up to the `highest` code, which GDAL writes only by a call that rasterio lacks."""
    (header,) = path.parent.glob("*.hdr")
    # GDAL records the path it wrote to, which is only temporary.
    text = header.read_bytes().replace(os.fsencode(path), os.fsencode(path.name))
    if (raster.palette or raster.class_names) and raster.data.ndim == 2 and raster.data.dtype == np.uint8:
        names = raster.class_names or {}
        count = min(max([highest, *names]), 255) + 1
        every_name = [printable(names.get(code, str(code))) for code in range(count)]
        listed = ", ".join(re.sub("[,{}]", " ", name) for name in every_name)
        added = f"classes = {count}\nclass names = {{{listed}}}\n"
        if raster.palette:
            levels = ", ".join(map(str, colour_table(raster, count)[:, :3].flat))
            added += f"class lookup = {{{levels}}}\n"
        text = text.replace(b"ENVI Standard", b"ENVI Classification") + added.encode()
    header.write_bytes(text)


def _driver_profile(path: Path, raster: Raster, job: Job) -> dict[str, str]:
    suffix = path.suffix.lower()
    if is_cog(path):
        return {"driver": "COG", **_COG_DEFAULTS, **job.options}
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
    """Return the option that stops GDAL taking three bands of bytes for colours, and a fourth for alpha."""
    if raster.palette and raster.data.ndim == 2:
        return {}
    return {"PHOTOMETRIC": "RGB" if raster.is_colour else "MINISBLACK"}


def _as_bands(layer: Windowed, axes: tuple[str, ...], raster: Raster) -> Windowed:
    """View a layer as (band, row, column)."""
    geo = raster.origin.geo
    plane = (geo.row_axis, geo.column_axis) if geo else spatial_axes(raster)[-2:]
    others = [name for name in axes if name not in plane]
    order = [axes.index(name) for name in (*others, *plane)]
    layer = Reoriented(layer, order, [len(order) - 2] if _is_south_up(raster) else [])
    return with_axis(layer, 0) if layer.ndim == 2 else layer


def _is_south_up(raster: Raster) -> bool:
    """Say whether rows that came with coordinates must be reversed, as GIS software expects north up."""
    geo = raster.origin.geo
    if raster.origin.driver or not (geo and geo.transform):
        return False
    _, b, _, d, e, _ = geo.transform
    return bool(e > 0 and b == d == 0)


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


def _write_dataset(path: Path, raster: Raster, job: Job, profile: dict[str, str]) -> int:
    """Write the values and what describes them. Return the highest code, if the values are bytes."""
    if raster.data.ndim > 3:
        raise ValueError(f"{job.target} cannot hold both depth and bands. Write .nc or .zarr.")
    data = storable(_as_bands(raster.data, raster.axes, raster))
    highest = 0
    count, height, width = data.shape
    alpha = mask = None
    if len(spatial_axes(raster)) == 3:
        job.warn_if_masked(raster)
    elif raster.origin.alpha is not None and profile["driver"] == "GTiff":
        opacity = alpha_band(raster, data.dtype)
        if opacity is not None:
            alpha = _as_bands(opacity, spatial_axes(raster), raster)
    elif raster.mask is not None:
        mask = _as_bands(raster.mask, spatial_axes(raster), raster)
    layout = _placement(raster, height) | {"dtype": data.dtype, "nodata": raster.nodata}
    layout |= {"count": count if alpha is None else count + 1, "height": height, "width": width}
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
            if data.dtype == np.uint8:
                highest = max(highest, int(values.max()))
            if mask is not None:
                dataset.write_mask(mask[plane][0], window=window)
    _check_room(path)
    return highest


def _describe_bands(dataset: Any, raster: Raster, count: int) -> None:
    def for_each_band(values: tuple[float, ...], of_alpha: float) -> list[float]:
        of_data = list(np.broadcast_to(values, count))
        return [*of_data, of_alpha] if dataset.count > count else of_data

    if dataset.count > count:
        dataset.colorinterp = [*dataset.colorinterp[:-1], require("rasterio.enums", "geo").ColorInterp.alpha]
    takes_palette = count == 1 and dataset.driver == "GTiff" and dataset.dtypes[0] in ("uint8", "uint16")
    if raster.palette and takes_palette:
        dataset.write_colormap(1, raster.palette)
    for band, tags in enumerate(raster.origin.tags[: count + 1]):
        # These two are the method's own keywords.
        dataset.update_tags(band, **{key: value for key, value in tags.items() if key not in ("bidx", "ns")})
    if raster.scale and raster.offset:
        dataset.scales = for_each_band(raster.scale, 1)
        dataset.offsets = for_each_band(raster.offset, 0)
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
