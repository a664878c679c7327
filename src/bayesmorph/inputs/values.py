"""What a raster's stored values mean: which are missing, and what the others stand for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import all_along, all_of, mapped, repeated
from bayesmorph.inputs.axes import band_axis, bands_differ_in_packing

# Packing moves a value by half a step at most; the rest allows for a scale that is stored as float32.
_PACKING_ERROR = 0.51


@dataclass(frozen=True)
class Packing:
    """value = stored * scale + offset. `missing` is the stored value that unpacks to NaN."""

    scale: float
    offset: float
    dtype: DTypeLike
    missing: float | None = None

    @classmethod
    def of(cls, raster: Raster) -> "Packing | None":
        """Return the one packing of all bands, or None if the values are stored as they are."""
        if bands_differ_in_packing(raster):
            raise ValueError("the bands differ in scale or offset, so they are not layers of one kind")
        scale = raster.scale[0] if raster.scale else 1.0
        offset = raster.offset[0] if raster.offset else 0.0
        if (scale, offset) == (1, 0):
            return None
        return cls(scale, offset, np.dtype(raster.data.dtype).newbyteorder("="), raster.nodata)

    def unpack(self, stored: NDArray[Any]) -> NDArray[np.float64]:
        """Return the values, rounded to whole numbers where the packing alone has moved them off one."""
        values = np.ma.filled(stored.astype(float), np.nan) * self.scale + self.offset
        # Adding zero turns -0 into 0.
        whole = np.rint(values) + 0.0
        is_coarse = np.dtype(self.dtype).kind != "f" and abs(self.scale) < 1
        slack = _PACKING_ERROR * abs(self.scale) if is_coarse else np.abs(values) * np.finfo("f4").eps
        values = np.where(np.abs(values - whole) <= slack, whole, values)
        return values if self.missing is None else np.where(stored == self.missing, np.nan, values)

    def pack(self, values: NDArray[Any]) -> NDArray[Any]:
        stored = (values - self.offset) / self.scale
        dtype = np.dtype(self.dtype)
        if dtype.kind != "f":
            stored = np.rint(stored).clip(np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
        if self.missing is not None or dtype.kind != "f":
            stored = np.where(np.isnan(stored), self.missing or 0, stored)
        return np.asarray(stored, dtype)


def is_present(values: NDArray[Any], nodata: float | None) -> NDArray[np.bool]:
    stored = np.ma.getdata(values)
    present = np.isfinite(stored)
    # Otherwise the mask may be a single boolean, against which NumPy's `&` is ten times as slow.
    if np.ma.is_masked(values):
        present &= ~np.ma.getmask(values)
    with np.errstate(over="ignore"):
        return np.asarray(present if nodata is None else present & (stored != nodata))


def possible_nodata(nodata: float | None, dtype: np.dtype[Any]) -> float | None:
    """Return the tag, or None if no value can equal it: cast to bytes, -9999 would hide a class."""
    if nodata is None or dtype.kind == "f":
        return nodata
    limits = np.iinfo("u1" if dtype.kind == "b" else dtype.name)
    # A tag that was read as a float has rounded the largest 64-bit integers up.
    return nodata if limits.min <= nodata <= float(limits.max) and nodata % 1 == 0 else None


def can_be_missing(raster: Raster) -> bool:
    is_masked = np.ma.isMaskedArray(getattr(raster.data, "_meta", raster.data))
    return raster.mask is not None or raster.nodata is not None or is_masked or raster.data.dtype.kind == "f"


def present_pixels(raster: Raster) -> Any:
    """Return where every band has a value, as an array that is as lazy as the raster."""
    present = mapped(partial(is_present, nodata=raster.nodata), bool, raster.data)
    bands = band_axis(raster)
    return all_of([present if bands is None else all_along(present, bands), raster.mask])


def plain_values(raster: Raster, fill: float | None) -> Any:
    """Return the unpacked values, with `fill` where they are missing unless that is None."""
    if packing := Packing.of(raster):
        packing = replace(packing, missing=None) if fill is None else packing
        raster = replace(raster, data=mapped(packing.unpack, float, raster.data), nodata=None)
    if fill is None or not can_be_missing(raster):
        return raster.data
    masks = [] if raster.mask is None else [raster.mask]
    bands = band_axis(raster)
    if bands is not None:
        masks = [repeated(mask, bands, raster.data.shape[bands]) for mask in masks]
    return mapped(partial(_filled, nodata=raster.nodata, fill=fill), raster.data.dtype, raster.data, *masks)


def _filled(values: NDArray[Any], *masks: Any, nodata: float | None, fill: float) -> NDArray[Any]:
    present = reduce(np.logical_and, masks, is_present(values, nodata))
    stored = np.ma.getdata(values)
    return np.asarray(stored if present.all() else np.where(present, stored, stored.dtype.type(fill)))


def codes_by_name(names: Iterable[str], known: Mapping[int, str]) -> dict[str, int]:
    """Return the code of each name that is among the `known` ones.

    Formats replace spaces, signs and accents. So a name without an exact match pairs with one that has the
    same letters and digits, if neither could be another.
    """

    def letters(name: str) -> str:
        # Some signs tell classes apart, as in "CD8+" and "CD8-", or "<5 m" and ">5 m".
        return "".join(re.findall(r"[^\W_]|[+<>]|-$", normalize("NFKD", name).casefold()))

    names = list(names)
    exact = {normalize("NFC", name): code for code, name in known.items()}
    found = {name: exact[name] for name in names if name in exact}
    free = {code: letters(name) for code, name in known.items() if code not in found.values()}
    unmatched = {name: letters(name) for name in names if name not in found}
    counts = Counter([*free.values(), *unmatched.values()])
    code_of = {key: code for code, key in free.items() if key and counts[key] == 2}
    return found | {name: code_of[key] for name, key in unmatched.items() if key in code_of}


def class_codes(classes: Any, names: Mapping[int, str] | None) -> list[Any]:
    """Return the code of one class or of several, each given by its code or by one of the `names`."""
    is_single = isinstance(classes, str) or not isinstance(classes, Iterable)
    codes = []
    for each in [classes] if is_single else classes:
        if not isinstance(each, str):
            codes.append(each)
        elif found := codes_by_name([each], names or {}):
            codes.append(found[each])
        elif names:
            listed = ", ".join(map(repr, names.values()))
            raise ValueError(f"no class is named {each!r}; the names are {listed}")
        else:
            raise ValueError(f"no class is named {each!r}; give its code, or name it in a legend (--legend)")
    return codes
