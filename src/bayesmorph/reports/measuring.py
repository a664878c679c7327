"""`objects`: number the patches of a class map a slab at a time, measure them, and outline them."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bayesmorph import io
from bayesmorph.core.codes import look_up, representable
from bayesmorph.core.image import unpacked, whole
from bayesmorph.core.windows import Box, Windowed, indices, is_dask, replaced
from bayesmorph.inputs.alignment import onto
from bayesmorph.inputs.axes import spatial_shape, without_bands
from bayesmorph.inputs.dataarrays import raster_of
from bayesmorph.inputs.interpretation import ChannelAxis, Input, as_measurements, interpret
from bayesmorph.inputs.origin import origin_of
from bayesmorph.inputs.shapes import Geometries
from bayesmorph.inputs.units import DEGREE
from bayesmorph.inputs.values import class_codes
from bayesmorph.io.features import is_feature_file, write_features
from bayesmorph.io.stored import RawFile
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.graphs import groups_of
from bayesmorph.methods.shared.sieve import CONNECTIVITIES, checked_connectivity
from bayesmorph.reports.label_image import LabelImage, read_slab
from bayesmorph.reports.outlines import outlines
from bayesmorph.reports.patches import Runs
from bayesmorph.reports.splitting import split_at_necks
from bayesmorph.results.legend import ClassLegend
from bayesmorph.results.report import counted, mean_titles
from bayesmorph.results.staging import PathLike

MOST_SPLIT_PIXELS = 1 << 28  # Splitting takes about 40 bytes for each.


@dataclass(frozen=True, eq=False)
class _Finder:
    """Finds the pieces of objects in a slab. `chosen` holds the codes, or is None for all but `skipped`."""

    source: LabelImage
    chosen: Array | None
    skipped: list[int]
    diagonals: bool
    split: bool

    def slabs(self) -> list[slice]:
        """Return ranges of the first axis. Each starts with the last row or slice of the one before."""
        if self.split:
            return [slice(0, self.source.shape[0])]
        return [slice(max(slab.start - 1, 0), slab.stop) for slab in self.source.slabs()]

    def find(self, slab: slice) -> tuple[Runs, Array]:
        """Return the runs in a slab, and the code of each of their patches."""
        ids, codes = self.source.read(slab)
        is_wanted = ~np.isin(codes, self.skipped) if self.chosen is None else np.isin(codes, self.chosen)
        if not is_wanted.all():
            table = np.arange(len(codes) + 1, dtype=ids.dtype)
            table[1:][~is_wanted] = 0
            every_id, ids = ids, np.empty_like(ids)
            look_up(every_id, table, ids)
        parts = split_at_necks(ids, self._ground_spacing(), self.diagonals) if self.split else ids
        runs = Runs.of(parts, self.diagonals)
        patch_codes = np.empty(runs.count, codes.dtype)
        patch_codes[runs.patches] = codes[ids[*runs.starts] - 1]
        return runs, patch_codes

    def _ground_spacing(self) -> Array:
        """Return the pixel's sides, with a degree of longitude as short as it is in the middle of the map."""
        spacing = self.source.spacing
        geo = self.source.given.raster.origin.geo
        if geo and geo.transform and self.source.given.raster.unit == DEGREE and len(spacing) == 2:
            latitude = self.source.on_plane(np.array([self.source.shape]) / 2)[0, 1]
            spacing[self.source.given.spatial_axes.index(geo.column_axis)] *= math.cos(math.radians(latitude))
        return spacing


def _sums(source: LabelImage, image: Input | None, slab: slice, runs: Runs, overlap: int) -> dict[str, Array]:
    """Return what adds up over the pieces of an object, as (quantities, patches of the slab).

    The slab's first `overlap` rows or slices have been counted in the one before.
    """

    def over_runs(values: Iterable[Array]) -> Array:
        is_new = runs.starts[0] >= overlap
        return np.array([np.bincount(runs.patches, each * is_new, runs.count) for each in values])

    def over_pixels(groups: Array, values: Iterable[Array | None]) -> Array:
        return np.array([np.bincount(groups, each, runs.count + 1)[1:] for each in values])

    firsts = runs.starts.copy()
    firsts[0] += slab.start
    lasts = firsts.copy()
    lasts[-1] += runs.lengths - 1
    is_at_edge = (firsts == 0) | (lasts == np.array(source.shape)[:, None] - 1)
    sums = {
        "pixels": over_runs([runs.lengths]),
        "indices": over_runs((firsts + lasts) / 2 * runs.lengths),
        "runs_at_edge": over_runs([is_at_edge.any(axis=0)]),
    }
    if image is None and source.pixel_size is not None:
        return sums
    new = slice(slab.start + overlap, slab.stop)
    patches = runs.painted(np.arange(1, runs.count + 1))[overlap:].ravel()
    if source.pixel_size is None:
        sums["size"] = over_pixels(patches, [source.pixel_areas(new)])
    if image is not None:
        window = read_slab(image.image, new)
        if window.valid is not None:
            patches *= window.valid.ravel()
        sums["measured"] = over_pixels(patches, [None])
        sums["values"] = over_pixels(patches, unpacked(window.flat(), window.packing))
    return sums


def _table(source: LabelImage, image: Input | None, codes: Array, sums: dict[str, Array]) -> dict[str, Array]:
    """Return the objects' columns, from their codes and their `_sums`."""
    pixels = sums["pixels"][0]
    size = sums["size"][0] if source.pixel_size is None else pixels * source.pixel_size
    diameter = np.sqrt(4 * size / np.pi) if len(source.shape) == 2 else np.cbrt(6 * size / np.pi)
    table = {
        "object": np.arange(1, len(codes) + 1),
        **source.class_columns(codes),
        "pixels": pixels.astype(np.int64),
        source.size_name: size,
        "unit": np.full(len(codes), source.size_unit, object),
        **source.coordinates((sums["indices"] / pixels).T),
        "diameter": diameter,
        "touches_edge": sums["runs_at_edge"][0] > 0,
    }
    if image is not None:
        with np.errstate(invalid="ignore"):
            means = sums["values"] / sums["measured"]
        table.update(zip(mean_titles(len(means), image.raster.band_names), means, strict=True))
    return table


class _Numbered(Windowed):
    """The objects' numbers. `numbers` has those of each slab's patches, and `kept` its runs, or None."""

    def __init__(self, finder: _Finder, numbers: list[Array], kept: list[Runs | None]) -> None:
        shape = finder.source.shape
        super().__init__(shape, numbers[0].dtype, (finder.slabs()[0].stop, *shape[1:]))
        self.finder, self.numbers, self.kept = finder, numbers, kept

    def slabs(self, wanted: slice = slice(None)) -> Iterator[tuple[slice, Array]]:
        """Yield the range and the numbers of each slab that a range of the first axis meets."""
        first, last, _ = wanted.indices(self.shape[0])
        for slab, numbers, runs in zip(self.finder.slabs(), self.numbers, self.kept, strict=True):
            if slab.start < last and first < slab.stop:
                yield slab, (runs or self.finder.find(slab)[0]).painted(numbers)

    def window(self, box: Box) -> Array:
        out = np.empty([len(indices(part)) for part in box], self.dtype)
        rows = np.array(indices(box[0]))
        for slab, numbers in self.slabs(box[0]):
            among = slice(*rows.searchsorted([slab.start, slab.stop]))
            out[among] = numbers[rows[among] - slab.start, *box[1:]]
        return out


class Objects:
    """The objects of a class map, as `bayesmorph.objects` returns them.

    Attributes
    ----------
    table
        A dict of columns, as `pandas.DataFrame` takes it, with a row for each object.
    """

    def __init__(self, table: dict[str, Array], numbered: _Numbered, inputs: Sequence[Path]) -> None:
        self.table = table
        self._numbered = numbered
        self._source = numbered.finder.source
        self._inputs = inputs

    def __len__(self) -> int:
        return len(self.table["object"])

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'object')}, with the columns {', '.join(self.table)}>"

    @cached_property
    def labels(self) -> Any:
        """The objects, numbered from 1 in the array's order, and 0 elsewhere. It is as lazy as the input."""
        given = self._source.given
        numbers: Any = self._numbered
        if is_dask(given.image.data):
            import dask.array

            meta = np.empty((0,) * numbers.ndim, numbers.dtype)
            numbers = dask.array.from_array(numbers, numbers.chunks, name=False, meta=meta)
        elif isinstance(given.image.data, np.ndarray):
            numbers = numbers[...]
        return given.like_input(numbers, nodata=0)

    def summary(self) -> dict[str, Any]:
        """Return a JSON-ready count of the objects, and of each class's, with their total and median size."""
        name = self._source.size_name
        classes = []
        for label in np.unique(self.table["label"]).tolist():
            own = self.table["label"] == label
            entry = {"label": label}
            if label in self._source.names:
                entry["name"] = self._source.names[label]
            entry["objects"] = int(own.sum())
            entry["touching_edge"] = int(self.table["touches_edge"][own].sum())
            entry["pixels"] = int(self.table["pixels"][own].sum())
            entry[name] = float(self.table[name][own].sum())
            entry[f"median_{name}"] = float(np.median(self.table[name][own]))
            classes.append(entry)
        return {"objects": len(self), "unit": self._source.size_unit, "classes": classes}

    def polygons(self) -> Geometries:
        """Return each object's outline as a valid Shapely geometry, in the map's CRS or else in pixels.

        Parts that touch only at a corner make a multipolygon.
        """
        self._source.plane()  # refuses a volume or an uneven grid
        return outlines(self._numbered.slabs(), self._source.on_plane)

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table as .csv, the polygons with it as .gpkg, .geojson or .shp, or else the `labels`."""
        target = Path(path)
        check_output(target, overwrite, self._inputs)
        if target.suffix.lower() == ".csv":
            io.write_table(target, self.table, overwrite=overwrite)
        elif is_feature_file(target):
            colours = self._source.colours(np.unique(self.table["label"]).tolist())
            crs = self._source.plane().crs
            write_features(target, self.polygons(), "MultiPolygon", self.table, crs, overwrite, colours)
        else:
            self._write_image(target, overwrite)

    def _write_image(self, target: Path, overwrite: bool) -> None:
        numbered = self._numbered
        # A writer asks for blocks, which would each need their slabs found again; so they wait in a file.
        with TemporaryDirectory(".partial", ".", target.parent) as folder:
            spool = RawFile.append_to(Path(folder, "numbers"), numbered.shape, numbered.dtype)
            for slab, numbers in numbered.slabs():
                spool[replaced(whole(numbered.shape), 0, slab)] = numbers
            io.write(
                target, spool, like=self._source.given.raster, kind="classes", nodata=0, overwrite=overwrite
            )


def check_output(path: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Raise now what `Objects.write` would raise about the path."""
    io.check_output(path, overwrite, inputs, image=False)
    if not (path.suffix.lower() == ".csv" or is_feature_file(path)):
        try:
            io.check_output(path, overwrite)
        except ValueError as error:
            raise ValueError(f"{error} A table takes .csv, and polygons .gpkg, .geojson or .shp.") from None


def _measurements(image: Any, channel_axis: ChannelAxis, source: LabelImage) -> Input:
    """Return an image on the grid of the labels. Its bands lie along the axis that the labels lack."""
    raster = raster_of("the image", image)
    if channel_axis is ...:
        raster = without_bands(raster, source.shape)
    raster = interpret(raster, channel_axis, None, None, None, None).raster
    if sorted(spatial_shape(raster)) != sorted(source.shape):
        raise ValueError(
            f"the image has the shape {spatial_shape(raster)}, but the labels have {source.shape}"
        )
    aligned = onto(raster, source.given.raster, "the image")
    return as_measurements(interpret(aligned, ..., None, None, None, None))


def objects(
    labels: Any,
    classes: int | str | Iterable[int | str] | None = None,
    *,
    image: Any = None,
    split: bool = False,
    connectivity: int | None = None,
    legend: ClassLegend | None = None,
    channel_axis: ChannelAxis = ...,
    mask: Any = None,
    nodata: float | None = None,
    spacing: Sequence[float] | None = None,
) -> Objects:
    """Number and measure the connected patches of a class map.

    Parameters
    ----------
    labels
        A 2-D or 3-D class map, or a `Result`. Without `split`, a lazy one is read a slab at a time.
    classes
        The codes or names of the classes. By default all; but 0 is taken for the background, unless it has
        a name or the map has another nodata.
    image
        Measurements on the same grid. The table then has each object's mean in each band.
    split
        Whether to part round objects that touch.
    connectivity
        The neighbours that join a patch: 4 or 8, and 6 or 26 in a volume. By default all.
    legend
        Names and colours for the classes.
    channel_axis
        The axis of the bands of `image`. By default it is the first one that the labels lack.
    mask, nodata, spacing
        As for `segment`. They describe the labels.
    """
    source = LabelImage.of(labels, legend, mask, nodata, spacing)
    ndim = len(source.shape)
    diagonals = checked_connectivity(connectivity, ndim) == max(CONNECTIVITIES[ndim])
    if split and math.prod(source.shape) > MOST_SPLIT_PIXELS:
        raise ValueError(
            f"split holds the whole map in memory, and takes at most {MOST_SPLIT_PIXELS:,} pixels, not "
            f"{math.prod(source.shape):,}; crop the map, or do without split"
        )
    wanted = None if classes is None else class_codes(classes, source.names)
    chosen = None if wanted is None else representable(wanted, source.given.image.data.dtype)
    zero_is_class = 0 in source.names or bool(source.given.image.nodata)
    finder = _Finder(source, chosen, [] if zero_is_class else [0], diagonals, split)
    measurements = None if image is None else _measurements(image, channel_axis, source)
    image_paths = origin_of(image).paths if isinstance(image, io.Raster) else ()
    found = _find_and_measure(finder, measurements, [*source.paths, *image_paths])
    absent = np.setdiff1d(wanted or [], found.table["label"]).tolist()
    if absent:
        warnings.warn(f"the map has no pixel of the class {', '.join(map(str, absent))}", stacklevel=2)
    return found


def _find_and_measure(finder: _Finder, measurements: Input | None, inputs: Sequence[Path]) -> Objects:
    """Measure the pieces in each slab, and join those that share a run with the slab before."""
    source = finder.source
    keeps_runs = finder.split or source.given.image.in_memory
    kept: list[Runs | None] = []
    codes, sums, links = [], [], []
    pieces = 0
    at_seam = None  # the piece of each run in the last row or slice so far
    for slab in finder.slabs():
        runs, slab_codes = finder.find(slab)
        piece_of_run = runs.patches + pieces
        if at_seam is not None:
            links.append(np.stack([at_seam, piece_of_run[: len(at_seam)]]))
        sums.append(_sums(source, measurements, slab, runs, overlap=0 if at_seam is None else 1))
        codes.append(slab_codes)
        kept.append(runs if keeps_runs else None)
        at_seam = piece_of_run[runs.starts[0] == runs.shape[0] - 1]
        pieces += runs.count

    owners = groups_of(links, pieces)
    count = int(owners.max(initial=-1)) + 1
    totals = {}
    for name in sums[0]:
        quantities = np.concatenate([each[name] for each in sums], axis=1)
        totals[name] = np.array([np.bincount(owners, row, count) for row in quantities], float)
    object_codes = np.empty(count, codes[0].dtype)
    object_codes[owners] = np.concatenate(codes)

    numbers = (owners + 1).astype(np.uint16 if count < 1 << 16 else np.uint32)
    by_slab = np.split(numbers, np.cumsum([len(each) for each in codes[:-1]], dtype=int))
    return Objects(
        _table(source, measurements, object_codes, totals), _Numbered(finder, by_slab, kept), inputs
    )
