"""NetCDF, through xarray and netCDF4."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesmorph.grid.guards import byte_size, encoding, require
from bayesmorph.grid.raster import Raster
from bayesmorph.io.axes import band_axis
from bayesmorph.io.formats import cf
from bayesmorph.io.job import Job


def read(path: Path, variable: str | None) -> Raster:
    netcdf4, xarray = require("netCDF4", "netcdf"), require("xarray", "netcdf")
    group, _, name = (variable or "").rpartition("/")
    options = {"engine": "netcdf4", "group": group or None, **cf.OPEN_OPTIONS}
    # xarray reopens the file whenever a window is read after this.
    with xarray.open_dataset(path.absolute(), **options) as dataset:
        _check_complete(path)
        raster = cf.describe(path, dataset, name or None)
        stored = dataset[raster.origin.name]
    # Values never written hold the library's default. Among integers that could be a real code.
    if raster.nodata is None and "_FillValue" not in stored.attrs and stored.dtype.kind == "f":
        return replace(
            raster, nodata=stored.dtype.type(netcdf4.default_fillvals[stored.dtype.str[1:]]).item()
        )
    return raster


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
    name, data, attributes = cf.output_variable(raster, job)
    grid, chunks = cf.output_coordinates(raster, job, "netcdf"), cf.output_chunks(raster)
    attributes, grid.attrs = attributes | grid.attrs, {"Conventions": "CF-1.9"}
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
