"""An xarray DataArray as a Raster, by the CF conventions. NetCDF and Zarr files are read this way too."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import combining, normalize

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import mapped
from bayesmorph.inputs.cf_grid import GRID_ATTRIBUTES, describe_grid, numbers, role

FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset")
_NAMES_IN_FULL = "class_names"
_FROM_NETCDF = "original_shape"  # a key of the encoding that only xarray's NetCDF readers set
_OF_STORAGE = ("_FillValue", "_Unsigned", "actual_range", "coordinates", "_ARRAY_DIMENSIONS", "dtype")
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
    """`data` holds the array's values, which xarray may have decoded or not. The mask has all their axes."""
    if data.dtype == bool:
        # A comparison inherits the attributes of the values that it was made from.
        array = array.copy(deep=False)
        array.attrs = {key: value for key, value in array.attrs.items() if key in GRID_ATTRIBUTES}
    attributes, stored = array.attrs, np.dtype(data.dtype)
    if (meant := _meant_type(stored, attributes)) != stored:
        data = mapped(np.asarray, meant, data)
    nodata, mask = _missing(array, data)
    is_packed, (scale, offset) = bool(set(PACKING_ATTRIBUTES) & set(attributes)), _packing(attributes)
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


def _packing(attributes: Mapping[str, Any]) -> tuple[float, float]:
    scale, offset = (numbers(attributes.get(key)) for key in PACKING_ATTRIBUTES)
    return float([*scale, 1][0]), float([*offset, 0][0])


def _meant_type(stored: np.dtype[Any], attributes: Mapping[str, Any]) -> np.dtype[Any]:
    """Classic NetCDF has no unsigned types and no booleans, so attributes stand in for them."""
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
class _Allowed:
    """Rules out what `nodata` and NaN do not already. `decoded` is the scale and offset that xarray undid."""

    nodata: float | None
    fills: list[float]
    low: float
    high: float
    decoded: tuple[float, float] | None

    def __call__(self, values: NDArray[Any]) -> NDArray[np.bool]:
        stored = values if self.decoded is None else np.rint((values - self.decoded[1]) / self.decoded[0])
        with np.errstate(over="ignore"):
            allowed = ~((stored < self.low) | (stored > self.high))
            for fill in self.fills:
                allowed &= stored != fill
        return np.asarray(allowed if self.nodata is None else allowed | (values == self.nodata))


def _missing(array: Any, data: Any) -> tuple[float | None, Any]:
    """The nodata value, and a mask where that alone does not say what is missing."""
    attributes, encoding = array.attrs, array.encoding
    in_file = np.dtype(encoding.get("dtype", array.dtype))
    meant = _meant_type(in_file, {**encoding, **attributes})

    def as_meant(value: float) -> float:
        """The attributes of an unsigned variable may be signed, as its values are."""
        fits = in_file.kind in "iu" and np.iinfo(in_file).min <= value <= np.iinfo(in_file).max
        return np.array(value, in_file).astype(meant).item() if fits and meant != in_file else value

    low, high = (as_meant(limit) for limit in _valid_range({**encoding, **attributes}, in_file))
    fills = [as_meant(v) for key in FILL_ATTRIBUTES for v in numbers(attributes.get(key)) if v == v]
    default = _DEFAULT_FILLS.get(in_file.str[1:]) if _FROM_NETCDF in encoding else None
    if default and "_FillValue" not in {*attributes, *encoding} and (low, high) == (-np.inf, np.inf):
        fills.append(as_meant(default))
    if data.dtype.kind in "iu":
        fills = [v for v in fills if v % 1 == 0 and np.iinfo(data.dtype).min <= v <= np.iinfo(data.dtype).max]
    is_decoded = set(PACKING_ATTRIBUTES) & set(encoding) and in_file.kind in "iu" and data.dtype.kind == "f"
    nodata = fills[0] if fills and not is_decoded else None
    fills = [fill for fill in fills if fill != nodata]
    if data.dtype.kind in "iu" and low <= np.iinfo(data.dtype).min and high >= np.iinfo(data.dtype).max:
        low, high = -np.inf, np.inf
    if not fills and (low, high) == (-np.inf, np.inf):
        return nodata, None
    allowed = _Allowed(nodata, fills, low, high, _packing(encoding) if is_decoded else None)
    return nodata, mapped(allowed, bool, data)


def _valid_range(attributes: Mapping[str, Any], in_file: np.dtype[Any]) -> tuple[float, float]:
    """In stored units."""
    limits, low, high = (numbers(attributes.get(key)) for key in RANGE_ATTRIBUTES)
    if len(limits) != 2:
        limits = [[*low, -np.inf][0], [*high, np.inf][0]]
    scale, offset = _packing(attributes)
    stated = [np.asarray(attributes[key]).dtype.kind for key in RANGE_ATTRIBUTES if key in attributes]
    if "f" in stated and in_file.kind in "iu" and (scale, offset) != (1, 0):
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
