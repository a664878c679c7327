"""Write TIFF without a georeference, in ImageJ's or OME's form where there is a stack or a spacing."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import byte_size
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Joined, Mapped, Reoriented, Windowed, Wrapped, with_axis
from bayesmorph.inputs.axes import axis_steps, standard_axes
from bayesmorph.io.formats import sidecar, tiff_metadata
from bayesmorph.io.formats.picture import alpha_band, colour_table
from bayesmorph.io.formats.tiff import GDAL_NODATA, SOFTWARE
from bayesmorph.io.job import Job

_TILE = 512
# ImageJ reads only strips, which tifffile encodes a plane at a time.
_LARGEST_UNTILED_PLANE = 64 * 2**20
LARGEST_CLASSIC_TIFF = 2**32 - 2**27


def write(path: Path, raster: Raster, job: Job) -> None:
    import tifffile

    job.warn_if_placed(raster)
    data, axes = _in_page_order(raster)
    bands = next((axes.index(code) for code in "CS" if code in axes), None)
    scratch = path.with_name(f"{path.name}.raw")
    # Pages must be written in order, but thin windows would be mostly halo, so the values are gathered first.
    data = job.append_to(scratch, data, bands) if data.size > job.pixels else Wrapped(job.whole(data, bands))
    plane = axes.index("Y")
    tiled = byte_size(data.shape[plane:], data.dtype) > _LARGEST_UNTILED_PLANE
    big = byte_size(data.shape, data.dtype) > LARGEST_CLASSIC_TIFF
    ome = path.name.lower().endswith((".ome.tif", ".ome.tiff"))
    if ome and data.dtype.kind in "iu" and data.dtype.itemsize == 8:
        raise ValueError(f"{job.target} cannot hold 64-bit integers. Write a plain .tif.")
    fits_imagej = data.dtype.char in "BHhf" and "S" not in axes and not (ome or big or tiled)
    is_calibrated = len(set(raster.scale or ())) == len(set(raster.offset or ())) == 1
    needs_imagej = plane > 0 or axis_steps(raster) or is_calibrated or raster.origin.palette_is_for_display
    imagej = fits_imagej and bool(needs_imagej)
    if not (imagej and is_calibrated and data.dtype.kind != "f"):
        job.refuse_packing(raster)
    tags = _colour_tags(raster, data, axes, imagej=imagej)
    if data.shape[-1] == 1:
        # tifffile would take a width of one for the number of samples.
        if imagej:
            data, axes = with_axis(data, data.ndim), f"{axes}S"
        else:
            tags["extrasamples"] = ()
    with tifffile.TiffWriter(path, bigtiff=big, imagej=imagej, ome=ome) as file:
        file.write(
            _segments(data, plane, tiled),
            shape=data.shape,
            dtype=data.dtype,
            tile=(_TILE, _TILE) if tiled else None,
            compression="zlib",
            compressionargs={"level": 1},
            software=SOFTWARE,
            buffersize=2**24,
            **tags,
            **tiff_metadata.output_tags(raster, axes, ome=ome),
        )
    scratch.unlink(missing_ok=True)
    sidecar.write(path, raster)


def _in_page_order(raster: Raster) -> tuple[Windowed, str]:
    """Return the values, with any alpha, in TIFF's order of axes; and a letter for each axis."""
    data = raster.data
    letters = standard_axes(raster).upper()
    if data.dtype == bool:
        data = Mapped(np.asarray, np.uint8, data)
    alpha = alpha_band(raster, data.dtype)
    if raster.is_colour or alpha is not None:
        letters = letters.replace("C", "S")
    axes = "".join(letter for letter in "TZCYXS" if letter in letters)
    data = Reoriented(data, [letters.index(letter) for letter in axes])
    if alpha is None:
        return data, axes
    space = axes.removesuffix("S")
    alpha = Reoriented(alpha, [letters.replace("S", "").index(letter) for letter in space])
    layers = [data if "S" in axes else with_axis(data, len(space)), with_axis(alpha, len(space))]
    return Joined(layers, len(space)), f"{space}S"


def _segments(data: Windowed, plane: int, tiled: bool) -> Iterator[NDArray[Any]]:
    height, width = data.shape[plane : plane + 2]
    for index in itertools.product(*map(range, data.shape[:plane])):
        if not tiled:
            yield data[index]
            continue
        for top in range(0, height, _TILE):
            rows = data[(*index, slice(top, top + _TILE))]
            yield from (rows[:, left : left + _TILE] for left in range(0, width, _TILE))


def _colour_tags(raster: Raster, data: Windowed, axes: str, *, imagej: bool) -> dict[str, Any]:
    tags: dict[str, Any] = {"photometric": "rgb" if raster.is_colour else "minisblack"}
    if "S" in axes:
        extra = ["unspecified"] * (data.shape[-1] - (3 if raster.is_colour else 1))
        if alpha_band(raster, data.dtype) is not None:
            extra[-1] = "unassalpha"
        tags |= {"planarconfig": "contig", "extrasamples": extra or None}
    elif raster.palette and data.dtype == np.uint8:
        tags |= palette_tags(colour_table(raster, 256))
    elif raster.palette and data.dtype == np.uint16 and axes == "YX" and not imagej:
        tags |= palette_tags(colour_table(raster, 65536))
    if raster.nodata is not None:
        tags["extratags"] = [nodata_tag(raster.nodata)]
    return tags


def palette_tags(colours: NDArray[np.uint8]) -> dict[str, Any]:
    """Return tifffile's keywords for rows of RGB or RGBA. TIFF's levels run to 65535, which is 255 * 257."""
    return {"photometric": "palette", "colormap": colours.T[:3] * np.uint16(257)}


def nodata_tag(nodata: float) -> tuple[Any, ...]:
    """Return the entry of tifffile's `extratags` that states a nodata value as GDAL does."""
    return GDAL_NODATA, "s", 0, f"{nodata:.17g}", True
