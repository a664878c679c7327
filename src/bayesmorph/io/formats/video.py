"""Video files, a frame at a time, through PyAV."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, decoding, require
from bayesmorph.io.formats.tiff_writer import LARGEST_CLASSIC_TIFF, nodata_tag, palette_tags
from bayesmorph.results.colours import class_colours
from bayesmorph.results.staging import atomic

SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv", ".y4m")
Sink = Callable[[NDArray[Any]], None]


@dataclass(frozen=True)
class Clip:
    """`frames` are (bands, y, x): grey, or red, green and blue. Not every file gives their `count`."""

    frames: Iterator[NDArray[Any]]
    count: int | None
    rate: Fraction


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@contextmanager
def read(path: Path) -> Iterator[Clip]:
    av = require("av", "video")
    if not path.is_file():
        raise FileError(f"There is no file {path}. Check the path.")
    with decoding(path):
        container = av.open(str(path.absolute()))
    with container:
        if not container.streams.video:
            raise FileError(f"{path} holds no video.")
        stream = container.streams.video[0]
        rate = stream.guessed_rate or Fraction(25)
        count = stream.frames or round((container.duration or 0) / av.time_base * rate) or None
        yield Clip(_frames(path, container, stream), count, rate)


def _frames(path: Path, container: Any, stream: Any) -> Iterator[NDArray[Any]]:
    # One converter serves every frame: setting it up costs more than using it.
    converter = require("av.video.reformatter", "video").VideoReformatter()
    layout = None
    packets = 0
    with decoding(path):
        for packet in container.demux(stream):
            if packet.size > 0:
                packets += 1
            if packet.is_corrupt:
                raise ValueError(f"frame {packets} is incomplete")
            for frame in packet.decode():
                layout = layout or _layout(frame)
                converted = converter.reformat(frame, **layout)
                yield _as_displayed(_planes(converted), frame)
        if layout is None:
            raise ValueError("it has no frames")


def _as_displayed(planes: NDArray[Any], frame: Any) -> NDArray[Any]:
    """Apply the display matrix, which may mirror the picture as well as turn it."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return planes
    (across, across_to_down), (down_to_across, down) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]
    if abs(across_to_down) > abs(across):
        planes = planes.swapaxes(1, 2)
        across, down = down_to_across, across_to_down
    return planes[:, :: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def _layout(frame: Any) -> dict[str, Any]:
    """Return the converter's keywords for a frame's size and depth, with a plane for each band."""
    is_grey = frame.format.name.startswith(("gray", "ya", "mono"))
    depth = "16le" if frame.format.components[0].bits > 8 else ""
    return {"format": ("gray" if is_grey else "gbrp") + depth, "width": frame.width, "height": frame.height}


def _planes(frame: Any) -> NDArray[Any]:
    dtype = "<u2" if frame.format.name.endswith("16le") else "u1"
    planes = [
        np.frombuffer(plane, dtype).reshape(frame.height, -1)[:, : frame.width] for plane in frame.planes
    ]
    return np.stack([planes[-1], *planes[:-1]])  # FFmpeg has red last


def _palette(colours: Mapping[int, str]) -> NDArray[np.uint8]:
    """Return the red, green and blue of 256 labels, with the `colours` in place of the usual ones."""
    palette = np.concatenate([np.zeros((1, 3), np.uint8), class_colours(255)])
    for code in colours.keys() & range(1, 256):
        palette[code] = list(bytes.fromhex(colours[code][1:]))
    return palette


@contextmanager
def write_labels(path: Path, clip: Clip, overwrite: bool, colours: Mapping[int, str]) -> Iterator[Sink]:
    """Yield a function that appends a frame of labels to a lossless stack: a TIFF, or FFV1 video."""
    suffix = path.suffix.lower()
    if suffix not in (".tif", ".tiff", ".mkv"):
        raise ValueError(f"A video's labels need a lossless stack, so end {path} with .tif or .mkv.")
    with atomic(path, overwrite=overwrite) as staged:
        if suffix == ".mkv":
            writer = _encoder(staged, clip, "ffv1", _grey_frame)
        else:
            writer = _pages(staged, clip, _palette(colours))
        with writer as sink:
            yield sink


@contextmanager
def write_preview(path: Path, clip: Clip, overwrite: bool, colours: Mapping[int, str]) -> Iterator[Sink]:
    """Yield a function that appends a frame of labels, in colour, to a lossy video for any player."""
    if path.suffix.lower() not in (".mp4", ".mkv", ".mov"):
        raise ValueError(f"End the preview {path} with .mp4, .mkv or .mov.")
    coloured = partial(_coloured_frame, palette=_palette(colours))
    with atomic(path, overwrite=overwrite) as staged, _encoder(staged, clip, "h264", coloured) as sink:
        yield sink


@contextmanager
def _pages(path: Path, clip: Clip, palette: NDArray[np.uint8]) -> Iterator[Sink]:
    import tifffile

    colours = palette_tags(palette)
    with ExitStack() as stack:
        file = None

        def append(labels: NDArray[Any]) -> None:
            nonlocal file
            if file is None:
                # ImageJ reads only classic TIFF. A count of frames may be an estimate, so it gets a margin.
                big = clip.count is None or 2 * clip.count * labels.nbytes > LARGEST_CLASSIC_TIFF
                file = stack.enter_context(tifffile.TiffWriter(path, bigtiff=big))
            tags = colours if labels.dtype == np.uint8 else {}
            file.write(
                labels,
                compression="packbits",
                rowsperstrip=len(labels),
                metadata=None,
                extratags=[nodata_tag(0)],
                **tags,
            )

        yield append


def _grey_frame(av: Any, labels: NDArray[Any]) -> Any:
    if labels.itemsize > 2:
        raise ValueError("A video holds codes up to 65535. Write .tif.")
    return av.VideoFrame.from_ndarray(labels, "gray" if labels.itemsize == 1 else "gray16le")


def _coloured_frame(av: Any, labels: NDArray[Any], palette: NDArray[np.uint8]) -> Any:
    # Players need even sides.
    even = np.pad(labels, [(0, side % 2) for side in labels.shape], "edge")
    indices = even if even.itemsize == 1 else np.where(even, (even - 1) % 255 + 1, 0)
    return av.VideoFrame.from_ndarray(palette.take(indices, axis=0), "rgb24").reformat(format="yuv420p")


@contextmanager
def _encoder(
    path: Path, clip: Clip, codec: str, as_frame: Callable[[Any, NDArray[Any]], Any]
) -> Iterator[Sink]:
    av = require("av", "video")
    numbers = itertools.count()
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream(codec, clip.rate)

        def append(labels: NDArray[Any]) -> None:
            frame = as_frame(av, labels)
            frame.pts = next(numbers)
            if not frame.pts:
                stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, frame.format.name
            container.mux(stream.encode(frame))

        yield append
        container.mux(stream.encode())
