"""PNG and JPEG, and what they share with TIFF: colour bands, palettes, alpha, and how a viewer turns them.

Pillow knows palettes; libpng, through imagecodecs, keeps all 16 bits of colour.
"""

import itertools
import zlib
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, check_whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Mapped, Reoriented, Windowed, Wrapped
from bayesmorph.inputs.axes import band_axis, map_arrays, spatial_shape
from bayesmorph.inputs.origin import Origin, with_notes, with_origin
from bayesmorph.io.formats import sidecar
from bayesmorph.io.job import Job

EXIF_ORIENTATION = 274
# The axes to reverse, after swapping rows with columns for orientations 5 to 8.
_FLIPS = {2: "x", 3: "xy", 4: "y", 5: "", 6: "x", 7: "xy", 8: "y"}
# A band that is tagged as alpha is judged by a window at each of these shares of the height and the width.
_SAMPLED_AT, _SAMPLED_SIDE = (0.1, 0.5, 0.9), 64
_ROUNDING = 0.04  # of the sum of four probabilities that are stored as whole percentages
_BLACK = (0, 0, 0, 255)
_BY_RUNS = zlib.Z_RLE  # On labels this packs as well as a search for repeats, in a fraction of the time.
_BIT_DEPTH_AT = 24  # in a PNG
# The rest are JPEG's.
_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_BLOCK_PIXELS = 64
_LOOK_AHEAD = 16  # bytes that libjpeg may ask for past the last block


def picture(values: NDArray[Any]) -> Raster:
    """Describe grey or RGB values, with or without alpha."""
    values = np.atleast_3d(values)
    count = values.shape[2]
    origin = Origin(spatial=("y", "x"), ends_in_alpha=count in (2, 4))
    return Raster(Wrapped(values), ("y", "x", "band"), 2, is_colour=count > 2, origin=origin)


def with_tagged_alpha(raster: Raster) -> Raster:
    """Take the last band of a TIFF for opacity if it looks it: writers tag any second or fourth band so.

    Opacity is mostly all or nothing, and does not make up a constant total with the other bands, as
    probabilities do.
    """
    axis = band_axis(raster)
    shape = raster.data.shape
    assert axis is not None
    windows = []
    for shares in itertools.product(_SAMPLED_AT, repeat=2):
        box = [slice(None) if at == axis else slice(n // 2, n // 2 + 1) for at, n in enumerate(shape)]
        for at, share in zip(map(raster.axes.index, "yx"), shares, strict=True):
            start = int(max(0, shape[at] - _SAMPLED_SIDE) * share)
            box[at] = slice(start, start + _SAMPLED_SIDE)
        windows.append(np.moveaxis(raster.data[tuple(box)], axis, 0).reshape(shape[axis], -1))
    values = np.nan_to_num(np.hstack(windows).astype(float))
    values = values[:, values.any(axis=0)]
    if _looks_like_opacity(values):
        return with_origin(raster, ends_in_alpha=True)
    note = f"band {shape[axis]} is tagged as alpha but holds measurements, so it was read as data"
    return with_notes(replace(raster, palette=None, is_colour=False), note)


def _looks_like_opacity(values: NDArray[Any]) -> bool:
    """Say whether the last band of a sample of (bands, pixels) looks like opacity."""
    shown = values[-1][values[-1] != 0]
    if not shown.size:
        return True
    totals = values.sum(axis=0)
    are_shares = np.ptp(totals) <= _ROUNDING * totals.max() < np.ptp(values[-1])
    return bool((shown == shown.max()).mean() > 0.5 and not are_shares)


def opaque_palette(colours: NDArray[Any]) -> dict[int, tuple[int, int, int, int]]:
    """Return a palette from rows of red, green and blue for the values 0, 1, 2 and so on."""
    # Some writers store 8-bit colours in a 16-bit table.
    colours = colours >> 8 if colours.max() > 255 else colours
    return {code: (red, green, blue, 255) for code, (red, green, blue) in enumerate(colours.tolist())}


def with_display_palette(raster: Raster, colours: NDArray[Any]) -> Raster:
    """Add `colours` that are only how a viewer shows the values, which stay measurements."""
    origin = replace(raster.origin, palette_is_for_display=True)
    return replace(raster, palette=opaque_palette(colours), origin=origin)


def greys(count: int) -> NDArray[np.uint8]:
    return np.repeat(np.linspace(0, 255, count).round().astype(np.uint8)[:, None], 3, axis=1)


def upright(raster: Raster, orientation: int) -> Raster:
    """Return the raster turned and mirrored as its EXIF orientation says."""
    if orientation not in _FLIPS:
        return raster
    swap = {"x": "y", "y": "x"} if orientation > 4 else {}

    def turned(array: Windowed, names: tuple[str, ...]) -> Windowed:
        order = [names.index(swap.get(name, name)) for name in names]
        return Reoriented(array, order, flipped=[names.index(name) for name in _FLIPS[orientation]])

    steps = {swap.get(name, name): step for name, step in raster.origin.steps.items()}
    return map_arrays(with_origin(raster, steps=steps), turned)


def negative(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """Turn white-is-zero values into the usual kind."""
    if values.dtype.kind == "u":
        return np.asarray(values.dtype.type(2**bits - 1) - values)
    return -values if values.dtype.kind == "f" else ~values


def full_scale(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def alpha_band(raster: Raster, dtype: np.dtype[Any]) -> Windowed | None:
    """Return the alpha to store beside values of a type: the input's own, or else its mask."""
    alpha: Windowed | None = raster.origin.alpha
    if alpha is not None and alpha.dtype == dtype:
        return alpha
    if raster.mask is None:
        return None
    return Mapped(partial(np.multiply, dtype.type(full_scale(dtype))), dtype, raster.mask)


def colour_table(raster: Raster, length: int) -> NDArray[np.uint8]:
    """Return the palette as rows of RGBA."""
    palette = raster.palette or {}
    rows = map(palette.get, range(length), itertools.repeat(_BLACK))
    return np.fromiter(itertools.chain.from_iterable(rows), np.uint8).reshape(length, 4)


def read_jpeg(path: Path) -> Raster:
    from PIL.JpegImagePlugin import JpegImageFile

    content = path.read_bytes()
    stream = BytesIO(content)
    with JpegImageFile(stream) as header:
        check_whole(path, (header.height, header.width, len(header.getbands())), np.uint8)
        # Every block takes at least a bit.
        if header.height * header.width > _BLOCK_PIXELS * 8 * len(content):
            raise ValueError(f"it is too short for {header.width} × {header.height} pixels")
        # libjpeg fills the rest with grey if the end marker comes early, but fails if the data run out.
        # With several scans it needs the marker.
        has_one_scan = content.find(_SCAN, stream.tell()) < 0 and not header.info.get("progressive")
        if has_one_scan and content.endswith(_END):
            content = content.removesuffix(_END) + bytes(_LOOK_AHEAD)
    with JpegImageFile(BytesIO(content)) as image:
        values = np.array(image if image.mode == "L" else image.convert("RGB"))
        raster = with_origin(picture(values), is_lossy=True)
        return upright(raster, image.getexif().get(EXIF_ORIENTATION, 1))


def read_png(path: Path) -> Raster:
    from PIL import Image
    from PIL.PngImagePlugin import PngImageFile

    content = path.read_bytes()
    with PngImageFile(BytesIO(content)) as image:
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
            image.verify()
            raster = _read_direct(content)
    return upright(raster, exif.get(EXIF_ORIENTATION, 1))


def _read_direct(content: bytes) -> Raster:
    """Return the raster of a PNG that has no palette."""
    import imagecodecs

    raster = picture(imagecodecs.png_decode(content))
    bits = content[_BIT_DEPTH_AT]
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
    is_shown = colour_table(raster, 256)[:, 3] > 0
    return replace(raster, mask=Wrapped(is_shown[codes]))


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
        highest = max(*raster.palette, int(values.max()))
        image.putpalette(table[: highest + 1].tobytes(), "RGBA")
        image.save(path, "PNG", compress_type=_BY_RUNS)
        return
    alpha = alpha_band(raster, values.dtype)
    if alpha is None and bands is None:
        tags = {} if nodata is None else {"transparency": nodata}
        Image.fromarray(values).save(path, "PNG", compress_type=_BY_RUNS, **tags)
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
