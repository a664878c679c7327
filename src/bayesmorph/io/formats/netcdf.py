"""NetCDF through xarray and netCDF4, and other HDF5 through h5py."""

import json
import posixpath
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import byte_size, encoding, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box
from bayesmorph.inputs.axes import band_axis, unnamed_axes
from bayesmorph.inputs.dataarrays import RANGE_ATTRIBUTES
from bayesmorph.inputs.origin import with_origin
from bayesmorph.io.formats import cf
from bayesmorph.io.formats.choice import choose_image
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Handles, Stored, row_chunks, storable

_OF_DIMENSION_SCALES = ("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST")


def read(path: Path, variable: str | None) -> Raster:
    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    if is_classic:
        _check_complete(path)
    else:
        handles = Handles(_open_hdf5, path)
        with _open_hdf5(path) as file:
            if not _is_netcdf(file):
                return _read_hdf5(handles, file, variable)
    require("netCDF4", "netcdf")
    groups = require("xarray", "netcdf").open_groups(path.absolute(), engine="netcdf4", **cf.OPEN_OPTIONS)
    # xarray reopens the file whenever a window is read after this.
    with ExitStack() as stack:
        for dataset in groups.values():
            stack.enter_context(dataset)
        return cf.read(path, groups, variable)


def _check_complete(path: Path) -> None:
    """Refuse a truncated file of the classic format, which the library would pad with zeros."""
    with require("netCDF4", "netcdf").Dataset(path) as dataset:
        needed = sum(byte_size(each.shape, each.dtype) for each in dataset.variables.values())
    if path.stat().st_size < needed:
        raise ValueError(f"its variables need {needed:,} bytes")


def _open_hdf5(path: Path) -> Any:
    return require("h5py", "netcdf").File(path, "r")


def _is_netcdf(file: Any) -> bool:
    """Say whether the NetCDF library wrote an HDF5 file. Its older releases marked only the dimensions."""

    def is_dimension(_: str, member: Any) -> bool | None:
        return "_Netcdf4Dimid" in member.attrs or None  # None goes on with the search

    return "_NCProperties" in file.attrs or bool(file.visititems(is_dimension))


class _Hdf5Dataset(Stored):
    def __init__(self, handles: Handles, dataset: Any) -> None:
        super().__init__(
            handles.path, dataset.shape, dataset.dtype.str, dataset.chunks or row_chunks(dataset.shape)
        )
        self.handles, self.name = handles, dataset.name

    def read(self, box: Box) -> NDArray[Any]:
        with self.handles.borrow() as file:
            return np.asarray(file[self.name][box])


def _read_hdf5(handles: Handles, file: Any, variable: str | None) -> Raster:
    names: list[str] = []
    file.visit_links(names.append)
    images = [name for name in names if _holds_numbers(file.get(name), least_axes=2)]
    # A latitude or a longitude may have two axes as well.
    listed = [str(_attributes(file[name]).get("coordinates", "")) for name in images]
    coordinate_names = " ".join(listed).split()
    images = [name for name in images if posixpath.basename(name) not in coordinate_names]
    dataset = file[choose_image(handles.path, images, variable)]
    attributes = _attributes(dataset)
    axes = _axis_names(dataset, attributes.pop("axistags", None))
    coordinates = _hdf5_coordinates(dataset, axes, attributes)
    raster = cf.read_array(_Hdf5Dataset(handles, dataset), axes, attributes, "netcdf", coordinates)
    # Fiji's convention, which lists z, y and x.
    sizes = np.ravel(attributes.get("element_size_um", ()))
    space = [name for name in axes if name in ("z", "y", "x")] or list(axes)
    if sizes.dtype.kind in "iuf" and len(sizes) >= len(space) and (sizes > 0).all():
        in_order = sorted(space, reverse=True) if set(space) <= set("zyx") else space
        steps = {name: (float(size), "µm") for name, size in zip(in_order, sizes[-len(space) :], strict=True)}
        raster = with_origin(raster, steps=steps, spatial=tuple(space))
    return with_origin(raster, name=posixpath.basename(dataset.name))


def _hdf5_coordinates(dataset: Any, axes: tuple[str, ...], attributes: dict[str, Any]) -> dict[str, Any]:
    """Return, for xarray, the scales of the axes and the variables that the `attributes` refer to."""
    coordinates: dict[str, Any] = {
        name: (name, scales[0][()], _attributes(scales[0]))
        for name, scales, length in zip(axes, dataset.dims, dataset.shape, strict=True)
        if len(scales) and _holds_numbers(scales[0], least_axes=1) and scales[0].shape == (length,)
    }
    for name in str(attributes.get("coordinates", "")).split():
        other = dataset.parent.get(name)
        if _holds_numbers(other, least_axes=2) and other.shape == dataset.shape[-2:]:
            coordinates[name] = (axes[-2:], other[()], _attributes(other))
    mapping = attributes.get("grid_mapping")
    if isinstance(mapping, str) and mapping in dataset.parent:
        coordinates[mapping] = ((), 0, _attributes(dataset.parent[mapping]))
    return coordinates


def _holds_numbers(member: Any, least_axes: int) -> bool:
    return getattr(member, "ndim", 0) >= least_axes and member.dtype.kind in "biuf"


def _attributes(member: Any) -> dict[str, Any]:
    """Return the attributes that are text or a list of numbers, as NetCDF's are."""
    found = {}
    for key in set(member.attrs) - set(_OF_DIMENSION_SCALES):
        try:
            value = member.attrs[key]
        except (OSError, TypeError):  # a type that h5py cannot give
            continue
        if isinstance(value, str | bytes):
            found[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
        elif np.asarray(value).dtype.kind in "iuf" and np.ndim(value) < 2:
            found[key] = value
    return dict(sorted(found.items()))


def _axis_names(dataset: Any, ilastik_tags: str | None) -> tuple[str, ...]:
    """Return the names by ilastik's tags, or by the labels or the scales of the dimensions."""
    if ilastik_tags:
        return tuple(axis["key"] for axis in json.loads(ilastik_tags)["axes"])
    names = []
    for dimension, otherwise in zip(dataset.dims, unnamed_axes(dataset.ndim), strict=True):
        scale = posixpath.basename(dimension[0].name) if len(dimension) else None
        names.append(dimension.label or scale or otherwise)
    return tuple(names) if len(set(names)) == len(names) else unnamed_axes(dataset.ndim)


def write(path: Path, raster: Raster, job: Job) -> None:
    netcdf4 = require("netCDF4", "netcdf")
    output = cf.output(raster, job, "netcdf")
    attributes = dict(output.attributes)
    data = storable(raster.data)
    chunks = cf.output_chunks(raster)
    has_default_fill = raster.nodata is None and data.dtype.kind != "f" and data.dtype.itemsize > 1
    if has_default_fill and not set(RANGE_ATTRIBUTES) & set(attributes):
        # Else the library's default fill value, such as 65535, would pass for missing.
        limits = np.iinfo(data.dtype.name)
        attributes["valid_range"] = np.array([limits.min, limits.max], data.dtype)
    output.grid.to_netcdf(path, engine="netcdf4")
    with encoding(job.target, RuntimeError), netcdf4.Dataset(path, "a") as dataset:
        for axis, length in zip(raster.axes, data.shape, strict=True):
            if axis not in dataset.dimensions:
                dataset.createDimension(axis, length)
        fill = False if raster.nodata is None else np.array(raster.nodata).astype(data.dtype)
        stored = dataset.createVariable(
            output.name, data.dtype, raster.axes, "zlib", complevel=1, chunksizes=chunks, fill_value=fill
        )
        stored.set_auto_maskandscale(False)
        stored.setncatts(attributes)
        for box, values in job.windows(data, chunks, band_axis(raster)):
            stored[box] = values
