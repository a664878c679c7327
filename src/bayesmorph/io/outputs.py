"""What an output keeps of its input, as the Raster that a format's writer is handed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmorph.grid.guards import describe_shape
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Windowed, is_dask, mapped, windowed
from bayesmorph.inputs.axes import (
    band_axis,
    band_count,
    spatial_axes,
    spatial_shape,
    with_bands_along,
    without_bands,
)
from bayesmorph.inputs.dataarrays import as_raster, is_data_array
from bayesmorph.inputs.origin import origin_of
from bayesmorph.inputs.values import Packing, can_be_missing, possible_nodata, present_pixels
from bayesmorph.io.formats.picture import opaque_palette
from bayesmorph.io.job import Job, Kind
from bayesmorph.results.colours import class_colours
from bayesmorph.results.report import class_name

if TYPE_CHECKING:
    from bayesmorph.results.result import Result


@dataclass(frozen=True)
class Legend:
    """The keywords of `write` that say what the values mean. None where they are not known."""

    kind: Kind | None = None
    nodata: float | None = None
    band_names: Sequence[str] | None = None
    colours: Mapping[int, str] | None = None
    class_names: Mapping[int, str] | None = None

    def completed_by(self, result: "Result") -> "Legend":
        if self.kind == "probabilities":
            names = [f"class {class_name(entry)}" for entry in result.summary()["classes"]]
            return replace(self, band_names=self.band_names or names)
        if result.model.kind.keeps_values and self.kind != "classes":
            return replace(
                self, kind="cleaned", nodata=result.source.nodata if self.nodata is None else self.nodata
            )
        return replace(
            self,
            kind="classes",
            nodata=result.masked_label if self.nodata is None else self.nodata,
            colours={**result.colours(), **(self.colours or {})},
            class_names=self.class_names or result.class_names,
        )

    def added_to(self, raster: Raster) -> Raster:
        if self.band_names is not None:
            count = band_count(raster)
            if len(self.band_names) != count:
                raise ValueError(f"band_names has {len(self.band_names)} names for {count} bands.")
            raster = replace(raster, band_names=tuple(map(str, self.band_names)))
        if self.colours and raster.palette:
            chosen: dict[int, Any] = {
                code: (*bytes.fromhex(text[1:]), 255) for code, text in self.colours.items()
            }
            raster = replace(raster, palette={**raster.palette, **chosen})
        if self.class_names:
            names = {int(code): str(name) for code, name in self.class_names.items()}
            raster = replace(raster, class_names=names, origin=replace(raster.origin, attribute_table=None))
        return raster


def source_of(result: "Result") -> Raster:
    """The axes of a bare array have only numbers, which would not be read back as a plane."""
    return _with_plain_names(result.source) if result.source.axes[0] == "axis 0" else result.source


def kind_by_shape(array: Any, like: Raster | None) -> Kind:
    shape, floats = tuple(array.shape), np.dtype(array.dtype).kind == "f"
    if like is None:
        if is_data_array(array) and as_raster(array).scale:
            return "cleaned"
        return "probabilities" if floats and len(shape) > 2 else "classes"
    if floats and shape[:-1] == spatial_shape(without_bands(like, shape[:-1])):
        return "probabilities"
    # Only a cleaned map has the input's bands.
    return "cleaned" if band_axis(like) is not None and shape == tuple(like.data.shape) else "classes"


def own_grid(array: Any, kind: Kind) -> Raster:
    """Describe an array that comes without its input; a DataArray brings its coordinates."""
    ndim = len(array.shape)
    bands = ndim - 1 if kind == "probabilities" else None
    if ndim - (bands is not None) not in (2, 3):
        raise ValueError(f"An image has two or three spatial axes, but the shape is {tuple(array.shape)}.")
    if is_data_array(array):
        return with_bands_along(as_raster(array), bands)
    return _with_plain_names(Raster(array, ("",) * ndim, bands))


def _with_plain_names(raster: Raster) -> Raster:
    names = list("zyx"[-len(spatial_axes(raster)) :])
    if (bands := band_axis(raster)) is not None:
        names.insert(bands, "band")
    return replace(raster, axes=tuple(names))


def fitted_to(like: Raster, shape: tuple[int, ...], kind: Kind) -> Raster:
    """The input with its axes settled, if an output of this shape and kind can be one of it."""
    own = shape[:-1] if kind == "probabilities" else shape
    like = without_bands(replace(like, origin=origin_of(like)), own)
    expected = tuple(like.data.shape) if kind == "cleaned" else spatial_shape(like)
    if own != expected:
        raise ValueError(
            f"An array of {describe_shape(shape)} does not fit the input's grid of "
            f"{describe_shape(expected)} as {kind}. Check like= and kind=."
        )
    return like


def as_stored(values: Any, like: Raster, kind: Kind) -> Any:
    """Probabilities as float32, and the scaled codes of a cleaned map packed as its input was."""
    values = values if is_dask(values) else windowed(values)
    if kind == "probabilities":
        return mapped(np.asarray, np.float32, values)
    if kind == "cleaned" and values.dtype == np.float64 != like.data.dtype and (packing := Packing.of(like)):
        return mapped(packing.pack, packing.dtype, values)
    return values


def describe(data: Windowed, like: Raster, kind: Kind, nodata: float | None) -> Raster:
    if kind == "cleaned":
        mask = None if like.mask is None else windowed(like.mask)
        nodata = possible_nodata(like.nodata if nodata is None else nodata, data.dtype)
        return replace(like, data=data, mask=mask, nodata=nodata)
    grid = Raster(
        data, spatial_axes(like), spacing=like.spacing, unit=like.unit, origin=like.origin.without_values()
    )
    if kind == "probabilities":
        return replace(grid, axes=(*grid.axes, "class"), channel_axis=len(grid.axes), nodata=np.nan)
    tag = possible_nodata(nodata, data.dtype)
    if tag is None and nodata is not None and not math.isnan(nodata):
        raise ValueError(f"Labels of type {data.dtype} cannot hold nodata={nodata}.")
    return replace(grid, nodata=tag, palette=_class_palette(data.dtype, tag))


def label_of_missing_pixels(labels: Windowed, like: Raster, job: Job) -> float | None:
    """The value that the labels have wherever the input is missing and nowhere else, so it hides no class."""
    if not can_be_missing(like):
        return None
    present, quiet = present_pixels(replace(like, data=windowed(like.data))), replace(job, progress=None)
    block = (1,) * labels.ndim
    holes = ((box, ~here) for box, here in quiet.windows(present, block, None) if not here.all())
    if (first := next(holes, None)) is None:
        return None
    value = labels[first[0]].flat[first[1].argmax()]
    agrees = all(((part != value) == present[box]).all() for box, part in quiet.windows(labels, block, None))
    return value.item() if agrees else None


def _class_palette(dtype: np.dtype[Any], nodata: float | None) -> dict[int, tuple[int, int, int, int]] | None:
    if dtype not in (np.uint8, np.uint16):
        return None
    return _default_palette(np.iinfo(dtype).max + 1) | ({} if nodata is None else {int(nodata): (0, 0, 0, 0)})


@cache
def _default_palette(codes: int) -> dict[int, tuple[int, int, int, int]]:
    # Code 1 takes the first colour, as in plots, which leaves the last for code 0.
    return opaque_palette(np.roll(class_colours(codes), 1, axis=0))
