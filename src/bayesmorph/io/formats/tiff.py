"""Read TIFF, with ImageJ's and OME's stacks and whole slides, through tifffile."""

import itertools
import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Mapped, Reshaped, Taken, Windowed, indices
from bayesmorph.inputs.origin import Coarser, Origin, with_origin
from bayesmorph.inputs.values import possible_nodata
from bayesmorph.io.arranging import split_alpha
from bayesmorph.io.formats import tiff_metadata
from bayesmorph.io.formats.choice import choose_series
from bayesmorph.io.formats.gdal import has_sidecar, may_be_rounded
from bayesmorph.io.formats.picture import (
    EXIF_ORIENTATION,
    full_scale,
    greys,
    negative,
    opaque_palette,
    upright,
    with_display_palette,
    with_tagged_alpha,
)
from bayesmorph.io.stored import Handles, RawFile, Stored, runs_by_block

GDAL_NODATA = 42113
SOFTWARE = "bayesmorph"  # our own files tag no measurements as alpha
_GDAL_METADATA = 42112
_GEO_TAGS = (33550, 33922, 34264, 34735, 50844)
_WHITE_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 2, 3, 5, 6
_JPEG_COMPRESSIONS = (6, 7)
_SLIDE_KINDS = ("svs", "ndpi", "scn", "bif", "qpi", "philips", "indica")  # tifffile's names
_BESIDE_A_SLIDE = re.compile(r"(label|macro|thumbnail|overview)( image)?", re.IGNORECASE)
_ALPHA_SAMPLES = (1, 2)


@contextmanager
def _strict() -> Iterator[None]:
    """Raise the errors that tifffile only logs, or a truncated stack would pass for a shorter one."""
    thread = threading.get_ident()
    errors = []

    def collect(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.thread != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)
    if errors:
        raise ValueError(errors[0])


def _open(path: Path) -> Any:
    import tifffile

    with ExitStack() as stack:
        file = stack.enter_context(tifffile.TiffFile(path))
        if not (file.is_shaped and _is_written_page_by_page(file.series)):
            stack.pop_all()
            return file
    return tifffile.TiffFile(path, is_shaped=False)


def _is_written_page_by_page(series: list[Any]) -> bool:
    """Say whether each slice is an unnamed series, as a loop of calls to tifffile leaves a stack."""
    alike = len({(each.shape, each.dtype) for each in series}) == 1
    return alike and len(series) > 1 and all(len(each) == 1 and not each.name for each in series)


def _is_for_gdal(path: Path, file: Any) -> bool:
    """Say whether the file has a georeference, or a mask or metadata in GDAL's own form."""
    page = file.pages.first
    if any(code in page.tags for code in _GEO_TAGS):
        return True
    second = next(itertools.islice(file.pages, 1, 2), None)
    if second is not None and second.keyframe.is_mask:
        return True
    if second is not None and not second.keyframe.is_reduced:
        return False
    return _GDAL_METADATA in page.tags or may_be_rounded(_nodata(page), page.dtype) or has_sidecar(path)


def _nodata(page: Any) -> float | None:
    text = page.tags.valueof(GDAL_NODATA)
    # Some writers follow their locale.
    return float(text.replace(",", ".")) if text else None


class _Pages(Stored):
    """A series, with the axes (pages..., sample planes, depth, rows, columns, samples)."""

    def __init__(self, handles: Handles, series: Any, number: int) -> None:
        page = series.keyframe
        lengths = [n for n in series.shape if n != 1]
        axes_of_page = sum(n != 1 for n in page.shaped)
        self.stack = tuple(lengths[: len(lengths) - axes_of_page])
        block = (page.tiledepth, page.tilelength, page.tilewidth)
        if not page.is_tiled:
            block = (1, page.rowsperstrip, page.imagewidth)
        chunks = (*(1 for _ in self.stack), 1, *block, page.shaped[-1])
        super().__init__(handles.path, (*self.stack, *page.shaped), series.dtype, chunks)
        # How many blocks a page has along each of its five axes.
        self.blocks = [math.ceil(n / c) for n, c in zip(self.shape, self.chunks, strict=True)][-5:]
        self.handles, self.number = handles, number
        self.unwritten = page.nodata
        last = series[len(series) - 1]
        if last is None or len(series) < math.prod(self.stack):
            raise ValueError("pages are missing")
        ends = np.add(last.dataoffsets, last.databytecounts)
        if len(ends) < math.prod(self.blocks) or ends.max() > last.parent.filehandle.size:
            raise ValueError("it ends before its pixels do")

    def read(self, box: Box) -> NDArray[Any]:
        out = np.full([len(indices(part)) for part in box], self.unwritten, self.dtype)
        runs = [list(runs_by_block(part, chunk)) for part, chunk in zip(box, self.chunks, strict=True)]
        with _strict(), self.handles.borrow() as file:
            series = file.series[self.number]
            for planes in itertools.product(*runs[:-5]):
                number = np.ravel_multi_index([0, *(run[0] for _, run in planes)], (1, *self.stack))
                part = out[tuple(place.start for place, _ in planes)]
                self._read_page(series[int(number)], runs[-5:], part)
        return out

    def _read_page(self, page: Any, runs: list[list[tuple[slice, range]]], out: NDArray[Any]) -> None:
        if page is None:
            raise ValueError("pages are missing")
        handle = page.parent.filehandle
        key = page.keyframe
        # The other files of an OME set are closed between reads.
        was_closed = handle.closed
        handle.open()
        try:
            for piece in itertools.product(*runs):
                sides = list(zip((run for _, run in piece), self.chunks[-5:], strict=True))
                index = int(np.ravel_multi_index([run[0] // side for run, side in sides], self.blocks))
                if not page.databytecounts[index]:
                    continue
                handle.seek(page.dataoffsets[index])
                encoded = handle.read(page.databytecounts[index])
                block = key.decode(encoded, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0]
                inside = tuple(slice(run[0] % side, run[-1] % side + 1) for run, side in sides[1:])
                out[tuple(place for place, _ in piece)] = block[inside]
        finally:
            if was_closed:
                handle.close()


class _InksAsRgb(Windowed):
    def __init__(self, inks: Windowed, axis: int) -> None:
        self.colours = Taken(inks, axis, [0, 1, 2])
        self.black = Taken(inks, axis, [3, 3, 3])
        super().__init__(self.colours.shape, inks.dtype, self.colours.chunks)

    def window(self, box: Box) -> NDArray[Any]:
        full = full_scale(self.dtype)
        light = (full - self.colours[box]) * (1 - self.black[box] / full)
        return np.asarray(light if self.dtype.kind == "f" else np.rint(light))


def read(path: Path, variable: str | None) -> Raster | None:
    """Return one series of a TIFF, or None if it takes GDAL to read the file."""
    handles = Handles(_open, path)
    with _strict(), handles.borrow() as file:
        if _is_for_gdal(path, file):
            return None
        number = _choose_series(path, file, variable)
        series = file.series[number]
        page = series.keyframe
        data: Windowed
        if series.dataoffset is not None and not series.is_multifile:
            data = RawFile(path, series.shape, file.byteorder + series.dtype.char, series.dataoffset)
        else:
            data = Reshaped(_Pages(handles, series, number), series.shape)
        axes = _name_axes(series.axes)
        bands = next((axes.index(name) for name in "sc" if name in axes), None)
        steps, names = tiff_metadata.steps_and_channels(file, number)
        # Without metadata, tifffile calls the last two axes Y and X whatever they hold.
        spatial = () if "Q" in series.axes and 1 not in series.shape else ("z", "y", "x")
        raster = Raster(
            data,
            axes,
            bands,
            nodata=_nodata(page),
            band_names=names if bands is not None and len(names) == data.shape[bands] else None,
            origin=Origin(
                paths=_files_of(series),
                spatial=tuple(name for name in axes if name in spatial),
                steps=steps,
                pyramid=_pyramid(series, axes),
                is_lossy=page.compression in _JPEG_COMPRESSIONS,
            ),
        )
        raster = _as_shown(raster, page, is_measured=file.is_imagej or file.is_ome or file.is_lsm)
        raster = tiff_metadata.calibrated(raster, file.imagej_metadata or {})
        return upright(raster, int(page.tags.valueof(EXIF_ORIENTATION, 1)))


def _pyramid(series: Any, axes: tuple[str, ...]) -> tuple[dict[str, Coarser], ...]:
    """Return the coarser levels, each of which covers the whole image."""

    def coarser(full: int, length: int) -> Coarser:
        return Coarser(length, full / length, (full / length - 1) / 2)

    if series.keyframe.tags.valueof(EXIF_ORIENTATION, 1) != 1:
        return ()
    return tuple(
        {name: coarser(*lengths) for name, *lengths in zip(axes, series.shape, level.shape, strict=True)}
        for level in series.levels[1:]
        if level.axes == series.axes
    )


def _files_of(series: Any) -> tuple[Path, ...]:
    """Return the other files in which an OME set keeps a series' pages."""
    pages = list(series) if series.is_multifile else []
    if any(page is None for page in pages):
        raise ValueError("pages are missing")
    return tuple(dict.fromkeys(Path(page.parent.filehandle.path) for page in pages))


def _choose_series(path: Path, file: Any, variable: str | None) -> int:
    images = [
        number
        for number, series in enumerate(file.series)
        if not (number and series.keyframe.is_reduced) and not _BESIDE_A_SLIDE.fullmatch(series.name or "")
    ]
    if variable is None and images and (len(images) == 1 or file.series[0].kind in _SLIDE_KINDS):
        return max(images, key=lambda number: file.series[number].size)
    names = [series.name or "" for series in file.series]
    return choose_series(path, names, variable, notes=[series.shape for series in file.series])


def _name_axes(codes: str) -> tuple[str, ...]:
    names = ["page" if code in "IQ" else code.lower() for code in codes]
    return tuple(f"{name}{at}" if names.count(name) > 1 else name for at, name in enumerate(names))


def _as_shown(raster: Raster, page: Any, *, is_measured: bool) -> Raster:
    """Apply the page's alpha and photometric interpretation. In a microscope's file that is for display."""
    photometric = page.photometric
    colours = page.samplesperpixel - len(page.extrasamples)
    is_rgb = photometric == _RGB or (photometric == _YCBCR and page.compression in _JPEG_COMPRESSIONS)
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA_SAMPLES
    raster = replace(raster, is_colour=is_rgb and page.samplesperpixel == (4 if has_alpha else 3))
    if has_alpha and page.software == SOFTWARE:
        raster = with_origin(raster, ends_in_alpha=True)
    elif has_alpha:
        raster = with_tagged_alpha(raster)
    if photometric == _PALETTE and page.colormap is not None:
        origin = replace(raster.origin, palette_is_for_display=is_measured)
        return replace(raster, palette=opaque_palette(page.colormap.T), origin=origin)
    if photometric == _WHITE_IS_ZERO and is_measured:
        return with_display_palette(raster, greys(256)[::-1]) if page.bitspersample == 8 else raster
    if photometric == _WHITE_IS_ZERO and page.bitspersample == 1 and page.is_shaped:
        # So tifffile saves an array of booleans, which as a mask must not be turned round.
        return replace(raster, palette={0: (255, 255, 255, 255), 1: (0, 0, 0, 255)})
    if photometric == _WHITE_IS_ZERO:
        raster = split_alpha(raster)
        data = raster.data
        invert = partial(negative, bits=page.bitspersample)
        nodata = possible_nodata(raster.nodata, data.dtype)
        if nodata is not None:
            nodata = float(invert(np.array(nodata).astype(data.dtype)))
        return replace(raster, data=Mapped(invert, data.dtype, data), nodata=nodata)
    if photometric == _CMYK and colours == 4:
        raster = split_alpha(raster)
        return replace(raster, data=_InksAsRgb(raster.data, raster.axes.index("s")), is_colour=True)
    return raster
