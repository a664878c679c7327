"""`write`: gather what an output keeps of its input, and hand it to the format."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from bayesmorph.core.guards import DEFAULT_MEMORY, byte_size, describe_shape
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Windowed, is_dask, mapped, windowed, without
from bayesmorph.inputs.axes import (
    band_axis,
    band_count,
    spatial_axes,
    spatial_shape,
    with_bands_along,
    without_bands,
)
from bayesmorph.inputs.dataarrays import as_raster, is_data_array
from bayesmorph.inputs.origin import Origin, origin_of
from bayesmorph.inputs.values import Packing, can_be_missing, possible_nodata, present_pixels
from bayesmorph.io.formats import choose_writer, gdal_writer, refuse_lossy_format
from bayesmorph.io.formats.picture import opaque_palette
from bayesmorph.io.job import Job, Kind, Progress
from bayesmorph.results.colours import class_colours
from bayesmorph.results.report import class_name
from bayesmorph.results.staging import PathLike, atomic, check_target

if TYPE_CHECKING:
    from bayesmorph.results.result import Result

# A window computed on demand costs several times its input and output: a halo, and working copies.
_WORKING_COPIES = 4


@dataclass(frozen=True)
class Legend:
    """The keywords of `write` that say what the values mean. None where they are not known."""

    kind: Kind | None = None
    nodata: float | None = None
    band_names: Sequence[str] | None = None
    colours: Mapping[int, str] | None = None
    class_names: Mapping[int, str] | None = None

    def completed_by(self, result: "Result") -> "Legend":
        """Return the legend with what a result says in place of each None."""
        if self.kind == "probabilities":
            names = [f"class {class_name(entry)}" for entry in result.summary()["classes"]]
            return replace(self, band_names=self.band_names or names)
        if result.model.kind.keeps_values and self.kind != "classes":
            # Without a legend's names, the map keeps its own attribute table.
            return replace(
                self,
                kind="cleaned",
                nodata=result.source.nodata if self.nodata is None else self.nodata,
                colours={**result.legend.colours, **(self.colours or {})} or None,
                class_names=self.class_names or (result.class_names if result.legend.names else None),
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
        if self.colours and not raster.palette and band_axis(raster) is None:
            raster = replace(raster, palette=_class_palette(raster.data.dtype, raster.nodata))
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
    """Return a result's input. A bare array's axes get letters, so that they are read back as a plane."""
    return _with_plain_names(result.source) if result.source.axes[0] == "axis 0" else result.source


def kind_by_shape(array: Any, like: Raster | None) -> Kind:
    """Return what bare values are, by their shape and type."""
    shape = tuple(array.shape)
    floats = np.dtype(array.dtype).kind == "f"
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
    if len(without(array.shape, bands)) not in (2, 3):
        raise ValueError(f"An image has two or three spatial axes, but the shape is {tuple(array.shape)}.")
    if is_data_array(array):
        return with_bands_along(as_raster(array), bands)
    return _with_plain_names(Raster(array, ("",) * ndim, bands))


def _with_plain_names(raster: Raster) -> Raster:
    names = list("zyx"[-len(spatial_axes(raster)) :])
    bands = band_axis(raster)
    if bands is not None:
        names.insert(bands, "band")
    return replace(raster, axes=tuple(names))


def fitted_to(like: Raster, shape: tuple[int, ...], kind: Kind) -> Raster:
    """Return the input with its axes settled; or refuse, if the output's shape does not fit it."""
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
    """Return probabilities as float32, and the scaled codes of a cleaned map packed as its input was."""
    values = values if is_dask(values) else windowed(values)
    if kind == "probabilities":
        return mapped(np.asarray, np.float32, values)
    is_unpacked = kind == "cleaned" and values.dtype == np.float64 and like.data.dtype != np.float64
    packing = Packing.of(like) if is_unpacked else None
    return mapped(packing.pack, packing.dtype, values) if packing else values


def describe(data: Windowed, like: Raster, kind: Kind, nodata: float | None) -> Raster:
    """Return the output as a raster, with all that its kind keeps of the input."""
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
    """Return the label that stands at every missing pixel of the input and nowhere else, or None."""
    if not can_be_missing(like):
        return None
    present = present_pixels(replace(like, data=windowed(like.data)))
    quiet = replace(job, progress=None)
    block = (1,) * labels.ndim
    for box, is_present in quiet.windows(present, block, None):
        if not is_present.all():
            value = labels[box].flat[is_present.argmin()]
            break
    else:
        return None
    agrees = all(((part != value) == present[box]).all() for box, part in quiet.windows(labels, block, None))
    return value.item() if agrees else None


def _class_palette(dtype: np.dtype[Any], nodata: float | None) -> dict[int, tuple[int, int, int, int]] | None:
    if dtype not in (np.uint8, np.uint16):
        return None
    transparent = {} if nodata is None else {int(nodata): (0, 0, 0, 0)}
    return _default_palette(np.iinfo(dtype).max + 1) | transparent


@cache
def _default_palette(codes: int) -> dict[int, tuple[int, int, int, int]]:
    # Code 1 takes the first colour, as in plots, which leaves the last for code 0.
    return opaque_palette(np.roll(class_colours(codes), 1, axis=0))


def _pixels_in_a_window(data: Windowed, like: Raster, memory: int | None) -> int:
    """Return how many pixels of an output and of its input fit in the `memory`."""
    total_bytes = byte_size(data.shape, data.dtype) + byte_size(like.data.shape, like.data.dtype)
    pixel_bytes = math.ceil(total_bytes / math.prod(spatial_shape(like)))
    return (memory or DEFAULT_MEMORY) // (_WORKING_COPIES * pixel_bytes)


def check_output(
    path: PathLike,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
    *,
    image: bool = True,
    like: Raster | None = None,
    creation_options: Mapping[str, object] | None = None,
) -> None:
    """Raise now what `write` would raise about the path, so that no work is wasted.

    Pass `image=False` for a file that `write` will not make, such as a plot or a model.
    """
    target = Path(path)
    origin = Origin() if like is None else origin_of(like)
    if image:
        refuse_lossy_format(target)
        choose_writer(target, origin, gdal_writer.checked_options(creation_options))
    check_target(target, overwrite, [*inputs, *origin.paths])


def write(
    path: PathLike,
    array: Any,
    *,
    like: Any = None,
    kind: Kind | None = None,
    nodata: float | None = None,
    overwrite: bool = False,
    creation_options: Mapping[str, object] | None = None,
    band_names: Sequence[str] | None = None,
    colours: Mapping[int, str] | None = None,
    class_names: Mapping[int, str] | None = None,
    memory: int | None = None,
    progress: Progress | None = None,
    compute: Callable[[Any], object] = lambda stores: stores.compute(),
) -> None:
    """Write a result on the grid of its input, in the format that the suffix names.

    Parameters
    ----------
    array
        A `Result`, which brings all that the other keywords describe. Or bare values: a NumPy, xarray or Dask
        array, or any object with `shape`, `dtype` and indexing by slices.
    like
        The input, from `read` or as a DataArray. Its georeference, affine, coordinates and spacing carry
        over.
    kind
        `"classes"` have a colour table. `"cleaned"` keeps the input's nodata, mask, palette, class names,
        tags, units and packing. `"probabilities"` are float32 with the classes last; a `Result` then writes
        its own. Bare values are probabilities if they are floats with an extra last axis, and else classes.
    nodata
        The value to tag as missing; NaN tags no class. For bare classes the default is the value that a
        DataArray declares, or else one that stands at the missing pixels of `like` and nowhere else.
    overwrite
        Whether an existing output may be replaced. The input never is.
    creation_options
        GDAL's creation options. Lossy ones are refused.
    band_names
        A name for each band, such as the classes of the probabilities.
    colours
        A "#rrggbb" for some codes, in place of the colour table's.
    class_names
        A name for some codes.
    memory
        The budget in bytes for computing and holding one window; 512 MiB by default.
    progress
        Called with the number of windows done and their total.
    compute
        Dask's workers write a Dask array to Zarr themselves. This is called with the Dask array whose blocks
        do the writing, and must return only when all are computed.
    """
    if kind is not None and kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}.")
    like = as_raster(like) if is_data_array(like) else like
    if like is not None and not isinstance(like, Raster):
        raise TypeError(
            f"like must be what bayesmorph.io.read returns, or a DataArray, not {type(like).__name__}."
        )
    legend = Legend(kind, nodata, band_names, colours, class_names)
    # Importing the class to ask would import the compiler.
    is_result = hasattr(array, "masked_label")
    like = source_of(array) if is_result and like is None else like
    check_output(path, overwrite, like=like, creation_options=creation_options)
    if is_result:
        legend = legend.completed_by(array)
        array = array.probabilities() if kind == "probabilities" else array.labels
    kind, nodata = legend.kind, legend.nodata
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise TypeError(f"Cannot write a {type(array).__name__}: pass a result or an array.")
    if np.dtype(array.dtype).kind not in "biuf" or 0 in array.shape:
        raise ValueError(f"Cannot write {describe_shape(array.shape)} values of type {array.dtype}.")
    values = array
    if is_data_array(array):
        if like is not None and set(array.dims) <= set(like.axes):
            array = array.transpose(*like.axes, missing_dims="ignore")
        declared = as_raster(array)
        values = declared.data
        nodata = declared.nodata if nodata is None else nodata
    kind = kind or kind_by_shape(array, like)
    grid = fitted_to(like or own_grid(array, kind), tuple(array.shape), kind)
    values = as_stored(values, grid, kind)

    target = Path(path)
    options = gdal_writer.checked_options(creation_options)
    data = windowed(values)
    pixels = _pixels_in_a_window(data, grid, memory)
    deferred = values if is_dask(values) else None
    classes = legend.colours if kind == "classes" else None
    job = Job(target, kind, options, pixels, progress, deferred, compute, classes=classes)
    if kind == "classes" and nodata is None and like is not None:
        nodata = label_of_missing_pixels(data, grid, job)
    raster = legend.added_to(describe(data, grid, kind, nodata))
    with atomic(target, overwrite=overwrite, inputs=raster.origin.paths) as staged:
        writer = choose_writer(target, raster.origin, options)
        writer(staged, raster, job)
