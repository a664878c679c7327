"""A finished class map, read a slab at a time, with the size and the place of its pixels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.core.codes import encode
from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Windowed, replaced, windowed
from bayesmorph.inputs.axes import axis_lengths, describe_axes
from bayesmorph.inputs.cf_grid import is_on_earth
from bayesmorph.inputs.class_maps import as_class_map, as_stack
from bayesmorph.inputs.dataarrays import is_data_array
from bayesmorph.inputs.drawing import plane_axes
from bayesmorph.inputs.interpretation import Input, interpret
from bayesmorph.inputs.origin import Georeference, origin_of
from bayesmorph.io.writing import Legend, describe, fitted_to, source_of
from bayesmorph.kernels.compiler import Array
from bayesmorph.results.colours import label_colours
from bayesmorph.results.legend import ClassLegend, as_legend
from bayesmorph.results.report import size_unit
from bayesmorph.results.result import Result
from bayesmorph.results.statistics import count_ids

SLAB_PIXELS = 1 << 21
MOST_SLAB_PIXELS = 1 << 25  # where a thicker slab spares decoding a file's blocks many times


def read_slab(image: Image, slab: slice) -> Window:
    """Return a range of the rows of a flat image, or of the slices of a volume."""
    return image.load(replaced(whole(image.shape), 3 - image.ndim, slab)).window()


def _labels_of(result: Result) -> tuple[Raster, ClassLegend]:
    """Return a result's labels as they would be read back from a file, and its colours."""
    legend = Legend().completed_by(result)
    values = result.labels.data if is_data_array(result.labels) else result.labels
    assert legend.kind is not None
    grid = fitted_to(source_of(result), tuple(values.shape), legend.kind)
    raster = describe(windowed(values), grid, legend.kind, legend.nodata)
    raster = replace(raster, data=values, class_names=result.class_names)
    return raster, ClassLegend(colours=result.colours())


@dataclass(frozen=True, eq=False)
class LabelImage:
    """A class map of one time, and the legend of its classes."""

    given: Input
    names: dict[int, str]
    legend: ClassLegend

    @classmethod
    def of(
        cls,
        labels: Any,
        legend: ClassLegend | None,
        mask: Any,
        nodata: float | None,
        spacing: Sequence[float] | None,
    ) -> "LabelImage":
        """Take an array, a `Raster` or a `Result`."""
        legend = as_legend(legend)
        original = labels.labels if isinstance(labels, Result) else labels
        if isinstance(labels, Result):
            labels, own = _labels_of(labels)
            legend = replace(legend, colours={**own.colours, **legend.colours})
        given = as_stack(interpret(labels, ..., mask, nodata, spacing, None, unknown_axis=None))
        if given.dates is not None:
            raise ValueError(
                f"the labels are a stack of maps ({describe_axes(given.raster)}); take one of them with "
                f"select= (--select {given.spatial_axes[given.dates]}=0), or each with io.read_frames"
            )
        names = legend.names_over(given.raster.class_names)
        return cls(as_class_map(replace(given, original=original)), names, legend)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.given.image.spatial_shape

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files that were read, which no output may replace."""
        return (*self.given.raster.origin.paths, *self.legend.paths)

    @property
    def spacing(self) -> Array:
        return np.array(self.given.image.spacing[-len(self.shape) :])

    @property
    def size_name(self) -> str:
        return "area" if len(self.shape) == 2 else "volume"

    @property
    def size_unit(self) -> str:
        return size_unit(self.given.describe())

    def colours(self, codes: list[int]) -> dict[int, str]:
        return self.legend.colours_over(label_colours(codes, self.given.raster.palette))

    def class_columns(self, codes: Array) -> dict[str, Array]:
        """Return a table's column of labels, and one of names if any class has a name."""
        columns = {"label": codes.astype(np.int64)}
        if self.names:
            distinct, which = np.unique(columns["label"], return_inverse=True)
            names = np.array([self.names.get(code, "") for code in distinct.tolist()], object)
            columns["name"] = names[which]
        return columns

    def slabs(self) -> list[slice]:
        """Return ranges of the first axis that cover the map, each small enough to hold."""
        across = math.prod(self.shape[1:])
        thickness = SLAB_PIXELS // across
        data = self.given.image.data
        # A NumPy array or a wrapped one counts as one block.
        block = data.chunks[0] if isinstance(data, Windowed) else getattr(data, "chunksize", [1])[0]
        if block < self.shape[0]:
            thickness = max(thickness, min(block, MOST_SLAB_PIXELS // across))
        starts = range(0, self.shape[0], max(thickness, 1))
        return [slice(start, min(start + starts.step, starts.stop)) for start in starts]

    def read(self, slab: slice) -> tuple[Array, Array]:
        """Return a slab's ids, which are 0 where it is masked, and the code of each id from 1."""
        window = read_slab(self.given.image, slab)
        ids, codes = encode(window.values[0], window.valid)
        return ids.reshape(-1, *self.shape[1:]), codes

    @property
    def pixel_size(self) -> float | None:
        """The area or volume of a pixel, or None if it varies over the map."""
        return self.given.ground.constant if self.given.ground else float(self.spacing.prod())

    def pixel_areas(self, slab: slice) -> Array:
        """Return the area on the ground of each pixel of a slab of a map, as a flat array."""
        assert self.given.ground is not None
        return self.given.ground.within((slab.start, 0), (slab.stop - slab.start, self.shape[1])).ravel()

    def class_sizes(self) -> dict[int, float]:
        """Return the area or volume of each code."""
        sizes: Counter[int] = Counter()
        for slab in self.slabs():
            ids, codes = self.read(slab)
            if self.pixel_size is None:
                totals = np.bincount(ids.ravel(), self.pixel_areas(slab), len(codes) + 1)[1:]
            else:
                totals = np.multiply(count_ids(ids, len(codes)), self.pixel_size)
            sizes.update(dict(zip(map(int, codes), totals.tolist(), strict=True)))
        return dict(sizes)

    def coordinates(self, indices: Array) -> dict[str, Array]:
        """Return the image's own coordinates of some fractional indices, which are (places, axes)."""
        origin = self.given.raster.origin
        axes = self.given.spatial_axes
        if origin.frame and set(axes) <= set(origin.frame.moves):
            world = origin.frame.start + indices @ np.array([origin.frame.moves[axis] for axis in axes])
            return dict(zip("xyz", world.T, strict=False))
        titles = axes if set(axes) <= set("xyz") else "zyx"[-len(axes) :]
        columns = {}
        for title, axis, along, step in zip(titles, axes, indices.T, self.spacing, strict=True):
            ticks = origin.coordinates.coords.get(axis) if origin.has_coordinates else None
            if ticks is not None and axis in origin.coordinates.indexes and ticks.dtype.kind in "iuf":
                columns[title] = np.interp(along, np.arange(len(ticks)), ticks.values)
            else:
                columns[title] = (along + origin.starts.get(axis, 0)) * step
        return dict(sorted(columns.items()))

    def plane(self) -> Georeference:
        """Return what places shapes on the map: its georeference, or else its columns and rows of pixels."""
        origin = origin_of(self.given.raster)
        if len(self.shape) == 3:
            lengths = axis_lengths(self.given.raster)
            raise ValueError(
                f"points and polygons are flat, but the labels are a volume; take one slice with select= "
                f"(--select {min(self.given.spatial_axes, key=lengths.__getitem__)}=0)"
            )
        if origin.geo and origin.geo.transform:
            return origin.geo
        if origin.geo or is_on_earth(origin.coordinates):
            raise ValueError("the labels are not on an even grid, so shapes cannot be placed; regrid them")
        return Georeference(*plane_axes(self.given.raster), transform=(1, 0, 0, 0, 1, 0))

    def on_plane(self, corners: Array) -> Array:
        """Return x and y on the `plane` of some (places, axes), counted in pixels from the map's corner."""
        plane = self.plane()
        rows_first = self.given.spatial_axes[0] == plane.row_axis
        return plane.to_map(corners[:, ::-1] if rows_first else corners)
