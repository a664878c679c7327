"""The files of light microscopes: Zeiss's CZI, Nikon's ND2 and Leica's LIF, each through its library."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, check_whole, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Reshaped, Windowed, Wrapped, indices
from bayesmorph.inputs.origin import Origin
from bayesmorph.inputs.units import Step
from bayesmorph.io.formats.choice import choose_series
from bayesmorph.io.stored import Handles, Stored

_MICROMETRES = 1e6  # in a metre
_CZI_TILE = 2048  # A mosaic is read in windows of this side.


def _described(
    data: Windowed, axes: Sequence[str], sizes: Mapping[str, float], names: Sequence[str], interval: float = 0
) -> Raster:
    """Return the raster of a microscope's image.

    Axis "c" holds the channels, which have the `names`, and "s" red, green and blue. The `sizes` are in
    micrometres and the `interval` in seconds; each is 0 where it is not known.
    """
    lengths = {
        name: length for name, length in zip(axes, data.shape, strict=True) if length > 1 or name in "yx"
    }
    axes = tuple(lengths)
    bands = next((name for name in "sc" if name in axes), None)
    steps: dict[str, Step] = {name: (float(f"{size:.12g}"), "µm") for name, size in sizes.items() if size > 0}
    if interval > 0:
        steps["t"] = (interval, "s")
    is_named = bands == "c" and len(names) == lengths["c"] and all(names)
    return Raster(
        Reshaped(data, tuple(lengths.values())),
        axes,
        None if bands is None else axes.index(bands),
        band_names=tuple(names) if is_named else None,
        is_colour=bands == "s" and lengths["s"] == 3,
        origin=Origin(spatial=tuple(name for name in axes if name in ("z", "y", "x")), steps=steps),
    )


def _open_czi(path: Path) -> Any:
    return require("pylibCZIrw.czi", "microscopy").CziReader(str(path))


class _CziScene(Stored):
    """One scene, with the axes (planes..., rows, columns, samples). The library joins a mosaic's tiles."""

    def __init__(self, handles: Handles, file: Any, scene: int | None) -> None:
        self.handles, self.scene = handles, scene
        scenes = file.scenes_bounding_rectangle_no_pyramid
        self.left, self.top, width, height = scenes.get(scene, file.total_bounding_rectangle_no_pyramid)
        extents = file.total_bounding_box_no_pyramid
        self.planes = {name: extents[name][1] for name in "BVHIRTCZ" if name in extents}
        corner = (self.left, self.top, 1, 1)
        pixels = [file.read(corner, {"C": channel}, scene) for channel in range(self.planes["C"])]
        if len({pixel.shape for pixel in pixels}) > 1:
            raise FileError(f"{handles.path} mixes colour and grey channels. Export them as OME-TIFF.")
        shape = (*self.planes.values(), height, width, pixels[0].shape[-1])
        chunks = (*(1 for _ in self.planes), _CZI_TILE, _CZI_TILE, shape[-1])
        super().__init__(handles.path, shape, np.result_type(*pixels), chunks)

    def read(self, box: Box) -> NDArray[Any]:
        *planes, rows, columns, samples = box
        out = np.empty([len(indices(part)) for part in box], self.dtype)
        region = (self.left + columns.start, self.top + rows.start, out.shape[-2], out.shape[-3])
        wanted = itertools.product(*map(indices, planes))
        with self.handles.borrow() as file:
            for place, plane in zip(np.ndindex(out.shape[:-3]), wanted, strict=True):
                blue_first = file.read(region, dict(zip(self.planes, plane, strict=True)), self.scene)
                out[place] = blue_first[..., ::-1][..., samples]
        return out


def read_czi(path: Path, variable: str | None) -> Raster:
    handles = Handles(_open_czi, path)
    with handles.borrow() as file:
        root = ElementTree.fromstring(file.raw_metadata)
        scenes = list(file.scenes_bounding_rectangle_no_pyramid) or [None]
        titles = [root.find(f".//Scenes/Scene[@Index='{scene}']") for scene in scenes]
        names = ["" if title is None else title.get("Name", "") for title in titles]
        data = _CziScene(handles, file, scenes[choose_series(path, names, variable)])
    metres = {name: root.findtext(f".//Scaling/Items/Distance[@Id='{name.upper()}']/Value") for name in "zyx"}
    sizes = {name: _MICROMETRES * float(text or 0) for name, text in metres.items()}
    channels = [each.get("Name", "") for each in root.iterfind(".//Image/Dimensions/Channels/Channel")]
    interval = float(root.findtext(".//Image/Dimensions/T/Positions/Interval/Increment") or 0)
    return _described(data, [*map(str.lower, data.planes), "y", "x", "s"], sizes, channels, interval)


def read_nd2(path: Path, variable: str | None) -> Raster:
    with require("nd2", "microscopy").ND2File(path) as file:
        lengths = dict(file.sizes)
        # Each position of the stage is an image of its own.
        positions = lengths.pop("P", 1)
        position = choose_series(path, [""] * positions, variable)
        check_whole(path, tuple(lengths.values()), file.dtype)
        values = file.asarray(position).reshape(tuple(lengths.values()))
        channels = file.metadata.channels or []
        loops = [loop.parameters for loop in file.experiment if loop.type == "TimeLoop"]
    sizes = {}
    if channels:
        volume = channels[0].volume
        sizes = dict(zip("xyz", np.where(volume.axesCalibrated, volume.axesCalibration, 0), strict=True))
    if "S" in lengths:
        values = values[..., ::-1]  # Nikon stores blue first.
    names = [each.channel.name for each in channels]
    interval = loops[0].periodMs / 1000 if loops else 0
    return _described(Wrapped(values), [name.lower() for name in lengths], sizes, names, interval)


def read_lif(path: Path, variable: str | None) -> Raster:
    with require("liffile", "microscopy").LifFile(path) as file:
        images = list(file.images)
        image = images[choose_series(path, [each.path for each in images], variable)]
        check_whole(path, image.shape, image.dtype)
        values = image.asarray()
        steps = {name.lower(): abs(at[1] - at[0]) for name, at in image.coords.items() if name in set("TZYX")}
    sizes = {name: _MICROMETRES * steps.get(name, 0) for name in "zyx"}
    return _described(Wrapped(values), [name.lower() for name in image.dims], sizes, (), steps.get("t", 0))


READERS = {".czi": read_czi, ".nd2": read_nd2, ".lif": read_lif}
