"""An array or a Dataset as a Raster, and values as a DataArray. xarray is not imported for other inputs."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import is_dask
from bayesmorph.inputs import cf
from bayesmorph.inputs.axes import band_axis, settled, time_axis, unknown_axes, with_bands_along
from bayesmorph.inputs.cf_grid import GRID_ATTRIBUTES, mapping_path
from bayesmorph.inputs.values import plain_values


def is_data_array(value: object) -> bool:
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def is_dataset(value: object) -> bool:
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].Dataset)


def as_raster(array: Any) -> Raster:
    """As in a file, an axis whose role the names do not give is left for the caller to settle."""
    raster = cf.describe(array, array.data)
    unknown = unknown_axes(raster)
    if band_axis(raster) is not None:
        is_in_doubt = bool(time_axis(raster)) and 1 not in array.shape
    elif array.ndim == 3 and len(unknown) == 1 and array.sizes[unknown[0]] == 1:
        # Beside a known plane, such an axis is no depth.
        return with_bands_along(raster, raster.axes.index(unknown[0]))
    else:
        is_in_doubt = array.ndim > 2 and bool(unknown)
    return replace(raster, channel_axis=...) if is_in_doubt else settled(raster)


def image_variables(dataset: Any) -> list[str]:
    ends = {each.attrs.get(key) for each in dataset.variables.values() for key in ("bounds", "climatology")}
    return [
        name
        for name, each in dataset.data_vars.items()
        if each.ndim >= 2 and each.dtype.kind in "biuf" and name not in ends
    ]


def as_bands(dataset: Any) -> Any:
    """A Dataset's variables as the bands of one DataArray, without the axes of length one beside a plane."""
    names = image_variables(dataset)
    if len({frozenset(dataset[name].dims) for name in names}) != 1:
        found = "; ".join(f"{name} {dataset[name].dims}" for name in names) or "none"
        raise ValueError(
            f"a Dataset needs variables on one grid to be its bands, but has {found}; pick them with "
            "dataset[[name, ...]]"
        )
    first = dataset[names[0]]
    if (mapping := mapping_path(first)) in dataset.data_vars:
        dataset = dataset.set_coords(mapping)
    plane = cf.describe(first, first.data).origin.spatial
    single = [name for name in first.dims if plane and name not in plane and first.sizes[name] == 1]
    layers = [dataset[name].transpose(*first.dims).squeeze(single) for name in names]
    rasters = [cf.describe(layer, layer.data) for layer in layers]
    attributes = {
        key: value for key, value in (dataset.attrs | first.attrs).items() if key in GRID_ATTRIBUTES
    }
    if len({(each.data.dtype, each.nodata, each.scale, each.offset) for each in rasters}) == 1 and all(
        each.mask is None for each in rasters
    ):
        values, alike = [each.data for each in rasters], rasters[0]
        attributes |= {} if alike.nodata is None else {"_FillValue": alike.nodata}
        if alike.scale and alike.offset:
            attributes |= {"scale_factor": alike.scale[0], "add_offset": alike.offset[0]}
    else:
        floats = (replace(each, data=each.data.astype(np.result_type(each.data, "f4"))) for each in rasters)
        values = [plain_values(replace(each, channel_axis=None), math.nan) for each in floats]
    data, axes, coordinates = values[0], layers[0].dims, dict(layers[0].coords)
    if len(names) > 1:
        data, axes, coordinates = np.stack(values), ("variable", *axes), coordinates | {"variable": names}
    return _placed(type(first)(data, coordinates, axes, attrs=attributes), first)


def as_data_array(data: Any, like: Any, axes: Sequence[str], classes: Sequence[Any] | None = None) -> Any:
    """Other values on the grid of a DataArray. `classes` names their extra last axis."""
    coordinates = {name: value for name, value in like.coords.items() if set(value.dims) <= set(axes)}
    if classes is not None:
        axes, coordinates = [*axes, "class"], coordinates | {"class": list(classes)}
    attributes = {key: like.attrs[key] for key in GRID_ATTRIBUTES if key in like.attrs}
    return _placed(type(like)(data, dims=axes, coords=coordinates, attrs=attributes), like)


def _placed(array: Any, like: Any) -> Any:
    array.name = None  # xarray would borrow the key of a Dask array
    if "grid_mapping" in like.encoding:
        array.encoding["grid_mapping"] = like.encoding["grid_mapping"]
    return array


def declare_nodata(array: Any, nodata: float) -> None:
    """Put it where rioxarray and xarray look. NaN stands for none among integers."""
    is_declared = set(cf.FILL_ATTRIBUTES) & {*array.attrs, *array.encoding}
    if not is_declared and (array.dtype.kind == "f" or not math.isnan(nodata)):
        array.attrs["_FillValue"] = array.dtype.type(nodata)


def _as_array(name: str, array: Any) -> Any:
    is_windowed = is_dask(array) or (hasattr(array, "chunks") and hasattr(array, "shape"))
    if isinstance(array, str | bytes) or hasattr(array, "__fspath__"):
        raise TypeError(f"{name} must be an array, not a path; open a file with bayesmorph.io.read")
    if not is_windowed:
        array = array if np.ma.isMaskedArray(array) else np.asarray(array)
    if np.dtype(array.dtype).kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def raster_of(name: str, source: Any) -> Raster:
    """Return any kind of array as a Raster. `name` is for messages."""
    source = as_bands(source) if is_dataset(source) else source
    if is_data_array(source):
        _as_array(name, source.data)
        return as_raster(source)
    if isinstance(source, Raster):
        return replace(source, data=_as_array(name, source.data))
    data = _as_array(name, source)
    return Raster(data, tuple(f"axis {axis}" for axis in range(len(data.shape))), ...)
