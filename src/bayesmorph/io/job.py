"""What every writer is given besides the raster, and how it pulls the values."""

import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import check_whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Windowed
from bayesmorph.inputs.axes import bands_differ_in_packing
from bayesmorph.io.stored import RawFile

Kind = Literal["classes", "cleaned", "probabilities"]
Progress = Callable[[int, int], object]
# A window this long on every axis makes the cost of its halo small.
_AMPLE_SIDE = 1024


@dataclass(frozen=True)
class Job:
    """One output to write. `target` is its name for messages, and `pixels` the most in one window.

    `deferred` is the values as a Dask array, if they are one, and `compute` runs a Dask array made from it.
    `classes` are the labels, if they are known before they are written.
    """

    target: Path
    kind: Kind
    options: Mapping[str, str]
    pixels: int
    progress: Progress | None
    deferred: Any
    compute: Callable[[Any], object]
    classes: Collection[int] | None = None

    def windows(
        self, data: Windowed, block: Sequence[int], bands: int | None
    ) -> Iterator[tuple[Box, NDArray[Any]]]:
        """Yield the values in large windows made of whole blocks, each with all the bands."""
        sides = _window_shape(data.shape, block, bands, self.pixels)
        parts = [
            [slice(start, min(start + side, length)) for start in range(0, length, side)]
            for side, length in zip(sides, data.shape, strict=True)
        ]
        total = math.prod(map(len, parts))
        if self.progress:
            self.progress(0, total)
        for done, box in enumerate(itertools.product(*parts), 1):
            yield box, data[box]
            if self.progress:
                self.progress(done, total)

    def whole(self, data: Windowed, bands: int | None) -> NDArray[Any]:
        """Gather the values, for a format that is written in one piece."""
        check_whole(self.target, data.shape, data.dtype)
        out = np.empty(data.shape, data.dtype)
        for box, values in self.windows(data, (1,) * out.ndim, bands):
            out[box] = values
        return out

    def append_to(self, path: Path, data: Windowed, bands: int | None) -> RawFile:
        """Put the values at the end of a file, raw and in C order."""
        file = RawFile.append_to(path, data.shape, data.dtype)
        for box, values in self.windows(data, (1,) * data.ndim, bands):
            file[box] = values
        return file

    def warn_lost(self, what: str, better: str) -> None:
        warnings.warn(f"{self.target} cannot hold the {what}. Write {better} to keep it.", stacklevel=2)

    def warn_if_placed(self, raster: Raster, *, keeps: Sequence[str] = ()) -> None:
        """Warn when the format has no room for where the input lies."""
        origin = raster.origin
        if origin.geo:
            if "geo" not in keeps:
                self.warn_lost("georeference", ".tif, .nc or .zarr")
        elif origin.scanner:
            if "scanner" not in keeps:
                self.warn_lost("affine", ".nii.gz")
        elif origin.has_coordinates and "coordinates" not in keeps:
            self.warn_lost("grid's coordinates", ".nc or .zarr")

    def warn_if_masked(self, raster: Raster) -> None:
        if raster.mask is not None:
            self.warn_lost("mask", ".tif")

    def warn_if_tagged(self, raster: Raster) -> None:
        """Warn when a cleaned map's nodata value would pass for a class."""
        if self.kind == "cleaned" and raster.nodata is not None and not math.isnan(raster.nodata):
            self.warn_lost("nodata tag", ".tif")

    def refuse_packing(self, raster: Raster) -> None:
        if set(raster.scale or ()) - {1} or set(raster.offset or ()) - {0}:
            raise ValueError(f"{self.target} cannot hold the values' scale and offset. Write .nc or .nii.gz.")

    def refuse_packing_by_band(self, raster: Raster) -> None:
        if bands_differ_in_packing(raster):
            raise ValueError(f"{self.target} cannot hold a scale for each band. Write .tif.")


def _window_shape(shape: Sequence[int], block: Sequence[int], bands: int | None, pixels: int) -> list[int]:
    """Return the sides of a window of whole blocks, as near to a square or cube as `pixels` allows."""
    space = [axis for axis in range(len(shape)) if axis != bands]
    if math.prod(shape[axis] for axis in space) <= pixels:
        return list(shape)
    sides = [n if axis == bands else min(block[axis], n) for axis, n in enumerate(shape)]
    # Whole rows, where they are affordable, let an input stored in strips be decoded once.
    if shape[space[-1]] * _AMPLE_SIDE ** (len(space) - 1) <= pixels:
        sides[space[-1]] = shape[space[-1]]
    while sides != list(shape):
        axis = min((axis for axis in space if sides[axis] < shape[axis]), key=sides.__getitem__)
        more_blocks = max(1, sides[axis] // block[axis] // 8)  # an eighth more, so that few rounds are needed
        longer = min(shape[axis], sides[axis] + more_blocks * block[axis])
        across = math.prod(sides[other] for other in space if other != axis)
        if across * longer > pixels:
            break
        sides[axis] = longer
    return sides
