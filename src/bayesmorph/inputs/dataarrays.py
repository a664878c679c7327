"""Any array or Dataset as a Raster, by the CF conventions, and values back as a DataArray.

NetCDF, HDF5 and Zarr files are read this way too. xarray is not imported for other inputs.
"""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import combining, normalize

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import is_dask, mapped
from bayesmorph.inputs.axes import band_axis, settled, time_axis, unknown_axes, with_bands_along
from bayesmorph.inputs.cf_grid import GRID_ATTRIBUTES, describe_grid, mapping_path, numbers, role
from bayesmorph.inputs.values import plain_values

FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset")
_NAMES_IN_FULL = "class_names"
_FROM_NETCDF = "original_shape"  # a key of the encoding that only xarray's NetCDF readers set
_OF_STORAGE = ("_FillValue", "_Unsigned", "actual_range", "coordinates", "_ARRAY_DIMENSIONS", "dtype")
# Every attribute that changes how an array is read.
HEEDED_ATTRIBUTES = frozenset(
    (*FILL_ATTRIBUTES, *RANGE_ATTRIBUTES, *PACKING_ATTRIBUTES, *GRID_ATTRIBUTES, *_OF_STORAGE, "flag_values")
)
# What the NetCDF library leaves where nothing was written. A byte has no value to spare.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": float(np.float32(9.969209968386869e36)),
    "f8": 9.969209968386869e36,
}


def describe(array: Any, data: Any) -> Raster:
    """Return a DataArray's raster, not yet settled. `data` holds its values, decoded by xarray or not."""
    if data.dtype == bool:
        # A comparison inherits the attributes of the values that it was made from.
        array = array.copy(deep=False)
        array.attrs = {key: value for key, value in array.attrs.items() if key in GRID_ATTRIBUTES}
    attributes = array.attrs
    meant = _meant_type(np.dtype(data.dtype), attributes)
    if meant != data.dtype:
        data = mapped(np.asarray, meant, data)
    nodata, mask = _missing(array, data)
    is_packed = bool(set(PACKING_ATTRIBUTES) & set(attributes))
    scale, offset = _packing(attributes)
    dropped = [*GRID_ATTRIBUTES, *PACKING_ATTRIBUTES, *_OF_STORAGE]
    if set(PACKING_ATTRIBUTES) & set(array.encoding):
        dropped += RANGE_ATTRIBUTES  # they are in the units of the file, which xarray has undone
    kept = {key: value for key, value in attributes.items() if key not in dropped}
    bands = [axis for axis, name in enumerate(array.dims) if role(array, name) == "band"]
    return Raster(
        data,
        tuple(array.dims),
        bands[0] if len(bands) == 1 and array.ndim > 2 else None,
        mask=mask,
        nodata=nodata,
        scale=(scale,) if is_packed else None,
        offset=(offset,) if is_packed else None,
        origin=replace(describe_grid(array), name=array.name, attributes=kept),
        class_names=_class_names(attributes),
    )


def _first_number(attribute: Any, otherwise: float) -> Any:
    found = numbers(attribute)
    return found[0] if found else otherwise


def _packing(attributes: Mapping[str, Any]) -> tuple[float, float]:
    scale = _first_number(attributes.get("scale_factor"), 1)
    offset = _first_number(attributes.get("add_offset"), 0)
    return float(scale), float(offset)


def _meant_type(stored: np.dtype[Any], attributes: Mapping[str, Any]) -> np.dtype[Any]:
    """Return the type that the attributes ask for. Classic NetCDF has no unsigned types and no booleans."""
    if stored.kind not in "iu":
        return stored
    if attributes.get("dtype") == "bool":
        return np.dtype(bool)
    unsigned = str(attributes.get("_Unsigned")).lower()
    limits = [limit for key in RANGE_ATTRIBUTES for limit in numbers(attributes.get(key))]
    if unsigned == "true" or (stored == np.int8 and limits and min(limits) >= 0 and max(limits) > 127):
        return np.dtype(f"u{stored.itemsize}")
    return np.dtype(f"i{stored.itemsize}") if unsigned == "false" else stored


@dataclass(frozen=True)
class _IsValid:
    """A mask of the values that are in range and no fill. `decoded` is the packing that xarray undid."""

    nodata: float | None
    fills: list[float]
    low: float
    high: float
    decoded: tuple[float, float] | None

    def __call__(self, values: NDArray[Any]) -> NDArray[np.bool]:
        stored = values
        if self.decoded is not None:
            scale, offset = self.decoded
            stored = np.rint((values - offset) / scale)
        with np.errstate(over="ignore"):
            allowed = ~((stored < self.low) | (stored > self.high))
            for fill in self.fills:
                allowed &= stored != fill
        return np.asarray(allowed if self.nodata is None else allowed | (values == self.nodata))


def _missing(array: Any, data: Any) -> tuple[float | None, Any]:
    """Return the nodata value, and a mask where that alone does not say what is missing."""
    attributes, encoding = array.attrs, array.encoding
    in_file = np.dtype(encoding.get("dtype", array.dtype))
    meant = _meant_type(in_file, {**encoding, **attributes})

    def as_meant(value: float) -> float:
        """Return an attribute in the meant type: those of an unsigned variable may be signed."""
        fits = in_file.kind in "iu" and np.iinfo(in_file).min <= value <= np.iinfo(in_file).max
        return np.array(value, in_file).astype(meant).item() if fits and meant != in_file else value

    low, high = (as_meant(limit) for limit in _valid_range({**encoding, **attributes}, in_file))
    stated = [value for key in FILL_ATTRIBUTES for value in numbers(attributes.get(key))]
    fills = [as_meant(value) for value in stated if not math.isnan(value)]
    default = _DEFAULT_FILLS.get(in_file.str[1:]) if _FROM_NETCDF in encoding else None
    if default and "_FillValue" not in {*attributes, *encoding} and (low, high) == (-np.inf, np.inf):
        fills.append(as_meant(default))
    if data.dtype.kind in "iu":
        limits = np.iinfo(data.dtype)
        fills = [fill for fill in fills if fill % 1 == 0 and limits.min <= fill <= limits.max]
        if low <= limits.min and high >= limits.max:
            low, high = -np.inf, np.inf
    is_decoded = set(PACKING_ATTRIBUTES) & set(encoding) and in_file.kind in "iu" and data.dtype.kind == "f"
    nodata = fills[0] if fills and not is_decoded else None
    fills = [fill for fill in fills if fill != nodata]
    if not fills and (low, high) == (-np.inf, np.inf):
        return nodata, None
    allowed = _IsValid(nodata, fills, low, high, _packing(encoding) if is_decoded else None)
    return nodata, mapped(allowed, bool, data)


def _valid_range(attributes: Mapping[str, Any], in_file: np.dtype[Any]) -> tuple[float, float]:
    """Return the lowest and the highest valid value, in stored units."""
    limits = numbers(attributes.get("valid_range"))
    if len(limits) != 2:
        low = _first_number(attributes.get("valid_min"), -np.inf)
        high = _first_number(attributes.get("valid_max"), np.inf)
        limits = [low, high]
    scale, offset = _packing(attributes)
    kinds = [np.asarray(attributes[key]).dtype.kind for key in RANGE_ATTRIBUTES if key in attributes]
    if "f" in kinds and in_file.kind in "iu" and (scale, offset) != (1, 0):
        # Against the convention, many files give the range of packed integers as unpacked floats.
        limits = sorted(float(np.rint((limit - offset) / scale)) for limit in limits)
    return limits[0], limits[1]


def _class_names(attributes: Mapping[str, Any]) -> dict[int, str] | None:
    codes = numbers(attributes.get("flag_values"))
    names = str(attributes.get("flag_meanings", "")).split()
    if not codes or len(codes) != len(names) or not np.isfinite(codes).all():
        return None
    in_full = str(attributes.get(_NAMES_IN_FULL, "")).split("\n")
    if [_flag_meaning(name) for name in in_full] == names:
        names = in_full
    return dict(zip(map(int, codes), names, strict=True))


def _flag_meaning(name: str) -> str:
    """Return a name as one word of the few signs that CF allows."""
    unaccented = "".join(letter for letter in normalize("NFKD", name) if not combining(letter))
    return re.sub(r"[^A-Za-z0-9_.+@-]+", "_", unaccented.strip()) or "_"


def flag_attributes(class_names: Mapping[int, str], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the attributes that name the classes. Where CF's own alter a name, another keeps it."""
    names = [" ".join(name.split()) for name in class_names.values()]
    meanings = [_flag_meaning(name) for name in names]
    attributes = {
        "flag_values": np.array(list(class_names)).astype(dtype),
        "flag_meanings": " ".join(meanings),
    }
    return attributes if meanings == names else attributes | {_NAMES_IN_FULL: "\n".join(names)}


def is_data_array(value: object) -> bool:
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def is_dataset(value: object) -> bool:
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].Dataset)


def as_raster(array: Any) -> Raster:
    """Return a DataArray's raster. An axis whose role is not stated is left for the caller to settle."""
    raster = describe(array, array.data)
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
    """Return the names of the variables that have numbers on two or more axes, but for cells' bounds."""
    bounds = {each.attrs.get(key) for each in dataset.variables.values() for key in ("bounds", "climatology")}
    return [
        name
        for name, each in dataset.data_vars.items()
        if each.ndim >= 2 and each.dtype.kind in "biuf" and name not in bounds
    ]


def as_bands(dataset: Any) -> Any:
    """Return a Dataset's variables as the bands of one DataArray, less any single axes beside a plane."""
    names = image_variables(dataset)
    if len({frozenset(dataset[name].dims) for name in names}) != 1:
        found = "; ".join(f"{name} {dataset[name].dims}" for name in names) or "none"
        raise ValueError(
            f"a Dataset needs variables on one grid to be its bands, but has {found}; pick them with "
            "dataset[[name, ...]]"
        )
    first = dataset[names[0]]
    if mapping_path(first) in dataset.data_vars:
        dataset = dataset.set_coords(mapping_path(first))
    plane = describe(first, first.data).origin.spatial
    single = [name for name in first.dims if plane and name not in plane and first.sizes[name] == 1]
    layers = [dataset[name].transpose(*first.dims).squeeze(single) for name in names]
    values, of_values = _in_one_form([describe(layer, layer.data) for layer in layers])
    of_grid = {key: value for key, value in (dataset.attrs | first.attrs).items() if key in GRID_ATTRIBUTES}
    data = values[0]
    axes = layers[0].dims
    coordinates = dict(layers[0].coords)
    if len(names) > 1:
        data = np.stack(values)
        axes = ("variable", *axes)
        coordinates["variable"] = names
    array = type(first)(data, coordinates, axes, attrs=of_grid | of_values)
    return _with_grid_mapping(array, first)


def _in_one_form(rasters: Sequence[Raster]) -> tuple[list[Any], dict[str, Any]]:
    """Return the values, and the attributes for them all. Those stored differently become floats with NaN."""
    forms = {(each.data.dtype, each.nodata, each.scale, each.offset) for each in rasters}
    if len(forms) > 1 or any(each.mask is not None for each in rasters):
        floats = (replace(each, data=each.data.astype(np.result_type(each.data, "f4"))) for each in rasters)
        return [plain_values(replace(each, channel_axis=None), math.nan) for each in floats], {}
    first = rasters[0]
    attributes = {} if first.nodata is None else {"_FillValue": first.nodata}
    if first.scale and first.offset:
        attributes |= {"scale_factor": first.scale[0], "add_offset": first.offset[0]}
    return [each.data for each in rasters], attributes


def as_data_array(data: Any, like: Any, axes: Sequence[str], classes: Sequence[Any] | None = None) -> Any:
    """Return other values on the grid of a DataArray. `classes` names their extra last axis."""
    coordinates = {name: value for name, value in like.coords.items() if set(value.dims) <= set(axes)}
    if classes is not None:
        axes = [*axes, "class"]
        coordinates["class"] = list(classes)
    attributes = {key: like.attrs[key] for key in GRID_ATTRIBUTES if key in like.attrs}
    array = type(like)(data, dims=axes, coords=coordinates, attrs=attributes)
    return _with_grid_mapping(array, like)


def _with_grid_mapping(array: Any, like: Any) -> Any:
    array.name = None  # xarray would borrow the key of a Dask array
    if "grid_mapping" in like.encoding:
        array.encoding["grid_mapping"] = like.encoding["grid_mapping"]
    return array


def declare_nodata(array: Any, nodata: float) -> None:
    """State a DataArray's nodata where rioxarray and xarray look. Among integers, NaN stands for none."""
    is_declared = set(FILL_ATTRIBUTES) & {*array.attrs, *array.encoding}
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
        _as_array(name, source.data)  # only for its checks
        return as_raster(source)
    if isinstance(source, Raster):
        return replace(source, data=_as_array(name, source.data))
    data = _as_array(name, source)
    return Raster(data, tuple(f"axis {axis}" for axis in range(len(data.shape))), ...)
