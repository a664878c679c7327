"""xarray's DataArray, whose axes have names and coordinates. xarray is never imported for other inputs."""

import sys
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

from bayesmorph.grid.raster import Raster, regular_step

BAND_NAMES = {"band", "bands", "channel", "channels", "c", "wavelength", "rgb", "class", "variable"}
SPACE_NAMES = {
    "x",
    "y",
    "z",
    "lat",
    "lon",
    "latitude",
    "longitude",
    "depth",
    "height",
    "row",
    "column",
    "slice",
}
GEOREFERENCE = ("crs", "crs_wkt", "transform", "grid_mapping", "res", "AREA_OR_POINT")


def is_data_array(value: object) -> bool:
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def _step(array: Any, name: str) -> tuple[float, str] | None:
    """The even step of a coordinate, and its unit."""
    if name not in array.coords or not (step := regular_step(array[name].values)):
        return None
    unit = str(array[name].attrs.get("units", ""))
    return abs(step), "degrees" if unit.startswith("degree") else unit


def as_raster(array: Any) -> Raster:
    axes = tuple(map(str, array.dims))
    named = [axis for axis, name in enumerate(axes) if name.lower() in BAND_NAMES]
    channel_axis: int | EllipsisType | None = ...
    if len(axes) > 2 and len(named) == 1:
        channel_axis = named[0]
    elif len(axes) <= 3 and all(name.lower() in SPACE_NAMES for name in axes):
        channel_axis = None
    steps = [_step(array, name) for axis, name in enumerate(axes) if axis != channel_axis]
    known = [step for step in steps if step is not None]
    comparable = len(known) == len(steps) and len({unit for _, unit in known}) == 1
    attributes = array.attrs
    return Raster(
        array.data,
        axes,
        channel_axis,
        nodata=next(
            (attributes[key] for key in ("_FillValue", "nodata", "missing_value") if key in attributes), None
        ),
        spacing=tuple(step for step, _ in known) if comparable else None,
        unit=(known[0][1] or None) if comparable else None,
        scale=(float(attributes["scale_factor"]),) if "scale_factor" in attributes else None,
        offset=(float(attributes["add_offset"]),) if "add_offset" in attributes else None,
    )


def band_names(array: Any, axis: int) -> tuple[str, ...] | None:
    """Only text names a band: numbers and dates change from one scene to the next."""
    name = array.dims[axis]
    if name not in array.coords or array[name].dtype.kind not in "UO":
        return None
    return tuple(map(str, array[name].values))


def aligned(name: str, other: Any, image: Any, axes: Sequence[str]) -> Any:
    """The data of `other`, in the order of the image's axes and coordinates."""
    if not is_data_array(image):
        if set(other.dims) == set(axes) and not other.indexes:
            return other.transpose(*axes).data
        if other.indexes:
            raise ValueError(f"{name} has coordinates but the image has none to match; pass {name}.values")
        return other.data
    if set(other.dims) != set(axes):
        raise ValueError(f"{name} has the axes {other.dims}, but the image's spatial axes are {tuple(axes)}")
    for axis in axes:
        if (
            axis in other.indexes
            and axis in image.indexes
            and not other.indexes[axis].equals(image.indexes[axis])
        ):
            ours, theirs, step = image.indexes[axis], other.indexes[axis], _step(image, axis)
            near = {"method": "nearest", "tolerance": step[0] / 100} if step else {}
            try:
                other = other.sortby(axis).sel({axis: ours}, **near)
            except KeyError:
                raise ValueError(
                    f"{name} is on another grid: its {axis} has {len(theirs)} values from {theirs[0]} to "
                    f"{theirs[-1]}, and the image's has {len(ours)} from {ours[0]} to {ours[-1]}"
                ) from None
    return other.transpose(*axes).data


def as_data_array(
    data: Any, like: Any, axes: Sequence[str], keep_values: bool, classes: Sequence[Any] | None
) -> Any:
    if keep_values:
        return like.copy(data=data)
    coordinates = {name: value for name, value in like.coords.items() if set(value.dims) <= set(axes)}
    if classes is not None:
        axes, coordinates = [*axes, "class"], coordinates | {"class": list(classes)}
    attributes = {key: like.attrs[key] for key in GEOREFERENCE if key in like.attrs}
    result = type(like)(data, dims=axes, coords=coordinates, attrs=attributes)
    result.name = None  # xarray would borrow the key of a Dask array
    if "grid_mapping" in like.encoding:
        result.encoding["grid_mapping"] = like.encoding["grid_mapping"]
    return result
