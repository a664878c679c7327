"""NetCDF and HDF5, through xarray and netCDF4."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bayesmorph.core.guards import byte_size, encoding, require
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.axes import band_axis
from bayesmorph.inputs.cf import RANGE_ATTRIBUTES
from bayesmorph.io.formats import cf
from bayesmorph.io.job import Job
from bayesmorph.io.stored import storable


def read(path: Path, variable: str | None) -> Raster:
    require("netCDF4", "netcdf")
    groups = require("xarray", "netcdf").open_groups(path.absolute(), engine="netcdf4", **cf.OPEN_OPTIONS)
    # xarray reopens the file whenever a window is read after this.
    with ExitStack() as stack:
        for dataset in groups.values():
            stack.enter_context(dataset)
        _check_complete(path)
        return cf.read(path, groups, variable)


def _check_complete(path: Path) -> None:
    """The library pads a truncated file of the classic format with zeros."""
    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return
    with require("netCDF4", "netcdf").Dataset(path) as dataset:
        needed = sum(byte_size(each.shape, each.dtype) for each in dataset.variables.values())
    if path.stat().st_size < needed:
        raise ValueError(f"its variables need {needed:,} bytes")


def write(path: Path, raster: Raster, job: Job) -> None:
    netcdf4 = require("netCDF4", "netcdf")
    name, attributes, grid = cf.output(raster, job, "netcdf")
    data, chunks = storable(raster.data), cf.output_chunks(raster)
    if (
        raster.nodata is None
        and data.dtype.kind != "f"
        and data.dtype.itemsize > 1
        and not set(RANGE_ATTRIBUTES) & set(attributes)
    ):
        # Else the library's default fill value, such as 65535, would pass for missing.
        limits = np.iinfo(data.dtype.name)
        attributes["valid_range"] = np.array([limits.min, limits.max], data.dtype)
    grid.to_netcdf(path, engine="netcdf4")
    with encoding(job.target, RuntimeError), netcdf4.Dataset(path, "a") as dataset:
        for axis, length in zip(raster.axes, data.shape, strict=True):
            if axis not in dataset.dimensions:
                dataset.createDimension(axis, length)
        fill = False if raster.nodata is None else np.array(raster.nodata).astype(data.dtype)
        stored = dataset.createVariable(
            name, data.dtype, raster.axes, "zlib", complevel=1, chunksizes=chunks, fill_value=fill
        )
        stored.set_auto_maskandscale(False)
        stored.setncatts(attributes)
        for box, values in job.windows(data, chunks, band_axis(raster)):
            stored[box] = values
