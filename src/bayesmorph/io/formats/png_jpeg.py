"""PNG and JPEG, read as a viewer shows them.

Pillow knows palettes; libpng, through imagecodecs, keeps all 16 bits of colour.
"""

from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, check_whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Wrapped
from bayesmorph.inputs.axes import band_axis, spatial_shape
from bayesmorph.io.formats import sidecar
from bayesmorph.io.formats.picture import (
    EXIF_ORIENTATION,
    alpha_band,
    colour_table,
    greys,
    picture,
    upright,
    with_display_palette,
)
from bayesmorph.io.job import Job

_BIT_DEPTH_AT = 24  # in a PNG
# The rest are JPEG's.
_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_BLOCK_PIXELS = 64
_LOOK_AHEAD = 16  # bytes that libjpeg may ask for past the last block


def read_jpeg(path: Path) -> Raster:
    from PIL.JpegImagePlugin import JpegImageFile

    file = path.read_bytes()
    stream = BytesIO(file)
    with JpegImageFile(stream) as header:
        check_whole(path, (header.height, header.width, len(header.getbands())), np.uint8)
        # Every block takes at least a bit.
        if header.height * header.width > _BLOCK_PIXELS * 8 * len(file):
            raise ValueError(f"it is too short for {header.width} × {header.height} pixels")
        # libjpeg fills the rest with grey if the end marker comes early, but fails if the data run out.
        # With several scans it needs the marker.
        if file.endswith(_END) and file.find(_SCAN, stream.tell()) < 0 and not header.info.get("progressive"):
            file = file[: -len(_END)] + bytes(_LOOK_AHEAD)
    with JpegImageFile(BytesIO(file)) as image:
        values = np.array(image if image.mode == "L" else image.convert("RGB"))
        raster = picture(values)
        raster = replace(raster, origin=replace(raster.origin, is_lossy=True))
        return upright(raster, image.getexif().get(EXIF_ORIENTATION, 1))


def read_png(path: Path) -> Raster:
    from PIL import Image
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(path) as image:
        depth = np.uint16 if "16" in str(image.tile[0].args) else np.uint8
        check_whole(path, (image.height, image.width, len(image.getbands())), depth)
        if image.n_frames > 1:
            raise FileError(f"{path} is an animation. Save its frames as a folder of slices.")
        # Asking the image for its EXIF would decode it once more.
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        if image.mode == "P":
            raster = _read_indexed(image)
        else:
            with PngImageFile(path) as whole:
                whole.verify()
            raster = _read_direct(path.read_bytes())
    return upright(raster, exif.get(EXIF_ORIENTATION, 1))


def _read_direct(file: bytes) -> Raster:
    import imagecodecs

    raster, bits = picture(imagecodecs.png_decode(file)), file[_BIT_DEPTH_AT]
    if bits >= 8:
        return raster
    # libpng stretches the codes to 255 for display.
    codes = raster.data[...] // np.uint8(255 // (2**bits - 1))
    codes[..., 1:] = raster.data[..., 1:]
    return with_display_palette(replace(raster, data=Wrapped(codes)), greys(2**bits))


def _read_indexed(image: Any) -> Raster:
    codes = np.array(image)
    image.apply_transparency()
    table = np.reshape(image.getpalette("RGBA"), (-1, 4))
    raster = replace(picture(codes), palette={code: tuple(rgba) for code, rgba in enumerate(table.tolist())})
    if table[:, 3].all():
        return raster
    return replace(raster, mask=Wrapped((colour_table(raster, 256)[:, 3] > 0)[codes]))


def write_png(path: Path, raster: Raster, job: Job) -> None:
    import imagecodecs
    from PIL import Image

    bands = band_axis(raster)
    if len(spatial_shape(raster)) != 2 or (bands is not None and not raster.is_colour):
        raise ValueError(f"{job.target} can hold one plane of labels, but no stack. Write .tif or .nii.gz.")
    job.refuse_packing(raster)
    job.warn_if_placed(raster)
    values = _as_unsigned(job.whole(raster.data, bands), job)
    if bands is not None:
        values = np.moveaxis(values, bands, -1)
    nodata = int(raster.nodata or 0) if raster.nodata in range(np.iinfo(values.dtype).max + 1) else None
    sidecar.write(path, raster)
    if raster.palette and values.dtype == np.uint8 and bands is None:
        table = colour_table(raster, 256)
        if nodata is not None:
            table[nodata, 3] = 0
        if raster.mask is not None and table[values[~raster.mask[...]], 3].any():
            job.warn_if_masked(raster)
        image = Image.fromarray(values)
        image.putpalette(table[: max(*raster.palette, int(values.max())) + 1].tobytes(), "RGBA")
        image.save(path, "PNG")
        return
    alpha = alpha_band(raster, values.dtype)
    if alpha is None and bands is None:
        Image.fromarray(values).save(path, "PNG", **({} if nodata is None else {"transparency": nodata}))
        return
    if alpha is not None or nodata is not None:
        opacity = np.iinfo(values.dtype).max if alpha is None else alpha[...]
        present = (np.atleast_3d(values) != nodata).all(axis=2)
        values = np.dstack([values, (present * opacity).astype(values.dtype)])
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def _as_unsigned(values: NDArray[Any], job: Job) -> NDArray[Any]:
    if values.dtype in (np.uint8, np.uint16):
        return values
    if not (values.min() >= 0 and values.max() <= 65535 and (values % 1 == 0).all()):
        raise ValueError(f"{job.target} can hold only whole numbers from 0 to 65535. Write .tif.")
    return values.astype(np.uint8 if values.max() <= 255 else np.uint16)
